"""Draws from the Dirichlet-process posterior (the paper's equation 17), as weights on points.

A draw gives the `n` rows and `τ` pseudo-rows from the base measure the weights
`Dirichlet(1, ..., 1, alpha / τ, ..., alpha / τ)`, which are gamma variates divided by their sum.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from robas_ppl.core.data import Array, Axis, align, evenly, read_points, thin
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.padding import padded_rows, with_zeros

# `τ`. Each draw picks its own from one pool, so that all the draws share their points.
_PSEUDO_ROWS, _POOL = 100, 1000
# Landmarks that span the kernel's features: more with each column, and for kernels that are rougher
# or longer-tailed than the Gaussian.
_LANDMARKS_BY_COLUMNS, _MOST_LANDMARKS, _LEAST_UNLESS_GAUSSIAN = {1: 48, 2: 256}, 1024, 256
# The projection's tolerance, far below the MMD² between two draws.
_TOLERANCE = 1e-9
# The data's density is judged from this many rows. The floor lets any point become a landmark.
_DENSITY_ROWS, _LEAST_PRIORITY = 128, 1e-12
# Weights held in memory at once.
_AT_ONCE = 2**22
# Quantiles of the mean weights are taken on a grid this fine.
_QUANTILES = 10**6


@dataclass(frozen=True)
class Targets:
    """What each draw is fitted to.

    Attributes
    ----------
    points, weights
        Draw `b` has the kernel mean of `weights[b]` on `points`. Weights may be negative.
    mean
        The weights of the posterior mean.
    norms
        The squared RKHS norm of each draw's target.
    """

    points: Array
    weights: Array
    mean: Array
    norms: Array

    def padded(self) -> "Targets":
        """The same targets, on a standard number of points."""
        rows = padded_rows(len(self.points))
        weights, mean = (with_zeros(each, len(rows)) for each in (self.weights, self.mean))
        return Targets(self.points[rows], weights, mean, self.norms)


def pseudo_rows(base_measure: Any, columns: Axis, rng: np.random.Generator) -> Array:
    """A pool of rows from the user's base measure.

    Its library is told by its attributes, so that PyMC is imported only if it is in use.
    """
    seed = int(rng.integers(2**31))
    if hasattr(base_measure, "rvs"):  # SciPy
        rows = base_measure.rvs(size=_POOL, random_state=seed)
    elif hasattr(base_measure, "log_prob"):  # NumPyro
        rows = base_measure.sample(jax.random.key(seed), (_POOL,))
    elif hasattr(base_measure, "owner"):  # PyMC
        import pymc

        rows = pymc.draw(base_measure, _POOL, random_seed=seed)
    elif callable(base_measure):
        rows = base_measure(rng, _POOL)
    else:
        rows = base_measure
    table = read_points("base_measure", rows)
    points = table.values[:, align("base_measure", table.columns, columns)]
    if points.shape[1] != columns.size:
        raise SettingError(f"base_measure gives {points.shape[1]} column(s), not {columns.size}.")
    return points


class Process:
    """The posterior of a Dirichlet process with concentration `alpha` on `pool`, given `rows`."""

    def __init__(self, rows: Array, alpha: float, pool: Array) -> None:
        self.count, self.alpha = len(rows), alpha
        self.points = np.vstack([rows[np.lexsort(rows.T[::-1])], pool])
        self.mean = np.r_[np.ones(len(rows)), np.full(len(pool), alpha / max(len(pool), 1))]
        self.mean /= self.mean.sum()

    def typical_rows(self, most: int) -> Array:
        """Equally weighted rows that stand for the posterior mean."""
        if not self.alpha:
            return thin(self.points, most)
        levels = evenly(_QUANTILES, most) / _QUANTILES
        return self.points[np.searchsorted(self.mean.cumsum(), levels)]

    def weights(self, draws: int, rng: np.random.Generator) -> Array:
        weights = np.zeros((draws, len(self.points)))
        weights[:, : self.count] = rng.standard_exponential((draws, self.count))
        if self.alpha:
            picks = rng.integers(self.count, len(self.points), (draws, _PSEUDO_ROWS))
            mass = rng.standard_gamma(self.alpha / _PSEUDO_ROWS, picks.shape)
            np.add.at(weights, (np.arange(draws)[:, None], picks), mass)
        return weights / weights.sum(axis=1, keepdims=True)

    def targets(self, kernel: Kernel, draws: int, rng: np.random.Generator) -> Targets:
        """Many rows are projected on a few landmarks, so a step's cost stops growing with them.

        The number of landmarks depends on shapes alone, so that a refit is not recompiled.
        """
        points = self.points
        most = _LANDMARKS_BY_COLUMNS.get(points.shape[1], _MOST_LANDMARKS)
        if kernel.name != "gaussian":
            most = max(most, _LEAST_UNLESS_GAUSSIAN)
        if len(points) <= most:
            weights = self.weights(draws, rng)
            return Targets(
                points, weights, self.mean, (weights @ kernel(points, points) * weights).sum(1)
            )
        factor = Factor(kernel, points)
        # Landmarks go where the data are dense; isolated outliers would use them all up.
        density = kernel.density(points, self.typical_rows(_DENSITY_ROWS))
        factor.refine(_TOLERANCE, most, density**2 + _LEAST_PRIORITY)
        step = max(1, _AT_ONCE // len(points))
        parts = [
            self.weights(min(step, draws - at), rng) @ factor.rows.T for at in range(0, draws, step)
        ]
        # The features of each draw's target, and in the last row those of the mean.
        embedded = np.vstack([*parts, factor.rows @ self.mean])
        weights = np.pad(factor.coefficients(embedded.T).T, ((0, 0), (0, most - factor.rank)))
        landmarks = points[np.resize(factor.pivots, most)]
        return Targets(landmarks, weights[:-1], weights[-1], (embedded[:-1] ** 2).sum(axis=1))
