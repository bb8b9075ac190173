"""A model's arguments: read as arrays, offered in the forms it may expect, and cut by row."""

import copy
import inspect
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from numpyro.primitives import Messenger

from robas_ppl.core import data
from robas_ppl.core.data import Array, Table
from robas_ppl.core.errors import DataError
from robas_ppl.models.graph import Arguments, ModelFunction


@dataclass(frozen=True)
class _ByName:
    """Calls `fn` by name alone, though it takes the `positional` arguments only by position."""

    fn: ModelFunction
    positional: tuple[str, ...]

    def __call__(self, /, **arguments: Any) -> Any:
        return self.fn(*[arguments.pop(name) for name in self.positional], **arguments)


def _signature(fn: ModelFunction) -> inspect.Signature:
    while isinstance(fn, Messenger):
        fn = fn.fn
    return inspect.signature(fn)


def parameters(fn: ModelFunction) -> dict[str, bool]:
    """The arguments that can be passed by name, and whether each is required."""
    return {
        name: parameter.default is Parameter.empty
        for name, parameter in _signature(fn).parameters.items()
        if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    }


def bind(
    fn: ModelFunction, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, to_update: bool = False
) -> dict[str, Any]:
    """The arguments of a call, all by name. Those in `*args` are `args_0`, `args_1` and so on.

    An update may leave any out.
    """
    signature, named = _signature(fn.fn if isinstance(fn, _ByName) else fn), dict[str, Any]()
    try:
        bound = (signature.bind_partial if to_update else signature.bind)(*args, **kwargs).arguments
    except TypeError as error:
        verb = "update" if to_update else "fit"
        raise DataError(
            f"{verb}() takes the model's own arguments, {signature}: {error}."
        ) from error
    for name, value in bound.items():
        match signature.parameters[name].kind:
            case Parameter.VAR_KEYWORD:
                named.update(value)
            case Parameter.VAR_POSITIONAL:
                named.update({f"{name}_{i}": item for i, item in enumerate(value)})
            case _:
                named[name] = value
    return named


def by_name(fn: ModelFunction, names: Collection[str]) -> ModelFunction:
    """`fn` as a function that takes these arguments, which `bind` named, by name."""
    before, positional = list[str](), list[str]()
    for name, parameter in _signature(fn).parameters.items():
        if name in names:
            before.append(name)
        if parameter.kind is Parameter.POSITIONAL_ONLY:
            positional = list(before)
        if parameter.kind is Parameter.VAR_POSITIONAL and f"{name}_0" in names:
            positional = before + [
                f"{name}_{i}" for i in range(len(names)) if f"{name}_{i}" in names
            ]
    return _ByName(fn, tuple(positional)) if positional else fn


def snapshot(value: Any) -> Any:
    """A copy of the arrays in `value`, which later changes to the caller's do not reach."""
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(snapshot(item) for item in value)
    return copy.deepcopy(value) if data.is_array(value) else value


def read_arrays(arguments: Arguments) -> dict[str, Table]:
    """The array arguments. A tuple counts only if it holds floats, since it may be a shape."""
    return {
        name: data.read_with_gaps(name, value)
        for name, value in arguments.items()
        if data.is_array(value)
        or (isinstance(value, tuple) and any(isinstance(item, float) for item in value))
    }


def tuples_of(observed: Array, arguments: Arguments, read: Collection[str]) -> dict[str, Table]:
    """The tuples that were not `read` as arrays, but have turned out to be the outcome's data."""
    return {
        name: data.read_with_gaps(name, value)
        for name, value in arguments.items()
        if name not in read and isinstance(value, tuple) and np.array_equal(value, observed)
    }


