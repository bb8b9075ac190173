"""The general path: a rescaled cvxpy problem on open solvers."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robas_ppl.core import clock, quiet
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, SolverError, UnboundedError
from robas_ppl.costs.base import Loss, cost_unit

if TYPE_CHECKING:
    import cvxpy as cp
    from cvxpy.reductions.solvers.solver import Solver

UNBOUNDED = (
    "The problem is unbounded: the cost falls without limit. Add bounds or constraints on the "
    "decision."
)
# Each node of our branch and bound is a conic solve, so this many take minutes.
_MOST_NODES = 5000
# An integer program can run for days. No benchmarked one takes a tenth of this.
_HIGHS_SECONDS = 300.0
# How far from an integer a relaxed entry may be and count as one.
_INTEGRALITY = 1e-5
# The solvers keep about eight digits, and lose two in units that are wrong by this factor.
_FAR = 100.0
# Variables are of order one, so an "optimum" this far out is a solver that ran away.
_RUNAWAY = 1e6
# HiGHS's own default, 1e-4, is wider than the gap that our cuts must close.
_HIGHS_GAP = 1e-9
# The status of HiGHS's solution when it has found a feasible point.
_HIGHS_FEASIBLE = 2
# Clarabel's default tolerance calls some badly scaled problems infeasible. If it stalls, it gets
# shorter steps, and then the problem as we scaled it.
_CLARABEL: dict[str, object] = {
    "solver": "CLARABEL",
    "direct_solve_method": "qdldl",
    "tol_infeas_rel": 1e-12,
}
_CLARABEL_ATTEMPTS: list[dict[str, object]] = [
    _CLARABEL,
    _CLARABEL | {"max_step_fraction": 0.8},
    _CLARABEL | {"equilibrate_enable": False, "tol_infeas_rel": 1e-8},
]


class _Node(NamedTuple):
    """A relaxation in the branch and bound. Nodes sort by `value`, then by age."""

    value: float
    serial: int
    x: Array
    entries: Array
    branches: list[cp.Constraint]

    @property
    def fractions(self) -> Array:
        return np.abs(self.entries - np.round(self.entries))

    @property
    def is_whole(self) -> bool:
        return bool(self.fractions.max() < _INTEGRALITY)


class Problem:
    """A decision variable in units of order one, with the loss's constraints.

    The units come from `points`, which are typical outcomes, and from `near`, a good decision.
    Costs enter divided by `unit`; `minimise` converts the optimal value back. Without `integer`,
    integers are relaxed, in the decision and in the constraints' own variables alike.
    `reach` confines the user's decision to that many scales from `near`. An integer linear
    program may stop at `gap`, in units of cost, from its optimum.
    """

    def __init__(
        self,
        loss: Loss,
        points: Array,
        near: Array | None = None,
        *,
        integer: bool = False,
        reach: float = np.inf,
        gap: float = 0.0,
    ) -> None:
        import cvxpy as cp

        self.loss, self.points, self.integer = loss, points, integer and loss.feasible.discrete
        if loss.pieces is None and near is not None:
            # Little is known of a user's own cost until there is a decision to look at.
            self.origin, (self.scale, self.unit) = near, loss.units_near(near, points)
        else:
            start, self.scale = loss.start(points)
            self.origin = start if near is None else near
            self.unit = cost_unit(loss.typical(points))
        self.step, self.reach, self.gap = cp.Variable(loss.size), reach, gap
        self.x = self.origin + cp.multiply(self.scale, self.step)

    def cost(self, points: Array) -> cp.Expression:
        return self.loss.expression(self.x, points, self.unit)

    def resembles(self, other: Problem) -> bool:
        """Whether this problem's units were good enough for a solution at `other`'s origin."""
        near = (np.abs(other.origin - self.origin) <= _FAR * self.scale).all()
        return bool(near and self.unit <= _FAR * other.unit)

    def minimise(
        self, objective: cp.Expression, definitions: list[cp.Constraint]
    ) -> tuple[Array, float]:
        """The optimal `x` and value. An inaccurate status raises `SolverError`.

        `definitions` tie helper variables to the decision, and must rule out no decision.
        If an integer search stops early, `x` is feasible and the value is a lower bound.
        """
        import cvxpy as cp

        feasible, goal = self.loss.feasible, cp.Minimize(objective)
        region, switches = feasible.constraints(self.x, self.scale)
        if self.reach < np.inf:
            region.append(cp.abs(self.step[: self.loss.decision(self.origin).size]) <= self.reach)

        def optimum(extra: list[cp.Constraint]) -> float:
            return solve(
                cp.Problem(goal, definitions + region + extra),
                lambda: region + extra + self.cost(self.points).domain,
                self.gap / self.unit,
            )

        if not self.integer:
            value = optimum([])
            return self.loss.project(self.x.value), value * self.unit
        parts = [self.x[np.flatnonzero(feasible.integer)]] if feasible.integer.any() else []
        integers = cp.hstack(parts + switches)
        if cp.Problem(goal, definitions + region).is_lp():
            value = optimum([integers == cp.Variable(integers.size, integer=True)])
            x, entries = self.x.value, integers.value
        else:
            best = self._branch_and_bound(optimum, integers)
            value, x, entries = best.value, best.x, best.entries
        if switches:
            # In `x <= 1e6 * z`, a `z` that is zero to the solver's tolerance still lets `x` be one.
            try:
                optimum([integers == np.round(entries)])
            except InfeasibleError as error:
                raise SolverError(
                    "The constraints hold only while their whole-number variables are slightly "
                    "fractional. Make the constants that multiply those variables smaller."
                ) from error
            x = self.x.value
        return self.loss.project(np.where(feasible.integer, np.round(x), x)), value * self.unit

    def _branch_and_bound(
        self, optimum: Callable[[list[cp.Constraint]], float], integers: cp.Expression
    ) -> _Node:
        """Best first, on the most fractional entry.

        Once time is up, it dives to the first whole decision. That node then carries the least
        value of the open ones, which bounds the optimum.
        """
        serials = itertools.count()

        def relaxation(branches: list[cp.Constraint]) -> _Node:
            value = optimum(branches)
            return _Node(value, next(serials), self.x.value, integers.value, branches)

        nodes = [relaxation([])]
        for _ in range(_MOST_NODES):
            if not nodes:
                raise InfeasibleError("The problem is infeasible: no whole numbers meet it.")
            node = nodes[0]
            if node.is_whole:
                return node
            if clock.cuts_short():
                if whole := [each for each in nodes if each.is_whole]:
                    return min(whole)._replace(value=node.value)
                node = max(nodes, key=lambda each: (len(each.branches), -each.value))
            nodes = [each for each in nodes if each is not node]
            heapq.heapify(nodes)
            at = int(node.fractions.argmax())
            below, above = np.floor(node.entries[at]), np.ceil(node.entries[at])
            for branch in (integers[at] <= below, integers[at] >= above):
                try:
                    heapq.heappush(nodes, relaxation([*node.branches, branch]))
                except InfeasibleError:
                    continue
        raise SolverError(
            f"The integer search did not end within {_MOST_NODES} nodes. Use fewer integer "
            "variables, or a piecewise-linear cost with linear constraints."
        )


def _highs() -> Solver:
    """HiGHS, without the bounds that cvxpy derives for its own helper variables.

    cvxpy 1.9 turns zero times infinity into a bound of zero, which cuts off the optimum.
    """
    from cvxpy.reductions.solvers.conic_solvers.highs_conif import HIGHS

    class Unbounded(HIGHS):
        BOUNDED_VARIABLES = False

        def name(self) -> str:
            return "HIGHS_WITHOUT_BOUNDS"

    return Unbounded()


def _highs_attempts(problem: cp.Problem, gap: float) -> list[dict[str, object]]:
    """Under a time limit, an integer program gets what is left, then runs to a first decision."""
    full: dict[str, object] = {
        "solver": _highs(),
        "mip_rel_gap": _HIGHS_GAP,
        "mip_abs_gap": max(gap, _HIGHS_GAP),
        "time_limit": _HIGHS_SECONDS,
    }
    if not _is_on_the_clock(problem):
        return [full]
    first = full | {"mip_max_improving_sols": 1}
    return [first] if clock.expired() else [full | {"time_limit": clock.remaining()}, first]


def _is_on_the_clock(problem: cp.Problem) -> bool:
    """Whether the user's time limit takes the place of our own limit on HiGHS."""
    return problem.is_mixed_integer() and clock.remaining() < np.inf


