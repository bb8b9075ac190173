"""What a fit leaves out of the model is used after all, or named."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
import xarray as xr
from helpers import NEWSVENDOR, get
from scipy import stats
from zoo import gaussian, latent

import robas_ppl as rp

Y = stats.norm(25, 5).ppf((np.arange(12) + 0.5) / 12)


def robust(model, posterior=rp.NPLMMD(40), **settings):  # noqa: B008
    settings = {"ambiguity": rp.Nominal(), "progress": False} | settings
    return rp.robust_decision(model, cost=NEWSVENDOR, posterior=posterior, **settings)


def with_prior(y, centre, width):
    mu = numpyro.sample("mu", dist.Normal(centre, width))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)


def with_prior_pm(y, centre, width):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", centre, width), 5, observed=y)
    return model


@pytest.mark.parametrize("model", [with_prior, with_prior_pm])
def test_a_prior_is_named_if_it_would_have_mattered(model):
    # The data alone give mu a deviation of 1.44. Bayes moves it by 2.2, 0.3 and 0 of those.
    with pytest.warns(rp.RobasWarning, match=r"ignores priors, and those of \['mu'\]"):
        robust(model).fit(Y, 45.0, 3.3)
    robust(model).fit(Y, 45.0, 10.0)
    with pytest.warns(rp.RobasWarning, match="narrow beside the data"):
        robust(model).fit(Y, 25.0, 0.3)


def test_a_second_likelihood_is_named_or_used():
    def model(y, audit):
        mu = numpyro.sample("mu", dist.Normal(0, 100))
        numpyro.sample("audit", dist.Normal(mu, 1), obs=audit)
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)

    audit = np.full(5, 35.0)
    with pytest.warns(rp.RobasWarning, match=r"fits 'y' alone.*\['audit'\]"):
        robust(model, outcome="y").fit(Y, audit)
    result = robust(model, rp.NUTS(300, 200, 1), outcome="y").fit(Y, audit).to_arviz()
    exact = (Y.sum() / 25 + audit.sum()) / (len(Y) / 25 + 5 + 1e-4)
    assert get(result, "mu", "posterior").mean() == pytest.approx(exact, abs=0.15)
    with pytest.raises(rp.ModelError, match="Set outcome="):
        robust(model).fit(Y, audit)


def test_repeated_rows_are_said_to_be_new_units():
    def model(size, y):
        centre = numpyro.sample("centre", dist.Normal(0, 100))
        with numpyro.plate("shop", len(y)):
            level = numpyro.sample("level", dist.Normal(centre, 5))
            numpyro.sample("y", dist.Normal(level, size), obs=y)

    size = np.linspace(1, 2, 12)
    trace = rp.Trace({"centre": np.full(4, 25.0), "level": np.tile(Y, (4, 1))})
    fit = robust(model, trace, covariates=["size"]).fit(size, Y)
    fit.decide(given={"size": [1.5]})
    with pytest.warns(rp.RobasWarning, match="new units.*its own level"):
        fit.decide(given={"size": size[:3]})


@pytest.mark.parametrize("existing", [False, True])
def test_a_minibatch_model_is_fitted_to_all_its_rows(existing):
    def model(x, y):
        with pm.Model() as built:
            some_x, some_y = pm.Minibatch(x, y, batch_size=3)
            pm.Normal("y", pm.Normal("mu") + 0 * some_x, 5, observed=some_y, total_size=len(y))
        return built

    trace = rp.Trace({"mu": np.full(4, 25.0)})
    fit = robust(model(Y, Y), trace).fit() if existing else robust(model, trace).fit(0 * Y, Y)
    assert np.array_equal(get(fit.to_arviz(), "y", "observed_data"), Y)


def test_a_forgotten_pymc_covariate_is_named():
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfNormal("rate") * pm.Data("open_hours", Y), observed=Y.round())
    with pytest.raises(rp.ModelError, match="Add 'open_hours' to covariates"):
        robust(model).fit()


def test_nuts_samples_a_shared_discrete_parameter():
    def model(y):
        wide = numpyro.sample("wide", dist.Bernoulli(0.5))
        mu = numpyro.sample("mu", dist.Normal(25, 0.01))
        numpyro.sample("y", dist.Normal(mu, 4 + 2 * wide), obs=y)

    result = robust(model, rp.NUTS(1000, 100, 1)).fit(Y).to_arviz()
    odds = np.exp(stats.norm(25, 6).logpdf(Y).sum() - stats.norm(25, 4).logpdf(Y).sum())
    assert get(result, "wide", "posterior").mean() == pytest.approx(odds / (1 + odds), abs=0.05)


def test_statistics_that_are_not_per_draw_do_not_stop_a_save(tmp_path):
    ragged = np.array([[0.1, 1.0], [1.0]], object)
    groups = {
        "posterior": xr.Dataset({"mu": (("chain", "draw"), np.full((2, 4), 25.0))}),
        "sample_stats": xr.Dataset({"beta": ("chain", ragged)}),
    }
    result = robust(gaussian, rp.Trace(xr.DataTree.from_dict(groups))).fit(Y).decide()
    result.to_netcdf(tmp_path / "result.nc")
    assert get(result, "x") == pytest.approx(stats.norm(25, 5).ppf(8 / 11), abs=0.2)


def test_expected_kl_is_refused_before_the_fit(monkeypatch):
    monkeypatch.setattr(rp.NPLMMD, "_fit", lambda *a: pytest.fail("it was fitted"))
    with pytest.raises(rp.SettingError, match="ExpectedKL needs the density"):
        robust(latent, ambiguity=rp.ExpectedKL()).fit(Y)
