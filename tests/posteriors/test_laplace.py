"""`Laplace`, and the default's fit to a long table, against exact posteriors."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, get
from scipy import stats
from scipy.special import logsumexp, softmax
from zoo import gaussian, gaussian_pm

import robas_ppl as rp
from robas_ppl.posteriors import choice
from robas_ppl.posteriors.laplace import whitened
from robas_ppl.posteriors.laplace.posterior import Weighted

Z = stats.norm.ppf(8 / 11)
LAPLACE = rp.Laplace()


def robust(model, posterior=LAPLACE, **settings):
    return rp.robust_decision(
        model, cost=NEWSVENDOR, posterior=posterior, progress=False, **settings
    )


def draws(fit, name):
    values = get(fit.to_arviz(), name, "posterior")
    return values.reshape(-1, *values.shape[2:])


def regression(x, y):
    slopes = numpyro.sample("slopes", dist.Normal(0, 1e7).expand([x.shape[1]]).to_event())
    noise = numpyro.sample("noise", dist.LogNormal(0, 10))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(x @ slopes, noise), obs=y)


def assert_least_squares(slopes, x, y):
    """Under flat priors the slopes are Student's t around those of least squares."""
    best, (squares,), *_ = np.linalg.lstsq(x, y)
    inverse = np.linalg.pinv(x)
    errors = np.sqrt((inverse**2).sum(axis=1) * squares / (len(y) - x.shape[1] - 2))
    np.testing.assert_allclose((slopes.mean(axis=0) - best) / errors, 0, atol=0.2)
    np.testing.assert_allclose(slopes.std(axis=0), errors, rtol=0.15)


@pytest.mark.parametrize("model", [gaussian, gaussian_pm])
def test_a_conjugate_gaussian_and_its_saved_fit(model, tmp_path):
    y = np.random.default_rng(0).normal(25, 5, 20)
    fit = robust(model).fit(y)
    exact = stats.norm(y.sum() / 20.0025, np.sqrt(25 / 20.0025))
    assert stats.kstest(draws(fit, "mu"), exact.cdf).statistic < 0.05
    fit.save(tmp_path / "fit.nc")
    loaded = robust(model, None).load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(draws(loaded, "mu"), draws(fit, "mu"))
    assert "Laplace" in repr(loaded.update([24.0]))


@pytest.mark.parametrize("events", [0, 1, 40, 40_000_000])
def test_the_weights_give_a_skewed_posterior_its_shape(events):
    def poisson(y):
        rate = numpyro.sample("rate", dist.Gamma(1.0, 1e-3))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Poisson(rate), obs=y)

    y = np.random.default_rng(0).multinomial(events, np.full(20, 0.05))
    exact = stats.gamma(1 + events, scale=1 / 20.001)
    assert stats.kstest(draws(robust(poisson).fit(y), "rate"), exact.cdf).statistic < 0.05


@pytest.mark.long
def test_the_dispersion_of_small_counts_has_its_long_tail():
    def sales(weekday, y):
        means = numpyro.sample("means", dist.LogNormal(0, 2).expand([7]).to_event())
        shape = numpyro.sample("shape", dist.LogNormal(3, 1.5))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.NegativeBinomial2(means[weekday], shape), obs=y)

    weekday, model = np.arange(365) % 7, robust(sales)
    log_means, log_shapes = np.meshgrid(np.linspace(0, 2, 60), np.linspace(0, 10, 100))
    chance = 1 / (1 + np.exp(log_means - log_shapes))
    for seed in range(8):
        y = np.random.default_rng(seed).negative_binomial(6, 6 / 8.5, 365)
        rows = stats.nbinom.logpmf(y[:, None, None], np.exp(log_shapes), chance)
        by_day = [rows[weekday == day].sum(axis=0) - log_means**2 / 8 for day in range(7)]
        grid = log_shapes[:, 0]
        exact = softmax(logsumexp(by_day, axis=2).sum(axis=0) + stats.norm.logpdf(grid, 3, 1.5))
        centre = exact @ grid
        spread = np.sqrt(exact @ (grid - centre) ** 2)
        found = np.log(draws(model.fit(weekday, y), "shape"))
        assert found.mean() == pytest.approx(centre, abs=0.2 * spread)
        assert found.std() == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize("unit", [1e-5, 1.0, 1e4])
