"""NPL-MMD's statistics for MCMC draws, so that a default fit has them whichever method it chose."""

from dataclasses import replace

import numpy as np

from robas_ppl.core import kernels
from robas_ppl.core.data import Array, ceil_div, thin
from robas_ppl.core.draws import Draws
from robas_ppl.core.kernels import Kernel
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.simulation.view import View

# Simulations of each draw, over all its cases, and the rows of data that they are compared with.
_SIMULATIONS, _ROWS = 32, 128
# Outcomes held in memory at once.
_AT_ONCE = 1_000_000


def with_mmd_statistics(simulator: Simulator, draws: Draws, rng: np.random.Generator) -> Draws:
    """Add `mmd`, from each draw's model to the data, and `converged`: that it did not diverge."""
    values, y = simulator.flatten(draws.spaced(len(draws))), simulator.model.y
    view = simulator.view
    if simulator.model.covariates and (short := simulator.short)[1] is not simulator.full:
        y, view = y[short[0]], View(short[1], np.arange(len(short[0]))[:, None])
    cases = len(view.slots)
    each = max(2, ceil_div(_SIMULATIONS, cases))
    # One case is compared with all the data; of several, each is compared with its own row.
    targets = thin(y, _ROWS)[None] if cases == 1 else y[:, None]
    first = view.simulate(values[:1], 1, rng)[:, 0, 0]
    kernel = Kernel("gaussian", kernels.median_heuristic(y - np.nan_to_num(first)))
    parts = np.array_split(
        values, ceil_div(len(values) * cases * each * targets.shape[1], _AT_ONCE)
    )
    squared = [
        _squared_mmd(kernel, view.simulate(part, each, rng), targets) for part in parts if len(part)
    ]
    stats = {
        **draws.stats,
        "mmd": np.sqrt(np.maximum(np.concatenate(squared), 0)).reshape(draws.usable.shape),
        "converged": ~draws.stats.get("diverging", ~draws.usable)
        .reshape(*draws.usable.shape, -1)
        .any(axis=2),
    }
    attributes = {"gradient_estimator": "none", "unidentified": "", **draws.attributes}
    return replace(draws, stats=stats, attributes=attributes)


def _squared_mmd(kernel: Kernel, simulated: Array, targets: Array) -> Array:
    """For each draw, from outcomes `(case, draw, m, D)` to `targets` `(case, rows, D)`."""

    def mean(a: Array, b: Array) -> Array:
        a, b = ((each - origin) / kernel.lengthscale for each in (a, b))
        norms = (a**2).sum(axis=-1)[..., :, None] + (b**2).sum(axis=-1)[..., None, :]
        squared = np.maximum(norms - 2 * a @ b.swapaxes(-1, -2), 0)
        return kernels.profile(kernel.name, squared).mean(axis=(0, 2, 3))

    origin = np.median(targets, axis=1)[:, None, None]  # so that the norms lose no digits
    count, data = simulated.shape[2], targets[:, None]
    within = (count * mean(simulated, simulated) - 1) / (count - 1)
    return within - 2 * mean(simulated, data) + mean(data, data)
