"""Time and peak memory at a usual size and at ten times it, each in a process of its own."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist

import robas_ppl as rp
from benchmarks.common import figure, location, robust, show, timed


def _demand(*shape):
    return np.random.default_rng(0).normal(25, 5, shape)


def rows(count):
    return timed(lambda: robust(location).fit(_demand(count)).decide(), 2)[0]


def scenarios(count, shape=()):
    fit = robust(location).fit(_demand(100, *shape))
    return timed(lambda: fit.decide(scenarios=count), 2)[0]


def scenarios_5(count):
    return scenarios(count, (5,))


def draws(count):
    return timed(
        lambda: robust(location, posterior=rp.NPLMMD(count)).fit(_demand(100)).decide(), 2
    )[0]


def one_factor(y):
    mu, load = (
        numpyro.sample(n, dist.Normal(m, 1).expand([y.shape[1]]).to_event())
        for n, m in (("mu", 0), ("load", 0.01))
    )
    sd = numpyro.sample("sd", dist.LogNormal(-3, 1).expand([y.shape[1]]).to_event())
    with numpyro.plate("row", len(y)):
        market = numpyro.sample("market", dist.Normal())[:, None]
        numpyro.sample("y", dist.Normal(mu + market * load, sd).to_event(1), obs=y)


def _wide(model, draw, cost_of):
    """Seconds for the default decision; and for each set, its radius, bound and true cost."""
    rng = np.random.default_rng(0)
    y, fresh = draw(rng, 260), draw(rng, 20_000)
    fit_seconds, fit = timed(lambda: model.fit(y))
    lines = [f"fit {fit_seconds:.3g} s"]
    for ambiguity in (rp.MMD(), rp.KL(), rp.Wasserstein(), rp.Nominal()):
        seconds, result = timed(lambda a=ambiguity: fit.decide(ambiguity=a))
        lines.append(
            f"{type(ambiguity).__name__}: {seconds:.3g} s, radius {figure(result, 'radius'):.3g}, "
            f"worst case {figure(result):.4g}, true cost {cost_of(figure(result, 'x'), fresh):.4g}"
        )
    return "; ".join(lines)


def products(size):
    return _wide(
        robust(location),
        lambda rng, n: rng.normal(25, 5, (n, size)),
        lambda x, y: np.maximum(3 * (x - y), 8 * (y - x)).sum(axis=1).mean(),
    )


def assets(size):
    loads, spreads = np.linspace(0.005, 0.03, size), np.resize([0.02, 0.03, 0.04], size)
    return _wide(
        robust(one_factor, rp.CVaR(rp.Portfolio(), 0.9)),
        lambda rng, n: rng.normal(0.002 + rng.normal(size=(n, 1)) * loads, spreads),
        lambda x, y: np.sort(-y @ x)[-len(y) // 10 :].mean(),
    )


def _with_memory(job, size):
    value, peak = job(size), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return value, peak / (1e9 if sys.platform == "darwin" else 1e6)


def measure(job, size):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_memory, job, size).result()


def main():
    show("size", "usual (s)", "ten times (s)", "ratio", "peak (GB)")
    for job, size in ((rows, 10_000), (scenarios, 900), (scenarios_5, 900), (draws, 200)):
        (small, _), (large, peak) = measure(job, size), measure(job, 10 * size)
        show(f"{job.__name__}, from {size:,}", small, large, large / small, peak)
    for job in (products, assets):
        show(f"100 {job.__name__}", *measure(job, 100))
