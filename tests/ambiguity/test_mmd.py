import numpy as np
import pytest
from helpers import (
    DEMAND,
    NEWSVENDOR,
    get,
    gram,
    least,
    mmd_worst_case,
    newsvendor_cost,
    newsvendor_in_cvxpy,
)

import robas_ppl as rp
from robas_ppl.core import kernels

EXTRA = np.linspace(0, 150, 50)[:, None]


@pytest.mark.parametrize("cost", [NEWSVENDOR, newsvendor_in_cvxpy(1)], ids=["dense", "cvxpy"])
@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_reference_values(cost, unit):
    ball = rp.MMD([0.01, 0.1], lengthscale=15 * unit, support=EXTRA * unit)
    result = rp.solve(cost, DEMAND[:100] * unit, ball)
    assert get(result, "worst_case_cost") / unit == pytest.approx([101.0496, 167.5444], rel=1e-3)
    assert (get(result, "gap") <= 1e-3 * get(result, "worst_case_cost")).all()


@pytest.mark.parametrize("kernel", kernels.KERNELS)
def test_optimum_of_the_primal(kernel):
    samples, extra = DEMAND[:25, None], EXTRA[::2]
    points = np.vstack([samples, extra])
    best = least(
        lambda x: mmd_worst_case(newsvendor_cost(x, points), points, 25, 15, 0.08, kernel), 0, 120
    )
    for cost in (NEWSVENDOR, newsvendor_in_cvxpy(1)):
        result = rp.solve(cost, samples, rp.MMD(0.08, kernel, 15, extra))
        assert get(result, "worst_case_cost") == pytest.approx(best.fun, rel=1e-3)
        assert get(result, "worst_case_cost") - get(result, "gap") <= best.fun * (1 + 1e-6)


@pytest.mark.parametrize("cost", [NEWSVENDOR, newsvendor_in_cvxpy(3)], ids=["dense", "cvxpy"])
def test_several_products_against_the_primal(cost):
    rng = np.random.default_rng(1)
    samples, extra = rng.gamma(4, 5, (60, 3)), rng.uniform(0, 60, (40, 3))
    points = np.vstack([samples, extra])
    result = rp.solve(cost, samples, rp.MMD(0.1, lengthscale=20, support=extra))
    x, value = get(result, "x"), get(result, "worst_case_cost")
    values = [
        mmd_worst_case(newsvendor_cost(x + step, points), points, 60, 20, 0.1)
        for step in np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    ]
    assert values[0] == pytest.approx(value, rel=1e-3)
    assert min(values) >= value * (1 - 1e-3)


def test_box_support_holds_on_a_fine_grid():
    samples = np.random.default_rng(2).uniform(10, 30, (15, 2))
    result = rp.solve(NEWSVENDOR, samples, rp.MMD(0.1, lengthscale=12, support=rp.Box(0, 40)))
    grid = np.stack(np.meshgrid(*[np.linspace(0, 40, 21)] * 2), -1).reshape(-1, 2)
    points = np.vstack([samples, grid])
    truth = mmd_worst_case(newsvendor_cost(get(result, "x"), points), points, 15, 12, 0.1)
    assert get(result, "worst_case_cost") == pytest.approx(truth, rel=4e-3)


def test_default_support_is_the_range_and_is_reported():
    result = rp.solve(NEWSVENDOR, DEMAND, rp.MMD(2.0))
    assert get(result, "support_lower", "diagnostics") == DEMAND.min()
    assert get(result, "support_upper", "diagnostics") == DEMAND.max()
    # Beyond sqrt(2) the ball holds everything, so the order balances the two ends.
    assert get(result, "x") == pytest.approx((3 * DEMAND.min() + 8 * DEMAND.max()) / 11, rel=2e-3)


def test_unbounded_support_is_refused():
    with pytest.raises(rp.SettingError, match="finite support"):
        rp.solve(NEWSVENDOR, DEMAND, rp.MMD(0.1, support=rp.Box(0, None)))
    with pytest.raises(rp.SettingError, match="outside support"):
        rp.solve(NEWSVENDOR, DEMAND, rp.MMD(0.1, support=rp.Box(0, 10)))


@pytest.mark.parametrize("count", [2, 3, 20, 21])
def test_median_heuristic_includes_the_diagonal(count):
    y = DEMAND[:count, None]
    expected = np.sqrt(np.median((y - y.T) ** 2) / 2)
    assert kernels.median_heuristic(y) == pytest.approx(expected)


def test_tied_data_have_a_positive_lengthscale():
    for y in ([0] * 16 + [1, 1, 2, 5], [7] * 5, [0] * 5):
        assert kernels.median_heuristic(np.array(y, float)[:, None]) > 0


def test_kernel_products_match_the_gram_matrix():
    a, weights = DEMAND.reshape(-1, 2), np.random.default_rng(0).normal(size=450)
    for name in kernels.KERNELS:
        norm = kernels.Kernel(name, np.array([9.0, 14.0])).norm(a, weights)
        assert norm**2 == pytest.approx(weights @ gram(a, a, np.array([9, 14]), name) @ weights)
