"""A limit that draws no warning holds for the truth nine times in ten."""

import warnings

import numpy as np
import pytest
from helpers import get
from scipy import stats

import robas_ppl as rp

STOCK = rp.Newsvendor(1, 0)


def decided(cost, rows, limit, ambiguity=None):
    """The decision, and whether it came with a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rp.RobasWarning)
        x = get(rp.solve(cost, rows, ambiguity, subject_to=[limit], progress=False), "x")
    return x, bool(caught)


def grid(truth, size=20_000):
    return truth.ppf((np.arange(size) + 0.5) / size)


def tally(samples, cost, limit, holds):
    """How many decisions failed with no warning, and how many warned."""
    outcomes = [decided(cost, rows, limit) for rows in samples]
    silent = sum(not warned and not holds(x) for x, warned in outcomes)
    return silent, sum(warned for _, warned in outcomes)


def allowed(samples):
    """The failures that a true rate of one in ten exceeds once in twenty."""
    return stats.binom(len(samples), 0.1).ppf(0.95)


@pytest.mark.parametrize(
    ("rows", "p", "level"), [(45, 0.9, 0.9), (130, 0.95, 0.9), (60, 0.8, 0.99)]
)
def test_a_service_level_is_the_distribution_free_tolerance_limit(rows, p, level):
    demand = np.random.default_rng(rows).pareto(3, rows)
    rank = next(k for k in range(1, rows + 1) if stats.binom.cdf(k - 1, rows, p) >= level)
    x, warned = decided(STOCK, demand, rp.ServiceLevel(p), rp.KL(rp.Credible(level)))
    assert x in np.sort(demand)[rank - 1 : rank + 1]
    assert not warned


@pytest.mark.parametrize("ambiguity", [None, rp.Wasserstein(support=rp.Box(0, 6)), rp.ChiSquared()])
@pytest.mark.parametrize("limit", [rp.FillRate(0.93), rp.ServiceLevel(0.95)])
def test_a_level_that_few_skewed_rows_cannot_show_warns(limit, ambiguity):
    with pytest.warns(rp.RobasWarning, match="largest outcome"):
        rp.solve(STOCK, grid(stats.weibull_min(0.8), 25), ambiguity, subject_to=[limit])


def test_more_rows_or_a_lower_level_mend_the_warning():
    truth = stats.weibull_min(0.8)
    assert not decided(STOCK, grid(truth, 2000), rp.FillRate(0.93))[1]
    assert not decided(STOCK, grid(truth, 25), rp.FillRate(0.5))[1]


@pytest.mark.parametrize(
    ("truth", "rows", "p"), [(stats.gamma(1.5), 80, 0.9), (stats.lognorm(0.6), 25, 0.8)]
)
def test_a_fill_rate_keeps_its_level(truth, rows, p):
    samples, demand = truth.rvs((40, rows), random_state=0), grid(truth)
    silent, warned = tally(
        samples, STOCK, rp.FillRate(p), lambda x: np.minimum(demand, x).mean() >= p * demand.mean()
    )
    assert silent <= allowed(samples)
    assert warned <= len(samples) / 4


@pytest.mark.long
def test_a_limit_on_the_mean_shortage_keeps_its_level():
    truth = stats.lognorm(0.7)
    samples, demand = truth.rvs((20, 100), random_state=1), grid(truth)
    limit = rp.Limit(rp.Newsvendor(0, 1), 0.25)
    silent, warned = tally(
        samples, STOCK, limit, lambda x: np.maximum(demand - x, 0).mean() <= 0.25
    )
    assert silent <= allowed(samples)
    assert warned <= len(samples) / 4


@pytest.mark.long
def test_a_limit_on_the_tail_of_a_fitted_portfolio_keeps_its_level():
    rng, means = np.random.default_rng(2), np.linspace(0, 0.03, 6)
    deviations = np.linspace(0.01, 0.08, 6)
    samples = rng.normal(means, deviations, (10, 80, 6))
    tail = stats.norm.pdf(stats.norm.ppf(0.8)) / 0.2

    def holds(x):
        return tail * np.linalg.norm(deviations * x) - means @ x <= 0.025

    silent, warned = tally(
        samples, rp.Portfolio(), rp.Limit(rp.CVaR(rp.Portfolio(), 0.8), 0.025), holds
    )
    assert silent <= allowed(samples)
    assert warned <= len(samples) / 2


def test_a_limit_that_the_rows_cannot_vouch_for_warns_unless_it_is_slack():
    demand = grid(stats.lognorm(1.2), 15)
    with pytest.warns(rp.RobasWarning, match="cannot vouch"):
        rp.solve(STOCK, demand, subject_to=[rp.Limit(rp.Newsvendor(0, 1), 0.05)])
    assert not decided(STOCK, demand, rp.Limit(rp.Newsvendor(0, 1), 50))[1]
