"""The distribution of a new row's score, as the rows that were kept show it.

If the model is right, it is a standard normal. In its place comes a mixture of two parts:

- The model's part. A robust fit pays for its robustness with noisy estimates, most of all of the
  spread. Once the gross rows are gone that price can be taken back, so this part is the Bayesian
  predictive of Gaussian scores: Student's t, at their mean and deviation.
- The rows' part: their own quantiles, smoothed, with exponential tails beyond the extremes.

The model's weight is `min(1, c / A²)`, where `A²` is the Anderson-Darling statistic of the scores
under it. `A²` is a squared error in units of the rows' own noise, so this is the weight of least
mean squared error, as in James and Stein's estimator.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_ndtr, ndtr, stdtrit

from robas_ppl.core.bootstrap import mean_excess
from robas_ppl.core.data import Array

# Quantile functions are tabulated at these standard normal scores.
_STEP = 0.02
GRID = np.arange(-6, 6 + _STEP / 2, _STEP)
# The `c` above, for a right model: about the median of `A²` once the mean and the spread are
# refitted, and its mean otherwise.
_EXPECTED_IF_REFITTED, _EXPECTED = 0.3, 1.0
# The rows' quantiles are smoothed over this many standard scores, times `n^(-1/3)`.
_BANDWIDTH = 0.8


@dataclass(frozen=True)
class Shape:
    """The quantile function of each part on `GRID`, and the weight of the model's."""

    of_model: Array
    of_rows: Array
    weight: float


class Refit(Enum):
    """What the model's part takes from the scores."""

    NOTHING = auto()
    MEAN = auto()
    MEAN_AND_SPREAD = auto()


def fit(scores: Array, refit: Refit) -> Shape:
    """From `(copies, n)` scores, whose copies spread each row over any tie that it is in."""
    of_rows, mean, deviation = _quantiles_of_rows(scores), scores.mean(), scores.std()
    if refit is Refit.NOTHING or np.ptp(scores) == 0:
        return Shape(GRID, of_rows, model_weight(scores))
    if refit is Refit.MEAN:
        return Shape(mean + GRID, of_rows, model_weight(scores - mean))
    student = stdtrit(scores.shape[1] - 1, ndtr(GRID))
    weight = model_weight((scores - mean) / deviation, _EXPECTED_IF_REFITTED)
    return Shape(mean + deviation * student, of_rows, weight)


def model_weight(scores: Array, expected: float = _EXPECTED) -> float:
    """`min(1, c / A²)`, for `(copies, n)` scores that should be standard normal."""
    ordered, size = np.sort(scores, axis=None), scores.size
    logs = log_ndtr(ordered) + log_ndtr(-ordered[::-1])
    statistic = (-size - (2 * np.arange(size) + 1) @ logs / size) / len(scores)
    return expected / max(float(statistic), expected)


def _quantiles_of_rows(scores: Array) -> Array:
    """Each extreme stands at level `1 / 2n` from its end, and an exponential tail goes on from it.

    Smoothing is along the normal scores, where it leaves a Gaussian's quantiles as they are.
    """
    flat, edge = scores.ravel(), 0.5 / scores.shape[1]
    quantiles = np.quantile(flat, np.clip(ndtr(GRID), edge, 1 - edge), method="hazen")
    quantiles += mean_excess(flat) * np.maximum(np.log(edge) - log_ndtr(-GRID), 0)
    quantiles -= mean_excess(-flat) * np.maximum(np.log(edge) - log_ndtr(GRID), 0)
    width = _BANDWIDTH * scores.shape[1] ** (-1 / 3) / _STEP
    return gaussian_filter1d(quantiles, width, mode="nearest")
