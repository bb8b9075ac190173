"""Losses for learning. In supervised ones the last column is the target, the rest features."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import jax
import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans
from scipy.special import expit

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.differentiable import JaxCost, JaxLoss
from robas_ppl.costs.feasible import Feasible

if TYPE_CHECKING:
    import cvxpy as cp

_Values = TypeVar("_Values", Array, jax.Array, "cp.Expression")


@dataclass(frozen=True)
class _Linear(Cost):
    intercept: bool = False

    _convex = False

    def __post_init__(self) -> None:
        checks.flag("intercept", self.intercept)

    def _score(self, x: _Values, xi: _Values) -> _Values:
        return xi[:, :-1] @ x[:-1] + x[-1] if self.intercept else xi[:, :-1] @ x

    def _coefficients(self, columns: Axis) -> Axis:
        if columns.size < 2:
            raise DataError("This loss needs feature columns followed by a target column.")
        labels = list(columns.index[:-1])
        if self.intercept:
            labels = [*map(str, labels), "intercept"]
        return Axis("feature", len(labels), pd.Index(labels))


@dataclass(frozen=True)
class LeastSquares(_Linear):
    """`(features @ x - target) ** 2`. With `intercept`, the last entry of `x` is a constant."""

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        axis = self._coefficients(columns)
        cost = JaxCost(lambda x, xi: (self._score(x, xi) - xi[:, -1]) ** 2, np.zeros(axis.size))
        loss = JaxLoss(cost, columns, rows)
        loss.axes = (axis,)
        return loss


@dataclass(frozen=True)
class _Classifier(_Linear):
    @abstractmethod
    def _of_margin(self, margin: Array) -> Array:
        """The loss of a margin."""

    @abstractmethod
    def _slope(self, margin: Array) -> Array:
        """Its derivative."""

    @abstractmethod
    def _of_margin_expression(self, margin: cp.Expression) -> cp.Expression:
        """The loss in cvxpy."""

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return _MarginLoss(self, columns, rows)


@dataclass(frozen=True)
class Logistic(_Classifier):
    """`log(1 + exp(-label * features @ x))`, with labels -1 and 1, or 0 and 1."""

    def _of_margin(self, margin: Array) -> Array:
        return np.logaddexp(0.0, -margin)

    def _slope(self, margin: Array) -> Array:
        return -expit(-margin)

    def _of_margin_expression(self, margin: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.logistic(-margin)


@dataclass(frozen=True)
class Hinge(_Classifier):
    """`max(0, 1 - label * features @ x)`, with labels -1 and 1, or 0 and 1."""

    def _of_margin(self, margin: Array) -> Array:
        return np.maximum(0.0, 1 - margin)

    def _slope(self, margin: Array) -> Array:
        return np.where(margin < 1, -1.0, 0.0)

    def _of_margin_expression(self, margin: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.pos(1 - margin)


def _signs(points: Array) -> Array:
    return np.where(points[:, -1] > 0, 1.0, -1.0)


class _MarginLoss(Loss):
    """A convex, 1-Lipschitz function of the margin, which has an exact Wasserstein program."""

    convex = False
    lipschitz_margin = True

    def __init__(self, cost: _Classifier, columns: Axis, rows: Array) -> None:
        axis, labels = cost._coefficients(columns), set(rows[:, -1].tolist())
        if not (labels <= {-1, 1} or labels <= {0, 1}):
            raise DataError(
                f"The last column must hold labels -1 and 1, or 0 and 1, but it has "
                f"{sorted(labels)[:6]}. Put the label last, and recode it."
            )
        self.cost, self.axes, self.label = cost, (axis,), columns.size - 1
        self.feasible = Feasible.free(axis.size)

    def values(self, x: Array, points: Array) -> Array:
        return self.cost._of_margin(_signs(points) * self.cost._score(x, points))

    def _in_score(self, x: Array, points: Array) -> Array:
        """The derivative of the cost in each point's score."""
        signs = _signs(points)
        return signs * self.cost._slope(signs * self.cost._score(x, points))

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        in_score = weights * self._in_score(x, points)
        in_coefficients = in_score @ points[:, :-1]
        return np.r_[in_coefficients, in_score.sum()] if self.cost.intercept else in_coefficients

    def slopes(self, x: Array, points: Array) -> Array:
        return np.outer(self._in_score(x, points), np.r_[x[: self.label], 0.0])

    def start(self, points: Array) -> tuple[Array, Array]:
        return np.zeros(self.size), np.ones(self.size)

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        import cvxpy as cp

        margin = cp.multiply(_signs(points), self.cost._score(x, points))
        return self.cost._of_margin_expression(margin) / unit


@dataclass(frozen=True)
class KMeans(Cost):
    """The squared distance to the nearest of `clusters` centres; `x` is `(clusters, D)`."""

    clusters: int

    _convex = False

    def __post_init__(self) -> None:
        checks.count("clusters", self.clusters, 1)

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        if len(np.unique(rows, axis=0)) < self.clusters:
            raise DataError(f"There are fewer distinct rows than clusters={self.clusters}.")

        def fn(x: jax.Array, xi: jax.Array) -> jax.Array:
            return ((xi[:, None] - x) ** 2).sum(axis=-1).min(axis=1)

        unit = rows.std() or 1.0
        centres = unit * kmeans(rows / unit, self.clusters, seed=0)[0]
        # SciPy drops a cluster that ends up empty.
        init = np.vstack([centres, rows[: self.clusters - len(centres)]])
        loss = JaxLoss(JaxCost(fn, init), columns, rows)
        loss.axes = (Axis("cluster", self.clusters), columns)
        return loss
