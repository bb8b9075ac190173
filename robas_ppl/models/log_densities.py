"""ArviZ's `log_likelihood` and `log_prior`: the terms of a model's density, at each draw."""

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws, Parameters
from robas_ppl.models.graph import Values
from robas_ppl.models.languages import joint_of
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.block import KEY
from robas_ppl.models.tracing.staging import map_rows, stage

# A result holds no group of more values than this, which take 80 MB.
_MOST_VALUES = 10_000_000
# Draws in one batch: up to this many, or this many values.
_CHUNK_DRAWS, _CHUNK_VALUES = 64, 2**17


def log_likelihood(model: Model, draws: Draws) -> Array | None:
    """`(chain, draw, row)`, given the rows before. None if there are no such terms, or too many."""
    shape, sites = (*draws.usable.shape, len(model)), _sites(model, draws)
    if np.prod(shape) > _MOST_VALUES or not model.joint.has_row_terms:
        return None
    if _is_plain(model):
        simulator = model.simulator
        values, block = simulator.flatten(sites), simulator.full
        y = np.broadcast_to(model.y[simulator.rows], (len(values), *block.shape))
        return block.log_density(values, y)[:, : len(model)].reshape(shape)
    unknown = {name for name, site in model.graph.sites.items() if site.fixed is None}
    if unknown - sites.keys() - model.joint.inert:
        return None  # the draws lack each row's own variables
    joint = model.joint
    if draws.repaired is not None:
        arguments, data = model.repaired(draws.repaired)
        joint = joint_of(model.graph.rebuild(arguments), data)

    def terms(values: Values) -> jax.Array:
        observed, key = jnp.asarray(model.graph.observed), jnp.asarray(KEY)
        return joint.rows(values, observed, key)[0] + model.joint.factors(values)

    chunk = int(np.clip(_CHUNK_VALUES // model.y.size, 1, _CHUNK_DRAWS))
    try:
        return map_rows(stage(terms, _first(sites)), chunk, sites).reshape(shape)
    except NotImplementedError:
        return None


def log_prior(model: Model, draws: Draws) -> dict[str, Array]:
    """Of each site, `(chain, draw, ...)`. Empty if some prior has no density, or they are huge."""
    sites = _sites(model, draws)
    if sum(values.size for values in sites.values()) > _MOST_VALUES or not model.joint.has_density:
        return {}
    if _is_plain(model) and model.simulator.log_prior is not None:
        terms = map_rows(model.simulator.log_prior, _CHUNK_DRAWS, model.simulator.flatten(sites))
    else:
        try:
            terms = map_rows(stage(model.graph.log_prior, _first(sites)), _CHUNK_DRAWS, sites)
        except NotImplementedError:
            return {}
    return {name: v.reshape(*draws.usable.shape, *v.shape[1:]) for name, v in terms.items()}


def _is_plain(model: Model) -> bool:
    """Whether our simulator holds every term, and so has compiled them already."""
    return model.independent and model.simulator.has_density and not model.graph.likelihood_terms


def _sites(model: Model, draws: Draws) -> Parameters:
    """All the draws of the model's unobserved sites, chain after chain."""
    every = draws.at(*np.indices(draws.usable.shape).reshape(2, -1))
    return {name: every[name] for name in model.graph.sites if name in every}


def _first(sites: Parameters) -> Values:
    return {name: values[0] for name, values in sites.items()}
