"""The support of the MMD ball: the points that it may move mass to."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from robas_ppl.ambiguity.mmd.box_search import Region
from robas_ppl.core.data import Array, align, read_points
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.core.support import Box, limits_around

# A box starts with this many points besides the scenarios. The search adds those that matter.
_SPREAD_POINTS = 200


class Support(NamedTuple):
    """The first points, which begin with the scenarios, and the box in which to look for more.

    Without a `region`, the points are the whole support.
    """

    points: Array
    region: Region | None

    def limits(self) -> tuple[Array, Array]:
        if self.region is None:
            return self.points.min(axis=0), self.points.max(axis=0)
        return self.region.lower, self.region.upper


def read_support(
    setting: Box | ArrayLike | None, scenarios: Scenarios, label: int | None
) -> Support:
    """From `MMD.support`. `label` is the column that holds a classifier's label, if any."""
    if setting is None:
        lower, upper = scenarios.span()
    elif isinstance(setting, Box):
        lower, upper = _finite_limits(setting, scenarios)
    else:
        return Support(np.vstack([scenarios.points, _given_points(setting, scenarios)]), None)
    region = Region(lower, upper, scenarios.discrete, label)
    return Support(np.vstack([scenarios.points, region.spread(_SPREAD_POINTS)]), region)


def among_the_outcomes(scenarios: Scenarios) -> Support:
    """The scenarios, and any rows to be covered. A box around several columns is mostly corners,
    where every column is extreme at once and no outcome comes near."""
    extra = [] if scenarios.cover is None else [scenarios.cover]
    return Support(np.vstack([scenarios.points, *extra]), None)


def _finite_limits(box: Box, scenarios: Scenarios) -> tuple[Array, Array]:
    lower, upper = limits_around(box, scenarios.points, scenarios.columns)
    if not np.isfinite([lower, upper]).all():
        raise SettingError(
            "MMD needs a finite support: on an unbounded one the worst case of an "
            "unbounded cost is infinite at any radius. Give both limits of the Box."
        )
    return lower, upper


def _given_points(setting: ArrayLike, scenarios: Scenarios) -> Array:
    table, columns = read_points("support", setting), scenarios.columns
    points = table.values[:, align("support", table.columns, columns)]
    if points.shape[1] != columns.size:
        raise SettingError(f"support must have shape (M, {columns.size}), like the outcome.")
    return points
