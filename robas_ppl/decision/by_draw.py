"""The expected value of something under each posterior draw, without the noise of simulating it.

With many rows the draws differ less than their simulations do. So the simulated means are regressed
on the parameters, and what that leaves is shrunk until it has the variance that is not noise (Fay
and Herriot, 1979; Strong, Oakley and Brennan, 2014).
"""

from itertools import combinations_with_replacement

import numpy as np

from robas_ppl.calibration.scored_rows import standardised
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Parameters, count

# A regression has at most one term for this many draws, so it keeps little of their noise.
_DRAWS_FOR_A_TERM = 10


def halves(values: Array) -> Array:
    """From `(draw, replicate, ...)`, the mean of each half of the replicates, `(2, draw, ...)`."""
    return np.array([part.mean(axis=1) for part in np.array_split(values, 2, axis=1)])


def smoothed(means: Array, parameters: Parameters) -> Array:
    """From `halves`, `(2, draw, k)`. Noise that all the draws share stays in."""
    mean, basis = means.mean(axis=0), _basis(parameters)
    fitted = basis @ (basis.T @ mean)
    residuals, noise = mean - fitted, (means[0] - means[1]).var(axis=0) / 4
    variance = (residuals**2).sum(axis=0) / max(len(mean) - basis.shape[1], 1)
    is_real = 1 - np.divide(noise, variance, out=np.ones_like(noise), where=variance > noise)
    return fitted + np.sqrt(is_real) * residuals


def _basis(parameters: Parameters) -> Array:
    """Orthonormal columns: a constant, the parameters, and their products, as far as there is room.

    A deterministic for each row adds few directions, so the principal ones are taken.
    """
    draws = count(parameters)
    values = np.hstack([np.reshape(v, (draws, -1)) for v in parameters.values()]).astype(float)
    values = standardised(values[:, np.isfinite(values).all(axis=0) & (np.ptp(values, axis=0) > 0)])
    most = draws // _DRAWS_FOR_A_TERM
    linear = _directions(values)[:, :most]
    terms = [np.ones(draws), *linear.T]
    if linear.shape[1] * (linear.shape[1] + 3) / 2 <= most:
        terms += [draws * a * b for a, b in combinations_with_replacement(linear.T, 2)]
    return _directions(np.column_stack(terms))


def _directions(columns: Array) -> Array:
    left, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, sizes > 1e-8 * sizes.max(initial=0.0)]
