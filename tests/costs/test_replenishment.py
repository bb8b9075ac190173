"""`Replenishment` on given paths, against exact policies and a shelf of single units."""

from decimal import Decimal

import arviz as az
import inventory
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import get, quiet
from inventory import Backorders, FixedCost, LostSales, Perishable, by_units

import robas_ppl as rp
from robas_ppl.costs.options import Options
from robas_ppl.costs.stock.shelf import Shelf

PATHS = np.random.default_rng(0).poisson(5, (900, 8))
STOCK = {"holding": 1, "shortage": 9, "lead_time": 2, "on_hand": 3, "on_order": [0, 6]}


def solved(paths=PATHS, ambiguity=None, subject_to=(), weights=None, **terms):
    cost = rp.Replenishment(**STOCK | terms)
    return rp.solve(cost, paths, ambiguity or rp.Nominal(), weights, subject_to=subject_to)


def order(*args, **terms):
    return get(solved(*args, **terms), "x")


@pytest.mark.parametrize(
    ("name", "shortage", "published"), [("Poisson", 4, 4.40), ("geometric", 9, 15.50)]
)
def test_value_iteration_gives_the_costs_of_zipkins_test_bed(name, shortage, published):
    assert LostSales(name, shortage, 2).solved()[0] == pytest.approx(published, abs=0.006)


def test_value_iteration_gives_the_best_policy_that_stockpyl_finds():
    """`s_s_discrete_exact(1, 9, 64, True, 5)` of stockpyl 1.0.2."""
    problem = FixedCost("Poisson", 9, 64)
    cost, added = problem.solved()
    stock = np.arange(-5, 30)
    up_to = added[stock + problem.reach].argmin(axis=1) - problem.reach
    assert (stock[up_to > stock].max(), up_to[0]) == (2, 27)
    assert cost == pytest.approx(24.78343, abs=1e-4)


@pytest.mark.parametrize(
    "problem",
    [
        LostSales("Poisson", 4, 2),
        LostSales("geometric", 39, 1),
        Backorders("Poisson", 9, 2),
        FixedCost("Poisson", 9, 64),
        Perishable("geometric", 9, 7),
    ],
    ids=repr,
)
def test_the_policy_is_near_the_optimum(problem):
    assert inventory.regret(problem, 40) < 0.01


@pytest.mark.long
def test_the_policy_is_near_the_optimum_in_every_case():
    regrets = [inventory.regret(problem, 60, seed=1) for problem in inventory.problems()]
    assert max(regrets) < 0.02
    assert np.mean(regrets) < 0.01


@pytest.mark.parametrize("seed", range(30))
def test_the_shelf_is_that_of_single_units(seed):
    rng = np.random.default_rng(seed)
    lead_time, life = rng.integers(4), rng.choice([None, 1, 2, 4])
    cost = rp.Replenishment(
        1,
        1,
        lead_time,
        rng.integers(5, size=life) if life else 4,
        rng.integers(5, size=lead_time),
        lost_sales=bool(seed % 2),
        shelf_life=life,
    )
    orders, demands = rng.integers(7, size=(2, 25))
    whole, terms = Shelf(cost._terms), cost._terms
    for pair, expected in zip(
        zip(orders, demands, strict=True), by_units(cost, orders, demands), strict=True
    ):
        resumed = Shelf(terms)
        assert whole.step(*pair) == resumed.step(*pair) == expected
        terms = resumed.as_terms()


@pytest.mark.parametrize("seed", range(20))
def test_the_search_of_options_is_that_of_trying_them_all(seed):
    rng = np.random.default_rng(seed)
    options, most = Options(int(rng.integers(1, 9)), rng.integers(60)), rng.integers(1, 5000)
    every = np.unique(options.covering(np.arange(most + 1.0)))
    centre, fixed = rng.uniform(0, most), rng.uniform(0, most / 2)

    def costs(amounts):
        return np.abs(amounts - centre) + fixed * (amounts > 0)

    assert options.best(costs, 0, most) == every[costs(every).argmin()]
    assert options.first(lambda amounts: amounts >= centre, most) == every[every >= centre][0]


@pytest.mark.parametrize(
    "ball", [rp.Nominal(), rp.KL(0.2), rp.ChiSquared(1), rp.TotalVariation(0.1)]
)
def test_stock_that_lasts_one_period_is_a_newsvendors(ball):
    paths = np.random.default_rng(0).negative_binomial(3, 0.05, (500, 2))
    ours = rp.solve(rp.Replenishment(5, 8, shelf_life=1, waste=3), paths, ball)
    theirs = rp.solve(rp.Newsvendor(3, 8, integer=True), paths[:, 0], ball)
    for name in ("x", "worst_case_cost", "nominal_cost"):
        assert get(ours, name) == pytest.approx(get(theirs, name))
    assert np.isnan(get(ours, "gap"))


