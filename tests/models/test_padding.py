"""A new number of rows reuses compiled code, and padding never changes a model."""

import functools
import gc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, get, quiet
from scipy import stats

import robas_ppl as rp
from robas_ppl.core import runtime
from robas_ppl.core.padding import padded_size
from robas_ppl.models.model import Model
from robas_ppl.models.tracing import compiling

RNG = np.random.default_rng(0)
X = RNG.normal(size=200)
Y = RNG.normal(10 + 2 * X, 1)
COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **more: "backend_compile" in event and COMPILED.append(more["fun_name"])
)


def level(y):
    mu, sd = numpyro.sample("mu", dist.Normal(0, 100)), numpyro.sample("sd", dist.HalfNormal(50))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mu, sd), obs=y)


def line(feature=lambda x: x, centre=lambda y: 0.0):
    def model(x, y):
        a = numpyro.sample("a", dist.Normal(centre(y), 100))
        b = numpyro.sample("b", dist.Normal(0, 100))
        numpyro.sample("y", dist.Normal(a + b * feature(x), 1), obs=y)

    return model


def test_sizes_are_few_and_waste_little():
    sizes = {n: padded_size(n) for n in range(1, 5000)}
    assert all(n <= size <= max(32, (1.5 if n <= 256 else 1.125) * n) for n, size in sizes.items())
    assert sorted({sizes[n] for n in range(30, 129)}) == [32, 48, 64, 96, 128]


def test_a_new_length_compiles_nothing_of_ours():
    model = rp.robust_decision(level, cost=NEWSVENDOR)
    with quiet():
        model.fit(Y[:65]).decide()
        COMPILED.clear()
        for n in (66, 81, 96):
            model.fit(Y[:n]).decide()
    assert set(COMPILED) <= {"jit(iota)"}  # NumPyro's plate numbers its rows


@pytest.mark.parametrize("posterior", [rp.NPLMMD(), rp.RobustNUTS(100, 100, 1)], ids=type)
def test_with_covariates_only_the_models_own_arithmetic_is_compiled(posterior):
    model = rp.robust_decision(line(), cost=NEWSVENDOR, posterior=posterior, covariates=["x"])
    with quiet():
        model.fit(X[:33], Y[:33]).decide(given={"x": [0.0]}, ambiguity=rp.KL())
        before = compiling._jitted.cache_info().misses
        fit = model.fit(X[:41], Y[:41])
        for cases in (2, 3, 7):
            fit.decide(given={"x": X[:cases]}, ambiguity=rp.KL())
    assert compiling._jitted.cache_info().misses == before


@pytest.mark.parametrize(
    ("feature", "padded"),
    [
        (lambda x: jnp.tanh(x) ** 2, True),
        (lambda x: x - x.mean(), False),
        (lambda x: x - jnp.mean(x), False),
        (lambda x: x / len(x), False),
        (lambda x: x * jnp.ones(len(x)).sum(), False),
        (lambda x: x if len(x) < 40 else -x, False),
        (lambda x: x - jnp.asarray(x)[-1], False),
        (lambda x: jnp.roll(x, 1), False),
        (lambda x: jnp.cumsum(x), False),
        (lambda x: x / np.abs(x).max(), False),
    ],
)
def test_each_real_row_keeps_its_density(feature, padded):
    x, y = X[:35], Y[:35]
    with runtime.modelling():
        simulator = Model(line(feature), {"x": x, "y": y}, None, ("x",)).simulator
        found = simulator.view.log_density(np.array([[1.0, 2.0]]), y[:, None, None]).ravel()
        expected = stats.norm(1 + 2 * np.asarray(feature(x))).logpdf(y)
    assert np.allclose(found, expected) and (simulator.full.rows > 35) == padded


@pytest.mark.parametrize("reads_the_data", [False, True])
def test_padded_mcmc_has_the_conjugate_posterior(reads_the_data):
    y = np.sort(Y[:33])

    def model(y):
        mu = numpyro.sample("mu", dist.Normal(y.mean() + 1 if reads_the_data else 11.0, 0.5))
        numpyro.sample("y", dist.Normal(mu, 3), obs=y)

    fit = rp.robust_decision(model, cost=NEWSVENDOR, posterior=rp.RobustNUTS()).fit(y)
    draws, precision = get(fit.to_arviz(), "mu", "posterior"), 4 + len(y) / 9
    mean = (4 * (y.mean() + 1 if reads_the_data else 11) + y.sum() / 9) / precision
    assert draws.mean() == pytest.approx(mean, abs=0.04)
    assert draws.std() == pytest.approx(precision**-0.5, rel=0.06)


def test_compiled_code_is_released(monkeypatch):
    monkeypatch.setattr(compiling, "_jitted", functools.lru_cache(2)(compiling._jitted.__wrapped__))
    double, backend = compiling.compiled()(lambda x: 2 * x), jax.devices()[0].client
    gc.collect()
    before = len(backend.live_executables())
    for size in range(1, 9):
        assert np.asarray(double(np.ones(size))).sum() == 2 * size
    gc.collect()
    assert len(backend.live_executables()) <= before + 2
