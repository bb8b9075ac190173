"""Decisions that are inputs of the model, against closed forms and brute force."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import get, quiet
from scipy import optimize, special, stats

import robas_ppl as rp
from robas_ppl.ambiguity.chi_squared import ChiSquared
from robas_ppl.ambiguity.total_variation import TotalVariation

RNG = np.random.default_rng(0)
PRICE, WEEKEND = RNG.uniform(1, 3, 60), np.arange(60) % 2
PROFIT = rp.Intervention(lambda x, xi: -(x["price"] - 0.8) * xi[:, 0], {"price": rp.Box(1, 3)})


def fitted(model, truth, cost, *data):
    trace = rp.Trace({name: np.array([value] * 4, float) for name, value in truth.items()})
    return rp.robust_decision(model, cost=cost, posterior=trace).fit(*data)


def linear(price, weekend, y):
    a = numpyro.sample("a", dist.Normal(100, 50))
    b = numpyro.sample("b", dist.Normal(30, 20))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(a + 20 * weekend - b * price, 8), obs=y)


@pytest.fixture(scope="module")
def shop():
    y = 100 + 20 * WEEKEND - 30 * PRICE + 8 * np.random.default_rng(1).normal(size=60)
    return fitted(linear, {"a": 100, "b": 30}, PROFIT, PRICE, WEEKEND, y)


def test_linear_demand_has_the_closed_form_price_for_each_case_and_radius(shop):
    """A KL ball lowers a Gaussian's mean by `sigma * sqrt(2 * radius)`."""
    result = shop.decide(given={"weekend": [0, 1]}, ambiguity=rp.KL([0, 0.5]))
    intercept = np.array([[100], [120]]) - 8 * np.sqrt([0, 1])
    best = (intercept / 30 + 0.8) / 2
    np.testing.assert_allclose(result["decision"]["x"].sel(input="price"), best, atol=0.01)
    np.testing.assert_allclose(get(result, "worst_case_cost"), -30 * (best - 0.8) ** 2, rtol=0.01)
    profile = result["profile"].isel(case=0, radius=0, input=0)
    price = profile["value"].values
    expected = -(price - 0.8) * (100 - 30 * price)
    np.testing.assert_allclose(profile["nominal_cost"], expected, atol=0.3)
    assert "causal" in repr(rp.summary(result))
    assert rp.plot_decision(result).get_xlabel().startswith("price")
    plt.close("all")


def test_the_default_is_a_cautious_kl_ball_and_prices_your_own_input(shop):
    best = shop.decide(given={"weekend": 0})
    assert best["decision"].attrs["ambiguity"] == "KL"
    assert get(best, "worst_case_cost") > get(best, "nominal_cost")
    own = shop.evaluate({"price": 1.5}, given={"weekend": 0}, ambiguity=rp.Nominal())
    assert get(own, "nominal_cost") == pytest.approx(-0.7 * 55, rel=0.005)
    assert get(own, "gap") == pytest.approx(30 * (31 / 15 - 1.5) ** 2, rel=0.01)


def test_rows_decided_together_share_a_constraint(shop):
    cost = rp.Intervention(
        lambda x, xi: -xi @ (x["price"] - 0.8),
        {"price": rp.Box(1, 3)},
        lambda x: [x["price"].sum() <= 4],
    )
    given = pd.DataFrame({"weekend": [0, 1]}, ["fri", "sat"])
    result = shop.decide(cost=cost, given=given, joint=True, ambiguity=rp.Nominal(), scenarios=200)
    x = result["decision"]["x"].sel(input=["price[fri]", "price[sat]"])
    np.testing.assert_allclose(x, [2 - 1 / 6, 2 + 1 / 6], atol=0.02)


def test_counts_have_the_closed_form_price_and_warn_beyond_the_data():
    def counts(price, y):
        b = numpyro.sample("b", dist.Normal(1, 1))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Poisson(jnp.exp(5 - b * price)), obs=y)

    price = 1 + PRICE / 4
    y = np.random.default_rng(2).poisson(np.exp(5 - 0.8 * price))
    with pytest.warns(rp.RobasWarning, match="outside the range of the data: price"):
        result = fitted(counts, {"b": 0.8}, PROFIT, price, y).decide(ambiguity=rp.Nominal())
    assert get(result, "x").item() == pytest.approx(0.8 + 1 / 0.8, abs=0.04)


def test_listed_prices_in_pymc_have_their_exact_costs():
    pm = pytest.importorskip("pymc")

    def demand(price, y):
        with pm.Model() as model:
            b = pm.Normal("b", 30, 10)
            pm.Normal("y", 100 - b * pm.Data("price", price), 2, observed=y)
        return model

    prices, y = np.array([1.5, 2, 2.5]), np.random.default_rng(5).normal(100 - 30 * PRICE, 2)
    cost = rp.Intervention(PROFIT.fn, {"price": prices})
    result = fitted(demand, {"b": 30}, cost, PRICE, y).decide(ambiguity=rp.Nominal())
    assert get(result, "x").item() == 2
    exact = -(prices - 0.8) * (100 - 30 * prices)
    np.testing.assert_allclose(get(result, "nominal_cost", "profile")[0], exact, rtol=0.002)


