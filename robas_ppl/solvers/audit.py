"""Checks of a solver's claims, in the user's units and with no solver of their own.

A solution claims an upper bound on its own worst case, and a lower bound on every decision's.
Any distribution in the set can refute the first, and any feasible decision the second.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError, SolverError
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import Solution, WorstCase

# Trial steps, as a share of each entry's scale.
_STEP = 0.03
# A rival's own worst case costs about as much as a solve, so only the likeliest few get one.
_MOST_CHALLENGES = 2


def expected_cost(loss: Loss, x: Array, case: WorstCase) -> float:
    """The cost of `x` under one distribution of the set: a lower bound on its worst case."""
    kept = case.weights > 0
    return float(case.weights[kept] @ loss.values(x, case.points[kept])) - case.penalty


def require_upper_bound(
    loss: Loss, solution: Solution, members: Iterable[WorstCase], slack: float
) -> None:
    """Raise if one of these distributions of the set costs more than the worst case."""
    value = solution.worst.value
    for member in members:
        cost = expected_cost(loss, solution.x, member)
        if not cost <= value + slack:
            raise SolverError(
                f"The solver's worst-case cost, {value:.6g}, is below the {cost:.6g} of a "
                "distribution in the set. Express the cost and the data in units nearer to one."
            )


def neighbours(loss: Loss, solution: Solution, points: Array) -> Iterator[Array]:
    """The feasible decisions one small step away along an entry of the user's decision.

    The other entries move as little as it takes to keep the equality constraints.
    """
    steps = _STEP * loss.units_near(solution.x, points)[0]
    steps = np.where(loss.feasible.integer, np.ceil(steps), steps)
    moves, worst = np.diag(steps)[: loss.decision(solution.x).size], solution.worst
    fixed = loss.feasible.rows[loss.feasible.equal]
    for step in moves - moves @ np.linalg.pinv(fixed) @ fixed:
        for x in (solution.x - step, solution.x + step):
            if loss.feasible.contains(x, like=solution.x):
                try:
                    yield loss.with_best_helpers(x, worst.points, worst.weights)
                except SettingError:
                    continue  # the step left the cost's domain


def refutation(
    loss: Loss,
    solution: Solution,
    rivals: Iterable[Array],
    worst_case: Callable[[Array], WorstCase],
    slack: float,
) -> Solution | None:
    """A decision whose worst case is below the solution's lower bound, if one of these is.

    A rival that reaches the bound under the solution's own worst distribution cannot be one.
    At a saddle point that clears them all, for one evaluation of the cost each.
    """
    least = solution.bound - slack
    if solution.worst.value < least:
        # Either figure may be the wrong one: a search can have found more since it judged `x`.
        return Solution(solution.x, worst_case(solution.x), -np.inf)
    screened = []
    for x in rivals:
        try:
            screened.append((expected_cost(loss, x, solution.worst), x))
        except SettingError:
            continue  # the rival is outside the cost's domain
    for cost, x in sorted(screened, key=lambda pair: pair[0])[:_MOST_CHALLENGES]:
        try:
            if cost < least and (worst := worst_case(x)).value < least:
                return Solution(x, worst, -np.inf)
        except SettingError:
            continue  # it is outside the domain at a point that the screening gave no weight
    return None
