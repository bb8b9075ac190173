"""A `Cost` is the user's setting; a `Loss` is that cost bound to an outcome's columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import spread
from robas_ppl.core.projection import Projection
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.feasible import Feasible
from robas_ppl.costs.options import Options
from robas_ppl.costs.pieces import Pieces

if TYPE_CHECKING:
    import cvxpy as cp

# A step that moves the cost by more than this many times its variation is too long for a scale.
_LONG_STEP = 10.0
# Double precision leaves no digits for a scale below this share of a decision.
_LEAST_SCALE = 1e-13
# Where the outcome is constant the best cost may be zero, which every step would be too long for.
_LEAST_SCALE_OF_CONSTANTS = 1e-2
# A decision of zero has no size of its own, so it starts from this share of the outcome's.
_SCALE_OF_ZERO = 1e-6
# A finite difference's step, as a share of the scale: it loses six digits and seldom spans a kink.
_DIFFERENCE_STEP = 1e-6


class Cost(ABC):
    """The base of all costs."""

    # Whether the cost has a cvxpy form, and whether it is a risk measure in place of a mean.
    _convex: ClassVar[bool] = True
    _risk_measure: ClassVar[bool] = False
    # Whether the outcome's columns are the coming periods, from each of which stock is carried on.
    _over_periods: ClassVar[bool] = False

    @property
    def _constrained(self) -> bool:
        """Whether the user gave constraints."""
        return False

    @property
    def _measure(self) -> str:
        """The name of the figure that `Loss.objective` gives."""
        return "mean cost"

    @property
    def _has_several_rates(self) -> bool:
        return self._varies_by_case()

    def _varies_by_case(self, column: Axis | None = None) -> bool:
        """Whether its unit costs, for an outcome of this one column, are those of the cases."""
        return False

    def _by_case(self, cases: Axis) -> list[Cost]:
        """The cost of each case, with its own rates."""
        return [self] * cases.size

    @property
    def _state(self) -> object:
        """What one period's decision leaves to the next, such as holdings."""
        return None

    def _previous(self, columns: Axis) -> Array | None:
        """The decision that is held now, if there is one."""
        return None

    def _after(self, decision: Array, outcome: Array, axes: tuple[Axis, ...]) -> Cost:
        """The next period's cost, once this decision has met this outcome."""
        return self

    @abstractmethod
    def _bind(self, columns: Axis, rows: Array) -> Loss:
        """The loss for an outcome with these columns; `rows` are typical values of it."""


