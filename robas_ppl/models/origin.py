"""Where among a model's arguments the outcome's data are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Table, cast_exactly, read_with_gaps
from robas_ppl.models.arguments import in_own_kind

# A model may keep this many opening values for its lags, and observe the rest.
_MOST_LAGS = 400


@dataclass(frozen=True)
class Origin:
    """The outcome is these `rows` of an argument; of one `column` of it, if that is not None."""

    argument: str
    rows: Array
    column: int | None = None

    def replaced(self, value: Any, y: Array) -> Any:
        """The argument with `y` as the outcome's data."""
        table = read_with_gaps(self.argument, value)
        if self.column is not None and isinstance(value, pd.DataFrame):
            frame = value.copy()
            frame.isetitem(self.column, self._put(value.iloc[:, self.column].to_numpy(), y))
            return frame
        values = table.values.copy()
        if self.column is None:
            values = self._put(values, y)
        else:
            values = values.astype(np.result_type(values, y))
            values[:, self.column] = self._put(values[:, self.column], y)
        if isinstance(value, pd.Series):
            return pd.Series(values, value.index, name=value.name)
        if isinstance(value, pd.DataFrame):
            return pd.DataFrame(values, value.index, value.columns)
        return in_own_kind(value, Table(values))

    def _put(self, values: Array, y: Array) -> Array:
        changed = values.astype(float)
        changed[self.rows] = y.reshape(len(y), *values.shape[1:])
        return cast_exactly(changed, values.dtype)


def find(tables: Mapping[str, Table], outcome: str, observed: Array) -> Origin | None:
    """None if the model holds its data itself, or transforms them; or if they are not numbers."""
    if not Table(observed).numeric:
        return None
    names = sorted(tables, key=lambda name: name != outcome.removesuffix("_observed"))
    for name in names:
        table = tables[name]
        if table.numeric and (rows := _rows_in(table.values, observed)) is not None:
            return Origin(name, rows)
    for name in names:
        values = tables[name].values
        for column in range(values.shape[1]) if values.ndim == 2 and observed.ndim == 1 else ():
            part = read_with_gaps(name, values[:, column])
            if part.numeric and (rows := _rows_in(part.values, observed)) is not None:
                return Origin(name, rows, column)
    return None


def _rows_in(values: Array, observed: Array) -> Array | None:
    """All the rows, all but the first few, or all that are not missing."""
    lags = len(values) - len(observed)
    if lags < 0 or values[0].size != observed[0].size:
        return None
    flat, wanted = values.reshape(len(values), -1), observed.reshape(len(observed), -1)
    candidates = [np.flatnonzero(~np.isnan(flat).any(axis=1))]
    if lags <= _MOST_LAGS:
        candidates.insert(0, np.arange(lags, len(values)))
    return next((r for r in candidates if np.array_equal(flat[r], wanted, equal_nan=True)), None)
