"""Decisions with `time`, against the truth of made series."""

import math

import bambi as bmb
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from helpers import quiet
from scipy import signal, stats
from time_models import (
    DAYS,
    EFFECTS,
    dated,
    discounted,
    gaussian,
    noise,
    poisson,
    timed,
    walk,
    weekly,
    x_of,
)

import robas_ppl as rp

Z = stats.norm.ppf(8 / 11)
HIGH = rp.Newsvendor(holding=1, backorder=19)
SHIFTED = dated(np.r_[50 + 5 * noise(337), 100 + 5 * noise(14, 1)])
WEEKDAY = DAYS.day_of_week.to_numpy()
# The level doubles over the first 300 days, and then stays.
SALES = np.random.default_rng(0).poisson(
    100 * EFFECTS[WEEKDAY] * np.minimum(1 + np.arange(400) / 300, 2)
)


@pytest.fixture(scope="module")
def growing():
    return timed(weekly, time="date").fit(WEEKDAY[:350], SALES[:350], date=DAYS[:350])


def test_a_new_level_is_followed_and_without_time_a_warning_names_it():
    result = timed(gaussian, HIGH).fit(SHIFTED).decide()
    assert x_of(result) == pytest.approx(108.2, abs=3)
    assert discounted(result) == []
    assert result["diagnostics"]["level"].values[-1] == pytest.approx(50, abs=4)
    assert result["decision"].attrs["ambiguity"] == "KL"
    for rows in (SHIFTED, SHIFTED.to_numpy(), SHIFTED[::-1]):
        with pytest.warns(rp.RobasWarning, match="last 14 rows .* set time=True"):
            timed(gaussian, HIGH, time=None).fit(rows).decide()


def test_dated_rows_that_drift_are_warned_of_unless_time_is_false():
    rows = dated(np.linspace(50, 65, 96) + 5 * noise(96))
    with pytest.warns(rp.RobasWarning, match="The rows drift") as heard:
        timed(gaussian, time=None, outliers="real").fit(rows).decide()
    assert len(heard) == 1
    quiet = timed(gaussian, time=False, outliers="real").fit(rows).decide()
    assert quiet["decision"].attrs["warnings"] == ""


@pytest.mark.parametrize("seed", range(4))
def test_where_nothing_drifts_the_decision_is_close_to_the_one_without_time(seed):
    rows = dated(50 + 5 * noise(190, seed))
    with_time, without = (timed(gaussian, time=t).fit(rows).decide() for t in (True, None))
    assert x_of(with_time) == pytest.approx(x_of(without), abs=0.25 * 5)
    assert with_time["diagnostics"]["half_life"] > 10


def test_covariates_keep_their_effects_at_the_level(growing):
    given = pd.DataFrame({"weekday": WEEKDAY[350:357]})
    best = stats.poisson(200 * EFFECTS[WEEKDAY[350:357]]).ppf(8 / 11)
    np.testing.assert_allclose(x_of(growing.decide(given=given)), best, rtol=0.05)


def test_rows_of_given_are_placed_by_their_dates(growing):
    def spread(**given):
        return growing.predict(given={"weekday": [0, 0], **given}).std(["chain", "draw"]).values

    near, far = spread(date=[DAYS[350], DAYS[350] + pd.Timedelta(weeks=80)])
    assert far > 1.5 * near
    with pytest.raises(rp.DataError, match="has seen the rows up to"):
        spread(date=DAYS[348:350])
    with pytest.raises(rp.DataError, match="Check its year"):
        spread(date=["2204-01-01", "2204-01-02"])


def test_the_order_of_dated_rows_does_not_matter(growing):
    order = np.random.default_rng(0).permutation(350)
    frame = pl.DataFrame({"weekday": WEEKDAY, "y": SALES, "day": list(DAYS.date)})[order]
    fit = timed(weekly, time="day").fit(frame["weekday"], frame["y"], day=frame["day"])
    given = {"weekday": [5]}
    assert x_of(fit.decide(given=given)) == pytest.approx(x_of(growing.decide(given=given)), 0.015)


def test_errors_and_a_closed_day_move_nothing():
    clean = 200 + np.cumsum(noise(190)) + 5 * noise(190, 1)
    dirty, wrong = clean.copy(), [20, 55, 90, 130, 160, 185, 189]
    dirty[wrong] *= [10, 10, 10, 10, 10, 10, 0]
    results = [timed(gaussian, outliers="errors").fit(dated(y)).decide() for y in (clean, dirty)]
    assert discounted(results[1]) == wrong
    assert x_of(results[1]) == pytest.approx(x_of(results[0]), abs=2.5)


