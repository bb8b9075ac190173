"""A convex function of one variable, minimised with a certificate from two tangents."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import Solution, WorstCase

# Strides that look for a bracket, in scales of the decision. A hint is likely to be near.
_STRIDES = 4.0 ** np.arange(0.5, 7)
_STRIDES_FROM_HINT = 4.0 ** np.arange(-2, 7)
# Secants are quick while the kinks look like a curve; the tangents meet on the last kink.
_SECANT_STEPS = 4
# If the relative gap is not within the tolerance by then, the general solver takes over.
_MOST_STEPS, _TOLERANCE = 60, 1e-10


class _Tangent(NamedTuple):
    x: float
    value: float
    slope: float
    worst: WorstCase


def minimise(
    loss: Loss, worst_case: Callable[[Array], WorstCase], points: Array, hint: Array | None
) -> Solution | None:
    """None if the loss has more variables or constraints, or if no minimum was bracketed.

    `hint` is the solution of a similar problem.
    """
    feasible = loss.feasible
    if loss.size > 1 or loss.pieces is None or len(feasible.rows) or feasible.other:
        return None

    def at(x: float) -> _Tangent:
        inside = feasible.clean(np.array([x]))
        worst = worst_case(inside)
        slope = loss.gradient(inside, worst.points, worst.weights)[0]
        return _Tangent(inside[0], worst.attained, slope, worst)

    start, scale = loss.start(points)
    near = far = at((start if hint is None else hint)[0])
    for stride in scale[0] * (_STRIDES if hint is None else _STRIDES_FROM_HINT):
        near, far = far, at(far.x - np.sign(near.slope) * stride)
        if near.x == far.x or near.slope * far.slope <= 0:
            break
    if near.x == far.x or far.slope == 0:
        # A flat tangent, or a slope that points out of the bounds.
        return Solution(np.array([far.x]), far.worst, far.value)
    if not near.slope * far.slope < 0:
        return None
    low, high = sorted([near, far], key=lambda tangent: tangent.x)
    for step in range(_MOST_STEPS):
        best, width = min(low, high, key=lambda tangent: tangent.value), high.x - low.x
        # The function lies above both tangents, so nowhere below their meeting point. There,
        # `low.value + low.slope * meet = high.value + high.slope * (meet - width)`.
        meet = (low.value - high.value + high.slope * width) / (high.slope - low.slope)
        bound = low.value + low.slope * meet
        if best.value - bound <= _TOLERANCE * abs(best.value):
            return Solution(np.array([best.x]), best.worst, bound)
        secant = width * low.slope / (low.slope - high.slope)
        trial = at(low.x + (secant if step < _SECANT_STEPS else meet))
        low, high = (trial, high) if trial.slope < 0 else (low, trial)
    return None
