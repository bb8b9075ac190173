"""The quick summaries are SciPy's."""

import numpy as np
import pytest
from scipy import stats

from robas_ppl.core import robust


@pytest.mark.parametrize("rows", [1, 2, 7, 100])
def test_the_summaries_are_scipys(rows):
    values = np.random.default_rng(rows).standard_cauchy((rows, 3))
    assert robust.trimmed_mean(values, 0.15) == pytest.approx(stats.trim_mean(values, 0.15))
    quartiles = stats.iqr(values, axis=0, scale="normal")
    assert robust.quartile_deviation(values) == pytest.approx(quartiles)
    median = stats.median_abs_deviation(values, axis=None, scale="normal")
    assert robust.median_deviation(values) == pytest.approx(median)
