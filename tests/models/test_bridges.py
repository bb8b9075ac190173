"""Each language's simulator against that language's own sampler, and against each other."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from helpers import NEWSVENDOR, contaminated, get, quiet
from numpyro.contrib.control_flow import scan
from pymc.distributions.shape_utils import change_dist_size
from scipy import stats
from zoo import gaussian, gaussian_pm, lkj

import robas_ppl as rp
from robas_ppl.models.model import Model
from robas_ppl.models.tracing.staging import random_keys

pytestmark = pytest.mark.long

# Each family has one free positive parameter, which is 2 in the comparisons.
FAMILIES = {
    "normal": lambda s: pm.Normal.dist(1, s),
    "student_t": lambda s: pm.StudentT.dist(4, mu=1, sigma=s),
    "lognormal": lambda s: pm.LogNormal.dist(s, 0.5),
    "exponential": lambda s: pm.Exponential.dist(s),
    "gamma": lambda s: pm.Gamma.dist(s, 3),
    "beta": lambda s: pm.Beta.dist(s, 0.7),
    "weibull": lambda s: pm.Weibull.dist(s, 3),
    "laplace": lambda s: pm.Laplace.dist(1, s),
    "poisson": lambda s: pm.Poisson.dist(8 * s),
    "negative_binomial": lambda s: pm.NegativeBinomial.dist(mu=3 * s, alpha=3),
    "bernoulli": lambda s: pm.Bernoulli.dist(s / (5 + s)),
    "binomial": lambda s: pm.Binomial.dist(12, s / (5 + s)),
    "categorical": lambda s: pm.Categorical.dist(pm.math.stack([s, 1, 4]) / (5 + s)),
    "zero_inflated": lambda s: pm.ZeroInflatedPoisson.dist(s / (5 + s), 6),
    "mixture": lambda s: pm.NormalMixture.dist(pm.math.stack([s, 5]) / (5 + s), [0, 6], 1),
    "truncated_normal": lambda s: pm.TruncatedNormal.dist(s, 2, lower=1),
    "one_sided": lambda s: pm.Truncated.dist(pm.Logistic.dist(s, 2), lower=1),
    "truncated_gamma": lambda s: pm.Truncated.dist(pm.Gamma.dist(s, 1), upper=3),
    "censored": lambda s: pm.Censored.dist(pm.Normal.dist(s, 2), lower=None, upper=3),
    "skew_normal": lambda s: pm.SkewNormal.dist(alpha=3, mu=0, sigma=s),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_pymc_draws_and_gradients(family):
    def reference(s):
        return pm.draw(
            change_dist_size(FAMILIES[family](s), 10**5), random_seed=1, mode="FAST_COMPILE"
        )

    def build(y):
        with pm.Model() as model:
            variable = FAMILIES[family](pm.LogNormal("s", 0.7, 0.1))
            model.register_rv(change_dist_size(variable, len(y)), "y", observed=y)
        return model

    expected = reference(2.0)
    with jax.enable_x64(True):
        simulator = Model(build, {"y": expected[:100]}, None, ()).simulator
        rng = np.random.default_rng(0)
        drawn = simulator.view.simulate(np.array([[2.0]]), 20_000, rng).ravel()
        assert stats.ks_2samp(drawn, expected).pvalue > 1e-3
        estimator, draw = simulator.gradient
        if estimator == "finite-difference":
            assert family in ("truncated_gamma", "skew_normal")
            return
        keys, centre, scale = random_keys(rng, 2000), expected.mean(), expected.std()

        def surrogate(s):
            y, log_probability = jax.vmap(draw, (None, 0))(s, keys)
            bump = jnp.tanh(((y[..., 0] - centre) / scale + 0.5) ** 2) + y[..., 0] / scale
            return (
                bump.mean() + (jax.lax.stop_gradient(bump - bump.mean()) * log_probability).mean()
            )

        slope = float(jax.jit(jax.grad(surrogate))(np.array([2.0]))[0])
    ends = [
        np.mean(np.tanh(((y - centre) / scale + 0.5) ** 2) + y / scale)
        for y in map(reference, (1.7, 2.3))
    ]
    assert slope == pytest.approx((ends[1] - ends[0]) / 0.6, rel=0.1, abs=0.02)


def decided(model, *data, given=None, **settings):
    with quiet():
        return rp.robust_decision(model, cost=NEWSVENDOR, **settings).fit(*data).decide(given=given)


def test_the_two_languages_and_an_existing_model_agree():
    y = contaminated()
    orders = [
        get(decided(*call), "x") for call in ((gaussian, y), (gaussian_pm, y), (gaussian_pm(y),))
    ]
    assert orders == pytest.approx([orders[0]] * 3, abs=0.3)


def test_an_existing_model_with_data_and_coords():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    with pm.Model(coords={"day": pd.date_range("2024-01-01", periods=60)}) as model:
        mean = pm.Normal("a", 0, 50) + pm.Normal("b", 0, 50) * pm.Data("x", x, dims="day")
        pm.Normal(
            "y", mean, 1, observed=pm.Data("sold", rng.normal(30 + 5 * x), dims="day"), dims="day"
        )
    result = decided(model, covariates=["x"], given={"x": [-1, 0, 2]})
    assert get(result, "x") == pytest.approx([25.6, 30.6, 40.6], abs=0.7)
    assert result["diagnostics"]["outlier"].dims == ("day",)
    assert np.array_equal(model["x"].get_value(), x)


def lkj_pm(returns):
    with pm.Model(coords={"asset": ["a", "b", "c"], "week": range(len(returns))}) as model:
        root, _, _ = pm.LKJCholeskyCov("root", n=3, eta=1, sd_dist=pm.HalfNormal.dist())
        pm.Deterministic("cov", root @ root.T)
        pm.MvNormal(
            "returns",
            pm.Normal("mu", dims="asset"),
            chol=root,
            observed=returns,
            dims=("week", "asset"),
        )
    return model


@pytest.mark.parametrize("model", [lkj, lkj_pm])
def test_a_covariance_is_recovered_with_its_labels(model):
    cov = 1e-4 * np.array([[4, 2.4, 0], [2.4, 4, -1], [0, -1, 1]])
    rows = np.random.default_rng(0).multivariate_normal([0.01, 0, 0], cov, 500)
    rows[:25] += 0.5
    robust = rp.robust_decision(model, cost=rp.Portfolio(), ambiguity=rp.KL(0.1))
    with quiet():
        result = robust.fit(pd.DataFrame(rows, columns=["a", "b", "c"])).decide()
    # In these units the sampling error of a variance is sqrt(2 / 475), or 0.065.
    units = np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    found = get(result, "cov", "posterior").mean(axis=(0, 1))
    assert found / units == pytest.approx(cov / units, abs=0.15)
    assert list(result["decision"]["x"].to_series().index) == ["a", "b", "c"]
    assert get(result, "outlier", "diagnostics")[:25].all()


def _mu():
    return numpyro.sample("mu", dist.Normal(0, 100))


def lagged(y):
    numpyro.sample("y", dist.Normal(_mu() * jnp.append(0, y[:-1]), 5), obs=y)


def scanned(y):
    mu = _mu()
    scan(lambda last, y: (numpyro.sample("y", dist.Normal(mu * last), obs=y), None), 0.0, y)


def walk(y):
    steps = numpyro.sample("steps", dist.Normal(_mu(), 1).expand([len(y)]))
    numpyro.sample("y", dist.Normal(jnp.cumsum(steps), 1), obs=y)


def trend(y):
    numpyro.sample("y", dist.Normal(_mu() * np.arange(len(y)), 1), obs=y)


def factor(y):
    numpyro.factor("penalty", -(_mu() ** 2))
    numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal()), 1), obs=y)


def subsampled(y):
    mu = _mu()
    with numpyro.plate("day", len(y), subsample_size=5) as rows:
        numpyro.sample("y", dist.Normal(mu, 5), obs=y[rows])


def not_a_number(y):
    numpyro.sample("y", dist.Normal(jnp.sqrt(-1 - _mu() ** 2), 1), obs=y)


def in_pymc(body):
    def build(y):
        with pm.Model() as model:
            body(pm.Normal("mu", 0, 1), y)
        return model

    return build


REFUSED = {
    "lagged": (lagged, "covariates"),
    "scan": (scanned, "covariates"),
    "walk": (walk, "covariates"),
    "trend": (trend, "covariates"),
    "factor": (factor, "factors"),
    "nan": (not_a_number, "NaN"),
    "unobserved": (lambda y: _mu(), "no observed site"),
    "pm lagged": (
        in_pymc(lambda mu, y: pm.Normal("y", mu * np.r_[0, y[:-1]], observed=y)),
        "covariates",
    ),
    "pm ar": (
        in_pymc(
            lambda mu, y: pm.AR(
                "y", rho=mu[None], init_dist=pm.Normal.dist(), ar_order=1, observed=y
            )
        ),
        "covariates",
    ),
    "pm walk": (
        in_pymc(
            lambda mu, y: pm.GaussianRandomWalk("y", mu, init_dist=pm.Normal.dist(), observed=y)
        ),
        "covariates",
    ),
    "pm nan": (
        in_pymc(
            lambda mu, y: pm.Simulator(
                "y", lambda rng, m, size: np.full(size, np.nan), mu, observed=y
            )
        ),
        "NaN",
    ),
    "pm density only": (
        in_pymc(
            lambda mu, y: pm.CustomDist("y", mu, logp=lambda v, m: -((v - m) ** 2), observed=y)
        ),
        "random",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_models_that_cannot_be_simulated_are_refused(name):
    model, reason = REFUSED[name]
    with pytest.raises(rp.ModelError, match=reason):
        rp.robust_decision(model, cost=NEWSVENDOR, posterior=rp.NPLMMD()).fit(contaminated())


def no_plate(y):
    numpyro.sample("y", dist.Normal(_mu(), 5), obs=y)


def fixed_plate(y):
    mu = _mu()
    with numpyro.plate("day", 20):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)


def with_param(y):
    numpyro.sample(
        "y", dist.Normal(numpyro.param("mu", 1.0, constraint=dist.constraints.positive), 5), obs=y
    )


def improper(y):
    mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
    numpyro.sample("y", dist.Normal(mu, 5), obs=y)


@pytest.mark.parametrize("model", [no_plate, fixed_plate, with_param, improper, subsampled])
def test_other_ways_to_write_a_numpyro_model(model):
    y = contaminated()
    assert get(decided(model, y), "x") == pytest.approx(get(decided(gaussian, y), "x"), abs=0.4)


def test_a_discrete_latent_gets_a_gradient():
    def model(y):
        p = numpyro.sample("p", dist.Beta(1, 1))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(10 * numpyro.sample("on", dist.Bernoulli(p))), obs=y)

    result = decided(model, np.random.default_rng(0).normal(10 * (np.arange(200) < 40)))
    assert get(result, "p", "posterior").mean() == pytest.approx(0.2, abs=0.03)
    assert result["posterior"].attrs["gradient_estimator"] == "score-function"
