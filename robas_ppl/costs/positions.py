"""Limits on which assets a portfolio holds, as constraints with boolean variables."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core.errors import InfeasibleError, SettingError
from robas_ppl.costs.feasible import Feasible

if TYPE_CHECKING:
    import cvxpy as cp

# A weight below this share of the budget is a solver's rounding.
SLACK = 1e-8


def with_positions(
    feasible: Feasible, budget: float, max_assets: int | None, min_position: float
) -> Feasible:
    """Hold at most `max_assets`, each at an absolute weight of at least `min_position`."""
    size = len(feasible.lower)
    most = size if max_assets is None else min(max_assets, size)
    # A weight is also bounded by what the other weights leave of the budget.
    others = ~np.eye(size, dtype=bool)
    lower = np.maximum(feasible.lower, budget - np.where(others, feasible.upper, 0).sum(axis=1))
    upper = np.minimum(feasible.upper, budget - np.where(others, feasible.lower, 0).sum(axis=1))
    if not np.isfinite([lower, upper]).all():
        raise SettingError(
            "max_assets and min_position need a limit on every weight. Give finite bounds, such "
            "as bounds=(-1, 1)."
        )
    longest, shortest = np.maximum(upper, 0), np.maximum(-lower, 0)
    room = np.sort(longest if budget > 0 else shortest)[-most:].sum()
    if room < abs(budget) * (1 - SLACK):
        raise InfeasibleError(
            f"The problem is infeasible: within bounds, {most} asset(s) hold at most {room:g} of "
            f"budget={budget:g}. Raise max_assets, or widen bounds."
        )
    largest = max(longest.max(), shortest.max())
    if largest < min_position * (1 - SLACK):
        raise InfeasibleError(
            f"The problem is infeasible: bounds and budget allow no position above {largest:g}, "
            f"but min_position={min_position:g}. Lower it, or widen bounds."
        )

    def other(x: cp.Expression) -> list[cp.Constraint]:
        import cvxpy as cp

        made = [] if feasible.other is None else feasible.other(x)
        if min_position == 0 or not shortest.any():
            held = cp.Variable(size, boolean=True)
            least = np.where(shortest > 0, -shortest, min_position)
            return [
                *made,
                x >= cp.multiply(least, held),
                x <= cp.multiply(longest, held),
                cp.sum(held) <= most,
            ]
        long, short = cp.Variable(size, boolean=True), cp.Variable(size, boolean=True)
        return [
            *made,
            x >= min_position * long - cp.multiply(shortest, short),
            x <= cp.multiply(longest, long) - min_position * short,
            long + short <= 1,
            cp.sum(long + short) <= most,
        ]

    return replace(feasible, other=other, switched=True)
