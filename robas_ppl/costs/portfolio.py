"""A fully invested portfolio."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.aliases import PerColumn
from robas_ppl.core.data import Array, Axis, per_column, setting_values
from robas_ppl.core.errors import SettingError
from robas_ppl.core.support import Box, limits
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.feasible import Constraints, Feasible
from robas_ppl.costs.pieces import Pieces, PiecewiseLoss


@dataclass(frozen=True)
class Portfolio(Cost):
    """Choose weights that sum to one. The cost is the loss, `-returns @ x`, plus turnover.

    Parameters
    ----------
    bounds
        `(lower, upper)` on each weight; each a number, one per asset, a mapping, or None.
    constraints
        `x -> list of cvxpy constraints`, with `x` of shape `(D,)`.
    previous
        The weights held now.
    turnover_cost
        The cost per unit of `|x - previous|`: a number, or one per asset.
    """

    bounds: tuple[PerColumn | None, PerColumn | None] = (0, 1)
    constraints: Constraints | None = None
    previous: PerColumn | None = None
    turnover_cost: PerColumn = 0

    def __post_init__(self) -> None:
        if not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2:
            raise SettingError(f"bounds must be a pair (lower, upper), not {self.bounds!r}.")
        Box(*self.bounds)
        checks.function("constraints", self.constraints, optional=True)
        rates = setting_values("turnover_cost", self.turnover_cost)
        if (rates < 0).any():
            raise SettingError("turnover_cost cannot be negative.")
        if self.previous is not None:
            setting_values("previous", self.previous)
        elif rates.any():
            raise SettingError("turnover_cost needs previous=, the weights held now.")

    @property
    def _constrained(self) -> bool:
        return self.constraints is not None

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return _Weights(self, columns)


class _Weights(PiecewiseLoss):
    """With turnover, one helper variable per asset bounds the amount traded."""

    def __init__(self, cost: Portfolio, columns: Axis) -> None:
        size = columns.size
        feasible = Feasible.box(*limits("bounds", Box(*cost.bounds), columns))
        feasible = feasible.with_rows(np.ones((1, size)), np.ones(1), equal=True)
        feasible = feasible.with_constraints(cost.constraints, (size,))
        rates = per_column("turnover_cost", cost.turnover_cost, columns)
        self.traded = np.flatnonzero(rates)
        held = 0 if cost.previous is None else cost.previous
        self.previous = per_column("previous", held, columns)[self.traded]
        # `|x - previous| <= helper`, as two rows for each asset.
        picks, helpers = np.eye(size)[self.traded], np.eye(len(self.traded))
        self.feasible = feasible.with_helpers(len(self.traded)).with_rows(
            np.block([[picks, -helpers], [-picks, -helpers]]), np.r_[self.previous, -self.previous]
        )
        # One piece: `-xi @ x + rates @ helpers`.
        table = np.zeros((1, 1, self.size + 1, size + 1))
        table[0, 0, :size, :size] = -np.eye(size)
        table[0, 0, size:-1, -1] = rates[self.traded]
        self.pieces, self.axes = Pieces(table), (columns,)

    def start(self, points: Array) -> tuple[Array, Array]:
        return self.project(np.full(self.size, 1 / points.shape[1])), np.ones(self.size)

    def project(self, x: Array) -> Array:
        x = super().project(x)
        x[self.axes[0].size :] = np.abs(x[self.traded] - self.previous)
        return x
