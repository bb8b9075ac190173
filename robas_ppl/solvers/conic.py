"""The general path: a rescaled cvxpy problem on open solvers."""

import heapq
import itertools
import warnings
from typing import Any

import numpy as np

from robas_ppl.costs.base import Loss
from robas_ppl.data import Array
from robas_ppl.errors import InfeasibleError, SolverError, UnboundedError
from robas_ppl.solvers.solution import cost_unit

_MOST_NODES = 5000
_CLARABEL = {"solver": "CLARABEL", "direct_solve_method": "qdldl", "tol_infeas_rel": 1e-12}
_ATTEMPTS: list[dict[str, Any]] = [_CLARABEL, _CLARABEL | {"max_step_fraction": 0.8}]


class Problem:
    """A decision variable in units of order one, with the loss's constraints.

    Costs enter divided by `unit`; `minimise` converts the optimal value back.
    """

    def __init__(
        self, loss: Loss, points: Array, near: Array | None = None, *, integer: bool = False
    ) -> None:
        import cvxpy as cp

        self.loss, self.integer = loss, loss.feasible.integer & integer
        if loss.pieces is None and near is not None:
            # Little is known of a user's own cost until there is a decision to look at.
            origin, self.scale = near, loss.scale_near(near, points)
            self.unit = cost_unit(loss.values(origin, points))
        else:
            origin, self.scale = loss.start(points)
            self.unit = cost_unit(loss.typical(points))
        self.x = origin + cp.multiply(self.scale, cp.Variable(loss.size))

    def cost(self, points: Array) -> Any:
        return self.loss.expression(self.x, points, self.unit)

    def minimise(self, objective: Any, constraints: list[Any]) -> tuple[Array, float]:
        """The optimal `x` and value. An inaccurate status raises `SolverError`."""
        import cvxpy as cp

        constraints = constraints + self.loss.feasible.constraints(self.x, self.scale)
        problem = cp.Problem(cp.Minimize(objective), constraints)
        if not self.integer.any():
            value = solve(problem)
            return self.loss.project(self.x.value), value * self.unit
        whole = self.x[np.flatnonzero(self.integer)]
        if problem.is_lp():
            tie = [whole == cp.Variable(whole.size, integer=True)]
            value, x = solve(cp.Problem(problem.objective, constraints + tie)), self.x.value
        else:
            value, x = self._branch(problem, whole)
        return self.loss.project(np.where(self.integer, np.round(x), x)), value * self.unit

    def _branch(self, problem: Any, whole: Any) -> tuple[float, Array]:
        """Best-first branch and bound: no open solver takes integers together with cones."""
        import cvxpy as cp

        order = itertools.count()
        nodes = [(solve(problem), next(order), self.x.value, list(problem.constraints))]
        for _ in range(_MOST_NODES):
            if not nodes:
                raise InfeasibleError("The problem is infeasible: no whole numbers meet it.")
            value, _, x, constraints = heapq.heappop(nodes)
            at = x[self.integer]
            entry = int(np.abs(at - np.round(at)).argmax())
            if abs(at[entry] - round(at[entry])) < 1e-5:
                return value, x
            for side in (whole[entry] <= np.floor(at[entry]), whole[entry] >= np.ceil(at[entry])):
                try:
                    value = solve(cp.Problem(problem.objective, [*constraints, side]))
                except InfeasibleError:
                    continue
                heapq.heappush(nodes, (value, next(order), self.x.value, [*constraints, side]))
        raise SolverError(
            f"The integer search did not end within {_MOST_NODES} nodes. Use fewer integer "
            "variables, or a piecewise-linear cost with linear constraints."
        )


def _highs() -> Any:
    """HiGHS, without the bounds that cvxpy derives for its own helper variables.

    cvxpy 1.9 turns zero times infinity into a bound of zero, which cuts off the optimum.
    """
    from cvxpy.reductions.solvers.conic_solvers.highs_conif import HIGHS

    class Unbounded(HIGHS):
        BOUNDED_VARIABLES = False

        def name(self) -> str:
            return "HIGHS_WITHOUT_BOUNDS"

    return Unbounded()


def solve(problem: Any) -> float:
    """Solve to full accuracy, or raise the error that says why not."""
    import cvxpy as cp

    attempts = [] if problem.is_mixed_integer() else _ATTEMPTS
    if problem.is_lp():
        attempts = [*attempts, {"solver": _highs(), "mip_rel_gap": 1e-9, "mip_abs_gap": 1e-9}]
    status = "solver_error"
    for attempt in attempts:
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                problem.solve(**attempt)
        except cp.SolverError:
            continue
        status = problem.status
        if status == cp.OPTIMAL:
            return float(problem.value)
        if status in (cp.INFEASIBLE, cp.UNBOUNDED):
            break
    if status == cp.settings.INFEASIBLE_OR_UNBOUNDED:
        solve(cp.Problem(cp.Minimize(0), problem.constraints))
        status = cp.UNBOUNDED
    if status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        raise InfeasibleError(
            "The problem is infeasible: no decision meets all the constraints and bounds. "
            "Loosen one of them."
        )
    if status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
        raise UnboundedError(
            "The problem is unbounded: the cost falls without limit. Add bounds or constraints "
            "on the decision."
        )
    raise SolverError(
        f"No solver reached an accurate answer (status {status}). Express the cost and the data "
        "in units nearer to one."
    )
