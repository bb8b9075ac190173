"""`rp.backtest`, against loops written out by hand."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from scipy import signal
from time_models import DAYS, dated, gaussian, noise, timed, walk, x_of

import robas_ppl as rp
from robas_ppl.results.comparison_table import _over_time

FRAME = pd.concat(
    pd.DataFrame({"sku": sku, "day": DAYS[:60], "y": 100 + np.cumsum(noise(60, seed))})
    for seed, sku in enumerate("ab")
).reset_index(drop=True)
ONE = FRAME[FRAME.sku == "a"]


def yesterday(y):
    return y.to_numpy()[-1]


def decided(run):
    return run["decisions"]["x"].values


def test_it_is_the_nightly_loop():
    model, y = timed(gaussian), dated(ONE.y.to_numpy())
    run = rp.backtest(
        model, ONE.sample(frac=1, random_state=0), last=5, methods=["default", yesterday]
    )
    fit, orders = model.fit(y[:55]), []
    for day in range(55, 60):
        orders.append(x_of(fit.decide()))
        fit = fit.update(y[day : day + 1])
    np.testing.assert_allclose(decided(run), [orders, y[54:59]])
    short, table = y[55:].to_numpy() - decided(run), rp.summary(run)
    np.testing.assert_allclose(table["mean"], np.maximum(8 * short, -3 * short).mean(axis=1))
    np.testing.assert_allclose(table["service_level"], (short <= 0).mean(axis=1))
    np.testing.assert_allclose(table["fill_rate"], 1 - short.clip(0).sum(axis=1) / y[55:].sum())


def test_series_that_are_walked_together_are_decided_as_each_is_alone():
    run = partial(rp.backtest, timed(gaussian), last=3, by="sku", methods=["default"])
    alone = [decided(run(rows)) for _, rows in FRAME.groupby("sku")]
    np.testing.assert_array_equal(decided(run(FRAME)), np.hstack(alone))


@pytest.mark.parametrize("settings", [{}, {"pool": True}, {"periods": 2}])
def test_nothing_from_the_future_reaches_a_decision(settings):
    def peeks(y, day, given):
        assert set(given) == {"day"} and day.max() < given["day"].min()
        return y.mean()

    horizon = settings.get("periods", 1)
    model = timed(gaussian, rp.Total(rp.Newsvendor(3, 8)) if horizon > 1 else None)
    changed = FRAME.assign(y=FRAME.y.where(FRAME.day < DAYS[57], 3 * FRAME.y))
    methods = ["default", "saa", peeks]
    runs = [
        rp.backtest(model, frame, last=6, by="sku", methods=methods, **settings)
        for frame in (FRAME, changed)
    ]
    known = runs[0]["decisions"]["row"].values <= DAYS[57].to_numpy()
    np.testing.assert_array_equal(decided(runs[0])[:, known], decided(runs[1])[:, known])
    assert (decided(runs[0]) != decided(runs[1]))[[0, 2]].any(axis=1).all()


def test_a_frame_that_holds_the_outcome_is_given_without_it():
    def priced(table):
        mu = numpyro.sample("mu", dist.Normal(100, 50)) - 5 * table["price"].to_numpy()
        with numpyro.plate("day", len(table)):
            numpyro.sample("y", dist.Normal(mu, 3), obs=table["y"].to_numpy())

    def peeks(given):
        assert list(given["table"]) == ["price"]
        return 100

    price = np.random.default_rng(0).uniform(0, 4, 60)
    frame = ONE.assign(price=price, y=ONE.y - 5 * price)
    arguments = {"methods": ["default", peeks], "columns": {"table": ["price", "y"]}}
    run = rp.backtest(timed(priced), frame, last=3, **arguments)
    np.testing.assert_allclose(decided(run)[0], frame.y[-3:], atol=4)


def test_polars_and_an_executor_give_the_same_and_the_result_saves(tmp_path):
    arguments = {"last": 3, "by": "sku", "methods": ["default", yesterday]}
    run = rp.backtest(timed(gaussian), FRAME, **arguments)
    with ThreadPoolExecutor(1) as executor:
        frame = pl.DataFrame(FRAME.to_dict("list"))
        other = rp.backtest(timed(gaussian), frame, executor=executor, **arguments)
    np.testing.assert_allclose(decided(other), decided(run))
    run.to_netcdf(tmp_path / "run.nc")
    again = az.from_netcdf(tmp_path / "run.nc")
    pd.testing.assert_frame_equal(rp.summary(again), rp.summary(run))
    assert again["decisions"]["series"].values.tolist() == list("aaabbb")
    assert "held-out" in rp.plot_compare(again).get_xlabel()


def test_a_portfolio_carries_its_holdings_and_pays_for_its_trades():
    def returns(r):
        mu = numpyro.sample("mu", dist.Normal(0, 1).expand([2]).to_event())
        with numpyro.plate("week", len(r)):
            numpyro.sample("r", dist.Normal(mu, 0.1).to_event(), obs=r)

    frame = pd.DataFrame(0.1 * noise((20, 2)), columns=["p", "q"])
    model = timed(returns, rp.Portfolio(previous=[0.5, 0.5], turnover_cost=0.01), time=None)
    methods = {"hold": lambda state: state, "rebalance": lambda: [0.5, 0.5], "saa": "saa"}
    run = rp.backtest(model, frame, last=6, methods=methods, columns={"r": ["p", "q"]})
    costs, last = run["comparison"]["cost"].values, frame[-6:].to_numpy()
    np.testing.assert_allclose(np.prod(1 - costs[0]), np.prod(1 + last, axis=0).mean())
    for method, weights in enumerate(decided(run)):
        grown = weights * (1 + last) / (1 + (weights * last).sum(axis=1, keepdims=True))
        traded = np.abs(weights - np.vstack([[0.5, 0.5], grown[:-1]])).sum(axis=1)
        np.testing.assert_allclose(costs[method], 0.01 * traded - (weights * last).sum(axis=1))
    with pytest.warns(rp.RobasWarning, match="as fractions"):
        rp.backtest(model, 100 * frame, last=6, methods=methods, columns={"r": ["p", "q"]})


def test_a_models_own_forecast_is_backtested():
    model = timed(walk, rp.Total(rp.Newsvendor(1, 1)), posterior=rp.NUTS(200, 200, 1))
    forecast = {"periods": 3, "given": {"future": 3}, "outcome": "path"}
    run = rp.backtest(model, ONE, last=2, methods=["default"], **forecast)
    np.testing.assert_allclose(decided(run)[0], 3 * ONE.y[55:57], atol=2)


def test_it_may_learn_from_one_column_and_be_scored_on_another():
    run = rp.backtest(
        timed(gaussian), ONE.assign(true=ONE.y + 50), last=2, methods=[yesterday], actual="true"
    )
    assert rp.summary(run)["mean"].item() == pytest.approx(8 * 50, rel=0.05)


def test_a_failure_loses_its_periods_alone_and_a_mistake_stops_the_run():
    def fragile(y):
        return 1 / (len(y) - 58)

    with pytest.warns(rp.RobasWarning, match="fragile on 'a': ZeroDivisionError"):
        run = rp.backtest(timed(gaussian), FRAME, last=2, by="sku", methods=[fragile, yesterday])
    assert np.isnan(run["comparison"]["cost"].values).sum(axis=1).tolist() == [2, 0]
    with pytest.raises(rp.SettingError, match=r"takes \['sold'\]"):
        rp.backtest(timed(gaussian), ONE, last=2, methods=[lambda y, sold: 0])
    with pytest.raises(rp.DataError, match="the data have 60 periods"):
        rp.backtest(timed(gaussian), ONE, last=59)


@pytest.mark.parametrize("carry", [0, 0.6])
def test_the_standard_error_allows_for_dependence_over_time_and_between_series(carry):
    terms = signal.lfilter([1], [1, -carry], noise((400, 104))).repeat(3, axis=1)
    errors = [_over_time(each, np.arange(104).repeat(3), 1) for each in terms]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(terms.mean(axis=1).std(), rel=0.12)
