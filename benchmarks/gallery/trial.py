"""Decide one example, on clean data and with errors, and judge it by its PPL's own predictive."""

import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import robas_ppl as rp
from benchmarks.gallery import numpyro_models, pymc_models

EXAMPLES = {example.name: example for example in numpyro_models.EXAMPLES + pymc_models.EXAMPLES}
COST, CRITICAL_RATIO = rp.Newsvendor(holding=3, backorder=8), 8 / 11
# How far an order's level may lie from that ratio, and how many deviations errors may move it.
LEVEL_TOLERANCE, MOST_SHIFT = 0.07, 0.3


def _reference(name):
    example = EXAMPLES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = np.asarray(example.reference(example.clean()), float)
    return samples.reshape(len(samples), -1)


def references(names):
    """Each PPL's own predictive, from another process: PyMC's JAX sampler changes JAX's flags."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(_reference, names)


@dataclass(frozen=True)
class Trial:
    """What an example gave. Where the question has several cases, so have the arrays.

    Attributes
    ----------
    levels
        The reference's share below each order. At an atom, the share nearest the critical ratio.
    shifts
        Of the orders under errors, in the reference's deviations; None if none were put in.
    seconds
        Of the clean fit and its default decision.
    warnings
        From the same two.
    """

    posterior: str
    orders: np.ndarray
    levels: np.ndarray
    shifts: np.ndarray | None
    seconds: float
    warnings: list[str]

    @property
    def worst_case(self):
        return np.abs(self.levels - CRITICAL_RATIO).argmax()

    @property
    def agrees(self):
        return abs(self.levels[self.worst_case] - CRITICAL_RATIO) <= LEVEL_TOLERANCE

    @property
    def withstands_errors(self):
        return self.shifts is None or self.shifts.max() < MOST_SHIFT


def fit(example, data, **settings):
    settings |= {"cost": COST, "outcome": example.outcome, "progress": False}
    if example.existing:
        return rp.robust_decision(example.model(**data), **settings).fit()
    return rp.robust_decision(example.model, **settings).fit(**data)


def _orders(example, fitted):
    return np.ravel(fitted.decide(ambiguity=rp.Nominal(), **example.question)["decision"]["x"])


def _present(result):
    """Do with a result what a user would."""
    str(rp.summary(result))
    rp.plot_decision(result)
    plt.close("all")
    with tempfile.TemporaryDirectory() as folder:
        result.to_netcdf(Path(folder) / "result.nc")


def run(example, reference, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", rp.RobasWarning)
        started = time.perf_counter()
        fitted = fit(example, example.clean(), **settings)
        result = fitted.decide(**example.question)
        seconds = time.perf_counter() - started
        _present(result)
        said = list(dict.fromkeys(str(warning.message) for warning in caught))
        orders, shifts = _orders(example, fitted), None
        if example.error is not None:
            moved = _orders(example, fit(example, example.corrupted(), **settings))
            shifts = np.abs(moved - orders) / reference.std(axis=0)
    below, up_to = (reference < orders).mean(axis=0), (reference <= orders).mean(axis=0)
    posterior = result["posterior"].attrs["method"]
    return Trial(posterior, orders, np.clip(CRITICAL_RATIO, below, up_to), shifts, seconds, said)
