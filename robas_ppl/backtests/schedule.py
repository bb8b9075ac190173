"""A frame cut into series and periods, and which of those a backtest decides."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, is_polars, read_with_gaps, require_numbers
from robas_ppl.core.dates import as_index, read_dates
from robas_ppl.core.errors import DataError
from robas_ppl.core.timeline import Stamps, Timeline, places_within
from robas_ppl.models.arguments import take
from robas_ppl.series.long_frame import Frame, Layout, listed, require_columns

# A model cannot be fitted to fewer periods.
_FEWEST_BEFORE = 2


@dataclass(frozen=True)
class Schedule:
    """`rows` are each series' positions in the frame, oldest first; `period` is each position's.

    A series is left out if it has no period to decide, with enough rows before that.
    """

    frame: Frame
    by: list[str]
    dates: str | None
    labels: pd.Index | None
    period: Array
    rows: dict[Hashable, Array]
    decided: dict[Hashable, Array]

    @classmethod
    def of(
        cls,
        frame: Frame,
        by: str | Sequence[str] | None,
        dates: str | None,
        groups: str | None,
        last: int,
        horizon: int,
    ) -> "Schedule":
        """Without dates, the series end together, and so do the `groups` within one."""
        names = [] if by is None else listed(by)
        rows = Layout(names, {}).rows("data", frame) if names else {"all": np.arange(len(frame))}
        labels = None if is_polars(frame) else frame.index
        if dates is None:
            period = _from_the_end(frame, list(rows.values()), groups)
        else:
            labels = read_dates(dates, frame[dates])
            period = Timeline.of(Stamps(labels), len(frame), len(frame)).period
        known = np.unique(period)
        chosen = known[known <= known.max(initial=0) - horizon + 1][-last:]
        if len(chosen) < last or (known < chosen[0]).sum() < _FEWEST_BEFORE:
            raise DataError(
                f"last={last} leaves too little to fit: the data have {len(known)} periods. "
                "Lower it."
            )
        ordered, decided = {}, {}
        for key, own in rows.items():
            has = np.unique(period[own])
            fits = (has <= has[-1] - horizon + 1) & (np.arange(len(has)) >= _FEWEST_BEFORE)
            if len(open_periods := np.intersect1d(has[fits], chosen)):
                ordered[key] = own[np.argsort(period[own], kind="stable")]
                decided[key] = open_periods
        if not decided:
            raise DataError("No series has rows both before and within the last periods.")
        return cls(frame, names, dates, labels, period, ordered, decided)

    @property
    def keys(self) -> list[Hashable]:
        return list(self.rows)

    def columns(self, key: Hashable, names: Sequence[str]) -> dict[str, Any]:
        return {name: take(self.frame[name], self.rows[key]) for name in names}

    def numbers(self, key: Hashable, names: str | Sequence[str]) -> Array:
        require_columns("data", self.frame, listed(names))
        table = read_with_gaps("actual", take(self.frame[listed(names)], self.rows[key]))
        require_numbers("actual", table)
        return table.values.astype(float)

    def flags(self, key: Hashable, name: str) -> Array:
        require_columns("data", self.frame, [name])
        table = read_with_gaps("in_stock", take(self.frame[name], self.rows[key]))
        if not (table.numeric and np.isin(table.values, (0, 1)).all()):
            raise DataError(
                f"in_stock names {name!r}, which must be true or false (1 or 0) in every row. It "
                f"is not for {key!r}."
            )
        return table.values.astype(bool)


def _from_the_end(frame: Frame, series: list[Array], groups: str | None) -> Array:
    period, group = np.zeros(len(frame), int), np.zeros(len(frame), int)
    if groups is not None:
        require_columns("data", frame, [groups])
        group = as_index(frame[groups]).factorize()[0]
    for rows in series:
        period[rows[::-1]] = -places_within(group[rows[::-1]])
    return period
