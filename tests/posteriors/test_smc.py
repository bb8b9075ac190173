"""Simulators: `SMC` against exact posteriors, and the calls that it makes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import get, quiet
from scipy import special, stats

import robas_ppl as rp
from robas_ppl.core import runtime
from robas_ppl.posteriors.smc.proposal import Prior

COST = rp.Newsvendor(holding=3, backorder=8)
RNG = np.random.default_rng(0)


def simulated(fn, mean=(0, 10)):
    def model(y):
        with pm.Model() as made:
            pm.Simulator("y", fn, pm.Normal("mu", *mean), pm.LogNormal("sd", 0, 1), observed=y)
        return made

    return model


def normal(rng, mu, sd, size=None):
    return rng.normal(mu, sd, size)


def fitted(model, *data, **settings):
    return rp.robust_decision(model, cost=COST, progress=False, **settings).fit(*data)


def assert_matches(fit, log_posterior, **grids):
    weights = special.softmax(log_posterior)
    for name, grid in grids.items():
        mean, draws = (weights * grid).sum(), fit._fitted.draws.samples[name]
        deviation = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert abs(draws.mean() - mean) < 0.35 * deviation
        assert draws.std() == pytest.approx(deviation, rel=0.2)


@pytest.mark.parametrize(
    ("rows", "prior", "errors"), [(15, (4, 0.3), 0), (200, (0, 100), 20), (30, (0, 10), 6)]
)
def test_the_default_keeps_the_priors_and_errors_have_no_pull(rows, prior, errors):
    y = np.random.default_rng(rows).normal(5, 2, rows)
    fit = fitted(simulated(normal, prior), np.r_[np.full(errors, 50.0), y[errors:]])
    mu, sd = np.linspace(2, 8, 400)[:, None], np.geomspace(0.5, 8, 400)
    exact = stats.norm.logpdf(y[errors:, None, None], mu, sd).sum(axis=0)
    exact += stats.norm.logpdf(mu, *prior) + stats.norm.logpdf(np.log(sd))
    assert_matches(fit, exact, mu=mu, sd=sd)
    assert "SMC" in repr(fit)
    assert np.flatnonzero(fit._fitted.calibration.discounted).tolist() == list(range(errors))


def test_a_regression_of_counts_has_its_exact_posterior():
    def model(x, y):
        with pm.Model() as made:
            rate = pm.math.exp(pm.Normal("a", 0, 2) + pm.Normal("b", 0, 1) * x)
            pm.Simulator("y", lambda rng, rate, size: rng.poisson(rate, size), rate, observed=y)
        return made

    x = np.random.default_rng(1).normal(size=40)
    y = np.random.default_rng(2).poisson(np.exp(1 + 0.5 * x))
    fit = fitted(model, x, y, posterior=rp.SMC())
    a, b = np.linspace(0, 2, 200)[:, None], np.linspace(-0.5, 1.5, 200)
    exact = stats.poisson.logpmf(y[:, None, None], np.exp(a + b * x[:, None, None])).sum(axis=0)
    assert_matches(fit, exact + stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(b), a=a, b=b)
    assert not fit._fitted.model.simulator.full.is_slow


def test_the_prior_of_a_simplex_and_of_a_correlation_is_the_models():
    def model(y):
        share = numpyro.sample("share", dist.Dirichlet(np.array([2.0, 3, 5])))
        root = numpyro.sample("root", dist.LKJCholesky(3, 2.0))
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", dist.Normal(share[0] + root[2, 1], 1), obs=y)

    own = rp.robust_decision(model, cost=COST)._specification
    with runtime.modelling():
        simulator = own.with_data((RNG.normal(size=20),), {}).simulator
        prior = Prior(simulator, RNG)
        points = prior.proposal.sample(20_000, RNG)
        weights = special.softmax(prior.log_weights(points, prior.proposal))
        values = simulator.layout.split(simulator.values(points))
    np.testing.assert_allclose(weights @ values["share"], [0.2, 0.3, 0.5], atol=0.01)
    # Under LKJ(2) in three dimensions, a correlation has the variance 1 / 6.
    correlation = np.vecdot(values["root"][:, 1], values["root"][:, 2])
    assert weights @ correlation**2 == pytest.approx(1 / 6, rel=0.06)


@pytest.mark.parametrize("budget", [1000, 4000])
@pytest.mark.parametrize("takes_batches", [True, False])
def test_a_fit_stays_within_its_budget(budget, takes_batches):
    made = []

    def counted(rng, mu, sd, size=None):
        mu = mu if takes_batches else mu.item()
        made.append(size[0] if len(size) > 1 else 1)
        return rng.normal(mu, sd, size)

    with quiet():
        fit = fitted(simulated(counted), RNG.normal(5, 2, 30), posterior=rp.SMC(budget))
    assert budget / 2 < sum(made) <= budget
    assert (len(made) < budget / 3) == takes_batches
    assert fit._fitted.draws.samples["mu"].mean() == pytest.approx(5, abs=1.5)


@pytest.mark.parametrize(
    "fn",
    [
        lambda rng, mu, sd, size: rng.normal(mu.flat[0], sd, size),
        lambda rng, mu, sd, size: rng.normal(mu, sd.mean(), size),
        lambda rng, mu, sd, size: mu + sd * rng.normal(size=size[-1]),
        lambda rng, mu, sd, size: rng.normal(mu, sd, size)[::-1],
    ],
)
def test_a_function_that_would_mix_up_a_batch_is_called_for_each_dataset(fn):
    own = rp.robust_decision(simulated(fn), cost=COST)._specification
    with runtime.modelling():
        assert own.with_data((RNG.normal(size=20),), {}).simulator.full.is_slow


def test_a_shock_that_the_rows_share_is_not_hidden_by_a_batch():
    model = simulated(lambda rng, mu, sd, size: rng.normal(mu + 3 * rng.normal(), sd, size))
    with pytest.raises(rp.ModelError, match="not independent"):
        fitted(model, RNG.normal(size=20), posterior=rp.SMC())


def test_an_executor_gives_the_same_fit_which_saves_and_pickles(tmp_path):
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *args):
            self.tasks += 1
            return super().submit(*args)

    model, y = simulated(normal), RNG.normal(5, 2, 60)
    alone = fitted(model, y, posterior=rp.SMC(5000))
    with Counting(2) as pool:
        shared = fitted(model, y, posterior=rp.SMC(5000, pool))
        shared.save(tmp_path / "fit.nc")
    assert pool.tasks > 10
    loaded = rp.robust_decision(model, cost=COST).load(tmp_path / "fit.nc")
    fits = alone, pickle.loads(pickle.dumps(shared)), loaded
    orders = [get(fit.decide(ambiguity=rp.Nominal()), "x") for fit in fits]
    np.testing.assert_allclose(orders, orders[0])


@pytest.mark.parametrize("ppl", ["PyMC", "NumPyro"])
def test_a_covariate_is_found_however_noise_hides_it(ppl):
    def in_pymc(x, unused, y):
        with pm.Model() as made:
            pm.Simulator("y", normal, pm.Normal("mu") + 0.01 * x, 5.0, observed=y)
        return made

    def in_numpyro(x, unused, y):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("row", len(y)):
            noise = numpyro.sample("noise", dist.Normal(0, 5))
            numpyro.sample("y", dist.Delta(mu + 0.01 * x + noise), obs=y)

    x, unused, y = np.random.default_rng(0).normal(0, [[1], [1], [5]], (3, 20))
    with quiet():
        fit = fitted(in_pymc if ppl == "PyMC" else in_numpyro, x, unused, y, posterior=rp.SMC(2000))
    assert fit._fitted.model.covariates == ("x",)


def test_too_small_a_budget_is_said():
    with pytest.warns(rp.RobasWarning, match="Raise simulations"):
        fitted(simulated(normal, (0, 1e9)), RNG.normal(5, 2, 30), posterior=rp.SMC(1000))


@pytest.mark.long
@pytest.mark.parametrize(
    ("posterior", "outliers"),
    [(rp.NPLMMD(40, lengthscale=0.15), 100), (rp.NPLMMD(40), 0), (rp.SMC(), 0)],
)
def test_g_and_k_has_its_true_parameters(posterior, outliers):
    """Its tails can reach the outliers, so only a narrow kernel ignores them."""

    def g_and_k(rng, a, b, g, k, size=None):
        z = rng.normal(size=size)
        return a + b * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z

    def model(y):
        with pm.Model() as made:
            a, g = pm.Normal("a", 0, 5), pm.Normal("g", 0, 2)
            b, k = pm.LogNormal("b", 0, 1), pm.LogNormal("k", -1, 1)
            pm.Simulator("y", g_and_k, a, b, g, k, observed=y)
        return made

    y = g_and_k(np.random.default_rng(3), 3, 1, 1, 0.5, 1000)
    y[:outliers] += np.resize([50, -50], outliers)
    with quiet():
        draws = fitted(model, y, posterior=posterior)._fitted.draws.samples
    found = [np.nanmedian(draws[name]) for name in "abgk"]
    np.testing.assert_allclose(found, [3, 1, 1, 0.5], atol=0.25)
