"""How a fit with covariates sees each row: its leverage, and its kernel's lengthscale."""

import numpy as np

from robas_ppl.core import kernels
from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError
from robas_ppl.models.bound import BoundModel
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.simulator import Simulator

# In median absolute deviations. A Gaussian row lies further out once in 20,000.
FAR = 6.0
# A kernel narrower than this hardly reaches from one count to the next.
COUNT_LENGTHSCALE = 0.5
# In spreads. A fit that passes through most rows leaves no residuals to measure.
_LEAST_LENGTHSCALE = 0.1
# A simulation within this many spreads of the outcome repeats it, up to rounding to 32 bits.
_SAME = 1e-6
# The median heuristic on fewer rows than this is too noisy to prefer to that on all of them.
_LEAST_ROWS = 5
# The metric squares the derivatives of a log density, and the largest float is 1e308.
_NEAR_OVERFLOW = -1e100
# A sum over more values than the last costs more than simulation. Few sizes keep refits compiled.
_SUPPORT_SIZES = (8, 16, 32)
# A support reaches this many times as far as a first fit's simulations, for draws of a higher mean.
_SUPPORT_MARGIN = 1.5


def covariate_distances(model: BoundModel) -> Array:
    """How far each row's most unusual covariate is from its median, in robust spreads."""
    distances = np.zeros(len(model))
    for name in model.covariates:
        table = model.tables[name]
        if table.numeric:
            columns = table.values.reshape(len(model), -1).astype(float)
            scaled = np.abs(columns - np.median(columns, axis=0)) / kernels.spread(columns)
            distances = np.maximum(distances, scaled.max(axis=1))
    return distances


def far_rows(distances: Array) -> Array:
    """The rows with a covariate far from the rest. They are fewer than half."""
    return distances > max(FAR, float(np.median(distances)))


def has_far_rows(model: BoundModel) -> bool:
    return bool(far_rows(covariate_distances(model)).any())


def leverage_weights(distances: Array) -> Array:
    """Mallows weights, under which mistyped covariates cannot tilt a fit by energy distance.

    A row's pull on a slope grows with its distance, so its weight falls with the square. Far rows
    get none, because under a log link their pull grows faster than any power.
    """
    weights = np.where(far_rows(distances), 0.0, 1 / np.maximum(distances, 1.0) ** 2)
    return weights / weights.sum()


def at_atom(model: BoundModel, samples: Array) -> Array:
    """The rows of a continuous outcome that their simulations repeat, as at a censoring limit."""
    if model.graph.discrete:
        return np.zeros(len(model), bool)
    _, spreads = kernels.row_scales(samples)
    return (np.abs(samples - model.y[:, None]) <= _SAME * spreads[:, None]).any(axis=(1, 2))


def lengthscales(model: BoundModel, samples: Array) -> Array:
    """The median heuristic on the residuals of a first fit, scaled by each row's own spread.

    `samples` are that fit's simulations, `(rows, m, D)`. The result is `(rows, 1, D)`.
    """
    centres, spreads = kernels.row_scales(samples)
    measured = np.ones(len(model), bool)
    if not model.graph.discrete:
        # At an atom, such as a censoring limit, residuals and spreads are near zero however noisy
        # the process is. A kernel that narrow gives gradients that are mostly noise.
        off_atom = ~at_atom(model, samples)
        if off_atom.sum() >= _LEAST_ROWS:
            measured = off_atom
        has_atom = (np.diff(np.sort(samples, axis=1), axis=1) == 0).any(axis=1)
        usual = np.median(spreads[measured], axis=0)
        spreads = np.where(has_atom, np.maximum(spreads, usual), spreads)
    residuals = (model.y - centres) / spreads
    scale = spreads * kernels.median_heuristic(residuals[measured])
    least = COUNT_LENGTHSCALE if model.graph.discrete else _LEAST_LENGTHSCALE * spreads
    return np.maximum(scale, least)[:, None]


def support(simulator: Simulator, samples: Array) -> Array | None:
    """The values of a discrete scalar outcome, if a few hold all the mass of a fit's `samples`."""
    if not simulator.model.graph.discrete or samples.shape[2] > 1:
        return None
    (low,), (high,) = domain.limits(simulator)
    reach = min(high - low, _SUPPORT_MARGIN * (samples.max() - low + 1))
    size = next((size for size in _SUPPORT_SIZES if reach < size), None)
    return None if size is None else low + np.arange(min(size, high - low + 1))


def exploded_rows(model: BoundModel, samples: Array) -> Array:
    """The rows at which a mistyped covariate sends both the mean and the spread far off.

    A log link does that. Such a row is beyond the kernel's reach and its simulations are beyond
    each other's, so its term of the objective is zero, but the noise in its gradient is vast.
    """
    centres, spreads = kernels.row_scales(samples)
    missed = np.abs(model.y - centres) > FAR * spreads
    spread_out = spreads > FAR * np.median(spreads, axis=0)
    return far_rows(covariate_distances(model)) & (missed & spread_out).any(axis=1)


def require_no_overflow(simulator: Simulator, theta: Array) -> None:
    """Refuse far rows at which the model nearly overflows: that would halt the search short."""
    model, block = simulator.model, simulator.full
    if not simulator.has_density:
        return
    log_density = block.log_density(simulator.values(theta[None]), model.y[None, simulator.rows])
    log_density = log_density[0, : len(model)]
    overflowing = np.isfinite(log_density) & (log_density < _NEAR_OVERFLOW)
    overflowing &= far_rows(covariate_distances(model))
    if overflowing.any():
        raise DataError(
            f"The covariates in {model.outcome_table.name_rows(overflowing)} are so far from the "
            "others that the model overflows there. Correct or drop those rows."
        )
