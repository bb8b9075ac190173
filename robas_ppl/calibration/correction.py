"""What the rows that count say of new ones: the scale of their noise, and its shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtri
from scipy.stats import rankdata

from robas_ppl.calibration import noise_scale, shape
from robas_ppl.calibration.noise_scale import Group, NoiseScale
from robas_ppl.calibration.scored_rows import RowSimulations, ScoredRows
from robas_ppl.calibration.scores import ScoreMap, normal_scores, reach_of
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain

# The dependence of several columns is checked along this many of the rows' principal directions.
_DIRECTIONS = 3
# Along a direction in which the model does not vary, such as a fixed total, it counts as this wide.
_LEAST_SPREAD = 0.1


@dataclass(frozen=True)
class Correction:
    """`pool` is always the model's simulations `(case, m, column)`, at cases with `covariates`.

    Attributes
    ----------
    scores
        Of all the rows, as those of new rows would be at a noise scale of one.
    quantiles
        Of the `kept` rows' scores in the first column, on `shape.GRID`.
    model_weight
        The share of the predictive that keeps the model's shape. The rest takes the rows'.
    is_needed
        False if the rows find no fault with the model, or cannot show one.
    """

    scores: Array
    kept: Array
    scale: NoiseScale
    groups: tuple[Group, ...]
    quantiles: Array
    model_weight: float
    is_needed: bool
    reach: float
    limits: Array
    discrete: bool

    def corrected(self, pool: Array, covariates: Array, rng: np.random.Generator) -> Array:
        """The pool, with each simulation replaced by one of the corrected predictive."""
        size = pool.shape[1]
        keeps_shape = _share_of(size, self.model_weight)
        if pool.shape[2] > 1:
            # Columns are not changed one by one, which would break any relation between them.
            kept, pool = rng.permutation(np.flatnonzero(self.kept)), pool.copy()
            rows = np.tile(kept, ceil_div(size, len(kept)))[: (~keeps_shape).sum()]
            pool[:, ~keeps_shape] = self.moved(pool, covariates, rows)
            return pool
        normal = normal_scores(size)[:, None]
        # The rows go back by the map that scored them, and the model's part by one that goes on.
        near, far = self._map(pool, self.reach), self._map(pool, reach_of(size))
        scale = self._scale_at(near, covariates)
        of_rows = near.outcomes(scale * np.interp(normal, shape.GRID, self.quantiles))
        mixed = np.where(keeps_shape[:, None], far.outcomes(scale * normal), of_rows)
        # Each takes the place of the simulation with the same rank.
        made = np.empty_like(mixed)
        np.put_along_axis(made, pool.argsort(axis=1, kind="stable"), np.sort(mixed, axis=1), axis=1)
        return made

    def moved(
        self, pool: Array, covariates: Array, rows: Array, level: float | None = None
    ) -> Array:
        """These rows as they would be at each case, `(case, row, column)`.

        The scale of a case's noise is an estimate. With a `level`, it is taken at that quantile.
        """
        by_case = self._map(pool, self.reach)
        # Row by row, a different copy, so that together they fill their ties.
        scores = self.scores[rows % len(self.scores), rows]
        return by_case.outcomes(self._scale_at(by_case, covariates, level) * scores)

    def representatives(self, apart: Array, most: int) -> tuple[Array, Array]:
        """At most this many of the rows set `apart`, and of the others, and what each counts for.

        Each stratum of the scores is represented by the row nearest its mean, so that heavy tails
        keep their weight.
        """
        middle = self.scores[len(self.scores) // 2]
        sizes = middle[:, 0] if middle.shape[1] == 1 else np.abs(middle).sum(axis=1)
        strata = [
            stratum
            for rows in (np.flatnonzero(~apart), np.flatnonzero(apart))
            if len(rows)
            for stratum in np.array_split(rows[np.argsort(sizes[rows])], min(most, len(rows)))
        ]
        picks = [s[np.abs(sizes[s] - sizes[s].mean()).argmin()] for s in strata]
        return np.array(picks), np.array([len(s) for s in strata], float)

    def _map(self, pool: Array, reach: float) -> ScoreMap:
        return ScoreMap(pool, reach, self.discrete, self.limits)

    def _scale_at(self, by_case: ScoreMap, covariates: Array, level: float | None = None) -> Array:
        """A case of high leverage, as in a rare group, was fitted closely and to few rows."""
        features = noise_scale.features(by_case.quantile(0.5)[:, 0], covariates, self.groups)
        leverage = self.scale.excess_leverage(features)
        doubt = 1.0
        if level is not None:
            # A leverage of `1 / k` is that of a group of `k`, whose variance is χ² on `k - 1`.
            degrees = 1 / np.maximum(leverage, np.finfo(float).eps) - 1
            doubt = np.sqrt(degrees / chdtri(degrees, level))
        return (self.scale.at(features) * widening(leverage) * doubt)[:, None, None]


def fit(
    model: Model,
    made: RowSimulations,
    rows: ScoredRows,
    kept: Array,
    groups: Sequence[Group],
    tuning: Tuning,
) -> Correction:
    """From the simulations that scored the rows."""
    features = noise_scale.features(rows.medians, rows.covariates, groups)
    scale = noise_scale.fit(features[kept], rows.scores[:, kept], tuning)
    # Draws that disagree, as between two modes, are no sign that the fit follows single rows.
    leverage = min(leverage_of(made), model.simulator.free.size / len(model))
    scores = rows.scores / scale.at(features)[:, None]
    centre = scores[:, kept].mean(axis=(0, 1))
    scores = centre + (scores - centre) * widening(min(leverage, tuning.most_leverage))
    limits = domain.limits(model.simulator)
    # An outcome of yes or no has no shape but its chance, which the posterior has fitted.
    has_shape = not (model.graph.discrete and np.diff(limits, axis=0).tolist() == [[1]])
    can_correct = bool(
        rows_are_a_sample(model)
        and has_shape
        and kept.sum() >= tuning.fewest_rows
        and leverage < tuning.most_leverage
        and np.ptp(rows.scores[0, kept], axis=0).any()
    )
    weight = _model_weight(scores[:, kept], made, model, tuning) if can_correct else 1.0
    rescales = model.columns.size == 1 and bool(scale.coefficients.any())
    return Correction(
        scores,
        kept,
        scale,
        tuple(groups),
        shape.quantiles_of_rows(scores[:, kept, 0], tuning.bandwidth)
        if can_correct
        else shape.GRID,
        weight,
        can_correct and (weight < 1 or rescales),
        rows.reach,
        limits,
        model.graph.discrete,
    )


def rows_are_a_sample(model: Model) -> bool:
    """Not if the likelihood has other terms, which may hold the rest of the sample.

    The lives that have ended are the short ones, when a factor holds those that have not.
    """
    return not (model.graph.likelihood_terms or model.graph.other_observed)


def widening(leverage: Array | float) -> Array:
    """With leverage `h`, a fitted row's residual has variance `1 - h` and a new one's `1 + h`."""
    return np.sqrt((1 + leverage) / (1 - leverage))


def leverage_of(made: RowSimulations) -> float:
    """The share of the predictive's variance that is the parameters', without its far tails."""
    pool = made.pool
    ends = np.quantile(pool, [1 / np.sqrt(pool.shape[1]), 1 - 1 / np.sqrt(pool.shape[1])], axis=1)
    clipped = np.clip(made.by_case.outcomes, *ends)
    total, within = clipped.var(axis=(0, 1)), clipped.var(axis=1, ddof=1).mean(axis=0)
    if made.case is not None:
        total, within = total[made.case], within[made.case]
    varying = total > 0
    return max(float(np.mean(1 - within[varying] / total[varying])), 0.0) if varying.any() else 0.0


def _model_weight(scores: Array, made: RowSimulations, model: Model, tuning: Tuning) -> float:
    """Of several columns, the least of the weights of each one and of a few combinations."""
    columns = scores.shape[2]
    if columns > 1:
        pool = made.pool
        typical = pool[len(pool) // 2]
        # The scores of the model's own simulations. Ties are broken at random, as the copies are.
        typical = typical + model.graph.discrete * np.random.default_rng(0).random(typical.shape)
        null = ndtri((rankdata(typical, axis=0) - 0.5) / len(typical))
        principal = np.linalg.svd(scores.mean(axis=0), full_matrices=False)[2][:_DIRECTIONS]
        directions = np.vstack([np.eye(columns), np.ones(columns), principal]).T
        scores = scores @ directions / np.maximum((null @ directions).std(axis=0), _LEAST_SPREAD)
    worst = max(map(shape.anderson_darling, np.moveaxis(scores, 2, 0)))
    return tuning.trust_in_model / max(worst, tuning.trust_in_model)


def _share_of(size: int, share: float) -> Array:
    """A mask that is true at this share of its entries, evenly spread."""
    return np.diff(np.round(np.arange(size + 1) * share)) > 0
