"""From the errors of single periods to those of a path.

The error of a forecast `h` periods ahead is that period's own, plus the share of each earlier one
that the forecast would have taken in, had it been seen. So each period up to the last row that is
predicted gets a *slot* for its own error, and a row's error is a linear mix of its group's slots.

To fill the slots with the errors of consecutive past periods is to replay the forecasts that were
made then. New errors are ranked as those were (the Schaake shuffle), so that they keep whatever
dependence the mix has missed: over time, between groups, and between columns.
"""

from dataclasses import dataclass

import numpy as np

from robas_ppl.calibration.time.errors import MEMORY
from robas_ppl.calibration.time.history import History
from robas_ppl.core.data import Array
from robas_ppl.core.timeline import Timeline, places_within


@dataclass(frozen=True)
class Slots:
    """The rows that are predicted come first, and then the periods between that have none.

    A group of -1 is new, and has no past.
    """

    group: Array
    period: Array
    rows: int

    @classmethod
    def of(cls, group: Array, period: Array, last: Array | None) -> "Slots":
        """`last` is each group's last period; None if the periods between do not count."""
        groups, periods = [group], [period]
        if last is not None:
            for own in np.unique(group).tolist():
                asked = period[group == own]
                periods.append(np.setdiff1d(np.arange(int(last[own]) + 1, asked.max()), asked))
                groups.append(np.full(len(periods[-1]), own))
        return cls(np.concatenate(groups), np.concatenate(periods), len(group))

    def past_rows(self, timeline: Timeline) -> Array:
        """For each past period from which the path fits in the record, the row in each slot's
        place, `(origin, slot)`; -1 where there is none. The latest origin is last."""
        ahead, end = self.period - self.period.min(), timeline.period.max()
        origins = np.unique(timeline.period)
        origins = origins[origins <= end - ahead.max()][-MEMORY:]
        known = timeline.group, timeline.period, places_within(timeline.group, timeline.period)
        wanted = np.broadcast_arrays(
            self.group, origins[:, None] + ahead, places_within(self.group, self.period)
        )
        own, sought = _numbered(np.array(known), np.array(wanted))
        order = own.argsort()
        found = order[np.minimum(np.searchsorted(own, sought, sorter=order), len(own) - 1)]
        return np.where(own[found] == sought, found, -1)


def _numbered(first: Array, second: Array) -> tuple[Array, Array]:
    """One number for each tuple of whole numbers, whose entries run along the first axis."""
    keys = np.hstack([first, second.reshape(len(second), -1)])
    keys -= keys.min(axis=1, keepdims=True)
    numbers = np.ravel_multi_index(tuple(keys), keys.max(axis=1) + 1)
    return numbers[: first.shape[1]], numbers[first.shape[1] :].reshape(second.shape[1:])


@dataclass(frozen=True)
class Block:
    """These `rows` are `weights @ slots`, with weights `(column, row, slot)`."""

    rows: Array
    slots: Array
    weights: Array


def mixed(blocks: list[Block], errors: Array) -> Array:
    """From the slots' errors `(slot, m, column)` to the rows'."""
    made = np.empty((sum(len(block.rows) for block in blocks), *errors.shape[1:]))
    for block in blocks:
        by_column = block.weights @ np.moveaxis(errors[block.slots], 2, 0)
        made[block.rows] = np.moveaxis(by_column, 0, 2)
    return made


def through_the_level(slots: Slots, history: History) -> list[Block]:
    """A period moves the level by the mean error of its rows."""
    smoother, timeline, blocks = history.smoother, history.timeline, []
    usual_rows = len(timeline) / (places_within(timeline.group, timeline.period) == 0).sum()
    for group in np.unique(slots.group):
        own = np.flatnonzero(slots.group == group)
        rows, period = own[own < slots.rows], slots.period[own]
        weights = (rows[:, None] == own).astype(float)
        if smoother is not None:
            lags = slots.period[rows, None] - period
            candidates = smoother.weights(history.pooled.log_prior)
            response = np.r_[0, smoother.response(group, np.arange(lags.max()) + 1, candidates)]
            _, place, counts = np.unique(period, return_inverse=True, return_counts=True)
            share = np.where(own < slots.rows, 1 / counts[place], usual_rows**-0.5)
            weights += response[np.maximum(lags, 0)] * share
        blocks.append(Block(rows, own, weights[None]))
    return blocks


def through_the_model(scores: Array) -> tuple[list[Block], Array]:
    """For a model with dynamics of its own, from its paths' normal scores `(row, m, column)`.

    The Cholesky factor of their correlation mixes independent errors into such paths, each row
    from those before it. Those errors are returned too.
    """
    by_column, rows = np.moveaxis(scores, 2, 0), np.arange(len(scores))
    products = by_column @ by_column.swapaxes(1, 2) / scores.shape[1]
    roots = np.linalg.cholesky(products + np.sqrt(np.finfo(float).eps) * np.eye(len(rows)))
    return [Block(rows, rows, roots)], np.moveaxis(np.linalg.solve(roots, by_column), 0, 2)


def overlap(blocks: list[Block], rows: Array, slots: Slots) -> float:
    """How many replays of these rows' summed error are worth one that is independent.

    Consecutive replays share periods. A cost is roughly quadratic in the error, so the correlation
    of two costs is about the square of their errors'.
    """
    by_period = np.zeros(np.ptp(slots.period) + 1)
    for block in blocks:
        weights = block.weights[0, np.isin(block.rows, rows)].sum(axis=0)
        np.add.at(by_period, slots.period[block.slots] - slots.period.min(), weights)
    correlations = np.correlate(by_period, by_period, "full") / (by_period @ by_period)
    return float((correlations**2).sum())
