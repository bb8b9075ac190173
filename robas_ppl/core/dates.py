"""Dates as users hold them, and the whole periods that they stand for."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Table, is_polars
from robas_ppl.core.errors import DataError

_KINDS_OF_DATES = ("datetime64", "datetime", "date", "period")
# ISO dates that were never parsed, which sort as text just as they do in time.
_ISO_DATE = r"\d{4}-\d\d"
_ISO_OFFSET = r"(?:Z|[+-]\d\d:?\d\d)$"
_DAY, _YEAR = pd.Timedelta(days=1), 365.2425
# A step within this share of a day, a month, a quarter or a year is one of those.
_ROUGHLY = 0.1
# A weekday that has no row in this many days is closed, and is no period.
_DAYS_TO_SEE_CLOSURES = 28
# The step is the commonest one between dates, if this share of the steps have it.
_REGULAR = 0.2


class Cycle(NamedTuple):
    """A peak that returns after this many periods may be off by `slack` of them."""

    length: float
    slack: int


# Without dates, the rows may be days, months or weeks.
_USUAL_CYCLES = Cycle(7, 0), Cycle(12, 0), Cycle(_YEAR / 7, 1), Cycle(_YEAR, 3)


def are_dates(labels: pd.Index) -> bool:
    """Whether these are dates of any type, or ISO text."""
    kind = labels.inferred_type
    return kind in _KINDS_OF_DATES or (kind == "string" and bool(labels.str.match(_ISO_DATE).all()))


def as_index(values: Any) -> pd.Index:
    """A column of any library, or a single value."""
    if is_polars(values):  # Python's own values keep dates and zones, as NumPy's do not
        values = values.to_list()
    if not isinstance(values, pd.Series | pd.Index | list):
        values = np.ravel(values)
    index = pd.Index(values, tupleize_cols=False)
    return pd.Index(index.to_list()) if index.dtype in (object, "category") else index


def read_dates(name: str, values: Any) -> pd.Index:
    """A `DatetimeIndex`; or numbers, which count periods. Text is read as local time."""
    index = as_index(values)
    if index.hasnans:
        rows = Table(index.isna()).name_rows(index.isna())
        raise DataError(f"{name} has no date in {rows}. Fill or drop those rows.")
    if index.dtype.kind in "iuf":
        return _numbers(name, index)
    if not are_dates(index):
        raise DataError(
            f"{name} holds values such as {index[0]!r}, which are neither dates, ISO text nor "
            "numbers. Convert them, as with pd.to_datetime(..., format=...)."
        )
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    try:
        if index.inferred_type == "string":
            timed = index.str.contains(r"\d[T ]\d")
            index = index.where(~timed, index.str.replace(_ISO_OFFSET, "", regex=True))
        elif index.inferred_type == "datetime":  # several offsets, as with summer time
            index = index.map(lambda date: date.replace(tzinfo=None))
        return pd.to_datetime(index, format="ISO8601")
    except (ValueError, TypeError) as error:
        raise DataError(f"{name} holds a date that cannot be read ({error}). Mend it.") from error


def _numbers(name: str, index: pd.Index) -> pd.Index:
    """A date typed as a number would seem to jump at each month's end."""
    for digits, layout in ((8, "%Y%m%d"), (6, "%Y%m")):
        if index.min() / 10 ** (digits - 4) >= 1900 and index.max() / 10 ** (digits - 4) < 2200:
            raise DataError(
                f"{name} holds numbers such as {index[0]}, which look like dates. Convert them, as "
                f'with pd.to_datetime(..., format="{layout}"); or count the periods from zero.'
            )
    if not np.isfinite(index).all():
        raise DataError(f"{name} has infinite values. Fill or drop those rows.")
    return index


def like(known: pd.Index, dates: pd.Index) -> pd.Index:
    """`dates` in the zone of those that are `known`. Without a zone, a date is local time."""
    if isinstance(known, pd.DatetimeIndex) != isinstance(dates, pd.DatetimeIndex):
        raise DataError(
            f"The fitted rows have times such as {known[-1]}, and the new ones such as {dates[0]}. "
            "Give both as dates, or both as numbers."
        )
    if not isinstance(known, pd.DatetimeIndex) or not isinstance(dates, pd.DatetimeIndex):
        return dates
    if known.tz is not None and dates.tz is not None:
        return dates.tz_convert(known.tz)
    summer = np.ones(len(dates), bool)
    return dates.tz_localize(known.tz, ambiguous=summer, nonexistent="shift_forward")


