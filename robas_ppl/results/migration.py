"""What a result says about its method, in whichever release it was saved.

The first release recorded these facts only inside the text that describes a setting.
"""

import numpy as np
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Method
from robas_ppl.results.objective import Objective


def method_of(posterior: xr.Dataset) -> Method:
    """From the `posterior` group."""
    description = posterior.attrs["posterior"]
    if "method" in posterior.attrs:
        discounts = bool(posterior.attrs["discounts_outliers"])
        return Method(posterior.attrs["method"], description, discounts)
    name = description.split("(")[0]
    return Method(name, description, discounts_outliers=name == "NPLMMD")


def outliers_are_real(decision: xr.Dataset) -> bool:
    """From the `decision` group: whether the radius counted the flagged rows as real."""
    if "outliers_are_real" in decision.attrs:
        return bool(decision.attrs["outliers_are_real"])
    return "outliers='real'" in decision.attrs["radius_rule"]


def are_weights(decision: xr.Dataset, x: Array) -> bool:
    """Whether `x` is a portfolio. A result does not name the cost inside a CVaR."""
    if decision.attrs.get("in_outcome_units"):
        return False
    cost = decision.attrs["cost"]
    if cost.startswith("Portfolio(") or "previous" in decision:
        return True
    return cost.startswith("CVaR(") and bool(np.isclose(x.sum(), 1))


def objectives_of(comparison: xr.Dataset) -> list[Objective] | None:
    """From the `comparison` group: what each entry minimised, or None if that was not recorded."""
    if "cvar_weight" not in comparison:
        return None
    pairs = zip(comparison["cvar_level"].values, comparison["cvar_weight"].values, strict=True)
    return [Objective(float(level), float(weight)) for level, weight in pairs]
