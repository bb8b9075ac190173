"""The groups of a result whose decision is an input of the model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Axis
from robas_ppl.results.decision import Case, Distribution, Report, decision_groups
from robas_ppl.results.schema import Groups, Variable, dataset


@dataclass(frozen=True)
class Profile:
    """The costs along one input, and which step is the decision. A text option is its position."""

    values: Array
    nominal: Array
    worst: Array
    meets_limits: Array
    chosen: int


@dataclass(frozen=True)
class Option:
    """One combination of the listed inputs. The fields are the variables of the group `options`."""

    label: str
    nominal_cost: float
    cost_low: float
    cost_high: float
    worst_case_cost: float
    chance_best: float
    meets_limits: bool
    chosen: bool


@dataclass(frozen=True)
class Along:
    """An input: its range in the data, NaN if it is text, and its options if it is listed."""

    label: str
    low: float
    high: float
    options: tuple[str, ...]


def intervention_groups(
    report: Report,
    centres: Sequence[Distribution],
    profiles: Sequence[Sequence[Profile]],
    inputs: Sequence[Along],
    options: Sequence[Sequence[Option]],
) -> Groups:
    """All but `inputs` have an item for each decision: by case, and then by radius."""
    groups, remaining = decision_groups(report), iter(centres)
    # Each decision has a centre of its own, so the centres are laid out as the worst cases are.
    cases: list[Case] = [
        replace(case, decisions=[replace(d, worst_case=next(remaining)) for d in case.decisions])
        for case in report.cases
    ]
    groups["scenarios"] = decision_groups(replace(report, cases=cases))["worst_case"]
    lead = [report.case_axis] if report.case_axis else []
    if report.sweep:
        lead.append(Axis("radius", len(report.sweep), pd.Index(report.sweep, float)))
    groups["profile"] = dataset(_profile(lead, profiles, inputs))
    if any(options):
        groups["options"] = dataset(_options(lead, options))
    return groups


def _options(lead: list[Axis], options: Sequence[Sequence[Option]]) -> dict[str, Variable]:
    """An option that a time limit left untried has no figures."""
    labels = list(dict.fromkeys(each.label for own in options for each in own))
    untried = Option("", np.nan, np.nan, np.nan, np.nan, np.nan, False, False)
    tables = [{each.label: each for each in own} for own in options]
    axes = [*lead, Axis("option", len(labels), pd.Index(labels))]
    return {
        name: (
            axes,
            [[getattr(own.get(label, untried), name) for label in labels] for own in tables],
        )
        for name in (field.name for field in fields(Option)[1:])
    }


def _profile(
    lead: list[Axis], profiles: Sequence[Sequence[Profile]], inputs: Sequence[Along]
) -> dict[str, Variable]:
    flat = [profile for decision in profiles for profile in decision]
    axis = Axis("input", len(inputs), pd.Index([each.label for each in inputs]))
    step = Axis("step", max(len(profile.values) for profile in flat))

    def padded(curves: list[Array]) -> Variable:
        filled = [np.r_[curve, np.full(step.size - len(curve), np.nan)] for curve in curves]
        return [*lead, axis, step], np.array(filled)

    variables = {
        "value": padded([profile.values for profile in flat]),
        "nominal_cost": padded([profile.nominal for profile in flat]),
        "worst_case_cost": padded([profile.worst for profile in flat]),
    }
    axes, meets = padded([profile.meets_limits for profile in flat])
    variables["meets_limits"] = axes, np.equal(meets, 1)
    variables["chosen"] = [*lead, axis], [profile.chosen for profile in flat]
    variables["data_low"] = [axis], [each.low for each in inputs]
    variables["data_high"] = [axis], [each.high for each in inputs]
    if most := max(len(each.options) for each in inputs):
        names = [[*each.options, *[""] * (most - len(each.options))] for each in inputs]
        variables["option"] = [axis, Axis("position", most)], np.array(names)
    return variables
