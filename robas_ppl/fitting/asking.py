"""What `given` and `periods` ask of a fit: the model's part, and when the rows are."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from robas_ppl.core import checks
from robas_ppl.core.data import Axis
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.fitting import time_setting
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.models import query, sequences
from robas_ppl.models.query import Query
from robas_ppl.models.time_order import has_dynamics


def read(
    fitted: Fitted,
    given: Any,
    outcome: str | None = None,
    uncensored: bool = False,
    periods: int | None = None,
) -> Query:
    model, time = fitted.model, fitted.settings.time
    if periods is not None:
        _require_periods_will_do(fitted, given, outcome, periods)
    if time is None or isinstance(given, str):
        return replace(query.read(model, given, outcome, uncensored), periods=periods)
    is_frame = hasattr(given, "columns")
    if not (is_frame or isinstance(given, Mapping | None)):
        return query.read(model, given)  # it has the words for that
    data = {"given": given} if is_frame else dict(given or {})
    if time.by and time_setting.named(time.by, data) is None and has_dynamics(model):
        time = replace(time, by=None)
    stamps = time_setting.find_later(time, fitted.estimate.stamps, data)
    labels = stamps.dates if stamps.dates is not None else stamps.groups
    if stamps.dates is not None and stamps.groups is not None:
        if len(stamps.groups) not in (1, len(stamps.dates)):
            raise DataError(f"given needs one {time.by} for each date, or one for them all.")
        stamps = replace(
            stamps, groups=stamps.groups.repeat(len(stamps.dates) // len(stamps.groups))
        )
    if is_frame and labels is not None and not _has_covariates(fitted, given):
        given = None
    elif not is_frame:
        beside = {stamps.name, time.by} - model.original.keys()
        given = {name: value for name, value in data.items() if name not in beside} or None
    cases = None
    if periods is not None and stamps.groups is not None:
        stamps = replace(stamps, groups=stamps.groups[:1].repeat(periods))
    elif labels is not None:
        if stamps.groups is not None and stamps.groups.nunique() > 1:
            labels = stamps.groups if stamps.groups.is_unique else None
        count = len(stamps.dates if stamps.dates is not None else stamps.groups)  # type: ignore[arg-type]
        cases = Axis("case", count, labels if labels is not None and labels.is_unique else None)
    asked = query.read(model, given, outcome, uncensored)
    return replace(asked, periods=periods, stamps=stamps, cases=cases)


def _has_covariates(fitted: Fitted, frame: Any) -> bool:
    model = fitted.model
    return any(
        name in frame.columns or model.tables[name].columns is not None
        for name in query.row_arguments(model)
    )


def _require_periods_will_do(fitted: Fitted, given: Any, outcome: str | None, periods: int) -> None:
    checks.count("periods", periods, 1)
    model, time = fitted.model, fitted.settings.time
    if has_dynamics(model) or outcome not in (None, model.graph.outcome):
        raise SettingError(
            "periods is for the next rows of a model that has no dynamics of its own. "
            f"{sequences.HOW_TO_FORECAST}"
        )
    one_group = time and time.by and isinstance(given, Mapping) and set(given) == {time.by}
    if model.covariates or not (given is None or one_group):
        raise SettingError(
            "periods is for a model without covariates, and takes the place of given. Pass the "
            "next periods' rows as given, with joint=True."
        )
