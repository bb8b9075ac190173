"""The user's model, bound to the arguments of one fit."""

from collections.abc import Iterable, Mapping
from typing import Any

from robas_ppl.core.data import Array
from robas_ppl.core.scenarios import Needs
from robas_ppl.costs.intervention import Intervention
from robas_ppl.models.bambi import adapted
from robas_ppl.models.model import Model
from robas_ppl.models.query import row_arguments
from robas_ppl.models.simulation.peers import Peers
from robas_ppl.models.time_order import require_oldest_first
from robas_ppl.models.user_model import as_function, named_arguments
from robas_ppl.predictive.base import no_density
from robas_ppl.workflow.intervention import require_suitable
from robas_ppl.workflow.settings import Settings


def with_data(
    user_model: Any,
    settings: Settings,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    peers: Peers | None = None,
    dates: Iterable[Array] = (),
) -> Model:
    """Its covariates are found, unless the posterior that was named needs them named too."""
    user_model = adapted(user_model)
    arguments = named_arguments(user_model, args, kwargs)
    fn = as_function(user_model, arguments)
    model = Model(fn, arguments, settings.outcome, settings.covariates, peers)
    if settings.posterior is None or settings.posterior._takes_any_model:
        model = model.with_covariates_found()
    require_oldest_first(model, dates)
    return model


def decided_variable(model: Model, settings: Settings) -> str | None:
    """What `robust_decision`'s `outcome` names, if that is not the site whose rows are fitted."""
    name, graph = settings.outcome, model.graph
    observed = {graph.outcome, graph.outcome.removesuffix("_observed"), *graph.other_observed}
    return name if name in graph.names - observed else None


def refuse_early(model: Model, settings: Settings) -> None:
    """A cost or a set that does not suit the model should fail now, not after the fit."""
    cost, posterior, ambiguity = settings.cost, settings.posterior, settings.ambiguity
    if isinstance(cost, Intervention):
        require_suitable(cost, model, ambiguity)
        return
    # With dependent rows, the cost may be meant for a forecast of another shape.
    needs_independent_rows = posterior is not None and not posterior._takes_any_model
    # With covariates, the unit costs of one column may be those of the new rows.
    by_row = model.columns.size == 1 and cost._varies_by_case(model.columns)
    other_columns = (by_row and row_arguments(model)) or decided_variable(model, settings)
    if (needs_independent_rows or model.obstacle is None) and not other_columns:
        cost._bind(model.columns, model.y)
    needs_density = ambiguity is not None and Needs.LOG_RATIO in ambiguity._needs
    if needs_density and (model.obstacle or not model.simulator.has_density):
        raise no_density()
