"""The Wasserstein ball."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.transport import exact, transport
from robas_ppl.ambiguity.transport.search import InnerSearch
from robas_ppl.ambiguity.transport.transport import CustomTransport, Transport
from robas_ppl.core import checks
from robas_ppl.core.aliases import Column
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import spread
from robas_ppl.core.scenarios import Figures, Needs, Scenarios
from robas_ppl.core.support import Box
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import conic
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

# The relative gap of an exact program, and of one whose worst case comes from the inner search.
_EXACT_TOLERANCE, _SEARCH_TOLERANCE = 1e-5, 1e-4
# A search for a radius starts at the cost of a move by this share of each column's spread.
_FIRST_MOVE = 0.1
# It goes down to this share of that cost, and up to a move this many times as long.
_LEAST_COST, _LONGEST_MOVE = 1e-8, 1e4


@dataclass(frozen=True)
class Wasserstein(Ball):
    """Every distribution that an expected transport cost of `radius` can reach.

    Moving `a` to `b` costs `|a - b|_norm ** power`. No root is taken of the expectation.

    Parameters
    ----------
    radius
        A number, a list, or a rule.
    norm, power
        At least 1; `norm` may be `numpy.inf`.
    support
        A `Box`. None is the outcome's whole space.
    transport
        Your own cost, `transport(a, b)` for two NumPy arrays `(M, D)`, returning `(M,)`.
    categorical
        Labels or positions of columns that hold categories. They switch between the values seen
        in the scenarios. The label column of `Logistic` and `Hinge` always does.
    flip_cost
        The price of changing a category. `numpy.inf` keeps categories fixed.
    """

    norm: float = 1
    power: float = 1
    support: Box | None = None
    transport: CustomTransport | None = None
    categorical: Sequence[Column] = ()
    flip_cost: float = 1.0

    _scenario_needs = Needs.LIMITS

    def __post_init__(self) -> None:
        super().__post_init__()
        transport.check_settings(self.norm, self.power, self.support, self.transport)
        if self.flip_cost != np.inf:
            checks.number("flip_cost", self.flip_cost, strict=True)
        if not isinstance(self.categorical, list | tuple):
            raise SettingError(f"categorical must be a list of columns, not {self.categorical!r}.")

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        transport.require_quick(loss)
        categorical = np.zeros(scenarios.columns.size, bool)
        categorical[[_position(column, scenarios.columns) for column in self.categorical]] = True
        if loss.label is not None:
            categorical[loss.label] = True
        limits = transport.space(self.support, scenarios)
        cost = Transport(
            self.norm, self.power, *limits, categorical, self.flip_cost, self.transport
        )
        return _TransportBall(scenarios.merged(), loss, cost)


def _position(column: Column, columns: Axis) -> int:
    if columns.labels is not None and column in columns.labels:
        return int(columns.labels.get_loc(column))
    if isinstance(column, int | np.integer) and -columns.size <= column < columns.size:
        return int(column)
    raise SettingError(f"categorical names {column!r}, but the columns are {list(columns.index)}.")


class _TransportBall(Program):
    def __init__(self, scenarios: Scenarios, loss: Loss, cost: Transport) -> None:
        super().__init__(scenarios, loss)
        self.transport, self.search = cost, InnerSearch(loss, cost, scenarios)
        self.pieces = exact.usable_pieces(loss, cost)
        self.margin = (
            loss.lipschitz_margin
            and cost.power == 1
            and cost.unbounded
            and cost.custom is None
            and cost.categorical.sum() == 1
        )
        self.approximate = self.pieces is None and not self.margin
        self.tolerance = _SEARCH_TOLERANCE if self.approximate else _EXACT_TOLERANCE
        first = scenarios.points[:1]
        step = _FIRST_MOVE * spread(scenarios.points) * ~cost.categorical
        self.guess = float(cost(first, (first + step)[:, None])[0, 0]) or _FIRST_MOVE
        self.smallest = _LEAST_COST * self.guess
        self.largest = _LONGEST_MOVE**cost.power * self.guess

    def figures(self) -> Figures:
        return Figures(
            per_column={
                "support_lower": self.transport.lower,
                "support_upper": self.transport.upper,
            }
        )

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        if self.pieces is None:
            found = self.search.run(x, radius, thorough=True)
            return replace(found, value=self._margin_value(x, radius)) if self.margin else found
        return exact.worst_case(self.loss, self.pieces, self.transport, self.scenarios, x, radius)

    def track(self, x: Array, radius: float) -> WorstCase:
        return self.search.run(x, radius, thorough=False)

    def propose(self, radius: float) -> Solution | None:
        if self.margin:
            x, value = self._margin_program(radius)
            return Solution(x, self.worst_case(x, radius), value)
        if self.pieces is None:
            return None
        found = exact.minimise(self.loss, self.pieces, self.transport, self.scenarios, radius)
        if found is None:
            return None
        x, value = found
        return Solution(x, self.worst_case(x, radius), value)

    def _flipped(self) -> Array | None:
        """The scenarios with the other label, if labels can change."""
        points = self.scenarios.points
        labels = np.unique(points[:, -1])
        if self.transport.flip_cost == np.inf or len(labels) < 2:
            return None
        return np.c_[points[:, :-1], labels.sum() - points[:, -1]]

    def _margin_value(self, x: Array, radius: float) -> float:
        """The objective of `_margin_program` at `x`, at its best price: the exact worst case."""
        points, weights = self.scenarios.points, self.scenarios.weights
        price = float(np.linalg.norm(x[: points.shape[1] - 1], self.transport.dual_norm))
        costs, flip_cost = self.loss.values(x, points), self.transport.flip_cost
        if (flipped := self._flipped()) is not None:
            gains = self.loss.values(x, flipped) - costs
            if radius < flip_cost:
                # The price rises until the flips that still pay are within the budget.
                unflipped = 1 - radius / flip_cost
                gain = np.quantile(gains, unflipped, weights=weights, method="inverted_cdf")
                price = max(price, float(gain) / flip_cost)
            costs = costs + np.maximum(gains - flip_cost * price, 0.0)
        return float(radius * price + weights @ costs)

    def _margin_program(self, radius: float) -> tuple[Array, float]:
        """Moving features costs the dual norm of the coefficients; a label flips where it pays.

        A move of the features gains at most `|coefficients|_dual` per unit of length, and nears
        that far away. So the dual is finite only for a price of at least that, where no move pays:

            min  price * radius + E[max(cost, cost with the other label - price * flip_cost)]
        """
        import cvxpy as cp

        points, flip_cost = self.scenarios.points, self.transport.flip_cost
        problem, price = conic.Problem(self.loss, points), cp.Variable()
        costs = problem.cost(points)
        if (flipped := self._flipped()) is not None:
            costs = cp.maximum(costs, problem.cost(flipped) - flip_cost * price)
        steepness = cp.pnorm(problem.x[: points.shape[1] - 1], self.transport.dual_norm)
        return problem.minimise(
            radius * price + self.scenarios.weights @ costs, [steepness / problem.unit <= price]
        )

    def solve(self, radius: float) -> Solution:
        return transport.warn_if_degenerate(super().solve(radius), radius)
