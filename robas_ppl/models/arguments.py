"""A model's arguments: read as arrays, offered in the shapes it may expect, and cut by row."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl import data
from robas_ppl.data import Array, Table
from robas_ppl.errors import DataError


def bind(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments of a call, all by name."""
    signature = inspect.signature(fn)
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise DataError(f"fit() takes the model's own arguments, {signature}: {error}.") from error
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            bound.update(bound.pop(name, {}))
    return dict(bound)


def read_arrays(arguments: Mapping[str, Any]) -> dict[str, Table]:
    """The array arguments. A tuple counts only if it holds floats, since it may be a shape."""
    return {
        name: data.read(name, value)
        for name, value in arguments.items()
        if data.is_array(value)
        or (isinstance(value, tuple) and any(isinstance(item, float) for item in value))
    }


def variants(
    arguments: Mapping[str, Any], tables: Mapping[str, Table], covariates: Collection[str]
) -> Iterator[dict[str, Any]]:
    """The forms in which a model may want its arrays, the likeliest first.

    `(n,)` and `(n, 1)` are the same data, but only one of them suits a given model. Last come
    the user's own objects, for a model that reads a frame's columns by name.
    """
    plain = {name: table.values for name, table in tables.items()}
    columns = [name for name, v in plain.items() if v.ndim == 2 and v.shape[1] == 1]
    flat = {name: plain[name][:, 0] for name in columns}
    flat_outcome = {name: v for name, v in flat.items() if name not in covariates}
    tall = {name: v[:, None] for name, v in plain.items() if v.ndim == 1}
    labelled = {name: arguments[name] for name in tables if hasattr(arguments[name], "columns")}
    changes = [flat_outcome, flat, {}, flat_outcome | {n: tall[n] for n in tall if n in covariates}]
    changes += [flat_outcome | labelled, {name: arguments[name] for name in tables}]
    if not covariates:
        changes.append(tall)
    seen = []
    for change in changes:
        form = {name: (type(v), np.shape(v)) for name, v in (plain | change).items()}
        if form not in seen:
            seen.append(form)
            yield dict(arguments) | plain | change


def take(value: Any, rows: Array) -> Any:
    """Rows by position, of any array, column or frame."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.iloc[rows]
    return np.asarray(value)[rows] if isinstance(value, list | tuple | range) else value[rows]


def append(first: Any, second: Any) -> Any:
    """The rows of `second` after those of `first`."""
    if isinstance(first, pd.Series | pd.DataFrame):
        return pd.concat([first, second], ignore_index=True)
    return np.concatenate([first, second])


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


def conform(name: str, value: Any, trained: Table, passed: Any) -> tuple[Any, Table]:
    """New rows of a covariate in the form of the training rows, with columns matched by name."""
    label = f"given[{name!r}]"
    if isinstance(value, pd.Series) and trained.values.ndim == 2 and trained.values.shape[1] > 1:
        value = value.to_frame().T.infer_objects()
    if hasattr(value, "columns") and trained.columns is not None:
        names = list(value.columns)
        value = value[[names[i] for i in data.match_labels(label, names, trained.columns)]]
    table = data.read(label, value)
    values, shape = table.values, np.shape(passed)[1:]
    if table.columns is not None and trained.columns is not None:
        values = values[:, data.match_labels(label, table.columns, trained.columns)]
    if values.size == 0:
        raise DataError(f"{label} has no rows. Pass at least one.")
    single = np.prod(shape) == 1 and values.size == len(values)
    if not (values.shape[1:] == shape or values.shape == shape or single):
        raise DataError(f"{label} has shape {values.shape}, but each row needs shape {shape}.")
    values = values.reshape(-1, *shape)
    if trained.numeric:
        data.require_numbers(label, table)
        if trained.values.dtype.kind == "f" or (values == np.round(values)).all():
            values = values.astype(np.result_type(trained.values.dtype, np.int8))
    table = Table(values, table.index if len(values) == len(table.values) else None)
    if isinstance(passed, np.ndarray) or isinstance(value, type(passed)):
        return (values if isinstance(passed, np.ndarray) else value), table
    if isinstance(passed, pd.DataFrame):
        return pd.DataFrame(values, columns=passed.columns).infer_objects(), table
    return (pd.Series(values) if isinstance(passed, pd.Series) else values), table
