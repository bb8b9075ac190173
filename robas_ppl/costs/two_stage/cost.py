"""`TwoStage`, and the loss that it binds to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis, thin
from robas_ppl.core.errors import InfeasibleError, NoRecourseError, SettingError, SolverError
from robas_ppl.costs.base import Cost, Loss, array_axes
from robas_ppl.costs.feasible import Constraints, Feasible
from robas_ppl.costs.two_stage.form import Second, SecondStage, scalar
from robas_ppl.costs.two_stage.recourse import Recourse

if TYPE_CHECKING:
    import cvxpy as cp

# `second` is checked, and compared with its compiled form, on this many rows.
_PROBE_ROWS = 5
# Solvers ask for the same costs again and again, so the latest are kept.
_REMEMBERED = 16


@dataclass(frozen=True)
class TwoStage(Cost):
    """Decide `x` now, and take the cheapest recourse once the outcome is known.

    Parameters
    ----------
    first
        `first(x)`: what the decision itself costs, a convex cvxpy scalar.
    second
        `second(x, xi)`: for one scenario, a NumPy array `(D,)`, returns `(cost, constraints)` in
        cvxpy. It may make continuous variables, and must be convex in them and `x` together.
        It is far quicker if it also works with a cvxpy Parameter as `xi`.
    shape
        The shape of `x`: a number or a tuple.
    constraints
        `x -> list of cvxpy constraints`.
    integer
        Every entry of `x` is a whole number.
    """

    first: Callable[[cp.Expression], cp.Expression]
    second: Second
    shape: int | tuple[int, ...]
    constraints: Constraints | None = None
    integer: bool = False

    def __post_init__(self) -> None:
        checks.function("first", self.first)
        checks.function("second", self.second)
        for size in np.ravel(self.shape):
            checks.count("shape", size, 1)
        checks.function("constraints", self.constraints, optional=True)
        checks.flag("integer", self.integer)

    @property
    def _constrained(self) -> bool:
        return self.constraints is not None

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return _TwoStage(self, columns, rows)


class _TwoStage(Loss):
    def __init__(self, cost: TwoStage, columns: Axis, rows: Array) -> None:
        self.first, self.columns = cost.first, columns
        self.shape = tuple(int(size) for size in np.ravel(cost.shape))
        self.axes = array_axes(self.shape, columns)
        size = int(np.prod(self.shape))
        free = Feasible.free(size, cost.integer)
        feasible = free.with_constraints(cost.constraints, self.shape, self.axes[0].labels)
        # The recourse may constrain x too. A row that always holds keeps solvers from taking the
        # set for a plain box, in which any rounding of x is feasible.
        self.feasible = feasible.with_rows(np.zeros((1, size)), np.ones(1))
        self._probe_first()
        self.stage = SecondStage(cost.second, self.shape, thin(rows, _PROBE_ROWS).astype(float))
        self.shared = None if self.stage.shared is None else Recourse(self.stage.shared)
        self.slow = self.shared is None
        self.scale = float(np.abs(rows).mean()) or 1.0
        self._values = lru_cache(_REMEMBERED)(self._fresh_values)
        self._start = lru_cache(_REMEMBERED)(self._fresh_start)

    def _probe_first(self) -> None:
        import cvxpy as cp

        x = cp.Variable(self.shape)
        try:
            made = self.first(x)
        except Exception as error:
            raise SettingError(
                f"first failed with x of shape {self.shape}: {error}. Use cvxpy functions on x."
            ) from error
        if any(variable.id != x.id for variable in scalar("first", made).variables()):
            raise SettingError("first makes cvxpy variables of its own. Put them in x.")

    def _first(self, x: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return scalar("first", self.first(cp.reshape(x, self.shape, order="C")))

    def values(self, x: Array, points: Array) -> Array:
        return self._values(_packed(x), _packed(points)).copy()

    def _fresh_values(self, packed_x: bytes, packed_points: bytes) -> Array:
        import cvxpy as cp

        x, points = np.frombuffer(packed_x), self._unpacked(packed_points)
        with np.errstate(all="ignore"):
            first = float(self._first(cp.Constant(x)).value)
        if not np.isfinite(first):
            raise SettingError(f"first is not finite at x = {x}. Constrain x to where it is.")
        costs = np.empty(len(points))
        for positions, form, features in self.stage.forms(points):
            costs[positions] = found = (self.shared or Recourse(form)).least(x, features)
            if np.isinf(found).any():
                point = points[positions[np.isinf(found).argmax()]]
                error = NoRecourseError(
                    f"There is no feasible recourse for the outcome {self._named(point)} at x = "
                    f"{x.round(6)}. The model or the ambiguity set reaches that outcome. Give "
                    "second a way out at a price, such as unmet demand; or use KL with a numeric "
                    "radius, which keeps to the scenarios."
                )
                error.outcome = tuple(point)
                raise error
        return first + costs

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        from robas_ppl.costs.rescale import divided

        return divided(self._first(x), unit) + self._recourse(x, points, unit)

    def _recourse(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        import cvxpy as cp

        from robas_ppl.costs.two_stage import extensive

        groups = list(self.stage.forms(points))
        costs = [extensive.costs(form, each, x, unit, self.scale) for _, form, each in groups]
        return cp.hstack(costs)[np.argsort(np.concatenate([group[0] for group in groups]))]

    def start(self, points: Array) -> tuple[Array, Array]:
        return self._start(_packed(points)).copy(), np.full(self.size, self.scale)

    def _fresh_start(self, packed_points: bytes) -> Array:
        """A decision with recourse at every point, or an error that names a point without."""
        points = self._unpacked(packed_points)
        if (x := self._serving(points[:0])) is None:
            raise InfeasibleError("No decision meets all the constraints. Loosen one of them.")
        try:
            self.values(x, points)
        except NoRecourseError:
            if (x := self._serving(points)) is None:
                raise self._culprit(points) from None
        except SettingError:
            pass  # x is on the edge of the domain of `first`, and serves only as an origin
        return x

    def _serving(self, points: Array) -> Array | None:
        """The smallest continuous decision that has recourse at these points, if there is one."""
        import cvxpy as cp

        step = cp.Variable(self.size)
        x = self.scale * step
        region = self.feasible.constraints(x, np.full(self.size, self.scale))[0]
        if len(points):
            region += self._recourse(x, points, 1.0).domain
        problem = cp.Problem(cp.Minimize(cp.norm1(step)), region)
        try:
            problem.solve(solver=cp.CLARABEL)
        except cp.SolverError as error:
            raise SolverError(
                "The recourse could not be checked for feasibility. Express the cost and the data "
                "in units nearer to one."
            ) from error
        return None if step.value is None else x.value

    def _culprit(self, points: Array) -> InfeasibleError:
        """Bisect for the first point that cannot be served along with those before it."""
        served, unserved = 0, len(points)
        while unserved - served > 1:
            middle = (served + unserved) // 2
            if self._serving(points[:middle]) is None:
                unserved = middle
            else:
                served = middle
        alone = self._serving(points[served:unserved]) is None
        return InfeasibleError(
            f"No decision has feasible recourse in the scenario {self._named(points[served])}"
            f"{'' if alone else ' and in the others at once'}. Loosen the constraints, or give "
            "second a way out at a price, such as unmet demand."
        )

    def _named(self, point: Array) -> str:
        pairs = zip(self.columns.index, point, strict=True)
        return "{" + ", ".join(f"{label}: {value:.6g}" for label, value in pairs) + "}"

    def _unpacked(self, points: bytes) -> Array:
        return np.frombuffer(points).reshape(-1, self.columns.size)


def _packed(array: Array) -> bytes:
    """An array as a key for a cache."""
    return np.asarray(array, float).tobytes()
