"""`Limit`: a ceiling on a second cost. Each distribution in the set gives a convex constraint."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError, SolverError
from robas_ppl.core.limit_status import LimitStatus
from robas_ppl.core.scenarios import Scenarios, merge
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.costs.limits import Limit
from robas_ppl.solvers.solution import WorstCase

if TYPE_CHECKING:
    import cvxpy as cp

# A worst case may pass its ceiling by this share of the cost's variation, or by the set's own
# tolerance if that is wider. The solvers keep about two digits more.
_TOLERANCE = 1e-6
# The search for a CVaR's threshold: its share of that tolerance, its step for a slope, in units of
# cost, and its most steps.
_THRESHOLD_SHARE, _THRESHOLD_STEP, _MOST_STEPS = 0.1, 1e-7, 100
# Smaller weights are rounding error.
_LEAST_WEIGHT = 1e-13
# A transport ball sends specks of mass very far. Their costs get units of their own, in bands of
# this many powers of ten, or a solver's tolerances would lose them.
_BAND_DIGITS = 3


class Cut(NamedTuple):
    """The worst case of a decision. `x` is that decision, with its threshold under a CVaR."""

    x: Array
    worst: WorstCase

    def raised(self, margin: float) -> Cut:
        """The cut that keeps a decision this far below the ceiling."""
        return Cut(self.x, replace(self.worst, value=self.worst.value + margin))


class _Tangent(NamedTuple):
    threshold: float
    slope: float
    worst: WorstCase


class Ceiling:
    """A `Limit` on the decision of `objective`."""

    def __init__(
        self, limit: Limit, ambiguity: Ambiguity, centre: Scenarios, objective: Loss
    ) -> None:
        self.at_most, self.has_threshold = float(limit.at_most), limit._cost._risk_measure
        self.loss = loss = limit._cost._bind(centre.columns, centre.points)
        own, wanted = (each.decision(np.zeros(each.size)) for each in (loss, objective))
        if np.squeeze(own).shape != np.squeeze(wanted).shape:
            raise SettingError(
                f"The cost in a Limit has a decision of shape {own.shape}, but the cost that is "
                f"minimised has one of shape {wanted.shape}. Give both the same shape; if one is "
                "in a Total, the other may need one too."
            )
        self.entries = own.size
        # A CVaR of weight zero is the plain mean, and has no threshold.
        self.has_threshold = self.has_threshold and loss.size > own.size
        if loss.size > own.size + self.has_threshold or (
            self.has_threshold and loss.feasible.rows[:, own.size :].any()
        ):
            raise SettingError(
                "The cost in a Limit cannot have a turnover cost. Write it as a ConvexCost."
            )
        self.adversary = Adversary(ambiguity, centre, loss, cost_unit(loss.typical(centre.points)))
        self.centre = self.adversary.centre

    def at_centre(self, decision: Array) -> Array:
        """The loss's `x` for this decision, with the threshold that suits the centre."""
        if not self.has_threshold:
            return decision
        costs = np.unique(self._realised(decision))
        points, weights = self.centre.points, self.centre.weights
        low, high = 0, len(costs) - 1
        while low < high:
            middle = (low + high) // 2
            here, above = (
                weights @ self.loss.values(np.r_[decision, t], points)
                for t in costs[middle : middle + 2]
            )
            low, high = (low, middle) if here <= above else (middle + 1, high)
        return np.r_[decision, costs[low]]

    def _realised(self, decision: Array) -> Array:
        x = np.pad(decision, (0, self.loss.size - self.entries))
        return self.loss.realised(x, self.centre.points)

    def unit(self, decision: Array) -> float:
        return max(cost_unit(self._realised(decision)), _TOLERANCE * self.adversary.unit)

    def allowance(self, decision: Array) -> float:
        return max(self.adversary.program.tolerance, _TOLERANCE) * self.unit(decision)

    def cut(self, decision: Array, radius: float) -> Cut:
        if self.has_threshold:
            return self._over_thresholds(decision, radius)
        return Cut(decision, self.adversary(decision, radius))

    def _over_thresholds(self, decision: Array, radius: float) -> Cut:
        """The worst CVaR is the least, over thresholds, of a worst mean, which is convex in them.

        Two tangents of opposite slope close in on it. The mixture of their distributions that has
        no slope is in the set, and its CVaR is at least the height at which they meet.
        """
        unit = self.unit(decision)

        def tangent(threshold: float) -> _Tangent:
            x, step = np.r_[decision, threshold], _THRESHOLD_STEP * unit
            worst = self.adversary(x, radius)
            rise = self.loss.values(np.r_[decision, threshold + step], worst.points)
            rise = rise - self.loss.values(x, worst.points)
            return _Tangent(threshold, float(worst.weights @ rise / step), worst)

        low = high = tangent(self.at_centre(decision)[-1])
        for stride in unit * 2.0 ** np.arange(_MOST_STEPS):
            if low.slope >= 0:
                low, high = tangent(low.threshold - stride), low
            elif high.slope < 0:
                low, high = high, tangent(high.threshold + stride)
            else:
                break
        else:
            raise SolverError("No threshold was found for the CVaR in a Limit.")
        for _ in range(_MOST_STEPS):
            width, turn = high.threshold - low.threshold, high.slope - low.slope
            meet = (low.worst.attained - high.worst.attained + high.slope * width) / turn
            height = low.worst.attained + low.slope * meet
            gap = min(low.worst.attained, high.worst.attained) - height
            if gap <= _THRESHOLD_SHARE * self.allowance(decision) or not 0 < meet < width:
                break
            trial = tangent(low.threshold + meet)
            low, high = (trial, high) if trial.slope < 0 else (low, trial)
        best, share = min(low, high, key=lambda t: t.worst.value), high.slope / turn
        points, weights = merge(
            np.vstack([low.worst.points, high.worst.points]),
            np.r_[share * low.worst.weights, (1 - share) * high.worst.weights],
        )
        mixed = replace(best.worst, points=points, weights=weights)
        return Cut(np.r_[decision, best.threshold], mixed)

    def constraint(self, decision: cp.Expression, cuts: list[Cut]) -> tuple[cp.Constraint, float]:
        """One constraint with an entry for each cut, and the unit of cost that it is in."""
        import cvxpy as cp

        last = cuts[-1].x
        unit, x = max(self.unit(cut.x[: self.entries]) for cut in cuts), decision
        if self.has_threshold:
            x = cp.hstack([decision, last[-1] + unit * cp.Variable(1)])
        # Cuts mostly reweight the same points, whose costs are then written once.
        stacked = np.vstack([cut.worst.points for cut in cuts])
        mass = np.concatenate([cut.worst.weights for cut in cuts])
        owner = np.repeat(np.arange(len(cuts)), [len(cut.worst.weights) for cut in cuts])
        kept = mass > _LEAST_WEIGHT
        points, position = np.unique(stacked[kept], axis=0, return_inverse=True)
        weights = np.zeros((len(cuts), len(points)))
        np.add.at(weights, (owner[kept], position.ravel()), mass[kept])

        costs = self.loss.realised(last, points)
        usual = np.median(self._realised(last[: self.entries]))
        digits = np.log10(np.maximum(np.abs(costs - usual) / unit, 1.0))
        bands = 10.0 ** (_BAND_DIGITS * (digits // _BAND_DIGITS))
        means = sum(
            (band * weights[:, bands == band])
            @ self.loss.expression(x, points[bands == band], band * unit)
            for band in np.unique(bands)
        )
        # Where a worst case is known only between two bounds, the upper one is to be met.
        doubts = np.array([max(cut.worst.value - cut.worst.attained, 0.0) for cut in cuts])
        return means - (self.at_most - doubts) / unit <= 0, unit

    def status(self, decision: Array, radius: float) -> LimitStatus:
        worst = self.cut(decision, radius).worst.value
        nominal = self.loss.objective(self._realised(decision), self.centre.weights)
        slack = self.at_most - worst
        return LimitStatus(
            "Limit", "", self.at_most, worst, nominal, slack, self.adversary.accuracy
        )
