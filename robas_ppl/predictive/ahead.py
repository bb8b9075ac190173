"""The predictive in time: the model's, at the level, with the errors of earlier forecasts."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robas_ppl.calibration import shape
from robas_ppl.calibration.scored_rows import draws_for
from robas_ppl.calibration.scores import ScoreMap, normal_scores, reach_of
from robas_ppl.calibration.time import errors as errors_ahead
from robas_ppl.calibration.time import levels, volatility
from robas_ppl.calibration.time.history import History
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import Parameters, count
from robas_ppl.core.robust import trimmed_mean
from robas_ppl.predictive import paths
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.paths import Block, Slots
from robas_ppl.predictive.rows import Wrapper

# The level and the errors make most of the spread, so this many draws are enough; and fewer, if
# fewer runs of the model fill the pool that the default's scenarios are chosen from.
MOST_DRAWS, _SCENARIO_POOL = 128, 14_400
# The past errors' dependence counts for half when there are this many origins.
_ORIGINS_FOR_HALF = 30
# Errors that are small beside the model's own spread are read from the middle of its simulations.
# So each row needs this many, as far as this many values allow.
_POOL, _POOL_VALUES = 8000, 1_000_000
# Whole numbers below this keep enough digits of a fraction to break their ties, which is quicker.
_ROOM_FOR_JITTER = 1e6


@dataclass(frozen=True)
class Places:
    """The rows that are predicted, in the order of the cases and then of the columns.

    `level` is set for the fitted rows, which keep the one that was forecast for them.
    """

    group: Array
    period: Array
    covariates: Array
    level: Array | None = None


@dataclass(frozen=True)
class Replay:
    """What would come if the errors after each past period came again.

    Attributes
    ----------
    outcomes
        `(case, origin, column)`.
    age, chance, is_doubted
        Of each origin: the origins since; that its errors were real; that one was discounted.
    own_overlap, joint_overlap
        For each case, the origins that are worth an independent one: for its last row, and for
        the sum of its rows.
    """

    outcomes: Array
    age: Array
    chance: Array
    is_doubted: Array
    own_overlap: Array
    joint_overlap: Array


class Ahead(Wrapper):
    """The errors of the rows that are `left_out` do not come again.

    Its first simulation leaves a pool of the model's outcomes, and a map from errors to outcomes at
    the level. Later ones only draw errors, and go through that map.
    """

    def __init__(self, plain: Predictor, history: History, places: Places, left_out: Array) -> None:
        super().__init__(plain)
        self.history, self.places = history, places
        self._first: tuple[Array, ScoreMap] | None = None
        self.errors, self.width = history.errors, history.record.y.shape[1]
        self.enough_draws = draws_for(_SCENARIO_POOL, plain.per_run, MOST_DRAWS)
        self.most_draws = None if history.method.has_dynamics else self.enough_draws
        follows = history.smoother is not None and places.level is None
        self.slots = Slots.of(
            places.group, places.period, history.timeline.last if follows else None
        )
        self._leave_out(left_out)

    def leaving_out(self, left_out: Array) -> "Ahead":
        other = copy(self)
        other._leave_out(left_out)
        return other

    def _leave_out(self, left_out: Array) -> None:
        self.left_out, history = left_out, self.history
        pooled, tuning = history.pooled.quantiles, history.method.tuning
        self.quantiles, self.model_weight = self.errors.quantiles(left_out, pooled, tuning)
        normal = normal_scores(len(shape.GRID))
        self.centre = trimmed_mean(self._shaped(normal[:, None]), errors_ahead.TRIMMED)

    def _outcomes(
        self, parameters: Parameters, replicates: int, rng: np.random.Generator, common: bool
    ) -> Array:
        made, (_, by_row) = self._simulated(parameters, replicates, rng, common)
        blocks, own = self._mixing(self._by_row(made), rng)
        # Under common noise, what is drawn here must be the same for each draw too.
        repeats = len(made) if common else 1
        if own.shape[0] * own.shape[2] > 1 and self.places.level is None:
            own = self._ranked_as_in_the_past(own, repeats, rng)
        ordered = self._shaped(normal_scores(own.shape[1])[:, None])
        errors = _in_order(own.argsort(axis=1), ordered)
        return self._at_errors(by_row, blocks, errors).swapaxes(0, 1)

    @property
    def model_means(self) -> Array:
        """Of each row, without the level, `(row, column)`. It needs a first simulation."""
        assert self._first is not None
        return self.history.method.family.moments(self._first[0])[0]

    @property
    def _counted(self) -> Array:
        return self.history.record.present & ~self.history.marks.errors

    @cached_property
    def _replayed_rows(self) -> Array:
        """`(origin, slot)`, with -1 where no row counts. The fitted rows have no replay."""
        past = np.where(
            (self._past_rows >= 0) & self._counted[self._past_rows], self._past_rows, -1
        )
        return past[(past[:, : self.slots.rows] >= 0).any(axis=1) & (self.places.level is None)]

    @property
    def sound_replays(self) -> int:
        """The origins of `replay` that have no discounted row."""
        past = self._replayed_rows
        return int((~((past >= 0) & self.left_out[past]).any(axis=1)).sum())

    def replay(self, parameters: Parameters, rng: np.random.Generator) -> Replay | None:
        """Where the record has no row for a slot, some other row's error stands in."""
        history, errors, past = self.history, self.errors, self._replayed_rows
        if not len(past):
            return None
        pool, by_row = self._first or self._simulated(parameters, 1, rng, common=False)[1]
        blocks = self._mixing(pool, rng)[0] if history.method.has_dynamics else self._level_blocks
        others = rng.choice(np.flatnonzero(self._counted & ~self.left_out), past.shape)
        rows = np.where(past < 0, others, past).T
        scores = errors.scores
        made = self._at_errors(by_row, blocks, scores[rows % len(scores), rows])
        by_case = np.arange(self.slots.rows).reshape(self.cases.size, -1)
        chances = np.where(self.left_out, 1 - errors.verdict.error_probability, 1.0)
        return Replay(
            made.swapaxes(0, 1).reshape(-1, self.cases.size, self.columns.size).swapaxes(0, 1),
            np.arange(len(past))[::-1],
            chances[rows].min(axis=0),
            np.asarray(self.left_out[rows].any(axis=0)),
            np.array([paths.overlap(blocks, own[-1:], self.slots) for own in by_case]),
            np.array([paths.overlap(blocks, own, self.slots) for own in by_case]),
        )

    def _simulated(
        self, parameters: Parameters, replicates: int, rng: np.random.Generator, common: bool
    ) -> tuple[Array, tuple[Array, ScoreMap]]:
        """The model's outcomes as asked for; and by row, the pool and its map."""
        wanted = min(_POOL, _POOL_VALUES // (self.slots.rows * self.width))
        enough = max(replicates, ceil_div(wanted, count(parameters)))
        made = self.plain.simulate(parameters, enough, rng, common_noise=common).outcomes
        own = rng.spawn(1)[0]  # so that later draws are the same, whether or not this is the first
        if self._first is None:
            self._first = (pool := self._by_row(made)), self._map(pool, own)
        return made[:, :replicates], self._first

    def _map(self, pool: Array, rng: np.random.Generator) -> ScoreMap:
        """The errors go back by a map like the one that scored them."""
        history, places, family = self.history, self.places, self.history.method.family
        level = np.zeros((len(pool), self.width)) if places.level is None else places.level
        mean = family.moments(pool)[0]
        if history.smoother is not None and places.level is None:
            weights = history.smoother.weights(history.pooled.log_prior)
            level = history.smoother.forecast(places.group, places.period, mean, weights)
        reach = reach_of(min(history.method.simulations, pool.shape[1]))
        moved = family.moved(pool, level, rng, mean)
        return ScoreMap(moved, reach, self.discrete, self._limits(pool))

    def _by_row(self, outcomes: Array) -> Array:
        return outcomes.reshape(-1, self.slots.rows, self.width).swapaxes(0, 1)

    def _shaped(self, normal: Array) -> Array:
        """Standard normal scores, with columns last, as errors of the rows' shape."""
        normal = np.broadcast_to(normal, (*normal.shape[:-1], self.width))
        columns = zip(np.moveaxis(normal, -1, 0), self.quantiles, strict=True)
        return np.stack([np.interp(own, shape.GRID, values) for own, values in columns], axis=-1)

    def _mixing(self, pool: Array, rng: np.random.Generator) -> tuple[list[Block], Array]:
        """The blocks, and for each slot the errors that the model's own simulations had."""
        scores = _as_normal(pool, rng)
        if self.history.method.has_dynamics:
            return paths.through_the_model(scores)
        if self.places.level is not None:
            rows = np.arange(self.slots.rows)[:, None]
            return [Block(row, row, np.ones((1, 1, 1))) for row in rows], scores
        between = rng.standard_normal((len(self.slots.period) - len(pool), *pool.shape[1:]))
        return self._level_blocks, np.concatenate([scores, between])

    @cached_property
    def _level_blocks(self) -> list[Block]:
        return paths.through_the_level(self.slots, self.history)

    @cached_property
    def _past_rows(self) -> Array:
        return self.slots.past_rows(self.history.timeline)

    def _ranked_as_in_the_past(self, own: Array, repeats: int, rng: np.random.Generator) -> Array:
        """A blend of the model's errors and those after a past period, which each sample picks."""
        past, scores = self._past_rows, self.errors.scores
        if not (len(past) and self.errors.corrects):
            return own
        rows = np.arange(scores.shape[1])
        kept = self.history.record.present & ~self.left_out
        normal = np.zeros(scores.shape[1:])
        normal[kept] = _as_normal(scores[rows % len(scores), rows][None, kept], rng)[0]
        picks = np.tile(rng.permutation(own.shape[1] // repeats) % len(past), repeats)
        known = ((past >= 0) & kept[past])[picks].T[..., None]
        weight = known * len(past) / (len(past) + _ORIGINS_FOR_HALF)
        return np.sqrt(weight) * normal[past[picks].T] + np.sqrt(1 - weight) * own

    def _at_errors(self, by_row: ScoreMap, blocks: list[Block], errors: Array) -> Array:
        """The outcomes `(row, k, column)` that have these errors in their slots."""
        history, places = self.history, self.places
        scale = self.errors.scale_at(by_row.quantile(0.5)[:, 0], places.covariates)
        scale = scale * self._volatility
        centre = np.broadcast_to(self.centre, (len(errors), 1, self.width))
        bias, off_centre, felt = self.centre, errors - centre, errors - centre
        if history.method.has_dynamics:
            bias = paths.mixed(blocks, centre)  # a level would take it in, but dynamics add it up
        else:
            # A far row is felt by the later ones only as far as it would pull the level.
            most = levels.CLIP * np.ptp(self._shaped(np.array([[-1.0], [1.0]])), axis=0) / 2
            felt = np.clip(off_centre, -most, most)
        mixed = paths.mixed(blocks, felt) + (off_centre - felt)[: self.slots.rows]
        return by_row.outcomes(bias + scale[:, None, None] * mixed)

    def _limits(self, pool: Array) -> Array:
        """A forecast that the model names may be of another kind than its rows."""
        lower, upper = self.history.method.family.limits
        return np.array([np.where(pool.min(axis=(0, 1)) < lower, -np.inf, lower), upper])

    @property
    def _volatility(self) -> Array:
        """It returns to the usual one as fast as it is forgotten."""
        places = self.places
        if places.level is not None:
            return np.ones(len(places.group))
        later = np.maximum(places.period - self.history.timeline.last[places.group] - 1, 0)
        return 1 + (self.errors.volatility[places.group] - 1) * 0.5 ** (
            later / volatility.HALF_LIFE
        )


def _as_normal(values: Array, rng: np.random.Generator) -> Array:
    """Evenly spaced normal scores in the order of `values` along axis 1. Ties fall at random."""
    scores = normal_scores(values.shape[1])[:, None]
    if (values == np.floor(values)).all() and np.abs(values).max(initial=0) < _ROOM_FOR_JITTER:
        return _in_order((values + rng.random(values.shape)).argsort(axis=1), scores)
    shuffled = rng.permuted(np.indices(values.shape)[1], axis=1)
    order = np.take_along_axis(values, shuffled, axis=1).argsort(axis=1, kind="stable")
    return _in_order(np.take_along_axis(shuffled, order, axis=1), scores)


def _in_order(order: Array, ordered: Array) -> Array:
    """The rising values `(m, column)`, put where an `argsort` along axis 1 found its own."""
    made = np.empty(order.shape)
    np.put_along_axis(made, order, ordered, axis=1)
    return made
