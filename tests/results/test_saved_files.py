"""A save that returns can be loaded, and one that fails leaves the old file as it was."""

import datetime
import enum
import errno
import json
import os
import resource
import signal
import stat
from pathlib import Path

import dateutil.tz
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from pandas.tseries.holiday import USFederalHolidayCalendar
from polars.testing import assert_series_equal

import robas_ppl as rp
from robas_ppl.results import encoding, fit_file, zones
from robas_ppl.results.encoding import Encoder, decode

pytestmark = pytest.mark.filterwarnings("ignore::robas_ppl.RobasWarning")

# Written by version 0.2.0, from `level`, with the arguments that its test describes.
RELEASED = Path(__file__).parents[1] / "data" / "fit_0.2.0_calendars.nc"
Y = np.arange(8) + 0.5


def level(y, **calendars):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 100)), 2), obs=y)


def robust(model=level, mu=4.0):
    known = rp.Trace({"mu": np.full((4, *np.shape(mu)), mu)})
    return rp.robust_decision(
        model, cost=rp.Newsvendor(1, 1), ambiguity=rp.Nominal(), posterior=known, progress=False
    )


def stored(value):
    encode = Encoder()
    return decode(json.loads(json.dumps(encode(value))), encode.arrays)


@pytest.fixture(scope="module")
def fit():
    return robust().fit(Y)


@pytest.mark.parametrize(
    "freq",
    [
        "2W-WED",
        "QE-JAN",
        "90min",
        pd.offsets.CustomBusinessDay(weekmask="Tue Wed Sat", holidays=["2025-12-24"]),
        pd.offsets.CustomBusinessDay(calendar=np.busdaycalendar("1010100")),
        pd.offsets.CustomBusinessMonthBegin(calendar=USFederalHolidayCalendar()),
        pd.offsets.CustomBusinessHour(start=["07:00", "15:00"], end=["11:00", "19:00"]),
        pd.DateOffset(years=1, days=2),
        pd.offsets.FY5253(weekday=5, startingMonth=1),
        pd.offsets.Easter(),
    ],
    ids=lambda freq: freq if isinstance(freq, str) else type(freq).__name__,
)
def test_an_index_keeps_its_calendar(freq):
    index = pd.date_range("2025-12-01", periods=8, freq=freq)
    copy = stored(index)
    pd.testing.assert_index_equal(copy, index)
    assert copy.shift(20).equals(index.shift(20))


@pytest.mark.parametrize(
    "zone",
    [
        "Australia/Sydney",
        dateutil.tz.gettz("America/Santiago"),
        dateutil.tz.tzoffset("IST", 19800),
        dateutil.tz.tzlocal(),
        datetime.timezone(datetime.timedelta(hours=1), "CET"),
        datetime.timezone(datetime.timedelta(hours=-7), "PDT"),
    ],
    ids=str,
)
def test_dates_keep_their_instants_and_their_local_hours(zone):
    index = pd.date_range("2025-01-15 12:00", periods=4, freq="91D", tz=zone)
    samples = pd.DataFrame(np.arange(12.0).reshape(3, 4), columns=index)
    table = rp.to_frame(rp.solve(rp.Newsvendor(1, 1), samples, rp.Nominal()))
    for copy in stored(index), table.index:
        assert [each.isoformat() for each in copy] == [each.isoformat() for each in index]


def test_a_zone_is_found_whichever_machine_named_it():
    summer = datetime.datetime(2025, 7, 1)
    for name, hours in [
        ("tzfile('/opt/env/share/zoneinfo/Europe/Lisbon')", 1),
        ("tzfile('America/Denver')", -6),
        ("pytz.FixedOffset(-150)", -2.5),
    ]:
        assert zones.named(name).utcoffset(summer) == datetime.timedelta(hours=hours)
    assert zones.named("PDT") is zones.named("tzfile('/nowhere/Atlantis')") is None


@pytest.mark.parametrize(
    "value",
    [
        pd.Series(pd.cut([1, 5, 9], [0, 4, 10])),
        pd.Series([datetime.time(9, 30), pd.NaT, pd.NA, datetime.timedelta(1, 2, 3)]),
        [pd.Period("2025Q2"), pd.Timedelta(hours=5)],
        xr.DataArray([1, 2], {"day": pd.date_range("2025-01-01", periods=2, tz="Asia/Tokyo")}),
        xr.DataArray([1, 2], {"month": pd.period_range("2025-01", periods=2, freq="M")}),
    ],
    ids=["bins", "objects", "scalars", "zoned coords", "period coords"],
)
def test_other_labels_are_stored_exactly(value):
    assert repr(stored(value)) == repr(value)


