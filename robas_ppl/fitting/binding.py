"""The user's model, bound to the arguments of one fit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from robas_ppl.core.data import Array
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.bambi import adapted
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.models.time_order import require_oldest_first
from robas_ppl.models.user_model import as_function, named_arguments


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
        """Its covariates are found, unless the posterior that was named needs them named too."""
        user_model, settings = adapted(self.model), self.settings
        arguments = named_arguments(user_model, args, kwargs)
        fn = as_function(user_model, arguments)
        model = Model(fn, arguments, settings.outcome, settings.covariates, peers)
        if settings.posterior is None or settings.posterior._takes_any_model:
            model = model.with_covariates_found()
        require_oldest_first(model, dates)
        return model


def _unpickled(payload: bytes) -> Specification:
    return Specification(*cloudpickle.loads(payload))


def decided_variable(model: Model, settings: Settings) -> str | None:
    """What `robust_decision`'s `outcome` names, if that is not the site whose rows are fitted."""
    name, graph = settings.outcome, model.graph
    observed = {graph.outcome, graph.outcome.removesuffix("_observed"), *graph.other_observed}
    return name if name in graph.names - observed else None
