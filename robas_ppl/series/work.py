"""The work on each of many series, wherever it runs. Only plain data travel to and from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from robas_ppl.calibration.time import pooling
from robas_ppl.calibration.time.history import ALONE, History, Pooled
from robas_ppl.core import runtime
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import RobasError
from robas_ppl.core.fingerprint import Fingerprint
from robas_ppl.decision.answer import Answer, Question, answer, answered, posed, refuse_early
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.problem import choose_together
from robas_ppl.decision.request import Request
from robas_ppl.fitting import fitted as fitting
from robas_ppl.fitting import updating
from robas_ppl.fitting.binding import Specification
from robas_ppl.fitting.fitted import Draft, Estimate, Fitted
from robas_ppl.fitting.settings import Settings
from robas_ppl.models import query
from robas_ppl.models.fingerprint import fingerprint
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.models.simulation.simulator import model_changed
from robas_ppl.radius.search import MOST_TOGETHER
from robas_ppl.results import basis
from robas_ppl.results.basis import SeriesFacts
from robas_ppl.results.frame import to_frame
from robas_ppl.series.long_frame import Columns

# Densities agree between machines far more closely than this.
_SAME = 1e-6
# Levels are followed for this many series at once, or for this many rows times columns. Until then
# each of those may hold 8 kB of simulations.
_MOST_SERIES, _MOST_VALUES = 64, 20_000

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Series:
    """One series' arguments, the settings with its own unit costs, and its columns of dates."""

    arguments: Mapping[str, Any]
    settings: Settings
    dates: Sequence[Array] = ()


@dataclass(frozen=True)
class FittedSeries:
    """A fit without its model, which is far larger. `mark` tells whether that has changed."""

    series: Series
    estimate: Estimate
    mark: Fingerprint | Array | None


def _mark(model: Model, draws: Draws | None) -> Fingerprint | Array | None:
    """A fingerprint runs the model at the series' own length. The simulator's mark is free."""
    if draws is None:
        return None
    if model.independent and model.simulator.has_density:
        return model.simulator.mark
    return fingerprint(model, draws)


def _is_unchanged(before: Fingerprint | Array | None, now: Fingerprint | Array | None) -> bool:
    if isinstance(before, Fingerprint) and isinstance(now, Fingerprint):
        return before.difference(now) is None
    if isinstance(before, np.ndarray) and isinstance(now, np.ndarray):
        return before.shape == now.shape and np.allclose(before, now, _SAME, 0, equal_nan=True)
    return before is now


def restored(user_model: Any, stored: FittedSeries, peers: Peers | None = None) -> Fitted:
    """The fit again, unless the model is no longer the one that was fitted."""
    settings = stored.series.settings
    model = Specification(user_model, settings).again(stored.series.arguments, peers)
    if not _is_unchanged(stored.mark, _mark(model, stored.estimate.draws)):
        raise model_changed()
    return Fitted.of(model, settings, stored.estimate)


def fit(
    user_model: Any, batch: Sequence[Series], peers: Peers | None = None
) -> Iterator[FittedSeries | Exception]:
    """Each series' fit, or its error."""
    peers = peers or Peers()
    drafts: list[Draft | Exception] = []
    for number, series in enumerate(batch, 1):
        drafts.append(_attempt(_draft, user_model, series, peers))
        pending = [each for each in drafts if isinstance(each, Draft)]
        held = sum(each.model.y.size for each in pending)
        can_wait = series.settings.time and number < len(batch)
        if can_wait and len(pending) < _MOST_SERIES and held < _MOST_VALUES:
            continue
        with runtime.numerics():
            histories = iter(fitting.histories_of(pending))
        for each in drafts:
            yield _attempt(_completed, each, next(histories)) if isinstance(each, Draft) else each
        drafts = []


def _attempt(work: Callable[..., _Made], *arguments: Any) -> _Made | Exception:
    try:
        with runtime.modelling():
            return work(*arguments)
    except Exception as error:
        return _portable(error)


