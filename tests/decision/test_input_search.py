"""Interventions: the model compiled once, its gradients, held inputs and limits."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import get, quiet
from scipy import optimize, special, stats

import robas_ppl as rp
from robas_ppl.decision.inputs.trials import Trials
from robas_ppl.solvers.input_search import _Descent

RNG = np.random.default_rng(0)
PRICE = RNG.uniform(1, 3, 40)
PROFIT = rp.Intervention(lambda x, xi: -(x["price"] - 0.8) * xi[:, 0], {"price": rp.Box(1, 3)})
NOMINAL = {"ambiguity": rp.Nominal()}


def in_numpyro(mean):
    def demand(price, y):
        a = numpyro.sample("a", dist.Normal(100, 50))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(a + mean(price), 8), obs=y)

    return demand


def in_pymc(price, y):
    with pm.Model() as model:
        log_price = pm.math.log(pm.Data("price", price))
        pm.Normal(
            "y", pm.Normal("a", 100, 50) - 30 * pm.math.exp(log_price / 2) ** 2, 8, observed=y
        )
    return model


def fitted(model, cost=PROFIT):
    trace = rp.Trace({"a": np.full(4, 100.0)})
    y = 100 - 30 * PRICE + 8 * np.random.default_rng(1).normal(size=40)
    return rp.robust_decision(model, cost=cost, posterior=trace).fit(PRICE, y)


@pytest.fixture(scope="module")
def shop():
    return fitted(in_numpyro(lambda price: -30 * price))


@pytest.fixture
def calls(monkeypatch):
    """How often the model is built again, and a descent goes without gradients."""
    made = {"_rebuilt": 0, "_by_values": 0}
    for owner, name in ((Trials, "_rebuilt"), (_Descent, "_by_values")):

        def counted(*args, name=name, own=getattr(owner, name)):  # noqa: B008
            made[name] += 1
            return own(*args)

        monkeypatch.setattr(owner, name, counted)
    return made


@pytest.mark.parametrize("model", [in_numpyro(lambda price: -30 * (price - 2) - 60), in_pymc])
def test_the_model_is_staged_three_times_and_its_gradient_is_followed(model, calls):
    result = fitted(model).decide(ambiguity=rp.KL(0.5))
    assert get(result, "x").item() == pytest.approx((92 / 30 + 0.8) / 2, abs=0.01)
    assert calls == {"_rebuilt": 3, "_by_values": 0}


def test_what_numpy_makes_of_an_input_is_not_frozen(calls):
    result = fitted(in_numpyro(lambda price: -30 * np.exp(np.log(price)) - 0.1)).decide(**NOMINAL)
    assert get(result, "x").item() == pytest.approx((99.9 / 30 + 0.8) / 2, abs=0.01)
    assert calls["_rebuilt"] > 10


def test_a_window_that_the_probes_miss_is_found_at_the_decision():
    """Without the window the best price is 2.07, which is inside it."""
    dip = in_numpyro(lambda p: -30 * p - 20 * (np.abs(np.asarray(p) - 2.15) < 0.17))
    with quiet():
        assert get(fitted(dip).decide(**NOMINAL), "x").item() == pytest.approx(1.98, abs=0.03)


def test_a_jump_in_the_cost_is_not_missed_by_the_gradient(shop):
    """A penalty of 20 whenever demand is below 40."""

    def cost(x, xi):
        return PROFIT.fn(x, xi) + 20 * (xi[:, 0] < 40)

    def exact(p):
        return -(p - 0.8) * (100 - 30 * p) + 20 * stats.norm.cdf(40, 100 - 30 * p, 8)

    result = shop.decide(cost=rp.Intervention(cost, PROFIT.inputs), **NOMINAL)
    best = optimize.minimize_scalar(exact, bounds=(1, 2)).x
    assert get(result, "x").item() == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize("radius", [0, 0.02])
def test_limits_on_a_mean_and_on_a_chance_hold_over_the_set(shop, radius):
    ball = {"ambiguity": rp.KL(radius)}
    result = shop.decide(subject_to=[rp.Limit(lambda x, xi: -xi[:, 0], -50)], **ball)
    assert get(result, "x").item() == pytest.approx((50 - 8 * np.sqrt(2 * radius)) / 30, abs=0.005)
    assert 0 <= get(result, "slack", "limits").item() < 0.05

    result = shop.decide(subject_to=[rp.Limit(lambda x, xi: xi[:, 0] < 40, 0.1)], **ball)
    chance = optimize.brentq(
        lambda p: special.rel_entr([0.1, 0.9], [p, 1 - p]).sum() - radius - 1e-12, 1e-6, 0.1
    )
    best = (60 + 8 * stats.norm.ppf(chance)) / 30
    assert get(result, "x").item() == pytest.approx(best, abs=0.015)
    assert 0.097 < get(result, "worst_case", "limits").item() <= 0.1
    assert not get(result, "meets_limits", "profile")[0, -1]


def test_a_limit_that_cannot_be_met_is_said(shop):
    limits = [rp.Limit(lambda x, xi: -xi[:, 0], -80)]
    with pytest.raises(rp.InfeasibleError, match=r"nearest, \{'price': 1.0\}, gives -70"):
        shop.decide(subject_to=limits, **NOMINAL)
    with pytest.warns(rp.RobasWarning, match="x does not meet"):
        shop.evaluate({"price": 2}, subject_to=[rp.Limit(limits[0].cost, -50)], **NOMINAL)
    with pytest.raises(rp.SettingError, match="only with an Intervention"):
        rp.solve(rp.Newsvendor(3, 8), PRICE, subject_to=limits)


def test_a_held_input_has_one_value_for_all_the_periods(shop):
    def cost(x, xi):
        return -(x["price"] - 0.8) * xi @ jnp.ones(8)

    held = rp.Intervention(cost, PROFIT.inputs, hold=["price"])
    result = shop.decide(cost=held, periods=8, **NOMINAL)
    assert result["decision"]["x"].to_series().to_dict() == {
        "price": pytest.approx(31 / 15, abs=0.01)
    }
    assert get(result, "nominal_cost") == pytest.approx(-8 * 30 * (31 / 15 - 0.8) ** 2, rel=0.005)
    with pytest.raises(rp.SettingError, match="hold must list"):
        rp.Intervention(cost, PROFIT.inputs, hold=["prize"])
