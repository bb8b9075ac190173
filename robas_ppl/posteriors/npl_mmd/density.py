"""A scalar outcome's log density and scores, at any parameters and points."""

import jax
import numpy as np

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.staging import Staged

# Parameter vectors and points in each compiled call. They are fixed, so that one compilation serves
# every call, whatever the data.
_THETAS, _POINTS = 40, 32


@compiled()
def _block(
    density: Staged, constrain: Staged, thetas: Array, blocks: Array
) -> tuple[jax.Array, jax.Array]:
    def at(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        logs = jax.vmap(density, (None, 0, None))(constrain(theta), blocks, {}).ravel()
        return logs, logs

    return jax.vmap(jax.jacfwd(at, has_aux=True))(thetas)


def log_densities(simulator: Simulator, thetas: Array, points: Array) -> tuple[Array, Array]:
    """The log densities `(thetas, points)`, and their gradients `(thetas, points, parameters)`."""
    block = simulator.view.block
    shape = (ceil_div(_POINTS, block.rows), *block.shape)
    size = shape[0] * block.rows
    batches = np.resize(thetas, (ceil_div(len(thetas), _THETAS), _THETAS, thetas.shape[1]))
    chunks = np.resize(points, (ceil_div(len(points), size), *shape))
    made = [[_block(block.density, simulator.constrain, b, c) for c in chunks] for b in batches]
    scores, logs = (
        np.vstack([np.hstack([np.asarray(pair[part]) for pair in row]) for row in made])
        for part in (0, 1)
    )
    return logs[: len(thetas), : len(points)], scores[: len(thetas), : len(points)]
