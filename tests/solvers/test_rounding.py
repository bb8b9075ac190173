"""Many whole orders under a budget, against a dynamic program over the budget."""

import numpy as np
import pytest

import robas_ppl as rp


def least_expected_cost(demand, weights, prices, budget):
    least = np.zeros(budget + 1)
    for column, price in zip(demand.T, prices, strict=True):
        following = np.full(budget + 1, np.inf)
        for order in range(min(25, budget // price) + 1):
            cost = weights @ np.maximum(order - column, 4 * (column - order))
            spent = order * price
            following[spent:] = np.minimum(following[spent:], least[: budget + 1 - spent] + cost)
        least = following
    return least[-1]


@pytest.mark.parametrize("ambiguity", [rp.Nominal(), rp.KL(0.05)])
@pytest.mark.parametrize("counts", [True, False])
def test_many_whole_orders_are_within_their_gap(ambiguity, counts):
    rng = np.random.default_rng(1)
    demand, prices = rng.gamma(4, rng.uniform(0.5, 2, 24), (150, 24)), rng.integers(1, 6, 24)
    demand = np.round(demand) if counts else demand
    budget = int(0.8 * prices @ demand.mean(axis=0))
    cost = rp.Newsvendor(1, 4, integer=True, constraints=lambda x: [prices @ x <= budget])
    result = rp.solve(cost, demand, ambiguity)
    x, value = result["decision"]["x"].values, float(result["decision"]["worst_case_cost"])
    gap = float(result["decision"]["gap"])
    assert (x == np.round(x)).all()
    assert prices @ x <= budget
    assert gap < 1e-3 * value
    # The best reply to any member of the set bounds the optimum from below.
    points, weights = (np.asarray(result["worst_case"][name]) for name in ("points", "weight"))
    least = least_expected_cost(points, weights, prices, budget)
    assert least - 1e-6 <= value <= 1.002 * least
    if isinstance(ambiguity, rp.Nominal):
        assert value - gap <= least + 1e-6
