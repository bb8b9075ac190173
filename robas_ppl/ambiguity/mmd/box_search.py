"""Points of a box support: a first spread of them, and those where the MMD dual bound fails."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.scenarios import merge
from robas_ppl.costs.base import Loss

_STARTS, _STEPS = 100, 12


@cache
def sobol(columns: int, count: int) -> Array:
    """The first points of a fixed scrambled Sobol sequence in the unit cube."""
    from scipy.stats import qmc

    return qmc.Sobol(columns, seed=0).random_base2((count - 1).bit_length())[:count]


@dataclass(frozen=True)
class Region:
    """A finite box. With `whole` it holds whole numbers only, and a `label` column its two ends."""

    lower: Array
    upper: Array
    whole: bool
    label: int | None = None

    def snap(self, points: Array) -> Array:
        points = np.clip(points, self.lower, self.upper)
        if self.whole:
            points = np.clip(np.round(points), np.ceil(self.lower), np.floor(self.upper))
        if self.label is not None:
            low, high = self.lower[self.label], self.upper[self.label]
            points[:, self.label] = np.where(points[:, self.label] > (low + high) / 2, high, low)
        return points

    def spread(self, count: int) -> Array:
        """Points through the box, a tenth of them at corners, where convex costs peak."""
        unit = sobol(len(self.lower), count).copy()
        unit[: count // 10] = np.round(unit[: count // 10])
        return merge(self.snap(self.lower + unit * (self.upper - self.lower)), np.ones(count))[0]


def violations(
    region: Region, loss: Loss, x: Array, factor: Factor, level: float, w: Array, weights: Array
) -> tuple[Array, Array]:
    """Local maxima of `cost - (level + w @ features)`, and their heights.

    The ascent starts at the points that carry the worst case, where the bound is tight, and at
    the best of a fresh spread.
    """
    kernel, pivots, coefficients = (
        factor.kernel,
        factor.points[factor.pivots],
        factor.coefficients(w),
    )

    def height(points: Array) -> tuple[Array, Array]:
        bound, slope = kernel.expansion(points, pivots, coefficients)
        return loss.values(x, points) - level - bound, loss.slopes(x, points) - slope

    fresh = region.spread(512 + len(factor.points) % 512)
    fresh_heights = loss.values(x, fresh) - kernel.apply(fresh, pivots, coefficients)
    starts = min(_STARTS * len(region.lower) // 4, 2 * _STARTS)
    points = np.vstack(
        [
            factor.points[np.argsort(-weights)[:starts]],
            fresh[np.argsort(-fresh_heights)[: starts // 2]],
        ]
    )
    heights, slopes = height(points)
    steps = np.full((len(points), 1), 0.25)
    for _ in range(_STEPS if len(region.lower) > 1 else 4):
        blocked = np.where(slopes > 0, points >= region.upper, points <= region.lower)
        direction = np.where(blocked, 0.0, slopes) * kernel.lengthscale
        direction /= np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), 1e-300)
        trial = region.snap(points + steps * direction * kernel.lengthscale)
        trial_heights, trial_slopes = height(trial)
        better = (trial_heights > heights)[:, None]
        points, slopes = np.where(better, trial, points), np.where(better, trial_slopes, slopes)
        heights, steps = np.maximum(heights, trial_heights), steps * np.where(better, 1.6, 0.3)
    order = np.argsort(-heights)
    points, heights = points[order], heights[order]
    repeated = np.tril(kernel(points, points) > 0.995, -1).any(axis=1)
    return points[~repeated], heights[~repeated]
