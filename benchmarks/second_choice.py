"""Small models whose posterior is far from a Gaussian: the default against NumPyro's own NUTS.

    python -m benchmarks.second_choice [MODEL ...]

Each model is fitted to several samples of its own. In every other sample some rows are errors, and
NUTS gets only the others. The ways to the posterior are the default's; and with Laplace's weights
refused, short chains from the mode, or importance sampling from NPL-MMD. Each has its own process.
"""

import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import sample

import robas_ppl as rp
from benchmarks.common import NEWSVENDOR, covariance, show, timed
from robas_ppl.posteriors.laplace import posterior as laplace
from robas_ppl.posteriors.laplace import trimmed

WAYS = ("default", "chains", "importance")
SERVICE_LEVEL, SIMULATIONS = 0.95, 20_000
SAMPLES = 6
ERRORS, ERROR_SIZE = 2, 30


def slow_mover(y):
    mean, shape = sample("mean", dist.LogNormal(0, 3)), sample("shape", dist.HalfCauchy(5))
    sample("y", dist.NegativeBinomial2(mean, shape), obs=y)


def zero_inflated(y):
    gate, mean = sample("gate", dist.Beta(1, 1)), sample("mean", dist.HalfNormal(10))
    shape = sample("shape", dist.Exponential(0.1))
    sample("y", dist.ZeroInflatedNegativeBinomial2(mean, shape, gate=gate), obs=y)


def two_modes(y):
    low, gap = sample("low", dist.Normal(20, 20)), sample("gap", dist.HalfNormal(30))
    spread = sample("spread", dist.HalfNormal(10).expand([2]).to_event())
    share = dist.Categorical(sample("share", dist.Dirichlet(jnp.ones(2))))
    parts = dist.Normal(jnp.array([low, low + gap]), spread)
    sample("y", dist.MixtureSameFamily(share, parts), obs=y)


def saturating(x, y):
    top, half = sample("top", dist.HalfNormal(200)), sample("half", dist.HalfNormal(20))
    power, sd = sample("power", dist.Gamma(3, 2)), sample("sd", dist.HalfNormal(10))
    sample("y", dist.Normal(top / (1 + (half / x) ** power), sd), obs=y)


def many_slopes(x, y):
    slopes = sample("slopes", dist.Normal(0, 1).expand([x.shape[1]]).to_event())
    mean = jnp.exp(sample("base", dist.Normal(0, 3)) + x @ slopes)
    sample("y", dist.NegativeBinomial2(mean, sample("shape", dist.HalfCauchy(5))), obs=y)


def saturating_rows(rng):
    x = rng.uniform(0.5, 10, 40)
    return x, rng.normal(100 * x / (x + 8), 4)


def many_slopes_rows(rng):
    x = rng.random((120, 24)) < 0.08
    return x * 1.0, rng.poisson(rng.gamma(3, 0.5, 120) * np.exp(x @ rng.normal(0, 0.7, 24)))


def two_modes_rows(rng):
    return (rng.normal(np.where(rng.random(60) < 0.3, 30, 18), 4),)


def returns(columns, rng):
    return (rng.normal(rng.normal(size=(40, 1)) * np.linspace(1, 3, columns), 1) / 100,)


MODELS = {
    "slow_mover": (slow_mover, lambda rng: (rng.negative_binomial(2, 0.85, 30),)),
    "zero_inflated": (zero_inflated, lambda rng: (rng.poisson(2, 40) * (rng.random(40) < 0.5),)),
    "two_modes": (two_modes, two_modes_rows),
    "saturating": (saturating, saturating_rows),
    "many_slopes": (many_slopes, many_slopes_rows),
    "six_assets": (covariance, partial(returns, 6)),
}


def samples(name):
    """The arguments of each, and how many of its first rows are errors."""
    for seed in range(SAMPLES):
        *x, y = MODELS[name][1](np.random.default_rng(seed))
        errors = ERRORS * (seed % 2)
        y[:errors] = ERROR_SIZE * y.max()
        yield (*x, y), errors


def by_nuts(name):
    kernel = numpyro.infer.NUTS(MODELS[name][0], target_accept_prob=0.95)
    nuts = numpyro.infer.MCMC(
        kernel, num_warmup=1000, num_samples=4000, progress_bar=False, jit_model_args=True
    )
    for arguments, errors in samples(name):
        nuts.run(jax.random.key(0), *(each[errors:] for each in arguments))
        yield nuts.get_samples()


def by_our_way(name, way):
    if way != "default":
        laplace.Weighted.passes = False
    if way == "importance":
        trimmed._can_sample = lambda *_: False
    model = rp.robust_decision(MODELS[name][0], cost=NEWSVENDOR, outliers="errors", progress=False)
    fits = [timed(partial(model.fit, *arguments)) for arguments, _ in samples(name)]
    posteriors = [fit.to_arviz()["posterior"] for _, fit in fits]
    draws = [{n: np.concatenate(v.values) for n, v in p.data_vars.items()} for p in posteriors]
    return [seconds for seconds, _ in fits], [p.attrs["method"] for p in posteriors], draws


def distance(ours, theirs):
    """The largest difference of a parameter's deciles, in NUTS's interdecile ranges."""
    worst = 0.0
    for name in theirs:
        own, other = (np.quantile(each[name], [0.1, 0.5, 0.9], axis=0) for each in (ours, theirs))
        width = other[2] - other[0]
        worst = max(worst, (np.abs(own - other) / np.where(width > 0, width, np.inf)).max())
    return worst


def regret(model, arguments, ours, theirs):
    """In percent, of our order for the last row, if NUTS's predictive is the truth."""

    def outcomes(draws):
        tiled = {n: np.resize(v, (SIMULATIONS, *v.shape[1:])) for n, v in draws.items()}
        simulate = numpyro.infer.Predictive(numpyro.handlers.uncondition(model), tiled)
        made = simulate(jax.random.key(0), *(each[-1:] for each in arguments))["y"]
        return np.asarray(made).reshape(SIMULATIONS, -1)[:, 0]

    own, truth = outcomes(ours), outcomes(theirs)
    short = truth[:, None] - [np.quantile(each, SERVICE_LEVEL) for each in (own, truth)]
    cost, least = np.maximum(SERVICE_LEVEL * short, (SERVICE_LEVEL - 1) * short).mean(axis=0)
    return float(100 * (cost / least - 1))


def main():
    show("model", "way", "first fit (s)", "later (s)", "distance", "largest", "regret", "largest")
    for name in sys.argv[1:] or MODELS:
        references, data = list(by_nuts(name)), [arguments for arguments, _ in samples(name)]
        for way in WAYS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, methods, draws = pool.submit(by_our_way, name, way).result()
            apart = list(map(distance, draws, references))
            lost = list(map(partial(regret, MODELS[name][0]), data, draws, references))
            figures = np.median(apart), max(apart), np.mean(lost), max(lost)
            show(name, way, seconds[0], np.mean(seconds[1:]), *figures, dict(Counter(methods)))


if __name__ == "__main__":
    main()
