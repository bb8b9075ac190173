"""Robust exponential smoothing of the model's residuals, with a level for each group and column.

Each *candidate* forecasts the next residual as

    smoothed + carry^gap * (last - smoothed) + gain * seasonal

where `smoothed` is the mean of the residuals under one half-life, `last` is the latest, and
`seasonal` is what this weekday or month has lately added. The forecast is the candidates' mean,
weighted by how well each has forecast so far. So nothing is tuned, and every forecast is made
before its row is seen. One candidate, with half the prior weight, is the model as it was fitted.

A far row moves nothing. A run of far rows on one side is news: every level jumps to it.
"""

import copy
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from robas_ppl.calibration.time import news
from robas_ppl.calibration.time.family import Family
from robas_ppl.core.data import Array
from robas_ppl.core.timeline import places_within

HALF_LIVES, CARRIES, GAINS = (2.0, 8.0, 32.0, np.inf), (0.0, 0.25, 0.5, 0.75), (0.0, 0.5, 1.0)
# In deviations of the errors: a row pulls no harder than at `CLIP`, and beyond `FAR` not at all.
CLIP, FAR = 2.5, 4.0
# The evidence is a Student-t's log density with these degrees. It is tempered, since a mean of
# good candidates beats the best one, and it fades with this half-life.
DEGREES, TEMPER, EVIDENCE_HALF_LIFE = 4, 0.3, 200
# A seasonal effect has this half-life in seasons, and starts from this many rows without any.
SEASONAL_HALF_LIFE, SEASONAL_PRIOR = 4, 2
# The half-life of the errors' deviation, in periods.
SCALE_HALF_LIFE = 20
# Within this many periods of a jump, one row at the former level undoes it, as after a holiday.
PROBATION = 7
# A few sales where the model expects almost none make a level of ten, which says nothing of its
# peak season. So the part of a level above this one multiplies no larger a mean than the model had
# in this many periods. Without that, seven-week totals of 150 weekly products miss by 7% more.
HIGH_LEVEL, RECENT = 1.0, 7
# The first level and the first deviation come from this many opening rows.
_ROWS_FOR_LEVEL, _ROWS_FOR_SCALE = 7, 28
# The median absolute difference of two standard normals.
_MEDIAN_STEP = 0.954
_LEAST_SCALE = 1e-3


class Rows(NamedTuple):
    """Rows under the model: `(row, column)` for the first three, and `(row,)` for the others.

    A row that is not `counted` is missing, or was marked as an error.
    """

    y: Array
    mean: Array
    variance: Array
    period: Array
    group: Array
    counted: Array
    real: Array

    def at(self, rows: Array | slice) -> "Rows":
        return Rows(*(part[rows] for part in self))


@dataclass(frozen=True)
class Candidates:
    """`memory` is each one's position among `half_lives`."""

    half_lives: Array
    memory: Array
    carry: Array
    gain: Array
    log_prior: Array

    @classmethod
    def of(cls, half_life: float | None) -> "Candidates":
        """A half-life that the user gave is plain exponential smoothing."""
        if half_life is not None:
            return cls(np.array([half_life]), np.zeros(1, int), *np.zeros((3, 1)))
        memory, carry, gain = np.transpose(list(product(range(len(HALF_LIVES)), CARRIES, GAINS)))
        lives, memory = np.array(HALF_LIVES), memory.astype(int)
        as_fitted = np.isinf(lives[memory]) & (carry == 0) & (gain == 0)
        return cls(lives, memory, carry, gain, np.where(as_fitted, np.log(len(memory) - 1), 0.0))


class _Members:
    """One step's counted rows by group. No sum crosses from one group, or series, to another."""

    def __init__(self, rows: Rows) -> None:
        self._rows = np.flatnonzero(rows.counted)
        self._firsts = _firsts(rows.group[self._rows])
        first = self._rows[self._firsts]
        self.groups, self.period = rows.group[first], rows.period[first]
        self._sizes = self.total(np.ones((len(rows.y), 1)))

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values[self._rows], self._firsts)

    def mean(self, values: Array) -> Array:
        return self.total(values) / self._sizes


def _firsts(labels: Array) -> Array:
    """Where each stretch of equal labels starts."""
    return np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))


def _log_evidence(errors: Array) -> Array:
    """Of errors in deviations."""
    return -TEMPER * (DEGREES + 1) / 2 * np.log1p(errors**2 / DEGREES)


