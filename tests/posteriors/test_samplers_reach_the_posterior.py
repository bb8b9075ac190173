"""Each named method gives the model's posterior, or says why it may not."""

import warnings

import bambi as bmb
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from helpers import NEWSVENDOR, get, gram, least, quiet
from scipy import special, stats
from zoo import KINDS, gaussian

import robas_ppl as rp
from robas_ppl.posteriors import choice
from robas_ppl.posteriors.mcmc import with_tree_depth

SHORT = rp.RobustNUTS(300, 150, 2)


def robust(model, posterior, **settings):
    settings = {"ambiguity": rp.Nominal(), "progress": False} | settings
    return rp.robust_decision(model, cost=NEWSVENDOR, posterior=posterior, **settings)


def draws(fit, name):
    return get(fit.to_arviz(), name, "posterior")


def sales(stock, y):
    rate = numpyro.sample("rate", dist.Gamma(1, 0.1))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.RightCensoredDistribution(dist.Poisson(rate), y >= stock), obs=y)


@pytest.mark.long
@pytest.mark.parametrize(
    ("posterior", "stocks"),
    [(rp.NUTS(600, 200, 1), [0, 2, 5]), (SHORT, [0, 2, 5]), (rp.NPLMMD(), [4])],
)
def test_a_sell_out_is_a_demand_of_at_least_the_stock(posterior, stocks):
    stock = np.resize(stocks, 150)
    y = np.minimum(np.random.default_rng(1).poisson(4.5, 150), stock)
    rates = np.linspace(1, 10, 900)
    law = stats.poisson(rates[:, None])
    terms = np.where(y < stock, law.logpmf(y), law.logsf(stock - 1))
    weights = special.softmax(terms.sum(axis=1) - 0.1 * rates)
    mean = weights @ rates
    deviation = np.sqrt(weights @ (rates - mean) ** 2)
    found = draws(robust(sales, posterior).fit(stock if len(stocks) > 1 else stocks[0], y), "rate")
    assert found.mean() == pytest.approx(mean, abs=deviation / 2)
    assert found.std() == pytest.approx(deviation, rel=0.3)


def test_a_trace_of_censored_counts_is_said_to_be_too_high():
    reused = robust(sales, rp.Trace({"rate": np.full(4, 3.0)}))
    y = np.array([1, 4, 2, 4, 3])
    with pytest.warns(rp.RobasWarning, match="more than its record"):
        reused.fit(4, y)
    reused.fit(9, y)


@pytest.mark.long
def test_nuts_reaches_every_value_of_a_discrete_site():
    def model(y):
        shift = numpyro.sample("shift", dist.DiscreteUniform(-3, 2))
        with numpyro.plate("pair", 2):
            level = numpyro.sample("level", dist.DiscreteUniform(20, 23))
        mean = jnp.array([shift, *level]) + numpyro.sample("slack", dist.Normal(0, 0.01))
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

    y = np.array([-2.2, 22.6, 20.5])
    result = robust(model, rp.NUTS(2000, 100, 1)).fit(y).to_arviz()
    assert set(result["posterior"].data_vars) == {"shift", "level", "slack"}
    found = get(result, "shift", "posterior")[0], *get(result, "level", "posterior")[0].T
    supports = np.arange(-3, 3), np.arange(20, 24), np.arange(20, 24)
    for sampled, values, seen in zip(found, supports, y, strict=True):
        exact = special.softmax(stats.norm(values).logpdf(seen))
        assert (sampled[:, None] == values).mean(axis=0) == pytest.approx(exact, abs=0.05)


def squared(y, tilt):
    root = numpyro.sample("root", dist.Normal(tilt, 1))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(root**2, 1), obs=y)


@pytest.mark.long
def test_chains_start_far_enough_apart_to_show_a_second_mode():
    y = np.random.default_rng(0).normal(9, 1, 24)
    for seed in range(3):
        with pytest.warns(rp.RobasWarning, match="have not mixed"):
            fit = robust(squared, SHORT, seed=seed).fit(y, 0.0)
        assert np.sort(draws(fit, "root").mean(axis=1)) == pytest.approx([-3, 3], abs=0.2)


@pytest.mark.long
def test_a_chain_is_not_left_in_a_mode_without_mass():
    def model(x, y):
        root = numpyro.sample("root", dist.Normal(0.5, 3))
        numpyro.sample("y", dist.Normal(root**2 + x * root, 1), obs=y)

    x = np.resize([-1.0, 1.0], 24)
    y = np.random.default_rng(0).normal(9 + 3 * x, 1)
    found = draws(robust(model, rp.RobustNUTS(200, 100, 4)).fit(x, y), "root")
    assert found.mean(axis=1) == pytest.approx(np.full(4, 3), abs=0.2)


@pytest.mark.long
def test_the_maximum_tree_depth_is_reported():
    def ridge(y):
        a, b = (numpyro.sample(name, dist.Normal(0, 1e4)) for name in "ab")
        numpyro.sample("y", dist.Normal(a + b, 0.01), obs=y)

    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        result = robust(ridge, rp.RobustNUTS(50, 100, 1)).fit(np.full(3, 1.0)).to_arviz()
    assert any("maximum tree depth" in str(each.message) for each in heard)
    assert get(result, "tree_depth", "sample_stats").max() == 10


def test_a_trees_depth_follows_from_its_steps():
    found = with_tree_depth({"n_steps": np.array([1, 2, 3, 4, 7, 600, 1023])})
    assert found["tree_depth"].tolist() == [1, 2, 2, 3, 3, 10, 10]
    assert found["reached_max_treedepth"].tolist() == [False] * 6 + [True]


