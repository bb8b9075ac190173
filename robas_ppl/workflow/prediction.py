"""What a decision is about: a predictor at the cases that were asked for."""

from dataclasses import dataclass

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import KL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.core.data import Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Note
from robas_ppl.models import query
from robas_ppl.models.model import Model
from robas_ppl.models.query import NewRows, Query
from robas_ppl.models.variant import has_new_groups
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.simulated import SimulatedRows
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
    """

    asked: Query
    predictor: Predictor | None
    cases: Axis | None
    like_the_data: bool
    default_set: Ambiguity
    notes: tuple[Note, ...] = ()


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
        return Prediction(asked, fitted.training, None, True, MMD())
    if rows and _can_simulate(model, rows):
        return Prediction(
            asked, SimulatedRows(model.simulator, rows), cases, True, MMD(), rows.notes
        )
    fitted.require_unchanged()
    native = NativePredictor(model, draws, asked)
    by_case = asked.outcome is None and (asked.fitted_rows or bool(asked.rows))
    notes = native.variant.rows.notes if native.variant.rows else ()
    return Prediction(
        asked, native, native.cases if by_case else None, _like_the_data(fitted, asked), KL(), notes
    )


def _like_the_data(fitted: FittedModel, asked: Query) -> bool:
    model = fitted.model
    if model.obstacle is not None or asked.outcome or asked.uncensored:
        return False
    if asked.fitted_rows:
        return not model.latents  # the training rows are judged as new units
    return bool(model.covariates) or not asked.changes


def _can_simulate(model: Model, rows: NewRows) -> bool:
    """Whether the fitted parameters are all that the new rows need."""
    if model.obstacle is not None or rows.unspecified or rows.new_groups:
        return False
    return not has_new_groups(model, rows)
