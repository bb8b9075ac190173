"""The part of a saved fit that concerns time, as plain values."""

from dataclasses import replace
from typing import Any

import pandas as pd

from robas_ppl.calibration.calibration import Calibration
from robas_ppl.calibration.time.history import Pooled, Record
from robas_ppl.core.errors import DataError
from robas_ppl.core.timeline import Stamps, Timeline
from robas_ppl.core.verdict import Marks
from robas_ppl.fitting import binding
from robas_ppl.fitting.fitted import Fitted, calibrated
from robas_ppl.fitting.settings import Settings
from robas_ppl.fitting.time_setting import Time
from robas_ppl.models import later_rows
from robas_ppl.models.model import Model
from robas_ppl.results import zones
from robas_ppl.results.fit_file import SavedFit


def plain(fitted: Fitted) -> dict[str, Any]:
    """The record of the model's own rows is made again on loading. That of later ones is kept."""
    estimate, history, time = fitted.estimate, fitted.calibration.history, fitted.settings.time
    stamps = estimate.stamps
    if isinstance(dates := stamps.dates, pd.DatetimeIndex):
        has_no_name = dates.tz is not None and zones.named(zones.name_of(dates.tz)) is None
        dates = dates.tz_localize(None) if has_no_name else dates
        stamps = replace(stamps, dates=pd.DatetimeIndex(dates, freq=None))
    return {
        "setting": time and dict(vars(time)),
        "stamps": dict(vars(stamps)),
        "rows_fitted": estimate.rows_fitted,
        "recent": dict(estimate.recent),
        "record": history and dict(vars(history.since(len(fitted.model)))),
        "pooled": history and dict(vars(history.pooled)),
    }


def restored(model: Model, settings: Settings, saved: SavedFit) -> Fitted:
    """With the model's `time`, or else the file's."""
    held, marks = saved.time or {}, saved.marks or Marks.none(len(model))
    own = Time(**held["setting"]) if held.get("setting") else None
    # `time=True` goes with whatever name the file's dates have.
    is_alike = own is not None and settings.time == replace(own, dates=None)
    if is_alike or not (settings.time or settings.is_timeless):
        settings = replace(settings, time=own)
    stamps, recent, rows = Stamps(**held.get("stamps", {})), held.get("recent"), len(model)
    if settings.time != own or not held:
        if recent:
            whole = later_rows.whole(model, recent)
            model = binding.model_again(model, settings, whole, stamps, len(marks.real))
        stamps = _for_another_setting(model, settings, stamps)
        return calibrated(model, settings, saved.method, saved.draws, marks, stamps)

    first = marks.at(slice(rows)), stamps.at(slice(rows))
    fitted = calibrated(model, settings, saved.method, saved.draws, *first)
    estimate = replace(fitted.estimate, rows_fitted=held["rows_fitted"])
    if (history := fitted.calibration.history) is None:
        return fitted.with_estimate(estimate)
    if recent:
        timeline = Timeline.of(stamps, len(marks.real), rows)
        later = Calibration.of(history.replayed(timeline, marks, Record(**held["record"])))
        estimate = replace(estimate, marks=marks, stamps=stamps, recent=recent, calibration=later)
    return fitted.with_estimate(estimate.pooled(Pooled(**held["pooled"])))


def _for_another_setting(model: Model, settings: Settings, saved: Stamps) -> Stamps:
    time = settings.time
    has_the_dates = saved.dates is not None and (time is None or time.dates in (None, saved.name))
    try:
        sought = replace(time, dates=None) if time and has_the_dates else time
        found = binding.stamps_of(model, replace(settings, time=sought))
    except DataError as error:
        raise DataError(f"The file was saved without what this time needs. {error}") from error
    return replace(found, dates=saved.dates, name=saved.name) if has_the_dates else found
