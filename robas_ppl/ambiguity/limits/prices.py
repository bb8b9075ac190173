"""The multipliers of the limits at a solution.

The solution also minimises the expected cost under its own worst distribution, with the same
multipliers. That is one plain convex problem, whose duals a solver gives. Whole units are relaxed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.ambiguity.limits.ceiling import Ceiling, Cut
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, SolverError, UnboundedError
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import conic
from robas_ppl.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

# A floor often lies on a scenario, where the cost has a kink. Raising it by this share of the
# order's scale picks the slope above the kink, which is the price of tightening.
_NUDGE = 1e-4
# Where tangents touch a cost with one term per entry, in scales from the solution.
_REACHES = np.array([1e-5, 1e-3, 1e-2, 0.03, 0.1, 0.3, 1, 3, 1e3])
# A smaller multiplier, in units of order one, is an interior-point solver's zero.
_SPECK = 1e-5
_LEAST_WEIGHT = 1e-13


def multipliers(
    loss: Loss,
    solution: Solution,
    scenarios: Array,
    floors: Array,
    ceilings: Sequence[tuple[Ceiling, list[Cut]]],
) -> tuple[Array, Array]:
    """The cost of a unit more on each floor, and of a unit less on each ceiling.

    They are NaN if the solver finds none, as when no floor can be raised at all.
    """
    problem = conic.Problem(loss, scenarios, solution.x)
    at = np.flatnonzero(np.isfinite(floors))
    steps = (floors[at] - problem.origin[at]) / problem.scale[at] + _NUDGE
    above = [problem.step[at] >= steps] if len(at) else []
    below = [c.constraint(problem.x[: c.entries], cuts) for c, cuts in ceilings]
    try:
        cost = _expected_cost(problem, solution, floors)
        problem.minimise(cost, above + [constraint for constraint, _ in below])
    except (InfeasibleError, SolverError, UnboundedError):
        return np.full(len(floors), np.nan), np.full(len(ceilings), np.nan)
    of_floors = np.zeros(len(floors))
    if above:
        of_floors[at] = _cleaned(above[0].dual_value, len(at)) / problem.scale[at]
    of_ceilings = [_cleaned(np.sum(each.dual_value), 1) / unit for each, unit in below]
    return of_floors * problem.unit, np.array(of_ceilings) * problem.unit


def _cleaned(duals: Array, sharing: int) -> Array:
    return np.where(duals > _SPECK / sharing, duals, 0.0)


def _expected_cost(problem: conic.Problem, solution: Solution, floors: Array) -> cp.Expression:
    """With a term for each order, a few tangents stand in for a variable per scenario and order."""
    import cvxpy as cp

    loss, kept = problem.loss, solution.worst.weights > _LEAST_WEIGHT
    points, weights = solution.worst.points[kept], solution.worst.weights[kept]
    if loss.pieces is None or loss.pieces.groups != loss.size:
        return weights @ problem.cost(points)
    touches = solution.x + np.r_[-_REACHES, _REACHES][:, None] * problem.scale
    nudged = np.where(np.isfinite(floors), floors + _NUDGE * problem.scale, solution.x)
    slopes, intercepts = loss.pieces.tangents(np.vstack([touches, nudged]), points, weights)
    heights = slopes * problem.origin + intercepts
    steps = np.ones((len(slopes), 1)) @ problem.step[None]
    lines = cp.multiply(slopes * problem.scale, steps) + heights - heights.max(axis=0)
    return cp.sum(cp.max(lines / problem.unit, axis=0))
