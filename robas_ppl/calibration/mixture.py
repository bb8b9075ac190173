"""A Bayesian model of how far rows lie from their median score, on one side of it.

A real row's distance is `b (exp(g u) - 1) / g` for a half-normal `u`: Tukey's g distribution. If
the user's model is right, the spread `b` is one and `g` is zero. A larger `g` is a heavier tail, up
to that of a log-normal with a deviation of 0.75, seen through a Gaussian model. A share of the rows
are errors, whose distances are log-logistic around `c b`. So a tail that thins out gradually is
real, and a cluster beyond a gap is not.

The four unknowns lie on a grid, and so do the distances. A posterior is then one product of a table
with the number of rows at each distance, whatever their number or order.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array

# The grid of log distances. A row counts as lying from `_NEAREST` to `_FURTHEST`, and the grid goes
# on below, so that its distance can be divided by as much as `WIDEST`.
STEP, _NEAREST, _FURTHEST, WIDEST = 0.08, 0.1, 200.0, 100.0
_LOG_DISTANCES = np.arange(np.log(_NEAREST / WIDEST) - STEP, np.log(_FURTHEST) + STEP, STEP)
POSITIONS = len(_LOG_DISTANCES)
# The grids of `b`, of `g`, of `c` over `Tuning.nearest_error`, and of the share of errors.
_SPREADS = np.geomspace(0.1, 50, 35)
_TAILS = np.array([1e-9, 0.25, 0.5, 0.75])
_ERROR_DISTANCES = np.array([1.0, 2.0, 4.0, 8.0])
_SHARES = np.r_[1e-300, np.geomspace(5e-4, 0.8, 9)]
# The log-logistic's shape. Half of the errors then lie within a factor of 1.44 of `c b`.
_ERROR_SHAPE = 3.0
# Far below the least density that a hypothesis with errors gives to any position.
_NO_WEIGHT = 1e-25


def positions(distances: Array) -> Array:
    """The nearest point of the grid."""
    logs = np.log(np.clip(distances, _NEAREST, _FURTHEST))
    return np.rint((logs - _LOG_DISTANCES[0]) / STEP).astype(int)


@dataclass(frozen=True)
class Mixture:
    """The last two are tables `(hypothesis, position)`, with the density that of a log distance.

    `counts` are the rows at each position, `(side, position)`.
    """

    log_prior: Array
    log_density: Array
    error_probability: Array

    @cached_property
    def _density(self) -> Array:
        return np.exp(self.log_density)

    @cached_property
    def _by_position(self) -> Array:
        return np.ascontiguousarray(self.log_density.T)

    def _mean(self, table: Array, counts: Array) -> Array:
        """Under the posterior. Most positions have no row, and most hypotheses no weight."""
        first, last = np.flatnonzero(np.atleast_2d(counts).any(axis=0))[[0, -1]]
        held = slice(first, last + 1)
        weights = softmax(self.log_prior + counts[..., held] @ self._by_position[held], axis=-1)
        live = np.atleast_2d(weights > _NO_WEIGHT).any(axis=0)
        return weights[..., live] @ table[live]

    def errors_at(self, counts: Array) -> Array:
        """The probability that a row at each position is an error."""
        return self._mean(self.error_probability, counts)

    def log_predictive(self, counts: Array) -> Array:
        """The log density of one more row at each position."""
        return np.log(np.maximum(self._mean(self._density, counts), np.finfo(float).tiny))


@lru_cache(maxsize=8)
def mixture(tuning: Tuning, columns: int) -> Mixture:
    """Of each column. The prior chance that some column holds errors does not grow with them."""
    b, g, c, share, log_distance = np.ix_(
        _SPREADS, _TAILS, _ERROR_DISTANCES, _SHARES, _LOG_DISTANCES
    )
    distance = np.exp(log_distance)
    u = np.log1p(g * distance / b) / g
    real = np.log1p(-share) + np.log(2) + norm.logpdf(u) + np.log(distance / (b + g * distance))
    logit = _ERROR_SHAPE * np.log(distance / (tuning.nearest_error * c * b))
    error = np.log(share) + np.log(_ERROR_SHAPE) + logit - 2 * np.logaddexp(0, logit)
    density = np.logaddexp(real, error)

    contaminated = tuning.contaminated / columns
    weights = np.sqrt(share) / np.sqrt(_SHARES[1:]).sum()  # as under Jeffreys' prior
    of_share = np.where(share > _SHARES[0], contaminated * weights, 1 - contaminated)
    prior = np.log(of_share) + norm.logpdf(np.log(b) / tuning.spread_deviation)
    prior = np.broadcast_to(prior - g / tuning.tail_weight, (*density.shape[:-1], 1)).ravel()
    return Mixture(
        prior - logsumexp(prior),
        density.reshape(-1, POSITIONS),
        np.exp(error - density).reshape(-1, POSITIONS),
    )
