"""A cost over periods needs one path of demand: the request for it, and a check of what came."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from robas_ppl.core.dates import are_dates
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.costs.stock.cost import Replenishment
from robas_ppl.decision.request import Request
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.model import Model
from robas_ppl.predictive.prediction import Prediction


def as_path(request: Request, model: Model, settings: Settings, cost: Replenishment) -> Request:
    """The rows of `given` together; or, without any, as many periods as the cost needs."""
    given, by = request.given, settings.time.by if settings.time else None
    if request.outcome not in (None, model.graph.outcome):
        return request
    if model.columns.size > 1:
        raise SettingError(
            f"Replenishment orders one product, but {model.graph.outcome!r} has "
            f"{model.columns.size} columns. Fit each product as a series, with fit_each."
        )
    if isinstance(given, str):
        raise SettingError("Replenishment looks ahead, so given must hold the coming periods.")
    has_no_rows = given is None or (isinstance(given, Mapping) and set(given) <= {by})
    if not has_no_rows or request.periods is not None:
        return replace(request, outcome=model.graph.outcome)
    if model.covariates:
        raise DataError(
            f"{cost._product}Replenishment needs {list(model.covariates)} for the coming periods. "
            f"Pass the next {cost._horizon} as given."
        )
    return replace(request, given=given or None, periods=cost._horizon)


def require_one_path(prediction: Prediction, cost: Replenishment) -> None:
    if prediction.ahead is None or prediction.ahead.history.method.has_dynamics:
        return
    places = prediction.ahead.places
    if np.ptp(places.group) or (np.diff(places.period) != 1).any():
        raise DataError(
            f"{cost._product}The rows of given are not one product's periods, one after another. "
            "Sort them by date, leave none out, and decide for one group at a time."
        )
    if (dates := prediction.asked.stamps.dates) is not None and are_dates(dates):
        cost._require_arrivals_on(dates)
