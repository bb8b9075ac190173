"""The worst case in a KL ball at fixed costs, by exponential tilting.

Around weights `p`, the worst case is the least over temperatures `t > 0` of

    t * radius + t * log(p @ exp(costs / t))

and the worst weights are proportional to `p * exp(costs / t)`. Any `t` gives an upper bound, and
the best is the one at which those weights lie at the radius. Their divergence from `p` rises with
the rate `1 / t`, so a bracketed Newton search finds it. If the ball is large enough to put all the
mass on the highest costs, `t` is zero.
"""

from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array

# Costs within this share of their range of the highest are tied with it, but for rounding.
_TIE = 1e-13
# The bracket on the log of the rate, for costs of range one. Beyond it, a float cannot tell the
# weights from `p`, or from their limit. A hint is kept well inside.
_LOG_RATE_LIMIT, _HINT_LIMIT = 40.0, 20
# Keeps the first rate finite where nearly all the mass has one cost.
_LEAST_VARIANCE = 1e-6
# The divergence must meet the radius to this share, or to the rounding of its own two terms.
_TOLERANCE, _ROUNDING = 1e-10, 1e-15
# Bisection alone exhausts a float's digits in about sixty.
_MOST_STEPS = 100


class Tilted(NamedTuple):
    """For each row of costs: the worst weights, the worst case, and the temperature."""

    weights: Array
    values: Array
    temperatures: Array


def tilt(costs: Array, shares: Array, radius: Array | float, hint: Array) -> Tilted:
    """The worst case of each row of `costs`, within its `radius` of that row of `shares`.

    The search starts from the temperatures in `hint`, if they are positive.
    """
    highest, radius = costs.max(axis=1), np.broadcast_to(radius, len(costs))
    unit = np.ptp(costs, axis=1)
    unit[unit == 0] = 1.0
    # From -1 to 0, so that no exponential overflows.
    scaled = (costs - highest[:, None]) / unit[:, None]

    # All the mass on the highest costs, which is the answer unless it lies beyond the radius.
    weights = np.where(scaled > -_TIE, shares, 0.0)
    rows = np.flatnonzero(-np.log(weights.sum(axis=1)) > radius)
    weights /= weights.sum(axis=1, keepdims=True)
    values, temperatures = highest.copy(), np.zeros(len(highest))
    if len(rows) == 0:
        return Tilted(weights, values, temperatures)

    scaled, shares, radius = scaled[rows], shares[rows], radius[rows]
    if hint[rows].all():
        log_rate = np.clip(np.log(unit[rows] / hint[rows]), -_HINT_LIMIT, _HINT_LIMIT)
    else:
        # For a small radius the divergence is half the variance of `costs / t`.
        variance = (shares * scaled**2).sum(axis=1) - (shares * scaled).sum(axis=1) ** 2
        log_rate = 0.5 * np.log(2 * radius / np.maximum(variance, _LEAST_VARIANCE))
    weights[rows], rate, normaliser = _meet_radius(scaled, shares, radius, log_rate)
    temperatures[rows] = unit[rows] / rate
    values[rows] += temperatures[rows] * (radius + np.log(normaliser))
    return Tilted(weights, values, temperatures)


def _meet_radius(
    costs: Array, shares: Array, radius: Array, log_rate: Array
) -> tuple[Array, Array, Array]:
    """The tilted weights at the radius, their rate, and what they were divided by to sum to one."""
    low, high = np.full(len(costs), -_LOG_RATE_LIMIT), np.full(len(costs), _LOG_RATE_LIMIT)
    # A Newton step that is not finite fails the bracket's test, and gives way to bisection.
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            rate = np.exp(log_rate)
            weights = shares * np.exp(rate[:, None] * costs)
            normaliser = weights.sum(axis=1)
            weights /= normaliser[:, None]
            mean = np.einsum("gm,gm->g", weights, costs)
            divergence = rate * mean - np.log(normaliser)
            tolerance = _TOLERANCE * radius + _ROUNDING * (1 + np.abs(rate * mean))
            done = np.abs(divergence - radius) <= tolerance
            if done.all():
                break
            low, high = np.where(divergence < radius, (log_rate, high), (low, log_rate))
            # Newton's step on the log of the divergence, whose slope in the log of the rate is
            # `rate^2 * variance / divergence`.
            variance = np.einsum("gm,gm->g", weights, (costs - mean[:, None]) ** 2)
            newton = log_rate + np.log(radius / divergence) * divergence / (rate**2 * variance)
            following = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
            log_rate = np.where(done, log_rate, following)
    return weights, rate, normaliser
