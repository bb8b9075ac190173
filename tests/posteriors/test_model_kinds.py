"""Every kind of model recovers known parameters, and resists outliers better than NUTS."""

from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from helpers import NEWSVENDOR, get, quiet
from scipy import stats
from zoo import KINDS, groups, regression

import robas_ppl as rp
from robas_ppl.posteriors.npl_mmd import on_grid

pytestmark = pytest.mark.long

ROWS = 400
ON_A_GRID = [
    "normal",
    "poisson",
    "negative_binomial",
    "bernoulli",
    "zero_inflated",
    "mixture",
    "truncated",
]


def fit(name, language, corrupt=False, **settings):
    kind = KINDS[name]
    data = kind.simulate(np.random.default_rng(0), ROWS)
    if corrupt:
        data["y"][::10] = kind.outlier
    model, settings = getattr(kind, language), {"posterior": rp.NPLMMD()} | settings
    with quiet():
        return rp.robust_decision(
            model, cost=NEWSVENDOR, covariates=kind.covariates, progress=False, **settings
        ).fit(**data)


def error(result, name):
    """The largest relative error of a posterior median."""
    return max(
        np.abs(
            np.sort(np.median(get(result, key, "posterior"), axis=(0, 1)), axis=None) / value - 1
        ).max()
        for key, value in KINDS[name].truth.items()
    )


@cache
def clean(name, language):
    given = {key: [0, 1] for key in KINDS[name].covariates} or None
    with quiet():
        return fit(name, language).decide(ambiguity=rp.KL(0.01), given=given)


@pytest.mark.parametrize("name", KINDS)
def test_clean_data_in_both_languages(name):
    kind, orders = KINDS[name], []
    estimator = "quadrature" if name in ON_A_GRID else kind.estimator
    for language in ["numpyro"] * bool(kind.numpyro) + ["pymc"]:
        result = clean(name, language)
        assert error(result, name) < kind.tolerance
        assert result["posterior"].attrs["gradient_estimator"] == estimator
        assert get(result, "converged", "sample_stats").mean() >= 0.8
        orders.append(get(result, "x"))
    assert orders[0] == pytest.approx(
        orders[-1], rel=0.03, abs=1 if kind.estimator == "score-function" else 0
    )


@pytest.mark.parametrize("language", ["numpyro", "pymc"])
@pytest.mark.parametrize("name", [name for name in ON_A_GRID if name != "mixture"])
def test_simulation_agrees_with_quadrature(name, language, monkeypatch):
    kind, on_a_grid = KINDS[name], get(clean(name, language), "x")
    monkeypatch.setattr(on_grid, "suits", lambda *_: False)
    result = clean.__wrapped__(name, language)
    assert error(result, name) < kind.tolerance
    assert result["posterior"].attrs["gradient_estimator"] == kind.estimator
    whole = kind.estimator == "score-function"
    assert get(result, "x") == pytest.approx(on_a_grid, rel=0.03, abs=int(whole))


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.outlier])
def test_outliers_move_it_less_than_nuts(name):
    robust = fit(name, "numpyro", corrupt=True).to_arviz()
    bayes = fit(name, "numpyro", corrupt=True, posterior=rp.NUTS(200, 200, 1)).to_arviz()
    assert error(robust, name) < error(bayes, name)
    assert get(robust, "outlier", "diagnostics")[::10].mean() > 0.9


def test_one_decision_per_row_whatever_their_number():
    fitted = fit("regression", "numpyro", ambiguity=rp.Nominal())
    for count in (1, 7, ROWS + 5):
        x = np.linspace(0, 6, count)
        result = fitted.decide(given={"x": x}, scenarios=200)
        assert get(result, "x") == pytest.approx(10 + 4 * x + 2 * 0.6046, abs=0.9)
    with pytest.raises(rp.DataError, match="given="):
        fitted.decide()


def test_a_forgotten_covariate_is_named():
    data = KINDS["regression"].simulate(np.random.default_rng(0), 30)
    with pytest.raises(rp.ModelError, match="Add 'x' to covariates"):
        rp.robust_decision(regression, cost=NEWSVENDOR, posterior=rp.NPLMMD()).fit(**data)
    with pytest.raises(rp.DataError, match=r"given=\{'x'"):
        rp.robust_decision(regression, cost=NEWSVENDOR, progress=False).fit(**data).decide()


def test_lags_work_as_covariates():
    y, rng = [20.0], np.random.default_rng(0)
    for _ in range(ROWS):
        y.append(6 + 0.7 * y[-1] + rng.normal())
    robust = rp.robust_decision(regression, cost=NEWSVENDOR, covariates=["x"])
    result = robust.fit(x=y[:-1], y=y[1:]).decide(given={"x": [23]})
    assert get(result, "x") == pytest.approx(6 + 0.7 * 23 + 0.6, abs=0.5)


def test_unidentified_parameters_are_reported_and_do_no_harm():
    def model(g, y):
        centre = numpyro.sample("centre", dist.Normal(0, 30))
        effect = numpyro.sample("effect", dist.Normal(centre, 30).expand([4]))
        numpyro.sample("y", dist.Normal(effect[g], 2), obs=y)

    data = KINDS["groups"].simulate(np.random.default_rng(0), 90)
    with pytest.warns(rp.RobasWarning, match=r"do not identify centre, effect\[3\]"):
        fitted = rp.robust_decision(
            model, cost=NEWSVENDOR, posterior=rp.NPLMMD(), covariates=["g"]
        ).fit(**data)
    assert get(fitted.decide(given={"g": [2, 0]}), "x") == pytest.approx([41.2, 11.2], abs=1)
    with pytest.warns(rp.RobasWarning, match="rows 1 of given"):
        fitted.decide(given={"g": [0, 3]})


