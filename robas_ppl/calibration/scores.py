"""Normal scores: a scale on which every case's predictive is a standard normal.

The score of `y` is `Φ⁻¹(F(y))`. Simulations give `F` only so far into a tail, the *reach*. Beyond
it the map goes on as a straight line, so a row that no simulation comes near still has a score. A
row's score under its own predictive, read back under another case's, moves the row to that case.
"""

from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri

from robas_ppl.core.data import Array, frozen

# The reach leaves this many simulations beyond it, and is at least one deviation.
_BEYOND, _LEAST_REACH = 5, 1.0
# An end of the simulations that holds this share of them is a limit, such as a binomial's trials.
_LIMIT_SHARE = 0.005
# A row that ties with its simulations is spread over this many scores.
_COPIES = 16


def reach_of(simulations: int) -> float:
    """The largest score that this many simulations can be trusted for."""
    return max(float(ndtri(1 - min(_BEYOND / simulations, 0.5))), _LEAST_REACH)


@lru_cache(8)
def normal_scores(size: int) -> Array:
    """At the midpoints of so many equal strata."""
    return frozen(ndtri((np.arange(size) + 0.5) / size))


class _Tail:
    """The map beyond `end`, the quantile at the reach, on the side that `sign` gives.

    It is a straight line in the outcome. Towards a `limit` it is one in the log of the distance to
    that, since a row that is a hundred times too small is as far out as one that is too large.
    """

    def __init__(
        self, sign: int, end: Array, halfway: Array, limit: Array, reach: float, spread: Array
    ) -> None:
        self.sign, self.end, rise = sign, end, sign * (end - halfway)
        room = sign * (limit - end)
        self.in_logs = np.isfinite(room) & (room > 0) & (rise > 0)
        self.room = np.where(self.in_logs, room, 1.0)
        rise = np.where(self.in_logs, np.log1p(rise / self.room), rise)
        # A tail whose simulations are all tied takes its slope from their whole spread.
        self.slope = np.where(rise > 0, 2 * rise / reach, spread)

    def excess_score(self, y: Array) -> Array:
        beyond = np.maximum(self.sign * (y - self.end), 0)
        left = np.maximum(1 - beyond / self.room, np.finfo(float).eps)
        return self.sign * np.where(self.in_logs, -np.log(left), beyond) / self.slope

    def excess_outcome(self, excess_score: Array) -> Array:
        beyond = np.maximum(self.sign * excess_score, 0) * self.slope
        return self.sign * np.where(self.in_logs, -self.room * np.expm1(-beyond), beyond)


class ScoreMap:
    """Between outcomes and scores, both `(case, k, column)`, by a pool `(case, m, column)`.

    `limits` are the outcome's, `(2, column)`. With `cases`, the map is of those cases of the pool.
    """

    def __init__(
        self, pool: Array, reach: float, discrete: bool, limits: Array, cases: Array | None = None
    ) -> None:
        self.ordered, self.reach = np.sort(pool, axis=1), reach
        self.discrete, self.limits = discrete, limits
        self.cases = np.arange(len(pool)) if cases is None else cases
        spread = self.ordered.std(axis=1, keepdims=True)[self.cases]
        # A count can reach its limit.
        approached = np.full_like(limits, np.nan) if discrete else limits
        self.tails = [
            _Tail(
                sign,
                self.quantile(ndtr(sign * reach)),
                self.quantile(ndtr(sign * reach / 2)),
                limit,
                reach,
                np.maximum(spread, 1.0) if discrete else np.where(spread > 0, spread, 1.0),
            )
            for sign, limit in zip((-1, 1), approached, strict=True)
        ]

    def quantile(self, levels: Array | float) -> Array:
        """Always one of the simulations, so that atoms and categories stay what they are."""
        size = self.ordered.shape[1]
        ranks = np.minimum(np.multiply(levels, size).astype(int), size - 1)
        return self._at(np.atleast_3d(ranks))

    def _at(self, ranks: Array) -> Array:
        return self.ordered[self.cases[:, None, None], ranks, np.arange(self.ordered.shape[2])]

    def scores(self, y: Array) -> Array:
        """`(copy, case, k, column)`. A value that ties with simulations has a range of levels, over
        which its copies are spread. Without any tie there is one copy."""
        below, up_to = self._levels(y)
        copies = _COPIES if (up_to > below).any() else 1
        shares = (np.arange(copies)[:, None, None, None] + 0.5) / copies
        inside = np.clip(ndtri(below + shares * (up_to - below)), -self.reach, self.reach)
        return inside + sum(tail.excess_score(y) for tail in self.tails)

    def _levels(self, y: Array) -> tuple[Array, Array]:
        """The shares of the simulations below `y`, and up to it: a binary search of every case."""
        size, (below, up_to) = self.ordered.shape[1], np.zeros((2, *y.shape), int)
        for step in 2 ** np.arange(size.bit_length())[::-1]:
            for found, is_before in ((below, np.less), (up_to, np.less_equal)):
                further = np.minimum(found + step, size)
                np.copyto(found, further, where=is_before(self._at(further - 1), y))
        return below / size, up_to / size

    def outcomes(self, scores: Array) -> Array:
        """The inverse of `scores`."""
        inside = np.clip(scores, -self.reach, self.reach)
        made = self.quantile(ndtr(inside))
        made = made + sum(tail.excess_outcome(scores - inside) for tail in self.tails)
        least, most = self.quantile(0.0), self.quantile(1.0)
        lower = np.where(self._is_limit(least), least, np.minimum(self.limits[0], least))
        upper = np.where(self._is_limit(most), most, np.maximum(self.limits[1], most))
        return np.clip(np.round(made) if self.discrete else made, lower, upper)

    def _is_limit(self, end: Array) -> Array:
        ties = (self.ordered[self.cases] == end).sum(axis=1, keepdims=True)
        return ties > max(_LIMIT_SHARE * self.ordered.shape[1], _BEYOND)
