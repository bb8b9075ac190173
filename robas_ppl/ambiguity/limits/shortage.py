"""The two functions of an order whose worst cases are a service level and a fill rate.

A *demand* is `picks @ outcome`: one column, or the sum of all. The picks are part of each loss's
`x`, so that one program serves every column.
"""

from dataclasses import replace

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.ambiguity.mmd.program import KernelBall
from robas_ppl.ambiguity.total_variation import TotalVariation, finite_limits
from robas_ppl.ambiguity.transport import transport
from robas_ppl.ambiguity.transport.wasserstein import Wasserstein
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import spread
from robas_ppl.core.limit_status import Accuracy
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.core.support import Box
from robas_ppl.costs.base import Loss
from robas_ppl.costs.feasible import Feasible
from robas_ppl.costs.pieces import Pieces

# An MMD ball's box gets points just beyond the order, moved there from so many nearest scenarios.
_CROSSING_POINTS = 20
# "Just beyond" is this share of the demand's spread.
_BEYOND = 1e-9


class _Probe(Loss):
    """A loss that is evaluated, and never minimised."""

    axes, convex = (), False

    def start(self, points: Array) -> tuple[Array, Array]:
        return np.zeros(self.size), np.ones(self.size)


class Shortfall(_Probe):
    """`max(demand - order, 0) - (1 - p) * demand`, whose mean is zero at a fill rate of `p`.

    That is `max(p * demand - order, (p - 1) * demand)`: two pieces, each linear in the `x` of `at`.
    """

    def __init__(self, columns: int) -> None:
        self.feasible = Feasible.free(1 + 2 * columns)
        table = np.zeros((2, 1, self.size + 1, columns + 1))
        table[0, 0, 0, -1] = -1
        table[0, 0, 1 : 1 + columns, :-1] = table[1, 0, 1 + columns : -1, :-1] = np.eye(columns)
        self.pieces = Pieces(table)

    @staticmethod
    def at(order: float, p: float, picks: Array) -> Array:
        return np.concatenate([[order], p * picks, (p - 1) * picks])

    def values(self, x: Array, points: Array) -> Array:
        short, met = x[1:].reshape(2, -1)
        return np.maximum(points @ short - x[0], points @ met)


class _Shortage(_Probe):
    """One where the demand is above the order; `x` is the order, and then the picks."""

    def __init__(self, columns: int) -> None:
        self.feasible = Feasible.free(1 + columns)

    def values(self, x: Array, points: Array) -> Array:
        return (points @ x[1:] > x[0]).astype(float)

    def slopes(self, x: Array, points: Array) -> Array:
        return np.zeros_like(points)


class ShortageChance:
    """The greatest chance, over the set, that a demand is above its order."""

    def __init__(self, ambiguity: Ambiguity, centre: Scenarios) -> None:
        if isinstance(ambiguity, TotalVariation) and isinstance(ambiguity.support, Box):
            # If any point of a box is a shortage, its upper corner is.
            _, corner = finite_limits(ambiguity.support, centre)
            ambiguity = replace(ambiguity, support=corner[None])
        self.adversary = Adversary(ambiguity, centre, _Shortage(centre.columns.size), 1.0)
        self.centre = self.adversary.centre
        self.ball = ambiguity if isinstance(ambiguity, Wasserstein) else None
        if self.ball is not None and (self.ball.transport or self.ball.categorical):
            raise SettingError(
                "ServiceLevel has no reliable worst case under a Wasserstein set with transport= "
                "or categorical=. Use the set's own transport, a FillRate, or KL."
            )

    def accuracy(self, picks: Array) -> Accuracy:
        if self.ball is None:
            return self.adversary.accuracy
        upper = transport.space(self.ball.support, self.centre)[1]
        if picks.sum() > 1 and np.isfinite(upper).any():
            return Accuracy.CONSERVATIVE
        return Accuracy.EXACT

    def __call__(self, order: float, picks: Array, radius: float) -> float:
        program = self.adversary.program
        if not self.adversary.is_nominal(radius):
            if self.ball is not None:
                return self._by_transport(self.ball, order, picks, radius)
            if isinstance(program, KernelBall):
                self._add_crossings(program, order, picks)
        return float(np.clip(self.adversary(np.r_[order, picks], radius).value, 0, 1))

    def _by_transport(self, ball: Wasserstein, order: float, picks: Array, radius: float) -> float:
        """A knapsack: the budget carries scenarios past the order, the nearest first.

        Raising a demand by `d` takes a move of length `d / |picks|_dual`. For a sum, that ignores
        the columns' own upper limits, which can only overstate the chance.
        """
        upper = transport.space(ball.support, self.centre)[1]
        if order >= upper[picks > 0].sum():
            return 0.0
        gaps = np.maximum(order - self.centre.points @ picks, 0.0)
        costs = (gaps / np.linalg.norm(picks, transport.conjugate(ball.norm))) ** ball.power
        nearest = np.argsort(costs)
        weights = self.centre.weights[nearest]
        spent = np.r_[0.0, np.cumsum(weights * costs[nearest])]
        return float(np.interp(radius, spent, np.r_[0.0, np.cumsum(weights)]))

    def _add_crossings(self, ball: KernelBall, order: float, picks: Array) -> None:
        """The cheapest shortages lie just beyond the order, where no slope leads a search."""
        box, points = self.adversary.box, self.centre.points
        if box is None:
            return
        demands = points @ picks
        beyond = order + _BEYOND * spread(demands[:, None])[0]
        if box.discrete:
            beyond = np.floor(order) + 1
        nearest = np.argsort(np.abs(demands - order))[:_CROSSING_POINTS]
        share = picks / picks.sum()
        moved = points[nearest] - np.outer(demands[nearest], share) + beyond * share
        ball.factor.extend(np.unique(box.snap(moved), axis=0))
