"""The work of a comparison: decide on one split's training rows, and score on the rest."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity, Ball
from robas_ppl.ambiguity.kl import KL
from robas_ppl.core import runtime
from robas_ppl.core.data import Array, Axis, Table
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import as_text
from robas_ppl.core.scenarios import Scenarios, uniform
from robas_ppl.costs.base import Loss
from robas_ppl.models.model import Model
from robas_ppl.results.comparison import Decisions, Score
from robas_ppl.workflow import decision, executors, limits
from robas_ppl.workflow.decision import Solved
from robas_ppl.workflow.decorator import RobustModel
from robas_ppl.workflow.evidence import ModelEvidence
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.holdout import Forecast, Holdout, Split
from robas_ppl.workflow.prediction import predict
from robas_ppl.workflow.request import SCENARIOS
from robas_ppl.workflow.rival import Rival, RivalError, held_out_rows
from robas_ppl.workflow.samples import SampleEvidence
from robas_ppl.workflow.settings import Settings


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

    def cut(self, model: RobustModel) -> tuple[Holdout, Split]:
        holdout = Holdout(model._with_data((), self.data), self.forecast)
        return holdout, holdout.split(self.train, self.test)

    def blank(self, label: str, radius: float = np.nan) -> Score:
        costs = np.full(len(scored_rows(self.test, self.forecast)), np.nan)
        return Score(label, radius, self.number, costs)


@dataclass(frozen=True)
class ModelTask:
    """One posterior fit on one split, and every method that uses it."""

    methods: dict[str, RobustModel]
    fold: Fold

    def failures(self, error: BaseException, labels: Any = None) -> list[Score]:
        return [
            _failed(blank, error)
            for label in labels or self.methods
            for blank in self._blanks(label)
        ]

    def _blanks(self, label: str) -> list[Score]:
        ambiguity = self.methods[label]._settings.ambiguity
        swept = (ambiguity._rule._sweep if ambiguity else None) or [np.nan]
        return [self.fold.blank(label, radius) for radius in swept]

    def run(self) -> list[Score]:
        first, started = next(iter(self.methods.values())), time.perf_counter()
        with runtime.modelling():
            try:
                holdout, split = self.fold.cut(first)
                fitted = FittedModel.fit(split.training, first._settings)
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

    def _score(self, label: str, fitted: FittedModel, split: Split, table: Table) -> list[Score]:
        settings, started = self.methods[label]._settings, time.perf_counter()
        ambiguity = settings.ambiguity
        if ambiguity is not None:
            ambiguity = _on_training_rows(ambiguity, table, self.fold.train)
        loss, solved = _decide(fitted, split, replace(settings, ambiguity=ambiguity))
        scores = []
        seconds = (time.perf_counter() - started) / len(solved.choices[0])
        for at, blank in enumerate(self._blanks(label)):
            choices = [case[at] for case in solved.choices]
            scores.append(
                replace(
                    _scored(blank, loss, [c.solution.x for c in choices], split),
                    worst_case_cost=float(np.mean([c.solution.worst.value for c in choices])),
                    cost_bound=float(np.mean([case[at].cost_bound for case in solved.appraisals])),
                    radius_used=float(np.mean([c.radius for c in choices])),
                    decide_seconds=seconds,
                    warnings=as_text(fitted.notes + solved.notes),
                )
            )
        return scores


@dataclass(frozen=True)
class RivalTask:
    """A plain function on one split. `model` says how to cut the data, and what the cost is."""

    rival: Rival
    model: RobustModel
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
        fold, cost = self.fold, self.model._settings.cost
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
    costs = decision.realised(loss, xs, split.truth)
    # An order for the only column is a number, not a vector of one.
    scalar = loss.in_outcome_units and all(axis.size == 1 for axis in loss.axes)
    values = np.array([loss.decision(x) for x in xs])
    return replace(
        blank,
        costs=costs,
        objective=loss.objective(costs, uniform(len(costs))),
        decisions=Decisions(values, () if scalar else loss.axes, _by_row(split)),
    )


def _decide(fitted: FittedModel, split: Split, settings: Settings) -> tuple[Loss, Solved]:
    asked, width = split.asked, split.truth.shape[1]
    if fitted.draws is None and asked.outcome is not None:
        return _from_past_windows(fitted.model, width, settings)
    prediction = predict(fitted, asked)
    if prediction.predictor is not None and prediction.predictor.columns.size != width:
        raise SettingError(
            f"outcome={asked.outcome!r} has {prediction.predictor.columns.size} values, but the "
            f"held-out rows have {width}. Hold out as many rows as are forecast, as with "
            "TimeSeriesSplit(test_size=...)."
        )
    cost, ambiguity = settings.cost, settings.chosen_set(prediction.default_set)
    evidence = ModelEvidence(fitted, cost, ambiguity, prediction, SCENARIOS)
    solved = limits.solve(settings.subject_to, cost, ambiguity, evidence, evidence.cases)
    return evidence.loss, solved


def _from_past_windows(training: Model, width: int, settings: Settings) -> tuple[Loss, Solved]:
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
    cost, ambiguity = settings.cost, settings.chosen_set(KL())
    loss = cost._bind(scenarios.columns, windows)
    evidence = SampleEvidence(ambiguity, scenarios, loss, len(training) // horizon)
    return loss, limits.solve(settings.subject_to, cost, ambiguity, evidence)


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
