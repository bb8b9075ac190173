"""Which of the rows that look odd are gross: too far out to be a skewed or heavy tail.

The fence lies at `q50 + 5 (q80 - q50)` of a row's predictive, or the mirror of that below. That
is 4.2 deviations of a Gaussian, and an exponential tail passes it once in 200 rows. A robust fit to
skewed data is too narrow, so the rows inside the fence may widen it, and so may a scale of the
noise. That readmits a tail which thins out gradually, but does not jump a gap to a cluster.

A positive outcome may have a heavier tail still. So a row beyond the fence is only *doubtful* if a
log-normal with the same two quantiles could have made it, and is otherwise *sure* to be an error.
Half of the doubtful rows count, the nearest, and less one for each sure error.

The constants were set on the tuning half of the real series in `benchmarks/real_series`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from robas_ppl.core.data import Array
from robas_ppl.predictive import noise_scale
from robas_ppl.predictive.scores import ScoreMap

_FENCE, _LEVEL = 5.0, 0.8
# A log-normal passes this score once in 30,000 rows.
_LOG_NORMAL_SCORE = 4.0
_DOUBTFUL_SHARE = 0.5
# Each round readmits rows or is the last. More than this many are seldom needed.
_MOST_ROUNDS = 5


def distances(by_case: ScoreMap, y: Array) -> Array:
    """From the median, in units of the way to the quantile on that side; `(case, k, column)`."""
    low, median, high = (by_case.quantile(level) for level in (1 - _LEVEL, 0.5, _LEVEL))
    above = y > median
    units = np.where(above, high - median, median - low)
    if by_case.discrete:
        return (y - median) / np.maximum(units, 1.0)
    slopes = np.where(above, by_case.slope_above, by_case.slope_below)
    return (y - median) / np.where(units > 0, units, slopes)


class Verdict(NamedTuple):
    """Masks of the rows that are left out, and of the doubtful ones that count."""

    discounted: Array
    doubtful: Array


def find(
    distance: Array, scores: Array, features: Array, ratios: Array | None, suspects: Array
) -> Verdict:
    """Judge the `suspects` by their distances and scores, `(n, column)`.

    `ratios` are each row over its predictive's median, if the outcome is one positive column.
    """
    gross, widened = _beyond(distance, scores, features, suspects)
    doubtful = np.zeros_like(gross)
    if ratios is None or not gross.any():
        return Verdict(gross, doubtful)
    high = gross & (widened[:, 0] > 0)
    logs = _log_normal_scores(widened, ratios)
    plausible = np.flatnonzero(high & (logs < _LOG_NORMAL_SCORE))
    sure = high.sum() - len(plausible)
    counted = max(int(np.ceil(_DOUBTFUL_SHARE * len(plausible))) - sure, 0)
    doubtful[plausible[np.argsort(logs[plausible])[:counted]]] = True
    return Verdict(gross & ~doubtful, doubtful)


def _log_normal_scores(widened: Array, ratios: Array) -> Array:
    """A row `d` units above the median, at `r` times it, puts `q80` at `1 + (r - 1) / d` times."""
    with np.errstate(all="ignore"):
        return ndtri(_LEVEL) * np.log(ratios) / np.log1p((ratios - 1) / widened[:, 0])


def _beyond(
    distance: Array, scores: Array, features: Array, suspects: Array
) -> tuple[Array, Array]:
    """The suspects beyond the fence, and every row's distance as the others have widened it."""
    gross, widened = suspects & (np.abs(distance) > _FENCE).any(axis=1), distance
    for _ in range(_MOST_ROUNDS):
        if not gross.any() or gross.all():
            break
        scales = [noise_scale.fit(features[~gross], z[~gross]).at(features) for z in scores.T]
        scaled = distance / np.transpose(scales)
        low, median, high = np.quantile(scaled[~gross], [1 - _LEVEL, 0.5, _LEVEL], axis=0)
        units = np.maximum(np.where(scaled > median, high - median, median - low), 1)
        widened = (scaled - median) / units
        still = gross & (np.abs(widened) > _FENCE).any(axis=1)
        if np.array_equal(still, gross):
            break
        gross = still
    return gross, widened
