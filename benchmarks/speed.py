"""Time the package beside each baseline in one run, then measure how it scales."""

import argparse
import subprocess
import sys
from functools import partial
from unittest import mock

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.stats import qmc

import robas_ppl as rp
from benchmarks import baselines, scale
from benchmarks.common import NEWSVENDOR, figure, location, robust, show, timed
from robas_ppl.posteriors.npl_mmd.dirichlet import Process

RADIUS = 0.1
PROGRAM = """
import jax, numpy as np, numpyro, numpyro.distributions as dist
y = np.random.default_rng(0).normal(25, 5, 100)
def model(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)
"""
OURS = """
import robas_ppl as rp
result = rp.robust_decision(model, cost=rp.Newsvendor(3, 8)).fit(y).decide()
print(float(result["posterior"]["mu"].mean()))
"""
NUTS = """
from numpyro.infer import MCMC, NUTS
mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=1000, num_chains=4)
mcmc.run(jax.random.key(0), y)
print(mcmc.get_samples()["mu"].mean())
"""


def agree(ours, theirs, tolerance):
    difference = abs(ours / theirs - 1)
    if not difference <= tolerance:
        raise SystemExit(f"The answers disagree: {ours} against {theirs}.")
    return f"within {difference:.0e}"


def faster(work, ours, theirs, agreement):
    show(work, ours, theirs, f"{theirs / ours:.3g} times faster", agreement)


def slower(work, ours, theirs, agreement=""):
    show(work, ours, theirs, f"{ours / theirs:.2g} times as long", agreement)


def mmd():
    for size in (1, 5):
        samples = np.random.default_rng(0).normal(25, 5, (900, size))
        extra = qmc.scale(qmc.Sobol(size, seed=0).random(256)[:200], samples.min(0), samples.max(0))
        lengthscale = np.sqrt(np.median(((samples[:, None] - samples) ** 2).sum(-1)) / 2)
        ball = rp.MMD(RADIUS, lengthscale=lengthscale, support=extra)
        ours, result = timed(partial(rp.solve, NEWSVENDOR, samples, ball), 7)
        theirs, value = timed(partial(baselines.full_rank_mmd, samples, extra, lengthscale, RADIUS))
        faster(f"MMD, D={size}", ours, theirs, agree(figure(result), value, 1e-3))


def kl():
    rng = np.random.default_rng(0)
    samples = rng.normal(25, 5, (900, 1))
    ours, result = timed(partial(rp.solve, NEWSVENDOR, samples, rp.KL(RADIUS)), 15)
    for name, baseline in (("cvxpy", baselines.exponential_cone), ("rsome", baselines.rsome_kl)):
        theirs, value = timed(partial(baseline, samples, RADIUS), 7 if name == "cvxpy" else 1)
        faster(f"KL against {name}", ours, theirs, agree(figure(result), value, 1e-4))
    fit = robust(location, posterior=rp.Trace({"mu": rng.normal(25, 1, 900)})).fit(samples[:25, 0])
    ours, result = timed(partial(fit.decide, ambiguity=rp.BayesianKL(RADIUS)), 15)
    points = figure(result, "points", "scenarios")
    theirs, value = timed(partial(baselines.exponential_cone, points, RADIUS, 30), 7)
    faster("BayesianKL against cvxpy", ours, theirs, agree(figure(result), value, 1e-4))


def radii():
    fit = robust(location).fit(np.random.default_rng(0).normal(25, 5, 20))
    for kind, sweep in ((rp.MMD, np.geomspace(1e-4, 1, 12)), (rp.KL, np.geomspace(1e-3, 3, 12))):
        name = kind.__name__
        one, single = timed(partial(fit.decide, ambiguity=kind(sweep[8])), 9)
        many, result = timed(partial(fit.decide, ambiguity=kind(sweep)), 5)
        slower(
            f"{name}, 12 radii against one",
            many,
            one,
            agree(figure(result)[8], figure(single), 2e-3),
        )
        slower(
            f"{name}, Credible against one radius",
            timed(partial(fit.decide, ambiguity=kind()), 5)[0],
            one,
        )


def bootstrap():
    for rows in (20, 1000):
        rng, seen, draw = np.random.default_rng(0), [], Process.weights
        y = np.sort(np.r_[rng.normal(25, 5, rows * 4 // 5), rng.normal(75, 5, rows // 5)])
        ours, _ = timed(partial(robust(location).fit, y), 7)
        with mock.patch.object(
            Process, "weights", lambda *a, s=seen, d=draw: s.append(d(*a)) or s[-1]
        ):
            found = figure(robust(location).fit(y).to_arviz(), "mu", "posterior").ravel()
        weights, squared = np.vstack(seen), np.median((y[:, None] - y) ** 2) / 2
        grid = np.linspace(15, 80, 13001)
        exact = grid[
            (weights @ np.exp(-((y[:, None] - grid) ** 2) / (2 * (squared + 25)))).argmax(1)
        ]
        unit = (np.quantile(exact, 0.84) - np.quantile(exact, 0.16)) / 2
        error = np.median(np.abs(found - exact)) / unit
        arguments = weights, jax.random.split(jax.random.key(0), 200), y, np.sqrt(squared)
        # More simulations make Adam more accurate and slower. Stop at our error, or at 10 s.
        for simulations in (16, 32, 64, 128, 256):
            compiled = baselines.adam(simulations).lower(*arguments).compile()
            theirs, draws = timed(lambda f=compiled, a=arguments: np.asarray(f(*a)))
            their_error = np.median(np.abs(draws - exact)) / unit
            if their_error <= error or theirs > 10:
                break
        errors = f"errors {error:.2f} and {their_error:.2f} sd; Adam with {simulations} simulations"
        faster(f"NPL-MMD, n={rows}", ours, theirs, errors)


def cold_start():
    def run(ending):
        command = [sys.executable, "-c", PROGRAM + ending]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    (ours, mean), (theirs, their_mean) = (timed(partial(run, end), 2) for end in (OURS, NUTS))
    slower("a new process against NUTS", ours, theirs, agree(mean, their_mean, 0.02))


def regression(x, y):
    a, b = (numpyro.sample(name, dist.Normal(0, 100)) for name in "ab")
    numpyro.sample("y", dist.Normal(a + b * x, numpyro.sample("sd", dist.HalfNormal(10))), obs=y)


def cases():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=200), rng.normal(size=100)
    fit = robust(regression, covariates=["x"]).fit(x, rng.normal(50 + 10 * x, 5))
    (one, first), (many, every) = (
        timed(partial(fit.decide, given={"x": v}), 3) for v in (new[:1], new)
    )
    slower(
        "100 cases against one",
        many,
        one,
        agree(figure(every, "x")[0], figure(first, "x")[0], 0.01),
    )


PARTS = {part.__name__: part for part in (mmd, kl, radii, bootstrap, cold_start, cases)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PARTS, "scale"], help=f"{[*PARTS, 'scale']}")
    show("work", "ours (s)", "baseline (s)", "ratio", "answers")
    for part in parser.parse_args().parts:
        (PARTS | {"scale": scale.main})[part]()
