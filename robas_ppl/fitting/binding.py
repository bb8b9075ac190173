"""The user's model, bound to the arguments of one fit."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.dates import are_dates
from robas_ppl.core.errors import DataError
from robas_ppl.core.timeline import Stamps
from robas_ppl.fitting import time_setting
from robas_ppl.fitting.settings import Settings
from robas_ppl.fitting.time_setting import Time
from robas_ppl.models.arguments import bind, snapshot, take
from robas_ppl.models.bambi import BambiFunction
from robas_ppl.models.graph import Arguments, ModelFunction
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.models.time_order import reads_their_order, require_oldest_first
from robas_ppl.models.user_model import adapted, as_function, named_arguments, parameters_of


@dataclass(frozen=True, eq=False)
class Specification:
    """The user's model and its settings, before there are any data."""

    model: Any
    settings: Settings

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle finds a function by name, but decorating gave that name to a wrapper.
        return _unpickled, (cloudpickle.dumps((adapted(self.model), self.settings)),)

    def with_data(
        self,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        peers: Peers | None = None,
        dates: Iterable[Array] = (),
    ) -> Model:
        return self.with_stamps(args, kwargs, peers, dates)[0]

    def with_stamps(
        self,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        peers: Peers | None = None,
        dates: Iterable[Array] = (),
    ) -> tuple[Model, Stamps]:
        """The model, and when its rows were. `dates` are other columns of a series' frame."""
        user_model, settings, dates = adapted(self.model), self.settings, list(dates)
        kwargs, beside = _apart(kwargs, settings, parameters_of(user_model))
        arguments = named_arguments(user_model, args, kwargs)
        if isinstance(user_model, BambiFunction) and not kwargs:
            beside = {"the model's table": user_model.frame} | beside
        if settings.time is None and len(dates) == 1:
            beside = {"date": dates[0]}
        stamps = time_setting.find(settings.time, arguments | beside)
        model = _bound(as_function(user_model, arguments), arguments, settings, peers)
        if stamps.dates is None and (labels := model.rows.labels) is not None and are_dates(labels):
            in_coords = time_setting.find(Time() if settings.time else None, {"": labels})
            stamps = replace(stamps, dates=in_coords.dates)
        if settings.time is not None and stamps.dates is not None:
            model, stamps = _oldest_first(model, stamps, settings)
            dates = [np.asarray(stamps.dates)]
        require_oldest_first(model, dates)
        return model, _of_its_rows(model, settings, stamps)

    def unchecked(self, kwargs: Mapping[str, Any]) -> Model:
        """Only run, so that nothing is known yet of how its rows relate."""
        user_model = adapted(self.model)
        taken = parameters_of(user_model)
        own = {name: value for name, value in kwargs.items() if name in taken}
        arguments = named_arguments(user_model, (), own)
        fn = as_function(user_model, arguments)
        return Model(fn, arguments, self.settings.outcome, self.settings.covariates)

    def again(
        self, arguments: Arguments, covariates: tuple[str, ...], peers: Peers | None = None
    ) -> Model:
        """On the arguments that a fit of this model holds, with the covariates that it found."""
        fn = as_function(adapted(self.model), arguments)
        return _bound(fn, arguments, replace(self.settings, covariates=covariates), peers)


def stamps_of(model: Model, settings: Settings) -> Stamps:
    """As far as the model's own arguments hold them."""
    return _of_its_rows(model, settings, time_setting.find(settings.time, model.original))


def _bound(
    fn: ModelFunction, arguments: Arguments, settings: Settings, peers: Peers | None = None
) -> Model:
    """Its covariates are found, unless the posterior that was named needs them named too."""
    model = Model(fn, arguments, settings.outcome, settings.covariates, peers)
    if settings.posterior is None or settings.posterior._takes_any_model:
        return model.with_covariates_found()
    return model


def _apart(
    kwargs: Mapping[str, Any], settings: Settings, taken: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's own arguments; and the dates and groups that were passed beside them."""
    beside = {*(settings.time._names if settings.time else ())} - {*taken}
    return (
        {name: value for name, value in kwargs.items() if name not in beside},
        {name: value for name, value in kwargs.items() if name in beside},
    )


def _of_its_rows(model: Model, settings: Settings, stamps: Stamps) -> Stamps:
    """A model may keep some rows for its lags, or skip those that are missing."""
    rows = np.arange(len(model)) if model.origin is None else model.origin.rows
    given = len(model.tables[model.origin.argument].values) if model.origin else len(model)
    parts = {}
    for name in ("dates", "groups"):
        if (values := getattr(stamps, name)) is None or len(values) == len(model):
            continue
        if len(values) == given:
            parts[name] = values[rows]
        elif model.origin is None and any(
            len(t.values) == len(values) for t in model.tables.values()
        ):
            parts[name] = values[-len(model) :]
        elif settings.time is None:
            return Stamps()
        else:
            raise DataError(f"There are {len(values)} {name} for {given} rows. Give one for each.")
    return replace(stamps, **parts)


def _oldest_first(model: Model, stamps: Stamps, settings: Settings) -> tuple[Model, Stamps]:
    """Rows keep their order unless the model reads it as time. A panel's cannot be guessed."""
    dates = stamps.dates
    if dates is None or dates.is_monotonic_increasing or not dates.is_unique:
        return model, stamps
    along = [name for name, table in model.tables.items() if len(table.values) == len(dates)]
    if not along or not reads_their_order(model):
        return model, stamps
    order = dates.argsort()
    moved = {name: take(model.original[name], order) for name in along}
    return _bound(model.fn, model.original | moved, settings), stamps.at(order)


def of_new_rows(
    model: Model,
    settings: Settings,
    stamps: Stamps,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of `update` by name, and what was passed beside them."""
    if isinstance(model.fn, BambiFunction) and len(args) == 1 and hasattr(args[0], "columns"):
        return model.fn.columns_of(args[0]), {"the table": args[0], **kwargs}
    beside = {stamps.name, *(settings.time._names if settings.time else ())} - model.original.keys()
    own = {name: value for name, value in kwargs.items() if name not in beside}
    named = snapshot(bind(model.fn, args, own, to_update=True))
    return named, {name: value for name, value in kwargs.items() if name in beside}


def model_again(
    model: Model, settings: Settings, arguments: Arguments, stamps: Stamps, rows: int
) -> Model:
    """The same model on other arguments, in which it should observe so many rows."""
    longer = _bound(model.fn, arguments, settings, model.peers)
    if len(longer) != rows:
        raise DataError(
            f"With the new rows the model observes {len(longer)}, where {rows} were "
            "expected. Fit it on all the rows."
        )
    require_oldest_first(longer, [] if stamps.dates is None else [np.asarray(stamps.dates)])
    return longer


def _unpickled(payload: bytes) -> Specification:
    return Specification(*cloudpickle.loads(payload))


def decided_variable(model: Model, settings: Settings) -> str | None:
    """What `robust_decision`'s `outcome` names, if that is not the site whose rows are fitted."""
    name, graph = settings.outcome, model.graph
    observed = {graph.outcome, graph.outcome.removesuffix("_observed"), *graph.other_observed}
    return name if name in graph.names - observed else None
