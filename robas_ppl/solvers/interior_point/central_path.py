"""Mehrotra's predictor-corrector iteration, which follows the central path to the optimum.

Each iteration factorises the Newton system once and solves it twice. The *predictor* aims straight
at the optimum, and is never taken: how far it could go shows how much to lower the barrier
parameter. The *corrector* aims at the path at that parameter, and is the step.
"""

from typing import NamedTuple

import numpy as np

from robas_ppl.solvers.interior_point import newton
from robas_ppl.solvers.interior_point.problem import Iterate, Problem, Residuals, Step

# A solve takes a few tens of iterations. One that takes this many has stalled.
_MOST_ITERATIONS = 80
# Rounding can stall the last digits. An error within this many tolerances is still returned, since
# the caller checks the answer.
_STALLED_TOLERANCES = 100
# Mehrotra's rule: aim at the gap times this power of the share that the predictor would leave.
CENTRING_POWER = 3
# Never aim at a gap below this share of the tolerance: it would only worsen the conditioning while
# the residuals catch up.
LEAST_GAP_SHARE = 0.05
# A step goes at most this share of the way to a cone's boundary, so that it stays inside.
FRACTION_TO_BOUNDARY = 0.99
# At this gap the iterate is on its way, but still far enough inside to start another problem from.
_WARM_START_GAP = 0.3


class Optimum(NamedTuple):
    """The last iterate, and an early one from which a similar problem can start."""

    iterate: Iterate
    warm_start: Iterate | None


def follow(problem: Problem, iterate: Iterate, tolerance: float) -> Optimum | None:
    """Iterate until the gap and the residuals are under `tolerance`. None on failure."""
    degree = sum(pair.degree() for pair in iterate.pairs)
    workspace = newton.Workspace.of(problem)
    warm_start = None
    # An infeasible or unbounded problem overflows, which ends the loop below.
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ITERATIONS):
            residuals = problem.residuals(iterate)
            inner = problem.weight_set.linearise(iterate.inner, iterate.epigraph.sum(axis=0))
            residual = _largest(residuals, inner.residual)
            gap = sum(pair.gap() for pair in iterate.pairs)
            if max(gap, residual) < tolerance:
                return Optimum(iterate, warm_start)
            if warm_start is None and gap < _WARM_START_GAP:
                warm_start = iterate
            if not np.isfinite(gap + residual):
                break
            system = newton.factorise(problem, iterate, residuals, inner, workspace)
            if system is None:
                break
            iterate = _predict_and_correct(system, gap, degree, tolerance)
    if max(gap, residual) < _STALLED_TOLERANCES * tolerance:
        return Optimum(iterate, warm_start)
    return None


def _predict_and_correct(
    system: newton.NewtonSystem, gap: float, degree: float, tolerance: float
) -> Iterate:
    iterate, pairs = system.iterate, system.iterate.pairs
    targets = [pair.predictor_target() for pair in pairs]
    predictor = system.solve(targets)

    # The predictor has `l @ ds + s @ dl = -gap`, so the gap along it is this quadratic.
    length = _step_length(iterate, predictor, fraction_to_boundary=1.0)
    second_order = sum(np.vdot(step.slack, step.multiplier) for step in predictor.pairs)
    share_left = max(1 - length + length**2 * second_order / gap, 0.0)
    barrier = max(share_left**CENTRING_POWER * gap, LEAST_GAP_SHARE * tolerance) / degree

    for target, pair, step in zip(targets, pairs, predictor.pairs, strict=True):
        target += pair.correction(barrier, step)
    corrector = system.solve(targets)
    return iterate.moved(corrector, _step_length(iterate, corrector, FRACTION_TO_BOUNDARY))


def _step_length(iterate: Iterate, step: Step, fraction_to_boundary: float) -> float:
    """One, or less if that would come too near the boundary of a cone."""
    inverses = [
        pair.inverse_length(pair_step) / fraction_to_boundary
        for pair, pair_step in zip(iterate.pairs, step.pairs, strict=True)
    ]
    return 1 / max(1.0, *inverses)


def _largest(residuals: Residuals, inner_residual: float) -> float:
    """The largest residual. Those of the pieces and the epigraph are left out: they are linear
    and zero at a cold start, so they stay zero. After a warm start they shrink with the rest."""
    parts = [residuals.inequalities, residuals.equalities, residuals.x, np.array([inner_residual])]
    return float(np.abs(np.concatenate(parts)).max())
