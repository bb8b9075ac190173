"""The ball of total variation.

The worst case takes a mass of `radius` from the cheapest scenarios, and puts it on the costliest
point of the support. It is therefore `radius * max + (1 - radius) * CVaR`, at the level `radius`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.reweighting import Reweighting
from robas_ppl.core.data import Array, align, is_array, read_points
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.core.support import Box, limits_around
from robas_ppl.costs.base import Loss
from robas_ppl.costs.pieces import sum_of_maxima
from robas_ppl.solvers import conic
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class TotalVariation(Ball):
    """Every distribution that moves at most a share `radius` of the scenarios' mass.

    Parameters
    ----------
    radius
        Half the l1 distance: a number, a list, or a rule. From 1 on, all the mass may move.
    support
        Where the mass may go besides the scenarios: a finite `Box`, or points `(M, D)`. A `Box`
        needs a piecewise-linear cost, whose highest value on it is known exactly.
    """

    support: Box | ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.support is None or isinstance(self.support, Box)):
            if not is_array(self.support):
                raise SettingError("support must be a Box(lower, upper) or an array of points.")
            read_points("support", self.support)

    @property
    def _moves_outcomes(self) -> bool:  # type: ignore[override]
        return self.support is not None

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        merged, columns = scenarios.merged(), scenarios.columns
        if isinstance(self.support, Box):
            return _OnBox(merged, loss, self.support)
        if self.support is None:
            return _OnPoints(merged, loss, merged.points)
        table = read_points("support", self.support)
        extra = table.values[:, align("support", table.columns, columns)]
        if extra.shape[1] != columns.size:
            raise SettingError(f"support must have shape (M, {columns.size}), like the outcome.")
        return _OnPoints(merged, loss, np.vstack([merged.points, extra]))


def finite_limits(box: Box, scenarios: Scenarios) -> tuple[Array, Array]:
    """The box's lower and upper corners."""
    lower, upper = limits_around(box, scenarios.points, scenarios.columns)
    if not np.isfinite([lower, upper]).all():
        raise SettingError(
            "TotalVariation needs a finite support: on an unbounded one the worst case of an "
            "unbounded cost is infinite at any radius. Give both limits of the Box."
        )
    return lower, upper


def _without_the_cheapest(costs: Array, weights: Array, mass: Array | float) -> Array:
    """What is left of `weights`, along the last axis, once that much of the cheapest has gone."""
    order, left = np.argsort(costs, axis=-1), np.empty_like(weights)
    ordered = np.take_along_axis(weights, order, axis=-1)
    np.put_along_axis(left, order, np.clip(ordered.cumsum(axis=-1) - mass, 0.0, ordered), axis=-1)
    return left


class _OnPoints(Reweighting):
    """The ball on a finite `support`, which begins with the scenarios."""

    guess, largest = 0.02, 1.0

    def __init__(self, scenarios: Scenarios, loss: Loss, support: Array) -> None:
        super().__init__(scenarios, loss)
        self.support, self.plain = support, len(support) == len(scenarios.points)

    @staticmethod
    def worst_weights(costs: Array, centres: Array, radii: Array) -> Array:
        moved = np.minimum(radii, 1.0)
        weights = _without_the_cheapest(costs, centres, moved[:, None])
        weights[np.arange(len(costs)), costs.argmax(axis=1)] += moved
        return weights

    def _candidates(self, x: Array) -> Array:
        """The scenarios, then other points, among which is the costliest of the support."""
        return self.support

    def _highest(self, problem: conic.Problem, costs: cp.Expression) -> cp.Expression:
        """The highest cost on the support, given the scenarios' `costs`."""
        import cvxpy as cp

        extra = self.support[costs.size :]
        return cp.max(cp.hstack([costs, problem.cost(extra)]) if len(extra) else costs)

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        points, centre, moved = self._candidates(x), self.scenarios.weights, min(radius, 1.0)
        costs = self.loss.values(x, points)
        own, top = costs[: len(centre)], int(costs.argmax())
        left = _without_the_cheapest(own, centre, moved)
        weights = np.r_[left, np.zeros(len(points) - len(left))]
        weights[top] += moved
        # More radius moves mass from the cheapest scenario that still has some.
        multiplier = float(costs[top] - own[left > 0].min()) if left.any() and moved < 1 else 0.0
        value = float(weights @ costs)
        return WorstCase(points, weights, value, value, multiplier)

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        if found := self._on_a_line(radius):
            return found
        points, moved = self.scenarios.points, min(radius, 1.0)
        import cvxpy as cp

        # The dual: costs below a threshold count as that threshold, at which the mass is taken.
        problem = conic.Problem(self.loss, points, self.near())
        raised, threshold = cp.Variable(len(points)), cp.Variable()
        gain = self._highest(problem, raised) - threshold
        x, bound = problem.minimise(
            self.scenarios.weights @ raised + moved * gain,
            [problem.cost(points) <= raised, threshold <= raised],
        )
        return Solution(x, self.worst_case(x, radius), bound)


class _OnBox(_OnPoints):
    """An affine piece is highest at the corner that its slopes point to, in each group alone."""

    def __init__(self, scenarios: Scenarios, loss: Loss, box: Box) -> None:
        super().__init__(scenarios, loss, scenarios.points)
        if loss.pieces is None:
            raise SettingError(
                "TotalVariation cannot find this cost's highest value on a Box, which takes a "
                "Newsvendor or a Portfolio (under CVaR, of at most six products). Give support "
                "as points (M, D), such as the corners or a grid."
            )
        lower, upper = finite_limits(box, scenarios)
        self.pieces, self.plain = loss.pieces, False
        self.lower, self.upper = (side.reshape(self.pieces.groups, -1) for side in (lower, upper))

    def _candidates(self, x: Array) -> Array:
        lines = self.pieces.in_points(x)
        slopes, intercepts = lines[..., :-1], lines[..., -1]
        corners = np.where(slopes > 0, self.upper, self.lower)
        best = ((slopes * corners).sum(axis=-1) + intercepts).argmax(axis=0)
        return np.vstack([self.support, corners[best, np.arange(len(best))].ravel()])

    def _highest(self, problem: conic.Problem, costs: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        middle, reach = (self.upper + self.lower) / 2, (self.upper - self.lower) / 2
        levels = self.pieces.level_expressions(problem.x, middle.reshape(1, -1), problem.unit)
        slopes = self.pieces.slope_expressions(problem.x, problem.unit)
        peaks = [
            level + cp.sum(cp.abs(cp.multiply(reach, slope)), axis=1, keepdims=True)
            for level, slope in zip(levels, slopes, strict=True)
        ]
        return cp.max(cp.hstack([costs, sum_of_maxima(peaks)]))
