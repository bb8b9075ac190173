"""Rows that arrive after a fit, joined to the model's arguments."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core import data
from robas_ppl.core.data import Array
from robas_ppl.core.dates import are_dates, like
from robas_ppl.core.errors import DataError
from robas_ppl.models import arguments, query
from robas_ppl.models.graph import Arguments
from robas_ppl.models.model import Model


def along_rows(model: Model) -> list[str]:
    """The arguments that new rows lengthen."""
    names = model.row_arguments if model.independent and model.resizable else model.along_rows
    return list(dict.fromkeys(names))


def _counts(model: Model) -> list[str]:
    """The arguments that say how many rows there are."""
    if model.independent and model.resizable:
        return model.row_counts
    lengths = {len(model), *(len(model.tables[name].values) for name in model.along_rows)}
    return [
        name for name, value in model.original.items() if type(value) is int and value in lengths
    ]


def read(model: Model, passed: Arguments) -> tuple[dict[str, Any], dict[str, Any]]:
    """The new rows, in the kinds of the fitted ones; and any other argument that has changed."""
    names, added, tables = along_rows(model), {}, {}
    if not names:
        raise DataError(
            "The model holds its data itself. Make it a function of them, to update it."
        )
    if missing := [name for name in names if name not in passed]:
        raise DataError(f"update() needs the new rows of {missing} too.")
    for name in names:
        fitted = replace(query.covariate(model, name), passed=model.original[name], label=name)
        added[name], tables[name] = fitted.conform(passed[name], allows_gaps=not model.independent)
    arguments.require_aligned(tables)
    changed = {
        name: value
        for name, value in passed.items()
        if name not in (*names, *_counts(model)) and not _is_same(value, model.original.get(name))
    }
    return added, changed


def _is_same(value: Any, fitted: Any) -> bool:
    return value is fitted or (
        np.shape(value) == np.shape(fitted) and np.array_equal(value, fitted)
    )


def count(added: Arguments) -> int:
    return len(next(iter(added.values())))


def labelled(fitted: Arguments, added: Arguments, dates: pd.Index | None) -> dict[str, Any]:
    """With labels that go on from the fitted rows': the new rows' own, if those are such."""
    made = dict(added)
    for name, new in added.items():
        if isinstance(old := fitted[name], pd.Series | pd.DataFrame):
            made[name] = new.set_axis(_labels(old.index, new.index, dates))
    return made


def _labels(old: pd.Index, new: pd.Index, dates: pd.Index | None) -> pd.Index:
    if isinstance(old, pd.DatetimeIndex) and not are_dates(new) and dates is not None:
        return dates.rename(old.name)
    if isinstance(old, pd.DatetimeIndex) and isinstance(new, pd.DatetimeIndex):
        return like(old, new)
    if old.dtype.kind == "i" and (new.dtype.kind != "i" or new.isin(old).any()):
        return pd.RangeIndex(old.max() + 1, old.max() + 1 + len(new))
    return new


def joined(first: Arguments, second: Arguments) -> dict[str, Any]:
    """Either may lack an argument of the other."""
    made = {**first, **second}
    for name in first.keys() & second.keys():
        made[name] = arguments.append(first[name], second[name])
        if isinstance(made[name], pd.Series | pd.DataFrame):
            made[name] = made[name].set_axis(first[name].index.append(second[name].index))
    return made


def whole(model: Model, recent: Arguments) -> dict[str, Any]:
    """The arguments of a fit to the model's rows and then the `recent` ones."""
    if not recent:
        return dict(model.original)
    counts = {name: model.original[name] + count(recent) for name in _counts(model)}
    return joined(model.original, recent) | counts


def outcomes(model: Model, added: Arguments) -> Array | None:
    """The new rows' outcomes, `(row, column)`, as the model observes them.

    They take the place of its first rows, so that it keeps its size. None if that changes the
    others, as when the model scales its data, or if they are not all valid.
    """
    size, rows = count(added), len(model)
    if size >= rows:
        return None
    replaced = {}
    for name, value in added.items():
        new = query.covariate(model, name).conform(value)[0]
        rest = arguments.take(model.arguments[name], np.arange(size, rows))
        replaced[name] = arguments.append(new, rest)
        # A model of counts may cast a fraction away.
        table = data.read_with_gaps(name, value)
        holds_counts = model.graph.discrete and name in model.sources and table.values.ndim == 1
        if holds_counts and (not table.numeric or (table.values % 1).any()):
            return None
    graph = model.rebuilt(replaced)
    if graph is None or graph.masked:
        return None
    y = graph.observed.reshape(rows, -1).astype(float)
    is_valid = np.isfinite(y).all() and not (model.graph.discrete and (y % 1).any())
    return y[:size] if is_valid and np.array_equal(y[size:], model.y[size:]) else None
