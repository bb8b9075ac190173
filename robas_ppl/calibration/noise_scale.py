"""Noise that grows with a covariate, where the model's does not.

The size of a row's score is regressed on its features, with a log link. The coefficients are shrunk
by the factor `1 - c k / χ²` (James and Stein), where `χ²`, on `k` degrees of freedom, is `n R²` of
the linear regression: Koenker's (1981) test for heteroscedasticity, which allows heavy tails. So a
model whose noise is right is usually left as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array

# With more features than this, only the predictive's median is used.
_MOST_FEATURES = 20
# A direction of the features that is weaker than this share of the strongest repeats the others.
_WEAKEST = 0.05
# Fisher scoring of a gamma regression settles within this many steps.
_STEPS = 12
# A feature that varies by less than this share of its size is constant.
_ROUNDING = 1e-12
# The leverage of a row in a group of two, which is the least that has a spread.
_LEVERAGE_OF_A_PAIR = 0.5


class Group(NamedTuple):
    """The rows that have this value in this column of the covariates."""

    column: int
    value: float

    def members(self, covariates: Array) -> Array:
        return covariates[:, self.column] == self.value


def features(medians: Array, covariates: Array, groups: Sequence[Group]) -> Array:
    """What each row's noise may depend on: its predictive's median first."""
    indicators = [group.members(covariates) for group in groups]
    return np.column_stack([medians.sum(axis=1), covariates, *indicators])


@dataclass(frozen=True)
class NoiseScale:
    """`exp((features - centre) @ coefficients)`, with its log held within the rows' own `span`.

    `(features - centre) @ whitening` is orthonormal over the rows. A feature that is NaN counts as
    average.
    """

    centre: Array
    coefficients: Array
    span: tuple[float, float]
    whitening: Array
    leverages: tuple[float, float]

    def at(self, features: Array) -> Array:
        logs = np.nan_to_num(features - self.centre) @ self.coefficients
        return np.exp(np.clip(logs, *self.span))

    def excess_leverage(self, features: Array) -> Array:
        """Over the rows' mean, up to their most. In a rare group of `k` rows it is `1 / k`."""
        leverage = ((np.nan_to_num(features - self.centre) @ self.whitening) ** 2).sum(axis=1)
        mean, most = self.leverages
        return np.clip(np.minimum(leverage, most) - mean, 0, _LEVERAGE_OF_A_PAIR)


def fit(features: Array, scores: Array, tuning: Tuning) -> NoiseScale:
    """From the rows' features `(row, k)`, and their scores `(copy, row, column)`."""
    centre, deviations = features.mean(axis=0), features.std(axis=0)
    constant = NoiseScale(centre, 0 * centre, (0.0, 0.0), np.empty((len(centre), 0)), (0.0, 0.0))
    # A row that ties counts with the whole range of its scores. Its middle alone would make a row
    # that was sure to be zero look free of noise.
    sizes, most = np.abs(scores).mean(axis=(0, 2)), len(features) // tuning.fewest_rows
    used = np.ptp(features, axis=0) > _ROUNDING * np.abs(centre)
    if used.sum() > min(most, _MOST_FEATURES):
        used[1:] = False
    if not most or not used.any() or np.ptp(sizes) == 0:
        return constant
    units = np.where(used, 1 / np.where(used, deviations, 1), 0.0)
    basis, strengths, directions = np.linalg.svd((features - centre) * units, full_matrices=False)
    strong = strengths > _WEAKEST * strengths[0]
    basis, whitening = basis[:, strong], units[:, None] * directions[strong].T / strengths[strong]
    chi_squared = ((basis.T @ sizes) ** 2).sum() / sizes.var()
    if chi_squared <= tuning.scale_shrinkage * strong.sum():
        return constant
    # The basis is orthonormal, so each step of scoring is a projection of the working residuals.
    slopes = np.zeros(strong.sum())
    for _ in range(_STEPS):
        relative = sizes * np.exp(-basis @ slopes)
        step = basis.T @ (relative / relative.mean())
        # A full step overshoots a group that is many times wider, so no scale moves by over `e`.
        slopes += step / max(np.abs(basis @ step).max(), 1.0)
    slopes *= 1 - tuning.scale_shrinkage * strong.sum() / chi_squared
    logs, leverages = basis @ slopes, (basis**2).sum(axis=1)
    return NoiseScale(
        centre,
        whitening @ slopes,
        (float(logs.min()), float(logs.max())),
        whitening,
        (float(leverages.mean()), float(leverages.max())),
    )
