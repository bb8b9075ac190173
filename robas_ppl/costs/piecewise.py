"""A loss that is a sum of maxima of affine pieces."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.costs.base import Loss
from robas_ppl.costs.pieces import Pieces, sum_of_maxima

if TYPE_CHECKING:
    import cvxpy as cp


class PiecewiseLoss(Loss):
    """A loss whose values and derivatives all follow from its pieces."""

    pieces: Pieces

    def values(self, x: Array, points: Array) -> Array:
        return self.pieces.levels(x, points).max(axis=0).sum(axis=0)

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        return sum_of_maxima(self.pieces.level_expressions(x, points, unit))

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        active = self.pieces.levels(x, points).argmax(axis=0)[None, :, None]
        return (np.take_along_axis(self.pieces.in_x(points)[0], active, 0) @ weights).ravel()

    def slopes(self, x: Array, points: Array) -> Array:
        active = self.pieces.levels(x, points).argmax(axis=0).T
        slopes = self.pieces.in_points(x)[active, np.arange(self.pieces.groups), :-1]
        return slopes.reshape(points.shape)
