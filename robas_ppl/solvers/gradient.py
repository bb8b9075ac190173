"""Gradient descent on a worst case. Its gradient is that of the cost under the worst distribution.

No step size is tuned or tied to units. A scan over orders of magnitude sets the first step.
L-BFGS then does the smooth part of the work, and rounds of Adam, whose steps grow or shrink
with the distance covered, get past kinks. With a projection, steps are isotropic instead,
because a rescaled step followed by a Euclidean projection stops at the wrong point.

The L-BFGS is optax's direction with a weak Wolfe search of our own, as in Lewis and Overton,
"Nonsmooth optimization via quasi-Newton methods". SciPy's L-BFGS-B wants the strong Wolfe
condition, a small slope, which no step may meet at a kink. In its place it reaches much the same
values, but takes about a sixth more worst cases, and those are nearly all of the work.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import jax
import numpy as np
from scipy import optimize

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import WorstCase

if TYPE_CHECKING:
    import optax

Oracle = Callable[[Array], WorstCase]

# The first step is the shortest of these that gains most of what the best one gains.
_TRIAL_STEPS = 10.0 ** np.arange(-9, 10)
_MOST_OF_THE_GAIN = 0.9
# With nothing else to go by, a step is this share of the decision's size.
_CAUTIOUS_STEP = 0.01

_LBFGS_MEMORY, _MOST_LBFGS_STEPS = 20, 200
# The usual constants of the Wolfe conditions, for sufficient decrease and for curvature.
_DECREASE, _CURVATURE = 1e-4, 0.9
# A line search grows its step by this factor until it has a bracket, and then bisects.
_EXPANSION, _MOST_TRIALS = 4, 16
# L-BFGS hands over after so many steps in a row that each gain less than this share of the value.
_MOST_SLOW_STEPS, _SLOW = 3, 1e-6

# On a line, the bracket ends when it could gain this share of the value. A secant step cuts off at
# least this share of it, so that a kink cannot stall it.
_LINE_TOLERANCE, _LEAST_SHARE, _MOST_LINE_STEPS = 1e-7, 0.05, 40

_STEPS_PER_ROUND, _MOST_ROUNDS = 20, 80
# The descent has converged when so many rounds together gain less than this share of the value.
_PATIENCE, _TOLERANCE = 4, 2e-4
# A value near zero counts as this share of the whole fall, or no gain would ever be small.
_SHARE_OF_FALL = 1e-3
# Factors on the rate: after a round of no gain, and of steady or of wavering progress.
_BACK_OFF, _SPEED_UP, _SLOW_DOWN = 0.3, 3.0, 0.5
# Adam moves an entry by about its rate at each step. Progress is steady where the entry covers
# more than the first share of that distance, and wavering below the second.
_STEADY, _WAVERING = 0.4, 0.1
# With a projection it is steady if the round ends within this share of its way from the best point.
_ENDS_AT_BEST = 0.1
# Shares of the first step: the first rate with a projection, and the size of an entry at zero.
_PROJECTED_RATE, _SIZE_AT_ZERO = 0.3, 0.1

# SLSQP's tolerance in units of order one, and how far its answer may then miss a constraint.
_POLISH_TOLERANCE, _POLISH_SLACK = 1e-9, 1e-8


class _Point(NamedTuple):
    """A decision with its worst-case cost and the gradient of that."""

    x: Array
    value: float
    gradient: Array


@cache
def _optimiser(name: Literal["lbfgs", "adam", "momentum"]) -> optax.GradientTransformation:
    import optax

    made = {
        "lbfgs": optax.scale_by_lbfgs(memory_size=_LBFGS_MEMORY),
        # Short memories suit short rounds, and any real `eps` would tie the step to the units.
        "adam": optax.scale_by_adam(b1=0.8, b2=0.95, eps=1e-150),
        "momentum": optax.ema(0.7),
    }[name]
    return optax.GradientTransformation(jax.jit(made.init), jax.jit(made.update))


class _Objective:
    """Evaluates decisions, and remembers the best: no step across a kink is sure to descend."""

    def __init__(self, loss: Loss, worst_case: Oracle, start: Array) -> None:
        self.loss, self.worst_case = loss, worst_case
        worst = worst_case(start)
        self.best = _Point(start, worst.value, loss.gradient(start, worst.points, worst.weights))
        if not np.isfinite(self.best.gradient).all():
            raise SettingError("The cost's gradient is not finite at init. Start elsewhere.")

    def __call__(self, x: Array) -> _Point:
        try:
            worst = self.worst_case(x)
        except SettingError:
            return _Point(x, np.inf, np.zeros_like(x))  # the step left the cost's domain
        gradient = np.nan_to_num(self.loss.gradient(x, worst.points, worst.weights))
        point = _Point(x, worst.value, gradient)
        if point.value < self.best.value:
            self.best = point
        return point


def _first_step(objective: _Objective) -> float:
    """How far the entry of steepest slope should move."""
    x, _, gradient = objective.best
    direction = gradient / (np.abs(gradient).max() or 1.0)
    trials = [objective.loss.project(x - step * direction) for step in _TRIAL_STEPS]
    values = np.array([objective(trial).value for trial in trials])
    gains = values[0] - values
    if gains.max() <= 0:
        return _CAUTIOUS_STEP * (np.abs(x).max() or 1.0)
    return float(_TRIAL_STEPS[np.argmax(gains >= _MOST_OF_THE_GAIN * gains.max())])


def _weak_wolfe(objective: _Objective, start: _Point, direction: Array) -> _Point | None:
    """A step against `direction` that gains enough and eases the slope enough, if one is found."""
    slope = start.gradient @ direction
    if not slope > 0:
        return None
    low, high, size = 0.0, np.inf, 1.0
    for _ in range(_MOST_TRIALS):
        trial = objective(start.x - size * direction)
        if trial.value > start.value - _DECREASE * size * slope:
            high = size
        elif trial.gradient @ direction > _CURVATURE * slope:
            low = size
        else:
            return trial
        size = _EXPANSION * size if high == np.inf else (low + high) / 2
    return None


def _lbfgs(objective: _Objective, first_step: float) -> None:
    """Descend from the best point until the steps fail or gain next to nothing."""
    optimiser, point = _optimiser("lbfgs"), objective.best
    state, slow_steps = optimiser.init(point.x), 0
    for iteration in range(_MOST_LBFGS_STEPS):
        if clock.cuts_short():
            return
        update, state = optimiser.update(point.gradient, state, point.x)
        direction = np.asarray(update)
        if iteration == 0:
            direction = direction * first_step / (np.abs(direction).max() or 1.0)
        following = _weak_wolfe(objective, point, direction)
        if following is None:
            return
        is_slow = point.value - following.value < _SLOW * abs(point.value)
        slow_steps = slow_steps + 1 if is_slow else 0
        if slow_steps == _MOST_SLOW_STEPS:
            return
        point = following


def _round(objective: _Objective, rate: Array) -> Array:
    """Take some steps from the best point; returns the rate for the next round."""
    loss = objective.loss
    optimiser = _optimiser("momentum" if loss.projected else "adam")
    point = start = objective.best
    state, size = optimiser.init(start.x), np.linalg.norm(start.gradient) or 1.0
    for _ in range(_STEPS_PER_ROUND):
        direction, state = optimiser.update(point.gradient / size, state)
        point = objective(loss.project(point.x - rate * np.asarray(direction)))
    best = objective.best
    if best.value >= start.value:
        return _BACK_OFF * rate
    if loss.projected:
        steady = np.linalg.norm(best.x - point.x) < _ENDS_AT_BEST * np.linalg.norm(best.x - start.x)
        return rate * (_SPEED_UP if steady else _SLOW_DOWN)
    covered = np.abs(best.x - start.x) / (_STEPS_PER_ROUND * rate)
    return rate * np.select([covered > _STEADY, covered < _WAVERING], [_SPEED_UP, _SLOW_DOWN], 1.0)


def _on_a_line(objective: _Objective) -> bool:
    """Close in on a minimum of one variable, smooth or kinked. False if none was bracketed.

    `near` is the lowest point so far, and slopes down towards `far`, which is higher. So a minimum
    lies between them, and if the function is convex there it is within `|slope| * width` of `near`.
    """
    near = objective.best
    stride = _CAUTIOUS_STEP * (abs(near.x[0]) or 1.0)
    for _ in range(_MOST_TRIALS):
        far = objective(near.x - np.sign(near.gradient) * stride)
        if far.value >= near.value or far.gradient @ near.gradient < 0:
            break
        near, stride = far, _EXPANSION * stride
    else:
        return False
    for _ in range(_MOST_LINE_STEPS):
        if far.value < near.value:
            near, far = far, near
        slope, width = abs(near.gradient[0]), far.x - near.x
        if slope * abs(width[0]) <= _LINE_TOLERANCE * abs(near.value):
            return slope > 0  # a flat stretch need not be a minimum
        if clock.cuts_short():
            return False
        share = 0.5
        if far.gradient @ near.gradient < 0:
            share = np.clip(slope / (slope + abs(far.gradient[0])), _LEAST_SHARE, 1 - _LEAST_SHARE)
        trial = objective(near.x + share * width)
        if trial.value < near.value and trial.gradient @ near.gradient > 0:
            near = trial
        else:
            far = trial
    return False


def minimise(
    loss: Loss, worst_case: Oracle, x: Array, *, is_near: bool = False
) -> tuple[Array, float, bool]:
    """A local minimum from `x`, its value, and whether that had stopped falling.

    `is_near` says that `x` solved a similar problem.
    """
    with jax.enable_x64(True):
        objective = _Objective(loss, worst_case, x)
        initial = objective.best.value
        if is_near and len(x) == 1 and not loss.projected and _on_a_line(objective):
            return objective.best.x, objective.best.value, True
        step = _first_step(objective)
        if loss.projected:
            rate = np.full(len(x), _PROJECTED_RATE * step)
        else:
            _lbfgs(objective, step)
            rate = _CAUTIOUS_STEP * (np.abs(objective.best.x) + _SIZE_AT_ZERO * step)
        history = [objective.best.value]
        for _ in range(_MOST_ROUNDS):
            if clock.cuts_short():
                break
            rate = _round(objective, rate)
            x, value, _gradient = objective.best
            history.append(value)
            size = max(abs(value), _SHARE_OF_FALL * min(abs(initial), initial - value))
            if len(history) > _PATIENCE and history[-1 - _PATIENCE] - value <= _TOLERANCE * size:
                return x, value, True
    return objective.best.x, objective.best.value, False


def polish(loss: Loss, worst_case: Oracle, x: Array, scale: Array, unit: float) -> Array:
    """A better start for cutting planes, by SLSQP, where the worst case is nearly smooth."""
    if loss.feasible.other is not None:
        return x

    def objective(v: Array) -> tuple[float, Array]:
        clock.tick()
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
    found = None
    with suppress(SettingError), clock.dispensable():
        found = optimize.minimize(
            objective,
            np.zeros_like(x),
            jac=True,
            method="SLSQP",
            constraints=constraints,
            tol=_POLISH_TOLERANCE,
        )
    if found is None:
        return x
    moved = x + scale * found.x
    if (rows @ moved <= limits + _POLISH_SLACK).all() and np.allclose(
        fixed @ moved, at, atol=_POLISH_SLACK
    ):
        return loss.project(moved)
    return x
