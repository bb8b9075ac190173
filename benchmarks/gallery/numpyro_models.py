"""The gallery's NumPyro models. Nothing here knows of robas_ppl."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.experimental.ode import odeint
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, Predictive, init_to_median
from numpyro.infer.reparam import LocScaleReparam

from benchmarks.gallery.example import Example, ten_deviations

WARMUP, DRAWS = 400, 2000


def posterior(model, data):
    kernel = NUTS(model, target_accept_prob=0.9, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
    mcmc.run(jax.random.key(0), **data)
    return mcmc.get_samples()


def predictive(model, samples, site, **arguments):
    return Predictive(model, samples, return_sites=[site])(jax.random.key(1), **arguments)[site]


def at_new_rows(model, site="y", afresh=(), **arguments):
    """The usual reference: call the model without its outcome, and draw some sites `afresh`."""

    def reference(data):
        samples = {n: v for n, v in posterior(model, data).items() if n not in afresh}
        return predictive(model, samples, site, **arguments)

    return reference


# Eight schools, not centred. The question is the result at a ninth.


@numpyro.handlers.reparam(config={"effect": LocScaleReparam(0)})
def _schools(error, y):
    mean = numpyro.sample("mean", dist.Normal(0, 10))
    spread = numpyro.sample("spread", dist.HalfCauchy(5))
    with numpyro.plate("school", len(error)):
        effect = numpyro.sample("effect", dist.Normal(mean, spread))
        numpyro.sample("y", dist.Normal(effect, error), obs=y)


def schools(error, y=None):
    _schools(error, y)


def schools_data(rng):
    error = rng.uniform(8, 18, 8)
    return {"error": error, "y": rng.normal(rng.normal(6, 5, 8), error)}


NINTH_SCHOOL = {"error": np.array([10.0])}


# Radon, centred: an intercept for each county. The question is three houses in known counties.


def radon(county, floor, counties, y=None):
    mean = numpyro.sample("mean", dist.Normal(0, 5))
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    with numpyro.plate("counties", counties):
        intercept = numpyro.sample("intercept", dist.Normal(mean, spread))
    slope = numpyro.sample("slope", dist.Normal(0, 2))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    with numpyro.plate("houses", len(county)):
        numpyro.sample("y", dist.Normal(intercept[county] + slope * floor, sigma), obs=y)


def radon_data(rng):
    county, floor = np.repeat(np.arange(12), rng.integers(4, 13, 12)), rng.random(200) < 0.3
    floor = floor[: len(county)].astype(int)
    y = rng.normal(rng.normal(1.5, 0.7, 12)[county] - 0.6 * floor, 0.5)
    return {"county": county, "floor": floor, "counties": 12, "y": y}


HOUSES = {"county": np.array([0, 5, 11]), "floor": np.array([0, 1, 0])}


# Exponential smoothing by `scan`, in which each value feeds every later one. Three days ahead.


def smoothing(y, future=0):
    weight = numpyro.sample("weight", dist.Beta(2, 2))
    first = numpyro.sample("first", dist.Normal(100, 30))
    sigma = numpyro.sample("sigma", dist.HalfNormal(10))

    def step(level, _):
        value = numpyro.sample("y", dist.Normal(level, sigma))
        return level + weight * (value - level), value

    with numpyro.handlers.condition(data={"y": y}):
        _, values = scan(step, first, jnp.arange(len(y) + future))
    if future:
        numpyro.deterministic("y_forecast", values[-future:])


def smoothing_data(rng):
    shocks = rng.normal(0, 5, 80)
    return {"y": 100 + 0.4 * (np.cumsum(shocks) - shocks) + shocks}


def forecast(model, future):
    def reference(data):
        data = jax.device_put(data)  # `scan` cannot index a NumPy array
        return predictive(model, posterior(model, data), "y_forecast", **data, future=future)

    return reference


# Counts around a latent random walk. The question is the next three weeks.


def random_walk(y, future=0):
    start = numpyro.sample("start", dist.Normal(3, 2))
    drift = numpyro.sample("drift", dist.HalfNormal(0.2))
    walk = numpyro.sample("walk", dist.GaussianRandomWalk(1.0, len(y)))
    level = start + drift * walk
    with numpyro.plate("week", len(y)):
        numpyro.sample("y", dist.Poisson(jnp.exp(level)), obs=y)
    if future:
        ahead = level[-1] + numpyro.sample("ahead", dist.GaussianRandomWalk(drift, future))
        numpyro.sample("y_forecast", dist.Poisson(jnp.exp(ahead)))


def random_walk_data(rng):
    return {"y": rng.poisson(30 * np.exp(np.cumsum(rng.normal(0, 0.07, 50))))}


# Logistic growth with a harvest, as an ODE. The question is the stock at two later times.


def growth_ode(t, y=None):
    rate = numpyro.sample("rate", dist.LogNormal(-0.5, 0.5))
    capacity = numpyro.sample("capacity", dist.LogNormal(4.5, 0.5))
    first = numpyro.sample("first", dist.LogNormal(1.5, 0.5))
    sigma = numpyro.sample("sigma", dist.HalfNormal(0.3))

    def change(stock, time, rate, capacity):
        return rate * stock * (1 - stock / capacity) - 0.1 * stock

    stock = odeint(change, first, t, rate, capacity, rtol=1e-5, atol=1e-5, mxstep=500)
    numpyro.sample("y", dist.LogNormal(jnp.log(stock), sigma), obs=y)


def growth_data(rng):
    t = np.arange(30) / 3
    return {"t": t, "y": 85 / (1 + 16 * np.exp(-0.6 * t)) * rng.lognormal(0, 0.1, 30)}


LATER = np.array([10.5, 12.0])


def growth_reference(data):
    times = np.append(data["t"], LATER)
    return predictive(growth_ode, posterior(growth_ode, data), "y", t=times)[:, -len(LATER) :]


# A marginal Gaussian process, which has no term for each row.


def _covariance(x, height, length, noise):
    smooth = height**2 * jnp.exp(-0.5 * ((x[:, None] - x) / length) ** 2)
    return smooth + noise**2 * jnp.eye(len(x))


def marginal_gp(x, y=None):
    height = numpyro.sample("height", dist.LogNormal(0, 1))
    length = numpyro.sample("length", dist.LogNormal(0, 0.5))
    noise = numpyro.sample("noise", dist.LogNormal(-1, 1))
    covariance = _covariance(x, height, length, noise)
    numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(len(x)), covariance), obs=y)


def wave_data(rng):
    x = np.sort(rng.uniform(0, 8, 30))
    return {"x": x, "y": rng.normal(np.sin(x) + 0.1 * x, 0.25)}


PLACES = np.array([2.5, 8.4])


def gp_reference(data):
    """`Predictive` cannot condition on the data, so users write out the normal's conditional."""
    rows, samples = len(data["x"]), posterior(marginal_gp, data)

    def draw(key, sample):
        whole = _covariance(jnp.append(data["x"], PLACES), **sample)
        gain = jnp.linalg.solve(whole[:rows, :rows], whole[:rows, rows:]).T
        rest = whole[rows:, rows:] - gain @ whole[:rows, rows:]
        return dist.MultivariateNormal(gain @ data["y"], rest).sample(key)

    return jax.vmap(draw)(jax.random.split(jax.random.key(1), DRAWS), samples)


