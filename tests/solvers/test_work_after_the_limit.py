"""How much is still done once time is up, in steps, on a clock that only solves advance."""

import cvxpy as cp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import get, kl_worst_case, least, quiet

import robas_ppl as rp
from robas_ppl.ambiguity.transport import sinkhorn
from robas_ppl.core import clock
from robas_ppl.decision.inputs.candidates import Candidates

RNG = np.random.default_rng(4)
RETURNS = RNG.normal(np.linspace(0, 0.02, 10), np.linspace(0.02, 0.07, 10), (60, 10))
DEMAND = RNG.gamma(6, [2.0, 3.0, 4.0], (30, 3))
RISK = rp.Limit(rp.CVaR(rp.Portfolio(), 0.8), 0.03)
HOUR = 3600  # longer than any solver would take in earnest


@pytest.fixture
def steps(monkeypatch):
    """Makes each call of a function take an hour, and returns the list of calls."""
    calls = []
    monkeypatch.setattr(clock, "monotonic", lambda: HOUR * len(calls))

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*args, **kwargs):
            calls.append(name)
            return function(*args, **kwargs)

        monkeypatch.setattr(owner, name, counted)
        return calls

    return count


@pytest.mark.parametrize("hours", [0, 40])
def test_positions_under_a_limit_end_with_a_decision_that_meets_it(steps, hours):
    calls = steps(cp.Problem, "solve")
    with pytest.warns(rp.RobasWarning, match="time_limit"):
        result = rp.solve(
            rp.Portfolio(max_assets=3),
            RETURNS,
            rp.KL(0.05),
            subject_to=[RISK],
            time_limit=hours * HOUR,
        )
    assert len(calls) <= max(hours + 5, 25)
    x = get(result, "x")
    assert np.count_nonzero(x) <= 3
    losses = -RETURNS @ x
    tail = least(
        lambda t: t + kl_worst_case(np.maximum(losses - t, 0), 0.05) / 0.2, 0, losses.max()
    )
    assert tail.fun <= 0.03 + 1e-6
    assert get(result, "worst_case_cost") == pytest.approx(kl_worst_case(losses, 0.05))
    assert not get(result, "converged")


def test_a_limit_with_next_to_no_room_is_still_met_and_one_with_none_is_refused(steps):
    lowest = get(rp.solve(RISK.cost, RETURNS, rp.KL(0.05)), "worst_case_cost")
    steps(cp.Problem, "solve")

    def hurried(at_most):
        limits = [rp.Limit(RISK.cost, at_most)]
        with quiet():
            return rp.solve(rp.Portfolio(), RETURNS, rp.KL(0.05), subject_to=limits, time_limit=0)

    assert get(hurried(lowest + 1e-4), "slack", "limits") >= -1e-7
    with pytest.raises(rp.InfeasibleError, match="best level"):
        hurried(lowest - 1e-3)


def test_time_to_spare_changes_nothing_under_a_limit():
    free, timed = (
        rp.solve(rp.Portfolio(), RETURNS, rp.KL(0.05), subject_to=[RISK], time_limit=seconds)
        for seconds in (None, 1e6)
    )
    assert get(timed, "x") == pytest.approx(get(free, "x"), abs=1e-6)
    assert get(timed, "converged")


def test_a_two_stage_search_for_whole_units_stops(steps):
    def rush(x, xi):
        return 5 * cp.sum(cp.pos(xi - x)), []

    calls = steps(cp.Problem, "solve")
    with pytest.warns(rp.RobasWarning, match="time_limit"):
        result = rp.solve(rp.TwoStage(cp.sum, rush, 3, integer=True), DEMAND, rp.KL(), time_limit=0)
    assert len(calls) <= 15
    assert (get(result, "x") % 1 == 0).all()


def test_a_sinkhorn_descent_stops(steps):
    calls = steps(sinkhorn._Entropic, "worst_case")
    with pytest.warns(rp.RobasWarning, match="time_limit"):
        rp.solve(rp.Newsvendor(1, 4), DEMAND[:8], rp.Sinkhorn(5, 1, 1), time_limit=3 * HOUR)
    assert len(calls) <= 3 + 3


def test_an_intervention_stops_among_its_options(steps):
    def sales(price, y):
        slope = numpyro.sample("slope", dist.Normal(3, 1))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(20 - slope * price, 1), obs=y)

    prices = np.linspace(1, 5, 30)
    cost = rp.Intervention(lambda x, xi: -x["price"] * xi[:, 0], {"price": list(prices)})
    robust = rp.robust_decision(sales, cost=cost, posterior=rp.Trace({"slope": np.full(4, 3.0)}))
    fit = robust.fit(prices, RNG.normal(20 - 3 * prices))
    calls = steps(Candidates, "_simulate")
    with pytest.warns(rp.RobasWarning, match="time_limit"):
        result = fit.decide(ambiguity=rp.Nominal(), scenarios=20, time_limit=5 * HOUR)
    assert len(calls) == 4  # the search has three quarters of the time
    assert get(result, "x").item() == prices[3]
    assert np.isnan(get(result, "gap"))
