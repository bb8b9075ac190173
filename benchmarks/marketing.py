"""A split of spend with saturating returns, against PyMC-Marketing's `BudgetOptimizer`.

    pip install pymc-marketing
    python -m benchmarks.marketing

Both get the same response curves and the same draws, and maximise the expected response.
"""

import time

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
from pymc_marketing.mmm.budget_optimizer import BudgetOptimizer, CustomModelWrapper

import robas_ppl as rp

CHANNELS, BUDGET, WEEKS, DRAWS = ["tv", "search", "social", "radio"], 100.0, 52, 20
# Each channel returns `ceiling * spend / (half + spend)`.
CEILINGS, HALVES = np.array([120.0, 80, 60, 30]), np.array([60.0, 15, 25, 40])
# The share of the budget to which the two must agree.
AGREEMENT = 0.01


def mix(spend: np.ndarray, sales: np.ndarray) -> pm.Model:
    with pm.Model(coords={"date": range(len(sales)), "channel": CHANNELS}) as model:
        spent = pmd.Data("channel_data", np.asarray(spend), dims=("date", "channel"))
        ceiling = pmd.LogNormal("ceiling", 4, 1, dims="channel")
        half = pmd.LogNormal("half", 3, 1, dims="channel")
        response = (ceiling * spent / (half + spent)).sum("channel")
        pmd.Deterministic("total_contribution", response.sum())
        pm.Normal("sales", response.values, 5, observed=sales, dims="date")
    return model


def plain_mix(spend: pd.DataFrame, sales: np.ndarray) -> pm.Model:
    """The same model in ordinary tensors; `BudgetOptimizer` needs named dimensions."""
    with pm.Model(coords={"channel": CHANNELS}) as model:
        spent = pm.Data("channel_data", np.asarray(spend))
        ceiling = pm.LogNormal("ceiling", 4, 1, dims="channel")
        half = pm.LogNormal("half", 3, 1, dims="channel")
        pm.Normal("sales", (ceiling * spent / (half + spent)).sum(axis=1), 5, observed=sales)
    return model


def main() -> None:
    rng = np.random.default_rng(0)
    spend = pd.DataFrame(rng.uniform(0, 60, (WEEKS, len(CHANNELS))), columns=CHANNELS)
    sales = (CEILINGS * spend / (HALVES + spend)).sum(axis=1).to_numpy() + rng.normal(0, 5, WEEKS)
    draws = {
        name: centre * rng.lognormal(0, 0.2, (1, DRAWS, len(CHANNELS)))
        for name, centre in (("ceiling", CEILINGS), ("half", HALVES))
    }
    dims = {name: ["channel"] for name in draws}
    trace = az.from_dict(draws, coords={"channel": CHANNELS}, dims=dims)

    started = time.process_time()
    wrapper = CustomModelWrapper(mix(spend.to_numpy(), sales), trace, CHANNELS)
    theirs, _ = BudgetOptimizer(model=wrapper, num_periods=1).allocate_budget(BUDGET)
    between = time.process_time()

    cost = rp.Intervention(
        lambda x, xi: -xi[:, 0],
        {"spend": rp.Box(0, BUDGET)},
        lambda x: [x["spend"].sum() == BUDGET],
    )
    fit = rp.robust_decision(plain_mix, cost=cost, posterior=rp.Trace(trace)).fit(spend, sales)
    ours = fit.decide(ambiguity=rp.Nominal())["decision"]["x"].values
    ended = time.process_time()

    print(pd.DataFrame({"BudgetOptimizer": theirs.values, "robas_ppl": ours}, CHANNELS).round(3))
    difference = np.abs(ours - theirs.values).max() / BUDGET
    print(f"largest difference: {difference:.3%} of the budget")
    print(f"CPU seconds: BudgetOptimizer {between - started:.1f}, robas_ppl {ended - between:.1f}")
    if difference > AGREEMENT:
        raise SystemExit("The two allocations disagree.")


if __name__ == "__main__":
    main()