def own_effects(y):
    centre = numpyro.sample("centre", dist.Normal(0, 500))
    with numpyro.plate("farm", len(y)):
        crop = numpyro.sample("crop", dist.Normal(centre, 30))
        numpyro.sample("y", dist.Normal(crop, 0.5), obs=y)


@pytest.mark.long
def test_rows_with_effects_of_their_own_are_left_out_only_if_they_are_errors():
    for seed in range(4):
        y = np.random.default_rng(seed).normal(200, 30, 9)
        with quiet():
            result = robust(own_effects, SHORT, seed=seed).fit(y).to_arviz()
        assert not get(result, "discounted", "diagnostics").any()
        assert get(result, "crop", "posterior").mean(axis=(0, 1)) == pytest.approx(y, abs=0.3)
    y[4] = 900
    with quiet():
        result = robust(own_effects, SHORT).fit(y).to_arviz()
    assert np.flatnonzero(get(result, "discounted", "diagnostics")).tolist() == [4]


@pytest.mark.long
def test_a_row_that_the_fit_left_out_is_reported_as_discounted(monkeypatch):
    monkeypatch.setattr(choice, "RobustNUTS", lambda: SHORT)
    y = np.r_[stats.norm(25, 5).ppf((np.arange(8) + 0.5) / 8), 70.0]
    with quiet():
        result = robust(gaussian, None).fit(y).decide()
    assert get(result, "mu", "posterior").mean() == pytest.approx(25, abs=0.5)
    assert np.flatnonzero(get(result, "discounted", "diagnostics")).tolist() == [8]
    assert "1 of 9 left out of the fit (8)" in rp.summary(result)["rows_discounted"].iloc[0]


@pytest.mark.long
def test_rows_that_share_no_parameter_each_get_their_own_order(monkeypatch):
    def model(y):
        with numpyro.plate("kiosk", len(y)):
            numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(4, 0.1))), obs=y)

    monkeypatch.setattr(choice, "RobustNUTS", lambda: SHORT)
    y = np.array([22, 35, 61, 40, 28, 55])
    orders = get(robust(model, None).fit(y).decide(given="observed"), "x")
    assert orders.ravel() == pytest.approx(stats.nbinom(4 + y, 1.1 / 2.1).ppf(8 / 11), abs=1.5)


@pytest.mark.parametrize("posterior", [rp.RobustNUTS(), rp.NUTS()])
@pytest.mark.parametrize("language", ["numpyro", "pymc"])
def test_mcmc_on_a_simulator_names_the_method_that_takes_one(posterior, language):
    def black_box(y):
        with pm.Model() as model:
            pm.Simulator(
                "y", lambda rng, mu, size: rng.normal(mu, 1, size), pm.Normal("mu"), observed=y
            )
        return model

    model = black_box if language == "pymc" else KINDS["g_and_k"].numpyro
    with pytest.raises(
        rp.ModelError, match=r"only be simulated. Leave posterior unset, or use NPL"
    ):
        robust(model, posterior).fit(np.linspace(1, 4, 12))


def test_a_limit_that_only_the_highest_rows_reach_is_a_covariate():
    def model(stock, y):
        with pm.Model() as built:
            pm.Censored("y", pm.Normal.dist(pm.Normal("mu", 0, 100), 1), None, stock, observed=y)
        return built

    stock = np.resize([20.0, 21.0], 12)
    y = np.minimum(np.linspace(18, 22, 12), stock)
    with pytest.raises(rp.ModelError, match="Add 'stock' to covariates"):
        robust(model, rp.NPLMMD()).fit(stock, y)


@pytest.mark.long
def test_a_censored_bambi_response_is_no_simulator_wherever_its_limit_lies():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    demand = rng.normal(500 + 10 * x, 20)
    status = np.where(demand > 530, "right", "none")
    frame = pd.DataFrame({"x": x, "y": np.minimum(demand, 530), "status": status})
    with pytest.raises(rp.ModelError, match="depends on its own observed values"):
        robust(bmb.Model("censored(y, status) ~ x", frame), rp.NPLMMD()).fit()


@pytest.mark.long
@pytest.mark.parametrize("trials", [1, None])
def test_npl_mmd_sums_over_a_small_support(trials):
    """Each group's draws are centred on its own least MMD, and about as wide as its posterior."""

    def model(group, y):
        p = numpyro.sample("p", dist.Beta(1, 1).expand([3]))[group]
        numpyro.sample("y", dist.Binomial(trials, p) if trials else dist.Poisson(p), obs=y)

    def law(p):
        return stats.binom(trials, p) if trials else stats.poisson(p)

    group, values = np.arange(750) % 3, np.arange(8)
    y = law(np.array([0.04, 0.07, 0.2])[group]).rvs(random_state=2)
    summed = robust(model, rp.NPLMMD(lengthscale=1), covariates=["group"])
    found, kernel = draws(summed.fit(group, y), "p"), gram(values[:, None], values[:, None], 1)
    for k in range(3):
        seen = np.bincount(y[group == k], minlength=8) / 250
        nearest = least(lambda p, q=seen: (d := law(p).pmf(values) - q) @ kernel @ d, 0, 1).x
        deviation = law(nearest).std() / np.sqrt(250)
        assert found[..., k].mean() == pytest.approx(nearest, abs=deviation / 4)
        assert found[..., k].std() == pytest.approx(deviation, rel=0.2)
