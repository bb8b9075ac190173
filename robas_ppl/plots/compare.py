"""A comparison: each method's held-out objective, and the mean-variance frontier."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core import checks
from robas_ppl.core.errors import SettingError
from robas_ppl.plots.common import legend, make_axes, plain, scale_for_radii, time_axis
from robas_ppl.results import migration
from robas_ppl.results.comparison_table import method_table
from robas_ppl.results.schema import Result, read
from robas_ppl.results.wording import amount

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^vP*X"
# In inches: the objective and the frontier side by side, with their legend.
_PAIR_SIZE = (11.5, 4.2)


def plot_compare(
    comparison: Result,
    *,
    kind: Literal["objective", "frontier", "cumulative"] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show each method's held-out objective, with bars of one standard error; lower is better.

    Parameters
    ----------
    comparison
        From `compare` or `backtest`, or read back from disk.
    kind
        `"objective"` is what was minimised: by method, or against the radius if there is a sweep.
        `"frontier"` is the mean cost against its variance, with a sweep as a line through its
        radii. None takes the objective. For a sweep it takes both, or on `ax` the frontier.
        `"cumulative"` is a backtest's cost as it adds up, which None draws beside the objective.
    ax
        A matplotlib axes.

    Returns
    -------
    The axes; of two, the right one.
    """
    if kind is not None:
        checks.choice("kind", kind, ("objective", "frontier", "cumulative"))
    group = read(comparison, "comparison")
    methods, measure = _methods(group)
    swept = bool(np.isfinite(group["radius"].values).any())
    if kind == "cumulative":
        (panel,) = make_axes(ax, 1)
        _cumulative(panel, comparison)
        return panel
    if "row_period" in group and kind is None and ax is None:
        beside, panel = make_axes(None, 2, size=_PAIR_SIZE)
        _cumulative(beside, comparison)
    elif swept and kind is None and ax is None:
        beside, panel = make_axes(None, 2, size=_PAIR_SIZE)
        _by_radius(beside, methods, measure)
    else:
        (panel,) = make_axes(ax, 1)
    if kind == "frontier" or (swept and kind is None):
        _frontier(panel, methods)
    elif swept:
        _by_radius(panel, methods, measure)
        legend(panel, outside=True)
    else:
        _by_method(panel, methods, measure)
    return panel


def _methods(group: xr.Dataset) -> tuple[dict[str, pd.DataFrame], str]:
    """Each method's rows of the table under its label, and the name of what they minimised."""
    table, objectives = method_table(group).reset_index(), migration.objectives_of(group)
    table["measure"] = "objective" if objectives is None else [each.name for each in objectives]
    alike, methods = table["measure"].nunique() == 1, {}
    for method, rows in table.groupby("method", sort=False):
        label = plain(method) if alike else f"{plain(method)}\n{rows['measure'].iloc[0]}"
        if failed := rows["failed_splits"].max():
            label += f" ({failed} of {group.sizes['split']} splits failed)"
        methods[label] = rows
    return methods, table["measure"].iloc[0] if alike else "objective"


def _by_method(panel: Axes, methods: dict[str, pd.DataFrame], measure: str) -> None:
    """The methods share their rows' noise, so the paired difference is written beside each."""
    table = pd.concat(methods.values())
    for i, row in enumerate(table.itertuples()):
        panel.errorbar(row.objective, i, xerr=row.objective_se, fmt="o", color=f"C{i}", capsize=4)
    panel.set_yticks(range(len(table)), list(methods))
    panel.set(ylim=(len(table) - 0.5, -0.5), xlabel=f"held-out {measure}")
    panel.set_title("lower is better; bars are one standard error", fontsize="medium")
    if len(table) > 1:
        pairs = zip(table["objective_difference"], table["objective_difference_se"], strict=True)
        right = panel.secondary_yaxis("right")
        right.set_yticks(range(1, len(table)), [_difference(*pair) for pair in pairs][1:])
        right.set_ylabel(f"paired difference from {plain(table['method'].iloc[0])}")


def _cumulative(panel: Axes, result: Result) -> None:
    """Over the rows that every method has a cost for."""
    group = read(result, "comparison")
    if "row_period" not in group:
        raise SettingError("Only a backtest has costs in time. Use rp.backtest, or another kind.")
    costs = pd.DataFrame(group["cost"].values.T, group["row_period"].values).dropna(
        axis=1, how="all"
    )
    totals = costs.dropna().groupby(level=0).sum().cumsum()
    when = pd.Index(totals.index - totals.index.min() + 1)
    if "row_date" in group:
        dates = (
            pd.Series(group["row_date"].values, group["row_period"].values).groupby(level=0).min()
        )
        when = pd.Index(dates[totals.index]) if dates.dtype.kind == "M" else when
    for entry, total in totals.items():
        label = plain(group["method"].values[entry])
        panel.plot(when, total, color=f"C{entry}", linewidth=2, label=label)
    time_axis(panel, when)
    panel.set(xlabel="" if when.dtype.kind == "M" else "period", ylabel="cumulative cost")
    legend(panel)


def _difference(value: float, error: float) -> str:
    if np.isnan(value):
        return ""
    return amount(value, signed=True) + ("" if np.isnan(error) else f" ± {amount(error)}")


def _by_radius(panel: Axes, methods: dict[str, pd.DataFrame], measure: str) -> None:
    """A method that is no sweep is a level line, with a band for its error."""
    for i, (label, unsorted) in enumerate(methods.items()):
        rows, color = unsorted.sort_values("radius"), f"C{i}"
        radii, value, error = (rows[n].to_numpy() for n in ("radius", "objective", "objective_se"))
        if np.isnan(radii).all():
            panel.axhline(value[0], color=color, linestyle="--", label=label)
            if np.isfinite(error[0]):
                panel.axhspan(value[0] - error[0], value[0] + error[0], color=color, alpha=0.1)
        else:
            panel.errorbar(radii, value, error, fmt="none", color=color, alpha=0.6)
            panel.plot(radii, value, marker=_MARKERS[i % len(_MARKERS)], color=color, label=label)
    scale_for_radii(panel, np.unique(pd.concat(methods.values())["radius"].dropna()))
    panel.set(xlabel="radius", ylabel=textwrap.fill(f"held-out {measure}", 45))
    panel.set_title("lower is better; bars are one standard error", fontsize="medium")


def _frontier(panel: Axes, methods: dict[str, pd.DataFrame]) -> None:
    """The first and the last radius of a sweep are written beside its line."""
    for i, (label, rows) in enumerate(methods.items()):
        swept = len(rows) > 1
        if swept:
            rows = rows.sort_values("radius")
        marker = _MARKERS[i % len(_MARKERS)]
        panel.plot(
            rows["variance"],
            rows["mean"],
            label=label,
            marker=marker,
            markersize=7,
            color=f"C{i}",
            alpha=0.85,
        )
        if not swept:
            continue
        for _, row in rows.iloc[[0, -1]].iterrows():
            at = row["variance"], row["mean"]
            panel.annotate(
                f"{row['radius']:g}",
                at,
                (6, 6),
                textcoords="offset points",
                color=f"C{i}",
                fontsize="small",
            )
    panel.margins(0.1)
    panel.set(xlabel="variance of held-out cost", ylabel="mean held-out cost")
    legend(panel, outside=True)
