"""The gallery's PyMC models. Nothing here knows of robas_ppl."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
from scipy.special import expit

from benchmarks.gallery.example import Example, ten_deviations, times_ten_up_to

WARMUP, DRAWS = 400, 2000


def posterior(model, sampler="numpyro"):
    """PyMC's NumPyro sampler needs no C compiler, but it cannot move a discrete variable."""
    options = {"nuts_sampler": "pymc" if model.discrete_value_vars else sampler}
    options |= {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
    return pm.sample(DRAWS, tune=WARMUP, chains=1, target_accept=0.9, model=model, **options)


def predictive(trace, model, name):
    made = pm.sample_posterior_predictive(
        trace, model, var_names=[name], predictions=True, progressbar=False, random_seed=1
    )
    return made["predictions"][name].values[0]


def with_new_data(function, name="y", coords=None, **new):
    """The usual reference: `pm.set_data`, and then predict."""

    def reference(data):
        model = function(**data)
        trace = posterior(model)
        pm.set_data(new, model, coords=coords)
        return predictive(trace, model, name)

    return reference


def with_more(function, name, sampler="numpyro", **more):
    """The other usual one: build the model again, with the variables that predict."""

    def reference(data):
        return predictive(posterior(function(**data), sampler), function(**data, **more), name)

    return reference


# Eight schools, centred, but with thirty clinics. The question is each one's next result.


def clinics(error, y):
    with pm.Model(coords={"clinic": [f"clinic {i}" for i in range(len(y))]}) as model:
        mean, spread = pm.Normal("mean", 0, 20), pm.HalfNormal("spread", 15)
        effect = pm.Normal("effect", mean, spread, dims="clinic")
        error = pm.Data("error", error, dims="clinic")
        pm.Normal("y", effect, error, observed=y, dims="clinic")
    return model


def clinics_data(rng):
    error = rng.uniform(3, 7, 30)
    return {"error": error, "y": rng.normal(rng.normal(8, 10, 30), error)}


def clinics_reference(data):
    model = clinics(**data)
    trace = posterior(model)
    with model:
        pm.Normal("y_new", pm.Normal("effect_new", model["mean"], model["spread"]), 5.0)
    return predictive(trace, model, "y_new")


# Radon, not centred, with a predictor for each county; an existing model.


def counties(county, floor, uranium, y):
    coords = {"counties": list("ABCDEFGHIJKL"), "house": np.arange(len(y))}
    with pm.Model(coords=coords) as model:
        county, floor = (
            pm.Data("county", county, dims="house"),
            pm.Data("floor", floor, dims="house"),
        )
        uranium = pm.Data("uranium", uranium, dims="counties")
        mean = pm.Normal("base", 0, 5) + pm.Normal("by_uranium", 0, 2) * uranium
        offset = pm.Normal("offset", dims="counties")
        intercept = mean + pm.Exponential("spread", 1) * offset
        intercept = pm.Deterministic("intercept", intercept, dims="counties")
        level = intercept[county] + pm.Normal("by_floor", 0, 2) * floor
        pm.Normal("y", level, pm.Exponential("sigma", 1), observed=y, dims="house")
    return model


def counties_data(rng):
    county, uranium = np.repeat(np.arange(12), rng.integers(4, 13, 12)), rng.normal(0, 0.5, 12)
    floor = (rng.random(len(county)) < 0.3).astype(float)
    y = rng.normal(rng.normal(1.5 + 0.7 * uranium, 0.25)[county] - 0.6 * floor, 0.6)
    return {"county": county, "floor": floor, "uranium": uranium, "y": y}


HOUSES = {"county": np.array([0, 5, 11]), "floor": np.array([0.0, 1.0, 0.0])}


# A binomial model with an intercept and a slope for each shop, which are correlated.


def random_slopes(shop, discount, visitors, y):
    with pm.Model(coords={"shops": np.arange(10), "term": ["intercept", "slope"]}) as model:
        shop, discount = pm.Data("shop", shop), pm.Data("discount", discount)
        root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(2))
        mean = pm.Normal("mean", [-2, 0], 1.5, dims="term")
        offset = pm.Normal("offset", dims=("shops", "term"))
        effect = pm.Deterministic("effect", mean + offset @ root.T, dims=("shops", "term"))
        logit = effect[shop, 0] + effect[shop, 1] * discount
        visitors = pm.Data("visitors", visitors)
        pm.Binomial("y", visitors, logit_p=logit, observed=y, shape=shop.shape)
    return model


def slopes_data(rng):
    shop, discount = np.repeat(np.arange(10), 8), rng.uniform(-1, 1, 80)
    effect = rng.multivariate_normal([-2, 0.6], [[0.25, 0.08], [0.08, 0.09]], 10)[shop]
    visitors = rng.integers(100, 200, 80)
    y = rng.binomial(visitors, expit(effect[:, 0] + effect[:, 1] * discount))
    return {"shop": shop, "discount": discount, "visitors": visitors, "y": y}


