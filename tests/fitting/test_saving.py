"""A saved or pickled fit decides as the original did, and a wrong file is refused."""

import datetime
import json
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import arviz as az
import h5py
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from helpers import NEWSVENDOR, contaminated, get, quiet
from scipy import stats
from zoo import KINDS, gaussian, gaussian_pm, normal, regression, regression_pm

import robas_ppl as rp
from robas_ppl.results.encoding import Encoder, decode

Y = contaminated()
DATA = KINDS["regression"].simulate(np.random.default_rng(0), 30)
FIXTURE = Path(__file__).parents[1] / "data" / "fit_format_1.nc"
POSTERIORS = {
    "npl": rp.NPLMMD(40),
    "nuts": rp.NUTS(60, 60, 1),
    "trace": rp.Trace({"mu": np.random.default_rng(0).normal(25, 1, 50)}),
    "empirical": rp.Empirical(),
}
KNOWN = rp.Trace({"a": np.full(4, 10.0), "b": np.full(4, 4.0), "sigma": np.full(4, 2.0)})


def robust(model, **settings):
    return rp.robust_decision(model, cost=NEWSVENDOR, progress=False, **settings)


def groups(result):
    tree = result.to_datatree() if hasattr(result, "to_datatree") else result
    return {name: child.to_dataset() for name, child in tree.children.items()}


def assert_same(first, second):
    assert groups(first).keys() == groups(second).keys()
    for name, group in groups(first).items():
        xr.testing.assert_identical(group, groups(second)[name])


@pytest.fixture(autouse=True)
def _warnings_of_contaminated_data():
    with quiet():
        yield


@pytest.mark.parametrize("posterior", POSTERIORS)
@pytest.mark.parametrize("model", [gaussian, gaussian_pm])
def test_the_round_trip_keeps_the_whole_result(model, posterior, tmp_path, monkeypatch):
    y = pd.Series(Y, pd.date_range("2024-03-20", periods=20, tz="Europe/Paris"))
    fit = robust(model, posterior=POSTERIORS[posterior], seed=3).fit(y)
    fit.save(tmp_path / "fit.nc")
    monkeypatch.setattr(type(POSTERIORS[posterior]), "_fit", lambda *a: pytest.fail("a refit"))
    assert_same(fit.decide(), robust(model).load(tmp_path / "fit.nc").decide())
    assert_same(fit.decide(), pickle.loads(pickle.dumps(fit)).decide())
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_an_existing_model_gets_the_data_that_were_fitted(tmp_path):
    existing = regression_pm(**DATA)
    fit = robust(existing, posterior=KNOWN, covariates=["x"]).fit()
    fit.save(tmp_path / "fit.nc")
    pm.set_data({"x": DATA["x"][::-1]}, existing)
    for copy in robust(existing).load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        assert_same(fit.decide(given={"x": [1, 2]}), copy.decide(given={"x": [1, 2]}))
    with pytest.raises(rp.ModelError, match="observes other data"):
        robust(regression_pm(DATA["x"], DATA["y"] + 1)).load(tmp_path / "fit.nc")


ELSEWHERE = """
import sys, warnings, robas_ppl as rp, zoo
warnings.simplefilter("ignore")
fit = rp.robust_decision(zoo.gaussian, cost=rp.Newsvendor(3, 8)).load(sys.argv[1])
print(repr(float(fit.decide()["decision"]["x"])))
"""


