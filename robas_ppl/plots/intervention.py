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
from robas_ppl.results.schema import Result, read

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# Two rows of three panels stay legible.
_MOST_PANELS = 6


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


def _panel(panel: Axes, curve: xr.Dataset) -> None:
    values, chosen = curve["value"].values, int(curve["chosen"])
    options = [str(name) for name in curve["option"].values if name] if "option" in curve else []
    low, high = float(curve["data_low"]), float(curve["data_high"])
    style = "o" if options else ".-"
    panel.plot(values, curve["nominal_cost"], style, color="C0", linewidth=2.4, label="forecast")
    panel.plot(values, curve["worst_case_cost"], style, color="C1", label="worst case")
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
