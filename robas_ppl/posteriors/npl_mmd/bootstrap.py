"""The posterior bootstrap: every draw minimises its own weighted MMD, all in step.

A draw begins at a *mode*, and takes stochastic Gauss-Newton steps in that mode's metric. The steps
do not shrink, so the iterates end up jittering around the optimum. The draw is their mean over the
later half of the run (Polyak-Ruppert averaging). Lengths here are *whitened*: the length of a step
is the MMD by which it moves the model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd import control
from robas_ppl.posteriors.npl_mmd.batch import Batch
from robas_ppl.posteriors.npl_mmd.control import Control
from robas_ppl.posteriors.npl_mmd.metric import Metric
from robas_ppl.posteriors.npl_mmd.search import Start

# Convergence is checked after each round of steps. The first round is travel, and two more are the
# fewest worth averaging.
_ROUND_STEPS, _LEAST_ROUNDS, _MOST_ROUNDS = 10, 3, 12
MOST_STEPS = _ROUND_STEPS * _MOST_ROUNDS
# The kernel is at most one, so the metric holds only for steps well short of that.
LONGEST_STEP = 0.25
# A step beyond this share of the distance between two draws is noise, and could throw a draw on to
# a plateau from which no gradient leads back.
_TRUSTED_SHARE = 0.4
# Capping a step in independent parameters shortens it, so growth by this factor shows collinearity.
_MOST_GROWTH = 2.0
# The metric is the mode's, not the draw's. A learning rate corrects it, within limits: it rises by
# this share when two steps agree in direction, and falls by it when they do not.
_RATE_CHANGE, _LEAST_RATE, _MOST_RATE = 0.22, 0.1, 3.0
# The stopping rule, in squared lengths: a drift of a tenth of the posterior's width is negligible,
# and so is one within this many times its noise, or within rounding.
_NEGLIGIBLE_DRIFT, NOISE_MARGIN, _ROUNDING = 0.01, 3, 1e-14
# The run stops at this share of converged draws, since noise makes a few fail any one check.
_ENOUGH_CONVERGED = 0.95
# The share of its steps that must be finite for a draw to count as converged, and to count at all.
_FINITE_TO_CONVERGE, _FINITE_TO_KEEP = 0.7, 0.3
# Without covariates, two draws are no further apart than two reweightings of the data, however
# many parameters there are. That is about as far as this many parameters would take them.
_MOST_DIMENSIONS = 3
# Keeps a division by zero finite.
_TINY = 1e-300

# Tells the progress bar of this many steps.
Tick = Callable[[int], object]


class Mode(NamedTuple):
    """A polished start, and the metric there."""

    start: Start
    metric: Metric


@dataclass(frozen=True)
class Fitted:
    """Per draw: the parameters (NaN if it failed), the objective, and whether it had converged."""

    thetas: Array
    losses: Array
    converged: Array


@dataclass(frozen=True)
class Geometry:
    """How draws step. Draw `b` has the metric of `modes[picks[b]]`, and the caps `caps[b]`."""

    modes: list[Mode]
    picks: Array
    caps: Array
    bent: Array
    trust_radius: float

    def _by_mode(self, apply: Callable[[Metric, Array], Array], vectors: Array) -> Array:
        result = np.empty_like(vectors)
        for index, mode in enumerate(self.modes):
            members = self.picks == index
            result[members] = apply(mode.metric, vectors[members])
        return result

    def steps(self, gradients: Array) -> Array:
        return self._by_mode(Metric.step, gradients)

    def whiten(self, steps: Array) -> Array:
        return self._by_mode(Metric.whiten, steps)

    def cap(self, steps: Array) -> Array:
        """Clip each entry to its cap, but only the bent ones if that would lengthen the step.

        Nearly collinear coefficients take long steps that cancel. Capping some of them would undo
        that, and move the model further than the whole step does.
        """
        capped = np.clip(steps, -self.caps, self.caps)
        grown = np.linalg.norm(self.whiten(capped), axis=1) > _MOST_GROWTH * self.trust_radius
        return np.where(grown[:, None] & ~self.bent, steps, capped)

    def variance(self, thetas: Array) -> float:
        """The mean squared distance of a draw from the median of its mode's draws."""
        offsets = self._by_mode(lambda _, own: own - np.median(own, axis=0), thetas)
        return float((self.whiten(offsets) ** 2).sum(axis=1).mean())


class State(NamedTuple):
    """Per draw: its position, its learning rate and its last whitened step."""

    thetas: Array
    rates: Array
    directions: Array
    control: Control | None


class Info(NamedTuple):
    """Per draw, for one step or averaged over several.

    `direction` is the whitened step before any limit. Where the simulations were not `finite`, it
    and `loss` are zero.
    """

    theta: Array
    direction: Array
    squared_length: Array
    loss: Array
    finite: Array


