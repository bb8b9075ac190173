"""Conditional value at risk around another cost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import spread
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.pieces import Pieces

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True)
class CVaR(Cost):
    """Minimise the worst case of `(1 - weight) * mean + weight * CVaR` of a convex cost.

    Parameters
    ----------
    cost
        A `Newsvendor`, `Portfolio`, `ConvexCost` or `TwoStage`, or a `Total` of one.
    level
        CVaR is the mean of the worst `1 - level` of outcomes.
    weight
        From 0, the mean alone, to 1, CVaR alone.
    """

    cost: Cost
    level: float = 0.95
    weight: float = 1.0

    _risk_measure = True

    def __post_init__(self) -> None:
        checks.instance("cost", self.cost, Cost, "Portfolio()")
        if not self.cost._convex or self.cost._risk_measure:
            raise SettingError(
                "CVaR goes around a Newsvendor, a Portfolio, a ConvexCost or a TwoStage."
            )
        checks.number("level", self.level, 0, 1, strict=True)
        checks.number("weight", self.weight, 0, 1)

    @property
    def _constrained(self) -> bool:
        return self.cost._constrained

    @property
    def _measure(self) -> str:
        if self.weight == 0:
            return self.cost._measure
        return "CVaR" if self.weight == 1 else "blend of mean cost and CVaR"

    def _varies_by_case(self, column: Axis | None = None) -> bool:
        return self.cost._varies_by_case(column)

    def _by_case(self, cases: Axis) -> list[Cost]:
        return [replace(self, cost=each) for each in self.cost._by_case(cases)]

    @property
    def _state(self) -> object:
        return self.cost._state

    def _previous(self, columns: Axis) -> Array | None:
        return self.cost._previous(columns)

    def _after(self, decision: Array, outcome: Array, axes: tuple[Axis, ...]) -> Cost:
        return replace(self, cost=self.cost._after(decision, outcome, axes))

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        inner = self.cost._bind(columns, rows)
        return _Tail(inner, self.level, self.weight) if self.weight else inner


class _Tail(Loss):
    """Rockafellar and Uryasev's form, with the threshold as the last entry of `x`.

    `CVaR(f) = min_t E[t + max(f - t, 0) / (1 - level)]`. With `w` for the weight and
    `e = w / (1 - level)`, the blend is therefore the mean of the larger of two lines in the inner
    cost `f` and the threshold `t`, whose coefficients are the rows of `lines`:

        (1 - w) f + w t                  where f <= t
        (1 - w + e) f + (w - e) t        where f > t
    """

    def __init__(self, inner: Loss, level: float, weight: float) -> None:
        self.inner, self.level, self.weight = inner, level, weight
        extra = weight / (1 - level)
        self.lines = np.array([[1 - weight, weight], [1 - weight + extra, weight - extra]])
        self.axes, self.feasible = inner.axes, inner.feasible.with_helpers(1)
        self.in_outcome_units = inner.in_outcome_units
        self.slow = inner.slow
        flat = inner.pieces.flattened() if inner.pieces else None
        if flat is not None:
            # Each line scales every inner piece, and gives it a row for the threshold.
            tables = [np.insert(rate * flat.table, -1, 0.0, axis=2) for rate in self.lines[:, 0]]
            for table, rate in zip(tables, self.lines[:, 1], strict=True):
                table[:, :, -2, -1] = rate
            self.pieces = Pieces(np.concatenate(tables))

    def values(self, x: Array, points: Array) -> Array:
        realised = self.realised(x, points)
        return (self.lines[:, :1] * realised + self.lines[:, 1:] * x[-1]).max(axis=0)

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        import cvxpy as cp

        inner, threshold = self.inner.expression(x[:-1], points, unit), x[-1] / unit
        tail = threshold + cp.pos(inner - threshold) / (1 - self.level)
        return tail if self.weight == 1 else (1 - self.weight) * inner + self.weight * tail

    def _lines_at(self, x: Array, points: Array) -> Array:
        return self.lines[(self.realised(x, points) > x[-1]).astype(int)]

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        inner, threshold = self._lines_at(x, points).T
        return np.r_[self.inner.gradient(x[:-1], points, weights * inner), weights @ threshold]

    def slopes(self, x: Array, points: Array) -> Array:
        return self._lines_at(x, points)[:, :1] * self.inner.slopes(x[:-1], points)

    def start(self, points: Array) -> tuple[Array, Array]:
        x, scale = self.inner.start(points)
        costs = self.inner.typical(points)
        return np.r_[x, np.quantile(costs, self.level)], np.r_[scale, spread(costs[:, None])]

    def typical(self, points: Array) -> Array:
        """The inner costs. Above a threshold they are all but constant, or `1 / (1 - level)`
        times too large, and either would be a poor unit."""
        return self.inner.typical(points)

    def units_near(self, x: Array, points: Array) -> tuple[Array, float]:
        scale, unit = self.inner.units_near(x[:-1], points)
        return np.r_[scale, unit], unit

    def with_best_helpers(self, x: Array, points: Array, weights: Array) -> Array:
        """The best threshold is the value at risk."""
        x = self.project(x)
        costs = self.realised(x, points)
        return np.r_[x[:-1], np.quantile(costs, self.level, weights=weights, method="inverted_cdf")]

    def project(self, x: Array) -> Array:
        return np.r_[self.inner.project(x[:-1]), x[-1]]

    def realised(self, x: Array, points: Array) -> Array:
        return self.inner.values(x[:-1], points)

    def objective(self, realised: Array, weights: Array) -> float:
        order = np.argsort(-realised)
        # Each point's weight within the worst `1 - level`; the point on the edge counts in part.
        tail = np.diff(np.minimum(np.cumsum(weights[order]), 1 - self.level), prepend=0.0)
        cvar = tail @ realised[order] / (1 - self.level)
        return float((1 - self.weight) * (weights @ realised) + self.weight * cvar)
