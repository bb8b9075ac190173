"""Find the local optima from which the bootstrap's draws start.

The MMD is flat far from the data, and a prior's centre can be anywhere. So in `approach` several
starts minimise the energy distance, which always points to the data, and in `settle` the MMD. Some
are drawn to either end of the data on the way, so that a bimodal posterior has a start per mode.
"""

import numpy as np

from robas_ppl.core import kernels
from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.padding import with_zeros
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd import rows
from robas_ppl.posteriors.npl_mmd.search import CAP, Search, Start, State, descend, evaluate, init

# First guesses are scattered at many scales, since the parameters' units are unknown.
_GUESSES, _LEAST_SCATTER, _MOST_SCATTER = 12, 1e-3, 2
# The entries share this much scatter. Many correlations, all far from zero, make a nearly singular
# matrix that is hard to leave.
_TOTAL_SCATTER = 8
# A row is distant beyond `rows.FAR` spreads, but this share of the rows is always kept.
_LEAST_KEPT = 0.7
# A descent takes a few steps before its caps have grown, and more if there are no starts to spare.
_LEAST_STEPS, _LEAST_STEPS_OF_FEW = 4, 8
# The approach may have far to go. Settling need not be exact, because the polish follows.
_MOST_APPROACH_STEPS, _MOST_SETTLE_STEPS = 40, 25
# The approach goes on, a round at a time, while a round cuts the energy distance by this factor.
# A round covers several orders of magnitude, so these many outlast the precision of a float.
_STILL_CLOSING, _MOST_ROUNDS = 0.5, 6
# Simulations are repeated to rank starts, and more often for the MMD, whose optima differ by less.
_ENERGY_REPEATS, _MMD_REPEATS = 2, 4
# In `settle` the first two starts stay put, the next two are shaken, and the rest seek the ends.
_FIRST_SHAKEN, _FIRST_AT_END = 2, 4
# A shake in each entry moves the model by about this MMD: enough to break a symmetry.
_SHAKE = 0.25
# An end is a third of the rows. Beyond a few lengthscales, a row cannot tilt the main direction.
_END_PARTS, _END_REACH = 3, 4
# A start is on a plateau if a bent entry has this share of its effect at another start, as does a
# correlation of nearly one. It would trap every draw, so it must win by more than the noise.
_PLATEAU, _PLATEAU_PENALTY = 0.01, 0.01
# The cap on a draw's step, in an entry that the search has not found to be linear.
_DRAW_CAP = 1.0
# Two optima are one if their MMD² is below this share of a model's own mean kernel. They are
# compared on this many simulations, with common noise.
_SAME_OPTIMUM, _COMPARED_SIMULATIONS = 0.1, 192


def approach(search: Search, rng: np.random.Generator) -> State:
    """Bring the starts to the data.

    Even starts end at the best fit to the typical rows, since a flexible model would spend itself
    on distant ones. Odd starts end at the best fit to all the rows.
    """
    guesses = first_guesses(search.simulator, rng)
    distances = evaluate(search, guesses, search.weights, rng, energy=True)
    if not np.isfinite(distances).any():
        raise ModelError(
            "The model simulates NaN or infinite values at every starting point tried. Make it "
            "finite for all the parameters that the priors allow."
        )
    each = np.arange(search.starts)
    state = init(guesses[np.argsort(distances)[each % np.isfinite(distances).sum()]])
    typical = _typical_weights(search)
    weights = np.array([search.weights if i % 2 else typical for i in each])
    energy, distance = np.ones(search.starts, bool), distances.min()
    for _ in range(_MOST_ROUNDS):
        state, arrived = descend(
            state, search, weights, energy, rng, least=_LEAST_STEPS, most=_MOST_APPROACH_STEPS
        )
        by_weighting = np.array(
            [
                evaluate(search, state.thetas, weighting, rng, energy=True, repeats=_ENERGY_REPEATS)
                for weighting in weights[:2]
            ]
        )
        state = state.select(by_weighting.argmin(axis=1)[each % 2])
        previous, distance = distance, by_weighting[0].min()
        if arrived or not distance < _STILL_CLOSING * previous:
            break
    return state


def first_guesses(simulator: Simulator, rng: np.random.Generator) -> Array:
    """Points around the priors' centre, every third around zero, and the simulator's own probes."""
    centre = simulator.start
    widest = min(_MOST_SCATTER, _TOTAL_SCATTER / len(centre))
    scatter = np.geomspace(_LEAST_SCATTER, widest, _GUESSES)[:, None]
    centres = np.tile(centre, (_GUESSES, 1))
    centres[1::3] = 0
    scattered = centres + rng.uniform(-1, 1, centres.shape) * scatter
    probes = centre + (simulator.generic[:-1] - centre) * widest / _MOST_SCATTER
    return np.vstack([scattered, probes])


