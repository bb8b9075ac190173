"""Time series and hierarchies in both languages, each written as its users would."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
from numpyro.contrib.control_flow import scan


def ar_data(rows=80, seed=0, level=10, rho=0.8, sigma=2):
    rng, y = np.random.default_rng(seed), [level / (1 - rho)]
    for _ in range(rows - 1):
        y.append(rng.normal(level + rho * y[-1], sigma))
    return np.array(y)


def _ar_priors():
    level = numpyro.sample("level", dist.Normal(0, 50))
    rho = numpyro.sample("rho", dist.Uniform(-1, 1))
    return level, rho, numpyro.sample("sigma", dist.HalfNormal(10))


def ar_scan(y, future=0):
    level, rho, sigma = _ar_priors()

    def step(last, _):
        value = numpyro.sample("y", dist.Normal(level + rho * last, sigma))
        return value, value

    with numpyro.handlers.condition(data={"y": y[1:]}):
        _, path = scan(step, y[0], jnp.arange(len(y) - 1 + future))
    if future:
        numpyro.deterministic("y_forecast", path[-future:])


def ar_lagged(y, future=0):
    level, rho, sigma = _ar_priors()
    numpyro.sample("y", dist.Normal(level + rho * y[:-1], sigma), obs=y[1:])
    path = [y[-1]]
    for day in range(future):
        path.append(numpyro.sample(f"day_{day}", dist.Normal(level + rho * path[-1], sigma)))
    if future:
        numpyro.deterministic("y_forecast", jnp.stack(path[1:]))


def ar_pm(y, future=0):
    with pm.Model() as model:
        rho = pm.math.stack([pm.Normal("level", 0, 50), pm.Uniform("rho", -1, 1)])
        options = {"sigma": pm.HalfNormal("sigma", 10), "constant": True, "ar_order": 1}
        past = pm.AR("y", rho, init_dist=pm.Normal.dist(50, 100), observed=y, **options)
        if future:
            path = pm.AR(
                "path", rho, init_dist=pm.DiracDelta.dist(past[-1]), steps=future, **options
            )
            pm.Deterministic("y_forecast", path[1:])
    return model


def shops(shop, y, shops):
    centre = numpyro.sample("centre", dist.Normal(50, 50))
    spread = numpyro.sample("spread", dist.HalfNormal(30))
    with numpyro.plate("shops", shops):
        level = numpyro.sample("level", dist.Normal(centre, spread))
    with numpyro.plate("row", len(shop)):
        numpyro.sample("y", dist.Normal(level[shop], 3), obs=y)


def shops_pm(shop, y, shops):
    with pm.Model(coords={"shops": [f"shop {i}" for i in range(shops)]}) as model:
        centre, spread = pm.Normal("centre", 50, 50), pm.HalfNormal("spread", 30)
        level = pm.Normal("level", centre, spread, dims="shops")
        pm.Normal("y", level[pm.Data("shop", shop)], 3, observed=y)
    return model


def shop_data(groups=8, each=6, seed=0):
    rng, shop = np.random.default_rng(seed), np.repeat(np.arange(groups), each)
    return {"shop": shop, "y": rng.normal(rng.normal(60, 12, groups)[shop], 3), "shops": groups}
