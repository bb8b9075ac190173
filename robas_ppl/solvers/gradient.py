"""Gradient descent on a worst case. Its gradient is that of the cost under the worst distribution.

No step size is tuned or tied to units. A scan over orders of magnitude sets the first step.
L-BFGS then does the smooth part of the work, and rounds of Adam, whose steps grow or shrink
with the distance covered, get past kinks. With a projection, steps are isotropic instead,
because a rescaled step followed by a Euclidean projection stops at the wrong point.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from scipy import optimize

from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import WorstCase

Oracle = Callable[[Array], WorstCase]

_ROUND, _MOST_ROUNDS, _PATIENCE, _TOLERANCE = 20, 80, 4, 2e-4


@cache
def _optimiser(name: str) -> tuple[Any, Any]:
    import optax

    made = {
        "lbfgs": optax.scale_by_lbfgs(memory_size=20),
        "adam": optax.scale_by_adam(b1=0.8, b2=0.95, eps=1e-150),
        "momentum": optax.ema(0.7),
    }[name]
    return jax.jit(made.init), jax.jit(made.update)


class _Search:
    """Evaluates decisions, and remembers the best."""

    def __init__(self, loss: Loss, worst_case: Oracle, x: Array) -> None:
        self.loss, self.worst_case = loss, worst_case
        self.x, self.value, self.gradient = x, np.inf, np.zeros_like(x)
        self.visit(x, strict=True)

    def visit(self, x: Array, strict: bool = False) -> tuple[float, Array]:
        try:
            worst = self.worst_case(x)
        except SettingError:
            if strict:
                raise
            return np.inf, np.zeros_like(x)  # the step left the cost's domain
        gradient = self.loss.gradient(x, worst.points, worst.weights)
        if strict and not np.isfinite(gradient).all():
            raise SettingError("The cost's gradient is not finite at init. Start elsewhere.")
        gradient = np.nan_to_num(gradient)
        if worst.value < self.value:
            self.x, self.value, self.gradient = x, worst.value, gradient
        return worst.value, gradient

    def first_step(self) -> float:
        x, direction = self.x, self.gradient / (np.abs(self.gradient).max() or 1.0)
        steps = 10.0 ** np.arange(-9, 10)
        values = np.array([self.visit(self.loss.project(x - s * direction))[0] for s in steps])
        gain = values[0] - values
        if gain.max() <= 0:
            return 0.01 * (np.abs(x).max() or 1.0)
        return float(steps[np.argmax(gain >= 0.9 * gain.max())])

    def lbfgs(self, step: float) -> None:
        init, update = _optimiser("lbfgs")
        x, value, gradient = self.x, self.value, self.gradient
        state, slow = init(x), 0
        for iteration in range(200):
            direction, state = update(gradient, state, x)
            direction = np.asarray(direction)
            if iteration == 0:
                direction = direction * step / (np.abs(direction).max() or 1.0)
            slope, low, high, size = gradient @ direction, 0.0, np.inf, 1.0
            # A weak Wolfe search by bisection, which also works across kinks.
            for _ in range(16 if slope > 0 else 0):
                trial, turned = self.visit(x - size * direction)
                if trial > value - 1e-4 * size * slope:
                    high = size
                elif turned @ direction > 0.9 * slope:
                    low = size
                else:
                    break
                size = 4 * size if high == np.inf else (low + high) / 2
            else:
                return
            slow = slow + 1 if value - trial < 1e-6 * abs(value) else 0
            if slow == 3:
                return
            x, value, gradient = x - size * direction, trial, turned

    def round(self, rate: Array, projected: bool) -> Array:
        """Take some steps from the best point; returns the rate for the next round."""
        init, update = _optimiser("momentum" if projected else "adam")
        x, gradient, (start, before) = self.x, self.gradient, (self.x, self.value)
        state, size = init(x), np.linalg.norm(gradient) or 1.0
        for _ in range(_ROUND):
            direction, state = update(gradient / size, state)
            x = self.loss.project(x - rate * np.asarray(direction))
            gradient = self.visit(x)[1]
        if self.value >= before:
            return 0.3 * rate
        travel = np.abs(self.x - start) / (_ROUND * rate)
        if projected:
            halfway = np.linalg.norm(self.x - x) < 0.1 * np.linalg.norm(self.x - start)
            return rate * (3.0 if halfway else 0.5)
        return rate * np.where(travel > 0.4, 3.0, np.where(travel < 0.1, 0.5, 1.0))


def minimise(loss: Loss, worst_case: Oracle, x: Array) -> tuple[Array, float, bool]:
    """A local minimum from `x`, its value, and whether that had stopped falling."""
    projected = loss.projected
    with jax.enable_x64(True):
        search = _Search(loss, worst_case, x)
        initial, step = search.value, search.first_step()
        if not projected:
            search.lbfgs(step)
        rate = np.full(len(x), 0.3 * step) if projected else 0.01 * (np.abs(search.x) + 0.1 * step)
        history = [search.value]
        for _ in range(_MOST_ROUNDS):
            rate = search.round(rate, projected)
            history.append(search.value)
            size = max(abs(search.value), 1e-3 * min(abs(initial), initial - search.value))
            if len(history) > _PATIENCE and history[-1 - _PATIENCE] - history[-1] <= (
                _TOLERANCE * size
            ):
                return search.x, search.value, True
    return search.x, search.value, False


def polish(loss: Loss, worst_case: Oracle, x: Array, scale: Array, unit: float) -> Array:
    """A better start for cutting planes, by SLSQP, where the worst case is nearly smooth."""
    if loss.feasible.other is not None:
        return x

    def objective(v: Array) -> tuple[float, Array]:
        worst = worst_case(x + scale * v)
        slope = loss.gradient(x + scale * v, worst.points, worst.weights)
        return worst.value / unit, slope * scale / unit

    rows, limits = loss.feasible.inequalities(scale)
    fixed, at = loss.feasible.equalities(scale)
    constraints = [
        optimize.LinearConstraint(matrix * scale, low - matrix @ x, high - matrix @ x)
        for matrix, low, high in ((rows, -np.inf, limits), (fixed, at, at))
        if len(matrix)
    ]
    try:
        found = optimize.minimize(
            objective, 0 * x, jac=True, method="SLSQP", constraints=constraints, tol=1e-9
        )
    except SettingError:
        return x
    moved = x + scale * found.x
    allowed = (rows @ moved <= limits + 1e-8).all() and np.allclose(fixed @ moved, at, atol=1e-8)
    return loss.project(moved) if allowed else x
