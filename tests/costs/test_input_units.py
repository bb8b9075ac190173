"""An intervention's constraints mean the same in any units."""

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import get, quiet

import robas_ppl as rp
from robas_ppl.core.data import Axis
from robas_ppl.costs.input_space import InputSpace

UNITS = pytest.mark.parametrize("unit", [1e-6, 1, 3e7, 1e11])


def region(box, constraints):
    inputs = {"dose": box, "price": rp.Box(1, 3)}
    cost = rp.Intervention(lambda x, xi: xi[:, 0], inputs, constraints)
    (only,) = InputSpace(cost, {"dose": Axis("dose", 3), "price": None}, None).regions
    return only


@UNITS
@pytest.mark.parametrize("top", [8, 1e10, None])
@pytest.mark.parametrize(
    ("rule", "highest"),
    [
        (lambda dose, price, unit: dose @ np.array([1, 2, 4]) == 6 * unit, [6, 3, 1.5]),
        (lambda dose, price, unit: dose.sum() <= unit * (8 - price), [7, 7, 7]),
        (lambda dose, price, unit: cp.norm(dose) <= 5 * unit, [5, 5, 5]),
        (lambda dose, price, unit: cp.sum_squares(dose) <= 16 * unit**2, [4, 4, 4]),
    ],
)
def test_the_range_of_each_input_is_what_the_constraint_leaves(unit, top, rule, highest):
    box = rp.Box(0, top and top * unit)
    found = region(box, lambda x: [rule(x["dose"], x["price"], unit)])
    assert found.lower == pytest.approx([0, 0, 0, 1], abs=0)
    assert found.upper / [unit, unit, unit, 1] == pytest.approx([*highest, 3], rel=1e-5)
    assert found.contains(found.nearest(np.full(4, 0.9)), slack=1e-6)


@UNITS
def test_a_budget_that_the_box_cannot_spend_is_infeasible(unit):
    with pytest.raises(rp.InfeasibleError, match="Loosen"):
        region(rp.Box(0, 2 * unit), lambda x: [x["dose"].sum() == 6.01 * unit])


@UNITS
def test_inputs_that_the_constraints_fix_are_not_searched(unit):
    found = region(rp.Box(0, 9 * unit), lambda x: [x["dose"][:2] == np.array([0, 2 * unit])])
    assert found.free.tolist() == [False, False, True, True]
    assert found.upper[:3] / unit == pytest.approx([0, 2, 9], abs=1e-6)


@pytest.mark.long
def test_a_budget_in_billions_is_split_in_proportion_to_the_squared_gains():
    unit, gains = 1e9, np.array([1.0, 2.0, 3.0])

    def sales(spend, y):
        gain = numpyro.sample("gain", dist.HalfNormal(5).expand([3]).to_event(1))
        with numpyro.plate("week", len(y)):
            numpyro.sample("y", dist.Normal(jnp.sqrt(spend / unit) @ gain, 0.1), obs=y)

    rng = np.random.default_rng(0)
    spend = unit * rng.uniform(0, 6, (30, 3))
    cost = rp.Intervention(
        lambda x, xi: -xi[:, 0],
        {"spend": rp.Box(0, 6 * unit)},
        lambda x: [x["spend"].sum() == 7 * unit],
    )
    robust = rp.robust_decision(sales, cost=cost, posterior=rp.Trace({"gain": [gains] * 4}))
    with quiet():
        fit = robust.fit(spend, rng.normal(np.sqrt(spend / unit) @ gains, 0.1))
        result = fit.decide(ambiguity=rp.Nominal(), scenarios=20)
    assert get(result, "x") / unit == pytest.approx(gains**2 / 2, abs=0.02)
