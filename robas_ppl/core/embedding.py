"""A kernel's features of outcomes. The distance between two samples' mean features is their MMD.

Outcomes are first taken to normal scores, by some simulations of them, so that one kernel suits any
units and any skew. The features are Gaussian bumps along each column's scores. They span a score
and its square over the range of the simulations, so they lose little that a likelihood would use.
All are bounded, so one row can move their mean only so far.
"""

from itertools import combinations

import numpy as np
from scipy.special import ndtr, ndtri

from robas_ppl.core.data import Array

# The bumps are one deviation wide, and this is where they stand.
_CENTRES = np.arange(-3.0, 3.5)
# The scores at which the simulations' quantiles are taken. Between them, scores are interpolated.
_KNOTS = np.linspace(-2.5, 2.5, 21)
# One more feature rises over this many deviations. It shows on which side a far sample lies.
_REACH = 3.0
# A direction in which the features vary by less than this has only this weight. A row that no
# simulation resembles would otherwise count for most.
_RIDGE = 1e-3


class Embedding:
    """For outcomes like the simulations `pool`, `(sample, column)`."""

    def __init__(self, pool: Array) -> None:
        self._knots = [_knots(column) for column in pool.T]

    def summed(self, rows: Array) -> Array:
        """The features of outcomes `(..., row, column)`, summed over the rows."""
        scores = [_scores(rows[..., at], *knots) for at, knots in enumerate(self._knots)]
        with np.errstate(over="ignore"):  # a wild outcome's square is infinite, and its bump is 0
            features = [np.exp(-0.5 * (z - c) ** 2).sum(-1) for z in scores for c in _CENTRES]
        rising = [np.tanh(z / _REACH) for z in scores]
        features += [each.sum(-1) for each in rising]
        features += [_REACH * (a * b).sum(-1) for a, b in combinations(rising, 2)]
        return np.stack(features, axis=-1)


def with_ridge(covariance: Array, rows: float) -> Array:
    """That of the features summed over so many rows, made safe to invert."""
    return covariance + _RIDGE * rows * np.eye(len(covariance))


def _knots(values: Array) -> tuple[Array, Array]:
    """Distinct quantiles and their scores. A value that repeats has the middle of its ranks."""
    ordered = np.sort(values)
    knots = np.unique(ordered[(ndtr(_KNOTS) * len(values)).astype(int)])
    ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / 2
    if len(knots) == 1:  # a rare event, or none
        return knots + np.array([0, np.ptp(values) or 1.0]), np.array([0, _CENTRES[-1]])
    return knots, ndtri(ranks / len(values))


def _scores(values: Array, knots: Array, scores: Array) -> Array:
    """Beyond the knots they go on at their mean slope."""
    inside = np.clip(values, knots[0], knots[-1])
    return np.interp(inside, knots, scores) + (values - inside) * np.ptp(scores) / np.ptp(knots)
