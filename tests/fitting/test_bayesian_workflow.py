"""`log_likelihood` and `log_prior` against SciPy, and ArviZ's own tools on a result."""

import warnings

import arviz as az
import arviz_stats
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import NEWSVENDOR, contaminated, get, quiet
from scipy import stats
from series_models import ar_data, ar_lagged, shop_data, shops_pm
from zoo import KINDS

import robas_ppl as rp

Y = np.random.default_rng(0).normal(25, 5, 40)


def in_numpyro(y, centre=0.0, width=100.0, sd=5.0):
    mu = numpyro.sample("mu", dist.Normal(centre, width))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mu, sd), obs=y)


def in_pymc(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100), 5, observed=y)
    return model


def result_of(model, *data, posterior=None, **arguments):
    robust = rp.robust_decision(model, cost=NEWSVENDOR, posterior=posterior, progress=False)
    with quiet():
        return robust.fit(*data, **arguments).to_arviz()


def elpd(result):
    return az.loo(result, pointwise=True)


@pytest.mark.parametrize("model", [in_numpyro, in_pymc])
def test_the_terms_are_scipys_for_every_row(model):
    y = contaminated()
    result = result_of(model, y)
    mu = get(result, "mu", "posterior")
    assert get(result, "y", "log_likelihood") == pytest.approx(
        stats.norm(mu[..., None], 5).logpdf(y)
    )
    assert get(result, "mu", "log_prior") == pytest.approx(stats.norm(0, 100).logpdf(mu))
    assert result["log_likelihood"]["y"].dims == result["posterior_predictive"]["y"].dims


def test_loo_is_the_closed_form_and_compare_prefers_the_right_model():
    right = rp.robust_decision(in_numpyro, cost=NEWSVENDOR).fit(Y).decide()
    others = (Y.sum() - Y) / 39
    exact = stats.norm(others, 5 * np.sqrt(1 + 1 / 39)).logpdf(Y).sum()
    found = elpd(right)
    assert (found.elpd if hasattr(found, "elpd") else found.elpd_loo) == pytest.approx(
        exact, abs=0.3
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The inplace keyword")  # of pandas, in ArviZ 0.23
        table = az.compare({"wide": result_of(in_numpyro, Y, sd=20.0), "right": right})
    assert table.index[0] == "right"


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # of xarray, in ArviZ 1
def test_prior_sensitivity_tells_a_tight_prior_from_a_flat_one():
    def sensitivity(**prior):
        return arviz_stats.psense(result_of(in_numpyro, Y, **prior), group="prior")["mu"].item()

    assert sensitivity() < 0.01 and sensitivity(centre=21.0, width=1.0) > 0.1


@pytest.mark.long
def test_dependent_rows_and_hierarchies_have_their_terms():
    y, short = ar_data(40), rp.RobustNUTS(50, 100, 1)
    result = result_of(ar_lagged, y, posterior=short)
    level, rho, sigma = (get(result, n, "posterior")[..., None] for n in ("level", "rho", "sigma"))
    exact = stats.norm(level + rho * y[:-1], sigma).logpdf(y[1:])
    assert get(result, "y", "log_likelihood") == pytest.approx(exact)
    assert get(result, "rho", "log_prior") == pytest.approx(np.log(0.5))

    result = result_of(shops_pm, posterior=short, **shop_data())
    centre, spread = (get(result, n, "posterior")[..., None] for n in ("centre", "spread"))
    exact = stats.norm(centre, spread).logpdf(get(result, "level", "posterior"))
    assert get(result, "level", "log_prior") == pytest.approx(exact)
    assert result["log_prior"]["level"].dims == result["posterior"]["level"].dims


@pytest.mark.long
def test_a_simulator_has_no_likelihood():
    assert "log_likelihood" not in result_of(KINDS["g_and_k"].numpyro, Y, posterior=rp.NPLMMD(8))
