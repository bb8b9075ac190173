"""The rewrites of JAX's traces fire, and a JAX on which they fail gets the same answers."""

import re

import jax
import numpy as np
import pytest
from helpers import NEWSVENDOR, get
from scipy import special, stats
from zoo import KINDS, groups

import robas_ppl as rp
from robas_ppl.models.tracing import indices, interpreter, samplers, staging
from robas_ppl.models.tracing.staging import may_jump, stage

KEY = np.array([1, 2], np.uint32)
CODES = np.arange(60) % 3


def test_the_pinned_jax_is_known():
    assert interpreter.jax_is_known()


@pytest.mark.parametrize(
    ("sample", "law"),
    [
        (lambda k, r=r: jax.random.poisson(k, r, (40_000,)), stats.poisson(r))
        for r in (0.05, 9.9, 10, 3e4)
    ]
    + [
        (lambda k, a=a: jax.random.gamma(k, a, (40_000,)), stats.gamma(a))
        for a in (0.05, 1.0, 7.0, 1e5)
    ]
    + [(lambda k: jax.random.normal(jax.random.split(k)[1], (40_000,)), stats.norm())],
)
def test_the_cheaper_samplers_keep_their_distributions(sample, law):
    with jax.enable_x64(True):
        key = np.array([1, 2], np.uint32)
        staged = stage(lambda k: sample(samplers.typed(k)), key)
        drawn = np.asarray(jax.jit(lambda k: staged(k))(key))
    levels = law.ppf([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    assert (drawn[:, None] <= levels).mean(axis=0) == pytest.approx(law.cdf(levels), abs=0.008)
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("sample", "operation"),
    [
        (lambda k: jax.random.normal(k, (3,)), "random_bits"),
        (lambda k: jax.random.key_data(jax.random.split(k)), "random_split"),
        (lambda k: jax.random.key_data(jax.random.fold_in(k, 7)), "random_fold_in"),
        (lambda k: jax.random.gamma(k, 2.0, (3,)), "random_gamma"),
        (lambda k: jax.random.loggamma(k, 2.0, (3,)), "random_gamma"),
        # A newer JAX has an operation for it, and an older one a loop over random bits.
        (lambda k: jax.random.poisson(k, 2.0, (3,)), "random_(poisson|bits)"),
    ],
)
def test_each_rewrite_fires(sample, operation):
    def draw(key):
        return sample(samplers.typed(key))

    with jax.enable_x64(True):
        assert re.search(operation, str(jax.make_jaxpr(draw)(KEY)))
        assert not re.search(operation, str(jax.make_jaxpr(stage(draw, KEY))(KEY)))


def test_traces_are_shared_between_data_and_not_between_models():
    def staged(data, power):
        return stage(lambda x: (x * data) ** power, 1.0)

    assert staged(np.ones(3), 2).func is staged(np.zeros(3), 2).func
    assert staged(np.ones(3), 2).func != staged(np.ones(3), 3).func
    assert not may_jump(staged(np.ones(3), 2)) and may_jump(stage(jax.numpy.floor, 1.0))


@pytest.fixture
def unknown_jax(monkeypatch):
    """One that has failed its trials."""
    monkeypatch.setattr(jax, "__version_info__", (9, 0, 0))
    monkeypatch.setattr(staging, "_tried_rewrite", lambda: None)
    indices._finds_a_planted_fault.cache_clear()
    yield
    indices._finds_a_planted_fault.cache_clear()


def test_an_unknown_jax_fits_without_any_rewrite(unknown_jax, monkeypatch):
    monkeypatch.setattr(interpreter, "interpret", None)
    y = stats.poisson(6).ppf((np.arange(40) + 0.5) / 40)
    robust = rp.robust_decision(
        KINDS["poisson"].numpyro, cost=NEWSVENDOR, posterior=rp.NPLMMD(20), progress=False
    )
    result = robust.fit(y).decide(ambiguity=rp.Nominal())
    assert get(result, "x") == stats.poisson(6).ppf(8 / 11)


def test_an_unknown_jax_checks_indices_or_says_that_it_cannot(unknown_jax, monkeypatch):
    trace = rp.Trace({"effect": np.zeros((4, 3))})
    robust = rp.robust_decision(groups, cost=NEWSVENDOR, posterior=trace, covariates=["g"])
    with pytest.raises(rp.DataError, match=r"with \[-1\]"):
        robust.fit(CODES - 1, 1.0 * CODES)
    indices._finds_a_planted_fault.cache_clear()
    monkeypatch.setattr(indices, "_gathers", lambda jaxpr: False)
    with pytest.warns(rp.RobasWarning, match="cannot check that group codes"):
        robust.fit(CODES, 1.0 * CODES)


def test_stirlings_series_is_the_log_factorial():
    k = np.r_[np.arange(50.0), 1e3, 1e6]
    with jax.enable_x64(True):
        found = np.asarray(samplers._log_factorial(k))
    assert found == pytest.approx(special.gammaln(k + 1), abs=3e-7)