@pytest.mark.parametrize(("freq", "peaks"), [("W", [10, 62, 115]), ("D", range(5, 150, 7))])
def test_a_peak_that_returns_is_real(freq, peaks):
    y = 100 + 5 * noise(150)
    y[[*peaks, 41]] += 100
    rows = pd.Series(y, pd.date_range("2022-01-02", periods=150, freq=freq))
    assert set(discounted(timed(gaussian, outliers="errors").fit(rows).decide())) <= {41}
    y[list(peaks)] -= 100
    assert discounted(timed(gaussian, outliers="errors").fit(dated(y)).decide()) == [41]


@pytest.mark.parametrize(("before", "after"), [(2, 7), (7, 2)])
def test_a_variance_that_changes_is_followed(before, after):
    y = 100 + np.repeat([before, after, before, after], [60, 60, 60, 60]) * noise(240)
    made = timed(gaussian, outliers="errors").fit(y).predict()
    spread = np.ptp(np.quantile(made, stats.norm.cdf([-1, 1]))) / 2
    assert spread == pytest.approx(y[-30:].std(), rel=0.25)


@pytest.mark.parametrize("carry", [0.0, 0.7, 1.0])
def test_a_total_has_the_spread_of_the_true_one(carry):
    y = 100 + signal.lfilter([1], [1, -carry], noise(380, 4))
    weights = np.cumsum(carry ** np.arange(7))
    fit = timed(gaussian).fit(dated(y))
    totals = fit.predict(periods=7).sum("day")
    assert totals.std() == pytest.approx(np.linalg.norm(weights), rel=0.25)
    result = fit.decide(periods=7, cost=rp.Total(rp.Newsvendor(3, 8)))
    true_cost = 11 * stats.norm.pdf(Z) * np.linalg.norm(weights)
    assert true_cost < result["decision"]["cost_bound"] < 2 * true_cost
    assert fit.predict(periods=7)["day"].values[0] == DAYS[380]


def test_periods_need_no_time():
    fit = timed(poisson, time=None).fit(np.random.default_rng(0).poisson(4, 190))
    order = x_of(fit.decide(periods=7, cost=rp.Total(rp.Newsvendor(3, 8)), ambiguity=rp.Nominal()))
    assert order == pytest.approx(stats.poisson(28).ppf(8 / 11), abs=2)


def test_slow_sales_follow_their_level_in_whole_numbers():
    y = np.random.default_rng(1).poisson(np.repeat([0.2, 2.0], [130, 60]))
    made = timed(poisson).fit(y).predict()
    assert made.dtype.kind == "i" and made.min() == 0
    assert made.mean() == pytest.approx(y[-60:].mean(), abs=0.4)


@pytest.mark.parametrize("before", [0, 0.1])
def test_a_product_that_starts_to_sell_is_stocked(before):
    """A negative binomial takes the launch for dispersion, and expects mostly zeros."""

    def lumpy(y):
        mean = numpyro.sample("mean", dist.LogNormal(0, 3))
        size = numpyro.sample("size", dist.LogNormal(0, 2))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.NegativeBinomial2(mean, size), obs=y)

    idle, launch = np.random.default_rng(0).poisson(before, 58), [5, 6, 4, 5, 7, 5]
    model = timed(lumpy, rp.Newsvendor(1, 4), outliers="errors")
    for fit in (model.fit(idle).update(launch), model.fit(np.r_[idle, launch])):
        assert 3 <= x_of(fit.decide()) <= 9


def test_each_group_has_its_level_and_their_total_keeps_what_they_share():
    shared, ends = 3 * noise(96), {"a": 20, "b": -20, "c": 0}
    frame = pd.concat(
        pd.DataFrame(
            {"date": DAYS[:96], "shop": shop, "y": 100 + shared + noise(96, seed + 1)}
        ).assign(y=lambda f, end=end: f.y + end * np.minimum(np.arange(96) / 40, 1))
        for seed, (shop, end) in enumerate(ends.items())
    )
    model = timed(gaussian, time=rp.Time("date", by="shop"), outliers="errors")
    fit = model.fit(frame.y.to_numpy(), date=frame.date, shop=frame.shop)
    given = pd.DataFrame({"shop": ["b", "c", "a"]})
    made = fit.predict(given=given)
    np.testing.assert_allclose(made.mean(["chain", "draw"]), [80, 100, 120], atol=3)
    assert made.sum("case").std() > 1.35 * np.sqrt(made.var(["chain", "draw"]).sum())
    assert rp.to_frame(fit.decide(given=given)).index.tolist() == ["b", "c", "a"]
    with pytest.raises(rp.DataError, match=r"groups \['d'\]"):
        fit.decide(given={"shop": ["d"]})
    with pytest.raises(rp.DataError, match="names 'shop'"):
        fit.decide()


