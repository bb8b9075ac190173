"""Many small problems at once: a decision of one number, against a ball of features.

Each is the dual in `feature_ball`, with a cost that is a maximum of affine pieces:

    minimise    level + radius * t                                     in z = (x, level, t, w)
    subject to  slopes * x + intercepts <= level + w @ features        slack s, multiplier q
                |w| <= t                                               slack (t, w), multiplier n

One such problem spends its time in Python and not in arithmetic, so all take the steps of
`central_path` together. Write `A` for the rows of the first constraint, so that
`s = A z - intercepts`. The start is strictly feasible and stays so. Putting
`dq = target / s - (q / s) A dz` and `dn = cone_target - inv(W)^2 d(t, w)` into
`A' (q + dq) + (0, 0, n + dn) = objective` leaves

    (A' diag(q / s) A + blockdiag(0, 0, inv(W)^2)) dz = A' (target / s) + (0, 0, cone_target) - r

where `r` is what that equation now misses. Arrays begin with the problem's axis, except in the
cone, where that is last.
"""

from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.solvers.interior_point.central_path import (
    CENTRING_POWER,
    FRACTION_TO_BOUNDARY,
    LEAST_GAP_SHARE,
)
from robas_ppl.solvers.interior_point.cones import PairStep, SecondOrderPair
from robas_ppl.solvers.interior_point.feature_ball import CONE_BARRIER_SHARE

# Twice what a solve takes. A problem that is still open then is left to the general method.
_MOST_ITERATIONS = 40
# Added to the Newton system's diagonal, relatively, so that no problem's is singular.
_RIDGE = 1e-14


class Problems(NamedTuple):
    """`slopes` and `intercepts` are `(problem, piece, point)`, in units that make them about one.
    `features` are `(problem, rank, point)`, less their mean under the centre."""

    slopes: Array
    intercepts: Array
    features: Array
    radii: Array


class Saddles(NamedTuple):
    """For each problem. One that was not solved has NaN."""

    x: Array
    weights: Array
    w: Array


class _Iterate(NamedTuple):
    z: Array
    q: Array
    n: Array


class _Rows(NamedTuple):
    """`A`. Its column for `x` is `(problem, piece, point)`. The others, `(problem, column, point)`,
    are the same for every piece, so each product passes over them once."""

    of_x: Array
    shared: Array

    def times(self, z: Array) -> Array:
        return (z[:, :1, None] * self.of_x + z[:, None, 1:] @ self.shared).reshape(len(z), -1)

    def transposed_times(self, v: Array) -> Array:
        v = v.reshape(self.of_x.shape)
        shared = (self.shared @ v.sum(axis=1)[..., None])[..., 0]
        return np.column_stack([(self.of_x * v).sum(axis=(1, 2)), shared])

    def gram(self, weights: Array) -> Array:
        """`A' diag(weights) A`."""
        weights, size = weights.reshape(self.of_x.shape), 1 + self.shared.shape[1]
        made = np.empty((len(weights), size, size))
        made[:, 0] = made[:, :, 0] = self.transposed_times(self.of_x * weights)
        scaled = self.shared * np.sqrt(weights.sum(axis=1, keepdims=True))
        made[:, 1:, 1:] = scaled @ scaled.swapaxes(1, 2)
        return made


def minimise(problems: Problems, tolerance: float) -> Saddles:
    slopes, intercepts, features, radii = problems
    count, _, points = slopes.shape
    by_point = np.concatenate([np.ones((count, 1, points)), 0 * features[:, :1], features], axis=1)
    rows = _Rows(-slopes, by_point)
    limits, objective = intercepts.reshape(count, -1), np.zeros((count, 1 + by_point.shape[1]))
    objective[:, 1], objective[:, 2] = 1, radii
    cone_weight = max(1.0, CONE_BARRIER_SHARE * limits.shape[1])

    # As in `FeatureBall.start`: equal weights, and the cone on its axis at their barrier parameter.
    z, q = np.zeros(objective.shape), np.full(limits.shape, 1 / limits.shape[1])
    z[:, 1] = limits.max(axis=1) + 1
    z[:, 2] = cone_weight * (q * (z[:, 1:2] - limits)).mean(axis=1) / radii
    iterate, unsolved = _Iterate(z, q, objective[:, 2:].copy()), np.arange(count)
    best_z, best_q = np.full(z.shape, np.nan), np.full(q.shape, np.nan)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ITERATIONS):
            error, following = _step(rows, limits, objective, iterate, cone_weight, tolerance)
            done = error < tolerance
            best_z[unsolved[done]], best_q[unsolved[done]] = iterate.z[done], iterate.q[done]
            iterate, going = following, ~done & np.isfinite(following.z).all(axis=1)
            if not going.any():
                break
            if not going.all():
                rows = _Rows(*(part[going] for part in rows))
                limits, objective = limits[going], objective[going]
                iterate, unsolved = _Iterate(*(part[going] for part in iterate)), unsolved[going]
    return Saddles(best_z[:, 0], best_q.reshape(slopes.shape).sum(axis=1), best_z[:, 3:])


def _step(
    rows: _Rows, limits: Array, objective: Array, at: _Iterate, cone_weight: float, tolerance: float
) -> tuple[Array, _Iterate]:
    """The larger of the gap and the residual, which counts in radii; and the next iterate."""
    z, q, n = at
    s, cone = rows.times(z) - limits, SecondOrderPair(z[:, 2:].T, n.T, cone_weight)
    residual = objective - rows.transposed_times(q)
    residual[:, 2:] -= n
    gap = (s * q).sum(axis=1) + (z[:, 2:] * n).sum(axis=1)

    cone_hessian = cone.scaling.inverse_square()
    system = rows.gram(q / s)
    system[:, 2:, 2:] += cone_hessian
    system = np.where(np.isfinite(system), system, 1.0) * (1 + _RIDGE * np.eye(z.shape[1]))

    def solve(target: Array, cone_target: Array) -> tuple[_Iterate, Array, Array]:
        """The step, that of `s`, and one over the length at which it leaves the cones."""
        right = rows.transposed_times(target / s) - residual
        right[:, 2:] += cone_target.T
        dz = np.linalg.solve(system, right[..., None])[..., 0]
        ds = rows.times(dz)
        dq, dn = (target - q * ds) / s, cone_target.T - (cone_hessian @ dz[:, 2:, None])[..., 0]
        of_points = -np.minimum(ds / s, dq / q).min(axis=1)
        inverse = np.maximum(of_points, cone.inverse_length(PairStep(dz[:, 2:].T, dn.T)))
        return _Iterate(dz, dq, dn), ds, inverse

    (dz, dq, dn), ds, inverse = solve(-s * q, cone.predictor_target())
    length = 1 / np.maximum(inverse, 1)
    second_order = (ds * dq).sum(axis=1) + (dz[:, 2:] * dn).sum(axis=1)
    share_left = np.maximum(1 - length + length**2 * second_order / gap, 0)
    barrier = np.maximum(share_left**CENTRING_POWER * gap, LEAST_GAP_SHARE * tolerance)
    barrier /= s.shape[1] + cone_weight
    cone_target = cone.predictor_target() + cone.correction(barrier, PairStep(dz[:, 2:].T, dn.T))
    step, _, inverse = solve(barrier[:, None] - s * q - ds * dq, cone_target)
    length = 1 / np.maximum(inverse / FRACTION_TO_BOUNDARY, 1)[:, None]
    error = np.maximum(gap, np.abs(residual).max(axis=1) / objective[:, 2])
    return error, _Iterate(*(part + length * move for part, move in zip(at, step, strict=True)))
