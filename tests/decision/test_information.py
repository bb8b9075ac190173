"""`value_of_information`, against closed forms."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import robas_ppl as rp

RNG = np.random.default_rng(0)
NORMAL = stats.norm.ppf((RNG.permutation(1000) + 0.5) / 1000)
OTHER = RNG.permutation(NORMAL)


def from_draws(model, cost, draws, *data):
    return rp.robust_decision(model, cost=cost, posterior=rp.Trace(draws)).fit(*data)


def location(y):
    mu = numpyro.sample("mu", dist.Normal(0, 1000))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)


@pytest.fixture(scope="module")
def shop():
    draws = {"mu": 50 + 5 / np.sqrt(10) * NORMAL}
    return from_draws(location, rp.Newsvendor(3, 8), draws, 50 + 5 * NORMAL[:10])


@pytest.mark.parametrize("rows", [None, 5, 100])
def test_a_normal_newsvendor(shop, rows):
    """Its least cost is `(h + b) φ(z)` times the predictive's deviation."""
    left = 0 if rows is None else 1 / (10 + rows)
    exact = 11 * stats.norm.pdf(stats.norm.ppf(8 / 11)) * 5 * (np.sqrt(1.1) - np.sqrt(1 + left))
    value, error = shop.value_of_information(rows)
    assert value == pytest.approx(exact, rel=0.1)
    assert 0 < error < 0.15 * exact


def test_no_rows_are_worth_nothing_and_mistakes_are_named(shop):
    assert shop.value_of_information(0) == (0, 0)
    for arguments, message in (({"rows": -1}, "rows"), ({"costs": None}, "decide's arguments")):
        with pytest.raises(rp.SettingError, match=message):
            shop.value_of_information(**arguments)


def trial(arm, y):
    rate = numpyro.sample("rate", dist.Beta(1, 1).expand([2]))
    with numpyro.plate("visit", len(y)):
        numpyro.sample("y", dist.Bernoulli(rate[arm]), obs=y)


ERROR = np.sqrt(0.1 * 0.9 / 1000)


@pytest.fixture(scope="module")
def arms():
    """The second is ahead by half a deviation of their difference."""
    rates = np.c_[0.1 + ERROR * NORMAL, 0.1 + ERROR * (np.sqrt(0.5) + OTHER)]
    cost = rp.Intervention(lambda x, xi: -1000 * xi[:, 0], {"arm": [0, 1]})
    return from_draws(trial, cost, {"rate": rates}, np.arange(60) % 2, (np.arange(60) < 6) * 1)


@pytest.mark.parametrize(
    ("rows", "resolved"),
    [
        (None, 1),
        (pd.DataFrame({"arm": [0, 1] * 1000}), 0.5),
        ({"arm": [1] * 3000}, 0.375),
        (500, 0.2),
    ],
)
def test_two_arms(arms, rows, resolved):
    """The unit normal loss, at the deviation of what the difference will be thought to be."""
    deviation = ERROR * np.sqrt(2 * resolved)
    z = ERROR * np.sqrt(0.5) / deviation
    exact = 1000 * deviation * (stats.norm.pdf(z) - z * stats.norm.sf(z))
    value, error = arms.value_of_information(rows)
    assert abs(value - exact) < 3 * error < 0.5 * exact


def test_options_have_their_intervals_and_chances(arms):
    options = arms.decide(ambiguity=rp.Nominal())["options"]
    assert options["option"].values.tolist() == ["arm=0", "arm=1"]
    np.testing.assert_allclose(options["chance_best"], stats.norm.cdf([-0.5, 0.5]), atol=0.04)
    width = 2 * stats.norm.ppf(0.95) * 1000 * ERROR
    np.testing.assert_allclose(options["cost_high"] - options["cost_low"], width, rtol=0.1)


def test_a_price():
    """With demand `a - 30 p`, the best profit is `a² / 120`, so knowing `a` adds `Var(a) / 120`."""

    def demand(price, y):
        a = numpyro.sample("a", dist.Normal(100, 50))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(a - 30 * price, 8), obs=y)

    price = np.linspace(1, 3, 16)
    cost = rp.Intervention(lambda x, xi: -x["price"] * xi[:, 0], {"price": rp.Box(1, 3)})
    fit = from_draws(demand, cost, {"a": 120 + 2 * NORMAL}, price, 120 - 30 * price + NORMAL[:16])
    assert fit.value_of_information().value == pytest.approx(4 / 120, rel=0.1)
    assert fit.value_of_information(16).value == pytest.approx(2 / 120, rel=0.1)


def test_the_default_leaves_the_rates_of_a_large_test_as_they_were_fitted():
    arm, y = np.repeat([0, 1], 1000), np.r_[np.arange(1000) < 48, np.arange(1000) < 60] * 1
    cost = rp.Intervention(lambda x, xi: -xi[:, 0], {"arm": [0, 1]})
    options = rp.robust_decision(trial, cost=cost).fit(arm, y).decide()["options"]
    np.testing.assert_allclose(-options["nominal_cost"], np.array([49, 61]) / 1002, atol=0.0015)
    rates = RNG.beta([49, 61], [953, 941], (100_000, 2))
    assert options["chance_best"][1] == pytest.approx((np.diff(rates) > 0).mean(), abs=0.05)
