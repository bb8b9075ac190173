"""A loss on a feasible set other than its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from robas_ppl.core.data import Array
from robas_ppl.costs.base import Loss
from robas_ppl.costs.feasible import Feasible

if TYPE_CHECKING:
    import cvxpy as cp


class Rehoused(Loss):
    """The values of `inner`, on any feasible set. Its own bounds play no part."""

    def __init__(self, inner: Loss, feasible: Feasible) -> None:
        self.inner, self.feasible = inner, feasible
        self.axes, self.pieces, self.label = inner.axes, inner.pieces, inner.label
        self.in_outcome_units = inner.in_outcome_units
        self.slow = inner.slow
        self.lipschitz_margin = inner.lipschitz_margin

    def values(self, x: Array, points: Array) -> Array:
        return self.inner.values(x, points)

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        return self.inner.expression(x, points, unit)

    def start(self, points: Array) -> tuple[Array, Array]:
        x, scale = self.inner.start(points)
        return self.project(x), scale

    def typical(self, points: Array) -> Array:
        return self.inner.typical(points)

    def units_near(self, x: Array, points: Array) -> tuple[Array, float]:
        return self.inner.units_near(x, points)

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        return self.inner.gradient(x, points, weights)

    def slopes(self, x: Array, points: Array) -> Array:
        return self.inner.slopes(x, points)

    def realised(self, x: Array, points: Array) -> Array:
        return self.inner.realised(x, points)

    def objective(self, realised: Array, weights: Array) -> float:
        return self.inner.objective(realised, weights)


class Restricted(Rehoused):
    """`inner` on a part of its own feasible set."""

    def project(self, x: Array) -> Array:
        return self.inner.project(self.feasible.clean(x))

    def with_best_helpers(self, x: Array, points: Array, weights: Array) -> Array:
        return self.inner.with_best_helpers(self.feasible.clean(x), points, weights)

    def closed_form(self, points: Array, weights: Array) -> Array | None:
        """With a convex term for each entry, the best point of a box is the nearest one."""
        feasible = self.feasible
        separable = self.pieces is not None and self.pieces.groups == self.size
        if not separable or len(feasible.rows) or feasible.other is not None:
            return None
        known = self.inner.closed_form(points, weights)
        return None if known is None else feasible.clean(known)