def squared_spread(simulator: Simulator) -> float:
    """The order of the MMD² between two draws: `1 / rows` for each parameter."""
    dimensions = simulator.free.size
    if not simulator.model.covariates:
        dimensions = min(dimensions, _MOST_DIMENSIONS)
    return dimensions / len(simulator.model)


def step(state: State, batch: Batch, geometry: Geometry, keys: Array) -> tuple[State, Info]:
    """One step for every draw. A draw whose simulations fail stays where it is."""
    losses, gradients = batch.gradients(state.thetas, keys)
    finite = np.isfinite(gradients).all(axis=1) & np.isfinite(losses)
    variate = state.control
    if variate is not None:
        variate, noise = control.step(variate, keys)
        gradients = gradients - noise
    steps = geometry.steps(np.where(finite[:, None], gradients, 0))
    directions = geometry.whiten(steps)
    lengths = np.linalg.norm(directions, axis=1)
    shares = np.minimum(state.rates, geometry.trust_radius / np.maximum(lengths, _TINY))
    thetas = state.thetas + geometry.cap(steps * shares[:, None])
    agreement = np.sign((directions * state.directions).sum(axis=1))
    rates = np.clip(state.rates * (1 + _RATE_CHANGE * agreement), _LEAST_RATE, _MOST_RATE)
    info = Info(thetas, directions, lengths**2, np.where(finite, losses, 0), finite)
    return State(thetas, rates, directions, variate), info


def _round(
    state: State, batch: Batch, geometry: Geometry, rng: np.random.Generator, tick: Tick
) -> tuple[State, Info]:
    """A round of steps, and their mean. It is a running one, since θ can be large."""
    mean = Info(*np.zeros((len(Info._fields), 1)))
    for _ in range(_ROUND_STEPS):
        state, info = step(state, batch, geometry, batch.keys(rng))
        mean = jax.tree.map(lambda total, part: total + part / _ROUND_STEPS, mean, info)
        tick(1)
    return state, mean


def _converged(mean: Info, steps: int, geometry: Geometry) -> Array:
    """Which draws have stopped drifting, given their `mean` over this many steps.

    A Gauss-Newton step points at the optimum, so a draw's mean step `d̄` estimates how far its mean
    iterate is from there. At the optimum the steps are pure noise, of variance
    `v = mean |d|² - |d̄|²`, and `|d̄|²` is about `v / steps`. A draw has converged if `|d̄|²` is
    within a few times that, plus a negligible share of the posterior's variance.
    """
    drift = (mean.direction**2).sum(axis=1)
    noise = np.median(mean.squared_length - drift) / steps
    allowed = _NEGLIGIBLE_DRIFT * geometry.variance(mean.theta) + NOISE_MARGIN * noise + _ROUNDING
    return (drift <= allowed) & (mean.finite > _FINITE_TO_CONVERGE)


def run(
    batch: Batch,
    modes: list[Mode],
    picks: Array,
    variate: Control | None,
    bent: Array,
    spread: float,
    rng: np.random.Generator,
    tick: Tick,
) -> Fitted:
    """Step each draw from `modes[picks[draw]]` until nearly all have converged.

    `spread` is the `squared_spread`. `tick` is told of the steps done, and at the end of those not
    needed: `MOST_STEPS` in all.
    """
    thetas = np.array([mode.start.theta for mode in modes])[picks]
    caps = np.array([mode.start.caps for mode in modes])[picks]
    trust_radius = min(LONGEST_STEP, _TRUSTED_SHARE * np.sqrt(spread))
    geometry = Geometry(modes, picks, caps, bent, trust_radius)
    state = State(thetas, np.ones(len(thetas)), np.zeros_like(thetas), variate)
    later_half: list[Info] = []
    for rounds in range(1, _MOST_ROUNDS + 1):
        state, latest = _round(state, batch, geometry, rng, tick)
        later_half = [*later_half, latest][-ceil_div(rounds, 2) :]
        if rounds < _LEAST_ROUNDS:
            continue
        mean: Info = jax.tree.map(lambda *parts: np.mean(parts, axis=0), *later_half)
        converged = _converged(mean, _ROUND_STEPS * len(later_half), geometry)
        if converged.mean() >= _ENOUGH_CONVERGED:
            break
    if rounds < _MOST_ROUNDS:
        tick(MOST_STEPS - _ROUND_STEPS * rounds)
    thetas = np.where(mean.finite[:, None] > _FINITE_TO_KEEP, mean.theta, np.nan)
    return Fitted(thetas, mean.loss / np.maximum(mean.finite, _TINY), converged)
