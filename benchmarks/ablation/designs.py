"""The training sets of the ablation, each with what any decision from it truly costs."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

import robas_ppl as rp
from benchmarks.real_series.catalogue import HALVES
from benchmarks.real_series.rivals import LEVELS
from benchmarks.real_series.series import ROWS, model
from benchmarks.real_series.trials import Trial, mean_cost
from benchmarks.study_designs import STUDIES

COSTS = {level: rp.Newsvendor(1 - level, level) for level in LEVELS}
# A stretch of training rows is scored on this many rows that follow it.
LATER_ROWS = 60
# A fit with covariates is slow, so those sets have one size.
ROWS_WITH_COVARIATES = 100


@dataclass(frozen=True)
class Task:
    """`truth` is `(level, decision) -> (its true cost, the least cost)`.

    With covariates, `shares` say how often each case of `given` comes.
    """

    column: str
    name: str
    model: Callable
    data: tuple
    costs: dict
    truth: Callable
    given: dict | None = None
    shares: np.ndarray | float = 1.0


def _on_series(trial: Trial, level: float, orders: np.ndarray) -> tuple[float, float]:
    found = trial.score("", level, orders)
    return found["cost"], found["cost"] / (1 + found["regret"] / 100)


def _series(covariates: bool, half: str, repeat: int) -> Iterator[Task]:
    sizes = [ROWS_WITH_COVARIATES] if covariates else ROWS
    for rows, series, corrupted in itertools.product(sizes, HALVES[half], (False, True)):
        trial = Trial(series, rows, covariates, corrupted, repeat)
        y, X, cases = trial.data()
        counts = np.bincount(trial.case_of_each_row())
        yield Task(
            "covariates" if covariates else "corrupted" if corrupted else "clean",
            " ".join(map(str, trial.key)),
            model(series),
            (y, series.scale, X),
            COSTS,
            partial(_on_series, trial),
            {"X": cases} if covariates else None,
            counts / counts.sum(),
        )


def _on_later_rows(later: np.ndarray, level: float, order: np.ndarray) -> tuple[float, float]:
    best = np.quantile(later, level, method="inverted_cdf")
    return mean_cost(order, later, level), mean_cost(best, later, level)


def _stretches(half: str, repeat: int) -> Iterator[Task]:
    for rows, series in itertools.product(ROWS, (s for s in HALVES[half] if s.in_time)):
        y, rng = series.load()[0], np.random.default_rng([zlib.crc32(series.name.encode()), repeat])
        end = rng.integers(max(ROWS), len(y) - LATER_ROWS)
        yield Task(
            "later rows",
            f"{series.name} {rows} {repeat}",
            model(series),
            (y[end - rows : end], series.scale),
            COSTS,
            partial(_on_later_rows, y[end : end + LATER_ROWS]),
        )


@cache
def _least_cost(name: str) -> float:
    study = STUDIES[name]
    rows = study.clean(np.random.default_rng(0), 20_000)
    return study.true_cost(rp.solve(study.cost, rows, rp.Nominal())["decision"]["x"].values)


def _on_study(name: str, level: float, x: np.ndarray) -> tuple[float, float]:
    return STUDIES[name].true_cost(x), _least_cost(name)


def _studies(half: str, repeat: int) -> Iterator[Task]:
    for name, study in STUDIES.items():
        y = study.training(np.random.default_rng([repeat, *f"{name} {half}".encode()]))
        truth = partial(_on_study, name)
        yield Task("studies", f"{name} {repeat}", study.model, (y,), {0.73: study.cost}, truth)


DESIGNS = {
    "series": partial(_series, False),
    "covariates": partial(_series, True),
    "later": _stretches,
    "studies": _studies,
}
