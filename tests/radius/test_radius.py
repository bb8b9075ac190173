import numpy as np
import pytest
from helpers import DEMAND, NEWSVENDOR, contaminated, gaussian_cost, get, newsvendor_cost, quiet
from zoo import gaussian, normal

import robas_ppl as rp
from robas_ppl.core.bootstrap import dirichlet_quantile
from robas_ppl.core.data import Axis
from robas_ppl.core.scenarios import Scenarios, uniform
from robas_ppl.radius.base import Evidence
from robas_ppl.radius.guarantee import theorem_constant

ROBUST = rp.robust_decision(gaussian, cost=NEWSVENDOR)
SETS = [rp.MMD, rp.KL, rp.Wasserstein, lambda radius: rp.Sinkhorn(radius, scale=1, epsilon=0.1)]


def bootstrapped(costs, level):
    weights = np.random.default_rng(0).dirichlet(np.ones(len(costs)), 40_000)
    return np.quantile(weights @ costs, level)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.95])
def test_the_dirichlet_quantile_against_simulation(level):
    for costs in (DEMAND[:20], -DEMAND[:8]):
        found = dirichlet_quantile(costs, np.ones(len(costs)), level)
        assert found == pytest.approx(bootstrapped(costs, level), rel=0.03)


@pytest.mark.parametrize("kind", SETS)
def test_credible_just_reaches_the_data_quantile(kind):
    result = rp.solve(NEWSVENDOR, DEMAND[:40], kind(rp.Credible(0.8)))
    target = bootstrapped(newsvendor_cost(get(result, "x"), DEMAND[:40]), 0.8)
    assert get(result, "worst_case_cost") == pytest.approx(target, rel=0.01)


def test_credible_reaches_the_posterior_quantile():
    mu = np.random.default_rng(0).normal(25, 4, 200)
    with quiet():
        result = ROBUST.using(posterior=rp.Trace({"mu": mu})).fit(np.linspace(24, 30, 20)).decide()
    noise = np.random.default_rng(1).normal(0, 5, 20_000)
    target = np.quantile([newsvendor_cost(get(result, "x"), m + noise).mean() for m in mu], 0.9)
    assert get(result, "worst_case_cost") == pytest.approx(target, rel=0.04)


class NoRows(Evidence):
    """Evidence with no data rows like the outcome, as for a forecast."""

    def __init__(self, ball, points, by_draw):
        columns = Axis("column", 1, None)
        scenarios = Scenarios(points, uniform(len(points)), columns, by_draw=by_draw)
        self.programs = [ball._program(scenarios, NEWSVENDOR._bind(columns, points))]

    def sample(self, case):
        return None

    def held_out(self, splits, offsets):
        raise NotImplementedError


@pytest.mark.parametrize("ball", [rp.KL(), rp.MMD()])
def test_without_comparable_rows_credible_reaches_the_posterior_quantile_alone(ball):
    rng = np.random.default_rng(0)
    by_draw = rng.normal(25, 4, (30, 1, 1)) + rng.normal(0, 5, (20, 1))
    [[choice]] = rp.Credible(0.8)._choose(NoRows(ball, by_draw.reshape(-1, 1), by_draw))
    means = [newsvendor_cost(choice.solution.x, draw).mean() for draw in by_draw]
    margin = choice.solution.worst.value - np.mean(means)
    assert 1 <= margin / (np.quantile(means, 0.8) - np.mean(means)) <= 1.021
    assert not choice.notes


@pytest.mark.parametrize("rule", [rp.Credible(), rp.Guarantee()])
def test_a_rule_with_nothing_to_go_on_asks_for_a_number(rule):
    with pytest.raises(rp.SettingError, match="radius as a number"):
        rule._choose(NoRows(rp.KL(), DEMAND[:20, None], None))


@pytest.mark.parametrize(("level", "least", "most"), [(0.6, 0.48, 0.68), (0.9, 0.82, 0.95)])
def test_credible_covers_the_true_cost_as_often_as_its_level(level, least, most):
    """The limits are about 2.5 standard errors around a little under the level: the decision is
    fitted to the rows that judge it, which flatters it."""
    covered = []
    for samples in np.random.default_rng(0).normal(25, 5, (150, 200)):
        result = rp.solve(NEWSVENDOR, samples, rp.KL(rp.Credible(level)))
        covered.append(get(result, "worst_case_cost") >= gaussian_cost(get(result, "x")))
    assert least <= np.mean(covered) <= most, np.mean(covered)


