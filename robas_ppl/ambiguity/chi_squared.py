"""The ball of Pearson's chi-squared divergence.

The worst weights are proportional to `p * max(costs - threshold, 0)`. If the scenarios above the
threshold have mass `m`, and their costs have mean `mu` and variance `v`, the weights there are

    p / m * (1 + s * (costs - mu)),    with  1 + radius = (1 + s^2 v) / m,

and the worst case is `mu + s v`. With `m = 1`, that is `mu + sqrt(radius * v)`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.reweighting import Reweighting
from robas_ppl.core.data import Array
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import conic, scalar
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase


@dataclass(frozen=True)
class ChiSquared(Ball):
    """Every reweighting `P` of the scenarios `Q` with `E_Q (dP/dQ - 1)^2` at most `radius`.

    Until a weight reaches zero, the worst case is `mean + sqrt(radius * variance)` of the cost.
    """

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _Pearson(scenarios.merged(), loss)


class _Pearson(Reweighting):
    # A small divergence is twice the KL divergence.
    guess = 2 * Reweighting.guess

    def __init__(self, scenarios: Scenarios, loss: Loss) -> None:
        super().__init__(scenarios, loss)
        # At this radius all the mass can go to any one scenario.
        self.largest = max(float(1 / scenarios.weights.min()) - 1, 1.0)

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        points = self.scenarios.points
        costs = self.loss.values(x, points)
        weights, multiplier = _worst_weights(costs, self.scenarios.weights, radius)
        value = float(weights @ costs)
        return WorstCase(points, weights, value, value, multiplier)

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        points, centre = self.scenarios.points, self.scenarios.weights
        worst_case = partial(self.worst_case, radius=radius)
        if found := scalar.minimise(self.loss, worst_case, points, self._last):
            self._last = found.x
            return found
        import cvxpy as cp

        # The dual: the least `mean + sqrt(radius * variance)` of anything above the costs. The
        # form with a threshold is shorter, but its threshold runs away as the radius shrinks.
        problem = conic.Problem(self.loss, points, self.near())
        above, mean = cp.Variable(len(points)), cp.Variable()
        deviation = cp.norm(cp.multiply(np.sqrt(centre), above - mean))
        x, bound = problem.minimise(
            centre @ above + np.sqrt(radius) * deviation, [problem.cost(points) <= above]
        )
        return Solution(x, worst_case(x), bound)


def _worst_weights(costs: Array, centre: Array, radius: float) -> tuple[Array, float]:
    """The worst weights, and the derivative of their expected cost in the radius."""
    highest = np.where(costs == costs.max(), centre, 0.0)
    if np.ptp(costs) == 0 or highest.sum() * (1 + radius) >= 1:
        return highest / highest.sum(), 0.0
    order = np.argsort(-costs)
    shares, scaled = centre[order], (costs[order] - costs.max()) / np.ptp(costs)
    # Entry k describes the k + 1 costliest scenarios.
    mass = np.cumsum(shares)
    mean = np.cumsum(shares * scaled) / mass
    variance = np.cumsum(shares * scaled**2) / mass - mean**2
    spare = mass * radius - (mass[-1] - mass)  # s^2 v
    # The answer keeps as many as it can before the cheapest one's weight turns negative.
    last = np.flatnonzero(spare * (mean - scaled) ** 2 <= variance)[-1]
    if spare[last] <= 0 or variance[last] <= 0:
        slope, multiplier = 0.0, 0.0
    else:
        slope = np.sqrt(spare[last] / variance[last])
        multiplier = float(np.ptp(costs) * mass[last] / (2 * slope))
    kept, weights = slice(last + 1), np.zeros(len(costs))
    weights[order[kept]] = shares[kept] * np.maximum(1 + slope * (scaled[kept] - mean[last]), 0)
    return weights / weights.sum(), multiplier
