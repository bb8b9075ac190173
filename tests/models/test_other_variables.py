"""Predictions of other variables than the outcome, of new groups, and of rows in a scan."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import at_known, get, quiet
from numpyro.contrib.control_flow import scan
from scipy import stats

import robas_ppl as rp

Z = stats.norm.ppf(0.75)
Y, ONLINE = np.random.default_rng(2).normal(12, 1, 8), np.array([31.0, 40, 35, 36, 33, 39, 41, 30])


def channels(y, online=None):
    level = numpyro.sample("level", dist.Normal(0, 50))
    shop = numpyro.sample("y", dist.Normal(level, 1), obs=y)
    web = 0 if online is None else numpyro.sample("online", dist.Normal(3 * level, 4), obs=online)
    numpyro.deterministic("takings", 3 * shop + web)


def channels_pm(y, online=None):
    with pm.Model() as model:
        level = pm.Normal("level", 0, 50)
        shop = pm.Normal("y", level, 1, observed=y)
        web = 0 if online is None else pm.Normal("online", 3 * level, 4, observed=online)
        pm.Deterministic("takings", 3 * shop + web)
    return model


@pytest.mark.parametrize("model", [channels, channels_pm])
def test_a_second_observed_site_and_a_sum_of_both_are_drawn_afresh(model):
    fit = at_known(model, 2000, level=12).using(outcome="y").fit(Y, ONLINE)
    for name, mean, deviation in ("online", 36, 4), ("takings", 72, 5):
        made = fit.predict(outcome=name).values[0]
        assert made.mean(axis=0) == pytest.approx(mean, abs=0.4)
        assert np.cov(made.T) == pytest.approx(deviation**2 * np.eye(8), abs=3)


@pytest.mark.parametrize("model", [channels, channels_pm])
def test_the_decorator_takes_a_deterministic_as_its_outcome(model):
    robust = at_known(model, level=12).using(outcome="takings")
    fit = robust.fit(Y)
    for each in fit, pickle.loads(pickle.dumps(fit)):
        result = each.decide(scenarios=4000)
        assert get(result, "x") == pytest.approx(np.full(8, 36 + 3 * Z), abs=0.25)
        assert result["decision"].attrs["outcome"] == each.predict().name == "takings"
    with pytest.raises(rp.SettingError, match="scores decisions on the rows of 'y'"):
        rp.compare(robust, {"y": Y})
    with pytest.raises(rp.ModelError, match=r"\['y', 'online'\].*decide\(outcome="):
        robust.fit(Y, ONLINE)
    with pytest.raises(rp.ModelError, match="not 'taking'"):
        robust.using(outcome="taking").fit(Y)


SITE = np.tile([0, 1], 4)


def sites(site, y, count, term):
    share = numpyro.sample("share", dist.Normal(12, 3).expand([count]))
    numpyro.factor("term", term(share, site, jnp))
    numpyro.sample("y", dist.Normal(share[site], 1), obs=y)


def sites_pm(site, y, count, term):
    with pm.Model() as model:
        share = pm.Normal("share", 12, 3, shape=count)
        pm.Potential("term", term(share, site, pt))
        pm.Normal("y", share[site], 1, observed=y)
    return model


@pytest.mark.parametrize("model", [sites, pytest.param(sites_pm, marks=pytest.mark.long)])
def test_a_potential_that_bears_on_a_new_group_is_named(model):
    def capped(share, site, xp):
        return xp.where(share < 16, 0.0, -np.inf)

    fit = at_known(model, share=[11, 13]).fit(SITE, Y, 2, capped)
    with pytest.warns(rp.RobasWarning, match=r"\['share'\] are drawn .* without \['term'\]"):
        fit.predict(given={"site": [2], "count": 3})
    assert get(fit.decide(given={"site": [1]}), "x") == pytest.approx([13 + Z], abs=0.1)


def test_a_factor_of_the_fitted_rows_says_nothing_of_a_new_group():
    fit = at_known(sites, 2000, share=[11, 13]).fit(
        SITE, Y, 2, lambda s, at, _: -(s[at] ** 2).sum()
    )
    made = fit.predict(given={"site": [2], "count": 3})
    assert (made.mean(), made.std()) == pytest.approx((12, 10**0.5), abs=0.2)


def test_a_factor_on_each_rows_own_effect_is_named():
    def model(y):
        centre = numpyro.sample("centre", dist.Normal(12, 3))
        with numpyro.plate("row", len(y)):
            own = numpyro.sample("own", dist.Normal(centre, 2))
            numpyro.factor("tilt", -own)
            numpyro.sample("y", dist.Normal(own, 1), obs=y)

    with pytest.warns(rp.RobasWarning, match=r"\['own'\] are drawn .* without \['tilt'\]"):
        at_known(model, centre=12).fit(Y).predict()


@pytest.mark.parametrize(
    ("family", "exact"),
    [
        (lambda k, last: dist.StudentT(k, last, 0.1), lambda last: stats.t(6, last, 0.1)),
        (lambda k, last: dist.Beta(k * last, k), lambda last: stats.beta(6 * last, 6)),
        (
            lambda k, last: dist.LogNormal(jnp.log(last), 1 / k),
            lambda last: stats.lognorm(1 / 6, scale=last),
        ),
    ],
    ids=["StudentT", "Beta", "LogNormal"],
)
def test_a_family_made_of_others_draws_each_step_of_a_scan_on_its_own(family, exact):
    def model(y):
        k = numpyro.sample("k", dist.Uniform(2, 30))
        with numpyro.handlers.condition(data={"y": y[1:]}):
            scan(
                lambda last, _: (numpyro.sample("y", family(k, last)), None), y[0], None, len(y) - 1
            )

    y = np.array([0.5, 0.6, 0.4, 0.55, 0.45])
    with quiet():
        made = at_known(model, 2000, k=6).fit(y).predict(given="observed").values[0]
    assert stats.kstest(exact(y[:-1]).cdf(made).ravel(), "uniform").pvalue > 0.001
    assert stats.spearmanr(made).statistic == pytest.approx(np.eye(4), abs=0.1)
