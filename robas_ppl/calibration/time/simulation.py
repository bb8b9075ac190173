"""The model's simulations of its own rows, from which a `History` starts."""

import numpy as np

from robas_ppl.calibration.correction import leverage_of
from robas_ppl.calibration.scored_rows import MOST_DRAWS, simulate_rows, simulations_for
from robas_ppl.calibration.time.family import Family
from robas_ppl.calibration.time.history import Batch, History, Method
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import Draws, count
from robas_ppl.core.predictive import Predictive
from robas_ppl.core.streams import Stream
from robas_ppl.core.thinning import thinned
from robas_ppl.core.timeline import Timeline
from robas_ppl.core.verdict import Marks
from robas_ppl.models import covariates, one_step
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain
from robas_ppl.models.time_order import has_dynamics


def begin(
    model: Model,
    draws: Draws,
    timeline: Timeline,
    marks: Marks,
    tuning: Tuning,
    seed: int,
    *,
    half_life: float | None,
    corrects: bool,
) -> History:
    """A model with dynamics of its own keeps them and its verdict, and gets no level."""
    made, size = of_its_rows(model, draws, seed), simulations_for(model.y.size)
    rng, dynamic = Stream.NEW_ROWS.generator(seed), has_dynamics(model)
    if model.independent:
        limits, free = domain.limits(model.simulator), model.simulator.free.size
    else:
        lower = 0.0 if min(made.outcomes.min(), model.y.min()) >= 0 else -np.inf
        limits = np.repeat([[lower], [np.inf]], model.columns.size, axis=1)
        free = sum(int(np.prod(site.shape)) for site in model.graph.sites.values())
    method = Method(
        Family(limits, model.graph.discrete),
        np.inf if dynamic else half_life,
        dynamic,
        size,
        min(leverage_of(made), free / len(model)),
        corrects,
        tuning,
    )
    missing = np.isnan(model.graph.observed.reshape(model.y.shape) * 1.0).any(axis=1)
    batch = Batch(
        model.y,
        model.graph.present & ~missing,
        covariates.fitted(model),
        for_each_row(made.pooled(), len(model), size),
    )
    return History.of(method, timeline, marks, batch, draws.verdict if dynamic else None, rng)


def of_its_rows(model: Model, draws: Draws, seed: int) -> Predictive:
    """Each given the rows before it."""
    rng, size = Stream.ROW_SCORES.generator(seed), simulations_for(model.y.size)
    parameters = draws.spaced(min(MOST_DRAWS, size // 2))
    if model.independent:
        return simulate_rows(model, model.simulator.flatten(parameters), rng)
    replicates = ceil_div(size, count(parameters))
    return one_step.simulate(model, parameters, draws.repaired, replicates, rng)


def for_each_row(pool: Array, rows: int, size: int) -> Array:
    """Rows that are all alike have one case, whose simulations they share."""
    if len(pool) == 1 and pool.shape[1] > size:
        pool = thinned(pool, size)
    return np.broadcast_to(pool, (rows, *pool.shape[1:]))
