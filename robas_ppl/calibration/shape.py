"""The distribution of a new row's score, as the rows that were kept show it.

If the model is right, it is a standard normal. In its place comes a mixture of that and of the
rows' own quantiles, smoothed, with exponential tails beyond the extremes.

The model's weight is `min(1, c / A²)`, where `A²` is the Anderson-Darling statistic of the scores
under it. `A²` is a squared error in units of the rows' own noise, so this is the weight of least
mean squared error, as in James and Stein's estimator.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import log_ndtr, ndtr

from robas_ppl.core.bootstrap import mean_excess
from robas_ppl.core.data import Array

# Quantile functions are tabulated at these standard normal scores.
_STEP = 0.02
GRID = np.arange(-6, 6 + _STEP / 2, _STEP)


def anderson_darling(scores: Array) -> float:
    """`A²`, for `(copy, row)` scores that should be standard normal."""
    ordered, size = np.sort(scores, axis=None), scores.size
    logs = log_ndtr(ordered) + log_ndtr(-ordered[::-1])
    return float(-size - (2 * np.arange(size) + 1) @ logs / size) / len(scores)


def quantiles_of_rows(scores: Array, bandwidth: float) -> Array:
    """On `GRID`. Each extreme stands at level `1 / 2n` from its end, and a tail goes on from it.

    Smoothing is along the normal scores, where it leaves a Gaussian's quantiles as they are, and
    over `bandwidth / ∛n` of them.
    """
    flat, edge = np.sort(scores, axis=None), 0.5 / scores.shape[1]
    levels = (np.arange(len(flat)) + 0.5) / len(flat)
    quantiles = np.interp(np.clip(ndtr(GRID), edge, 1 - edge), levels, flat)
    quantiles += mean_excess(flat) * np.maximum(np.log(edge) - log_ndtr(-GRID), 0)
    quantiles -= mean_excess(-flat) * np.maximum(np.log(edge) - log_ndtr(GRID), 0)
    width = bandwidth * scores.shape[1] ** (-1 / 3) / _STEP
    return gaussian_filter1d(quantiles, width, mode="nearest")
