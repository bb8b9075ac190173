"""Choose a gradient estimator, and verify it where it could be silently wrong.

JAX differentiates through a rounding or a branch without complaint, and misses the jump. So where a
simulation may jump, the estimator is tested. For a function `f` of the outcome `Y`, with the score
`s` of whatever has no pathwise gradient, it claims that

    ∇ E f(Y) = E[f'(Y) ∇Y + (f(Y) - E f) s].

Central differences under common noise measure the left side, and do see the jumps.
"""

from typing import NamedTuple

import jax
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.kernels import spread
from robas_ppl.models.graph import DIFFERENCES, SCORE
from robas_ppl.models.simulation.block import KEY, Block, Layout
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.staging import Staged, may_jump, random_keys

# Outcomes per test, which give a mean a standard error below 1% of their deviation.
_SAMPLES = 2**14
# A difference should move the squashed outcomes enough to show a jump, and too little to bend. Its
# step is rescaled towards the aim a few times, but is never sought above the first.
_LEAST_SHIFT, _AIMED_SHIFT, _MOST_SHIFT = 0.03, 0.07, 0.15
_FIRST_STEP, _ATTEMPTS, _BLIND_FACTOR = 0.1, 6, 0.1
# The two sides may differ by this many standard errors, and for the bias of a finite step, by these
# shares of the claimed slope and of the speed at which the outcomes move.
_STANDARD_ERRORS, _SLOPE_TOLERANCE, _SPEED_TOLERANCE = 5, 0.05, 0.01


class _Derivatives(NamedTuple):
    """Outcomes, with their slopes and scores in one direction, and a gradient taken in reverse."""

    y: Array
    slope: Array
    score: Array
    reverse: Array


def choose(block: Block, constrain: Staged, theta: Array, layout: Layout) -> tuple[str, Staged]:
    """The first sound estimator, and the function that draws for it."""
    for estimator in block.estimators:
        # As a second choice, the score function must also cover the sites whose paths failed.
        score_every_site = estimator == SCORE and block.estimators[0] != SCORE
        try:
            draw = block.scored(score_every_site)
            # The score of a lone discrete outcome is exact, like a path with no jumps in it.
            if estimator == SCORE and block.graph.discrete and not block.latents:
                _require_score(draw, block.example)
                return estimator, draw
            if not may_jump(draw) or _sound(block, draw, constrain, theta, layout):
                return estimator, draw
        except (NotImplementedError, TypeError, ValueError):
            continue  # JAX cannot differentiate this draw
    return DIFFERENCES, block.scored(None)


def _require_score(draw: Staged, values: Array) -> None:
    """Trace the gradient of the log probability, which raises if there is none."""
    jax.eval_shape(jax.grad(lambda at: draw(at, KEY)[1].sum()), values)


@compiled()
def _along(
    draw: Staged, constrain: Staged, theta: jax.Array, direction: jax.Array, keys: jax.Array
) -> tuple[jax.Array, ...]:
    """The fields of `_Derivatives`."""

    def simulate(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(draw, (None, 0))(constrain(theta), keys)

    (y, _), (slope, score) = jax.jvp(simulate, (theta,), (direction,))
    # The bootstrap differentiates in reverse, where an untaken branch can still give NaN.
    reverse = jax.grad(lambda theta: sum(part.sum() for part in simulate(theta)))(theta)
    return y, slope, score, reverse


def _sound(block: Block, draw: Staged, constrain: Staged, theta: Array, layout: Layout) -> bool:
    """Whether the estimator agrees with central differences, in one direction for each site."""
    rng = np.random.default_rng(0)
    keys = random_keys(rng, max(2, _SAMPLES // int(np.prod(block.shape))))
    for entries in layout.slices.values():
        direction = np.zeros_like(theta)
        # Uneven, so that the entries' effects do not cancel.
        direction[entries] = rng.uniform(0.5, 1, direction[entries].shape)
        if not _sound_along(draw, constrain, theta, direction, keys):
            return False
    return True


def _sound_along(
    draw: Staged, constrain: Staged, theta: Array, direction: Array, keys: Array
) -> bool:
    """`f` is a squashed outcome, then its square. They show location and scale under any tail."""

    def moved_by(step: float) -> _Derivatives:
        made = _along(draw, constrain, theta + step * direction, direction, keys)
        return _Derivatives(*map(np.asarray, made))

    here = moved_by(0.0)
    if not all(np.isfinite(part).all() for part in (here.slope, here.score, here.reverse)):
        return False
    outcomes = here.y.reshape(-1, here.y.shape[-1])
    centre, scale = np.median(outcomes, axis=0), 2 * spread(outcomes)

    def squash(y: Array) -> Array:
        return np.tanh((y - centre) / scale)

    step = _FIRST_STEP
    for attempt in range(1, _ATTEMPTS + 1):
        above, below = squash(moved_by(step).y), squash(moved_by(-step).y)
        shift = np.abs(np.sort(above, axis=None) - np.sort(below, axis=None)).mean()
        long_enough = shift > _LEAST_SHIFT or step >= _FIRST_STEP
        if attempt == _ATTEMPTS or (long_enough and not shift > _MOST_SHIFT):
            break
        step *= _AIMED_SHIFT / shift if shift > 0 else _BLIND_FACTOR

    squashed = squash(here.y)
    for power in (1, 2):
        f = squashed**power
        claimed = power * squashed ** (power - 1) * (1 - squashed**2) * here.slope / scale
        claimed += (f - f.mean()) * here.score[..., None]
        measured = (above**power - below**power) / (2 * step)
        errors = (measured - claimed).mean(axis=-1).ravel()
        allowed = _STANDARD_ERRORS * errors.std() / np.sqrt(len(errors))
        allowed += _SLOPE_TOLERANCE * np.abs(claimed.mean()) + _SPEED_TOLERANCE * shift / step
        if abs(errors.mean()) > allowed:
            return False
    return True
