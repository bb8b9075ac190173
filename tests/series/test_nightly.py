"""`fit_each` with `time`, `fits.update` and `pool`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from time_models import DAYS, gaussian, noise, timed, x_of

import robas_ppl as rp


def long(skus, days=60):
    return pd.concat(
        pd.DataFrame({"sku": sku, "day": DAYS[:days], "y": 100 + np.cumsum(noise(days, seed))})
        for seed, sku in enumerate(skus)
    ).reset_index(drop=True)


FRAME = long("abc")
OLD, NEW = FRAME[FRAME.day < DAYS[55]], FRAME[FRAME.day >= DAYS[55]]


def orders(fits, **arguments):
    return rp.to_frame(fits.decide(**arguments))["x"]


def test_each_series_is_updated_as_its_own_fit_would_be():
    fits = timed(gaussian).fit_each(OLD.sample(frac=1, random_state=0), by="sku")
    updated, own = fits.update(NEW[NEW.sku != "c"]), NEW[NEW.sku == "a"]
    assert orders(updated)["a"] == x_of(fits["a"].update(own.y, day=own.day).decide())
    assert rp.to_frame(updated.decide())["rows"].sort_index().tolist() == [60, 60, 55]
    assert orders(pickle.loads(pickle.dumps(updated))).equals(orders(updated))
    week = orders(updated, periods=7, cost=rp.Total(rp.Newsvendor(1, 1)))
    assert week["a"].item() == pytest.approx(7 * own.y.iloc[-1], rel=0.02)


@pytest.mark.parametrize(
    "held",
    [lambda f: f.set_index("day").rename_axis(None), lambda f: pl.DataFrame(f.to_dict("list"))],
)
def test_the_frame_may_be_polars_or_have_its_dates_as_its_index(held):
    given = pd.DataFrame({"sku": ["a", "b", "c"], "day": DAYS[62]})
    found = [
        orders(timed(gaussian).fit_each(kind(OLD), by="sku").update(kind(NEW)), given=kind(given))
        for kind in (held, lambda frame: frame)
    ]
    np.testing.assert_allclose(*found)


def test_new_series_appear_and_no_rows_are_lost():
    young = pd.DataFrame({"sku": "d", "day": DAYS[54:60], "y": 10 + noise(6)})
    model = timed(gaussian, posterior=rp.NPLMMD(draws=50))
    with pytest.warns(rp.RobasWarning, match="1 of 2 series could not be fitted"):
        fits = model.fit_each(pd.concat([OLD[OLD.sku == "a"], young[:1]]), by="sku")
    again = pd.concat([OLD[OLD.sku == "a"][-1:], young[1:], FRAME[FRAME.sku == "b"]])
    with pytest.warns(rp.RobasWarning, match="as they were. The first is 'a': The fit already"):
        fits = fits.update(again)
    assert {key: repr(fit).split()[4] for key, fit in fits.items()} == {
        "a": "55",
        "d": "6",
        "b": "60",
    }


def test_short_series_learn_from_the_others_how_fast_a_level_moves(tmp_path):
    frame = pd.concat([long("abcdef", 60), long("ghijkl", 10)])
    lives = {}
    for pool in (False, True):
        fits = timed(gaussian).fit_each(frame, by="sku", pool=pool)
        lives[pool] = [fits[key].to_arviz()["diagnostics"]["half_life"].item() for key in "ghijkl"]
    assert max(lives[True]) < 1.5 < np.median(lives[False])
    fits["g"].save(tmp_path / "g.nc")
    assert timed(gaussian).load(tmp_path / "g.nc").predict().equals(fits["g"].predict())
    with pytest.raises(rp.SettingError, match="Set time too"):
        timed(gaussian, time=None).fit_each(frame, by="sku", pool=True)