def test_odd_units_and_a_year_that_is_not_centred(unit):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(60), np.linspace(2020, 2025, 60), rng.normal(3e5, 1e5, 60)]
    y = unit * (x @ [-30, 0.02, 1e-5] + rng.normal(0, 0.1, 60))
    assert_least_squares(draws(robust(regression).fit(x, y), "slopes"), x, y)


def test_rows_that_depend_on_each_other():
    def autoregression(y):
        slope = numpyro.sample("slope", dist.Normal(0, 100))
        numpyro.sample("y", dist.Normal(slope * y[:-1], 1), obs=y[1:])

    y = np.cumsum(np.random.default_rng(0).normal(size=50))
    exact = stats.norm(y[:-1] @ y[1:] / (y[:-1] @ y[:-1]), (y[:-1] @ y[:-1]) ** -0.5)
    assert stats.kstest(draws(robust(autoregression).fit(y), "slope"), exact.cdf).statistic < 0.05


def test_a_posterior_far_from_a_gaussian_is_warned_of():
    def funnel(y):
        scale = numpyro.sample("scale", dist.LogNormal(0, 3))
        numpyro.sample("z", dist.Normal(0, scale).expand([9]))
        gaussian(y)

    with pytest.warns(rp.RobasWarning, match="too far from a Gaussian"):
        robust(funnel).fit(np.random.default_rng(0).normal(25, 5, 20))


def test_what_has_no_mode_is_refused():
    def switch(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("on", dist.Bernoulli(0.5)), 1), obs=y)

    def unbounded(y):
        scale = numpyro.sample("scale", dist.HalfNormal(1))
        numpyro.sample("z", dist.Normal(0, scale).expand([9]))
        gaussian(y)

    y = np.random.default_rng(0).normal(size=20)
    with pytest.raises(rp.ModelError, match=r"\['on'\] are discrete"):
        robust(switch).fit(y)
    with pytest.raises(rp.ModelError, match="no smooth peak"):
        robust(unbounded).fit(y)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(3000), rng.normal(size=(3000, 2))]
    return x, x @ [50, 4, -2] + rng.normal(0, 3, 3000)


@pytest.mark.parametrize("errors", [0, 300])
def test_the_default_fits_a_long_table_without_its_errors(table, errors):
    x, y = table
    fit = robust(regression, None, outliers="errors").fit(x, np.r_[10 * y[:errors], y[errors:]])
    assert "Laplace" in repr(fit)
    assert_least_squares(draws(fit, "slopes"), x[errors:], y[errors:])
    new = np.array([[1, 0, 0], [1, 2, -1]])
    result = fit.decide(given={"x": new})
    assert np.flatnonzero(get(result, "discounted", "diagnostics")).tolist() == [*range(errors)]
    np.testing.assert_allclose(get(result, "x"), new @ [50, 4, -2] + 3 * Z, atol=0.4)


def test_marks_reach_their_own_rows_of_a_long_table(table):
    x, y = table
    wrong = np.arange(len(y)) < 1000
    fit = robust(regression, None).fit(x, y + 2 * wrong).mark(errors=wrong)
    assert_least_squares(draws(fit, "slopes"), x[~wrong], y[~wrong])


def test_new_rows_keep_a_dependence_on_the_tables_length(table):
    def per_row(x, y):
        slopes = numpyro.sample("slopes", dist.Normal(0, 1e7).expand([3]).to_event())
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", dist.Normal(jnp.dot(x, slopes) / len(y), 3), obs=y)

    result = robust(per_row, None).fit(*table).decide(given={"x": [[1, 0, 0]]})
    assert get(result, "x") == pytest.approx(50 + 3 * Z, abs=0.4)


