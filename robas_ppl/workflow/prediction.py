"""What a decision is about: a predictor at the cases that were asked for."""

from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import KL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Note
from robas_ppl.models import query
from robas_ppl.models.model import Model
from robas_ppl.models.query import NewRows, Query
from robas_ppl.models.variant import has_new_groups
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.correction import Corrected
from robas_ppl.predictive.ignored_terms import ignored_terms
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.simulated import SimulatedRows
from robas_ppl.workflow import covariates
from robas_ppl.workflow.fitted import FittedModel


@dataclass(frozen=True)
class Prediction:
    """A query, answered.

    Attributes
    ----------
    predictor
        None if the data themselves are the scenarios.
    cases
        None if there is one decision, and so no such dimension.
    like_the_data
        Whether the outcome is of a kind with the data's rows, on which a decision can be judged.
    default_set
        For `ambiguity=None`.
    covariates
        Of each row that is predicted, if the training rows can be brought to those rows.
    """

    asked: Query
    predictor: Predictor | None
    cases: Axis | None
    like_the_data: bool
    default_set: Ambiguity
    notes: tuple[Note, ...] = ()
    covariates: Array | None = None


def predict(fitted: FittedModel, asked: Query) -> Prediction:
    """By our simulator for plain new rows of a model that it takes, and otherwise by the PPL."""
    model, draws = fitted.model, fitted.draws
    plain = not (asked.changes or asked.fitted_rows or asked.outcome or asked.uncensored)
    rows = query.new_rows(model, asked.rows) if plain and asked.rows else None
    cases = rows.cases if rows else None
    if draws is None:
        if not plain:
            raise SettingError(
                "Empirical() has no model to predict with, so given can hold only new rows of the "
                "covariates, and outcome must be unset. Use another posterior."
            )
        return Prediction(asked, None, cases, True, MMD())
    if plain and model.obstacle is None and rows is None:
        if model.graph.on_host:
            fitted.require_unchanged()  # a NumPy simulator is not traced, and runs again each time
        notes = ignored_terms(model, draws, asked, None)
        return Prediction(
            asked, fitted.training, None, True, MMD(), notes, covariates.fitted(model)
        )
    if rows and _can_simulate(model, rows):
        predictor = SimulatedRows(model.simulator, rows)
        notes = rows.notes + ignored_terms(model, draws, asked, None)
        return Prediction(asked, predictor, cases, True, MMD(), notes, _of_rows(model, rows))
    fitted.require_unchanged()
    native = NativePredictor(model, draws, asked)
    by_case = asked.outcome is None and (asked.fitted_rows or bool(asked.rows))
    notes = native.variant.rows.notes if native.variant.rows else ()
    notes += ignored_terms(model, draws, asked, native.variant)
    return Prediction(
        asked,
        native,
        native.cases if by_case else None,
        _comparable(model, asked),
        KL(),
        notes,
        _covariates(model, asked, native),
    )


def _of_rows(model: Model, rows: NewRows) -> Array:
    return covariates.new(model, rows.values, rows.unspecified, rows.cases.size)


def _covariates(model: Model, asked: Query, native: NativePredictor) -> Array | None:
    """For rows that are like the data's, whether they are decided one by one or together."""
    if not _comparable(model, replace(asked, outcome=None)):
        return None
    if asked.outcome not in (None, model.graph.outcome):
        return None
    if rows := native.variant.rows:
        return _of_rows(model, rows)
    count = native.cases.size * native.columns.size // model.columns.size
    if not model.covariates:
        return np.empty((count, 0))
    return covariates.fitted(model) if count == len(model) else None


def _comparable(model: Model, asked: Query) -> bool:
    if model.obstacle is not None or asked.outcome or asked.uncensored:
        return False
    if asked.fitted_rows:
        return not model.latents  # the training rows are judged as new units
    return bool(model.covariates or asked.rows) or not asked.changes


def _can_simulate(model: Model, rows: NewRows) -> bool:
    """Whether the fitted parameters are all that the new rows need."""
    if model.obstacle is not None or rows.unspecified or rows.new_groups:
        return False
    return not has_new_groups(model, rows)


def centred(
    fitted: FittedModel, prediction: Prediction, all_rows: bool = False
) -> Predictor | None:
    """The predictor as rows correct it under `posterior=None`: all of them, or those kept."""
    plain, known = prediction.predictor, prediction.covariates
    if plain is None or known is None or not fitted.was_chosen:
        return plain
    correction = fitted.correction(all_rows)
    return Corrected(plain, correction, known) if correction.changes_anything else plain
