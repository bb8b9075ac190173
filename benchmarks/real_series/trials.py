"""One training set, the methods' orders from it, and what those orders truly cost."""

import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import robas_ppl as rp
from benchmarks.real_series.rivals import LEVELS, rivals
from benchmarks.real_series.series import Series, model, sample

KEYS = ["series", "rows", "covariates", "corrupted", "repeat"]
FIELDS = [*KEYS, "method", "level", "cost", "regret", "cost_bound", "posterior", "seconds"]


@dataclass(frozen=True)
class Trial:
    series: Series
    rows: int
    covariates: bool
    corrupted: bool
    repeat: int

    @property
    def key(self) -> tuple:
        return self.series.name, self.rows, self.covariates, self.corrupted, self.repeat

    def data(self) -> tuple:
        """The training outcomes, their covariates, and the series' distinct rows of covariates."""
        y, X = sample(self.series, self.rows, self.corrupted, self.repeat)
        if not self.covariates:
            return y, None, None
        return y, X, np.unique(self.series.load()[1], axis=0)

    def case_of_each_row(self) -> np.ndarray:
        y, X = self.series.load()
        if not self.covariates:
            return np.zeros(len(y), int)
        return np.unique(X, axis=0, return_inverse=True)[1].ravel()

    def score(self, method: str, level: float, orders: np.ndarray) -> dict:
        """The true cost of one order for each case, and its regret in percent."""
        y, case = self.series.load()[0], self.case_of_each_row()
        best = [np.quantile(y[case == c], level, method="inverted_cdf") for c in np.unique(case)]
        cost, least = (mean_cost(np.asarray(x)[case], y, level) for x in (orders, best))
        scores = {"cost": cost, "regret": 100 * (cost / least - 1)}
        return dict(zip(KEYS, self.key, strict=True)) | {"method": method, "level": level} | scores


def mean_cost(orders: np.ndarray, y: np.ndarray, level: float) -> float:
    return float(np.maximum((1 - level) * (orders - y), level * (y - orders)).mean())


def run_rivals(trial: Trial) -> Iterator[dict]:
    for name, rival in rivals(trial.covariates).items():
        rng = np.random.default_rng(zlib.crc32(repr(trial.key).encode()))
        started = time.perf_counter()
        orders = rival(trial.series, *trial.data(), rng)
        seconds = time.perf_counter() - started
        for level, order in zip(LEVELS, orders, strict=True):
            yield trial.score(name, level, order) | {"seconds": seconds}


def run_default(trial: Trial) -> Iterator[dict]:
    """As for the rivals, the seconds are those of the fit and of all three decisions."""
    y, X, cases = trial.data()
    costs = [rp.Newsvendor(holding=1 - level, backorder=level) for level in LEVELS]
    robust = rp.robust_decision(model(trial.series), cost=costs[0], progress=False)
    started = time.perf_counter()
    fit = robust.fit(y, trial.series.scale, X)
    given = {"X": cases} if trial.covariates else None
    results = [fit.decide(cost=cost, given=given) for cost in costs]
    seconds = time.perf_counter() - started
    for level, result in zip(LEVELS, results, strict=True):
        decision = result["decision"]
        bounds = np.ravel(decision["cost_bound"])
        yield trial.score("default", level, np.ravel(decision["x"])) | {
            "cost_bound": bounds[trial.case_of_each_row()].mean(),
            "posterior": result["posterior"].attrs["method"],
            "seconds": seconds,
        }
