"""A fit with new rows: taken in by its history where that will do, and otherwise fitted again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.calibration.calibration import Calibration
from robas_ppl.calibration.judge import beyond_the_model
from robas_ppl.calibration.scored_rows import RowSimulations, draws_for, simulations_for
from robas_ppl.calibration.time.history import History
from robas_ppl.calibration.time.simulation import batch_of, of_its_rows
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import Draws, count
from robas_ppl.core.errors import DataError, RobasError, SettingError
from robas_ppl.core.streams import Stream
from robas_ppl.core.timeline import Stamps, Timeline, places_within
from robas_ppl.core.verdict import Marks, Verdict
from robas_ppl.fitting import binding, time_setting
from robas_ppl.fitting.fitted import Fitted, calibrated, fit
from robas_ppl.models import later_rows, query
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.models.simulation.new_views import stand_alone
from robas_ppl.predictive.ahead import MOST_DRAWS
from robas_ppl.predictive.prediction import predict
from robas_ppl.predictive.simulated import SimulatedRows

# With `time`, the parameters are fitted again once the rows have grown by this share. That many
# new rows would move them by about half a posterior deviation.
REFIT_GROWTH = 0.25


def update(fitted: Fitted, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Fitted:
    """Call it inside `runtime.modelling()`."""
    model, settings, estimate = fitted.model, fitted.settings, fitted.estimate
    arguments, beside = binding.of_new_rows(model, settings, estimate.stamps, args, kwargs)
    later = time_setting.find_later(settings.time, estimate.stamps, beside | arguments)
    added, changed = later_rows.read(model, arguments)
    size = later_rows.count(added)
    stamps = _stamps(fitted, later, size)
    dates = None if stamps.dates is None else stamps.dates[-size:]
    recent = later_rows.joined(estimate.recent, later_rows.labelled(fitted.arguments, added, dates))
    marks = estimate.marks.followed_by(size, real=settings.outliers == "real")

    can_refit = settings.posterior is None or settings.posterior._source(()).can_refit
    if not can_refit and (settings.time is None or changed):
        raise SettingError(
            "A Trace cannot be sampled again. With time set, its level takes in new rows; "
            "otherwise sample on all the rows, and fit with the new trace."
        )
    grown = len(marks.real) > (1 + REFIT_GROWTH) * estimate.rows_fitted
    keeps_draws = not can_refit or (settings.time is not None and not (changed or grown))
    if keeps_draws and (history := _extended(fitted, added, stamps, marks)) is not None:
        taken_in = replace(estimate, marks=marks, stamps=stamps, recent=recent)
        return fitted.with_estimate(replace(taken_in, calibration=Calibration.of(history)))

    fitted.require_unchanged()
    whole = later_rows.whole(model, recent) | changed
    longer = binding.model_again(model, settings, whole, stamps, len(marks.real))
    kept = _on_the_same_draws(fitted, longer, stamps, marks) if keeps_draws else None
    if kept is not None and not (can_refit and _needs_a_verdict(fitted, kept)):
        return kept.pooled_as(fitted)
    if not can_refit:
        raise SettingError(
            "The new rows need parameters that the Trace does not have, such as their own states "
            "or a new group's. Sample on all the rows, and fit with the new trace."
        )
    return fit(longer, settings, marks, stamps).pooled_as(fitted)


def _stamps(fitted: Fitted, later: Stamps, size: int) -> Stamps:
    """Of all the rows."""
    earlier, history = fitted.estimate.stamps, fitted.calibration.history
    for name, values in (("dates", later.dates), ("groups", later.groups)):
        if values is not None and len(values) != size:
            raise DataError(f"update() has {size} new rows, but {len(values)} {name}.")
    if history is None:
        with suppress(DataError):
            return earlier.followed_by(later)
        return Stamps()
    timeline = history.timeline
    if earlier.dates is not None and later.dates is None:
        if fitted.settings.time and (fitted.settings.time.dates or timeline.has_repeats):
            raise DataError(f"update() needs the new rows' dates, as {earlier.name or 'an index'}.")
        group = np.zeros(size, int) if later.groups is None else later.groups.factorize()[0]
        dates = timeline.calendar.following(earlier.dates.max(), 1 + places_within(group))
        later = replace(later, dates=dates)
    stamps = earlier.followed_by(later)
    _require_new_dates(timeline, stamps)
    return stamps


def _require_new_dates(timeline: Timeline, stamps: Stamps) -> None:
    """A nightly job that runs twice would otherwise count a day twice."""
    if (dates := stamps.dates) is None or timeline.has_repeats:
        return
    groups = () if stamps.groups is None else (stamps.groups,)
    if (
        again := pd.MultiIndex.from_arrays([timeline.calendar.moments(dates), *groups]).duplicated()
    ).any():
        raise DataError(
            f"The fit already has a row for {dates[again][0]}. Pass only the new rows; or, to "
            "correct an old one, fit again on them all."
        )


def _extended(
    fitted: Fitted, added: Mapping[str, Any], stamps: Stamps, marks: Marks
) -> History | None:
    """The history with the new rows, which are simulated as if they were to be decided.

    That compiles nothing. None where it would not be right: the model must be built on them all.
    """
    model, history, draws = fitted.model, fitted.calibration.history, fitted.draws
    if history is None or draws is None or not model.independent:
        return None
    timeline = Timeline.of(stamps, len(marks.real), len(model), history.timeline.calendar)
    known = len(history.timeline)
    group, period = timeline.group[known:], timeline.period[known:]
    if (
        group.max() >= len(history.timeline.labels)
        or (period <= history.timeline.last[group]).any()
    ):
        return None
    if stamps.dates is not None and timeline.calendar.is_closed_on(stamps.dates[known:]):
        return None
    rows = {name: added[name] for name in query.row_arguments(model) if name in added}
    try:
        y = later_rows.outcomes(model, added)
        prediction = predict(model, draws, Query(rows), lambda: None)
    except RobasError:
        return None
    plain, (lower, upper) = prediction.plain, history.method.family.limits
    if y is None or (y < lower).any() or (y > upper).any() or prediction.is_unlike_the_data:
        return None
    if not isinstance(plain, SimulatedRows) or not stand_alone(model.simulator, rows):
        return None
    rng = np.random.default_rng([fitted.settings.seed, Stream.NEW_ROWS, known])
    if rows:
        size = simulations_for(model.y.size)
        parameters = draws.spaced(draws_for(size, plain.per_run, MOST_DRAWS))
        made = RowSimulations(plain.simulate(parameters, ceil_div(size, count(parameters)), rng))
    else:  # the fitted rows' own simulations, so that alike rows stay alike
        made = of_its_rows(model, draws, fitted.settings.seed)
    assert prediction.covariates is not None
    covariates = np.broadcast_to(prediction.covariates, (len(y), prediction.covariates.shape[1]))
    batch = batch_of(history.method, y, np.ones(len(y), bool), covariates, made)
    return history.extended(timeline, marks, batch, rng)


def _on_the_same_draws(
    fitted: Fitted, longer: Model, stamps: Stamps, marks: Marks
) -> Fitted | None:
    """None if the longer model has other parameters."""
    draws, model, estimate = fitted.draws, fitted.model, fitted.estimate
    latents = model.latents if model.independent else ()
    shapes = [
        {name: site.shape for name, site in each.graph.sites.items() if name not in latents}
        for each in (model, longer)
    ]
    same_covariates = model.covariates == longer.covariates
    if draws is None or shapes[0] != shapes[1] or not same_covariates:
        return None
    if not model.independent and not np.array_equal(longer.y[: len(model)], model.y):
        return None
    draws = _lengthened(draws, longer.y)
    kept = calibrated(longer, fitted.settings, estimate.method, draws, marks, stamps)
    return kept.with_estimate(replace(kept.estimate, rows_fitted=estimate.rows_fitted))


def _lengthened(draws: Draws, y: Array) -> Draws:
    """With a verdict, and repaired data, in which the new rows are as they were recorded."""
    verdict, repaired = draws.verdict, draws.repaired
    if verdict is not None:
        verdict = Verdict(*(np.pad(v, (0, len(y) - len(v))) for v in vars(verdict).values()))
    if repaired is not None:
        repaired = np.concatenate([repaired.reshape(len(repaired), -1), y[len(repaired) :]])
    untrimmed = draws.untrimmed and _lengthened(draws.untrimmed, y)
    return replace(draws, verdict=verdict, repaired=repaired, untrimmed=untrimmed)


def _needs_a_verdict(before: Fitted, after: Fitted) -> bool:
    """Only a fit can repair a far row that later ones are predicted from, or undo a repair."""
    history, known = after.calibration.history, len(before.calibration.discounted)
    if history is None or history.verdict is None:
        return False
    far = beyond_the_model(history.errors.verdict.scores, after.model.columns.size)
    return bool(far[known:].any() or before.calibration.doubted[-1])
