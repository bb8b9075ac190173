"""The models and the timing that the benchmarks share."""

import time
import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist

import robas_ppl as rp

NEWSVENDOR = rp.Newsvendor(holding=3, backorder=8)

# The benchmarks misspecify their models on purpose.
warnings.simplefilter("ignore", rp.RobasWarning)


def robust(model, cost=NEWSVENDOR, **settings):
    """With the paper's posterior, unless another is named."""
    settings = {"posterior": rp.NPLMMD(), "progress": False} | settings
    return rp.robust_decision(model, cost=cost, **settings)


def location(y, sd=5.0):
    """A Gaussian of known spread, for one column or several."""
    mu = numpyro.sample("mu", dist.Normal(0, 100).expand(y.shape[1:]).to_event())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mu, sd).to_event(), obs=y)


def covariance(y):
    """A multivariate Gaussian with unknown mean and covariance."""
    size = y.shape[1]
    mu = numpyro.sample("mu", dist.Normal(0, 10).expand([size]).to_event())
    sd = numpyro.sample("sd", dist.LogNormal(-1, 2).expand([size]).to_event())
    root = sd[:, None] * numpyro.sample("root", dist.LKJCholesky(size))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.MultivariateNormal(mu, scale_tril=root), obs=y)


def timed(work, repeats=1):
    """The median seconds and the last value. With repeats, a first call warms the caches."""
    seconds = []
    for _ in range(repeats + (repeats > 1)):
        started = time.perf_counter()
        value = work()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds[-repeats:])), value


def figure(result, name="worst_case_cost", group="decision"):
    return np.asarray(result[group][name])[()]


def show(*cells):
    """One row of a Markdown table."""
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )
