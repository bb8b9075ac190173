"""The weights whose mean feature is near the centre's: `|features @ (q - centre)| <= radius`.

Only `q`, `c` and `z` are shared with the other files; the rest of the letters are local. With `F`
the features less their mean under the centre, the dual of the inner problem is

    minimise    level + radius * t                          that is, objective @ z
    subject to  c <= level + w @ F, which is z @ basis      slack s, multiplier q
                |w| <= t                                    slack (t, w), multiplier n

in `z = (level, t, w)`. The weights are the multipliers of its first constraint. The residuals are

    r_costs = c + s - z @ basis
    r_z     = objective - basis @ q - (0, n)

Where `r_z` is zero, `q` sums to one and `n = (radius, -F q)`. So `n` lies in the second-order cone
exactly when `q` lies in the ball.

To reach the form in `weight_set`, put `ds = dz @ basis - dc - r_costs` into `q ds + s dq = target`,
and `dn = cone_target - inv(W)^2 d(t, w)` (see `cones`) into `basis @ dq + (0, dn) = r_z`:

    sensitivity = q / s                       cost_shift      = target / q + r_costs
    hessian     = blockdiag(0, inv(W)^2)      multiplier_side = (0, cone_target) - r_z
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.solvers.interior_point.cones import NonNegativePair, PairStep, SecondOrderPair
from robas_ppl.solvers.interior_point.weight_set import (
    InnerIterate,
    InnerStep,
    InnerSystem,
    WeightSet,
)

# One cone faces an inequality for every point. It gets this barrier weight for each of them, so
# that the path does not run up against the ball's surface early.
CONE_BARRIER_SHARE = 0.05


class FeatureBall(WeightSet):
    """The ball for `features` of shape `(rank, M)`. Its pairs are `(s, q)` and `((t, w), n)`."""

    def __init__(self, features: Array, centre: Array, radius: float) -> None:
        self.centre, self.radius = centre, radius
        centred = features - (features @ centre)[:, None]
        self.basis = np.vstack([np.ones(len(centre)), np.zeros(len(centre)), centred])
        self.objective = np.r_[1.0, radius, np.zeros(len(features))]
        self.multiplier_count = len(self.objective)

    def weights(self, inner: InnerIterate) -> Array:
        points, _ = inner.pairs
        return points.multiplier

    def w(self, inner: InnerIterate) -> Array:
        """The dual's coefficients on the features."""
        _, cone = inner.pairs
        return cone.slack[1:]

    def start(self, costs: Array) -> InnerIterate:
        count = len(costs)
        # Halfway to equal weights, since the centre may give a point none.
        weights = (self.centre + 1 / count) / 2
        level = costs.max() + 1.0
        points = NonNegativePair(level - costs, weights)
        # The cone starts on its axis, `w = 0`, at the points' barrier parameter.
        axis = self.objective[1:] / self.radius
        barrier_weight = max(1.0, CONE_BARRIER_SHARE * count)
        t = barrier_weight * points.gap() / count / self.radius
        cone = SecondOrderPair(t * axis, self.radius * axis, barrier_weight)
        return InnerIterate(np.array([level]), (points, cone))

    def adapt(self, earlier: InnerIterate) -> InnerIterate:
        """The earlier ball must be the smaller, so that `n` stays inside its cone."""
        points, cone = earlier.pairs
        cone = replace(cone, multiplier=np.r_[self.radius, cone.multiplier[1:]])
        return InnerIterate(earlier.levels, (points, cone))

    def linearise(self, inner: InnerIterate, costs: Array) -> InnerSystem:
        points, cone = cast("tuple[NonNegativePair, SecondOrderPair]", inner.pairs)
        r_costs = costs + points.slack - inner.levels[0] - cone.slack @ self.basis[1:]
        r_z = self.objective - self.basis @ points.multiplier
        r_z[1:] -= cone.multiplier
        cone_hessian = cone.scaling.inverse_square()
        hessian = np.zeros((len(r_z), len(r_z)))
        hessian[1:, 1:] = cone_hessian
        return _System(
            sensitivity=points.multiplier / points.slack,
            basis=self.basis,
            hessian=hessian,
            # `r_z` is an error in the mean feature, so it counts in radii.
            residual=max(np.abs(r_costs).max(), np.abs(r_z).max() / self.radius),
            points=points,
            cone_hessian=cone_hessian,
            r_costs=r_costs,
            r_z=r_z,
        )


@dataclass(frozen=True)
class _System(InnerSystem):
    points: NonNegativePair
    cone_hessian: Array
    r_costs: Array
    r_z: Array

    def right_side(self, targets: Sequence[Array]) -> tuple[Array, Array]:
        target, cone_target = targets
        multiplier_side = -self.r_z
        multiplier_side[1:] += cone_target
        return target / self.points.multiplier + self.r_costs, multiplier_side

    def step(self, targets: Sequence[Array], dz: Array, dq: Array) -> InnerStep:
        target, cone_target = targets
        d_cone = PairStep(dz[1:], cone_target - self.cone_hessian @ dz[1:])
        return InnerStep(dz[:1], (self.points.step_given(dq, target), d_cone))
