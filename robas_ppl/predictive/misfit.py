"""The MMD from the data to the predictive, and how often the model would itself give as much.

Write `φ` for the kernel's features, and `d` for the mean of `φ` over the `n` rows less its mean
over `m` simulations. If the model is right, `d` is about Gaussian with covariance
`C (1/n + 1/m)`, where `C` is the covariance of `φ`. But fitting has absorbed the part of `d` that
the parameters can express. So, as in Neyman's C(alpha) test, the directions in which they move the
features' mean are projected out by `P`. Then `|P d|²` is a sum of chi-squared variables, weighted
by the eigenvalues of `P C P (1/n + 1/m)`. That holds for any posterior, with no refitting.

The projection removes the effect of fitting to first order. With `p` parameters, the next order is
about `p / n`, which passes the noise once `p` passes `√n`: a flexible regression runs through many
of its rows, and leaves residuals too peaked for the model that made them. That much is allowed for.
"""

import numpy as np

from robas_ppl.core.data import Array, ceil_div, thin
from robas_ppl.core.draws import Draws, select
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.scenarios import uniform
from robas_ppl.predictive import diagnostics
from robas_ppl.predictive.base import Stream
from robas_ppl.predictive.diagnostics import POOL, SUBSAMPLE, Residuals
from robas_ppl.predictive.simulated import SimulatedRows

# The features are a pivoted Cholesky factor to this residual, and of at most this rank.
_RESIDUAL, _MOST_RANK = 1e-4, 128
# The tangents are regressed on this many draws, each with this many outcomes at least and at most.
_TANGENT_DRAWS, _FEWEST_OUTCOMES, _MOST_OUTCOMES = 64, 256, 1024
# A direction that is weaker than this share of the strongest is the regression's noise.
_WEAKEST_TANGENT = 0.1
# Samples of the null distribution. The least p-value is one over this.
_NULL_SAMPLES = 4000
# The allowance in `|P d|` for each parameter beyond `√n`, times `n`. It was set on correct
# regressions of 200 rows on 30 columns, which the test otherwise rejects.
_OVERFITTING = 0.4
# Where the projection leaves nothing, the statistic and its null are both zero up to this.
_ROUNDING = 1e-14


def distance(data: Residuals) -> float:
    """The MMD from the data to the predictive."""
    pool = thin(data.pool, SUBSAMPLE)
    return data.kernel.distance(data.rows, pool, uniform(len(pool)))


def p_value(training: SimulatedRows, draws: Draws, data: Residuals, seed: int) -> float:
    """How often data from the fitted model would be this far from it."""
    most_central = select(diagnostics.by_centrality(training, draws), slice(1))
    replicates = ceil_div(POOL, training.cases.size)
    made = training.simulate(most_central, replicates, Stream.NULL_POOL.generator(seed))
    factor = Factor(data.kernel, data.by_draw(made)[0])
    factor.refine(_RESIDUAL, _MOST_RANK)
    model_mean, simulations = factor.rows.mean(axis=1), len(factor.points)
    tangents = _tangents(training, draws, data, factor, seed)
    projection = np.eye(factor.rank) - tangents.T @ tangents
    size = np.linalg.norm(projection @ (_mean_features(factor, data.rows) - model_mean))
    statistic = max(float(size) - _allowance(training), 0.0) ** 2
    projected = (factor.rows.T - model_mean) @ projection
    variances = np.maximum(np.linalg.eigvalsh(projected.T @ projected), 0) / simulations
    squares = Stream.NULL_DISTRIBUTION.generator(seed).chisquare(1, (_NULL_SAMPLES, factor.rank))
    null = squares @ variances * (1 / len(data.rows) + 1 / simulations)
    return float((1 + (null + _ROUNDING >= statistic).sum()) / (1 + _NULL_SAMPLES))


def _allowance(training: SimulatedRows) -> float:
    """None is needed for one case, since no parameter can then follow a single row."""
    rows, parameters = training.cases.size, training.simulator.free.size
    return 0.0 if rows == 1 else _OVERFITTING * max(parameters - np.sqrt(rows), 0.0) / rows


def _mean_features(factor: Factor, points: Array) -> Array:
    return factor.project(factor.kernel.density(factor.points[factor.pivots], points))


def _tangents(
    training: SimulatedRows, draws: Draws, data: Residuals, factor: Factor, seed: int
) -> Array:
    """Orthonormal rows that span the moves of the mean features which the parameters explain."""
    parameters, rng = draws.spaced(_TANGENT_DRAWS), Stream.TANGENTS.generator(seed)
    replicates = ceil_div(_FEWEST_OUTCOMES, training.cases.size)
    made = training.simulate(parameters, replicates, rng, common_noise=True)
    means = np.array([_mean_features(factor, each) for each in data.by_draw(made, _MOST_OUTCOMES)])
    offsets = diagnostics.standardised(training, parameters)
    slopes = np.linalg.lstsq(offsets, means - means.mean(axis=0), rcond=1e-8)[0]
    _, sizes, directions = np.linalg.svd(offsets @ slopes, full_matrices=False)
    return directions[sizes > _WEAKEST_TANGENT * sizes[0]]
