"""`subject_to`: choose the radius, then solve at it under the limits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits import radius as limits_radius
from robas_ppl.ambiguity.limits.problem import Limited
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import InfeasibleError, UnboundedError
from robas_ppl.core.notes import Note
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit, by_case
from robas_ppl.costs.total import is_on_total
from robas_ppl.radius.base import Choice
from robas_ppl.radius.credible import Credible
from robas_ppl.radius.fixed import Fixed
from robas_ppl.solvers.program import Program
from robas_ppl.workflow import decision
from robas_ppl.workflow.appraisal import appraise
from robas_ppl.workflow.decision import Appraisable, Held, Solved


def solve(
    limits: Sequence[AnyLimit],
    cost: Cost,
    ambiguity: Ambiguity,
    evidence: Appraisable,
    cases: Axis | None = None,
) -> Solved:
    """As `decision.solve`, with each limit held in each case."""
    count = cases.size if cases else 1
    if not limits:
        return decision.solve(ambiguity, evidence, count)
    free, on_total = _without_limits(ambiguity, evidence), is_on_total(cost)
    own_limits = [tuple(limits)] * count
    if cases and (column := evidence.centres[0].columns).size == 1:
        own_limits = by_case(limits, cases, column)
    programs, choices, appraisals, held = [], [], [], []
    for case, own in enumerate(own_limits):
        at = case % len(evidence.programs)  # one program may serve all the cases
        program = evidence.programs[at]
        limited = Limited(own, ambiguity, evidence.centres[at], program.loss, on_total=on_total)
        radii = [_radius(limited, evidence, at, each) for each in free[at]]
        try:
            met = [limited.solve(radius) for radius in radii]
        except InfeasibleError as error:
            if cases is None:
                raise
            raise InfeasibleError(f"For the row {cases.index[case]}: {error}") from None
        raised = [radius > each.radius for radius, each in zip(radii, free[at], strict=True)]
        choices.append(
            [
                Choice(radius, each.solution, () if any(raised) else before.notes)
                for radius, each, before in zip(radii, met, free[at], strict=True)
            ]
        )
        xs = [each.solution.x for each in met]
        programs.append(program)
        appraisals.append(appraise(program.loss, program.scenarios, evidence.grounds(at), xs))
        standings = [limited.priced(*each) for each in zip(met, radii, strict=True)]
        held.append(Held(limited, standings, _nominal_optimum(own, program, on_total), any(raised)))
    return Solved(programs, choices, appraisals, held)


def restated(solved: Solved) -> Solved:
    """With the standings of the decisions that `solved` now holds, which need not be the best."""
    held = [
        replace(each, standings=[each.limited.standings(c.solution.x, c.radius) for c in choices])
        for each, choices in zip(solved.held, solved.choices, strict=False)
    ]
    return replace(solved, held=held)


class _Free(NamedTuple):
    """A radius that the rule chose without the limits, and a decision of a typical size."""

    radius: float
    x: Array
    notes: tuple[Note, ...] = ()


def _without_limits(ambiguity: Ambiguity, evidence: Appraisable) -> list[list[_Free]]:
    rule = ambiguity._rule
    try:
        chosen = rule._choose(evidence)
        return [[_Free(c.radius, c.solution.x, c.notes) for c in row] for row in chosen]
    except UnboundedError:
        # Only the limits may bound the cost. Under `Credible` they then set the radius alone.
        if not isinstance(rule, Fixed | Credible):
            raise
    free = []
    for program in evidence.programs:
        start, scale = program.loss.start(program.scenarios.points)
        radii = np.ravel(rule.radius) if isinstance(rule, Fixed) else [program.floor]
        free.append([_Free(float(radius), start + scale) for radius in radii])
    return free


def _radius(limited: Limited, evidence: Appraisable, case: int, free: _Free) -> float:
    rule = limited.ambiguity._rule
    if not isinstance(rule, Credible):
        return free.radius
    sample = evidence.sample(case)
    rows = None if sample is None else float(sample.counts.sum())
    return limits_radius.needed(limited, free.x, free.radius, rule.level, rows)


def _nominal_optimum(limits: Sequence[AnyLimit], program: Program, on_total: bool) -> float:
    """The least expected cost of a decision that meets the limits under the scenarios alone."""
    limited = Limited(limits, Nominal(), program.scenarios, program.loss, on_total=on_total)
    try:
        return program.nominal_cost(limited.solve(0.0).solution.x)
    except UnboundedError:
        return -np.inf
    except InfeasibleError:
        return np.nan  # possible only in a set that does not hold its centre
