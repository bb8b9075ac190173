"""Whole units for a cost with one term per entry, by rounding the continuous optimum.

Under one distribution of the set, the expected cost is a sum of convex functions `f_j(x_j)`, and
is nowhere above the worst case. At whole numbers, each `f_j` lies above every chord between two
neighbouring whole numbers. The least sum of those chords is a linear program, and a lower bound on
the integer optimum. It is the Lagrangian bound of the rows wherever the chords reach.

The decision rounds each entry up or down, whichever way meets the rows at the least expected cost.
The continuous optimum's worst distribution serves for both, since so small a move barely shifts it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize

from robas_ppl.core.data import Array
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import Solution, WorstCase

# The whole numbers that the chords join, counted from the rounded-down optimum.
_KNOTS = np.arange(-3.0, 5.0)
# The choice of directions is a knapsack. A good one is found at once; proving it best can be slow.
_KNAPSACK = {"mip_rel_gap": 1e-4, "node_limit": 50}


def applies(loss: Loss) -> bool:
    """Whether the cost is separable, all entries are whole, and all constraints are linear."""
    separable = loss.pieces is not None and loss.pieces.groups == loss.size
    return separable and bool(loss.feasible.integer.all()) and loss.feasible.other is None


def rounded(
    loss: Loss, worst_case: Callable[[Array], WorstCase], relaxed: Solution
) -> Solution | None:
    """A whole decision beside `relaxed`, with a bound on all others. None if none is feasible."""
    assert loss.pieces is not None
    worst, below = relaxed.worst, np.floor(relaxed.x)
    heights = np.array(
        [loss.pieces.levels(below + k, worst.points).max(axis=0) @ worst.weights for k in _KNOTS]
    )
    slopes = np.diff(heights, axis=0)
    unit = float(np.abs(slopes).max()) or 1.0
    rows, low, high = _rows(loss)
    ups = optimize.milp(
        slopes[_KNOTS[:-1] == 0][0] / unit,
        integrality=np.ones(loss.size),
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(rows, low - rows @ below, high - rows @ below),
        options=dict(_KNAPSACK),
    )
    if ups.x is None:
        return None
    x = below + np.round(ups.x)
    if not loss.feasible.contains(x):
        return None
    solution = Solution(x, worst_case(x), relaxed.bound)

    # A variable for the distance along each chord. The slopes rise, so the chords fill in order.
    # The first and the last go on for ever.
    least, most = np.zeros_like(slopes), np.ones_like(slopes)
    least[0], most[-1] = -np.inf, np.inf
    used = rows @ (below + _KNOTS[0])
    chords = optimize.milp(
        slopes.ravel() / unit,
        bounds=optimize.Bounds(least.ravel(), most.ravel()),
        constraints=optimize.LinearConstraint(np.tile(rows, len(slopes)), low - used, high - used),
    )
    if not chords.success:
        return solution
    bound = float(heights[0].sum() + unit * chords.fun - worst.penalty)
    return replace(solution, bound=max(bound, relaxed.bound))


def _rows(loss: Loss) -> tuple[Array, Array, Array]:
    """The bounds and constraints as `low <= rows @ x <= high`."""
    rows, limits = loss.feasible.inequalities(np.ones(loss.size))
    fixed, at = loss.feasible.equalities(np.ones(loss.size))
    return np.vstack([rows, fixed]), np.r_[np.full(len(rows), -np.inf), at], np.r_[limits, at]
