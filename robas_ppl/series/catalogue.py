"""A catalogue's series, each with its own rows and unit costs, and what they learn together."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from robas_ppl.core.data import Axis
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.costs.limits import by_case
from robas_ppl.fitting.settings import Settings
from robas_ppl.models import later_rows
from robas_ppl.models.time_order import date_columns
from robas_ppl.series import work as series
from robas_ppl.series.long_frame import (
    Layout,
    require_columns,
)
from robas_ppl.series.work import FittedSeries, Series


def series_of(
    frame: Any,
    layout: Layout,
    settings: Settings,
    constants: Mapping[str, Any],
    others: Iterable[Hashable],
) -> dict[Hashable, Series]:
    """Each series of the frame. Unit costs by series may be those of `others` too."""
    require_columns("data", frame, layout.columns)
    rows, dates = layout.rows("data", frame), date_columns(frame)
    keys = list(dict.fromkeys([*others, *rows]))
    own = dict(zip(keys, by_series(settings, layout.index(keys), layout.takes_frames), strict=True))
    return {
        key: Series(
            values | dict(constants),
            replace(own[key], progress=False),
            [each[rows[key]] for each in dates],
        )
        for key, values in layout.arguments(frame, rows).items()
    }


def followed_by(first: Series, second: Series, layout: Layout) -> Series:
    rows = ({name: each.arguments[name] for name in layout.sources} for each in (first, second))
    return Series({**second.arguments, **later_rows.joined(*rows)}, second.settings)


def with_pool(
    stored: dict[Hashable, FittedSeries | Exception],
) -> dict[Hashable, FittedSeries | Exception]:
    fitted = {key: each for key, each in stored.items() if isinstance(each, FittedSeries)}
    shared = series.pooled(list(fitted.values()))
    return stored | {k: replace(v, estimate=v.estimate.pooled(shared)) for k, v in fitted.items()}


def by_series(settings: Settings, keys: pd.Index, may_be_others: bool) -> list[Settings]:
    """Several unit costs or levels are the series', unless they `may_be_others` and do not match.

    The others are those of the outcome's columns, or of new rows.
    """
    axis = Axis("series", len(keys), keys)
    costs, limits = [settings.cost] * axis.size, [settings.subject_to] * axis.size
    mismatches = (DataError, SettingError) if may_be_others else ()
    with suppress(*mismatches):
        if settings.cost._has_several_rates:
            costs = settings.cost._by_case(axis)
    with suppress(*mismatches):
        if settings.subject_to:
            limits = by_case(settings.subject_to, axis)
    return [replace(settings, cost=c, subject_to=s) for c, s in zip(costs, limits, strict=True)]
