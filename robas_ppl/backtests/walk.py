"""Series, walked forward as a nightly job would: decide, see the outcome, update.

They take each period together, so that their decisions are solved as one batch.

A method is only ever handed the rows before the period that it decides, and that period's
covariates. The outcomes are read apart from it, for scoring.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from robas_ppl.backtests.folds import from_past_windows
from robas_ppl.backtests.holdout import by_position, without_column
from robas_ppl.backtests.ledger import Ledger
from robas_ppl.backtests.plan import Walk
from robas_ppl.backtests.rival import Rival, RivalError, held_out_rows
from robas_ppl.backtests.stock import StockLedger
from robas_ppl.core import runtime
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import ModelError, SettingError
from robas_ppl.core.notes import Note, as_text
from robas_ppl.decision.answer import predicted, problem_of, with_outcome
from robas_ppl.decision.pipeline import decide
from robas_ppl.decision.problem import Problem, choose_together
from robas_ppl.decision.request import SCENARIOS, Request
from robas_ppl.fitting import updating
from robas_ppl.fitting.fitted import Fitted, fit
from robas_ppl.fitting.settings import Settings
from robas_ppl.models import query
from robas_ppl.models.arguments import take
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.predictive.prediction import Prediction
from robas_ppl.results.comparison import Score
from robas_ppl.series import work
from robas_ppl.series.stored import FittedSeries

# So many series are walked together. Each holds its model and its scenarios meanwhile.
_MOST_SERIES = 64


def run(
    walks: Collection[Walk], tick: Callable[[], object] = lambda: None
) -> Iterator[list[Score]]:
    """Each walk's scores. A failure loses one period; a rival's mistake stops everything."""
    peers, first_fits = Peers(), _first_fits(walks)
    for is_rival, alike in groupby(walks, lambda walk: isinstance(walk.methods, Rival)):
        while batch := list(islice(alike, 1 if is_rival else _MOST_SERIES)):
            started = time.perf_counter()
            walkers = [_Walker(replace(walk, start=next(first_fits)), peers) for walk in batch]
            for walker in walkers:
                for ledger in walker.ledgers.values():
                    ledger.fit_seconds = (time.perf_counter() - started) / len(walkers)
            for at in range(max(len(walk.decided) for walk in batch)):
                going = [each for each in walkers if at < each.periods]
                _decide_together([posed for each in going for posed in each.pose(at)])
                for walker in going:
                    walker.close(at)
                    tick()
            yield from ([ledger.score() for ledger in each.ledgers.values()] for each in walkers)


class _Posed(NamedTuple):
    """One method's problem in one period, and the outcome that it will be scored on."""

    problem: Problem
    notes: tuple[Note, ...]
    ledger: Ledger
    at: int
    truth: Array


def _decide_together(posed: Sequence[_Posed]) -> None:
    if not posed:
        return
    started = time.perf_counter()
    with runtime.modelling():
        choose_together([each.problem for each in posed])
        share = (time.perf_counter() - started) / len(posed)
        for each in posed:
            started = time.perf_counter()
            try:
                _enter(each)
            except Exception as error:
                each.ledger.fail(error)
            each.ledger.decide_seconds += share + time.perf_counter() - started


def _enter(posed: _Posed) -> None:
    problem, notes, ledger, at, truth = posed
    decided = decide(problem)
    width = decided.report.columns.size
    if width != truth.shape[1] and not problem.cost._over_periods:
        raise SettingError(
            f"The decision is for {width} values, but its periods have {truth.shape[1]}. Set "
            "periods to the length of the forecast."
        )
    ledger.note([case.decisions[0] for case in decided.report.cases])
    ledger.warnings = ledger.warnings or as_text(notes + decided.notes)
    losses = [each.program.loss for each in decided.solved]
    ledger.enter(at, losses, [each.choices[0].solution.x for each in decided.solved], truth)


