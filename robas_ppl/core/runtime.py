"""The precision and threads that our numerics run with. Nothing outlasts its block."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import jax
from threadpoolctl import ThreadpoolController

_TURN = threading.RLock()
# The number of BLAS threads found by each open `numerics` block, outermost first.
_found: list[int] = []
# Multiplications above which a matrix product is worth sharing. Default sizes stay below it.
_LARGE = 5e9


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def numerics() -> Iterator[None]:
    """64-bit JAX and one BLAS thread, which is faster at the usual sizes.

    Threads take turns, because NumPyro keeps its handlers on one stack per process, where two
    models would see each other's sites.
    """
    with _TURN, jax.enable_x64(True):
        # Some solvers bring a BLAS of their own that is built for one thread.
        _found.append(max((pool["num_threads"] for pool in _blas().info()), default=1))
        try:
            with _blas().limit(limits=1):
                yield
        finally:
            _found.pop()


@contextmanager
def threads_for(multiplications: float) -> Iterator[None]:
    """Give a large product the BLAS threads that the caller of `numerics` had."""
    if multiplications < _LARGE or not _found:
        yield
        return
    with _blas().limit(limits=_found[0]):
        yield
