"""When each row happened, and to which group."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array
from robas_ppl.core.dates import Calendar, like


@dataclass(frozen=True)
class Stamps:
    """As the user gave them. Either may be None. `name` is what the dates were called."""

    dates: pd.Index | None = None
    groups: pd.Index | None = None
    name: str | None = None

    def at(self, rows: Array | slice) -> "Stamps":
        dates, groups = (None if each is None else each[rows] for each in (self.dates, self.groups))
        return Stamps(dates, groups, self.name)

    def followed_by(self, later: "Stamps") -> "Stamps":
        dates = groups = None
        if self.dates is not None and later.dates is not None:
            dates = self.dates.append(like(self.dates, later.dates))
        if self.groups is not None and later.groups is not None:
            groups = self.groups.append(later.groups)
        return Stamps(dates, groups, self.name)


@dataclass(frozen=True)
class Timeline:
    """Each row's period, and the position of its group among `labels`."""

    stamps: Stamps
    calendar: Calendar
    labels: pd.Index
    period: Array
    group: Array

    @classmethod
    def of(
        cls, stamps: Stamps, rows: int, fitted: int, calendar: Calendar | None = None
    ) -> "Timeline":
        """The first `fitted` rows set the calendar, so later ones change no earlier period. Pass
        that `calendar` if it is known.

        Without dates, each group's rows are one period apart, and its fitted ones end together.
        """
        group, labels = np.zeros(rows, int), pd.Index([0])
        if stamps.groups is not None:
            group, labels = stamps.groups.factorize()
        if stamps.dates is None:
            period = places_within(group) - np.bincount(group[:fitted], None, len(labels))[group]
            return cls(stamps, Calendar(), labels, period, group)
        calendar = calendar or Calendar.of(stamps.dates[:fitted])
        return cls(stamps, calendar, labels, calendar.periods(stamps.dates), group)

    def __len__(self) -> int:
        return len(self.period)

    @cached_property
    def has_repeats(self) -> bool:
        """Whether some group has several rows in one period."""
        return bool(places_within(self.group, self.period).any())

    @cached_property
    def last(self) -> Array:
        """Each group's last period; and then the last of all, for a group that is new."""
        last = np.full(self.group.max() + 1, self.period.min())
        np.maximum.at(last, self.group, self.period)
        return np.r_[last, last.max()]


def places_within(*keys: Array) -> Array:
    """For each row, the number of earlier rows with the same keys."""
    order, places = np.lexsort(keys), np.arange(len(keys[0]))
    starts = np.ones(len(order), bool)
    starts[1:] = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
    places[order] = places - np.maximum.accumulate(places * starts)
    return places
