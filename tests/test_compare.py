import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import distributed
import numpy as np
import pytest
from helpers import NEWSVENDOR, contaminated, get, newsvendor_cost, quiet
from sklearn.model_selection import TimeSeriesSplit
from zoo import KINDS, gaussian, regression

import robas_ppl as rp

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
