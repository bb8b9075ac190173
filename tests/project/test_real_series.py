"""The real-series benchmark: its data, its rivals, its scores and its bookkeeping."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.real_series import __main__ as command
from benchmarks.real_series import rivals, tables
from benchmarks.real_series.catalogue import HALVES, TUNING
from benchmarks.real_series.series import sample
from benchmarks.real_series.trials import Trial, mean_cost

pytestmark = pytest.mark.long

SPENDING = next(series for series in TUNING if series.name == "Ecdat/BudgetUK")


@pytest.mark.parametrize(
    "series", HALVES["tuning"] + HALVES["reported"], ids=lambda series: series.name
)
def test_a_series_is_as_listed(series):
    y, X = series.load()
    assert len(y) >= 350 and y.min() >= 0
    assert stats.skew(y) == pytest.approx(series.skewness, abs=0.006)
    assert len(np.unique(X, axis=0)) <= 6
    np.testing.assert_allclose(X.std(axis=0), [1, 1])


def test_half_of_each_set_is_skewed_and_no_series_is_in_both():
    for half in HALVES.values():
        assert sum(series.skewed for series in half) == len(half) / 2
    assert len({series.name for half in HALVES.values() for series in half}) == 48


def test_corruption_multiplies_a_tenth_of_the_same_rows():
    (y, X), (wrong, same) = (sample(SPENDING, 30, corrupted, 1) for corrupted in (False, True))
    np.testing.assert_array_equal(X, same)
    assert sorted(wrong / y) == [1] * 27 + [10] * 3


def test_regret_is_measured_from_the_best_order_of_each_case():
    trial = Trial(SPENDING, 30, True, False, 0)
    y, X = SPENDING.load()
    groups = [y[(case == X).all(axis=1)] for case in trial.data()[2]]
    best = np.array([min(set(g), key=lambda x, g=g: mean_cost(x, g, 0.95)) for g in groups])
    assert trial.score("best", 0.95, best)["regret"] == pytest.approx(0, abs=1e-9)
    assert trial.score("none", 0.95, 0 * best)["cost"] == pytest.approx(0.95 * y.mean())


def test_quantile_regression_matches_the_best_plane_through_three_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 2))
    y, design = 20 + X @ [2, -1] + rng.exponential(size=12), np.insert(X, 0, 1, axis=1)
    triples = map(list, itertools.combinations(range(12), 3))
    planes = [design @ np.linalg.solve(design[rows], y[rows]) for rows in triples]
    found = rivals.quantile_regression(None, y, X, X, rng)
    for level, orders in zip(rivals.LEVELS, found, strict=True):
        least = min(mean_cost(plane, y, level) for plane in planes)
        assert mean_cost(orders, y, level) == pytest.approx(least)


def test_bayes_matches_the_gaussian_predictive_under_flat_priors():
    y, _ = sample(SPENDING, 30, False, 0)
    spread = y.std(ddof=1) * np.sqrt(1 + 1 / 30)
    found = rivals.bayes(SPENDING, y, None, None, np.random.default_rng(0))
    exact = stats.t.ppf(rivals.LEVELS, 29, y.mean(), spread)
    np.testing.assert_allclose(found[:, 0], exact, rtol=0.02)


def made_up(regrets):
    """A run in which each method has one regret on clean data, and twice that if corrupted."""

    def run(trial):
        for (method, regret), level in itertools.product(regrets.items(), rivals.LEVELS):
            cases = trial.case_of_each_row().max() + 1
            yield trial.score(method, level, np.zeros(cases)) | {
                "regret": 2 * regret if trial.corrupted else regret,
                "cost": 1.0,
                "cost_bound": 1.5,
                "posterior": "NPLMMD",
                "seconds": 1.0,
            }

    return run


def test_targets_compare_mean_costs():
    run = made_up({"default": 5, "sample quantile": 4, "Bayes": 25})
    trials = [Trial(SPENDING, 30, False, corrupted, 0) for corrupted in (False, True)]
    met = tables.targets(pd.DataFrame([row for trial in trials for row in run(trial)]))
    figures, passed = zip(*met.values(), strict=True)
    np.testing.assert_allclose(figures, [100 / 104, -16, 500 / 105] * 2 + [1, 1.5])
    assert passed == (False, True, False, True, True, False, True, True)


def test_shards_and_resumed_runs_do_each_trial_once(tmp_path, monkeypatch, capsys):
    runs = {"rivals": {"sample quantile": 4, "Bayes": 25}, "default": {"default": 5}}
    monkeypatch.setattr(command, "RUNS", {name: made_up(run) for name, run in runs.items()})
    monkeypatch.setattr(command, "HALVES", {"tuning": [SPENDING]})
    arguments = ["--half", "tuning", "--repeats", "1", "--out", str(tmp_path)]
    for more, trials in [(["--shard", "2/2"], 4), ([], 8), ([], 8)]:
        command.main(arguments + more)
        assert len(pd.read_csv(tmp_path / "default.csv")) == 3 * trials
    assert "| no | corrupted | all | 10.0 / 10.0 / 10.0 |" in capsys.readouterr().out
