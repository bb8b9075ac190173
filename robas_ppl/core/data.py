"""Users' arrays, columns and frames as NumPy arrays with their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from robas_ppl.core.errors import DataError, SettingError

Array: TypeAlias = NDArray[Any]

# ArviZ's names for the dimensions that count samples.
SAMPLE_DIMS = ("chain", "draw", "sample")


@dataclass(frozen=True)
class Axis:
    """A named dimension; `labels` is None where the user gave none."""

    name: str
    size: int
    labels: pd.Index | None = None

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.size) if self.labels is None else self.labels


@dataclass(frozen=True)
class Table:
    """An array with the labels of its first two dimensions."""

    values: Array
    index: pd.Index | None = None
    columns: pd.Index | None = None

    @property
    def numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @property
    def constant(self) -> bool:
        """Whether all its rows are equal."""
        return bool((self.values == self.values[:1]).all())

    def name_rows(self, bad: Array) -> str:
        """Name the first rows in which `bad` holds, for a message."""
        rows = np.flatnonzero(bad.reshape(len(bad), -1).any(axis=1))
        shown = rows[:8] if self.index is None else self.index[rows[:8]].astype(str)
        text = ("row " if len(rows) == 1 else "rows ") + ", ".join(map(str, shown))
        if len(rows) > 8:
            text += f" and {len(rows) - 8} more"
        if self.columns is not None and bad.ndim == 2:
            text += f" (columns {list(self.columns[bad.any(axis=0)][:8])})"
        return text


def is_array(value: Any) -> bool:
    """Whether `value` is a list or any library's array, column or frame."""
    return isinstance(value, list | range) or len(getattr(value, "shape", ())) > 0


def read(name: str, value: Any) -> Table:
    """Convert to float64, int64, bool or objects, and refuse missing values."""
    table = read_with_gaps(name, value)
    require_complete(name, table)
    return table


def require_complete(name: str, table: Table) -> None:
    """Refuse missing values."""
    missing = np.asarray(pd.isna(table.values))
    if missing.any():
        raise DataError(
            f"{name} has missing values (NaN, null or masked) in {table.name_rows(missing)}. "
            "Drop or fill those rows."
        )


def read_with_gaps(name: str, value: Any) -> Table:
    """Convert to float64, int64, bool or objects. Every missing number becomes NaN."""
    index = columns = None
    if isinstance(value, xr.Dataset):
        value = value.to_dataframe()[list(value.data_vars)]
    elif isinstance(value, Mapping):
        value = _frame(name, value)
    if isinstance(value, pd.Series | pd.DataFrame):
        index = value.index
    if hasattr(value, "columns"):
        columns = pd.Index(list(value.columns))
    elif hasattr(value, "indexes"):
        index, columns, *_ = [value.indexes.get(dim) for dim in value.dims] + [None, None]
    try:
        values = np.atleast_1d(
            value.to_numpy() if isinstance(value, pd.DataFrame) else np.asarray(value)
        )
        if isinstance(value, list | tuple) and values.dtype.kind == "U":
            values = np.asarray(value, object)  # one text would otherwise turn all into text
    except ValueError as error:
        raise DataError(f"{name} has rows of different lengths. Make it rectangular.") from error
    missing = np.asarray(pd.isna(values)) | np.ma.getmask(value if np.ma.isMA(value) else 0)
    if missing.any() and values.dtype.kind not in "Mm":
        values = np.where(
            missing, np.nan, values.astype(float if values.dtype.kind in "biuf" else object)
        )
    kind: str = values.dtype.kind
    if kind == "O":
        held = pd.api.types.infer_dtype(values.ravel())
        kinds = {"integer": "i", "boolean": "b", "floating": "f", "decimal": "f", "empty": "f"}
        kind = kinds.get(held, "O")
        if kind in "ib" and missing.any():
            kind = "f"
        if kind == "O" and all(isinstance(item, int | float | np.number) for item in values.flat):
            kind = "f"
    if kind in "iu" and values.size and values.max() > np.iinfo(np.int64).max:
        kind = "f"
    dtype = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_}.get(kind, values.dtype)
    return Table(values.astype(dtype), index, columns)


