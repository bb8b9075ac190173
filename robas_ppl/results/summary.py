"""`summary`: a result or a comparison as a table."""

import textwrap
from collections.abc import Callable

import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.results import limit_words, migration, odd_rows
from robas_ppl.results.comparison_table import method_table
from robas_ppl.results.frame import to_frame
from robas_ppl.results.schema import Result, has, read

_FIGURES = (
    "nominal_cost",
    "cost_if_real",
    "regret_if_real",
    "cost_bound",
    "worst_case_cost",
    "price_of_robustness",
    "radius",
    "gap",
)
_LEADING = {"nominal_cost": "the expected cost", "cost_bound": "its 90% bound: budget for this"}
_MOST_LISTED = 10
# More entries of x than these would crowd out the figures: down the page, and across it.
_MOST_DOWN, _MOST_ACROSS = 50, 12
_MOST_ROWS = 60
# An interior-point solver leaves specks where an entry of x is zero. They print as zero if they
# are this small both outright and beside the largest entry, which may be in other units.
_SPECK = 1e-5


class Summary(pd.DataFrame):
    """A DataFrame that prints what all its rows share once, below the figures."""

    def _repr_html_(self) -> str | None:
        frame = pd.DataFrame(self)
        return frame[_leading(frame)]._repr_html_()

    def __repr__(self) -> str:
        frame = pd.DataFrame(self)
        shared = [c for c in frame if frame[c].dtype.kind == "O" and frame[c].nunique() == 1]
        figures, style = frame.drop(columns=shared), "{:.4g}".format
        x = figures.filter(regex=r"^x\[").abs()
        specks = x.lt(_SPECK * x.max(axis=1).clip(upper=1), axis=0)
        figures[x.columns] = figures[x.columns].mask(specks, 0.0)
        if {"nominal_cost", "cost_if_real"} <= set(figures):
            readings = figures["nominal_cost"].to_numpy(), figures["cost_if_real"].to_numpy()
            if not odd_rows.readings_differ(*readings):
                figures = figures.drop(columns=["cost_if_real", "regret_if_real"], errors="ignore")
        pointers = []
        if len(x.columns) > (_MOST_DOWN if len(frame) == 1 else _MOST_ACROSS):
            figures = figures.drop(columns=x.columns)
            pointers = [f"x: {len(x.columns)} entries; rp.to_frame(result) has a row for each"]
        elif len(frame) > _MOST_ROWS and "worst_case_cost" in frame:
            pointers = [f"{len(frame)} decisions; rp.to_frame(result) has them all"]
        table = _table(figures[_leading(figures)], style)
        lines = [f"{name}: {line}" for name in shared for line in frame[name].iloc[0].splitlines()]
        return "\n".join(
            [
                table,
                *pointers,
                *(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines),
            ]
        )


def _leading(frame: pd.DataFrame) -> list[str]:
    """The columns, with the decision, its expected cost and its bound first."""
    first = [*frame.filter(regex=r"^x($|\[)"), *(name for name in _LEADING if name in frame)]
    return first + [name for name in frame if name not in first]


def _table(figures: pd.DataFrame, style: Callable[[float], str]) -> str:
    """One decision runs down the page, with its details apart."""
    if len(figures) > 1:
        return figures.to_string(
            float_format=style, max_rows=_MOST_ROWS, min_rows=10, max_cols=20, line_width=100
        )
    lines = figures.astype(object).T.to_string(header=False, float_format=style).splitlines()
    made = []
    for name, line in zip(figures, lines, strict=False):
        made.append(f"{line}  {_LEADING[name]}" if name in _LEADING else line)
        if name == "cost_bound":
            made.append("")
    return "\n".join(made)


def summary(result: Result) -> pd.DataFrame:
    """A table with a row per decision (case and radius), or per method of a comparison.

    For decisions the columns are `x` (or `x[label]` for each entry), `nominal_cost`,
    `cost_if_real` and `regret_if_real` (printed if the two costs differ by over a tenth),
    `cost_bound`, `worst_case_cost`, `price_of_robustness`, `radius`, `gap`, `method`,
    `rows_discounted`, `warning` and `posterior_chosen`.

    It prints the decision, its expected cost and its bound first.

    For a comparison they are `mean` and `variance` of the held-out cost; the `objective` that
    was minimised and its paired `objective_difference` from the first method; the paired
    `difference` in mean; a standard error for each of those three, as in `objective_se`;
    `coverage`, `bound_coverage`, `median_radius`, `fit_seconds`, `decide_seconds`,
    `failed_splits` and `warned_splits`. A backtest adds `service_level` and `fill_rate`; and under
    a `Replenishment`, `holding_cost`, `shortage_cost`, `waste_cost` and `fixed_cost`.
    """
    if has(result, "comparison"):
        return Summary(method_table(read(result, "comparison")))
    if has(result, "series"):
        return Summary(to_frame(result))
    return Summary(_decisions(result))