@dataclass(frozen=True)
class Calendar:
    """Periods of `step` days, or of `step` units if the times are numbers, counted from `origin`.

    `weekmask` holds the weekdays that are open, if the periods are days.
    """

    origin: Any = 0.0
    step: float = 1.0
    weekmask: tuple[bool, ...] | None = None

    @classmethod
    def of(cls, dates: pd.Index) -> "Calendar":
        if not isinstance(dates, pd.DatetimeIndex):
            return cls(float(dates.min()), _usual_step(dates.to_numpy(float)))
        local = dates.tz_localize(None)
        step = _usual_step(np.asarray((local - local.min()) / _DAY))
        if step < 1 - _ROUGHLY:
            return cls(local.min(), step)
        days = local.normalize()
        step = _usual_step(np.asarray((days - days.min()) / _DAY))
        step = next((_YEAR / k for k in (12, 4, 1) if abs(step * k / _YEAR - 1) < _ROUGHLY), step)
        if step > 1:
            return cls(days.min(), step)
        is_open = np.isin(np.arange(7), days.day_of_week) | (days.nunique() < _DAYS_TO_SEE_CLOSURES)
        return cls(days.min(), 1.0, tuple(is_open.tolist()))

    @property
    def is_dated(self) -> bool:
        return isinstance(self.origin, pd.Timestamp)

    def periods(self, dates: pd.Index) -> Array:
        """The nearest whole period of each."""
        if not isinstance(dates, pd.DatetimeIndex):
            return np.rint((dates.to_numpy(float) - self.origin) / self.step).astype(int)
        local = dates.tz_localize(None)
        if self.weekmask is not None:
            days = local.to_numpy().astype("datetime64[D]")
            return np.busday_count(np.datetime64(self.origin.date()), days, self.weekmask)
        local = local.normalize() if self.step >= 1 else local
        return np.rint(np.asarray((local - self.origin) / _DAY) / self.step).astype(int)

    def moments(self, dates: pd.Index) -> pd.Index:
        """The dates without any time of day, unless the periods are shorter than one."""
        if not isinstance(dates, pd.DatetimeIndex) or self.step < 1:
            return dates
        return dates.tz_localize(None).normalize()

    def is_closed_on(self, dates: pd.Index) -> bool:
        """Whether any of these falls on a weekday that has no period."""
        if self.weekmask is None or not isinstance(dates, pd.DatetimeIndex):
            return False
        return not np.array(self.weekmask)[dates.day_of_week].all()

    def following(self, last: Any, counts: Array) -> pd.Index:
        """The times that are so many periods after the time `last`."""
        if not self.is_dated:
            return pd.Index(last + counts * (int(self.step) if self.step % 1 == 0 else self.step))
        if self.weekmask is not None and not all(self.weekmask):
            step = pd.offsets.CustomBusinessDay(weekmask=self.weekmask)
        elif (months := round(12 * self.step / _YEAR, 6)) % 1 == 0 and months:
            ends = last.is_month_end
            step = pd.offsets.MonthEnd(int(months)) if ends else pd.DateOffset(months=int(months))
        else:
            step = (self.step * _DAY).round("s")
        local = last.tz_localize(None)
        return like(pd.Index([last]), pd.Index([local + int(count) * step for count in counts]))

    @property
    def cycles(self) -> tuple[Cycle, ...]:
        """The day, the week and the year, where they are longer than a period."""
        if not self.is_dated:
            return _USUAL_CYCLES
        per_day = sum(self.weekmask) / 7 if self.weekmask else 1 / self.step
        # A feast that keeps to its weekday moves by some days from year to year.
        year = Cycle(_YEAR * per_day, round(4 * per_day))
        return tuple(c for c in (Cycle(per_day, 0), Cycle(7 * per_day, 0), year) if c.length > 1.5)

    @property
    def season(self) -> int:
        """The periods in the shortest cycle; one if that is not known."""
        return round(self.cycles[0].length) if self.is_dated and self.cycles else 1


def _usual_step(times: Array) -> float:
    steps = np.diff(np.unique(times))
    if not len(steps):
        return 1.0
    distinct, counts = np.unique(steps.round(9), return_counts=True)
    is_regular = counts.max() > max(_REGULAR * len(steps), 1)
    return float(
        distinct[counts.argmax()] if is_regular else np.quantile(steps, 0.5, method="lower")
    )
