"""The groups of a result that describe decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.limit_status import LimitStatus
from robas_ppl.core.projection import Projection
from robas_ppl.core.scenarios import Figures
from robas_ppl.results.limits import limits_group
from robas_ppl.results.schema import Groups, Variable, dataset, labels_of
from robas_ppl.results.stock import stock_group


@dataclass(frozen=True)
class Distribution:
    """Points `(N, D)` and their weights."""

    points: Array
    weights: Array


@dataclass(frozen=True)
class IfReal:
    """If the discounted rows are real: a decision's cost, the best one, its regret beside that, and
    the level of each limit. What is not known is NaN."""

    cost: float
    x: Array
    regret: float
    levels: Sequence[float]


@dataclass(frozen=True)
class Decision:
    """One case at one radius. `figures` are the set's own, at this decision."""

    x: Array
    x_nominal: Array
    radius: float
    worst_case: Distribution
    worst_case_cost: float
    nominal_cost: float
    cost_bound: float
    simulation_error: float
    price_of_robustness: float
    gap: float
    converged: bool
    approximate: bool
    figures: Mapping[str, float]
    if_real: IfReal
    limits: Sequence[LimitStatus] = ()
    stock: Projection | None = None


@dataclass(frozen=True)
class Case:
    """The centre of a case's set, the set's figures there, and a decision for each radius."""

    scenarios: Distribution
    figures: Figures
    decisions: Sequence[Decision]


@dataclass(frozen=True)
class Report:
    """All that a result says about its decisions.

    Attributes
    ----------
    case_axis, sweep
        None where there is one case, or one radius, and so no such dimension.
    x_axes, columns
        The dimensions of a decision, and of an outcome.
    attributes
        The settings, in words.
    previous
        The decision that is held now, if the cost has one.
    """

    cases: Sequence[Case]
    case_axis: Axis | None
    sweep: tuple[float, ...] | None
    x_axes: tuple[Axis, ...]
    columns: Axis
    attributes: Mapping[str, str | int]
    previous: Array | None = None


def decision_groups(report: Report) -> Groups:
    """`decision`, `worst_case`, `scenarios`, part of `diagnostics`, and any `limits` or `stock`."""
    by_case = [report.case_axis] if report.case_axis else []
    lead = list(by_case)
    if report.sweep:
        lead.append(Axis("radius", len(report.sweep), pd.Index(report.sweep, float)))
    decisions = [decision for case in report.cases for decision in case.decisions]
    groups = {
        "decision": _decision(report, decisions, lead),
        "worst_case": _distributions(lead, report.columns, [d.worst_case for d in decisions]),
        "scenarios": _distributions(by_case, report.columns, [c.scenarios for c in report.cases]),
        "diagnostics": _diagnostics(report, decisions, lead, by_case),
    }
    if decisions[0].limits:
        groups["limits"] = limits_group(
            lead, [d.limits for d in decisions], [d.if_real.levels for d in decisions]
        )
    if projections := [d.stock for d in decisions if d.stock is not None]:
        groups["stock"] = stock_group(lead, report.columns, projections)
    return groups


def _decision(report: Report, decisions: Sequence[Decision], lead: list[Axis]) -> xr.Dataset:
    # An order for the only column is a number, not a vector of one.
    scalar = report.x_axes == (report.columns,) and report.columns.size == 1
    x_axes = lead if scalar else [*lead, *report.x_axes]
    variables: dict[str, Variable] = {
        "x": (x_axes, np.array([d.x for d in decisions])),
        "worst_case_cost": (lead, [d.worst_case_cost for d in decisions]),
        "nominal_cost": (lead, [d.nominal_cost for d in decisions]),
        "cost_bound": (lead, [d.cost_bound for d in decisions]),
        "cost_if_real": (lead, [d.if_real.cost for d in decisions]),
        "x_if_real": (x_axes, np.array([d.if_real.x for d in decisions])),
        "regret_if_real": (lead, [d.if_real.regret for d in decisions]),
        "price_of_robustness": (lead, [d.price_of_robustness for d in decisions]),
        "gap": (lead, [d.gap for d in decisions]),
        "converged": (lead, [d.converged for d in decisions]),
    }
    variables["x_nominal"] = x_axes, np.array([d.x_nominal for d in decisions])
    if report.previous is not None:
        variables["previous"] = report.x_axes, report.previous
    if not report.sweep:
        variables["radius"] = lead, [d.radius for d in decisions]
    approximate = int(any(d.approximate for d in decisions))
    group = dataset(variables, **report.attributes, approximate=approximate, warnings="")
    if scalar and report.columns.labels is not None:
        return group.assign_coords(label=labels_of(report.columns).values[0])
    return group


def _diagnostics(
    report: Report, decisions: Sequence[Decision], lead: list[Axis], by_case: list[Axis]
) -> xr.Dataset:
    errors = [d.simulation_error for d in decisions]
    variables: dict[str, Variable] = {"simulation_error": (lead, errors)}
    for name in dict.fromkeys(name for d in decisions for name in d.figures):
        variables[name] = lead, [d.figures.get(name, np.nan) for d in decisions]
    figures = [case.figures for case in report.cases]
    for name in figures[0].per_column:
        variables[name] = (
            [*by_case, report.columns],
            np.array([f.per_column[name] for f in figures]),
        )
    for name in figures[0].scalars:
        variables[name] = by_case, [f.scalars[name] for f in figures]
    return dataset(variables)


def _distributions(lead: list[Axis], columns: Axis, parts: Sequence[Distribution]) -> xr.Dataset:
    """Weighted points, padded with points of no weight to one length."""
    points = _padded([part.points[part.weights > 0] for part in parts], "edge")
    weights = _padded([part.weights[part.weights > 0] for part in parts], "constant")
    point = Axis("point", weights.shape[1])
    return dataset(
        {"points": ([*lead, point, columns], points), "weight": ([*lead, point], weights)}
    )


def _padded(arrays: Sequence[Array], mode: Literal["edge", "constant"]) -> Array:
    most = max(map(len, arrays))
    return np.array(
        [np.pad(a, [(0, most - len(a))] + [(0, 0)] * (a.ndim - 1), mode) for a in arrays]
    )
