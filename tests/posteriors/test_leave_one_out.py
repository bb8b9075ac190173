"""The weights that take one row out of a posterior, against the conjugate posterior without it."""

import numpy as np
import pytest
from scipy import stats

from robas_ppl.posteriors.robust_nuts.leave_one_out import weights_without


def test_the_weighted_draws_are_the_posterior_of_the_other_rows():
    y = np.r_[np.zeros(9), 2.5]
    mu = stats.norm(y.mean(), 10**-0.5).ppf((np.arange(4000) + 0.5) / 4000)
    weights = weights_without(stats.norm(mu).logpdf(y[-1]))
    assert weights @ mu == pytest.approx(0, abs=0.02)
    assert weights @ mu**2 == pytest.approx(1 / 9, rel=0.1)


@pytest.mark.parametrize("terms", [np.zeros(200), np.repeat([-1e100, 0.0], 100)])
def test_weights_that_cannot_be_smoothed_are_still_weights(terms):
    weights = weights_without(terms)
    assert weights.sum() == pytest.approx(1) and weights[0] >= weights[-1]
