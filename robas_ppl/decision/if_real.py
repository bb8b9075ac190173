"""The other reading of the data: what follows if the rows that were discounted are real."""

from contextlib import suppress

import numpy as np

from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, NoRecourseError, SolverError, UnboundedError
from robas_ppl.decision.problem import Problem, Solved
from robas_ppl.results.decision import IfReal
from robas_ppl.solvers.program import Program


def readings(problem: Problem, case: int, solved: Solved) -> list[IfReal]:
    """For each of a case's decisions. The rival is the one of least expected cost in that reading,
    under the same limits."""
    loss, xs = solved.program.loss, [choice.solution.x for choice in solved.choices]
    statuses = solved.limits.statuses if solved.limits else [[] for _ in xs]
    if not problem.has_doubted_rows:
        return [
            IfReal(solved.program.nominal_cost(x), loss.decision(x), 0.0, [s.nominal for s in own])
            for x, own in zip(xs, statuses, strict=True)
        ]
    best, least = np.full(np.shape(loss.decision(xs[0])), np.nan), np.nan
    if (program := problem.if_real(case)) is None:
        return [IfReal(np.nan, best, np.nan, [np.nan] * len(own)) for own in statuses]
    limited = None
    if solved.limits:
        limited = problem.under_limits(
            solved.limits.own, Nominal(), program.scenarios, program.loss
        )
    with suppress(InfeasibleError, SolverError, UnboundedError):
        if not clock.cuts_short():
            x = limited.solve(0.0).solution.x if limited else program.nominal.x
            best, least = loss.decision(x), _cost(program, x)
    found = []
    for x in xs:
        cost, levels = _cost(program, x), limited.statuses(x, 0.0) if limited else []
        found.append(IfReal(cost, best, regret(cost, least), [each.nominal for each in levels]))
    return found


def regret(cost: float, least: float) -> float:
    """The share by which `cost` is above `least`, which may be negative or zero."""
    if cost <= least:
        return 0.0
    return np.inf if least == 0 or cost == np.inf else (cost - least) / abs(least)


def _cost(program: Program, x: Array) -> float:
    try:
        return program.nominal_cost(x)
    except NoRecourseError:
        return np.inf
