"""The problem that a fitted model poses: its predictive at each case, and its rows beside that."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.calibration.correction import rows_are_a_sample
from robas_ppl.calibration.judge import SIGNIFICANT
from robas_ppl.core import clock
from robas_ppl.core.data import Array, evenly
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Note
from robas_ppl.core.scenarios import Needs, ScenarioArrays, Scenarios, require_size, uniform
from robas_ppl.core.splits import Splitting, make_splits
from robas_ppl.decision import bound, model_checks, own_decision
from robas_ppl.decision.bound import BoundRows
from robas_ppl.decision.problem import Problem, Solved
from robas_ppl.decision.training_rows import TrainingRows
from robas_ppl.fitting.fitted import Fitted, fit
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.query import Query
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.prediction import Prediction
from robas_ppl.radius.base import Sample
from robas_ppl.results.decision import Report
from robas_ppl.solvers.program import Program

# With covariates every held-out row needs a program of its own, so few are judged.
_HELD_OUT_ROWS = 32


class FitProblem(Problem):
    """`settings` are the decision's, and each case has `size` scenarios."""

    def __init__(
        self, fitted: Fitted, settings: Settings, prediction: Prediction, size: int
    ) -> None:
        self.fitted, self.settings, self.size = fitted, settings, size
        self.cost, self.limits, self.tuning = settings.cost, settings.subject_to, settings.tuning
        by_the_ppl = isinstance(prediction.plain, NativePredictor)
        self.ambiguity = ambiguity = settings.chosen_set(plain_rows=not by_the_ppl)
        # Two of the KL sets are defined by the model's own draws, which no rows can correct.
        if ambiguity._needs & (Needs.DRAW_GROUPS | Needs.LOG_RATIO):
            prediction = replace(prediction, correction=None)
        self.prediction, self.cases = prediction, prediction.cases
        self.rows = TrainingRows(fitted, prediction, ambiguity._rule._outliers_are_real)
        self.has_doubted_rows = bool(self.rows.doubted.any())
        self.prior_rows = 0.0 if fitted.draws is None else fitted.draws.prior_rows
        columns = (prediction.plain or fitted.model).columns
        require_size("scenarios", size, columns.size * self.case_count)
        centres = self._centres()
        typical = fitted.model.y if prediction.like_the_data else centres[0].points
        if self.cases and columns.size == 1 and self.cost._varies_by_case(columns):
            losses = [each._bind(columns, typical) for each in self.cost._by_case(self.cases)]
            centres *= len(losses) // len(centres)  # without a model, the cases share scenarios
        else:
            losses = [self.cost._bind(columns, typical)] * len(centres)
        losses = [loss.around(c, self.limits) for loss, c in zip(losses, centres, strict=True)]
        self.loss, self.centres = losses[0], centres
        self.programs = [ambiguity._program(*each) for each in zip(centres, losses, strict=True)]

    @property
    def _needs(self) -> Needs:
        """The bound too needs the draws, where few rows or none are like the outcome."""
        has_rows = self.rows.are_a_sample and len(self.fitted.model) >= 2 * bound.FEW_ROWS
        return self.ambiguity._needs if has_rows else self.ambiguity._needs | Needs.BY_DRAW

    def _centres(self) -> list[Scenarios]:
        needs, rows = self._needs, self.rows
        arrays = self.fitted.scenarios(self.prediction, self.size, needs)
        centres = [arrays[case] for case in range(len(arrays))]
        if Needs.COVER in needs and self.prediction.like_the_data:
            return [replace(c, cover=rows.at(i, rows.unmarked).rows) for i, c in enumerate(centres)]
        return centres

    @property
    def centre_is_refuted(self) -> bool:
        misfit = self.fitted.calibration.misfit
        if misfit is None or self.prediction.correction or not rows_are_a_sample(self.fitted.model):
            return False
        if self.ambiguity._rule._outliers_are_real and self.rows.suspects.any():
            return True
        return misfit.p_value < SIGNIFICANT

    def sample(self, case: int) -> Sample | None:
        rows = self.rows
        if not rows.are_a_sample:
            return None
        return rows.at(
            case, rows.unmarked if self.ambiguity._rule._trusts_outliers else ~rows.suspects
        )

    def bound_rows(self, case: int) -> BoundRows:
        if not self.rows.are_a_sample:
            return BoundRows(None)
        return self.rows.for_bound(case, self.tuning.doubt_power)

    @cached_property
    def prediction_if_real(self) -> Prediction | None:
        return self.fitted.if_real(self.prediction)

    @cached_property
    def _scenarios_if_real(self) -> ScenarioArrays | None:
        real = self.prediction_if_real
        return None if real is None else self.fitted.scenarios(real, self.size, Needs.NOTHING)

    def if_real(self, case: int) -> Program | None:
        """Rows like the outcome are mixed into the centre, at their share of the data."""
        case %= len(self.programs)
        centre, loss, rows = self.centres[case], self.programs[case].loss, self.rows
        if not rows.are_a_sample:
            arrays = self._scenarios_if_real
            return None if arrays is None else Nominal()._program(arrays[case], loss)
        doubted = rows.at(case, rows.doubted)
        counts = np.r_[(~rows.discounted).sum() * centre.weights, doubted.counts]
        points = np.vstack([centre.points, doubted.rows])
        mixed = Scenarios(points, counts / counts.sum(), centre.columns, centre.discrete)
        return Nominal()._program(mixed, loss)

    def check(self, solved: list[Solved], report: Report) -> tuple[Note, ...]:
        real = (
            None if self.rows.are_a_sample or not self.has_doubted_rows else self.prediction_if_real
        )
        return model_checks.notes(self.rows, self.settings, solved, report, real)

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        fitted, model, marks = self.fitted, self.fitted.model, self.fitted.estimate.marks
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
        fitted.require_unchanged()
        settings = replace(self.settings, ambiguity=self.ambiguity)
        for train, test in make_splits(splits, model.outcome_table, settings.seed, self.loss.label):
            if costs and clock.cuts_short():
                break
            test = test[self.rows.unmarked[test]]
            if not len(test):
                continue
            if self.rows.differ_by_case:
                test = test[evenly(len(test), min(len(test), _HELD_OUT_ROWS))]
            refit = fit(model.subset(train), fitted.settings, marks.at(train))
            given = refit.predict(Query(model.given(test)))
            programs = FitProblem(refit, settings, given, self.size).programs
            by_radius = [[p.solve(p.floor + offset).x for p in programs] for offset in offsets]
            costs.append([own_decision.realised(self.loss, xs, model.y[test]) for xs in by_radius])
        return np.array(
            [self.loss.objective(c, uniform(len(c))) for c in np.concatenate(costs, axis=1)]
        )
