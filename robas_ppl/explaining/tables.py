"""A page's table, with its columns under plain names and its figures as text."""

from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd

from robas_ppl.results.wording import amount, names, percent

_Columns = Mapping[str, tuple[str, Callable[[float], str]]]

_OF_DECISIONS: _Columns = {
    "before": ("earlier", amount),
    "change": ("change", partial(amount, signed=True)),
    "position": ("on hand and on order", amount),
    "expected_demand": ("expected demand", amount),
    "shortage_chance": ("chance of falling short", percent),
    "fill_rate": ("demand met", percent),
    "nominal_cost": ("expected cost", amount),
    "cost_bound": ("cost to budget", amount),
    "rows_discounted": ("rows set aside", amount),
}
_OF_METHODS: _Columns = {
    "mean": ("mean cost", amount),
    "difference": ("difference from the first", partial(amount, signed=True)),
    "difference_se": ("its standard error", amount),
    "holding_cost": ("holding", amount),
    "shortage_cost": ("shortage", amount),
    "waste_cost": ("waste", amount),
    "fixed_cost": ("fixed", amount),
    "service_level": ("periods served in full", percent),
    "fill_rate": ("demand met", percent),
}
# A figure below this share of its column's largest is a solver's rounding.
_SPECK = 1e-6


def of_decisions(facts: pd.DataFrame, change: pd.DataFrame | None) -> pd.DataFrame:
    if change is not None and facts.index.is_unique:
        facts = facts.join(change[["before", "change"]])
    first: _Columns = {"x": ("order" if "shortage_chance" in facts else "decision", amount)}
    return _as_text(facts, {**first, **_OF_DECISIONS})


def of_methods(table: pd.DataFrame) -> pd.DataFrame:
    unused = [
        name for name in ("waste_cost", "fixed_cost") if name in table and not table[name].any()
    ]
    return _as_text(table.drop(columns=unused), _OF_METHODS)


def _as_text(frame: pd.DataFrame, columns: _Columns) -> pd.DataFrame:
    made = {}
    for name, (heading, show) in columns.items():
        if name in frame and frame[name].notna().any():
            values = frame[name].mask(frame[name].abs() < _SPECK * frame[name].abs().max(), 0.0)
            made[heading] = values.map(show, na_action="ignore").fillna("").tolist()
    return pd.DataFrame(made, names(frame.index))
