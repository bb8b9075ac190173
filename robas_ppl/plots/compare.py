"""The out-of-sample mean-variance frontier of a comparison."""

from typing import Any

from robas_ppl.plots.common import legend, make_axes, plain
from robas_ppl.results.schema import Result, read
from robas_ppl.results.summary import summary

_MARKERS = "osD^vP*X"


def plot_compare(comparison: Result, *, ax: Any = None) -> Any:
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
        rows = rows.sort_values("radius") if len(rows) > 1 else rows
        style = {"marker": _MARKERS[i % len(_MARKERS)], "color": f"C{i}", "alpha": 0.85}
        panel.plot(rows["variance"], rows["mean"], label=label, markersize=7, **style)
        for _, row in rows.iloc[[0, -1] if len(rows) > 1 else []].iterrows():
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
    legend(panel, loc="center left", bbox_to_anchor=(1, 0.5))
    return panel
