"""Starts for a fit by quadrature, from rough maximum likelihood on parts of the data.

The MMD is flat far from the data, but the log likelihood is not, and it needs no simulation to be
compiled. The search moves one entry at a time, by a stride that it adapts, and so has no units.
That is good enough for a few parameters, since the MMD's own steps follow.
"""

import numpy as np

from robas_ppl.core.data import Array, evenly
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd import start
from robas_ppl.posteriors.npl_mmd.density import log_densities

# A location, a scale and a shape. With more, one entry at a time can stall in a valley.
MOST_PARAMETERS = 3
# The data are stood for by this many quantiles, in this many parts. A cluster needs about a quarter
# of the rows to be some draws' best fit, and so fills most of a part.
QUANTILES, PARTS = 32, 4
# The multiples of its stride that an entry tries.
_MULTIPLES = 4.0 ** np.arange(-2, 3)
# A gain in the mean log density below this is not worth a step. A bent entry must also gain this
# much for each unit that it moves, which keeps it off the flat ends of its transform.
_LEAST_GAIN = 0.02
# Far along a transform a density can be rounding error, and look better than any true one.
_LONGEST_BENT_MOVE = 2.0
# A location and a scale take turns, and close in by a factor of ten in about four steps.
_MOST_STEPS = 100


def quantiles(rows: Array) -> Array:
    """Of equally weighted rows, in order."""
    return np.sort(rows)[evenly(len(rows), QUANTILES)]


def starts(
    simulator: Simulator, bent: Array, rows: Array, rng: np.random.Generator
) -> Array | None:
    """Fits to the typical rows, to them all, and to each part. None if no guess can begin one."""
    points = quantiles(rows)
    typical = start.are_typical(points[:, None])
    parts = np.arange(QUANTILES) * PARTS // QUANTILES == np.arange(PARTS)[:, None]
    guesses = start.first_guesses(simulator, rng)
    means, _ = _means(simulator, guesses[None], points, typical[None])
    if not np.isfinite(means).any():
        return None
    main = _climb(simulator, bent, guesses[means[0].argmax()][None], points, typical[None])
    others = np.vstack([np.ones(QUANTILES, bool), parts])
    return np.vstack([main, _climb(simulator, bent, main.repeat(len(others), 0), points, others)])


def _means(simulator: Simulator, thetas: Array, points: Array, used: Array) -> tuple[Array, Array]:
    """The mean log density of each start's points at each of its `thetas`, and its gradient."""
    logs, scores = log_densities(simulator, thetas.reshape(-1, thetas.shape[2]), points)
    both = np.concatenate([logs[..., None], scores], axis=2)
    both = both.reshape(*thetas.shape[:2], *both.shape[1:])
    with np.errstate(all="ignore"):
        means = both.mean(axis=2, where=used[:, None, :, None])
    return np.where(np.isfinite(means).all(axis=2), means[..., 0], -np.inf), means[..., 1:]


def _climb(simulator: Simulator, bent: Array, thetas: Array, points: Array, used: Array) -> Array:
    """Each start takes the best of its moves uphill in one entry, until none gains enough."""
    thetas, size = thetas.copy(), len(bent)
    heights, slopes = (each[:, 0] for each in _means(simulator, thetas[:, None], points, used))
    strides, moving = np.ones_like(thetas), np.flatnonzero(np.isfinite(heights))
    longest = np.where(bent, _LONGEST_BENT_MOVE, np.inf)[:, None]
    for _ in range(_MOST_STEPS):
        if not len(moving):
            break
        # The axes are the start, the entry that moves, and the multiple.
        moves = (np.sign(slopes[moving]) * strides[moving])[..., None] * _MULTIPLES
        moves = np.clip(moves, -longest, longest)
        trials = thetas[moving, None, None] + moves[..., None] * np.eye(size)[:, None]
        trials = trials.reshape(len(moving), -1, size)
        reached, new_slopes = _means(simulator, trials, points, used[moving])
        gains = (reached - heights[moving, None]).reshape(moves.shape)
        gains -= _LEAST_GAIN * np.abs(moves) * bent[:, None]

        multiple, gained = gains.argmax(axis=2), gains.max(axis=2) > 0
        too_short = gained & (multiple == len(_MULTIPLES) - 1)
        too_long = ~gained & (np.abs(slopes[moving] * moves[..., 0]) > _LEAST_GAIN)
        strides[moving] *= np.select([gained, too_long], [_MULTIPLES[multiple], _MULTIPLES[0]], 1)

        best, gain = gains.reshape(len(moving), -1).argmax(axis=1), gains.max(axis=(1, 2))
        picked, moved = (np.flatnonzero(gain > 0), best[gain > 0]), moving[gain > 0]
        thetas[moved], heights[moved] = trials[picked], reached[picked]
        slopes[moved] = new_slopes[picked]
        moving = moving[(gain > _LEAST_GAIN) | (too_short | too_long).any(axis=1)]
    return thetas
