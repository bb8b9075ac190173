"""How often the Wasserstein bound holds, by radius and sample size; and a race with skfolio."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import robas_ppl as rp
from benchmarks.common import figure, show, timed

# Gauss-Hermite quadrature for two standard normals.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
_WEIGHTS = np.outer(_WEIGHTS, _WEIGHTS) / (2 * np.pi)
SIGNAL = 2.0


def true_loss(x, truth):
    """The expected logistic loss, which depends on the features through two directions only."""
    along = x @ truth / SIGNAL
    across = np.sqrt(max(x @ x - along**2, 0))
    score, chance = along * _NODES[:, None] + across * _NODES, expit(SIGNAL * _NODES)[:, None]
    return np.sum(_WEIGHTS * (np.logaddexp(0, score) - chance * score))


def margins(rows, size, radii, seed):
    """For one random problem, the robust training loss less the true loss, at each radius."""
    rng = np.random.default_rng([rows, size, seed])
    truth, features = rng.normal(size=size), rng.normal(size=(rows, size))
    truth *= SIGNAL / np.linalg.norm(truth)
    data = np.c_[features, rng.random(rows) < expit(features @ truth)]
    result = rp.solve(rp.Logistic(), data, rp.Wasserstein(radii, norm=1, flip_cost=np.inf))
    return figure(result) - [true_loss(x, truth) for x in figure(result, "x")]


def bound(options):
    radii = np.array([0.003, 0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3])
    holds = np.mean([margins(100, 5, radii, seed) >= 0 for seed in range(options.problems)], axis=0)
    show("radius", *radii)
    show("the bound holds", *holds)
    fig, ax = plt.subplots(figsize=(5, 3.2), layout="constrained")
    ax.semilogx(radii, holds, "o-")
    ax.set(xlabel="radius", ylabel="share of problems where the bound holds", ylim=(0, 1.03))
    fig.savefig(options.out / "wasserstein_bound.png", dpi=100)


def rate(options):
    """Each problem's margin is interpolated to the radius at which it reaches zero."""
    sizes = np.array([100, 200, 400, 800])
    show("features", *(f"n={rows}" for rows in sizes), "exponent of n")
    for size in (5, 50):
        needed = []
        for rows in sizes:
            radii = np.array([0.1, 0.35, 0.6, 0.9, 1.3, 2, 3]) * size**0.7 / rows**0.5 / 2
            found = [margins(rows, size, radii, seed) for seed in range(options.problems // 5)]
            # A radius so wide that x = 0 has a margin of zero, up to the solver's accuracy.
            rising = np.maximum.accumulate(found, axis=1) + 1e-6
            crossings = [np.interp(0, m, radii, right=np.inf) for m in rising]
            needed.append(np.quantile(crossings, 0.9, method="higher"))
        show(size, *needed, np.polyfit(np.log(sizes), np.log(needed), 1)[0])


def skfolio(options):
    """Theirs is mean + CVaR, twice ours, on returns above -1."""
    from skfolio.optimization import DistributionallyRobustCVaR

    rng = np.random.default_rng(0)
    returns = rng.normal(0.001, np.linspace(0.01, 0.03, 20), (2000, 20))
    returns += rng.normal(0, 0.01, (2000, 1))
    cost, ball = (
        rp.CVaR(rp.Portfolio(), 0.95, 0.5),
        rp.Wasserstein(1e-3, support=rp.Box(-1, np.inf)),
    )
    ours, result = timed(lambda: rp.solve(cost, returns, ball), 5)
    peer = DistributionallyRobustCVaR(wasserstein_ball_radius=1e-3)
    theirs, peer = timed(lambda: peer.fit(returns), 2)
    show("ours (s)", "skfolio (s)", "ratio", "our objective", "theirs, halved")
    objectives = figure(result), peer.problem_values_["objective"] / 2
    show(ours, theirs, f"{theirs / ours:.0f}", *(f"{value:.8f}" for value in objectives))


PARTS = {part.__name__: part for part in (bound, rate, skfolio)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"{list(PARTS)}")
    parser.add_argument("--problems", type=int, default=500)
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        PARTS[name](options)
