"""A fit is a snapshot, and the user's own libraries and functions are left as they were."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from helpers import NEWSVENDOR, get
from pymc.step_methods.hmc.nuts import NUTS
from zoo import gaussian, gaussian_pm, regression

import robas_ppl as rp
from robas_ppl.models.tracing.staging import stage

X = np.linspace(0, 5, 30)
Y = np.random.default_rng(0).normal(10 + 4 * X, 2)


def robust(model, **settings):
    trace = {"a": np.full(4, 10.0), "b": np.full(4, 4.0), "sigma": np.full(4, 2.0)}
    settings = {"posterior": rp.Trace(trace), "covariates": ["x"]} | settings
    return rp.robust_decision(model, cost=NEWSVENDOR, ambiguity=rp.KL(), **settings), trace


def figures(fit):
    result = fit.decide(given={"x": [1.0]})
    return [get(result, "x"), get(result, "worst_case_cost"), get(result, "y", "observed_data")[0]]


@pytest.mark.parametrize("kind", [np.array, pd.Series, list])
def test_changing_the_data_or_the_trace_after_a_fit_changes_nothing(kind):
    model, trace = robust(regression)
    x, y = kind(X.copy()), kind(Y.copy())
    expected, fit = figures(model.fit(x, y)), model.fit(x, y)
    x[:], y[:], trace["a"][:] = X[::-1], 2 * Y, 0
    assert figures(fit) == expected
    assert (get(fit.to_arviz(), "a", "posterior") == 10).all()


def test_changing_pymc_data_after_a_fit_changes_nothing():
    with pm.Model() as existing:
        line = pm.Normal("a") + pm.Normal("b") * pm.Data("x", X) * pm.Data("unit", 1.0)
        pm.Normal("y", line, pm.HalfNormal("sigma"), observed=pm.Data("sold", Y))
    model, _ = robust(existing)
    expected, fit = figures(model.fit()), model.fit()
    pm.set_data({"x": X[::-1], "sold": 2 * Y, "unit": 3.0}, existing)
    assert figures(fit) == expected


def test_a_value_that_cannot_be_copied_is_checked():
    unit = np.ones(1)
    fit = robust(lambda x, y: regression(x * unit, y))[0].fit(X, Y)
    expected = figures(fit)
    unit[0] = 1.001
    with pytest.raises(rp.ModelError, match="changed since it was fitted"):
        figures(fit)
    unit[0] = 1
    assert figures(fit) == expected


@pytest.mark.parametrize("step", [20, 70, 130])
def test_ctrl_c_in_pymc_is_an_interrupt(step, monkeypatch):
    real, steps = NUTS._hamiltonian_step, []

    def interrupted(*args, **kwargs):
        steps.append(1)
        if len(steps) == step:
            raise KeyboardInterrupt
        return real(*args, **kwargs)

    monkeypatch.setattr(NUTS, "_hamiltonian_step", interrupted)
    model, _ = robust(gaussian_pm, posterior=rp.NUTS(40, 40, 2), covariates=[], progress=False)
    with pytest.raises(KeyboardInterrupt):
        model.fit(Y)
    assert len(steps) <= step + 1


@rp.robust_decision(cost=NEWSVENDOR)
def decorated(y):
    gaussian(y)


def test_pickling_leaves_the_function_alone():
    copy = pickle.loads(pickle.dumps(decorated))
    assert decorated.__wrapped__.__qualname__ == copy.__qualname__ == "decorated"


PRECISION = """
import jax, numpy as np, pymc as pm, robas_ppl as rp
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mu", 1e6, 10), 0.05, observed=np.full(9, 1e6))
def decide():
    robust = rp.robust_decision(model, cost=rp.Newsvendor(1, 1), posterior=rp.Trace({"mu": [1e6]}))
    return float(robust.fit().decide(ambiguity=rp.Nominal())["decision"]["x"]) - 1e6
first = decide()
print(jax.numpy.ones(1).dtype, model.compile_logp(mode="JAX")({"mu": 1e6 + 0.01}), decide() - first)
"""


def test_jax_keeps_its_precision_and_pymc_still_gets_its_own():
    printed = subprocess.check_output([sys.executable, "-c", PRECISION], text=True).split()
    exact = dist.Normal(0, 10).log_prob(0.01) + 9 * dist.Normal(0, 0.05).log_prob(0.01)
    assert printed[0] == "float32" and float(printed[2]) == 0
    assert float(printed[1]) == pytest.approx(float(exact), rel=1e-5)


def test_compiled_code_is_not_shared_between_derivative_rules():
    def with_slope(slope):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvps(lambda tangent, value, x: slope * tangent)
        return stage(identity, 1.0)

    differentiate = jax.jit(lambda fn: jax.grad(fn)(1.0))
    assert [differentiate(with_slope(slope)) for slope in (2.0, 3.0)] == [2, 3]


def test_a_wrapped_or_positional_model_takes_its_data():
    handled = numpyro.handlers.condition(data={})(gaussian)
    for model in (handled, lambda y, /: gaussian(y), lambda *columns: gaussian(columns[0])):
        fit = robust(model, posterior=rp.Empirical(), covariates=[])[0].fit(Y)
        assert np.array_equal(get(fit.to_arviz(), "y", "observed_data"), Y)
