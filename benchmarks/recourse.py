"""TwoStage against rsome, on capacity and shipping under a Wasserstein ball."""

import cvxpy as cp
import numpy as np
from rsome import E, dro

import robas_ppl as rp

BUILDING, FREIGHT = np.array([2.0, 2.4]), np.array([[1.0, 2.0, 3.5], [3.0, 1.5, 1.0]])
PENALTY, LARGEST = 12.0, 70.0
DEMAND = np.random.default_rng(0).normal([40, 25, 30], [7, 5, 6], (12, 3))


def ship(capacity, demand):
    sent, short = cp.Variable((2, 3), nonneg=True), cp.Variable(3, nonneg=True)
    constraints = [sent.sum(axis=1) <= capacity, sent.sum(axis=0) + short >= demand]
    return cp.sum(cp.multiply(FREIGHT, sent)) + PENALTY * cp.sum(short), constraints


def ours(radius):
    """A lower bound on the optimum, because the worst case comes from a search."""
    cost = rp.TwoStage(lambda x: BUILDING @ x, ship, 2, lambda x: [x >= 0])
    ball = rp.Wasserstein(radius, support=rp.Box(0, LARGEST)) if radius else rp.Nominal()
    decision = rp.solve(cost, DEMAND, ball)["decision"]
    return float(decision["worst_case_cost"]), decision["x"].values


def theirs(radius):
    """An upper bound, because each scenario's recourse is affine in the outcome and its move."""
    model = dro.Model(len(DEMAND))
    demand, moved, ball = model.rvar(3), model.rvar(3), model.ambiguity()
    for at, row in enumerate(DEMAND):
        ball[at].suppset(demand >= 0, demand <= LARGEST, abs(demand - row) <= moved)
    ball.exptset(E(moved).sum() <= radius)
    ball.probset(model.p == 1 / len(DEMAND))
    x, sent, short = model.dvar(2), model.dvar((2, 3)), model.dvar(3)
    for recourse in (sent, short):
        recourse.adapt(demand)
        recourse.adapt(moved)
        for at in range(len(DEMAND)):
            recourse.adapt(at)
    model.minsup(E(BUILDING @ x + (FREIGHT * sent).sum() + PENALTY * short.sum()), ball)
    model.st(x >= 0, sent >= 0, short >= 0)
    model.st(sent.sum(axis=1) <= x, sent.sum(axis=0) + short >= demand)
    model.solve(display=False)
    return model.get(), x.get()


if __name__ == "__main__":
    for radius in (0.0, 1.0, 5.0):
        for name, solve in (("ours", ours), ("rsome", theirs)):
            cost, x = solve(radius)
            print(f"radius {radius}, {name}: {cost:.4f} at {x.round(2)}")
