"""Where a model's outcome can lie, found from its density, so that no family needs a table."""

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError
from robas_ppl.models.simulation.simulator import Simulator


def wide_values(simulator: Simulator) -> Array:
    """Parameters spread so widely that an outcome impossible under all is impossible under any."""
    y, bounded = simulator.model.y, simulator.bounded
    reach = 2 * np.abs(y).max() + 1
    signs = np.random.default_rng(0).choice([-1, 1], (8, len(bounded)))
    signs[:4] = np.where(
        bounded, np.array([[1], [1], [-1], [-1]]), np.array([[1], [-1], [1], [-1]])
    )
    wide = signs * np.where(bounded, np.log(1e4 * reach), reach)
    thetas = np.vstack([simulator.generic[:3], wide, signs[:4] * np.where(bounded, 3, 0)])
    return simulator.values(thetas)


def _possible(log_density: Array) -> Array:
    """Over the first dimension. NaN is overflow, and proves nothing unless all values are NaN."""
    return np.asarray((log_density > -np.inf).any(axis=0))


def require_inside(simulator: Simulator) -> None:
    """Refuse data that no parameter value could have produced."""
    block, model = simulator.full, simulator.model
    if block.density is None or block.latents:
        return
    values = wide_values(simulator)
    outside = ~_possible(
        block.log_density(values, np.broadcast_to(model.y, (len(values), *block.shape)))
    )
    if outside.any():
        raise DataError(
            f"{model.graph.outcome} is outside the model's support in "
            f"{model.outcome_table.name_rows(outside)}, with values such as {model.y[outside][0]}. "
            "Correct or drop those rows, or use a family that allows them."
        )


def limits(simulator: Simulator) -> tuple[Array, Array]:
    """The limits of each column, by bisection from a data row; infinite where there is none."""
    block, y = simulator.view.block, simulator.model.y
    found = np.repeat([[-np.inf], [np.inf]], y.shape[1], axis=1)
    if block.density is None or block.latents:
        return found[0], found[1]
    values, far = wide_values(simulator), 1e3 * (np.abs(y).max() + 1)

    def possible(column: int, at: float) -> bool:
        row = np.where(np.arange(y.shape[1]) == column, at, y[0])
        points = np.broadcast_to(row, (len(values), *block.shape))
        return bool(_possible(block.log_density(values, points)).any())

    snap = np.round if block.graph.whole else float
    for side, column in np.ndindex(found.shape):
        inside, outside = y[0, column], snap((2 * side - 1) * far)
        if possible(column, outside):
            continue
        for _ in range(70):
            middle = snap((inside + outside) / 2)
            inside, outside = (middle, outside) if possible(column, middle) else (inside, middle)
        found[side, column] = np.round(inside, 12 - int(np.log10(far / 1e3))) + 0.0
    return found[0], found[1]
