"""`time_limit`, on a clock that advances a second each time it is read."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import robas_ppl as rp
from robas_ppl.core import clock

DEMAND = np.random.default_rng(0).gamma(4, [1.0, 1.5, 2.0], (40, 3))
PRICES = np.array([2.0, 3.0, 5.0])
ORDERS = rp.Newsvendor(1, 4, integer=True, constraints=lambda x: [PRICES @ x <= 51.5])
ROUND = rp.Newsvendor(1, 4, integer=True, constraints=lambda x: [cp.norm(x) <= 9.3])


@pytest.fixture(autouse=True)
def fake_clock(monkeypatch):
    monkeypatch.setattr(clock, "monotonic", itertools.count().__next__)


def hurried(cost, ambiguity, samples=DEMAND):
    with pytest.warns(rp.RobasWarning) as caught:
        result = rp.solve(cost, samples, ambiguity, time_limit=0)
    messages = [str(each.message) for each in caught]
    assert sum("time_limit" in text for text in messages) == 1
    assert not any("No radius" in text for text in messages)
    assert not result["decision"]["converged"].all()
    return result


@pytest.mark.parametrize("cost", [ORDERS, ROUND])
def test_the_gap_of_a_hurried_decision_is_true(cost):
    sweep = rp.KL([0.1, 0.5])
    best = rp.solve(cost, DEMAND, sweep)["decision"]["worst_case_cost"].values
    result = hurried(cost, sweep)
    x, value = result["decision"]["x"].values, result["decision"]["worst_case_cost"].values
    assert (x == np.round(x)).all()
    assert all(cost.constraints(cp.Constant(each))[0].value() for each in x)
    assert (value - result["decision"]["gap"].values <= best + 1e-5).all()
    assert (best <= value + 1e-5).all()


@pytest.mark.parametrize("rule", [rp.Credible(), rp.CrossValidated()])
def test_a_hurried_rule_gives_the_decision_of_the_radius_it_reports(rule):
    cost = rp.Newsvendor(1, 4)
    found = hurried(cost, rp.KL(rule))["decision"]
    again = rp.solve(cost, DEMAND, rp.KL(float(found["radius"])))["decision"]
    assert float(found["worst_case_cost"]) == pytest.approx(float(again["worst_case_cost"]))


def test_mmd_and_descent_stop():
    result = hurried(rp.Newsvendor(1, 4), rp.MMD(0.05))
    assert (result["decision"]["x"] >= 0).all()
    cost = rp.JaxCost(lambda x, xi: jnp.abs(x - xi).sum(axis=1), np.zeros(3))
    assert hurried(cost, rp.Nominal())["decision"]["nominal_cost"] < DEMAND.sum(axis=1).mean()


def test_a_limit_that_is_not_reached_changes_nothing():
    free, limited = (rp.solve(ORDERS, DEMAND, rp.KL(0.1), time_limit=t) for t in (None, 1e6))
    assert (free["decision"]["x"] == limited["decision"]["x"]).all()
    assert limited["decision"]["converged"]


def test_the_clock_is_one_threads_own():
    with clock.running(0, progress=False), ThreadPoolExecutor(1) as pool:
        assert clock.expired()
        assert not pool.submit(clock.expired).result()
    assert not clock.expired()


@pytest.mark.parametrize("progress", [True, False])
def test_the_bar_obeys_progress(progress, monkeypatch, capsys):
    monkeypatch.setattr(clock, "_BAR_DELAY", 0)
    rp.solve(rp.Newsvendor(1, 4), DEMAND, rp.KL(0.1), progress=progress)
    assert ("Deciding" in capsys.readouterr().err) == progress


def test_a_negative_limit_is_refused():
    with pytest.raises(rp.SettingError, match="time_limit"):
        rp.solve(ORDERS, DEMAND, time_limit=-1)


def test_an_integer_program_that_runs_out_before_any_decision_goes_on(monkeypatch):
    best = float(rp.solve(ORDERS, DEMAND, rp.KL(0.1))["decision"]["worst_case_cost"])
    monkeypatch.setattr(clock, "remaining", lambda: 1e-9)
    found = hurried(ORDERS, rp.KL(0.1))["decision"]
    assert PRICES @ found["x"].values <= 51.5
    assert found["worst_case_cost"] - found["gap"] - 1e-5 <= best <= found["worst_case_cost"] + 1e-5


def test_decide_takes_a_time_limit():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 10)), 2), obs=y)

    trace = rp.Trace({"mean": np.random.default_rng(0).normal(4, 0.3, 200)})
    fit = rp.robust_decision(cost=rp.Newsvendor(1, 4), posterior=trace)(model).fit(DEMAND[:, 0])
    with pytest.warns(rp.RobasWarning, match="time_limit"):
        result = fit.decide(ambiguity=rp.KL(), scenarios=100, time_limit=0)
    assert not result["decision"]["converged"]