OFFERS = {"shop": np.array([2, 7]), "discount": np.array([0.5, -0.5])}
OFFERS["visitors"] = np.array([150, 180])


# An observed AR(2). The question is the next three values.


def autoregression(y, future=0):
    with pm.Model() as model:
        rho = pm.Normal("rho", 0, [20, 0.5, 0.5])
        options = {"sigma": pm.HalfNormal("sigma", 5), "constant": True}
        pm.AR("y", rho, init_dist=pm.Normal.dist(30, 20, shape=2), observed=y, **options)
        if future:
            last = pm.DiracDelta.dist(pt.as_tensor(y[-2:]))
            path = pm.AR("path", rho, init_dist=last, steps=future, **options)
            pm.Deterministic("y_forecast", path[2:])
    return model


def autoregression_data(rng):
    y = [30.0, 30.0]
    for _ in range(98):
        y.append(rng.normal(9 + 0.5 * y[-1] + 0.2 * y[-2], 2))
    return {"y": np.array(y)}


# Stochastic volatility. The question is tomorrow's return.


def volatility(y):
    with pm.Model(coords={"day": np.arange(len(y))}) as model:
        step, first = pm.Exponential("step", 10), pm.Normal.dist(0, 2)
        log_scale = pm.GaussianRandomWalk("log_scale", sigma=step, init_dist=first, dims="day")
        nu = pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", nu=nu, sigma=pm.math.exp(log_scale), observed=y, dims="day")
    return model


def volatility_data(rng):
    return {"y": np.exp(np.cumsum(rng.normal(0, 0.12, 80))) * rng.standard_t(12, 80)}


def volatility_reference(data):
    model = volatility(**data)
    trace = posterior(model)
    with model:
        log_scale = pm.Normal("log_scale_next", model["log_scale"][-1], model["step"])
        pm.StudentT("y_next", nu=model["nu"], sigma=pm.math.exp(log_scale))
    return predictive(trace, model, "y_next")


# Counts around a latent Gaussian process.


def latent_gp(x, y, x_new=None):
    with pm.Model() as model:
        length, height = pm.Gamma("length", 8, 4), pm.HalfNormal("height", 0.7)
        gp = pm.gp.Latent(cov_func=height**2 * pm.gp.cov.Matern52(1, length))
        base = pm.Normal("base", 3, 1)
        pm.Poisson("y", pm.math.exp(base + gp.prior("f", x[:, None])), observed=y)
        if x_new is not None:
            pm.Poisson("y_new", pm.math.exp(base + gp.conditional("f_new", x_new[:, None])))
    return model


def counts_data(rng):
    x = np.linspace(0, 8, 30)
    return {"x": x, "y": rng.poisson(20 * np.exp(0.5 * np.sin(x)))}


PLACES = np.array([2.4, 8.4])


# A Hilbert-space Gaussian process. One of the new places lies beyond the data.


def hsgp(x, y):
    with pm.Model() as model:
        x = pm.Data("x", x)
        length, height = pm.LogNormal("length", 0.5, 0.4), pm.HalfNormal("height", 10)
        gp = pm.gp.HSGP(m=[15], c=1.8, cov_func=height**2 * pm.gp.cov.Matern52(1, length))
        mean = pm.Normal("base", 30, 20) + gp.prior("f", x[:, None])
        pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y, shape=x.shape)
    return model


def curve_data(rng):
    x = np.sort(rng.uniform(0, 8, 80))
    return {"x": x, "y": rng.normal(30 + 6 * np.sin(x), 2.5)}


# A change point, which is a discrete parameter that all rows share. PyMC imputes the gaps.


def change_point(year, y):
    with pm.Model() as model:
        change = pm.DiscreteUniform("change", year.min(), year.max())
        before, after = pm.Exponential("before", 0.05), pm.Exponential("after", 0.05)
        pm.Poisson("y", pm.math.switch(year < change, before, after), observed=y)
    return model


def change_data(rng):
    year = np.arange(1960, 2020)
    y = rng.poisson(np.where(year < 1985, 22, 12)).astype(float)
    y[[11, 40]] = np.nan
    return {"year": year, "y": y}


def change_reference(data):
    model = change_point(**data)
    trace = posterior(model)
    with model:
        pm.Poisson("y_new", model["after"])  # the change is never later than the last year
    return predictive(trace, model, "y_new")


# An A/B test, with a site for each arm and a potential that doubts large lifts.


