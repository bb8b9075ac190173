"""Keep some of a model's data out of any arithmetic that is done before it is traced.

NumPy would compute `price - 2` as the model runs, and PyTensor would fold `log(price)` into a
constant. An array that holds a watched value is left to JAX instead, so that the trace has it as it
was given.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from robas_ppl.core.data import Array

_values: ContextVar[Array | None] = ContextVar("watched", default=None)


@contextmanager
def watching(values: Array) -> Iterator[None]:
    """No other datum may have these values, so they should not be round."""
    token = _values.set(values)
    try:
        yield
    finally:
        _values.reset(token)


def is_watched(data: object) -> bool:
    if (values := _values.get()) is None or not isinstance(data, np.ndarray):
        return False
    return data.dtype.kind == "f" and bool(np.isin(data, values.astype(data.dtype)).any())
