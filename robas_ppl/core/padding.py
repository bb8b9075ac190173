"""A few standard numbers of rows, so that code compiled for one data set serves the next."""

import numpy as np

from robas_ppl.core.data import Array, ceil_div

_LEAST = 32
# Sizes in each doubling. Few rows cost little to repeat, so there the steps are long: 32, 48, 64,
# 96. Beyond `_MANY`, padding adds at most an eighth.
_STEPS, _STEPS_OF_MANY, _MANY = 2, 8, 256


def padded_size(count: int) -> int:
    """The least standard size that holds `count` rows."""
    if count <= _LEAST:
        return _LEAST
    step = 2 ** (count.bit_length() - 1) // (_STEPS_OF_MANY if count > _MANY else _STEPS)
    return ceil_div(count, step) * step


def padded_rows(count: int) -> Array:
    """Every row, and then the first ones again, up to a standard size."""
    return np.arange(padded_size(count)) % count


def with_zeros(weights: Array, size: int, axis: int = -1) -> Array:
    """Weights for padded rows, of which the repeats get none."""
    widths = [(0, 0)] * weights.ndim
    widths[axis] = (0, size - weights.shape[axis])
    return np.pad(weights, widths)
