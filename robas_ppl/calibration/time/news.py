"""Far rows that time shows to be real: a run of them, and a peak that returns."""

import numpy as np
import pandas as pd
from scipy.stats import binom

from robas_ppl.core.data import Array
from robas_ppl.core.dates import Cycle
from robas_ppl.core.timeline import Timeline

# Where over this share of the rows are lone peaks, two in a row come too often by chance.
RARE = 0.015
# A row keeps company with an error if its score is on the same side, at least this far out, and at
# least this share of the error's.
_ODD, _ALIKE = 3.0, 0.4
# A peak is sought this many cycles before and after. It returns if it is in half of those that the
# record has, and chance alone would do as much no more often than this.
_CYCLES, _CHANCE = 4, 0.1


def rows_needed(side: int, lone_peaks: int, rows: int) -> int:
    """The far rows running that are news. Low ones need three, since closed days come in pairs."""
    return 2 if side > 0 and lone_peaks <= RARE * rows else 3


def real_rows(scores: Array, errors: Array, timeline: Timeline) -> Array:
    """Those of the rows judged to be `errors` that are in a run, or return."""
    real = np.zeros(len(errors), bool)
    for group in np.unique(timeline.group[errors]):
        rows = np.flatnonzero(timeline.group == group)
        own, period, suspects = scores[rows], timeline.period[rows], errors[rows]
        real[rows] = _in_runs(own, period, suspects | (np.abs(own) > _ODD))
        by_period = pd.Series(own).groupby(period).median()
        for row in np.flatnonzero(suspects & ~real[rows]):
            alike = by_period * np.sign(own[row]) > max(_ODD, _ALIKE * abs(own[row]))
            real[rows[row]] = any(_returns(period[row], alike, c) for c in timeline.calendar.cycles)
    return real & errors


def _in_runs(scores: Array, period: Array, is_far: Array) -> Array:
    """A period is far if most of its rows are, on one side."""
    sides = pd.Series(is_far * np.sign(scores)).groupby(period).mean().round()
    lengths = sides.groupby((sides != sides.shift()).cumsum()).transform("size")
    lone = int(((sides > 0) & (lengths == 1)).sum())
    needed = np.where(sides > 0, *(rows_needed(side, lone, len(sides)) for side in (1, -1)))
    return sides.where(lengths >= needed, 0).loc[period].to_numpy() == np.sign(scores)


def _returns(period: int, alike: pd.Series, cycle: Cycle) -> bool:
    """`alike` says, by period, where there is such a peak."""
    turns = (alike.index.to_numpy() - period) / cycle.length
    nearest = np.rint(turns)
    near = np.abs(turns - nearest) * cycle.length <= cycle.slack + 0.5
    sought = near & (nearest != 0) & (np.abs(nearest) <= _CYCLES)
    windows, hits = len(set(nearest[sought])), len(set(nearest[sought & alike.to_numpy()]))
    if not hits or hits < windows / 2 or near.all():
        return False
    in_a_window = 1 - (1 - alike[~near].mean()) ** (2 * cycle.slack + 1)
    return bool(binom.sf(hits - 1, windows, in_a_window) < _CHANCE)
