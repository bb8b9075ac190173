"""What a decision is about: a predictor at the cases that were asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.calibration.correction import Correction
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models import covariates, query
from robas_ppl.models.model import Model
from robas_ppl.models.query import NewRows, Query
from robas_ppl.models.variant import has_new_groups
from robas_ppl.predictive.ahead import Ahead
from robas_ppl.predictive.base import Predictor
from robas_ppl.predictive.corrected import Corrected
from robas_ppl.predictive.ignored_terms import ignored_terms
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.rows import Repeated, Together
from robas_ppl.predictive.simulated import SimulatedRows


@dataclass(frozen=True)
class Prediction:
    """A query, answered.

    Attributes
    ----------
    draws, plain
        The model's own predictive. None if the data themselves are the scenarios.
    cases
        None if there is one decision, and so no such dimension.
    like_the_data
        Whether the outcome is of a kind with the data's rows, on which a decision can be judged.
    covariates
        Of each row that is predicted, if the training rows can be brought to those rows.
    correction
        By the rows, if they correct this predictive.
    ahead
        The predictive in time, for a fit that has `time`.
    """

    asked: Query
    draws: Draws | None
    plain: Predictor | None
    cases: Axis | None
    like_the_data: bool
    notes: tuple[Note, ...] = ()
    covariates: Array | None = None
    correction: Correction | None = None
    ahead: Ahead | None = None

    @property
    def is_unlike_the_data(self) -> bool:
        """Whether the rows that were asked for lie beyond the fitted ones."""
        return any(note.kind is Kind.EXTRAPOLATION for note in self.notes)

    @property
    def predictor(self) -> Predictor | None:
        if self.ahead is not None:
            return self.ahead
        if self.plain is None or self.correction is None or self.covariates is None:
            return self.plain
        return Corrected(self.plain, self.correction, self.covariates)

    def corrected_by(self, correction: Correction | None) -> "Prediction":
        """As it is, unless the correction is needed and applies to these rows."""
        if correction is None or not correction.is_needed or self.covariates is None:
            return self
        return replace(self, correction=correction)


def predict(
    model: Model, draws: Draws | None, asked: Query, require_unchanged: Callable[[], None]
) -> Prediction:
    """By our simulator for plain new rows of a model that it takes, and otherwise by the PPL.

    `require_unchanged` is called before the user's function is run again.
    """
    if asked.periods is not None:
        return _next_rows(model, draws, asked, require_unchanged)
    plain = not (asked.changes or asked.fitted_rows or asked.outcome or asked.uncensored)
    rows = query.new_rows(model, asked.rows) if plain and asked.rows else None
    cases = rows.cases if rows else None
    if draws is None:
        if not plain:
            raise SettingError(
                "Empirical() has no model to predict with, so given can hold only new rows of the "
                "covariates, and outcome must be unset. Use another posterior."
            )
        return Prediction(asked, None, None, cases, True)
    if plain and model.independent and (rows is None or _can_simulate(model, rows)):
        if rows is None and model.graph.on_host:
            require_unchanged()  # a NumPy simulator is not traced, and runs again each time
        predictor = SimulatedRows(model.simulator, rows)
        notes = (rows.notes if rows else ()) + ignored_terms(model, draws, asked, None)
        known = covariates.new(model, rows) if rows else covariates.fitted(model)
        return Prediction(
            asked, draws, predictor, cases, True, notes, known[: predictor.cases.size]
        )
    require_unchanged()
    native = NativePredictor(model, draws, asked)
    by_case = asked.outcome is None and (asked.fitted_rows or bool(asked.rows))
    notes = native.variant.rows.notes if native.variant.rows else ()
    notes += ignored_terms(model, draws, asked, native.variant)
    return Prediction(
        asked,
        draws,
        native,
        native.cases if by_case else None,
        _comparable(model, asked),
        notes,
        _covariates(model, asked, native),
    )


def _next_rows(
    model: Model, draws: Draws | None, asked: Query, require_unchanged: Callable[[], None]
) -> Prediction:
    """So many `periods` of rows that are all alike, as one outcome."""
    one = predict(model, draws, replace(asked, periods=None, outcome=None), require_unchanged)
    if one.plain is None or asked.periods is None:
        raise SettingError(
            "Empirical() has no model to simulate periods with. Use another posterior."
        )
    plain = Together(Repeated(one.plain, Axis("case", asked.periods)), model.rows.name)
    known = None if one.covariates is None else one.covariates.repeat(asked.periods, axis=0)
    return replace(one, asked=asked, plain=plain, like_the_data=False, covariates=known)


def _covariates(model: Model, asked: Query, native: NativePredictor) -> Array | None:
    """For rows that are like the data's, whether they are decided one by one or together."""
    if not _comparable(model, replace(asked, outcome=None)):
        return None
    if asked.outcome not in (None, model.graph.outcome):
        return None
    if rows := native.variant.rows:
        return covariates.new(model, rows)
    count = native.cases.size * native.columns.size // model.columns.size
    if not model.covariates:
        return np.empty((count, 0))
    return covariates.fitted(model) if count == len(model) else None


def _comparable(model: Model, asked: Query) -> bool:
    if not model.independent or asked.outcome or asked.uncensored:
        return False
    if asked.fitted_rows:
        return not model.latents  # the training rows are judged as new units
    return bool(model.covariates or asked.rows) or not asked.changes


def _can_simulate(model: Model, rows: NewRows) -> bool:
    """Whether the fitted parameters are all that the new rows need."""
    if not model.independent or rows.unspecified or rows.new_groups:
        return False
    return not has_new_groups(model, rows)
