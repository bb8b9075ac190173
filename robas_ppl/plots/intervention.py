"""The nominal and the worst-case cost against each input of an intervention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from robas_ppl.core.aliases import Column
from robas_ppl.core.data import match_labels
from robas_ppl.plots.common import Panels, make_axes, pick, plain
from robas_ppl.results.schema import Result, has, read

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# Two rows of three panels stay legible.
_MOST_PANELS = 6
_MOST_OPTIONS = 15


def plot_inputs(
    result: Result,
    heading: str,
    inputs: Sequence[Column] | None,
    case: int,
    radius: int,
    ax: Panels | None,
) -> Axes | NDArray[np.object_]:
    """A panel for each of these inputs, or for each of the first few."""
    profile = pick(read(result, "profile"), case=case, radius=radius)
    labels = profile["input"].to_index()
    if inputs is None and has(result, "options") and (profile["option"][:, 0] != "").all():
        (panel,) = make_axes(ax, 1)
        _options(panel, pick(read(result, "options"), case=case, radius=radius))
        panel.set_title(heading, fontsize="medium")
        return panel
    shown = np.arange(len(labels))[:_MOST_PANELS]
    if inputs is not None:
        shown = match_labels("The decision", labels, inputs)
    elif len(shown) < len(labels):
        heading += f" (first {len(shown)} of {len(labels)} inputs)"
    axes = make_axes(ax, len(shown))
    for panel, position in zip(axes, shown, strict=True):
        _panel(panel, profile.isel(input=position).dropna("step", subset=["value"]))
    legend: dict[str, Artist] = {}
    for panel in axes:
        handles, names = panel.get_legend_handles_labels()
        legend.update(zip(names, handles, strict=True))
    axes[0].legend(legend.values(), legend.keys(), frameon=False, fontsize="small", loc="best")
    if ax is None and len(axes) > 1:
        axes[0].figure.suptitle(heading)
    else:
        axes[0].set_title(heading, fontsize="medium")
    return axes[0] if len(axes) == 1 else np.array(axes)


def _options(panel: Axes, options: xr.Dataset) -> None:
    """Each option's expected cost and its interval; of many, the cheapest that meet the limits."""
    table = options.to_dataframe().dropna(subset="nominal_cost")
    ranked = table.sort_values(
        ["chosen", "meets_limits", "nominal_cost"], ascending=[False, False, True]
    )
    table = table[table.index.isin(ranked.index[:_MOST_OPTIONS])][::-1]
    places = np.arange(len(table))
    colours = np.where(table["chosen"], "C0", np.where(table["meets_limits"], "0.35", "0.75"))
    panel.hlines(places, table["cost_low"], table["cost_high"], list(colours), linewidth=2.4)
    panel.scatter(table["nominal_cost"], places, color=colours, zorder=3)
    panel.set_yticks(places, [plain(label) for label in table.index])
    remarks = [
        f"{row.chance_best:.0%} to be the best{', chosen' * row.chosen}"
        if row.meets_limits
        else "breaks a limit"
        for row in table.itertuples()
    ]
    right = panel.secondary_yaxis("right")
    right.set_yticks(places, remarks, fontsize="small")
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    panel.set(xlabel="expected cost, with its 90% credible interval", ylim=(-0.6, len(table) - 0.4))


def _panel(panel: Axes, curve: xr.Dataset) -> None:
    values, chosen = curve["value"].values, int(curve["chosen"])
    options = [str(name) for name in curve["option"].values if name] if "option" in curve else []
    low, high = float(curve["data_low"]), float(curve["data_high"])
    style = "o" if options else ".-"
    panel.plot(values, curve["nominal_cost"], style, color="C0", linewidth=2.4, label="forecast")
    panel.plot(values, curve["worst_case_cost"], style, color="C1", label="worst case")
    if "meets_limits" in curve and not (meets := curve["meets_limits"].values).all():
        costs = curve["nominal_cost"].values[~meets]
        panel.plot(values[~meets], costs, "x", color="C3", label="breaks a limit")
    name = options[int(values[chosen])] if options and np.isnan(low) else f"{values[chosen]:.4g}"
    panel.axvline(values[chosen], color="black", linewidth=1.5, zorder=1, label="decision")
    if options and np.isnan(low):
        panel.set_xticks(np.arange(len(options)), [plain(option) for option in options])
    left, right = panel.get_xlim()
    if low > values.min():
        panel.axvspan(left, low, color="0.92", zorder=0, label="outside the data")
    if high < values.max():
        panel.axvspan(high, right, color="0.92", zorder=0, label="outside the data")
    panel.set_xlim(left, right)
    panel.set(xlabel=plain(f"{curve['input'].item()} (decision: {name})"), ylabel="expected cost")
