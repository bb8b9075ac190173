"""Where a model's outcome can lie: as its language declares, or else found from its density."""

from weakref import WeakKeyDictionary

import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError
from robas_ppl.models.simulation.simulator import Simulator

# An outcome that is possible this many times further out than the data is taken to be unlimited.
_FAR = 1e3
# Halvings that narrow that bracket below the digits to which a limit is then rounded.
_BISECTIONS, _DIGITS = 70, 12
# The wide values start with this many ordinary ones. An ODE can take minutes at the others.
_ORDINARY = 3

_found: WeakKeyDictionary[Simulator, Array] = WeakKeyDictionary()


def wide_values(simulator: Simulator) -> Array:
    """Parameters spread so widely that an outcome impossible under all is impossible under any."""
    y, bounded = simulator.model.y, simulator.bounded
    reach = 2 * np.abs(y).max() + 1
    signs = np.random.default_rng(0).choice([-1, 1], (8, len(bounded)))
    signs[:4] = np.where(
        bounded, np.array([[1], [1], [-1], [-1]]), np.array([[1], [-1], [1], [-1]])
    )
    wide = signs * np.where(bounded, np.log(1e4 * reach), reach)
    thetas = np.vstack([simulator.generic[:_ORDINARY], wide, signs[:4] * np.where(bounded, 3, 0)])
    return simulator.values(thetas)


def _possible(log_density: Array) -> Array:
    """Over the first dimension. NaN is overflow, and proves nothing unless all values are NaN."""
    return np.asarray((log_density > -np.inf).any(axis=0))


def require_inside(simulator: Simulator) -> None:
    """Refuse data that no parameter value could have produced."""
    block, model = simulator.full, simulator.model
    if block.density is None or block.latents:
        return
    wide = wide_values(simulator)
    for values in (wide[:_ORDINARY], wide):
        y = np.broadcast_to(model.y[simulator.rows], (len(values), *block.shape))
        outside = ~_possible(block.log_density(values, y))[: len(model)]
        if not outside.any():
            return
    raise DataError(
        f"{model.graph.outcome} is outside the model's support in "
        f"{model.outcome_table.name_rows(outside)}, with values such as {model.y[outside][0]}. "
        "Correct or drop those rows, or use a family that allows them."
    )


def limits(simulator: Simulator) -> Array:
    """The lower and upper limits of each column, `(2, D)`; infinite where there is none."""
    if simulator not in _found:
        _found[simulator] = _limits(simulator)
    return _found[simulator]


def _limits(simulator: Simulator) -> Array:
    declared = simulator.once("limits", lambda: _declared_limits(simulator))
    return _bisected_limits(simulator) if declared is None else declared


def _declared_limits(simulator: Simulator) -> Array | None:
    graph, shape = simulator.full.graph, simulator.full.shape
    first, second = (
        graph.support(simulator.layout.split(v))
        for v in map(jnp.asarray, simulator.probe.values[[0, -1]])
    )
    if first is None or second is None or simulator.full.latents:
        return None
    # A limit that moves with the parameters is no limit of the outcome.
    lower, upper = (
        np.where(first[i] == second[i], first[i], end) for i, end in enumerate((-np.inf, np.inf))
    )
    return np.array([lower.reshape(shape).min(axis=0), upper.reshape(shape).max(axis=0)])


def _bisected_limits(simulator: Simulator) -> Array:
    """Outwards from a data row. PyMC declares no supports, nor does NumPyro for every family."""
    block, y = simulator.view.block, simulator.model.y
    found = np.repeat([[-np.inf], [np.inf]], y.shape[1], axis=1)
    if block.density is None or block.latents:
        return found
    wide, far = wide_values(simulator), _FAR * (np.abs(y).max() + 1)

    def possible(column: int, at: float) -> bool:
        row = np.where(np.arange(y.shape[1]) == column, at, y[0])
        for values in (wide[:_ORDINARY], wide):
            points = np.broadcast_to(row, (len(values), *block.shape))
            if _possible(block.log_density(values, points)).any():
                return True
        return False

    snap = np.round if block.graph.discrete else float
    for side, column in np.ndindex(found.shape):
        inside, outside = y[0, column], snap((2 * side - 1) * far)
        if possible(column, outside):
            continue
        for _ in range(_BISECTIONS):
            middle = snap((inside + outside) / 2)
            inside, outside = (middle, outside) if possible(column, middle) else (inside, middle)
        found[side, column] = np.round(inside, _DIGITS - int(np.log10(far / _FAR))) + 0.0
    return found
