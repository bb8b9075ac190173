"""A sweep: the decision and its costs against the radius."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from robas_ppl.core.errors import SettingError
from robas_ppl.plots.common import Panels, legend, make_axes, pick, plain, scale_for_radii
from robas_ppl.results.schema import Result, read
from robas_ppl.results.summary import entries

# Fewer than the ten colours of matplotlib's cycle, so that no two named lines share one.
_MOST_NAMED = 8


def plot_radius(result: Result, *, case: int = 0, ax: Panels | None = None) -> NDArray[np.object_]:
    """Show how the decision, its nominal cost and its worst-case cost move with the radius.

    Parameters
    ----------
    result
        From a sweep, such as `fit.decide(ambiguity=MMD([0.01, 0.1, 0.3]))`.
    case
        The position of the case, where the result has several.
    ax
        Two matplotlib axes.

    Returns
    -------
    An array of the two axes. Of many entries of the decision, the eight largest are named.
    """
    decision = pick(read(result, "decision"), case=case)
    if "radius" not in decision.dims:
        raise SettingError(
            "plot_radius needs a sweep. Pass a list of radii, as in MMD([0.01, 0.1])."
        )
    decision = decision.sortby("radius")
    radii, (labels, x) = decision["radius"].values, entries(decision)
    left, right = axes = make_axes(ax, 2)
    order = np.argsort(-np.abs(x).max(axis=0), kind="stable")
    for entry in order[_MOST_NAMED:]:
        left.plot(radii, x[:, entry], color="0.8", linewidth=0.8)
    for entry in np.sort(order[:_MOST_NAMED]):
        left.plot(radii, x[:, entry], marker="o", markersize=4, label=plain(labels[entry]))
    if labels != [""]:
        legend(left, outside=True)
    right.plot(
        radii, decision["worst_case_cost"], "o-", color="C1", markersize=4, label="worst case"
    )
    right.plot(radii, decision["nominal_cost"], "o-", color="C0", markersize=4, label="nominal")
    legend(right)
    for panel, name in zip(axes, ("decision", "cost"), strict=True):
        panel.set(xlabel=f"{decision.attrs['ambiguity']} radius", ylabel=name)
        scale_for_radii(panel, radii)
    return np.array(axes)
