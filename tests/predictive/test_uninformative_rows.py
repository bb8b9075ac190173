"""Rows correct a predictive only where they are a sample of it, and say something of the case."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import get, quiet
from scipy import stats

import robas_ppl as rp

pytestmark = pytest.mark.long


def delivered_by_factor(days, late):
    mean = numpyro.sample("mean", dist.Normal(0, 100))
    with numpyro.plate("parcel", len(days)):
        numpyro.sample("days", dist.Normal(mean, 4), obs=days)
    numpyro.factor("still_out", late * jnp.log(dist.Normal(0, 4).cdf(mean - 18)))


def delivered_by_site(days, late):
    mean = numpyro.sample("mean", dist.Normal(0, 100))
    with numpyro.plate("parcel", len(days)):
        numpyro.sample("days", dist.Normal(mean, 4), obs=days)
    numpyro.sample("still_out", dist.Binomial(late, dist.Normal(0, 4).cdf(mean - 18)), obs=late)


@pytest.mark.parametrize("model", [delivered_by_factor, delivered_by_site])
def test_rows_that_other_terms_complete_leave_the_predictive_alone(model):
    truth = stats.norm(20, 4)
    days = truth.ppf((np.arange(300) + 0.5) / 300)
    robust = rp.robust_decision(model, cost=rp.Newsvendor(1, 4), outcome="days", progress=False)
    with quiet():
        result = robust.fit(days[days < 18], int((days >= 18).sum())).decide()
    assert get(result, "x") == pytest.approx(truth.ppf(0.8), abs=0.5)
    assert get(result, "cost_bound") == pytest.approx(5 * 4 * stats.norm.pdf(0.8416), rel=0.1)
    if model is delivered_by_factor:
        assert not result["decision"].attrs["warnings"]


def test_rows_that_were_sure_to_be_zero_do_not_widen_the_others():
    def fair(is_open, y):
        rate = numpyro.sample("rate", dist.LogNormal(3, 2))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Poisson(is_open * rate + 1e-4), obs=y)

    is_open = (np.arange(200) % 10 == 0) * 1.0
    y = np.random.default_rng(0).poisson(40 * is_open)
    fit = rp.robust_decision(fair, cost=rp.Newsvendor(1, 9), progress=False).fit(is_open, y)
    orders = get(fit.decide(given={"is_open": [0.0, 1.0]}), "x")
    exact = stats.nbinom(y.sum(), 20 / 21).ppf(0.9)
    assert orders == pytest.approx([0, exact], abs=2.5)


def test_the_bound_is_not_below_the_mean_when_a_few_draws_are_costly():
    def walk(y):
        step = numpyro.sample("step", dist.HalfNormal(50))
        numpyro.sample("y", dist.Normal(y[:-1], step), obs=y[1:])

    steps = np.r_[np.ones(380), np.full(20, 60.0)]
    trace = rp.Trace({"step": np.random.default_rng(0).permutation(steps)})
    y = 50 + np.cumsum(np.random.default_rng(1).normal(size=30))
    with quiet():
        result = rp.robust_decision(walk, cost=rp.Newsvendor(1, 3), posterior=trace).fit(y).decide()
    assert get(result, "cost_bound") >= get(result, "nominal_cost") * (1 - 1e-12)
