"""Cutting planes over distributions: the certificate for any set, and its integer optimum.

Every distribution in the set bounds the worst case from below, for every decision. Minimising
the largest of those bounds gives a lower bound on the optimum and the next decision to try.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, NoRecourseError, SolverError, UnboundedError
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import conic
from robas_ppl.solvers.interior_point import solve as interior_point
from robas_ppl.solvers.interior_point.weight_set import FixedWeights
from robas_ppl.solvers.solution import Solution, WorstCase

if TYPE_CHECKING:
    import cvxpy as cp

# Each cut adds its points to the master problem. A gap that is left after these is reported.
_MOST_CUTS = 60
# Smaller weights are rounding error, and would only spoil the scaling: of one distribution's
# problem, and of a master problem with several.
_LEAST_WEIGHT, _LEAST_WEIGHT_IN_CUT = 1e-14, 1e-13
# This weight keeps a point in the master problem, and changes no cost.
_TOKEN_WEIGHT = 10 * _LEAST_WEIGHT_IN_CUT
# Far points are grouped by their cost, in bands of this many powers of ten.
_BAND_DIGITS = 3
# Each solve from the last one's answer gains six digits or so, and a float has sixteen.
_MOST_RECENTRINGS = 3
# A point with less than this share of an equal weight is too rare to set the units.
_RARE = 1e-3
# Where the cuts do not yet bound the cost, the next decision is sought within so many scales of the
# best. That reach grows with each gain, and a cost that still falls at the last is unbounded.
_FIRST_REACH, _GROWTH, _LAST_REACH = 4.0, 4.0, 1e6
# Where tangents touch, from a decision. The far ones give the slopes at infinity.
_TOUCHES = np.array([-1e15, -8, -4, -2, -1, 0, 1, 2, 4, 8, 1e15])[:, None]
# An integer program with a variable for more terms than this takes minutes, so tangents stand in
# for them. One that touches within this share of an entry's scale is exact but for rounding.
_MOST_TERMS, _TOUCHING = 5000, 1e-6


def best_reply(
    loss: Loss,
    points: Array,
    weights: Array,
    near: Array | None = None,
    typical: Array | None = None,
) -> tuple[Array, float]:
    """The continuous decision of least expected cost under one distribution, and that cost.

    `near` is a good decision, and `typical` outcomes set the units in place of `points`.
    """
    kept = weights > _LEAST_WEIGHT
    points, weights = points[kept], weights[kept]
    if (known := loss.closed_form(points, weights)) is not None:
        return known, float(weights @ loss.values(known, points))
    saddle = interior_point.minimise(loss, points, FixedWeights(weights), 1e-9)
    if saddle is not None:
        return saddle.x, float(weights @ loss.values(saddle.x, points)) - saddle.regret
    typical = points if typical is None else typical
    problem = conic.Problem(loss, typical, near)
    x, value = problem.minimise(weights @ problem.cost(points), [])
    informed = near is not None or loss.pieces is not None
    for _ in range(_MOST_RECENTRINGS):
        recentred = conic.Problem(loss, typical, x)
        if informed and problem.resembles(recentred):
            break
        problem, informed = recentred, True
        try:
            x, value = problem.minimise(weights @ problem.cost(points), [])
        except (SolverError, UnboundedError):
            break  # the last answer stands, if it passes the audit
    return x, value


def feasible_decision(loss: Loss, points: Array) -> Array:
    """The feasible continuous decision nearest to the loss's own start."""
    import cvxpy as cp

    problem = conic.Problem(loss, points)
    return problem.minimise(cp.norm1(problem.step), problem.cost(points).domain)[0]


def refine(
    loss: Loss,
    worst_case: Callable[[Array], WorstCase],
    first: Solution,
    scenarios: Array,
    allowance: float,
    *,
    integer: bool = False,
    incumbent: Solution | None = None,
    master_gap: float = 0.0,
) -> Solution:
    """Add cuts until the gap is within `allowance`. With `integer`, `first` is only a cut.

    `incumbent` is a whole decision to improve on. An integer master problem may stop `master_gap`
    from its optimum. If one fails or time runs out, the best decision so far keeps the bound
    proved so far.
    """
    best = None if integer else first
    tried = [] if integer else [first.x]
    cuts, bound, reach = [first.worst], first.bound, _FIRST_REACH
    if incumbent is not None:
        best, bound = incumbent, max(bound, incumbent.bound)
        cuts.append(incumbent.worst)

    def closed() -> bool:
        # Cuts cannot close the part of the gap that lies in the worst case itself.
        return best is not None and best.worst.attained - bound <= allowance

    unserved = None
    for _ in range(_MOST_CUTS):
        if closed() or (best is not None and clock.cuts_short()):
            break
        master = partial(_master, loss, cuts, (best or first).x, scenarios, integer, master_gap)
        try:
            x, value = _next_decision(master, reach)
        except SolverError:
            if best is None or bound == -np.inf:
                raise
            break
        bound = max(bound, value)
        if any(np.array_equal(x, earlier) for earlier in tried):
            break
        if not closed():
            tried.append(x)
            try:
                cuts.append(worst_case(x))
            except NoRecourseError as error:
                # No cut gave this outcome weight, so the master left out its constraints.
                points = np.vstack([cuts[0].points, error.outcome])
                weights = np.r_[cuts[0].weights, _TOKEN_WEIGHT]
                cuts[0] = replace(cuts[0], points=points, weights=weights)
                unserved = error
                continue
            if best is None or cuts[-1].value < best.worst.value:
                best = Solution(x, cuts[-1], bound)
                if bound == -np.inf:
                    reach *= _GROWTH
        if reach > _LAST_REACH:
            raise UnboundedError(conic.UNBOUNDED)
    if best is None and unserved is not None:
        raise unserved
    return replace(best or first, bound=bound)


