"""A model's arguments as JSON and numeric arrays, so that a file can hold them without pickle.

A value becomes itself if JSON has its type, and otherwise `[tag, *parts]`. Saved fits hold these
tags, so none may be renamed or read differently.
"""

import datetime
import io
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

import jax
import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array, is_polars
from robas_ppl.results import zones

Encoded: TypeAlias = bool | int | float | str | list["Encoded"] | None


class UnstorableError(Exception):
    """The value is, or holds, a function or an object of a class that has no tag."""


class Encoder:
    """Collects the numeric `arrays` that its encoded values refer to by position."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def __call__(self, value: object) -> Encoded:
        if value is None or type(value) in (bool, int, float, str):
            return value  # type: ignore[return-value]
        if type(value) is np.ndarray and value.dtype.kind in "iuf" and value.ndim and value.size:
            # netCDF has no half precision.
            self.arrays.append(value.astype(float) if value.dtype == np.float16 else value)
            return ["numbers", len(self.arrays) - 1, value.dtype.name]
        tag, *parts = _parts(value)
        return [tag, *map(self, parts)]


def decode(encoded: Encoded, arrays: list[Array]) -> Any:
    """The value again."""
    if not isinstance(encoded, list):
        return encoded
    tag, *parts = [decode(part, arrays) for part in encoded]
    if tag == "numbers":
        return arrays[parts[0]].astype(parts[1])
    return _BUILDERS[tag](*parts)


def _parts(value: Any) -> tuple[Any, ...]:
    """A tag, and the simpler values from which its builder makes `value`."""
    match value:
        case list() | tuple() if type(value) in (list, tuple):
            return type(value).__name__, *value
        case dict() if type(value) is dict:
            return "dict", *value.items()
        case range():
            return "range", value.start, value.stop, value.step
        case Decimal():
            return "decimal", str(value)
        case _ if value is pd.NaT or value is pd.NA:
            return (str(value),)
        case pd.Timestamp():
            return "timestamp", pd.DatetimeIndex([value])
        case datetime.datetime():
            return "datetime", value.isoformat()
        case datetime.date():
            return "date", value.isoformat()
        case datetime.time():
            return "time", value.isoformat()
        case pd.Timedelta():
            return "pandas timedelta", value.to_timedelta64()
        case datetime.timedelta():
            return "timedelta", value.days, value.seconds, value.microseconds
        case np.busdaycalendar():
            return "calendar", value.weekmask, value.holidays
        case np.generic():
            return "numpy scalar", np.asarray(value)
        case np.ma.MaskedArray():
            return "masked", value.data, np.ma.getmaskarray(value)
        case np.ndarray():
            return _array_parts(value)
        case jax.Array():
            return "jax", np.asarray(value)
        case xr.DataArray():
            coords = {name: (each.dims, _labels(each)) for name, each in value.coords.items()}
            return "data array", value.values, coords, value.dims, value.name
    if is_polars(value):
        return _polars_parts(value)
    return _pandas_parts(value)


def _labels(coordinate: xr.DataArray) -> Any:
    """NumPy has no type for dates with a zone, periods or categories."""
    return coordinate.values if isinstance(coordinate.dtype, np.dtype) else coordinate.to_index()


def _array_parts(value: Array) -> tuple[Any, ...]:
    if value.dtype.kind in "Mm":
        return "viewed", value.view(np.int64), value.dtype.name
    if value.dtype.kind == "b" and value.ndim:
        return "viewed", value.view(np.uint8), "bool"
    if value.dtype.kind not in "biufUO":
        raise UnstorableError(type(value).__name__)
    return "items", value.ravel().tolist(), value.shape, value.dtype.str


def _pandas_parts(value: Any) -> tuple[Any, ...]:
    match value:
        case pd.DataFrame():
            return "frame", value.columns, value.index, *(c.array for _, c in value.items())
        case pd.Series():
            return "series", value.array, value.index, value.name
        case pd.RangeIndex():
            return "range index", range(value.start, value.stop, value.step), value.name
        case pd.MultiIndex():
            return "multi index", *(value.get_level_values(i) for i in range(value.nlevels))
        case pd.DatetimeIndex() if value.freq is not None:
            return "date range", value.array, value.freq, value.name
        case pd.Index():
            return "index", value.array, value.name
        case pd.offsets.BaseOffset() if hasattr(pd.offsets, type(value).__name__):
            # Its `freqstr` leaves out the working days, holidays and opening hours.
            return "offset", type(value).__name__, value.n, value.normalize, value.kwds
        case pd.Period():
            return "period", value.ordinal, value.freqstr
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case pd.Categorical():
            return "categorical", value.codes, value.categories, bool(value.ordered)
        case pd.arrays.DatetimeArray() if value.tz is not None:
            if zones.named(zone := zones.name_of(value.tz)) is not None:
                return "zoned", value.tz_convert(None).to_numpy(), zone
        case pd.arrays.PeriodArray():
            return "periods", value.asi8, value.freqstr
        case pd.api.extensions.ExtensionArray():
            if isinstance(pd.Series(value).dtype, np.dtype):
                return "same", value.to_numpy()
            return "extension", value.to_numpy(object, na_value=None).tolist(), str(value.dtype)
    raise UnstorableError(type(value).__name__)


def _polars_parts(value: Any) -> tuple[Any, ...]:
    """In Arrow's file format, which keeps every type of column but that of Python objects."""
    is_column = hasattr(value, "to_frame")
    frame = value.to_frame() if is_column else value
    if not hasattr(frame, "write_ipc") or any(kind.is_object() for kind in frame.dtypes):
        raise UnstorableError(type(value).__name__)
    return "arrow", np.frombuffer(frame.write_ipc(None).getvalue(), np.uint8), is_column