def test_a_half_life_may_be_given():
    fits = [timed(gaussian, time=rp.Time(half_life=h)).fit(SHIFTED[:340]) for h in (5, math.inf)]
    diagnostics = [fit.to_arviz()["diagnostics"] for fit in fits]
    assert [float(each["half_life"]) for each in diagnostics] == [5, math.inf]
    assert diagnostics[0]["level"].values.std() > 1 and not diagnostics[1]["level"].values.any()


def test_a_service_level_is_met_on_the_periods_that_follow(growing):
    given, limit = {"weekday": [0]}, [rp.ServiceLevel(0.9)]
    order = x_of(growing.decide(given=given, cost=rp.Newsvendor(1, 0), subject_to=limit))
    assert 0.88 < stats.poisson(200).cdf(order) < 0.995


@pytest.mark.parametrize("rows", [2, 3])
def test_a_model_with_dynamics_takes_a_run_at_its_end_for_news(rows):
    y = 100 + 2 * np.cumsum(noise(120)) + 40 * (np.arange(120) >= 120 - rows)
    result = timed(walk, posterior=rp.RobustNUTS(200, 200, 1)).fit(y).decide()
    assert x_of(result) == pytest.approx(y[-1] + 2 * Z, abs=1)
    assert discounted(result) == []


def test_a_models_own_forecast_is_calibrated_at_its_horizon():
    """The steps are correlated, which the walk lacks. The rows come newest first."""
    y = dated(100 + np.cumsum(signal.lfilter([1], [1, -0.6], noise(380))))
    fit = timed(walk, posterior=rp.NUTS(600, 300, 1)).fit(y[::-1])
    path = fit.predict(given={"future": 6}, outcome="path").values.reshape(-1, 6)
    true = np.linalg.norm(np.cumsum(0.6 ** np.arange(6)))
    assert np.sqrt(6 / (1 - 0.6**2)) < 0.7 * true
    assert path[:, -1].std() == pytest.approx(true, rel=0.2)
    assert path[:, 0].mean() == pytest.approx(y.iloc[-1], abs=0.5)


def test_masked_rows_are_gaps():
    def in_stock(y, stocked):
        rate = numpyro.sample("rate", dist.LogNormal(3, 2))
        with numpyro.plate("day", len(y)), numpyro.handlers.mask(mask=stocked):
            numpyro.sample("y", dist.Poisson(rate), obs=y)

    stocked = np.arange(96) % 32 < 26
    y = np.random.default_rng(0).poisson(np.linspace(50, 100, 96)) * stocked
    fit = timed(in_stock, posterior=rp.NUTS(200, 200, 1)).fit(y, stocked)
    assert fit.predict(given={"stocked": [True]}).mean() == pytest.approx(95, abs=10)


def test_several_columns_have_a_level_each():
    def pair(y):
        mu = numpyro.sample("mu", dist.Normal(0, 100).expand([2]).to_event())
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(mu, 5 * jnp.ones(2)).to_event(), obs=y)

    y = 50 + np.outer(np.minimum(np.arange(96) / 50, 1), [15, -15]) + noise((96, 2))
    result = timed(pair).fit(y).decide()
    np.testing.assert_allclose(x_of(result), [65 + Z, 35 + Z], atol=1.5)
    assert result["diagnostics"]["level"].shape == (96, 2)


