"""Tell whether two traces are one function of a row, applied to different numbers of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax.extend
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.models.tracing.staging import Staged, is_traced, traced

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var


def same_by_row(short: Staged, long: Staged, rows: Array) -> bool:
    """Whether `long` is `short` with its data at these `rows`, as far as their traces show.

    They must have the same operations and numbers, and no operation may turn the rows into
    something of a fixed size. That rules out `len(y)`, `x.mean()` and `x[-1]`. It does not rule out
    an exchange between rows, such as a `roll`, which only their values can show.
    """
    if not (is_traced(short) and is_traced(long)):
        return False
    (first, constants), (second, others) = traced(short), traced(long)
    return (
        len(constants) == len(others)
        and _same_operations(first, second)
        and all(_same_data(a, b, rows) for a, b in zip(constants, others, strict=True))
    )


def _same_data(short: Any, long: Any, rows: Array) -> bool:
    if short.dtype != long.dtype or short.ndim != long.ndim:
        return False
    if jax.dtypes.issubdtype(short.dtype, jax.dtypes.prng_key):
        return False
    values = np.asarray(short)
    for axis in np.flatnonzero(np.not_equal(short.shape, long.shape)):
        if values.shape[axis] != rows.max() + 1:
            return False
        values = values.take(rows, axis)
    return np.array_equal(values, long, equal_nan=True)


def _same_operations(first: Jaxpr, second: Jaxpr) -> bool:
    if first is second:
        return True
    if _wiring(first) != _wiring(second):
        return False
    for one, other in zip(first.eqns, second.eqns, strict=True):
        inner = list(_inner(one)), list(_inner(other))
        if len(inner[0]) != len(inner[1]) or not all(map(_same_operations, *inner)):
            return False
        reads_rows = _shapes(one.invars) != _shapes(other.invars)
        makes_rows = _shapes(one.outvars) != _shapes(other.outvars)
        if reads_rows and not makes_rows:
            return False
        # An operation that the rows do not reach must not know their number either, as a slice may.
        if not (makes_rows or inner[0]) and repr(one.params) != repr(other.params):
            return False
    return True


def _wiring(jaxpr: Jaxpr) -> list[Any]:
    """The operations, what each reads, and the numbers written in them; but no shapes."""
    numbers: dict[Var, int] = {}

    def names(variables: Sequence[Var | Literal]) -> list[Any]:
        return [
            np.asarray(v.val).tobytes()
            if isinstance(v, jax.extend.core.Literal)
            else numbers.setdefault(v, len(numbers))
            for v in variables
        ]

    inputs = names([*jaxpr.constvars, *jaxpr.invars])
    # The parameter `y` is the exponent of an integer power.
    steps = [
        (e.primitive, e.params.get("y"), names(e.invars), names(e.outvars)) for e in jaxpr.eqns
    ]
    return [inputs, *steps, names(jaxpr.outvars)]


def _inner(equation: JaxprEqn) -> Iterator[Jaxpr]:
    for value in equation.params.values():
        for each in value if isinstance(value, tuple | list) else [value]:
            if hasattr(each, "eqns"):
                yield each.jaxpr if hasattr(each, "consts") else each


def _shapes(variables: Sequence[Any]) -> list[tuple[int, ...]]:
    return [variable.aval.shape for variable in variables]
