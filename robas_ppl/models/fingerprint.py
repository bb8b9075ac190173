"""Take a model's fingerprint."""

import numpy as np

from robas_ppl.core.draws import Draws
from robas_ppl.core.fingerprint import Fingerprint
from robas_ppl.models.model import Model

# Two samples of this size differ significantly if their distributions do by a tenth.
_SIMULATIONS = 2000


def shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """The shape of each unobserved variable."""
    return {name: site.shape for name, site in model.graph.sites.items()}


def fingerprint(model: Model, draws: Draws | None, simulate: bool = True) -> Fingerprint:
    """At one draw; variables that the draws lack stand at their priors' centres."""
    graph, simulations = model.graph, np.empty((0, 0))
    parameters = {} if draws is None else draws.spaced(1)
    values = {name: parameters[name][0] for name in graph.sites if name in parameters}
    if simulate and draws is not None and model.independent and not model.simulator.has_density:
        view, rng = model.simulator.view, np.random.default_rng(0)
        replicates = max(_SIMULATIONS // len(view.slots), 1)
        made = view.simulate(model.simulator.flatten(parameters), replicates, rng)
        simulations = made.swapaxes(0, 2).reshape(-1, model.columns.size)[:_SIMULATIONS]
    return Fingerprint(
        graph.outcome, graph.observed, shapes(model), graph.log_joint(values), simulations
    )
