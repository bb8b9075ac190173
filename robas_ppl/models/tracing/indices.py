"""Find the rows at which a model indexes a parameter out of range.

JAX raises no error for that. It clamps an index that is too large, and counts a negative one from
the end, as it would the -1 that pandas gives to an unknown label. Either picks another group's
parameter in silence. So the indices of every per-row `gather` are read from the model's trace.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array, Table
from robas_ppl.core.errors import DataError, RobasWarning
from robas_ppl.models.tracing import interpreter
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.interpreter import Rewrite, apply, interpret
from robas_ppl.models.tracing.staging import PyTree, Staged, stage, traced

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn


@dataclass(frozen=True)
class BadIndex:
    """The rows that are affected, the codes in them, and the length of the array indexed."""

    rows: Array
    codes: list[int]
    size: int

    def in_data(self, outcome: Table) -> DataError:
        """The refusal, for training rows."""
        return DataError(
            f"The model indexes an array of length {self.size} with {self.codes[:8]}, in "
            f"{outcome.name_rows(self.rows)}. Codes must run from 0 to {self.size - 1}; pandas "
            "gives -1 to a missing or unknown label."
        )

    def in_given(self, given: Table, positions: Array | slice) -> DataError:
        """The refusal, for new rows that stand at these positions."""
        return DataError(
            "given holds a group that the fitted model has no parameter for, in "
            f"{given.name_rows(self.rows[positions])}: codes run from 0 to {self.size - 1}, and it "
            f"has {self.codes[:8]}. pandas gives -1 to an unknown label. For a new group, give it "
            "the next code, and give the new number of groups too."
        )


def out_of_range(fn: Staged, rows: int, *arguments: PyTree) -> BadIndex | None:
    """The first bad index that changes the result of `fn`, which has one row per row of data.

    One that changes nothing is deliberate, as in `where(code >= 0, effect[code], 0)`.
    """
    if interpreter.jax_is_known() or _finds_a_planted_fault():
        return _out_of_range(fn, rows, *arguments)
    return None


@cache
def _finds_a_planted_fault() -> bool:
    """Whether an unknown JAX still indexes in a way that can be read."""
    codes = np.array([0, -1, 2])
    try:
        found = _out_of_range(stage(lambda v: v[codes], np.ones(2)), len(codes), np.arange(2.0))
    except Exception:
        found = None
    if found is not None and found.codes == [-1, 2]:
        return True
    warnings.warn(
        f"With JAX {jax.__version__}, robas_ppl cannot check that group codes are in range. Make "
        "sure that none is negative or too large, or upgrade robas_ppl.",
        RobasWarning,
        stacklevel=1,
    )
    return False


def _out_of_range(fn: Staged, rows: int, *arguments: PyTree) -> BadIndex | None:
    if not _gathers(traced(fn, *arguments)[0]):
        return None
    for position, found in enumerate(_indices(fn, rows, *arguments)):
        used, written, sizes = (np.asarray(part) for part in found)
        bad = (used >= sizes) | (used < 0) | ((written < 0) & (used - written == sizes))
        if not bad.any():
            continue
        first, last = (
            np.asarray(_with_indices(fn, rows, position, np.where(bad, end, used), *arguments))
            for end in (0, sizes - 1)
        )
        changed = ~np.isclose(first, last, rtol=1e-12, atol=0, equal_nan=True)
        affected = changed.reshape(rows, -1).any(axis=1)
        if affected.any():
            size = np.broadcast_to(sizes, bad.shape)[bad][0]
            return BadIndex(affected, np.unique(written[bad]).tolist(), int(size))
    return None


def _gathers(jaxpr: Jaxpr) -> bool:
    return any(
        equation.primitive.name == "gather"
        or (equation.primitive.name == "jit" and _gathers(equation.params["jaxpr"].jaxpr))
        for equation in jaxpr.eqns
    )


def _is_per_row(equation: JaxprEqn, inputs: list[jax.Array], rows: int) -> bool:
    return equation.primitive.name == "gather" and max(jnp.shape(inputs[1])[:-1], default=0) >= rows


def _run(fn: Staged, arguments: PyTree, rewrite: Rewrite) -> list[jax.Array]:
    """Evaluate with `rewrite`, which also sees inside the calls that index or select."""

    def inside(equation: JaxprEqn, inputs: list[jax.Array]) -> list[jax.Array] | None:
        if equation.primitive.name == "jit":
            inner = equation.params["jaxpr"]
            if equation.params["name"] == "_where" or _gathers(inner.jaxpr):
                return interpret(inner.jaxpr, inner.consts, inputs, inside)
        return rewrite(equation, inputs)

    return interpret(*traced(fn, *arguments), jax.tree.leaves(arguments), inside)


@compiled(1)
def _indices(fn: Staged, rows: int, *arguments: PyTree) -> list[tuple[jax.Array, ...]]:
    """For each per-row gather: its indices, those before any wrapping, and their limits."""

    def collect(unwrap: bool) -> list[tuple[jax.Array, jax.Array]]:
        found = []

        def rewrite(equation: JaxprEqn, inputs: list[jax.Array]) -> list[jax.Array] | None:
            if _is_per_row(equation, inputs, rows):
                axes = equation.params["dimension_numbers"].start_index_map
                shape, taken = jnp.shape(inputs[0]), equation.params["slice_sizes"]
                found.append((inputs[1], jnp.array([shape[a] - taken[a] + 1 for a in axes])))
            if unwrap and equation.primitive.name == "select_n" and len(inputs) == 3:
                # JAX wraps an index as `select_n(index < 0, index, index + size)`.
                negative, index, wrapped = inputs
                if jnp.issubdtype(jnp.result_type(index), jnp.signedinteger):
                    selected = jax.lax.select_n(negative, index, wrapped)
                    return [jnp.where(jnp.all(negative == (index < 0)), index, selected)]
            return None

        _run(fn, arguments, rewrite)
        return found

    pairs = zip(collect(False), collect(True), strict=True)
    return [(used, written, sizes) for (used, sizes), (written, _) in pairs]


@compiled(1, 2)
def _with_indices(
    fn: Staged, rows: int, position: int, indices: jax.Array, *arguments: PyTree
) -> jax.Array:
    """The first result of `fn`, with these indices in the per-row gather at `position`."""
    seen = []

    def rewrite(equation: JaxprEqn, inputs: list[jax.Array]) -> list[jax.Array] | None:
        if _is_per_row(equation, inputs, rows):
            seen.append(equation)
            if len(seen) == position + 1:
                return apply(equation, [inputs[0], indices.astype(inputs[1].dtype)])
        return None

    return _run(fn, arguments, rewrite)[0]