def _next_decision(
    master: Callable[[float], tuple[Array, float]], reach: float
) -> tuple[Array, float]:
    """The master's decision and bound. A few cuts may fall without limit where the worst case
    does not; a decision within `reach` then gives the next cut, and no bound."""
    with suppress(UnboundedError):
        return master(np.inf)
    while reach <= _LAST_REACH:
        with suppress(InfeasibleError):
            return master(reach)[0], -np.inf
        reach *= _GROWTH
    raise SolverError("No whole-number decision was found near the continuous one. Add bounds.")


def _master(
    loss: Loss,
    cuts: list[WorstCase],
    near: Array,
    scenarios: Array,
    integer: bool,
    gap: float,
    reach: float,
) -> tuple[Array, float]:
    # A transport ball may send a speck of mass very far, which must not set the units.
    first = cuts[0]
    typical = np.vstack([scenarios, first.points[first.weights > _RARE / len(first.weights)]])
    if len(cuts) == 1 and not integer and reach == np.inf:
        x, value = best_reply(loss, first.points, first.weights, near, typical)
        return x, value - first.penalty
    problem = conic.Problem(loss, typical, near, integer=integer, reach=reach, gap=gap)
    separable = loss.pieces is not None and loss.pieces.groups == loss.size
    large = loss.size * len(first.points) > _MOST_TERMS
    if integer and separable and (loss.feasible.integer.all() or large):
        return _separable_master(problem, cuts, near)
    import cvxpy as cp

    # Cuts mostly reweight the same points, which then need one epigraph variable each.
    kept = [cut.weights > _LEAST_WEIGHT_IN_CUT for cut in cuts]
    stacked = np.vstack([cut.points[keep] for cut, keep in zip(cuts, kept, strict=True)])
    points, position = np.unique(stacked, axis=0, return_inverse=True)
    weights: Array = np.zeros((len(cuts), len(points)))
    owner = np.repeat(np.arange(len(cuts)), [keep.sum() for keep in kept])
    mass = np.concatenate([cut.weights[keep] for cut, keep in zip(cuts, kept, strict=True)])
    np.add.at(weights, (owner, position.ravel()), mass)
    penalties = np.array([cut.penalty for cut in cuts]) / problem.unit
    return problem.minimise(cp.max(_expected_costs(problem, points, weights) - penalties), [])


def _expected_costs(problem: conic.Problem, points: Array, weights: Array) -> cp.Expression:
    """`weights @ problem.cost(points)`, with the far points in larger units.

    A cost of 1e9 at a weight of 1e-9 is lost in a solver's tolerances; 1 at 1 is not.
    """
    loss = problem.loss
    costs = loss.realised(problem.origin, points)
    usual = np.median(loss.realised(problem.origin, problem.points))
    digits = np.log10(np.maximum(np.abs(costs - usual) / problem.unit, 1.0))
    sizes = 10.0 ** (_BAND_DIGITS * np.floor(digits / _BAND_DIGITS))
    return sum(
        (size * weights[:, sizes == size])
        @ loss.expression(problem.x, points[sizes == size], size * problem.unit)
        for size in np.unique(sizes)
    )


def _separable_master(
    problem: conic.Problem, cuts: list[WorstCase], near: Array
) -> tuple[Array, float]:
    """The integer master problem for a cost with one term per entry of `x`.

    A few tangents stand in for each term's expectation, in place of a variable per point. They
    are a lower bound, exact where they touch, so an optimum at which they touch is the true one.
    Around a whole entry they touch at its neighbours, and around any other ever more closely.
    """
    import cvxpy as cp

    loss = problem.loss
    pieces, whole = loss.pieces, loss.feasible.integer
    assert pieces is not None
    near = np.where(whole, np.round(near), near)
    touches = near + _TOUCHES * np.where(whole, 1.0, problem.scale / _TOUCHES[-2])
    penalties = np.array([cut.penalty for cut in cuts]) / problem.unit
    while True:
        lines = [pieces.tangents(touches, cut.points, cut.weights) for cut in cuts]
        slopes, intercepts = np.stack(lines, axis=2).reshape(2, -1) / problem.unit
        entries = problem.x[np.arange(len(slopes)) % loss.size]
        heights = cp.reshape(cp.multiply(slopes, entries) + intercepts, (len(touches), -1), "C")
        terms = cp.reshape(cp.max(heights, axis=0), (len(cuts), -1), "C")
        x, value = problem.minimise(cp.max(cp.sum(terms, axis=1) - penalties), [])
        apart = np.abs(touches - x).min(axis=0)
        if (apart <= np.where(whole, 0.0, _TOUCHING * problem.scale)).all() or clock.cuts_short():
            return x, value
        touches = np.vstack(
            [touches, x + _TOUCHES[1:-1] * np.where(whole, 1.0, apart / _TOUCHES[-2])]
        )
