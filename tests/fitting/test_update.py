"""`fit.update`, and saving what it made."""

import pickle
from pathlib import Path

import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from time_models import DAYS, EFFECTS, dated, discounted, gaussian, noise, timed, walk, weekly, x_of

import robas_ppl as rp

Y = dated(100 + np.cumsum(noise(200)) + 2 * noise(200, 1))
WEEKDAY = DAYS.day_of_week.to_numpy()
SALES = np.random.default_rng(0).poisson(EFFECTS[WEEKDAY] * np.linspace(50, 150, 400))


@pytest.fixture(scope="module")
def fit():
    return timed(gaussian).fit(Y[:90])


def means(fit):
    return fit.to_arviz()["posterior"]["mu"].values.mean()


def test_updates_agree_with_a_fit_to_all_the_rows_and_leave_the_old_fit_alone(fit):
    before, updated = x_of(fit.decide()), fit
    for day in range(90, 100):
        updated = updated.update(Y[day : day + 1])
    result = updated.decide()
    assert x_of(result) == pytest.approx(x_of(timed(gaussian).fit(Y[:100]).decide()), abs=0.5)
    assert result["observed_data"]["y"].to_series().equals(Y[:100])
    assert result["diagnostics"]["level"].shape == (100,)
    assert x_of(fit.decide()) == before and means(updated) == means(fit)


def test_it_refits_when_the_rows_have_grown_by_a_quarter(fit):
    updated = fit.update(Y[90:112])
    assert means(updated) == means(fit)
    assert means(updated.update(Y[112:113])) == means(timed(gaussian).fit(Y[:113]))


@pytest.mark.long
def test_a_night_compiles_nothing(caplog):
    fit = timed(weekly).fit(WEEKDAY[:120], SALES[:120])
    fit.decide(given={"weekday": WEEKDAY[120:121]})
    with jax.log_compiles():
        for day in range(120, 135):
            fit = fit.update(WEEKDAY[day], SALES[day])
            order = x_of(fit.decide(given={"weekday": WEEKDAY[day + 1 : day + 2]}))
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]
    assert order == pytest.approx(84 * EFFECTS[WEEKDAY[135]] + 5, rel=0.1)
    assert fit.decide(given="observed")["decision"]["x"].shape == (135,)


def test_an_error_becomes_news_when_the_next_row_agrees(fit):
    level = Y.iloc[89]
    one = fit.update([level + 100])
    quiet = one.to_arviz()
    assert discounted(quiet) == [90] and one.predict().mean() == pytest.approx(level, abs=5)
    two = one.update([level + 101])
    assert discounted(two.to_arviz()) == []
    assert two.predict().mean() == pytest.approx(level + 100, abs=5)
    assert discounted(two.mark(errors=[DAYS[90], DAYS[91]]).to_arviz()) == [90, 91]


def test_a_shop_that_opens_on_a_saturday_for_once_goes_on():
    weekdays = Y[:90][DAYS[:90].day_of_week < 5]
    fit = timed(gaussian).fit(weekdays).update(Y[89:90])
    monday = fit.predict(given=pd.DataFrame(index=DAYS[91:92]))
    assert monday.mean() == pytest.approx(Y[85:90].mean(), abs=3)
    assert "67 rows" in repr(fit.update(Y[91:92]))


def test_a_row_that_comes_late_takes_its_place():
    fit = timed(gaussian).fit(Y[:90].drop(DAYS[88])).update(Y[88:89])
    assert x_of(fit.decide()) == pytest.approx(x_of(timed(gaussian).fit(Y[:90]).decide()), abs=0.4)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (Y[89:91], "already has a row for 2024-03-30"),
        ([np.nan], "missing"),
        (["ten"], "numbers"),
        ([], "no rows"),
    ],
)
def test_bad_rows_are_refused(fit, rows, message):
    with pytest.raises(rp.DataError, match=message):
        fit.update(rows)


def test_without_time_it_is_a_fit_to_all_the_rows():
    model, y = timed(gaussian, time=None), noise(30)
    assert x_of(model.fit(y[:28]).update(y[28:]).decide()) == x_of(model.fit(y).decide())


def test_a_trace_is_never_sampled_again():
    draws = {"mu": 100 + 0.3 * noise((2, 100)), "sd": np.full((2, 100), 4.0)}
    posterior = xr.Dataset({name: (("chain", "draw"), v) for name, v in draws.items()})
    fit = timed(gaussian, posterior=rp.Trace(posterior)).fit(Y[:40])
    assert fit.update(Y[40:]).predict().mean() == pytest.approx(Y[-5:].mean(), abs=3)
    with pytest.raises(rp.SettingError, match="cannot be sampled again"):
        timed(gaussian, time=None, posterior=rp.Trace(posterior)).fit(Y[:40]).update(Y[40:])


def test_a_model_with_dynamics_forecasts_from_the_new_rows():
    y = 100 + 2 * np.cumsum(noise(62))
    fit = timed(walk, posterior=rp.RobustNUTS(200, 200, 1)).fit(y[:60])
    updated = fit.update(y[60:])
    assert updated.predict().mean() == pytest.approx(y[-1], abs=1)
    assert updated.to_arviz()["posterior"]["sd"].equals(fit.to_arviz()["posterior"]["sd"])
    with pytest.warns(rp.RobasWarning, match="forecast starts from a prediction"):
        assert x_of(updated.update([1000.0]).decide()) == pytest.approx(y[-1] + 1.2, abs=1.5)


def test_an_updated_fit_saves_loads_and_goes_on(fit, tmp_path):
    updated = fit.update(Y[90:91]).update(Y[91:95])
    updated.save(tmp_path / "fit.nc")
    for model in (timed(gaussian), timed(gaussian, time=None)):
        loaded = model.load(tmp_path / "fit.nc")
        assert x_of(loaded.decide()) == x_of(updated.decide())
    for again in (loaded, pickle.loads(pickle.dumps(updated))):
        assert x_of(again.update(Y[95:96]).decide()) == x_of(updated.update(Y[95:96]).decide())
    other = timed(gaussian, time=rp.Time(half_life=3)).load(tmp_path / "fit.nc").to_arviz()
    assert other["diagnostics"]["half_life"] == 3 and other["diagnostics"]["level"].size == 95
    result = updated.decide()
    result.to_netcdf(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(
        rp.summary(az.from_netcdf(tmp_path / "result.nc")), rp.summary(result)
    )
    assert rp.plot_decision(result) is not None


def test_a_file_of_format_2_loads_with_its_later_rows():
    """It holds `timed(gaussian).fit(Y[:90]).update(Y[90:95])`."""
    loaded = timed(gaussian).load(Path(__file__).parents[1] / "data" / "fit_format_2.nc")
    assert loaded.to_arviz()["observed_data"]["y"].to_series().equals(Y[:95])
    assert loaded.predict().mean() == pytest.approx(Y[90:95].mean(), abs=2)
