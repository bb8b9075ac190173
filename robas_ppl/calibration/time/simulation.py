"""The model's simulations of its own rows, from which a `History` starts."""

import numpy as np

from robas_ppl.calibration.correction import leverage_of
from robas_ppl.calibration.scored_rows import (
    MOST_DRAWS,
    RowSimulations,
    simulate_rows,
    simulations_for,
)
from robas_ppl.calibration.time.family import Family
from robas_ppl.calibration.time.history import Batch, Method, Opening
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array, ceil_div, evenly
from robas_ppl.core.draws import Draws, count
from robas_ppl.core.streams import Stream
from robas_ppl.core.timeline import Timeline
from robas_ppl.core.verdict import Marks
from robas_ppl.models import covariates, one_step
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain
from robas_ppl.models.time_order import has_dynamics

# Each row's simulations are moved to its own level, which is slow for counts. So no more than this
# many of their quantiles stand for them.
_MOST_SCORED = 1000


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
) -> Opening:
    """A model with dynamics of its own keeps them and its verdict, and gets no level."""
    made, size = of_its_rows(model, draws, seed), simulations_for(model.y.size, _MOST_SCORED)
    rng, dynamic = Stream.NEW_ROWS.generator(seed), has_dynamics(model)
    if model.independent:
        limits, free = domain.limits(model.simulator), model.simulator.free.size
    else:
        lower = 0.0 if min(made.pool.min(), model.y.min()) >= 0 else -np.inf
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
    present = model.graph.present & ~missing
    batch = batch_of(method, model.y, present, covariates.fitted(model), made)
    return Opening(method, timeline, marks, batch, draws.verdict if dynamic else None, rng)


def of_its_rows(model: Model, draws: Draws, seed: int) -> RowSimulations:
    """Each given the rows before it."""
    rng, size = Stream.ROW_SCORES.generator(seed), simulations_for(model.y.size)
    parameters = draws.spaced(min(MOST_DRAWS, size // 2))
    if model.independent:
        return simulate_rows(model, model.simulator.flatten(parameters), rng)
    replicates = ceil_div(size, count(parameters))
    return RowSimulations(one_step.simulate(model, parameters, draws.repaired, replicates, rng))


def batch_of(
    method: Method, y: Array, present: Array, covariates: Array, made: RowSimulations
) -> Batch:
    pool = np.sort(made.pool, axis=1)
    case = np.arange(len(y)) % len(pool) if made.case is None else made.case
    mean, variance = method.family.moments(pool)
    quantiles = pool[:, evenly(pool.shape[1], min(method.simulations, pool.shape[1]))]
    return Batch(y, present, covariates, quantiles, case, mean[case], variance[case])