# A regression that imputes a covariate, and masks the rows whose outcome is missing.


def missing_values(price, y=None):
    centre = numpyro.sample("centre", dist.Normal(5, 3))
    spread = numpyro.sample("spread", dist.HalfNormal(2))
    gaps = np.flatnonzero(np.isnan(price))
    if len(gaps):
        guess = numpyro.sample("guess", dist.Normal(centre, spread).expand([len(gaps)]).mask(False))
        price = jnp.asarray(price).at[gaps].set(guess)
    numpyro.sample("price", dist.Normal(centre, spread), obs=price)
    base = numpyro.sample("base", dist.Normal(50, 30))
    slope = numpyro.sample("slope", dist.Normal(0, 10))
    sigma = numpyro.sample("sigma", dist.HalfNormal(10))
    known = True if y is None else ~np.isnan(y)
    with numpyro.plate("day", len(price)), numpyro.handlers.mask(mask=known):
        filled = None if y is None else np.nan_to_num(y)
        numpyro.sample("y", dist.Normal(base + slope * (price - 5), sigma), obs=filled)


def missing_data(rng):
    price = rng.normal(5, 1, 70)
    y = rng.normal(60 - 6 * (price - 5), 4)
    price[[3, 17, 30, 44, 58]], y[[8, 21, 49, 66]] = np.nan, np.nan
    return {"price": price, "y": y}


PRICES = {"price": np.array([4.0, 6.0])}


# Weibull lifetimes. Those still running are masked, and their survival is a factor.


