"""`to_frame`: a result as a plain table, with a row per entry of the decision."""

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.results.schema import Result, has, read, user_labels
from robas_ppl.results.series_table import series_frame
from robas_ppl.results.stock import of_the_order

_COSTS = ("nominal_cost", "cost_if_real", "cost_bound", "worst_case_cost", "price_of_robustness")
# A demand above the order by less than this share of it is a solver's rounding, not a shortage.
_ROUNDING = 1e-7


def to_frame(result: Result) -> pd.DataFrame:
    """A row per order, or per entry of any other decision, for each case and radius of a sweep.

    The columns are `x`; for orders, `shortage_chance`, `fill_rate`, `expected_demand` and
    `expected_leftover` under the scenarios; and, where a row is a whole decision, its costs and
    `radius`. `x_if_real` and `regret_if_real` are for the case that discounted rows are real.

    For a `Replenishment` those figures are of the periods that the order covers, and
    `expected_waste` joins them.

    For `Fits.decide`, the index begins with the series' key. Further columns give each series'
    `posterior`, `rows`, `rows_discounted`, `warning` and `error`. One that failed has a row of NaN.
    """
    if has(result, "series"):
        return series_frame(read(result, "series"))
    decision = read(result, "decision")
    x, template = decision["x"], decision["worst_case_cost"]
    columns = {"x": x.values.ravel()}
    if decision.attrs.get("in_outcome_units"):
        columns |= _service(decision, read(result, "scenarios"))
    if has(result, "stock"):
        columns |= of_the_order(read(result, "stock"))
    if x.size == template.size:
        for name in (*_COSTS, "radius"):
            if name in decision.data_vars:
                columns[name] = decision[name].values.ravel()
    for name in ("x_if_real", "regret_if_real"):
        if name in decision and x.size == template.size:
            columns[name] = decision[name].values.ravel()
    levels = [user_labels(x[dim].to_index(), x[dim].attrs) for dim in x.dims]
    if not levels:
        levels = [pd.Index([decision["label"].values[()] if "label" in decision else "decision"])]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels)
    return pd.DataFrame(columns, index, copy=True)


def _service(decision: xr.Dataset, scenarios: xr.Dataset) -> dict[str, Array]:
    """How each order fares. The arrays' axes are case, radius, scenario and column."""
    count = scenarios["weight"].shape[-1]
    weights = scenarios["weight"].values.reshape(-1, 1, count, 1)
    demand = scenarios["points"].values.reshape(len(weights), 1, count, -1)
    if decision.attrs.get("on_total"):
        demand = demand.sum(axis=-1, keepdims=True)
    orders = decision["x"].values.reshape(len(weights), -1, 1, demand.shape[-1])
    excess = demand - orders

    def mean(values: Array) -> Array:
        return (weights * np.broadcast_to(values, excess.shape)).sum(axis=2).ravel()

    wanted, unmet = mean(np.maximum(demand, 0)), mean(np.maximum(excess, 0))
    return {
        "shortage_chance": mean(excess > _ROUNDING * np.abs(orders)),
        "fill_rate": 1 - np.divide(unmet, wanted, out=np.zeros_like(unmet), where=wanted > 0),
        "expected_demand": mean(demand),
        "expected_leftover": mean(np.maximum(-excess, 0)),
    }
