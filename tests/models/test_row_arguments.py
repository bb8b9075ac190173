"""Whatever has one value per row is a covariate, in the kind of column that the model expects."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from helpers import at_known, get, quiet
from scipy import stats

import robas_ppl as rp

Z = stats.norm.ppf(0.75)
RNG = np.random.default_rng(3)
HOURS, NOISE = np.full(13, 8.0), RNG.normal(size=13)


def orders(fit, **query):
    with quiet():
        return get(fit.decide(**query), "x").ravel()


def calls(hours, y):
    rate = numpyro.sample("rate", dist.Normal(0, 50))
    numpyro.sample("y", dist.Normal(rate * hours, 1), obs=y)


def calls_pm(hours, y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("rate", 0, 50) * pm.Data("hours", hours), 1, observed=y)
    return model


@pytest.mark.parametrize("language", ["numpyro", "pymc", "existing"])
def test_an_exposure_that_was_constant_counts_in_new_rows(language):
    data = {"hours": HOURS, "y": 40 + NOISE}
    model = {"numpyro": calls, "pymc": calls_pm, "existing": calls_pm(**data)}[language]
    fit = at_known(model, rate=5).fit(**({} if language == "existing" else data))
    shifts = pd.DataFrame({"hours": np.arange(1.0, 14), "team": "a"})
    assert orders(fit, given=shifts) == pytest.approx(5 * shifts["hours"] + Z, abs=0.1)
    assert orders(fit, given=shifts[:2], joint=True) == pytest.approx([5 + Z, 10 + Z], abs=0.15)
    assert orders(fit) == pytest.approx([40 + Z], abs=0.1)


def test_the_bound_is_that_of_each_new_row():
    fit = at_known(calls, rate=5).fit(HOURS, 40 + NOISE)
    with quiet():
        bounds = get(fit.decide(given={"hours": [8.0, 80.0]}), "cost_bound")
    assert bounds[1] == pytest.approx(bounds[0], rel=0.15)


def test_a_constant_that_is_left_out_keeps_its_value():
    def model(hours, staff, y):
        calls(hours * staff, np.e * np.log(y))

    staff = np.arange(1.0, 14) % 3 + 1
    fit = at_known(model, rate=0.5).fit(HOURS, staff, np.exp((4 * staff + NOISE) / np.e))
    assert orders(fit, given={"staff": [2.0]}) == pytest.approx([8 + Z], abs=0.1)
    assert orders(fit, given={"staff": [2.0], "hours": [3.0]}) == pytest.approx([3 + Z], abs=0.1)
    assert orders(fit, given={"staff": [2.0, 3], "hours": 2}) == pytest.approx(
        [2 + Z, 3 + Z], abs=0.15
    )


def test_a_covariate_that_varied_to_no_effect():
    def model(on_offer, discount, y):
        calls(8 + on_offer * discount, y)

    fit = at_known(model, rate=5).fit(np.zeros(13), np.arange(13.0), 40 + NOISE)
    offer = {"on_offer": [1.0, 0.0], "discount": [2.0, 2.0]}
    assert orders(fit, given=offer) == pytest.approx([50 + Z, 40 + Z], abs=0.1)
    with pytest.raises(rp.DataError, match=r"lacks, among \['discount'\]"):
        fit.decide(given={"on_offer": [1.0]})


def test_a_constant_that_the_model_scales_by_its_mean_is_refused_at_new_rows():
    fit = at_known(lambda hours, y: calls(hours / hours.mean(), y), rate=40).fit(HOURS, 40 + NOISE)
    with pytest.raises(rp.ModelError, match="centred or scaled"):
        fit.decide(given={"hours": [4.0]})


@pytest.mark.parametrize(
    ("column", "code"),
    [
        (pd.Categorical([30, 10] * 6), lambda x: x.cat.codes),
        (pd.to_datetime(["2031-03-04", "2031-03-03"] * 6), lambda x: x.dt.day_of_week),
        ([1, 0] * 6, lambda x: x.to_numpy()),
    ],
    ids=["category", "date", "number"],
)
def test_a_column_keeps_its_methods_beside_an_outcome_that_is_a_series(column, code):
    def model(kind, y):
        level = numpyro.sample("level", dist.Normal(0, 99).expand([2]))
        numpyro.sample("y", dist.Normal(level[np.asarray(code(kind))], 1), obs=y)

    rows = pd.DataFrame({"kind": column, "y": np.tile([70, 20], 6) + NOISE[:12]})
    fit = at_known(model, level=[20, 70]).fit(rows["kind"], rows["y"])
    assert orders(fit, given=rows[["kind"]][:2]) == pytest.approx([70 + Z, 20 + Z], abs=0.1)


@pytest.mark.long
def test_a_covariate_that_the_model_imputes():
    def model(age, y):
        gaps = np.flatnonzero(np.isnan(age))
        guessed = numpyro.sample("guessed", dist.Normal(0, 3).expand([len(gaps)]).mask(False))
        whole = jnp.asarray(age).at[gaps].set(guessed)
        numpyro.sample("age", dist.Normal(numpyro.sample("mean", dist.Normal(0, 5)), 1), obs=whole)
        numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal(0, 9)) * whole, 1), obs=y)

    rng = np.random.default_rng(1)
    age = rng.normal(4, 1, 32)
    y = rng.normal(6 * age)
    age[[0, 17]] = np.nan
    robust = rp.robust_decision(model, cost=rp.Newsvendor(1, 1), progress=False)
    with pytest.raises(rp.ModelError, match=r"Set outcome= to one of .*'age', 'y'"):
        robust.fit(age, y)
    fit = robust.using(outcome="y").fit(age, y)
    assert orders(fit, given={"age": [3.0, 5.0]}) == pytest.approx([18, 30], abs=0.7)
    assert orders(fit, given="observed")[1:4] == pytest.approx(6 * age[1:4], abs=0.8)


@pytest.mark.long
@pytest.mark.parametrize("dims", ["week", None])
def test_an_existing_model_with_a_walk_takes_future_values_of_its_regressor(dims):
    walk, rain = 30 + np.cumsum(NOISE), np.sin(np.arange(13.0))
    with pm.Model(coords={"week": pd.date_range("2031", periods=13, freq="W")}) as model:
        wet = pm.Data("rain", rain, dims=dims)
        size = {"dims": dims} if dims else {"steps": wet.shape[0] - 1}
        level = pm.GaussianRandomWalk("level", 0, 2, init_dist=pm.Normal.dist(30, 9), **size)
        pm.Normal("y", level + pm.Normal("b", 0, 9) * wet, 1, observed=walk - 4 * rain, dims=dims)
    fit = at_known(model, level=walk, b=-4).fit()
    exact = walk[-1] - 4 * np.array([1, -1]) + Z * np.sqrt([5, 9])
    assert orders(fit, given={"rain": [1.0, -1.0]}) == pytest.approx(exact, abs=0.3)
    with pytest.raises(rp.DataError, match=r"lacks, among \['rain'\]"):
        fit.decide()
    if dims:
        named = {"rain": [1.0, -1.0], "week": ["next", "last"]}
        assert orders(fit, given=named) == pytest.approx(exact, abs=0.3)
        with pytest.raises(rp.DataError, match="Give only the new rows"):
            fit.decide(given={"rain": np.r_[rain, 1, -1], "week": 15})


@pytest.mark.parametrize(
    "prior, scale_of",
    [
        (dist.LogNormal(0.0, 10.0), lambda drawn: drawn),
        (dist.HalfNormal(1e10), lambda drawn: drawn),
        (dist.Normal(25.0, 30.0), jnp.exp),
    ],
)
def test_a_covariate_is_found_however_wide_the_prior_of_the_noise(prior, scale_of):
    def model(x, y):
        slope = numpyro.sample("slope", dist.Normal(0, 10))
        noise = scale_of(numpyro.sample("noise", prior))
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", dist.Normal(slope * x, noise), obs=y)

    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    trace = rp.Trace({"slope": np.full(8, 4.0), "noise": np.full(8, 1.0)})
    robust = rp.robust_decision(model, cost=rp.Newsvendor(1, 1), posterior=trace, calibrate=True)
    fit = robust.fit(x, 4 * x + rng.normal(0, scale_of(1.0), 200))
    made = fit.predict(given={"x": np.full(200, 2.0)})
    assert float(made.std()) == pytest.approx(float(scale_of(1.0)), rel=0.2)
    assert "x" in fit.to_arviz()["constant_data"]
