"""The Markdown tables of a run.

Series differ in their units, so a mean cost is a mean of costs relative to each series' best order.
"""

import numpy as np
import pandas as pd

from benchmarks.common import show
from benchmarks.real_series.trials import KEYS

METHODS = ["default", "Bayes", "Student-t", "sample quantile", "fence", "quantile regression"]
# The most that the default may cost, in percent above the sample quantile, at each service level.
ABOVE_QUANTILE = {0.73: 0, 0.95: 2}
ABOVE_CLEAN = 3
LEAST_COVERAGE, LOOSEST_BOUND = 0.83, 1.6
LOSSES_SHOWN = 8


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    show(*columns)
    show(*["---"] * len(columns))


def by_level(found: pd.DataFrame) -> str:
    """The mean regret at each service level."""
    return " / ".join(f"{regret:.1f}" for regret in found.groupby("level").regret.mean()) or "-"


def data_label(corrupted: bool) -> str:
    return "corrupted" if corrupted else "as they are"


def regrets(found: pd.DataFrame) -> None:
    levels = " / ".join(map(str, np.unique(found.level)))
    methods = [method for method in METHODS if method in set(found.method)]
    heading(f"Mean regret in percent, at {levels}", "covariates", "data", "rows", *methods)
    for (covariates, corrupted), part in found.groupby(["covariates", "corrupted"]):
        for rows, some in [*part.groupby("rows"), ("all", part)]:
            cells = [by_level(some[some.method == method]) for method in methods]
            show("yes" if covariates else "no", data_label(corrupted), rows, *cells)


def excess(ours: pd.DataFrame, theirs: pd.DataFrame) -> float:
    """How far one mean cost lies above another, in percent."""
    return 100 * ((100 + ours.regret.mean()) / (100 + theirs.regret.mean()) - 1)


def bound_figures(default: pd.DataFrame) -> tuple[float, float]:
    """The bound's coverage, and its median ratio to the true cost."""
    return (default.cost_bound >= default.cost).mean(), (default.cost_bound / default.cost).median()


def targets(found: pd.DataFrame) -> dict[str, tuple[float, bool]]:
    """Each target's figure, and whether it is met."""
    met = {}
    for level, margin in ABOVE_QUANTILE.items():
        at_level = found[found.level == level]
        clean = dict(list(at_level[~at_level.corrupted].groupby("method")))
        above = excess(clean["default"], clean["sample quantile"])
        met[f"{level}: % above the sample quantile, at most {margin}"] = above, above <= margin
        above = excess(clean["default"], clean["Bayes"])
        met[f"{level}: % above Bayes, below 0"] = above, above < 0
        above = excess(at_level.query("corrupted and method == 'default'"), clean["default"])
        met[f"{level}: corrupted, % above clean, at most {ABOVE_CLEAN}"] = (
            above,
            above <= ABOVE_CLEAN,
        )
    coverage, ratio = bound_figures(found[found.method == "default"])
    met[f"bound's coverage, at least {LEAST_COVERAGE}"] = coverage, coverage >= LEAST_COVERAGE
    met[f"median bound / true cost, at most {LOOSEST_BOUND}"] = ratio, ratio <= LOOSEST_BOUND
    return met


def show_targets(found: pd.DataFrame) -> None:
    # The sample quantile ignores covariates, so the column without them is the sterner test.
    parts = {"all fits": found}
    for covariates, part in found.groupby("covariates"):
        parts["with covariates" if covariates else "without covariates"] = part
    columns = [targets(part) for part in parts.values()]
    heading("Targets", "target", *parts)
    for target in columns[0]:
        cells = [column[target] for column in columns]
        show(target, *(f"{figure:.3f} {'pass' if met else 'FAIL'}" for figure, met in cells))


def bounds(default: pd.DataFrame) -> None:
    levels = np.unique(default.level)
    heading("The bound: coverage, and median bound / true cost", "fits", *map(str, levels), "all")
    parts = {"all": default}
    parts |= {data_label(corrupted): part for corrupted, part in default.groupby("corrupted")}
    parts |= {f"{rows} rows": part for rows, part in default.groupby("rows")}
    for covariates, part in default.groupby("covariates"):
        parts["with covariates" if covariates else "without covariates"] = part
    for name, part in parts.items():
        columns = [*(part[part.level == level] for level in levels), part]
        show(name, *("{:.2f}, {:.2f}".format(*bound_figures(column)) for column in columns))


def losses(found: pd.DataFrame) -> None:
    """Where the default's mean regret is furthest above that of the best rival there."""
    cell = ["series", "covariates", "corrupted", "level"]
    means = found.pivot_table("regret", cell, "method")
    ours, theirs = means["default"], means.drop(columns="default")
    loss = (ours - theirs.min(axis=1)).sort_values(ascending=False)
    columns = "series", "covariates", "level", "default's regret", "best rival", "its regret"
    for corrupted, part in loss.groupby("corrupted"):
        heading(f"The default's largest losses, {data_label(corrupted)}", *columns)
        for index in part.groupby("series").head(1).index[:LOSSES_SHOWN]:
            series, covariates, _, level = index
            rivals = theirs.loc[index]
            cells = f"{ours[index]:.1f}", rivals.idxmin(), f"{rivals.min():.1f}"
            show(series, "yes" if covariates else "no", level, *cells)


def posteriors(default: pd.DataFrame) -> None:
    heading("The default's posterior", "rows", "posterior", "fits", "median seconds")
    for (rows, name), part in default.drop_duplicates(KEYS).groupby(["rows", "posterior"]):
        show(rows, name, len(part), part.seconds.median())


def report(default: pd.DataFrame, rivals: pd.DataFrame) -> None:
    """Where both have results, they are compared on the training sets that both have finished."""
    if default.empty or rivals.empty:
        found = rivals if default.empty else default
    else:
        shared = default[KEYS].drop_duplicates().merge(rivals[KEYS].drop_duplicates())
        found = pd.concat([default, rivals]).merge(shared)
    print(f"\n{len(found.drop_duplicates(KEYS))} training sets, {found.series.nunique()} series.")
    regrets(found)
    ours = found[found.method == "default"]
    if not ours.empty:
        bounds(ours)
        posteriors(ours)
    if 0 < len(ours) < len(found):
        show_targets(found)
        losses(found)
