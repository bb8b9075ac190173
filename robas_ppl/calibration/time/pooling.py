"""What series share when each has too few rows: how fast the level moves, and the errors' shape."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import softmax

from robas_ppl.calibration import shape
from robas_ppl.calibration.time.errors import Errors
from robas_ppl.calibration.time.history import ALONE, History, Pooled
from robas_ppl.calibration.time.levels import Smoother
from robas_ppl.core.data import Array

# Rounds of EM for the candidates' weights. Many more would leave only the few best.
_ROUNDS = 50
# The shape rests on at most this many of each series' latest rows, so no long one sets it alone.
_ROWS_EACH = 200


def pool(histories: Iterable[History]) -> Pooled:
    """In one pass, so that the histories need not all be in memory."""
    smoothers: list[Smoother] = []
    scores: list[Array] = []
    tuning = None
    for each in histories:
        tuning = each.method.tuning
        if each.smoother is not None:
            smoothers.append(each.smoother)
        if each.method.corrects:
            scores.append(_latest_scores(each.errors, len(scores)))
    if tuning is None:
        return ALONE
    quantiles = None
    if sum(map(len, scores)) >= tuning.fewest_rows:
        quantiles = shape.quantiles_of_rows(np.concatenate(scores)[None], tuning.bandwidth)
    return Pooled(_log_prior(smoothers) if smoothers else None, quantiles)


def _log_prior(smoothers: Sequence[Smoother]) -> Array:
    """Empirical Bayes: the weights that make all the series' evidence likeliest, with the usual
    prior as one more series."""
    evidence = np.concatenate([each.evidence for each in smoothers])
    usual = weights = softmax(smoothers[0].candidates.log_prior)
    for _ in range(_ROUNDS):
        weights = softmax(np.log(weights) + evidence, axis=1).sum(axis=0) + usual
    return np.log(weights / weights.sum())


def _latest_scores(errors: Errors, turn: int) -> Array:
    """Each row gives one copy of its scores, in turn, so that together they fill their ties."""
    rows = np.flatnonzero(errors.is_recent & ~errors.verdict.errors)[-_ROWS_EACH:]
    scores = errors.scores
    return scores[(rows + turn) % len(scores), rows].ravel()