def _frame(name: str, columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(columns))
    except ValueError as error:
        raise DataError(f"{name} must map each label to a column of one length: {error}") from error


def cast_exactly(values: Array, dtype: np.dtype[Any]) -> Array:
    """`values` in this type if that changes none of them, and otherwise as they are."""
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    return cast if np.array_equal(cast, values) else values


def samples_as_rows(value: Any) -> Any:
    """ArviZ samples with one row per sample, wherever `chain`, `draw` or `sample` stand."""
    if isinstance(value, xr.DataTree) and not value.children:
        value = value.to_dataset()
    if not isinstance(value, xr.DataArray | xr.Dataset):
        return value
    lead = [dim for dim in SAMPLE_DIMS if dim in value.dims]
    if not lead:
        return value
    if isinstance(value, xr.Dataset):
        frames = {name: samples_as_rows(variable) for name, variable in value.items()}
        if len(frames) == 1:
            return next(iter(frames.values()))
        if not all(isinstance(frame, pd.Series) for frame in frames.values()):
            raise DataError(f"The samples hold several arrays, {list(frames)}. Select one by name.")
        return pd.DataFrame(frames)
    value = value.transpose(*lead, ...)
    own = [value.get_index(dim) for dim in value.dims[len(lead) :]]
    rows = value.values.reshape(int(np.prod(value.shape[: len(lead)])), -1)
    if not own:
        return pd.Series(rows[:, 0])
    if len(own) == 1:
        return pd.DataFrame(rows, columns=own[0])
    labels = [", ".join(map(str, parts)) for parts in pd.MultiIndex.from_product(own)]
    return pd.DataFrame(rows, columns=labels)


def require_numbers(name: str, table: Table) -> None:
    """Refuse text and infinite values."""
    if not table.numeric:
        text = np.vectorize(lambda item: not isinstance(item, int | float))(table.values)
        raise DataError(
            f"{name} holds text or other non-numbers, such as {str(table.values[text][0])!r}, in "
            f"{table.name_rows(text)}. Convert it to numbers, for example with pandas.to_numeric."
        )
    infinite = np.isinf(table.values)
    if infinite.any():
        raise DataError(
            f"{name} has infinite values in {table.name_rows(infinite)}. Drop or correct them."
        )


def read_points(name: str, value: Any) -> Table:
    """Read `(N,)` or `(N, D)` finite numbers as a float64 `(N, D)` table."""
    table = read(name, value)
    if table.values.size == 0:
        raise DataError(f"{name} has no rows. Pass at least one.")
    if table.values.ndim > 2:
        raise DataError(f"{name} must have shape (N,) or (N, D), not {table.values.shape}.")
    require_numbers(name, table)
    values = table.values.astype(float).reshape(len(table.values), -1)
    return Table(values, table.index, table.columns)


def match_labels(name: str, have: Sequence[Any], want: Sequence[Any]) -> Array:
    """Positions in `have` of the labels in `want`."""
    position = {label: i for i, label in enumerate(have)}
    if list(have) == list(want):
        return np.arange(len(want))
    if len(position) < len(have) or any(label not in position for label in want):
        raise DataError(
            f"{name} is labelled {list(have)[:12]}, but the labels needed are "
            f"{list(want)[:12]}. Give each of them once."
        )
    return np.array([position[label] for label in want])


def align(name: str, have: pd.Index | None, want: Axis) -> Array | slice:
    """The positions that put values labelled `have` in the order of `want`.

    Everything that has labels is aligned here. Values without labels go by position, as do those
    numbered 0, 1, 2 in order, which is how pandas and xarray say "no labels". Any other labels must
    match: an axis without labels counts as numbered from 0.
    """
    if have is None or (len(have) == want.size == 1 and want.labels is None):
        return slice(None)
    numbered = have.equals(pd.RangeIndex(len(have)))
    if numbered and set(have) != set(want.index):
        return slice(None)
    if want.labels is None and set(have) != set(want.index):
        raise DataError(
            f"{name} is labelled {list(have)[:12]}, but the data have no labels to match them to. "
            f"Label the data, as in a DataFrame, or give {name} as a plain list in their order."
        )
    return match_labels(name, list(have), list(want.index))


