"""Any cost that cvxpy can prove convex in the decision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core import checks, quiet
from robas_ppl.core.data import Array, Axis, thin
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Cost, Loss, array_axes, probe_rows, require_finite
from robas_ppl.costs.feasible import Constraints, Feasible

if TYPE_CHECKING:
    import cvxpy as cp

# Only an order of magnitude is wanted of the decision's scale, so a few rows are enough.
_SCALING_ROWS = 50
# The scales that are tried, smallest first, until one moves the cost by this many of its standard
# deviations. They are a factor of ten apart, so that is about the nearest to one deviation.
_TRIAL_SCALES = 10.0 ** np.arange(-8, 11)
_VISIBLE_CHANGE = 0.3


@dataclass(frozen=True)
class ConvexCost(Cost):
    """Your own cost, written in cvxpy.

    Parameters
    ----------
    fn
        `fn(x, xi)`: `x` is a cvxpy expression, `xi` a NumPy array of shape `(M, D)`. Returns the
        cost of each row, shape `(M,)`. It must be convex in `x`; in `xi` it may be anything.
    shape
        The shape of `x`: a number or a tuple.
    constraints
        `x -> list of cvxpy constraints`.
    integer
        Every entry of `x` is a whole number.
    """

    fn: Callable[[cp.Expression, Array], cp.Expression]
    shape: int | tuple[int, ...]
    constraints: Constraints | None = None
    integer: bool = False

    def __post_init__(self) -> None:
        checks.function("fn", self.fn)
        for size in np.ravel(self.shape):
            checks.count("shape", size, 1)
        checks.function("constraints", self.constraints, optional=True)
        checks.flag("integer", self.integer)

    @property
    def _constrained(self) -> bool:
        return self.constraints is not None

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return _Convex(self, columns, rows)


class _Convex(Loss):
    def __init__(self, cost: ConvexCost, columns: Axis, rows: Array) -> None:
        self.fn, self.shape = cost.fn, tuple(int(size) for size in np.ravel(cost.shape))
        self.axes = array_axes(self.shape, columns)
        free = Feasible.free(int(np.prod(self.shape)), cost.integer)
        self.feasible = free.with_constraints(cost.constraints, self.shape, self.axes[0].labels)
        self.rows = thin(rows, _SCALING_ROWS)
        self._probe(rows)

    def _probe(self, rows: Array) -> None:
        """Refuse a cost that fails, has the wrong shape or is not convex."""
        import cvxpy as cp

        count = probe_rows(rows.shape[1], self.size)
        x = cp.Variable(self.shape)
        try:
            with quiet.ignoring():
                # cvxpy drops a term that is all zero, and with it the shape.
                made = self.fn(x, np.where(rows == 0, 1, rows)[np.arange(count) % len(rows)])
        except Exception as error:
            raise SettingError(
                f"The cost failed with x of shape {self.shape} and xi of shape "
                f"{(count, rows.shape[1])}: {error}. Use cvxpy functions on x, and cp.multiply "
                "for an elementwise product."
            ) from error
        if not isinstance(made, cp.Expression) or made.shape != (count,):
            raise SettingError(
                f"The cost must return a cvxpy expression of shape (M,), one value per row of "
                f"xi, but for M={count} it returned shape {getattr(made, 'shape', ())}. xi has "
                "shape (M, D): take xi[:, 0], or sum with axis=1."
            )
        if not made.is_convex():
            raise SettingError(
                "The cost is not convex in x by cvxpy's rules. Rewrite it with convex atoms, or "
                "use JaxCost, which takes nonconvex costs."
            )
        if any(variable.id != x.id for variable in made.variables()):
            raise SettingError("The cost makes cvxpy variables of its own. Put them in x.")

    def values(self, x: Array, points: Array) -> Array:
        import cvxpy as cp

        with np.errstate(all="ignore"):
            made = self.fn(cp.Constant(x.reshape(self.shape)), points).value
        return require_finite(np.asarray(made, float) + np.zeros(len(points)), points)

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        import cvxpy as cp

        from robas_ppl.costs.rescale import divided

        made = divided(self.fn(cp.reshape(x, self.shape, order="C"), points), unit)
        return made if made.shape == (len(points),) else made * np.ones(len(points))

    def start(self, points: Array) -> tuple[Array, Array]:
        return np.zeros(self.size), np.full(self.size, self._scale)

    @cached_property
    def _scale(self) -> float:
        """How far `x` must move from zero to change the cost as much as the outcome does."""
        try:
            costs = self.values(np.zeros(self.size), self.rows)
            if np.ptp(costs) == 0:
                return 1.0
            for scale in _TRIAL_SCALES:
                moved = self.values(np.full(self.size, scale), self.rows)
                if np.abs(moved - costs).mean() > _VISIBLE_CHANGE * costs.std():
                    return float(scale)
        except SettingError:
            pass  # zero is outside the cost's domain
        return 1.0
