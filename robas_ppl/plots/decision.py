"""One decision against the data, and the cumulative curves of the forecast and the worst case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from robas_ppl.core.aliases import Column
from robas_ppl.core.data import Array, match_labels
from robas_ppl.plots.common import Panels, make_axes, pick, plain
from robas_ppl.plots.history import plot_stock
from robas_ppl.plots.intervention import plot_inputs
from robas_ppl.results import migration
from robas_ppl.results.schema import Result, has, read, safe_name
from robas_ppl.results.summary import entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What stays legible: two rows of three panels, and the bars of one panel.
_MOST_PANELS, _MOST_BARS = 6, 15
# Each end of a curve may run off the panel by this much chance. A worst case may send a speck of
# mass very far, which would squash everything else.
_UNSEEN_TAIL = 2e-3
# A point this near an order, as a share of its size, is at the order but for the solver's error.
_AT_THE_ORDER = 1e-6
# The height of the row of data, below the curves.
_RUG = -0.05
# A flagged row this many widths of the curves outside them is pointed to, and not drawn.
_FAR = 1.5


def plot_decision(
    result: Result,
    *,
    columns: Sequence[Column] | None = None,
    case: int = 0,
    radius: int = -1,
    ax: Panels | None = None,
) -> Axes | NDArray[np.object_]:
    """Show the decision against the forecast and the worst case, as cumulative curves.

    Each column of the outcome has a panel, with the data and the flagged rows along its foot. An
    order is a line in its product's panel, whose title says how often it is enough. Any other
    decision, and all the orders when there are many, get a bar chart as the last panel. Under
    `Total` the only column is the sum, and for a `Portfolio` it is the portfolio's return. The
    heading names the case and the radius, where the result has several, and gives both costs.

    A `Portfolio` with `previous` shows its trades beside those weights, a `Replenishment` the
    projected stock, and an `Intervention` the cost of the other choices.

    Parameters
    ----------
    result
        From `decide` or `solve`, or read back from disk.
    columns
        The labels of the columns to show. By default, up to six with the largest decisions.
    case, radius
        Positions along those dimensions, where the result has them.
    ax
        Matplotlib axes to draw on, one per panel.

    Returns
    -------
    The axes: one, or an array of them.
    """
    decision, worst, centre = (
        pick(read(result, group), case=case, radius=radius)
        for group in ("decision", "worst_case", "scenarios")
    )
    if has(result, "profile"):
        return plot_inputs(result, _heading(decision, "forecast"), columns, case, radius, ax)
    if has(result, "stock") and columns is None:
        return plot_stock(result, radius, ax)
    name, rows, flagged = _data(result)
    labels, x = entries(decision)
    width = centre["points"].shape[-1]
    # The data are no sample of a case with covariates of its own, or of several rows together.
    if rows is not None and (has(result, "constant_data") or rows.shape[1] != width):
        rows = None
    weights = len(x) == width > 1 and migration.are_weights(decision, x)
    portfolio = weights and columns is None
    if portfolio or decision.attrs.get("on_total"):
        shares = x if portfolio else np.ones(width)
        rows = None if rows is None else rows @ shares[:, None]
        name = "return of the portfolio" if portfolio else f"total of {name}"
        centre, worst = _summed(centre, shares), _summed(worst, shares)
    index = centre[centre["points"].dims[-1]].to_index()
    per_column = len(x) == len(index)
    if columns is not None:
        shown = match_labels("The outcome", index, columns)
    else:
        # If some columns are left out, the last panel is kept for the bar chart.
        most = _MOST_PANELS - 1 if len(index) > _MOST_PANELS else _MOST_PANELS
        shown = _largest(x, most) if per_column else np.arange(len(index))[:most]
    orders = per_column and bool(decision.attrs["in_outcome_units"])
    bars = not orders or (columns is None and len(shown) < len(index))
    axes = make_axes(ax, len(shown) + 1 if bars else len(shown))
    source = "forecast" if has(result, "posterior") else "samples"
    for panel, column in zip(axes, shown, strict=False):
        data = None if rows is None or "case" in decision.coords else rows[:, column]
        nominal, adverse = _Curve.of(centre, column), _Curve.of(worst, column)
        order = x[column] if orders else None
        _curves(panel, nominal, adverse, source, order, data, flagged)
        if order is not None:
            _mark_order(panel, order, nominal, adverse)
        if len(index) == 1:
            named = labels[0] if orders and labels[0] else name
        else:
            named = index[column] if isinstance(index[column], str) else f"{name}[{index[column]}]"
        panel.set_xlabel(plain(named))
    axes[0].legend(frameon=False, fontsize="small", loc="best")
    if bars and "previous" in decision:
        _trades(axes[-1], labels, x, decision["previous"].values)
    elif bars:
        _bars(axes[-1], labels, x, "weight" if weights else "decision")
    heading = _heading(decision, source)
    if ax is None and len(axes) > 1:
        axes[0].figure.suptitle(heading)
    else:
        axes[0].set_title(f"{heading}\n{axes[0].get_title()}".strip(), fontsize="medium")
    return axes[0] if len(axes) == 1 else np.array(axes)


def _heading(decision: xr.Dataset, source: str) -> str:
    """Which decision this is, and what it costs."""
    which = []
    if "case" in decision.coords:
        which.append(f"case {decision['case'].expand_dims('case').to_index().astype(str)[0]}")
    if "radius" in decision.coords:
        which.append(f"radius {decision['radius'].item():g}")
    costs = (
        f"cost {_figure(decision['nominal_cost'].item())} on the {source}, "
        f"{_figure(decision['worst_case_cost'].item())} in the worst case"
    )
    return f"{plain(', '.join(which))}: {costs}" if which else costs


def _figure(value: float) -> str:
    """Four significant digits, but a large amount in full."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _summed(group: xr.Dataset, shares: Array) -> xr.Dataset:
    """The distribution of a weighted sum of the columns, as an outcome with one column."""
    total = group["points"].values @ shares[:, None]
    return xr.Dataset({"points": (("point", "total"), total), "weight": group["weight"].variable})


