"""Service levels and fill rates. Each rises with its order, and so is a *floor* under it.

Reweighting rows of data cannot show the tail that they have missed, and so meets a level far less
often than the radius promises. Where the scenarios are the data, an order must therefore also be
*vouched for* by them: it meets the level in the Bayesian bootstrap of the rows and of one unseen
row beyond them. For a service level that is the distribution-free tolerance limit.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.ambiguity.limits.shortage import ShortageChance, Shortfall
from robas_ppl.core.bootstrap import dirichlet_quantile, mean_excess
from robas_ppl.core.data import Array, Axis, per_column
from robas_ppl.core.errors import SettingError, SolverError
from robas_ppl.core.kernels import spread
from robas_ppl.core.limit_status import Accuracy, LimitStatus
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.costs.limits import FillRate, ServiceLevel
from robas_ppl.costs.total import SUM
from robas_ppl.radius.base import Sample

# A level may fall short by this much, which is the rounding of a sum of weights.
_ROUNDING = 1e-9
# A floor is found to this share of its demand's spread.
_RESOLUTION = 1e-6
# A floor this many spreads above the scenarios counts as infinite.
_FAR = 1e5
# Both iterations for a fill rate converge faster than linearly, and take about four steps.
_MOST_STEPS = 100
# A quantile of scenarios is a step function of its level. Its slope is taken between levels that
# are this share of the smaller tail to each side.
_WINDOW = 0.25
# The unseen row lies this many mean excesses beyond the largest. Fill rates of 0.9 and 0.98 on 10
# to 1,000 gamma or log-normal rows are then missed without a warning in at most one sample of ten.
_EXCESSES = 3.0


class Data(NamedTuple):
    """Rows of data, and the confidence with which they are to vouch for a limit."""

    sample: Sample
    level: float


class Service(ABC):
    """A limit on each of the orders. `j` counts the demands: the columns, or their one sum."""

    def __init__(
        self,
        limit: ServiceLevel | FillRate,
        ambiguity: Ambiguity,
        centre: Scenarios,
        loss: Loss,
        data: Data | None,
        *,
        on_total: bool,
    ) -> None:
        self.kind, self.data, columns = type(limit).__name__, data, centre.columns
        self.axis = Axis("total", 1) if on_total else columns
        self.picks = np.ones((1, columns.size)) if on_total else np.eye(columns.size)
        is_built_in = loss.pieces is not None
        if loss.decision(np.zeros(loss.size)).size != self.axis.size or (
            is_built_in and not loss.in_outcome_units
        ):
            raise SettingError(
                f"{self.kind} needs a decision that is an order for each of the outcome's "
                f"{self.axis.size} column(s), as a Newsvendor's is. For any other, use Limit."
            )
        self.required = per_column(f"{self.kind}'s p", limit.p, SUM if on_total else columns)
        self.spreads = spread(centre.points @ self.picks.T)
        unit = float(self.spreads.min())
        self.shortfall = Adversary(ambiguity, centre, Shortfall(columns.size), unit)
        self.weights = self.shortfall.centre.weights
        self.demands = self.picks @ self.shortfall.centre.points.T

    @abstractmethod
    def _in_set(self, j: int, p: float, radius: float) -> float:
        """The least order whose worst-case level is `p`; infinite if there is none."""

    @abstractmethod
    def _by_rows(self, demands: Array, data: Data, p: float) -> float:
        """The least order that rows with these demands, which are not all equal, vouch for."""

    @abstractmethod
    def levels(self, j: int, order: float, radius: float) -> tuple[float, float]:
        """The worst-case and the nominal level."""

    @abstractmethod
    def accuracy(self, j: int) -> Accuracy: ...

    @abstractmethod
    def probe(self, j: int) -> Array:
        """The `x` of a `Shortfall` that is as hard to estimate as this limit."""

    def _vouched(self, j: int, p: float) -> float:
        if self.data is None or np.ptp(self.demands[j]) == 0:
            return -np.inf
        return self._by_rows(self.data.sample.rows @ self.picks[j], self.data, p)

    def floor(self, j: int, p: float, radius: float) -> float:
        """The rows ask for no more than their largest. Where that is too little, it warns."""
        return max(self._in_set(j, p, radius), min(self._vouched(j, p), self.demands[j].max()))

    def floor_slope(self, j: int, floor: float, radius: float) -> float:
        """The derivative of the floor in the required level."""
        p = self.required[j]
        window = _WINDOW * min(p, 1 - p)
        return (self.floor(j, p + window, radius) - self.floor(j, p - window, radius)) / window / 2

    def floors(self, radius: float, cap: float = 1.0) -> Array:
        """For each demand, at its required level or at `cap`, whichever is lower."""
        levels = np.minimum(self.required, cap)
        return np.array([self.floor(j, p, radius) if p else -np.inf for j, p in enumerate(levels)])

    def statuses(self, orders: Array, radius: float) -> list[LimitStatus]:
        labelled = self.axis.size > 1 or self.axis.labels is not None
        statuses = []
        for j, p in enumerate(self.required):
            worst, nominal = self.levels(j, orders[j], radius)
            column = str(self.axis.index[j]) if labelled else ""
            statuses.append(
                LimitStatus(self.kind, column, p, worst, nominal, worst - p, self.accuracy(j))
            )
        return statuses

    def is_at_edge(self, j: int, floor: float, worst_level: float) -> bool:
        """Whether the level rests on there being no outcome beyond the scenarios."""
        if self.required[j] and self._vouched(j, self.required[j]) > floor:
            return True
        varies = np.ptp(self.demands[j]) > 0
        return bool(varies and floor >= self.demands[j].max() and worst_level >= 1 - _RESOLUTION)


class Chance(Service):
    """`P(demand <= order) >= p`."""

    def __init__(
        self,
        limit: ServiceLevel,
        ambiguity: Ambiguity,
        centre: Scenarios,
        loss: Loss,
        data: Data | None,
        *,
        on_total: bool,
    ) -> None:
        super().__init__(limit, ambiguity, centre, loss, data, on_total=on_total)
        self.chance = ShortageChance(ambiguity, centre)
        # The rank of the last floor at each level. Reweighting gives every column much the same.
        self._ranks: dict[float, int] = {}

    def _in_set(self, j: int, p: float, radius: float) -> float:
        def meets(order: float) -> bool:
            return self.chance(order, self.picks[j], radius) <= 1 - p + _ROUNDING

        orders, step = np.unique(self.demands[j]), _RESOLUTION * self.spreads[j]
        rank = self._ranks.get(p, len(orders))
        if rank < len(orders) and meets(orders[rank]) and not meets(orders[rank] - step):
            return float(orders[rank])
        rank = self._ranks[p] = bisect_left(orders, True, key=meets)
        if rank < len(orders) and not meets(orders[rank] - step):
            return float(orders[rank])
        # The set moves mass, so the floor need not be a scenario.
        start = orders[min(rank, len(orders) - 1)]
        return _threshold(meets, start, self.spreads[j])

    def _by_rows(self, demands: Array, data: Data, p: float) -> float:
        """The chance of a shortage is `Beta(rows above + 1, rows covered)`."""
        rising = np.argsort(demands)
        covered = np.cumsum(data.sample.counts[rising])
        enough = special.betainc(covered[-1] - covered + 1, covered, 1 - p) >= data.level
        return float(demands[rising][enough].min(initial=np.inf))

    def levels(self, j: int, order: float, radius: float) -> tuple[float, float]:
        nominal = 1 - self.weights @ (self.demands[j] > order)
        return 1 - self.chance(order, self.picks[j], radius), float(nominal)

    def accuracy(self, j: int) -> Accuracy:
        return self.chance.accuracy(self.picks[j])

    def probe(self, j: int) -> Array:
        """The excess over the quantile, which unlike an indicator is smooth in the parameters."""
        demands, p = self.demands[j], self.required[j]
        quantile = np.quantile(demands, p, weights=self.weights, method="inverted_cdf")
        below_top = demands[demands < demands.max()].max(initial=demands.min())
        return Shortfall.at(min(quantile, below_top), 1.0, self.picks[j])


class Fill(Service):
    """`E max(demand - order, 0) <= (1 - p) * E demand`, with both means under one distribution."""

    def _worst(self, j: int, order: float, p: float, radius: float) -> tuple[Array, Array]:
        """The demands and weights under which this order is furthest from a fill rate of `p`."""
        worst = self.shortfall(Shortfall.at(order, p, self.picks[j]), radius)
        return worst.points @ self.picks[j], worst.weights

    def _by_rows(self, demands: Array, data: Data, p: float) -> float:
        unseen = demands.max() + _EXCESSES * mean_excess(demands)
        demands, counts = np.r_[demands, unseen], np.r_[data.sample.counts, 1.0]

        def shortfall(order: float) -> float:
            short = np.maximum(demands - order, 0.0) - (1 - p) * demands
            return dirichlet_quantile(short, counts, data.level)

        nothing = min(demands.min(), 0.0)
        if not shortfall(nothing) > 0 > shortfall(unseen):
            return np.inf  # demands below zero may leave no order with any fill rate
        return float(
            optimize.brentq(shortfall, nothing, unseen, xtol=_RESOLUTION * np.ptp(demands))
        )

    def _in_set(self, j: int, p: float, radius: float) -> float:
        """The order that one distribution of the set needs is at most the floor. So taking turns,
        between that order and its worst distribution, climbs to the floor."""
        order = _order_to_fill(self.demands[j], self.weights, p)
        for step in range(_MOST_STEPS):
            if order > self.demands[j].max() + _FAR * self.spreads[j]:
                return np.inf
            needed = _order_to_fill(*self._worst(j, order, p, radius), p)
            # The first order is the centre's, which need not be in the set.
            if step and needed <= order + _RESOLUTION * self.spreads[j]:
                return max(order, needed)
            order = needed
        raise SolverError(f"The order for a fill rate of {p:g} did not settle. Use a KL set.")

    def floor_slope(self, j: int, floor: float, radius: float) -> float:
        """Differentiating the limit, with its worst distribution held fixed."""
        if self.data is not None:
            return super().floor_slope(j, floor, radius)
        demands, weights = self._worst(j, floor, self.required[j], radius)
        short = weights @ (demands > floor)
        return float(weights @ demands / short) if short else 0.0

    def levels(self, j: int, order: float, radius: float) -> tuple[float, float]:
        """Dinkelbach's iteration for the least ratio."""
        nominal = _fill_rate(self.demands[j], self.weights, order)
        level, worst = nominal, np.inf
        for _ in range(_MOST_STEPS):
            level = _fill_rate(*self._worst(j, order, level, radius), order)
            if level >= worst - _ROUNDING:
                break
            worst = level
        return min(worst, level), nominal

    def accuracy(self, j: int) -> Accuracy:
        return self.shortfall.accuracy

    def probe(self, j: int) -> Array:
        p = self.required[j]
        order = min(_order_to_fill(self.demands[j], self.weights, p), self.demands[j].max())
        return Shortfall.at(order, p, self.picks[j])


