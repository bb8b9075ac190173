"""Exact optimal policies for one product, by relative value iteration. Holding costs 1.

Each gives the least long-run cost per period, and what any order in any state adds to it.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import stats

import robas_ppl as rp

DEMANDS = {"Poisson": stats.poisson(5), "geometric": stats.geom(1 / 6, loc=-1)}


def iterate(totals_of, values):
    """`totals_of(values)` has the order last. Half steps keep a periodic chain from cycling."""
    while True:
        totals = totals_of(values)
        change = totals.min(axis=-1) - values
        if np.ptp(change) < 1e-6:
            return change.mean(), totals - totals.min(axis=-1, keepdims=True)
        values = values + 0.8 * (change - change.flat[0])


def leftovers(demand, size):
    """For each stock: the chance of each leftover, the expected leftover, and the shortage."""
    stock = np.arange(size)
    chances = demand.pmf(stock[:, None] - stock)
    chances[:, 0] = demand.sf(stock - 1)
    left = chances @ stock
    return chances, left, demand.mean() - stock + left


@dataclass(frozen=True)
class LostSales:
    """The state is the stock after this period's arrival, and then the later arrivals."""

    name: str
    shortage: float
    lead_time: int

    @cache  # noqa: B019
    def solved(self):
        demand, level = DEMANDS[self.name], self.shortage / (self.shortage + 1)
        orders, size = int(demand.ppf(level)) + 4, 2 * int(demand.ppf(0.999)) + 10
        chances, left, short = leftovers(demand, size)
        after = np.minimum(np.arange(size)[:, None] + np.arange(orders), size - 1)
        cost = (left + self.shortage * short).reshape(-1, *[1] * self.lead_time)
        start = np.zeros((size, *[orders] * (self.lead_time - 1)))
        return iterate(lambda values: cost + np.tensordot(chances, values[after], 1), start)

    def start(self):
        return (5,) * self.lead_time

    def cost(self, state):
        return rp.Replenishment(1, self.shortage, self.lead_time, state[0], (0, *state[1:]))

    def following(self, state, order, demand):
        arrivals = (*state[1:], order)
        return (max(state[0] - demand, 0) + arrivals[0], *arrivals[1:])

    def excess(self, state, order):
        return self.solved()[1][(*state, order)]


@dataclass(frozen=True)
class FixedCost:
    """Demand waits, and there is no lead time. The state is the stock, less what is waiting."""

    name: str
    shortage: float
    fixed: float
    reach = 120

    @cache  # noqa: B019
    def solved(self):
        demand, stock = DEMANDS[self.name], np.arange(-self.reach, self.reach)
        chances, left, _ = leftovers(demand, len(stock))
        held = np.maximum(stock[:, None] - np.arange(len(stock)), 0) @ demand.pmf(range(len(left)))
        cost = held + self.shortage * (demand.mean() - stock + held)
        ordering = np.where(stock >= stock[:, None], self.fixed * (stock > stock[:, None]), np.inf)
        return iterate(lambda values: ordering + cost + chances @ values, np.zeros(len(stock)))

    def start(self):
        return 0

    def cost(self, state):
        return rp.Replenishment(1, self.shortage, on_hand=state, lost_sales=False, fixed=self.fixed)

    def following(self, state, order, demand):
        return state + order - demand

    def excess(self, state, order):
        return self.solved()[1][state + self.reach, state + order + self.reach]


@dataclass(frozen=True)
class Backorders:
    """The closed form: order up to a quantile of the demand over the lead time and one period."""

    name: str
    shortage: float
    lead_time: int

    @cache  # noqa: B019
    def solved(self):
        periods, units = self.lead_time + 1, np.arange(400)
        total = (
            stats.poisson(5 * periods) if self.name == "Poisson" else stats.nbinom(periods, 1 / 6)
        )
        left = units[:, None] - units
        costs = np.maximum(left, -self.shortage * left) @ total.pmf(units)
        return costs.min(), costs - costs.min()

    def start(self):
        return 0

    def cost(self, state):
        return rp.Replenishment(1, self.shortage, self.lead_time, state, lost_sales=False)

    def following(self, state, order, demand):
        return state + order - demand

    def excess(self, state, order):
        return self.solved()[1][state + order]


@dataclass(frozen=True)
class Perishable:
    """A shelf life of two, lost sales and no lead time. The state is yesterday's leftover."""

    name: str
    shortage: float
    waste: float
    size = 40

    @cache  # noqa: B019
    def solved(self):
        old, new, wanted = np.ix_(range(self.size), range(self.size), range(150))
        chances = DEMANDS[self.name].pmf(wanted.ravel())
        left = np.maximum(new - np.maximum(wanted - old, 0), 0)
        cost = left + self.waste * np.maximum(old - wanted, 0)
        cost = cost + self.shortage * np.maximum(wanted - old - new, 0)
        return iterate(lambda values: (cost + values[left]) @ chances, np.zeros(self.size))

    def start(self):
        return 0

    def cost(self, state):
        return rp.Replenishment(1, self.shortage, on_hand=[state], shelf_life=2, waste=self.waste)

    def following(self, state, order, demand):
        return max(order - max(demand - state, 0), 0)

    def excess(self, state, order):
        return self.solved()[1][state, order]


def regret(problem, periods, seed=0, scenarios=900):
    """The share by which our policy's long-run cost is above the least.

    That difference is the long-run mean of what each order adds, which has far less noise than the
    costs themselves. Each order is made from paths of its own.
    """
    rng, demand = np.random.default_rng(seed), DEMANDS[problem.name]
    state, added = problem.start(), []
    for wanted in demand.rvs(periods, rng):
        cost = problem.cost(state)
        paths = demand.rvs((scenarios, int(cost.lead_time) + 4), rng)
        order = int(rp.solve(cost, paths, rp.Nominal(), progress=False)["decision"]["x"])
        added.append(problem.excess(state, order))
        state = problem.following(state, order, int(wanted))
    return np.mean(added) / problem.solved()[0]


def problems():
    for name in DEMANDS:
        for shortage in (4, 9, 19, 39):
            yield from (LostSales(name, shortage, lead_time) for lead_time in (1, 2, 3))
        yield from (Backorders(name, *each) for each in ((4, 0), (9, 2), (39, 3)))
        yield from (FixedCost(name, *each) for each in ((4, 5), (9, 64), (19, 200)))
        yield from (Perishable(name, *each) for each in ((4, 2), (9, 7), (39, 5)))


def by_units(cost, orders, demands):
    """For each period: the units left, unmet, short and wasted. The shelf lists their lives."""
    life, waiting, periods = cost.shelf_life or np.inf, 0, []
    shelf = [life] * cost.on_hand if np.ndim(cost.on_hand) == 0 else []
    for age, count in enumerate(cost.on_hand if np.ndim(cost.on_hand) else []):
        shelf += [age + 1] * count
    for arrival, demand in zip([*cost.on_order, *orders], demands, strict=False):
        shelf += [life] * arrival
        short, shelf = max(waiting + demand - len(shelf), 0), shelf[waiting + demand :]
        waiting, kept = 0 if cost.lost_sales else short, [left - 1 for left in shelf if left > 1]
        periods.append((len(kept), min(short, demand), short, len(shelf) - len(kept)))
        shelf = kept
    return periods
