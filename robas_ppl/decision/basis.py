"""What the covariates and the dates of the decided rows are, for a later explanation."""

import hashlib

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.results.basis import Basis


def basis_of(problem: FitProblem) -> Basis:
    fitted, prediction = problem.fitted, problem.prediction
    model, ahead = fitted.model, prediction.ahead
    means = np.array([centre.weights @ centre.points for centre in problem.centres])
    known = prediction.covariates if ahead is None else ahead.places.covariates
    rows = np.reshape(fitted.outcome_table.values, (fitted.rows.size, -1))
    rows = rows[~problem.rows.discounted & np.isfinite(rows * 1.0).all(axis=1)]
    multiplies = bool((rows >= 0).all() and rows.any(axis=0).all() and (means > 0).all())
    effect = np.full(means.shape, np.nan)
    if known is not None and known.size and model.independent and prediction.plain is not None:
        # The model is fitted without any level, so its usual outcome is the rows' mean.
        own = (means if ahead is None else ahead.model_means).reshape(-1, rows.shape[1])
        own = own / rows.mean(axis=0) if multiplies else own - rows.mean(axis=0)
        effect = np.resize(own, means.shape)
    return Basis(effect, multiplies, digest(known), _dates(problem), ahead is not None)


def digest(covariates: Array | None) -> str:
    return "" if covariates is None else hashlib.sha256(covariates.tobytes()).hexdigest()[:16]


def _dates(problem: FitProblem) -> pd.Index | None:
    ahead, history = problem.prediction.ahead, problem.fitted.calibration.history
    if ahead is None or history is None or (fitted := history.timeline.stamps.dates) is None:
        return None
    later = ahead.places.period - history.timeline.last[-1]
    size = len(problem.centres) * problem.columns.size
    if (later < 1).any() or size % len(later):
        return None
    return history.timeline.calendar.following(fitted.max(), later).repeat(size // len(later))