def ab_test(visitors_a, visitors_b, a, b):
    with pm.Model() as model:
        rate_a, rate_b = pm.Beta("rate_a", 2, 30), pm.Beta("rate_b", 2, 30)
        lift = pm.Deterministic("lift", rate_b / rate_a - 1)
        pm.Potential("doubt", pm.logp(pm.Normal.dist(0, 0.2), lift))
        pm.Binomial("a", pm.Data("visitors_a", visitors_a), rate_a, observed=a)
        visitors_b = pm.Data("visitors_b", visitors_b)
        pm.Binomial("b", visitors_b, rate_b, observed=b, shape=visitors_b.shape)
    return model


def ab_data(rng):
    visitors_a, visitors_b = rng.integers(400, 600, (2, 30))
    a, b = rng.binomial(visitors_a, 0.05), rng.binomial(visitors_b, 0.06)
    return {"visitors_a": visitors_a, "visitors_b": visitors_b, "a": a, "b": b}


VISITORS = {"visitors_b": np.array([550])}


# A regression in which PyMC imputes a covariate.


def imputed_covariate(heat, y):
    with pm.Model(coords={"day": np.arange(len(y))}) as model:
        centre, spread = pm.Normal("centre", 20, 10), pm.HalfNormal("spread", 10)
        heat = pm.Normal("heat", centre, spread, observed=heat, dims="day")
        mean = pm.Normal("base", 4, 1) + pm.Normal("slope", 0, 0.2) * (heat - 20)
        pm.LogNormal("y", mean, pm.HalfNormal("sigma", 0.5), observed=y, dims="day")
    return model


def heat_data(rng):
    heat = rng.normal(20, 4, 60)
    y = rng.lognormal(4 + 0.05 * (heat - 20), 0.15)
    heat[[5, 19, 33, 47]] = np.nan
    return {"heat": heat, "y": y}


def heat_reference(data):
    model = imputed_covariate(**data)
    trace = posterior(model)
    with model:
        mean = model["base"] + model["slope"] * (HEAT["heat"] - 20)
        pm.LogNormal("y_new", mean, model["sigma"])
    return predictive(trace, model, "y_new")


HEAT = {"heat": np.array([16.0, 25.0])}


# Partial pooling, written with `pymc.dims`; an existing model.


def named_dims(store, y):
    with pm.Model(coords={"stores": list("ABCDEF"), "day": np.arange(len(y))}) as model:
        store, y = pmd.Data("store", store, dims="day"), pmd.Data("sold", y, dims="day")
        level = pmd.Normal(
            "level", pmd.Normal("mean", 50, 30), pmd.HalfNormal("spread", 20), dims="stores"
        )
        pmd.Normal("y", level[store], pmd.HalfNormal("sigma", 10), observed=y)
    return model


def stores_data(rng):
    store = np.repeat(np.arange(6), 15)
    return {"store": store, "y": rng.normal(rng.normal(50, 12, 6)[store], 5)}


STORES = {"store": np.array([1, 4])}


def _example(model, simulate, reference, question, **options):
    return Example(model, "PyMC", simulate, reference, question, **options)


EXAMPLES = [
    _example(
        clinics, clinics_data, clinics_reference, {"given": {"error": [5.0]}}, error=ten_deviations
    ),
    _example(
        counties,
        counties_data,
        with_new_data(counties, coords={"house": range(3)}, **HOUSES),
        {"given": HOUSES},
        error=ten_deviations,
        existing=True,
    ),
    _example(
        random_slopes,
        slopes_data,
        with_new_data(random_slopes, **OFFERS),
        {"given": OFFERS},
        error=times_ten_up_to("visitors"),
    ),
    _example(
        autoregression,
        autoregression_data,
        with_more(autoregression, "y_forecast", future=3),
        {"given": {"future": 3}, "outcome": "y_forecast"},
    ),
    _example(volatility, volatility_data, volatility_reference, {}, error=ten_deviations),
    _example(
        latent_gp,
        counts_data,
        # Through JAX 0.10, PyMC gets the gradient of the lengthscale wrong.
        with_more(latent_gp, "y_new", "pymc", x_new=PLACES),
        {"given": {"x": PLACES}},
    ),
    _example(hsgp, curve_data, with_new_data(hsgp, x=PLACES), {"given": {"x": PLACES}}),
    _example(change_point, change_data, change_reference, {"given": {"year": [2020]}}),
    _example(
        ab_test,
        ab_data,
        with_new_data(ab_test, "b", **VISITORS),
        {"given": VISITORS},
        recorded="b",
        error=times_ten_up_to("visitors_b"),
        outcome="b",
        existing=True,
    ),
    _example(imputed_covariate, heat_data, heat_reference, {"given": HEAT}, outcome="y"),
    _example(
        named_dims,
        stores_data,
        with_new_data(named_dims, coords={"day": range(2)}, sold=np.zeros(2), **STORES),
        {"given": STORES},
        existing=True,
    ),
]
