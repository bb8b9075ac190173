"""The newsvendor: how much of each product to stock."""

from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.aliases import PerColumn
from robas_ppl.core.data import Array, Axis, is_per_case, per_case, per_column, setting_values
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import spread
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.feasible import Constraints, Feasible
from robas_ppl.costs.pieces import Pieces
from robas_ppl.costs.piecewise import PiecewiseLoss


@dataclass(frozen=True)
class Newsvendor(Cost):
    """Order `x >= 0` of each product, and pay for each unit left over or short.

    Parameters
    ----------
    holding, backorder
        The cost of a unit left over, and of a unit short: a number, one per product, or a
        mapping from the products' labels. With `given`, also one for each of its rows.
    integer
        Order whole units.
    constraints
        `x -> list of cvxpy constraints`, with `x` of shape `(D,)`. Labels pick its entries.
    """

    holding: PerColumn
    backorder: PerColumn
    integer: bool = False
    constraints: Constraints | None = None

    def __post_init__(self) -> None:
        for name, rate in (("holding", self.holding), ("backorder", self.backorder)):
            if (setting_values(name, rate) < 0).any():
                raise SettingError(f"{name} is a cost per unit and cannot be negative.")
        checks.flag("integer", self.integer)
        checks.function("constraints", self.constraints, optional=True)

    @property
    def _constrained(self) -> bool:
        return self.constraints is not None

    def _varies_by_case(self, column: Axis | None = None) -> bool:
        return is_per_case(self.holding, column) or is_per_case(self.backorder, column)

    def _by_case(self, cases: Axis) -> list[Cost]:
        holding, backorder = (
            per_case(n, getattr(self, n), cases) for n in ("holding", "backorder")
        )
        return [
            replace(self, holding=left, backorder=short)
            for left, short in zip(holding, backorder, strict=True)
        ]

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return _Orders(self, columns)


class _Orders(PiecewiseLoss):
    in_outcome_units = True

    def __init__(self, cost: Newsvendor, columns: Axis) -> None:
        size = columns.size
        self.holding = per_column("holding", cost.holding, columns)
        self.backorder = per_column("backorder", cost.backorder, columns)
        # Each product has two pieces, `rate * (x - xi)`, with a rate of `holding` or `-backorder`.
        rates = np.stack([self.holding, -self.backorder])
        table = np.zeros((2, size, 2, 2))
        table[:, :, 0, 1], table[:, :, 1, 0] = rates, -rates
        self.pieces, self.axes = Pieces(table), (columns,)
        box = Feasible.box(np.zeros(size), np.full(size, np.inf), cost.integer)
        self.feasible = box.with_constraints(cost.constraints, (size,), columns.labels)

    def values(self, x: Array, points: Array) -> Array:
        left = x - points
        return np.maximum(self.holding * left, -self.backorder * left).sum(axis=1)

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        return weights @ np.where(x >= points, self.holding, -self.backorder)

    def closed_form(self, points: Array, weights: Array) -> Array | None:
        """Without constraints, each order is the critical quantile of its demand."""
        if len(self.feasible.rows) or self.feasible.other or not self.backorder.all():
            return None
        levels = self.backorder / (self.holding + self.backorder)
        orders = [
            np.quantile(column, level, weights=weights, method="inverted_cdf")
            for column, level in zip(points.T, levels, strict=True)
        ]
        return np.maximum(orders, 0.0)

    def start(self, points: Array) -> tuple[Array, Array]:
        return np.maximum(np.median(points, axis=0), 0.0), spread(points)
