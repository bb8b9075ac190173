"""A fitted model as the evidence for a decision."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import kernels
from robas_ppl.core.data import Array, Axis, evenly
from robas_ppl.core.scenarios import Scenarios, require_size, uniform
from robas_ppl.core.splits import make_splits
from robas_ppl.costs.base import Cost
from robas_ppl.models.model import Model, NewRows
from robas_ppl.posteriors.npl_mmd import ignored
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.predictive.diagnostics import Diagnostics
from robas_ppl.predictive.simulated import Forecast
from robas_ppl.radius.base import Evidence, Rule, Sample
from robas_ppl.solvers.program import Program
from robas_ppl.workflow import decision
from robas_ppl.workflow.settings import Settings

_JUDGED_ROWS, _JUDGED_SCENARIOS = 32, 200


class Belief:
    """A model with its posterior. It makes scenarios for any case, and keeps the usual ones."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        rng = np.random.default_rng(settings.seed)
        self.draws = settings.posterior._fit(model, rng, settings.progress)
        if self.draws is not None and isinstance(settings.posterior, NPLMMD):
            self.draws = replace(self.draws, notes=self.draws.notes + ignored.notes(self.draws))
        self._scenarios: dict[tuple[int, str], list[Scenarios]] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        return self.draws.notes if self.draws else ()

    @cached_property
    def forecast(self) -> Forecast | None:
        """The one predictive of a model without covariates."""
        if self.draws is None or self.model.covariates:
            return None
        return Forecast(self.draws, None, self.settings.seed)

    def forecast_at(self, given: NewRows | None) -> Forecast | None:
        if self.draws is None or given is None:
            return self.forecast
        return Forecast(self.draws, given, self.settings.seed)

    def scenarios(self, forecast: Forecast | None, count: int, needs: str) -> list[Scenarios]:
        y = self.model.y
        if forecast is None:
            require_size("The number of rows", *y.shape)
            return [Scenarios(y, uniform(len(y)), self.model.columns, whole=self.model.graph.whole)]
        if forecast is not self.forecast:
            return forecast.scenarios(count, needs)
        if (count, needs) not in self._scenarios:
            self._scenarios[count, needs] = forecast.scenarios(count, needs)
        return self._scenarios[count, needs]

    @cached_property
    def diagnostics(self) -> Diagnostics | None:
        return Diagnostics(self.draws, self.forecast, self.settings.seed) if self.draws else None

    @property
    def outliers(self) -> Array:
        return self.diagnostics.outliers if self.diagnostics else np.zeros(len(self.model), bool)


class Question(Evidence):
    """A belief, a cost and a set, at the rows of `given`."""

    def __init__(
        self, belief: Belief, cost: Cost, ambiguity: Ambiguity, given: Any, count: int
    ) -> None:
        model, self.cases = belief.model, None
        self.belief, self.cost, self.ambiguity, self.count = belief, cost, ambiguity, count
        if model.covariates or given is not None:
            given = model.read_given(given)
            self.cases = given.cases
        self.notes = given.notes if given and belief.draws else ()
        if belief.draws and model.graph.on_host and given is None:
            # A NumPy simulator cannot be copied, and runs again for each decision.
            belief.draws.simulator.require_unchanged()
        size = self.cases.size if self.cases else 1
        require_size("scenarios", count, model.columns.size * size)
        self.loss = cost._bind(model.columns, model.y)
        self.conditional = bool(model.covariates and belief.draws)
        self.prior_rows = belief.draws.prior_rows if belief.draws else 0.0
        self.forecast = belief.forecast_at(given)
        self.programs = self._programs(self.forecast, count)

    def _programs(self, forecast: Forecast | None, count: int) -> list[Program]:
        scenarios = self.belief.scenarios(forecast, count, self.ambiguity._needs)
        rule = self.ambiguity.radius
        if isinstance(rule, Rule) and rule._covers_outliers:
            scenarios = [replace(s, cover=self._rows_seen_from(s)) for s in scenarios]
        return [self.ambiguity._program(s, self.loss) for s in scenarios]

    def _rows_seen_from(self, scenarios: Scenarios) -> Array:
        """The data; with covariates, the extreme residuals moved to this case."""
        diagnostics = self.belief.diagnostics
        if not self.conditional or diagnostics is None:
            return self.belief.model.y
        centre, spread = kernels.row_scales(scenarios.points[None])
        rows = centre + spread * np.array([diagnostics.rows.min(0), diagnostics.rows.max(0)])
        return np.clip(rows, *scenarios.outcome_limits())

    def decide(self) -> decision.Decisions:
        cases: Axis | None = self.cases
        return decision.decide(self.ambiguity.radius, self, self.loss, cases.size if cases else 1)

    @property
    def discounted(self) -> Array:
        """The flagged rows, unless they are too many to be the exception."""
        flagged = self.belief.outliers
        return flagged & (flagged.mean() < 0.5)

    def stand_ins(self, chosen: Array) -> tuple[Array, Array]:
        """The chosen rows, or with covariates a few that span their residuals; and their counts."""
        rows, diagnostics = np.flatnonzero(chosen), self.belief.diagnostics
        if not self.conditional or diagnostics is None or len(rows) <= _JUDGED_ROWS:
            return rows, np.ones(len(rows))
        sizes = diagnostics.rows[rows] * diagnostics.spreads[rows]  # type: ignore[index]
        sizes = sizes[:, 0] if sizes.shape[1] == 1 else np.abs(sizes).sum(axis=1)
        # Each stratum is represented by the row nearest its mean, so heavy tails keep their weight.
        strata = np.array_split(np.argsort(sizes), _JUDGED_ROWS)
        picks = [s[np.abs(sizes[s] - sizes[s].mean()).argmin()] for s in strata]
        return rows[picks], np.array([len(s) for s in strata], float)

    def programs_at(self, rows: Array) -> list[Program]:
        """The programs at these training rows, on fewer scenarios."""
        model = self.belief.model
        forecast = self.belief.forecast_at(model.read_given(model.given(rows)))
        return self._programs(forecast, min(self.count, _JUDGED_SCENARIOS))

    @cached_property
    def _judged(self) -> tuple[Array, Array]:
        trusting = self.ambiguity.radius._trusts_outliers
        return self.stand_ins(
            np.ones(len(self.belief.model), bool) if trusting else ~self.discounted
        )

    def sample(self) -> Sample:
        return Sample(self.belief.model.y[self._judged[0]], self._judged[1])

    def sample_programs(self) -> Sequence[Program]:
        return self.programs_at(self._judged[0])

    def held_out(self, splits: Any, offsets: Array) -> Array:
        model, settings, costs = self.belief.model, self.belief.settings, []
        if self.belief.draws:
            self.belief.draws.simulator.require_unchanged()
        for train, test in make_splits(splits, model.outcome_table, settings.seed, self.loss.label):
            if self.conditional:
                test = test[evenly(len(test), min(len(test), _JUDGED_ROWS))]
            belief = Belief(model.subset(train), settings)
            given = model.given(test) if model.covariates else None
            programs = Question(belief, self.cost, self.ambiguity, given, self.count).programs
            xs = [[p.solve(p.floor + offset).x for p in programs] for offset in offsets]
            costs.append([decision.realised(self.loss, some, model.y[test]) for some in xs])
        return np.array(
            [self.loss.objective(c, uniform(len(c))) for c in np.concatenate(costs, axis=1)]
        )
