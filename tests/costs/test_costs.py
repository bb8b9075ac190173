import itertools

import cvxpy as cp
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import (
    DEMAND,
    NEWSVENDOR,
    get,
    gram,
    kl_worst_case,
    mmd_worst_case,
    newsvendor_cost,
    newsvendor_in_cvxpy,
    transport_worst_case,
)

import robas_ppl as rp
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.lowrank import Factor
from robas_ppl.solvers import conic

RETURNS = np.random.default_rng(3).normal(
    [0.02, 0.01, 0.0, 0.015], [0.1, 0.04, 0.01, 0.07], (80, 4)
)
SETS = [rp.Nominal(), rp.KL(0.05), rp.MMD(0.05), rp.Wasserstein(0.002)]


def test_the_nominal_order_is_the_critical_quantile():
    demand = DEMAND[:297].reshape(99, 3)
    holding, backorder = np.array([3, 1, 5]), np.array([7, 9, 2])
    result = rp.solve(rp.Newsvendor(holding, backorder), demand, rp.Nominal())
    ranks = (99 * backorder / (holding + backorder)).astype(int)
    assert get(result, "x") == pytest.approx(np.sort(demand, axis=0)[ranks, range(3)], rel=1e-6)


def test_labelled_rates_are_matched_by_name():
    demand = pd.DataFrame(DEMAND[:198].reshape(99, 2), columns=["rye", "bun"])
    by_name = rp.Newsvendor({"bun": 1, "rye": 5}, pd.Series({"bun": 9, "rye": 2}))
    results = [rp.solve(c, demand, rp.Nominal()) for c in (by_name, rp.Newsvendor([5, 1], [2, 9]))]
    assert get(results[0], "x") == pytest.approx(get(results[1], "x"))
    assert list(get(results[0], "column")) == ["rye", "bun"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["nominal", "kl", "mmd", "wasserstein"])
def test_integer_orders_equal_brute_force(name, seed):
    rng = np.random.default_rng(seed)
    demand, prices = rng.uniform(0, 5, (12, 2)), np.array([2.0, 3.0])
    corners = np.array(list(itertools.product([0, 6], repeat=2)), float)
    places = np.array(list(itertools.product(*[[0, 6, *column] for column in demand.T])))
    points, moves = np.vstack([demand, corners]), np.abs(demand[:, None] - places).sum(axis=-1)
    ambiguity, worst = {
        "nominal": (rp.Nominal(), lambda x: newsvendor_cost(x, demand).mean()),
        "kl": (rp.KL(0.2), lambda x: kl_worst_case(newsvendor_cost(x, demand), 0.2)),
        "mmd": (
            rp.MMD(0.15, lengthscale=2, support=corners),
            lambda x: mmd_worst_case(newsvendor_cost(x, points), points, 12, 2, 0.15),
        ),
        "wasserstein": (
            rp.Wasserstein(2.5, support=rp.Box(0, 6)),
            lambda x: transport_worst_case(newsvendor_cost(x, places), moves, 2.5),
        ),
    }[name]
    orders = [x for x in itertools.product(range(7), repeat=2) if prices @ x <= 14]
    best = min(orders, key=worst)
    options = {"integer": True, "constraints": lambda x: [prices @ x <= 14, x >= 0]}
    for cost in [rp.Newsvendor(3, 8, **options), newsvendor_in_cvxpy(2, **options)]:
        result = rp.solve(cost, demand, ambiguity)
        assert worst(get(result, "x")) == pytest.approx(worst(best), rel=1e-6)
        assert tuple(get(result, "x")) in orders


def test_the_integer_optimum_is_not_the_rounded_one():
    result = rp.solve(rp.Newsvendor(1, 20, integer=True), [3.3] * 5, rp.KL(0.1))
    assert get(result, "x") == 4


