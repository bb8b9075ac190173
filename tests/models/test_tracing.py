"""The rewrites of JAX's traces fire, and a JAX on which they fail gets the same answers."""

import re
from functools import partial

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


LEVELS = special.ndtr(np.linspace(-5, 5, 20_001))


@pytest.mark.parametrize("rate", [1e-6, 0.3, 9.99, 10, 13.7, 400, 1e9])
def test_the_poisson_quantile_inverts_the_distribution_function(rate):
    with jax.enable_x64(True):
        counts = np.asarray(samplers.poisson_quantile(LEVELS, np.full_like(LEVELS, rate)))
    law = stats.poisson(rate)
    assert (law.cdf(counts - 1) - 5e-5 < LEVELS).all() and (law.cdf(counts) + 5e-5 > LEVELS).all()
    assert (np.diff(counts) >= 0).all()
    assert counts[[2000, -2000]] == pytest.approx(law.ppf(LEVELS[[2000, -2000]]), abs=1, rel=1e-5)


@pytest.mark.parametrize("shape", [4, 5.5, 60, 1e5])
def test_the_gamma_quantile_inverts_the_distribution_function(shape):
    with jax.enable_x64(True):
        logs = np.asarray(samplers.log_gamma_quantile(LEVELS, np.full_like(LEVELS, shape)))
    levels = special.gammainc(shape, np.exp(logs))
    assert levels == pytest.approx(LEVELS, abs=5e-5)
    assert special.ndtri(levels) == pytest.approx(special.ndtri(LEVELS), abs=0.05)


@pytest.mark.parametrize("shape", [0.02, 1.0, 300.0])
def test_a_log_gamma_has_the_mean_and_the_slope_of_the_digamma_function(shape):
    with jax.enable_x64(True):
        shapes = np.full(200_000, shape)
        drawn = jax.jvp(partial(samplers.log_gamma, samplers.typed(KEY)), (shapes,), (shapes,))
    expected = special.digamma(shape), shape * special.polygamma(1, shape)
    for values, mean in zip(map(np.asarray, drawn), expected, strict=True):
        assert values.mean() == pytest.approx(mean, abs=4 * stats.sem(values))


def test_the_samplers_mark_parameters_that_are_out_of_range():
    with jax.enable_x64(True):
        key, odd = samplers.typed(KEY), np.array([np.nan, 0.0, -1.0, np.inf])
        assert np.isnan(samplers.log_gamma(key, odd)).all()
        assert samplers.poisson(key, odd[:2]).tolist() == [-1, 0]


def test_the_swapped_log1p_is_numpys():
    sizes = np.geomspace(1e-300, 1e300, 4001)
    x = np.r_[sizes, -sizes[sizes < 1], np.linspace(-1, 3, 1001), 0, -2, np.inf, -np.inf, np.nan]
    with jax.enable_x64(True), np.errstate(all="ignore"):
        staged = stage(jax.numpy.log1p, x)
        assert "bitcast" in str(jax.make_jaxpr(staged)(x))
        found, slopes = jax.jvp(staged, (x,), (np.ones_like(x),))
        np.testing.assert_allclose(found, np.log1p(x), rtol=1e-15)
        np.testing.assert_allclose(slopes, 1 / (1 + x), rtol=1e-15)