def test_a_polars_column_keeps_its_type():
    noon = pl.Series("at", [datetime.datetime(2025, 6, 1, 12), None], pl.Datetime("ms"))
    for column in (
        noon.dt.replace_time_zone("Asia/Kolkata"),
        noon - noon,
        pl.Series("n", [1, None], pl.Int8),
        pl.Series("pair", [[1.0, 2.0]], pl.Array(pl.Float32, 2)),
    ):
        assert_series_equal(stored(column), column)


def test_a_fit_on_a_shop_calendar_decides_the_same_when_loaded(tmp_path):
    zone = dateutil.tz.gettz("Pacific/Auckland")
    days = pd.bdate_range("2025-04-01", periods=8, freq="C", weekmask="Thu Fri Sat", tz=zone)
    fit = robust().fit(pd.Series(Y, days))
    fit.save(tmp_path / "fit.nc")
    before, after = (
        rp.to_frame(each.decide(given="observed", scenarios=20))
        for each in (fit, robust().load(tmp_path / "fit.nc"))
    )
    pd.testing.assert_frame_equal(before, after)
    assert list(after.index) == list(days)


def test_a_model_of_local_hours_in_polars_decides_the_same_when_loaded(tmp_path):
    def hourly(at, y):
        mean = numpyro.sample("mu", dist.Normal(0, 100)) + at.dt.hour().to_numpy()
        numpyro.sample("y", dist.Normal(mean, 0.01), obs=y)

    at = pl.Series("at", [datetime.datetime(2025, 6, 1, hour) for hour in range(8)])
    at = at.dt.replace_time_zone("America/Lima")
    robust(hourly).fit(at, 4.0 + np.arange(8)).save(tmp_path / "fit.nc")
    result = robust(hourly).load(tmp_path / "fit.nc").decide(given={"at": at[5:6]}, scenarios=20)
    assert result["decision"]["x"].item() == pytest.approx(9, abs=0.05)


def test_the_calendars_that_version_0_2_0_wrote_open():
    assert robust().load(RELEASED)
    seen = fit_file.read(RELEASED).arguments.values
    dates = {name: [each.isoformat() for each in seen[name].index] for name in seen}
    # Sunday to Thursday in dateutil's Asia/Jerusalem, across the start of summer time.
    assert dates["y"][4:6] == ["2025-03-27T00:00:00+02:00", "2025-03-30T00:00:00+03:00"]
    # DateOffset(months=3) in tzutc(), and two opening hours a day in a tzoffset.
    assert dates["quarters"][1] == "2024-05-10T00:00:00+00:00"
    assert dates["shifts"][1:] == ["2025-01-06T07:00:00-03:30", "2025-01-07T06:00:00-03:30"]
    assert np.array_equal(seen["y"], Y)


def test_a_file_keeps_its_permissions_and_a_link_stays_one(fit, tmp_path):
    real, link, plain = tmp_path / "store" / "monday.nc", tmp_path / "latest.nc", tmp_path / "plain"
    real.parent.mkdir()
    link.symlink_to("store/monday.nc")
    fit.save(link)
    plain.touch()
    assert real.stat().st_mode == plain.stat().st_mode
    real.write_bytes(b"old")
    real.chmod(0o640)
    fit.save(link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert robust().load(real) and os.listdir(real.parent) == ["monday.nc"]
    with pytest.raises(rp.SettingError, match="name of a file"):
        fit.save(real.parent)


@pytest.fixture
def old_file(tmp_path):
    """A file that the test must leave as it is, with nothing beside it."""
    path = tmp_path / "fit.nc"
    path.write_bytes(b"yesterday")
    yield path
    assert path.read_bytes() == b"yesterday" and list(tmp_path.iterdir()) == [path]


def test_a_write_that_runs_out_of_room_raises(fit, old_file):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            fit.save(old_file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG


@pytest.mark.parametrize("builder", [None, lambda *parts: np.zeros(8)], ids=["fails", "misreads"])
def test_a_fit_that_would_not_load_is_not_saved(builder, old_file, monkeypatch):
    monkeypatch.setitem(encoding._BUILDERS, "series", builder)
    with pytest.raises(rp.DataError, match="would not load again"):
        robust().fit(pd.Series(Y)).save(old_file)


def test_labels_that_a_file_cannot_hold_are_named(old_file):
    Size = enum.Enum("Size", "small large")

    def sizes(y):
        with pm.Model(coords={"size": list(Size)}) as model:
            pm.Normal("y", pm.Normal("mu", 0, 100, dims="size").sum(), 2, observed=y)
        return model

    with pytest.raises(rp.DataError, match=r"cannot hold \(Size\)"):
        robust(sizes, [2.0, 2.0]).fit(Y).save(old_file)
