import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import (
    DEMAND,
    NEWSVENDOR,
    get,
    kl_worst_case,
    least,
    newsvendor_cost,
    newsvendor_in_cvxpy,
)
from scipy import special
from zoo import gaussian, latent, normal

import robas_ppl as rp

COSTS = pytest.mark.parametrize(
    "cost", [NEWSVENDOR, newsvendor_in_cvxpy(1)], ids=["dense", "cvxpy"]
)


@COSTS
@pytest.mark.parametrize("unit", [1e-4, 1, 1e4, 1e6])
def test_reference_values(cost, unit):
    result = rp.solve(cost, DEMAND * unit, rp.KL(0.1))
    assert get(result, "x") / unit == pytest.approx(34.02126, rel=1e-4)
    assert get(result, "worst_case_cost") / unit == pytest.approx(135.74669, rel=1e-4)


@COSTS
@pytest.mark.parametrize("radius", [0.0, 1e-3, 0.1, 3])
def test_weights_from_tiny_to_half(cost, radius):
    samples, weights = DEMAND[:60], np.r_[0.5, np.geomspace(1e-12, 0.18, 59)]
    weights /= weights.sum()

    def worst(x):
        costs = newsvendor_cost(x, samples)
        return kl_worst_case(costs, radius, weights) if radius else weights @ costs

    result = rp.solve(cost, samples, rp.KL(radius), weights)
    assert get(result, "worst_case_cost") == pytest.approx(least(worst, 0, 150).fun, rel=1e-4)


def fitted(model, samples, y, **settings):
    posterior = rp.Trace(samples)
    return rp.robust_decision(model, cost=NEWSVENDOR, posterior=posterior, **settings).fit(y)


@COSTS
def test_bayesian_kl_is_the_mean_of_the_worst_cases(cost):
    rng = np.random.default_rng(0)
    fit = fitted(gaussian, {"mu": rng.normal(25, 1, 400)}, rng.normal(25, 5, 25))
    result = fit.decide(cost=cost, ambiguity=rp.BayesianKL(0.2), scenarios=100)
    groups = get(result, "points", "scenarios").reshape(10, 10)
    best = least(
        lambda x: np.mean([kl_worst_case(newsvendor_cost(x, g), 0.2) for g in groups]), 0, 60
    )
    assert get(result, "worst_case_cost") == pytest.approx(best.fun, rel=1e-4)


def exponential(y):
    rate = numpyro.sample("rate", dist.Gamma(1, 1))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Exponential(rate), obs=y)


def vector_gaussian(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100).expand([3]).to_event(1))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5).to_event(1), obs=y)


def conjugate(case, rng):
    """The model, posterior draws, data, and the closed forms of G and of Q's mean and variance."""
    a, draws = 6.0, 8000
    if case == "gaussian":
        mu = rng.normal(25, 2, (draws, 3))
        return vector_gaussian, {"mu": mu}, rng.normal(25, 5, (6, 3)), 3 * 4 / 50, 25, 25
    shortfall = np.log(a) - special.digamma(a)
    if case == "exponential":
        rate = rng.gamma(a, 1 / 120, draws)
        return exponential, {"rate": rate}, rng.exponential(20, 6), shortfall, 20, 400
    sigma = rng.gamma(a, 1 / 150, draws) ** -0.5
    samples = {"mu": rng.normal(25, sigma / np.sqrt(10)), "sigma": sigma}
    return normal, samples, rng.normal(25, 5, 10), (1 / 10 + shortfall) / 2, 25, 25


@pytest.mark.parametrize("case", ["gaussian", "exponential", "normal_gamma"])
def test_expected_kl_recovers_g_and_q(case):
    model, samples, y, floor, mean, variance = conjugate(case, np.random.default_rng(0))
    fit = fitted(model, samples, y)
    result = fit.decide(ambiguity=rp.ExpectedKL(floor + 0.1), scenarios=4000)
    found = get(result, "minimum_radius", "diagnostics")
    assert found == pytest.approx(floor, rel=0.06)
    points, weights = get(result, "points", "scenarios"), get(result, "weight", "scenarios")
    assert weights @ points == pytest.approx(mean, rel=0.02)
    assert weights @ (points - mean) ** 2 == pytest.approx(variance, rel=0.08)
    costs = newsvendor_cost(get(result, "x"), points)
    expected = kl_worst_case(costs, floor + 0.1 - found, weights)
    assert get(result, "worst_case_cost") == pytest.approx(expected, rel=1e-5)
    with pytest.raises(rp.InfeasibleError, match=f"G = {found:.4g}"):
        fit.decide(ambiguity=rp.ExpectedKL(floor / 2), scenarios=4000)


def test_expected_kl_needs_a_density():
    fit = fitted(latent, {"mu": np.full(8, 25.0), "tau": np.full(8, 5.0)}, DEMAND[:20])
    with pytest.raises(rp.SettingError, match="needs the density"):
        fit.decide(ambiguity=rp.ExpectedKL())
