"""`cost_bound`, `cost_if_real` and `simulation_error`, against the costs that they speak of."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, get, newsvendor_cost, quiet
from zoo import normal, regression

import robas_ppl as rp


@pytest.mark.parametrize("level", [0.73, 0.95])
@pytest.mark.parametrize("family", ["normal", "exponential", "lognormal"])
def test_the_bound_covers_the_true_cost_without_being_vacuous(family, level):
    draw = getattr(np.random.default_rng(0), family)
    offset = 10 if family == "normal" else 0
    future, ratios = offset + draw(size=20_000), []
    for y in offset + draw(size=(80, 60)):
        result = rp.solve(rp.Newsvendor(1 - level, level), y, rp.Nominal())
        short = future - get(result, "x")
        ratios.append(
            get(result, "cost_bound") / np.maximum(level * short, (level - 1) * short).mean()
        )
    assert np.mean(np.array(ratios) >= 1) >= 0.83
    assert np.median(ratios) < {0.73: 1.8, 0.95: 2.3}[level]


def test_the_bound_allows_for_a_portfolio_that_overfits():
    """Every portfolio of these assets has a true mean loss of zero."""
    returns = np.random.default_rng(0).normal(0, 1, (40, 40, 25))
    bounds = [get(rp.solve(rp.Portfolio(), rows, rp.Nominal()), "cost_bound") for rows in returns]
    assert np.mean(np.array(bounds) >= 0) >= 0.8


def test_too_few_rows_and_no_posterior_give_no_bound():
    assert np.isnan(get(rp.solve(NEWSVENDOR, [20.0, 30.0], rp.Nominal()), "cost_bound"))


def test_one_discounted_row_that_matters_shows_both_readings():
    y = np.r_[np.random.default_rng(0).normal(25, 5, 59), 400]
    model = rp.robust_decision(normal, cost=NEWSVENDOR)
    result = model.fit(y).decide()
    again = newsvendor_cost(get(result, "x"), y[-1:]).item()
    expected = (59 * get(result, "nominal_cost") + again) / 60
    assert get(result, "cost_if_real") == pytest.approx(expected)
    assert f"cost_if_real {expected:.4g}" in " ".join(repr(rp.summary(result)).split())
    clean = model.fit(np.r_[y[:-1], 25]).decide()
    assert get(clean, "cost_if_real") == pytest.approx(get(clean, "nominal_cost"))
    assert "cost_if_real" not in repr(rp.summary(clean))


def test_a_joint_decision_has_both_readings():
    x = np.linspace(0, 3, 40)
    y = 20 + x + np.random.default_rng(0).normal(size=40) + 400 * (np.arange(40) == 20)
    fit = rp.robust_decision(regression, cost=NEWSVENDOR).fit(x, y)
    result = fit.decide(given={"x": [1.0, 2.0]}, joint=True)
    # One row in forty is 400 too high, at a backorder cost of 8, in each of two columns.
    extra = get(result, "cost_if_real") - get(result, "nominal_cost")
    assert extra == pytest.approx(2 * 8 * 400 / 40, rel=0.25)
    real = rp.KL(rp.Credible(outliers="real"))
    counted = fit.decide(given={"x": [1.0, 2.0]}, joint=True, ambiguity=real)
    assert get(counted, "nominal_cost") > 5 * get(result, "nominal_cost")


@pytest.mark.parametrize("columns", [1, 2])
def test_a_rare_event_costs_the_same_under_every_seed_within_the_stated_error(columns):
    def visits(y):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([columns]).to_event())
        with numpyro.plate("visit", len(y)):
            numpyro.sample("y", dist.Bernoulli(rate).to_event(), obs=y)

    y = np.tile(np.arange(250)[:, None] < 9, columns).astype(int)
    trace = rp.Trace({"rate": np.full((100, columns), 0.036)})
    costs, errors = [], []
    for seed in range(8):
        model = rp.robust_decision(visits, cost=rp.Newsvendor(1, 1), posterior=trace, seed=seed)
        with quiet():
            result = model.fit(y).decide(ambiguity=rp.Nominal())
        costs.append(get(result, "nominal_cost"))
        errors.append(get(result, "simulation_error", "diagnostics"))
    assert costs == pytest.approx([0.036 * columns] * 8, rel=0.06)
    actual = np.sqrt(np.mean((np.array(costs) - 0.036 * columns) ** 2))
    assert 0.4 < actual / np.mean(errors) < 2
