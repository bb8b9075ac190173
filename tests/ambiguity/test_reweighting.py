"""A worst case around a model is right, or says that it is approximate."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, get, kl_worst_case, newsvendor_cost, quiet
from scipy import special, stats

import robas_ppl as rp


def fitted(likelihood, y):
    def model(y):
        mean = numpyro.sample("mean", dist.Uniform(0, 100))
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", likelihood(mean), obs=y)

    trace = rp.Trace({"mean": np.full(900, y.mean())})
    return rp.robust_decision(model, cost=NEWSVENDOR, posterior=trace).fit(y)


@pytest.fixture(scope="module")
def fit():
    return fitted(lambda mean: dist.Normal(mean, 3), stats.norm(40, 3).ppf(np.arange(0.5, 20) / 20))


@pytest.mark.parametrize("kind", [rp.KL, rp.BayesianKL, rp.ExpectedKL])
def test_a_worst_case_with_a_gap_is_the_models_own(fit, kind):
    scores = np.linspace(-10, 10, 2001)
    radii = [0.01, 0.3, 1.5, 4]
    with quiet():
        result = fit.decide(ambiguity=kind(radii))
    true = [
        kl_worst_case(newsvendor_cost(x, 40 + 3 * scores), r, special.softmax(-(scores**2) / 2))
        for x, r in zip(get(result, "x"), radii, strict=True)
    ]
    proved = np.isfinite(get(result, "gap"))
    assert proved[0]
    assert get(result, "worst_case_cost")[proved] == pytest.approx(np.array(true)[proved], rel=0.03)
    assert result["decision"].attrs["approximate"]


@pytest.mark.parametrize("ball", [rp.BayesianKL(2.5), rp.ChiSquared(600), rp.TotalVariation(0.7)])
def test_a_worst_case_on_the_costliest_simulations_warns(fit, ball):
    with pytest.warns(rp.RobasWarning, match="costliest simulations"):
        assert fit.decide(ambiguity=ball)["decision"].attrs["approximate"]


def test_a_set_is_exact_on_given_samples_and_on_outcomes_that_were_all_seen():
    coin = fitted(dist.Bernoulli, np.arange(20) % 4 // 3)
    for result in (coin.decide(ambiguity=rp.KL(2)), rp.solve(NEWSVENDOR, np.arange(9), rp.KL(2))):
        assert not result["decision"].attrs["approximate"]
