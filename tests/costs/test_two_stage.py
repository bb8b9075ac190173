"""TwoStage against the extensive form, written out in cvxpy."""

from contextlib import nullcontext

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import get

import robas_ppl as rp
from robas_ppl.core.data import Axis
from robas_ppl.costs.two_stage.cost import TwoStage

DEMAND = np.random.default_rng(0).gamma(9, [3, 2, 4], (16, 3))
BUILD, SHIP = np.array([2.0, 2.4]), np.array([[1.0, 2.1, 3.3], [2.9, 1.7, 0.8]])


def first(x):
    return BUILD @ x


def shipping(penalty, transform=lambda xi: xi):
    def second(x, xi):
        sent, short = cp.Variable((2, 3), nonneg=True), cp.Variable(3, nonneg=True)
        limits = [sent.sum(axis=1) <= x, sent.sum(axis=0) + short >= transform(xi)]
        return cp.sum(cp.multiply(SHIP, sent)) + penalty(short), limits

    return second


def strict(x, xi):
    y = cp.Variable(3, nonneg=True)
    return cp.sum(y), [y >= xi, cp.sum(y) <= cp.sum(x)]


SECONDS = {
    "linear": shipping(lambda short: 9 * cp.sum(short)),
    "quadratic": shipping(cp.sum_squares),
    "conic": shipping(lambda short: 12 * cp.norm(short)),
    "numpy": shipping(lambda short: 9 * cp.sum(short), lambda xi: np.minimum(xi, 35)),
    "incomplete": strict,
}


def extensive(second, radius=0.0, integer=False, level=None):
    x, count = cp.Variable(2, integer=integer), len(DEMAND)
    stages, costs = [second(x, xi) for xi in DEMAND], cp.Variable(count)
    limits = [x >= 0, cp.hstack([cost for cost, _ in stages]) <= costs]
    limits += [limit for _, own in stages for limit in own]
    risk = cp.mean(costs) if level is None else cp.cvar(costs, level)
    if radius:
        shift, heat, mass = cp.Variable(), cp.Variable(), cp.Variable(count)
        limits += [cp.ExpCone(costs - shift, heat * np.ones(count), mass), cp.mean(mass) <= heat]
        risk = shift + radius * heat
    return cp.Problem(cp.Minimize(first(x) + risk), limits).solve(
        "HIGHS" if integer else "CLARABEL"
    )


def two_stage(second, **settings):
    return TwoStage(first, second, 2, lambda x: [x >= 0], **settings)


def its_warning(name):
    """Without complete recourse, an outcome beyond the scenarios has no finite cost."""
    if name == "incomplete":
        return pytest.warns(rp.RobasWarning, match="cost_bound is infinite")
    return nullcontext()


@pytest.mark.parametrize("radius", [0.0, 0.1])
@pytest.mark.parametrize("name", SECONDS)
def test_it_agrees_with_the_extensive_form(name, radius):
    ball = rp.KL(radius) if radius else rp.Nominal()
    with its_warning(name):
        result = rp.solve(two_stage(SECONDS[name]), DEMAND, ball)
    assert get(result, "worst_case_cost") == pytest.approx(extensive(SECONDS[name], radius), 1e-5)


@pytest.mark.parametrize("name", ["linear", "incomplete"])
def test_whole_numbers(name):
    with its_warning(name):
        result = rp.solve(two_stage(SECONDS[name], integer=True), DEMAND, rp.Nominal())
    assert get(result, "nominal_cost") == pytest.approx(extensive(SECONDS[name], integer=True))


def test_inside_cvar():
    result = rp.solve(rp.CVaR(two_stage(SECONDS["linear"]), 0.75), DEMAND, rp.Nominal())
    assert get(result, "nominal_cost") == pytest.approx(extensive(SECONDS["linear"], level=0.75))


