"""A query, answered for a fit that has `time`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from robas_ppl.calibration.time.history import History
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.dates import like
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.timeline import Stamps, Timeline, places_within
from robas_ppl.models import covariates
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.predictive.ahead import Ahead, Places
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.prediction import Prediction, predict
from robas_ppl.predictive.rows import Repeated, Together

# A row that is further ahead than this many periods has most likely a mistyped year.
_FURTHEST = 1000
# A variable is a forecast if it differs between this many runs under one draw.
_RUNS = 16


def predict_in_time(
    model: Model, draws: Draws, history: History, asked: Query, check: Callable[[], None]
) -> Prediction:
    """`check` is called before the user's function is run again."""
    if history.method.has_dynamics:
        prediction, places = _by_its_own_dynamics(model, draws, history, asked, check)
    else:
        prediction, places = _at_the_level(model, draws, history, asked, check)
    prediction = replace(prediction, asked=asked, like_the_data=False, covariates=None)
    if places is None or prediction.plain is None:
        return prediction
    ahead = Ahead(prediction.plain, history, places, history.errors.verdict.errors)
    return replace(prediction, ahead=ahead)


def _at_the_level(
    model: Model, draws: Draws, history: History, asked: Query, check: Callable[[], None]
) -> tuple[Prediction, Places]:
    name, timeline, record = model.graph.outcome, history.timeline, history.record
    if asked.outcome not in (None, name):
        raise SettingError(
            f"With time, the level is that of {name!r}, and nothing says how it moves "
            f"{asked.outcome!r}. Write the cost in terms of {name!r}, or leave time unset."
        )
    prediction = predict(model, draws, replace(asked, outcome=None, periods=None), check)
    plain, cases, stamps = prediction.plain, prediction.cases, asked.stamps
    assert plain is not None
    if asked.fitted_rows:
        places = Places(timeline.group, timeline.period, record.covariates, record.level)
    else:
        if not asked.rows and (asked.periods or asked.cases):
            cases = asked.cases or _next_periods(timeline, asked.periods or 1)
            plain = Repeated(plain, cases)
        elif asked.cases is not None and asked.cases.size != plain.cases.size:
            raise DataError(
                f"given has {plain.cases.size} rows, but the dates or groups of {asked.cases.size}."
            )
        group = _groups(model, timeline, stamps, plain.cases.size)
        known = _covariates(prediction, model, record.covariates.shape[1], len(group))
        places = Places(group, _periods(timeline, stamps, group), known)
    if asked.outcome or asked.periods:
        plain, cases = Together(plain, model.rows.name), None
    return replace(prediction, plain=plain, cases=cases), places


def _by_its_own_dynamics(
    model: Model, draws: Draws, history: History, asked: Query, check: Callable[[], None]
) -> tuple[Prediction, Places | None]:
    """The values of a forecast that the model names are taken for the next periods, in order."""
    prediction, timeline = predict(model, draws, asked, check), history.timeline
    plain, width = prediction.plain, model.columns.size
    assert plain is not None
    if asked.fitted_rows or plain.columns.size % width:
        return prediction, None
    rows = plain.cases.size * plain.columns.size // width
    varies = np.ones(rows, bool) if asked.outcome is None else _varies(plain, draws, rows)
    if not varies.any():
        return prediction, None
    group = np.full(rows, 0 if len(timeline.labels) == 1 else -1)
    if asked.stamps.groups is not None and len(asked.stamps.groups) == rows:
        group = timeline.labels.get_indexer(asked.stamps.groups)
    group = np.where(varies, group, -1)
    period = timeline.last[-1] + 1 + np.where(group < 0, 0, places_within(group))
    known = _covariates(prediction, model, history.record.covariates.shape[1], rows)
    return prediction, Places(group, period, known)


def _varies(plain: Predictor, draws: Draws, rows: int) -> Array:
    made = plain.simulate(draws.spaced(_RUNS), _RUNS, np.random.default_rng(0)).outcomes
    return np.ptp(made, axis=1).reshape(len(made), rows, -1).any(axis=(0, 2))


def _covariates(prediction: Prediction, model: Model, width: int, rows: int) -> Array:
    """NaN where they are not known."""
    known, plain = prediction.covariates, prediction.plain
    if isinstance(plain, NativePredictor) and plain.variant.rows is not None:
        known = covariates.new(model, plain.variant.rows)
    is_known = known is not None and known.shape == (rows, width)
    return known if known is not None and is_known else np.full((rows, width), np.nan)


def _next_periods(timeline: Timeline, count: int) -> Axis:
    dates = timeline.stamps.dates
    if dates is None:
        return Axis("case", count)
    return Axis("case", count, timeline.calendar.following(dates.max(), np.arange(count) + 1))


def _groups(model: Model, timeline: Timeline, stamps: Stamps, rows: int) -> Array:
    """A new group has no level of its own. A model that has covariates may know what to do."""
    if stamps.groups is None:
        return np.zeros(rows, int)
    group = timeline.labels.get_indexer(stamps.groups)
    if (group < 0).any() and not model.covariates:
        raise DataError(
            f"given holds the groups {list(stamps.groups[group < 0].unique()[:8])}, but the fit's "
            f"are {list(timeline.labels[:12])}. Use one of those."
        )
    return group


def _periods(timeline: Timeline, stamps: Stamps, group: Array) -> Array:
    """By their dates; or else each group's rows are its next periods."""
    fitted, last = timeline.stamps.dates, timeline.last
    if fitted is None:
        return last[group] + 1 + places_within(group)
    if stamps.dates is None:
        if timeline.has_repeats and places_within(group).any():
            raise DataError(
                "The fitted rows have several to a period, so it is unclear which periods the rows "
                f"of given are in. Give their dates, as {timeline.stamps.name or 'its index'}."
            )
        return last[-1] + 1 + places_within(group)
    dates = like(fitted, stamps.dates)
    moments = timeline.calendar.moments(dates)
    order = fitted.argsort()
    latest = np.zeros(len(last), int)  # in that order: each group's last row, and the last of all
    np.maximum.at(latest, timeline.group[order], np.arange(len(order)))
    latest[-1] = len(order) - 1
    seen = timeline.calendar.moments(fitted[order[latest[group]]])
    if (early := np.asarray(moments < seen if timeline.has_repeats else moments <= seen)).any():
        raise DataError(
            f"given has a row for {dates[early][0]}, but the fit has seen the rows up to "
            f'{fitted.max()}. Give later dates; or, for the fitted rows, pass given="observed".'
        )
    period = np.maximum(timeline.calendar.periods(dates), last[group] + 1)
    if (far := period - np.maximum(last[group], last[-1]) > _FURTHEST + len(period)).any():
        raise DataError(
            f"given has a row for {dates[far][0]}, over {_FURTHEST} periods after the last fitted "
            f"one, {fitted.max()}. Check its year."
        )
    return period
