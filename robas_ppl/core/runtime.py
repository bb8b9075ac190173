"""The precision and threads that our numerics run with. Nothing outlasts its block."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import jax
from threadpoolctl import ThreadpoolController

# Multiplications above which a matrix product is worth sharing. Default sizes stay below it.
_LARGE = 5e9
# NumPyro keeps its handlers on one stack per process, where two models would see each other.
_MODEL_TURN = threading.RLock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """BLAS has one setting per process, so the first open block sets it and the last restores it.

    The lock guards only that bookkeeping, and is never held while a block runs.
    """

    def __init__(self) -> None:
        self._bookkeeping, self._restore = threading.Lock(), ExitStack()
        self.blocks, self.users_threads = 0, 1

    def __enter__(self) -> None:
        with self._bookkeeping:
            if self.blocks == 0:
                # Some solvers bring a BLAS of their own that is built for one thread.
                self.users_threads = max((p["num_threads"] for p in _blas().info()), default=1)
                self._restore.enter_context(_blas().limit(limits=1))
            self.blocks += 1

    def __exit__(self, *error: object) -> None:
        with self._bookkeeping:
            self.blocks -= 1
            if self.blocks == 0:
                self._restore.close()


_ONE_THREAD = _SingleThreadedBlas()


@contextmanager
def numerics() -> Iterator[None]:
    """64-bit JAX and one BLAS thread, which is faster at the usual sizes."""
    with jax.enable_x64(True), _ONE_THREAD:
        yield


@contextmanager
def modelling() -> Iterator[None]:
    """`numerics` for code that calls a user's model. Threads take turns at that."""
    with _MODEL_TURN, numerics():
        yield


@contextmanager
def threads_for(multiplications: float) -> Iterator[None]:
    """Give a large product the BLAS threads that the caller of `numerics` had."""
    if multiplications < _LARGE or _ONE_THREAD.blocks == 0:
        yield
        return
    _blas().limit(limits=_ONE_THREAD.users_threads)
    try:
        yield
    finally:
        _blas().limit(limits=1)
