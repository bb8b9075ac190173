"""Models and series for the tests of `time`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp

DAYS = pd.date_range("2024-01-01", periods=400)
EFFECTS = np.array([1.0, 0.8, 0.8, 1.0, 1.3, 1.8, 1.5])


def gaussian(y):
    mu = numpyro.sample("mu", dist.Normal(0, 1000))
    sd = numpyro.sample("sd", dist.HalfNormal(200))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, sd), obs=y)


def poisson(y):
    rate = numpyro.sample("rate", dist.LogNormal(1, 3))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Poisson(rate), obs=y)


def weekly(weekday, y):
    rates = numpyro.sample("rates", dist.LogNormal(4, 2).expand([7]).to_event())
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Poisson(rates[weekday]), obs=y)


def walk(y, future=0):
    sd = numpyro.sample("sd", dist.HalfNormal(10))
    numpyro.sample("y", dist.Normal(y[:-1], sd), obs=y[1:])
    if future:
        steps = numpyro.sample("steps", dist.Normal(0, sd).expand([future]))
        numpyro.deterministic("path", y[-1] + jnp.cumsum(steps))


def timed(model, cost=None, time=True, **settings):
    cost = cost or rp.Newsvendor(holding=3, backorder=8)
    return rp.robust_decision(model, cost=cost, time=time, progress=False, **settings)


def dated(values):
    return pd.Series(values, DAYS[: len(values)])


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def x_of(result):
    return result["decision"]["x"].values.squeeze()


def discounted(result):
    return np.flatnonzero(result["diagnostics"]["discounted"].values).tolist()
