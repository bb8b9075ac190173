"""Simulated copies of the data: ArviZ's `posterior_predictive`."""

import numpy as np

from robas_ppl.core.data import evenly
from robas_ppl.core.draws import Draws
from robas_ppl.core.predictive import Replicates
from robas_ppl.core.streams import Stream
from robas_ppl.predictive.base import Predictor

# Beyond this many values the draws are thinned, though never to fewer than make a plot.
_MOST_VALUES, _FEWEST_DRAWS = 1_000_000, 8


def replicate(predictor: Predictor, draws: Draws, shape: tuple[int, ...], seed: int) -> Replicates:
    """Copies of data of this shape, from a predictor at the training rows."""
    most = max(_FEWEST_DRAWS, _MOST_VALUES // int(np.prod(shape)))
    return for_each_draw(predictor, draws, shape, most, seed)


def for_each_draw(
    predictor: Predictor, draws: Draws, shape: tuple[int, ...], most: int, seed: int
) -> Replicates:
    """Outcomes that fill `shape`, under each of at most `most` draws."""
    # A draw that failed in one chain is left out of them all, so that the array has no holes.
    chains = np.arange(len(draws.usable))
    if not draws.usable.all(axis=0).any():
        chains = draws.usable.sum(axis=1).argmax()[None]
    kept = np.flatnonzero(draws.usable[chains].all(axis=0))
    kept = kept[evenly(len(kept), int(np.clip(most // len(chains), 1, len(kept))))]
    parameters = draws.at(np.repeat(chains, len(kept)), np.tile(kept, len(chains)))
    replicates = int(np.prod(shape)) // (predictor.cases.size * predictor.columns.size)
    made = predictor.simulate(parameters, replicates, Stream.REPLICATES.generator(seed))
    values = made.outcomes.reshape(len(chains), len(kept), *shape)
    return Replicates(values.astype(int) if predictor.discrete else values, chains, kept)