def test_a_group_that_the_model_lacks_is_refused():
    data = KINDS["groups"].simulate(np.random.default_rng(0), ROWS)
    fitted = rp.robust_decision(groups, cost=NEWSVENDOR, covariates=["g"]).fit(**data)
    with pytest.raises(rp.DataError, match="no parameter for"):
        fitted.decide(given={"g": [3]})


def linear(X, y):
    beta = numpyro.sample("beta", dist.Normal(0, 30).expand([X.shape[1]]))
    numpyro.sample("y", dist.Normal(X @ beta, 1), obs=y)


def test_given_columns_are_matched_by_name():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"one": 1, "heat": rng.normal(size=50), "rain": rng.random(50) < 0.5})
    # Quantiles, since one random sample in a hundred is warned of as not Gaussian.
    noise = rng.permutation(stats.norm.ppf((np.arange(50) + 0.5) / 50))
    y = 30 + 5 * X["heat"] - 8 * X["rain"] + noise
    fitted = rp.robust_decision(linear, cost=NEWSVENDOR, covariates=["X"]).fit(X, y)
    week = pd.DataFrame({"rain": [True, False], "one": 1, "heat": [0, 1.0]}, ["Mon", "Tue"])
    orders = fitted.decide(given={"X": week})["decision"]["x"].to_series()
    assert orders.to_dict() == pytest.approx({"Mon": 22.6, "Tue": 35.6}, abs=0.8)
    with pytest.raises(rp.DataError, match="rain"):
        fitted.decide(given={"X": week.drop(columns="rain")})
    with pytest.raises(rp.DataError, match="different orders"):
        rp.robust_decision(linear, cost=NEWSVENDOR, covariates=["X"]).fit(X, y[::-1])


def test_covariates_centred_inside_the_model_are_refused_at_new_rows():
    data = KINDS["regression"].simulate(np.random.default_rng(0), 40)
    robust = rp.robust_decision(
        lambda x, y: regression(x - x.mean(), y), cost=NEWSVENDOR, covariates=["x"]
    )
    with pytest.raises(rp.ModelError, match="centred"):
        robust.fit(**data).decide(given={"x": [9.0]})


@pytest.mark.parametrize("hold", [pm.Data, lambda name, values: values], ids=["pm.Data", "array"])
def test_covariates_of_a_pymc_model_are_found(hold):
    def model(heat, rain, y):
        with pm.Model() as built:
            mean = pm.Normal("a") * hold("heat", heat) + pm.Normal("b") * hold("rain", rain)
            pm.Normal("y", mean, 1, observed=y)
        return built

    trace = rp.Trace({"a": np.ones((1, 4)), "b": np.ones((1, 4))})
    heat, rain, noise = np.random.default_rng(0).normal(size=(3, 20))
    robust = rp.robust_decision(model, cost=NEWSVENDOR, posterior=trace)
    fit = robust.fit(heat, rain, heat + rain + noise)
    result = fit.to_arviz()
    assert set(result["constant_data"].data_vars) == {"heat", "rain"}
    assert "misfit" in result["diagnostics"]
    orders = fit.decide(given={"heat": [0, 1], "rain": [0.5, 1]}, ambiguity=rp.Nominal())
    assert get(orders, "x").ravel() == pytest.approx(stats.norm([0.5, 2]).ppf(8 / 11), abs=0.05)


def test_training_rows_are_judged_where_they_stand():
    """As in an ODE, time must not run back, which it would if they were put after the data."""

    def model(t, y):
        elapsed = np.cumsum(np.sqrt(np.diff(t, prepend=0)))
        numpyro.sample("y", dist.Normal(numpyro.sample("rate", dist.Normal()) * elapsed, 1), obs=y)

    t = np.arange(1.0, 21)
    y = np.random.default_rng(0).normal(2 * t)
    trace = rp.Trace({"rate": np.full((1, 4), 2.0)})
    fitted = rp.robust_decision(model, cost=NEWSVENDOR, posterior=trace).fit(t, y)
    assert get(fitted.decide(given={"t": [24.0]}), "x") == pytest.approx(2 * 22 + 0.6, abs=0.4)


def test_pm_data_keeps_what_the_model_derived_from_the_training_rows():
    def model(x, y, also_constant=False):
        with pm.Model() as built:
            centred = pm.Data("x", x) - x.mean() + (0 * x if also_constant else 0)
            pm.Normal("y", pm.Normal("slope") * centred, 1, observed=y)
        return built

    x = np.linspace(0, 4, 20)
    y = np.random.default_rng(0).normal(3 * (x - 2))
    trace = rp.Trace({"slope": np.full((1, 4), 3.0)})
    robust = rp.robust_decision(model, cost=NEWSVENDOR, posterior=trace, ambiguity=rp.Nominal())
    new = {"x": [5.0, 7.0]}
    assert get(robust.fit(x, y).decide(given=new), "x") == pytest.approx([9.6, 15.6], abs=0.2)
    with pytest.raises(rp.ModelError, match="centred"):
        robust.fit(x, y, True).decide(given=new)