def are_typical(points: Array) -> Array:
    """Which points are not distant from the rest."""
    squared = (((points - np.median(points, axis=0)) / kernels.spread(points)) ** 2).mean(axis=1)
    return squared < max(rows.FAR**2, np.quantile(squared, _LEAST_KEPT))


def _typical_weights(search: Search) -> Array:
    """Weights that discount distant outcomes or, with covariates, distant covariates."""
    weights = search.weights
    if search.problem.cells == 1:
        typical = are_typical(search.problem.targets[0, weights[0] > 0])
        weights = weights * with_zeros(typical, weights.size)
    elif search.starts > 1:
        distances = rows.covariate_distances(search.simulator.model)
        weights = weights * with_zeros(rows.leverage_weights(distances), len(weights))[:, None]
    return weights / weights.sum()


def mmd_losses(search: Search, thetas: Array, rng: np.random.Generator) -> Array:
    """The objective at each of `thetas`, precisely enough to rank them."""
    return evaluate(search, thetas, search.weights, rng, energy=False, repeats=_MMD_REPEATS)


def settle(state: State, search: Search, rng: np.random.Generator) -> list[Start]:
    """Spread the starts out, and minimise the MMD itself. Returns the local optima, best first."""
    each, weights = np.arange(search.starts), search.for_each_start(search.weights)
    at_end = (each >= _FIRST_AT_END) & (search.problem.cells == 1)
    few = search.starts <= _FIRST_SHAKEN
    shaken = (each >= (1 if few else _FIRST_SHAKEN)) & ~at_end
    with np.errstate(all="ignore"):
        shakes = np.minimum(_SHAKE / np.sqrt(state.effects), state.caps) * (state.effects > 0)
    shakes = shaken[:, None] * shakes * rng.normal(size=shakes.shape)
    state = state._replace(thetas=state.thetas + shakes)
    if at_end.any():
        to_ends = np.concatenate([weights[:_FIRST_AT_END], _end_weights(search)])
        state, _ = descend(
            state, search, to_ends, at_end, rng, least=_LEAST_STEPS, most=_LEAST_STEPS
        )
    energy, least = np.zeros(search.starts, bool), _LEAST_STEPS_OF_FEW if few else _LEAST_STEPS
    state, _ = descend(state, search, weights, energy, rng, least=least, most=_MOST_SETTLE_STEPS)

    on_plateau = (search.bent & (state.effects < _PLATEAU * state.effects.max(axis=0))).any(axis=1)
    losses = mmd_losses(search, state.thetas, rng) + _PLATEAU_PENALTY * on_plateau
    caps = np.where(state.caps > CAP, np.inf, _DRAW_CAP)
    return [Start(state.thetas[i], caps[i], state.increments[i]) for i in np.argsort(losses)]


def _end_weights(search: Search) -> Array:
    """Weights on the rows at either end of the data's first principal component."""
    points = search.problem.targets[0, search.weights[0] > 0] / search.problem.scale[0]
    squashed = np.tanh((points - np.median(points, axis=0)) / _END_REACH)
    direction = np.linalg.svd(squashed, full_matrices=False).Vh[0]
    ranks = (squashed @ direction).argsort().argsort()
    count = max(1, len(points) // _END_PARTS)
    ends = np.array([ranks < count, ranks >= len(points) - count]) / count
    return with_zeros(ends, search.weights.size)[:, None]


def assign(
    simulator: Simulator,
    kernel: Kernel,
    optima: Array,
    points: Array,
    weights: Array,
    rng: np.random.Generator,
) -> Array:
    """For each draw's `weights` on `points`, the index of the distinct optimum that fits best."""
    values = simulator.values(optima)
    samples = simulator.view.simulate(values, _COMPARED_SIMULATIONS, rng, common=True)[0]
    within = [kernel(sample, sample).mean() for sample in samples]
    distinct: list[int] = []
    for i, sample in enumerate(samples):
        gaps = [within[i] + within[j] - 2 * kernel(sample, samples[j]).mean() for j in distinct]
        if min(gaps, default=1.0) > _SAME_OPTIMUM * within[i]:
            distinct.append(i)
    if not distinct:  # every optimum simulated NaN
        return np.zeros(len(weights), int)
    losses = [within[i] - 2 * weights @ kernel.density(points, samples[i]) for i in distinct]
    return np.array(distinct)[np.argmin(losses, axis=0)]