def test_integers_with_a_curved_cost_and_with_sinkhorn():
    samples = np.random.default_rng(0).normal([2.4, 0.7], 1, (30, 2))
    cost = rp.ConvexCost(lambda x, xi: cp.square(xi @ x - 5), 2, integer=True)
    grid = list(itertools.product(range(-3, 5), repeat=2))
    best = min(
        grid, key=lambda x: kl_worst_case((samples @ x - 5) ** 2 + 1e-9 * samples[:, 0], 0.1)
    )
    assert tuple(get(rp.solve(cost, samples, rp.KL(0.1)), "x")) == best
    ball = rp.Sinkhorn(2.0, scale=1, epsilon=1)
    found = rp.solve(rp.Newsvendor(3, 8, integer=True), DEMAND[:20], ball)
    values = {
        x: get(
            rp.solve(rp.Newsvendor(3, 8, constraints=lambda v, x=x: [v == x]), DEMAND[:20], ball),
            "worst_case_cost",
        )
        for x in get(found, "x") + np.arange(-2, 3)
    }
    assert min(values, key=values.get) == get(found, "x")


@pytest.mark.parametrize("weight", [0.5, 1.0])
def test_cvar_with_limits_and_turnover_equals_a_direct_program(weight):
    previous = np.array([0.7, 0.1, 0.1, 0.1])
    inner = rp.Portfolio((0.05, 0.6), lambda x: [x[1] + x[2] <= 0.7], previous, 0.01)
    result = rp.solve(rp.CVaR(inner, 0.9, weight), RETURNS, rp.Nominal())
    x = cp.Variable(4)
    loss = -RETURNS @ x + 0.01 * cp.norm1(x - previous)
    objective = (1 - weight) * cp.mean(loss) + weight * cp.sum_largest(loss, 8) / 8
    limits = [x >= 0.05, x <= 0.6, cp.sum(x) == 1, x[1] + x[2] <= 0.7]
    value = cp.Problem(cp.Minimize(objective), limits).solve(solver="CLARABEL")
    assert get(result, "worst_case_cost") == pytest.approx(value, rel=1e-5)
    assert get(result, "x") == pytest.approx(x.value, abs=1e-4)


@pytest.mark.parametrize(
    "ambiguity", [rp.Nominal(), rp.KL(0.05), rp.MMD(0.05, support=RETURNS * 1.5)]
)
def test_cvar_agrees_across_solver_paths(ambiguity):
    own = rp.ConvexCost(lambda x, xi: -xi @ x, 4, lambda x: [x >= 0, cp.sum(x) == 1])
    values = [
        get(rp.solve(rp.CVaR(cost, 0.8, 0.5), RETURNS, ambiguity), "worst_case_cost")
        for cost in (rp.Portfolio(), own)
    ]
    assert values[0] == pytest.approx(values[1], rel=2e-3)


def test_cvar_around_many_products():
    demand = DEMAND[:400].reshape(50, 8)
    result = rp.solve(rp.CVaR(NEWSVENDOR, 0.9), demand, rp.Nominal())
    costs = np.sort(newsvendor_cost(get(result, "x"), demand))
    assert get(result, "worst_case_cost") == pytest.approx(costs[-5:].mean(), rel=1e-5)
    plain = np.sort(newsvendor_cost(get(rp.solve(NEWSVENDOR, demand, rp.Nominal()), "x"), demand))
    assert costs[-5:].mean() < plain[-5:].mean()


@pytest.mark.parametrize("ambiguity", SETS)
def test_a_conic_constraint_binds(ambiguity):
    cost = rp.Portfolio(constraints=lambda x: [cp.norm(x) <= 0.52])
    x = get(rp.solve(cost, RETURNS, ambiguity), "x")
    assert np.linalg.norm(x) == pytest.approx(0.52, abs=1e-4)
    assert x.sum() == pytest.approx(1)


