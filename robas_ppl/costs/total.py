"""Another cost, on the sum of the outcome's columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.cvar import CVaR
from robas_ppl.costs.pieces import Pieces
from robas_ppl.costs.portfolio import Portfolio

if TYPE_CHECKING:
    import cvxpy as cp

# The sum has a label, so that a value which names one of the columns is not taken for the sum's.
SUM = Axis("total", 1, pd.Index(["total"]))


@dataclass(frozen=True)
class Total(Cost):
    """`cost` on the sum of the outcome's columns, such as the demand over a lead time.

    The ambiguity set stays around the whole outcome, so a support or a distance is in terms of
    its columns.

    Parameters
    ----------
    cost
        A cost of one column: a `Newsvendor`, a `ConvexCost`, a `JaxCost`, or a `CVaR`.
    """

    cost: Cost

    def __post_init__(self) -> None:
        checks.instance("cost", self.cost, Cost, "Newsvendor(holding=3, backorder=8)")
        if self.cost._over_periods:
            raise SettingError("Replenishment follows the periods itself. Leave Total out.")
        if isinstance(_within_cvar(self.cost), Portfolio):
            raise SettingError(
                "Total leaves one column, so a Portfolio would have nothing to choose. Sum each "
                "asset's returns in the model, and decide for that variable with outcome=."
            )

    @property
    def _convex(self) -> bool:  # type: ignore[override]
        return self.cost._convex

    @property
    def _risk_measure(self) -> bool:  # type: ignore[override]
        return self.cost._risk_measure

    @property
    def _constrained(self) -> bool:
        return self.cost._constrained

    @property
    def _measure(self) -> str:
        return self.cost._measure

    def _varies_by_case(self, column: Axis | None = None) -> bool:
        return self.cost._varies_by_case(SUM)

    def _by_case(self, cases: Axis) -> list[Cost]:
        return [replace(self, cost=each) for each in self.cost._by_case(cases)]

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        try:
            inner = self.cost._bind(SUM, _summed(rows))
        except (DataError, SettingError) as error:
            raise type(error)(
                f"Inside Total the outcome is one column, the sum. {error}"
            ) from error
        return _OfSum(inner, columns.size)


def is_on_total(cost: Cost) -> bool:
    """Whether the cost sees only the sum of the columns."""
    return isinstance(_within_cvar(cost), Total)


def _within_cvar(cost: Cost) -> Cost:
    return cost.cost if isinstance(cost, CVaR) else cost


def _summed(points: Array) -> Array:
    return points.sum(axis=1, keepdims=True)


class _OfSum(Loss):
    """`inner(x, sum(xi))`. Every column has the slope that the sum has in the inner loss."""

    def __init__(self, inner: Loss, columns: int) -> None:
        self.inner, self.feasible = inner, inner.feasible
        self.convex, self.projected = inner.convex, inner.projected
        self.in_outcome_units = inner.in_outcome_units
        self.slow = inner.slow
        # An order for the sum is one number, and belongs to no column.
        self.axes = () if inner.axes == (SUM,) else inner.axes
        if inner.pieces is not None:
            # One column makes one group, whose table ends in `[slope, intercept]`.
            self.pieces = Pieces(np.repeat(inner.pieces.table, [columns, 1], axis=-1))

    def values(self, x: Array, points: Array) -> Array:
        return self.inner.values(x, _summed(points))

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        return self.inner.expression(x, _summed(points), unit)

    def start(self, points: Array) -> tuple[Array, Array]:
        return self.inner.start(_summed(points))

    def closed_form(self, points: Array, weights: Array) -> Array | None:
        return self.inner.closed_form(_summed(points), weights)

    def typical(self, points: Array) -> Array:
        return self.inner.typical(_summed(points))

    def units_near(self, x: Array, points: Array) -> tuple[Array, float]:
        return self.inner.units_near(x, _summed(points))

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        return self.inner.gradient(x, _summed(points), weights)

    def slopes(self, x: Array, points: Array) -> Array:
        return np.repeat(self.inner.slopes(x, _summed(points)), points.shape[1], axis=1)

    def project(self, x: Array) -> Array:
        return self.inner.project(x)

    def with_best_helpers(self, x: Array, points: Array, weights: Array) -> Array:
        return self.inner.with_best_helpers(x, _summed(points), weights)

    def realised(self, x: Array, points: Array) -> Array:
        return self.inner.realised(x, _summed(points))

    def objective(self, realised: Array, weights: Array) -> float:
        return self.inner.objective(realised, weights)
