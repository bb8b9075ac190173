"""Move a few starts together, by Gauss-Newton steps with a line search.

`Search` holds what stays fixed, and `State` what moves. `start.py` chooses where the starts begin,
and which objective each descends. A long step in a bent entry of θ can land where its transform is
flat, and no gradient leads back. So those entries have a ridge, and a cap that never grows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.errors import ModelError
from robas_ppl.core.padding import with_zeros
from robas_ppl.models.graph import DIFFERENCES
from robas_ppl.models.simulation.block import KEY
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import random_keys
from robas_ppl.posteriors.npl_mmd import jacobian, objective, rows
from robas_ppl.posteriors.npl_mmd.jacobian import Features
from robas_ppl.posteriors.npl_mmd.metric import Metric
from robas_ppl.posteriors.npl_mmd.objective import Plan, Problem

# Starts: six where they are cheap, two for many cells or a black box, and one for many parameters.
_STARTS, _COSTLY_STARTS, _MANY_CELLS, MANY_PARAMETERS = 6, 2, 200, 32
# With fewer simulations than parameters, the search would fit their noise.
_SIMULATIONS_PER_PARAMETER, _MOST_SIMULATIONS = 4, 1024
# Beyond these sizes a full metric costs too much, and its diagonal comes from a sketch instead.
_DENSE_PARAMETERS, _DENSE_ENTRIES, _SKETCH_ROWS = 700, 3e6, 32
# The metric needs more features than parameters for full rank. The cells share these frequencies.
_FREQUENCIES_PER_PARAMETER, _LEAST_FREQUENCIES, _FREQUENCIES_PER_CELL = 1.5, 32, (4, 1024)
# A bent entry whose squared effect is below this share of one row's is as good as free.
_RIDGE = 0.02
# Among many parameters, weak ones such as correlations would run to where their transform is flat
# while the strong ones are still wrong. The brake is a heavier ridge that holds them back. It eases
# once the model is near the data.
_BRAKE, _EASED_BRAKE, _FEW_BENT = 2, 0.1, 4
# Far enough that every transform has bent, and near enough that `exp` is finite.
_BEND_PROBE = 50.0

# The first cap on a step in any entry. It changes a scale by a factor of 4.5.
CAP = 1.5
# An unbent entry whose effect changes by less than this factor in a step is linear. Its cap grows
# fast, because the data may be any number of units away.
_STEADY, _CAP_GROWTH = 2.5, 6.0
# The line search's points: see `_candidates`. The damping is beside a metric of unit diagonal.
_CANDIDATES, _DAMPING, _LONG, _SHORT = 4, 0.1, 2, 0.3
# The stride's factor after a success, a success of the shortest candidate, and a failure.
_STRIDE_GROWTH, _STRIDE_SHRINK, _STRIDE_CUT, _LEAST_STRIDE = 2.0, 0.6, 0.25, 1e-8
# A bent entry with less than this share of its ridge as effect is lost, like a scale near zero.
_LOST = 0.1
# A finite difference should move the model by this MMD, to show through a black box's noise.
# So long a step is biased where an effect levels off, and can lead the entry away to infinity. A
# black box that is smooth under common noise needs no such step.
_DIFFERENCE_MMD, _SMOOTH_DIFFERENCE_MMD = 0.1, 0.01
# A smooth one answers a nudge of θ in most of its outcomes, and in none by this share of its range.
_NUDGE, _LARGEST_ANSWER = 1e-7, 1e-3
# Increments follow a noisy estimate, so they change gradually, and stay short of any curvature.
_FIRST_INCREMENT, _INCREMENT_CHANGE, _BENT_INCREMENT, _UNBENT_INCREMENT = 0.2, 4, 0.3, 1.0
# A start rests in a step that gains less than this, unless its cap held back a long move. One such
# step can be noise, so it takes two running to arrive.
_LEAST_GAIN, _LONG_MOVE, _RESTS = 0.02, 0.5 * CAP, 2
# Compiled calls behind the final metric. Each gives a Jacobian per start, so a lone one needs more.
_MEASUREMENTS, _LONE_MEASUREMENTS = 3, 4
# Keeps a division by a parameter's effect finite.
_TINY = 1e-300


@dataclass(frozen=True)
class Search:
    """What stays fixed while the starts move.

    Attributes
    ----------
    weights
        Equal weights on the data, `(cells, points)`, or zero on padding and on a row left out.
    starts, frequencies
        How many starts there are, and how many Fourier frequencies each cell has.
    plan, diagonal
        The simulations behind a step, and whether its metric is only a diagonal.
    final_plan, final_diagonal
        The same for `measure`.
    bent, ridge, brake
        For each entry of θ. The ridge and the brake add to the metric's diagonal where it is bent.
    difference
        The MMD by which a finite difference should move the model.
    """

    simulator: Simulator
    problem: Problem
    weights: Array
    starts: int
    frequencies: int
    plan: Plan
    diagonal: bool
    final_plan: Plan
    final_diagonal: bool
    bent: Array
    ridge: Array
    brake: Array
    difference: float

    def for_each_start(self, array: Array) -> Array:
        return np.repeat(array[None], self.starts, axis=0)


class State(NamedTuple):
    """One row per start.

    Attributes
    ----------
    thetas, caps, increments
        The position, and for each entry its longest step and its finite-difference increment.
    effects
        Each entry's squared effect on the model at the last step, in the kernel's lengthscales.
    strides
        The share of the damped step that the line search trusts.
    """

    thetas: Array
    caps: Array
    increments: Array
    effects: Array
    strides: Array

    def select(self, chosen: Array) -> "State":
        """These starts, ready for a new descent."""
        return State(*(field[chosen] for field in self))._replace(strides=np.ones(len(chosen)))


@dataclass(frozen=True)
class Start:
    """A local optimum, with the caps and the increments for the draws that begin there."""

    theta: Array
    caps: Array
    increments: Array


def bent_entries(simulator: Simulator) -> Array:
    """The first entry of an ordered vector has a transform, but is a location and is not bent."""
    ends = simulator.values(simulator.start + np.array([[-_BEND_PROBE], [_BEND_PROBE]]))
    bent = simulator.free.split(simulator.bounded.copy())
    for name, (low, high) in simulator.layout.split(ends).items():
        if name in bent and bent[name].shape == low.shape:
            bent[name] = bent[name] & ~np.isclose(high, low + 2 * _BEND_PROBE)
    return simulator.free.join(bent).astype(bool)


def _count_starts(simulator: Simulator, plan: Plan, cells: int) -> int:
    if simulator.free.size > MANY_PARAMETERS:
        # With far rows, one start must ignore them and another trust them.
        return 2 if rows.has_far_rows(simulator.model) else 1
    if cells > _MANY_CELLS or plan.estimator == DIFFERENCES:
        return _COSTLY_STARTS
    return _STARTS


def _is_smooth_black_box(simulator: Simulator) -> bool:
    if not simulator.full.graph.on_host:
        return False
    values = simulator.values(simulator.generic[0] + np.array([[0], [_NUDGE]]))
    before, after = simulator.full.simulate(values, np.stack([KEY, KEY]), alone=True)
    with np.errstate(invalid="ignore"):
        moves = np.abs(after - before)
        return bool(np.median(moves) > 0 and moves.max() < _LARGEST_ANSWER * np.ptp(before))


def prepare(simulator: Simulator, plan: Plan, problem: Problem, real: int) -> Search:
    """Size a search to its model and data. The targets after the first `real` are padding."""
    cells, points, columns = problem.targets.shape
    size, bent = simulator.free.size, bent_entries(simulator)
    can_sketch = plan.estimator != DIFFERENCES
    huge = can_sketch and (size > _DENSE_PARAMETERS or size * cells * columns > _DENSE_ENTRIES)
    large = can_sketch and size > MANY_PARAMETERS and cells == 1
    simulations = plan.simulations
    if large:
        simulations = min(_SIMULATIONS_PER_PARAMETER * size, _MOST_SIMULATIONS)
    brake = _BRAKE / size if large or bent.sum() > _FEW_BENT else 0.0
    frequencies = max(_LEAST_FREQUENCIES, int(_FREQUENCIES_PER_PARAMETER * size))
    return Search(
        simulator=simulator,
        problem=problem,
        weights=with_zeros(np.full(real, 1 / real), cells * points).reshape(cells, points),
        starts=_count_starts(simulator, plan, min(cells, real)),
        frequencies=int(np.clip(ceil_div(frequencies, cells), *_FREQUENCIES_PER_CELL)),
        plan=plan._replace(simulations=simulations),
        diagonal=huge or large,
        final_plan=plan,
        final_diagonal=huge,
        bent=bent,
        ridge=bent * _RIDGE / (len(simulator.model) * columns**2),
        brake=bent * brake,
        difference=_SMOOTH_DIFFERENCE_MMD if _is_smooth_black_box(simulator) else _DIFFERENCE_MMD,
    )


def init(thetas: Array) -> State:
    return State(
        thetas=thetas,
        caps=np.full_like(thetas, CAP),
        increments=np.full_like(thetas, _FIRST_INCREMENT),
        effects=np.zeros_like(thetas),
        strides=np.ones(len(thetas)),
    )


def _common_keys(search: Search, rng: np.random.Generator) -> Array:
    """The same noise for every start."""
    calls = objective.calls(search.plan, search.problem, search.simulator.view.block.rows)
    return search.for_each_start(random_keys(rng, calls))


def _features(search: Search, diagonal: bool, rng: np.random.Generator) -> Features:
    """Random signs `S` have `E SᵀS = I`, so the sketch `J Sᵀ` keeps the diagonal of `J Jᵀ`."""
    cells, _, columns = search.problem.targets.shape
    frequencies = rng.normal(size=(columns, search.frequencies))
    if not diagonal:
        return Features(frequencies, None)
    signs = rng.choice([-1.0, 1.0], (_SKETCH_ROWS, 2 * cells * search.frequencies))
    return Features(frequencies, signs / np.sqrt(_SKETCH_ROWS))


def _losses(search: Search, candidates: Array, keys: Array, weights: Array, energy: Array) -> Array:
    """`(starts, candidates)`, and infinite where the model fails."""
    made = objective.losses(search.plan, search.problem, candidates, keys, weights, energy)
    return np.nan_to_num(np.asarray(made), nan=np.inf, neginf=np.inf, posinf=np.inf)


def evaluate(
    search: Search,
    thetas: Array,
    weights: Array,
    rng: np.random.Generator,
    *,
    energy: bool,
    repeats: int = 1,
) -> Array:
    """The objective at each of `thetas`, under the same weights and noise."""
    # In the line search's shape, they reuse its compiled code.
    shape = (search.starts, _CANDIDATES, thetas.shape[1])
    batches = np.resize(thetas, (ceil_div(len(thetas), search.starts * _CANDIDATES), *shape))
    weights, flags = search.for_each_start(weights), np.full(search.starts, energy)
    results = []
    for _ in range(repeats):
        keys = _common_keys(search, rng)
        results.append([_losses(search, batch, keys, weights, flags) for batch in batches])
    return np.mean(results, axis=0).ravel()[: len(thetas)]


def _candidates(metric: Metric, gradient: Array, caps: Array, stride: float) -> tuple[Array, Array]:
    """The line search's steps, boldest first, and the entries in which the caps bind."""
    newton, damped = metric.step(gradient), metric.step(gradient, _DAMPING)
    long = np.clip(_LONG * damped, -caps, caps)
    shortened_newton = newton / max(1.0, np.abs(newton / caps).max())
    cautious = stride * np.clip(damped, -caps, caps)
    return np.array([long, shortened_newton, cautious, _SHORT * cautious]), np.abs(damped) > caps


