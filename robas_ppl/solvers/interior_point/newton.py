"""A Newton step on the KKT conditions, reduced to one dense system.

The letters are those of `problem` and `weight_set`. Each stage removes unknowns through equations
that are diagonal in them. The stages' numbers appear in the code, and its names on the right.

1. The pieces. Feasibility gives `ds = du - a @ dx + r_pieces`. Put into `l ds + s dl = target`:

       dl = dl0 - D (du - a @ dx)       D   = l / s                      piece_scaling
                                        dl0 = target / s - D r_pieces    piece_offset

2. The epigraph. Stationarity in `u` asks for `sum_k dl = dq + r_epigraph`. So:

       du = A @ dx + V (e - dq)         V = 1 / sum_k D                  inverse_scaling
                                        A = V sum_k D a                  mean_slopes
                                        e = sum_k dl0 - r_epigraph       surplus

3. The weights. Put `dc = sum_g du` into the set's `dq = P (dc - dz @ basis + cost_shift)`, where
   `P` is its sensitivity, and collect `dq`:

       dq = dq0 + C (dx, dz) @ J        C   = P / (1 + P sum_g V)        weight_scaling
                                        J   = A stacked on -basis        jacobian
                                        dq0 = C (sum_g V e + cost_shift) weight_offset

4. The inequalities, as in stage 1. `dt = r_inequalities - G dx`, and:

       dn = dn0 + (n / t) G dx          dn0 = (target - n r_inequalities) / t    inequality_offset

5. The equalities. `E dx = -r_equalities` would make the system indefinite. It is relaxed by
   `dy / rho`, for a large `rho`, as in the method of multipliers:

       dy = rho (E dx + r_equalities)

6. What is left is stationarity in `x`, `sum_km a dl + G' dn + E' dy = -r_x`, and the set's
   equation for `dz`. By stages 1 and 2,

       sum_km a dl = S dx + sum_m A dq + sum_km a dl0 - sum_m A e

   where `S = sum_km D outer(a - A, a - A)` has one block per group. With stages 3 to 5:

       (J C J' + blockdiag(S + G' (n / t) G + rho E' E, hessian)) (dx, dz)
           = (sum_m A e - sum_km a dl0 - r_x - G' dn0 - rho E' r_equalities, multiplier_side)
             - J dq0

The matrix is the *Schur complement* of all that was eliminated. It is positive definite, so
Cholesky's method solves the system. The stages then give the other unknowns, in reverse order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from robas_ppl.core import runtime
from robas_ppl.core.data import Array
from robas_ppl.solvers.interior_point.cones import Pair, PairStep
from robas_ppl.solvers.interior_point.problem import Iterate, Problem, Residuals, Step
from robas_ppl.solvers.interior_point.weight_set import InnerSystem

# `rho`. A step misses the equalities by `dy / rho`, which the next one corrects. Much more would
# round away the rest of the matrix.
_EQUALITY_PENALTY = 1e9
# Near the optimum, rounding can make the matrix indefinite. Its diagonal is raised by the first of
# these shares that lets it be factorised.
_RIDGES = (1e-15, 1e-11, 1e-7)
# Added as well, for an entry of `x` on which nothing depends, whose diagonal is zero.
_LEAST_DIAGONAL = 1e-18


class Workspace(NamedTuple):
    """Room for `J` and `J sqrt(C)`. They can take megabytes, so every iteration reuses it."""

    jacobian: Array
    scaled_jacobian: Array

    @classmethod
    def of(cls, problem: Problem) -> "Workspace":
        rows = problem.size + problem.weight_set.multiplier_count
        return cls(*np.empty((2, rows, problem.slopes.shape[-1])))


class NewtonSystem(NamedTuple):
    """The factorised system at one iterate. It holds until its workspace is used again."""

    problem: Problem
    iterate: Iterate
    residuals: Residuals
    inner: InnerSystem
    piece_scaling: Array
    inverse_scaling: Array
    mean_slopes: Array
    weight_scaling: Array
    jacobian: Array
    cholesky: Array

    def solve(self, targets: Sequence[Array]) -> Step:
        """The step that meets these targets, one for each of `iterate.pairs`."""
        problem, residuals = self.problem, self.residuals
        pieces, inequalities = self.iterate.pieces, self.iterate.inequalities
        inequality_rows, equality_rows = problem.inequalities.rows, problem.equalities.rows
        piece_target, inequality_target, *inner_targets = targets

        # Stages 1 to 4: the terms that do not depend on `(dx, dz)`.
        piece_offset = piece_target / pieces.slack
        piece_offset -= self.piece_scaling * residuals.pieces
        surplus = piece_offset.sum(axis=0) - residuals.epigraph
        cost_shift, multiplier_side = self.inner.right_side(inner_targets)
        cost_offset = (surplus * self.inverse_scaling).sum(axis=0)
        weight_offset = self.weight_scaling * (cost_offset + cost_shift)
        inequality_offset = (
            inequality_target - inequalities.multiplier * residuals.inequalities
        ) / inequalities.slack

        # Stage 6.
        x_side = np.einsum("gim,gm->gi", self.mean_slopes, surplus).ravel()
        x_side = x_side - problem.weighted_slopes(piece_offset) - residuals.x
        from_constraints = inequality_offset @ inequality_rows
        if len(equality_rows):
            from_constraints += _EQUALITY_PENALTY * residuals.equalities @ equality_rows
        x_side -= from_constraints
        right_side = np.concatenate([x_side, multiplier_side]) - self.jacobian @ weight_offset
        solution, _ = dpotrs(self.cholesky, right_side, lower=True)
        dx, dz = solution[: len(x_side)], solution[len(x_side) :]

        # Stages 5 and 4.
        dy = _EQUALITY_PENALTY * (equality_rows @ dx + residuals.equalities)
        d_rows = inequality_rows @ dx
        d_inequalities = PairStep(
            residuals.inequalities - d_rows,
            inequality_offset + inequalities.multiplier / inequalities.slack * d_rows,
        )
        # Stages 3, 2 and 1.
        dq = weight_offset + self.weight_scaling * (solution @ self.jacobian)
        du = np.einsum("gim,gi->gm", self.mean_slopes, dx.reshape(self.mean_slopes.shape[:2]))
        du += (surplus - dq) * self.inverse_scaling
        d_clearance = du - problem.slopes_times(dx)
        d_pieces = PairStep(
            d_clearance + residuals.pieces, piece_offset - self.piece_scaling * d_clearance
        )
        return Step(dx, du, dy, d_pieces, d_inequalities, self.inner.step(inner_targets, dz, dq))


def factorise(
    problem: Problem, at: Iterate, residuals: Residuals, inner: InnerSystem, workspace: Workspace
) -> NewtonSystem | None:
    """Form and factorise the Schur complement. None if rounding has left it indefinite."""
    size, jacobian = problem.size, workspace.jacobian

    # Stages 1 to 3.
    piece_scaling = at.pieces.multiplier / at.pieces.slack
    inverse_scaling = 1 / piece_scaling.sum(axis=0)
    mean_slopes = np.einsum("kgim,kgm->gim", problem.slopes, piece_scaling)
    mean_slopes *= inverse_scaling[:, None]
    weight_scaling = inner.sensitivity / (1 + inner.sensitivity * inverse_scaling.sum(axis=0))
    jacobian[:size] = mean_slopes.reshape(size, jacobian.shape[1])
    np.negative(inner.basis, out=jacobian[size:])

    # Stage 6. At a high rank, `J C J'` is most of the method's work. As the product of an array
    # with its own transpose, it takes half the multiplications.
    scaled = np.multiply(jacobian, np.sqrt(weight_scaling), out=workspace.scaled_jacobian)
    with runtime.threads_for(scaled.size * len(scaled)):
        schur = scaled @ scaled.T
    schur[:size, :size] += _x_block(problem, at.inequalities, piece_scaling, mean_slopes)
    schur[size:, size:] += inner.hessian

    cholesky = _cholesky(schur)
    if cholesky is None:
        return None
    return NewtonSystem(
        problem,
        at,
        residuals,
        inner,
        piece_scaling,
        inverse_scaling,
        mean_slopes,
        weight_scaling,
        jacobian,
        cholesky,
    )


def _x_block(
    problem: Problem, inequalities: Pair, piece_scaling: Array, mean_slopes: Array
) -> Array:
    """`S + G' (n / t) G + rho E' E`."""
    inequality_rows, equality_rows = problem.inequalities.rows, problem.equalities.rows
    block = (inequality_rows.T * (inequalities.multiplier / inequalities.slack)) @ inequality_rows
    if len(equality_rows):
        block += _EQUALITY_PENALTY * equality_rows.T @ equality_rows
    piece_count, groups, width, _ = problem.slopes.shape
    if piece_count > 1:  # a lone piece is its own mean, so `S` is zero
        deviations = problem.slopes - mean_slopes
        deviations *= np.sqrt(piece_scaling)[:, :, None]
        by_group = (deviations @ deviations.swapaxes(2, 3)).sum(axis=0)
        group = np.arange(groups)
        block.reshape(groups, width, groups, width)[group, :, group] += by_group
    return block


def _cholesky(matrix: Array) -> Array | None:
    """The lower factor, with the least ridge that works. Changes the diagonal of `matrix`."""
    diagonal = matrix.diagonal().copy()
    for ridge in _RIDGES:
        np.fill_diagonal(matrix, diagonal * (1 + ridge) + _LEAST_DIAGONAL)
        # The transpose is the same matrix, in LAPACK's own memory order.
        factor, failed = dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            return factor
    return None
