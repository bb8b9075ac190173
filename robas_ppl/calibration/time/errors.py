"""The errors that were made one period ahead: which are gross, and the shape of the others."""

from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.calibration import noise_scale, shape
from robas_ppl.calibration.correction import widening
from robas_ppl.calibration.judge import judge
from robas_ppl.calibration.noise_scale import Group, NoiseScale
from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.calibration.time import news, volatility
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.robust import median_deviation, trimmed_mean
from robas_ppl.core.timeline import Timeline
from robas_ppl.core.verdict import Marks, Verdict

# The scores' centre is their mean without this share of each tail.
TRIMMED = 0.15
# The shape comes from this many of the latest periods, so that a yearly peak is in it.
MEMORY = 730
# The shape changes too, so this share of it comes from this many periods alone. Without it, totals
# on the tuning series cost 4% more at a service level of 0.95.
LATEST_SHARE, LATEST = 0.5, 52
# Before the rows are judged, their spread counts for as much as the model's from this many on.
_ROWS_FOR_A_SPREAD = 10
# The noise may follow the forecast's median, but not into this share of it at each end. Those are
# the few rows of a new level, which are large errors because the level was still catching up.
_UNUSUAL = 0.1
# Where the prior shape is right, `A²` has a mean of one. A pooled shape often is right.
_TRUST_IN_POOL = 1.0


@dataclass(frozen=True)
class Errors:
    """What the rows' normal scores, `(copy, row, column)`, show.

    Attributes
    ----------
    recorded, gain
        The record's own scores; and the factor that takes each row's to noise of the usual size.
    centre
        Of each column's scores. The size of the noise scales the distance from it.
    volatility
        For each group's next period, and then for a new group's.
    scale, groups, usual_medians
        How the noise follows the covariates and the forecast.
    is_recent, is_latest
        For each row, whether it is present and within `MEMORY`; and whether within `LATEST`.
    corrects
        False if the rows are too few, or were fitted too closely, to show a shape.
    """

    recorded: Array
    gain: Array
    verdict: Verdict
    centre: Array
    volatility: Array
    scale: NoiseScale
    groups: tuple[Group, ...]
    usual_medians: Array
    is_recent: Array
    is_latest: Array
    corrects: bool

    @property
    def scores(self) -> Array:
        """As they would be with noise of the usual size. They are too large to keep twice."""
        return self.centre + (self.recorded - self.centre) * self.gain[:, None]

    def scale_at(self, medians: Array, covariates: Array) -> Array:
        usual = np.clip(medians, *self.usual_medians)
        return self.scale.at(noise_scale.features(usual, covariates, self.groups))

    def quantiles(
        self, left_out: Array, pooled: Array | None, tuning: Tuning
    ) -> tuple[Array, Array]:
        """Each column's shape on `shape.GRID`, and the weight in it of the model's or the pool's.

        As in `shape`, that weight falls as the rows contradict it.
        """
        prior = shape.GRID if pooled is None else pooled
        trust = tuning.trust_in_model if pooled is None else _TRUST_IN_POOL
        columns = np.moveaxis(self.scores[:, self.is_recent & ~left_out], 2, 0)
        quantiles, weights = np.tile(prior, (len(columns), 1)), np.ones(len(columns))
        latest = self.is_latest[self.is_recent & ~left_out]
        for column, own in enumerate(columns if self.corrects else ()):
            misfit = shape.anderson_darling(np.interp(own, prior, shape.GRID))
            weights[column] = trust / max(misfit, trust)
            of_rows = shape.quantiles_of_rows(own, tuning.bandwidth)
            if tuning.fewest_rows <= latest.sum() < len(latest):
                of_latest = shape.quantiles_of_rows(own[:, latest], tuning.bandwidth)
                of_rows += LATEST_SHARE * (of_latest - of_rows)
            quantiles[column] += (1 - weights[column]) * (of_rows - prior)
        return quantiles, weights


def fit(
    rows: ScoredRows,
    timeline: Timeline,
    marks: Marks,
    leverage: float,
    tuning: Tuning,
    *,
    corrects: bool,
    verdict: Verdict | None,
    as_fitted: float,
) -> Errors:
    """`verdict` is the fit's own, if later rows were predicted from its repairs.

    A forecast flatters the fitted rows only as far as it is the model `as_fitted`.
    """
    counted = rows.present & ~marks.errors
    corrects &= bool(counted.sum() >= tuning.fewest_rows and leverage < tuning.most_leverage)
    centre, coming = np.zeros(rows.columns), np.ones(len(timeline.labels) + 1)
    off_centre, past, spread = rows.scores, np.ones(len(counted)), 1.0
    if corrects:
        centre = trimmed_mean(rows.scores[:, counted].reshape(-1, rows.columns), TRIMMED)
        off_centre = rows.scores - centre
        past, coming = volatility.follow(np.abs(off_centre).mean(axis=(0, 2)), counted, timeline)
        off_centre = off_centre / past[:, None]
        # A model without its level is too wide, which would hide any error from the judge.
        spread = median_deviation(off_centre[:, counted]) or 1
        spread **= counted.sum() / (counted.sum() + _ROWS_FOR_A_SPREAD)
    judged, groups = judge(replace(rows, scores=off_centre / spread), tuning)
    if verdict is None:
        verdict = judged.acquitted(news.real_rows(judged.scores, judged.errors, timeline))
    verdict = replace(verdict.marked(marks), scores=judged.scores)

    kept = counted & ~verdict.errors
    usual = np.quantile(rows.medians[kept], [_UNUSUAL, 1 - _UNUSUAL], axis=0)
    features = noise_scale.features(np.clip(rows.medians, *usual), rows.covariates, groups)
    scale = noise_scale.fit(features[kept], off_centre[:, kept] * corrects, tuning)
    gain = widening(as_fitted * min(leverage, tuning.most_leverage)) / (past * scale.at(features))
    age = timeline.period[kept].max() - timeline.period
    is_recent, is_latest = rows.present & (age < MEMORY), age < LATEST
    of_the_noise = coming, scale, groups, usual
    return Errors(rows.scores, gain, verdict, centre, *of_the_noise, is_recent, is_latest, corrects)
