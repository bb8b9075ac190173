"""The negative binomial's quicker density, against SciPy's and NumPyro's own."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from robas_ppl.models.numpyro.densities import quicker

COUNTS = np.array([0, 1, 2, 7, 30, 1000, 10**6])


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize("shape", [1e-6, 0.3, 1.0, 12.0, 1e4])
@pytest.mark.parametrize("mean", [0.01, 20.0, 1e6])
def test_the_density_and_its_slope_in_the_shape(mean, shape):
    def density(k):
        return quicker(dist.NegativeBinomial2(mean, k).expand([len(COUNTS)])).log_prob(COUNTS)

    chance = shape / (shape + mean)
    exact = stats.nbinom.logpmf(COUNTS, shape, chance)
    assert np.asarray(density(shape)) == pytest.approx(exact, rel=1e-8, abs=1e-8)
    slope = special.digamma(shape + COUNTS) - special.digamma(shape) + np.log(chance)
    slope += (mean - COUNTS) / (shape + mean)
    assert np.asarray(jax.jacfwd(density)(shape)) == pytest.approx(slope, rel=1e-7, abs=1e-9)


def test_its_limits_are_a_poisson_law_and_a_point():
    found = quicker(dist.NegativeBinomial2(20.0, 1e18)).log_prob(COUNTS)
    assert np.asarray(found) == pytest.approx(stats.poisson.logpmf(COUNTS, 20), rel=1e-9)
    found = quicker(dist.GammaPoisson(3.0, np.inf)).log_prob(COUNTS[:2])
    assert np.asarray(found) == pytest.approx([0, -np.inf])


@pytest.mark.parametrize(
    "make",
    [
        lambda: dist.NegativeBinomial(4.0, probs=0.7),
        lambda: dist.NegativeBinomial(4.0, logits=0.7),
        lambda: dist.NegativeBinomial2(np.array([3.0, 9.0]), 2.0).to_event(1),
        lambda: dist.NegativeBinomial2(3.0, 2.0).expand([2]).mask(np.array([True, False])),
    ],
)
def test_every_form_agrees_with_numpyro(make):
    y = np.array([4, 11])
    ours, theirs = (np.asarray(fn.log_prob(y)) for fn in (quicker(make()), make()))
    assert ours.shape == theirs.shape
    # JAX's log beta function is itself only this accurate.
    assert ours == pytest.approx(theirs, abs=1e-6)
