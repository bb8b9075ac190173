"""Move a start to the optimum of its draws' mean objective, and measure the metric there.

The search uses few simulations, and can stop anywhere along a shallow, curved valley. Draws that
began there would step by a metric that does not hold where they belong.
"""

from dataclasses import replace

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.posteriors.npl_mmd.batch import Batch
from robas_ppl.posteriors.npl_mmd.bootstrap import LONGEST_STEP, NOISE_MARGIN, Mode, squared_spread
from robas_ppl.posteriors.npl_mmd.search import Search, Start, measure

# A step costs as much as one of the bootstrap's, or several, so the polish gives up early.
_MOST_STEPS, _MOST_FAILURES = 20, 3
# Shares of the MMD² between two draws: a step too short to matter, and a gain that is a failure.
_NEGLIGIBLE_STEP, _LEAST_GAIN = 0.004, 1e-3
# Sets of shared simulations from which the noise of a step is judged.
_REPLICATES = 3
# The line search's dampings and step lengths, from the full Gauss-Newton step to a timid one.
_TRIALS = ((0, 1), (0, 0.3), (0.03, 0.5), (0.5, 0.3), (0.5, 0.05))


def polish(
    start: Start, members: Array, search: Search, batch: Batch, rng: np.random.Generator
) -> Mode:
    """`members` marks the draws that begin at `start`."""
    spread = squared_spread(search.simulator)
    mode, failures = Mode(start, measure(search, start, rng)), 0
    for _ in range(_MOST_STEPS):
        keys = batch.keys(rng)
        loss, gradients = _mean_loss(batch, members, mode.start.theta, keys)
        if _at_optimum(mode, _independent(batch, members, mode, gradients, rng), spread):
            break
        for damping, length in _TRIALS:
            theta = mode.start.theta + _step(mode, gradients.mean(axis=0), damping, length)
            gain = loss - _mean_loss(batch, members, theta, keys)[0]
            if gain > 0:
                moved = replace(mode.start, theta=theta)
                mode = Mode(moved, measure(search, moved, rng))
                break
        if not gain > _LEAST_GAIN * spread:
            failures += 1
        if failures == _MOST_FAILURES:
            break
    # An entry with no effect on the model goes back to its prior's centre.
    theta = np.where(mode.metric.used, mode.start.theta, search.simulator.start)
    return Mode(replace(mode.start, theta=theta), mode.metric)


def _mean_loss(batch: Batch, members: Array, theta: Array, keys: Array) -> tuple[float, Array]:
    """The members' mean objective, and their gradients. It is infinite if half of them fail."""
    losses, gradients = batch.gradients_at(theta, keys)
    kept = members & np.isfinite(losses + gradients.sum(axis=1))
    if kept.sum() <= members.sum() / 2:
        return np.inf, np.zeros((1, len(theta)))
    return losses[kept].mean(), gradients[kept]


def _independent(
    batch: Batch, members: Array, mode: Mode, gradients: Array, rng: np.random.Generator
) -> Array:
    """Estimates of the mean gradient whose scatter shows its noise.

    Draws that share their simulations all err alike, and the polish would chase that error.
    """
    if not batch.shares_noise:
        return gradients
    more = [
        _mean_loss(batch, members, mode.start.theta, batch.keys(rng))[1]
        for _ in range(_REPLICATES - 1)
    ]
    return np.array([each.mean(axis=0) for each in (gradients, *more)])


def _at_optimum(mode: Mode, gradients: Array, spread: float) -> bool:
    """Whether the members' mean step is negligible, or within its own standard error."""
    steps = mode.metric.whiten(mode.metric.step(gradients))
    noise = steps.var(axis=0).sum() / len(steps)
    return bool((steps.mean(axis=0) ** 2).sum() < _NEGLIGIBLE_STEP * spread + NOISE_MARGIN * noise)


def _step(mode: Mode, gradient: Array, damping: float, length: float) -> Array:
    step = length * np.clip(mode.metric.step(gradient, damping), -mode.start.caps, mode.start.caps)
    return step / max(1.0, float(np.linalg.norm(mode.metric.whiten(step))) / LONGEST_STEP)
