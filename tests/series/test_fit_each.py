"""`fit_each`, against `fit` on each series alone."""

import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import arviz as az
import distributed
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from helpers import NEWSVENDOR, get, quiet

import robas_ppl as rp
from robas_ppl.core import executors

RNG = np.random.default_rng(0)
LENGTHS = {"roll": 20, "loaf": 27, "=cake": 40, "tart": 23}
LONG = pd.concat(
    [
        pd.DataFrame({"sku": sku, "price": RNG.uniform(1, 2, n), "y": RNG.poisson(2 * n, n)})
        for sku, n in LENGTHS.items()
    ],
    ignore_index=True,
).sample(frac=1, random_state=0)
KEYS = list(LONG["sku"].unique())


def counts(y):
    rate = numpyro.sample("rate", dist.LogNormal(3, 3))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Poisson(rate), obs=y)


def scaled_by_its_data(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(0, 500)), y.std()), obs=y)


def priced(price, y, noise=1.0):
    a, b = (numpyro.sample(name, dist.Normal(0, 500)) for name in "ab")
    numpyro.sample("y", dist.Normal(a + b * price, noise), obs=y)


def robust(model, cost=NEWSVENDOR, **settings):
    return rp.robust_decision(model, cost=cost, progress=False, **settings)


def alone(model, sku, *names, **constants):
    return model.fit(*(LONG.loc[LONG["sku"] == sku, name] for name in names), **constants)


@pytest.fixture(scope="module")
def fits():
    return robust(counts).fit_each(LONG, by="sku")


@pytest.fixture(scope="module")
def table(fits):
    with quiet():
        return rp.to_frame(fits.decide())


def assert_same(table, sku, result):
    for name in ("x", "worst_case_cost", "cost_bound", "radius"):
        assert np.array_equal(np.ravel(table.loc[sku, name]), np.ravel(get(result, name)))


def test_each_series_gets_the_numbers_of_its_own_fit(fits, table):
    assert list(table.index) == list(fits) == KEYS and table.index.name == "sku"
    assert table["rows"].to_dict() == LENGTHS and (table["error"] == "").all()
    with quiet():
        for sku in KEYS:
            assert_same(table, sku, alone(robust(counts), sku, "y").decide())
        assert_same(table, "loaf", pickle.loads(pickle.dumps(fits))["loaf"].decide())


def test_series_do_not_share_a_model_that_reads_their_data():
    model = robust(scaled_by_its_data, ambiguity=rp.KL())
    with quiet():
        table = rp.to_frame(model.fit_each(LONG[LONG["sku"] != "=cake"], by="sku").decide())
        for sku in table.index:
            assert_same(table, sku, alone(model, sku, "y").decide())


def test_series_that_share_a_simulator_sample_their_own_data():
    model = robust(counts, posterior=rp.RobustNUTS(100, 100, 1))
    with quiet():
        fits = model.fit_each(LONG[LONG["sku"] != "=cake"], by="sku")
    for sku, fit in fits.items():
        with quiet():
            result = fit.decide(ambiguity=rp.Nominal())
        y = LONG.loc[LONG["sku"] == sku, "y"].to_numpy()
        # The tarts hold a 70, whose tail probability is so near the cut that it may be left out.
        kept = ~get(result, "discounted", "diagnostics").astype(bool)
        assert kept[y != 70].all()
        assert get(result, "rate", "posterior").mean() == pytest.approx(y[kept].mean(), abs=0.7)


@pytest.mark.parametrize(
    "held",
    [
        lambda long: pl.DataFrame(long.to_dict("list")),
        lambda long: long.set_index("sku"),
        lambda long: long.astype(
            {"sku": pd.CategoricalDtype(["none", *sorted(KEYS)]), "y": "Int16"}
        ),
    ],
    ids=["polars", "indexed", "categorical"],
)
def test_the_frame_may_be_held_in_any_way(held, table):
    with quiet():
        other = rp.to_frame(robust(counts).fit_each(held(LONG), by="sku").decide())
    pd.testing.assert_series_equal(other["x"], table["x"])


def test_covariates_constants_and_new_rows():
    model = robust(priced, ambiguity=rp.KL())
    long = LONG[LONG["sku"] != "=cake"].rename(columns={"y": "sold"})
    new = pd.DataFrame({"sku": ["loaf", "pie", "loaf", "roll"], "price": [1.2, 1.0, 1.8, 1.5]})
    with quiet():
        fits = model.fit_each(long, "sku", columns={"y": "sold"}, constants={"noise": 7.0})
        own = alone(model, "loaf", "price", "y", noise=7.0).decide(given=new[new["sku"] == "loaf"])
    with pytest.warns(rp.RobasWarning) as caught:
        table = rp.to_frame(fits.decide(given=new))
    assert "2 of 4 series have no decision" in str(caught[0].message)
    assert_same(table, "loaf", own)
    assert list(table.loc["loaf"].index) == [0, 2]
    assert "was not in the data" in table.loc["pie", "error"].item()
    assert "no rows of this series" in table.loc["tart", "error"].item()


