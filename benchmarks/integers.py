"""Integer decisions, by processor time: `python -m benchmarks.integers budget|scip`.

`budget` times whole orders under a budget against continuous ones. `scip` times our branch and
bound against SCIP on the same problems, and needs `pyscipopt`.
"""

import sys
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import cvxpy as cp
import numpy as np

import robas_ppl as rp


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = process_time()
    return work(), process_time() - start


def orders(columns: int, ambiguity: rp.KL) -> None:
    rng = np.random.default_rng(0)
    means, prices = rng.uniform(3, 40, columns), rng.uniform(1, 5, columns)
    demand = rng.poisson(
        means * rng.gamma(8, 1 / 8, (900, columns)) * rng.gamma(30, 1 / 30, (900, 1))
    )
    for integer in (False, True):
        cost = rp.Newsvendor(1, 4, integer, lambda x: [prices @ x <= 0.9 * prices @ means])
        result, seconds = timed(partial(rp.solve, cost, demand, ambiguity))
        gap = float(result["decision"]["gap"] / result["decision"]["worst_case_cost"])
        print(f"{columns} {ambiguity} {integer=}: {seconds:.2f} s, gap {gap:.1e}", flush=True)


def budget() -> None:
    for ambiguity in (rp.KL(0.05), rp.KL()):
        for columns in (32, 224):
            orders(columns, ambiguity)


def race(name: str, cost: rp.ConvexCost, points: np.ndarray) -> None:
    result, ours = timed(partial(rp.solve, cost, points, rp.Nominal()))
    x = cp.Variable(cost.shape, integer=cost.integer)
    constraints = cost.constraints(x) if cost.constraints else []
    problem = cp.Problem(cp.Minimize(cp.sum(cost.fn(x, points)) / len(points)), list(constraints))
    value, theirs = timed(partial(problem.solve, solver="SCIP", scip_params={"limits/time": 20}))
    found = float(result["decision"]["worst_case_cost"])
    print(f"{name}: ours {ours:.2f} s, {found:.6g}; SCIP {theirs:.2f} s, {value:.6g}", flush=True)


def scip() -> None:
    rng = np.random.default_rng(0)
    size = 8
    mixing = np.eye(size) + 0.3 * rng.normal(size=(size, size))
    points = rng.normal(rng.uniform(2, 9, size), 1, (30, size))

    def errors(x: cp.Expression, xi: np.ndarray) -> cp.Expression:
        return np.ones((len(xi), 1)) @ cp.reshape(mixing @ x, (1, size), order="C") - xi

    for name, fn in (
        ("quadratic", lambda x, xi: cp.sum(cp.square(errors(x, xi)), axis=1)),
        ("norm", lambda x, xi: cp.norm(errors(x, xi), axis=1)),
    ):
        race(name, rp.ConvexCost(fn, size, integer=True), points)

    def four_assets(x: cp.Expression) -> list[cp.Constraint]:
        held = cp.Variable(12, boolean=True)
        return [x >= 0, x <= held, cp.sum(x) == 1, cp.sum(held) <= 4, cp.norm(x) <= 0.55]

    shortfall = rp.ConvexCost(lambda x, xi: cp.pos(-xi @ x), 12, four_assets)
    race("4 of 12 assets", shortfall, rng.normal(0.3, 1, (100, 12)))


if __name__ == "__main__":
    {"budget": budget, "scip": scip}[sys.argv[1]]()
