"""`fit_each` hands on a series' columns and keys as they are, and executors fail in our words."""

import datetime
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from decimal import Decimal

import arviz as az
import distributed
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from helpers import quiet

import robas_ppl as rp
from robas_ppl.core import executors

SALES = pd.DataFrame(
    {"shop": ["mill", "quay"] * 5, "y": [10.0, 50, 11, 51, 12, 52, 13, 53, 14, 54]}
)


def robust(model, posterior=None, **settings):
    settings = {"cost": rp.Newsvendor(1, 1), "ambiguity": rp.Nominal()} | settings
    known = rp.Trace({"mu": np.full(4, 100.0)})
    return rp.robust_decision(model, posterior=posterior or known, progress=False, **settings)


def flat(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 100)), 2), obs=y)


MEDIANS = robust(flat, rp.Empirical())


def by_hour_and_size(X, y):
    """It works only on polars' own types."""
    shift = X["at"].dt.hour().to_numpy() + 50.0 * X["size"].to_physical().to_numpy()
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mu + shift, 0.01), obs=np.asarray(y))


def by_columns(at, size, y):
    by_hour_and_size({"at": at, "size": size}, y)


@pytest.mark.parametrize(
    ("model", "columns"), [(by_columns, {}), (by_hour_and_size, {"X": ["at", "size"]})]
)
def test_polars_columns_reach_the_model_as_they_are(model, columns):
    hours, sizes = np.arange(6, 22), np.arange(16) // 2 % 2
    long = pl.DataFrame(
        {
            "shop": ["mill", "quay"] * 8,
            "at": [datetime.datetime(2025, 7, 1, hour) for hour in hours],
            "size": pl.Series(np.array(["small", "big"])[sizes], dtype=pl.Enum(["small", "big"])),
            "y": 100.0 + hours + 50 * sizes,
        }
    ).with_columns(pl.col("at").dt.replace_time_zone("Asia/Tokyo"))
    new = long[[3, 8, 13, 10]]
    with quiet():
        fits = robust(model).fit_each(long, by="shop", columns=columns)
        for joint in False, True:
            table = rp.to_frame(fits.decide(given=new, scenarios=20, joint=joint))
            assert list(table.index) == [("quay", 0), ("quay", 2), ("mill", 1), ("mill", 3)]
            assert table["x"].to_numpy() == pytest.approx([159, 119, 114, 166], abs=0.05)


def test_the_outcome_may_stand_beside_the_new_rows():
    def heated(heat, y):
        mu = numpyro.sample("mu", dist.Normal(0, 100))
        numpyro.sample("y", dist.Normal(mu + heat, 0.01), obs=y)

    long = SALES.assign(heat=np.arange(10.0), y=100 + np.arange(10.0)).rename(columns={"y": 7})
    with quiet():
        fits = robust(heated).fit_each(long, by=pd.Index(["shop"]), columns={"y": 7})
        table = rp.to_frame(fits.decide(given=long[2:6].replace({7: 103}, np.nan), scenarios=20))
    assert table["x"].droplevel("shop").to_dict() == pytest.approx(
        {row: 100 + row for row in range(2, 6)}, abs=0.05
    )


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    "keys",
    [
        [datetime.date(2025, 9, 2), datetime.date(2025, 2, 9)],
        [False, True],
        [datetime.time(18), datetime.time(6, 30)],
        [datetime.timedelta(days=7), datetime.timedelta(hours=1)],
        [Decimal("0.75"), Decimal("1.50")],
        [pd.Timestamp(f"2025-0{month}-01", tz="Europe/Oslo").to_pydatetime() for month in (7, 1)],
        ["007", "True"],
    ],
    ids=lambda keys: type(keys[0]).__name__,
)
def test_keys_come_back_as_they_went_in(keys, library, tmp_path):
    long = library.DataFrame({"key": keys * 5, **SALES.to_dict("list")})
    for by, expected in ("key", keys), (["key", "shop"], [(keys[0], "mill"), (keys[1], "quay")]):
        fits = MEDIANS.fit_each(long, by=by)
        assert list(fits) == expected and expected[1] in fits
        with quiet():
            result = fits.decide()
        assert rp.to_frame(result)["x"].round().to_dict() == dict(
            zip(expected, [12, 52], strict=True)
        )
    result.to_netcdf(str(tmp_path / "each.nc"))
    assert list(rp.to_frame(az.from_netcdf(tmp_path / "each.nc")).index) == expected


