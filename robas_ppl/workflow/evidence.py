"""A fitted model as the evidence that a radius rule consults."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import kernels
from robas_ppl.core.data import Array, evenly
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs, Scenarios, require_size, uniform
from robas_ppl.core.splits import Splitting, make_splits
from robas_ppl.costs.base import Cost
from robas_ppl.models.query import Query
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.simulated import SimulatedRows
from robas_ppl.radius.base import Evidence, Sample
from robas_ppl.solvers.program import Program
from robas_ppl.workflow import decision
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.prediction import Prediction, predict

# With covariates every judged row needs a program of its own, so few are judged, on few scenarios.
_JUDGED_ROWS, _JUDGED_SCENARIOS = 32, 200


class ModelEvidence(Evidence):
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
        self.prediction, self.predictor, self.cases = (
            prediction,
            prediction.predictor,
            prediction.cases,
        )
        columns = (self.predictor or fitted.model).columns
        require_size("scenarios", size, columns.size * self.case_count)
        self.prior_rows = 0.0 if fitted.draws is None else fitted.draws.prior_rows
        cases = self._scenarios(self.predictor, size)
        self.loss = cost._bind(
            columns, fitted.model.y if prediction.like_the_data else cases[0].points
        )
        self.programs = [ambiguity._program(each, self.loss) for each in cases]

    @property
    def case_count(self) -> int:
        return self.cases.size if self.cases else 1

    @property
    def _rows_differ(self) -> bool:
        """Whether each training row has a predictive of its own."""
        return self.predictor is not None and bool(self.fitted.model.covariates)

    def solve(self) -> decision.Solved:
        return decision.solve(self.ambiguity, self, self.case_count)

    def _scenarios(self, predictor: Predictor | None, size: int) -> list[Scenarios]:
        needs = self.ambiguity._needs
        cases = self.fitted.scenarios(predictor, size, needs)
        if Needs.COVER in needs and self.prediction.like_the_data:
            return [replace(each, cover=self._rows_seen_from(each)) for each in cases]
        return cases

    def _rows_seen_from(self, scenarios: Scenarios) -> Array:
        """The data; with covariates, the extreme residuals moved to this case."""
        residuals = self.fitted.residuals
        if not self._rows_differ or residuals is None:
            return self.fitted.model.y
        centre, spread = kernels.row_scales(scenarios.points[None])
        extremes = np.array([residuals.rows.min(axis=0), residuals.rows.max(axis=0)])
        return np.clip(centre + spread * extremes, *scenarios.outcome_limits())

    @property
    def discounted(self) -> Array:
        """The flagged rows, unless they are too many to be the exception."""
        flagged = self.fitted.outliers
        return flagged & (flagged.mean() < 0.5)

    def representatives(self, chosen: Array) -> tuple[Array, Array]:
        """The chosen rows, or with covariates a few that span their residuals; and their counts."""
        rows, residuals = np.flatnonzero(chosen), self.fitted.residuals
        if not self._rows_differ or residuals is None or len(rows) <= _JUDGED_ROWS:
            return rows, np.ones(len(rows))
        sizes = residuals.rows[rows] * residuals.spreads[rows]
        sizes = sizes[:, 0] if sizes.shape[1] == 1 else np.abs(sizes).sum(axis=1)
        # Each stratum is represented by the row nearest its mean, so heavy tails keep their weight.
        strata = np.array_split(np.argsort(sizes), _JUDGED_ROWS)
        picks = [s[np.abs(sizes[s] - sizes[s].mean()).argmin()] for s in strata]
        return rows[picks], np.array([len(s) for s in strata], float)

    def programs_at(self, rows: Array) -> list[Program]:
        """The program at each of these training rows; none if the rows are all alike."""
        if not self._rows_differ:
            return []
        model = self.fitted.model
        if model.simulator.row_wise:
            predictor = predict(self.fitted, Query(model.given(rows))).predictor
        else:
            # Given as new rows they would follow the data, and an ODE would run back in time.
            predictor = SimulatedRows(model.simulator, among=rows)
        cases = self._scenarios(predictor, min(self.size, _JUDGED_SCENARIOS))
        return [self.ambiguity._program(each, self.loss) for each in cases]

    @cached_property
    def _judged(self) -> tuple[Array, Array]:
        if self.ambiguity._rule._trusts_outliers:
            return self.representatives(np.ones(len(self.fitted.model), bool))
        return self.representatives(~self.discounted)

    def sample(self) -> Sample | None:
        if not self.prediction.like_the_data:
            return None
        rows, counts = self._judged
        return Sample(self.fitted.model.y[rows], counts)

    def sample_programs(self) -> Sequence[Program]:
        return self.programs_at(self._judged[0]) if self.prediction.like_the_data else []

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        model, settings, costs = self.fitted.model, self.fitted.settings, []
        if not self.prediction.like_the_data:
            raise SettingError(
                "CrossValidated needs held-out rows like the outcome that is decided for, and "
                "there are none for dependent rows, fitted effects or another variable. Use "
                "Credible(), or backtest a sweep of radii with rp.compare."
            )
        self.fitted.require_unchanged()
        for train, test in make_splits(splits, model.outcome_table, settings.seed, self.loss.label):
            if self._rows_differ:
                test = test[evenly(len(test), min(len(test), _JUDGED_ROWS))]
            refit = FittedModel.fit(model.subset(train), settings)
            given = predict(refit, Query(model.given(test)))
            programs = ModelEvidence(refit, self.cost, self.ambiguity, given, self.size).programs
            by_radius = [[p.solve(p.floor + offset).x for p in programs] for offset in offsets]
            costs.append([decision.realised(self.loss, xs, model.y[test]) for xs in by_radius])
        return np.array(
            [self.loss.objective(c, uniform(len(c))) for c in np.concatenate(costs, axis=1)]
        )