def _lower_bound(problem: cp.Problem) -> float:
    """The value of a solved problem, less what HiGHS left unproved of an integer one."""
    if not problem.is_mixed_integer():
        return float(problem.value)
    info = problem.solver_stats.extra_stats
    return float(problem.value - max(info.objective_function_value - info.mip_dual_bound, 0.0))


def _statuses(problem: cp.Problem, gap: float = 0.0) -> Iterator[str]:
    """Try each solver that takes the problem in turn, for as long as the caller goes on."""
    import cvxpy as cp

    attempts = [] if problem.is_mixed_integer() else _CLARABEL_ATTEMPTS
    if problem.is_lp():
        attempts = [*attempts, *_highs_attempts(problem, gap)]
    for attempt in attempts:
        clock.tick()
        try:
            with quiet.ignoring(), np.errstate(all="ignore"):
                # A warm start would keep the settings of the attempt that has just failed.
                problem.solve(warm_start=False, **attempt)
        except BaseException as error:
            # cvxpy raises ValueError for a status that it does not know, and for overflown data.
            # Clarabel's panics are of a class that cannot be imported, and are no `Exception`.
            panicked = type(error).__name__ == "PanicException"
            if not (panicked or isinstance(error, cp.SolverError | ValueError)):
                raise
            yield cp.SOLVER_ERROR
            continue
        if problem.status == cp.USER_LIMIT and _is_on_the_clock(problem):
            clock.interrupt()
            if problem.solver_stats.extra_stats.primal_solution_status == _HIGHS_FEASIBLE:
                yield cp.OPTIMAL  # feasible, and `_lower_bound` allows for the rest
            if attempt is not attempts[-1]:
                continue
        if problem.status == cp.USER_LIMIT and "time_limit" in attempt:
            raise SolverError(
                f"HiGHS did not finish within {_HIGHS_SECONDS:g} seconds. Use fewer integer "
                "variables, or fewer scenarios."
            )
        yield problem.status


