"""Exponential decay as an ODE in both languages, against its closed form."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import get
from jax.experimental.ode import odeint
from scipy import stats

import robas_ppl as rp

# A trace of one point is no posterior, and the new times lie outside the data.
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::robas_ppl.RobasWarning")]

RATE, NOISE = 0.4, 0.2
TIMES = np.repeat([0.5, 1.0, 1.5, 2.0, 2.5, 3.0], 2)
LATER = np.array([4.0, 4.0, 5.0])


def stock(t):
    return 10 * np.exp(-RATE * t)


Y = stock(TIMES) + NOISE * np.resize([1, -1], len(TIMES))
ORDERS = stock(LATER) + NOISE * stats.norm.ppf(0.75)


def decay(t, y):
    rate = numpyro.sample("rate", dist.LogNormal(-1, 0.5))
    path = odeint(lambda left, _, rate: -rate * left, 10.0, jnp.append(0.0, t), rate)
    numpyro.sample("y", dist.Normal(path[1:], NOISE), obs=y)


def decay_pm(t, y):
    with pm.Model() as model:
        ode = pm.ode.DifferentialEquation(
            lambda left, _, p: -p[0] * left[0], t, n_states=1, n_theta=1
        )
        path = ode(y0=[10.0], theta=[pm.LogNormal("rate", -1, 0.5)])
        pm.Normal("y", path[:, 0], NOISE, observed=y)
    return model


def at_the_true_rate(model, **settings):
    trace = rp.Trace({"rate": np.full((1, 4), RATE)})
    return rp.robust_decision(model, cost=rp.Newsvendor(1, 3), posterior=trace, **settings)


def orders(fit, given):
    return get(fit.decide(given=given, ambiguity=rp.Nominal()), "x")


@pytest.mark.parametrize(
    ("model", "covariates"), [(decay, ["t"]), (decay_pm, []), (decay_pm, ["t"])]
)
def test_replicated_times_go_on_and_never_back(model, covariates):
    fit = at_the_true_rate(model, covariates=covariates).fit(TIMES, Y)
    assert orders(fit, {"t": LATER}) == pytest.approx(ORDERS, abs=0.03)
    with pytest.raises(rp.DataError, match="rolling origins"):
        fit.decide(given={"t": [1.2]})


def test_sorted_groups_that_are_numbered_as_met_are_no_times():
    def shops(shop, y):
        codes = {label: code for code, label in enumerate(dict.fromkeys(shop.tolist()))}
        level = numpyro.sample("level", dist.Normal(0, 50).expand([len(codes)]))
        index = np.array([codes[label] for label in shop.tolist()])
        numpyro.sample("y", dist.Normal(level[index], 1), obs=y)

    shop, trace = np.repeat([3, 5, 8], 4), rp.Trace({"level": np.tile([30.0, 50, 80], (1, 4, 1))})
    robust = rp.robust_decision(shops, cost=rp.Newsvendor(1, 1), posterior=trace)
    fit = robust.fit(shop, 10 * shop + np.sin(np.arange(12)))
    assert orders(fit, {"shop": [5, 3]}) == pytest.approx([50, 30], abs=0.15)
