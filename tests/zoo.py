"""One model of each kind, in both languages, with data from known parameters."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm


@dataclass
class Kind:
    numpyro: object
    pymc: object
    simulate: object
    truth: dict
    tolerance: float
    estimator: str
    outlier: float | None = None
    covariates: list = field(default_factory=list)


def gaussian(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)


def gaussian_pm(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100), 5, observed=y)
    return model


def lkj(returns):
    size = returns.shape[1]
    mu = numpyro.sample("mu", dist.Normal().expand([size]).to_event(1))
    sd = numpyro.sample("sd", dist.HalfNormal().expand([size]).to_event(1))
    root = sd[:, None] * numpyro.sample("root", dist.LKJCholesky(size))
    numpyro.deterministic("cov", root @ root.T)
    with numpyro.plate("week", len(returns)):
        numpyro.sample("returns", dist.MultivariateNormal(mu, scale_tril=root), obs=returns)


def _observe(fn, y):
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", fn, obs=y)


def _positive(name):
    return numpyro.sample(name, dist.LogNormal(1, 2))


def _real(name):
    return numpyro.sample(name, dist.Normal(0, 30))


def in_pymc(body):
    def build(y):
        with pm.Model() as model:
            body(y)
        return model

    return build


def _pm_positive(name):
    return pm.LogNormal(name, 1, 2)


def _pm_real(name):
    return pm.Normal(name, 0, 30)


def normal(y):
    _observe(dist.Normal(_real("mu"), _positive("sigma")), y)


def mixture(y):
    w = numpyro.sample("w", dist.Dirichlet(jnp.ones(2)))
    mu = numpyro.sample("mu", dist.Normal(jnp.array([5.0, 25.0]), 30).to_event(1))
    _observe(dist.MixtureSameFamily(dist.Categorical(w), dist.Normal(mu, 2)), y)


def censored(y):
    fn = dist.Normal(_real("mu"), _positive("sigma"))
    _observe(dist.RightCensoredDistribution(fn, y == 12), y)


def latent(y):
    mu, tau = _real("mu"), _positive("tau")
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(numpyro.sample("z", dist.Normal(mu, tau)), 1), obs=y)


def quantile(z, a, b, g, k, xp):
    return a + b * (1 + 0.8 * xp.tanh(g * z / 2)) * (1 + z**2) ** k * z


def g_and_k(y):
    a, g, b, k = _real("a"), _real("g"), _positive("b"), numpyro.sample("k", dist.Uniform(0, 5))
    with numpyro.plate("row", len(y)):
        z = numpyro.sample("z", dist.Normal())
        numpyro.sample("y", dist.Delta(quantile(z, a, b, g, k, jnp)), obs=y)


def _g_and_k_pm(y):
    def transform(a, b, g, k, size):
        return quantile(pm.Normal.dist(size=size), a, b, g, k, pm.math)

    a, g, b, k = _pm_real("a"), _pm_real("g"), _pm_positive("b"), pm.Uniform("k", 0, 5)
    pm.CustomDist("y", a, b, g, k, dist=transform, observed=y)


def _black_box(rng, mu, sigma, size=None):
    return rng.normal(mu, sigma, size)


def regression(x, y):
    _observe(dist.Normal(_real("a") + _real("b") * x, _positive("sigma")), y)


def regression_pm(x, y):
    with pm.Model() as model:
        mean = _pm_real("a") + _pm_real("b") * pm.Data("x", x)
        pm.Normal("y", mean, _pm_positive("sigma"), observed=y)
    return model


def count_glm(x, y):
    _observe(dist.NegativeBinomial2(jnp.exp(_real("a") + _real("b") * x), _positive("shape")), y)


def count_glm_pm(x, y):
    with pm.Model() as model:
        mean = pm.math.exp(_pm_real("a") + _pm_real("b") * x)
        pm.NegativeBinomial("y", mu=mean, alpha=_pm_positive("shape"), observed=y)
    return model


def groups(g, y):
    effect = numpyro.sample("effect", dist.Normal(0, 30).expand([3]).to_event(1))
    _observe(dist.Normal(effect[g], 2), y)


def groups_pm(g, y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", 0, 30, shape=3)[g], 2, observed=y)
    return model


def _regression_data(rng, n):
    x = rng.normal(3, 2, n)
    return {"x": x, "y": rng.normal(10 + 4 * x, 2)}


def _count_data(rng, n):
    x = rng.normal(size=n)
    return {"x": x, "y": rng.poisson(rng.gamma(8, np.exp(3 + 0.5 * x) / 8))}


def _group_data(rng, n):
    g = np.arange(n) % 3
    return {"g": g, "y": rng.normal(np.array([10, 20, 40])[g], 2)}


def _truncated_data(rng, n):
    y = rng.normal(4, 3, 3 * n)
    return {"y": y[y > 0][:n]}


KINDS = {
    "normal": Kind(
        normal,
        in_pymc(lambda y: pm.Normal("y", _pm_real("mu"), _pm_positive("sigma"), observed=y)),
        lambda rng, n: {"y": rng.normal(20, 3, n)},
        {"mu": 20, "sigma": 3},
        0.15,
        "pathwise",
        80,
    ),
    "poisson": Kind(
        lambda y: _observe(dist.Poisson(_positive("rate")), y),
        in_pymc(lambda y: pm.Poisson("y", _pm_positive("rate"), observed=y)),
        lambda rng, n: {"y": rng.poisson(6, n)},
        {"rate": 6},
        0.1,
        "score-function",
        60,
    ),
    "negative_binomial": Kind(
        lambda y: _observe(dist.NegativeBinomial2(_positive("mean"), _positive("shape")), y),
        in_pymc(
            lambda y: pm.NegativeBinomial(
                "y", mu=_pm_positive("mean"), alpha=_pm_positive("shape"), observed=y
            )
        ),
        lambda rng, n: {"y": rng.poisson(rng.gamma(5, 200 / 5, n))},
        {"mean": 200, "shape": 5},
        0.25,
        "score-function",
        3000,
    ),
    "bernoulli": Kind(
        lambda y: _observe(dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))), y),
        in_pymc(lambda y: pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=y)),
        lambda rng, n: {"y": rng.binomial(1, 0.3, n)},
        {"p": 0.3},
        0.2,
        "score-function",
    ),
    "zero_inflated": Kind(
        lambda y: _observe(
            dist.ZeroInflatedPoisson(1 - numpyro.sample("psi", dist.Beta(1, 1)), _positive("rate")),
            y,
        ),
        in_pymc(
            lambda y: pm.ZeroInflatedPoisson(
                "y", pm.Beta("psi", 1, 1), _pm_positive("rate"), observed=y
            )
        ),
        lambda rng, n: {"y": rng.binomial(1, 0.7, n) * rng.poisson(8, n)},
        {"psi": 0.7, "rate": 8},
        0.12,
        "score-function",
        70,
    ),
    "mixture": Kind(
        mixture,
        in_pymc(
            lambda y: pm.NormalMixture(
                "y", pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", [5, 25], 30), 2, observed=y
            )
        ),
        lambda rng, n: {"y": rng.normal(np.where(rng.random(n) < 0.3, 10, 20), 2)},
        {"w": [0.3, 0.7], "mu": [10, 20]},
        0.25,
        "score-function",
        90,
    ),
    "truncated": Kind(
        lambda y: _observe(dist.TruncatedNormal(_real("mu"), _positive("sigma"), low=0), y),
        in_pymc(
            lambda y: pm.TruncatedNormal(
                "y", _pm_real("mu"), _pm_positive("sigma"), lower=0, observed=y
            )
        ),
        _truncated_data,
        {"mu": 4, "sigma": 3},
        0.2,
        "pathwise",
        60,
    ),
    "censored": Kind(
        censored,
        in_pymc(
            lambda y: pm.Censored(
                "y",
                pm.Normal.dist(_pm_real("mu"), _pm_positive("sigma")),
                lower=None,
                upper=12,
                observed=y,
            )
        ),
        lambda rng, n: {"y": np.minimum(rng.normal(10, 3, n), 12)},
        {"mu": 10, "sigma": 3},
        0.15,
        "pathwise",
        -40,
    ),
    "latent": Kind(
        latent,
        in_pymc(
            lambda y: pm.Normal(
                "y",
                pm.Normal("z", _pm_real("mu"), _pm_positive("tau"), shape=len(y)),
                1,
                observed=y,
            )
        ),
        lambda rng, n: {"y": rng.normal(rng.normal(10, 3, n), 1)},
        {"mu": 10, "tau": 3},
        0.15,
        "pathwise",
        70,
    ),
    "g_and_k": Kind(
        g_and_k,
        in_pymc(_g_and_k_pm),
        lambda rng, n: {"y": quantile(rng.normal(size=2000), 3, 1, 2, 0.5, np)},
        {"a": 3, "b": 1, "g": 2, "k": 0.5},
        0.2,
        "pathwise",
    ),
    "black_box": Kind(
        None,
        in_pymc(
            lambda y: pm.Simulator(
                "y", _black_box, _pm_real("mu"), _pm_positive("sigma"), observed=y
            )
        ),
        lambda rng, n: {"y": rng.normal(200, 30, n)},
        {"mu": 200, "sigma": 30},
        0.15,
        "finite-difference",
    ),
    "regression": Kind(
        regression,
        regression_pm,
        _regression_data,
        {"a": 10, "b": 4, "sigma": 2},
        0.15,
        "pathwise",
        150,
        ["x"],
    ),
    "count_glm": Kind(
        count_glm,
        count_glm_pm,
        _count_data,
        {"a": 3, "b": 0.5, "shape": 8},
        0.3,
        "score-function",
        600,
        ["x"],
    ),
    "groups": Kind(
        groups,
        groups_pm,
        _group_data,
        {"effect": [10, 20, 40]},
        0.05,
        "pathwise",
        150,
        ["g"],
    ),
}
