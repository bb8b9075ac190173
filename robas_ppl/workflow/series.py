"""The work on each of many series, wherever it runs. Only plain data travel to and from it."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core import runtime
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import RobasError
from robas_ppl.core.fingerprint import Fingerprint
from robas_ppl.core.notes import as_text
from robas_ppl.models import query
from robas_ppl.models.fingerprint import fingerprint
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.models.simulation.simulator import model_changed
from robas_ppl.posteriors.base import Posterior
from robas_ppl.results.frame import to_frame
from robas_ppl.workflow import binding
from robas_ppl.workflow.answer import answer
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.long_frame import Columns
from robas_ppl.workflow.request import Request
from robas_ppl.workflow.settings import Settings

# Densities agree between machines far more closely than this.
_SAME = 1e-6


@dataclass(frozen=True)
class Series:
    """One series' arguments, the settings with its own unit costs, and its columns of dates."""

    arguments: Mapping[str, Any]
    settings: Settings
    dates: Sequence[Array] = ()


@dataclass(frozen=True)
class FittedSeries:
    """A fit without its model, which is far larger. `mark` tells whether that has changed."""

    series: Series
    posterior: Posterior
    draws: Draws | None
    mark: Fingerprint | Array | None


def _mark(model: Model, draws: Draws | None) -> Fingerprint | Array | None:
    """A fingerprint runs the model at the series' own length. The simulator's mark is free."""
    if draws is None:
        return None
    if model.obstacle is None and model.simulator.has_density:
        return model.simulator.mark
    return fingerprint(model, draws)


def _is_unchanged(before: Fingerprint | Array | None, now: Fingerprint | Array | None) -> bool:
    if isinstance(before, Fingerprint) and isinstance(now, Fingerprint):
        return before.difference(now) is None
    if isinstance(before, np.ndarray) and isinstance(now, np.ndarray):
        return before.shape == now.shape and np.allclose(before, now, _SAME, 0, equal_nan=True)
    return before is now


def restored(user_model: Any, stored: FittedSeries, peers: Peers | None = None) -> FittedModel:
    """The fit again, unless the model is no longer the one that was fitted."""
    settings = stored.series.settings
    model = binding.with_data(user_model, settings, (), stored.series.arguments, peers)
    if not _is_unchanged(stored.mark, _mark(model, stored.draws)):
        raise model_changed()
    return FittedModel(model, settings, stored.posterior, stored.draws)


def fit(user_model: Any, batch: Sequence[Series]) -> Iterator[FittedSeries | Exception]:
    """Each series' fit, or its error."""
    peers = Peers()
    for series in batch:
        made: FittedSeries | Exception
        try:
            with runtime.modelling():
                model = binding.with_data(
                    user_model, series.settings, (), series.arguments, peers, series.dates
                )
                binding.refuse_early(model, series.settings)
                fitted = FittedModel.fit(model, series.settings)
                settings = replace(series.settings, covariates=model.covariates)
                found = Series(series.arguments, settings)
                made = FittedSeries(
                    found, fitted.posterior, fitted.draws, _mark(model, fitted.draws)
                )
        except Exception as error:
            made = _portable(error)
        yield made


def decide(
    user_model: Any, batch: Sequence[tuple[FittedSeries, Request]]
) -> Iterator[pd.DataFrame | Exception]:
    """Each series' rows of the table, or its error."""
    peers = Peers()
    for stored, request in batch:
        made: pd.DataFrame | Exception
        try:
            with runtime.modelling():
                fitted = restored(user_model, stored, peers)
                groups, notes, discounted = answer(fitted, _without_spare_columns(fitted, request))
            made = to_frame(groups).assign(
                posterior=fitted.method.name,
                rows=len(fitted.model),
                rows_discounted=int(discounted.sum()),
                warning=as_text(fitted.notes + notes),
            )
        except Exception as error:
            made = _portable(error)
        yield made


def _without_spare_columns(fitted: FittedModel, request: Request) -> Request:
    """Beside new rows a frame's other columns, such as the outcome, are ignored, as by `Fit`."""
    if not isinstance(request.given, Columns):
        return request
    rows = query.read(fitted.model, request.given, request.outcome).rows
    return replace(request, given=rows or request.given)


def _portable(error: Exception) -> Exception:
    """Without its traceback, which holds the model; and as ours, which any process can read."""
    if isinstance(error, RobasError):
        return copy(error)
    return RobasError(f"{type(error).__name__}: {error}")
