"""Our branch and bound against SCIP, by processor time. It needs `pyscipopt`."""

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


def race(name: str, cost: rp.ConvexCost, points: np.ndarray) -> None:
    result, ours = timed(partial(rp.solve, cost, points, rp.Nominal()))
    x = cp.Variable(cost.shape, integer=cost.integer)
    constraints = cost.constraints(x) if cost.constraints else []
    problem = cp.Problem(cp.Minimize(cp.sum(cost.fn(x, points)) / len(points)), list(constraints))
    value, theirs = timed(partial(problem.solve, solver="SCIP", scip_params={"limits/time": 20}))
    found = float(result["decision"]["worst_case_cost"])
    print(f"{name}: ours {ours:.2f} s, {found:.6g}; SCIP {theirs:.2f} s, {value:.6g}", flush=True)


def main() -> None:
    rng = np.random.default_rng(0)
    cp.Problem(cp.Minimize(cp.norm(cp.Variable(2)))).solve()  # so that neither pays to load cvxpy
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
    main()
