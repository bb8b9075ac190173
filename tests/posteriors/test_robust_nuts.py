"""`RobustNUTS` is Bayes on the good rows, and `posterior=None` takes it where it is needed."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import NEWSVENDOR, contaminated, get, quiet
from scipy import stats
from series_models import ar_data, ar_lagged, ar_pm, ar_scan, shop_data, shops, shops_pm
from zoo import KINDS, gaussian, gaussian_pm, normal

import robas_ppl as rp
from robas_ppl.posteriors import choice

pytestmark = pytest.mark.long

SHORT = rp.RobustNUTS(500, 150, 2)


def robust(model, posterior=SHORT, **settings):
    settings = {"ambiguity": rp.Nominal(), "progress": False} | settings
    return rp.robust_decision(model, cost=NEWSVENDOR, posterior=posterior, **settings)


def discounted(result):
    return np.flatnonzero(get(result, "discounted", "diagnostics")).tolist()


@pytest.mark.parametrize("model", [gaussian, gaussian_pm])
def test_it_is_the_conjugate_posterior_of_the_good_rows(model):
    y = contaminated()
    result = robust(model).fit(y).decide()
    precision = 16 / 25 + 1e-4
    exact = stats.norm(y[:16].sum() / 25 / precision, precision**-0.5)
    assert stats.kstest(get(result, "mu", "posterior").ravel()[::4], exact.cdf).pvalue > 0.01
    assert discounted(result) == [16, 17, 18, 19]
    assert "4 of 20 left out of the fit (16, 17" in rp.summary(result)["rows_discounted"].iloc[0]


def test_errors_that_hide_each_other_are_found_and_good_rows_are_kept():
    for seed in range(5):
        y = contaminated(seed)
        assert discounted(robust(normal).fit(y).to_arviz()) == [16, 17, 18, 19]
        assert len(discounted(robust(normal).fit(y[:16]).to_arviz())) == 0


def test_a_rare_class_is_no_error():
    def model(y):
        numpyro.sample("y", dist.Bernoulli(logits=numpyro.sample("a", dist.Normal(0, 30))), obs=y)

    result = robust(model).fit(1 * (np.arange(300) < 12)).to_arviz()
    assert discounted(result) == []
    assert np.median(get(result, "a", "posterior")) == pytest.approx(np.log(12 / 288), abs=0.1)


@pytest.mark.parametrize("model", [shops, shops_pm])
def test_a_hierarchy_keeps_its_pooling_and_loses_its_errors(model):
    data = shop_data()
    good = np.arange(48) % 10 > 0
    means = np.bincount(data["shop"], data["y"] * good) / np.bincount(data["shop"], good)
    data["y"][~good] *= 10
    result = robust(model).fit(**data).to_arviz()
    assert discounted(result) == [0, 10, 20, 30, 40]
    levels = get(result, "level", "posterior").mean(axis=(0, 1))
    assert levels == pytest.approx(means, abs=0.6)


def test_a_group_that_is_half_errors_never_loses_its_good_half():
    def model(shop, y):
        centre, shape = (
            numpyro.sample("centre", dist.Normal(4, 3)),
            numpyro.sample("shape", dist.LogNormal(2, 2)),
        )
        level = numpyro.sample("level", dist.Normal(centre, 1).expand([12]))
        numpyro.sample("y", dist.Gamma(shape, shape / jnp.exp(level[shop])), obs=y)

    rng, shop = np.random.default_rng(0), np.repeat(np.arange(12), 6)
    y, errors = (
        rng.gamma(40, np.exp(np.linspace(3, 5, 12))[shop] / 40),
        [2, 20, 54, 55, 56, 60, 62, 64],
    )
    y[errors] *= 10
    found = discounted(robust(model).fit(shop, y).to_arviz())
    # Odd rows that share a group may be its own spread. Those that stand alone are errors.
    assert {2, 20} <= set(found) <= set(errors)


@pytest.mark.parametrize("model", [ar_scan, ar_lagged, ar_pm])
def test_an_error_in_a_series_spoils_neither_later_rows_nor_the_forecast(model):
    y, errors = ar_data(), [20, 40, 41, 79]
    rho, level = np.polyfit(y[:-1], y[1:], 1)
    ahead = level + rho * (level + rho * y[-2])
    y[errors] *= 10
    with pytest.warns(rp.RobasWarning, match=r"4 of \d+ rows.*20, 40, 41, 79.*starts from"):
        fit = robust(model, rp.RobustNUTS(500, 300, 2)).fit(y)
        result = fit.decide(given={"future": 2}, outcome="y_forecast")
    assert get(result, "rho", "posterior").mean() == pytest.approx(rho, abs=0.1)
    assert get(result, "x")[0] == pytest.approx(ahead + 2 * 0.6, abs=0.8)


def test_a_latent_series_does_not_bend_to_errors():
    def model(y):
        walk = numpyro.sample("walk", dist.GaussianRandomWalk(1.0, len(y)))
        drift = numpyro.sample("drift", dist.HalfNormal(0.3))
        level = numpyro.sample("start", dist.Normal(3, 2)) + drift * walk
        numpyro.sample("y", dist.Poisson(jnp.exp(level)), obs=y)

    rng, errors = np.random.default_rng(3), [4, 13, 14, 29]
    y = rng.poisson(20 * np.exp(np.cumsum(rng.normal(0, 0.05, 30))))
    y[errors] *= 10
    short = robust(model, rp.RobustNUTS(100, 100, 1))
    with quiet():
        assert discounted(short.fit(y).to_arviz()) == errors


def test_a_shared_discrete_parameter_has_its_exact_posterior():
    def model(y):
        with pm.Model() as built:
            switch = pm.DiscreteUniform("switch", 1, len(y) - 1)
            mean = pm.Normal("mu", 20, 0.01) + 5 * (np.arange(len(y)) >= switch)
            pm.Normal("y", mean, 4, observed=y)
        return built

    y = np.random.default_rng(0).normal(20 + 5 * (np.arange(30) >= 12), 4)
    logs = [stats.norm(20 + 5 * (np.arange(30) >= k), 4).logpdf(y).sum() for k in range(1, 30)]
    exact = np.exp(logs - np.max(logs)) / np.exp(logs - np.max(logs)).sum()
    result = robust(model, rp.RobustNUTS(3000, 100, 2)).fit(y).to_arviz()
    found = np.bincount(get(result, "switch", "posterior").ravel(), minlength=30)[1:] / 6000
    assert found.cumsum() == pytest.approx(exact.cumsum(), abs=0.08)


def masked(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y, obs_mask=~np.isnan(y))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("model", [masked, gaussian_pm])
def test_missing_values_that_the_model_imputes_are_no_obstacle(model):
    y = contaminated()[:17]
    y[[2, 5]] = np.nan
    result = robust(model, outliers="errors").fit(y).decide()
    assert get(result, "x") == pytest.approx(np.nanmean(y[:16]) + 0.6046 * 5.18, abs=0.4)
    assert "(16)" in rp.summary(result)["rows_discounted"].iloc[0]


def test_rows_that_are_said_to_be_real_are_fitted():
    y = contaminated()[:17]
    y[2] = np.nan
    result = robust(masked).fit(y).decide(ambiguity=rp.KL(rp.Credible(outliers="real")))
    assert discounted(result) == []
    assert get(result, "mu", "posterior").mean() == pytest.approx(np.nanmean(y), abs=0.3)


def test_a_factor_for_a_censored_row_is_left_out_with_that_row():
    def model(failed, y):
        rate = numpyro.sample("rate", dist.Gamma(1, 1))
        numpyro.sample("y", dist.Exponential(rate).mask(failed), obs=y)
        numpyro.factor("running", jnp.where(failed, 0.0, -rate * y))

    life = np.random.default_rng(0).exponential(1, 40)
    failed, y = life < 1.5, np.minimum(life, 1.5)
    # Two records are absurd. One that was censored at once is unusual, and no error.
    failed[:3], y[:3] = [False, True, False], [60, 50, 1e-6]
    result = robust(model).fit(failed, y).to_arviz()
    assert discounted(result) == [0, 1]
    exact = (1 + failed[2:].sum()) / (1 + y[2:].sum())
    assert get(result, "rate", "posterior").mean() == pytest.approx(exact, rel=0.04)


def test_a_saved_series_keeps_its_repairs(tmp_path):
    y = ar_data()
    y[-1] *= 10
    fit = robust(ar_lagged).fit(y)
    fit.save(tmp_path / "fit.nc")
    loaded = robust(ar_lagged, None).load(tmp_path / "fit.nc")
    with pytest.warns(rp.RobasWarning, match="forecast starts from"):
        before, after = fit.decide(), loaded.decide()
    assert get(after, "x") == get(before, "x") < 60
    assert get(after, "x_if_real") == get(before, "x_if_real") > 200


def with_prior(y, centre, width):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(centre, width)), 5), obs=y)


def non_centred(shop, y, shops):
    z = numpyro.sample("z", dist.Normal().expand([shops]))
    level = (
        numpyro.sample("centre", dist.Normal(50, 50))
        + numpyro.sample("spread", dist.HalfNormal(30)) * z
    )
    numpyro.sample("y", dist.Normal(level[shop], 3), obs=y)


def penalised(y):
    gaussian(y)
    numpyro.factor("penalty", -(numpyro.sample("slack", dist.Normal()) ** 2))


def process(y):
    steps = np.arange(len(y))
    covariance = 25 * jnp.exp(
        -np.abs(steps[:, None] - steps) / numpyro.sample("reach", dist.LogNormal())
    )
    numpyro.sample("y", dist.MultivariateNormal(25, covariance), obs=y)


Y = contaminated()[:16]
CHOICES = {
    "flat": (gaussian, {"y": Y}, "Laplace, because the rows are independent"),
    "errors": (gaussian, {"y": contaminated()}, "Laplace, because the rows are"),
    "few rows": (gaussian, {"y": Y[:7]}, "RobustNUTS, because the rows are too few"),
    "far prior": (with_prior, {"y": Y, "centre": 0, "width": 0.5}, "NPLMMD, because.*too far"),
    "far prior, many rows": (
        with_prior,
        {"y": np.random.default_rng(0).normal(25, 5, 300), "centre": 0, "width": 0.05},
        "NPLMMD, because.*too far",
    ),
    "simulator": (KINDS["g_and_k"].numpyro, {"y": Y}, "NPLMMD, because.*no density"),
    "tight prior": (
        with_prior,
        {"y": contaminated(), "centre": 28, "width": 1},
        "Laplace, because the rows are",
    ),
    "centred": (shops, shop_data(), "RobustNUTS, because the model is a hierarchy"),
    "non-centred": (non_centred, shop_data(), "RobustNUTS, because only the priors"),
    "series": (ar_lagged, {"y": ar_data(30)}, "RobustNUTS, because the rows are not independent"),
    "factor": (penalised, {"y": Y}, "RobustNUTS, because.*factors"),
    "process": (process, {"y": Y}, "^NUTS, because.*no term for each row, so no row"),
}


@pytest.mark.parametrize("name", CHOICES)
def test_the_default_chooses_and_says_why(name, monkeypatch):
    monkeypatch.setattr(choice, "RobustNUTS", lambda: rp.RobustNUTS(100, 50, 1))
    monkeypatch.setattr(choice, "NUTS", lambda: rp.NUTS(100, 50, 1))
    model, data, said = CHOICES[name]
    with quiet():
        result = (
            robust(model, None).fit(**data).decide(given={"shop": [0]} if "shop" in data else None)
        )
    assert rp.summary(result)["posterior_chosen"].str.contains(said).all()
    if name not in ("series", "process"):
        assert get(result, "converged", "sample_stats").any()
        assert 0 < np.median(get(result, "mmd", "sample_stats")) < 1.2


def test_a_named_posterior_is_never_replaced():
    with pytest.raises(rp.ModelError, match=r"no term for each row.*Use NUTS\(\)"):
        robust(process).fit(Y)
    with pytest.raises(rp.ModelError, match="Leave posterior unset"):
        robust(ar_lagged, rp.NPLMMD()).fit(Y)
