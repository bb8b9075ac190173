import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import distributed
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import NEWSVENDOR, contaminated, get, newsvendor_cost, quiet
from scipy import stats
from series_models import ar_data, ar_lagged, ar_pm, ar_scan, shop_data, shops
from sklearn.model_selection import KFold, TimeSeriesSplit
from zoo import KINDS, gaussian, regression

import robas_ppl as rp
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.mcmc import from_samples

pytestmark = pytest.mark.long

ROBUST = rp.robust_decision(gaussian, cost=NEWSVENDOR)
Y = np.r_[contaminated(), np.random.default_rng(1).normal(25, 5, 30)]
SPLITS = [(range(20), range(20, 35)), (range(20), range(35, 50))]


def test_every_named_method_with_one_fit_for_each_posterior(monkeypatch):
    fits, fit = [], rp.NUTS._fit
    monkeypatch.setattr(rp.NUTS, "_fit", lambda *a: fits.append(1) or fit(*a))
    names = ["robas", "bas_pp", "bas_pe", "bdro", "bayes", "empirical_mmd", "wasserstein", "saa"]
    model = ROBUST.using(posterior=rp.NUTS(200, 200, 1))
    table = rp.summary(rp.compare(model, {"y": Y}, names, SPLITS[:1]))
    assert list(table.index) == names and len(fits) == 1
    assert table["mean"].idxmin() == "robas"
    costs = newsvendor_cost(np.sort(Y[:20])[14], Y[20:35])
    assert table.loc["saa", ["mean", "variance"]].tolist() == pytest.approx(
        [costs.mean(), costs.var(ddof=1)]
    )
    assert table.loc["saa", "difference"] == pytest.approx(
        costs.mean() - table.loc["robas", "mean"]
    )
    assert (table["difference_se"][1:] > 0).all()


def test_coverage_is_the_share_of_splits_whose_worst_case_held():
    # Trained on 20 to 29, the order is 27 and its cost 10.8. Only the last row costs more.
    y = np.r_[np.arange(20, 30), 27, 26, 28, 40]
    splits = [(range(10), [row]) for row in range(10, 14)]
    wide = ROBUST.using(posterior=rp.Empirical(), ambiguity=rp.Wasserstein(20))
    table = rp.summary(rp.compare(ROBUST, {"y": y}, {"saa": "saa", "wide": wide}, splits))
    assert table["coverage"].tolist() == [0.75, 1]


def test_sweeps_folds_and_paired_errors():
    sample = ROBUST.using(posterior=rp.Empirical())
    methods = {"plain": "saa", "kl": sample.using(ambiguity=rp.KL([0.01, 1]))}
    comparison = rp.compare(ROBUST, {"y": Y}, methods, splits=5)
    table, costs = rp.summary(comparison), get(comparison, "cost", "comparison")
    assert sorted(get(comparison, "row", "comparison")) == list(range(50))
    by_fold = (costs[2] - costs[0]).reshape(5, 10).mean(axis=1)
    assert table.loc[("kl", 1.0), "difference_se"] == pytest.approx(by_fold.std(ddof=1) / 5**0.5)


def test_time_order_with_covariates():
    data = KINDS["regression"].simulate(np.random.default_rng(0), 60)
    model = rp.robust_decision(regression, cost=NEWSVENDOR, covariates=["x"])
    comparison = rp.compare(
        model, data, ["robas", "saa"], TimeSeriesSplit(2, max_train_size=40, test_size=10)
    )
    assert list(get(comparison, "row", "comparison")) == list(range(40, 60))
    means = rp.summary(comparison)["mean"]
    assert means["robas"] < 0.5 * means["saa"]


def test_a_failed_split_stays_visible():
    with pytest.warns(rp.RobasWarning, match="1 of 4 runs failed.*one row"):
        comparison = rp.compare(ROBUST, {"y": Y}, ["robas", "saa"], [([0], [1]), SPLITS[0]])
    table = rp.summary(comparison)
    assert table["failed_splits"].tolist() == [1, 0] and table["mean"].notna().all()


