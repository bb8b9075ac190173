"""Call a NumPy simulator from JAX, so that black boxes share the code of every other model."""

import itertools
import weakref
from collections.abc import Callable
from functools import cache, partial

import jax
import numpy as np

from robas_ppl.core.data import Array

_HOSTS: "weakref.WeakValueDictionary[int, Host]" = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()


class Host:
    """Wraps `simulate(values, seed)`. Parameters that make it raise give NaN.

    The compiled code refers to it by a number that is passed as data, so a refit reuses that
    code. Floats cross as pairs of 32-bit words: the callback's thread would narrow them.
    """

    def __init__(self, simulate: Callable[[Array, Array], Array], shape: tuple[int, ...]) -> None:
        self.simulate, self.shape, self.number = simulate, shape, next(_NUMBERS)
        self.error: Exception | None = None
        _HOSTS[self.number] = self

    def __call__(self, values: jax.Array, key: jax.Array) -> jax.Array:
        words = jax.pure_callback(
            _callback(self.shape),
            jax.ShapeDtypeStruct((*self.shape, 2), np.uint32),
            np.array([self.number], np.uint32),
            jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), np.uint32),
            key,
            vmap_method="broadcast_all",
        )
        return jax.lax.bitcast_convert_type(words, np.float64)


@cache
def _callback(shape: tuple[int, ...]) -> Callable[..., Array]:
    return partial(_call, shape)


def _call(shape: tuple[int, ...], numbers: Array, words: Array, keys: Array) -> Array:
    host, keys = _HOSTS[int(np.asarray(numbers).flat[0])], np.asarray(keys)
    values = np.array(words, order="C").view(np.float64)[..., 0]
    result = np.full((*keys.shape[:-1], *shape), np.nan)
    with np.errstate(all="ignore"):
        for at in np.ndindex(keys.shape[:-1]):
            try:
                result[at] = host.simulate(values[at], keys[at])
            except Exception as error:
                host.error = error
    return result[..., None].view(np.uint32)
