"""Dated rows run oldest first wherever the model reads their order as time, and only there."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from helpers import at_known, get, quiet
from scipy import stats

import robas_ppl as rp

Z = stats.norm.ppf(0.75)
DAYS = pd.date_range("2031-05-01", periods=12)
RISING = pd.Series(10 + np.cumsum(np.random.default_rng(5).normal(1, 1, 12)), DAYS)
PRICE = pd.Series(np.cos(np.arange(12.0)), DAYS)


def drifting(y):
    drift = numpyro.sample("drift", dist.Normal())
    numpyro.sample("y", dist.Normal(y[:-1] + drift, 1), obs=y[1:])


@pytest.mark.parametrize(
    "dates",
    [DAYS, DAYS.to_period("D"), DAYS.strftime("%Y-%m-%d"), pd.Index(DAYS.date)],
    ids=["timestamps", "periods", "text", "dates"],
)
@pytest.mark.parametrize("order", [np.arange(12)[::-1], np.r_[6:12, :6]], ids=["back", "mixed"])
def test_a_series_out_of_order_is_refused(dates, order):
    with pytest.raises(rp.DataError, match=r"oldest first: 2031-05-1.* is followed by 2031-05"):
        at_known(drifting, drift=1).fit(RISING.set_axis(dates).iloc[order])


def test_both_remedies_work():
    robust, back = at_known(drifting, drift=1), RISING[::-1]
    for rows, last in (back.sort_index(), RISING.iloc[-1]), (back.to_numpy(), RISING.iloc[0]):
        assert get(robust.fit(rows).decide(), "x") == pytest.approx(last + 1 + Z, abs=0.1)


@pytest.mark.parametrize("dates", ["index", "column", "polars"])
def test_each_series_is_checked(dates):
    both = pd.concat({"sound": RISING, "back": RISING[::-1]}, names=["shop", "day"]).to_frame("y")
    both["opened"] = "2020-01-01"
    if dates != "index":
        both = both.reset_index()
    if dates == "polars":
        both = pl.DataFrame(both.to_dict("list")).with_columns(pl.col("day").cast(pl.Date))
    with quiet():
        failures = at_known(drifting, drift=1).fit_each(both, by="shop").failures
    assert len(failures) == 1 and "oldest first" in str(failures["back"])


def test_the_dates_may_be_the_coords_of_an_existing_model():
    with pm.Model(coords={"day": DAYS[::-1]}) as model:
        first, drift = pm.Normal.dist(10, 9), pm.Normal("drift")
        pm.GaussianRandomWalk("y", drift, init_dist=first, observed=RISING[::-1], dims="day")
    with pytest.raises(rp.DataError, match="oldest first"):
        at_known(model, drift=1).fit()


def test_a_trend_by_position_and_its_new_rows():
    def trend(price, y):
        slope = numpyro.sample("slope", dist.Normal())
        numpyro.sample("y", dist.Normal(10 + slope * np.arange(len(y)) + price, 1), obs=y)

    robust = at_known(trend, slope=1)
    with pytest.raises(rp.DataError, match="oldest first"):
        robust.fit(PRICE[::-1], RISING[::-1])
    ahead = pd.DataFrame({"price": 0.0}, pd.date_range("2031-05-13", periods=2))
    with pytest.raises(rp.DataError, match="rows of given do not run oldest first"):
        robust.fit(PRICE, RISING).decide(given=ahead[::-1])


def regression(price, y):
    numpyro.sample("y", dist.Normal(16 + numpyro.sample("b", dist.Normal()) * price, 4), obs=y)


def masked(price, y):
    mean = 16 + numpyro.sample("b", dist.Normal()) * price
    numpyro.sample("y", dist.Normal(mean, 4).mask(price < 0.9), obs=y)


def process(price, y):
    covariance = np.exp(-((price[:, None] - price) ** 2)) + 16 * np.eye(len(y))
    mean = 16 + numpyro.sample("b", dist.Normal()) * price
    numpyro.sample("y", dist.MultivariateNormal(mean, covariance), obs=y)


@pytest.mark.parametrize("model", [regression, masked, process])
def test_a_model_that_ignores_the_order_takes_any(model):
    fit = at_known(model, b=2).fit(PRICE[::-1], RISING[::-1])
    assert "on 12 rows" in repr(fit)