def step(
    state: State, search: Search, weights: Array, energy: Array, rng: np.random.Generator
) -> tuple[State, Array]:
    """One step for every start. Returns the new state, and which starts are still on their way.

    Start `i` descends the energy distance if `energy[i]`, and else the MMD, under `weights[i]`.
    """
    keys, features = _common_keys(search, rng), _features(search, search.diagonal, rng)
    made = jacobian.linearise(
        search.plan, search.problem, state.thetas, keys, weights, energy, state.increments, features
    )
    losses, gradients, jacobians, bandwidths = map(np.asarray, made)

    candidates = np.repeat(state.thetas[:, None], _CANDIDATES, axis=1)
    sensitivity, capped = np.zeros_like(state.thetas), np.zeros(state.thetas.shape, bool)
    for i in np.flatnonzero(np.isfinite(gradients.sum(1) + jacobians.sum((1, 2)))):
        ridge = search.brake if energy[i] else search.ridge + _EASED_BRAKE * search.brake
        metric = Metric(jacobians[i], ridge, search.diagonal)
        # Measured in bandwidths, the energy distance is of order one, as the MMD is.
        gradient = gradients[i] / bandwidths[i]
        steps, capped[i] = _candidates(metric, gradient, state.caps[i], state.strides[i])
        candidates[i] += steps
        sensitivity[i] = metric.sensitivity

    trials = _losses(search, candidates, keys, weights, energy)
    best, each = trials.argmin(axis=1), np.arange(search.starts)
    gains = np.nan_to_num((losses - trials[each, best]) / bandwidths, nan=0.0, neginf=-1.0)
    moves = np.where(gains[:, None] > 0, candidates[each, best] - state.thetas, 0.0)

    on_success = np.where(best == _CANDIDATES - 1, _STRIDE_SHRINK, _STRIDE_GROWTH)
    strides = state.strides * np.where(gains > 0, on_success, _STRIDE_CUT)
    effects = sensitivity * bandwidths[:, None] ** 2
    steady = (effects < _STEADY * state.effects) & (state.effects < _STEADY * effects)
    caps = state.caps * np.where(capped & steady & ~search.bent, _CAP_GROWTH, 1.0)
    new = State(
        thetas=_recall_lost(search, state.thetas + moves, sensitivity, energy),
        caps=caps,
        increments=_adapt_increments(search, state.increments, sensitivity, caps),
        effects=effects,
        strides=np.clip(strides, _LEAST_STRIDE, 1.0),
    )
    held_back = capped & (np.abs(moves) > _LONG_MOVE) & (energy[:, None] | ~search.bent)
    return new, (gains > _LEAST_GAIN) | held_back.any(axis=1)


