"""The stages of one fit: the kernel, the starts, the weights, and then the draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robas_ppl.core import kernels
from robas_ppl.core.data import Array
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.padding import padded_rows, with_zeros
from robas_ppl.models.bound import BoundModel
from robas_ppl.models.graph import DIFFERENCES, PATHWISE, SCORE
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd import bootstrap, control, likelihood_start, on_grid, rows, start
from robas_ppl.posteriors.npl_mmd.batch import Batch
from robas_ppl.posteriors.npl_mmd.bootstrap import Fitted, Tick
from robas_ppl.posteriors.npl_mmd.dirichlet import Process, Targets, pseudo_rows
from robas_ppl.posteriors.npl_mmd.metric import Metric
from robas_ppl.posteriors.npl_mmd.objective import Plan, Problem
from robas_ppl.posteriors.npl_mmd.polish import polish
from robas_ppl.posteriors.npl_mmd.search import (
    MANY_PARAMETERS,
    Search,
    Start,
    State,
    bent_entries,
    prepare,
)

# The `gradient_estimator` of a fit that estimates nothing.
QUADRATURE = "quadrature"
# A step costs the square of its simulations, so a model gets as few as its noise allows. The fewest
# do for a location and a scale with pathwise gradients.
_FEW_PARAMETERS, _FEWEST_SIMULATIONS, _USUAL_SIMULATIONS = 2, 32, 64
# With more parameters the search takes this many. It has few starts, so it can afford them.
_SEARCH_SIMULATIONS = 128
# The draws need more for many parameters, and for an atom, where there is no pathwise gradient.
_SIMULATIONS_OF_MANY, _SIMULATIONS_WITH_ATOM = 192, 128
# With covariates the noise averages out over the rows, which share this many, within these limits.
_SIMULATIONS_OF_ALL_ROWS, _SIMULATIONS_PER_ROW = 512, (4, 32)
# Finite differences are noisier still, and get this many times more: for one cell, and per row.
_DIFFERENCES_FACTOR, _DIFFERENCES_FACTOR_PER_ROW = 2, 4
# Rows at an atom say little, so fewer rows share the noise. Where over this share of them lie
# there, the draws get this many times more, or their width would be off by up to a quarter.
_MANY_AT_ATOM, _ATOM_FACTOR_PER_ROW = 0.25, 4
# The search sees only this many rows: more where there are more than a few columns to fill.
_FEW_COLUMNS, _SEARCH_ROWS, _WIDE_SEARCH_ROWS = 2, 128, 512
# Simulations of a first fit, from which a lengthscale is measured: of a column, and of each row.
_COLUMN_SAMPLES, _ROW_SAMPLES = 256, 64


@dataclass(frozen=True)
class Options:
    """The fields of `NPLMMD`, which describes them."""

    draws: int = 200
    alpha: float = 0
    base_measure: Any = None
    kernel: str = "gaussian"
    lengthscale: Any = None


@dataclass(frozen=True)
class Result:
    """A finished fit.

    Attributes
    ----------
    target_norms
        The term of each draw's MMD² that the objective leaves out.
    centre, metric
        The optimum at which most draws began, and the metric there.
    estimator
        How the objective's gradient was found.
    """

    fitted: Fitted
    target_norms: Array
    centre: Array
    metric: Metric
    kernel: Kernel
    estimator: str


def without_covariates(
    settings: Options, simulator: Simulator, kept: Array, rng: np.random.Generator, tick: Tick
) -> Result:
    """One cell, whose simulations are compared with all the `kept` rows."""
    model, kernel = simulator.model, _kernel(settings, simulator.model, kept)
    pool = model.y[:0]
    if settings.alpha:
        pool = pseudo_rows(settings.base_measure, model.columns, rng)
    process = Process(model.y[kept], settings.alpha, pool)
    wide = model.y.shape[1] > _FEW_COLUMNS
    typical = process.typical_rows(_WIDE_SEARCH_ROWS if wide else _SEARCH_ROWS)

    by_quadrature, targets = on_grid.suits(simulator, kernel), None
    if by_quadrature and not on_grid.needs_a_search(simulator):
        targets, bent = process.targets(kernel, settings.draws, rng), bent_entries(simulator)
        thetas = likelihood_start.starts(simulator, bent, typical[:, 0], rng)
        if thetas is not None and (
            result := _by_quadrature(simulator, bent, kernel, typical, thetas, targets, rng, tick)
        ):
            return result

    search, starts, kernel = _searched(settings, simulator, kernel, typical, rng)
    targets = targets or process.targets(kernel, settings.draws, rng)
    thetas = np.array([found.theta for found in starts])
    if by_quadrature and (
        result := _by_quadrature(
            simulator, search.bent, kernel, typical, thetas, targets, rng, tick
        )
    ):
        return result
    return _by_simulation(search, starts, kernel, targets.padded(), rng, tick)


def _searched(
    settings: Options,
    simulator: Simulator,
    kernel: Kernel,
    typical: Array,
    rng: np.random.Generator,
) -> tuple[Search, list[Start], Kernel]:
    """The starts that simulation finds, and the kernel, which a constant column takes from them."""
    plan = _one_cell_plan(simulator, kernel, _search_simulations(simulator))
    padded = typical[padded_rows(len(typical))]
    search = prepare(simulator, plan, _one_cell(simulator, kernel, padded), len(typical))
    state = start.approach(search, rng)
    constant = np.ptp(np.vstack([simulator.model.y, typical]), axis=0) == 0
    if constant.any() and settings.lengthscale is None:
        kernel = _borrow_lengthscale(simulator, kernel, constant, state.thetas[0], rng)
        search = replace(search, problem=_one_cell(simulator, kernel, padded))
    return search, start.settle(state, search, rng), kernel


def _by_simulation(
    search: Search,
    starts: list[Start],
    kernel: Kernel,
    targets: Targets,
    rng: np.random.Generator,
    tick: Tick,
) -> Result:
    simulator = search.simulator
    plan = _one_cell_plan(simulator, kernel, _draw_simulations(simulator))
    problem = _one_cell(simulator, kernel, targets.points)
    batch = Batch.of(plan, problem, targets.weights[:, None], starts[0], simulator.view.block)
    optima = np.array([found.theta for found in starts])
    assigned = start.assign(simulator, kernel, optima, targets.points, targets.weights, rng)
    used, picks = np.unique(assigned, return_inverse=True)
    modes = [polish(starts[i], assigned == i, search, batch, rng) for i in used]
    main = modes[np.bincount(picks).argmax()]
    batch = replace(batch, centre=main.start)
    variate = None
    if len(simulator.model) > plan.simulations:
        variate = control.init(batch, targets.mean[None], len(simulator.model), rng)
    spread = bootstrap.squared_spread(simulator)
    fitted = bootstrap.run(batch, modes, picks, variate, search.bent, spread, rng, tick)
    return Result(fitted, targets.norms, main.start.theta, main.metric, kernel, plan.estimator)


def _by_quadrature(
    simulator: Simulator,
    bent: Array,
    kernel: Kernel,
    typical: Array,
    starts: Array,
    targets: Targets,
    rng: np.random.Generator,
    tick: Tick,
) -> Result | None:
    found = on_grid.fit(simulator, bent, kernel, typical[:, 0], starts, targets, rng)
    if found is None:
        return None
    tick(bootstrap.MOST_STEPS)
    metric = Metric(found.jacobian, np.zeros(len(bent)), diagonal=False)
    return Result(found.fitted, targets.norms, found.centre, metric, kernel, QUADRATURE)


def with_covariates(
    settings: Options, simulator: Simulator, kept: Array, rng: np.random.Generator, tick: Tick
) -> Result:
    """A cell for each row, whose simulations are compared with that row's outcome."""
    model, block = simulator.model, simulator.view.block
    kernel, (estimator, draw) = _kernel(settings, model, kept), simulator.gradient
    simulations = int(np.clip(_SIMULATIONS_OF_ALL_ROWS // block.rows, *_SIMULATIONS_PER_ROW))
    if estimator == DIFFERENCES:
        simulations *= _DIFFERENCES_FACTOR_PER_ROW
    plan, targets = Plan(kernel.name, estimator, simulations), model.y[simulator.rows, None]
    scale = np.broadcast_to(kernel.lengthscale, targets.shape).copy()

    search = prepare(
        simulator, plan, Problem(simulator.constrain, draw, targets, scale), len(model)
    )
    state = start.approach(search, rng)
    search, samples = _first_fit(settings, search, state, rng)
    counted = (kept & ~rows.exploded_rows(model, samples))[:, None]
    search = replace(search, weights=search.weights * with_zeros(counted, block.rows, 0))
    best = start.settle(state, search, rng)[0]

    # Normalised exponentials are Dirichlet weights.
    weights = rng.standard_exponential((settings.draws, len(model), 1))
    weights *= counted / weights.sum(axis=1, keepdims=True)
    weights = with_zeros(weights, block.rows, 1)
    problem = search.problem
    if estimator == SCORE and simulator.has_density:
        # Drawing counts is slow. Given a density, all the draws reweight one simulation, or sum.
        problem = problem._replace(density=block.density, support=rows.support(simulator, samples))
    if estimator != DIFFERENCES and rows.at_atom(model, samples).mean() > _MANY_AT_ATOM:
        plan = Plan(kernel.name, estimator, simulations * _ATOM_FACTOR_PER_ROW)
    if problem.support is not None:
        plan, estimator = plan._replace(simulations=len(problem.support)), QUADRATURE
    batch = Batch.of(plan, problem, weights, best, block)
    mode = polish(best, np.ones(settings.draws, bool), search, batch, rng)
    batch = replace(batch, centre=mode.start)
    picks, spread = np.zeros(settings.draws, int), bootstrap.squared_spread(simulator)
    fitted = bootstrap.run(batch, [mode], picks, None, search.bent, spread, rng, tick)
    # A cell's target is one point, and `k(y, y)` is one.
    return Result(fitted, np.ones(1), mode.start.theta, mode.metric, kernel, estimator)


def _first_fit(
    settings: Options, search: Search, state: State, rng: np.random.Generator
) -> tuple[Search, Array]:
    """The search with its row lengthscales from a first fit, and that fit's simulations.

    That fit is the one that discounts distant covariates, unless the plain one has less MMD.
    """
    simulator, model = search.simulator, search.simulator.model

    def scaled_at(theta: Array) -> tuple[Search, Array]:
        samples = simulator.view.simulate(simulator.values(theta[None]), _ROW_SAMPLES, rng)[:, 0]
        if settings.lengthscale is not None:
            return search, samples
        problem = search.problem._replace(scale=rows.lengthscales(model, samples)[simulator.rows])
        return replace(search, problem=problem), samples

    scaled, samples = scaled_at(state.thetas[0])
    if rows.has_far_rows(model):
        rows.require_no_overflow(simulator, state.thetas[0])
        discounting, plain = start.mmd_losses(scaled, state.thetas[:2], rng)
        if plain < discounting:
            return scaled_at(state.thetas[1])
    return scaled, samples


def _distinct_rows(model: BoundModel, rows: Array | slice = slice(None)) -> Array:
    """The rows, with an atom of a continuous outcome, such as a censoring limit, counted once."""
    return model.y[rows] if model.graph.discrete else kernels.without_atom(model.y[rows])


def _kernel(settings: Options, model: BoundModel, kept: Array) -> Kernel:
    # Rows that are all the same have no scale, so the others must then give it.
    points = _distinct_rows(model, kept if np.ptp(model.y[kept], axis=0).all() else slice(None))
    kernel = Kernel.fitted(settings.kernel, settings.lengthscale, points, model.columns)
    if model.graph.discrete and settings.lengthscale is None:
        return Kernel(kernel.name, np.maximum(kernel.lengthscale, rows.COUNT_LENGTHSCALE))
    return kernel


def _borrow_lengthscale(
    simulator: Simulator, kernel: Kernel, constant: Array, theta: Array, rng: np.random.Generator
) -> Kernel:
    """A constant column has no scale of its own, so it takes that of a first fit, `theta`."""
    samples = simulator.view.simulate(simulator.values(theta[None]), _COLUMN_SAMPLES, rng)[0, 0]
    borrowed = kernels.median_heuristic(np.nan_to_num(samples))
    if simulator.model.graph.discrete:
        borrowed = np.maximum(borrowed, rows.COUNT_LENGTHSCALE)
    return Kernel(kernel.name, np.where(constant, borrowed, kernel.lengthscale))


def _one_cell(simulator: Simulator, kernel: Kernel, points: Array) -> Problem:
    _, draw = simulator.gradient
    return Problem(simulator.constrain, draw, points[None], kernel.lengthscale[None, None])


def _one_cell_plan(simulator: Simulator, kernel: Kernel, simulations: int) -> Plan:
    estimator, _ = simulator.gradient
    if estimator == DIFFERENCES:
        simulations *= _DIFFERENCES_FACTOR
    return Plan(kernel.name, estimator, simulations)


def _search_simulations(simulator: Simulator) -> int:
    estimator, _ = simulator.gradient
    if simulator.free.size > _FEW_PARAMETERS:
        return _SEARCH_SIMULATIONS
    return _FEWEST_SIMULATIONS if estimator == PATHWISE else _USUAL_SIMULATIONS


def _draw_simulations(simulator: Simulator) -> int:
    estimator, _ = simulator.gradient
    if simulator.free.size > MANY_PARAMETERS:
        return _SIMULATIONS_OF_MANY
    if len(_distinct_rows(simulator.model)) < len(simulator.model):
        return _SIMULATIONS_WITH_ATOM
    if simulator.free.size > _FEW_PARAMETERS or estimator == SCORE:
        return _USUAL_SIMULATIONS
    return _FEWEST_SIMULATIONS
