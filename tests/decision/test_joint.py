"""Rows that share a budget, unit costs for each row, labels in constraints, and `evaluate`."""

from itertools import product

import cvxpy as cp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import get, quiet
from scipy import optimize, stats

import robas_ppl as rp

WEEK = pd.DataFrame(
    {"x": [1.0, 4.0, 2.0], "unit": [1.0, 2.0, 4.0], "margin": [3.0, 8.0, 6.0]},
    ["roll", "loaf", "cake"],
)
DEMAND = stats.norm(20 + 10 * WEEK["x"], 5)
SAMPLES = pd.DataFrame(DEMAND.rvs((200, 3), 0), columns=WEEK.index)


def line(x, y):
    slope = numpyro.sample("slope", dist.Normal(0, 100))
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.Normal(20 + slope * x, 5), obs=y)


@pytest.fixture(scope="module")
def fit():
    """Its own cost has a rate for each new row, which must not be refused when it is fitted."""
    rng, cost = np.random.default_rng(0), rp.Newsvendor(WEEK.unit, WEEK.margin[::-1])
    x = rng.uniform(0, 5, 40)
    model = rp.robust_decision(line, cost=cost, posterior=rp.Trace({"slope": np.full(50, 10.0)}))
    with quiet():
        return model.fit(x, rng.normal(20 + 10 * x, 5))


def lagrangian(price):
    """Each order where its marginal saving equals its use of the budget at this price."""
    return DEMAND.ppf((WEEK.margin - price * WEEK.unit) / (WEEK.margin + WEEK.unit))


def true_cost(x):
    score = (np.asarray(x) - DEMAND.mean()) / 5
    short = 5 * (stats.norm.pdf(score) - score * stats.norm.sf(score))
    return (WEEK.unit * 5 * score + (WEEK.unit + WEEK.margin) * short).to_numpy()


def test_each_row_has_its_own_unit_costs(fit):
    result = fit.decide(given=WEEK, ambiguity=rp.Nominal())
    assert get(result, "x") == pytest.approx(lagrangian(0), abs=0.2)
    assert get(result, "nominal_cost") == pytest.approx(true_cost(lagrangian(0)), rel=0.03)
    with pytest.raises(rp.DataError, match="labels needed"):
        fit.decide(given=WEEK.rename({"roll": "bun"}))


def test_rates_by_product_reach_rows_by_product_and_day(fit):
    days = pd.concat({"Mon": WEEK, "Tue": WEEK})
    for joint in (False, True):
        result = fit.decide(given=days, joint=joint, ambiguity=rp.Nominal())
        assert get(result, "x") == pytest.approx(np.tile(lagrangian(0), 2), abs=0.5)


@pytest.mark.parametrize("integer", [False, True])
def test_one_budget_is_the_lagrangian_solution(fit, integer):
    shuffled = WEEK.unit.iloc[[2, 0, 1]]
    cost = rp.Newsvendor(WEEK.unit, WEEK.margin, integer, lambda x: [shuffled @ x <= 290])
    result = fit.decide(given=WEEK, joint=True, cost=cost, ambiguity=rp.Nominal())
    exact = lagrangian(optimize.brentq(lambda p: WEEK.unit @ lagrangian(p) - 290, 0, 1.49))
    if integer:  # two whole orders are within 0.05% of each other, so the cost is what is compared
        near = np.round(exact) + np.array(list(product(range(-2, 3), repeat=3)))
        least = min(true_cost(x).sum() for x in near if WEEK.unit @ x <= 290)
        assert true_cost(get(result, "x")).sum() == pytest.approx(least, rel=1e-3)
    else:
        assert get(result, "x") == pytest.approx(exact, abs=0.5)
    assert WEEK.unit @ get(result, "x") <= 290 + 1e-6
    assert true_cost(get(result, "x")).sum() == pytest.approx(true_cost(exact).sum(), rel=0.015)


