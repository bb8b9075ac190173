"""An existing PyMC model, whose covariates are `pm.Data` that no one has named."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import robas_ppl as rp
from robas_ppl.core import runtime
from robas_ppl.models.pymc.graph import PyMCGraph


@pytest.mark.parametrize("dims", ["row", None])
def test_its_covariates_are_found(dims):
    x = np.linspace(0, 4, 20)
    with pm.Model(coords={"row": range(20)}) as model:
        mean = pm.Normal("slope", 0, 10) * pm.Data("x", x, dims=dims)
        pm.Normal("sales", mean, 0.01, observed=pm.Data("y", 2 * x, dims=dims), dims=dims)
    trace = rp.Trace({"slope": np.full(8, 2.0)})
    fit = rp.robust_decision(model, cost=rp.Newsvendor(1, 1), posterior=trace).fit()
    assert fit._fitted.model.covariates == ("x",)
    np.testing.assert_allclose(fit.predict(given={"x": [1, 3]}).mean("draw"), [[2, 6]], atol=0.02)


def test_a_censored_normal_has_its_density_in_jax():
    limits = np.array([-60.0, -2.0, 0.5, 3.0, 8.0, 60.0])
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu"), 1), upper=limits, observed=limits)
    with runtime.modelling():
        terms = PyMCGraph(lambda: model, model, None).log_density({"mu": 0.0}, [], limits)
        np.testing.assert_allclose(terms, stats.norm.logsf(limits), 1e-6, 1e-12)
