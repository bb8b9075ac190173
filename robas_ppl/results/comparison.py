"""The schema of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array, Axis, flattened
from robas_ppl.results.objective import Objective
from robas_ppl.results.schema import Groups, Variable, dataset, labels_of

PER_SPLIT = (
    "objective",
    "worst_case_cost",
    "cost_bound",
    "radius_used",
    "fit_seconds",
    "decide_seconds",
    "error",
    "warnings",
)
# The share of an order's entries that met their demand, the units short, and the demand.
SERVICE = ("served", "shortage", "demand")
# The parts of a period's cost under a `Replenishment`.
STOCK_COSTS = ("holding_cost", "shortage_cost", "waste_cost", "fixed_cost")


@dataclass(frozen=True)
class Decisions:
    """What a method decided on one split.

    Attributes
    ----------
    values
        Shape `(1, *axes)`, or with a decision for each held-out row `(rows, *axes)`.
    by_row
        Whether the held-out rows had covariates, and so were asked about one by one.
    """

    values: Array
    axes: tuple[Axis, ...]
    by_row: bool


@dataclass(frozen=True)
class Score:
    """One method, at one radius of a sweep (NaN outside a sweep), on one split.

    In a backtest, `service` has a row for each cost, and a column for each of `SERVICE`. Any
    `stock_costs` have one for each of `STOCK_COSTS`.
    """

    method: str
    radius: float
    split: int
    costs: Array
    decisions: Decisions | None = None
    objective: float = np.nan
    worst_case_cost: float = np.nan
    cost_bound: float = np.nan
    radius_used: float = np.nan
    fit_seconds: float = np.nan
    decide_seconds: float = np.nan
    error: str = ""
    warnings: str = ""
    service: Array | None = None
    stock_costs: Array | None = None


def comparison_groups(
    methods: dict[str, Objective],
    scores: list[Score],
    tests: Sequence[Array],
    row_labels: pd.Index | None,
) -> Groups:
    """One entry per method and radius, with a cost for every held-out row, and its decisions."""
    order = list(methods)
    by_split = [
        sorted((s for s in scores if s.split == split), key=lambda s: order.index(s.method))
        for split in range(len(tests))
    ]
    table = list(zip(*by_split, strict=True))
    entry, split = Axis("entry", len(table)), Axis("split", len(tests))
    held_out = Axis("held_out", sum(map(len, tests)))
    variables: dict[str, Variable] = {
        "method": ([entry], [row[0].method for row in table]),
        "radius": ([entry], [float(row[0].radius) for row in table]),
        "cvar_level": ([entry], [methods[row[0].method].level for row in table]),
        "cvar_weight": ([entry], [methods[row[0].method].weight for row in table]),
        "cost": ([entry, held_out], [np.concatenate([s.costs for s in row]) for row in table]),
        "row": ([held_out], np.concatenate(tests)),
        "row_split": ([held_out], _split_of_rows(tests)),
    }
    for name in PER_SPLIT:
        variables[name] = [entry, split], [[getattr(s, name) for s in row] for row in table]
    return {"comparison": dataset(variables), "decisions": _decisions(table, tests, row_labels)}


def backtest_groups(
    methods: dict[str, Objective],
    scores: list[Score],
    tests: Sequence[Array],
    row_labels: pd.Index | None,
    period: Array,
    series: Sequence[str],
    horizon: int,
    is_dated: bool,
) -> Groups:
    """A comparison whose splits are series. `period` is that of each of the data's rows."""
    groups = comparison_groups(methods, scores, tests, row_labels)
    comparison, of_rows = groups["comparison"], ("entry", "held_out")
    tables: dict[tuple[str, ...], list[Array | None]] = {
        SERVICE: [score.service for score in scores]
    }
    if any(score.stock_costs is not None for score in scores):
        tables[STOCK_COSTS] = [score.stock_costs for score in scores]
    for names, of_scores in tables.items():
        values = np.full((*comparison["cost"].shape, len(names)), np.nan)
        for score, own in zip(scores, of_scores, strict=True):
            if own is not None:
                rows = comparison["row_split"].values == score.split
                values[list(methods).index(score.method), rows] = own
        for column, name in enumerate(names):
            comparison[name] = of_rows, values[..., column]
    comparison["row_period"] = "held_out", period[np.concatenate(tests)]
    if is_dated and row_labels is not None:
        dates = row_labels[np.concatenate(tests)]
        comparison["row_date"] = "held_out", labels_of(Axis("", len(dates), dates)).values
    comparison["series"] = "split", np.array(series)
    comparison.attrs["periods"] = horizon
    if "row" in groups["decisions"].dims:
        keys = np.array(series)[_split_of_rows(tests)]
        groups["decisions"] = groups["decisions"].assign_coords(series=("row", keys))
    return groups


def _split_of_rows(tests: Sequence[Array]) -> Array:
    return np.repeat(np.arange(len(tests)), list(map(len, tests)))


def _decisions(
    table: Sequence[Sequence[Score]], tests: Sequence[Array], row_labels: pd.Index | None
) -> xr.Dataset:
    """`x` by method, and by split or held-out row. It is NaN where a split failed."""
    made = [s.decisions for row in table for s in row if s.decisions is not None]
    shared = _shared_axes(made)
    axes = (_all_entries(made),) if shared is None else shared
    by_row, size = any(d.by_row for d in made), int(np.prod([axis.size for axis in axes]))
    blocks = []
    for score in (s for row in table for s in row):
        block = np.full((len(score.costs) if by_row else 1, size), np.nan)
        if (own := score.decisions) is not None:
            at = axes[0].index.get_indexer(_entry_labels(own)) if shared is None else slice(None)
            block[:, at] = own.values.reshape(len(own.values), -1)
        blocks.append(block)
    # A dimension called "method" could not be selected by: that is a keyword of xarray's `sel`.
    entry = Axis("entry", len(table), pd.Index([_entry_name(row[0]) for row in table]))
    lead = Axis("split", len(tests))
    if by_row:
        rows = np.concatenate(tests)
        lead = Axis("row", len(rows), pd.Index(rows) if row_labels is None else row_labels[rows])
    group = dataset({"x": ([entry, lead, *axes], np.concatenate(blocks))})
    return group.assign_coords(row_split=("row", _split_of_rows(tests))) if by_row else group


def _entry_name(score: Score) -> str:
    return score.method if np.isnan(score.radius) else f"{score.method}, radius {score.radius:g}"


def _shared_axes(made: Sequence[Decisions]) -> tuple[Axis, ...] | None:
    """The dimensions of all these decisions, or None if their shapes or their labels differ."""
    if len({tuple(axis.size for axis in d.axes) for d in made}) > 1:
        return None
    shared = []
    for axes in zip(*(d.axes for d in made), strict=True):
        labelled = [axis for axis in axes if axis.labels is not None]
        if any(not axis.index.equals(labelled[0].index) for axis in labelled):
            return None
        shared.append((labelled or axes)[0])
    return tuple(shared)


def _entry_labels(decisions: Decisions) -> pd.Index:
    labels = flattened("x_entry", decisions.axes).index.astype(str)
    return labels if labels.is_unique else pd.RangeIndex(len(labels)).astype(str)


def _all_entries(made: Sequence[Decisions]) -> Axis:
    """Every entry that some decision has, as when forecasts differ in their length or dates."""
    labels = list(dict.fromkeys(label for d in made for label in _entry_labels(d)))
    return Axis("x_entry", len(labels), pd.Index(labels))
