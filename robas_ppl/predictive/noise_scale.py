"""Noise that grows with a covariate, where the model's does not.

The size of a row's score is regressed on its features, with a log link. The coefficients are shrunk
by the factor `1 - c k / χ²` (James and Stein), where `χ²`, on `k` degrees of freedom, is `n R²` of
the linear regression: Koenker's (1981) test for heteroscedasticity, which allows heavy tails. So a
model whose noise is right is usually left as it is.
"""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array

# The `c` above. With one feature, nothing changes in five right models out of six.
_SHRINKAGE = 2.0
# A regression needs this many rows for each feature, and gets at most this many features.
_ROWS_PER_FEATURE, _MOST_FEATURES = 8, 20
# A direction of the features that is weaker than this share of the strongest repeats the others.
_WEAKEST = 0.05
# Fisher scoring of a gamma regression settles within this many steps.
_STEPS = 8
# A feature that varies by less than this share of its size is constant.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class NoiseScale:
    """`exp((features - centre) @ coefficients)`, with its log held within the rows' own `span`."""

    centre: Array
    coefficients: Array
    span: tuple[float, float]

    def at(self, features: Array) -> Array:
        """For each row of features. One that is NaN counts as average."""
        logs = np.nan_to_num(features - self.centre) @ self.coefficients
        return np.exp(np.clip(logs, *self.span))


def fit(features: Array, scores: Array) -> NoiseScale:
    """From the rows' features `(n, k)`, the predictive's median first, and their scores."""
    centre, deviations = features.mean(axis=0), features.std(axis=0)
    constant = NoiseScale(centre, np.zeros_like(centre), (0.0, 0.0))
    rows, sizes = len(scores), np.abs(scores)
    used = np.ptp(features, axis=0) > _ROUNDING * np.abs(centre)
    if used.sum() > min(rows // _ROWS_PER_FEATURE, _MOST_FEATURES):
        used[1:] = False
    if rows < _ROWS_PER_FEATURE or not used.any() or np.ptp(sizes) == 0:
        return constant
    units = np.where(used, 1 / np.where(used, deviations, 1), 0.0)
    basis, strengths, directions = np.linalg.svd((features - centre) * units, full_matrices=False)
    strong = strengths > _WEAKEST * strengths[0]
    basis, strengths, directions = basis[:, strong], strengths[strong], directions[strong]
    chi_squared = ((basis.T @ sizes) ** 2).sum() / sizes.var()
    if chi_squared <= _SHRINKAGE * strong.sum():
        return constant
    # The basis is orthonormal, so each step of scoring is a projection of the working residuals.
    slopes = np.zeros(strong.sum())
    for _ in range(_STEPS):
        relative = sizes * np.exp(-basis @ slopes)
        slopes += basis.T @ (relative / relative.mean())
    slopes *= 1 - _SHRINKAGE * strong.sum() / chi_squared
    logs = basis @ slopes
    coefficients = units * (directions.T @ (slopes / strengths))
    return NoiseScale(centre, coefficients, (float(logs.min()), float(logs.max())))