@pytest.mark.parametrize(
    "keys",
    [["mill", "mill\N{NO-BREAK SPACE}"], ["Quay", "quay"], ["café", "cafe\u0301"], [12, "12"]],
)
def test_keys_that_may_be_one_series_are_pointed_out(keys):
    with pytest.warns(rp.RobasWarning, match="fitted as two series"):
        assert list(MEDIANS.fit_each(SALES.assign(shop=keys * 5), by="shop")) == keys


def test_a_column_that_nearly_names_an_optional_argument_is_pointed_out():
    model = robust(lambda y, rain=None: flat(y), rp.Empirical())
    long = SALES.assign(**{"Rain ": 0.0})
    with pytest.warns(rp.RobasWarning, match="columns={'rain': 'Rain '}"):
        model.fit_each(long, by="shop")
    model.fit_each(long, by="shop", columns={"rain": "Rain "})


def test_frames_without_plain_names_or_keys_are_refused():
    with pytest.raises(rp.DataError, match="several levels of column names"):
        MEDIANS.fit_each(SALES.groupby("shop", as_index=False).agg(["sum", "max"]), by="shop")
    with pytest.raises(rp.DataError, match="one label in each row"):
        MEDIANS.fit_each(SALES.assign(shop=[["mill"], ["quay"]] * 5), by="shop")


@pytest.mark.parametrize("library", [pd, pl])
def test_an_outcome_that_was_read_as_text_is_named(library):
    long = library.DataFrame({"shop": ["mill"] * 3, "rain": [0.0, 1, 2], "y": ["7,5", "8", "9"]})
    with pytest.raises(rp.DataError, match=r"y holds text.*'7,5'"):
        robust(lambda rain, y: flat(y)).fit_each(long, by="shop")


def test_a_constraint_on_several_series_is_said_to_bind_each_alone():
    shelf = rp.Newsvendor(1, 1, constraints=lambda x: [x.sum() <= 30])
    with pytest.warns(rp.RobasWarning, match="each of the 2 series alone"):
        table = rp.to_frame(MEDIANS.fit_each(SALES, by="shop").decide(cost=shelf))
    assert table["x"].to_numpy() == pytest.approx([12, 30], abs=1e-4)
    MEDIANS.fit_each(SALES[1::2], by="shop").decide(cost=shelf)


def test_a_closed_dask_client_is_named_and_the_remedy_works(tmp_path):
    options = {"processes": False, "protocol": "inproc"}
    options |= dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with distributed.Client(n_workers=1, threads_per_worker=1, **options) as client:
        fits = MEDIANS.fit_each(SALES, by="shop", executor=client)
        first, again = (executors.submit(client, int) for _ in range(2))
        first.cancel()
        assert first.key != again.key and executors.result(again) == 0
        fits["mill"].save(tmp_path / "mill.nc")  # xarray takes its locks from an open client
        assert MEDIANS.load(tmp_path / "mill.nc")
    for call in (
        fits.decide,
        lambda: MEDIANS.fit_each(SALES, by="shop", executor=client),
        lambda: rp.compare(MEDIANS, {"y": SALES["y"]}, ["saa"], executor=client),
    ):
        with pytest.raises(rp.RobasError, match=r"takes no more work.*executor=None"):
            call()
    assert rp.to_frame(fits.decide(executor=None))["x"].round().tolist() == [12, 52]


def test_a_pool_whose_worker_dies_before_any_series_ends():
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, os._exit, (1,)) as pool,
        pytest.raises(rp.RobasError, match=r"BrokenProcessPool.*executor=None"),
    ):
        MEDIANS.fit_each(SALES, by="shop", executor=pool)


def test_a_model_that_cannot_travel_is_named():
    lock = threading.Lock()

    def locked(y):
        with lock:
            flat(y)

    with ThreadPoolExecutor(1) as pool, pytest.raises(rp.SettingError, match="cannot be sent"):
        robust(locked, rp.Empirical()).fit_each(SALES, by="shop", executor=pool)
