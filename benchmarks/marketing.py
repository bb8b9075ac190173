"""A budget for four channels over eight weeks, beside PyMC-Marketing's own optimiser.

    pip install ".[marketing]"
    python -m benchmarks.marketing

Both get the same `MMM`, with two years of weeks and the same made-up draws, and maximise expected
sales. Each is run twice. An argument sets the number of draws, which is otherwise 4,000.
"""

import sys
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pymc_marketing
import xarray as xr
from pymc_marketing import mmm as library

import robas_ppl as rp
from benchmarks.common import show, timed

IS_FIRST_GENERATION = pymc_marketing.__version__.startswith("0.")
if IS_FIRST_GENERATION:
    from pymc_marketing.mmm.multidimensional import MMM, MultiDimensionalBudgetOptimizerWrapper

    OLDER_CLASS = library.MMM
else:
    MMM, OLDER_CLASS = library.MMM, None

CHANNELS, BUDGET, WEEKS, AHEAD = ["tv", "search", "social", "radio"], 100_000, 104, 8
CENTRES = {
    "adstock_alpha": [0.6, 0.1, 0.3, 0.4],
    "saturation_lam": [2.0, 4, 3, 2],
    "saturation_beta": [0.4, 0.2, 0.15, 0.15],
}
# Version 0.19's tolerance, 1e-9, is the rounding error of sales in the millions, so it can fail.
SLSQP = {"method": "SLSQP", "options": {"ftol": 1e-3, "maxiter": 1000}}
PLAN = rp.Intervention(
    lambda x, xi: -xi.sum(axis=1),
    {"spend": rp.Box(0, BUDGET)},
    lambda x: [x["spend"].sum() == BUDGET],
    hold=["spend"],
)


def with_draws(draws, idle=8, noise=0.02, regions=(), kind=MMM, **settings):
    """An `MMM`, and the coming weeks. The last `idle` weeks had no spend, because version 0.19's
    optimiser ignores what carries over from the past."""
    rng, keys = np.random.default_rng(0), {"week": pd.date_range("2023-01-02", None, 112, "7D")}
    if regions:
        keys["region"], settings["dims"] = regions, ("region",)
    table = pd.MultiIndex.from_product(keys.values(), names=keys).to_frame(index=False)
    past = table[table.week < keys["week"][WEEKS]].copy()
    past[CHANNELS] = rng.integers(0, 60_000, (len(past), len(CHANNELS))) * 1.0
    past.loc[past.week >= keys["week"][WEEKS - idle], CHANNELS] = 0.0
    past["price"] = rng.normal(size=len(past))
    sales = 5e5 + np.sqrt(past[CHANNELS]) @ [900, 600, 400, 200] + rng.normal(0, 1e4, len(past))
    mmm = kind(
        date_column="week",
        channel_columns=CHANNELS,
        control_columns=["price"],
        adstock=library.GeometricAdstock(l_max=6),
        saturation=library.LogisticSaturation(),
        yearly_seasonality=2,
        **settings,
    )
    mmm.build_model(past, sales.rename("y"))
    names, variables = [rv.name for rv in mmm.model.free_RVs], {}
    shapes = mmm.model.eval_rv_shapes()
    for name in names:
        centre = np.array(CENTRES.get(name, noise if name == "y_sigma" else 0.1))
        values = centre * rng.lognormal(0, 0.1, (1, draws, *shapes[name]))
        variables[name] = ("chain", "draw", *mmm.model.named_vars_to_dims.get(name, ())), values
    posterior = xr.Dataset(variables, {"chain": [0], "draw": range(draws)})
    labels = {dim: list(v) for dim, v in mmm.model.coords.items() if dim in posterior.dims}
    posterior = posterior.assign_coords(labels)
    if frozen := getattr(mmm, "frozen_deterministics", []):
        posterior = posterior.merge(
            pm.compute_deterministics(
                posterior, var_names=frozen, model=mmm.model, progressbar=False
            )
        )
    groups = {"posterior": posterior, "constant_data": xr.Dataset({"weeks": WEEKS})}
    mmm.idata = az.InferenceData(**groups) if IS_FIRST_GENERATION else xr.DataTree.from_dict(groups)
    return mmm, table[len(past) :].assign(price=0.0)


def theirs(mmm, coming):
    ends = coming.week.min(), coming.week.max()
    with warnings.catch_warnings(action="ignore"):
        if IS_FIRST_GENERATION:
            optimiser = MultiDimensionalBudgetOptimizerWrapper(mmm, *ends)
            return optimiser.optimize_budget(BUDGET, minimize_kwargs=SLSQP)[0].values
        return mmm.budget_optimizer(*ends).allocate_budget(BUDGET).budgets.values


def ours(mmm, coming):
    fit = rp.robust_decision(mmm, cost=PLAN, progress=False).fit()
    return fit.decide(given=coming, ambiguity=rp.Nominal())["decision"]["x"].values


def main():
    draws = int(sys.argv[1]) if sys.argv[1:] else 4000
    made = with_draws(draws)
    show("version", "draws", "run", "ours (s)", "theirs (s)", "ratio", "largest difference")
    for run in ("first", "second"):
        (own, x), (other, best) = (timed(lambda f=f: f(*made)) for f in (ours, theirs))
        difference = f"{np.abs(x - best).max() / BUDGET:.2%} of the budget"
        show(pymc_marketing.__version__, draws, run, own, other, own / other, difference)


if __name__ == "__main__":
    main()