def test_known_demand_is_met_exactly():
    """Four are lost before the order comes, and are not ordered for."""
    result = solved([[7, 2, 9, 4, 1]], on_order=[0, 3])
    assert (get(result, "x"), get(result, "nominal_cost")) == (8, 0)
    stock = result["stock"]
    assert stock["expected_shortage"].values.tolist() == [4, 0, 0, 0, 0]
    assert stock["expected_stock"].values.tolist() == [0, 1, 0, 0, 0]
    assert stock["expected_arrivals"].values.tolist() == [0, 3, 8, 4, 1]
    assert order([[7, 2, 9, 4, 1]], on_order=[0, 3], lost_sales=False) == 12
    assert order([[7, 2, 9, 4, 1]], on_order=[0, 3], every=2) == 12
    assert order([[7, 2, 9]], on_hand=-2, on_order=[], lost_sales=False) == 20


def test_the_figures_are_those_of_the_periods_that_the_order_covers():
    terms = {"every": 2, "shelf_life": 3, "on_hand": [2, 6], "waste": 2, "fixed": 4}
    result, cost = solved(**terms), rp.Replenishment(**STOCK | terms)
    x, row = int(get(result, "x")), rp.to_frame(result).iloc[0]
    left, unmet, _, waste = np.array([by_units(cost, [x, 0, 0, 0], p[:4]) for p in PATHS]).T
    assert row.nominal_cost == pytest.approx(4 + (left + 9 * unmet + 2 * waste)[2:].sum(0).mean())
    assert row.shortage_chance == pytest.approx(unmet[2:].any(axis=0).mean())
    assert row.fill_rate == pytest.approx(1 - unmet[2:].sum() / PATHS[:, 2:4].sum())
    assert row.expected_waste == pytest.approx(waste[2:].sum(axis=0).mean())
    for name, values in (
        ("expected_stock", left),
        ("shortage_chance", unmet > 0),
        ("expected_waste", waste),
    ):
        np.testing.assert_allclose(result["stock"][name][:4], values.mean(axis=1))
    assert result["stock"]["covered"].values.nonzero()[0].tolist() == [2, 3]


def test_a_long_forecast_is_projected_to_its_end():
    stock = solved(np.random.default_rng(0).poisson(5, (900, 60)))["stock"]
    sold = (stock["expected_demand"] - stock["expected_shortage"]).values
    balance = 3 + np.cumsum(stock["expected_arrivals"].values - sold)
    np.testing.assert_allclose(stock["expected_stock"], balance, atol=1e-9)
    assert stock["shortage_chance"][10:].max() < 0.2


def test_orders_keep_to_packs_and_the_minimum():
    assert order(pack=4) in (4, 8)
    assert order(pack=4, minimum=9) == 12
    assert order(minimum=500) == 0
    assert order(on_hand=60) == 0
    assert order(fixed=64) > order() + 10


@pytest.mark.parametrize("scale", [1e3, 1e7])
def test_the_order_follows_the_units_of_demand(scale):
    paths = np.random.default_rng(0).gamma(5, 20, (900, 6))
    large = order(paths * scale, on_hand=60 * scale, on_order=[0, 100 * scale])
    assert large / scale == pytest.approx(order(paths, on_hand=60, on_order=[0, 100]), abs=1.5)


def test_weights_count_as_repeats():
    weights = np.where(PATHS[:200].sum(axis=1) > 40, 3, 1)
    weighted, repeated = (
        solved(PATHS[:200], weights=weights),
        solved(PATHS[:200].repeat(weights, 0)),
    )
    assert get(weighted, "x") == get(repeated, "x")
    assert get(weighted, "nominal_cost") == pytest.approx(get(repeated, "nominal_cost"))


def test_no_demand_and_free_storage():
    assert order(0 * PATHS) == order(0 * PATHS, fixed=5) == order(shortage=0) == 0
    assert order(holding=0, lead_time=0, on_order=(), on_hand=0) == PATHS[:, 0].max()