def _labelled(value: Any) -> tuple[Any, pd.Index | None]:
    """The values and the labels of a mapping, a column, or a frame with one row."""
    if isinstance(value, xr.Dataset):
        value = value.to_dataarray()
    if isinstance(value, Mapping):
        return list(value.values()), pd.Index(list(value), tupleize_cols=False)
    if isinstance(value, xr.DataArray) and value.ndim == 1:
        value = value.to_series()
    if isinstance(value, pd.DataFrame) and value.shape[1] == 1 < len(value):
        value = value.iloc[:, 0]
    if isinstance(value, pd.Series):
        return value.tolist(), value.index
    if hasattr(value, "columns") and len(value) == 1:
        return np.asarray(value)[0].tolist(), pd.Index(list(value.columns))
    return value, None


def setting_values(name: str, value: Any, *, finite: bool = True) -> Array:
    """The numbers in a scalar, a vector, or anything that labels one number per column."""
    values = np.asarray(_labelled(value)[0])
    if values.dtype.kind not in "iuf" or values.ndim > 1 or values.size == 0:
        raise SettingError(f"{name} must be a number or one number per column, not {value!r}.")
    if np.isnan(values).any() or (finite and np.isinf(values).any()):
        raise SettingError(f"{name} must be finite, but it is {value!r}.")
    return values.astype(float)


def per_column(name: str, value: Any, columns: Axis) -> Array:
    """One number per column, matched by label. Only a number with no label serves them all."""
    values = np.atleast_1d(setting_values(name, value, finite=False))
    labels = _labelled(value)[1]
    values = values[align(name, labels, _level_of(labels, columns))]
    if values.size != columns.size and (values.size > 1 or labels is not None):
        raise SettingError(
            f"{name} has {values.size} values, but the outcome has {columns.size} column(s) or "
            "new row(s). Give one plain number, or one for each."
        )
    return np.broadcast_to(values, columns.size).copy()


def is_per_case(value: Any, column: Axis | None = None) -> bool:
    """Whether a setting for an outcome of one `column` speaks of its cases: new rows, or series.

    It does if it has several values, or a label that is not the column's own.
    """
    values, labels = _labelled(value)
    if labels is None:
        return np.size(values) > 1
    return column is None or column.labels is None or not labels.equals(column.labels)


def per_case(name: str, value: Any, cases: Axis) -> list[float]:
    """One number per case. Unlike a lone column, a lone case must have the label that names it."""
    return per_column(name, value, Axis(cases.name, cases.size, cases.index)).tolist()


def _level_of(labels: pd.Index | None, axis: Axis) -> Axis:
    """Rows labelled by product and day may take values that are labelled by product alone."""
    index = axis.labels
    if labels is None or labels.nlevels > 1 or not isinstance(index, pd.MultiIndex):
        return axis
    levels = [index.get_level_values(i) for i in range(index.nlevels)]
    covered = [level for level in levels if level.isin(labels).all()]
    named = [level for level in covered if level.name == labels.name] or covered
    return Axis(axis.name, axis.size, named[0]) if len(named) == 1 else axis


def thin(points: Array, most: int) -> Array:
    """At most `most` rows, evenly spaced in sorted order, so the order of rows is irrelevant."""
    if len(points) <= most:
        return points
    return points[np.lexsort(points.T[::-1])[evenly(len(points), most)]]


def evenly(total: int, count: int) -> Array:
    """The midpoints of `count` equal strata of `range(total)`."""
    return ((np.arange(count) + 0.5) * total / count).astype(int)


def frozen(values: Array) -> Array:
    """A view that cannot be written to."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


def ceil_div(total: int, size: int) -> int:
    """How many parts of this size hold `total`."""
    return (total + size - 1) // size


def flattened(name: str, axes: Sequence[Axis]) -> Axis:
    """Several dimensions as one, in C order."""
    if len(axes) == 1:
        return axes[0]
    if not axes:
        return Axis(name, 1)
    parts = pd.MultiIndex.from_product([axis.index for axis in axes])
    return Axis(name, len(parts), pd.Index([", ".join(map(str, each)) for each in parts]))


def is_polars(value: object) -> bool:
    """Polars is optional, so its objects are known by their module."""
    return type(value).__module__.startswith("polars")
