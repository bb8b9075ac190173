"""The weights within a Kullback-Leibler divergence of the centre, in each of several blocks.

Only `q`, `c` and `z` are shared with the other files; the rest of the letters are local.

The points fall into equal, consecutive blocks, one for `KL` and one per draw for `BayesianKL`.
Each block keeps its mass. With `p` the centre and sums taken over one block, the inner problem is

    maximise    q @ c
    subject to  q >= 0                                             multiplier s
                sum q == mass                                      multiplier level
                sum q (log(q / p) - 1) + mass <= radius * mass     slack b, multiplier T

The `- 1` and `+ mass` cancel where the mass is right. They make the gradient `log(q / p)` alone.
`T` is the *temperature*, and `b` the unspent *budget*. In `z = (levels, temperatures)`, `basis` has
two rows for each block: its indicator, and that times `log(q / p)`. The residuals are

    r_costs  = c + s - level - T log(q / p)
    r_mass   = mass - sum q
    r_budget = radius * mass - (sum q (log(q / p) - 1) + mass) - b

Linearising that logarithm is far steadier than linearising the exponential of the textbook dual.

To reach the form in `weight_set`, put `ds = (target - s dq) / q` into the linearised `r_costs`, and
`db = (budget_target - b dT) / T` into the linearised `r_budget`:

    sensitivity = q / (s + T)         cost_shift      = target / q + r_costs
    hessian     = diag(0, b / T)      multiplier_side = (-r_mass, budget_target / T - r_budget)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.solvers.interior_point.cones import NonNegativePair, PairStep
from robas_ppl.solvers.interior_point.weight_set import (
    InnerIterate,
    InnerStep,
    InnerSystem,
    WeightSet,
)

# The first weights mix the centre with equal weights, which lifts the tiniest off zero. The share
# of equal weights is this much per unit of radius, to stay near the ball, and has a cap.
_MIXING_PER_RADIUS, _MOST_MIXING = 0.1, 0.5
# The budgets face an inequality for every point. Together they get this barrier weight for each of
# them, so that the path does not run up against the ball's surface early.
_BUDGET_BARRIER_SHARE = 0.1


class EntropyBall(WeightSet):
    """The ball for a `centre` with one row per block. Its pairs are `(s, q)` and `(b, T)`.

    The two halves of a pair are interchangeable. `q` takes the multiplier's place, as in every set.
    """

    def __init__(self, centre: Array, radius: float) -> None:
        blocks, block_size = centre.shape
        self.centre, self.radius, self.mass = centre.ravel(), radius, centre.sum(axis=1)
        self.indicators = np.repeat(np.eye(blocks), block_size, axis=1)
        self.multiplier_count = 2 * blocks
        mixing = min(_MOST_MIXING, _MIXING_PER_RADIUS * radius)
        self.first_weights = (1 - mixing) * self.centre + mixing / centre.size
        self.barrier_weights = self.first_weights * centre.size

    def weights(self, inner: InnerIterate) -> Array:
        points, _ = inner.pairs
        return points.multiplier

    def start(self, costs: Array) -> InnerIterate:
        level, mass = costs.max() + 1.0, self.mass
        points = NonNegativePair(level - costs, self.first_weights, self.barrier_weights)
        # In a small ball the temperature is about the costs' spread over the root of the radius.
        temperatures = np.full(len(mass), 1 / np.sqrt(self.radius))
        barrier_weights = _BUDGET_BARRIER_SHARE * len(costs) * mass
        budget = NonNegativePair(self.radius * mass, temperatures, barrier_weights)
        return InnerIterate(np.full(len(mass), level), (points, budget))

    def linearise(self, inner: InnerIterate, costs: Array) -> InnerSystem:
        points, budget = cast("tuple[NonNegativePair, NonNegativePair]", inner.pairs)
        indicators, mass, weights = self.indicators, self.mass, points.multiplier
        log_ratio = np.log(weights / self.centre)
        level, temperature = inner.levels @ indicators, budget.multiplier @ indicators
        r_costs = costs + points.slack - level - temperature * log_ratio
        r_mass = mass - indicators @ weights
        divergence = indicators @ (weights * (log_ratio - 1)) + mass
        r_budget = self.radius * mass - divergence - budget.slack
        # Each residual counts by its effect on the worst case, so tiny weights count little.
        effect = weights @ np.abs(r_costs) + budget.multiplier @ np.abs(r_budget)
        curvature = np.concatenate([np.zeros(len(mass)), budget.slack / budget.multiplier])
        return _System(
            sensitivity=weights / (points.slack + temperature),
            basis=np.vstack([indicators, indicators * log_ratio]),
            hessian=np.diag(curvature),
            residual=effect + np.abs(r_mass).sum(),
            points=points,
            budget=budget,
            r_costs=r_costs,
            r_mass=r_mass,
            r_budget=r_budget,
        )


@dataclass(frozen=True)
class _System(InnerSystem):
    points: NonNegativePair
    budget: NonNegativePair
    r_costs: Array
    r_mass: Array
    r_budget: Array

    def right_side(self, targets: Sequence[Array]) -> tuple[Array, Array]:
        target, budget_target = targets
        budget_side = budget_target / self.budget.multiplier - self.r_budget
        cost_shift = target / self.points.multiplier + self.r_costs
        return cost_shift, np.concatenate([-self.r_mass, budget_side])

    def step(self, targets: Sequence[Array], dz: Array, dq: Array) -> InnerStep:
        target, budget_target = targets
        blocks, budget, temperatures = len(self.r_mass), self.budget.slack, self.budget.multiplier
        d_levels, d_temperatures = dz[:blocks], dz[blocks:]
        d_budget = budget_target / temperatures - budget / temperatures * d_temperatures
        steps = self.points.step_given(dq, target), PairStep(d_budget, d_temperatures)
        return InnerStep(d_levels, steps)