@pytest.mark.parametrize("ambiguity", [*SETS, rp.KL(), rp.Sinkhorn(0.01, 0.01, 0.01)])
def test_infeasible_problems_say_so(ambiguity):
    with pytest.raises(rp.InfeasibleError, match="infeasible"):
        rp.solve(rp.Portfolio(bounds=(0, 0.2)), RETURNS, ambiguity)
    whole = rp.Newsvendor(3, 8, integer=True, constraints=lambda x: [x >= 0.2, x <= 0.8])
    with pytest.raises(rp.InfeasibleError, match="infeasible"):
        rp.solve(whole, DEMAND[:20], ambiguity)


@pytest.mark.parametrize(
    "ambiguity", [rp.Nominal(), rp.KL(1e-3), rp.MMD(1e-3), rp.Wasserstein(1e-5)]
)
def test_unbounded_problems_say_so(ambiguity):
    with pytest.raises(rp.UnboundedError, match="unbounded"):
        rp.solve(rp.Portfolio(bounds=(None, None)), RETURNS + np.array([1, 0, 0, 0]), ambiguity)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x, xi: -cp.square(xi @ x), "not convex"),
        (lambda x, xi: cp.sum(xi @ x), "shape"),
        (lambda x, xi: cp.abs(xi[:, :1] - xi @ x), "shape"),
        (lambda x, xi: np.abs(xi @ x), "cvxpy"),
        (lambda x, xi: xi @ x + cp.Variable(), "variables of its own"),
    ],
)
def test_bad_convex_costs_are_refused(fn, message):
    with pytest.raises(rp.SettingError, match=message):
        rp.solve(rp.ConvexCost(fn, 4), RETURNS[:4], rp.KL(0.1))


@pytest.mark.parametrize(
    ("fn", "power"),
    [
        (
            lambda x, xi: (
                cp.square(xi[:, 0] - x[0])
                + cp.power(cp.pos(xi[:, 1] - x[1]), 2)
                + cp.square(x[1]) / 4
            ),
            2,
        ),
        (lambda x, xi: cp.norm(xi - x[None], 2, axis=1), 1),
        (lambda x, xi: cp.abs(xi - x[None]) @ np.array([2.0, 3.0]) - cp.minimum(xi[:, 0], x[0]), 1),
    ],
)
@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_a_users_cost_follows_a_change_of_units(fn, power, unit):
    samples, cost = DEMAND[:200].reshape(100, 2), rp.ConvexCost(fn, 2)
    base, other = (rp.solve(cost, samples * u, rp.KL(0.1)) for u in (1, unit))
    assert get(other, "x") / unit == pytest.approx(get(base, "x"), rel=2e-3)
    assert get(other, "worst_case_cost") / unit**power == pytest.approx(
        get(base, "worst_case_cost"), rel=1e-5
    )


@pytest.mark.long
def test_whole_orders_of_several_products_beat_their_neighbours_on_the_default_support():
    demand = np.random.default_rng(0).normal([50, 30, 20], [8, 5, 4], (150, 3))
    prices = np.array([2.0, 3.0, 5.0])
    cost = rp.Newsvendor(3, 8, integer=True, constraints=lambda x: [prices @ x <= 280])
    result = rp.solve(cost, demand, rp.MMD(0.002, lengthscale=12))
    x, points = get(result, "x"), np.vstack([demand, get(result, "points", "worst_case")])
    points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    nearby = [x + step for step in itertools.product(range(-1, 2), repeat=3)]
    worst = {
        tuple(z): mmd_worst_case(newsvendor_cost(z, points), points, 150, 12, 0.002)
        for z in nearby
        if 277 <= prices @ z <= 280
    }
    assert min(worst, key=worst.get) == tuple(x)
    assert get(result, "worst_case_cost") == pytest.approx(worst[tuple(x)], rel=1e-3)


def test_a_dual_function_keeps_its_meaning_when_the_factor_grows():
    points = np.random.default_rng(0).normal(size=(50, 2))
    factor = Factor(Kernel("gaussian", np.ones(2)), points)
    factor.refine(0, 5)
    w = np.arange(5.0)
    function = w @ factor.rows
    factor.refine(0, 9)
    kernels = gram(points, points[factor.pivots], 1)
    assert kernels @ factor.coefficients(w) == pytest.approx(function)


