"""A model's covariates as one matrix of numbers, on which the size of its noise may depend."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from robas_ppl.core import data
from robas_ppl.core.data import Array
from robas_ppl.models.model import Model
from robas_ppl.models.query import NewRows, row_arguments


def _columns(model: Model) -> Iterator[tuple[str, int, Array]]:
    """Each argument's name, a position among its columns, and that column. Never the outcome."""
    origin = model.origin
    for name in model.covariates if model.independent else row_arguments(model):
        values = model.tables[name].values
        holds_outcome = origin is not None and name == origin.argument
        if origin is not None and len(values) > len(model):
            values = values[origin.rows]
        if len(values) == len(model) and (holds_outcome or name not in model.sources):
            for position, column in enumerate(values.reshape(len(model), -1).T):
                if not (holds_outcome and origin is not None and origin.column in (None, position)):
                    yield name, position, column


def _as_numbers(column: Array, fitted: Array) -> Array:
    """Text and dates become their rank among the `fitted` values, or NaN if they are not there."""
    if fitted.dtype.kind in "biuf" or pd.Series(fitted).infer_objects().dtype.kind in "biuf":
        return column.astype(float)
    codes = pd.Index(np.unique(fitted.astype(str))).get_indexer(column.astype(str))
    return np.where(codes < 0, np.nan, codes)


def fitted(model: Model) -> Array:
    """A row for each training row. A value that the model imputes counts as its column's mean."""
    columns = [_as_numbers(column, column) for _, _, column in _columns(model)]
    values = np.ma.masked_invalid(np.column_stack([np.empty((len(model), 0)), *columns]))
    return np.where(values.mask, values.mean(axis=0).filled(0.0), values.data)


def new(model: Model, rows: NewRows) -> Array:
    """The same columns for new rows. One that was not given is NaN."""
    count, columns = rows.cases.size, []
    given = {name: data.read_with_gaps(name, value).values for name, value in rows.values.items()}
    for name, position, column in _columns(model):
        labels = model.tables[name].columns
        entry = name if labels is None else f"{name}[{labels[position]!r}]"
        if name in rows.unspecified or entry in rows.unspecified:
            columns.append(np.full(count, np.nan))
        else:
            columns.append(_as_numbers(given[name].reshape(count, -1)[:, position], column))
    return np.column_stack([np.empty((count, 0)), *columns])