def test_a_trace_that_saw_the_test_rows_is_refused():
    with pytest.raises(rp.SettingError, match="leak"):
        rp.compare(ROBUST, {"y": Y}, {"mine": ROBUST.using(posterior=rp.Trace({"mu": np.ones(9)}))})


def costs(executor):
    with quiet():
        return get(
            rp.compare(ROBUST, {"y": Y}, ["robas", "saa"], SPLITS, executor), "cost", "comparison"
        )


def test_a_process_pool_gives_the_same_numbers():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert np.array_equal(costs(pool), costs(None))
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(rp.SettingError, match="spawn"),
    ):
        costs(pool)


def test_a_dask_cluster_gives_the_same_numbers():
    options = {
        "n_workers": 1,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert np.array_equal(costs(client.get_executor()), costs(None))


class Known(Posterior):
    """Parameters that are a function of the training data, so that decisions have closed forms."""

    _takes_any_model = True

    def __init__(self, values):
        self.values = values

    def _fit(self, model, run):
        values = self.values(**model.original)
        return from_samples(model, {n: np.array([[v] * 4], float) for n, v in values.items()}, {})


def known(model, values, cost=NEWSVENDOR):
    return rp.robust_decision(model, cost=cost, posterior=Known(values), ambiguity=rp.Nominal())


def held_out(*args, **options):
    return get(rp.compare(*args, **options), "cost", "comparison")


Z, SERIES = stats.norm.ppf(8 / 11), ar_data(40)


def ar(**data):
    return {"level": 10, "rho": 0.8, "sigma": 2}


@pytest.mark.parametrize("model", [ar_scan, ar_lagged, ar_pm])
def test_a_series_is_backtested_one_row_ahead(model):
    splits = TimeSeriesSplit(2, test_size=1, max_train_size=30)
    comparison = rp.compare(known(model, ar), {"y": SERIES}, ["default", "saa"], splits)
    assert list(get(comparison, "row", "comparison")) == [38, 39]
    found = get(comparison, "cost", "comparison")
    exact = [newsvendor_cost(10 + 0.8 * SERIES[t - 1] + 2 * Z, [SERIES[t]])[0] for t in (38, 39)]
    assert found[0] == pytest.approx(exact, abs=1) and np.isfinite(found).all()


@pytest.mark.parametrize("model", [ar_scan, ar_lagged, ar_pm])
def test_a_total_is_backtested_against_the_sum_that_came(model):
    # The median of the total, so the cost is the error of the forecast.
    robust = known(model, ar, rp.Total(rp.Newsvendor(1, 1)))
    splits = [(range(end - 20, end), range(end, end + 3)) for end in (25, 37)]
    options = {"given": {"future": 3}, "outcome": "y_forecast"}
    found = held_out(robust, {"y": SERIES}, ["default", "saa"], splits, **options)
    for end, default, saa in zip((25, 37), *found, strict=True):
        came = SERIES[end : end + 3].sum()
        mean = 150 + (0.8 + 0.64 + 0.512) * (SERIES[end - 1] - 50)
        assert default == pytest.approx(abs(came - mean), abs=0.7)
        observed = SERIES[end - 20 + (model is not ar_pm) : end]
        sums = np.convolve(observed, np.ones(3), "valid")
        medians = np.quantile(sums, [0.49, 0.51], method="inverted_cdf")
        assert np.abs(came - medians).min() - 1e-6 <= saa <= np.abs(came - medians).max() + 1e-6


def arx(price, y, ahead=()):
    slope = numpyro.sample("slope", dist.Normal())
    numpyro.sample("y", dist.Normal(y[:-1] + slope * price[1 - len(y) :], 0.01), obs=y[1:])
    numpyro.deterministic("path", y[-1] + slope * np.cumsum(ahead))


def test_a_series_gets_its_covariates_and_never_its_outcome():
    price, splits = np.linspace(0, 3, 40), [(range(5, 30), [30])]
    exact = newsvendor_cost(SERIES[29] - price[30], [SERIES[30]])
    slope = lambda **data: {"slope": -1}  # noqa: E731
    framed = known(lambda df: arx(df["price"].values, df["y"].values), slope)
    frame = {"df": pd.DataFrame({"price": price, "y": SERIES})}
    for robust, data in [
        (known(arx, slope), {"price": price, "y": SERIES}),
        (known(arx, slope), {"price": price[1:], "y": SERIES}),
        (framed, frame),
    ]:
        assert held_out(robust, data, "default", splits)[0] == pytest.approx(exact, abs=0.1)
    window = [(range(30), [30, 31])]
    with pytest.warns(rp.RobasWarning, match="outcome of the one before"):
        rp.compare(framed, frame, "default", window)
    options = {"given": lambda test: {"ahead": price[test]}, "outcome": "path"}
    found = held_out(known(arx, slope), {"price": price, "y": SERIES}, "default", window, **options)
    path = SERIES[29] - np.cumsum(price[30:32])
    assert found[0] == pytest.approx(newsvendor_cost(path, [SERIES[30:32]]), abs=1e-3)


def test_a_backtest_that_would_mislead_is_refused():
    robust, data, origin = known(ar_lagged, ar), {"y": SERIES}, [(range(30), range(30, 33))]
    for splits in (5, KFold(4), TimeSeriesSplit(2, test_size=1, gap=1), [(range(9, 30), [8])]):
        with pytest.raises(rp.SettingError, match="cannot be taken as independent"):
            rp.compare(robust, data, "default", splits)
    with pytest.raises(rp.SettingError, match="next row alone"):
        rp.compare(robust, data, "default", origin)
    with pytest.raises(rp.SettingError, match="name that with outcome="):
        rp.compare(robust, data, "default", origin, given={"future": 3})
    with pytest.warns(rp.RobasWarning, match="has 2 values, but the held-out rows have 3"):
        rp.compare(robust, data, "default", origin, given={"future": 2}, outcome="y_forecast")
    with pytest.warns(rp.RobasWarning, match="1 of 2 runs failed.*robas.*NPLMMD needs"):
        rp.compare(robust, data, ["default", "robas"], [(range(30), [30])])


def test_covariates_that_were_found_reach_every_method():
    data = KINDS["regression"].simulate(np.random.default_rng(0), 50)
    model = rp.robust_decision(regression, cost=NEWSVENDOR, posterior=rp.NPLMMD(20))
    model = model.using(ambiguity=rp.MMD(0.02))
    found, declared = (
        held_out(robust, data, ["robas", "saa"], [(range(46), range(46, 50))])
        for robust in (model, model.using(covariates=["x"]))
    )
    assert np.isfinite(found).all() and np.array_equal(found, declared)


COUNTS = {"fixed": lambda s: 4, "largest": lambda s: s.max() + 1, "distinct": lambda s: len(set(s))}


@pytest.mark.parametrize(("count", "left_out"), [("fixed", 1), ("largest", 3), ("distinct", 1)])
def test_a_group_may_be_missing_from_the_training_rows(count, left_out):
    def means(shop, y):
        seen = pd.Series(y).groupby(shop).mean()
        return {"centre": 60, "spread": 12, "level": seen.reindex(range(size(shop))).fillna(0)}

    size, data = COUNTS[count], shop_data(4)
    shop, y = data["shop"], data["y"]
    test = np.r_[12, 6 * left_out]
    train = np.flatnonzero((shop != left_out) & (np.arange(24) != 12))
    robust = known(lambda shop, y: shops(shop, y, size(shop)), means)
    found = held_out(robust, {"shop": shop, "y": y}, "default", [(train, test)])[0]
    # A group with a place in the model has its own draws; any other comes from the population.
    orders = [y[13:18].mean() + 3 * Z, 3 * Z if count == "fixed" else 60 + Z * np.hypot(12, 3)]
    exact = [newsvendor_cost(x, [y[row]])[0] for x, row in zip(orders, test, strict=True)]
    assert found == pytest.approx(exact, rel=0.05, abs=1.5)
