"""`subject_to`, against closed forms, directly written programs and finite differences."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from helpers import get
from scipy import optimize, special, stats

import robas_ppl as rp
from robas_ppl.costs.limits import FillRate, Limit, ServiceLevel

NORMAL = stats.norm(100, 20).ppf((np.arange(2000) + 0.5) / 2000)
FEW = stats.norm(100, 20).ppf((np.arange(60) + 0.5) / 60)
PAIR = pd.DataFrame(np.random.default_rng(0).gamma(9, [5, 10], (150, 2)), columns=["roll", "loaf"])
RETURNS = np.random.default_rng(1).normal([0.02, 0.05, 0.09], [0.01, 0.05, 0.12], (80, 3))
EVEN = rp.Newsvendor(1, 1)


def figure(result, name):
    return result["limits"][name].values


def kl_nominal_level(p, radius):
    """The nominal chance whose worst case in the ball is `p`."""
    return optimize.brentq(lambda q: special.rel_entr([p, 1 - p], [q, 1 - q]).sum() - radius, p, 1)


def kl_bound(values, radius):
    """The dual of the worst mean in a KL ball, and its constraints."""
    count, level, temperature = values.size, cp.Variable(), cp.Variable(nonneg=True)
    mass, above = cp.Variable(count), cp.Variable(count)
    cone = cp.ExpCone(above - level, temperature * np.ones(count), mass)
    return level + radius * temperature, [values <= above, cone, cp.mean(mass) <= temperature]


def test_a_service_level_is_the_adjusted_quantile_at_each_radius_of_a_sweep():
    result = rp.solve(EVEN, NORMAL, rp.KL([0, 0.05, 0.01]), subject_to=[ServiceLevel(0.9)])
    levels = [0.9, kl_nominal_level(0.9, 0.05), kl_nominal_level(0.9, 0.01)]
    assert get(result, "x") == pytest.approx(np.quantile(NORMAL, levels, method="inverted_cdf"))
    assert figure(result, "nominal")[:, 0] == pytest.approx(levels, abs=5e-4)
    assert figure(result, "slack") == pytest.approx(np.full((3, 1), 5e-4), abs=5.1e-4)
    # The cost's slope is `2p - 1`, and the quantile's is one over the density.
    price = 0.8 * 20 / stats.norm.pdf(stats.norm.ppf(0.9))
    assert figure(result, "shadow_price")[0, 0] == pytest.approx(price, rel=0.03)
    assert get(result, "price_of_robustness")[0] == 0


def test_a_nominal_fill_rate_follows_the_normal_loss_function():
    z = optimize.brentq(lambda z: 20 * (stats.norm.pdf(z) - z * stats.norm.sf(z)) - 2, 0, 5)
    result = rp.solve(rp.Newsvendor(1, 0), NORMAL, rp.Nominal(), subject_to=[FillRate(0.98)])
    assert get(result, "x") == pytest.approx(100 + 20 * z, abs=0.05)
    price = stats.norm.cdf(z) * 100 / stats.norm.sf(z)
    assert figure(result, "shadow_price") == pytest.approx([price], rel=0.01)


def test_fill_rates_under_a_budget_match_the_direct_program_and_finite_differences():
    cost = rp.Newsvendor(1, 4, constraints=lambda x: [x[0] + x[1] <= 150])

    def solved(roll):
        levels = {"loaf": 0.5, "roll": roll}
        return rp.solve(cost, PAIR, rp.KL(0.03), subject_to=[FillRate(levels)])

    x, demand = cp.Variable(2), PAIR.to_numpy()
    gaps = [x[j] - demand[:, j] for j in range(2)]
    objective, rules = kl_bound(sum(cp.maximum(gap, -4 * gap) for gap in gaps), 0.03)
    for j, p in enumerate([0.97, 0.5]):
        bound, more = kl_bound(cp.pos(-gaps[j]) - (1 - p) * demand[:, j], 0.03)
        rules += [*more, bound <= 0]
    best = cp.Problem(cp.Minimize(objective), [*rules, cp.sum(x) <= 150]).solve("CLARABEL")
    result = solved(0.97)
    assert get(result, "x") == pytest.approx(x.value, rel=1e-4)
    assert get(result, "worst_case_cost") == pytest.approx(best, rel=1e-5)
    limits = result["limits"]
    assert limits["slack"].sel(limit="FillRate[roll]") == pytest.approx(0, abs=1e-6)
    assert limits["slack"].sel(limit="FillRate[loaf]") > 0.1
    slope = (get(solved(0.9701), "worst_case_cost") - best) / 1e-4
    assert figure(result, "shadow_price") == pytest.approx([slope, 0], rel=0.02)


@pytest.mark.parametrize("power", [1, 2])
def test_a_wasserstein_service_level_matches_the_transport_program(power):
    ball = rp.Wasserstein(0.5, power=power)
    order = get(rp.solve(EVEN, FEW, ball, subject_to=[ServiceLevel(0.9)]), "x")
    costs = np.maximum(order - FEW, 0)[None] ** power
    moved = optimize.linprog(-np.ones(60), costs, [0.5], bounds=(0, 1 / 60))
    assert -moved.fun == pytest.approx(0.1, abs=1e-5)


def test_a_wasserstein_fill_rate_loses_the_radius_to_the_tail():
    result = rp.solve(EVEN, FEW, rp.Wasserstein(1.0), subject_to=[FillRate(0.97)])
    short = np.maximum(FEW - get(result, "x"), 0).mean()
    assert 1 - (short + 1) / (FEW.mean() + 1) == pytest.approx(0.97, abs=1e-6)
    with pytest.raises(rp.InfeasibleError, match=r"best level .* 0\.952\."):
        rp.solve(EVEN, FEW, rp.Wasserstein(5.0), subject_to=[FillRate(0.97)])  # 100 / 105


@pytest.mark.parametrize("kind", [ServiceLevel, FillRate])
def test_an_mmd_limit_matches_the_primal_on_a_fine_grid(kind):
    ball = rp.MMD(0.02, lengthscale=20.0, support=rp.Box(20, 220))
    p = 0.8 if kind is ServiceLevel else 0.96
    result = rp.solve(EVEN, FEW, ball, subject_to=[kind(p)])
    order = get(result, "x")
    grid = np.r_[FEW, np.linspace(20, 220, 201), order + 1e-9]
    sizes, vectors = np.linalg.eigh(np.exp(-0.5 * (np.subtract.outer(grid, grid) / 20) ** 2))
    features = (vectors[:, -30:] * np.sqrt(sizes[-30:].clip(0))).T
    q, centre = cp.Variable(len(grid), nonneg=True), np.pad(np.full(60, 1 / 60), (0, 202))
    shortfall = (np.maximum(grid - order, 0) - (1 - p) * grid) / 100
    excess = (grid > order) - (1 - p) if kind is ServiceLevel else shortfall
    inside = [cp.sum(q) == 1, cp.norm(features @ (q - centre)) <= 0.02]
    assert cp.Problem(cp.Maximize(excess @ q), inside).solve("CLARABEL") == pytest.approx(
        0, abs=5e-4
    )


def test_a_sinkhorn_limit_ignores_epsilon_and_is_called_approximate():
    result = rp.solve(EVEN, FEW[2::6], rp.Sinkhorn(30.0, 4.0, 10.0), subject_to=[ServiceLevel(0.8)])
    # Its distributions are among those of the Wasserstein ball, and nearly fill it.
    outer = rp.solve(EVEN, FEW[2::6], rp.Wasserstein(30.0, 2, 2), subject_to=[ServiceLevel(0.8)])
    assert get(result, "x") == pytest.approx(get(outer, "x"), rel=2e-3)
    assert figure(result, "accuracy") == ["approximate"]


def test_whole_units_under_total_are_the_least_that_meet_the_limit():
    demand = np.random.default_rng(2).poisson(4, (400, 3))
    cost = rp.Total(rp.Newsvendor(1, 1, integer=True))
    result = rp.solve(cost, demand, rp.Nominal(), subject_to=[FillRate(0.97), ServiceLevel(0.7)])
    total = demand.sum(axis=1)
    rates = [np.minimum(total, x).mean() / total.mean() for x in range(30)]
    order = np.argmax(np.array(rates) >= 0.97)
    assert get(result, "x") == order
    assert figure(result, "worst_case") == pytest.approx([rates[order], (total <= order).mean()])
    assert figure(result, "shadow_price")[1] == 0


def cvar_program(radius):
    x, threshold = cp.Variable(3, nonneg=True), cp.Variable()
    tail = threshold + cp.pos(-RETURNS @ x - threshold) / 0.2
    if radius == 0:
        return x, cp.mean(-RETURNS @ x), cp.mean(tail), [cp.sum(x) == 1]
    (mean, first), (risk, second) = kl_bound(-RETURNS @ x, radius), kl_bound(tail, radius)
    return x, mean, risk, [*first, *second, cp.sum(x) == 1]


@pytest.mark.parametrize("radius", [0, 0.02])
def test_a_cvar_limit_matches_the_direct_program_and_its_dual(radius):
    x, mean, risk, rules = cvar_program(radius)
    ceiling = risk <= 0.02
    best = cp.Problem(cp.Minimize(mean), [*rules, ceiling]).solve("CLARABEL")
    limit = Limit(rp.CVaR(rp.Portfolio(), 0.8), 0.02)
    result = rp.solve(rp.Portfolio(), RETURNS, rp.KL(radius), subject_to=[limit])
    assert get(result, "worst_case_cost") == pytest.approx(best, rel=1e-5)
    assert get(result, "x") == pytest.approx(x.value, abs=2e-3)
    assert figure(result, "slack") == pytest.approx([0], abs=1e-7)
    assert figure(result, "shadow_price") == pytest.approx([ceiling.dual_value], rel=0.02)


def test_a_limit_that_cannot_be_met_gives_the_best_level():
    _, _, risk, rules = cvar_program(0.02)
    best = cp.Problem(cp.Minimize(risk), rules).solve("CLARABEL")
    limit = Limit(rp.CVaR(rp.Portfolio(), 0.8), -0.05)
    with pytest.raises(rp.InfeasibleError, match="best level is") as raised:
        rp.solve(rp.CVaR(rp.Portfolio(), 0.5), RETURNS, rp.KL(0.02), subject_to=[limit])
    said = str(raised.value).split("best level is ")[1].split(". ")[0]
    assert float(said) == pytest.approx(best, rel=1e-4)


def test_a_wasserstein_cvar_limit_matches_the_regularised_program():
    x, mean, risk, rules = cvar_program(0)
    # Transport adds the radius times the steepest slope, which in the tail is five times as steep.
    mean, risk = mean + 0.01 * cp.max(x), risk + 0.05 * cp.max(x)
    best = cp.Problem(cp.Minimize(mean), [*rules, risk <= 0.04]).solve("CLARABEL")
    least = cp.Problem(cp.Minimize(risk), rules).solve("CLARABEL")

    def solved(at_most):
        limit = Limit(rp.CVaR(rp.Portfolio(), 0.8), at_most)
        return rp.solve(rp.Portfolio(), RETURNS, rp.Wasserstein(0.01), subject_to=[limit])

    assert get(solved(0.04), "worst_case_cost") == pytest.approx(best, rel=1e-4)
    with pytest.raises(rp.InfeasibleError, match=f"best level is {str(least)[:6]}"):
        solved(least - 0.01)


def test_a_service_level_that_cannot_be_met_gives_the_best_level():
    cost = rp.Newsvendor(1, 1, constraints=lambda x: [x <= 120])
    with pytest.raises(rp.InfeasibleError, match=rf"reach is {stats.norm.cdf(1):.3f}\."):
        rp.solve(cost, NORMAL, rp.Nominal(), subject_to=[ServiceLevel(0.95)])


@pytest.mark.parametrize("integer", [False, True])
def test_a_limit_may_be_all_that_bounds_the_cost(integer):
    most = rp.ConvexCost(lambda x, xi: -x[0] + 0 * xi[:, 0], 1, integer=integer)
    waste = Limit(rp.Newsvendor(1, 0), 6.0)
    result = rp.solve(most, FEW, rp.Wasserstein(1.0), subject_to=[waste])
    order = optimize.brentq(lambda x: np.maximum(x - FEW, 0).mean() + 1 - 6, 0, 200)
    assert get(result, "x") == pytest.approx(np.floor(order) if integer else order, rel=1e-5)


def test_the_default_radius_protects_a_limit_when_the_cost_asks_for_none():
    result = rp.solve(rp.Newsvendor(1, 0), NORMAL, rows=50, subject_to=[ServiceLevel(0.9)])
    radius = get(result, "radius")
    # Empirical likelihood's radius for 90% confidence, less a little for the tail's skew.
    assert radius == pytest.approx(stats.norm.ppf(0.9) ** 2 / 100, rel=0.3)
    assert figure(result, "nominal") == pytest.approx([kl_nominal_level(0.9, radius)], abs=5e-4)
    assert result["decision"].attrs["radius_rule"].endswith("raised for the limits")


@pytest.mark.parametrize(
    ("cost", "limits", "message"),
    [
        (EVEN, lambda: [ServiceLevel(95)], "below 1"),
        (EVEN, lambda: [lambda x: x <= 1], "list of ServiceLevel"),
        (EVEN, lambda: [FillRate([0.9, 0.9, 0.9])], "3 values"),
        (rp.Portfolio(), lambda: [FillRate(0.9)], "an order for each"),
        (rp.Total(EVEN), lambda: [Limit(EVEN, 3)], "same shape"),
        (EVEN, lambda: [Limit(rp.Newsvendor(1, 1, constraints=list), 3)], "have constraints"),
        (rp.KMeans(2), lambda: [FillRate(0.9)], "convex cost"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(cost, limits, message):
    with pytest.raises(rp.SettingError, match=message):
        rp.solve(cost, PAIR, rp.Nominal(), subject_to=limits())


@pytest.mark.parametrize("support", [None, rp.Box(0, 300)])
def test_total_variation_takes_its_radius_off_a_service_level(support):
    ball = rp.TotalVariation(0.05, support)
    result = rp.solve(EVEN, NORMAL, ball, subject_to=[ServiceLevel(0.9)])
    assert get(result, "x") == pytest.approx(stats.norm(100, 20).ppf(0.95), abs=0.1)


def test_total_variation_on_a_box_can_always_reach_past_the_order():
    ball = rp.TotalVariation(0.2, rp.Box(0, 300))
    with pytest.warns(rp.RobasWarning):
        result = rp.solve(EVEN, FEW, ball, subject_to=[ServiceLevel(0.9)])
    assert get(result, "x") == pytest.approx(300, abs=1e-3)


def test_a_chi_squared_service_level_is_a_chance_plus_its_deviation():
    short = optimize.brentq(lambda q: q + np.sqrt(0.04 * q * (1 - q)) - 0.1, 0, 0.1)
    result = rp.solve(EVEN, NORMAL, rp.ChiSquared(0.04), subject_to=[ServiceLevel(0.9)])
    assert get(result, "x") == pytest.approx(stats.norm(100, 20).isf(short), abs=0.1)


def test_recourse_under_a_service_level_is_the_newsvendors_order():
    def second(x, xi):
        return cp.sum(cp.abs(xi - x)), []

    cost = rp.TwoStage(lambda x: 0 * cp.sum(x), second, 1)
    results = [rp.solve(c, FEW, rp.KL(0.02), subject_to=[ServiceLevel(0.8)]) for c in (cost, EVEN)]
    assert get(results[0], "x") == pytest.approx(get(results[1], "x"), rel=1e-5)
