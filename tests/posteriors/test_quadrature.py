"""NPL-MMD on a grid, against exact minimisers and against simulation."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, get, quiet
from scipy import optimize, stats

import robas_ppl as rp
from robas_ppl.posteriors.npl_mmd import grids, on_grid
from robas_ppl.posteriors.npl_mmd.dirichlet import Process

RNG = np.random.default_rng(0)
POSITIVE, REAL = dist.LogNormal(0, 5), dist.Normal(0, 1e4)


def model_of(family, *priors):
    def model(y):
        values = [numpyro.sample(f"p{i}", prior) for i, prior in enumerate(priors)]
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", family(*values), obs=y)

    return model


def fitted(model, y, **settings):
    with quiet():
        robust = rp.robust_decision(model, cost=NEWSVENDOR, posterior=rp.NPLMMD(**settings))
        posterior = robust.fit(y)._fitted.draws
    draws = np.column_stack([values.ravel() for values in posterior.samples.values()])
    return draws, posterior.attributes["gradient_estimator"]


@pytest.fixture
def weights(monkeypatch):
    seen, draw = [], Process.weights
    monkeypatch.setattr(Process, "weights", lambda *a: seen.append(draw(*a)) or seen[-1])
    return seen


@pytest.mark.parametrize(("mean", "shape"), [(2, 3), (20, 4), (300, 0.7)])
def test_negative_binomial_draws_minimise_the_exact_sum(mean, shape, weights):
    y = np.sort(np.random.default_rng(1).negative_binomial(shape, shape / (shape + mean), 45))
    model, width = model_of(dist.NegativeBinomial2, POSITIVE, POSITIVE), 0.6 * y.std()
    draws, estimator = fitted(model, y, lengthscale=width)
    counts = np.arange(12 * mean + 50)
    within, across = (np.exp(-(((counts[:, None] - b) / width) ** 2) / 2) for b in (counts, y))

    def squared_mmd(logs, w):
        mean, shape = np.exp(logs)
        p = stats.nbinom.pmf(counts, shape, shape / (shape + mean))
        return p @ within @ p - 2 * p @ across @ w

    start = np.log([mean, shape])
    exact = [optimize.minimize(squared_mmd, start, w, "Nelder-Mead").x for w in weights[0][:3]]

    def log_moments(parameters):
        """The best shape may be infinite, which the variance shows as a finite limit."""
        mean, shape = parameters.T
        return np.log([mean, mean + mean**2 / shape]).T

    errors = (log_moments(draws[:3]) - log_moments(np.exp(exact))) / log_moments(draws).std(axis=0)
    assert estimator == "quadrature" and np.abs(errors).max() < 0.1


@pytest.mark.parametrize(("centre", "unit"), [(25, 5), (3e7, 50), (1e-5, 1e-6)])
def test_gaussian_draws_minimise_the_closed_form_in_any_units(centre, unit, weights):
    z = np.sort(np.r_[np.random.default_rng(2).normal(size=27), 9, 10, 12])
    model = model_of(dist.Normal, REAL, POSITIVE)
    draws, estimator = fitted(model, centre + unit * z, lengthscale=unit)

    def squared_mmd(theta, w):
        mu, variance = theta[0], theta[1] ** 2
        across = w @ np.exp(-((z - mu) ** 2) / (2 + 2 * variance)) / np.sqrt(1 + variance)
        return 1 / np.sqrt(1 + 2 * variance) - 2 * across

    exact = np.array([optimize.minimize(squared_mmd, [0, 1], w).x for w in weights[0][:20]])
    errors = ((draws[:20] - [centre, 0]) / unit - exact) / exact.std(axis=0)
    assert estimator == "quadrature" and np.abs(errors).max() < 0.1


def test_a_far_cluster_wins_the_draws_that_favour_it(weights):
    y = np.sort(np.r_[RNG.normal(10, 5, 12), RNG.normal(900, 5, 8)])
    draws, estimator = fitted(model_of(lambda mu: dist.Normal(mu, 5), REAL), y, lengthscale=10)
    grid = np.linspace(0, 920, 9201)
    exact = grid[(weights[0] @ np.exp(-((y[:, None] - grid) ** 2) / 250)).argmax(axis=1)]
    assert estimator == "quadrature" and (exact > 500).mean() > 0.1
    assert (np.abs(draws[:, 0] - exact) < 0.2).mean() > 0.97


@pytest.mark.parametrize(
    ("family", "priors", "y"),
    [
        (dist.Gamma, (POSITIVE, POSITIVE), RNG.gamma(0.8, 10, 60)),
        (
            dist.ZeroInflatedPoisson,
            (dist.Beta(1, 1), POSITIVE),
            RNG.poisson(40, 60) * (RNG.random(60) < 0.6),
        ),
    ],
    ids=["gamma", "zero-inflated"],
)
@pytest.mark.long
def test_simulation_gives_the_same_posterior(family, priors, y, monkeypatch):
    on_a_grid, estimator = fitted(model_of(family, *priors), y)
    monkeypatch.setattr(on_grid, "suits", lambda *_: False)
    simulated, other = fitted(model_of(family, *priors), y)
    assert estimator == "quadrature" != other
    first, second = (np.quantile(each, [0.2, 0.5, 0.8], axis=0) for each in (on_a_grid, simulated))
    assert (np.abs(first - second) < 0.5 * simulated.std(axis=0)).all()


def test_a_support_that_moves_is_left_to_simulation():
    draws, estimator = fitted(
        model_of(lambda top: dist.Uniform(0, top), POSITIVE), np.linspace(0.1, 6.9, 30)
    )
    assert estimator == "pathwise" and np.median(draws) == pytest.approx(7, rel=0.05)


def test_a_density_that_is_not_the_samplers_is_left_to_simulation():
    class Shifted(dist.Normal):
        def sample(self, key, sample_shape=()):
            return super().sample(key, sample_shape) + 3

        def log_prob(self, value):
            return -((value - self.loc) ** 2) / 2 - jnp.log(2 * jnp.pi) / 2

    y = RNG.normal(size=30)
    draws, estimator = fitted(model_of(Shifted, REAL), y)
    assert estimator != "quadrature" and np.median(draws) == pytest.approx(y.mean() - 3, abs=0.3)


@pytest.mark.parametrize("place", [grids.stretched, grids.anchored])
@pytest.mark.parametrize(
    "law",
    [
        stats.t(4, 50, 3),
        stats.gamma(0.5),
        stats.beta(0.6, 2),
        stats.poisson(3),
        stats.nbinom(2, 0.002),
        stats.binom(400, 0.3),
    ],
    ids=lambda law: law.dist.name,
)
def test_a_grid_integrates_a_law_like_its_rows(place, law):
    discrete, rows = hasattr(law, "pmf"), law.ppf((np.arange(40) + 0.5) / 40)
    nodes, widths = place(rows, grids.Line(*law.support(), discrete), 256)
    mass = widths * (law.pmf if discrete else law.pdf)(nodes)
    assert mass.sum() == pytest.approx(1, abs=5e-3)
    assert mass @ nodes == pytest.approx(law.mean(), rel=0.02)


def test_a_wide_log_normal_prior_does_not_matter_however_steep_it_is():
    y = np.random.default_rng(3).negative_binomial(4, 4 / 8, 20)
    model = model_of(dist.NegativeBinomial2, POSITIVE, POSITIVE)
    # A prior that mattered would draw a warning.
    result = rp.robust_decision(model, cost=NEWSVENDOR, posterior=rp.NPLMMD()).fit(y).to_arviz()
    # The log of a log-normal density falls by about one for each unit of the log of its variable.
    assert stats.iqr(np.log(get(result, "p1", "posterior")), scale="normal") > 0.7


def test_a_score_that_is_nan_is_not_read_as_no_effect():
    class Awkward(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value) + jnp.sqrt(self.loc - self.loc)

    y = np.random.default_rng(0).normal(50, 5, 60)
    draws, estimator = fitted(model_of(Awkward, REAL, POSITIVE), y)
    assert estimator == "pathwise"
    assert np.median(draws, axis=0) == pytest.approx([y.mean(), y.std()], abs=1)
