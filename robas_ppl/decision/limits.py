"""`subject_to`: choose the radius, then solve at it under the limits."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from robas_ppl.ambiguity.limits import radius as limits_radius
from robas_ppl.ambiguity.limits.base import LimitedSolution, UnderLimits
from robas_ppl.ambiguity.limits.ceiling import Ceiling
from robas_ppl.ambiguity.limits.problem import Limited
from robas_ppl.ambiguity.limits.service import Data
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, SolverError, UnboundedError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.costs.limits import AnyLimit, Limit, by_case
from robas_ppl.decision import bound
from robas_ppl.decision.problem import Problem, Solved, SolvedLimits
from robas_ppl.radius.base import Choice
from robas_ppl.radius.credible import Credible
from robas_ppl.radius.fixed import Fixed
from robas_ppl.solvers.program import Program

# With a `Limit`, which takes many solves, the radius rule gets this share of a time limit.
_RULE_SHARE = 0.25
# The margin of `cost_bound` is an estimate and moves with the decision, so this share of it will
# do, and the radius is raised only so many times.
_ENOUGH, _MOST_RAISES = 0.9, 3


def solve(problem: Problem) -> list[Solved]:
    """Each case, with each of its limits held."""
    limits, cases = problem.limits, problem.cases
    with clock.part(_RULE_SHARE if any(isinstance(each, Limit) for each in limits) else 1.0):
        free = _without_limits(problem)
    own_limits = [tuple(limits)] * problem.case_count
    if cases and problem.columns.size == 1:
        own_limits = by_case(limits, cases, problem.columns)
    solved = []
    for case, own in enumerate(own_limits):
        at = case % len(problem.programs)  # one program may serve all the cases
        try:
            solved.append(_case(problem, at, own, free[at]))
        except InfeasibleError as error:
            if cases is None:
                raise
            raise InfeasibleError(f"For the row {cases.index[case]}: {error}") from None
    return solved


def _case(problem: Problem, case: int, own: Sequence[AnyLimit], free: list["_Free"]) -> Solved:
    program, centre, rule = problem.programs[case], problem.centres[case], problem.ambiguity._rule
    rows, data = problem.bound_rows(case), None
    if isinstance(rule, Credible) and rows.kept and rows.are_data and not centre.simulated:
        data = Data(rows.kept, rule.level)
    limited = problem.under_limits(own, problem.ambiguity, centre, program.loss, data)
    radii = [_radius(limited, problem, case, each) for each in free]
    met = [limited.solve(radius) for radius in radii]
    if data is not None and isinstance(limited, Limited):  # `Credible` gives one radius
        radii[0], met[0] = _vouched(limited, radii[0], met[0], problem, case, data.level)
    raised = any(radius > each.radius for radius, each in zip(radii, free, strict=True))
    choices = [
        Choice(radius, each.solution, () if raised else before.notes)
        for radius, each, before in zip(radii, met, free, strict=True)
    ]
    statuses = [limited.priced(*each) for each in zip(met, radii, strict=True)]
    least = _nominal_optimum(problem, own, program)
    return Solved(program, choices, SolvedLimits(own, limited, statuses, least, raised))


def restated(solved: Solved) -> Solved:
    """With the statuses of the decisions that it now holds, which need not be the best."""
    if (limits := solved.limits) is None:
        return solved
    statuses = [limits.limited.statuses(c.solution.x, c.radius) for c in solved.choices]
    return replace(solved, limits=replace(limits, statuses=statuses))


class _Free(NamedTuple):
    """A radius that the rule chose without the limits, and a decision of a typical size."""

    radius: float
    x: Array
    notes: tuple[Note, ...] = ()


def _without_limits(problem: Problem) -> list[list[_Free]]:
    rule = problem.ambiguity._rule
    try:
        chosen = problem.choose()
        return [[_Free(c.radius, c.solution.x, c.notes) for c in row] for row in chosen]
    except UnboundedError:
        # Only the limits may bound the cost. Under `Credible` they then set the radius alone.
        if not isinstance(rule, Fixed | Credible):
            raise
    free = []
    for program in problem.programs:
        start, scale = program.loss.start(program.scenarios.points)
        radii = np.ravel(rule.radius) if isinstance(rule, Fixed) else [program.floor]
        free.append([_Free(float(radius), start + scale) for radius in radii])
    return free


def _radius(limited: UnderLimits, problem: Problem, case: int, free: _Free) -> float:
    rule = limited.ambiguity._rule
    if not isinstance(rule, Credible):
        return free.radius
    sample = problem.sample(case)
    rows = None if sample is None else float(sample.counts.sum())
    return max(free.radius, *limited.radii(free.x, rule.level, rows))


def _vouched(
    limited: Limited, radius: float, met: LimitedSolution, problem: Problem, case: int, level: float
) -> tuple[float, LimitedSolution]:
    """Raise the radius until the `cost_bound` of each `Limit`'s own cost is within it, or warn.

    Unlike a reweighting of the rows, that bound allows for a tail that they have missed, and for a
    decision that was fitted to them.
    """
    for attempt in itertools.count():
        decision = met.solution.x[: limited.entries]
        bounds = {
            each: _bound(limited, each, decision, problem, case, level) for each in limited.ceilings
        }
        passed = {each: most for each, most in bounds.items() if most is not None}
        if not passed:
            return radius, met
        if attempt == _MOST_RAISES or clock.cuts_short():
            break
        needed = max(limits_radius.reaching_bound(c, decision, b) for c, b in passed.items())
        if not radius < needed < np.inf:
            break
        try:
            radius, met = needed, limited.solve(needed)
        except (InfeasibleError, SolverError):
            break
    ceiling, most = next(iter(passed.items()))
    reach = f"as much as {most:.4g}" if np.isfinite(most) else "higher"
    text = (
        f"The Limit of {ceiling.at_most:g} holds on these rows, but they cannot vouch for it: "
        f"the true figure may be {reach}. Use more rows, or a model."
    )
    notes = (*met.solution.notes, Note(Kind.LIMIT_AT_EDGE, text))
    return radius, replace(met, solution=replace(met.solution, notes=notes))


def _bound(
    limited: Limited, ceiling: Ceiling, decision: Array, problem: Problem, case: int, level: float
) -> float | None:
    """The bound on a ceiling's cost at `level`, which may be NaN. None if it meets the ceiling."""
    loss, centre, x = limited.of_ceiling(ceiling), ceiling.centre, ceiling.at_centre(decision)
    nominal = float(centre.weights @ loss.values(x, centre.points))
    margin = (
        bound.figures(loss, centre, problem.bound_rows(case), [x], problem.tuning)[0][0] - nominal
    )
    # It is scaled to any other level as a Gaussian's would be.
    margin *= float(special.ndtri(level) / special.ndtri(bound.LEVEL))
    within = nominal + _ENOUGH * margin <= ceiling.at_most + ceiling.allowance(decision)
    return None if within else nominal + margin


def _nominal_optimum(
    problem: Problem, limits: Sequence[AnyLimit], program: Program
) -> tuple[Array | None, float]:
    """See `SolvedLimits`. The cost is NaN if there is no time to find it."""
    limited = problem.under_limits(limits, Nominal(), program.scenarios, program.loss)
    try:
        if isinstance(limited, Limited) and limited.ceilings and clock.cuts_short():
            return None, np.nan
        x = limited.solve(0.0).solution.x
    except UnboundedError:
        return None, -np.inf
    except InfeasibleError:
        return None, np.nan  # possible only in a set that does not hold its centre
    return x, program.nominal_cost(x)
