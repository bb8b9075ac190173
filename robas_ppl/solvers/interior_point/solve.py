"""The method's two uses, and the change of units on the way in and out."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.solvers.interior_point import central_path
from robas_ppl.solvers.interior_point.problem import Constraints, Iterate, Problem
from robas_ppl.solvers.interior_point.weight_set import InnerIterate, WeightSet

# The method never quite reaches a bound. An entry of `x` within this many scales is put on it.
_ON_BOUND = 1e-10
# The Newton system and the bounds are dense, and several such matrices exist at once. With this
# many entries in `x`, each takes 200 MB.
_MOST_ENTRIES = 5000


@dataclass(frozen=True)
class Saddle:
    """A decision and the worst weights for it.

    Attributes
    ----------
    regret
        By how much `x` may cost more than the best decision under `weights`. So their expected
        cost, less this, is a lower bound on the worst case of every decision.
    inner, unit
        The set's unknowns, and the cost that counts as one in them.
    warm_start
        For `minimise` on a similar problem of the same size. It saves about a quarter of the steps.
    """

    x: Array
    weights: Array
    regret: float
    inner: InnerIterate
    unit: float
    warm_start: Iterate | None


def minimise(
    loss: Loss,
    points: Array,
    weight_set: WeightSet,
    tolerance: float,
    warm_start: Iterate | None = None,
) -> Saddle | None:
    """The decision with the least worst-case cost, ignoring integrality.

    None on failure, or unless the loss is piecewise affine with linear constraints. `tolerance` is
    relative to the spread of the costs.
    """
    pieces, feasible = loss.pieces, loss.feasible
    if pieces is None or feasible.other is not None:
        return None
    if loss.size > _MOST_ENTRIES:
        raise SettingError(
            f"One decision of {loss.size:,} entries is beyond the solver's limit of "
            f"{_MOST_ENTRIES:,}. Decide fewer rows or columns together."
        )

    # The method's `x` is `(decision - origin) / scale`, and its cost is `(cost - median) / unit`.
    origin, scale = loss.start(points)
    intercepts = pieces.levels(origin, points)
    costs = intercepts.max(axis=0).sum(axis=0)
    unit = cost_unit(costs)

    def rescaled(rows: Array, limits: Array) -> Constraints:
        return Constraints(rows * scale, limits - rows @ origin)

    problem = Problem(
        slopes=pieces.in_x(points)[0] * scale.reshape(pieces.groups, -1, 1) / unit,
        intercepts=(intercepts - np.median(costs) / pieces.groups) / unit,
        inequalities=rescaled(*feasible.inequalities(scale)),
        equalities=rescaled(*feasible.equalities(scale)),
        weight_set=weight_set,
    )
    optimum = None
    if warm_start is not None:
        start = warm_start._replace(inner=weight_set.adapt(warm_start.inner))
        optimum = central_path.follow(problem, start, tolerance)
    if optimum is None:
        optimum = central_path.follow(problem, problem.start(), tolerance)
    if optimum is None:
        return None

    last = optimum.iterate
    x = origin + scale * last.x
    for bound in (feasible.lower, feasible.upper):
        x = np.where(np.abs(x - bound) < _ON_BOUND * scale, bound, x)
    # At fixed weights the problem is a linear program, whose duality gap lies in these two pairs.
    regret = unit * (last.pieces.gap() + last.inequalities.gap())
    weights = weight_set.weights(last.inner)
    return Saddle(loss.project(x), weights, regret, last.inner, unit, optimum.warm_start)


def maximise(costs: Array, weight_set: WeightSet, tolerance: float) -> Saddle | None:
    """The worst weights for fixed costs: the same problem, with one piece and an empty `x`."""
    unit = cost_unit(costs)
    unconstrained = Constraints(np.empty((0, 0)), np.empty(0))
    problem = Problem(
        slopes=np.empty((1, 1, 0, len(costs))),
        intercepts=((costs - np.median(costs)) / unit)[None, None],
        inequalities=unconstrained,
        equalities=unconstrained,
        weight_set=weight_set,
    )
    optimum = central_path.follow(problem, problem.start(), tolerance)
    if optimum is None:
        return None
    last = optimum.iterate
    return Saddle(last.x, weight_set.weights(last.inner), 0.0, last.inner, unit, None)
