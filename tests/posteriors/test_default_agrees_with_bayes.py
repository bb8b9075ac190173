"""On clean data from a model, the default posterior and its order are the model's own.

The reference is a grid over the parameters, in SciPy, or a conjugate form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import get, quiet
from scipy import special, stats

import robas_ppl as rp

pytestmark = pytest.mark.long

HOLDING, BACKORDER = 1, 9
SEEDS = range(3)
# The covariate at which the order is placed.
NEW = 1


@dataclass(frozen=True)
class Case:
    """`law(x, **parameters)` is the model in SciPy. A parameter is its truth, prior and grid."""

    model: Callable
    law: Callable
    parameters: dict
    rows: int
    covariate: Callable | None = None
    stock: float = np.inf


def observe(law, y):
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", law, obs=y)


def normal(name, deviation):
    return numpyro.sample(name, dist.Normal(0, deviation))


def bernoulli(y):
    observe(dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))), y)


def arms(x, y):
    a, b = (numpyro.sample(name, dist.Beta(1, 1)) for name in "ab")
    observe(dist.Bernoulli(jnp.where(x, b, a)), y)


def logistic(x, y):
    observe(dist.Bernoulli(logits=normal("a", 5) + normal("b", 5) * x), y)


def binomial(y):
    observe(dist.Binomial(12, numpyro.sample("p", dist.Beta(1, 1))), y)


def dose(x, y):
    observe(dist.Binomial(6, logits=normal("a", 5) + normal("b", 5) * x), y)


def poisson(y):
    observe(dist.Poisson(numpyro.sample("rate", dist.Gamma(1, 0.1))), y)


def log_linear(x, y):
    observe(dist.Poisson(jnp.exp(normal("a", 5) + normal("b", 5) * x)), y)


def overdispersed(y):
    mean, shape = (numpyro.sample(name, dist.LogNormal(1, 1)) for name in ("mean", "shape"))
    observe(dist.NegativeBinomial2(mean, shape), y)


def sold_out(y):
    demand = dist.Poisson(numpyro.sample("rate", dist.Gamma(1, 0.1)))
    observe(dist.RightCensoredDistribution(demand, y >= 6), y)


def tobit(x, y):
    with pm.Model() as model:
        demand = pm.Normal.dist(pm.Normal("a", 0, 100) + pm.Normal("b", 0, 100) * x, 4)
        pm.Censored("y", demand, None, 45, observed=y)
    return model


def gaussian(y):
    observe(dist.Normal(normal("mu", 100), numpyro.sample("sd", dist.HalfNormal(10))), y)


def line(x, y):
    mean = normal("a", 100) + normal("b", 100) * x
    observe(dist.Normal(mean, numpyro.sample("sd", dist.HalfNormal(10))), y)


def waits(y):
    observe(dist.Exponential(numpyro.sample("rate", dist.Gamma(1, 0.1))), y)


def grid(low, high, size=120):
    return low + (high - low) * (np.arange(size) + 0.5) / size


def switch(rng, rows):
    return np.arange(rows) % 2


def spread(rng, rows):
    return rng.uniform(-1.5, 1.5, rows)


def coefficients(a, b, deviation, reach, size=120):
    prior = stats.norm(0, deviation)
    return {n: (v, prior, grid(v - reach, v + reach, size)) for n, v in (("a", a), ("b", b))}


def chance(p, top):
    return p, stats.uniform(), grid(0, top)


def rate(value, top):
    return {"rate": (value, stats.expon(scale=10), grid(0, top, 600))}


def gaussian_case(rows, reach):
    parameters = {
        "mu": (40, stats.norm(0, 100), grid(40 - reach, 40 + reach)),
        "sd": (4, stats.halfnorm(0, 10), grid(0, 4 + reach)),
    }
    return Case(gaussian, lambda x, mu, sd: stats.norm(mu, sd), parameters, rows)


def poisson_case(value, rows):
    return Case(poisson, lambda x, rate: stats.poisson(rate), rate(value, 2 * value + 0.2), rows)


def log_linear_case(a, rows, reach):
    parameters = coefficients(a, 0.5, 5, reach, 70)
    return Case(
        log_linear, lambda x, a, b: stats.poisson(np.exp(a + b * x)), parameters, rows, spread
    )


LOG_NORMAL = stats.lognorm(1, scale=np.e)
CASES = {
    "bernoulli": Case(bernoulli, lambda x, p: stats.bernoulli(p), {"p": chance(0.3, 1)}, 120),
    "rare bernoulli": Case(
        bernoulli, lambda x, p: stats.bernoulli(p), {"p": chance(0.01, 0.15)}, 120
    ),
    "arms": Case(
        arms,
        lambda x, a, b: stats.bernoulli(np.where(x, b, a)),
        {"a": chance(0.02, 0.2), "b": chance(0.05, 0.25)},
        240,
        switch,
    ),
    "logistic": Case(
        logistic,
        lambda x, a, b: stats.bernoulli(special.expit(a + b * x)),
        coefficients(-1, 1, 5, 2.5, 70),
        120,
        spread,
    ),
    "binomial": Case(binomial, lambda x, p: stats.binom(12, p), {"p": chance(0.2, 0.5)}, 25),
    "dose": Case(
        dose,
        lambda x, a, b: stats.binom(6, special.expit(a + b * x)),
        coefficients(-1.5, 0.8, 5, 2, 70),
        40,
        spread,
    ),
    "poisson": poisson_case(7, 30),
    "rare poisson": poisson_case(0.04, 60),
    "log-linear": log_linear_case(2.5, 60, 0.3),
    "rare log-linear": log_linear_case(-2, 60, 4),
    "overdispersed": Case(
        overdispersed,
        lambda x, mean, shape: stats.nbinom(shape, shape / (shape + mean)),
        {"mean": (6, LOG_NORMAL, grid(2, 12, 60)), "shape": (2, LOG_NORMAL, grid(0, 20, 200))},
        60,
    ),
    "sold out": Case(sold_out, lambda x, rate: stats.poisson(rate), rate(6, 12), 60, stock=6),
    "tobit": Case(
        tobit, lambda x, a, b: stats.norm(a + b * x, 4), coefficients(42, 3, 100, 4), 60, spread, 45
    ),
    "six gaussian": gaussian_case(6, 30),
    "gaussian": gaussian_case(20, 8),
    "many gaussian": gaussian_case(240, 2),
    "line": Case(
        line,
        lambda x, a, b, sd: stats.norm(a + b * x, sd),
        coefficients(42, 3, 100, 5, 30) | {"sd": (4, stats.halfnorm(0, 10), grid(1, 8, 30))},
        40,
        spread,
    ),
    "waits": Case(waits, lambda x, rate: stats.expon(scale=1 / rate), rate(0.5, 2), 20),
}


def simulate(case, seed):
    rng = np.random.default_rng([seed, case.rows])
    x = case.covariate(rng, case.rows) if case.covariate else np.zeros(case.rows)
    truth = {name: value for name, (value, _, _) in case.parameters.items()}
    y = case.law(x, **truth).rvs(case.rows, random_state=rng)
    return x, np.minimum(y, case.stock).astype(y.dtype)


def on_the_grid(case, x, y):
    """The parameters at each node, and the nodes' posterior probabilities."""
    axes = np.meshgrid(*(nodes for _, _, nodes in case.parameters.values()))
    nodes = dict(zip(case.parameters, map(np.ravel, axes), strict=True))
    law, counts = case.law(x[:, None], **nodes), y.dtype.kind == "i"
    terms = (law.logpmf if counts else law.logpdf)(y[:, None])
    if np.isfinite(case.stock):
        terms = np.where(y[:, None] < case.stock, terms, law.logsf(case.stock - counts))
    priors = sum(prior.logpdf(nodes[name]) for name, (_, prior, _) in case.parameters.items())
    return nodes, special.softmax(terms.sum(axis=0) + priors)


