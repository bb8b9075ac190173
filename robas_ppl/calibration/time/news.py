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
        is_far, by_period = suspects | (np.abs(own) > _ODD), pd.Series(own).groupby(period).median()
        runs = _runs(own, period, is_far)
        lone_peaks = int((runs == 1).sum())
        for row in np.flatnonzero(suspects):
            side, least = int(np.sign(own[row])), _ALIKE * abs(own[row])
            needed, run = rows_needed(side, lone_peaks, len(runs)), side * runs[period[row]]
            if run >= needed:
                # A row that is only a little odd does not vouch for a gross one beside it.
                run = side * _runs(own, period, is_far & (np.abs(own) >= least))[period[row]]
            alike = by_period * side > max(_ODD, least)
            returns = (_returns(period[row], alike, cycle) for cycle in timeline.calendar.cycles)
            real[rows[row]] = run >= needed or any(returns)
    return real


def _runs(scores: Array, period: Array, is_far: Array) -> pd.Series:
    """By period, the length of its run: negative for low rows, and zero if it is in none.

    A period is far if most of its rows are, on one side.
    """
    sides = pd.Series(is_far * np.sign(scores)).groupby(period).mean().round()
    return sides * sides.groupby((sides != sides.shift()).cumsum()).transform("size")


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