class Followed(NamedTuple):
    """The state after some rows; each one's level as forecast; and how much wider its error is for
    coming after a gap."""

    smoother: "Smoother"
    level: Array
    width: Array


class Smoother:
    """The state after some rows. Only `take_in` changes one, and is only called on a copy.

    Arrays are `(group, column, ...)`. One spare group, the last, stands for any that is new. The
    groups are those of one series, except within `together`.
    """

    BY_SERIES = ("evidence", "typical_weight")
    BY_GROUP = (
        *("period", "last_residual", "scale", "smoothed", "weight", "recent_units", "seen"),
        *("seasonal", "seasonal_weight", "run", "lone_peaks", "mildest", "probation_ends"),
        *("former_level", "former_smoothed", "former_weight"),
    )

    def __init__(
        self, family: Family, half_life: float | None, season: int, groups: int, rows: Rows
    ) -> None:
        """`rows` give the starting values, and are yet to be taken in."""
        self.family, self.candidates, self.season = family, Candidates.of(half_life), season
        shape, lives = (groups + 1, rows.y.shape[1]), self.candidates.half_lives
        self.typical_weight = self._precision(rows).mean(axis=0, keepdims=True)
        self.series = np.zeros(groups + 1, int)
        self.last_residual, self.scale = np.zeros(shape), np.ones(shape)
        self.period = np.full(groups + 1, rows.period.max())
        self.evidence = np.zeros((1, len(self.candidates.memory)))
        order = np.argsort(rows.period, kind="stable")
        opening = order[places_within(rows.group[order]) < _ROWS_FOR_SCALE]
        for group in range(groups):
            self._open(group, rows.at(opening[rows.group[opening] == group]))
        # Without drift, the level is the model's own, on the evidence of all the fitted rows.
        fitted = np.bincount(rows.group, minlength=groups + 1)[:, None, None] + 1.0
        self.smoothed = np.where(np.isinf(lives), 0.0, self.last_residual[..., None])
        self.weight = np.where(np.isinf(lives), fitted, 1.0) + 0 * self.smoothed
        self.seasonal, self.seasonal_weight = np.zeros((2, *shape, season))
        self.recent_units = np.full((*shape, RECENT), np.inf)
        self.run, self.lone_peaks, self.seen = np.zeros((3, *shape), int)
        self.mildest, self.former_level = np.zeros((2, *shape))
        self.former_smoothed, self.former_weight = self.smoothed.copy(), self.weight.copy()
        self.probation_ends = np.full(shape, -np.inf)

    def _open(self, group: int, rows: Rows) -> None:
        self.period[group] = rows.period[0] - 1
        rows = rows.at(rows.counted)
        if len(rows.y) < 3:
            return
        family, unit = self.family, self.family.unit(rows.mean)
        seen = (rows.y - rows.mean) / unit
        level = np.sort(seen[:_ROWS_FOR_LEVEL], axis=0)[1:-1].mean(axis=0)
        level = np.maximum(level, family.least_level(unit.mean(axis=0)))
        noise = family.noise(level, unit, rows.variance)
        errors = family.distance(seen, level, level) / np.sqrt(noise)
        self.last_residual[group] = level
        self.scale[group] = np.median(np.abs(np.diff(errors, axis=0)), axis=0) / _MEDIAN_STEP
        # If the series starts far from the model, that tells against it at once. Otherwise the
        # first rows would all be far, and teach nothing.
        scale = np.maximum(self.scale[group], self._least_scale(level, unit, noise))
        away = family.distance(level, 0 * level, level) / (np.sqrt(noise) * scale)
        each = self.candidates
        relies = np.isinf(each.half_lives[each.memory]) * (1 - each.carry)
        self.evidence += _log_evidence(away[:_ROWS_FOR_LEVEL].reshape(-1, 1) * relies).sum(axis=0)

    def _precision(self, rows: Rows) -> Array:
        unit = self.family.unit(rows.mean)
        return 1 / self.family.noise(0 * unit, unit, rows.variance)

    def weights(self, log_prior: Array | None = None) -> Array:
        """Of the candidates."""
        prior = self.candidates.log_prior if log_prior is None else log_prior
        return softmax(prior + self.evidence[0])

    def weight_as_fitted(self, log_prior: Array | None = None) -> float:
        """Of the candidate that is the model as it was fitted, if there is one."""
        return float(self.weights(log_prior) @ (self.candidates.log_prior > 0))

    def forecast(self, group: Array, period: Array, mean: Array, weights: Array) -> Array:
        """The level of rows to come, `(row, column)`."""
        unit = self.family.unit(mean)
        level = self._forecasts(group, period, unit)[1] @ weights
        return np.maximum(level, self.family.least_level(unit))

    def _forecasts(self, group: Array, period: Array, unit: Array) -> tuple[Array, Array]:
        """Each candidate's, `(row, column, candidate)`: without the season, and with it."""
        each, phase = self.candidates, period % self.season
        gap = np.maximum(period - self.period[group], 1)[:, None, None]
        smoothed = self.smoothed[group][..., each.memory]
        base = smoothed + each.carry**gap * (self.last_residual[group][..., None] - smoothed)
        known = np.minimum(self.recent_units[group].max(axis=-1) / unit, 1)[..., None]
        base -= np.maximum(base - HIGH_LEVEL, 0) * (1 - known)
        weight = self.seasonal_weight[group, :, phase] + SEASONAL_PRIOR
        seasonal = (self.seasonal[group, :, phase] / weight)[..., None]
        return base, base + each.gain * seasonal * self.family.size(base)

    def response(self, group: int, lags: Array, weights: Array) -> Array:
        """The share of one period's error that is still in the forecast so many periods later."""
        each = self.candidates
        rate = 1 / (1 + 0.5 ** (1 / each.half_lives) * self.weight[group].mean(axis=0))
        carried = each.carry ** lags[..., None]
        return (rate[each.memory] * (1 - carried) + carried) @ weights

    def after(self, rows: Rows) -> Followed:
        """With these later rows."""
        state = copy.deepcopy(self)
        return Followed(state, *state.take_in(rows, rows.period))

    def take_in(self, rows: Rows, steps: Array) -> tuple[Array, Array]:
        """In the order of their `steps`, each of which holds at most one period of a series."""
        levels, widths = np.zeros(rows.y.shape), np.ones(len(rows.y))
        order = np.lexsort((rows.group, steps))
        for now in np.split(order, _firsts(steps[order])[1:]):
            levels[now], widths[now] = self._step(rows.at(now))
        return levels, widths

    def _step(self, rows: Rows) -> tuple[Array, Array]:
        """Forecast one period's rows, which are sorted by group, and then learn from them."""
        family, group, series = self.family, rows.group, self.series[rows.group]
        weights = softmax(self.candidates.log_prior + self.evidence[series], axis=1)
        unit = family.unit(rows.mean)
        seen, least = (rows.y - rows.mean) / unit, family.least_level(unit)
        bases, forecasts = self._forecasts(group, rows.period, unit)
        forecasts = np.maximum(forecasts, least[..., None])
        level = (forecasts * weights[:, None]).sum(axis=2)
        width = self._width(group, rows.period, weights)
        noise = family.noise(level, unit, rows.variance)
        scale = np.maximum(self.scale[group], self._least_scale(level, unit, noise))
        deviation = np.sqrt(noise) * scale * width[:, None]
        error = family.distance(seen, level, level) / deviation
        is_far = np.abs(error) > FAR
        pulls = rows.counted[:, None] & (~is_far | rows.real[:, None])

        misses = family.distance(seen[..., None], forecasts, level[..., None])
        misses = np.where(pulls[..., None], misses / deviation[..., None], 0)
        present = series[firsts := _firsts(series)]
        self.evidence[present] *= 0.5 ** (1 / EVIDENCE_HALF_LIFE)
        self.evidence[present] += np.add.reduceat(_log_evidence(misses).sum(axis=1), firsts)

        if not rows.counted.any():
            return level, width
        members = _Members(rows)
        groups, now, total, mean = members.groups, members.period, members.total, members.mean
        # One far row says nothing of the noise, but far rows that keep coming do.
        sizes = np.where(is_far & (self.run[group] == 0), 1, np.minimum(np.abs(error), FAR))
        growth = (1 - 0.5 ** (1 / SCALE_HALF_LIFE)) * (mean(sizes**2) - 1)
        self.scale[groups] = mean(scale) * np.sqrt(1 + growth)

        side = np.rint(mean(is_far * np.sign(error))).astype(int)
        starts = (side != 0) & (side != np.sign(self.run[groups]))
        self._remember(groups, starts & (now[:, None] > self.probation_ends[groups]), mean(level))
        base = (bases * weights[:, None]).sum(axis=2)
        pull = pulls * (seen - level) * CLIP / np.maximum(np.abs(error), CLIP)
        relative = family.size(base) / family.size(level)
        precision = self._precision(rows) / self.typical_weight[series]
        mass = total(precision)
        self._smooth(groups, now, total(precision * (base + pull * relative)) / mass, mass)
        effects = pulls * precision * (level + pull - base) / family.size(base)
        self._learn_season(groups, now, total(effects), total(pulls * precision))
        if side.any() or self.run[groups].any():
            own = mean(base + (seen - level) * relative)
            former = family.distance(seen, self.former_level[group], self.former_level[group])
            former /= np.sqrt(family.noise(self.former_level[group], unit, rows.variance)) * scale
            returned = np.abs(mean(former)) < np.minimum(FAR, np.abs(mean(error)) / 2)
            self._follow_runs(groups, now, side, own, returned)
        largest = np.zeros(self.scale.shape)
        np.maximum.at(largest, group, unit)
        self.recent_units[groups] = np.dstack([self.recent_units[groups, :, 1:], largest[groups]])
        self.seen[groups] += 1
        self.period[groups] = now
        return level, width

    def _least_scale(self, level: Array, unit: Array, noise: Array) -> Array | float:
        """Counts are no steadier than a Poisson's; and a rare event is not far for being rare."""
        if not self.family.counts:
            return _LEAST_SCALE
        events = self.family.size(level) * unit
        return np.sqrt(np.maximum(events / (noise * unit**2), 1 / (1 + events)))

    def _width(self, group: Array, period: Array, weights: Array) -> Array:
        """The errors of the periods in a gap were never seen, and have moved the level."""
        width, gaps = np.ones(len(group)), period - self.period[group]
        for row in np.flatnonzero(gaps > 1):
            lags = np.arange(1, min(gaps[row], EVIDENCE_HALF_LIFE))
            width[row] = np.sqrt(1 + (self.response(group[row], lags, weights[row]) ** 2).sum())
        return width

    def _smooth(self, groups: Array, now: Array, residual: Array, mass: Array) -> None:
        gap = (now - self.period[groups])[:, None, None]
        weight = self.weight[groups] * 0.5 ** (gap / self.candidates.half_lives) + mass[..., None]
        step = residual[..., None] - self.smoothed[groups]
        self.smoothed[groups] += mass[..., None] / weight * step
        self.weight[groups], self.last_residual[groups] = weight, residual

    def _learn_season(self, groups: Array, now: Array, effects: Array, mass: Array) -> None:
        if self.season > 1:
            at, decay = (groups, slice(None), now % self.season), 0.5 ** (1 / SEASONAL_HALF_LIFE)
            self.seasonal[at] = decay * self.seasonal[at] + effects
            self.seasonal_weight[at] = decay * self.seasonal_weight[at] + mass

    def _remember(self, groups: Array, starts: Array, level: Array) -> None:
        """The state before a run, to which a row may bring the level back."""
        row, column = np.nonzero(starts)
        at = groups[row], column
        self.former_smoothed[at], self.former_weight[at] = self.smoothed[at], self.weight[at]
        self.former_level[at] = level[starts]

    def _follow_runs(self, groups: Array, now: Array, side: Array, own: Array, back: Array) -> None:
        """A jump goes to the run's mildest row, since another may be an error as well."""
        for row, column in np.argwhere((side != 0) | (self.run[groups] != 0)):
            at, sign, residual = (groups[row], column), side[row, column], own[row, column]
            if sign and back[row, column] and now[row] <= self.probation_ends[at]:
                self.smoothed[at] = self.former_smoothed[at]
                self.weight[at] = self.former_weight[at]
                self.last_residual[at], self.probation_ends[at] = self.former_level[at], -np.inf
                self.run[at] = 0
            elif sign == np.sign(self.run[at]):
                self.run[at] += sign
                self.mildest[at] = sign * min(sign * self.mildest[at], sign * residual)
            else:
                self.lone_peaks[at] += self.run[at] == 1
                self.run[at], self.mildest[at] = sign, residual
            if abs(self.run[at]) >= news.rows_needed(sign, self.lone_peaks[at], self.seen[at]):
                self.smoothed[at] = self.last_residual[at] = self.mildest[at]
                self.weight[at] = np.minimum(self.weight[at], abs(self.run[at]))
                self.run[at], self.probation_ends[at] = 0, now[row] + PROBATION
