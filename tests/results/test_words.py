"""Warnings, summary lines and legends say what is true."""

import re
from pathlib import Path

import arviz as az
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, contaminated, get, newsvendor_cost, quiet
from scipy import stats
from zoo import gaussian, regression

import robas_ppl as rp

DATA = Path(__file__).parents[1] / "data"
AT_25 = rp.Trace({"mu": np.tile([24.9, 25.1], 10)})
LINE = rp.Trace({"a": np.tile([9.9, 10.1], 10), "b": np.full(20, 4.0), "sigma": np.full(20, 2.0)})
# Each cost with the share of CVaR in it, at level 0.8, and the name of its figure.
MEASURES = [
    (NEWSVENDOR, 0, "mean cost"),
    (rp.CVaR(NEWSVENDOR, 0.8), 1, "CVaR"),
    (rp.CVaR(NEWSVENDOR, 0.8, 0.3), 0.3, "blend of mean cost and CVaR"),
]


def quantiles(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


def figure(costs, weight):
    """For a number of costs that five divides."""
    return (1 - weight) * costs.mean() + weight * np.sort(costs)[-len(costs) // 5 :].mean()


def warned(fit, **options):
    with pytest.warns(rp.RobasWarning) as caught:
        result = fit.decide(**options)
    (warning,) = caught
    return result, str(warning.message)


def number_after(words, text):
    return float(re.search(rf"{words} (\d+\.?\d*)", text)[1])


def fitted(y, posterior=AT_25):
    model = rp.robust_decision(gaussian, cost=NEWSVENDOR, ambiguity=rp.Nominal())
    with quiet():
        return model.using(posterior=posterior).fit(y)


def fitted_line(x, residuals):
    model = rp.robust_decision(regression, cost=NEWSVENDOR, ambiguity=rp.Nominal())
    return model.using(posterior=LINE, covariates=["x"]).fit(x, 10 + 4 * x + residuals)


@pytest.mark.parametrize("posterior", [rp.NUTS(50, 50, 1), AT_25], ids=["NUTS", "Trace"])
def test_mcmc_is_not_said_to_discount_rows(posterior):
    result, text = warned(fitted(np.r_[25 + 5 * quantiles(37), 90, 95, 99], posterior))
    name = type(posterior).__name__
    assert rp.summary(result)["rows_discounted"].item() == (
        f"none of 40; 3 flagged as outliers (37, 38, 39), which the {name} posterior does not "
        "discount"
    )
    assert f"The {name} posterior does not discount them" in text


def test_npl_mmd_is_said_to_discount_rows():
    result, text = warned(fitted(contaminated(), rp.NPLMMD(40)), cost=rp.Newsvendor(1, 9))
    assert rp.summary(result)["rows_discounted"].item().startswith("4 of 20 flagged")
    assert "does not discount" not in text


@pytest.mark.parametrize(
    ("file", "start"),
    [("result_format_1.nc", "4 of 20 flagged"), ("result_format_1_nuts.nc", "none of 20; 2 flag")],
)
def test_a_saved_result_says_what_its_posterior_discounted(file, start):
    assert rp.summary(az.from_netcdf(DATA / file))["rows_discounted"].item().startswith(start)


@pytest.mark.parametrize(("cost", "weight", "name"), MEASURES)
def test_both_readings_of_outliers_are_in_the_measure_minimised(cost, weight, name):
    y = np.r_[25 + 5 * quantiles(35), 80, 85, 90, 95, 99]
    result, text = warned(fitted(y), cost=cost)
    costs = newsvendor_cost(get(result, "x"), y)
    errors = number_after(f"expect a {name} of about", text)
    assert errors == pytest.approx(figure(costs[:35], weight), rel=1e-3)
    assert number_after("again, expect", text) == pytest.approx(figure(costs, weight), rel=1e-3)


@pytest.mark.parametrize(("cost", "weight", "name"), MEASURES)
def test_the_model_and_the_rows_are_compared_in_one_measure(cost, weight, name):
    y = 25 + quantiles(100)
    result, text = warned(fitted(y), cost=cost, ambiguity=rp.KL([0.5, 0.1]))
    x = get(result, "x")[0]
    expected = figure(newsvendor_cost(x, 25 + 5 * quantiles(10_000)), weight)
    assert number_after(f"a {name} of about", text) == pytest.approx(expected, rel=0.03)
    observed = figure(newsvendor_cost(x, y), weight)
    assert number_after("it is", text) == pytest.approx(observed, rel=1e-3)
    assert text.endswith("at radius 0.5.")


def test_with_covariates_both_figures_are_at_the_rows_decided():
    fit = fitted_line(np.linspace(0, 5, 30), 0.2 * quantiles(30))
    # Demand at the new row is negative, so its order is 0 and costs far more than the others.
    with pytest.warns(rp.RobasWarning) as caught:
        result = fit.decide(given={"x": [-5.0]})
    (text,) = [str(w.message) for w in caught if "does not match" in str(w.message)]
    points = get(result, "points", "scenarios")[0, :, 0] @ get(result, "weight", "scenarios")[0]
    for words in ("mean cost of about", "it is"):
        assert number_after(words, text) == pytest.approx(-3 * points, rel=0.03)


def test_rows_too_many_to_be_outliers_are_named_as_the_cause():
    _, text = warned(fitted(np.r_[25 + 5 * quantiles(10), 90 + quantiles(20)]))
    assert "20 of 30 rows lie where the model expects few" in text


BUDGET = rp.Newsvendor(3, 8, constraints=lambda x: [cp.sum(x) <= 50])


@pytest.mark.parametrize("cost", [BUDGET, rp.CVaR(BUDGET, 0.8)], ids=["mean", "CVaR"])
def test_a_budget_is_said_to_bind_each_row_alone(cost):
    rng = np.random.default_rng(0)
    fit, new = fitted_line(rng.uniform(0, 5, 30), 2 * quantiles(30)), np.array([2.0, 3.0, 4.0])
    result, text = warned(fit, cost=cost, given={"x": new})
    assert "each of the 3 rows of given alone" in text and get(result, "x").sum() > 60
    assert "joint=True" in text
    assert not fit.decide(cost=cost, given={"x": new[:1]})["decision"].attrs["warnings"]
    assert not fit.decide(given={"x": new})["decision"].attrs["warnings"]
    remedy = rp.solve(cost, rng.normal(10 + 4 * new, 2, (200, 3)), rp.Nominal())
    assert get(remedy, "x").sum() == pytest.approx(50)


def test_a_small_entry_beside_a_huge_one_is_printed():
    table = rp.results.summary.Summary({"x[loan]": [2e6], "x[rate]": [0.04]})
    assert repr(table).split() == ["x[loan]", "2e+06", "x[rate]", "0.04"]


def test_plain_samples_are_not_called_a_predictive():
    panel = rp.plot_decision(rp.solve(NEWSVENDOR, contaminated(), rp.Nominal()))
    labels = panel.get_legend_handles_labels()[1]
    plt.close(panel.figure)
    assert labels == ["samples", "worst case", "decision"]


@pytest.mark.long
def test_a_right_model_with_many_parameters_is_not_said_to_misfit():
    def model(X, y):
        slopes = numpyro.sample("slopes", dist.Normal(0, 10).expand([X.shape[1]]))
        numpyro.sample("y", dist.Normal(X @ slopes, numpyro.sample("s", dist.HalfNormal(3))), obs=y)

    def p_value(seed, noise):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 30))
        robust = rp.robust_decision(
            model, cost=NEWSVENDOR, posterior=rp.NPLMMD(40), covariates=["X"], progress=False
        )
        with quiet():
            fit = robust.fit(X, X.sum(axis=1) + noise(rng))
        return get(fit.to_arviz(), "misfit_p_value", "diagnostics")

    assert min(p_value(seed, lambda rng: rng.normal(0, 0.5, 200)) for seed in (1, 2, 3)) > 0.01
    assert p_value(0, lambda rng: rng.standard_cauchy(200)) < 0.01