def test_real_outliers_raise_the_order_and_widen_the_support():
    y = contaminated()
    fit = ROBUST.fit(y)
    errors = fit.decide()
    real = fit.decide(ambiguity=rp.MMD(rp.Credible(outliers="real")))
    assert get(real, "support_upper", "diagnostics") >= y.max()
    assert get(real, "x") > get(errors, "x") + 2
    assert get(real, "worst_case_cost") > newsvendor_cost(get(real, "x"), y).mean()


def test_a_bound_that_no_radius_reaches_is_explained():
    with pytest.warns(rp.RobasWarning, match="No radius"):
        fit = ROBUST.using(posterior=rp.Trace({"mu": np.full(9, 25.0)})).fit(contaminated())
        fit.decide(ambiguity=rp.KL(rp.Credible(outliers="real")))


@pytest.mark.parametrize("kind", SETS)
def test_cross_validation_picks_the_least_held_out_cost(kind):
    samples, split = np.r_[DEMAND[:30], 1.5 * DEMAND[30:60]], [(range(30), range(30, 60))]
    with quiet():
        chosen = get(rp.solve(NEWSVENDOR, samples, kind(rp.CrossValidated(split))), "radius")
        orders = get(
            rp.solve(NEWSVENDOR, samples[:30], kind(chosen * np.array([1, 1 / 3, 3]))), "x"
        )
    costs = [newsvendor_cost(x, samples[30:]).mean() for x in orders]
    assert costs[0] <= min(costs) * (1 + 1e-3)


def test_cross_validation_refits_a_posterior_and_refuses_a_trace():
    ball = rp.MMD(rp.CrossValidated(2))
    with quiet():
        result = ROBUST.fit(contaminated()[:16]).decide(ambiguity=ball)
    assert 26 < get(result, "x") < 32
    with pytest.raises(rp.SettingError, match=r"leak data.*NUTS"):
        ROBUST.using(posterior=rp.Trace({"mu": np.ones(9)}), ambiguity=ball)


def test_the_constants_of_theorem_3_6():
    found = [theorem_constant(rows, 0, 0.05) for rows in (20, 100, 1000)]
    assert found == pytest.approx([2.14, 0.97, 0.31], abs=0.006)


def test_guarantee():
    y = np.random.default_rng(0).normal(25, 5, 1000)
    fit = ROBUST.fit(y)
    result = fit.decide(ambiguity=rp.MMD(rp.Guarantee()))
    misfit = get(result, "misfit", "diagnostics")
    assert get(result, "radius") == pytest.approx(0.308 + misfit, abs=0.01)
    result = fit.decide(ambiguity=rp.MMD(rp.Guarantee(contamination=0.1)))
    assert get(result, "radius") == pytest.approx(0.4 + 2 * 0.308, abs=0.005)
    with pytest.warns(rp.RobasWarning, match="vacuous"):
        ROBUST.fit(y[:20]).decide(ambiguity=rp.MMD(rp.Guarantee()))
    with pytest.raises(rp.SettingError, match="NPLMMD"):
        ROBUST.using(ambiguity=rp.KL(rp.Guarantee()))


@pytest.mark.parametrize("peak", [300, -200])
def test_guarantee_bounds_the_true_cost_where_the_model_misses_a_mode(peak):
    rng = np.random.default_rng(0)
    y, future = (rng.normal(np.where(rng.random(n) < 0.3, peak, 25), 5) for n in (1000, 100_000))
    with quiet():
        result = ROBUST.fit(y).decide(ambiguity=rp.MMD(rp.Guarantee()))
    assert get(result, "support_lower", "diagnostics") <= y.min()
    assert get(result, "support_upper", "diagnostics") >= y.max()
    assert get(result, "worst_case_cost") >= newsvendor_cost(get(result, "x"), future).mean()


@pytest.mark.long
def test_the_misfit_p_value_is_calibrated_and_has_power():
    def p_value(model, y):
        robust = rp.robust_decision(model, cost=NEWSVENDOR, posterior=rp.NPLMMD(draws=40))
        with quiet():
            return get(robust.fit(y).to_arviz(), "misfit_p_value", "diagnostics")

    rng = np.random.default_rng(0)
    clean = np.array([p_value(normal, rng.normal(25, 5, 20)) for _ in range(60)])
    assert (clean < 0.05).sum() <= 8
    assert 0.35 < clean.mean() < 0.65
    assert all(p_value(gaussian, rng.normal(np.repeat([10, 60], 10), 5)) < 0.05 for _ in range(5))
