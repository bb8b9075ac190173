"""A portfolio: weights that sum to a budget."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd

from robas_ppl.core import checks
from robas_ppl.core.aliases import PerColumn
from robas_ppl.core.data import Array, Axis, per_column, setting_values
from robas_ppl.core.errors import DataError, InfeasibleError, SettingError
from robas_ppl.core.support import Box, limits
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.feasible import Constraints, Feasible
from robas_ppl.costs.pieces import Pieces
from robas_ppl.costs.piecewise import PiecewiseLoss
from robas_ppl.costs.positions import SLACK, with_positions

_DEFAULT_BOUNDS = (0, 1)


@dataclass(frozen=True)
class Portfolio(Cost):
    """Choose weights that sum to `budget`. The cost is the loss, `-returns @ x`, plus turnover.

    Parameters
    ----------
    bounds
        `(lower, upper)` on each weight; each a number, one per asset, a mapping, or None.
        Assets that a mapping leaves out keep the default, 0 below and 1 above.
    constraints
        `x -> list of cvxpy constraints`, with `x` of shape `(D,)`.
    previous
        The weights held now.
    turnover_cost
        The cost per unit of `|x - previous|`: a number, or one per asset.
    budget
        The sum of the weights. 0 is market neutral, and needs a negative lower bound.
    max_assets
        The most assets held, long or short.
    min_position
        The least absolute weight of an asset that is held.
    """

    bounds: tuple[PerColumn | None, PerColumn | None] = _DEFAULT_BOUNDS
    constraints: Constraints | None = None
    previous: PerColumn | None = None
    turnover_cost: PerColumn = 0
    budget: float = 1
    max_assets: int | None = None
    min_position: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2:
            raise SettingError(f"bounds must be a pair (lower, upper), not {self.bounds!r}.")
        if any(isinstance(side, Mapping) for side in self.bounds):
            # The two sides may name different assets, so they are compared once those are known.
            Box(self.bounds[0], None)
            Box(None, self.bounds[1])
        else:
            Box(*self.bounds)
        if not isinstance(self.budget, Real) or not np.isfinite(self.budget):
            raise SettingError(f"budget must be a finite number, but it is {self.budget!r}.")
        if self.max_assets is not None:
            checks.count("max_assets", self.max_assets, 1)
        checks.number("min_position", self.min_position)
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
        return self.constraints is not None or self._selects

    @property
    def _selects(self) -> bool:
        """Whether it must choose which assets to hold, which is an integer program."""
        return self.max_assets is not None or self.min_position > 0

    @property
    def _state(self) -> object:
        return self.previous

    def _previous(self, columns: Axis) -> Array | None:
        return None if self.previous is None else per_column("previous", self.previous, columns)

    def _after(self, decision: Array, outcome: Array, axes: tuple[Axis, ...]) -> Cost:
        """Each holding grows by its return, and so does the wealth that it is a share of."""
        if outcome.min() < -1 or (wealth := 1 + decision @ outcome) <= 0:
            raise DataError(
                f"A return of {outcome.min():g} loses more than everything, so the holdings cannot "
                "be carried forward. Give returns as fractions, and not in percent."
            )
        held, labels = decision * (1 + outcome) / wealth, axes[0].labels
        return replace(self, previous=held if labels is None else pd.Series(held, labels))

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return _Weights(self, columns)


class _Weights(PiecewiseLoss):
    """With turnover, one helper variable per asset bounds the amount traded."""

    def __init__(self, cost: Portfolio, columns: Axis) -> None:
        size = columns.size
        lower, upper = _bounds(cost, columns)
        self.budget, self.selects = float(cost.budget), cost._selects
        finite = np.abs(np.r_[lower, upper][np.isfinite(np.r_[lower, upper])])
        self.scale = abs(self.budget) or float(finite.max(initial=0.0)) or 1.0
        feasible = Feasible.box(lower, upper)
        feasible = feasible.with_rows(np.ones((1, size)), np.array([self.budget]), equal=True)
        feasible = feasible.with_constraints(cost.constraints, (size,), columns.labels)
        if self.selects:
            feasible = with_positions(feasible, self.budget, cost.max_assets, cost.min_position)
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
        equal = np.full(self.size, self.budget / points.shape[1])
        return self.project(equal), np.full(self.size, self.scale)

    def project(self, x: Array) -> Array:
        if self.selects:
            # An asset that is not held has a weight of exactly zero, not a solver's speck.
            x = np.where(np.abs(x) < SLACK * self.scale, 0.0, x)
        x = super().project(x)
        x[self.axes[0].size :] = np.abs(x[self.traded] - self.previous)
        return x


def _bounds(cost: Portfolio, columns: Axis) -> tuple[Array, Array]:
    """The bounds of every asset, which must leave room for the budget."""
    sides: list[PerColumn | None] = []
    for side, default in zip(cost.bounds, _DEFAULT_BOUNDS, strict=True):
        if isinstance(side, Mapping) and columns.labels is not None and columns.labels.nlevels == 1:
            if unknown := [label for label in side if label not in columns.labels]:
                raise SettingError(
                    f"bounds has the labels {unknown}, but the assets are {list(columns.labels)}."
                )
            sides.append({**dict.fromkeys(columns.labels, default), **side})
        else:
            sides.append(side)
    lower, upper = limits("bounds", Box(*sides), columns)
    slack = SLACK * abs(cost.budget)
    if not lower.sum() - slack <= cost.budget <= upper.sum() + slack:
        raise InfeasibleError(
            f"The problem is infeasible: within bounds the weights sum to between {lower.sum():g} "
            f"and {upper.sum():g}, but budget={cost.budget:g}. Change one of them."
        )
    if cost.budget == 0 and (lower == 0).all():
        raise SettingError(
            "budget=0 with no short positions leaves only the empty portfolio. Give a negative "
            "lower bound, such as bounds=(-1, 1)."
        )
    return lower, upper
