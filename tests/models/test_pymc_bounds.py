"""Absent bounds and far tails are infinite somewhere, which must not reach a gradient."""

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import NEWSVENDOR, get, quiet
from scipy import optimize, special, stats

import robas_ppl as rp
from robas_ppl.models.pymc.to_jax import Function

pytestmark = pytest.mark.long

Y = np.array([0.5, 2.0, 4.5])
BOUNDS = {
    "below": (0, np.inf),
    "above": (-np.inf, 5),
    "both": (0, 5),
    "some rows": (0, np.array([5, np.inf, 6])),
}
FAMILIES = {
    "TruncatedNormal": lambda mu, sd, *ends: pm.TruncatedNormal.dist(
        mu, sd, lower=ends[0], upper=ends[1], shape=3
    ),
    "Truncated": lambda mu, sd, *ends: pm.Truncated.dist(pm.Logistic.dist(mu, sd), *ends, shape=3),
    "Censored": lambda mu, sd, *ends: pm.Censored.dist(pm.Normal.dist(mu, sd), *ends, shape=3),
}


def exact(family, theta, low, high):
    law = (stats.logistic if family == "Truncated" else stats.norm)(*theta)
    mass = 1 if family == "Censored" else law.cdf(high) - law.cdf(low)
    return (law.logpdf(Y) - np.log(mass)).sum()


@pytest.mark.parametrize("bounds", BOUNDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_with_bounds(family, bounds):
    mu, sd = pt.dscalars("mu", "sd")
    logp = pm.logp(FAMILIES[family](mu, sd, *BOUNDS[bounds]), Y).sum()
    with jax.enable_x64(True):
        function = Function([mu, sd], [logp])
        derivatives = [jax.jit(d(lambda at: function(at)[0])) for d in (jax.grad, jax.jacfwd)]
        for theta in np.array([(3, 2), (-2, 1), (8, 1.5), (3, 0.02)]):
            expected = optimize.approx_fprime(theta, lambda at: exact(family, at, *BOUNDS[bounds]))
            for derivative in derivatives:
                assert np.asarray(derivative(theta)) == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("mean", [-60.0, -10.0, 10.0, 60.0])
def test_gradient_of_a_row_censored_far_in_a_tail(mean):
    mu = pt.dscalar("mu")
    logp = pm.logp(pm.Censored.dist(pm.Normal.dist(mu, 1), 0, None), 0.0)
    with jax.enable_x64(True):
        function = Function([mu], [logp])
        found = jax.grad(lambda at: function([at])[0])(mean)
    assert float(found) == pytest.approx(-np.exp(stats.norm.logpdf(mean) - stats.norm.logsf(mean)))


def test_erfcx_far_in_its_tail():
    x, points = pt.dvector("x"), np.array([-5, 0, 3, 40, 999, 1001, 1e8, 1e100])
    with jax.enable_x64(True):
        (found,) = Function([x], [pt.erfcx(x)])([points])
    assert np.asarray(found) == pytest.approx(special.erfcx(points), rel=1e-8, abs=0)


def test_robust_nuts_with_half_bounded_priors_and_rows():
    y = stats.truncnorm(-4 / 3, np.inf, 4, 3).rvs(200, random_state=0)
    with pm.Model() as model:
        mu, sd = pm.TruncatedNormal("theta", 3, 10, lower=0, shape=2)
        pm.TruncatedNormal("y", mu, sd, lower=0, observed=y)
    posterior = rp.RobustNUTS()
    with quiet():
        result = rp.robust_decision(model, cost=NEWSVENDOR, posterior=posterior).fit().to_arviz()
    likeliest = optimize.minimize(
        lambda at: -stats.truncnorm(-at[0] / at[1], np.inf, *at).logpdf(y).sum(), [4, 3]
    ).x
    found = np.median(get(result, "theta", "posterior"), axis=(0, 1))
    assert found == pytest.approx(likeliest, abs=0.2)
