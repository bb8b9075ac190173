"""A fit's rows in time: one frozen value, which takes in new rows without the model."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.calibration.scores import ScoreMap, reach_of
from robas_ppl.calibration.time import errors as errors_ahead
from robas_ppl.calibration.time import together
from robas_ppl.calibration.time.errors import Errors
from robas_ppl.calibration.time.family import Family
from robas_ppl.calibration.time.levels import Followed, Rows, Smoother
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.timeline import Timeline
from robas_ppl.core.verdict import Marks, Verdict

# In deviations of an error: levels this near count as one. That adds under 1% to its variance.
_STEP = 0.3
# Scores are most of a record. Their digits beyond this are far below the simulations' noise, and
# would not compress.
_RESOLUTION = 2.0**-10


@dataclass(frozen=True)
class Batch:
    """Rows, with the model's simulations of them.

    Attributes
    ----------
    pool, case
        Evenly spaced quantiles of each case, `(case, m, column)`; and each row's case.
    mean, variance
        Of each row, from all the simulations.
    """

    y: Array
    present: Array
    covariates: Array
    pool: Array
    case: Array
    mean: Array
    variance: Array


@dataclass(frozen=True)
class Record:
    """What is kept of each row once its simulations are gone. Saved fits hold these fields.

    Attributes
    ----------
    mean, variance
        The model's, without the level.
    level, median, scores
        As forecast before the row was seen. Scores are `(copy, row, column)`.
    """

    y: Array
    present: Array
    covariates: Array
    mean: Array
    variance: Array
    level: Array
    median: Array
    scores: Array

    def followed_by(self, later: "Record") -> "Record":
        own, new = dict(vars(self)), dict(vars(later))
        parts = own.pop("scores"), new.pop("scores")
        copies = max(map(len, parts))
        scores = [np.broadcast_to(part, (copies, *part.shape[1:])) for part in parts]
        joined = {name: np.concatenate([own[name], new[name]]) for name in own}
        return Record(**joined, scores=np.concatenate(scores, axis=1))


@dataclass(frozen=True)
class Pooled:
    """What other series have shown: the candidates' log weights, and the errors' quantiles."""

    log_prior: Array | None
    quantiles: Array | None


ALONE = Pooled(None, None)


@dataclass(frozen=True)
class Method:
    """How a fit's rows are followed.

    Attributes
    ----------
    half_life
        The user's; or infinite, for a model with dynamics of its own.
    simulations
        That each row is scored against.
    leverage
        The share of a row's predictive variance that is the parameters'.
    """

    family: Family
    half_life: float | None
    has_dynamics: bool
    simulations: int
    leverage: float
    corrects: bool
    tuning: Tuning


@dataclass(frozen=True, eq=False)
class History:
    """`smoother` is None if no level is followed. `verdict` is the fit's own, if that stands."""

    method: Method
    timeline: Timeline
    marks: Marks
    record: Record
    smoother: Smoother | None
    verdict: Verdict | None = None
    pooled: Pooled = ALONE

    def extended(
        self, timeline: Timeline, marks: Marks, batch: Batch, rng: np.random.Generator
    ) -> "History":
        """`timeline` and `marks` are of all the rows, and `batch` holds the new ones."""
        followed = self.smoother.after(_rows(batch, timeline, marks)) if self.smoother else None
        record = self.record.followed_by(_scored(self.method, followed, batch, rng))
        smoother = followed and followed.smoother
        return replace(self, timeline=timeline, marks=marks, record=record, smoother=smoother)

    def replayed(self, timeline: Timeline, marks: Marks, later: Record) -> "History":
        """As `extended`, for rows whose record was saved."""
        smoother = self.smoother and self.smoother.after(_rows(later, timeline, marks)).smoother
        record = self.record.followed_by(later)
        return replace(self, timeline=timeline, marks=marks, record=record, smoother=smoother)

    def with_pool(self, pooled: Pooled) -> "History":
        """Only forecasts use it, so the errors that were made stay as they are."""
        history = copy(self)
        object.__setattr__(history, "pooled", pooled)
        return history

    def since(self, row: int) -> Record:
        """The record from this row on."""
        parts: dict[str, Any] = {name: part[row:] for name, part in vars(self.record).items()}
        return Record(**parts | {"scores": self.record.scores[:, row:]})

    @cached_property
    def errors(self) -> Errors:
        record, method = self.record, self.method
        reach = reach_of(method.simulations)
        return errors_ahead.fit(
            ScoredRows(record.scores, record.median, record.covariates, record.present, reach),
            self.timeline,
            self.marks,
            method.leverage,
            method.tuning,
            corrects=method.corrects,
            verdict=self.verdict,
            as_fitted=self.smoother.weight_as_fitted() if self.smoother else 1.0,
        )

    @property
    def half_life(self) -> float:
        """That of the plain smoothing which follows the latest period as closely. It is infinite
        if the model as it was fitted has most of the weight."""
        if self.smoother is None or self.method.half_life is not None:
            return self.method.half_life or np.inf
        weights = self.smoother.weights(self.pooled.log_prior)
        if self.smoother.weight_as_fitted(self.pooled.log_prior) > 0.5:
            return np.inf
        groups = range(len(self.timeline.labels))
        rate = np.mean([self.smoother.response(group, np.array(1), weights) for group in groups])
        return float(-1 / np.log2(1 - rate))


