"""The MMD ball: equation 16 of the RoBAS paper, on a low-rank factor of the Gram matrix.

The dual bounds the cost by `g0 + w @ features` at every point. That is an upper bound at any
rank. Its multipliers are worst-case weights; pulled back inside the true ball they give a lower
bound. The rank rises until the two agree.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.mmd import box_search
from robas_ppl.core import kernels
from robas_ppl.core.data import Array, align, evenly, is_array, read_points
from robas_ppl.core.errors import SettingError, SolverError, UnboundedError
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Figures, Needs, Scenarios
from robas_ppl.core.support import Box, limits_around
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.radius.credible import Credible
from robas_ppl.solvers import conic
from robas_ppl.solvers.interior_point import dense
from robas_ppl.solvers.interior_point.adversaries import FeatureBall
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

_EXTRA_POINTS = 200
_FREE_RANK, _CHEAP_RANK, _MOST_RANK, _MOST_ENTRIES = 32, 200, 2000, 3e7
_MOST_ROUNDS = 12
# The search of the box may spend this much on further solves, in points times rank squared.
_SEARCH_WORK = 4e9


@dataclass(frozen=True)
class MMD(Ball):
    """Every distribution on the support within a maximum mean discrepancy of the scenarios.

    Parameters
    ----------
    radius
        A number, a list, or a rule. No MMD exceeds `sqrt(2)`.
    kernel
        `"gaussian"`, `"laplace"` or `"inverse_multiquadric"`.
    lengthscale
        A number, or one per column. None applies the median heuristic to the scenarios.
    support
        A `Box`, or extra points `(M, D)` that are used exactly as given. None is the range of
        the scenarios.
    """

    kernel: str = "gaussian"
    lengthscale: Any = None
    support: Any = None

    _scenario_needs = Needs.BY_DRAW

    @property
    def _kernel_name(self) -> str:
        return self.kernel

    def __post_init__(self) -> None:
        super().__post_init__()
        kernels.check_settings(self.kernel, self.lengthscale)
        if not (self.support is None or isinstance(self.support, Box)):
            if not is_array(self.support):
                raise SettingError("support must be a Box(lower, upper) or an array of points.")
            read_points("support", self.support)

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _KernelBall(self, scenarios, loss)

    def _kernel(self, scenarios: Scenarios) -> Kernel:
        points, weights = scenarios.points, scenarios.weights
        if np.ptp(weights) > 0:
            merged = scenarios.merged()
            points = merged.points[
                np.searchsorted(merged.weights.cumsum(), evenly(10**6, 1000) / 1e6)
            ]
        if not self._rule._uses_posterior_kernel:
            return Kernel.fitted(self.kernel, self.lengthscale, points, scenarios.columns)
        assert scenarios.kernel is not None
        if self.lengthscale is not None and not np.allclose(
            self.lengthscale, scenarios.kernel.lengthscale, atol=0
        ):
            raise SettingError("Guarantee needs the posterior's lengthscale: leave MMD's unset.")
        return scenarios.kernel


@dataclass(frozen=True)
class _Certificate(WorstCase):
    """A worst case with its dual function, `level + w @ features`, and the share of the
    solver's move away from the centre that stays inside the true ball."""

    level: float = 0.0
    w: Any = None
    kept: float = 1.0


def _first_residual(radius: float) -> float:
    """The residual of the factor at which a first solve usually closes the gap."""
    return max(0.03 * radius, 3e-4)


