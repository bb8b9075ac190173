"""One decision against the data, the predictive and the worst case."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from robas_ppl.core.aliases import Column
from robas_ppl.core.data import Array, match_labels
from robas_ppl.plots.common import Panels, make_axes, pick, plain
from robas_ppl.results.schema import Result, has, read, safe_name
from robas_ppl.results.summary import entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What stays legible: two rows of three panels, and the bins and bars of one panel.
_MOST_PANELS, _BINS, _MOST_BARS = 6, 36, 15
# A point of the worst case with less weight than this does not widen the histogram.
_LEAST_VISIBLE_WEIGHT = 1e-3
# A flagged row this many histogram widths outside it is pointed to, and not drawn.
_FAR = 1.5


def plot_decision(
    result: Result,
    *,
    columns: Sequence[Column] | None = None,
    case: int = 0,
    radius: int = -1,
    ax: Panels | None = None,
) -> Axes | NDArray[np.object_]:
    """Show the data, the flagged rows, the predictive, the worst case and the decision.

    Each column of the outcome has a panel. An order is a line in its product's panel; any other
    decision, and all the orders when there are many, get a bar chart as the last panel. Under
    `Total`, the only column is the sum.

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
    name, rows, flagged = _data(result)
    if decision.attrs.get("on_total"):
        # A total over several rows of the observed variable is not like the total of one row.
        if rows is not None and rows.shape[1] == centre["points"].shape[-1]:
            rows = rows.sum(axis=1, keepdims=True)
        else:
            rows = None
        name, centre, worst = f"total of {name}", _summed(centre), _summed(worst)
    index = centre[centre["points"].dims[-1]].to_index()
    labels, x = entries(decision)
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
    source = "samples" if not has(result, "posterior") else "predictive"
    for panel, column in zip(axes, shown, strict=False):
        data = None if rows is None or "case" in decision.coords else rows[:, column]
        _distributions(panel, column, centre, source, worst, data, flagged)
        if orders:
            panel.axvline(x[column], color="black", linewidth=2, label="decision")
            panel.set_title(f"decision: {x[column]:.4g}", fontsize="medium")
        named = (labels[0] or name) if len(index) == 1 else index[column]
        panel.set_xlabel(plain(named if isinstance(named, str) else f"{name}[{named}]"))
    axes[0].legend(frameon=False, fontsize="small")
    if bars:
        _bars(axes[-1], labels, x)
    return axes[0] if len(axes) == 1 else np.array(axes)


def _summed(group: xr.Dataset) -> xr.Dataset:
    """The distribution of the sum of the columns, as an outcome with one column."""
    total = group["points"].values.sum(axis=-1, keepdims=True)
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


def _distributions(
    panel: Axes,
    column: int,
    centre: xr.Dataset,
    source: str,
    worst: xr.Dataset,
    data: Array | None,
    flagged: Array,
) -> None:
    points, weights = worst["points"].values[:, column], worst["weight"].values
    own = centre["points"].values[:, column]
    # A worst case may send a speck of mass very far, which would squash everything else.
    seen = np.concatenate([own, points[weights > _LEAST_VISIBLE_WEIGHT]])
    low, high = seen.min(), seen.max()
    if (own % 1 == 0).all():
        width = np.ceil((high - low + 1) / _BINS)
        edges = np.arange(low - 0.5, high + width, width)
    else:
        edges = np.histogram_bin_edges(seen, _BINS)
    mass = np.histogram(own, edges, weights=centre["weight"].values)[0]
    panel.stairs(mass, edges, fill=True, color="C0", alpha=0.45, label=source)
    mass = np.histogram(np.clip(points, low, high), edges, weights=weights)[0]
    panel.stairs(mass, edges, color="C1", linewidth=1.6, label="worst case")
    top = panel.get_ylim()[1]
    if data is not None:
        _rug(panel, data, flagged, edges[0], edges[-1], -0.04 * top)
    panel.locator_params(axis="x", nbins=6)
    panel.set_ylim(-0.09 * top, 1.15 * top)
    panel.set_ylabel("probability")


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


def _bars(panel: Axes, labels: list[str], x: Array) -> None:
    shown = _largest(x, _MOST_BARS)[::-1]
    panel.barh(np.arange(len(shown)), x[shown], color="0.3")
    panel.set_yticks(np.arange(len(shown)), [plain(labels[i]) for i in shown], fontsize="small")
    panel.set_xlabel(
        "decision" if len(x) <= _MOST_BARS else f"decision (largest {_MOST_BARS} of {len(x)})"
    )
