"""A fit's rows in time: one frozen value, which takes in new rows without the model."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.calibration.scores import ScoreMap, reach_of
from robas_ppl.calibration.time import errors as errors_ahead
from robas_ppl.calibration.time.errors import Errors
from robas_ppl.calibration.time.family import Family
from robas_ppl.calibration.time.levels import Rows, Smoother
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.timeline import Timeline
from robas_ppl.core.verdict import Marks, Verdict


@dataclass(frozen=True)
class Batch:
    """Rows, each with the model's simulations of it, `(row, m, column)`."""

    y: Array
    present: Array
    covariates: Array
    pool: Array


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
        For each row.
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

    @classmethod
    def of(
        cls,
        method: Method,
        timeline: Timeline,
        marks: Marks,
        batch: Batch,
        verdict: Verdict | None,
        rng: np.random.Generator,
    ) -> "History":
        rows = _rows(batch, *method.family.moments(batch.pool), timeline, marks)
        smoother, record = _scored(method, _smoother(method, timeline, rows), rows, batch, rng)
        return cls(method, timeline, marks, record, smoother, verdict)

    def extended(
        self, timeline: Timeline, marks: Marks, batch: Batch, rng: np.random.Generator
    ) -> "History":
        """`timeline` and `marks` are of all the rows, and `batch` holds the new ones."""
        rows = _rows(batch, *self.method.family.moments(batch.pool), timeline, marks)
        smoother, new = _scored(self.method, self.smoother, rows, batch, rng)
        record = self.record.followed_by(new)
        return replace(self, timeline=timeline, marks=marks, record=record, smoother=smoother)

    def replayed(self, timeline: Timeline, marks: Marks, later: Record) -> "History":
        """As `extended`, for rows whose record was saved."""
        rows = _rows(later, later.mean, later.variance, timeline, marks)
        smoother = self.smoother and self.smoother.after(rows)[0]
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


def _rows(
    own: Batch | Record, mean: Array, variance: Array, timeline: Timeline, marks: Marks
) -> Rows:
    """The last rows of the timeline."""
    last = slice(len(timeline) - len(mean), None)
    counted = own.present & ~marks.errors[last]
    y = np.where(counted[:, None], own.y, mean)
    return Rows(
        y, mean, variance, timeline.period[last], timeline.group[last], counted, marks.real[last]
    )


def _smoother(method: Method, timeline: Timeline, rows: Rows) -> Smoother | None:
    if method.half_life == np.inf:
        return None
    season, groups = timeline.calendar.season, len(timeline.labels)
    return Smoother(method.family, method.half_life, season, groups, rows)


def _scored(
    method: Method, smoother: Smoother | None, rows: Rows, batch: Batch, rng: np.random.Generator
) -> tuple[Smoother | None, Record]:
    family, level, width = method.family, np.zeros(rows.y.shape), np.ones(len(rows.y))
    if smoother is not None:
        smoother, level, width = smoother.after(rows)
    pool = family.moved(batch.pool, level, rng)
    by_row = ScoreMap(pool, reach_of(method.simulations), family.discrete, family.limits)
    median = by_row.quantile(0.5)[:, 0]
    y = np.where(batch.present[:, None], batch.y, median)
    scores = by_row.scores(y[:, None])[:, :, 0] / width[:, None]
    moments = rows.mean, rows.variance
    return smoother, Record(
        batch.y, batch.present, batch.covariates, *moments, level, median, scores
    )
