"""The rule that makes the orders after today's. It sees only the demand so far.

It orders when the stock on hand and on order is below a *reorder point*: the demand expected until
the next order arrives, plus some safety stock. That expectation is a regression, over the paths, on
the demand so far. Besides the safety stock it has one parameter:

- With a fixed cost, how far above the reorder point it fills: the `(s, S)` policy.
- Otherwise, a cap on each order. When sales are lost, a run of high demand has used no more stock
  than there was, and the cap keeps the orders even (Xin, 2021, "Understanding the performance of
  capped base-stock policies in lost-sales inventory models").

Both are tuned on the paths. The rule need only be good: today's order is then found by search, and
such a step improves on the rule that follows it (a *rollout*; Bertsekas, Tsitsiklis and Wu, 1997).
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import ndtri

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.costs.stock.shelf import Period, Shelf
from robas_ppl.costs.stock.terms import Terms

# The paths go on for this many cycles of ordering, so that today's order has no more effect.
_CYCLES, _CYCLES_WITH_FIXED_COST = 2, 5
# But for no more periods than this, for the sake of time.
_MOST_LATER = 400
# The rule is tuned on this many paths.
_TUNING_PATHS = 400
# The tuning tries the neighbours of its best point: at these steps in the safety stock, and one
# either way in the other parameter. Where it stays, it takes shorter steps; so many times.
_STEPS, _SHRINKAGE, _REFINEMENTS, _MOST_ROUNDS = (0, -1, 1, -2, 2), 0.4, 2, 8
# The first steps: in deviations of demand for the safety stock, and in logs for the other.
_FIRST_STEPS = 0.4, 0.35
# Where large orders are forced or pay, a step in the safety stock is at least this share of one.
_SHARE_OF_A_LOT = 0.15
# The tuning starts from the safety stock of a service level, within these.
_LEVELS = 0.02, 0.999


def economic_lot(terms: Terms, mean: float) -> float:
    """The economic order quantity, or all that can be sold within the shelf life or the horizon."""
    most = mean * min(terms.shelf_life or _MOST_LATER, _MOST_LATER)
    if terms.fixed * mean * 2 >= terms.holding * most**2:
        return most if terms.fixed else 0.0
    return float(np.sqrt(2 * terms.fixed * mean / terms.holding))


def later_periods(terms: Terms, mean: float) -> int:
    """How many periods, after those that today's order covers, still feel it."""
    cycle = float(terms.every)
    if mean > 0:
        # A unit that waits for longer than this costs more than the sale that it saves.
        worth_holding = terms.shortage / terms.holding if terms.holding else np.inf
        lasts = min(terms.options.smallest / mean, worth_holding, terms.shelf_life or np.inf)
        cycle = max(cycle, economic_lot(terms, mean) / mean, lasts)
    cycles = _CYCLES_WITH_FIXED_COST if terms.fixed else _CYCLES
    return int(min(np.ceil(cycles * cycle) + 2 * terms.lead_time + 2, _MOST_LATER))