def test_the_linear_solver_is_given_no_false_bounds():
    """With a zero in a matrix, cvxpy 1.9 would confine the maximum to zero."""
    x = cp.Variable(2, integer=True)
    cost = cp.sum(cp.maximum(3 * (np.eye(2) @ x - 1.5), -8 * (np.eye(2) @ x - 1.5)))
    assert conic.solve(cp.Problem(cp.Minimize(cost))) == pytest.approx(3)


DAYS = pd.DataFrame(np.random.default_rng(5).gamma(9, 2, (60, 3)), columns=["Mon", "Tue", "Wed"])
SUMS = DAYS.sum(axis=1).to_numpy()


@pytest.mark.parametrize(
    "cost",
    [
        NEWSVENDOR,
        rp.Newsvendor(3, 8, integer=True, constraints=lambda x: [x <= 58.5]),
        rp.CVaR(NEWSVENDOR, 0.8, 0.5),
        newsvendor_in_cvxpy(1),
        rp.JaxCost(lambda x, xi: jnp.square(x - xi[:, 0]), [40.0]),
    ],
    ids=["orders", "whole", "cvar", "cvxpy", "jax"],
)
def test_a_total_under_reweighting_is_the_cost_of_the_sums(cost):
    found, exact = rp.solve(rp.Total(cost), DAYS, rp.KL(0.1)), rp.solve(cost, SUMS, rp.KL(0.1))
    for name in ("x", "worst_case_cost", "nominal_cost"):
        assert get(found, name) == pytest.approx(get(exact, name), rel=1e-4)


@pytest.mark.parametrize(
    "total",
    [rp.Total(rp.CVaR(NEWSVENDOR, 0.8)), rp.CVaR(rp.Total(NEWSVENDOR), 0.8)],
    ids=["outside", "inside"],
)
@pytest.mark.parametrize("power", [1, 2])
def test_transport_of_a_total_is_exact(total, power):
    # Moving three columns a Euclidean distance d moves their sum by at most d times root three.
    found = rp.solve(total, DAYS, rp.Wasserstein(0.5, power=power, norm=2))
    ball = rp.Wasserstein(0.5 * 3 ** (power / 2), power=power)
    exact = rp.solve(rp.CVaR(NEWSVENDOR, 0.8), SUMS, ball)
    assert get(found, "worst_case_cost") == pytest.approx(get(exact, "worst_case_cost"), rel=1e-4)
    assert not found["decision"].attrs["approximate"] and found["decision"].attrs["on_total"]


def test_a_total_is_shown_as_one_order_against_the_sum():
    result = rp.solve(rp.Total(NEWSVENDOR), DAYS, rp.Nominal())
    order = np.quantile(SUMS, 8 / 11, method="inverted_cdf")
    assert rp.summary(result).loc["decision", "x"] == pytest.approx(order)
    panel = rp.plot_decision(result)
    lines = {line.get_label(): line.get_xdata() for line in panel.lines}
    assert lines["samples"][1:-1] == pytest.approx(np.unique(SUMS))
    assert lines["decision"][0] == pytest.approx(order)
    plt.close("all")


def test_a_total_that_means_nothing_is_refused():
    with pytest.raises(rp.SettingError, match="nothing to choose"):
        rp.Total(rp.CVaR(rp.Portfolio()))
    with pytest.raises(rp.SettingError, match="CVaR goes around"):
        rp.CVaR(rp.Total(rp.CVaR(NEWSVENDOR)))
    with pytest.raises(rp.SettingError, match=r"Inside Total.*holding has 3 values"):
        rp.solve(rp.Total(rp.Newsvendor([1, 2, 3], 8)), DAYS)
    with pytest.raises(rp.DataError, match=r"Inside Total.*feature columns"):
        rp.solve(rp.Total(rp.LeastSquares()), DAYS)
