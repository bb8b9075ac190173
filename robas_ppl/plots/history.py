"""The rows over time, with the forecast and the order; and the stock after a replenishment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from robas_ppl.core import checks
from robas_ppl.core.aliases import Column
from robas_ppl.core.data import Array, ceil_div, match_labels
from robas_ppl.core.errors import DataError
from robas_ppl.plots.common import Panels, make_axes, pick, plain, time_axis
from robas_ppl.plots.compare import plot_compare
from robas_ppl.results.schema import Result, has, read, safe_name
from robas_ppl.results.wording import amount

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 4
# More labels than this would overlap under a projected stock.
_MOST_TICKS = 8
# The forecast's band holds this much of it.
_BAND = 0.05, 0.95
# A discounted row more than this many times the others' range beyond them is drawn at the edge.
_FAR = 0.6
# In inches: the width, and the height of each panel.
_WIDTH, _HEIGHT = 9.0, 3.4


def plot_history(
    result: Result,
    *,
    last: int = 120,
    columns: Sequence[Column] | None = None,
    radius: int = -1,
    ax: Panels | None = None,
) -> Axes | NDArray[np.object_]:
    """Show the rows over time, their level, those set aside, the forecast and the order.

    For a backtest it shows each method's cumulative cost.

    Parameters
    ----------
    result
        From `decide`, `evaluate` or `backtest`, or read back from disk.
    last
        How many of the latest rows to show.
    columns
        Of an outcome with several columns, the labels of those to show; or else the first four.
    radius
        A position in a sweep.
    ax
        Matplotlib axes to draw on, one per column.

    Returns
    -------
    The axes: one, or an array of them.
    """
    checks.count("last", last, 1)
    if has(result, "comparison"):
        return plot_compare(result, kind="cumulative", ax=make_axes(ax, 1)[0])
    decision = pick(read(result, "decision"), radius=radius)
    if not has(result, "observed_data"):
        raise DataError("This result was made from samples, and has no rows. Use plot_decision.")
    ((name, observed),) = read(result, "observed_data").data_vars.items()
    values = observed.values.reshape(len(observed), -1).astype(float)
    labels = (
        observed[observed.dims[1]].to_index()
        if observed.ndim == 2
        else pd.RangeIndex(values.shape[1])
    )
    shown = np.arange(len(labels))[:_MOST_PANELS]
    shown = shown if columns is None else match_labels("The outcome", labels, columns)
    axes = make_axes(ax, len(shown), 1, (_WIDTH, _HEIGHT * len(shown) + 0.4))
    when = times_of(observed[observed.dims[0]].to_index())
    order = np.argsort(when, kind="stable")[-last:]
    diagnostics = read(result, "diagnostics")
    aside = diagnostics.get("discounted", xr.zeros_like(observed[observed.dims[0]], bool)).values
    for panel, column in zip(axes, shown, strict=True):
        own = values[:, column]
        panel.plot(
            when[order],
            np.where(aside, np.nan, own)[order],
            ".-",
            color="0.35",
            lw=0.7,
            ms=4,
            label="recorded",
        )
        if "level" in diagnostics:
            level = _level(
                result, diagnostics["level"].values.reshape(len(own), -1)[:, column], own, aside
            )
            panel.plot(when[order], level[order], color="C0", linewidth=2, label="level")
        if safe_name(decision.attrs.get("outcome", name)) == name or has(result, "stock"):
            _forecast(panel, result, decision, radius, when, column, values.shape[1])
        draw_set_aside(panel, when[order], own[order], aside[order].astype(bool))
        time_axis(panel, when)
        panel.set_ylabel(plain(name if len(labels) == 1 else labels[column]))
    axes[0].legend(
        frameon=False, fontsize="small", ncols=6, loc="lower left", bbox_to_anchor=(0, 1)
    )
    return axes[0] if len(axes) == 1 else np.array(axes)


def times_of(labels: pd.Index) -> pd.Index:
    """Rows go by their dates or numbers, and any others by their position."""
    return labels if labels.dtype.kind in "iufM" else pd.RangeIndex(len(labels))


def _level(result: Result, level: Array, values: Array, aside: Array) -> Array:
    """In the outcome's units. A level that multiplies is near one, and one that adds near zero."""
    kept = ~aside.astype(bool) & np.isfinite(values)
    if read(result, "diagnostics")["level"].attrs.get("multiplies"):
        return level * values[kept].sum() / level[kept].sum()
    return level + (values - level)[kept].mean()


