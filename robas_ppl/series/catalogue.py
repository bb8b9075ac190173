"""A catalogue's series, each with its own rows and unit costs, and what they learn together."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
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
from robas_ppl.series.long_frame import Layout, cut, require_columns
from robas_ppl.series.stored import FittedSeries, Series, pooled


class SeriesOf(Mapping[Hashable, Series]):
    """Each series of the frame, cut when it is asked for, so that no second copy of the frame is
    held. Unit costs by series may be those of `others` too."""

    def __init__(
        self,
        frame: Any,
        layout: Layout,
        settings: Settings,
        constants: Mapping[str, Any],
        others: Iterable[Hashable],
    ) -> None:
        require_columns("data", frame, layout.columns)
        self._rows, self._dates = layout.rows("data", frame), date_columns(frame)
        self._held, self._constants = layout.held(frame), dict(constants)
        keys = list(dict.fromkeys([*others, *self._rows]))
        own = by_series(settings, layout.index(keys), layout.takes_frames)
        self._settings = dict(zip(keys, own, strict=True))

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._rows)

    def __getitem__(self, key: Hashable) -> Series:
        rows, settings = self._rows[key], replace(self._settings[key], progress=False)
        arguments = cut(self._held, rows) | self._constants
        return Series(arguments, settings, [each[rows] for each in self._dates])


def followed_by(first: Series, second: Series, layout: Layout) -> Series:
    rows = ({name: each.arguments[name] for name in layout.sources} for each in (first, second))
    return Series({**second.arguments, **later_rows.joined(*rows)}, second.settings)


def with_pool(
    stored: dict[Hashable, FittedSeries | Exception],
) -> dict[Hashable, FittedSeries | Exception]:
    fitted = {key: each for key, each in stored.items() if isinstance(each, FittedSeries)}
    shared = pooled(fitted.values())
    return stored | {key: replace(each, pooled=shared) for key, each in fitted.items()}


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
