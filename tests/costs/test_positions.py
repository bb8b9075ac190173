"""A portfolio's budget and positions, against brute force over the assets held."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import get

import robas_ppl as rp

RETURNS = pd.DataFrame(np.random.default_rng(3).normal(0.02, 0.05, (20, 4)), columns=list("abcd"))


@pytest.mark.parametrize(("budget", "low", "least"), [(1, 0, 0.45), (0, -0.8, 0.3), (1, -0.5, 0)])
def test_the_best_subset(budget, low, least):
    def solved(**settings):
        cost = rp.Portfolio(previous=0.1, turnover_cost=0.002, budget=budget, **settings)
        return rp.solve(rp.CVaR(cost, 0.7, 0.3), RETURNS, rp.KL(0.02))

    sides = [(least, 0.8), (low, -least)] if low and least else [(low or least, 0.8)]
    values = []
    for held in itertools.combinations(range(4), 2):
        for pair in itertools.product(sides, repeat=2):
            bounds = np.zeros((4, 2))
            bounds[list(held)] = pair
            if bounds[:, 0].sum() <= budget <= bounds[:, 1].sum():
                values.append(get(solved(bounds=tuple(bounds.T)), "worst_case_cost"))
    if budget == 0:
        values.append(4 * 0.1 * 0.002)  # sell everything
    result = solved(bounds=(low, 0.8), max_assets=2, min_position=least)
    x = get(result, "x")
    assert get(result, "worst_case_cost") == pytest.approx(min(values), abs=1e-6)
    assert x.sum() == pytest.approx(budget, abs=1e-6) and np.count_nonzero(x) <= 2
    assert (np.abs(x[x != 0]) >= least - 1e-6).all()


def test_a_cap_on_some_assets():
    second, best = RETURNS.mean().sort_values().index[-2:]
    result = rp.solve(rp.Portfolio((0, {best: 0.3})), RETURNS, rp.Nominal())
    x = pd.Series(get(result, "x"), RETURNS.columns)
    assert [x[best], x[second]] == pytest.approx([0.3, 0.7], abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"bounds": (0, {"z": 0.3})}, "labels"),
        ({"budget": 0}, "negative lower bound"),
        ({"budget": 5}, "budget=5"),
        ({"bounds": (None, None), "max_assets": 2}, "finite bounds"),
        ({"bounds": (0, 0.3), "max_assets": 3}, "Raise max_assets"),
        ({"bounds": (0, 0.3), "min_position": 0.4}, "min_position=0.4"),
    ],
)
def test_contradictions(settings, words):
    with pytest.raises(rp.RobasError, match=words):
        rp.solve(rp.Portfolio(**settings), RETURNS, rp.Nominal())