class Loss(ABC):
    """A cost as a function of a flat vector `x`: the user's decision, then any helper variables.

    Attributes
    ----------
    axes
        The dimensions of the user's decision.
    feasible
        The constraints on `x`.
    pieces
        The cost as a sum of maxima of affine pieces, where it is one.
    convex
        Whether `expression` is available; if not, the gradient solver minimises it.
    projected
        Whether the gradient solver must call `project` after each step.
    in_outcome_units
        Whether the decision is an amount of each column, as an order is.
    slow
        Whether each new point takes milliseconds to price, so that only a few thousand can be.
    label
        A column that holds a class label, which transport may flip but not shift.
    lipschitz_margin
        Whether the cost is a convex, 1-Lipschitz function of `label * (features @ x + intercept)`,
        with the label last. It then has an `expression`, and an exact Wasserstein program.
    """

    axes: tuple[Axis, ...]
    feasible: Feasible
    pieces: Pieces | None = None
    convex: bool = True
    projected: bool = False
    in_outcome_units: bool = False
    slow: bool = False
    label: int | None = None
    lipschitz_margin: bool = False

    @property
    def size(self) -> int:
        return len(self.feasible.lower)

    @abstractmethod
    def values(self, x: Array, points: Array) -> Array:
        """The cost at each point, `(M,)`."""

    def expression(self, x: cp.Expression, points: Array, unit: float) -> cp.Expression:
        """`values / unit` as a cvxpy expression."""
        raise SettingError("This cost has no convex form. Write it as a ConvexCost.")

    @abstractmethod
    def start(self, points: Array) -> tuple[Array, Array]:
        """A plausible `x` for these points, and the scale on which each entry matters."""

    def around(self, centre: Scenarios, limits: Sequence[Any] = ()) -> Loss:
        """The loss for these scenarios, where later decisions are worked out on them."""
        return self

    def projection(self, x: Array) -> Projection | None:
        """What is expected of the stock after this decision, if it is carried on."""
        return None

    def closed_form(self, points: Array, weights: Array) -> Array | None:
        """The continuous `x` of least expected cost, where a formula gives it."""
        return None

    def typical(self, points: Array) -> Array:
        """Costs of a usual size at these points, before any decision is known."""
        x, scale = self.start(points)
        try:
            # With only one outcome, the start may cost nothing but rounding error.
            at_start = self.pieces is not None and _vary(points)
            return self.values(x if at_start else x + scale, points)
        except SettingError:
            return np.zeros(len(points))

    def units_near(self, x: Array, points: Array) -> tuple[Array, float]:
        """The scale of each entry and of the cost, judged from a good decision.

        The decision's own size is the first guess. Where the data have an offset that is far too
        long a step, so it shrinks until it moves the cost about as much as the outcome does.
        """
        costs = self.values(x, points)
        unit = cost_unit(costs)
        scale = max(np.abs(x).max(), _SCALE_OF_ZERO * np.abs(points).max()) or 1.0
        # Unequal steps, because a cost may depend only on differences of entries.
        direction = np.linspace(1.0, 0.5, self.size)
        least = scale * (_LEAST_SCALE if _vary(points) else _LEAST_SCALE_OF_CONSTANTS)
        if self.feasible.integer.any():
            least = 1.0
        scale = max(scale, least)
        while True:
            try:
                moved = self.values(x + scale * direction, points)
            except SettingError:
                break  # the step left the cost's domain
            change = float(np.abs(moved - costs).mean())
            if change <= _LONG_STEP * max(unit, moved.std()) or scale <= least:
                # A good decision may leave next to no variation, as a riskless portfolio does.
                unit = max(unit, change / _LONG_STEP**2)
                break
            scale /= 10
        return np.full(self.size, scale), unit

    def gradient(self, x: Array, points: Array, weights: Array) -> Array:
        """The gradient in `x` of the weighted cost, here by central differences."""
        steps = _DIFFERENCE_STEP * np.maximum(self.start(points)[1], np.abs(x))
        changes = [self.values(x + h, points) - self.values(x - h, points) for h in np.diag(steps)]
        return np.array(changes) @ weights / (2 * steps)

    def slopes(self, x: Array, points: Array) -> Array:
        """The gradient of the cost in each point, `(M, D)`, here by forward differences."""
        steps = _DIFFERENCE_STEP * spread(points)
        moved = points + np.vstack([np.zeros_like(steps), np.diag(steps)])[:, None]
        values = self.values(x, moved.reshape(-1, len(steps))).reshape(-1, len(points))
        return (values[1:] - values[0]).T / steps

    def project(self, x: Array) -> Array:
        """Clean a solver's `x`: put it within its bounds and tighten helper variables."""
        return self.feasible.clean(x)

    def with_best_helpers(self, x: Array, points: Array, weights: Array) -> Array:
        """The same decision, with the helper variables that suit this distribution."""
        return self.project(x)

    def decision(self, x: Array) -> Array:
        """The user's part of `x`, in its own shape."""
        shape = tuple(axis.size for axis in self.axes)
        return x[: int(np.prod(shape))].reshape(shape)

    def realised(self, x: Array, points: Array) -> Array:
        """What the decision really costs at each point."""
        return self.values(x, points)

    def objective(self, realised: Array, weights: Array) -> float:
        """The figure to minimise, from realised costs: their mean, unless a risk measure."""
        return float(weights @ realised)


class Enumerable(Loss):
    """A loss whose decision is one of its `options`, and which prices many of them at once."""

    options: Options
    convex = False

    @abstractmethod
    def table(self, amounts: Array, points: Array) -> Array:
        """The cost of each amount at each point, `(amount, point)`."""

    @abstractmethod
    def enough(self, points: Array) -> float:
        """An amount beyond which none is better, at any of these points."""

    def values(self, x: Array, points: Array) -> Array:
        return self.table(x, points)[0]


def _vary(points: Array) -> bool:
    return bool((points != points[0]).any())


def cost_unit(costs: Array) -> float:
    """A positive scale of the variation in `costs`."""
    return float(np.abs(costs - np.median(costs)).mean() or np.abs(costs).max() or 1.0)


def array_axes(shape: tuple[int, ...], columns: Axis) -> tuple[Axis, ...]:
    """The dimensions of a decision; a vector as long as the outcome takes its labels."""
    if shape == (columns.size,) and columns.size > 1:
        return (columns,)
    return tuple(Axis(f"x_dim_{i}", size) for i, size in enumerate(shape))


def probe_rows(columns: int, entries: int) -> int:
    """A number of rows to try a user's cost on, that equals no other size in the problem.

    With M equal to D, a matrix product in place of an elementwise one goes unnoticed.
    """
    return max(columns, entries) + 3


def require_finite(values: Array, points: Array) -> Array:
    """Refuse a user's cost that is not a number at some point."""
    if not np.isfinite(values).all():
        raise SettingError(
            f"The cost is not finite at the outcome {points[~np.isfinite(values)][0]}. Make it "
            "finite over the whole support, or narrow the support."
        )
    return values
