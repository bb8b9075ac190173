"""Simulations of each row, given the recorded rows before it."""

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Parameters, count, select
from robas_ppl.core.errors import ModelError
from robas_ppl.core.predictive import Predictive
from robas_ppl.models.graph import Values
from robas_ppl.models.joint import Target
from robas_ppl.models.languages import joint_of
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.block import KEY
from robas_ppl.models.tracing.staging import map_rows, random_keys, stage

# Runs of the model in one batch.
_CHUNK = 100


def no_row_terms() -> ModelError:
    """The refusal of a model whose errors cannot be seen one period at a time."""
    return ModelError(
        "time needs the model's prediction of each row from those before it, but its likelihood "
        "has no term for each row. Leave time unset."
    )


def simulate(
    model: Model,
    parameters: Parameters,
    repaired: Array | None,
    replicates: int,
    rng: np.random.Generator,
) -> Predictive:
    """Each row is a case. Later rows see the `repaired` data, if there are any."""
    joint, graph = model.joint, model.graph
    if repaired is not None:
        arguments, data = model.repaired(repaired)
        joint = joint_of(graph.rebuild(arguments), data)
    fitted = {name: parameters[name] for name in graph.sites if name in parameters}

    def draw(key: jax.Array, own: Values) -> jax.Array:
        values = joint.forward(own, ~key, Target(graph.outcome))[1]
        return joint.rows(values, jnp.asarray(graph.observed), key)[1]

    try:
        staged = stage(draw, KEY, {name: values[0] for name, values in fitted.items()})
    except NotImplementedError as error:
        raise no_row_terms() from error
    each = select(fitted, np.repeat(np.arange(count(fitted)), replicates))
    made = map_rows(staged, _CHUNK, random_keys(rng, count(each)), each)
    return Predictive(made.reshape(count(fitted), replicates, *model.y.shape).astype(float))
