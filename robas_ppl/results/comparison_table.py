"""A comparison as a table with a row per method."""

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.results.comparison import PER_SPLIT

_ROUNDING = 1e-9


def _standard_error(differences: Array, rows: Array, splits: Array) -> float:
    """The standard error of the mean difference, however often each row was held out.

    Rows of one split share a fit, so the spread is measured between the splits' means. Write
    those as `A d`, where `d` holds one independent difference per distinct row, of variance `v`.
    Their sum of squares about their mean has expectation `v |A - mean(A)|²`, and the overall
    mean `w @ d` has variance `v |w|²`. For equal folds this gives the usual standard error of
    their means, and repeating the folds does not shrink it.
    """
    table = pd.DataFrame({"difference": differences, "row": rows, "split": splits}).dropna()
    by_split = table.groupby("split")["difference"]
    shares = (1 / by_split.transform("size")).groupby([table["row"], table["split"]]).sum()
    total = (shares**2).sum()
    contrast = total - (shares.groupby("row").sum() ** 2).sum() / max(by_split.ngroups, 1)
    if contrast <= _ROUNDING * total:
        # Every split holds the same rows, so only the rows can show the spread.
        return table.groupby("row")["difference"].mean().sem()
    means, weights = by_split.mean(), table["row"].value_counts(normalize=True)
    variance = ((means - means.mean()) ** 2).sum() / contrast
    return float(np.sqrt(variance * (weights**2).sum()))


def method_table(comparison: xr.Dataset) -> pd.DataFrame:
    """The held-out figures of each method, indexed by its name and, in a sweep, its radius."""
    costs = pd.DataFrame(comparison["cost"].values.T)
    differences = costs.sub(costs[0], axis=0)
    held_out = comparison["row"].values, comparison["row_split"].values
    objective, worst, radius, fit, decide, errors, warnings = (
        pd.DataFrame(comparison[name].values.T) for name in PER_SPLIT
    )
    frame = pd.DataFrame(
        {
            "mean": costs.mean(),
            "variance": costs.var(),
            "objective": objective.mean(),
            "difference": differences.mean(),
            "difference_se": [_standard_error(differences[c].values, *held_out) for c in costs],
            "coverage": (worst >= objective).where(objective.notna()).astype(float).mean(),
            "median_radius": radius.median(),
            "fit_seconds": fit.mean(),
            "decide_seconds": decide.mean(),
            "failed_splits": (errors != "").sum(),
            "warned_splits": (warnings != "").sum(),
        }
    )
    index = pd.MultiIndex.from_arrays(
        [comparison["method"].values, comparison["radius"].values], names=["method", "radius"]
    )
    return frame.set_axis(
        index if np.isfinite(comparison["radius"].values).any() else index.droplevel(1)
    )
