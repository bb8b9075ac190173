"""From pairs of parameters and simulated datasets, the parameters given the real dataset.

1. A dataset is reduced to the mean embedding of its rows (`core/embedding.py`). Most of the MMD
   between two datasets is noise, so it is measured only along the directions in which the
   parameters move the embedding. Those are found by regression (Fearnhead and Prangle, 2012,
   "Constructing summary statistics for approximate Bayesian computation").
2. The datasets nearest to the real one are kept.
3. Each one's parameters are moved by what its remaining difference predicts (Beaumont, Zhang and
   Balding, 2002, "Approximate Bayesian computation in population genetics").

Each half of the simulations is judged along the other's directions. Along its own, it would seem
to know its parameters better than a new dataset does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robas_ppl.calibration.scored_rows import standardised
from robas_ppl.core.data import Array, thin
from robas_ppl.core.embedding import Embedding, with_ridge

# This share of the datasets is kept, but this many for each term of the regression on them.
_NEAREST, _FOR_EACH_TERM = 0.25, 10
# The scores of a kind of row rest on this many of its simulations.
_POOL = 4000
# A direction with less than this share of the strongest one's size is left out of a regression.
_WEAKEST = 1e-3


class Nearest(NamedTuple):
    """The positions of the datasets that were kept, and their moved parameters."""

    places: Array
    points: Array


def nearest(points: Array, made: Array, data: Array, kinds: Sequence[Array]) -> Nearest:
    """`made` is `(simulation, row, column)`. `kinds` lists the rows that count, by distribution."""
    targets = standardised(points)
    # With the squares, a parameter whose sign the data cannot tell is still narrowed.
    targets = np.hstack([targets, standardised(targets**2)])
    halves = np.array_split(np.arange(len(points)), 2)
    summaries = np.zeros((2, len(points) + 1, targets.shape[1]))
    for rows in kinds:
        own = np.concatenate([made[:, rows], data[None, rows]])
        features = Embedding(thin(own[:-1].reshape(-1, own.shape[2]), _POOL)).summed(own)
        for summary, other in zip(summaries, halves[::-1], strict=True):
            summary += features @ _directions(targets[other], features[other], len(rows))
    parts = [
        _moved(half, points[half], targets[half], summary[half] - summary[-1])
        for half, summary in zip(halves, summaries, strict=True)
    ]
    return Nearest(*map(np.concatenate, zip(*parts, strict=True)))


def _directions(targets: Array, features: Array, rows: int) -> Array:
    """`W⁻¹ B`, where the features have slopes `B` in the targets and noise `W`.

    If the features were Gaussian, their product with that would be sufficient.
    """
    slopes, residuals = _regressed(features, targets)
    return np.linalg.solve(with_ridge(np.cov(residuals.T), rows), slopes.T)


def _moved(places: Array, points: Array, targets: Array, differences: Array) -> Nearest:
    # In units of the targets, so that a direction which predicts nothing counts for nothing.
    differences = differences @ _regressed(targets, differences)[0]
    distances, terms = np.linalg.norm(differences, axis=1), differences.shape[1] + 1
    count = min(max(int(_NEAREST * len(points)), _FOR_EACH_TERM * terms), len(points))
    # Datasets that tie, as counts do, are all kept.
    kept = np.flatnonzero(distances <= np.sort(distances)[count - 1])
    slopes, residuals = _regressed(points[kept], differences[kept])
    centre = points[kept].mean(axis=0) - differences[kept].mean(axis=0) @ slopes
    residuals *= np.sqrt(len(kept) / max(len(kept) - terms, 1))
    return Nearest(places[kept], centre + residuals)


def _regressed(y: Array, x: Array) -> tuple[Array, Array]:
    """The slopes and the residuals, with an intercept."""
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    slopes = np.linalg.lstsq(x, y, _WEAKEST)[0]
    return slopes, y - x @ slopes
