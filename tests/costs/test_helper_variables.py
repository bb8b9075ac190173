"""Constraints with variables of their own, against brute force."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import get, kl_worst_case, newsvendor_cost, newsvendor_in_cvxpy

import robas_ppl as rp
from robas_ppl.core.data import Axis
from robas_ppl.solvers import cutting

DEMAND = pd.DataFrame(np.random.default_rng(3).gamma(9, [4, 7], (20, 2)), columns=["ale", "rum"])
CRATES, SIZES = np.array([8, 15]), np.array([20, 45, 70])


def in_crates(x):
    crates = cp.Variable(2, integer=True)
    return [x == cp.multiply(CRATES, crates), cp.sum(crates) <= 9]


def in_sizes(x):
    chosen = cp.Variable((2, 3), boolean=True)
    return [x == chosen @ SIZES, cp.sum(chosen, axis=1) == 1]


CHOICES = {
    in_crates: [CRATES * k for k in itertools.product(range(10), repeat=2) if sum(k) <= 9],
    in_sizes: list(itertools.product(SIZES, repeat=2)),
}


def best_of(choices):
    return min(choices, key=lambda x: kl_worst_case(newsvendor_cost(x, DEMAND.to_numpy()), 0.1))


@pytest.mark.parametrize("rule", CHOICES)
@pytest.mark.parametrize("form", ["built in", "cvxpy", "tangents"])
def test_whole_helpers_give_the_best_of_their_choices(rule, form, monkeypatch):
    cost = rp.Newsvendor(3, 8, constraints=rule)
    if form == "cvxpy":
        cost = newsvendor_in_cvxpy(2, constraints=rule)
    if form == "tangents":
        monkeypatch.setattr(cutting, "_MOST_TERMS", 0)
    result = rp.solve(cost, DEMAND, rp.KL(0.1))
    assert get(result, "x") == pytest.approx(best_of(CHOICES[rule]), abs=1e-5)


def test_tangents_reach_the_optimum_where_a_switch_leaves_an_order_free(monkeypatch):
    def minimum_order(x):
        placed = cp.Variable(2, boolean=True)
        return [x >= 55 * placed, x <= 200 * placed]

    cost = rp.Newsvendor(3, 8, constraints=minimum_order)
    direct = rp.solve(cost, DEMAND, rp.Nominal())
    monkeypatch.setattr(cutting, "_MOST_TERMS", 0)
    assert get(rp.solve(cost, DEMAND, rp.Nominal()), "x") == pytest.approx(get(direct, "x"), 1e-5)


@pytest.mark.parametrize("ball", [rp.ChiSquared(0.1), rp.Wasserstein(4, power=2), rp.MMD(0.05)])
def test_a_continuous_helper_gives_what_its_elimination_does(ball):
    def shelf(x):
        tallest = cp.Variable()
        return [x <= tallest, x["ale"] + tallest <= 95]

    results = [
        rp.solve(rp.Newsvendor(3, 8, constraints=rule), DEMAND, ball)
        for rule in (shelf, lambda x: [x["ale"] + x <= 95])
    ]
    assert get(results[0], "worst_case_cost") == pytest.approx(
        get(results[1], "worst_case_cost"), rel=2e-3
    )


def test_cvxpy_is_handed_only_its_own_atoms():
    """From 1.10 on, its compiler refuses a subclass."""
    cost = rp.Newsvendor(3, 8, constraints=lambda x: [x[["rum"]] <= cp.Variable(), x >= 1])
    loss = cost._bind(Axis("column", 2, DEMAND.columns), DEMAND.to_numpy())
    atoms = {atom for item in loss.feasible.other(cp.Variable(2)) for atom in item.atoms()}
    assert {atom.__module__.split(".")[0] for atom in atoms} == {"cvxpy"}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x: [x <= np.array([50, np.nan])], "NaN"),
        (lambda x: [x <= cp.Parameter()], "no value"),
        (lambda x: [x < 50], "<=, >= or =="),
        (lambda x: [np.ones(3) @ x <= 50], "its shape"),
        (lambda x: [cp.FiniteSet(x, SIZES)], "boolean=True"),
    ],
)
def test_a_constraint_that_cannot_work_is_refused(rule, message):
    with pytest.raises(rp.SettingError, match=message):
        rp.solve(rp.Newsvendor(3, 8, constraints=rule), DEMAND, rp.Nominal())


@pytest.mark.parametrize("unit", [1e5, 1e9])
@pytest.mark.parametrize("power", [1, 2])
def test_a_curved_constraint_means_the_same_in_large_units(unit, power):
    def solved(unit):
        size = cp.norm if power == 1 else cp.sum_squares
        cost = rp.Newsvendor(3, 8, constraints=lambda x: [size(x) <= (60 * unit) ** power])
        return get(rp.solve(cost, unit * DEMAND, rp.KL(0.1)), "x") / unit

    assert solved(unit) == pytest.approx(solved(1), rel=1e-3)
    assert np.linalg.norm(solved(unit)) == pytest.approx(60)
