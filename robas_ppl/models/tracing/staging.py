"""Reuse compiled code across fits.

A model is traced with its data as concrete arrays, so it may use NumPy on them. The data then
leave the trace as arguments, and what remains is identified by its operations. New data of the
same shape therefore hit JAX's cache, and a model that changed in any way does not.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal

from robas_ppl.core.data import Array
from robas_ppl.models.tracing import noise

Staged: TypeAlias = jax.tree_util.Partial
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_IN_A_LIBRARY = re.compile(r"[/\\](jax|numpyro|pytensor|pymc)[/\\]")


def _identity(value: Any) -> Any:
    """A hashable stand-in that is equal for traces, or parts of them, that compute the same."""
    if hasattr(value, "eqns"):
        return _operations(getattr(value, "jaxpr", value)), _identity(getattr(value, "consts", ()))
    if isinstance(value, tuple | list):
        return tuple(map(_identity, value))
    if hasattr(value, "callback_func"):
        return value.callback_func
    if isinstance(value, np.ndarray | jax.Array):
        return str(value.dtype), value.shape, np.asarray(value).tobytes()
    # A rule for derivatives is made anew in every trace, beside the operations that it is for.
    return None if hasattr(value, "call_wrapped") else _ADDRESS.sub("", repr(value))


@lru_cache(512)
def _operations(jaxpr: Any) -> tuple[Any, ...]:
    numbers: dict[Any, int] = {}

    def names(variables: Any) -> tuple[Any, ...]:
        return tuple(
            (
                _identity(np.asarray(v.val))
                if isinstance(v, Literal)
                else numbers.setdefault(v, len(numbers)),
                v.aval,
            )
            for v in variables
        )

    inputs = names([*jaxpr.constvars, *jaxpr.invars])
    steps = [
        (e.primitive.name, names(e.invars), names(e.outvars), _identity(list(e.params.items())))
        for e in jaxpr.eqns
    ]
    # A user's own derivative rule cannot be compared with another, so such a trace equals no other.
    rules = [object() for equation in jaxpr.eqns if _has_users_rule(equation)]
    return inputs, *steps, *rules, names(jaxpr.outvars)


def _has_users_rule(equation: Any) -> bool:
    if not equation.primitive.name.startswith(("custom_jvp_call", "custom_vjp_call")):
        return False
    inner = equation.params["call_jaxpr"]
    written_at = getattr(inner, "jaxpr", inner).debug_info.func_src_info
    return not _IN_A_LIBRARY.search(written_at)


class _Code:
    def __init__(self, closed: Any, outputs: Any) -> None:
        self.jaxpr, self.outputs = closed.jaxpr, jax.tree.structure(outputs)
        self.identity = self.outputs, _operations.__wrapped__(self.jaxpr)
        self.hash = hash(self.identity)

    def __call__(self, constants: Any, *arguments: Any) -> Any:
        flat = noise.evaluate(self.jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.outputs, flat)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self.identity == other.identity

    def __hash__(self) -> int:
        return self.hash


@lru_cache(256)
def _first_seen(code: _Code) -> _Code:
    """JAX compares the code on every call, which is instant when it is the same object."""
    return code


def stage(fn: Callable[..., Any], *example: Any) -> Staged:
    """`fn` as a pytree that can be passed to a jitted function."""
    closed, outputs = jax.make_jaxpr(fn, return_shape=True)(*example)
    constants = [
        # On a CPU `device_put` may share the memory of an array that the user can still change.
        jax.device_put(np.array(constant) if isinstance(constant, np.ndarray) else constant)
        for constant in closed.consts
    ]
    return jax.tree_util.Partial(_first_seen(_Code(closed, outputs)), constants)


def traced(staged: Staged) -> Jaxpr:
    """The operations in a staged function."""
    code: Any = staged.func
    return code.jaxpr


def source(staged: Staged) -> str:
    """Those operations as text."""
    return str(traced(staged))


def random_keys(rng: np.random.Generator, *shape: int) -> Array:
    """Raw keys, made on the host so that nothing is compiled for them."""
    return rng.integers(0, 2**32, (*shape, 2), dtype=np.uint32)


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
