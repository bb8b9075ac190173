"""The Bayesian bootstrap of a mean, without sampling, and the tail that it leaves out."""

import numpy as np
from scipy import special

from robas_ppl.core.data import Array

# Costs whose spread is under this share of their mean are equal but for rounding.
_EQUAL_COSTS = 1e-12
# Below this skewness the normal quantile is as good, and the gamma's shape is too large to use.
_LEAST_SKEW = 1e-4
# A tail's scale is the mean excess of this share of the rows.
_TAIL_SHARE = 0.2


def dirichlet_quantile(costs: Array, counts: Array, level: float) -> float:
    """A quantile of `w @ costs` for `w ~ Dirichlet(counts)`, from its three exact moments.

    It is the quantile of the shifted gamma distribution with those moments. A gamma of shape `k`
    has mean `k`, variance `k` and skewness `2 / sqrt(k)`; a negative skewness mirrors it.
    """
    total = counts.sum()
    mean = counts @ costs / total
    variance = counts @ (costs - mean) ** 2 / total / (total + 1)
    if variance <= (_EQUAL_COSTS * mean) ** 2:
        return float(mean)
    skew = 2 * counts @ (costs - mean) ** 3 / (total * (total + 1) * (total + 2)) / variance**1.5
    if abs(skew) > _LEAST_SKEW:
        shape = 4 / skew**2
        score = (special.gammaincinv(shape, level if skew > 0 else 1 - level) - shape) * skew / 2
    else:
        score = special.ndtri(level)
    return float(np.clip(mean + score * np.sqrt(variance), costs.min(), costs.max()))


def mean_excess(values: Array) -> float:
    """Of the largest fifth, over the value below them: the scale of an exponential tail."""
    count = min(max(round(_TAIL_SHARE * len(values)), 1), len(values) - 1)
    ordered = np.sort(values)
    return float(ordered[-count:].mean() - ordered[-count - 1])
