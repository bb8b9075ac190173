"""The radius under a premium: what it may cost, and how many solves it takes to find."""

import numpy as np
import pytest
from helpers import get

import robas_ppl as rp
from robas_ppl.core.bootstrap import dirichlet_quantile
from robas_ppl.core.data import Axis
from robas_ppl.core.scenarios import Scenarios, uniform

COST = rp.Newsvendor(3, 8)
PREMIUM = 0.001


def costs(order, demand):
    return np.maximum(3 * (order - demand), 8 * (demand - order))


def demands():
    """Counts, whose best order rests on one value for a wide range of radii."""
    rng = np.random.default_rng(0)
    return [rng.negative_binomial(4, 4 / (4 + mean), 300) for mean in np.geomspace(2, 80, 12)]


@pytest.mark.parametrize("kind", [rp.MMD, rp.KL])
def test_the_order_keeps_to_the_premium_by_a_radius_that_is_no_larger(kind):
    lowered = []
    for demand in demands():
        best = costs(np.quantile(demand, 8 / 11, method="inverted_cdf"), demand)
        budget = PREMIUM * (dirichlet_quantile(best, np.ones(len(best)), 0.9) - best.mean())
        free, limited = (
            rp.solve(COST, demand, kind(rp.Credible(premium=premium)))
            for premium in (None, PREMIUM)
        )
        assert costs(get(limited, "x"), demand).mean() - best.mean() <= budget * 1.001
        lowered.append(costs(get(free, "x"), demand).mean() - best.mean() > budget)
        assert get(limited, "radius") < get(free, "radius") * (1 if lowered[-1] else 1.05)
        # Under MMD the price can fall again as the radius grows, where the search does not look.
        if kind is rp.KL and not lowered[-1]:
            assert get(limited, "radius") == pytest.approx(get(free, "radius"), rel=0.05)
    assert any(lowered)
    assert not all(lowered)


@pytest.mark.parametrize("kind", [rp.MMD, rp.KL])
def test_a_price_that_does_not_fall_with_the_radius_takes_few_solves(kind, monkeypatch):
    solves, solve = [], rp.Credible._try_case

    def counted(rule, program, sample, offset):
        solves[-1] += offset > 0
        return solve(rule, program, sample, offset)

    monkeypatch.setattr(rp.Credible, "_try_case", counted)
    for demand in demands():
        solves.append(0)
        rp.solve(COST, demand, kind(rp.Credible(premium=PREMIUM)))
    assert max(solves) <= 6
    assert np.mean(solves) <= 4


@pytest.mark.parametrize("kind", [rp.MMD, rp.KL])
def test_no_premium_at_all_gives_the_order_of_least_expected_cost(kind):
    demand = np.random.default_rng(0).gamma(3, 10, 200)
    least = min(costs(order, demand).mean() for order in demand)
    result = rp.solve(COST, demand, kind(rp.Credible(premium=0)))
    assert costs(get(result, "x"), demand).mean() == pytest.approx(least, rel=1e-12)


@pytest.mark.parametrize("skew", [0.9, 1.3])
def test_an_early_trial_can_be_chosen_after_far_larger_radii_were_tried(skew):
    """Those need fewer of the kernel's features than the early one was solved with."""
    demand = np.random.default_rng(0).lognormal(3, skew, (300, 1))
    scenarios = Scenarios(demand, uniform(300), Axis("column", 1), False)
    program = rp.MMD()._program(scenarios, COST._bind(scenarios.columns, demand))
    program.prepare([program], [0.005])
    early = program.solve(0.005)
    for radius in (0.02, 0.5):
        program.solve(radius)
    alone = get(rp.solve(COST, demand, rp.MMD(0.005)), "worst_case_cost")
    assert program.conclude(0.005, early).worst.value == pytest.approx(alone, rel=1e-3)
