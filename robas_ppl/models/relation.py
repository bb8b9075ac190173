"""How a model's rows relate to each other."""

from enum import Enum, auto

import jax
import numpy as np

from robas_ppl.models.bambi import BambiFunction
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.staging import Staged, map_rows

# The rank of the likelihood is found for up to this many rows times parameters.
_MOST_DERIVATIVES = 2e6
# A singular value under this share of the largest is rounding error.
_NULL = 1e-10


class Relation(Enum):
    """`INDEPENDENT` rows share only parameters, and `GROUPED` ones also effects that are pooled.

    A row `IN_TIME` follows from the rows before it.
    """

    INDEPENDENT = auto()
    GROUPED = auto()
    IN_TIME = auto()


def relation_of(model: Model) -> Relation:
    """Rows that cannot be shown to be independent are taken in their order."""
    if not model.independent or model.simulator.clocks:
        return Relation.IN_TIME
    # A discrete variable for each row is a mixture, which pools nothing.
    own_effects = any(model.graph.sites[name].start is not None for name in model.latents)
    in_formula = isinstance(model.fn, BambiFunction) and model.fn.grouped
    if own_effects or in_formula or _has_hyperpriors(model.simulator):
        return Relation.GROUPED
    return Relation.INDEPENDENT


def _has_hyperpriors(simulator: Simulator) -> bool:
    """Whether one site's prior depends on another site."""
    layout = simulator.layout
    if len(layout.shapes) < 2 or simulator.log_prior is None:
        return False
    first, second = simulator.values(simulator.generic[:2])
    # The first row, and then that row with each site in turn moved.
    values = np.tile(first, (len(layout.shapes) + 1, 1))
    for row, entries in zip(values[1:], layout.slices.values(), strict=True):
        row[entries] = second[entries]
    terms = map_rows(simulator.log_prior, len(values), values)
    return any(
        not np.allclose(terms[name][0], terms[name][1 + moved], equal_nan=True)
        for moved, parent in enumerate(layout.shapes)
        for name in terms
        if name != parent
    )


@compiled()
def _jacobian(density: Staged, constrain: Staged, theta: jax.Array, y: jax.Array) -> jax.Array:
    return jax.jacfwd(lambda at: jax.vmap(density, (None, 0, None))(constrain(at), y, {}))(theta)


def is_redundant(simulator: Simulator) -> bool:
    """Whether some change of the parameters leaves every row's density as it is.

    A non-centred hierarchy has no hyperprior to be seen, but its scale and its effects trade off.
    """
    model, density, size = simulator.model, simulator.full.density, simulator.free.size
    arrays = any(np.prod(shape) > 1 for shape in simulator.free.shapes.values())
    if not (model.covariates and arrays and simulator.has_density):
        return False
    if density is None or size * len(model) > _MOST_DERIVATIVES:
        return False
    jacobian = np.asarray(
        _jacobian(density, simulator.constrain, simulator.generic[0], simulator.probe.y)
    )
    jacobian = jacobian.reshape(-1, size)
    if not np.isfinite(jacobian).all():
        return False
    # Neither the parameters' units nor a row far out in a tail may decide the rank.
    for axis in (1, 0):
        jacobian = jacobian / np.maximum(np.abs(jacobian).max(axis, keepdims=True), 1e-300)
    return bool(np.linalg.matrix_rank(jacobian, rtol=_NULL) < size)