def entries(decision: xr.Dataset) -> tuple[list[str], Array]:
    """The label of each entry of `x`, and its values as `(*leading dimensions, entries)`."""
    x, lead = decision["x"], decision["worst_case_cost"].shape
    own = [x[dim].to_index().astype(str) for dim in x.dims[len(lead) :]]
    labels = [str(decision["label"].item()) if "label" in decision else ""]
    if own:
        labels = [", ".join(parts) for parts in pd.MultiIndex.from_product(own)]
    return labels, x.values.reshape(*lead, -1)


def _decisions(result: Result) -> pd.DataFrame:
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
        if n in decision and n not in template.dims
    }
    method = notes["ambiguity"]
    if method != "Nominal":
        rule = notes["radius_rule"]
        method += f" set, radius {rule if rule == 'as given' else 'by ' + rule}"
    if has(result, "posterior"):
        method = f"{migration.method_of(read(result, 'posterior')).name} posterior, {method}"
    stats = read(result, "sample_stats") if has(result, "sample_stats") else xr.Dataset()
    if "converged" in stats and not stats["converged"].all():
        method += f"; {int(stats['converged'].sum())} of {stats['converged'].size} draws converged"
    if notes["approximate"]:
        method += "; approximate worst case"
    text = {
        "method": method,
        "rows_discounted": _discounted(result) + _readings(decision),
        "warning": notes["warnings"],
        "posterior_chosen": _choice(result),
    }
    if has(result, "limits"):
        text = {"limit": limit_words.summarised(read(result, "limits"))} | text
    if "assumption" in notes:
        text["assumption"] = notes["assumption"]
    return pd.concat([frame, pd.DataFrame(figures | text, index)], axis=1)


def _readings(decision: xr.Dataset) -> str:
    if "cost_if_real" not in decision:
        return ""
    if decision["cost_if_real"].isnull().any():
        return "; every cost takes them for errors"
    if not odd_rows.readings_differ(
        decision["nominal_cost"].values, decision["cost_if_real"].values
    ):
        return ""
    return "; expect nominal_cost if they are errors, and cost_if_real if they come again"


def _choice(result: Result) -> str:
    """The posterior that `posterior=None` took, and why."""
    attributes = read(result, "posterior").attrs if has(result, "posterior") else {}
    if "reason" not in attributes:
        return ""
    return f"{attributes['method']}, because {attributes['reason']}"


def _discounted(result: Result) -> str:
    """The flagged rows, and what the posterior did with them."""
    diagnostics = read(result, "diagnostics")
    if not has(result, "posterior"):
        return ""
    if "outlier" not in diagnostics:
        return "none; this posterior discounts no row"
    method = migration.method_of(read(result, "posterior"))
    counted = migration.outliers_are_real(read(result, "decision"))
    discounts = method.discounts_outliers or "model_weight" in diagnostics
    left_out = "discounted" in diagnostics and discounts
    left_out = left_out and (not counted or bool(diagnostics["discounted"].any()))
    flags = diagnostics["discounted" if left_out else "outlier"]
    rows = flags[flags.dims[0]].to_index()[flags.values.astype(bool)].astype(str)
    if rows.empty:
        return f"none of {flags.size}"
    listed = ", ".join(rows[:_MOST_LISTED])
    if len(rows) > _MOST_LISTED:
        listed += ", ..."
    if not discounts:
        return (
            f"none of {flags.size}; {len(rows)} flagged as outliers ({listed}), which the "
            f"{method.name} posterior does not discount"
        )
    if left_out and method.name == "RobustNUTS":
        return f"{len(rows)} of {flags.size} left out of the fit ({listed})"
    reading = ", but counted as real" if counted and not left_out else ""
    return f"{len(rows)} of {flags.size} flagged as outliers{reading} ({listed})"
