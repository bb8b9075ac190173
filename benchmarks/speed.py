"""Time each solver beside its rivals in one run, then measure how the package scales.

Every time is the median of warm runs.
"""

import argparse
from functools import partial
from itertools import product
from unittest import mock

import jax
import numpy as np
from scipy.stats import qmc

import robas_ppl as rp
from benchmarks import baselines, scale
from benchmarks.common import NEWSVENDOR, figure, location, robust, show, timed
from robas_ppl.posteriors.npl_mmd.dirichlet import Process

RADIUS = 0.1
# The median error of a draw, in posterior deviations, at which it adds about 2% to their spread.
DRAW_ERROR = 0.15
# Simulations and steps, in order of the work that they take.
ADAM_SETTINGS = sorted(product((8, 16, 32, 64), (25, 50, 100, 200, 400, 800, 1600)), key=np.prod)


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
        problem = samples, extra, lengthscale, RADIUS
        theirs, value = timed(partial(baselines.full_rank_mmd, *problem), 3)
        faster(f"MMD, D={size}, full rank", ours, theirs, agree(figure(result), value, 1e-3))
        # The rival gets the coarsest factor that is as accurate as we promise, and no charge for
        # finding it.
        for tolerance in 10.0 ** -np.arange(1, 7, 0.5):
            rival = partial(baselines.low_rank_mmd, *problem, tolerance)
            if abs(rival() / value - 1) <= 1e-3:
                break
        theirs, low = timed(rival, 7)
        faster(f"MMD, D={size}, pivoted Cholesky", ours, theirs, agree(figure(result), low, 2e-3))


def kl():
    rng = np.random.default_rng(0)
    samples = rng.normal(25, 5, (900, 1))
    ours, result = timed(partial(rp.solve, NEWSVENDOR, samples, rp.KL(RADIUS)), 15)
    for name, baseline in (("cvxpy", baselines.exponential_cone), ("rsome", baselines.rsome_kl)):
        theirs, value = timed(partial(baseline, samples, RADIUS), 7 if name == "cvxpy" else 3)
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
        # Adam gets the least work that meets a fixed error, and no charge for finding it.
        for simulations, steps in ADAM_SETTINGS:
            compiled = baselines.adam(simulations, steps).lower(*arguments).compile()
            their_error = np.median(np.abs(np.asarray(compiled(*arguments)) - exact)) / unit
            if their_error <= DRAW_ERROR:
                break
        if max(error, their_error) > DRAW_ERROR:
            raise SystemExit(f"The errors are {error} and {their_error}, above {DRAW_ERROR}.")
        theirs, _ = timed(lambda f=compiled, a=arguments: np.asarray(f(*a)), 7)
        errors = f"errors {error:.3f} and {their_error:.2f} sd; Adam {steps} steps of {simulations}"
        faster(f"NPL-MMD, n={rows}", ours, theirs, errors)


PARTS = {part.__name__: part for part in (mmd, kl, radii, bootstrap)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PARTS, "scale"], help=f"{[*PARTS, 'scale']}")
    show("work", "ours (s)", "baseline (s)", "ratio", "answers")
    for part in parser.parse_args().parts:
        (PARTS | {"scale": scale.main})[part]()
