"""The decision layer alone: evidence and an ambiguity set in, a report of decisions out."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.problem import Limited
from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import UnboundedError
from robas_ppl.core.notes import Note, one_of_each
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.core.standing import Standing
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.total import is_on_total
from robas_ppl.radius.base import Choice, Evidence
from robas_ppl.results import advice
from robas_ppl.results.decision import Appraisal, Case, Decision, Distribution, Report
from robas_ppl.results.limit_words import limit_notes
from robas_ppl.solvers.program import Program
from robas_ppl.workflow.appraisal import Grounds, appraise


@dataclass(frozen=True)
class Held:
    """One case's limits.

    Attributes
    ----------
    standings
        For each radius.
    nominal_optimum
        The least expected cost that meets the limits under the scenarios alone.
    raised_radius
        Whether the limits needed a larger radius than the cost did.
    """

    limited: Limited
    standings: list[list[Standing]]
    nominal_optimum: float
    raised_radius: bool


@dataclass(frozen=True)
class Solved:
    """A program for each case, and for each of them a choice and an appraisal per radius.

    The programs know nothing of any limits. `held` has those for each case, or is empty.
    """

    programs: Sequence[Program]
    choices: list[list[Choice]]
    appraisals: list[list[Appraisal]]
    held: Sequence[Held] = ()

    @property
    def notes(self) -> tuple[Note, ...]:
        raised = [note for program in self.programs for note in program.notes]
        raised += [n for row in self.choices for c in row for n in (*c.notes, *c.solution.notes)]
        raised += limit_notes([s for held in self.held for row in held.standings for s in row])
        if any(np.isposinf(each.cost_bound) for row in self.appraisals for each in row):
            raised.append(advice.NO_RECOURSE_BEYOND)
        return one_of_each(raised)


class Appraisable(Evidence):
    """Evidence that can also say what its decisions are to be appraised on.

    `centres` are the scenarios that each program was made from.
    """

    centres: Sequence[Scenarios]

    @abstractmethod
    def grounds(self, case: int) -> Grounds: ...


def solve(ambiguity: Ambiguity, evidence: Appraisable, cases: int = 1) -> Solved:
    """Solve at the radii that the set's rule chooses. One program may serve all the cases."""
    choices = ambiguity._rule._choose(evidence)
    appraisals = [
        appraise(
            program.loss,
            program.scenarios,
            evidence.grounds(case),
            [c.solution.x for c in choices[case]],
        )
        for case, program in enumerate(evidence.programs)
    ]
    copies = cases // len(choices)
    return Solved(list(evidence.programs) * copies, choices * copies, appraisals * copies)


def report(solved: Solved, cost: Cost, ambiguity: Ambiguity, case_axis: Axis | None) -> Report:
    """The solutions as plain figures."""
    first, rule = solved.programs[0], ambiguity._rule
    cases = [
        Case(
            Distribution(program.scenarios.points, program.scenarios.weights),
            program.figures(),
            [_decision(program, *each) for each in zip(choices, appraisals, strict=True)],
        )
        for program, choices, appraisals in zip(
            solved.programs, solved.choices, solved.appraisals, strict=True
        )
    ]
    for at, held in enumerate(solved.held):
        cases[at] = _with_limits(cases[at], held)
    attributes: dict[str, str | int] = {
        "cost": checks.describe(cost),
        "ambiguity": type(ambiguity).__name__,
        "radius_rule": rule._description,
        "outliers_are_real": int(rule._outliers_are_real),
        "in_outcome_units": int(first.loss.in_outcome_units),
    }
    if any(held.raised_radius for held in solved.held):
        attributes["radius_rule"] = f"{rule._description}, raised for the limits"
    if is_on_total(cost):
        attributes["on_total"] = 1
    return Report(
        cases, case_axis, rule._sweep, first.loss.axes, first.scenarios.columns, attributes
    )


def _with_limits(case: Case, held: Held) -> Case:
    """Robustness is priced against the nominal decision under the same limits."""
    decisions = [
        replace(
            each,
            limits=standings,
            price_of_robustness=float(np.maximum(each.nominal_cost - held.nominal_optimum, 0.0)),
        )
        for each, standings in zip(case.decisions, held.standings, strict=True)
    ]
    return replace(case, decisions=decisions)


def _decision(program: Program, choice: Choice, appraisal: Appraisal) -> Decision:
    solution, worst = choice.solution, choice.solution.worst
    nominal_cost = program.nominal_cost(solution.x)
    try:
        price = max(nominal_cost - program.nominal_cost(program.nominal.x), 0.0)
    except UnboundedError:
        price = np.inf
    return Decision(
        x=program.loss.decision(solution.x),
        radius=choice.radius,
        worst_case=Distribution(worst.points, worst.weights),
        worst_case_cost=worst.value,
        nominal_cost=nominal_cost,
        price_of_robustness=price,
        gap=solution.proved_gap,
        converged=solution.converged,
        approximate=solution.approximate,
        figures={"multiplier": worst.multiplier, **worst.details},
        appraisal=appraisal,
    )


def realised(loss: Loss, xs: Sequence[Array], rows: Array) -> Array:
    """What each row costs under its own decision, or under the one decision."""
    if len(xs) == 1:
        return loss.realised(xs[0], rows)
    return np.concatenate([loss.realised(x, row[None]) for x, row in zip(xs, rows, strict=True)])