def survival(load, failed=None, y=None):
    base = numpyro.sample("base", dist.Normal(3, 2))
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    shape = numpyro.sample("shape", dist.LogNormal(0.5, 0.5))
    scale = jnp.exp(base + slope * load)
    with numpyro.plate("part", len(load)):
        with numpyro.handlers.mask(mask=True if failed is None else failed):
            numpyro.sample("y", dist.Weibull(scale, shape), obs=y)
        if failed is not None:
            numpyro.factor("running", jnp.where(failed, 0.0, -((y / scale) ** shape)))


def survival_data(rng):
    load = rng.normal(0, 1, 100)
    life, end = 20 * np.exp(-0.3 * load) * rng.weibull(3, 100), rng.uniform(15, 45, 100)
    return {"load": load, "failed": life < end, "y": np.minimum(life, end)}


LOADS = {"load": np.array([-0.5, 1.0])}


# A mixture of quiet and busy days.


def mixture(days, y=None):
    weights = numpyro.sample("weights", dist.Dirichlet(2 * jnp.ones(2)))
    ordered = dist.TransformedDistribution(
        dist.Normal(jnp.array([20.0, 3.0]), jnp.array([10.0, 1.0])).to_event(1),
        dist.transforms.OrderedTransform(),
    )
    means = numpyro.sample("means", ordered)
    with numpyro.plate("kind", 2):
        sigmas = numpyro.sample("sigmas", dist.LogNormal(1.5, 0.7))
    both = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sigmas))
    with numpyro.plate("day", days):
        numpyro.sample("y", both, obs=y)


def mixture_data(rng):
    busy = rng.random(120) < 0.45
    return {"days": 120, "y": np.where(busy, rng.normal(45, 6, 120), rng.normal(20, 3, 120))}


# Negative binomial demand by weekday, whose effects a factor holds to a sum of zero.


def weekdays(weekday, promotion, y=None):
    base = numpyro.sample("base", dist.Normal(3, 2))
    with numpyro.plate("weekdays", 7):
        effect = numpyro.sample("effect", dist.Normal(0, 0.5))
    numpyro.factor("sum_to_zero", dist.Normal(0, 0.05).log_prob(effect.sum()))
    lift = numpyro.sample("lift", dist.Normal(0, 1))
    concentration = numpyro.sample("concentration", dist.Gamma(2, 0.1))
    mean = numpyro.deterministic("mean", jnp.exp(base + effect[weekday] + lift * promotion))
    with numpyro.plate("day", len(weekday)):
        numpyro.sample("y", dist.NegativeBinomial2(mean, concentration), obs=y)


def weekdays_data(rng):
    weekday, promotion = np.arange(112) % 7, (rng.random(112) < 0.25).astype(float)
    mean = 40 * np.exp(0.3 * np.sin(weekday) + 0.4 * promotion)
    y = rng.negative_binomial(20, 20 / (20 + mean))
    return {"weekday": weekday, "promotion": promotion, "y": y}


DAYS = {"weekday": np.array([1, 5]), "promotion": np.array([0.0, 1.0])}
AHEAD = {"given": {"future": 3}, "outcome": "y_forecast"}


def _example(model, simulate, reference, question, **options):
    return Example(model, "NumPyro", simulate, reference, question, **options)


EXAMPLES = [
    _example(
        schools,
        schools_data,
        at_new_rows(schools, afresh=["effect", "effect_decentered"], **NINTH_SCHOOL),
        {"given": NINTH_SCHOOL},
        error=ten_deviations,
    ),
    _example(
        radon,
        radon_data,
        at_new_rows(radon, counties=12, **HOUSES),
        {"given": HOUSES},
        error=ten_deviations,
    ),
    _example(smoothing, smoothing_data, forecast(smoothing, 3), AHEAD),
    _example(random_walk, random_walk_data, forecast(random_walk, 3), AHEAD),
    _example(growth_ode, growth_data, growth_reference, {"given": {"t": LATER}}),
    _example(marginal_gp, wave_data, gp_reference, {"given": {"x": PLACES}}, error=None),
    _example(
        missing_values,
        missing_data,
        at_new_rows(missing_values, **PRICES),
        {"given": PRICES},
        outcome="y",
    ),
    _example(survival, survival_data, at_new_rows(survival, **LOADS), {"given": LOADS}),
    _example(mixture, mixture_data, at_new_rows(mixture, days=1), {}),
    _example(
        weekdays, weekdays_data, at_new_rows(weekdays, afresh=["mean"], **DAYS), {"given": DAYS}
    ),
]
