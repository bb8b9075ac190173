"""The duals of many balls around one column, each for one order, solved together.

The dual's function is smooth, so it needs holding above the cost at only a few of the points. What
is found on those is a proposal, which `Dual.certify` then prices on them all.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from robas_ppl.ambiguity.mmd.dual import DECISION_TOLERANCE, Dual, Optimum
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.padding import padded_rows
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.solvers import cutting
from robas_ppl.solvers.interior_point import many_balls
from robas_ppl.solvers.interior_point.many_balls import Problems

# The gap that this leaves falls with the square of the points' spacing. With this many to a
# lengthscale it is within the program's tolerance, for Gaussian to exponential scenarios.
_PER_LENGTHSCALE, _MOST_POINTS = 22, 512
# A point with this much of the centre's mass is always among them, since no neighbour can stand in.
_ATOM = 0.01
# A kernel that needs more features than this is too rough for so few points.
_MOST_RANK = 40
# Ranks are padded to a multiple of this, so that more problems are of one size.
_RANK_STEP = 8


def applies(dual: Dual, loss: Loss) -> bool:
    if (
        loss.size > 1
        or dual.factor.points.shape[1] > 1
        or loss.pieces is None
        or dual.factor.rank > _MOST_RANK
    ):
        return False
    return loss.closed_form(dual.factor.points[:1], np.ones(1)) is not None


def minimise(duals: Sequence[Dual], losses: Sequence[Loss]) -> list[Optimum | None]:
    """None for one that was not solved.

    Each is padded to a size of its own, so that its digits do not depend on the others.
    """
    alike: dict[tuple[int, ...], dict[int, _Scaled]] = defaultdict(dict)
    for number, (dual, loss) in enumerate(zip(duals, losses, strict=True)):
        own = np.union1d(_spread(dual.factor), np.flatnonzero(dual.centre > _ATOM))
        rank = ceil_div(dual.factor.rank, _RANK_STEP) * _RANK_STEP
        scaled = _Scaled(dual, loss, own[padded_rows(len(own))], rank)
        alike[*scaled.problem[0].shape, rank][number] = scaled
    found: list[Optimum | None] = [None] * len(duals)
    for group in alike.values():
        parts = zip(*(each.problem for each in group.values()), strict=True)
        with suppress(np.linalg.LinAlgError):
            saddles = many_balls.minimise(Problems(*map(np.array, parts)), DECISION_TOLERANCE)
            for (number, each), *saddle in zip(group.items(), *saddles, strict=True):
                found[number] = each.optimum(*saddle)
    return found


class _Scaled:
    """One dual on the `chosen` points, in the units that `interior_point.minimise` takes."""

    def __init__(self, dual: Dual, loss: Loss, chosen: Array, rank: int) -> None:
        assert loss.pieces is not None
        self.dual, self.loss, factor = dual, loss, dual.factor
        self.chosen = chosen
        points = factor.points[self.chosen]
        self.origin, self.scale = loss.start(points)
        levels = loss.pieces.levels(self.origin, points)[:, 0]
        self.unit = cost_unit(loss.values(self.origin, factor.points))
        features = np.zeros((rank, len(chosen)))
        features[: factor.rank] = factor.rows[:, self.chosen] - (factor.rows @ dual.centre)[:, None]
        slopes = loss.pieces.in_x(points)[0][:, 0, 0] * self.scale / self.unit
        self.problem = (
            slopes,
            (levels - levels.max(axis=0).min()) / self.unit,
            features,
            dual.radius,
        )

    def optimum(self, x: float, weights: Array, w: Array) -> Optimum | None:
        if np.isnan(x):
            return None
        loss, factor = self.loss, self.dual.factor
        order, points = loss.project(self.origin + self.scale * x), factor.points[self.chosen]
        weights = weights / weights.sum()
        regret = weights @ loss.values(order, points) - cutting.best_reply(loss, points, weights)[1]
        on_all = np.bincount(self.chosen, weights, len(factor.points))
        return Optimum(order, on_all, w[: factor.rank] * self.unit, max(regret, 0.0))


def _spread(factor: Factor) -> Array:
    """The positions of points that are about evenly spaced over their range."""
    values = factor.points[:, 0] / factor.kernel.lengthscale
    order, count = values.argsort(), int(min(_PER_LENGTHSCALE * np.ptp(values), _MOST_POINTS)) + 1
    wanted = np.linspace(values[order[0]], values[order[-1]], count)
    return order[np.rint(np.interp(wanted, values[order], range(len(order)))).astype(int)]
