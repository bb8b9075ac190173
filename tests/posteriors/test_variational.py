"""`Trace` of variational fits, against the conjugate posterior that each can reach."""

import pickle

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import NEWSVENDOR, get
from numpyro.infer import SVI, Trace_ELBO, autoguide
from zoo import gaussian, gaussian_pm

import robas_ppl as rp

Y = np.random.default_rng(0).normal(25, 5, 20)
CENTRE, DEVIATION = Y.sum() / 20.0025, np.sqrt(25 / 20.0025)


def own_guide(y):
    scale = numpyro.param("scale", 1.0, constraint=dist.constraints.positive)
    numpyro.sample("mu", dist.Normal(numpyro.param("centre", 0.0), scale))


def run(model, guide):
    optimiser = numpyro.optim.Adam(lambda step: 0.3 / (1 + step / 100))
    svi = SVI(model, guide, optimiser, Trace_ELBO(num_particles=16))
    return svi.run(jax.random.key(0), 3000, Y, progress_bar=False)


def fitted(model, *trace):
    return rp.robust_decision(model, cost=NEWSVENDOR, posterior=rp.Trace(*trace)).fit(Y)


def assert_conjugate(fit):
    draws = get(fit.to_arviz(), "mu", "posterior")
    assert draws.mean() == pytest.approx(CENTRE, abs=0.2 * DEVIATION)
    assert draws.std() == pytest.approx(DEVIATION, rel=0.15)


@pytest.mark.parametrize(
    "kind", [autoguide.AutoNormal, autoguide.AutoLaplaceApproximation, lambda model: own_guide]
)
def test_svi_with_its_guide(kind):
    guide = kind(gaussian)
    assert_conjugate(fitted(gaussian, run(gaussian, guide), guide))


def test_learnt_parameters_with_a_new_guide_and_then_saved(tmp_path):
    learnt = run(gaussian, autoguide.AutoNormal(gaussian)).params
    fit = fitted(gaussian, learnt, autoguide.AutoNormal(gaussian))
    fit.save(tmp_path / "fit.nc")
    assert_conjugate(rp.robust_decision(gaussian, cost=NEWSVENDOR).load(tmp_path / "fit.nc"))
    assert_conjugate(pickle.loads(pickle.dumps(fit)))


def test_the_models_own_parameter_keeps_what_was_learnt():
    def model(y):
        noise = numpyro.param("noise", 1.0, constraint=dist.constraints.positive)
        mu = numpyro.sample("mu", dist.Normal(0, 100))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(mu, noise), obs=y)

    result = run(model, own_guide)
    spread = np.hypot(result.params["noise"], result.params["scale"])
    assert result.params["noise"] > 3
    assert float(fitted(model, result, own_guide).predict().std()) == pytest.approx(spread, rel=0.1)


def test_a_missing_or_wrong_guide_is_named():
    result = run(gaussian, own_guide)
    with pytest.raises(rp.SettingError, match="guide=guide"):
        rp.Trace(result)
    with pytest.raises(rp.DataError, match=r"lacks \['mu_auto_loc'"):
        fitted(gaussian, result, autoguide.AutoNormal(gaussian))
    with pytest.raises(rp.DataError, match="the model's names"):
        fitted(gaussian, result, lambda sales: own_guide(sales))


@pytest.mark.long
def test_a_pymc_approximation():
    with gaussian_pm(Y):
        advi = pm.ADVI(start={"mu": 24.0}, random_seed=0)
        with pytest.raises(rp.SettingError, match="has not been run"):
            rp.Trace(advi)
        approximation = advi.fit(
            4000, obj_optimizer=pm.adam(learning_rate=0.005), progressbar=False
        )
    for each in (approximation, advi):
        assert_conjugate(fitted(gaussian_pm, each))
