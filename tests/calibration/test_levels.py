"""The level's numerics, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from robas_ppl.calibration.time import history, together
from robas_ppl.calibration.time.family import Family
from robas_ppl.calibration.time.history import Batch, Method
from robas_ppl.calibration.time.levels import Followed, Rows, Smoother
from robas_ppl.calibration.tuning import TUNING

REAL = Family(np.array([[-np.inf], [np.inf]]), discrete=False)
COUNTS = Family(np.array([[0.0], [np.inf]]), discrete=True)


def rows_of(y, period=None):
    y, count = np.array(y, float)[:, None], len(y)
    period = np.arange(count) if period is None else period
    flags = np.ones(count, bool), np.zeros(count, bool)
    return Rows(y, 0 * y, 0 * y + 1, period, np.zeros(count, int), *flags)


def levels_of(y, half_life=None, period=None):
    rows = rows_of(y, period)
    return Smoother(REAL, half_life, 1, 1, rows).after(rows)[1][:, 0]


@pytest.mark.parametrize("factor", [0.3, 2.5])
@pytest.mark.parametrize(
    "family",
    [
        lambda k: stats.poisson(2 * k),
        lambda k: stats.nbinom(1.5, 1.5 / (1.5 + 0.8 * k)),
        lambda k: stats.binom(10, 0.2 * k),
        lambda k: stats.bernoulli(0.1 * k),
    ],
)
def test_a_level_keeps_a_count_in_its_family(family, factor):
    rng = np.random.default_rng(0)
    pool = family(1).rvs((1, 200_000, 1), random_state=rng).astype(float)
    moved = COUNTS.moved(pool, np.array([[factor - 1]]), rng).ravel()
    values = np.arange(20)
    found = (moved[:, None] <= values).mean(axis=0)
    np.testing.assert_allclose(found, family(factor).cdf(values), atol=0.006)


def test_a_given_half_life_is_exponential_smoothing_and_a_gap_is_time_passed():
    rng = np.random.default_rng(0)
    period = np.cumsum(rng.integers(1, 4, 200))
    y = rng.uniform(-1, 1, 200)
    times = pd.to_datetime(period, unit="D")
    smoothed = pd.Series(y).ewm(halflife=pd.Timedelta(days=10), times=times).mean().to_numpy()
    np.testing.assert_allclose(levels_of(y, 10, period)[100:], smoothed[99:-1], atol=0.01)


def test_it_forecasts_a_noisy_walk_nearly_as_the_kalman_filter_does():
    rng = np.random.default_rng(1)
    y = np.cumsum(rng.normal(0, 0.3, 1500)) + rng.normal(size=1500)
    # The steady variance of the filter's errors, for a step of variance q and noise of one.
    best = 1 + (0.09 + np.sqrt(0.09**2 + 4 * 0.09)) / 2
    assert np.mean((y - levels_of(y))[100:] ** 2) < 1.08 * best


def test_rows_taken_in_one_by_one_give_the_same_state():
    rows = rows_of(np.r_[np.random.default_rng(2).normal(size=60), 30, 31, 29, 30, 0, 1])
    start = state = Smoother(REAL, None, 7, 1, rows)
    for row in range(len(rows.y)):
        state = state.after(rows.at(slice(row, row + 1)))[0]
    for name in ("smoothed", "seasonal", "evidence", "scale"):
        np.testing.assert_array_equal(getattr(state, name), getattr(start.after(rows)[0], name))


@pytest.mark.parametrize(
    ("ending", "level"),
    [
        ([40], 0),
        ([-40], 0),
        ([-40, -40], 0),
        ([40, 41], 40),
        ([-40, -41, -39], -39),
        ([-40, -41, -39, 0], 0),
        ([40, 400], 40),
    ],
)
def test_one_far_row_is_an_error_and_a_run_is_news(ending, level):
    y = np.r_[np.random.default_rng(3).normal(size=200), ending, 0]
    assert levels_of(y)[-1] == pytest.approx(level, abs=1)


def test_where_errors_are_common_two_running_are_not_yet_news():
    y = np.r_[np.random.default_rng(3).normal(size=200), 40, 41, 40, 0]
    y[10:200:20] = 40
    assert levels_of(y)[-2:] == pytest.approx([0, 40], abs=1)


def test_series_followed_together_get_the_numbers_that_each_gets_alone():
    rng, series = np.random.default_rng(3), []
    for length, groups, half_life in ((90, 1, None), (40, 3, None), (120, 1, 5.0), (70, 2, None)):
        y = (
            rng.normal(size=length)
            + 30 * (np.arange(length) > 25)
            + 40 * (rng.random(length) < 0.05)
        )
        rows = rows_of(y, np.sort(rng.integers(100, 100 + length, length)))
        rows = rows._replace(group=np.arange(length) % groups, counted=rng.random(length) < 0.9)
        series.append((Smoother(REAL, half_life, 7, groups, rows), rows))
    for (start, rows), found in zip(series, together.follow(series), strict=True):
        alone = start.after(rows)
        np.testing.assert_array_equal(found.level, alone.level)
        np.testing.assert_array_equal(found.width, alone.width)
        for name, state in vars(alone.smoother).items():
            if isinstance(state, np.ndarray):
                np.testing.assert_array_equal(getattr(found.smoother, name), state)


@pytest.mark.parametrize(("rate", "scale"), [(0.05, 1), (3.0, 1), (500.0, 1), (500.0, 0.3)])
def test_counts_at_nearly_one_level_are_scored_as_at_their_own(rate, scale):
    """Errors that are small beside the model's noise need levels that are nearer."""
    rng, rows = np.random.default_rng(0), 2000
    level = np.exp(rng.normal(0.1, 0.3, (rows, 1))) - 1
    law = stats.poisson(rate * (1 + level))
    y = law.ppf(stats.norm.cdf(rng.normal(0, scale, (rows, 1))))
    pool = stats.poisson(rate).ppf((np.arange(1000) + 0.5) / 1000).reshape(1, -1, 1)
    moments = np.full((2, rows, 1), rate)
    batch = Batch(y, np.ones(rows, bool), np.empty((rows, 0)), pool, np.zeros(rows, int), *moments)
    method = Method(COUNTS, None, False, 1000, 0.0, True, TUNING)
    smoother = Smoother(COUNTS, None, 1, 1, rows_of([0]))
    smoother.scale[0] = scale
    scores = history._scored(method, Followed(smoother, level, np.ones(rows)), batch, rng).scores
    # The middle copies stand on either side of the middle of a row's tie.
    misses = scores[7:9].mean(axis=0) - stats.norm.ppf(law.cdf(y) - law.pmf(y) / 2)
    assert abs(misses.mean()) < 0.02 and misses.std() < 0.15 * scale
    assert len(history._sharing(COUNTS, batch, level, scale)[0]) < rows / 4
