"""The dual of the MMD ball on the points of a factor, and the bounds that it gives.

The MMD between two distributions is the most by which they can differ in the mean of a function of
norm one in the kernel's Hilbert space. `f = w @ features` is such a function, of norm `|w|` (see
`Factor`). Write `p` for the centre of the ball.

**The upper bound.** If `cost <= level + f` at every point, then for every `q` in the ball

    q @ cost  <=  level + q @ f  <=  level + p @ f + radius * |w|

The dual minimises the right side over `level`, `w` and the decision. Any `w` gives a bound, at any
rank, once `level` is set to `max(cost - f)`.

**The lower bound.** The multipliers of the dual's constraints are weights `q` that are within the
radius as far as the features can see. The true MMD of the move `d = q - p` is larger:

    MMD^2 = |features @ d|^2 + d @ R @ d

where `R` is what the factor leaves of the Gram matrix. So only the share `kept = radius / MMD` of
the move is made. `p + kept * d` is in the true ball, and its cost is a lower bound on the worst
case of that decision.

That distribution mixes `q` with `p`, so no decision costs less under it than the same mixture of
the least costs under `q` and under `p`. This bounds the worst case of every decision.

The two bounds meet as `R` falls to zero.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import SolverError
from robas_ppl.core.lowrank import Factor
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.solvers import conic
from robas_ppl.solvers.interior_point import solve as interior_point
from robas_ppl.solvers.interior_point.feature_ball import FeatureBall
from robas_ppl.solvers.interior_point.problem import Iterate
from robas_ppl.solvers.solution import WorstCase

if TYPE_CHECKING:
    import cvxpy as cp

# The interior-point method's tolerance for a decision: a twentieth of the gap that is accepted,
# which leaves the rest of that gap to the rank.
DECISION_TOLERANCE = 5e-5
# A warm start serves a radius up to this many times its own. Beyond that the path lies elsewhere.
_WARM_START_REACH = 3
# A bound on the MMD that is within this share of the radius is used as it is. The exact MMD would
# gain no more, and takes a pass over the whole Gram matrix.
_MMD_SLACK = 1e-5


@dataclass(frozen=True, kw_only=True)
class Certificate(WorstCase):
    """A worst case whose `value` is the upper bound and whose `attained` is the lower bound."""

    level: float
    w: Array
    kept: float


class WarmStart(NamedTuple):
    """An early iterate of the interior-point method, and the problem that it came from."""

    iterate: Iterate | None
    shape: tuple[int, ...]
    radius: float


class Optimum(NamedTuple):
    """A decision with `q` and `w`. It costs at most `regret` more than the best one under `q`."""

    x: Array
    weights: Array
    w: Array
    regret: float = 0.0
    warm_start: WarmStart | None = None


class Dual:
    """The dual on the factor as it now is. The scenarios are the first of the factor's points."""

    def __init__(self, factor: Factor, scenario_weights: Array, radius: float) -> None:
        self.factor, self.radius = factor, radius
        self.centre = np.pad(scenario_weights, (0, len(factor.points) - len(scenario_weights)))

    def minimise(self, loss: Loss, earlier: WarmStart | None) -> Optimum | None:
        """The best decision by the interior-point method; None if that cannot find it."""
        rows, radius = self.factor.rows, self.radius
        start = None
        if (
            earlier is not None
            and earlier.shape == rows.shape
            and earlier.radius < radius < _WARM_START_REACH * earlier.radius
        ):
            start = earlier.iterate
        ball = FeatureBall(rows, self.centre, radius)
        saddle = interior_point.minimise(loss, self.factor.points, ball, DECISION_TOLERANCE, start)
        if saddle is None:
            return None
        w = ball.w(saddle.inner) * saddle.unit
        warm_start = WarmStart(saddle.warm_start, rows.shape, radius)
        return Optimum(saddle.x, saddle.weights, w, saddle.regret, warm_start)

    def minimise_conic(self, loss: Loss, near: Array | None) -> Optimum:
        """The best decision for any convex loss, in the units of the decision `near`."""
        problem = conic.Problem(loss, self.factor.points, near)
        objective, majorant, w = self._in_cvxpy(problem.cost(self.factor.points))
        x, _ = problem.minimise(objective, [majorant])
        if majorant.dual_value is None:
            raise SolverError("The solver gave no multipliers for the MMD dual.")
        return Optimum(x, majorant.dual_value, w.value * problem.unit)

    def maximise(self, costs: Array, tolerance: float) -> tuple[Array, Array]:
        """`q` and `w` for fixed costs."""
        ball = FeatureBall(self.factor.rows, self.centre, self.radius)
        saddle = interior_point.maximise(costs, ball, tolerance)
        if saddle is not None:
            return saddle.weights, ball.w(saddle.inner) * saddle.unit
        import cvxpy as cp

        unit = cost_unit(costs)
        objective, majorant, w = self._in_cvxpy((costs - costs.mean()) / unit)
        conic.solve(cp.Problem(cp.Minimize(objective), [majorant]))
        return majorant.dual_value, w.value * unit

    def _in_cvxpy(
        self, costs: "cp.Expression | Array"
    ) -> "tuple[cp.Expression, cp.Constraint, cp.Variable]":
        """The objective, the constraint and `w`. Centred features move `p @ f` into the level."""
        import cvxpy as cp

        rows = self.factor.rows
        level, w = cp.Variable(), cp.Variable(len(rows))
        majorant = costs <= level + (rows.T - rows @ self.centre) @ w
        return level + self.radius * cp.norm(w), majorant, w

    def certify(self, costs: Array, weights: Array, w: Array) -> Certificate:
        """Both bounds for one decision. They hold whatever the accuracy of `weights` and `w`."""
        if not np.isfinite(w).all():
            raise SolverError("The MMD dual has no finite solution.")
        function, norm = w @ self.factor.rows, float(np.linalg.norm(w))
        level = float((costs - function).max())
        upper = float(level + self.centre @ function + self.radius * norm)

        weights = np.maximum(weights, 0)
        move = weights / weights.sum() - self.centre
        distance = self._mmd(move)
        kept = self.radius / distance if distance > self.radius else 1.0
        inside = self.centre + kept * move
        return Certificate(
            points=self.factor.points,
            weights=inside,
            value=upper,
            attained=float(inside @ costs),
            multiplier=norm,
            level=level,
            w=w,
            kept=kept,
        )

    def _mmd(self, move: Array) -> float:
        """The MMD of a move, or a bound above it where that is good enough."""
        factor = self.factor
        # `R` is positive semidefinite, so `sqrt(d @ R @ d) <= |d| @ sqrt(diag(R))`.
        bound = np.hypot(np.linalg.norm(factor.rows @ move), np.abs(move) @ factor.residual**0.5)
        if bound > self.radius * (1 + _MMD_SLACK):
            return factor.kernel.norm(factor.points, move)
        return float(bound)
