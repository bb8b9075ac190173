"""Reuse compiled code across fits.

A model is traced with its data as concrete arrays, so it may use NumPy on them. The data then
leave the trace as arguments, and what remains is identified by its operations. New data of the
same shape therefore hit JAX's cache, and a model that changed in any way does not.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import RobasWarning
from robas_ppl.models.tracing import interpreter, noise, trials
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.identity import operations
from robas_ppl.models.tracing.interpreter import Rewrite

if TYPE_CHECKING:
    from jax.extend.core import ClosedJaxpr, Jaxpr

Staged: TypeAlias = jax.tree_util.Partial
# Arrays nested in tuples and dicts.
PyTree: TypeAlias = Any

# Without any of these operations a simulation is smooth in its parameters.
_JUMPS = re.compile(
    r"= (lt|le|gt|ge|eq|ne|floor|ceil|round|sign|argm..|while|stop_gradient)\b|int64\b"
)
# The operations that LAPACK carries out on a CPU.
_LAPACK = re.compile(r"= (cholesky|triangular_solve|lu|qr|eigh?|svd)\b")

_NO_REUSE = "cannot reuse compiled code, so every refit is as slow as a first fit"
_NO_SAMPLERS = "cannot use its quick samplers, so a first fit compiles for longer"


class _Code:
    """A trace without its constants. It equals any other that computes the same."""

    def __init__(self, jaxpr: Jaxpr, outputs: PyTree, rewrite: Rewrite) -> None:
        self.jaxpr, self.outputs, self.rewrite = jaxpr, jax.tree.structure(outputs), rewrite
        self.identity = self.outputs, rewrite, operations.__wrapped__(jaxpr)
        self.hash = hash(self.identity)

    def __call__(self, constants: Sequence[jax.Array], *arguments: PyTree) -> PyTree:
        leaves = jax.tree.leaves(arguments)
        flat = interpreter.interpret(self.jaxpr, constants, leaves, self.rewrite)
        return jax.tree.unflatten(self.outputs, flat)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Code) and self.identity == other.identity

    def __hash__(self) -> int:
        return self.hash


@lru_cache(256)
def _first_seen(code: _Code) -> _Code:
    """JAX compares the code on every call, which is instant when it is the same object."""
    return code


def stage(fn: Callable[..., PyTree], *example: PyTree) -> Staged:
    """`fn` as a pytree that can be passed to a jitted function. It is traced now, and only now.

    A JAX that is not known must first pass `trials`, and may yet have an operation that they lack.
    Where either fails, `fn` keeps its data and is compiled anew, with a warning.
    """
    if interpreter.jax_is_known():
        return _stage(noise.cheaper, fn, *example)
    if (rewrite := _tried_rewrite()) is not None:
        trace = jax.make_jaxpr(fn, return_shape=True)(*example)
        try:
            staged = _from_trace(rewrite, *trace)
            jax.eval_shape(_call, staged, *example)
            return staged
        except Exception as error:
            _warn_of_slowness(_NO_REUSE, error)
    jitted = jax.jit(fn)
    jitted.trace(*example)
    return Staged(jitted)


def _call(staged: Staged, *arguments: PyTree) -> PyTree:
    return staged(*arguments)


@cache
def _tried_rewrite() -> Rewrite | None:
    """The best rewrite that passes its trial on this JAX; None if its traces cannot be reused."""
    with jax.enable_x64(True):
        try:
            trials.reuse(partial(_stage, interpreter.unchanged), may_jump)
        except Exception as error:
            _warn_of_slowness(_NO_REUSE, error)
            return None
        try:
            trials.sampling(partial(_stage, noise.cheaper))
        except Exception as error:
            _warn_of_slowness(_NO_SAMPLERS, error)
            return interpreter.unchanged
    return noise.cheaper


def _warn_of_slowness(loss: str, error: Exception) -> None:
    warnings.warn(
        f"With JAX {jax.__version__}, robas_ppl {loss} ({error!r}). The results are still right. "
        f'For full speed, upgrade robas_ppl or install "{interpreter.known_jax()}".',
        RobasWarning,
        stacklevel=1,
    )


def _stage(rewrite: Rewrite, fn: Callable[..., PyTree], *example: PyTree) -> Staged:
    return _from_trace(rewrite, *jax.make_jaxpr(fn, return_shape=True)(*example))


def _from_trace(rewrite: Rewrite, closed: ClosedJaxpr, outputs: PyTree) -> Staged:
    jaxpr, used = _pruned(closed.jaxpr, closed.consts)
    # On a CPU `device_put` may share the memory of an array that the user can still change.
    constants = [
        jax.device_put(np.array(constant) if isinstance(constant, np.ndarray) else constant)
        for constant in used
    ]
    return Staged(_first_seen(_Code(jaxpr, outputs, rewrite)), constants)


def _pruned(jaxpr: Jaxpr, constants: Sequence[Any]) -> tuple[Jaxpr, list[Any]]:
    """Without what no result needs. A prior's trace then no longer holds the rows of the data."""
    needed, kept = {id(variable) for variable in jaxpr.outvars}, []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or any(id(variable) in needed for variable in equation.outvars):
            kept.append(equation)
            needed.update(map(id, equation.invars))
    used = [i for i, variable in enumerate(jaxpr.constvars) if id(variable) in needed]
    pruned = jaxpr.replace(eqns=kept[::-1], constvars=[jaxpr.constvars[i] for i in used])
    return pruned, [constants[i] for i in used]


def traced(staged: Staged, *arguments: PyTree) -> tuple[Jaxpr, Sequence[jax.Array]]:
    """The operations in a staged function, and its constants."""
    if isinstance(staged.func, _Code):
        return staged.func.jaxpr, staged.args[0]
    closed = jax.make_jaxpr(staged)(*arguments)
    return closed.jaxpr, closed.consts


def is_traced(staged: Staged) -> bool:
    """Whether its operations can be read and compared."""
    return isinstance(staged.func, _Code)


def may_jump(staged: Staged) -> bool:
    """False only if the function is sure to be continuous in its arguments."""
    return not isinstance(staged.func, _Code) or bool(_JUMPS.search(str(staged.func.jaxpr)))


def random_keys(rng: np.random.Generator, *shape: int) -> Array:
    """Raw keys, made on the host so that nothing is compiled for them."""
    return rng.integers(0, 2**32, (*shape, 2), dtype=np.uint32)


@compiled()
def _each(fn: Staged, *arguments: PyTree) -> PyTree:
    """LAPACK shares a batch among XLA's threads and waits for them. If each thread does that at
    once, none is left to work, and the process hangs. So such a function is not batched."""
    example = jax.tree.map(lambda rows: rows[0], arguments)
    if _LAPACK.search(str(traced(fn, *example)[0])):
        return jax.lax.map(lambda row: fn(*row), arguments)
    return jax.vmap(fn)(*arguments)


def map_rows(
    fn: Staged, chunk: int, *arguments: PyTree, keep: Callable[[PyTree], PyTree] = lambda out: out
) -> PyTree:
    """Apply `fn` to each row of the arguments, in chunks of one size so that it compiles once.

    `keep` picks what is wanted from each chunk, before the next one is made.
    """
    total, parts = len(jax.tree.leaves(arguments)[0]), []
    for start in range(0, total, chunk):
        rows = np.minimum(np.arange(start, start + chunk), total - 1)
        made = _each(fn, *jax.tree.map(lambda v, rows=rows: v[rows], arguments))
        parts.append(keep(jax.tree.map(lambda v, n=total - start: np.asarray(v)[:n], made)))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
