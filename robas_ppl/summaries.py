"""`summary`: a result or a comparison as a table."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.data import Array
from robas_ppl.result import read
from robas_ppl.result_comparison import PER_SPLIT

_FIGURES = ("nominal_cost", "worst_case_cost", "price_of_robustness", "radius", "gap")


class Summary(pd.DataFrame):
    """A DataFrame that prints what all its rows share once, below the figures."""

    def __repr__(self) -> str:
        frame = pd.DataFrame(self)
        shared = [c for c in frame if frame[c].dtype.kind == "O" and frame[c].nunique() == 1]
        figures, style = frame.drop(columns=shared), "{:.4g}".format
        x = figures.filter(regex=r"^x\[").abs()
        # An interior-point solver leaves specks where an entry is zero.
        figures[x.columns] = figures[x.columns].mask(x.lt(1e-5 * x.max(axis=1), axis=0), 0.0)
        if len(frame) == 1:
            table = figures.astype(object).T.to_string(
                header=False, float_format=style, max_rows=60
            )
        else:
            table = figures.to_string(float_format=style, max_rows=60, max_cols=20, line_width=100)
        lines = [f"{name}: {line}" for name in shared for line in frame[name].iloc[0].splitlines()]
        return "\n".join(
            [table, *(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)]
        )


def summary(result: Any) -> pd.DataFrame:
    """A table with a row per decision (case and radius), or per method of a comparison.

    For decisions the columns are `x` (or `x[label]` for each entry), `nominal_cost`,
    `worst_case_cost`, `price_of_robustness`, `radius`, `gap`, `method`, `rows_discounted` and
    `warning`. For a comparison they are `mean` and `variance` of the held-out cost, `objective`,
    the paired `difference` from the first method and its `difference_se`, `coverage`,
    `median_radius`, `fit_seconds`, `decide_seconds`, `failed_splits` and `warned_splits`.
    """
    comparison = read(result, "comparison", optional=True)
    return Summary(_decisions(result) if comparison is None else _methods(comparison))


def entries(decision: xr.Dataset) -> tuple[list[str], Array]:
    """The label of each entry of `x`, and its values as `(*leading dimensions, entries)`."""
    x, lead = decision["x"], decision["worst_case_cost"].shape
    own = [x[dim].to_index().astype(str) for dim in x.dims[len(lead) :]]
    labels = [str(decision["label"].item()) if "label" in decision else ""]
    if own:
        labels = [", ".join(parts) for parts in pd.MultiIndex.from_product(own)]
    return labels, x.values.reshape(*lead, -1)


def _decisions(result: Any) -> pd.DataFrame:
    decision = read(result, "decision")
    template = decision["worst_case_cost"]
    index = template.to_series().index if template.ndim else pd.Index(["decision"])
    labels, values = entries(decision)
    names = [f"x[{label}]" if label else "x" for label in labels]
    frame = pd.DataFrame(values.reshape(len(index), -1), index, names)
    notes = decision.attrs
    figures = {
        n: decision[n].broadcast_like(template).values.ravel()
        for n in _FIGURES
        if n not in template.dims
    }
    method = notes["ambiguity"]
    if method != "Nominal":
        rule = notes["radius_rule"]
        method += f" set, radius {rule if rule == 'as given' else 'by ' + rule}"
    posterior = read(result, "posterior", optional=True)
    if posterior is not None:
        method = f"{posterior.attrs['posterior'].split('(')[0]} posterior, {method}"
    stats = read(result, "sample_stats", optional=True)
    if stats is not None and "converged" in stats and not stats["converged"].all():
        method += f"; {int(stats['converged'].sum())} of {stats['converged'].size} draws converged"
    text = {
        "method": method + "; approximate worst case" * int(notes["approximate"]),
        "rows_discounted": _discounted(result, "outliers='real'" in notes["radius_rule"]),
        "warning": notes["warnings"],
    }
    return pd.concat([frame, pd.DataFrame(figures | text, index)], axis=1)


def _discounted(result: Any, counted: bool) -> str:
    diagnostics = read(result, "diagnostics")
    if "misfit" not in diagnostics:
        return ""
    flags = diagnostics["outlier"]
    rows = flags[flags.dims[0]].to_index()[flags.values.astype(bool)].astype(str)
    if rows.empty:
        return f"none of {flags.size}"
    listed = ", ".join(rows[:10]) + ", ..." * (len(rows) > 10)
    reading = ", but counted as real" * counted
    return f"{len(rows)} of {flags.size} flagged as outliers{reading} ({listed})"


def _methods(comparison: xr.Dataset) -> pd.DataFrame:
    costs = pd.DataFrame(comparison["cost"].values.T)
    differences, splits = costs.sub(costs[0], axis=0), comparison["row_split"].values
    # Rows of one split share a fit, so where there are several splits, they are the units.
    units = differences.groupby(splits).mean() if comparison.sizes["split"] > 1 else differences
    objective, worst, radius, fit, decide, errors, warnings = (
        pd.DataFrame(comparison[name].values.T) for name in PER_SPLIT
    )
    frame = pd.DataFrame(
        {
            "mean": costs.mean(),
            "variance": costs.var(),
            "objective": objective.mean(),
            "difference": differences.mean(),
            "difference_se": units.sem(),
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