class _Walker:
    """One walk under way. It has no `periods` if its record cannot be read."""

    def __init__(self, walk: Walk, peers: Peers) -> None:
        self.walk, self.ledgers, self.periods = walk, walk.ledgers(), 0
        try:
            self.record = _Record(walk)
        except Exception as error:
            for ledger in self.ledgers.values():
                ledger.fail(error)
            return
        is_rival, self.periods = isinstance(walk.methods, Rival), len(walk.decided)
        self.steps = _RivalSteps(self.record) if is_rival else _ModelSteps(self.record, peers)
        for ledger in self.ledgers.values():
            ledger.open(walk.decided, int((walk.period >= walk.decided[0]).sum()))

    def pose(self, at: int) -> list[_Posed]:
        due = {label: each for label, each in self.ledgers.items() if each.is_due(at)}
        return self.steps.pose(at, self.walk.decided[at], due) if due else []

    def close(self, at: int) -> None:
        for ledger in self.ledgers.values():
            ledger.close(at, self.record.truth(self.walk.decided[at]))


def _first_fits(walks: Collection[Walk]) -> Iterator[FittedSeries | None]:
    """Those of one model are fitted together. One that fails is left to its walk, to try again."""

    def needs_one(walk: Walk) -> tuple[bool, int]:
        return walk.start is None and not isinstance(walk.methods, Rival), id(walk.model.model)

    for (needed, _), alike in groupby(walks, needs_one):
        own = list(alike)
        if needed:
            fits = work.fit(own[0].model.model, [each.series(each.decided[0]) for each in own])
            yield from (each if isinstance(each, FittedSeries) else None for each in fits)
        else:
            yield from (each.start for each in own)


