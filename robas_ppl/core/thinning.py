"""Choose the scenarios from a larger pool of simulations, so that they have the pool's noise."""

import numpy as np

from robas_ppl.core.data import Array, evenly


def thinned(pool: Array, size: int) -> Array:
    """`size` of the samples `(..., sample, column)`. Of one column, evenly spaced quantiles."""
    if pool.shape[-1] == 1:
        return np.sort(pool, axis=-2)[..., evenly(pool.shape[-2], size), :]
    halvings = int(np.log2(pool.shape[-2] // size))
    pool = pool[..., evenly(pool.shape[-2], size * 2**halvings), :]
    if halvings:
        # Pairs are then of neighbours, and a repeated outcome keeps its share exactly.
        along = _standardised(pool) @ np.sqrt(np.arange(pool.shape[-1]) + pool.shape[-1])
        pool = np.take_along_axis(pool, along.argsort(axis=-1)[..., None], axis=-2)
    for _ in range(halvings):
        pool = _halved(pool)
    return pool


def weighted(pool: Array, size: int) -> tuple[Array, Array]:
    """At most `size` of the samples `(sample, column)`, and their weights.

    A correction puts rows of data among the samples, many times each. Thinning would leave some
    three times and some four, and a tail that is a dozen rows would feel that. So a repeated sample
    stands once, with its exact share, if that leaves the others as many places as they are due.
    """
    distinct, places, counts = np.unique(pool, axis=0, return_inverse=True, return_counts=True)
    repeated, others = counts > 1, pool[counts[places] == 1]
    room, share = min(size - repeated.sum(), len(others)), len(others) / len(pool)
    if not repeated.any() or room < share * size:
        return thinned(pool, size), np.full(size, 1 / size)
    points = np.vstack([distinct[repeated], thinned(others, room) if room else others])
    return points, np.r_[counts[repeated] / len(pool), np.full(room, share / max(room, 1))]


def _halved(pool: Array) -> Array:
    """One of each pair of samples, such that the half kept has the moments of the half dropped.

    Each choice is the one that shortens the running difference between the two halves' features: a
    greedy form of the walk in Dwivedi and Mackey (2024), "Kernel thinning". That difference then
    stays about as long as one step, where a random choice lets it grow as the root of their number.
    The rule is symmetric in a pair, so it favours no outcome.

    To take few steps in Python, short walks are made side by side. Any of them may be reversed as a
    whole, so one more walk, over their ends, cancels what they leave.
    """
    features = _features(pool)
    steps = np.moveaxis(features[..., ::2, :] - features[..., 1::2, :], -2, 0)
    count, length = len(steps), int(np.sqrt(len(steps))) + 1
    padded = np.zeros((length**2, *steps.shape[1:]))
    padded[:count] = steps
    within, ends = _walked(padded.reshape(length, length, *steps.shape[1:]))
    signs = (within * _walked(ends)[0]).reshape(length**2, *within.shape[2:])[:count]
    return np.where(np.moveaxis(signs, 0, -2) > 0, pool[..., ::2, :], pool[..., 1::2, :])


def _walked(steps: Array) -> tuple[Array, Array]:
    """The sign of each step along the first axis, and where the walk ends."""
    difference, signs = np.zeros_like(steps[0]), np.empty((*steps.shape[:-1], 1))
    for step, sign in zip(steps, signs, strict=True):
        sign[..., 0] = np.copysign(1, -np.vecdot(difference, step))
        difference += sign * step
    return signs, difference


def _features(pool: Array) -> Array:
    """The standard score of each column and of their sum, and that of each one's square."""
    scores = _standardised(pool)
    scores = np.concatenate([scores, _standardised(scores.sum(axis=-1, keepdims=True))], axis=-1)
    return np.concatenate([scores, _standardised(scores**2)], axis=-1)


def _standardised(values: Array) -> Array:
    deviations = values.std(axis=-2, keepdims=True)
    return (values - values.mean(axis=-2, keepdims=True)) / np.where(deviations > 0, deviations, 1)
