"""A comparison as a table with a row per method."""

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.results import migration
from robas_ppl.results.comparison import STOCK_COSTS
from robas_ppl.results.objective import Objective

_ROUNDING = 1e-9
_REACH = 1.3


def _standard_error(terms: Array, kept: Array | slice, comparison: xr.Dataset) -> float:
    """Of the mean of the `kept` held-out rows' terms."""
    if "row_period" in comparison:
        return _over_time(terms, comparison["row_period"].values[kept], comparison.attrs["periods"])
    return _between_splits(
        terms, comparison["row"].values[kept], comparison["row_split"].values[kept]
    )


def _over_time(terms: Array, period: Array, horizon: int) -> float:
    """Newey and West's, of each period's sum, which allows for any dependence between series.

    Bartlett's weights reach over `1.3 √T` of `T` periods (Lazarus, Lewis, Stock and Watson, 2018),
    and over those that a decision shares with the next. With a reach of `b T`, taking out the mean
    shrinks the estimate by `1 - b + b² / 3` (Kiefer and Vogelsang, 2005), which is undone.
    """
    known = pd.Series(terms, period).dropna()
    sums = (known - known.mean()).groupby(level=0).sum().to_numpy()
    if len(sums) < 2:
        return np.nan
    reach = min(_REACH * np.sqrt(len(sums)) + horizon - 1, len(sums))
    weights = np.maximum(1 - np.abs(np.arange(1 - len(sums), len(sums))) / reach, 0)
    variance, share = max(weights @ np.correlate(sums, sums, "full"), 0), reach / len(sums)
    return float(np.sqrt(variance / (1 - share + share**2 / 3)) / len(known))


def _between_splits(differences: Array, rows: Array, splits: Array) -> float:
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


def _objective_figures(comparison: xr.Dataset) -> list[tuple[float, float, float, float]]:
    """For each entry: its objective, the difference from the first's, and their standard errors.

    The objective is that of all the held-out rows together, since a split may be too small to
    have a tail. A difference takes the rows that both have, and judges both by the same objective.
    """
    objectives = migration.objectives_of(comparison)
    if objectives is None:
        by_split = comparison["objective"].values
        return [
            (*_over_splits(own, comparison), *_over_splits(own - by_split[0], comparison))
            for own in by_split
        ]
    costs, figures = comparison["cost"].values, []
    for objective, own in zip(objectives, costs, strict=True):
        scored, paired = ~np.isnan(own), ~np.isnan(own - costs[0])
        differences = objective.terms(own[paired]) - objective.terms(costs[0, paired])
        figures.append(
            (
                *_over_rows(objective.terms(own[scored]), scored, objective, comparison),
                *_over_rows(differences, paired, objective, comparison),
            )
        )
    return figures


def _over_rows(
    terms: Array, kept: Array, objective: Objective, comparison: xr.Dataset
) -> tuple[float, float]:
    """The mean of the kept rows' terms, and its standard error."""
    known = objective.has_spread(len(np.unique(comparison["row"].values[kept])))
    return pd.Series(terms).mean(), _standard_error(terms, kept, comparison) if known else np.nan


def _over_splits(figures: Array, comparison: xr.Dataset) -> tuple[float, float]:
    """The mean of the splits' figures, and its standard error."""
    by_row, known = figures[comparison["row_split"].values], np.isfinite(figures).sum() > 1
    error = _standard_error(by_row, slice(None), comparison) if known else np.nan
    return pd.Series(figures).mean(), error


def _coverage(comparison: xr.Dataset, name: str) -> Array:
    """The share of splits whose objective was at most this figure, among those that have it."""
    if name not in comparison:
        return np.full(comparison.sizes["entry"], np.nan)
    objective, figure = comparison["objective"], comparison[name]
    held = (figure >= objective).where(figure.notnull() & objective.notnull())
    return pd.DataFrame(held.values.T).mean().to_numpy()


def method_table(comparison: xr.Dataset) -> pd.DataFrame:
    """The held-out figures of each method, indexed by its name and, in a sweep, its radius."""
    costs = pd.DataFrame(comparison["cost"].values.T)
    differences = costs.sub(costs[0], axis=0)
    objective, objective_se, change, change_se = np.transpose(_objective_figures(comparison))

    def by_split(name: str) -> pd.DataFrame:
        return pd.DataFrame(comparison[name].values.T)

    frame = pd.DataFrame(
        {
            "mean": costs.mean(),
            "variance": costs.var(),
            "objective": objective,
            "objective_se": objective_se,
            "objective_difference": change,
            "objective_difference_se": change_se,
            "difference": differences.mean(),
            "difference_se": [
                _standard_error(differences[c].values, slice(None), comparison) for c in costs
            ],
            "coverage": _coverage(comparison, "worst_case_cost"),
            "bound_coverage": _coverage(comparison, "cost_bound"),
            "median_radius": by_split("radius_used").median(),
            "fit_seconds": by_split("fit_seconds").mean(),
            "decide_seconds": by_split("decide_seconds").mean(),
            "failed_splits": (by_split("error") != "").sum(),
            "warned_splits": (by_split("warnings") != "").sum(),
        }
    )
    if "served" in comparison:
        frame["service_level"] = by_split("served").mean()
        frame["fill_rate"] = 1 - by_split("shortage").mean() / by_split("demand").mean()
    for name in STOCK_COSTS:
        if name in comparison:
            frame[name] = by_split(name).mean()
    index = pd.MultiIndex.from_arrays(
        [comparison["method"].values, comparison["radius"].values], names=["method", "radius"]
    )
    return frame.set_axis(
        index if np.isfinite(comparison["radius"].values).any() else index.droplevel(1)
    )
