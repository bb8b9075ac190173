"""The work of a comparison: decide on one split's training rows, and score on the rest."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity, Ball
from robas_ppl.backtests.holdout import Forecast, Holdout, Split
from robas_ppl.backtests.rival import Rival, RivalError, held_out_rows
from robas_ppl.core import executors, runtime
from robas_ppl.core.data import Array, Axis, Table
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import as_text
from robas_ppl.core.scenarios import Scenarios, uniform
from robas_ppl.costs.base import Loss
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.own_decision import realised
from robas_ppl.decision.pipeline import decide
from robas_ppl.decision.problem import Problem
from robas_ppl.decision.request import SCENARIOS
from robas_ppl.decision.samples import SampleProblem
from robas_ppl.fitting.binding import Specification
from robas_ppl.fitting.fitted import Fitted, fit
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.model import Model
from robas_ppl.results.comparison import Decisions, Score


def scored_rows(test: Array, forecast: Forecast | None) -> Array:
    """The rows that have a cost. A forecast has one, which stands at its first row."""
    return test if forecast is None else test[:1]


@dataclass(frozen=True)
class Fold:
    """One split of the data. It holds no traced model, so it can go to another process."""

    data: dict[str, Any]
    number: int
    train: Array
    test: Array
    forecast: Forecast | None

    def cut(self, model: Specification) -> tuple[Holdout, Split]:
        holdout = Holdout(model.with_data((), self.data), self.forecast)
        return holdout, holdout.split(self.train, self.test)

    def blank(self, label: str, radius: float = np.nan) -> Score:
        costs = np.full(len(scored_rows(self.test, self.forecast)), np.nan)
        return Score(label, radius, self.number, costs)


@dataclass(frozen=True)
class ModelTask:
    """One posterior fit on one split, and every method that uses it."""

    methods: dict[str, Specification]
    fold: Fold

    def failures(self, error: BaseException, labels: Any = None) -> list[Score]:
        return [
            _failed(blank, error)
            for label in labels or self.methods
            for blank in self._blanks(label)
        ]

    def _blanks(self, label: str) -> list[Score]:
        ambiguity = self.methods[label].settings.ambiguity
        swept = (ambiguity._rule._sweep if ambiguity else None) or [np.nan]
        return [self.fold.blank(label, radius) for radius in swept]

    def run(self) -> list[Score]:
        first, started = next(iter(self.methods.values())), time.perf_counter()
        with runtime.modelling():
            try:
                holdout, split = self.fold.cut(first)
                fitted = fit(split.training, first.settings)
            except Exception as error:
                return self.failures(error)
            seconds, scores = time.perf_counter() - started, []
            for label in self.methods:
                try:
                    scored = self._score(label, fitted, split, holdout.table)
                    scores += [replace(score, fit_seconds=seconds) for score in scored]
                except Exception as error:
                    scores += self.failures(error, [label])
        return scores

    def _score(self, label: str, fitted: Fitted, split: Split, table: Table) -> list[Score]:
        settings, started = self.methods[label].settings, time.perf_counter()
        if settings.ambiguity is not None:
            ambiguity = _on_training_rows(settings.ambiguity, table, self.fold.train)
            settings = replace(settings, ambiguity=ambiguity)
        fitted = fitted.for_decision(settings.ambiguity)
        decided, blanks, scores = decide(_problem(fitted, split, settings)), self._blanks(label), []
        seconds = (time.perf_counter() - started) / len(blanks)
        for at, blank in enumerate(blanks):
            xs = [each.choices[at].solution.x for each in decided.solved]
            decisions = [case.decisions[at] for case in decided.report.cases]
            scores.append(
                replace(
                    _scored(blank, decided.solved[0].program.loss, xs, split),
                    worst_case_cost=float(np.mean([d.worst_case_cost for d in decisions])),
                    cost_bound=float(np.mean([d.cost_bound for d in decisions])),
                    radius_used=float(np.mean([d.radius for d in decisions])),
                    decide_seconds=seconds,
                    warnings=as_text(fitted.notes + decided.notes),
                )
            )
        return scores


@dataclass(frozen=True)
class RivalTask:
    """A plain function on one split. `model` says how to cut the data, and what the cost is."""

    rival: Rival
    model: Specification
    fold: Fold

    def failures(self, error: BaseException) -> list[Score]:
        return [_failed(self.fold.blank(self.rival.label), error)]

    def run(self) -> list[Score]:
        try:
            return [self._score()]
        except RivalError:
            raise
        except Exception as error:
            return self.failures(error)

    def _score(self) -> Score:
        fold, cost = self.fold, self.model.settings.cost
        with runtime.modelling():
            holdout, split = fold.cut(self.model)
            data, given = holdout.for_a_rival(split, fold.train, fold.test)
        only = next(iter(fold.data)) if len(fold.data) == 1 else ""
        started = time.perf_counter()
        returned = self.rival.call(data, given, only)
        seconds = time.perf_counter() - started
        rows = held_out_rows(given, len(split.truth)) if _by_row(split) else None
        with runtime.modelling():
            if split.truth.shape[1] == split.training.columns.size:
                loss = cost._bind(split.training.columns, split.training.y)
            else:
                loss = cost._bind(Axis("column", split.truth.shape[1]), split.truth)
            xs = self.rival.read(returned, loss, rows)
            score = _scored(fold.blank(self.rival.label), loss, xs, split)
        return replace(score, decide_seconds=seconds)


Task: TypeAlias = ModelTask | RivalTask


def _failed(blank: Score, error: BaseException) -> Score:
    return replace(blank, error=f"{type(error).__name__}: {error}")


def _by_row(split: Split) -> bool:
    return split.asked.outcome is None and bool(split.asked.rows)


def _scored(blank: Score, loss: Loss, xs: Sequence[Array], split: Split) -> Score:
    """With these decisions, and what they cost on the held-out rows."""
    costs = realised(loss, xs, split.truth)
    # An order for the only column is a number, not a vector of one.
    scalar = loss.in_outcome_units and all(axis.size == 1 for axis in loss.axes)
    values = np.array([loss.decision(x) for x in xs])
    return replace(
        blank,
        costs=costs,
        objective=loss.objective(costs, uniform(len(costs))),
        decisions=Decisions(values, () if scalar else loss.axes, _by_row(split)),
    )


def _problem(fitted: Fitted, split: Split, settings: Settings) -> Problem:
    asked, width = split.asked, split.truth.shape[1]
    if fitted.draws is None and asked.outcome is not None:
        return from_past_windows(fitted.model, width, settings)
    prediction = fitted.predict(asked)
    if prediction.plain is not None and prediction.plain.columns.size != width:
        raise SettingError(
            f"outcome={asked.outcome!r} has {prediction.plain.columns.size} values, but the "
            f"held-out rows have {width}. Hold out as many rows as are forecast, as with "
            "TimeSeriesSplit(test_size=...)."
        )
    return FitProblem(fitted, settings, prediction, SCENARIOS)


def from_past_windows(training: Model, width: int, settings: Settings) -> Problem:
    """A forecast with no model: every run of as many training rows is a scenario.

    The runs overlap, so for the radius they count as the number that would fit end to end.
    """
    horizon = width // training.columns.size
    if horizon > len(training):
        raise DataError(
            f"Empirical() forecasts {horizon} rows from past runs of that length, but there are "
            f"only {len(training)} training rows. Start the splits later."
        )
    starts = np.arange(len(training) - horizon + 1)
    windows = training.y[starts[:, None] + np.arange(horizon)].reshape(len(starts), width)
    scenarios = Scenarios(
        windows, uniform(len(windows)), Axis("column", width), training.graph.discrete
    )
    ambiguity, rows = settings.chosen_set(plain_rows=False), len(training) // horizon
    return SampleProblem(settings.cost, ambiguity, settings.subject_to, scenarios, rows)


def _on_training_rows(ambiguity: Ambiguity, outcome: Table, train: Array) -> Ambiguity:
    """The set, with the groups of a cross-validated radius cut to the rows that it will see."""
    rule = ambiguity._rule
    cut = rule._on_rows(outcome, train)
    return ambiguity if cut is rule else replace(cast(Ball, ambiguity), radius=cut)


def execute(tasks: list[Task], executor: Any) -> list[list[Score]]:
    if executor is None:
        return [task.run() for task in tasks]
    executors.require_usable(executor)
    futures = [executors.submit(executor, task.run) for task in tasks]
    done = []
    try:
        for task, future in zip(tasks, futures, strict=True):
            try:
                done.append(executors.result(future))
            except RivalError:
                raise
            except Exception as error:
                done.append(task.failures(error))
    finally:
        for future in futures:
            future.cancel()
    return done