def _is_feasible(constraints: list[cp.Constraint]) -> bool | None:
    """Whether some point meets the constraints; None if no solver is sure."""
    import cvxpy as cp

    for status in _statuses(cp.Problem(cp.Minimize(0), constraints)):
        if status == cp.OPTIMAL:
            return True
        if status in (cp.INFEASIBLE, cp.settings.INFEASIBLE_OR_UNBOUNDED):
            return False
    return None


def solve(
    problem: cp.Problem, region: Callable[[], list[cp.Constraint]] | None = None, gap: float = 0.0
) -> float:
    """Solve to full accuracy, or raise the error that says why not.

    A solver calls a badly scaled problem infeasible, and an infeasible one unbounded. So only a
    solve of the constraints alone decides that: of `region()`, if the rest can always be met.
    An integer program may stop at `gap` or at the time limit, and gives its lower bound.
    """
    import cvxpy as cp

    failures: list[str] = []
    feasible = None
    for status in _statuses(problem, gap):
        if status == cp.OPTIMAL:
            # An attempt that runs away on an unbounded problem may call its last step optimal.
            largest = max(np.abs(variable.value).max() for variable in problem.variables())
            if cp.UNBOUNDED not in failures or largest < _RUNAWAY:
                return _lower_bound(problem)
            continue
        if not failures:
            feasible = _is_feasible(region() if region else problem.constraints)
        if feasible is False:
            raise InfeasibleError(
                "The problem is infeasible: no decision meets all the constraints and bounds. "
                "Loosen one of them."
            )
        failures.append(status)
    if feasible and {cp.UNBOUNDED, cp.settings.INFEASIBLE_OR_UNBOUNDED} & set(failures):
        raise UnboundedError(UNBOUNDED)
    raise SolverError(
        f"No solver reached an accurate answer ({', '.join(dict.fromkeys(failures))}). Express "
        "the cost and the data in units nearer to one."
    )
