"""The one way from a problem to its decisions: solve, price, bound, doubt, report and warn."""

from dataclasses import replace

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.data import Array
from robas_ppl.core.errors import UnboundedError
from robas_ppl.core.notes import Note, one_of_each
from robas_ppl.costs.total import is_on_total
from robas_ppl.decision import if_real, limits
from robas_ppl.decision.problem import Decided, Problem, Solved
from robas_ppl.results import advice
from robas_ppl.results.decision import Case, Decision, Distribution, Report
from robas_ppl.results.limit_words import limit_notes


def decide(problem: Problem, x: object = None) -> Decided:
    """The best decision for each case and radius; or the user's own, `x`."""
    solved = _solve(problem)
    if x is not None:
        own = problem.priced(x, solved)
        solved = [limits.restated(replace(s, choices=c)) for s, c in zip(solved, own, strict=True)]
    cases: list[Case] = []
    for case, each in enumerate(solved):
        cases.append(cases[-1] if case and each is solved[case - 1] else _case(problem, case, each))
    report = _report(problem, solved, cases)
    return Decided(solved, report, _notes(solved, report) + problem.check(solved, report))


def _solve(problem: Problem) -> list[Solved]:
    if problem.limits:
        return limits.solve(problem)
    solved = [Solved(*each) for each in zip(problem.programs, problem.choose(), strict=True)]
    return solved * (problem.case_count // len(solved))


def _case(problem: Problem, case: int, solved: Solved) -> Case:
    program, xs = solved.program, [choice.solution.x for choice in solved.choices]
    figures, readings = problem.cost_figures(case, xs), if_real.readings(problem, case, solved)
    (best, least), decisions = _nominal_optimum(solved), []
    shape = np.shape(program.loss.decision(xs[0]))
    for at, (x, choice) in enumerate(zip(xs, solved.choices, strict=True)):
        solution, worst, nominal = choice.solution, choice.solution.worst, program.nominal_cost(x)
        decision = Decision(
            x=program.loss.decision(x),
            x_nominal=np.full(shape, np.nan) if best is None else program.loss.decision(best),
            radius=choice.radius,
            worst_case=Distribution(problem.outcomes(case, x, worst.points), worst.weights),
            worst_case_cost=worst.value,
            nominal_cost=nominal,
            cost_bound=figures[at][0],
            simulation_error=figures[at][1],
            price_of_robustness=float(np.maximum(nominal - least, 0.0)),
            gap=solution.proved_gap,
            converged=solution.converged,
            approximate=solution.approximate,
            figures={"multiplier": worst.multiplier, **worst.details},
            if_real=readings[at],
            limits=solved.limits.statuses[at] if solved.limits else (),
            stock=program.loss.projection(x),
        )
        decisions.append(decision)
    centre = program.scenarios
    points = problem.outcomes(case, xs[0], centre.points)
    return Case(Distribution(points, centre.weights), program.figures(), decisions)


def _nominal_optimum(solved: Solved) -> tuple[Array | None, float]:
    """Robustness is priced against the nominal decision under the same limits, and its cost."""
    if solved.limits:
        return solved.limits.nominal_optimum
    try:
        x = solved.program.nominal.x
    except UnboundedError:
        return None, -np.inf
    return x, solved.program.nominal_cost(x)


def _report(problem: Problem, solved: list[Solved], cases: list[Case]) -> Report:
    loss, rule = solved[0].program.loss, problem.ambiguity._rule
    attributes: dict[str, str | int] = {
        "cost": checks.describe(problem.cost),
        "ambiguity": type(problem.ambiguity).__name__,
        "radius_rule": rule._description,
        "outliers_are_real": int(rule._outliers_are_real),
        "in_outcome_units": int(loss.in_outcome_units),
    }
    if any(each.limits and each.limits.raised_radius for each in solved):
        attributes["radius_rule"] = f"{rule._description}, raised for the limits"
    if is_on_total(problem.cost):
        attributes["on_total"] = 1
    previous = problem.cost._previous(problem.columns)
    axes = loss.axes, problem.columns
    return Report(cases, problem.cases, rule._sweep, *axes, attributes, previous)


def _notes(solved: list[Solved], report: Report) -> tuple[Note, ...]:
    decisions = [decision for case in report.cases for decision in case.decisions]
    notes = [note for each in solved for note in each.program.notes]
    notes += [n for each in solved for c in each.choices for n in (*c.notes, *c.solution.notes)]
    notes += limit_notes([status for decision in decisions for status in decision.limits])
    if any(np.isposinf(decision.cost_bound) for decision in decisions):
        notes.append(advice.NO_RECOURSE_BEYOND)
    return one_of_each(notes)
