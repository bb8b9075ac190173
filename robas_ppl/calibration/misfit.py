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

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from robas_ppl.calibration.scored_rows import most_central, standardised
from robas_ppl.core import kernels
from robas_ppl.core.data import Array, ceil_div, evenly, frozen, thin
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.predictive import Predictive
from robas_ppl.core.scenarios import uniform
from robas_ppl.core.streams import Stream
from robas_ppl.models.simulation.simulator import Simulator

# Simulated outcomes that stand for the predictive, and the points that a kernel sum may run over.
_POOL, _SUBSAMPLE = 4000, 1000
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
# The most that the test may take of a simulator's budget.
SHARE_OF_A_BUDGET = 0.13


@dataclass(frozen=True)
class Misfit:
    """The MMD from all the rows to the predictive, and p-values: of them, and of those kept."""

    distance: float
    p_value: float
    p_value_of_kept: float


@dataclass(frozen=True)
class _Residuals:
    """A scale on which all rows are alike: by each case's centre and spread, `(case, column)`."""

    centres: Array
    spreads: Array

    def of(self, outcomes: Array, most: int) -> Array:
        """At most this many of the outcomes `(draw, replicate, case, column)` of each draw."""
        scaled = ((outcomes - self.centres) / self.spreads).reshape(
            len(outcomes), -1, outcomes.shape[-1]
        )
        return scaled[:, np.random.default_rng(0).permutation(scaled.shape[1])[:most]]


def measure(
    simulator: Simulator,
    values: Array,
    made: Predictive,
    kept: Array,
    kernel: Kernel | None,
    seed: int,
) -> Misfit:
    """`made` is the rows' predictive under the draws `values`, which were fitted with `kernel`."""
    y, cases = simulator.model.y, len(simulator.view.slots)
    residuals = _Residuals(np.zeros_like(y[:1]), np.ones_like(y[:1]))
    if cases > 1:
        residuals, kernel = _Residuals(*kernels.row_scales(made.pooled())), None
    rows = (y - residuals.centres) / residuals.spreads
    if kernel is None:
        lengthscale = kernels.median_heuristic(rows)
        if simulator.model.graph.discrete:
            # A kernel narrower than half a unit would see the gaps between whole numbers.
            lengthscale = np.maximum(lengthscale, 0.5 / np.median(residuals.spreads))
        kernel = Kernel("gaussian", lengthscale)
    pool = residuals.of(made.outcomes.reshape(1, -1, *made.outcomes.shape[2:]), _POOL)[0]
    pool = thin(pool, _SUBSAMPLE)

    rng = Stream.NULL_POOL.generator(seed)
    each = simulator.affordable(ceil_div(_POOL, cases), 1, SHARE_OF_A_BUDGET / 2, simulator.view)
    central = simulator.predict(most_central(values, 0), each, rng)
    factor = Factor(kernel, residuals.of(central.outcomes, _POOL)[0])
    factor.refine(_RESIDUAL, _MOST_RANK)
    model_mean, simulations = factor.rows.mean(axis=1), len(factor.points)
    tangents = _tangents(simulator, values, residuals, factor, seed)
    projection = np.eye(factor.rank) - tangents.T @ tangents
    projected = (factor.rows.T - model_mean) @ projection
    variances = np.maximum(np.linalg.eigvalsh(projected.T @ projected), 0) / simulations
    squares = _squared_normals(seed)[:, : factor.rank]

    def p_value(rows: Array) -> float:
        size = np.linalg.norm(projection @ (_mean_features(factor, [rows])[0] - model_mean))
        statistic = max(float(size) - _allowance(simulator), 0.0) ** 2
        null = squares @ variances * (1 / len(rows) + 1 / simulations)
        return float((1 + (null + _ROUNDING >= statistic).sum()) / (1 + _NULL_SAMPLES))

    of_all = p_value(rows)
    distance = kernel.distance(rows, pool, uniform(len(pool)))
    return Misfit(distance, of_all, of_all if kept.all() else p_value(rows[kept]))


@lru_cache(1)
def _squared_normals(seed: int) -> Array:
    """The series of a catalogue share their seed."""
    return frozen(
        Stream.NULL_DISTRIBUTION.generator(seed).chisquare(1, (_NULL_SAMPLES, _MOST_RANK))
    )


def _allowance(simulator: Simulator) -> float:
    """None is needed for one case, since no parameter can then follow a single row."""
    rows, parameters = len(simulator.view.slots), simulator.free.size
    return 0.0 if rows == 1 else _OVERFITTING * max(parameters - np.sqrt(rows), 0.0) / rows


def _mean_features(factor: Factor, samples: Iterable[Array]) -> Array:
    """A row for each sample of points."""
    pivots = factor.points[factor.pivots]
    return factor.project(np.transpose([factor.kernel.density(pivots, y) for y in samples])).T


def _tangents(
    simulator: Simulator, values: Array, residuals: _Residuals, factor: Factor, seed: int
) -> Array:
    """Orthonormal rows that span the moves of the mean features which the parameters explain."""
    values = values[evenly(len(values), min(len(values), _TANGENT_DRAWS))]
    replicates = ceil_div(_FEWEST_OUTCOMES, len(simulator.view.slots))
    replicates = simulator.affordable(
        replicates, len(values), SHARE_OF_A_BUDGET / 2, simulator.view
    )
    made = simulator.predict(values, replicates, Stream.TANGENTS.generator(seed), common_noise=True)
    means = _mean_features(factor, residuals.of(made.outcomes, _MOST_OUTCOMES))
    offsets = standardised(values)
    slopes = np.linalg.lstsq(offsets, means - means.mean(axis=0), rcond=1e-8)[0]
    _, sizes, directions = np.linalg.svd(offsets @ slopes, full_matrices=False)
    return directions[sizes > _WEAKEST_TANGENT * sizes[0]]
