"""The chi-squared and total-variation balls, against closed forms and their primal problems."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from helpers import NEWSVENDOR, get, newsvendor_cost

import robas_ppl as rp
from robas_ppl.ambiguity.chi_squared import ChiSquared
from robas_ppl.ambiguity.total_variation import TotalVariation

RETURNS = np.random.default_rng(0).normal([0.02, 0.01, 0.03], [0.05, 0.02, 0.08], (20, 3))
DEMAND = np.random.default_rng(1).gamma(5, 4, (20, 2))


def primal(kind, costs, radius):
    """The worst case and its multiplier. Costs after the first 20 are of points with no mass."""
    centre, q = np.r_[np.full(20, 0.05), np.zeros(len(costs) - 20)], cp.Variable(len(costs))
    size = 20 * cp.sum_squares(q - centre) if kind is ChiSquared else cp.norm1(q - centre) / 2
    ball = size <= radius
    problem = cp.Problem(cp.Maximize(costs @ q), [ball, q >= 0, cp.sum(q) == 1])
    return problem.solve("CLARABEL")


def test_chi_squared_is_the_mean_plus_a_deviation():
    x = cp.Variable(3, nonneg=True)
    deviation = cp.norm((RETURNS - RETURNS.mean(axis=0)) @ x) / 20**0.5
    goal = cp.Minimize(-RETURNS.mean(axis=0) @ x + 0.05**0.5 * deviation)
    best = cp.Problem(goal, [cp.sum(x) == 1]).solve("CLARABEL")
    result = rp.solve(rp.Portfolio(), RETURNS, ChiSquared(0.05))
    assert get(result, "worst_case_cost") == pytest.approx(best, rel=1e-5)


def test_total_variation_blends_the_maximum_and_cvar():
    result = rp.solve(rp.Portfolio(), RETURNS, TotalVariation(0.2))
    costs = np.sort(-RETURNS @ get(result, "x"))
    assert get(result, "worst_case_cost") == pytest.approx(0.2 * costs[-1] + 0.8 * costs[4:].mean())


@pytest.mark.parametrize("kind", [ChiSquared, TotalVariation])
@pytest.mark.parametrize("columns", [1, 2])
def test_a_sweep_agrees_with_the_primal(kind, columns):
    radii, demand = [0.03, 0.7, 3, 30], DEMAND[:, :columns]
    result = rp.solve(NEWSVENDOR, demand, kind(radii))
    for x, value, radius in zip(
        get(result, "x"), get(result, "worst_case_cost"), radii, strict=True
    ):
        assert value == pytest.approx(primal(kind, newsvendor_cost(x, demand), radius), rel=1e-5)


@pytest.mark.parametrize("columns", [1, 2])
def test_a_box_is_as_bad_as_its_corners(columns):
    corners, demand = (
        np.array(list(itertools.product([0, 90], repeat=columns))),
        DEMAND[:, :columns],
    )
    for support in (rp.Box(0, 90), corners):
        result = rp.solve(NEWSVENDOR, demand, TotalVariation(0.12, support))
        costs = newsvendor_cost(get(result, "x"), np.vstack([demand, corners]))
        expected = primal(TotalVariation, costs, 0.12)
        assert get(result, "worst_case_cost") == pytest.approx(expected, rel=1e-5)
    with pytest.raises(rp.SettingError, match="finite support"):
        rp.solve(NEWSVENDOR, demand, TotalVariation(0.1, rp.Box(0, None)))


@pytest.mark.parametrize("kind", [ChiSquared, TotalVariation])
def test_the_default_radius_covers_more_than_the_nominal_cost(kind):
    result = rp.solve(NEWSVENDOR, DEMAND, kind())
    assert get(result, "radius") > 0
    assert get(result, "worst_case_cost") > get(result, "nominal_cost")
