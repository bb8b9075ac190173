"""A decision that is an input of the model, such as a price."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis, is_array
from robas_ppl.core.errors import SettingError
from robas_ppl.core.support import Box
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.feasible import Feasible

if TYPE_CHECKING:
    import cvxpy as cp

Option: TypeAlias = str | float
# A value for each input: an array, an option as it was listed, or a cvxpy expression.
InputValues: TypeAlias = dict[str, Any]
InputFunction: TypeAlias = Callable[[InputValues, jax.Array], jax.Array]
InputConstraints: TypeAlias = Callable[[InputValues], "cp.Constraint | Sequence[cp.Constraint]"]


@dataclass(frozen=True)
class Intervention(Cost):
    """A decision that changes the outcome: a price, a split of spend, or the arm of a test.

    The model is read as causal: setting an input does what the fitted model predicts at that value.

    Parameters
    ----------
    fn
        `fn(x, xi)` in JAX. `x` is a dict with a value for each input, and `xi` holds outcomes
        simulated at those values, shape `(M, D)`. Returns the cost of each row, shape `(M,)`.
    inputs
        Maps covariates, or columns of a frame, to a `Box` or to a list of options. A covariate
        with several columns is a vector, whose `Box` may have a limit for each.
    constraints
        `constraints(x)` returns convex cvxpy constraints. A listed input arrives as its option.
    hold
        With `joint=True`, the inputs that take one value for all the rows, as a steady spend does.
    """

    fn: InputFunction
    inputs: Mapping[str, Box | Sequence[Option]]
    constraints: InputConstraints | None = None
    hold: Sequence[str] = ()

    _convex = False

    def __post_init__(self) -> None:
        checks.function("fn", self.fn)
        checks.function("constraints", self.constraints, optional=True)
        if not isinstance(self.inputs, Mapping) or not self.inputs:
            raise SettingError(
                'inputs must map covariates to their ranges, as in {"price": Box(1, 3)}, or to '
                f"lists of options, but it is {self.inputs!r}."
            )
        inputs = {
            name: allowed if isinstance(allowed, Box) else _options(name, allowed)
            for name, allowed in self.inputs.items()
        }
        object.__setattr__(self, "inputs", inputs)
        hold = [self.hold] if isinstance(self.hold, str) else self.hold
        if not isinstance(hold, list | tuple) or any(name not in list(inputs) for name in hold):
            raise SettingError(f"hold must list some of the inputs {list(inputs)}, not {hold!r}.")
        object.__setattr__(self, "hold", tuple(hold))

    @property
    def _constrained(self) -> bool:
        return self.constraints is not None

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        raise SettingError(
            "An Intervention changes the outcome, so fixed samples or held-out rows cannot judge "
            "it, and it cannot go inside another cost. Pass it as the cost of fit.decide() or "
            "fit.evaluate(), which simulate the model at each input."
        )


def evaluated(fn: InputFunction, x: InputValues, outcomes: Array) -> Array:
    """The cost, or a limit's function, of each row of `outcomes`, which were simulated at `x`."""
    values = np.asarray(fn(dict(x), jnp.asarray(outcomes)), float)
    name = f"{getattr(fn, '__name__', 'fn')}(x, xi)".replace("<lambda>", "fn")
    if values.shape != (len(outcomes),):
        raise SettingError(
            f"{name} must return shape (M,), one value per row of xi, but for xi of shape "
            f"{outcomes.shape} it returned {values.shape}. Take xi[:, 0], or sum with axis=1."
        )
    if not np.isfinite(values).all():
        raise SettingError(
            f"{name} is not finite at the inputs {x} and the outcome "
            f"{outcomes[~np.isfinite(values)][0]}. Narrow the Box, or make it finite there."
        )
    return values


def _options(name: str, listed: Any) -> list[Option]:
    """A tuple is refused, because `(1, 3)` may well be meant as a range."""
    items = list(listed) if is_array(listed) else []
    options = [
        item.item() if hasattr(item, "item") and not np.ndim(item) else item for item in items
    ]
    plain = all(
        isinstance(o, str) or (isinstance(o, Real) and np.isfinite(float(o))) for o in options
    )
    if not options or not plain or len(set(options)) < len(options):
        raise SettingError(
            f"inputs[{name!r}] must be a Box, or a list of distinct numbers or labels, but it is "
            f"{listed!r}."
        )
    return options


@dataclass(frozen=True)
class AtInputs(Cost):
    """An intervention whose inputs are settled: an ordinary cost, with nothing left to decide."""

    intervention: Intervention
    values: InputValues

    _convex = False

    def _bind(self, columns: Axis, rows: Array) -> Loss:
        return _SettledLoss(self)


class _SettledLoss(Loss):
    """Its `x` is one entry that has no effect."""

    convex = False

    def __init__(self, cost: AtInputs) -> None:
        self.cost, self.axes, self.feasible = cost, (), Feasible.free(1)

    def values(self, x: Array, points: Array) -> Array:
        return evaluated(self.cost.intervention.fn, self.cost.values, points)

    def start(self, points: Array) -> tuple[Array, Array]:
        return np.zeros(1), np.ones(1)