def _recall_lost(search: Search, thetas: Array, sensitivity: Array, energy: Array) -> Array:
    """Move an entry that has drifted to where it has no effect back towards the priors' centre."""
    offsets = thetas - search.simulator.start
    lost = ~energy[:, None] & (sensitivity > 0) & (sensitivity < _LOST * search.ridge)
    return np.where(lost & (np.abs(offsets) > CAP), thetas - np.sign(offsets) * CAP, thetas)


def _adapt_increments(search: Search, increments: Array, sensitivity: Array, caps: Array) -> Array:
    wanted = search.difference / np.sqrt(np.maximum(sensitivity, _TINY))
    gradual = np.clip(wanted, increments / _INCREMENT_CHANGE, _INCREMENT_CHANGE * increments)
    longest = np.where(search.bent, _BENT_INCREMENT, _UNBENT_INCREMENT)
    return np.minimum(gradual, np.where(caps > CAP, caps, longest))


def descend(
    state: State,
    search: Search,
    weights: Array,
    energy: Array,
    rng: np.random.Generator,
    *,
    least: int,
    most: int,
) -> tuple[State, bool]:
    """Take from `least` to `most` steps, until half of the starts have arrived; say if they have.

    Even and odd starts may have different weights, so one of each must be among them.
    """
    rests = np.zeros(search.starts)
    for done in range(1, most + 1):
        with np.errstate(all="ignore"):
            state, moving = step(state, search, weights, energy, rng)
        rests = np.where(moving, 0, rests + 1)
        arrived = rests >= _RESTS
        one_of_each = search.starts == 1 or (arrived[::2].any() and arrived[1::2].any())
        if done >= least and arrived.mean() >= 0.5 and one_of_each:
            return state, True
    return state, False


def measure(search: Search, start: Start, rng: np.random.Generator) -> Metric:
    """The metric at a start, from the mean of several Jacobians."""
    plan, problem = search.final_plan, search.problem
    thetas, increments = search.for_each_start(start.theta), search.for_each_start(start.increments)
    weights, energy = search.for_each_start(search.weights), np.zeros(search.starts, bool)
    features = _features(search, search.final_diagonal, rng)
    repeats = _MEASUREMENTS if search.starts > 1 else _LONE_MEASUREMENTS
    calls = objective.calls(plan, problem, search.simulator.view.block.rows)
    made = [
        jacobian.linearise(plan, problem, thetas, keys, weights, energy, increments, features)
        for keys in random_keys(rng, repeats, search.starts, calls)
    ]
    jacobians = np.concatenate([linearised.jacobian for linearised in made])
    finite = np.isfinite(jacobians).all(axis=(1, 2))
    if not finite.any():
        raise ModelError(
            "The model simulates NaN or infinite values near its best fit. Make it finite for "
            "all the parameters that the priors allow."
        )
    ridge = search.ridge + search.brake / len(search.simulator.model)
    return Metric(jacobians[finite].mean(axis=0), ridge, search.final_diagonal)
