"""The cost of today's order along a path of demand.

It has two parts. One is the path's own: the fixed cost, and the holding, shortage and waste in the
periods that the order covers. The other is what the order adds to the expected cost of the later
periods, beside the order that is best under the scenarios. So at that order it is zero.

A set reweights the first part alone. The later periods have orders of their own, which will be made
with their own caution, and their noise would swamp what today's order is exposed to.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import islice

import numpy as np

from robas_ppl.core.data import Array, Axis, ceil_div
from robas_ppl.core.errors import SettingError
from robas_ppl.core.projection import Projection
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Enumerable, Loss
from robas_ppl.costs.feasible import Feasible
from robas_ppl.costs.limits import AnyLimit, FillRate, Limit
from robas_ppl.costs.stock.rule import Rule
from robas_ppl.costs.stock.shelf import Period, Shelf
from robas_ppl.costs.stock.terms import Terms

# The later periods are simulated along about this many paths, within these limits.
_FEWEST_PATHS, _MOST_PATHS = 800, 4000
# Running totals differ by this share of their size when a demand is just met.
_ROUNDING = 1e-9
# With a fixed cost, an order may hold up to this many economic lots beyond its own periods' demand.
_MOST_LOTS = 3


class StockLoss(Enumerable):
    """Until it is put `around` some scenarios, it knows only the periods that the order covers."""

    def __init__(self, terms: Terms, columns: Axis) -> None:
        self.terms, self.columns, self.options, self.axes = terms, columns, terms.options, ()
        self.feasible = Feasible.box(np.zeros(1), np.full(1, np.inf), integer=True)

    def around(self, centre: Scenarios, limits: Sequence[AnyLimit] = ()) -> Loss:
        return _WithLaterPeriods(self.terms, self.columns, centre, limits)

    def start(self, points: Array) -> tuple[Array, Array]:
        demand = np.maximum(points[:, self.terms.covered], 0).sum(axis=1).mean(keepdims=True)
        return self.options.covering(demand), np.maximum(demand, 1.0)

    def enough(self, points: Array) -> float:
        demand = np.maximum(points[:, : self.terms.covered.stop], 0).sum(axis=1)
        return float(demand.max() - min(self.terms.on_hand[-1], 0))

    def covered(self, amounts: Array, points: Array) -> list[Period]:
        """The periods that each order covers, with arrays `(order, path)`.

        A simulated demand below zero counts as none.
        """
        shelf, periods = Shelf(self.terms), self.terms.covered
        demands = np.maximum(points[:, : periods.stop].T, 0)
        made = [shelf.step(0.0 if t else amounts[:, None], d) for t, d in enumerate(demands)]
        return made[periods]

    def table(self, amounts: Array, points: Array) -> Array:
        costs = sum(period.cost(self.terms) for period in self.covered(amounts, points))
        return costs + self.terms.fixed * (amounts[:, None] > 0)

    def shortage(self, amounts: Array, points: Array) -> tuple[Array, Array]:
        """Over the periods that each order covers: the demand unmet, and each path's demand."""
        unmet = np.sum([period.unmet for period in self.covered(amounts, points)], axis=0)
        demands = np.maximum(points[:, : self.terms.covered.stop], 0)
        is_short = unmet > _ROUNDING * demands.sum(axis=1)
        return unmet * is_short, demands[:, self.terms.covered].sum(axis=1)


class Shortfall(StockLoss):
    """A function whose mean is at most zero if a service limit is met at the level `p`."""

    def __init__(self, loss: StockLoss, limit: AnyLimit) -> None:
        super().__init__(loss.terms, loss.columns)
        if isinstance(limit, Limit) or np.asarray(limit.p).size != 1 or hasattr(limit.p, "keys"):
            raise SettingError(
                "Under Replenishment, p is one number. With fit_each, it may be one for each of "
                "the series, by their keys."
            )
        self.kind, self.p = type(limit), float(np.asarray(limit.p).item())

    def at_level(self, p: float) -> "Shortfall":
        other = copy(self)
        other.p = p
        return other

    def parts(self, amounts: Array, points: Array) -> tuple[Array, Array]:
        """What is missed, and what that is a share of: in cycles, or in units."""
        unmet, demand = self.shortage(amounts, points)
        return (unmet, demand) if self.kind is FillRate else (unmet > 0, np.ones(len(points)))

    def table(self, amounts: Array, points: Array) -> Array:
        missed, whole = self.parts(amounts, points)
        return missed - (1 - self.p) * whole

    def is_met(self, means: Array, points: Array) -> Array:
        return means <= _ROUNDING * self.parts(np.zeros(1), points)[1].mean()


