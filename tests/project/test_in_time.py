"""The benchmark of `time`, without its rivals' packages."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.in_time import rivals
from benchmarks.in_time.__main__ import scores
from benchmarks.in_time.catalogue import HALVES


def test_the_halves_share_no_series_and_have_every_frequency():
    names = [series.name for half in HALVES.values() for series in half]
    assert len(set(names)) == len(names) >= 24
    for half in HALVES.values():
        assert {series.frequency.name for series in half} == {"daily", "weekly", "monthly"}


def test_corruption_multiplies_a_twentieth_of_the_rows():
    corrupted = HALVES["tuning"][0].corrupted(pd.Series(np.ones(200)))
    assert corrupted.value_counts().to_dict() == {1: 190, 10: 10}


@pytest.mark.parametrize("totals", [False, True])
def test_orders_are_scored_on_their_own_periods(totals):
    y, width = pd.Series(np.arange(30.0) ** 2), rivals.HORIZON if totals else 1
    exact = np.array([y[now : now + width].sum() for now in range(20, 31 - width)])
    short, over = scores(np.column_stack([exact - 1, exact + 1]), y, totals)
    assert (short["cost"], short["served"]) == (pytest.approx(8 / 11), 0)
    assert (over["cost"], over["served"]) == (pytest.approx(0.05), 1)


def test_the_same_season_rule_reads_only_that_weekday():
    orders = [own[0] for own, _ in rivals.same_season(np.arange(70.0) % 7, None, 63, 7)]
    assert orders == list(range(7))