def _from_arrow(pl: Any, content: Array, is_column: bool) -> Any:
    frame = pl.read_ipc(io.BytesIO(content.tobytes()))
    return frame.to_series() if is_column else frame


def _offset(name: str, n: int, normalize: bool, options: dict[str, Any]) -> pd.offsets.BaseOffset:
    return getattr(pd.offsets, name)(n, normalize, **options)


def _date_range(dates: Any, freq: str | pd.offsets.BaseOffset, name: Any) -> pd.DatetimeIndex:
    """Releases up to 0.2.0 wrote `freqstr`. Where that does not give the dates, it is dropped."""
    index = pd.DatetimeIndex(dates, name=name)
    with suppress(ValueError):
        index.freq = freq
    return index


def _zoned(utc: Array, zone: str) -> pd.arrays.DatetimeArray:
    """In a zone that is unknown here the instants stay in UTC. A model that reads their hours
    then fails the check of its fingerprint."""
    return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zones.named(zone) or "UTC").array


def _items(items: list[Any], shape: tuple[int, ...], dtype: str) -> Array:
    return np.fromiter(items, dtype, len(items)).reshape(shape)


def _frame(columns: pd.Index, index: pd.Index, *values: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(values)), index).set_axis(columns, axis=1)


def _polars(build: Callable[..., Any]) -> Callable[..., Any]:
    """polars is imported only for a file that holds its types."""

    def built(*parts: Any) -> Any:
        import polars

        return build(polars, *parts)

    return built


_BUILDERS: dict[str, Callable[..., Any]] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "range": range,
    "decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": datetime.timedelta,
    "pandas timedelta": pd.Timedelta,
    "NaT": lambda: pd.NaT,
    "<NA>": lambda: pd.NA,
    "calendar": np.busdaycalendar,
    "offset": _offset,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "timestamp": lambda index: index[0],
    "same": lambda value: value,
    "numpy scalar": lambda array: array[()],
    "masked": np.ma.MaskedArray,
    "viewed": lambda array, dtype: array.view(dtype),
    "items": _items,
    "jax": jax.device_put,
    "data array": lambda values, coords, dims, name: xr.DataArray(values, coords, dims, name),
    "frame": _frame,
    "series": lambda values, index, name: pd.Series(values, index, name=name),
    "range index": lambda steps, name: pd.RangeIndex(steps, name=name),
    "multi index": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "date range": _date_range,
    "index": lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
    "categorical": pd.Categorical.from_codes,
    "zoned": _zoned,
    "periods": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq).array,
    "extension": pd.array,
    "arrow": _polars(_from_arrow),
    # Only releases up to 0.2.0 wrote these.
    "NaTType": lambda _: pd.NaT,
    "polars frame": _polars(lambda pl, *columns: pl.DataFrame(list(columns))),
    "polars enum": _polars(lambda pl, name, values, known: pl.Series(name, values, pl.Enum(known))),
    "polars series": _polars(
        lambda pl, name, values, coded: pl.Series(name, values, pl.Categorical if coded else None)
    ),
}
