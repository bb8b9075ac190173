"""The training rows, as they would be at each case of a prediction."""

from functools import cached_property

import numpy as np

from robas_ppl.calibration.correction import rows_are_a_sample
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import count
from robas_ppl.core.streams import Stream
from robas_ppl.decision import bound
from robas_ppl.decision.bound import BoundRows
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.predictive.prediction import Prediction
from robas_ppl.radius.base import Sample

# With covariates, at most this many rows are brought to each case, by this many simulations of it.
_MOVED_ROWS, _MOVING_SIMULATIONS, _MOVING_DRAWS = 1000, 2000, 200
# A row with less chance than this of being real is no part of a bound, however much it would cost.
NEGLIGIBLE = 0.01


class TrainingRows:
    """With `are_real`, this decision counts the rows that the fit only doubts.

    Attributes
    ----------
    unmarked, suspects, discounted, doubted
        Masks: of the rows not marked as errors; of those judged to be; of those that this decision
        leaves out; and of those that it leaves out though they may be real.
    are_a_sample
        Whether the rows can show what a decision costs.
    differ_by_case
        Whether each row has a predictive of its own.
    """

    def __init__(self, fitted: Fitted, prediction: Prediction, are_real: bool) -> None:
        self.fitted, self.prediction = fitted, prediction
        model, calibration = fitted.model, fitted.calibration
        self.are_real, self.unmarked = are_real, ~fitted.estimate.marks.errors
        verdict = calibration.verdict
        self.suspects = calibration.discounted if verdict is None else verdict.errors
        self.discounted = ~self.unmarked if are_real else calibration.discounted
        self.doubted = self.discounted & self.unmarked
        has_model = prediction.plain is not None
        self.are_a_sample = prediction.like_the_data and (rows_are_a_sample(model) or not has_model)
        self.differ_by_case = has_model and bool(model.covariates or prediction.asked.rows)

    def at(self, case: int, chosen: Array, weights: Array | None = None) -> Sample:
        weights = np.ones(len(chosen)) if weights is None else weights
        if not self.differ_by_case:
            return Sample(self.fitted.model.y[chosen], weights[chosen])
        rows, counts, (moved, _) = self._moved
        return Sample(moved[case, chosen[rows]], (counts * weights[rows])[chosen[rows]])

    def for_bound(self, case: int, power: float) -> BoundRows:
        """A doubted row counts as this `power` of the chance that it is real."""
        verdict, doubted, widened = self.fitted.calibration.verdict, None, None
        if verdict is not None:
            chance = 1 - verdict.error_probability
            if (possible := self.doubted & (chance > NEGLIGIBLE)).any():
                doubted = self.at(case, possible, chance**power)
        if self.differ_by_case:
            rows, _, (_, wide) = self._moved
            widened = wide[case, ~self.discounted[rows]]
        simulated = self.prediction.plain is not None
        return BoundRows(self.at(case, ~self.discounted), doubted, widened, simulated=simulated)

    @cached_property
    def _moved(self) -> tuple[Array, Array, list[Array]]:
        """Some rows, their counts, and their values at each case: as expected, and widened."""
        prediction, calibration = self.prediction, self.fitted.calibration
        correction = calibration.if_real if self.are_real else calibration.correction
        plain, draws, known = prediction.plain, prediction.draws, prediction.covariates
        assert correction and plain and draws and known is not None
        rows, counts = correction.representatives(self.suspects, _MOVED_ROWS)
        parameters = draws.spaced(_MOVING_DRAWS)
        rng = Stream.MOVED_ROWS.generator(self.fitted.settings.seed)
        pool = plain.simulate(parameters, ceil_div(_MOVING_SIMULATIONS, count(parameters)), rng)
        levels = None, bound.LEVEL
        return rows, counts, [correction.moved(pool.pooled(), known, rows, p) for p in levels]
