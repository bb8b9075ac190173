"""NUTS on one compiled function, which serves runs of any length and any choice of rows.

The trees and the step size's dual averaging are NumPyro's. Its driver is not used, because it
compiles again for every length of warm-up and cannot start from an earlier run's tuning, and
trimming makes several short runs.

NumPyro's estimate of the mass needs longer runs than those, and is shrunk towards a fixed variance,
which suits only some units. So the inverse mass is `sd(position) / sd(gradient)`. For independent
Gaussians the gradient is `(mean - position) / variance`, so that ratio is the variance however
little of the posterior the chain has seen yet, and a few dozen steps are enough to tune it.
"""

from collections.abc import Callable
from typing import NamedTuple, NoReturn, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import (
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)
from tqdm import tqdm

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.errors import ModelError
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.samplers import typed
from robas_ppl.models.tracing.staging import Staged, random_keys
from robas_ppl.posteriors.density import Position

# Transitions in each compiled call. Between calls the mass is tuned, and Ctrl-C is heard.
BLOCK = 25
# Dual averaging aims at this multiple of the last step size, as in NumPyro's own driver.
_OPTIMISM = 10
# The mass is tuned each time the warm-up has grown by this factor, but not in its last share or
# its last blocks, in which the step size settles.
_WINDOW_GROWTH, _SETTLING_SHARE, _SETTLING_BLOCKS = 1.4, 0.1, 2
# A first position is sought within these distances of the priors' centre, nearest first.
_START_RADII = np.repeat([0.1, 1.0, 2.0, 0.0], [5, 20, 40, 1])
_FIRST_STEP = 0.1
# A discrete site moves by one, or as often by up to this many, log-uniformly.
_LONGEST_JUMP = 100

_Run = TypeVar("_Run")


class Chain(NamedTuple):
    """Where a chain stands, and its tuning."""

    position: Position
    step_size: float
    inverse_mass: Array


class Statistics(NamedTuple):
    """Of each transition, under ArviZ's names."""

    diverging: Array
    energy: Array
    n_steps: Array
    acceptance_rate: Array
    lp: Array


# The state of dual averaging, in the log of the step size: the current one, and then the average.
_Averaging: TypeAlias = tuple[jax.Array, ...]
_start_averaging, _update_averaging = dual_averaging()


def _averaging_at(step_size: float) -> _Averaging:
    log_step = np.log(step_size)
    _, _, *rest = _start_averaging(log_step + np.log(_OPTIMISM))
    return tuple(jax.device_put([log_step, log_step, *map(np.asarray, rest)]))


class _State(NamedTuple):
    position: Position
    potential: jax.Array
    gradient: jax.Array


@compiled()
def state_at(potential: Staged, kept: jax.Array, position: Position) -> _State:
    def energy(continuous: jax.Array) -> jax.Array:
        return potential(position._replace(continuous=continuous), kept)

    return _State(position, *jax.value_and_grad(energy)(position.continuous))


def _metropolis(potential: Staged, kept: jax.Array, state: _State, key: jax.Array) -> _State:
    """A symmetric proposal for each discrete entry in turn."""

    def update(i: jax.Array, current: tuple[Position, jax.Array]) -> tuple[Position, jax.Array]:
        position, energy = current
        side, reach, level = jax.random.uniform(jax.random.fold_in(key, i), (3,))
        jump = jnp.sign(side - 0.5) * jnp.ceil(_LONGEST_JUMP ** (2 * reach - 1))
        moved = position._replace(
            discrete=jnp.asarray(position.discrete).at[i].add(jump.astype(int))
        )
        proposed = potential(moved, kept)
        accepted = jnp.log(level) < energy - proposed
        return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), (moved, proposed), current)

    entries = len(state.position.discrete)
    position, _ = jax.lax.fori_loop(0, entries, update, (state.position, state.potential))
    return state_at(potential, kept, position)


