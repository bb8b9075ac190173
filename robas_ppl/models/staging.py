"""Reuse compiled code across fits.

A model is traced with its data as concrete arrays, so it may use NumPy on them. The data then
leave the trace as arguments, and what remains is identified by its lowered text. New data of the
same shape therefore hit JAX's cache, and a model that changed in any way does not.
"""

import hashlib
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np

from robas_ppl.data import Array

Staged: TypeAlias = jax.tree_util.Partial


class _Code:
    def __init__(self, closed: Any, outputs: Any, example: tuple[Any, ...]) -> None:
        self.jaxpr, self.outputs = closed.jaxpr, jax.tree.structure(outputs)

        def code(constants: Any, *arguments: Any) -> Any:
            return self(constants, *arguments)

        text = jax.jit(code, keep_unused=True).lower(closed.consts, *example).as_text()
        self.digest = hashlib.sha256(f"{self.outputs}{text}".encode()).digest()

    def __call__(self, constants: Any, *arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(self.jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.outputs, flat)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


def stage(fn: Callable[..., Any], *example: Any) -> Staged:
    """`fn` as a pytree that can be passed to a jitted function."""
    closed, outputs = jax.make_jaxpr(fn, return_shape=True)(*example)
    constants = [jax.device_put(constant) for constant in closed.consts]
    return jax.tree_util.Partial(_Code(closed, outputs, example), constants)


def source(staged: Staged) -> str:
    """The operations in a staged function, as text."""
    code: Any = staged.func
    return str(code.jaxpr)


def random_keys(rng: np.random.Generator, *shape: int) -> Array:
    """Raw keys, made on the host so that nothing is compiled for them."""
    return rng.integers(0, 2**32, (*shape, 2), dtype=np.uint32)


def typed(key: Any) -> Any:
    """A raw key as a JAX key, whatever the user's default generator."""
    return jax.random.wrap_key_data(key, impl="threefry2x32")


@jax.jit
def _each(fn: Staged, *arguments: Any) -> Any:
    return jax.vmap(fn)(*arguments)


def map_rows(fn: Staged, chunk: int, *arguments: Any, keep: Any = lambda out: out) -> Any:
    """Apply `fn` to each row of the arguments, in chunks of one size so that it compiles once.

    `keep` picks what is wanted from each chunk, before the next one is made.
    """
    total, parts = len(arguments[0]), []
    for start in range(0, total, chunk):
        rows = np.minimum(np.arange(start, start + chunk), total - 1)
        made = _each(fn, *jax.tree.map(lambda v, rows=rows: v[rows], arguments))
        parts.append(keep(jax.tree.map(lambda v, n=total - start: np.asarray(v)[:n], made)))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