@cache
def fitted(name, seed):
    case = CASES[name]
    x, y = simulate(case, seed)
    cost = rp.Newsvendor(HOLDING, BACKORDER)
    robust = rp.robust_decision(case.model, cost=cost, seed=seed, progress=False)
    with quiet():
        fit = robust.fit(x, y) if case.covariate else robust.fit(y)
    return fit, *on_the_grid(case, x, y)


def assert_agrees(draws, mean, deviation):
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - mean) < deviation / 2)
    assert draws.std(axis=(0, 1)) == pytest.approx(deviation, rel=0.3)


@pytest.mark.parametrize("name", CASES)
def test_the_draws_have_the_posteriors_centre_and_width(name):
    for seed in SEEDS:
        fit, nodes, weights = fitted(name, seed)
        with quiet():
            result = fit.to_arviz()
        for parameter, values in nodes.items():
            mean = weights @ values
            deviation = np.sqrt(weights @ (values - mean) ** 2)
            assert_agrees(get(result, parameter, "posterior"), mean, deviation)


@pytest.mark.parametrize("name", CASES)
def test_the_order_costs_little_more_than_that_of_the_exact_predictive(name):
    case, rng = CASES[name], np.random.default_rng(0)
    for seed in SEEDS:
        fit, nodes, weights = fitted(name, seed)
        given = {"x": [NEW]} if case.covariate else None
        with quiet():
            order = get(fit.decide(given=given, uncensored=case.stock < np.inf), "x").item()
        picks = rng.choice(len(weights), 100_000, p=weights)
        demand = case.law(NEW, **{n: v[picks] for n, v in nodes.items()}).rvs(random_state=rng)
        exact = np.quantile(demand, BACKORDER / (HOLDING + BACKORDER), method="inverted_cdf")
        ours, least = (
            np.maximum(HOLDING * (x - demand), BACKORDER * (demand - x)).mean()
            for x in (order, exact)
        )
        assert ours < 1.1 * least, (seed, order, exact)


def kinds(y):
    observe(dist.Categorical(numpyro.sample("p", dist.Dirichlet(np.ones((1, 4))))[0]), y)


def kinds_by_group(x, y):
    observe(dist.Categorical(numpyro.sample("p", dist.Dirichlet(np.ones((2, 4))))[x]), y)


@pytest.mark.parametrize("groups", [1, 2])
def test_categories_have_their_dirichlet_posterior(groups):
    robust = rp.robust_decision(
        kinds if groups == 1 else kinds_by_group, cost=rp.Newsvendor(1, 1), progress=False
    )
    for seed in SEEDS:
        x = np.arange(120) % groups
        y = np.random.default_rng(seed).choice(4, 120, p=[0.55, 0.02, 0.3, 0.13])
        with quiet():
            result = (robust.fit(y) if groups == 1 else robust.fit(x, y)).to_arviz()
        counts = 1 + np.bincount(4 * x + y, minlength=4 * groups).reshape(groups, 4)
        exact = stats.beta(counts, counts.sum(axis=1, keepdims=True) - counts)
        assert_agrees(get(result, "p", "posterior"), exact.mean(), exact.std())
