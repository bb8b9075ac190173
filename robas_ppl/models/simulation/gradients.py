"""Choose a gradient estimator, and verify it where it could be silently wrong."""

import jax
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.kernels import spread
from robas_ppl.models import graph as base
from robas_ppl.models.simulation.block import Block, Layout
from robas_ppl.models.tracing.staging import Staged, may_jump, random_keys

_SAMPLES = 2**14


def choose(block: Block, constrain: Staged, theta: Array, layout: Layout) -> tuple[str, Staged]:
    """The first sound estimator, and the function that draws for it."""
    for estimator in block.estimators:
        everywhere = estimator == base.SCORE and block.estimators[0] != base.SCORE
        try:
            draw = block.scored(everywhere)
            # The score of a lone discrete outcome is exact, like a path with no jumps in it.
            if estimator == base.SCORE and block.graph.discrete and not block.latents:
                jax.eval_shape(
                    jax.grad(lambda v, f=draw: f(v, np.zeros(2, "u4"))[1].sum()), block.example
                )
                return estimator, draw
            if not may_jump(draw) or _sound(block, draw, constrain, theta, layout):
                return estimator, draw
        except (NotImplementedError, TypeError, ValueError):
            continue
    return base.DIFFERENCES, block.scored(None)


@jax.jit
def _along(
    draw: Staged, constrain: Staged, theta: jax.Array, direction: jax.Array, keys: jax.Array
) -> tuple[jax.Array, ...]:
    def simulate(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(draw, (None, 0))(constrain(theta), keys)

    (y, _), tangents = jax.jvp(simulate, (theta,), (direction,))
    # The bootstrap differentiates in reverse, where an untaken branch can still give NaN.
    reverse = jax.grad(lambda theta: sum(part.sum() for part in simulate(theta)))(theta)
    return y, *tangents, reverse


def _sound(block: Block, draw: Staged, constrain: Staged, theta: Array, layout: Layout) -> bool:
    """Whether, for each parameter, the estimator agrees with central differences."""
    rng = np.random.default_rng(0)
    keys = random_keys(rng, max(2, _SAMPLES // int(np.prod(block.shape))))

    def run(at: Array, direction: Array) -> list[Array]:
        return [np.asarray(part) for part in _along(draw, constrain, at, direction, keys)]

    for entries in layout.slices.values():
        direction = np.zeros_like(theta)
        direction[entries] = rng.uniform(0.5, 1, direction[entries].shape)
        y, slope, score, reverse = run(theta, direction)
        if not all(np.isfinite(part).all() for part in (slope, score, reverse)):
            return False
        flat = y.reshape(-1, y.shape[-1])
        centre, scale, step = np.median(flat, axis=0), 2 * spread(flat), 0.1
        for attempt in range(6):
            ends = [run(theta + side * step * direction, direction)[0] for side in (1, -1)]
            ends = [np.tanh((end - centre) / scale) for end in ends]
            moved = np.abs(np.sort(ends[0], axis=None) - np.sort(ends[1], axis=None)).mean()
            if not moved > 0.15 and (moved > 0.03 or step >= 0.1 or attempt == 5):
                break
            step *= 0.07 / moved if moved > 0 else 0.1
        at = np.tanh((y - centre) / scale)
        for power in (1, 2):
            claimed = power * at ** (power - 1) * (1 - at**2) * slope / scale
            claimed += (at**power - (at**power).mean()) * score[..., None]
            measured = (ends[0] ** power - ends[1] ** power) / (2 * step)
            error = (measured - claimed).mean(axis=-1).ravel()
            allowed = 5 * error.std() / np.sqrt(len(error)) + 0.05 * np.abs(claimed.mean())
            if abs(error.mean()) > allowed + 0.01 * moved / step:
                return False
    return True
