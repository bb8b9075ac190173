"""New rows of a covariate: put in the form of the training rows, and compared with them."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core import data
from robas_ppl.core.data import Array, Axis, Table
from robas_ppl.core.errors import DataError
from robas_ppl.models.arguments import take

# A new value is far when it lies beyond the training range by more than this many times its width.
# A trend may be followed for as long again as it was observed; a slipped digit goes further.
_FAR_WIDTHS = 1.0


def _two_unlike(values: Array) -> tuple[int, int]:
    """Two complete rows that differ in as many entries as any do; for numbers, by the most."""
    flat = values.reshape(len(values), -1)
    complete = np.flatnonzero(~pd.isna(flat).any(axis=1))
    rows = complete if len(complete) else np.arange(len(flat))
    column = data.read_with_gaps("", flat[rows, 0])
    if flat.shape[1] == 1 and column.numeric:
        return int(rows[column.values.argmin()]), int(rows[column.values.argmax()])
    return int(rows[0]), int(rows[(flat[rows] != flat[rows[0]]).sum(axis=1).argmax()])


@dataclass(frozen=True)
class Covariate:
    """A covariate as it was fitted.

    Attributes
    ----------
    original, passed
        As the user gave it, and as the model received it.
    table
        Its values, with the column labels of the data or else of the model.
    label
        What messages call its new rows, unless they are in `given`.
    """

    name: str
    original: Any
    passed: Any
    table: Table
    label: str | None = None

    @property
    def _label(self) -> str:
        return self.label or f"given[{self.name!r}]"

    def stand_ins(self, count: int, which: int) -> Any:
        """Copies of one of two training rows, which differ where any do."""
        return take(self.passed, np.full(count, _two_unlike(self.table.values)[which]))

    def completed(self, value: Any, stand_in: int) -> tuple[Any, list[Any]]:
        """A frame with stand-ins in the fitted columns that it lacks, and those columns."""
        columns = self.table.columns
        if (
            columns is None
            or not hasattr(value, "columns")
            or not columns.isin(list(value.columns)).any()
        ):
            return value, []
        absent = [column for column in columns if column not in list(value.columns)]
        if absent and not isinstance(value, pd.DataFrame):
            value = pd.DataFrame(value.to_dict(as_series=False))
        for column in absent:
            trained = self.table.values[:, columns.get_loc(column)]
            value = value.copy()
            value[column] = trained[_two_unlike(trained)[stand_in]]
        return value, absent

    def conform(self, value: Any, *, allows_gaps: bool = False) -> tuple[Any, Table]:
        """New rows as the model takes them, and as a table."""
        value = self._by_label(value)
        table, shape = data.read_with_gaps(self._label, value), np.shape(self.passed)[1:]
        if not (allows_gaps or pd.isna(self.table.values).any()):
            data.require_complete(self._label, table)
        values = table.values
        if table.columns is not None and self.table.columns is not None:
            values = values[:, self._positions(table.columns)]
        if values.size == 0:
            raise DataError(f"{self._label} has no rows. Pass at least one.")
        single = np.prod(shape) == 1 and values.size == len(values)
        if not (values.shape[1:] == shape or values.shape == shape or single):
            raise DataError(
                f"{self._label} has shape {values.shape}, but each row needs shape {shape}."
            )
        values = values.reshape(-1, *shape)
        if self.table.numeric:
            data.require_numbers(self._label, table)
            values = data.cast_exactly(values, self.table.values.dtype)
        index = table.index if len(values) == len(table.values) else None
        table = Table(values, index, self.table.columns)
        return self._in_kind(value, table), table

    def _positions(self, labels: pd.Index) -> Array | slice:
        columns = self.table.columns
        assert columns is not None
        return data.align(self._label, labels, Axis(self.name, len(columns), columns))

    def _by_label(self, value: Any) -> Any:
        """Rows first, and only the columns that were fitted, since others may hold anything."""
        several = self.table.values.ndim == 2 and self.table.values.shape[1] > 1
        if isinstance(value, xr.DataArray) and isinstance(self.original, xr.DataArray):
            value = value.transpose(..., *(d for d in self.original.dims[1:] if d in value.dims))
        if several and isinstance(value, xr.DataArray) and value.ndim == 1:
            value = value.to_series()
        if several and isinstance(value, pd.Series):
            value = value.to_frame().T.infer_objects()
        if isinstance(value, dict):
            value = pd.DataFrame({key: np.atleast_1d(column) for key, column in value.items()})
        if hasattr(value, "columns") and self.table.columns is not None:
            names = pd.Index(list(value.columns))
            value = value[list(names[self._positions(names)])]
        return value

    def _in_kind(self, value: Any, table: Table) -> Any:
        passed, values = self.passed, table.values
        if isinstance(passed, pd.DataFrame):
            columns = [
                self._column(pd.Series(values[:, i], table.index), trained)
                for i, (_, trained) in enumerate(passed.items())
            ]
            return pd.concat(columns, axis=1)
        if isinstance(passed, pd.Series):
            return self._column(pd.Series(values, table.index), passed)
        if isinstance(passed, pd.Categorical):
            return self._column(pd.Series(values), pd.Series(passed, name=self.name)).array
        if isinstance(passed, pd.Index):
            return pd.Index(self._column(pd.Series(values), passed.to_series()))
        if isinstance(passed, xr.DataArray):
            coords = {dim: passed[dim] for dim in passed.dims[1:] if dim in passed.coords}
            return xr.DataArray(values, coords, passed.dims)
        if isinstance(passed, jax.Array):
            return jax.device_put(values)
        if data.is_polars(passed):
            return self._in_polars(values)
        return values

    def _column(self, new: pd.Series, trained: pd.Series) -> pd.Series:
        """A category's code depends on the other categories, so it takes the training ones."""
        new = new.infer_objects().rename(trained.name)
        if isinstance(trained.dtype, pd.CategoricalDtype):
            self._require_known(new.to_numpy(), trained.cat.categories)
            return new.astype(trained.dtype)
        if trained.dtype.kind in "biuf":
            data.require_numbers(self._label, table := data.read_with_gaps(self._label, new))
            values = data.cast_exactly(table.values, trained.to_numpy().dtype)
            return pd.Series(values, new.index, name=trained.name)
        if isinstance(trained.dtype, pd.DatetimeTZDtype) and new.dtype.kind == "M":
            return new if new.dt.tz is None else new.dt.tz_convert(trained.dt.tz)
        return new

    def _in_polars(self, values: Array) -> Any:
        import polars as pl

        framed = isinstance(self.passed, pl.DataFrame)
        columns, table = [], values.reshape(len(values), -1)
        for i, trained in enumerate(self.passed.get_columns() if framed else [self.passed]):
            column = data.read(self._label, table[:, i]).values
            if trained.dtype in (pl.Enum, pl.Categorical):
                known = trained.dtype.categories if trained.dtype == pl.Enum else trained.unique()
                self._require_known(column, pd.Index(known.to_list()))
            if trained.dtype.is_numeric():
                columns.append(
                    pl.Series(trained.name, data.cast_exactly(column, trained.to_numpy().dtype))
                )
            else:
                columns.append(pl.Series(trained.name, column.tolist()).cast(trained.dtype))
        return pl.DataFrame(columns) if framed else columns[0]

    def _require_known(self, labels: Array, categories: pd.Index) -> None:
        unknown = list(pd.Index(labels).difference(categories, sort=False))
        if unknown:
            raise DataError(
                f"{self._label} holds the categories {unknown[:8]}, but the model was fitted with "
                f"{list(categories)[:12]}. Use one of those."
            )

    def extrapolations(self, new: Table) -> list[str]:
        """A sentence for each column whose new values are unlike all the training ones."""
        trained = self.table.values.reshape(len(self.table.values), -1)
        values, found = new.values.reshape(len(new.values), -1), []
        for i in range(trained.shape[1]):
            seen, asked = (data.read_with_gaps(self.name, v[:, i]) for v in (trained, values))
            name = self.name
            if trained.shape[1] > 1:
                name += f"[{i if self.table.columns is None else self.table.columns[i]!r}]"
            if seen.numeric and asked.numeric and not pd.isna(seen.values).all():
                low, high = float(np.nanmin(seen.values)), float(np.nanmax(seen.values))
                margin = _FAR_WIDTHS * (high - low)
                odd = (asked.values < low - margin) | (asked.values > high + margin)
                fitted = f"ranges from {low:.4g} to {high:.4g}"
            elif pd.api.types.infer_dtype(seen.values) == "string":
                odd, fitted = ~pd.Index(asked.values).isin(seen.values), "never is"
            else:
                continue
            if odd.any():
                rows = Table(asked.values, new.index).name_rows(odd)
                value = asked.values[odd].tolist()[0]
                found.append(f"{name} is {value!r} in {rows}, and in the training rows {fitted}")
        return found
