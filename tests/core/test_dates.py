import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import robas_ppl as rp
from robas_ppl.core.dates import Calendar, read_dates

# Summer time starts within them, and two are missing.
DAYS = pd.date_range("2024-03-27", periods=10).delete([5, 6])
ZONED = DAYS.tz_localize("Europe/Paris")


def periods(values):
    dates = read_dates("date", values)
    return Calendar.of(dates).periods(dates).tolist()


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        ZONED,
        DAYS.to_numpy(),
        DAYS.to_period("D"),
        DAYS + pd.to_timedelta([9, 10, 9, 11, 9, 8, 9, 10], "h"),
        list(DAYS.date),
        list(DAYS.strftime("%Y-%m-%d")),
        pd.Series(DAYS.strftime("%Y-%m-%d"), dtype="category"),
        [each.isoformat() for each in ZONED],
        [datetime.datetime.fromisoformat(each.isoformat()) for each in ZONED],
        pl.Series(list(DAYS.date)),
        pl.Series(list(DAYS.to_pydatetime())).dt.replace_time_zone("Europe/Paris"),
        DAYS.day_of_year.to_numpy(),
    ],
)
def test_dates_give_the_same_periods_however_they_are_held(values):
    assert periods(values) == [0, 1, 2, 3, 4, 7, 8, 9]


@pytest.mark.parametrize(
    ("freq", "season"),
    [("h", 24), ("D", 7), ("B", 5), ("W", 52), ("MS", 12), ("ME", 12), ("QE", 4), ("YS", 1)],
)
def test_a_regular_series_is_one_period_a_row_and_goes_on_as_it_began(freq, season):
    dates = pd.date_range("1950-01-01", periods=203, freq=freq)
    calendar = Calendar.of(dates[:200])
    assert calendar.periods(dates).tolist() == list(range(203))
    assert calendar.season == season
    assert calendar.following(dates[199], np.arange(1, 4)).tolist() == dates[200:].tolist()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["03/04/2024", "04/04/2024"], "neither dates, ISO text nor numbers"),
        ([20240131, 20240201], "look like dates"),
        ([202412, 202501], "look like dates"),
        (["2024-02-28", "2024-02-30"], "cannot be read"),
        (pd.to_datetime(["2024-02-28", None]), "no date in row 1"),
    ],
)
def test_dates_that_are_unclear_are_refused(values, message):
    with pytest.raises(rp.DataError, match=message):
        read_dates("date", values)