def test_inside_total_it_is_a_newsvendor():
    def second(x, xi):
        return 3 * cp.pos(x - xi) + 8 * cp.pos(xi - x), []

    costs = TwoStage(lambda x: 0, second, 1), rp.Newsvendor(3, 8)
    ours, known = (rp.solve(rp.Total(cost), DEMAND, rp.MMD(0.1)) for cost in costs)
    assert get(ours, "worst_case_cost") == pytest.approx(get(known, "worst_case_cost"), 3e-3)


def test_a_scenario_without_recourse_is_named():
    demand = pd.DataFrame(DEMAND.copy(), columns=["north", "east", "west"])
    demand.iloc[5] = [20, 700, 30]
    cost = TwoStage(first, strict, 2, lambda x: [x >= 0, x <= 200])
    with pytest.raises(rp.InfeasibleError, match="north: 20, east: 700, west: 30"):
        rp.solve(cost, demand, rp.Nominal())


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda x, xi: (cp.Variable(integer=True), []), "integer or boolean"),
        (lambda x, xi: (-cp.square(cp.Variable()), []), "not convex"),
        (lambda x, xi: (0, [cp.square(cp.Variable()) >= 1]), "constraint of second"),
        (lambda x, xi: (cp.Variable(3), []), "scalar"),
        (lambda x, xi: cp.sum(x), r"\(cost, constraints\)"),
        (lambda x, xi: (xi[:, 0], []), "one scenario"),
    ],
)
def test_a_bad_second_stage_is_refused(second, message):
    with pytest.raises(rp.SettingError, match=message):
        rp.solve(two_stage(second), DEMAND, rp.Nominal())


def bound(second):
    return two_stage(second)._bind(Axis("column", 3), DEMAND)


def random_prices(x, xi):
    sold = cp.Variable(2, nonneg=True)
    return -xi[1:] @ sold, [sold <= x * xi[0] / 30, cp.sum(sold) <= 60]


def random_recourse(x, xi):
    y = cp.Variable(nonneg=True)
    return y, [xi[0] * y + cp.sum(x) >= 3 * xi[2]]


def exponential(x, xi):
    y = cp.Variable()
    return cp.exp(y / 20) + cp.sum_squares(x) / 50, [y >= xi[0] - x[0]]


def elementwise(x, xi):
    return cp.sum(cp.pos(xi * np.array([1, 2, 3]) - cp.sum(x))), []


@pytest.mark.parametrize("second", [random_prices, random_recourse, exponential, elementwise])
def test_costs_and_their_expression_match_a_solve_per_scenario(second):
    loss, x, points = bound(second), np.array([30.0, 45.0]), 1.5 * DEMAND[:8]
    stages = [second(cp.Constant(x), xi) for xi in points]
    known = first(x) + np.array(
        [cp.Problem(cp.Minimize(c), k).solve("CLARABEL") for c, k in stages]
    )
    assert loss.values(x, points) == pytest.approx(known, 1e-6)
    total = cp.Problem(cp.Minimize(cp.sum(loss.expression(cp.Constant(x), points, 10.0))))
    assert 10 * total.solve("CLARABEL") == pytest.approx(known.sum(), 1e-6)


@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_the_units_of_the_outcome_do_not_matter(unit):
    result = rp.solve(two_stage(SECONDS["linear"]), unit * DEMAND, rp.Nominal())
    assert get(result, "nominal_cost") == pytest.approx(unit * extensive(SECONDS["linear"]), 1e-5)


def test_a_second_stage_in_numpy_is_refused_by_transport_sets():
    with pytest.raises(rp.SettingError, match="compiled once"):
        rp.solve(rp.CVaR(two_stage(SECONDS["numpy"])), DEMAND, rp.Wasserstein(1.0))


def test_whole_numbers_serve_a_scenario_that_the_worst_case_ignores():
    def second(x, xi):
        return 50 * xi[0], [x[0] >= xi[1]]

    points = np.array([[0.0, 7.4], [9.0, 1.0], [10.0, 2.0]])
    result = rp.solve(two_stage(second, integer=True), points, rp.KL(5.0))
    assert get(result, "x").tolist() == [8, 0]