class _KernelBall(Program):
    smallest, guess, largest = 1e-4, 0.03, float(np.sqrt(2))
    tolerance = 1e-3

    def __init__(self, ball: MMD, scenarios: Scenarios, loss: Loss) -> None:
        super().__init__(scenarios.merged(), loss)
        self.kernel, self.box = ball._kernel(scenarios), None
        # Credible tries many radii, so each gets a brief search of the box until one is chosen.
        self.calibrated = self.brief = isinstance(ball.radius, Credible)
        if is_array(ball.support):
            extra = self._given_points(ball.support)
        else:
            self.box = self._box(ball.support)
            extra = self.box.spread(_EXTRA_POINTS)
        self.first_points = np.vstack([self.scenarios.points, extra])
        self._restart()

    def _restart(self) -> None:
        """Forget everything that earlier solves found."""
        self.factor, self.work, self._last = Factor(self.kernel, self.first_points), 0.0, None
        self.most_rank = min(_MOST_RANK, int(_MOST_ENTRIES / len(self.factor.points)))
        self.factor.refine(0.0, _FREE_RANK)
        self.last_radius = np.inf
        # The last solve's gap, in allowances, per unit of residual over radius.
        self.steepness = 0.0
        self.waypoint: tuple[Any, float, Any] = (), 0.0, None

    def _given_points(self, support: Any) -> Array:
        table, columns = read_points("support", support), self.scenarios.columns
        points = table.values[:, align("support", table.columns, columns)]
        if points.shape[1] != columns.size:
            raise SettingError(f"support must have shape (M, {columns.size}), like the outcome.")
        return points

    def _box(self, support: Box | None) -> box_search.Region:
        scenarios = self.scenarios
        lower, upper = scenarios.span()
        if support is not None:
            lower, upper = limits_around(support, scenarios.points, scenarios.columns)
            if not np.isfinite([lower, upper]).all():
                raise SettingError(
                    "MMD needs a finite support: on an unbounded one the worst case of an "
                    "unbounded cost is infinite at any radius. Give both limits of the Box."
                )
        return box_search.Region(lower, upper, scenarios.discrete, self.loss.label)

    @property
    def centre(self) -> Array:
        weights = self.scenarios.weights
        return np.pad(weights, (0, len(self.factor.points) - len(weights)))

    def figures(self) -> Figures:
        points = self.factor.points
        lower, upper = (
            (self.box.lower, self.box.upper) if self.box else (points.min(0), points.max(0))
        )
        scalars: dict[str, float] = {"rank": self.factor.rank}
        if self.scenarios.by_draw is not None:
            scalars["embedding_variance"] = self.kernel.embedding_variance(self.scenarios.by_draw)
        lengthscale = self.kernel.lengthscale
        return Figures(
            scalars, {"support_lower": lower, "support_upper": upper, "lengthscale": lengthscale}
        )

    def solve(self, radius: float) -> Solution:
        """Solve, then add the points of the box at which the dual bound fails, and repeat."""
        if radius > 2 * self.last_radius:
            # A wider ball needs a lower rank.
            self.factor.coarsen(_first_residual(radius), _FREE_RANK)
        self.last_radius = radius
        solution = super().solve(min(radius, self.largest))
        each, total = (0.05, 0.25) if self.brief else (1, 3)
        rise, until = np.inf, min(self.work + each * _SEARCH_WORK, total * _SEARCH_WORK)
        for round_ in range(_MOST_ROUNDS + 1):
            worst = solution.worst
            if self.box is None or not isinstance(worst, _Certificate):
                return solution
            allowance = self._fine_allowance(solution, self.tolerance)
            found, excess = box_search.violations(
                self.box, self.loss, solution.x, self.factor, worst.level, worst.w, worst.weights
            )
            found = found[excess > allowance / 2]
            settled = not len(found) or rise < allowance
            if settled or round_ == _MOST_ROUNDS or self.work >= until:
                break
            self.factor.extend(found)
            self.work += len(self.factor.points) * self.factor.rank**2
            solution = super().solve(min(radius, self.largest))
            rise = solution.worst.value - worst.value
        details = {"support_excess": float(excess.max(initial=0.0))}
        notes = (
            Note(
                Kind.UNSETTLED_SUPPORT,
                "The search for the worst case over the support had not settled, so the true one "
                "may be higher. With this many columns, KL is a better set than MMD.",
            ),
        ) * bool(not settled and not self.calibrated and min(rise, excess[0]) > 10 * allowance)
        return replace(
            solution,
            worst=replace(worst, details=details),
            notes=solution.notes + notes,
            approximate=not settled,
        )

    def conclude(self, radius: float, solution: Solution) -> Solution:
        """An unsettled search depends on the radii tried before, so it is made again alone."""
        if not solution.approximate:
            return solution
        self._restart()
        self.brief = False
        return self.solve(radius)

    def _fine_allowance(self, solution: Solution, tolerance: float) -> float:
        """The allowance, kept small beside the part of the cost that varies.

        A fixed charge would otherwise end the search before it had moved the decision at all.
        """
        allowance = self.allowance(solution, tolerance)
        varying = np.ptp(self.loss.values(solution.x, self.factor.points))
        return float(np.clip(tolerance * varying, tolerance * allowance, allowance))

    def _raise_rank(self, gap: float, allowance: float) -> bool:
        """The gap is about proportional to the residual of the factor."""
        if gap <= allowance:
            return False
        residual = self.factor.residual.max()
        return self.factor.refine(
            residual * np.clip(0.3 * allowance / gap, 1e-3, 0.3), self.most_rank
        )

    def _first_rank(self, radius: float) -> None:
        self.factor.refine(_first_residual(radius), self.most_rank)

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        self._first_rank(radius)
        # Skip a solve that the last one shows to be too coarse. That forecast tends to be low.
        forecast = self.steepness * self.factor.residual.max() / radius
        if forecast > 1:
            self._raise_rank(2 * forecast, 1.0)
        while True:
            solution = self._minimise(radius)
            allowance = self._fine_allowance(solution, self.tolerance)
            scale = allowance * self.factor.residual.max()
            self.steepness = solution.gap * radius / scale if scale > 0 else 0.0
            if not self._raise_rank(solution.gap, allowance):
                return solution

    def _minimise(self, radius: float) -> Solution:
        points, ball = self.factor.points, FeatureBall(self.factor.rows, self.centre, radius)
        shape, earlier, waypoint = self.waypoint
        similar = shape == ball.basis.shape and earlier < radius < 3 * earlier
        saddle = dense.minimise(self.loss, points, ball, 5e-5, waypoint if similar else None)
        if saddle is None:
            problem = conic.Problem(self.loss, points, self.near())
            objective, cover, w = self._dual(problem.cost(points), radius)
            x, _ = problem.minimise(objective, [cover])
            if cover.dual_value is None:
                raise SolverError("The solver gave no multipliers for the MMD dual.")
            weights, w, regret = cover.dual_value, w.value * problem.unit, 0.0
        else:
            x, weights, w, regret = saddle.x, ball.weights, ball.w * saddle.unit, saddle.regret
            self.waypoint = ball.basis.shape, radius, saddle.waypoint
        costs = self.loss.values(x, points)
        worst = self._certify(costs, weights, w, radius)
        bound = worst.attained - regret
        if worst.kept < 1:
            # The best reply to a mixture costs at least the mixture of the best replies' costs.
            with suppress(UnboundedError):
                bound -= (1 - worst.kept) * (self.centre @ costs - self.relaxed_nominal.bound)
        return Solution(x, worst, float(bound))

    def _dual(self, costs: Any, radius: float) -> tuple[Any, Any, Any]:
        import cvxpy as cp

        rows = self.factor.rows
        level, w = cp.Variable(), cp.Variable(len(rows))
        cover = costs <= level + (rows.T - rows @ self.centre) @ w
        return level + radius * cp.norm(w), cover, w

    def _maximise(self, costs: Array, radius: float, tolerance: float) -> tuple[Array, Array]:
        ball = FeatureBall(self.factor.rows, self.centre, radius)
        unit = dense.maximise(costs, ball, tolerance)
        if unit is not None:
            return ball.weights, ball.w * unit
        import cvxpy as cp

        unit = cost_unit(costs)
        objective, cover, w = self._dual((costs - costs.mean()) / unit, radius)
        conic.solve(cp.Problem(cp.Minimize(objective), [cover]))
        return cover.dual_value, w.value * unit

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        costs = self.loss.values(x, self.factor.points)
        # Whole-number decisions can be close in cost, and telling them apart takes more digits.
        self._first_rank(radius)
        fine = self.loss.feasible.discrete and self.factor.rank <= _CHEAP_RANK
        tolerance = self.tolerance / (100 if fine else 2)
        while True:
            worst = self._certify(costs, *self._maximise(costs, radius, 0.02 * tolerance), radius)
            allowance = self._fine_allowance(Solution(x, worst, worst.attained), tolerance)
            if not self._raise_rank(worst.value - worst.attained, allowance):
                return worst

    def track(self, x: Array, radius: float) -> WorstCase:
        costs = self.loss.values(x, self.factor.points)
        self._first_rank(radius)
        weights, _ = self._maximise(costs, radius, 1e-5)
        value = float(weights @ costs)
        return WorstCase(self.factor.points, weights, value, value)

    def _certify(self, costs: Array, weights: Array, w: Array, radius: float) -> _Certificate:
        """Bounds that hold whatever the accuracy of `weights` and `w`."""
        factor, centre = self.factor, self.centre
        if not np.isfinite(w).all():
            raise SolverError("The MMD dual has no finite solution.")
        function, norm = w @ factor.rows, float(np.linalg.norm(w))
        level = float((costs - function).max())
        value = level + centre @ function + radius * norm
        move = np.maximum(weights, 0) / np.maximum(weights, 0).sum() - centre
        distance = np.hypot(np.linalg.norm(factor.rows @ move), np.abs(move) @ factor.residual**0.5)
        if distance > radius * (1 + 1e-5):
            distance = self.kernel.norm(factor.points, move)
        kept = min(1.0, radius / distance) if distance > 0 else 1.0
        weights = centre + kept * move
        attained = float(weights @ costs)
        return _Certificate(
            factor.points, weights, float(value), attained, norm, level=level, w=w, kept=kept
        )