def _largest(x: Array, count: int) -> Array:
    """The positions of the entries of largest size, in their own order."""
    return np.sort(np.argsort(-np.abs(x), kind="stable")[:count])


def _data(result: Result) -> tuple[str, Array | None, Array]:
    if not has(result, "observed_data"):
        return "outcome", None, np.empty(0, bool)
    ((name, values),) = read(result, "observed_data").data_vars.items()
    decided_for, diagnostics = (
        read(result, "decision").attrs.get("outcome", name),
        read(result, "diagnostics"),
    )
    # Dependent rows and other variables are no sample of what is decided for.
    if safe_name(decided_for) != name or ("misfit" not in diagnostics and has(result, "posterior")):
        return str(decided_for), None, np.empty(0, bool)
    flagged = diagnostics["outlier"].values.astype(bool)
    return str(name), values.values.reshape(len(values), -1), flagged


@dataclass(frozen=True)
class _Curve:
    """A cumulative distribution: sorted values, and the chance of each or less."""

    values: Array
    chances: Array

    @classmethod
    def of(cls, group: xr.Dataset, column: int) -> _Curve:
        values, position = np.unique(group["points"].values[:, column], return_inverse=True)
        mass = np.bincount(position, group["weight"].values)
        return cls(values, np.cumsum(mass) / mass.sum())

    def at(self, values: Array | float) -> Array:
        return np.r_[0.0, self.chances][np.searchsorted(self.values, values, side="right")]

    @property
    def ends(self) -> Array:
        return self.values[np.searchsorted(self.chances, [_UNSEEN_TAIL, 1 - _UNSEEN_TAIL])]


