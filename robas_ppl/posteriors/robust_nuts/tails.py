"""Judge each row by the predictive that the other rows give it.

For a row that the draws were fitted to, weighting each draw by one over the row's density takes the
row out again. The weights are truncated at `√S` times their mean (Ionides, 2008, "Truncated
importance sampling"), so that no row is judged by a single draw. A row that was left out of the fit
needs no weights.

Nor does a row whose own latent variables are drawn afresh. Its density is then an average over a
few of those, whose noise would put all the weight on one draw. The row is already parted from the
variables that follow it, which gives a cautious mixed predictive check.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from robas_ppl.core import kernels
from robas_ppl.core.data import Array
from robas_ppl.models.tracing.staging import map_rows, random_keys
from robas_ppl.posteriors.robust_nuts.density import Density, Position

# Simulations of each row under each draw: as many as this budget of values allows, within limits.
# With 200 draws, 40 put four simulations beyond the cut on each side.
_VALUES, _FEWEST_PASSES, _MOST_PASSES = 2e7, 10, 40
# Draws in one batch: up to this many, or this many values.
_CHUNK_DRAWS, _CHUNK_VALUES = 50, 2**17


@dataclass(frozen=True)
class Verdicts:
    """For each row, under its predictive without it.

    Attributes
    ----------
    tail
        The two-sided tail probability; of several columns, the least times their number.
    distance
        From the predictive's median, in its spreads. It orders the rows beyond all simulations.
    log_density
        Of the row.
    median
        `(rows, columns)`, unweighted.
    """

    tail: Array
    distance: Array
    log_density: Array
    median: Array


def judge(density: Density, positions: Position, kept: Array, rng: np.random.Generator) -> Verdicts:
    """From draws that were fitted to the `kept` rows."""
    y = density.model.graph.observed.reshape(len(kept), -1)
    draws = len(positions.continuous)
    passes = int(np.clip(_VALUES // (draws * y.size), _FEWEST_PASSES, _MOST_PASSES))
    chunk = int(np.clip(_CHUNK_VALUES // (density.mask(kept).size * y.shape[1]), 1, _CHUNK_DRAWS))
    at_most, at_least = np.zeros((2, draws, *y.shape))
    log_terms = np.full((draws, len(y)), -np.inf)
    for keys in random_keys(rng, passes, draws):
        terms, drawn = map_rows(density.rows, chunk, positions, keys)
        terms, drawn = terms[:, : len(y)], drawn[:, : len(y)]
        # A missing entry is in neither tail.
        at_most += ~(drawn > y) / passes
        at_least += ~(drawn < y) / passes
        # The passes differ in their terms where each row's own latent variables are drawn afresh.
        log_terms = np.logaddexp(
            log_terms, np.nan_to_num(terms, nan=-np.inf, neginf=-np.inf) - np.log(passes)
        )
    log_terms = np.maximum(log_terms, -(np.finfo(float).max ** 0.5))
    log_weights = np.where(kept & (not density.redraws_latents), -log_terms, 0.0)
    weights = np.minimum(softmax(log_weights, axis=0), draws**-0.5)
    weights = (weights / weights.sum(axis=0))[..., None]
    one_sided = np.minimum((weights * at_most).sum(axis=0), (weights * at_least).sum(axis=0))
    _, spreads = kernels.row_scales(np.nan_to_num(drawn.swapaxes(0, 1) * 1.0))
    median = np.quantile(drawn, 0.5, axis=0, method="nearest")
    return Verdicts(
        tail=np.minimum(2 * y.shape[1] * one_sided.min(axis=1), 1.0),
        distance=np.nan_to_num(np.abs(y - median) / spreads).max(axis=1),
        log_density=logsumexp(log_terms + log_weights, axis=0) - logsumexp(log_weights, axis=0),
        median=median,
    )
