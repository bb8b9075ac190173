"""The `Time` setting, and where among a user's data the dates and the groups are."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr
from pandas.api.types import is_list_like

from robas_ppl.core import checks
from robas_ppl.core.dates import are_dates, as_index, read_dates
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.timeline import Stamps


@dataclass(frozen=True)
class Time:
    """The rows are in time. The level may drift, and errors made ahead calibrate the predictive.

    `time=True` is `Time()`, and `time="date"` is `Time("date")`.

    Parameters
    ----------
    dates
        The name of an argument, of a column or of an index that holds each row's date, or a number
        that counts periods. `fit` takes it by this name even if the model does not. None takes the
        only dates in the data, or else the order of the rows.
    by
        The name of each row's group, such as its shop. Each group has a level of its own.
    half_life
        The periods after which a row counts for half in the level. None chooses it from the data,
        and `math.inf` allows no drift.
    """

    dates: str | None = None
    by: str | None = None
    half_life: float | None = None

    def __post_init__(self) -> None:
        for name in ("dates", "by"):
            if not isinstance(value := getattr(self, name), str | None):
                raise SettingError(f"{name} must be a name, such as 'date', not {value!r:.60}.")
        if self.half_life not in (None, math.inf):
            checks.number("half_life", self.half_life, 0, strict=True)

    @property
    def _names(self) -> list[str]:
        return [name for name in (self.dates, self.by) if name is not None]


def read_time(time: object) -> Time | None:
    if time is None or time is False or isinstance(time, Time):
        return time or None
    if time is True or isinstance(time, str):
        return Time(None if time is True else str(time))
    raise SettingError(
        f'time must be True, a name such as "date", or rp.Time(...), not {time!r:.60}. To give the '
        'dates themselves, set time="date" and pass them to fit as date=.'
    )


def find(time: Time | None, data: Mapping[str, Any]) -> Stamps:
    """Of rows to fit. Without `time`, any plain dates, for the warning of drift."""
    name, dates = time.dates if time else None, None
    if name is not None:
        dates = read_dates(name, _required("time", name, data))
    elif found := _dates_among(data):
        if time is not None and len(found) > 1:
            raise DataError(
                f"The data hold several sets of dates, {list(found)}. Name one, as in "
                f"time={next(iter(found))!r}."
            )
        name, values = next(iter(found.items()))
        try:
            dates = read_dates(name or "The index", values)
        except DataError:
            if time is not None:
                raise
    return Stamps(dates, _groups(time, data), name)


def find_later(time: Time | None, fitted: Stamps, data: Mapping[str, Any]) -> Stamps:
    """Of new rows, whose dates may be left out, or be called otherwise."""
    values = None if fitted.name is None else named(fitted.name, data)
    if values is None and fitted.dates is not None and len(found := _dates_among(data)) == 1:
        (values,) = found.values()
    dates = None if values is None else read_dates(fitted.name or "The index", values)
    return Stamps(dates, _groups(time, data), fitted.name)


def named(name: str, data: Mapping[str, Any]) -> Any:
    """The argument, column or index of this name; None if there is none."""
    return data[name] if name in data else next((v for n, v in _parts(data) if n == name), None)


def _required(setting: str, name: str, data: Mapping[str, Any]) -> Any:
    if (values := named(name, data)) is None:
        names = [*dict.fromkeys(n for n in (*data, *(n for n, _ in _parts(data))) if n)]
        raise DataError(
            f"{setting} names {name!r}, but the data have only {names[:12]}. Pass each row's "
            f"{name} too, as {name}=... or as a column."
        )
    return values


def _groups(time: Time | None, data: Mapping[str, Any]) -> pd.Index | None:
    if time is None or time.by is None:
        return None
    groups = as_index(_required("Time's by", time.by, data))
    if groups.hasnans:
        raise DataError(f"{time.by} is missing in some rows. Fill or drop them.")
    return groups


def _indexes(data: Mapping[str, Any]) -> Iterator[tuple[str | None, pd.Index]]:
    for value in data.values():
        if isinstance(value, xr.DataArray) and value.ndim and value.dims[0] in value.indexes:
            yield str(value.dims[0]), value.indexes[value.dims[0]]
        elif isinstance(value, pd.Series | pd.DataFrame):
            for level, name in enumerate(value.index.names):
                yield name if isinstance(name, str) else None, value.index.get_level_values(level)


def _columns(data: Mapping[str, Any]) -> Iterator[tuple[str | None, Any]]:
    for name, value in data.items():
        if hasattr(value, "columns"):
            yield from ((str(column), value[column]) for column in value.columns)
        elif len(getattr(value, "shape", ())) == 1 or _is_flat_list(value):
            yield name, value


def _is_flat_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and not is_list_like(value[0])


def _parts(data: Mapping[str, Any]) -> Iterator[tuple[str | None, Any]]:
    yield from _columns(data)
    yield from _indexes(data)


def _dates_among(data: Mapping[str, Any]) -> dict[str | None, Any]:
    """An index of dates is the rows' own, and comes before any column."""
    for parts in (_indexes(data), _columns(data)):
        found: dict[str | None, Any] = {}
        for name, values in parts:
            if getattr(getattr(values, "dtype", None), "kind", "O") in "biuf":
                continue
            start = as_index(values.head(1) if hasattr(values, "head") else values[:1])
            if len(start) and start.dtype.kind in "OM" and are_dates(start):
                found.setdefault(name, values)
        if found:
            return found
    return {}
