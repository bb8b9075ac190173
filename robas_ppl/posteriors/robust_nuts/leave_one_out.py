"""Score each row by the predictive that the other rows give it.

For a row that the draws were fitted to, weighting each draw by one over the row's density takes the
row out again. The weights are Pareto smoothed, as in `arviz.loo`. A row that was left out of the
fit needs no weights.

Nor does a row whose own latent variables are drawn afresh. It is already parted from the variables
that follow it, which gives a cautious mixed predictive check.
"""

from contextlib import suppress

import numpy as np
from scipy.special import softmax

from robas_ppl.core.data import Array
from robas_ppl.models.tracing.staging import map_rows, random_keys
from robas_ppl.posteriors.density import Density, Position

# Simulations of each row under each draw: as many as this budget of values allows, up to a limit.
_VALUES, _MOST_PASSES = 10_000_000, 20
# Draws in one batch: up to this many, or this many values.
_CHUNK_DRAWS, _CHUNK_VALUES = 50, 2**17
# Weights whose logs vary by less than this change no score that matters.
_EVEN = 0.25


def simulations(
    density: Density, positions: Position, kept: Array, rng: np.random.Generator
) -> Array:
    """Of each row without it, `(row, m, column)`, from draws that were fitted to the `kept`."""
    (rows, columns), draws = density.model.y.shape, len(positions.continuous)
    passes = int(np.clip(_VALUES // (draws * rows * columns), 1, _MOST_PASSES))
    chunk = int(np.clip(_CHUNK_VALUES // (density.mask(kept).size * columns), 1, _CHUNK_DRAWS))
    runs = [map_rows(density.rows, chunk, positions, k) for k in random_keys(rng, passes, draws)]
    drawn = np.nan_to_num(np.stack([each[:, :rows] for _, each in runs]) * 1.0)
    terms = np.clip(np.nan_to_num(runs[0][0][:, :rows], nan=-np.inf), -1e100, 1e100)
    if not density.redraws_latents:
        levels = (np.arange(draws) + 0.5) / draws
        for row in np.flatnonzero(kept & (terms.std(axis=0) > _EVEN)):
            picks = np.searchsorted(weights_without(terms[:, row]).cumsum()[:-1], levels)
            drawn[:, :, row] = drawn[:, picks, row]
    return drawn.reshape(-1, rows, columns).swapaxes(0, 1)


def weights_without(log_likelihood: Array) -> Array:
    """For draws at which one row has this log likelihood."""
    from arviz_stats.base import array_stats  # here, since it imports Matplotlib

    log_weights = -log_likelihood
    # ArviZ refuses to smooth a tail whose weights are all equal, and they need no smoothing.
    with suppress(ValueError), np.errstate(all="ignore"):
        smoothed, _ = array_stats.psislw(log_likelihood)
        log_weights = smoothed if not np.isnan(smoothed).any() else log_weights
    return softmax(log_weights)
