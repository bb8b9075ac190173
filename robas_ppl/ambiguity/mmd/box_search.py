"""Points of a box support: a first spread of them, and those where the MMD dual bound fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from robas_ppl.ambiguity.mmd.dual import Certificate
from robas_ppl.core.data import Array
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.scenarios import merge
from robas_ppl.costs.base import Loss

# Convex costs peak at corners, so one in this many spread points is moved to its nearest corner.
_POINTS_PER_CORNER = 10
# A search looks at between this many spread points and twice as many. The count changes as points
# are added, so that successive searches do not all see the same ones.
_FRESH_POINTS = 512
# More columns have more local maxima, and so get more starts for the ascent, up to a limit.
_STARTS_PER_COLUMN, _MOST_STARTS = 25, 200
# On a line the starts lie close together, so each has little way to go.
_STEPS, _STEPS_ON_A_LINE = 12, 4
# The first step, in lengthscales: the dual's function changes little over much less than one. A
# step grows after a gain, and shrinks faster after a loss.
_FIRST_STEP, _GROWTH, _SHRINKAGE = 0.25, 1.6, 0.3
# Keeps a slope of zero from being divided by zero.
_LEAST_NORM = 1e-300
# Maxima whose kernel value is above this give nearly the same constraint, and count as one.
_SAME_POINT = 0.995


@cache
def sobol(columns: int, count: int) -> Array:
    """The first points of a fixed scrambled Sobol sequence in the unit cube."""
    from scipy.stats import qmc

    return qmc.Sobol(columns, seed=0).random_base2((count - 1).bit_length())[:count]


@dataclass(frozen=True)
class Region:
    """A finite box. If `discrete` it holds only whole numbers; a `label` column, only its ends."""

    lower: Array
    upper: Array
    discrete: bool
    label: int | None = None

    def snap(self, points: Array) -> Array:
        """The nearest points of the region."""
        points = np.clip(points, self.lower, self.upper)
        if self.discrete:
            points = np.clip(np.round(points), np.ceil(self.lower), np.floor(self.upper))
        if self.label is not None:
            low, high = self.lower[self.label], self.upper[self.label]
            points[:, self.label] = np.where(points[:, self.label] > (low + high) / 2, high, low)
        return points

    def spread(self, count: int) -> Array:
        """At most `count` distinct points, through the box and at its corners."""
        unit = sobol(len(self.lower), count).copy()
        corners = count // _POINTS_PER_CORNER
        unit[:corners] = np.round(unit[:corners])
        points = self.snap(self.lower + unit * (self.upper - self.lower))
        return merge(points, np.ones(count))[0]


def violations(
    region: Region, loss: Loss, x: Array, factor: Factor, worst: Certificate
) -> tuple[Array, Array]:
    """Local maxima of the excess `cost - (level + w @ features)`, and the excess, largest first.

    The ascent starts at the points that carry the worst case, where the bound is tight, and at
    the best of a fresh spread.
    """
    kernel, pivots = factor.kernel, factor.points[factor.pivots]
    coefficients = factor.coefficients(worst.w)

    def excess_and_slope(points: Array) -> tuple[Array, Array]:
        function, slope = kernel.expansion(points, pivots, coefficients)
        return loss.values(x, points) - worst.level - function, loss.slopes(x, points) - slope

    count = min(_STARTS_PER_COLUMN * len(region.lower), _MOST_STARTS)
    heaviest = factor.points[np.argsort(-worst.weights)[:count]]
    fresh = region.spread(_FRESH_POINTS + len(factor.points) % _FRESH_POINTS)
    heights = loss.values(x, fresh) - kernel.apply(fresh, pivots, coefficients)
    starts = np.vstack([heaviest, fresh[np.argsort(-heights)[: count // 2]]])

    points, excess = _ascend(excess_and_slope, starts, region, kernel.lengthscale)
    order = np.argsort(-excess)
    points, excess = points[order], excess[order]
    repeated = np.tril(kernel(points, points) > _SAME_POINT, -1).any(axis=1)
    return points[~repeated], excess[~repeated]


def _ascend(
    height_and_slope: Callable[[Array], tuple[Array, Array]],
    points: Array,
    region: Region,
    lengthscale: Array,
) -> tuple[Array, Array]:
    """Projected gradient ascent from every point at once, each with its own step length."""
    heights, slopes = height_and_slope(points)
    steps = np.full((len(points), 1), _FIRST_STEP)
    for _ in range(_STEPS if len(region.lower) > 1 else _STEPS_ON_A_LINE):
        blocked = np.where(slopes > 0, points >= region.upper, points <= region.lower)
        direction = np.where(blocked, 0.0, slopes) * lengthscale
        direction /= np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), _LEAST_NORM)
        trial = region.snap(points + steps * direction * lengthscale)
        trial_heights, trial_slopes = height_and_slope(trial)
        better = (trial_heights > heights)[:, None]
        points = np.where(better, trial, points)
        slopes = np.where(better, trial_slopes, slopes)
        heights = np.maximum(heights, trial_heights)
        steps = steps * np.where(better, _GROWTH, _SHRINKAGE)
    return points, heights
