import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import (
    DEMAND,
    NEWSVENDOR,
    get,
    least,
    newsvendor_cost,
    newsvendor_in_cvxpy,
    quiet,
    transport_worst_case,
)
from scipy import special

import robas_ppl as rp

SAMPLES = np.array([[1.0, 4.0], [2.0, 2.5], [4.5, 1.0], [3.0, 3.0]])
GRID = np.array(list(itertools.product(np.linspace(0, 6, 61), repeat=2)))
IDENTITY = rp.ConvexCost(lambda x, xi: xi[:, 0] + x[0], 1, lambda x: [x == 0])


@pytest.mark.parametrize(("norm", "power"), [(1, 1), (2, 1), (np.inf, 1), (2, 2), (1, 2), (3, 1.5)])
def test_box_programs_equal_the_transport_lp(norm, power):
    result = rp.solve(NEWSVENDOR, SAMPLES, rp.Wasserstein(1.2, norm, power, rp.Box(0, 6)))
    prices = np.linalg.norm(SAMPLES[:, None] - GRID, norm, axis=-1) ** power
    x, value = get(result, "x"), get(result, "worst_case_cost")
    values = [
        transport_worst_case(newsvendor_cost(x + step, GRID), prices, 1.2)
        for step in 0.2 * np.vstack([np.zeros(2), np.eye(2), -np.eye(2)])
    ]
    assert values[0] == pytest.approx(value, rel=1e-6 if norm == power == 1 else 2e-3)
    assert min(values) >= value * (1 - 2e-3)
    assert not result["decision"].attrs["approximate"]


def test_one_product_optimum_equals_the_transport_lp():
    demand, places = DEMAND[:8], np.r_[0, DEMAND[:8], 70]
    prices = np.abs(demand[:, None] - places)
    best = least(lambda x: transport_worst_case(newsvendor_cost(x, places), prices, 15), 0, 70)
    result = rp.solve(NEWSVENDOR, demand, rp.Wasserstein(15, support=rp.Box(0, 70)))
    assert get(result, "worst_case_cost") == pytest.approx(best.fun, rel=1e-5)


def test_type_one_adds_the_lipschitz_constant_and_leaves_the_order():
    result = rp.solve(NEWSVENDOR, DEMAND[:100], rp.Wasserstein([0, 0.5, 4]))
    assert np.ptp(get(result, "x")) < 1e-4
    margin = get(result, "worst_case_cost") - get(result, "nominal_cost")
    assert margin == pytest.approx([0, 4, 32], abs=1e-4)
    assert get(result, "multiplier", "diagnostics")[1:] == pytest.approx(8)


@pytest.mark.parametrize(
    ("norm", "power", "dual"), [(1, 1, np.inf), (2, 1, 2), (2, 2, 2), (np.inf, 1, 1)]
)
def test_a_portfolio_pays_the_dual_norm(norm, power, dual):
    returns = np.random.default_rng(0).normal([0.02, 0.01, 0.0], 0.03, (200, 3))
    x = cp.Variable(3, nonneg=True)
    objective = -returns.mean(axis=0) @ x + 0.02 * cp.norm(x, dual)
    value = cp.Problem(cp.Minimize(objective), [cp.sum(x) == 1]).solve(solver="CLARABEL")
    result = rp.solve(rp.Portfolio(), returns, rp.Wasserstein(0.02**power, norm, power))
    assert get(result, "worst_case_cost") == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize("own", [False, True], ids=["norm", "own transport"])
def test_the_inner_search_finds_the_exact_value_and_is_labelled(own):
    ball = rp.Wasserstein(1.2, 2, 2, rp.Box(0, 6))
    exact = rp.solve(NEWSVENDOR, SAMPLES, ball)
    if own:
        ball = rp.Wasserstein(
            1.2, support=rp.Box(0, 6), transport=lambda a, b: ((a - b) ** 2).sum(1)
        )
    searched = rp.solve(newsvendor_in_cvxpy(2), SAMPLES, ball)
    assert get(searched, "worst_case_cost") == pytest.approx(
        get(exact, "worst_case_cost"), rel=0.01
    )
    assert "approximate" in rp.summary(searched)["method"].iloc[0]