def _draft(user_model: Any, series: Series, peers: Peers) -> Draft:
    own = Specification(user_model, series.settings)
    with series.settings.counting_calls(to_fit=True):
        model, stamps = own.with_stamps((), series.arguments, peers, series.dates)
        refuse_early(model, series.settings)
        return fitting.draft(model, series.settings, stamps=stamps)


def _completed(draft: Draft, history: History | None) -> FittedSeries:
    return _stored(draft.completed(history))


def _stored(fitted: Fitted) -> FittedSeries:
    series = Series(fitted.model.original, fitted.settings)
    return FittedSeries(series, fitted.estimate, _mark(fitted.model, fitted.draws))


def update(
    user_model: Any, batch: Sequence[tuple[FittedSeries, Series] | Series]
) -> Iterator[FittedSeries | Exception]:
    """Each series' fit with its new rows, or its error. One that has no fit yet gets its first."""
    peers = Peers()
    for task in batch:
        if isinstance(task, Series):
            yield from fit(user_model, [task], peers)
        else:
            yield _attempt(_updated, user_model, *task, peers)


def _updated(user_model: Any, stored: FittedSeries, new: Series, peers: Peers) -> FittedSeries:
    return _stored(updating.update(restored(user_model, stored, peers), (), new.arguments))


def pooled(fits: Sequence[FittedSeries]) -> Pooled:
    histories = [history for each in fits if (history := each.estimate.calibration.history)]
    return pooling.pool(histories) if histories else ALONE


def decide(
    user_model: Any, batch: Sequence[tuple[FittedSeries, Request]]
) -> Iterator[SeriesFacts | Exception]:
    """Each series' rows of the table, or its error. One with a time limit is decided alone."""
    peers = Peers()
    waiting: list[Question | Exception] = []
    for number, (stored, request) in enumerate(batch, 1):
        if request.time_limit is not None:
            yield _attempt(_decided_alone, user_model, stored, request, peers)
            continue
        waiting.append(_attempt(_posed, user_model, stored, request, peers))
        problems = [each.problem for each in waiting if isinstance(each, Question)]
        if number < len(batch) and sum(each.case_count for each in problems) < MOST_TOGETHER:
            continue
        _attempt(choose_together, [each for each in problems if isinstance(each, FitProblem)])
        for each in waiting:
            yield _attempt(_decided, each) if isinstance(each, Question) else each
        waiting = []


def _posed(user_model: Any, stored: FittedSeries, request: Request, peers: Peers) -> Question:
    fitted = restored(user_model, stored, peers)
    return posed(fitted, _without_spare_columns(fitted, request))


def _decided(question: Question) -> SeriesFacts:
    return _table(answered(question))


def _decided_alone(
    user_model: Any, stored: FittedSeries, request: Request, peers: Peers
) -> SeriesFacts:
    fitted = restored(user_model, stored, peers)
    return _table(answer(fitted, _without_spare_columns(fitted, request)))


def _table(found: Answer) -> SeriesFacts:
    fitted, frame = found.fitted, to_frame(found.groups)
    table = frame.assign(
        posterior=fitted.estimate.method.name,
        rows=fitted.rows.size,
        rows_discounted=int(found.discounted.sum()),
        warning=found.groups["decision"].attrs["warnings"],
    )
    past = basis.past_rows(fitted.rows.index, fitted.outcome_table.values, found.discounted)
    facts = basis.with_facts(frame, found.groups).drop(columns=frame.columns)
    return SeriesFacts(table, facts, basis.recent(past))


def _without_spare_columns(fitted: Fitted, request: Request) -> Request:
    """Beside new rows a frame's other columns, such as the outcome, are ignored, as by `Fit`."""
    if not isinstance(request.given, Columns):
        return request
    given, time = request.given, fitted.settings.time
    when = {name: given[name] for name in (time._names if time else ()) if name in given}
    own = {name: value for name, value in given.items() if name in fitted.model.original}
    rows = query.read(fitted.model, own, request.outcome).rows
    return replace(request, given={**rows, **when} or own)


def _portable(error: Exception) -> Exception:
    """Without its traceback, which holds the model; and as ours, which any process can read."""
    if isinstance(error, RobasError):
        return copy(error)
    return RobasError(f"{type(error).__name__}: {error}")
