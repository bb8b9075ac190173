"""Robust summaries. SciPy has them, but takes ten times as long over a call on a few rows."""

import numpy as np
from scipy.special import ndtri

from robas_ppl.core.data import Array

_QUARTILE = ndtri(0.75)


def trimmed_mean(values: Array, share: float) -> Array:
    """Along the first axis, without this share of each tail."""
    cut = int(share * len(values))
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)


def quartile_deviation(values: Array) -> Array:
    """Along the first axis: the interquartile range, as a Gaussian's standard deviation."""
    low, high = np.quantile(values, [0.25, 0.75], axis=0)
    return (high - low) / (2 * _QUARTILE)


def median_deviation(values: Array) -> float:
    """Of all the values: the median absolute deviation, as a Gaussian's standard deviation."""
    return float(np.median(np.abs(values - np.median(values))) / _QUARTILE)