def _widened(column: pd.Series) -> pd.Series:
    """Numbers in 64 bits, so that arithmetic on a narrow type does not overflow in the model."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    table = data.read_with_gaps(str(column.name), column)
    return pd.Series(table.values, column.index, name=column.name) if table.numeric else column


def in_own_kind(value: Any, table: Table) -> Any:
    """The cleaned values in the kind of array that the user passed; NumPy for a list.

    The kind is part of the model: `X.mean()` is by column for a DataFrame, and not for an array.
    """
    if isinstance(value, pd.DataFrame):
        return pd.concat([_widened(column) for _, column in value.items()], axis=1)
    if isinstance(value, pd.Series):
        return _widened(value)
    if isinstance(value, xr.DataArray):
        return value.copy(data=table.values)
    if isinstance(value, jax.Array):
        return jnp.asarray(table.values)
    return table.values if isinstance(value, list | tuple | range | np.ndarray) else value


def _holds_labels(value: Any, table: Table) -> bool:
    """Whether it holds text, dates or categories, whose methods a NumPy array lacks."""
    return not table.numeric or isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)


def variants(
    arguments: Arguments, tables: Mapping[str, Table], covariates: Collection[str]
) -> Iterator[dict[str, Any]]:
    """The forms in which a model may want its arrays, the likeliest first.

    Each array keeps its kind if the model takes it. A model written for NumPy arrays gets those,
    and one that indexes its data inside a `scan` gets JAX's.
    `(n,)` and `(n, 1)` are the same data, but only one of them suits a given model.
    """
    plain = {name: table.values for name, table in tables.items()}
    own = {name: in_own_kind(arguments[name], table) for name, table in tables.items()}
    flat = {name: v[:, 0] for name, v in plain.items() if v.ndim == 2 and v.shape[1] == 1}
    flat_outcome = {name: v for name, v in flat.items() if name not in covariates}
    tall = {name: v[:, None] for name, v in plain.items() if v.ndim == 1}
    changes = [
        own | flat_outcome,
        flat_outcome | {name: own[name] for name in covariates},
        flat_outcome,
        flat,
        {},
        flat_outcome | {name: tall[name] for name in tall if name in covariates},
        flat_outcome | {name: own[name] for name in own if tables[name].columns is not None},
        own,
        {name: arguments[name] for name in tables},
    ]
    # NumPyro cannot observe a pandas column, while the model may call the methods of another one,
    # as in `day.cat.codes`. Which is which is not known before the model has run.
    labelled = {name: own[name] for name in own if _holds_labels(arguments[name], tables[name])}
    changes.append(flat_outcome | labelled)
    changes += [own | {name: flat.get(name, plain[name])} for name in own]
    if not covariates:
        changes.append(tall)
    changes.append({name: jax.device_put(v) for name, v in plain.items() if tables[name].numeric})
    seen = []
    for change in changes:
        form = {name: (type(v), np.shape(v)) for name, v in (plain | change).items()}
        if form not in seen:
            seen.append(form)
            yield dict(arguments) | plain | change


def kinds(arguments: Arguments) -> dict[str, tuple[type, int]]:
    """What tells one of the `variants` from another, whatever the number of rows."""
    return {name: (type(v), len(getattr(v, "shape", ()))) for name, v in arguments.items()}


def take(value: Any, rows: Array) -> Any:
    """Rows by position, of any array, column or frame."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.iloc[rows]
    if isinstance(value, jax.Array):
        return jax.device_put(np.asarray(value)[rows])
    return np.asarray(value)[rows] if isinstance(value, list | tuple | range) else value[rows]


def append(first: Any, second: Any) -> Any:
    """The rows of `second` after those of `first`, in the kind of `first`."""
    if isinstance(first, pd.Series | pd.DataFrame):
        return pd.concat([first, second], ignore_index=True)
    if isinstance(first, pd.Index):
        return first.append(second)
    if isinstance(first, xr.DataArray):
        return xr.concat([first, second], first.dims[0])
    if data.is_polars(first):
        return sys.modules["polars"].concat([first, second])
    joined = np.concatenate([first, second])
    if isinstance(first, pd.Categorical):
        return pd.Categorical(joined, dtype=first.dtype)
    return jax.device_put(joined) if isinstance(first, jax.Array) else joined


def require_aligned(tables: Mapping[str, Table]) -> None:
    """Refuse arguments of different lengths, and indexes that order the same rows differently."""
    lengths = {name: len(table.values) for name, table in tables.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"These arguments need one row each per observation, but have {lengths}.")
    indexed = [(name, table.index) for name, table in tables.items() if table.index is not None]
    for name, index in indexed[1:]:
        first, reference = indexed[0]
        if not index.equals(reference) and index.isin(reference).all():
            raise DataError(
                f"{first} and {name} have the same index in different orders, so it is unclear "
                f"which rows belong together. Reorder with {name}.loc[{first}.index], or pass "
                "arrays to match by position."
            )
