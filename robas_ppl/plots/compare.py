"""The out-of-sample mean-variance frontier of a comparison."""

from __future__ import annotations

from typing import TYPE_CHECKING

from robas_ppl.plots.common import legend, make_axes, plain
from robas_ppl.results.schema import Result, read
from robas_ppl.results.summary import summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^vP*X"


def plot_compare(comparison: Result, *, ax: Axes | None = None) -> Axes:
    """Show each method's held-out mean cost against its variance; lower left is better.

    A sweep is a line through its radii, with the first and the last written beside it.

    Parameters
    ----------
    comparison
        From `compare`, or read back from disk.
    ax
        A matplotlib axes.

    Returns
    -------
    The axes.
    """
    splits = read(comparison, "comparison").sizes["split"]
    table, (panel,) = summary(comparison).reset_index(), make_axes(ax, 1)
    for i, (method, rows) in enumerate(table.groupby("method", sort=False)):
        label = plain(method)
        if failed := rows["failed_splits"].max():
            label += f" ({failed} of {splits} splits failed)"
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
    return panel