def extended(paths: Array, periods: int, rng: np.random.Generator) -> Array:
    """Paths `(period, path)` that go on as in their later half, each time along another path."""
    half = paths[len(paths) // 2 :]
    repeats = max(ceil_div(periods - len(paths), len(half)), 0)
    return np.vstack([paths, *(half[:, rng.permutation(half.shape[1])] for _ in range(repeats))])


class Rule:
    """Tuned on `paths`, `(period, path)`, as if a shortage cost `shortage`."""

    def __init__(self, terms: Terms, paths: Array, shortage: float) -> None:
        self.terms, start = terms, terms.covered.stop
        mean = float(paths[terms.lead_time :].mean())
        later = later_periods(replace(terms, shortage=shortage), mean)
        # Costs fade out, since a sudden end would favour whichever order is used up just then.
        self.fading = np.cos(np.pi / 2 * np.arange(later) / later) ** 2
        # The last period's order looks as far ahead as today's.
        periods = max(start + later, len(paths)) + start
        self.demand = extended(paths, periods, np.random.default_rng(0))
        self.lot = economic_lot(terms, mean)

        totals = np.vstack([np.zeros(paths.shape[1]), self.demand.cumsum(axis=0)])
        past, coming = totals[:-start], totals[start:] - totals[:-start]
        self.expected, self.deviation = _regressed(coming, past)
        lot = max(self.lot, terms.options.smallest)
        self.deviation = np.maximum(self.deviation, _SHARE_OF_A_LOT * lot)
        served = totals[start:] - totals[terms.lead_time : -terms.every]
        self.usual_order = served.mean(axis=1) + served.std(axis=1) / 2
        self.parameters = self._tuned(replace(terms, shortage=shortage))

    def _order(self, now: int, position: Array, parameters: Array) -> Array:
        safety, log_size = parameters
        expected = self.expected[now, : position.shape[-1]] if now else self.expected[0, 0]
        needed = expected + safety * self.deviation[now] - position
        if self.terms.fixed:
            needed = (needed + self.lot * np.exp(log_size)) * (needed > 0)
        elif self.terms.lost_sales:
            needed = np.minimum(needed, self.usual_order[now] * np.exp(log_size))
        return self.terms.options.covering(needed)

    def run(
        self, today: Array | None, parameters: Array, paths: int | None = None
    ) -> Iterator[tuple[Array | float, Period]]:
        """Each period's order and outcome. Without `today`'s, the rule makes that one too."""
        shelf = Shelf(self.terms)
        for now, demand in enumerate(self.demand[:, :paths]):
            order: Array | float = 0.0
            if now == 0 and today is not None:
                order = today
            elif now % self.terms.every == 0:
                order = self._order(now, shelf.position, parameters)
            yield order, shelf.step(order, demand)

    def later_costs(self, today: Array) -> Array:
        """For each of today's orders, the expected cost after the periods that it covers."""
        weights = np.r_[np.zeros(self.terms.covered.stop), self.fading]
        return self._costs(self.run(today[:, None], self.parameters), weights, self.terms)

    def _costs(
        self, run: Iterator[tuple[Array | float, Period]], weights: Array, terms: Terms
    ) -> Array:
        """An order's fixed cost has the weight of the period in which it arrives."""
        total: Array = np.zeros(1)
        on_arrival = np.r_[weights[terms.lead_time :], np.zeros(terms.lead_time)]
        for weight, of_order, (order, period) in zip(weights, on_arrival, run, strict=False):
            if weight:
                total = total + weight * period.cost(terms).mean(axis=-1)
            if terms.fixed and of_order and np.ndim(order):
                total = total + of_order * terms.fixed * np.mean(np.greater(order, 0), axis=-1)
        return total

    def _tuned(self, terms: Terms) -> Array:
        """A pattern search, from the newsvendor's safety stock."""
        cycle = self.lot / self.usual_order.mean() if self.lot else 0.0
        over = terms.holding * max(terms.every, cycle)
        level = terms.shortage / (terms.shortage + over) if terms.shortage else 0.0
        best, steps = np.array([ndtri(np.clip(level, *_LEVELS)), 0.0]), np.array(_FIRST_STEPS)
        has_two = bool(terms.fixed or terms.lost_sales)
        stencil = np.array(list(product(_STEPS, (0, -1, 1) if has_two else (0,))))
        weights = np.r_[np.zeros(terms.lead_time), np.ones(terms.every), self.fading]
        refinements = 0
        for _ in range(_MOST_ROUNDS):
            tried = best + stencil * steps
            run = self.run(None, tried.T[..., None], _TUNING_PATHS)
            at = int(self._costs(run, weights, terms).argmin())
            best = tried[at]
            if abs(stencil[at, 0]) < max(_STEPS) and not (terms.fixed and stencil[at, 1]):
                steps, refinements = steps * _SHRINKAGE, refinements + 1
                if refinements == _REFINEMENTS:
                    break
        return best


def _regressed(coming: Array, past: Array) -> tuple[Array, Array]:
    """For each period, the least-squares forecast on each path, and the deviation of its errors."""
    centred, mean = past - past.mean(axis=1, keepdims=True), coming.mean(axis=1, keepdims=True)
    squares = np.vecdot(centred, centred)
    varies = np.ptp(past, axis=1) > 0
    slope = np.divide(np.vecdot(centred, coming - mean), squares, 0 * squares, where=varies)
    expected = np.maximum(mean + slope[:, None] * centred, 0)
    return expected, (coming - expected).std(axis=1)
