"""The ball of Pearson's chi-squared divergence.

The worst weights are proportional to `p * max(costs - threshold, 0)`. If the scenarios above the
threshold have mass `m`, and their costs have mean `mu` and variance `v`, the weights there are

    p / m * (1 + s * (costs - mu)),    with  1 + radius = (1 + s^2 v) / m,

and the worst case is `mu + s v`. With `m = 1`, that is `mu + sqrt(radius * v)`.
"""

from dataclasses import dataclass

import numpy as np

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.reweighting import Reweighting
from robas_ppl.core.data import Array
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import conic
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase


@dataclass(frozen=True)
class ChiSquared(Ball):
    """Every reweighting `P` of the scenarios `Q` with `E_Q (dP/dQ - 1)^2` at most `radius`.

    Until a weight reaches zero, the worst case is `mean + sqrt(radius * variance)` of the cost.
    """

    _moves_outcomes = False

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _Pearson(scenarios.merged(), loss)


class _Pearson(Reweighting):
    # A small divergence is twice the KL divergence.
    guess = 2 * Reweighting.guess

    def __init__(self, scenarios: Scenarios, loss: Loss) -> None:
        super().__init__(scenarios, loss)
        # At this radius all the mass can go to any one scenario.
        self.largest = max(float(1 / scenarios.weights.min()) - 1, 1.0)

    @staticmethod
    def worst_weights(costs: Array, centres: Array, radii: Array) -> Array:
        return _worst_weights(costs, centres, radii)[0]

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        points = self.scenarios.points
        costs = self.loss.values(x, points)
        centre = self.scenarios.weights
        (weights,), (multiplier,) = _worst_weights(costs[None], centre[None], np.array([radius]))
        value = float(weights @ costs)
        return WorstCase(points, weights, value, value, float(multiplier))

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        if found := self._on_a_line(radius):
            return found
        points, centre = self.scenarios.points, self.scenarios.weights
        import cvxpy as cp

        # The dual: the least `mean + sqrt(radius * variance)` of anything above the costs. The
        # form with a threshold is shorter, but its threshold runs away as the radius shrinks.
        problem = conic.Problem(self.loss, points, self.near())
        above, mean = cp.Variable(len(points)), cp.Variable()
        deviation = cp.norm(cp.multiply(np.sqrt(centre), above - mean))
        x, bound = problem.minimise(
            centre @ above + np.sqrt(radius) * deviation, [problem.cost(points) <= above]
        )
        return Solution(x, self.worst_case(x, radius), bound)


def _worst_weights(costs: Array, centres: Array, radii: Array) -> tuple[Array, Array]:
    """For each row, the worst weights, and the derivative of their expected cost in the radius."""
    highest, unit = costs.max(axis=1, keepdims=True), np.ptp(costs, axis=1, keepdims=True)
    # All the mass on the highest costs, which is the answer unless it lies beyond the radius.
    weights, multipliers = np.where(costs == highest, centres, 0.0), np.zeros(len(costs))
    rows = np.flatnonzero((unit[:, 0] > 0) & (weights.sum(axis=1) * (1 + radii) < 1))
    order = np.argsort(-costs[rows], axis=1, kind="stable")
    shares = np.take_along_axis(centres[rows], order, axis=1)
    scaled = (np.take_along_axis(costs[rows], order, axis=1) - highest[rows]) / unit[rows]
    # Entry k describes the k + 1 costliest scenarios.
    mass = np.cumsum(shares, axis=1)
    mean = np.cumsum(shares * scaled, axis=1) / mass
    variance = np.cumsum(shares * scaled**2, axis=1) / mass - mean**2
    spare = mass * radii[rows, None] - (mass[:, -1:] - mass)  # s^2 v
    # The answer keeps as many as it can before the cheapest one's weight turns negative.
    places = np.arange(costs.shape[1])
    last = (places * (spare * (mean - scaled) ** 2 <= variance)).max(axis=1, keepdims=True)
    mass, mean, variance, spare = (
        np.take_along_axis(each, last, axis=1) for each in (mass, mean, variance, spare)
    )
    tilts = (spare > 0) & (variance > 0)
    slope = np.sqrt(np.divide(spare, variance, np.zeros_like(spare), where=tilts))
    multipliers[rows] = np.divide(unit[rows] * mass, 2 * slope, 0 * slope, where=tilts)[:, 0]
    kept = shares * (places <= last)
    weights[rows[:, None], order] = kept * np.maximum(1 + slope * (scaled - mean), 0)
    return weights / weights.sum(axis=1, keepdims=True), multipliers
