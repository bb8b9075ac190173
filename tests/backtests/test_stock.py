"""`Replenishment` with a model: one series, a catalogue, and a backtest."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import get, quiet
from inventory import LostSales, by_units
from time_models import DAYS, EFFECTS, poisson, timed, walk, weekly, x_of

import robas_ppl as rp

STOCK = rp.Replenishment(1, 9, lead_time=2, on_hand=4, on_order=[0, 5])
RNG = np.random.default_rng(0)
FRAME = pd.concat(
    pd.DataFrame({"sku": sku, "day": DAYS[:60], "y": RNG.poisson(rate, 60)})
    for sku, rate in (("a", 5), ("b", 20), ("c", 1))
).reset_index(drop=True)
ONE = FRAME[FRAME.sku == "a"]


def up_to_twenty(state):
    return max(20 - state.position, 0)


def test_a_model_needs_no_periods_and_its_order_is_near_the_best():
    fit = timed(poisson, STOCK, time=False).fit(np.random.default_rng(0).poisson(5, 2000))
    result, (least, added) = fit.decide(), LostSales("Poisson", 9, 2).solved()
    best = added[4, 5].argmin()
    assert added[4, 5, int(x_of(result))] < 0.02 * least
    assert result["decision"].attrs["ambiguity"] == "KL"
    for other in (best - 3, best + 3):
        own = fit.evaluate(other)
        assert get(own, "price_of_robustness") > 0.5
        assert get(own, "expected_arrivals", "stock")[2] == other
    with pytest.warns(rp.RobasWarning, match="multiple of 4"):
        fit.evaluate(3, cost=rp.Replenishment(1, 9, pack=4))
    served = fit.decide(cost=rp.Replenishment(1, 0, 2), subject_to=[rp.ServiceLevel(0.95)])
    assert x_of(served) == 9  # the Poisson's own quantile, since all that comes before is lost


def test_the_order_is_for_the_days_on_which_it_is_on_the_shelf():
    weekday = DAYS.day_of_week.to_numpy()
    y = np.random.default_rng(0).poisson(100 * EFFECTS[weekday])
    model = timed(weekly, rp.Replenishment(1, 9, lead_time=1), time="day")
    fit = model.fit(weekday[:140], y[:140], day=DAYS[:140])
    coming = pd.DataFrame({"day": DAYS[140:147], "weekday": weekday[140:147]})
    for lead_time in (1, 5):
        cost = rp.Replenishment(0, 9, lead_time, shelf_life=1, waste=1)
        result = fit.decide(given=coming, cost=cost)
        mean = 100 * EFFECTS[lead_time]
        assert x_of(result) == pytest.approx(mean + 1.28 * mean**0.5, abs=5)
    assert result["stock"]["period"].to_index().equals(DAYS[140:147])
    for given, message in [
        (None, "Pass the next 5 as given"),
        (coming[:1], "has 1 period"),
        (coming[::-1], "one after another"),
        (coming[::2], "one after another"),
        ("observed", "looks ahead"),
    ]:
        with pytest.raises(rp.RobasError, match=message):
            fit.decide(given=given)


def test_a_forecast_that_the_model_names():
    y = 100 + np.random.default_rng(0).normal(size=80).cumsum()
    fit = timed(walk, rp.Replenishment(1, 1, lead_time=1, on_hand=150)).fit(y)
    result = fit.decide(given={"future": 5}, outcome="path")
    assert x_of(result) == pytest.approx(2 * y[-1] - 150, abs=1.5)


def test_a_catalogue_gives_a_purchase_list_and_names_its_bad_products():
    fits = timed(poisson, STOCK, time="day").fit_each(FRAME, by="sku")
    on_order = pd.DataFrame([[0, 5], [20, 0], [1, 0]], list("abc"))
    cost = rp.Replenishment(
        1, 9, 2, {"a": 4, "b": 30, "c": 0}, on_order, pack={"b": 6, "a": 1, "c": 1}
    )
    table = rp.to_frame(fits.decide(cost=cost))
    assert table.index.tolist() == list("abc")
    alone = fits["b"].decide(cost=rp.Replenishment(1, 9, 2, 30, [20], pack=6))
    assert (table.x["a"], table.x["b"]) == (x_of(fits["a"].decide()), x_of(alone))
    assert table.shortage_chance["b"] == rp.to_frame(alone).shortage_chance.item()

    for faulty, message in [
        ({"on_hand": {"a": 4, "b": -2, "c": 0}}, "cannot be negative"),
        ({"on_hand": pd.Series({"a": 4, "c": 0})}, "no entry for it"),
        ({"on_hand": pd.Series([4, 1, 2, 0], list("abbc"))}, "more than one entry"),
        ({"on_order": {"a": [0, 5], "b": [1, 2, 3], "c": []}}, "3 arrivals"),
    ]:
        terms = {"lead_time": 2, "on_hand": 4, "on_order": [0, 5]} | faulty
        with pytest.warns(rp.RobasWarning, match="1 of 3 series have no decision"):
            broken = rp.to_frame(fits.decide(cost=rp.Replenishment(1, 9, **terms)))
        assert "product 'b'" in broken.error["b"]
        assert message in broken.error["b"]
        assert broken.x["a"] == table.x["a"]

    days = pd.DataFrame({"sku": list("aaabbccc"), "day": DAYS[[60, 61, 62, 60, 61, 60, 61, 62]]})
    with pytest.warns(rp.RobasWarning, match="product 'b': The forecast has 2 period"):
        assert rp.to_frame(fits.decide(given=days)).x.notna().tolist() == [True, False, True]


def test_a_product_without_stock_today_is_still_fitted():
    cost = rp.Replenishment(1, 9, on_hand={"a": 1, "c": 0})
    assert list(timed(poisson, cost, time="day").fit_each(FRAME, by="sku")) == list("abc")


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"lost_sales": False, "every": 3, "fixed": 2},
        {"shelf_life": 2, "waste": 3, "on_hand": [4]},
    ],
)
def test_each_method_carries_its_own_stock(terms):
    cost = rp.Replenishment(**vars(rp.Replenishment(1, 9, 2, 4, [0, 5])) | terms)
    methods = ["default", "saa", up_to_twenty]
    run = rp.backtest(timed(poisson, cost, time="day"), ONE, last=12, methods=methods)
    table = rp.summary(run)
    for name, orders in zip(table.index, run["decisions"]["x"].values, strict=True):
        left, unmet, short, waste = np.transpose(by_units(cost, orders.astype(int), ONE.y[48:]))
        parts = [left, 9 * short, cost.waste * waste, cost.fixed * (orders > 0)]
        names = ["holding_cost", "shortage_cost", "waste_cost", "fixed_cost"]
        np.testing.assert_allclose(table.loc[name, names].astype(float), np.mean(parts, axis=1))
        assert table.loc[name, "mean"] == pytest.approx(np.sum(parts) / 12)
        assert table.loc[name, "fill_rate"] == pytest.approx(1 - unmet.sum() / ONE.y[48:].sum())
        assert not orders[np.arange(12) % cost.every > 0].any()
        assert orders[0] > 0
    assert orders[0] == 11


def test_it_is_the_weekly_loop():
    model = timed(poisson, STOCK, time="day")
    run = rp.backtest(model, ONE, last=10, methods=["default"])
    fit, on_hand, on_order = model.fit(ONE.y[:50], day=ONE.day[:50]), 4, [0, 5]
    for day in range(50, 54):
        cost = rp.Replenishment(1, 9, 2, on_hand, on_order)
        order = x_of(fit.decide(cost=cost, given=ONE[["day"]][day : day + 6]))
        assert order == run["decisions"]["x"].values[0, day - 50]
        on_hand, on_order = max(on_hand + on_order[0] - ONE.y[day], 0), [on_order[1], order]
        fit = fit.update(ONE.y[day : day + 1], day=ONE.day[day : day + 1])


def test_no_later_sale_or_shortage_reaches_an_order():
    later = ONE.day >= DAYS[55]
    frames = ONE.assign(ok=True), ONE.assign(y=ONE.y + 30 * later, ok=~later)
    first, second = (
        rp.backtest(timed(poisson, STOCK, time="day"), frame, last=10, in_stock="ok")["decisions"]
        for frame in frames
    )
    np.testing.assert_array_equal(first["x"][:, :6], second["x"][:, :6])


def test_periods_out_of_stock_are_left_out_of_the_fit():
    ok = np.arange(60) % 5 < 3
    frame, model = ONE.assign(y=20 * ok, wanted=20, ok=ok * 1), timed(poisson, STOCK, time="day")
    with quiet():
        run = rp.backtest(model, frame, last=10, actual="wanted", in_stock="ok")
    np.testing.assert_allclose(run["decisions"]["x"][:, 3:8], 20, atol=1)
    with pytest.raises(rp.DataError, match="true or false"):
        rp.backtest(model, frame.assign(ok="yes"), last=10, in_stock="ok")


def test_a_model_that_takes_the_flag_censors_those_periods():
    def censored(ok, y):
        wanted = dist.Normal(numpyro.sample("mean", dist.Normal(0, 200)), 10)
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.RightCensoredDistribution(wanted, ~np.asarray(ok)), obs=y)

    wanted = np.random.default_rng(0).normal(100, 10, 120)
    frame = pd.DataFrame({"wanted": wanted, "y": np.minimum(wanted, 98), "ok": wanted < 98})
    model = timed(censored, rp.Replenishment(1, 9), time=False)
    with quiet():
        run = rp.backtest(model, frame, last=2, methods=["default"], actual="wanted", in_stock="ok")
    assert run["decisions"]["x"].values[0, 0] == pytest.approx(113, abs=3)


def test_one_bad_product_loses_no_other_in_a_backtest():
    cost = rp.Replenishment(1, 9, 2, on_hand={"a": 4, "c": 0})
    frame = FRAME.drop(FRAME.index[-4])
    with pytest.warns(rp.RobasWarning, match="product 'b': on_hand has no entry"):
        run = rp.backtest(timed(poisson, cost), frame, last=8, by="sku", methods=[up_to_twenty])
    errors = run["comparison"]["error"].values[0]
    assert errors[0] == ""
    assert "product 'c': The stock is carried" in errors[2]


def test_what_cannot_carry_stock_is_refused():
    model = timed(poisson, STOCK, time=False)
    with pytest.raises(rp.SettingError, match="Leave periods out"):
        rp.backtest(model, ONE, last=5, periods=3)
    for joint in (False, True):
        with pytest.raises(rp.SettingError, match="Give all one"):
            rp.backtest(model, ONE, last=5, joint=joint, methods={"a": model, "b": timed(poisson)})
    with pytest.raises(rp.SettingError, match=r"Use rp\.backtest"):
        rp.compare(model, {"y": ONE.y})