@dataclass(frozen=True, eq=False)
class Opening:
    """A fit's rows, simulated, whose level is yet to be followed. See `History`."""

    method: Method
    timeline: Timeline
    marks: Marks
    batch: Batch
    verdict: Verdict | None
    rng: np.random.Generator


def histories(openings: Sequence[Opening]) -> list[History]:
    """The levels of them all are followed in one pass."""
    drifting = [each for each in openings if each.method.half_life != np.inf]
    by_opening = dict(zip(drifting, together.follow(list(map(_start, drifting))), strict=True))
    made = []
    for each in openings:
        followed = by_opening.get(each)
        record = _scored(each.method, followed, each.batch, each.rng)
        smoother = followed and followed.smoother
        made.append(History(each.method, each.timeline, each.marks, record, smoother, each.verdict))
    return made


def _start(opening: Opening) -> tuple[Smoother, Rows]:
    method, timeline = opening.method, opening.timeline
    rows = _rows(opening.batch, timeline, opening.marks)
    season, groups = timeline.calendar.season, len(timeline.labels)
    return Smoother(method.family, method.half_life, season, groups, rows), rows


def _rows(own: Batch | Record, timeline: Timeline, marks: Marks) -> Rows:
    """The last rows of the timeline."""
    last = slice(len(timeline) - len(own.y), None)
    counted = own.present & ~marks.errors[last]
    y = np.where(counted[:, None], own.y, own.mean)
    when = timeline.period[last], timeline.group[last]
    return Rows(y, own.mean, own.variance, *when, counted, marks.real[last])


def _scored(
    method: Method, followed: Followed | None, batch: Batch, rng: np.random.Generator
) -> Record:
    family, level, width = method.family, np.zeros(batch.y.shape), np.ones(len(batch.y))
    scale = 1.0
    if followed is not None:
        level, width, scale = followed.level, followed.width, followed.smoother.scale.min()
    first, shared, levels = _sharing(family, batch, level, scale)
    pool = family.moved(batch.pool[batch.case[first]], levels, rng, batch.mean[first])
    by_row = ScoreMap(pool, reach_of(method.simulations), family.discrete, family.limits, shared)
    median = by_row.quantile(0.5)[:, 0]
    y = np.where(batch.present[:, None], batch.y, median)
    scores = by_row.scores(y[:, None])[:, :, 0] / width[:, None]
    scores = np.rint(scores / _RESOLUTION) * _RESOLUTION
    moments = batch.mean, batch.variance
    return Record(batch.y, batch.present, batch.covariates, *moments, level, median, scores)


def _sharing(
    family: Family, batch: Batch, level: Array, scale: float
) -> tuple[Array, Array, Array]:
    """Counts are slow to move, so the rows of one case at nearly one level share that work.

    Near is measured by the errors, which are `scale` times the model's noise. A model that was
    fitted without its level is often several times too wide.

    Returns the first row of each such set, each row's set, and the mean level of each set. The mean
    leaves the scores without bias.
    """
    if not family.counts:
        return np.arange(len(level)), np.arange(len(level)), level
    # Above the model's own size the noise grows at least as its root, and below it shrinks at most
    # in proportion. So on this scale a step is no more deviations than it is at the model's size.
    size = family.size(level)
    scaled = np.where(size > 1, 2 * (np.sqrt(size) - 1), np.log(size))
    deviation = np.sqrt(family.noise(0 * level, family.unit(batch.mean), batch.variance))
    # A rare event's deviation is many times its mean, but its chance still follows the level.
    steps = np.rint(scaled / (_STEP * np.minimum(scale * deviation, 1)))
    keys = np.c_[batch.case, steps]
    _, first, shared = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    totals = np.zeros((len(first), level.shape[1]))
    np.add.at(totals, shared, level)
    return first, shared, totals / np.bincount(shared)[:, None]
