"""`jax.jit`, with a bound on the compiled code that is kept.

JAX keeps thousands of executables for as long as their function lives, and one for a model takes
megabytes. So each signature gets a function of its own, which dies when it is no longer recent.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any, TypeVar

import jax
import numpy as np

# A fit and its decision use about ten, so a few models at a few sizes each stay compiled.
MOST_KEPT = 192

_Result = TypeVar("_Result")


@lru_cache(MOST_KEPT)
def _jitted(
    function: Callable[..., Any], static: tuple[int, ...], signature: Hashable
) -> Callable[..., Any]:
    return jax.jit(partial(function), static_argnums=static)


def compiled(*static: int) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """A decorator. `static` are the positions of the arguments that are fixed at compile time."""

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @wraps(function)
        def call(*arguments: Any) -> _Result:
            leaves, tree = jax.tree.flatten([a for i, a in enumerate(arguments) if i not in static])
            signature = tuple(arguments[i] for i in static), tree, tuple(map(np.shape, leaves))
            return _jitted(function, static, signature)(*arguments)

        return call

    return decorate