@compiled()
def _block(
    potential: Staged,
    kept: jax.Array,
    state: _State,
    averaging: _Averaging,
    inverse_mass: jax.Array,
    target_accept: jax.Array,
    adapting: jax.Array,
    keys: jax.Array,
) -> tuple[tuple[_State, _Averaging], tuple[_State, Statistics]]:
    """A transition for each key. Returns where they end, and each one's state and statistics."""

    def transition(
        carry: tuple[_State, _Averaging], key: jax.Array
    ) -> tuple[tuple[_State, _Averaging], tuple[_State, Statistics]]:
        (state, averaging), (for_discrete, for_momentum, for_tree) = (
            carry,
            jax.random.split(typed(key), 3),
        )
        if len(state.position.discrete):
            state = _metropolis(potential, kept, state, for_discrete)
        discrete = state.position.discrete
        start, leapfrog = velocity_verlet(
            lambda continuous: potential(Position(continuous, discrete), kept),
            euclidean_kinetic_energy,
        )
        momentum = jax.random.normal(for_momentum, inverse_mass.shape) / jnp.sqrt(inverse_mass)
        first = start(state.position.continuous, momentum, state.potential, state.gradient)
        step_size = jnp.exp(jnp.where(adapting, averaging[0], averaging[1]))
        tree = build_tree(
            leapfrog, euclidean_kinetic_energy, first, inverse_mass, step_size, for_tree
        )
        state = _State(
            Position(tree.z_proposal, discrete), tree.z_proposal_pe, tree.z_proposal_grad
        )
        accepted = tree.sum_accept_probs / tree.num_proposals
        updated = _update_averaging(target_accept - accepted, averaging)
        averaging = jax.tree.map(lambda a, b: jnp.where(adapting, a, b), updated, averaging)
        statistics = Statistics(
            tree.diverging,
            tree.z_proposal_energy,
            tree.num_proposals,
            accepted,
            -tree.z_proposal_pe,
        )
        return (state, averaging), (state, statistics)

    return jax.lax.scan(transition, (state, averaging), keys)


def chain_at(potential: Staged, kept: Array, position: Position) -> Chain | None:
    """An untuned chain; None if the density or its gradient is not finite there."""
    state = state_at(potential, kept, position)
    if not np.isfinite(np.append(state.gradient, state.potential)).all():
        return None
    return Chain(state.position, _FIRST_STEP, 1 / np.maximum(np.abs(state.gradient), 1.0))


def first_chain(
    potential: Staged, kept: Array, centre: Position, rng: np.random.Generator
) -> Chain:
    """A chain at the first position found where the density and its gradient are finite."""
    for radius in _START_RADII:
        noise = rng.uniform(-radius, radius, len(centre.continuous))
        if chain := chain_at(
            potential, kept, centre._replace(continuous=centre.continuous + noise)
        ):
            return chain
    raise ModelError(
        "The model's density or its gradient is NaN or zero at every starting point tried. Check "
        "that the data lie in the outcome's support, and give each parameter a prior on its domain."
    )


def run(
    potential: Staged,
    kept: Array,
    chain: Chain,
    warmup: int,
    draws: int,
    target_accept: float,
    rng: np.random.Generator,
    tick: Callable[[int], object],
) -> tuple[Chain, Position, Statistics]:
    """Tune the chain and sample from it. Returns it as it ends, the draws, and their statistics."""
    state, averaging = state_at(potential, kept, chain.position), _averaging_at(chain.step_size)
    inverse_mass, tuning = chain.inverse_mass, ceil_div(warmup, BLOCK)
    last_window = tuning - max(_SETTLING_BLOCKS, _SETTLING_SHARE * tuning)
    blocks, window_end = [], 1.0
    for number in range(1, tuning + ceil_div(draws, BLOCK) + 1):
        settings = inverse_mass, np.float64(target_accept), np.bool_(number <= tuning)
        (state, averaging), made = _block(
            potential, kept, state, averaging, *settings, random_keys(rng, BLOCK)
        )
        blocks.append(jax.tree.map(np.asarray, made))
        tick(BLOCK)
        if window_end <= number <= last_window:
            inverse_mass = _inverse_mass(_end_to_end(blocks[number // 2 :])[0], inverse_mass)
            averaging = _averaging_at(float(np.exp(averaging[1])))
            window_end = _WINDOW_GROWTH * number
    states, statistics = jax.tree.map(lambda values: values[:draws], _end_to_end(blocks[tuning:]))
    return (
        Chain(state.position, float(np.exp(averaging[1])), inverse_mass),
        states.position,
        statistics,
    )


def progress_bar(steps: int, shown: bool) -> "tqdm[NoReturn]":
    """Its `update` is the `tick` of a run."""
    return tqdm(
        desc="RobustNUTS", total=steps, unit="step", leave=False, delay=0.5, disable=not shown
    )


def joined(chains: list[tuple[Position, Statistics]]) -> tuple[Position, dict[str, Array]]:
    """The draws, chain after chain; and each statistic, `(chain, draw)`."""
    positions, statistics = _end_to_end(chains)
    return positions, {name: v.reshape(len(chains), -1) for name, v in statistics._asdict().items()}


def _end_to_end(runs: list[_Run]) -> _Run:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *runs)


def _inverse_mass(window: _State, before: Array) -> Array:
    """An entry that did not move, or whose gradient did not, keeps the mass that it had."""
    with np.errstate(all="ignore"):
        ratio = np.std(window.position.continuous, axis=0) / np.std(window.gradient, axis=0)
    moved = np.ptp(window.position.continuous, axis=0) > 0
    return np.where(moved & np.isfinite(ratio) & (ratio > 0), ratio, before)
