"""The rows of the data as the model sees them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import Draws, count
from robas_ppl.core.predictive import Predictive
from robas_ppl.predictive import gross
from robas_ppl.predictive.base import Stream
from robas_ppl.predictive.scores import ScoreMap, reach_of
from robas_ppl.predictive.simulated import SimulatedRows

# A row that ties with its simulations is spread over this many scores.
_COPIES = 16
# Simulations of each case: as many as this budget of values allows, within limits. Rows that are
# all alike share one case, which may then have more. Each draw gives at least two.
_VALUES, _FEWEST, _MOST, _MOST_OF_ONE_CASE = 1_000_000, 100, 2000, 16_000
_MOST_DRAWS = 400
# A draw whose outcomes lie this many times further out than the usual draw's has fitted the errors.
_CAPTURED = 2.0


@dataclass(frozen=True)
class ScoredRows:
    """Independent rows, each under its own predictive.

    Attributes
    ----------
    scores
        `(copies, n, column)`; see `shape.fit`.
    distances
        `(n, column)`; see `gross.distances`.
    features
        `(n, k)`: the predictive's median, and the numeric covariates.
    ratios
        See `gross.find`.
    null
        Scores of the model's own simulations, `(m, column)`.
    leverage
        The share of the predictive's variance that is the parameters'.
    ties
        The share of its simulations that a row equals, on average.
    far_draws
        Of the draws that were simulated, those whose outcomes lie far from the others'.
    """

    scores: Array
    distances: Array
    features: Array
    ratios: Array | None
    null: Array
    reach: float
    leverage: float
    ties: float
    far_draws: Array

    @classmethod
    def under(cls, made: Predictive, y: Array, covariates: Array, discrete: bool) -> "ScoredRows":
        """From simulations at the training rows, which are one case or one each."""
        pool = made.pooled()
        by_case = ScoreMap(pool, reach_of(pool.shape[1]), discrete)
        rows = y.reshape(len(pool), -1, y.shape[1])
        ties = float(by_case.ties(rows).mean())
        shares = (np.arange(_COPIES) + 0.5) / _COPIES if ties else [0.5]
        # Ties are broken at random, as the copies break them.
        noise = np.random.default_rng(0).random(made.outcomes[:, :, :1].shape)
        typical = made.outcomes[:, :, len(pool) // 2, None] + discrete * noise
        null = ndtri((rankdata(typical.reshape(pool[0].shape), axis=0) - 0.5) / pool.shape[1])
        return cls(
            np.array([by_case.scores(rows, share).reshape(y.shape) for share in shares]),
            gross.distances(by_case, rows).reshape(y.shape),
            np.broadcast_to(features_of(by_case, covariates), (len(y), 1 + covariates.shape[1])),
            _ratios(by_case, y),
            null,
            by_case.reach,
            _leverage(made, by_case),
            ties,
            _far_draws(made, by_case),
        )

    @property
    def middle(self) -> Array:
        """One score for each row and column."""
        return self.scores[len(self.scores) // 2]

    def representatives(self, apart: Array, most: int) -> tuple[Array, Array]:
        """At most this many of the rows set `apart`, and of the others, and what each counts for.

        Each stratum of the scores is represented by the row nearest its mean, so that heavy tails
        keep their weight.
        """
        sizes = self.middle[:, 0] if self.null.shape[1] == 1 else np.abs(self.middle).sum(axis=1)
        strata = [
            stratum
            for rows in (np.flatnonzero(~apart), np.flatnonzero(apart))
            if len(rows)
            for stratum in np.array_split(rows[np.argsort(sizes[rows])], min(most, len(rows)))
        ]
        picks = [s[np.abs(sizes[s] - sizes[s].mean()).argmin()] for s in strata]
        return np.array(picks), np.array([len(s) for s in strata], float)

    def verdict(self, suspects: Array) -> gross.Verdict:
        return gross.find(self.distances, self.middle, self.features, self.ratios, suspects)


def _ratios(by_case: ScoreMap, y: Array) -> Array | None:
    """Counts are taken from one, since their median may be zero."""
    if y.shape[1] > 1 or (y < 0).any():
        return None
    medians = by_case.quantile(0.5).ravel() + by_case.discrete
    return (y[:, 0] + by_case.discrete) / np.where(medians > 0, medians, np.nan)


def features_of(by_case: ScoreMap, covariates: Array) -> Array:
    """What the noise of each case may depend on."""
    return np.column_stack([by_case.quantile(0.5).sum(axis=2), covariates])


def _far_draws(made: Predictive, by_case: ScoreMap) -> Array:
    """With few rows, a bootstrap draw may weight the errors enough to fit them too."""
    sizes = np.abs(gross.distances(by_case, made.pooled())).mean(axis=2)
    by_draw = sizes.T.reshape(len(made.outcomes), -1)
    usual = np.median(by_draw, axis=1)
    return usual > _CAPTURED * max(np.median(usual), np.median(sizes), by_case.discrete)


def _leverage(made: Predictive, by_case: ScoreMap) -> float:
    """The correlation of two replicates under one draw, of values clipped to the pool's reach."""
    replicates = made.outcomes.shape[1]
    if replicates < 2:
        return 0.0
    clipped = np.clip(made.outcomes, by_case.lowest[:, 0], by_case.highest[:, 0])
    total, within = clipped.var(axis=(0, 1)), clipped.var(axis=1, ddof=1).mean(axis=0)
    varying = total > 0
    return max(float(np.mean(1 - within[varying] / total[varying])), 0.0) if varying.any() else 0.0


def score_rows(
    training: SimulatedRows, draws: Draws, y: Array, covariates: Array, seed: int
) -> ScoredRows:
    """Simulate the training rows, and score the data by that."""
    cases, columns = training.cases.size, training.columns.size
    most = _MOST_OF_ONE_CASE if cases == 1 else _MOST
    size = int(np.clip(_VALUES // (cases * columns), _FEWEST, most))
    parameters, rng = draws.spaced(min(_MOST_DRAWS, size // 2)), Stream.ROW_SCORES.generator(seed)
    made = training.simulate(parameters, ceil_div(size, count(parameters)), rng)
    scored = ScoredRows.under(made, y, covariates, training.discrete)
    # Draws that disagree, as between two modes, are no sign that the fit follows single rows.
    return replace(scored, leverage=min(scored.leverage, training.simulator.free.size / len(y)))