class _Record:
    """The whole series, only to tell its outcomes from what is known beforehand."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        with runtime.modelling():
            self.model = walk.model.unchecked({**walk.columns, **walk.constants})
        self.outcomes = by_position(self.model).values if walk.actual is None else walk.actual
        if len(self.outcomes) != len(walk.period):
            raise ModelError(
                f"The model observes {len(self.outcomes)} of the series' {len(walk.period)} rows, "
                "and it is unclear which. Name the column to score on with actual=."
            )

    def truth(self, now: int) -> Array:
        truth = self.outcomes[self.walk.rows_of(now)]
        return truth.reshape(1, -1) if self.walk.plan.is_one_decision else truth

    def known(self, decided: Array) -> dict[str, Any]:
        """Of the rows to be decided: every argument but those that are observed.

        Whether a row will run out of stock is not known, so each is taken to be in stock.
        """
        model, origin, flag = self.model, self.model.origin, self.walk.flag
        rows = self.walk.arguments(decided)
        if flag is not None:
            rows[flag] = rows[flag] | True if _is_boolean(rows[flag]) else rows[flag] * 0 + 1
        observed = {*model.sources, *model.graph.other_observed}
        known = {name: values for name, values in rows.items() if name not in observed}
        if origin is not None and origin.column is not None:
            labels = model.tables[origin.argument].columns
            known[origin.argument] = without_column(rows[origin.argument], origin.column, labels)
        return known


class _ModelSteps:
    def __init__(self, record: _Record, peers: Peers) -> None:
        self.record, self.walk, self.peers = record, record.walk, peers
        self.fitted: Fitted | None = None
        self.seen = 0
        self.predictions: dict[tuple[int, int, Fitted], Prediction] = {}  # methods share the latest

    def pose(self, at: int, now: int, ledgers: Mapping[str, Ledger]) -> list[_Posed]:
        assert not isinstance(self.walk.methods, Rival)
        started, posed = time.perf_counter(), []
        with runtime.modelling():
            try:
                fitted = self._fitted_before(now)
            except Exception as error:
                for ledger in ledgers.values():
                    ledger.fail(error)
                return []
            seconds = time.perf_counter() - started
            for label, ledger in ledgers.items():
                ledger.fit_seconds += seconds
                try:
                    posed.append(self._posed(at, now, fitted, self.walk.methods[label], ledger))
                except Exception as error:
                    ledger.fail(error)
        return posed

    def _fitted_before(self, now: int) -> Fitted:
        walk, past = self.walk, self.walk.before(now)
        if self.fitted is None:
            self.fitted, self.seen = self._first(past), len(past)
        elif len(past) > self.seen:
            self.fitted = updating.update(self.fitted, (), walk.arguments(past[self.seen :]))
            self.seen = len(past)
        return self.fitted

    def _first(self, past: Array) -> Fitted:
        walk = self.walk
        if walk.start is not None:
            fitted = walk.start.restored(walk.model.model, self.peers)
        else:
            model, stamps = walk.model.with_stamps((), walk.arguments(past) | dict(walk.constants))
            fitted = fit(model.with_covariates_found(), walk.model.settings, stamps=stamps)
        if walk.actual is None and not _starts_with(self.record.model, fitted.model, past):
            raise ModelError(
                "The model's outcome changes as rows are added, as when it scales them by their "
                "mean. Prepare the outcome outside the model."
            )
        return fitted.with_estimate(fitted.estimate.pooled(walk.pooled))

    def _posed(
        self, at: int, now: int, fitted: Fitted, settings: Settings, ledger: Ledger
    ) -> _Posed:
        started, truth = time.perf_counter(), self.record.truth(now)
        fitted = fitted.for_decision(settings.ambiguity)
        problem = self._problem(now, fitted, replace(settings, cost=ledger.cost_at(at)), truth)
        ledger.decide_seconds += time.perf_counter() - started
        return _Posed(problem, fitted.notes, ledger, at, truth)

    def _problem(self, now: int, fitted: Fitted, settings: Settings, truth: Array) -> Problem:
        plan, model, rows = self.walk.plan, fitted.model, self.walk.foreseen(now, settings.cost)
        if fitted.draws is None and plan.is_one_decision:
            width = len(rows) if settings.cost._over_periods else truth.shape[1]
            return from_past_windows(model, width, settings)
        wanted = {*query.row_arguments(model), *(settings.time._names if settings.time else ())}
        given = {name: v for name, v in self.record.known(rows).items() if name in wanted}
        outcome, periods = None, None
        if plan.forecast is not None:
            outcome, own = plan.forecast.outcome, plan.forecast.given
            given = given if own is None else dict(own(rows) if callable(own) else own)
        elif plan.is_one_decision and not (given and model.independent) and not model.covariates:
            given, periods = {}, len(rows)
        joint = plan.is_one_decision and outcome is None
        uncensored = self.walk.flag is not None and any(model.graph.censored)
        request = Request(
            None, None, given or None, SCENARIOS, outcome, joint, uncensored, None, periods=periods
        )
        if (key := (now, len(rows), fitted)) not in self.predictions:
            self.predictions = {key: predicted(fitted, with_outcome(request, model, settings))}
        return problem_of(fitted, settings, self.predictions[key], SCENARIOS)


def _is_boolean(column: Any) -> bool:
    return np.asarray(column).dtype.kind == "b"


def _starts_with(whole: Model, start: Model, rows: Array) -> bool:
    observed = whole.graph.observed[rows[: len(start)]]
    return np.allclose(observed, start.graph.observed, atol=0, equal_nan=True)


class _RivalSteps:
    def __init__(self, record: _Record) -> None:
        self.record, self.walk = record, record.walk

    def pose(self, at: int, now: int, ledgers: Mapping[str, Ledger]) -> list[_Posed]:
        """A rival decides at once, and leaves nothing to solve."""
        (ledger,) = ledgers.values()
        try:
            self._enter(at, now, ledger)
        except RivalError:
            raise
        except Exception as error:
            ledger.fail(error)
        return []

    def _enter(self, at: int, now: int, ledger: Ledger) -> None:
        walk, rival, model = self.walk, self.walk.methods, self.record.model
        assert isinstance(rival, Rival)
        past, rows = walk.before(now), walk.foreseen(now, ledger.cost)
        given, truth = self.record.known(rows), self.record.truth(now)
        data = {name: take(values, past) for name, values in walk.others.items()}
        data |= walk.arguments(past) | dict(walk.constants)
        if rival.takes("state"):
            data["state"] = ledger.state
        started = time.perf_counter()
        returned = rival.call(data, given, model.sources[0] if len(model.sources) == 1 else "")
        ledger.decide_seconds += time.perf_counter() - started
        columns, typical = model.columns, np.nan_to_num(self.record.outcomes[past])
        if truth.shape[1] != columns.size:
            columns = Axis("column", truth.shape[1])
            typical = np.tile(typical, truth.shape[1] // typical.shape[1])
        with runtime.modelling():
            is_stock = isinstance(ledger, StockLedger)
            loss = ledger.loss if is_stock and ledger.loss else ledger.cost._bind(columns, typical)
            labels = None if walk.plan.is_one_decision else held_out_rows(given, len(truth))
            ledger.enter(at, [loss], rival.read(returned, loss, labels), truth)
