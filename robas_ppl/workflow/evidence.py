"""A fitted model as the evidence that a radius rule consults."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import clock
from robas_ppl.core.data import Array, ceil_div, evenly
from robas_ppl.core.draws import count
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs, Scenarios, require_size, uniform
from robas_ppl.core.splits import Splitting, make_splits
from robas_ppl.costs.base import Cost
from robas_ppl.models.query import Query
from robas_ppl.predictive.base import Stream
from robas_ppl.radius.base import Sample
from robas_ppl.results.advice import SIGNIFICANT
from robas_ppl.workflow import decision
from robas_ppl.workflow.appraisal import FEW_ROWS, Grounds
from robas_ppl.workflow.decision import Appraisable
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.prediction import Prediction, centred, predict

# With covariates every held-out row needs a program of its own, so few are judged.
_HELD_OUT_ROWS = 32
# With covariates, at most this many rows are brought to each case, by this many simulations of it.
_MOVED_ROWS, _MOVING_SIMULATIONS, _MOVING_DRAWS = 1000, 2000, 200


class ModelEvidence(Appraisable):
    """A fit, a cost and a set, for a prediction, with `size` scenarios for each of its cases."""

    def __init__(
        self,
        fitted: FittedModel,
        cost: Cost,
        ambiguity: Ambiguity,
        prediction: Prediction,
        size: int,
    ) -> None:
        self.fitted, self.cost, self.ambiguity, self.size = fitted, cost, ambiguity, size
        self.prediction, self.cases = prediction, prediction.cases
        self.outliers_are_real = ambiguity._rule._outliers_are_real
        # Two of the KL sets are defined by the model's own draws, which no rows can correct.
        if ambiguity._needs & (Needs.DRAW_GROUPS | Needs.LOG_RATIO):
            self.predictor = prediction.predictor
        else:
            self.predictor = centred(fitted, prediction, self.outliers_are_real)
        can_count_rows = prediction.like_the_data or self.is_corrected
        if self.outliers_are_real and fitted.discounted.any() and not can_count_rows:
            raise SettingError(
                'outliers="real" cannot bring back the rows that the fit left out, because they '
                "are not outcomes of the kind that is decided for. Refit with posterior=NUTS(), "
                "which keeps every row, and a likelihood with room for the peaks."
            )
        columns = (self.predictor or fitted.model).columns
        require_size("scenarios", size, columns.size * self.case_count)
        self.prior_rows = 0.0 if fitted.draws is None else fitted.draws.prior_rows
        cases = self._scenarios()
        rows = fitted.model.y if prediction.like_the_data else cases[0].points
        if self.cases and columns.size == 1 and cost._varies_by_case(columns):
            losses = [each._bind(columns, rows) for each in cost._by_case(self.cases)]
            cases = cases * (
                len(losses) // len(cases)
            )  # without a model, the cases share scenarios
        else:
            losses = [cost._bind(columns, rows)] * len(cases)
        self.loss, self.centres = losses[0], cases
        self.programs = [ambiguity._program(*each) for each in zip(cases, losses, strict=True)]

    @property
    def case_count(self) -> int:
        return self.cases.size if self.cases else 1

    @property
    def _rows_differ(self) -> bool:
        """Whether each training row has a predictive of its own."""
        by_row = self.fitted.model.covariates or self.prediction.asked.rows
        return self.predictor is not None and bool(by_row)

    @property
    def _has_a_sample(self) -> bool:
        """Whether the rows can show what a decision costs."""
        is_sample = self.predictor is None or self.fitted.rows_are_a_sample
        return self.prediction.like_the_data and is_sample

    def _scenarios(self) -> list[Scenarios]:
        needs, like_the_data = self.ambiguity._needs, self.prediction.like_the_data
        if not self._has_a_sample or len(self.fitted.model) < 2 * FEW_ROWS:
            needs |= Needs.BY_DRAW  # for the bound
        cases = self.fitted.scenarios(self.predictor, self.size, needs)
        if Needs.COVER in needs and like_the_data:
            every = np.ones(len(self.fitted.model), bool)
            return [
                replace(each, cover=self.rows_at(case, every).rows)
                for case, each in enumerate(cases)
            ]
        return cases

    @property
    def is_corrected(self) -> bool:
        return self.predictor is not self.prediction.predictor

    @property
    def discounted(self) -> Array:
        """The rows that this decision leaves out."""
        return self.fitted.discounted & (not self.outliers_are_real)

    @property
    def suspects(self) -> Array:
        """The rows that may be errors: those discounted, or else a minority that are flagged."""
        fitted = self.fitted
        if fitted.posterior._discounts_outliers:
            return fitted.discounted
        return fitted.outliers & (fitted.outliers.mean() < 0.5)

    @property
    def centre_is_refuted(self) -> bool:
        if self.is_corrected or not self.fitted.rows_are_a_sample:
            return False
        if self.outliers_are_real and self.suspects.any():
            return True
        return self.fitted.p_value is not None and self.fitted.p_value < SIGNIFICANT

    @cached_property
    def _moved(self) -> tuple[Array, Array, Array]:
        """Some training rows, their counts, and their values at each case."""
        fitted, plain, known = self.fitted, self.prediction.predictor, self.prediction.covariates
        assert fitted.predicting is not None
        assert plain is not None
        assert known is not None
        rows, counts = fitted.scored.representatives(self.suspects, _MOVED_ROWS)
        parameters = fitted.predicting.spaced(_MOVING_DRAWS)
        replicates = ceil_div(_MOVING_SIMULATIONS, count(parameters))
        rng = Stream.MOVED_ROWS.generator(fitted.settings.seed)
        pool = plain.simulate(parameters, replicates, rng).pooled()
        return rows, counts, fitted.correction(self.outliers_are_real).moved(pool, known, rows)

    def rows_at(self, case: int, chosen: Array) -> Sample:
        """The chosen training rows, as they would be at this case."""
        if not self._rows_differ:
            return Sample(self.fitted.model.y[chosen], np.ones(chosen.sum()))
        rows, counts, values = self._moved
        return Sample(values[case, chosen[rows]], counts[chosen[rows]])

    def sample(self, case: int) -> Sample | None:
        if not self._has_a_sample:
            return None
        return self.rows_at(case, ~self.suspects | self.ambiguity._rule._trusts_outliers)

    def grounds(self, case: int) -> Grounds:
        discounted = self.discounted
        if not self._has_a_sample:
            return Grounds(None, unplaced=bool(discounted.any()))
        left_out = self.rows_at(case, discounted) if discounted.any() else None
        return Grounds(
            self.rows_at(case, ~discounted), left_out, simulated=self.predictor is not None
        )

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        model, settings = self.fitted.model, self.fitted.settings
        costs: list[list[Array]] = []
        if not self.prediction.like_the_data:
            raise SettingError(
                "CrossValidated needs held-out rows like the outcome that is decided for, and "
                "there are none for dependent rows, fitted effects or another variable. Use "
                "Credible(), or backtest a sweep of radii with rp.compare."
            )
        if any(program.loss is not self.loss for program in self.programs):
            raise SettingError(
                "CrossValidated needs unit costs for the held-out rows, but these are for the rows "
                "of given. Use Credible(), or give the radius as a number."
            )
        self.fitted.require_unchanged()
        for train, test in make_splits(splits, model.outcome_table, settings.seed, self.loss.label):
            if costs and clock.cuts_short():
                break
            if self._rows_differ:
                test = test[evenly(len(test), min(len(test), _HELD_OUT_ROWS))]
            refit = FittedModel.fit(model.subset(train), settings)
            given = predict(refit, Query(model.given(test)))
            programs = ModelEvidence(refit, self.cost, self.ambiguity, given, self.size).programs
            by_radius = [[p.solve(p.floor + offset).x for p in programs] for offset in offsets]
            costs.append([decision.realised(self.loss, xs, model.y[test]) for xs in by_radius])
        return np.array(
            [self.loss.objective(c, uniform(len(c))) for c in np.concatenate(costs, axis=1)]
        )
