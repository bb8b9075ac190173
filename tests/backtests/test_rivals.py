"""A comparison's decisions, the error of its objective, and plain functions as its methods."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from helpers import NEWSVENDOR, get, newsvendor_cost
from scipy import stats
from series_models import ar_data, ar_lagged, shop_data, shops
from zoo import gaussian

import robas_ppl as rp
from robas_ppl.results import schema
from robas_ppl.results.comparison import Score, comparison_groups
from robas_ppl.results.objective import Objective

ROBUST = rp.robust_decision(gaussian, cost=NEWSVENDOR, posterior=rp.Empirical())
RNG = np.random.default_rng(0)
Y = RNG.normal(25, 5, 60)
RETURNS = pd.DataFrame(RNG.normal(0.01, 0.05, (40, 3)), columns=["oil", "gas", "tin"])
SALES = pd.DataFrame({"price": Y[:12] / 5, "y": Y[12:24]}, pd.date_range("2024-03-01", periods=12))
SPLITS = [(range(8), [8, 9]), (range(10), [10, 11])]


def assets(y):
    mu = numpyro.sample("mu", dist.Normal().expand([y.shape[1]]).to_event(1))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 1).to_event(1), obs=y)


def priced(price, y):
    slope = numpyro.sample("slope", dist.Normal(0, 10))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(slope * price, 5), obs=y)


def decided(comparison):
    return schema.read(comparison, "decisions")["x"]


def reopened(comparison, folder):
    comparison.to_netcdf(folder / "comparison.nc")
    after = az.from_netcdf(folder / "comparison.nc")
    xr.testing.assert_identical(decided(comparison), decided(after))
    pd.testing.assert_frame_equal(rp.summary(comparison), rp.summary(after))
    return after


def test_a_function_that_takes_the_sample_quantile_matches_saa():
    def quantile(y):
        return np.quantile(y, 8 / 11, method="inverted_cdf")

    comparison = rp.compare(ROBUST, {"y": Y}, ["saa", quantile, np.median], SPLITS)
    x, table = decided(comparison), rp.summary(comparison)
    assert x.dims == ("entry", "split")
    assert x.sel(entry="saa").values == pytest.approx([quantile(Y[:8]), quantile(Y[:10])])
    assert x.sel(entry="median").values == pytest.approx([np.median(Y[:8]), np.median(Y[:10])])
    assert table.loc["quantile", "objective_difference"] == pytest.approx(0, abs=1e-6)
    assert table.loc["quantile", ["coverage", "bound_coverage"]].isna().all()


def test_decisions_by_row_keep_their_labels_through_sweeps_failures_and_a_file(tmp_path):
    def ratio(price, y, given):
        if len(y) == 10:
            raise ValueError("no answer")
        return (given["price"] * y.sum() / price.sum())[::-1]

    model = rp.robust_decision(priced, cost=NEWSVENDOR, posterior=rp.Empirical())
    methods = {"kl": model.using(ambiguity=rp.KL([0.01, 1])), "$a/b": ratio, "flat": lambda: 20}
    with pytest.warns(rp.RobasWarning, match="1 of 8 runs failed.*no answer"):
        comparison = rp.compare(model, dict(SALES.items()), methods, SPLITS)
    x = decided(reopened(comparison, tmp_path))
    assert list(x["entry"].values) == ["kl, radius 0.01", "kl, radius 1", "$a/b", "flat"]
    assert list(x["row"].to_index()) == list(SALES.index[8:])
    assert list(x["row_split"]) == [0, 0, 1, 1]
    orders = SALES["price"].values[8:10] * SALES["y"][:8].sum() / SALES["price"][:8].sum()
    assert x.sel(entry="$a/b").values == pytest.approx([*orders, np.nan, np.nan], nan_ok=True)
    for costs, made in zip(get(comparison, "cost", "comparison"), x.values, strict=True):
        exact = [newsvendor_cost(o, [y])[0] for o, y in zip(made, SALES["y"][8:], strict=True)]
        assert costs == pytest.approx(exact, nan_ok=True)


def test_a_rival_sees_the_users_own_groups_and_never_the_held_out_outcome():
    seen = []
    framed = rp.robust_decision(
        lambda df: priced(df["price"].values, df["y"].values), cost=NEWSVENDOR
    )
    rp.compare(framed, {"df": SALES}, [lambda df, given: seen.append(given) or 1], SPLITS[:1])
    pd.testing.assert_frame_equal(seen[0]["df"], SALES[["price"]][8:10])
    data = shop_data(4)
    grouped = rp.robust_decision(lambda shop, y: shops(shop, y, len(set(shop))), cost=NEWSVENDOR)
    split = np.flatnonzero(data["shop"] != 1), np.flatnonzero(data["shop"] == 1)
    data = {name: data[name] for name in ("shop", "y")}
    comparison = rp.compare(grouped, data, [lambda given: given["shop"]], [split])
    assert (decided(comparison) == 1).all()


def test_weights_are_matched_by_label_and_pay_their_turnover(tmp_path):
    cost = rp.CVaR(rp.Portfolio(previous=[1, 0, 0], turnover_cost=0.01), 0.75)
    model, weights = rp.robust_decision(assets, cost=cost), {"tin": 0.5, "oil": 0.2, "gas": 0.3}
    methods = {"dict": lambda y: weights, "series": lambda y: pd.Series(weights), "saa": "saa"}
    comparison = rp.compare(model, {"y": RETURNS}, methods, [(range(20), range(20, 40))])
    x = decided(reopened(comparison, tmp_path))
    assert x[1, 0].to_series().to_dict() == weights
    losses = 0.016 - RETURNS[20:] @ pd.Series(weights)
    assert rp.summary(comparison)["objective"][:2].values == pytest.approx(
        losses.nlargest(5).mean()
    )
    with pytest.warns(rp.RobasWarning, match="breaks the cost's constraints"):
        rp.compare(model, {"y": RETURNS}, [lambda y: [0.1, 0.1, 0.1]], 2)
    with pytest.raises(rp.SettingError, match="labels needed"):
        rp.compare(model, {"y": RETURNS}, [lambda y: {"tin": 1, "oil": 0, "tea": 0}], 2)


def test_forecasts_of_different_lengths_keep_their_decisions(tmp_path):
    y, model = ar_data(40), rp.robust_decision(ar_lagged, cost=NEWSVENDOR)
    comparison = rp.compare(
        model,
        {"y": y},
        {"last": lambda y, given: np.full(given["future"], y[-1])},
        [(range(30), range(30, 32)), (range(35), range(35, 38))],
        given=lambda test: {"future": len(test)},
        outcome="y_forecast",
    )
    wanted = [[y[29], y[29], np.nan], [y[34]] * 3]
    np.testing.assert_allclose(decided(reopened(comparison, tmp_path))[0], wanted)


@pytest.mark.parametrize(
    ("rival", "message"),
    [
        (lambda y: y, r"has shape \(30,\). Give one number"),
        (lambda y: None, "must be numbers"),
        (lambda y, level: 1, r"takes \['level'\], which the data do not have"),
    ],
)
def test_a_mistake_in_a_rival_stops_the_comparison(rival, message):
    with ThreadPoolExecutor(1) as pool:
        for executor in (None, pool):
            with pytest.raises(rp.SettingError, match=message):
                rp.compare(ROBUST, {"y": Y}, {"mine": rival}, 2, executor)


@pytest.mark.parametrize(("order", "message"), [(-3, "Clip"), (2.5, "Round"), (np.nan, "missing")])
def test_a_decision_that_is_not_allowed_fails_its_split(order, message):
    model = ROBUST.using(cost=rp.Newsvendor(3, 8, integer=True))
    with pytest.warns(rp.RobasWarning, match=message):
        comparison = rp.compare(model, {"y": Y}, [lambda y: order], 2)
    assert rp.summary(comparison)["failed_splits"].item() == 2


def table_of(costs, minimised, splits, **figures):
    """The summary of methods whose held-out costs are the rows of `costs`."""
    tests = np.array_split(np.arange(costs.shape[1]), splits)
    scores = [
        Score(str(m), np.nan, s, row[test], **{name: v[s] for name, v in figures.items()})
        for m, row in enumerate(costs)
        for s, test in enumerate(tests)
    ]
    methods = {str(m): minimised for m in range(len(costs))}
    return rp.summary(schema.container(comparison_groups(methods, scores, tests, None)))


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_the_objectives_errors_match_a_simulation(weight):
    def draw(*shape):
        first, other = rng.normal(size=(2, *shape))
        return np.array([first, 1.2 * first + 0.5 * other])

    rng, rows = np.random.default_rng(1), 2000
    many = np.sort(draw(1000, rows))
    exact = (1 - weight) * many.mean(-1) + weight * many[..., -rows // 10 :].mean(-1)
    tables = pd.concat([table_of(draw(rows), Objective(0.9, weight), 50) for _ in range(8)])
    found = tables.loc["1"].mean()
    assert found["objective"] == pytest.approx(
        weight * 1.3 * stats.norm.pdf(stats.norm.ppf(0.9)) / 0.1, abs=0.06
    )
    assert found["objective_se"] == pytest.approx(exact[1].std(), rel=0.12)
    assert found["objective_difference_se"] == pytest.approx((exact[1] - exact[0]).std(), rel=0.12)


def test_a_cvar_is_of_all_the_rows_and_needs_a_tail_for_its_error():
    costs = np.arange(20.0)[None]
    assert table_of(costs, Objective(0.75, 1), 20)["objective"].item() == pytest.approx(17)
    assert np.isnan(table_of(costs, Objective(0.95, 1), 20)["objective_se"].item())


def test_each_coverage_reads_its_own_figure():
    figures = {"worst_case_cost": [0, 0, 0, 9], "cost_bound": [0, 9, 9, np.nan]}
    table = table_of(np.ones((1, 4)), Objective(), 4, objective=[1] * 4, **figures)
    assert table[["coverage", "bound_coverage"]].values[0] == pytest.approx([1 / 4, 2 / 3])


def test_each_split_keeps_the_bound_that_its_decision_reports():
    model = ROBUST.using(ambiguity=rp.KL([0.01, 1]))
    comparison = rp.compare(model, {"y": Y}, "default", [(range(40), range(40, 60))])
    bounds = get(model.fit(Y[:40]).decide(), "cost_bound")
    assert get(comparison, "cost_bound", "comparison")[:, 0] == pytest.approx(bounds)
    assert rp.summary(comparison)["bound_coverage"].notna().all()


def test_a_comparison_of_the_first_release_still_opens():
    saved = az.from_netcdf(Path(__file__).parents[1] / "data" / "comparison_format_1.nc")
    table, by_split = rp.summary(saved), get(saved, "objective", "comparison")
    assert table["objective"].values == pytest.approx(by_split.mean(axis=1))
    assert table["objective_se"].values == pytest.approx(stats.sem(by_split, axis=1))
    assert table["bound_coverage"].isna().all()
    assert all(panel.has_data() for panel in rp.plot_compare(saved).figure.axes)
    plt.close("all")
