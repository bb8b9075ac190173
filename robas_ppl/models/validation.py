"""Checks on a model at its data, before any sampling, whether or not its rows are independent."""

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.models.graph import Graph, Values
from robas_ppl.models.joint import Joint
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.block import KEY
from robas_ppl.models.tracing import indices
from robas_ppl.models.tracing.staging import stage


def require_valid_data(model: Model) -> None:
    """Refuse an index out of range, and data that no parameter could have produced."""
    if model.independent:
        domain.require_inside(model.simulator)
    elif bad := bad_index(model.graph, model.joint):
        raise bad.in_data(model.outcome_table)


def bad_index(graph: Graph, joint: Joint) -> indices.BadIndex | None:
    """The rows at which the outcome's density rests on an index that is out of range."""
    rng = np.random.default_rng(0)
    # No two entries are equal, so that taking the wrong one shows.
    generic = {
        name: site.start + rng.uniform(-0.5, 0.5, site.start.shape)
        for name, site in graph.sites.items()
        if site.start is not None
    }

    def terms(unconstrained: Values) -> jax.Array:
        data, key = jnp.asarray(graph.observed), jnp.asarray(KEY)
        return joint.rows(graph.constrain(unconstrained), data, key)[0]

    try:
        staged = stage(terms, generic)
    except NotImplementedError:
        return None
    return indices.out_of_range(staged, len(graph.observed), generic)