def draw_set_aside(panel: Axes, when: pd.Index, values: Array, aside: Array) -> None:
    """Call it last. A row far beyond the rest stands at the edge, with its value."""
    if not aside.any():
        return
    low, high = panel.get_ylim()
    reach = _FAR * (high - low)
    is_far = (values < low - reach) | (values > high + reach)
    drawn = np.where(is_far, np.clip(values, low - reach / 6, high + reach / 6), values)
    panel.plot(when[aside], drawn[aside], "x", color="C3", label="set aside")
    for at in np.flatnonzero(aside & is_far):
        panel.annotate(
            amount(values[at]),
            (when[at], drawn[at]),
            (-5, 0),
            textcoords="offset points",
            ha="right",
            va="center",
            color="C3",
            fontsize="small",
        )


def _forecast(
    panel: Axes,
    result: Result,
    decision: xr.Dataset,
    radius: int,
    when: pd.Index,
    column: int,
    width: int,
) -> None:
    """Cases, and then any columns beyond a row's own, are the coming rows."""
    scenarios = pick(read(result, "scenarios"), radius=radius)
    count = scenarios["weight"].shape[-1]
    weights = scenarios["weight"].values.reshape(-1, count)
    points = scenarios["points"].values.reshape(len(weights), count, -1)
    if points.shape[-1] % width:
        return
    figures = [
        (own @ each, *np.quantile(each, _BAND, weights=own, method="inverted_cdf"))
        for own, of_case in zip(weights, points, strict=True)
        for each in of_case[:, column::width].T
    ]
    mean, low, high = np.transpose(figures)
    coming = _coming(result, when, len(mean), column, width)
    panel.vlines(coming, low, high, color="C0", alpha=0.35, linewidth=5, label="forecast, 90%")
    panel.plot(coming, mean, "o", color="C0", markersize=4)
    if decision.attrs.get("in_outcome_units") and decision["x"].size == len(mean) * width:
        orders = decision["x"].values.ravel()[column::width]
        panel.plot(coming, orders, "_", color="C1", markersize=12, mew=2.5, label="order")
    elif decision["x"].size == 1 and (has(result, "stock") or decision.attrs.get("on_total")):
        panel.plot([], [], " ", label=f"order now: {amount(decision['x'].item())}")


def _coming(result: Result, when: pd.Index, count: int, column: int, width: int) -> pd.Index:
    if has(result, "basis") and "date" in (basis := read(result, "basis")):
        dates = pd.Index(basis["date"].values[column::width])
        if dates.dtype.kind == when.dtype.kind and len(dates) == count:
            return dates
    cases = read(result, "decision").indexes.get("case", pd.Index([]))
    if cases.dtype.kind == when.dtype.kind == "M" and len(cases) == count:
        return cases
    known = when.unique().sort_values()
    step = pd.Series(known).diff().median() if len(known) > 1 else 1
    return pd.Index([known[-1] + step * ahead for ahead in range(1, count + 1)])


def plot_stock(result: Result, radius: int, ax: Panels | None) -> Axes:
    """Arrivals and demand in each coming period, and the stock that is left at its end."""
    stock, (panel,) = pick(read(result, "stock"), radius=radius), make_axes(ax, 1)
    x, covered = pick(read(result, "decision"), radius=radius)["x"].item(), stock["covered"].values
    places, first = np.arange(len(covered)), int(np.argmax(covered))
    arrivals = stock["expected_arrivals"].values
    kinds = (
        (places < first, "0.6", "on order"),
        (places == first, "C1", "this order"),
        (places > first, "0.85", "later orders, expected"),
    )
    for chosen, colour, label in kinds:
        if arrivals[chosen].any():
            panel.bar(places[chosen], arrivals[chosen], 0.5, color=colour, label=label)
    panel.plot(places, stock["expected_demand"], "s:", color="0.2", label="expected demand")
    left = np.r_[stock["on_hand"].item(), stock["expected_stock"].values]
    panel.plot(np.r_[-1, places], left, "o-", color="C0", linewidth=2, label="stock left")
    labels = stock[stock["covered"].dims[0]].to_index()
    if has(result, "basis") and "date" in (basis := read(result, "basis")):
        labels = pd.Index(basis["date"].values)
    names = (labels + 1 if labels.equals(pd.RangeIndex(len(labels))) else labels).astype(str)
    ticks = [
        f"{plain(n)}\n{c:.0%}" for n, c in zip(names, stock["shortage_chance"].values, strict=True)
    ]
    every = ceil_div(len(places), _MOST_TICKS)
    panel.set_xticks(np.r_[-1, places[::every]], ["now", *ticks[::every]], fontsize="small")
    panel.set(xlabel="period, and the chance of running out in it", ylabel="units")
    panel.set_ylim(0, 1.25 * panel.get_ylim()[1])
    panel.set_title(f"order {amount(x)} now", fontsize="medium")
    panel.legend(frameon=False, fontsize="small", ncols=3, loc="upper left")
    return panel
