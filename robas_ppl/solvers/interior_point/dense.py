"""A primal-dual interior-point method for costs that are sums of maxima of affine pieces.

It solves `min over x of max over q of q @ cost(x)`. An `Adversary` says which weights `q` are
allowed. Each cost has an epigraph variable per point and group; those drop out of the Newton
system diagonally, which leaves one dense system in `x` and the adversary's multipliers.
Steps are Mehrotra's predictor and corrector.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from robas_ppl.core import runtime
from robas_ppl.core.data import Array
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.costs.feasible import Feasible

_MOST_STEPS = 80
_EQUALITY_STIFFNESS = 1e9
# At this gap the iterate is on its way, but still far enough inside to start another problem from.
_WAYPOINT_GAP = 0.3


class Pair:
    """Non-negative slacks and multipliers whose products the method drives to zero."""

    def __init__(self, slack: Array, dual: Array, weight: Array | float = 1.0) -> None:
        self.slack, self.dual, self.weight = slack, dual, weight
        self.degree = float(np.broadcast_to(weight, slack.shape).sum())
        self.d_slack = self.d_dual = np.zeros_like(slack)

    def gap(self) -> float:
        return float(np.vdot(self.slack, self.dual))

    def wanted(self, target: float) -> Array:
        """The change wanted in the products. A positive target marks the corrector."""
        change = -self.slack * self.dual
        if target:
            change += target * self.weight - self.d_slack * self.d_dual
        return change

    def shrink_rate(self) -> float:
        """The reciprocal of the longest step that stays inside."""
        if self.slack.size == 0:
            return 0.0
        return -float(min((self.d_slack / self.slack).min(), (self.d_dual / self.dual).min()))

    def advance(self, step: float) -> None:
        self.slack = self.slack + step * self.d_slack
        self.dual = self.dual + step * self.d_dual


class Adversary(ABC):
    """The weights' side of the problem, linearised in its own multipliers `z` as

    `dq = ease * (d_cost - dz @ basis + push)` and `hessian @ dz - basis @ dq = pull`.
    """

    pairs: list[Pair]
    basis: Array
    level: Any = None
    # Points of little weight start with less weight in the barrier, or with more slack.
    emphasis: Array | float = 1.0
    headroom: Array | float = 1.0

    @property
    @abstractmethod
    def weights(self) -> Array: ...

    @abstractmethod
    def start(self, costs: Array) -> None:
        """Choose an interior point, for costs of order one."""

    def resume(self, level: Any) -> None:
        """Take over an earlier problem's `level`, and adapt its `pairs`, which are in place."""
        self.level = level

    @abstractmethod
    def linearise(self, costs: Array) -> tuple[Array, Array, float]:
        """Return `ease`, `hessian` and the size of the residuals."""

    @abstractmethod
    def right_side(self, target: float) -> tuple[Array | float, Array]:
        """Return `push` and `pull`."""

    @abstractmethod
    def set_direction(self, dz: Array, dq: Array) -> None: ...

    @abstractmethod
    def advance(self, step: float) -> None:
        """Move whatever is not in `pairs`."""


@dataclass(frozen=True)
class Saddle:
    """The decision, and by how much it may miss the best reply to the adversary's weights."""

    x: Array
    regret: float
    unit: float
    waypoint: Any


def minimise(
    loss: Loss, points: Array, adversary: Adversary, tolerance: float, waypoint: Any = None
) -> Saddle | None:
    """Solve over `x`, ignoring integrality. None if the loss does not qualify, or on failure.

    The `waypoint` of a similar problem of the same size saves about a quarter of the steps.
    """
    if loss.pieces is None or loss.feasible.other is not None:
        return None
    origin, scale = loss.start(points)
    levels = loss.pieces.levels(origin, points)
    costs = levels.max(axis=0).sum(axis=0)
    unit = cost_unit(costs)
    slopes = loss.pieces.in_x(points)[0] * scale.reshape(len(levels[0]), -1, 1) / unit
    levels = (levels - np.median(costs) / len(levels[0])) / unit
    state = _Newton(slopes, levels, loss.feasible, origin, scale, adversary)
    if waypoint is not None:
        state.resume(waypoint)
    if not state.run(tolerance):
        return None if waypoint is None else minimise(loss, points, adversary, tolerance)
    x = origin + scale * state.x
    for side in (loss.feasible.lower, loss.feasible.upper):
        x = np.where(np.abs(x - side) < 1e-10 * scale, side, x)
    regret = unit * sum(pair.gap() for pair in state.own)
    return Saddle(loss.project(x), regret, unit, state.waypoint)