def test_unit_costs_and_service_levels_by_series(fits):
    short, level = (
        pd.Series([1.0, 5, 9, 20], sorted(KEYS)),
        dict.fromkeys(KEYS, 0.1) | {"roll": 0.9},
    )
    with quiet():
        cost = rp.Newsvendor(3, short)
        table = rp.to_frame(fits.decide(cost=cost, subject_to=[rp.ServiceLevel(level)]))
        for sku in ("roll", "tart"):
            limits = [rp.ServiceLevel(level[sku])]
            own = fits[sku].decide(cost=rp.Newsvendor(3, short[sku]), subject_to=limits)
            assert_same(table, sku, own)
    with pytest.raises(rp.DataError, match="backorder is labelled"):
        fits.decide(cost=rp.Newsvendor(3, short[1:]))


def test_a_failure_is_visible_loses_no_other_and_survives_saving(table, tmp_path):
    bad = pd.DataFrame({"sku": "gap", "y": [3, np.nan, 4]})
    long = pd.concat([LONG, bad]).assign(week=pd.Timestamp("2026-01-05", tz="Europe/Paris"))
    with pytest.warns(rp.RobasWarning, match="1 of 5 series could not be fitted"):
        fits = robust(counts).fit_each(long, by=["sku", "week"])
    ((key, reason),) = fits.failures.items()
    assert key[0] == "gap" and "missing values" in reason and key not in fits
    with quiet():
        result = fits.decide()
    result.to_netcdf(str(tmp_path / "each.nc"))
    saved = rp.to_frame(az.from_netcdf(tmp_path / "each.nc"))
    pd.testing.assert_frame_equal(saved, rp.to_frame(result), check_index_type=False)
    assert np.isnan(saved.loc[key, "x"]) and saved.loc[key, "error"] == reason
    assert np.array_equal(saved["x"][:-1], table["x"])
    with pytest.raises(rp.DataError, match=r"fits\[key\]"):
        rp.plot_decision(result)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (LONG, {"by": "shop"}, "no column"),
        (LONG.drop(columns="y"), {"by": "sku"}, r"needs \['y'\]"),
        (LONG, {"by": "sku", "columns": {"price": "y"}}, "argument: column"),
        (LONG.assign(sku=LONG["sku"].where(LONG.index != 7)), {"by": "sku"}, "row 7"),
        (LONG[:0], {"by": "sku"}, "no rows"),
        (LONG["y"].to_numpy(), {"by": "sku"}, "DataFrame"),
        (LONG.assign(y=0.5), {"by": "sku"}, "whole numbers"),
        (LONG, {"by": "sku", "executor": 4}, "executor must be"),
    ],
)
def test_refusals_say_what_to_change(data, options, message):
    with pytest.raises(rp.RobasError, match=message):
        robust(counts).fit_each(data, **options)


def test_a_model_that_has_changed_is_refused():
    shift = [0.0]

    def model(y):
        mu = numpyro.sample("mu", dist.Normal(0, 500))
        numpyro.sample("y", dist.Normal(mu + shift[0], 7), obs=y)

    fits = robust(model).fit_each(LONG[LONG["sku"] == "roll"], by="sku")
    shift[0] = 10.0
    with pytest.raises(rp.ModelError, match="has changed"):
        fits.decide()


@pytest.mark.long
def test_a_process_pool_gives_the_same_numbers(table):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool, quiet():
        fits = robust(counts).fit_each(LONG, by="sku", executor=pool)
        pd.testing.assert_frame_equal(rp.to_frame(fits.decide()), table)
    with pytest.raises(rp.RobasError, match="executor=None"):
        fits.decide()


@pytest.mark.long
def test_a_dask_worker_that_is_killed_midway_loses_nothing(table, tmp_path):
    marker, parent = tmp_path / "killed", os.getpid()

    def dying(y):
        if len(y) == LENGTHS["tart"] and os.getpid() != parent and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), 9)
        rate = numpyro.sample("rate", dist.LogNormal(3, 3))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Poisson(rate), obs=y)

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
        quiet(),
    ):
        result = robust(dying).fit_each(LONG, by="sku", executor=client).decide()
    assert marker.exists()
    pd.testing.assert_frame_equal(rp.to_frame(result), table)


def test_an_item_that_sinks_its_batch_loses_no_other():
    def work(items):
        return (1 / item for item in items)

    with ThreadPoolExecutor(2) as pool:
        made = list(executors.each(work, range(-100, 100), pool))
    assert isinstance(made.pop(100), ZeroDivisionError)
    assert made == [1 / item for item in range(-100, 100) if item]