def test_a_budget_is_split_as_the_lagrangian_says():
    gains, rng = np.array([30.0, 20, 3]), np.random.default_rng(3)
    spend = pd.DataFrame(rng.uniform(0, 12, (40, 3)), columns=["tv", "web", "radio"])

    def mix(spend, y):
        gain = numpyro.sample("gain", dist.Normal(20, 10).expand([3]))
        with numpyro.plate("week", len(y)):
            numpyro.sample("y", dist.Normal(jnp.log1p(np.asarray(spend)) @ gain, 2), obs=y)

    limits = rp.Box(0, {"web": 10, "radio": 10, "tv": 5})
    cost = rp.Intervention(
        lambda x, xi: -xi[:, 0], {"spend": limits}, lambda x: [x["spend"].sum() == 10]
    )
    y = np.log1p(spend.to_numpy()) @ gains + 2 * rng.normal(size=40)
    with quiet():
        result = fitted(mix, {"gain": gains}, cost, spend, y).decide(ambiguity=rp.Nominal())

    def split(multiplier):
        return np.clip(gains / multiplier - 1, 0, [5, 10, 10])

    best = split(optimize.brentq(lambda m: split(m).sum() - 10, 0.1, 100))
    x = result["decision"]["x"].sel(input=["spend[tv]", "spend[web]", "spend[radio]"])
    np.testing.assert_allclose(x, best, atol=0.03)


def test_text_arms_in_a_frame_match_brute_force():
    rates, worth = {"A": 0.5, "B": 0.1, "C": 0.3}, {"A": 1.0, "B": 6.0, "C": 1.5}

    def trial(frame, y):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([3]))
        arm = pd.Index(list(rates)).get_indexer(frame["arm"])
        with numpyro.plate("visit", len(y)):
            numpyro.sample("y", dist.Bernoulli(rate[arm]), obs=y)

    frame = pd.DataFrame({"arm": list(rates) * 30})
    y = np.random.default_rng(4).binomial(1, frame["arm"].map(rates))
    cost = rp.Intervention(lambda x, xi: -worth[x["arm"]] * xi[:, 0], {"arm": list(rates)})
    result = fitted(trial, {"rate": list(rates.values())}, cost, frame, y).decide(
        ambiguity=rp.KL([0, 0.05])
    )
    q = np.linspace(0, 1, 100_001)
    worst = [
        -worth[arm] * q[special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) <= 0.05].min()
        for arm, p in rates.items()
    ]
    np.testing.assert_allclose(get(result, "worst_case_cost", "profile")[1, 0], worst, atol=0.02)
    assert result["decision"]["x"].idxmax("input").values.tolist() == ["arm=B", "arm=A"]


def test_options_and_a_range_mix_under_a_constraint(shop):
    cost = rp.Intervention(
        PROFIT.fn,
        {"price": rp.Box(1, None), "weekend": [0, 1]},
        lambda x: [x["price"] <= 2.9 - 1.1 * x["weekend"]],
    )
    result = shop.decide(cost=cost, ambiguity=rp.BayesianKL(1e-4))
    np.testing.assert_allclose(get(result, "x"), [1.8, 1], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ambiguity": rp.MMD()}, "only reweights"),
        ({"ambiguity": rp.ExpectedKL()}, "no one radius"),
        ({"ambiguity": rp.KL(rp.CrossValidated())}, "held-out rows"),
        ({"given": {"price": 2, "weekend": 0}}, "Leave it out"),
        ({"given": None}, "given lacks"),
        ({"cost": rp.Intervention(PROFIT.fn, {"prize": [1, 2]})}, "covariates are"),
        ({"cost": rp.Intervention(PROFIT.fn, {"price": rp.Box(1, None)})}, "no limit"),
        ({"cost": rp.Intervention(PROFIT.fn, PROFIT.inputs, lambda x: x["price"] >= 4)}, "Loosen"),
    ],
)
def test_refusals_say_what_to_change(shop, options, message):
    with pytest.raises(rp.RobasError, match=message):
        shop.decide(**{"given": {"weekend": 0}} | options)


def test_samples_cannot_judge_an_intervention():
    with pytest.raises(rp.SettingError, match=r"fit\.decide"):
        rp.solve(PROFIT, [1.0, 2.0, 3.0])


def test_other_reweighting_sets_have_their_closed_forms(shop):
    cost = rp.Intervention(PROFIT.fn, {"price": [1.5, 2]})
    options = {"cost": cost, "given": {"weekend": 0}}
    result = shop.decide(ambiguity=ChiSquared(0.04), **options)
    assert get(result, "worst_case_cost") == pytest.approx(-1.2 * (40 - 0.2 * 8), rel=0.005)
    # The best tenth of the days becomes the worst scenario.
    result = shop.decide(ambiguity=TotalVariation(0.1), **options)
    kept = 0.9 * 40 - 8 * stats.norm.pdf(stats.norm.ppf(0.9))
    lowest = get(result, "points", "scenarios").min()
    assert get(result, "worst_case_cost") == pytest.approx(-1.2 * (kept + 0.1 * lowest), rel=0.005)


def test_a_service_level_is_refused_and_a_time_limit_is_kept(shop):
    with pytest.raises(rp.SettingError, match="subject_to"):
        shop.decide(given={"weekend": [0]}, subject_to=[rp.FillRate(0.9)])
    with pytest.warns(rp.RobasWarning, match="time_limit"):
        result = shop.decide(given={"weekend": [0]}, ambiguity=rp.Nominal(), time_limit=0)
    # The best of the scan, whose steps are an eighth apart.
    assert get(result, "x").item() == pytest.approx((100 / 30 + 0.8) / 2, abs=1 / 8)
    assert not get(result, "converged").any()
