"""The predictive, as the rows that were kept correct it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from robas_ppl.core.bootstrap import mean_excess
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import Parameters
from robas_ppl.core.predictive import Predictive
from robas_ppl.predictive import noise_scale, shape
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.noise_scale import NoiseScale
from robas_ppl.predictive.scored_rows import ScoredRows, features_of
from robas_ppl.predictive.scores import ScoreMap, reach_of
from robas_ppl.predictive.shape import GRID, Refit, Shape

# If rows tie with this share of their simulations, their scores say too little for a mean and a
# deviation. A Poisson count of mean two is about that coarse.
_COARSE = 0.2
# A fit that follows its rows more closely than this leaves residuals that say little of new ones.
_MOST_LEVERAGE = 0.25
# With fewer rows, the model is all that there is to go by.
_FEWEST_ROWS = 8
# The dependence of several columns is checked along this many of the rows' principal directions.
_DIRECTIONS = 3
# Along a direction in which the model does not vary, such as a fixed total, it counts as this wide.
_LEAST_SPREAD = 0.1
# A doubtful row counts as at most this many mean excesses above the highest sound one.
_DOUBTFUL_EXCESSES = 1.5


@dataclass(frozen=True)
class Correction:
    """What the `kept` rows say of new ones.

    The `doubtful` among them count as high rows, but not at their full height. Rows that are no
    sample of the outcome say nothing of its shape.
    """

    rows: ScoredRows
    kept: Array
    doubtful: Array
    limits: Array
    discrete: bool
    refit: Refit
    are_a_sample: bool

    @cached_property
    def _scale(self) -> NoiseScale:
        sound = self.kept & ~self.doubtful
        # A row that ties counts with the whole range of its scores. Its middle alone would make a
        # row that was sure to be zero look free of noise.
        sizes = np.abs(self.rows.scores[:, sound]).mean(axis=(0, 2))
        return noise_scale.fit(self.rows.features[sound], sizes)

    @cached_property
    def _scores(self) -> Array:
        """As those of new rows would be, at a noise scale of one.

        With leverage `h`, a fitted row's residual has variance `1 - h` and a new one's `1 + h`.
        """
        leverage = min(self.rows.leverage, _MOST_LEVERAGE)
        scores = self.rows.scores / self._scale.at(self.rows.features)[:, None]
        centre = scores[:, self.kept].mean(axis=(0, 1))
        return centre + (scores - centre) * np.sqrt((1 + leverage) / (1 - leverage))

    @cached_property
    def _shape(self) -> Shape:
        refit = self.refit if self.rows.ties < _COARSE else Refit.NOTHING
        scores = self._scores[..., 0]
        sound = scores[:, self.kept & ~self.doubtful].ravel()
        ceiling = sound.max() + _DOUBTFUL_EXCESSES * mean_excess(sound)
        return shape.fit(np.minimum(scores[:, self.kept], ceiling), refit)

    @cached_property
    def model_weight(self) -> float:
        """Of several columns, the least of the weights of each one and of a few combinations."""
        if not self._has_enough_rows:
            return 1.0
        scores, null = self._scores[:, self.kept], self.rows.null
        if null.shape[1] == 1:
            return self._shape.weight
        principal = np.linalg.svd(scores.mean(axis=0), full_matrices=False)[2][:_DIRECTIONS]
        directions = np.vstack([np.eye(null.shape[1]), np.ones(null.shape[1]), principal]).T
        projected = scores @ directions / np.maximum((null @ directions).std(axis=0), _LEAST_SPREAD)
        return min(shape.model_weight(each) for each in np.moveaxis(projected, 2, 0))

    @property
    def _has_enough_rows(self) -> bool:
        """Rows that are all the same have no shape."""
        if not self.are_a_sample:
            return False
        if self.kept.sum() < _FEWEST_ROWS or self.rows.leverage >= _MOST_LEVERAGE:
            return False
        return bool(np.ptp(self.rows.middle[self.kept], axis=0).any())

    @property
    def changes_anything(self) -> bool:
        """False if the rows find no fault with the model, or are too few to."""
        if self.rows.null.shape[1] > 1 or not self._has_enough_rows:
            return self.model_weight < 1
        unchanged = self._shape.weight == 1 and self._shape.of_model is GRID
        return not unchanged or bool(self._scale.coefficients.any())

    def moved(self, pool: Array, covariates: Array, rows: Array) -> Array:
        """These rows as they would be at each case of `pool`: `(case, row, column)`."""
        by_case = ScoreMap(pool, self.rows.reach, self.discrete)
        scale = self._scale.at(features_of(by_case, covariates))[:, None, None]
        # Row by row, a different copy, so that together they fill their ties.
        return by_case.outcomes(scale * self._scores[rows % len(self._scores), rows], self.limits)

    def corrected(self, pool: Array, covariates: Array) -> Array:
        """Each simulation of one column replaced by the corrected quantile of the same rank."""
        size, form = pool.shape[1], self._shape
        ranks = np.arange(size)
        normal = ndtri((ranks + 0.5) / size)[:, None]
        # The rows go back by the map that scored them, and the model's part by one that goes
        # further.
        near, far = (ScoreMap(pool, r, self.discrete) for r in (self.rows.reach, reach_of(size)))
        scale = self._scale.at(features_of(near, covariates))[:, None, None]
        of_model = far.outcomes(scale * np.interp(normal, GRID, form.of_model), self.limits)
        of_rows = near.outcomes(scale * np.interp(normal, GRID, form.of_rows), self.limits)
        mixed = np.where(share_of(size, form.weight)[:, None], of_model, of_rows)
        made = np.empty_like(mixed)
        np.put_along_axis(made, pool.argsort(axis=1, kind="stable"), np.sort(mixed, axis=1), axis=1)
        return made


def share_of(size: int, share: float) -> Array:
    """A mask that is true at this share of its entries, evenly spread."""
    return np.diff(np.round(np.arange(size + 1) * share)) > 0


class Corrected(Predictor):
    """A predictor whose outcomes the rows have corrected.

    `covariates` has a row for each of its cases; or for each column, if those are rows together.
    """

    def __init__(self, plain: Predictor, correction: Correction, covariates: Array) -> None:
        self.plain, self.correction, self.covariates = plain, correction, covariates
        self.cases, self.columns, self.discrete = plain.cases, plain.columns, plain.discrete
        self.cheap, self.most_draws = plain.cheap, plain.most_draws

    def simulate(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Predictive:
        made = self.plain.simulate(parameters, replicates, rng, common_noise=common_noise)
        # Replicates first, so that tied simulations are not ranked by their draw.
        outcomes = made.outcomes.swapaxes(0, 1)
        pool = outcomes.reshape(-1, len(self.covariates), self.correction.rows.null.shape[1])
        pool = self._changed(pool.swapaxes(0, 1), rng).swapaxes(0, 1)
        return Predictive(pool.reshape(outcomes.shape).swapaxes(0, 1), self.cases, self.columns)

    def _changed(self, pool: Array, rng: np.random.Generator) -> Array:
        correction = self.correction
        if pool.shape[2] == 1:
            return correction.corrected(pool, self.covariates)
        # Several columns are not changed one by one, which would break any relation between them.
        replaced, kept = ~share_of(pool.shape[1], correction.model_weight), correction.kept
        rows = np.tile(rng.permutation(np.flatnonzero(kept)), ceil_div(len(replaced), kept.sum()))
        pool = pool.copy()
        pool[:, replaced] = correction.moved(pool, self.covariates, rows[: replaced.sum()])
        return pool

    def limits(self) -> Array | None:
        return self.plain.limits()

    def cases_that_differ(self, pair: Parameters) -> Array:
        return self.plain.cases_that_differ(pair)
