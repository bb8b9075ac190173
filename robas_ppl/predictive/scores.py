"""Normal scores: a scale on which every case's predictive is a standard normal.

The score of `y` is `Φ⁻¹(F(y))`. Simulations give `F` only so far into a tail, the *reach*. Beyond
it the map goes on as a straight line, so a row that no simulation comes near still has a score. A
row's score under its own predictive, read back under another case's, moves the row to that case.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from robas_ppl.core.data import Array

# The reach leaves this many simulations beyond it, and is at least one deviation.
_BEYOND, _LEAST_REACH = 5, 1.0
# An end of the simulations that holds this share of them is a limit, such as a binomial's trials.
_LIMIT_SHARE = 0.005


def reach_of(simulations: int) -> float:
    """The largest score that this many simulations can be trusted for."""
    return max(float(ndtri(1 - min(_BEYOND / simulations, 0.5))), _LEAST_REACH)


class ScoreMap:
    """Between outcomes and scores, both `(case, k, column)`, by a pool `(case, m, column)`."""

    def __init__(self, pool: Array, reach: float, discrete: bool) -> None:
        self.ordered, self.reach, self.discrete = np.sort(pool, axis=1), reach, discrete
        self.lowest, low, high, self.highest = (
            self.quantile(ndtr(share * reach)) for share in (-1, -0.5, 0.5, 1)
        )
        # A tail whose simulations are all tied takes its slope from the whole.
        whole = self.ordered.std(axis=1, keepdims=True)
        whole = np.where(whole > 0, whole, 1.0)
        self.slope_below, self.slope_above = (
            np.where(rise > 0, 2 * rise / reach, whole)
            for rise in (low - self.lowest, self.highest - high)
        )

    def quantile(self, levels: Array | float) -> Array:
        """Always one of the simulations, so that atoms and categories stay what they are."""
        size = self.ordered.shape[1]
        ranks = np.minimum(np.multiply(levels, size).astype(int), size - 1)
        return np.take_along_axis(self.ordered, np.atleast_3d(ranks), axis=1)

    def scores(self, y: Array, share: float = 0.5) -> Array:
        """A value that ties with simulations has a range of levels. It gets this `share` of it."""
        below, up_to = self._levels(y)
        inside = np.clip(ndtri(below + share * (up_to - below)), -self.reach, self.reach)
        above = np.maximum(y - self.highest, 0) / self.slope_above
        return inside + above - np.maximum(self.lowest - y, 0) / self.slope_below

    def ties(self, y: Array) -> Array:
        """The share of the simulations that equal each value."""
        below, up_to = self._levels(y)
        return up_to - below

    def _levels(self, y: Array) -> tuple[Array, Array]:
        if len(self.ordered) > 1:
            pool, rows = self.ordered[:, None], y[:, :, None]
            return (pool < rows).mean(axis=2), (pool <= rows).mean(axis=2)
        columns, size = list(zip(self.ordered[0].T, y[0].T, strict=True)), self.ordered.shape[1]
        below = np.transpose([pool.searchsorted(rows, "left") for pool, rows in columns])
        up_to = np.transpose([pool.searchsorted(rows, "right") for pool, rows in columns])
        return below[None] / size, up_to[None] / size

    def outcomes(self, scores: Array, limits: Array) -> Array:
        """The inverse of `scores`, within the outcome's `limits`, `(2, column)`."""
        inside = np.clip(scores, -self.reach, self.reach)
        slopes = np.where(scores > 0, self.slope_above, self.slope_below)
        made = self.quantile(ndtr(inside)) + slopes * (scores - inside)
        least, most = self.ordered[:, :1], self.ordered[:, -1:]
        lower = np.where(self._is_limit(least), least, np.minimum(limits[0], least))
        upper = np.where(self._is_limit(most), most, np.maximum(limits[1], most))
        return np.clip(np.round(made) if self.discrete else made, lower, upper)

    def _is_limit(self, end: Array) -> Array:
        ties = (self.ordered == end).sum(axis=1, keepdims=True)
        return ties > max(_LIMIT_SHARE * self.ordered.shape[1], _BEYOND)