def test_a_new_process_decides_the_same(tmp_path):
    fit = robust(gaussian, posterior=POSTERIORS["npl"]).fit(Y)
    fit.save(tmp_path / "fit.nc")
    command = [sys.executable, "-c", ELSEWHERE, tmp_path / "fit.nc"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert float(printed) == get(fit.decide(), "x")
    assert az.from_netcdf(tmp_path / "fit.nc")["posterior"]["mu"].shape == (4, 10)


def shops(X, y):
    effect = numpyro.sample("effect", dist.Normal(0, 100).expand([2]))
    mean = effect[X["shop"].cat.codes.to_numpy()] + X["heat"].to_numpy()
    numpyro.sample("y", dist.Normal(mean, 2), obs=y)


def test_the_first_released_format_still_loads():
    """NPLMMD(40) on 12 days of two shops, which sell 10 and 30 more than the heat."""
    fit = robust(shops, ambiguity=rp.Nominal()).load(FIXTURE)
    result = fit.decide(given={"X": pd.DataFrame({"shop": ["west", "east"], "heat": [20, 25]})})
    effects = get(result, "effect", "posterior").mean(axis=(0, 1))
    assert effects == pytest.approx([10, 30], abs=2)
    orders = effects[::-1] + [20, 25] + 2 * stats.norm.ppf(8 / 11)
    assert get(result, "x") == pytest.approx(orders, abs=0.3)
    assert result["observed_data"]["y"].coords.to_index()[0] == pd.Timestamp("2024-05-01")


def with_prior(width=100, noise=5):
    def model(y):
        mu = numpyro.sample("mu", dist.Normal(0, width))
        numpyro.sample("y", dist.Normal(mu, noise), obs=y)

    return model


def with_prior_pm(width=100, noise=5):
    def model(y):
        with pm.Model() as built:
            pm.Normal("y", pm.Normal("mu", 0, width), noise, observed=y)
        return built

    return model


@pytest.fixture
def saved(tmp_path):
    robust(gaussian, posterior=POSTERIORS["trace"]).fit(Y).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("make", [with_prior, with_prior_pm])
def test_a_changed_model_is_refused(make, saved):
    assert robust(make()).load(saved)
    with pytest.raises(rp.ModelError, match="density of 'mu' is different"):
        robust(make(width=99)).load(saved)
    with pytest.raises(rp.ModelError, match="density of 'y' is different"):
        robust(make(noise=5.01)).load(saved)


def test_a_changed_simulator_is_refused(tmp_path):
    def make(noise):
        def model(y):
            with pm.Model() as built:
                mu = pm.Normal("mu", 0, 100)
                pm.Simulator("y", lambda rng, m, size: rng.normal(m, noise, size), mu, observed=y)
            return built

        return robust(model, posterior=POSTERIORS["trace"])

    make(5).fit(Y).save(tmp_path / "fit.nc")
    assert make(5).load(tmp_path / "fit.nc")
    with pytest.raises(rp.ModelError, match="simulated differently"):
        make(5.1).load(tmp_path / "fit.nc")


def test_another_model_is_refused(saved):
    with pytest.raises(rp.ModelError, match=r"another model: its variables are.*sigma"):
        robust(normal).load(saved)
    with pytest.raises(rp.ModelError, match="another model: this one cannot run"):
        robust(regression).load(saved)


def test_a_wrong_file_is_refused(saved, tmp_path):
    model, whole, other = robust(gaussian), saved.read_bytes(), tmp_path / "other.nc"
    for length in (0, 100, len(whole) // 2, len(whole) - 1):
        other.write_bytes(whole[:length])
        with pytest.raises(rp.DataError, match="truncated"):
            model.load(other)
    rp.solve(NEWSVENDOR, Y, rp.Nominal()).to_netcdf(tmp_path / "result.nc")
    with pytest.raises(rp.DataError, match=r"not written by fit\.save"):
        model.load(tmp_path / "result.nc")
    with pytest.raises(FileNotFoundError):
        model.load(tmp_path / "absent.nc")
    with h5py.File(saved, "r+") as file:
        file.attrs["fit_format_version"] = 3
    with pytest.raises(rp.DataError, match="later release"):
        model.load(saved)


def test_what_a_file_cannot_hold_is_passed_again(tmp_path):
    model = robust(lambda link, x, y: regression(link(x), y), posterior=KNOWN, covariates=["x"])
    fit, path = model.fit(np.abs, **DATA), tmp_path / "fit.nc"
    fit.save(path)
    with pytest.raises(rp.DataError, match=r"Call load\(path, link=\.\.\.\)"):
        model.load(path)
    with pytest.raises(rp.ModelError, match="not the same"):
        model.load(path, link=np.square)
    assert_same(*(each.decide(given={"x": [-2]}) for each in (fit, model.load(path, link=np.abs))))


DAYS = pd.date_range("2024-10-27", periods=3, freq="h", tz="CET")
VALUES = [
    {"a": (1, 2.5, None), 3: [True, "é\0/"], "r": range(1, 9, 2), "n": np.float32(0.1)},
    [Decimal("1.10"), datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3), DAYS[2]],
    np.arange(6, dtype=np.uint8).reshape(2, 3),
    np.array([["a", "bc"]]),
    np.array([True, False]),
    np.empty((0, 2)),
    np.ma.array([1.0, 2.0], mask=[0, 1]),
    np.array(["2024-01-01"], "M8[D]"),
    jnp.arange(3.0),
    pd.Series([1, None, 3], DAYS, "Int64", "sold"),
    pd.Series(["x", "y"], pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["s", "t"])),
    pd.DataFrame(
        {"c": pd.Categorical(["b", "a", "b"], ["b", "a"], True), 0: DAYS, "f": 0.5},
        pd.period_range("2024-01", periods=3, freq="M"),
    ),
    xr.DataArray([[1.0, 2.0]], {"day": [7], "item": ["u", "v"]}, name="y"),
    pl.DataFrame(
        {"n": [1, 2], "s": ["a", "b"], "e": pl.Series(["b", "b"], dtype=pl.Enum(["a", "b"]))}
    ),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_every_kind_of_argument_is_stored_exactly(value):
    encode = Encoder()
    copy = decode(json.loads(json.dumps(encode(value))), encode.arrays)
    assert type(copy) is type(value) and repr(copy) == repr(value)
    assert all(array.dtype.kind in "iuf" for array in encode.arrays)