BACKWARDS = WEEK.unit[::-1]
SAME_CONSTRAINTS = [
    (lambda x: [cp.sum(x[["roll", "loaf"]]) <= 70], lambda x: [x[0] + x[1] <= 70]),
    (lambda x: [x["cake"] >= 2 * x.loc["roll"]], lambda x: [x[2] >= 2 * x[0]]),
    (lambda x: [x @ BACKWARDS <= 250], lambda x: [np.array([1, 2, 4]) @ x <= 250]),
    (lambda x: [BACKWARDS @ x <= 250], lambda x: [np.array([1, 2, 4]) @ x <= 250]),
    (lambda x: [BACKWARDS @ x[["cake", "roll"]] <= 150], lambda x: [x[0] + 4 * x[2] <= 150]),
    (lambda x: [x <= 20 * BACKWARDS], lambda x: [x <= np.array([20, 40, 80])]),
    (lambda x: [x <= {"loaf": 50}], lambda x: [x[1] <= 50]),
    (lambda x: [x[BACKWARDS > 1].sum() <= 80], lambda x: [x[1:].sum() <= 80]),
    (lambda x: [cp.norm(x - 15 * BACKWARDS) <= 9], lambda x: [cp.norm(x - [15, 30, 60]) <= 9]),
]


@pytest.mark.parametrize("pair", SAME_CONSTRAINTS)
def test_labels_in_a_constraint_mean_what_positions_do(pair):
    by_label, by_position, free = (
        get(rp.solve(rp.Newsvendor(1, 3, constraints=each), SAMPLES, rp.KL(0.1)), "x")
        for each in (*pair, None)
    )
    assert by_label == pytest.approx(by_position, abs=1e-3)
    assert np.abs(by_label - free).max() > 1


def test_an_unknown_label_is_named():
    with pytest.raises(rp.SettingError, match=r"'bun'.*roll"):
        rp.solve(rp.Newsvendor(1, 3, constraints=lambda x: [x["bun"] <= 1]), SAMPLES)


@pytest.mark.parametrize("joint", [False, True])
def test_evaluate_prices_the_users_own_orders(fit, joint):
    own = pd.Series({"cake": 35.0, "roll": 40, "loaf": 60})
    result, best = fit.evaluate(own, given=WEEK, joint=joint), fit.decide(given=WEEK, joint=joint)
    assert get(result, "x").tolist() == [40, 60, 35]
    assert get(result, "nominal_cost").sum() == pytest.approx(
        true_cost([40, 60, 35]).sum(), rel=0.02
    )
    assert get(result, "radius") == pytest.approx(get(best, "radius"))
    excess = get(result, "worst_case_cost") - get(best, "worst_case_cost")
    assert get(result, "gap") == pytest.approx(excess, abs=0.05)


@pytest.mark.parametrize("ball", [rp.KL([0.05, 0.3]), rp.Wasserstein(0.5), rp.Nominal()])
def test_evaluate_at_the_best_decision_gives_its_result(fit, ball):
    asked = {"given": WEEK, "joint": True, "ambiguity": ball, "scenarios": 100}
    asked["cost"] = rp.CVaR(rp.Newsvendor(1, 3), 0.8, 0.5)
    best = fit.decide(**asked)
    again = fit.evaluate(get(best, "x").reshape(-1, 3)[0], **asked)
    for name in ("worst_case_cost", "nominal_cost"):
        assert get(again, name).ravel()[0] == pytest.approx(get(best, name).ravel()[0], rel=1e-4)


def test_evaluate_says_what_is_wrong_with_a_decision(fit):
    cost = rp.Newsvendor(1, 3, constraints=lambda x: [x.sum() <= 100])
    with pytest.warns(rp.RobasWarning, match="priced as given, but it breaks"):
        fit.evaluate([50, 50, 50], given=WEEK, joint=True, cost=cost)
    with pytest.raises(rp.DataError, match=r"x has shape \(2,\)"):
        fit.evaluate([50, 50], given=WEEK, joint=True)