def _curves(
    panel: Axes,
    nominal: _Curve,
    worst: _Curve,
    source: str,
    order: float | None,
    data: Array | None,
    flagged: Array,
) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    seen = np.r_[nominal.ends, worst.ends, [] if order is None else order]
    counts = bool((nominal.values % 1 == 0).all())
    margin = max(0.04 * np.ptp(seen), 0.5 if counts else 0.0) or 0.04 * abs(seen[0])
    low, high = seen.min() - margin, seen.max() + margin
    steps = np.unique(np.clip(np.r_[low, nominal.values, worst.values, high], low, high))
    expected, adverse = nominal.at(steps), worst.at(steps)
    panel.fill_between(steps, expected, adverse, step="post", color="C1", alpha=0.15, linewidth=0)
    panel.step(steps, expected, where="post", color="C0", linewidth=2.4, label=source)
    panel.step(steps, adverse, where="post", color="C1", linewidth=1.4, label="worst case")
    if data is not None:
        _rug(panel, data, flagged, low, high, _RUG)
    panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=counts))
    panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    panel.set(ylim=(2 * _RUG, 1.03), yticks=np.linspace(0, 1, 5))
    panel.set_ylabel("chance of this much or less")


def _mark_order(panel: Axes, order: float, nominal: _Curve, worst: _Curve) -> None:
    expected, adverse = (c.at(order + _AT_THE_ORDER * abs(order)) for c in (nominal, worst))
    panel.axvline(order, color="black", linewidth=1.5, label="decision")
    panel.set_title(
        f"order {_figure(order)}: enough {_percent(expected)} of the time, "
        f"{_percent(adverse)} in the worst case",
        fontsize="small",
    )


def _percent(chance: Array) -> str:
    """With a decimal near certainty, where rounding would hide the whole risk."""
    return f"{chance:.1%}" if 0.98 < chance < 1 else f"{chance:.0%}"


def _rug(panel: Axes, data: Array, flagged: Array, low: float, high: float, height: float) -> None:
    """Rows so far out that they would squash the rest are pointed to from the edge."""
    span = high - low
    far = flagged & ((data < low - _FAR * span) | (data > high + _FAR * span))
    for rows, marker, color, label in (
        (data[~flagged], "|", "0.25", "data"),
        (data[flagged & ~far], "x", "C3", "flagged as outlier"),
    ):
        if len(rows):
            panel.plot(
                rows, np.full(len(rows), height), marker, markersize=8, color=color, label=label
            )
    shown = np.r_[low, high, data[~far]]
    for rows, edge, marker, side in (
        (data[far & (data < low)], shown.min() - 0.3 * span, "<", "left"),
        (data[far & (data > high)], shown.max() + 0.3 * span, ">", "right"),
    ):
        if len(rows):
            panel.plot(edge, height, marker, color="C3")
            text = f"{len(rows)} flagged,\nas far as {rows[np.abs(rows - edge).argmax()]:.4g}"
            panel.text(edge, -height / 2, text, color="C3", fontsize="small", ha=side)


def _bars(panel: Axes, labels: list[str], x: Array, name: str) -> None:
    shown = _largest(x, _MOST_BARS)[::-1]
    panel.barh(np.arange(len(shown)), x[shown], color="0.3")
    panel.set_yticks(np.arange(len(shown)), [plain(labels[i]) for i in shown], fontsize="small")
    panel.set_xlabel(name if len(x) <= _MOST_BARS else f"{name} (largest {_MOST_BARS} of {len(x)})")


def _trades(panel: Axes, labels: list[str], x: Array, previous: Array) -> None:
    shown = _largest(np.maximum(abs(x), abs(previous)), _MOST_BARS)[::-1]
    places, trades = np.arange(len(shown)), (x - previous)[shown]
    panel.barh(places + 0.2, previous[shown], 0.4, color="0.75", label="previous")
    panel.barh(places - 0.2, x[shown], 0.4, color="C0", label="new")
    panel.set_yticks(places, [plain(labels[i]) for i in shown], fontsize="small")
    right = panel.secondary_yaxis("right")
    texts = [f"{'buy' if t > 0 else 'sell'} {abs(t):.1%}" * bool(abs(t) > 5e-4) for t in trades]
    right.set_yticks(places, texts, fontsize="small")
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    panel.set_xlabel(
        "weight" if len(x) <= _MOST_BARS else f"weight (largest {_MOST_BARS} of {len(x)})"
    )
    panel.legend(frameon=False, fontsize="small", ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