def test_a_long_tables_verdict_is_the_same_in_any_order(table):
    x, y = (part[:400] for part in table)
    y = y + np.r_[np.linspace(5, 40, 30), np.zeros(370)]
    order, default = np.random.default_rng(1).permutation(400), robust(regression, None)
    first, second = (default.fit(x[rows], y[rows]).to_arviz() for rows in (slice(None), order))
    probability = get(first, "error_probability", "diagnostics")
    assert 0 < (probability > 0.5).sum() < 30
    np.testing.assert_allclose(
        get(second, "error_probability", "diagnostics"), probability[order], atol=1e-9
    )


def levels(y):
    """Conjugate: each column's posterior is Gaussian, and independent of the others'."""
    mean = numpyro.sample("mean", dist.Normal(0, 30).expand([y.shape[1]]).to_event())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mean, 2).to_event(1), obs=y)


def test_the_default_samples_a_large_model_from_its_mode_without_its_errors(tmp_path):
    y = np.random.default_rng(0).normal(np.linspace(10, 50, 210), 2, (40, 210))
    y[3, 7] *= 10
    fit = robust(levels, None).fit(y)
    assert "RobustNUTS(draws=250" in repr(fit)
    assert np.flatnonzero(get(fit.to_arviz(), "discounted", "diagnostics")).tolist() == [3]
    variance = 1 / (39 / 2**2 + 1 / 30**2)
    exact = variance * np.delete(y, 3, axis=0).sum(axis=0) / 2**2
    scores = (draws(fit, "mean") - exact) / np.sqrt(variance)
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=0.15)
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.2)
    fit.save(tmp_path / "fit")
    loaded = robust(levels, None).load(tmp_path / "fit")
    np.testing.assert_array_equal(draws(loaded, "mean"), draws(fit, "mean"))


def rates(y):
    rate = numpyro.sample("rate", dist.Gamma(1, 0.5).expand([y.shape[1]]).to_event())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Poisson(rate).to_event(1), obs=y)


def test_many_skewed_posteriors_that_fail_the_weights_are_sampled_exactly():
    y = np.random.default_rng(0).poisson(np.geomspace(0.03, 2, 80), (30, 80))
    fit = robust(rates, None).fit(y)
    assert "RobustNUTS(draws=250" in repr(fit)
    levels = stats.gamma.cdf(draws(fit, "rate"), 1 + y.sum(axis=0), scale=1 / 30.5)
    np.testing.assert_allclose(levels.mean(axis=0), 0.5, atol=0.05)
    assert (levels > 0.95).mean() == pytest.approx(0.05, abs=0.006)
    assert (levels < 0.05).mean() == pytest.approx(0.05, abs=0.006)


@pytest.mark.long
def test_chains_from_the_mode_that_are_too_short_to_agree_are_not_used(monkeypatch):
    monkeypatch.setattr(whitened, "SETTING", rp.RobustNUTS(draws=20, warmup=25))
    monkeypatch.setattr(choice, "_from_the_bootstrap", lambda model, run: "the next choice")
    monkeypatch.setattr(choice, "RobustNUTS", lambda: rp.RobustNUTS(draws=500, warmup=100))
    y = np.random.default_rng(0).poisson(np.geomspace(0.03, 2, 80), (30, 80))
    assert robust(rates, None).fit(y).to_arviz().posterior.attrs["reason"] == "the next choice"


def test_a_small_model_whose_weights_fail_is_sampled_from_its_mode(monkeypatch):
    monkeypatch.setattr(Weighted, "passes", False)
    y = np.random.default_rng(0).poisson([0.1, 2], (30, 2))
    fit = robust(rates, None).fit(y)
    assert "RobustNUTS(draws=250" in repr(fit)
    levels = stats.gamma.cdf(draws(fit, "rate"), 1 + y.sum(axis=0), scale=1 / 30.5)
    for level in (0.1, 0.5, 0.9):
        np.testing.assert_allclose((levels < level).mean(axis=0), level, atol=0.07)
