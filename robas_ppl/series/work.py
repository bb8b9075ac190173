"""The work on each of many series, wherever it runs. Only plain data travel to and from it."""

from collections.abc import Callable, Collection, Iterator
from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

from robas_ppl.calibration.time.history import History
from robas_ppl.core import runtime
from robas_ppl.core.errors import RobasError
from robas_ppl.decision.answer import Answer, Question, answer, answered, posed, refuse_early
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.problem import choose_together
from robas_ppl.decision.request import Request
from robas_ppl.fitting import fitted as fitting
from robas_ppl.fitting import updating
from robas_ppl.fitting.binding import Specification
from robas_ppl.fitting.fitted import Draft, Fitted
from robas_ppl.models import query
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.posteriors import lockstep
from robas_ppl.posteriors.lockstep import Steps
from robas_ppl.radius.search import MOST_TOGETHER
from robas_ppl.results import basis
from robas_ppl.results.basis import SeriesFacts
from robas_ppl.results.frame import to_frame
from robas_ppl.results.stacking import Rows
from robas_ppl.series.long_frame import Columns
from robas_ppl.series.stored import FittedSeries, Series

# Levels are followed for this many series at once, or for this many rows times columns. Until then
# each of those may hold 8 kB of simulations.
_MOST_SERIES, _MOST_VALUES = 64, 20_000

_Made = TypeVar("_Made")


def fit(
    user_model: Any, batch: Collection[Series], peers: Peers | None = None
) -> Iterator[FittedSeries | Exception]:
    """Each series' fit, or its error."""
    peers = peers or Peers()
    drafts: list[Draft | Exception] = []
    drafted = lockstep.together(_draft(user_model, series, peers) for series in batch)
    for number, draft in enumerate(drafted, 1):
        drafts.append(draft)
        pending = [each for each in drafts if isinstance(each, Draft)]
        held = sum(each.model.y.size for each in pending)
        can_wait = any(each.settings.time for each in pending) and number < len(batch)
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


def _draft(user_model: Any, series: Series, peers: Peers) -> Steps[Draft | Exception]:
    own = Specification(user_model, series.settings)
    try:
        with series.settings.counting_calls(to_fit=True):
            model, stamps = own.with_stamps((), series.arguments, peers, series.dates)
            refuse_early(model, series.settings)
            return (yield from fitting.draft(model, series.settings, stamps=stamps))
    except Exception as error:
        return _portable(error)


def _completed(draft: Draft, history: History | None) -> FittedSeries:
    return FittedSeries.of(draft.completed(history))


def update(
    user_model: Any, batch: Collection[tuple[FittedSeries, Series] | Series]
) -> Iterator[FittedSeries | Exception]:
    """Each series' fit with its new rows, or its error. One that has no fit yet gets its first."""
    peers = Peers()
    for task in batch:
        if isinstance(task, Series):
            yield from fit(user_model, [task], peers)
        else:
            yield _attempt(_updated, user_model, *task, peers)


def _updated(user_model: Any, stored: FittedSeries, new: Series, peers: Peers) -> FittedSeries:
    return FittedSeries.of(updating.update(stored.restored(user_model, peers), (), new.arguments))


def decide(
    user_model: Any, batch: Collection[tuple[FittedSeries, Request]]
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
    fitted = stored.restored(user_model, peers)
    return posed(fitted, _without_spare_columns(fitted, request))


def _decided(question: Question) -> SeriesFacts:
    return _table(answered(question))


def _decided_alone(
    user_model: Any, stored: FittedSeries, request: Request, peers: Peers
) -> SeriesFacts:
    fitted = stored.restored(user_model, peers)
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
    return SeriesFacts(*map(Rows.of, (table, facts.reset_index(drop=True), basis.recent(past))))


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
