"""Convex functions of one variable, each minimised with a certificate from two tangents."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import Solution, WorstCase

# Strides that look for a bracket, in scales of the decision. A hint is likely to be near.
_STRIDES = 4.0 ** np.arange(0.5, 9)
_STRIDES_FROM_HINT = 4.0 ** np.arange(-2, 7)
# Secants are quick while the kinks look like a curve; the tangents meet on the last kink.
_SECANT_STEPS = 4
# If the relative gap is not within the tolerance by then, the general solver takes over.
_MOST_STEPS, _TOLERANCE = 60, 1e-10

# From the numbers of some functions and a point for each, to their values and slopes there.
Tangents: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


class Line(NamedTuple):
    """Where one function's search starts, its bounds, and the strides that it takes from there."""

    start: float
    lower: float
    upper: float
    strides: Array


def line_of(loss: Loss, points: Array, hint: Array | None) -> Line | None:
    """None if the loss has more variables or constraints. `hint` solves a similar problem."""
    feasible = loss.feasible
    if loss.size > 1 or loss.pieces is None or len(feasible.rows) or feasible.other:
        return None
    start, scale = loss.start(points)
    strides = scale[0] * (_STRIDES if hint is None else _STRIDES_FROM_HINT)
    return Line((start if hint is None else hint)[0], feasible.lower[0], feasible.upper[0], strides)


def minimise(loss: Loss, worst_case: Callable[[Array], WorstCase], line: Line) -> Solution | None:
    """None if no minimum was bracketed."""
    seen: dict[float, WorstCase] = {}

    def tangents(_: Array, x: Array) -> tuple[Array, Array]:
        seen[x[0]] = worst = worst_case(x)
        return np.array([worst.attained]), loss.gradient(x, worst.points, worst.weights)

    x, bound = minimise_each(tangents, [line])
    return None if np.isnan(x[0]) else Solution(x, seen[x[0]], bound[0])


def minimise_each(tangents: Tangents, lines: list[Line]) -> tuple[Array, Array]:
    """Each function's minimiser and a lower bound on its value; NaN where none was bracketed.

    Arrays of tangents are `(3, function)`: the point, the value and the slope.
    """
    start, lower, upper, strides = map(np.array, zip(*lines, strict=True))

    def at(chosen: Array, x: Array) -> Array:
        inside = np.clip(x, lower[chosen], upper[chosen]) + 0.0  # no negative zero
        return np.array([inside, *tangents(chosen, inside)])

    running = np.arange(len(lines))
    far = at(running, start)
    near = far.copy()
    for stride in strides.T:
        near[:, running] = far[:, running]
        x, _, slope = near[:, running]
        far[:, running] = at(running, x - np.sign(slope) * stride[running])
        if not len(running := np.flatnonzero((near[0] != far[0]) & (near[2] * far[2] > 0))):
            break
    # A flat tangent, or a slope that points out of the bounds.
    ends = (near[0] == far[0]) | (far[2] == 0)
    found, bounds = np.where(ends, far[:2], np.nan)

    running = np.flatnonzero(~ends & (near[2] * far[2] < 0))
    low, high = np.where(near[0] < far[0], (near, far), (far, near))[..., running]
    for step in range(_MOST_STEPS):
        best, width = np.where(low[1] <= high[1], low, high), high[0] - low[0]
        # The function lies above both tangents, so nowhere below their meeting point. There,
        # `low.value + low.slope * meet = high.value + high.slope * (meet - width)`.
        meet = (low[1] - high[1] + high[2] * width) / (high[2] - low[2])
        bound = low[1] + low[2] * meet
        done = best[1] - bound <= _TOLERANCE * np.abs(best[1])
        found[running[done]], bounds[running[done]] = best[0, done], bound[done]
        if done.all():
            break
        secant = width * low[2] / (low[2] - high[2])
        following = low[0] + (secant if step < _SECANT_STEPS else meet)
        running, low, high = running[~done], low[:, ~done], high[:, ~done]
        trial = at(running, following[~done])
        low, high = np.where(trial[2] < 0, (trial, high), (low, trial))
    return found, bounds