def maximise(costs: Array, adversary: Adversary, tolerance: float) -> float | None:
    """Solve for the weights alone, at fixed costs. Returns the unit of the multipliers."""
    unit, none = cost_unit(costs), np.empty(0)
    levels = ((costs - np.median(costs)) / unit)[None, None]
    slopes = np.empty((1, 1, 0, len(costs)))
    state = _Newton(slopes, levels, Feasible.free(0), none, none, adversary)
    return unit if state.run(tolerance) else None


class _Newton:
    """Arrays are indexed by piece `k`, group `g`, entry of the group's `x`, and point `m`."""

    def __init__(
        self,
        slopes: Array,
        levels: Array,
        feasible: Feasible,
        origin: Array,
        scale: Array,
        adversary: Adversary,
    ) -> None:
        count, groups, _, _ = slopes.shape
        self.slopes, self.levels, self.adversary = slopes, levels, adversary
        rows, limits = feasible.inequalities(scale)
        self.rows, self.limits = rows * scale, limits - rows @ origin
        rows, limits = feasible.equalities(scale)
        self.fixed, self.fixed_at = rows * scale, limits - rows @ origin
        self.x, self.prices = np.zeros(len(origin)), np.zeros(len(limits))
        top = levels.max(axis=0)
        self.epigraph = top + adversary.headroom * (np.abs(top - levels).mean() + 1 / groups)
        adversary.start(self.epigraph.sum(axis=0))
        slack = self.epigraph - levels
        share = 1 / slack / (1 / slack).sum(axis=0)
        self.pieces = Pair(slack, share * adversary.weights, adversary.emphasis)
        slack = np.maximum(self.limits, 1.0)
        emphasis = max(1.0, 0.1 * self.pieces.degree / (count * max(len(slack), 1)))
        level = emphasis * self.pieces.gap() / self.pieces.degree
        self.sides = Pair(slack, level / slack, emphasis)
        self.own = [self.pieces, self.sides]
        self.waypoint: Any = None

    def resume(self, waypoint: Any) -> None:
        self.x, self.epigraph, self.prices, level, saved = waypoint
        for pair, (slack, dual) in zip(self.own + self.adversary.pairs, saved, strict=True):
            pair.slack, pair.dual = slack, dual
        self.adversary.resume(level)

    def run(self, tolerance: float) -> bool:
        pairs = self.own + self.adversary.pairs
        degree = sum(pair.degree for pair in pairs)
        with np.errstate(all="ignore"):
            for self.steps in range(_MOST_STEPS):
                residual, gap = self._linearise(), sum(pair.gap() for pair in pairs)
                if max(gap, residual) < tolerance:
                    return True
                if self.waypoint is None and gap < _WAYPOINT_GAP:
                    saved = [(pair.slack, pair.dual) for pair in pairs]
                    self.waypoint = self.x, self.epigraph, self.prices, self.adversary.level, saved
                if not np.isfinite(gap + residual) or not self._factorise():
                    break
                self._direction(0.0)
                step = 1 / max(1.0, *(pair.shrink_rate() for pair in pairs))
                # The predictor's first-order change in the products is minus the products.
                crossed = sum(np.vdot(pair.d_slack, pair.d_dual) for pair in pairs)
                ratio = max(1 - step + step**2 * crossed / gap, 0.0)
                self._direction(max(ratio**3 * gap, 0.05 * tolerance) / degree)
                step = 1 / max(1.0, *(pair.shrink_rate() / 0.99 for pair in pairs))
                for pair in pairs:
                    pair.advance(step)
                self.adversary.advance(step)
                self.x = self.x + step * self.dx
                self.epigraph = self.epigraph + step * self.d_epigraph
                self.prices = self.prices + step * self.d_prices
        # Rounding can stall the last digits; the caller verifies the answer in any case.
        return bool(max(gap, residual) < 100 * tolerance)

    def _along(self, x: Array) -> Array:
        return np.einsum("kglm,gl->kgm", self.slopes, x.reshape(self.slopes.shape[1:3]))

    def _gather(self, multipliers: Array) -> Array:
        return np.einsum("kglm,kgm->gl", self.slopes, multipliers).ravel()

    def _linearise(self) -> float:
        pieces, sides = self.pieces, self.sides
        self.ease, self.hessian, residual = self.adversary.linearise(self.epigraph.sum(axis=0))
        self.r_pieces = self.epigraph - self.levels - self._along(self.x) - pieces.slack
        self.r_weights = self.adversary.weights - pieces.dual.sum(axis=0)
        self.r_sides = self.limits - self.rows @ self.x - sides.slack
        self.r_fixed = self.fixed @ self.x - self.fixed_at
        self.r_x = self._gather(pieces.dual) + sides.dual @ self.rows + self.prices @ self.fixed
        small = np.concatenate([self.r_sides, self.r_fixed, self.r_x, [residual]])
        return float(np.abs(small).max())

    def _factorise(self) -> bool:
        size, (_, groups, width, count) = len(self.x), self.slopes.shape
        if self.steps == 0:
            self.joint, self.scratch = np.empty((2, size + len(self.adversary.basis), count))
        self.stiffness = self.pieces.dual / self.pieces.slack
        self.give = 1 / self.stiffness.sum(axis=0)
        self.total_give = self.give.sum(axis=0)
        self.mean = np.einsum("kglm,kgm->glm", self.slopes, self.stiffness) * self.give[:, None]
        self.coupling = self.ease / (1 + self.ease * self.total_give)
        self.joint[:size] = self.mean.reshape(size, count)
        np.negative(self.adversary.basis, out=self.joint[size:])
        weighted = np.multiply(self.joint, np.sqrt(self.coupling), out=self.scratch)
        with runtime.threads_for(weighted.size * len(weighted)):
            matrix = weighted @ weighted.T
        matrix[size:, size:] += self.hessian
        corner = (self.rows.T * (self.sides.dual / self.sides.slack)) @ self.rows
        corner += _EQUALITY_STIFFNESS * self.fixed.T @ self.fixed
        if len(self.slopes) > 1:
            scatter = (self.slopes - self.mean) * np.sqrt(self.stiffness)[:, :, None]
            blocks = (scatter @ scatter.swapaxes(2, 3)).sum(axis=0)
            each = np.arange(groups)
            corner.reshape(groups, width, groups, width)[each, :, each] += blocks
        matrix[:size, :size] += corner
        diagonal = matrix.diagonal().copy()
        for ridge in (1e-15, 1e-11, 1e-7):
            np.fill_diagonal(matrix, diagonal * (1 + ridge) + 1e-18)
            self.cholesky, failed = dpotrf(matrix.T, lower=True, clean=False)
            if not failed:
                return True
        return False

    def _direction(self, target: float) -> None:
        pieces, sides, size = self.pieces, self.sides, len(self.x)
        free = pieces.wanted(target) / pieces.slack - self.stiffness * self.r_pieces
        free_sides = (sides.wanted(target) - sides.dual * self.r_sides) / sides.slack
        surplus = free.sum(axis=0) - self.r_weights
        push, pull = self.adversary.right_side(target)
        base = self.coupling * ((surplus * self.give).sum(axis=0) + push)
        in_x = np.einsum("glm,gm->gl", self.mean, surplus).ravel() - self._gather(free) - self.r_x
        in_x -= free_sides @ self.rows + _EQUALITY_STIFFNESS * self.r_fixed @ self.fixed
        right = np.concatenate([in_x, pull]) - self.joint @ base
        solved = dpotrs(self.cholesky, right, lower=True)[0]
        self.dx, dq = solved[:size], base + self.coupling * (solved @ self.joint)
        self.adversary.set_direction(solved[size:], dq)
        moved = np.einsum("glm,gl->gm", self.mean, self.dx.reshape(self.mean.shape[:2]))
        self.d_epigraph = moved + (surplus - dq) * self.give
        opening = self.d_epigraph - self._along(self.dx)
        pieces.d_slack, pieces.d_dual = opening + self.r_pieces, free - self.stiffness * opening
        closing = self.rows @ self.dx
        sides.d_slack = self.r_sides - closing
        sides.d_dual = free_sides + sides.dual / sides.slack * closing
        self.d_prices = _EQUALITY_STIFFNESS * (self.fixed @ self.dx + self.r_fixed)