def test_categories_flip_at_their_price():
    samples = pd.DataFrame({"size": [1.0, 2, 3, 2.5], "kind": [0, 1, 2, 0]})
    cost = rp.ConvexCost(lambda x, xi: cp.abs(xi[:, 0] + 2 * xi[:, 1] - x[0]), 1)
    ball = rp.Wasserstein(0.4, support=rp.Box(0, 4), categorical=["kind"], flip_cost=1.5)
    result = rp.solve(cost, samples, ball)
    places = np.array(list(itertools.product(np.linspace(0, 4, 9), range(3))))
    moves = samples.to_numpy()[:, None] - places
    prices = np.abs(moves[..., 0]) + 1.5 * (moves[..., 1] != 0)
    best = least(lambda x: transport_worst_case(np.abs(places @ [1, 2] - x), prices, 0.4), 0, 8)
    assert get(result, "worst_case_cost") == pytest.approx(best.fun, rel=2e-3)
    assert set(get(result, "points", "worst_case")[:, 1]) <= {0, 1, 2}


def test_degeneracy_is_reported_with_the_critical_radius():
    with pytest.warns(rp.RobasWarning, match="degenerated"):
        result = rp.solve(IDENTITY, [1.0, 3.0], rp.Wasserstein(9, support=rp.Box(0, 10)))
    assert get(result, "critical_radius", "diagnostics") == pytest.approx(8)
    assert get(result, "worst_case_cost") == pytest.approx(10)


def test_a_cost_that_outgrows_the_transport_is_unbounded():
    cost = rp.ConvexCost(lambda x, xi: cp.square(xi[:, 0] - x[0]), 1)
    with pytest.raises(rp.UnboundedError, match="Raise power"):
        rp.solve(cost, DEMAND[:10], rp.Wasserstein(0.1))


@pytest.mark.parametrize(("tau", "value"), [(0, 0.21439), (0.1, 0.20310)])
def test_sinkhorn_reference_values(tau, value):
    result = rp.solve(IDENTITY, [0.0], rp.Sinkhorn(0.3, scale=0.5, epsilon=0.5, tau=tau))
    assert get(result, "worst_case_cost") == pytest.approx(value, rel=0.01)
    assert get(result, "m_c", "diagnostics") == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize("order", [1, 2], ids=["laplace", "gaussian"])
def test_sinkhorn_on_a_support_against_quadrature(order):
    samples, z = np.array([0.5, 2.0, 5.0]), np.linspace(0, 8, 4001)
    prices = np.abs(samples[:, None] - z) ** order
    reference = special.softmax(-prices / 0.7**order / order, axis=1)

    def worst(x):
        def dual(price):
            heat = 0.8 + 0.05 * price
            inner = (newsvendor_cost(x, z) - price * prices) / heat
            return price + heat * special.logsumexp(inner, b=reference, axis=1).mean()

        return least(dual, 0, 50).fun

    ball = rp.Sinkhorn(1.0, 0.7, 0.8, 0.05, order, order, rp.Box(0, 8))
    result = rp.solve(NEWSVENDOR, samples, ball)
    assert get(result, "worst_case_cost") == pytest.approx(least(worst, 0, 8).fun, rel=0.01)
    assert get(result, "points", "worst_case").min() >= 0


def test_sinkhorn_tends_to_wasserstein_at_small_epsilon():
    exact = rp.solve(NEWSVENDOR, DEMAND[:30], rp.Wasserstein(4, 2, 2))
    result = rp.solve(NEWSVENDOR, DEMAND[:30], rp.Sinkhorn(4, scale=1.5, epsilon=1e-6))
    assert get(result, "worst_case_cost") == pytest.approx(get(exact, "worst_case_cost"), rel=5e-3)


def test_sinkhorn_explains_a_radius_that_is_too_small():
    with pytest.raises(rp.InfeasibleError, match="m_c = "):
        rp.solve(NEWSVENDOR, DEMAND[:10], rp.Sinkhorn(0.01, scale=2, epsilon=1, tau=1))


@pytest.mark.parametrize("seed", range(4))
def test_a_users_transport_agrees_with_the_exact_program_for_the_same_cost(seed):
    samples, box = np.random.default_rng(seed).normal(20, 5, (6, 2)), rp.Box(0, 45)
    own = rp.Wasserstein(2, support=box, transport=lambda a, b: ((a - b) ** 2).sum(axis=1))
    exact = rp.solve(NEWSVENDOR, samples, rp.Wasserstein(2, 2, 2, box))
    with quiet():
        found = rp.solve(NEWSVENDOR, samples, own)
    assert get(found, "worst_case_cost") == pytest.approx(get(exact, "worst_case_cost"), rel=5e-3)
