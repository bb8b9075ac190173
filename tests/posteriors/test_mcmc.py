import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import NEWSVENDOR, get
from numpyro import infer
from scipy import stats
from zoo import KINDS, gaussian, gaussian_pm, normal

import robas_ppl as rp

pytestmark = pytest.mark.long

Y = np.random.default_rng(0).normal(25, 5, 20)
# The conjugate predictive's critical quantile.
ORDER = stats.norm(Y.sum() / 20.0025, np.sqrt(25 + 25 / 20.0025)).ppf(8 / 11)


def order(model, posterior, y=Y):
    robust = rp.robust_decision(model, cost=NEWSVENDOR, posterior=posterior, ambiguity=rp.Nominal())
    return robust.using(progress=False).fit(y).decide()


@pytest.mark.parametrize("model", [gaussian, gaussian_pm])
def test_nuts_gives_the_conjugate_order_and_keeps_its_statistics(model):
    result = order(model, rp.NUTS(400, 300, 2))
    assert get(result, "x") == pytest.approx(ORDER, abs=0.25)
    assert get(result, "diverging", "sample_stats").shape == (2, 400)


def test_nuts_with_covariates_in_pymc():
    kind = KINDS["regression"]
    robust = rp.robust_decision(
        kind.pymc, cost=NEWSVENDOR, covariates=["x"], posterior=rp.NUTS(200, 200, 1), progress=False
    )
    fit = robust.fit(**kind.simulate(np.random.default_rng(1), 200))
    for ambiguity in (rp.KL(), rp.ExpectedKL(), rp.BayesianKL()):
        result = fit.decide(ambiguity=ambiguity, given={"x": [1, 5]})
        assert get(result, "x") == pytest.approx([15.2, 31.2], abs=0.7)


def test_divergences_and_unmixed_chains_become_warnings():
    samples = {"mu": np.random.default_rng(0).normal([[24], [27]], 0.5, (2, 100))}
    with pytest.warns(rp.RobasWarning, match=r"r_hat.*'mu'"):
        order(gaussian, rp.Trace(samples))

    def funnel(y):
        scale = numpyro.sample("scale", dist.LogNormal(0, 6))
        numpyro.sample("z", dist.Normal(0, scale).expand([3]))
        gaussian(y)

    with pytest.warns(rp.RobasWarning) as caught:
        result = order(funnel, rp.NUTS(200, 100, 1, target_accept=0.3))
    assert any("divergent" in str(w.message) for w in caught)
    assert "divergent" in rp.summary(result)["warning"].iloc[0]


def test_a_numpyro_run_in_every_form(tmp_path):
    mcmc = infer.MCMC(infer.NUTS(gaussian), num_warmup=300, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.key(0), Y)
    converted = az.from_numpyro(mcmc)
    converted.to_netcdf(tmp_path / "trace.nc")
    tree = converted.to_datatree() if hasattr(converted, "to_datatree") else converted
    forms = mcmc, mcmc.get_samples(), mcmc.get_samples(True), converted, tree
    results = [
        order(gaussian, rp.Trace(t)) for t in (*forms, az.from_netcdf(tmp_path / "trace.nc"))
    ]
    assert [get(r, "x") for r in results] == pytest.approx([get(results[0], "x")] * 6)
    assert get(results[0], "x") == pytest.approx(ORDER, abs=0.25)
    assert np.array_equal(get(results[0], "mu", "posterior")[0], mcmc.get_samples()["mu"])


def test_a_pymc_run_and_a_run_on_other_data():
    model = gaussian_pm(Y)
    trace = pm.sample(
        500, tune=300, chains=2, cores=1, model=model, random_seed=0, progressbar=False
    )
    result = rp.robust_decision(model, cost=NEWSVENDOR, posterior=rp.Trace(trace)).fit().decide()
    assert get(result, "x") == pytest.approx(ORDER, abs=0.6)
    with pytest.warns(rp.RobasWarning, match="other data"):
        order(gaussian_pm, rp.Trace(trace), Y + 0.1)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ({"mu": np.ones(9)}, r"lacks \['sigma'\]"),
        ({"mu": np.ones((2, 9, 3)), "sigma": np.ones((2, 9))}, "'mu'"),
        ({"mu": np.ones(9), "sigma": np.ones(8)}, "shapes"),
        ({"mu": np.ones(9), "sigma": -np.ones(9)}, "negative draws of .'sigma'"),
        ({"mu": np.full(9, np.nan), "sigma": np.ones(9)}, "NaN"),
    ],
)
def test_a_trace_that_does_not_fit_is_refused(samples, message):
    with pytest.raises(rp.DataError, match=message):
        order(normal, rp.Trace(samples))


def test_silent_nuts_returns_to_python_between_steps_so_ctrl_c_can_stop_it(monkeypatch, capsys):
    steps = []

    def interrupt(bar, *args, **kwargs):
        steps.append(1)
        if len(steps) == 5:
            raise KeyboardInterrupt

    monkeypatch.setenv("CI", "true")
    monkeypatch.setattr("tqdm.tqdm.set_description", interrupt)
    robust = rp.robust_decision(gaussian, cost=NEWSVENDOR, posterior=rp.NUTS(), progress=False)
    with pytest.raises(KeyboardInterrupt):
        robust.fit([21, 25, 28])
    assert capsys.readouterr().err == ""
