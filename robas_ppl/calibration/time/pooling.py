"""What series share when each has too few rows: how fast the level moves, and the errors' shape."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from robas_ppl.calibration import shape
from robas_ppl.calibration.time.history import History, Pooled
from robas_ppl.core.data import Array

# Rounds of EM for the candidates' weights. Many more would leave only the few best.
_ROUNDS = 50
# The shape rests on at most this many of each series' latest rows, so no long one sets it alone.
_ROWS_EACH = 200


def pool(histories: Sequence[History]) -> Pooled:
    return Pooled(_log_prior(histories), _quantiles(histories))


def _log_prior(histories: Sequence[History]) -> Array | None:
    """Empirical Bayes: the weights that make all the series' evidence likeliest, with the usual
    prior as one more series."""
    smoothers = [each.smoother for each in histories if each.smoother is not None]
    if not smoothers:
        return None
    evidence = np.concatenate([each.evidence for each in smoothers])
    usual = weights = softmax(smoothers[0].candidates.log_prior)
    for _ in range(_ROUNDS):
        weights = softmax(np.log(weights) + evidence, axis=1).sum(axis=0) + usual
    return np.log(weights / weights.sum())


def _quantiles(histories: Sequence[History]) -> Array | None:
    """Each row gives one copy of its scores, in turn, so that together they fill their ties."""
    scores: list[Array] = []
    for errors in (each.errors for each in histories if each.method.corrects):
        rows = np.flatnonzero(errors.is_recent & ~errors.verdict.errors)[-_ROWS_EACH:]
        copies = (rows + len(scores)) % len(errors.scores)
        scores.append(errors.scores[copies, rows].ravel())
    tuning = histories[0].method.tuning
    if sum(map(len, scores)) < tuning.fewest_rows:
        return None
    return shape.quantiles_of_rows(np.concatenate(scores)[None], tuning.bandwidth)