def _threshold(meets: Callable[[float], bool], start: float, scale: float) -> float:
    """The least order that `meets`, by bisection; infinite if none within reach does."""
    low, high = start - scale, start + scale
    while meets(low):
        low -= high - low
    while not meets(high):
        high += high - low
        if high > start + _FAR * scale:
            return np.inf
    for _ in range(int(np.log2((high - low) / (_RESOLUTION * scale))) + 1):
        middle = (low + high) / 2
        low, high = (low, middle) if meets(middle) else (middle, high)
    # A jump at a whole number, such as the end of a support, must not cost a further whole unit.
    whole = float(np.floor(high))
    return whole if whole > low and meets(whole) else high


def _fill_rate(demands: Array, weights: Array, order: float) -> float:
    """No shortage is a rate of one, even with no demand. No rate is below zero."""
    short, mean = weights @ np.maximum(demands - order, 0.0), weights @ demands
    if short <= 0:
        return 1.0
    return float(1 - short / mean) if short < mean else 0.0


def _order_to_fill(demands: Array, weights: Array, p: float) -> float:
    """The least order with a fill rate of `p` under one distribution.

    The expected shortage is the largest, over `k`, of `sum(weight * (demand - order))` on the `k`
    highest demands. Each of those lines must be within the allowance.
    """
    allowance = (1 - p) * (weights @ demands)
    if allowance < 0:
        return np.inf
    highest = np.argsort(-demands)
    highest = highest[weights[highest] > 0]
    mass, amount = np.cumsum(weights[highest]), np.cumsum((weights * demands)[highest])
    return float(((amount - allowance) / mass).max())