def test_a_sweep_has_a_projection_for_each_radius(tmp_path):
    result = solved(ambiguity=rp.KL([0, 0.1, 1]))
    assert (np.diff(get(result, "worst_case_cost")) > 0).all()
    assert (get(result, "price_of_robustness") >= 0).all()
    assert result["stock"]["expected_stock"].dims == ("radius", "period")
    result.to_netcdf(tmp_path / "order.nc")
    pd.testing.assert_frame_equal(
        rp.to_frame(az.from_netcdf(tmp_path / "order.nc")), rp.to_frame(result)
    )
    assert "KL set" in repr(rp.summary(result))
    (left,) = (
        line
        for line in rp.plot_decision(result, radius=1).lines
        if line.get_label() == "stock left"
    )
    np.testing.assert_allclose(left.get_ydata()[1:], result["stock"]["expected_stock"][1])
    plt.close("all")


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("kind", [rp.ServiceLevel, rp.FillRate])
def test_a_target_without_a_shortage_cost_takes_the_least_order_that_meets_it(kind, every):
    cost = rp.Replenishment(**STOCK | {"shortage": 0, "every": every})

    def level(x):
        plan = [x, *[0] * (1 + every)]
        unmet = np.array([by_units(cost, plan, path[: 2 + every]) for path in PATHS])[:, 2:, 1]
        if kind is rp.FillRate:
            return 1 - unmet.sum() / PATHS[:, 2 : 2 + every].sum()
        return 1 - unmet.any(axis=1).mean()

    result = rp.solve(cost, PATHS, rp.Nominal(), subject_to=[kind(0.95)])
    x = int(get(result, "x"))
    assert level(x - 1) < 0.95 <= level(x)
    assert get(result, "nominal", "limits") == pytest.approx(level(x))
    robust = rp.solve(cost, PATHS, rp.TotalVariation(0.04), subject_to=[kind(0.95)])
    assert get(robust, "x") > x
    assert 0.95 <= get(robust, "worst_case", "limits") < get(robust, "nominal", "limits")
    if kind is rp.ServiceLevel:
        assert get(robust, "worst_case", "limits") == pytest.approx(
            level(int(get(robust, "x"))) - 0.04
        )


def test_few_paths_make_a_target_cautious_and_say_when_they_cannot_show_it():
    with quiet():
        few = solved(PATHS[:40], rp.KL(), [rp.ServiceLevel(0.8)], shortage=0)
    assert get(few, "radius") > 0
    with pytest.warns(rp.RobasWarning, match="largest outcome"):
        solved(PATHS[:40], subject_to=[rp.ServiceLevel(0.999)])
    with pytest.raises(rp.InfeasibleError, match="expires"):
        solved(subject_to=[rp.FillRate(0.9)], every=3, shelf_life=1)


def test_numbers_as_tables_hold_them():
    typed = {"lead_time": 2.0, "on_hand": Decimal(3), "on_order": pd.Series([0, 6], ["w1", "w2"])}
    assert order(**typed, pack=np.int8(1), shelf_life=np.nan) == order()
    assert order(on_order=[0, 6, np.nan, 0]) == order()
    assert order(on_hand=[1, 2, 0, None], shelf_life=2) == order(on_hand=[1, 2], shelf_life=2)


def test_dated_arrivals_must_be_those_of_the_coming_periods():
    days = pd.date_range("2025", periods=8)
    paths = pd.DataFrame(PATHS, columns=days)
    assert order(paths, on_order=pd.Series([0, 6], days[:2].astype(str))) == order()
    for samples, arrivals in (
        (paths, pd.Series(6, days[1:2])),
        (PATHS, pd.Series([6, 0], days[1::-1])),
    ):
        with pytest.raises(rp.DataError, match=r"coming periods are .'2025-01-01'"):
            solved(samples, on_order=arrivals)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"on_hand": -1}, "cannot be negative"),
        ({"on_hand": np.nan}, "on_hand has a missing value"),
        ({"on_hand": "3"}, "on_hand must be a finite number"),
        ({"on_hand": [1, 2]}, "needs a shelf_life"),
        ({"on_hand": [1, 2], "shelf_life": 5}, "2 ages, but shelf_life is 5"),
        ({"on_order": [1, 2, 3]}, "3 arrivals, but with lead_time=2"),
        ({"on_order": [1, -2]}, "no arrival can be negative"),
        ({"lead_time": 2.5}, "whole number"),
        ({"pack": 0}, "pack must be"),
        ({"holding": -1}, "holding must be"),
        ({"waste": 1}, "Set shelf_life"),
        ({"on_hand": {"a": 1, "b": 2}}, "fit_each"),
        ({"lead_time": 8}, "has 8 period.*until period 9"),
        ({"ambiguity": rp.MMD()}, "MMD invents paths"),
        ({"ambiguity": rp.Wasserstein(1)}, "Wasserstein invents paths"),
        ({"ambiguity": rp.TotalVariation(0.1, rp.Box(0, 50))}, "without a support"),
        ({"subject_to": [rp.Limit(rp.Newsvendor(1, 1), 3)]}, "no Limit"),
        ({"subject_to": [rp.FillRate([0.9] * 8)]}, "p is one number"),
        ({"paths": pd.DataFrame(PATHS, columns=pd.date_range("2025", periods=8)[::-1])}, "order"),
    ],
)
def test_bad_input_is_refused(terms, message):
    with pytest.raises(rp.RobasError, match=message):
        solved(**terms)


@pytest.mark.parametrize("wrapper", [rp.Total, rp.CVaR])
def test_it_goes_inside_no_other_cost(wrapper):
    with pytest.raises(rp.SettingError, match=wrapper.__name__):
        wrapper(rp.Replenishment(1, 9))