def test_pymc_and_bambi_models_follow_their_level_and_update():
    frame = pd.DataFrame({"day": DAYS[:96], "x": noise(96, 1)})
    frame["y"] = 10 * frame.x + np.minimum(np.arange(96) / 2, 30) + noise(96)

    def line(x, y):
        with pm.Model() as model:
            mean = pm.Normal("a", 0, 50) + pm.Normal("b", 0, 50) * x
            pm.Normal("y", mean, pm.HalfNormal("sd", 20), observed=y)
        return model

    old, new = frame[:90], frame[90:]
    fits = [
        timed(line).fit(old.x.to_numpy(), old.y.to_numpy()).update(list(new.x), list(new.y)),
        timed(bmb.Model("y ~ x", old), time="day").fit().update(new),
    ]
    for fit in fits:
        assert "96 rows" in repr(fit)
        made = fit.predict(given=pd.DataFrame({"x": [0.0, 1.0]})).mean(["chain", "draw"])
        np.testing.assert_allclose(made, [30, 40], atol=3.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": DAYS}, "pass them to fit as date="),
        ({"posterior": rp.Empirical()}, "no model whose level"),
        ({"posterior": rp.NUTS(), "ambiguity": rp.ExpectedKL()}, "own density"),
        ({"ambiguity": rp.MMD(rp.Guarantee())}, "independent and alike"),
    ],
)
def test_what_does_not_go_with_time_is_refused(settings, message):
    with pytest.raises(rp.SettingError, match=message):
        timed(gaussian, **settings)


def test_unclear_time_is_refused(growing):
    with pytest.raises(rp.DataError, match="time names 'date'"):
        timed(gaussian, time="date").fit(noise(20))
    with pytest.raises(rp.DataError, match="10 dates for 20 rows"):
        timed(gaussian, time="date").fit(noise(20), date=DAYS[:10])
    with pytest.raises(rp.SettingError, match="joint=True"):
        growing.decide(periods=7)
    with pytest.raises(rp.SettingError, match="nothing says how it moves 'rates'"):
        growing.decide(outcome="rates")
    with pytest.raises(rp.SettingError, match=r"rp\.backtest"):
        rp.compare(timed(gaussian), {"y": noise(20)}, ["default"])


def test_a_real_lone_peak_is_not_carried_into_the_rest_of_a_path():
    """The level is a random walk, and one day in 25 has a peak that leaves it where it was."""
    peaks = 30.0 * (np.random.default_rng(1).random(390) < 0.04)
    rows = dated(200 + np.cumsum(noise(390)) + peaks)
    with quiet():
        fit = timed(gaussian, outliers=None).fit(rows)
        result = fit.decide(periods=7, cost=rp.Total(HIGH), ambiguity=rp.Nominal())
    assert discounted(result) == np.flatnonzero(peaks).tolist()
    # One peak adds 30 to a week's total. Carried on, it would add four times that on average.
    assert result["decision"]["x_if_real"].item() - x_of(result) < 50


def test_the_shape_follows_the_latest_errors():
    """Skewed to the right for 300 days, and then as much to the left."""
    skewed = np.random.default_rng(0).exponential(size=360) - np.log(2)
    turned = np.where(np.arange(360) < 300, skewed, -skewed)
    robust = timed(gaussian, HIGH, rp.Time(half_life=math.inf), outliers="real")
    order = x_of(robust.fit(dated(50 + turned)).decide(ambiguity=rp.Nominal())) - 50
    of_all, of_latest = np.quantile(turned, 0.95), np.quantile(turned[-52:], 0.95)
    assert order == pytest.approx((of_all + of_latest) / 2, abs=(of_all - of_latest) / 4)


def test_sales_in_a_trough_do_not_multiply_the_peak_season():
    """The model expects 0.5 a day out of season, and 20 in it. The last ten days sold about 10."""

    def seasonal(in_season, y):
        rates = numpyro.sample("rates", dist.LogNormal(0, 3).expand([2]).to_event())
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Poisson(rates[in_season]), obs=y)

    in_season, rng = (np.arange(380) % 100 >= 80).astype(int), np.random.default_rng(0)
    y = rng.poisson(np.where(in_season, 20, 0.5))
    with quiet():
        fit = timed(seasonal).fit(in_season[:370], y[:370])
        fit = fit.update(in_season[370:], rng.poisson(10, 10))
        trough, peak = x_of(fit.decide(given={"in_season": [0, 1]}))
    assert trough == pytest.approx(12, abs=4)
    # Twenty times the level would be 400.
    assert 25 < peak < 80


@pytest.mark.parametrize("neighbour", [-1, 1])
def test_a_slightly_odd_day_does_not_make_a_typing_error_beside_it_real(neighbour):
    y = 500 + 5 * noise(190)
    y[150], y[150 + neighbour] = 5000, 519
    with quiet():
        result = timed(gaussian, HIGH, outliers=None).fit(dated(y)).decide()
    assert 150 in discounted(result)
    assert x_of(result) == pytest.approx(508.2, abs=3)
