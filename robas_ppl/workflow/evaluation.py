"""A solved problem, priced at the user's own decision in place of the best."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.costs.base import Loss
from robas_ppl.radius.base import Choice
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase
from robas_ppl.workflow import own_decision
from robas_ppl.workflow.appraisal import appraise
from robas_ppl.workflow.decision import Solved
from robas_ppl.workflow.evidence import ModelEvidence

# A CVaR's threshold is found to this share of the range of the costs.
_THRESHOLD_ACCURACY = 1e-6


def read(x: object, loss: Loss, cases: Axis | None) -> Array:
    """The decision for each case, `(case, entry)`. One decision may serve all the cases."""
    decisions = own_decision.in_order("x", own_decision.numbers("x", x), loss.axes, cases)
    if not np.isfinite(decisions).all():
        raise DataError("x has missing or infinite values. Give every entry of the decision.")
    return np.broadcast_to(decisions, (cases.size if cases else 1, decisions.shape[1]))


def priced(decisions: Array, evidence: ModelEvidence, best: Solved) -> Solved:
    """In the same sets as the `best` decisions, so that the two can be compared."""
    choices, appraisals = [], []
    for case, (program, decision) in enumerate(zip(best.programs, decisions, strict=True)):
        own = [_choice(program, decision, choice, evidence) for choice in best.choices[case]]
        xs = [choice.solution.x for choice in own]
        choices.append(own)
        appraisals.append(appraise(program.loss, program.scenarios, evidence.grounds(case), xs))
    return replace(best, choices=choices, appraisals=appraisals)


def _choice(program: Program, decision: Array, best: Choice, evidence: ModelEvidence) -> Choice:
    x = own_decision.with_helpers(decision, program.loss)
    x[: len(decision)] = decision
    if evidence.cost._risk_measure and len(x) > len(decision):
        x = _with_best_threshold(program, x, best.radius)
    notes: tuple[Note, ...] = ()
    if broken := own_decision.broken(decision, program.loss):
        text = f"x is priced as given, but it {broken.split('.')[0]}."
        notes = (Note(Kind.INFEASIBLE_DECISION, text),)
    worst = _worst_case(program, x, best.radius)
    solution = Solution(x, worst, best.solution.bound, approximate=best.solution.approximate)
    return Choice(best.radius, solution, notes)


def _worst_case(program: Program, x: Array, radius: float) -> WorstCase:
    if radius == program.floor and program.nominal_at_floor:
        return program.at_centre(x)
    return program.worst_case(x, radius)


def _with_best_threshold(program: Program, x: Array, radius: float) -> Array:
    """The worst case of a CVaR is convex in its threshold, which is the last entry of `x`."""

    def value(threshold: float) -> float:
        return _worst_case(program, np.r_[x[:-1], threshold], radius).value

    # The worst distribution may reach costs that no scenario has.
    costs = program.loss.realised(x, program.scenarios.points)
    span = float(np.ptp(costs)) or 1.0
    found = optimize.minimize_scalar(
        value, (np.median(costs), costs.max() + span), options={"xtol": _THRESHOLD_ACCURACY}
    )
    return np.r_[x[:-1], found.x]