class _WithLaterPeriods(StockLoss):
    def __init__(
        self, terms: Terms, columns: Axis, centre: Scenarios, limits: Sequence[AnyLimit]
    ) -> None:
        super().__init__(terms, columns)
        self.centre, self.limits = centre, [Shortfall(self, limit) for limit in limits]
        self._later: dict[float, float] = {}

    @cached_property
    def rule(self) -> Rule:
        """A service limit stands for the shortage cost at which a newsvendor would meet it."""
        terms, weights = self.terms, self.centre.weights
        count = min(len(weights) * ceil_div(_FEWEST_PATHS, len(weights)), _MOST_PATHS)
        chosen = np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) / count)
        paths = self.centre.points[np.random.default_rng(0).permutation(chosen)]
        odds = max((limit.p / (1 - limit.p) for limit in self.limits), default=0.0)
        implied = odds * (terms.holding * terms.every + terms.waste / (terms.shelf_life or 1))
        return Rule(terms, np.maximum(paths.T, 0, order="C"), max(terms.shortage, implied))

    def enough(self, points: Array) -> float:
        return super().enough(points) + _MOST_LOTS * self.rule.lot

    def table(self, amounts: Array, points: Array) -> Array:
        added = self._later_costs(amounts) - self._later_costs(self._reference)
        return super().table(amounts, points) + added[:, None]

    def _later_costs(self, amounts: Array) -> Array:
        if new := [amount for amount in amounts.tolist() if amount not in self._later]:
            self._later |= zip(new, self.rule.later_costs(np.array(new)).tolist(), strict=True)
        return np.array([self._later[amount] for amount in amounts.tolist()])

    @cached_property
    def _reference(self) -> Array:
        points, weights, own = self.centre.points, self.centre.weights, super().table

        def meet_limits(amounts: Array) -> Array:
            met = [
                each.is_met(each.table(amounts, points) @ weights, points) for each in self.limits
            ]
            return np.all([np.ones(len(amounts), bool), *met], axis=0)

        def expected(amounts: Array) -> Array:
            return own(amounts, points) @ weights + self._later_costs(amounts)

        most = self.enough(points)
        least = self.options.first(meet_limits, most) or 0.0
        return np.array([self.options.best(expected, least, most)])

    def projection(self, x: Array) -> Projection:
        rule, points, weights = self.rule, self.centre.points, self.centre.weights
        orders, periods = zip(*islice(rule.run(x, rule.parameters), self.columns.size), strict=True)
        demand = rule.demand[: self.columns.size]
        is_short = [
            period.unmet > _ROUNDING * total
            for period, total in zip(periods, demand.cumsum(axis=0), strict=True)
        ]
        unmet, wanted = self.shortage(x, points)
        own = self.covered(x, points)
        return Projection(
            by_period={
                "expected_demand": demand.mean(axis=1),
                "expected_arrivals": np.r_[
                    self.terms.on_order, [np.mean(order) for order in orders]
                ][: self.columns.size],
                "expected_stock": np.array([period.left.mean() for period in periods]),
                "shortage_chance": np.mean(is_short, axis=1),
                "expected_shortage": np.array([period.unmet.mean() for period in periods]),
                "expected_waste": np.array([period.waste.mean() for period in periods]),
            },
            of_the_order={
                "shortage_chance": (unmet[0] > 0) @ weights,
                "fill_rate": 1 - (unmet[0] @ weights / (wanted @ weights) if unmet.any() else 0),
                "expected_demand": float(wanted @ weights),
                "expected_leftover": own[-1].left[0] @ weights,
                "expected_waste": float(np.sum(sum(period.waste for period in own) * weights)),
            },
            covered=self.terms.covered,
            on_hand=float(sum(self.terms.on_hand)),
            on_order=float(sum(self.terms.on_order)),
        )
