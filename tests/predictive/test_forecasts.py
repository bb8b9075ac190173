"""Forecasts, fitted rows and new groups against closed forms, at known parameters."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytest
from helpers import get, quiet
from jax.experimental.ode import odeint
from numpyro.contrib.control_flow import scan
from scipy import optimize, stats
from series_models import ar_data, ar_lagged, ar_pm, ar_scan, shop_data, shops, shops_pm
from zoo import KINDS, regression

import robas_ppl as rp

pytestmark = pytest.mark.long

COST, Z = rp.Newsvendor(1, 3), stats.norm.ppf(0.75)
Y = ar_data(40)
AR = {"level": 10, "rho": 0.8, "sigma": 2}


def known(model, draws=4, **values):
    trace = {name: np.array([[value] * draws], float) for name, value in values.items()}
    return rp.robust_decision(model, cost=COST, posterior=rp.Trace(trace), ambiguity=rp.Nominal())


def orders(fit, **query):
    return get(fit.decide(**query), "x")


def moments(fit, **query):
    samples = fit.predict(**query).values[0]
    return samples.mean(axis=0), np.cov(samples.T)


def ar_forecast(steps):
    """The mean and covariance of the next values."""
    ahead = np.arange(steps)
    effects = np.tril(0.8 ** (ahead[:, None] - ahead))
    return 50 + 0.8 ** (ahead + 1) * (Y[-1] - 50), 4 * effects @ effects.T


@pytest.mark.parametrize("model", [ar_scan, ar_lagged, ar_pm])
def test_a_forecast_and_its_total_match_the_closed_form(model):
    fit, (mean, covariance) = known(model, **AR).fit(Y), ar_forecast(5)
    query = {"given": {"future": 5}, "outcome": "y_forecast", "scenarios": 20_000}
    assert orders(fit, **query) == pytest.approx(mean + Z * np.diag(covariance) ** 0.5, abs=0.15)
    total = orders(fit, cost=rp.Total(COST), **query)
    assert total == pytest.approx(mean.sum() + Z * covariance.sum() ** 0.5, abs=0.4)


@pytest.mark.parametrize("model", [ar_scan, ar_lagged, ar_pm])
def test_a_series_is_decided_for_its_next_row_or_its_fitted_ones(model):
    fit = known(model, **AR).fit(Y)
    result = fit.decide()
    assert get(result, "x") == pytest.approx(10 + 0.8 * Y[-1] + 2 * Z, abs=0.15)
    assert "misfit" not in result["diagnostics"] and "outlier" not in result["diagnostics"]
    assert orders(fit, given="observed")[-39:] == pytest.approx(10 + 0.8 * Y[:-1] + 2 * Z, abs=0.2)


def latent(kind):
    """A latent series as long as the data and the future, seen through noise."""

    def in_numpyro(y, future=0):
        length = len(y) + future
        if kind == "walk":
            state = numpyro.sample("state", dist.GaussianRandomWalk(2.0, length))
        elif kind == "scan":
            step = lambda last, _: (numpyro.sample("state", dist.Normal(last, 2)),) * 2  # noqa: E731
            state = scan(step, 0.0, jnp.arange(length))[1]
        else:
            covariance = 4 * (1.0 + np.minimum(*np.indices((length, length))))
            state = numpyro.sample("state", dist.MultivariateNormal(0, covariance))
        numpyro.sample("y", dist.Normal(state[: len(y)], 1), obs=y)
        numpyro.deterministic("ahead", state[len(y) :])

    def in_pymc(y, future=0):
        length, first = len(y) + future, pm.Normal.dist(0, 100)
        with pm.Model() as model:
            if kind == "pm walk":
                state = pm.GaussianRandomWalk("state", 0, 2, init_dist=first, shape=length)
            else:
                state = pm.AR("state", [10, 0.8], 2, constant=True, init_dist=first, shape=length)
            pm.Normal("y", state[: len(y)], 1, observed=y)
            pm.Deterministic("ahead", state[len(y) :])
        return model

    return in_pymc if kind.startswith("pm") else in_numpyro


@pytest.mark.parametrize("kind", ["walk", "scan", "gaussian", "pm walk", "pm ar"])
def test_a_longer_latent_goes_on_from_its_fitted_part(kind):
    fit = known(latent(kind), 4000, state=Y).fit(Y)
    mean, covariance = moments(fit, given={"future": 3}, outcome="ahead")
    exact = (
        ar_forecast(3) if kind == "pm ar" else (Y[-1], 4 * (1 + np.minimum(*np.indices((3, 3)))))
    )
    assert mean == pytest.approx(exact[0], abs=0.2)
    assert covariance == pytest.approx(exact[1], rel=0.12)


def test_what_cannot_be_continued_is_refused():
    def centred(y, future=0):
        steps = numpyro.sample("state", dist.Normal().expand([len(y) + future]))
        path = numpyro.deterministic("path", jnp.cumsum(steps - steps.mean()))
        numpyro.sample("y", dist.Normal(path[: len(y)], 1), obs=y)

    def zero_sum(y, future=0):
        path = numpyro.sample("state", dist.ZeroSumNormal(1.0, (len(y) + future,)))
        numpyro.sample("y", dist.Normal(path[: len(y)], 1), obs=y)

    with pytest.raises(rp.ModelError, match="no longer says the same of the fitted rows"):
        known(centred, state=Y).fit(Y).predict(given={"future": 3}, outcome="path")
    with pytest.raises(rp.ModelError, match=r"cannot be continued.*y_forecast"):
        known(zero_sum, state=Y - Y.mean()).fit(Y).predict(given={"future": 3}, outcome="state")
    with pytest.raises(rp.SettingError, match="'y_forecast' is not a variable"):
        known(ar_scan, **AR).fit(Y).predict(outcome="y_forecast")
    with pytest.raises(rp.DataError, match=r"failed at what was given.*futur"):
        known(ar_scan, **AR).fit(Y).predict(given={"futur": 3}, outcome="y_forecast")


def test_rows_that_rest_on_unknown_outcomes_are_refused():
    def model(price, y):
        slope = numpyro.sample("slope", dist.Normal())
        numpyro.sample("y", dist.Normal(y[:-1] + slope * price[1:], 2), obs=y[1:])

    fit = known(model, slope=-1).fit(np.linspace(0, 3, 40), Y)
    assert orders(fit, given={"price": [2]}) == pytest.approx([Y[-1] - 2 + 2 * Z], abs=0.15)
    with pytest.raises(rp.ModelError, match="outcome of the one before"):
        fit.decide(given={"price": [2, 3]})
    with pytest.raises(rp.DataError, match=r"given lacks, among \['price'\]"):
        fit.decide()


T = np.linspace(0, 6, 15)
WAVE = 10 + np.sin(T)


def kernel(a, b, xp=np):
    return xp.exp(-0.5 * (a[:, None] - b) ** 2)


def marginal_gp(t, y):
    covariance = kernel(t, t, jnp) + numpyro.sample("noise", dist.HalfNormal()) ** 2 * np.eye(
        len(t)
    )
    numpyro.sample("y", dist.MultivariateNormal(10, covariance), obs=y)


def marginal_gp_pm(t, y):
    with pm.Model() as model:
        gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(10), cov_func=pm.gp.cov.ExpQuad(1, 1))
        gp.marginal_likelihood("y", t[:, None], y, pm.HalfNormal("noise"))
    return model


@pytest.mark.parametrize("model", [marginal_gp, marginal_gp_pm])
def test_a_gaussian_process_is_conditioned_on_its_data(model):
    new = np.array([1.5, 6.8])
    gain = np.linalg.solve(kernel(T, T) + 0.04 * np.eye(15), kernel(T, new)).T
    deviation = np.sqrt(1.04 - (gain * kernel(new, T)).sum(axis=1))
    found = orders(known(model, noise=0.2).fit(T, WAVE), given=pd.DataFrame({"t": new}))
    assert found == pytest.approx(10 + gain @ (WAVE - 10) + Z * deviation, abs=0.04)


SHOPS = shop_data(4)
LEVELS = {"centre": 60, "spread": 12, "level": [40, 50, 70, 80]}


@pytest.mark.parametrize("language", ["numpyro", "pymc", "existing"])
def test_a_new_group_is_drawn_from_the_population(language):
    model = {"numpyro": shops, "pymc": shops_pm, "existing": shops_pm(**SHOPS)}[language]
    fit = known(model, **LEVELS).fit(**({} if language == "existing" else SHOPS))
    with quiet():
        found = orders(fit, given={"shop": [4, 1], "shops": 5})
        with pytest.raises(rp.DataError, match="new number of groups"):
            fit.decide(given={"shop": [4]})
        with pytest.raises(rp.DataError, match="no parameter for, in row 0"):
            fit.decide(given={"shop": [5], "shops": 5})
    assert found == pytest.approx([60 + Z * np.hypot(12, 3), 50 + 3 * Z], abs=0.7)


@pytest.mark.parametrize("count", [lambda s: len(np.unique(s)), lambda s: int(s.max()) + 1])
def test_a_model_that_counts_its_groups_takes_a_new_one(count):
    def model(shop, y):
        shops(shop=shop, y=y, shops=count(shop))

    with quiet():
        found = orders(
            known(model, **LEVELS).fit(SHOPS["shop"], SHOPS["y"]), given={"shop": [4, 1]}
        )
    assert found == pytest.approx([60 + Z * np.hypot(12, 3), 50 + 3 * Z], abs=0.7)


def test_the_time_of_an_ode_cannot_run_backwards():
    def model(t, y):
        rate = numpyro.sample("rate", dist.LogNormal(-1, 1))
        stock = odeint(lambda stock, _, rate: -rate * stock, 100.0, t, rate)
        numpyro.sample("y", dist.Normal(stock, 1), obs=y)

    t = np.arange(8.0)
    fit = known(model, rate=0.3).fit(t, 100 * np.exp(-0.3 * t) + np.sin(t))
    with quiet():
        found = orders(fit, given={"t": [8.0, 9.0]})
        assert found == pytest.approx(100 * np.exp([-2.4, -2.7]) + Z, abs=0.1)
        for times in ([2.5], [9.0, 8.0]):
            with pytest.raises(rp.DataError, match="must rise from the last fitted one, 7"):
                fit.decide(given={"t": times})


def test_new_labels_must_follow_the_fitted_ones():
    fit = known(shops_pm(**SHOPS), **LEVELS).fit()
    with pytest.raises(rp.DataError, match="reorders 'shops'"):
        fit.decide(given={"shop": [0], "shops": ["new", *(f"shop {i}" for i in range(4))]})


def test_the_fitted_rows_keep_their_own_effects():
    def model(error, y):
        centre = numpyro.sample("centre", dist.Normal(0, 500))
        with numpyro.plate("shop", len(y)):
            level = numpyro.sample("level", dist.Normal(centre, 100))
            numpyro.sample("y", dist.Normal(level, error), obs=y)

    y, error = pd.Series([150.0, 90, 320], ["a", "b", "c"]), np.array([9.0, 3, 6])
    result = known(model, centre=200, level=y.values).fit(error, y).decide(given="observed")
    found = result["decision"]["x"].to_series()
    assert found.to_dict() == pytest.approx((y + Z * error).to_dict(), abs=0.5)
    with pytest.raises(rp.SettingError, match=r"own \['level'\].*RobustNUTS"):
        known(model, centre=200).fit(error, y).decide(given="observed")


def test_a_frame_gives_the_covariates_and_need_not_hold_the_outcome():
    data = pd.DataFrame(KINDS["regression"].simulate(np.random.default_rng(0), 30))
    week = pd.DataFrame({"note": "any", "x": [1.0, 4.0]}, ["Mon", "Tue"])
    values, exact = {"a": 10, "b": 4, "sigma": 2}, {"Mon": 14 + 2 * Z, "Tue": 26 + 2 * Z}
    by_column = known(regression, **values).fit(data["x"], data["y"])
    whole = known(lambda df: regression(df["x"].values, df["y"].values), **values).fit(data)
    for fit in by_column, whole:
        found = fit.decide(given=week)["decision"]["x"].to_series()
        assert found.to_dict() == pytest.approx(exact, abs=0.15)
    assert by_column.predict(given=week).dims == ("chain", "draw", "case")
    with pytest.raises(rp.DataError, match=r"covariates are \['x'\]"):
        by_column.decide(given=week[["note"]])


@pytest.mark.parametrize("language", ["numpyro", "pymc"])
def test_censored_sales_are_named_and_demand_can_be_ordered_for(language):
    kind = KINDS["censored"]
    data = kind.simulate(np.random.default_rng(0), 60)
    fit = known(getattr(kind, language), mu=11, sigma=3).fit(**data)
    with pytest.warns(rp.RobasWarning, match="3[5-9]% of that is cut off.*uncensored=True"):
        assert orders(fit) == 12
    assert orders(fit, uncensored=True) == pytest.approx(11 + 3 * Z, abs=0.2)


def test_joint_rows_share_a_budget():
    data = KINDS["regression"].simulate(np.random.default_rng(0), 30)
    week = pd.DataFrame({"x": [1.0, 4.0], "short": [3, 8]}, ["Mon", "Tue"])
    cost = rp.Newsvendor(1, week["short"][::-1], constraints=lambda x: [x.sum() <= 39])
    fit = known(regression, a=10, b=4, sigma=2).fit(**data)
    result = fit.decide(given=week, joint=True, cost=cost, scenarios=8000)

    def exact(price):
        """Each order where its marginal saving equals the budget's shadow price."""
        return stats.norm([14, 26], 2).ppf((week["short"] - price) / (week["short"] + 1))

    orders = exact(optimize.brentq(lambda price: exact(price).sum() - 39, 0, 2.99))
    found = result["decision"]["x"].to_series().to_dict()
    assert found == pytest.approx(dict(zip(week.index, orders, strict=True)), abs=0.12)


def test_the_default_set_is_kl_for_the_new_kinds_of_call():
    fit = known(shops, **LEVELS).using(ambiguity=None).fit(**SHOPS)
    with quiet():
        sets = [
            fit.decide(given=given, scenarios=100)["decision"].attrs["ambiguity"]
            for given in ({"shop": [0]}, {"shop": [4], "shops": 5})
        ]
    assert sets == ["MMD", "KL"]


def test_a_forecasts_radius_covers_the_posterior():
    levels = np.random.default_rng(0).normal(10, 1.5, (1, 400))
    trace = {"level": levels, "rho": 0 * levels + 0.8, "sigma": 0 * levels + 2}
    result = rp.robust_decision(ar_lagged, cost=COST, posterior=rp.Trace(trace)).fit(Y).decide()
    z = (get(result, "x") - levels - 0.8 * Y[-1]) / 2
    by_draw = 2 * z + 8 * (stats.norm.pdf(z) - z * stats.norm.sf(z))
    assert get(result, "worst_case_cost") == pytest.approx(np.quantile(by_draw, 0.9), rel=0.12)
