"""The posterior bootstrap: every draw minimises its own weighted MMD, all in step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from robas_ppl.core.data import Array
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import random_keys
from robas_ppl.posteriors.npl_mmd import objective as mmd_objective
from robas_ppl.posteriors.npl_mmd.metric import Metric
from robas_ppl.posteriors.npl_mmd.objective import Plan, Problem
from robas_ppl.posteriors.npl_mmd.start import Search, Start

_BLOCK, _LEAST_BLOCKS, _MOST_BLOCKS = 10, 3, 12
MOST_STEPS = _BLOCK * _MOST_BLOCKS
_TRUST = 0.25
_MOST_POLISHES = 20
# Capping a step in independent parameters shortens it, so growth by this factor shows collinearity.
_MOST_GROWTH = 2.0


@dataclass(frozen=True)
class Fitted:
    """Per draw: the parameters, the objective there, and whether the steps had stopped."""

    thetas: Array
    losses: Array
    converged: Array


class Gradients:
    """The gradient for every draw, in chunks that bound memory, sharded over the devices."""

    def __init__(
        self,
        plan: Plan,
        problem: Problem,
        weights: Array,
        best: Start,
        block_rows: int,
        devices: list[Any],
        rng: np.random.Generator,
    ) -> None:
        self.plan, self.best, self.rng, self.draws = plan, best, rng, len(weights)
        self.calls = plan.calls(block_rows)
        cells, points, columns = problem.targets.shape
        size = cells * plan.simulations * (plan.simulations + points + 4 * columns)
        size += 8 * len(best.theta) + self.calls * block_rows * columns
        parts = int(
            np.ceil(self.draws / np.clip(4e6 * len(devices) // size, 1, 256 * len(devices)))
        )
        chunk = -(-self.draws // (parts * len(devices))) * len(devices)
        self.chunks = [np.arange(at, at + chunk) % self.draws for at in range(0, self.draws, chunk)]
        self.sharding = None
        if len(devices) > 1:
            mesh = Mesh(np.array(devices), ("draw",))
            self.sharding = NamedSharding(mesh, PartitionSpec("draw"))
            problem = jax.device_put(problem, NamedSharding(mesh, PartitionSpec()))
        self.problem = problem
        self.weights = [self._put(weights[rows]) for rows in self.chunks]

    def _put(self, array: Array) -> Any:
        return jax.device_put(array, self.sharding)

    def keys(self) -> Array:
        if self.plan.conditional:
            return random_keys(self.rng, self.calls)
        return random_keys(self.rng, self.draws, self.calls)

    def __call__(self, thetas: Array, keys: Array, weights: Any = None) -> tuple[Array, Array]:
        made = [
            mmd_objective.gradients(
                self.plan,
                self.problem,
                thetas[rows] if self.sharding is None else self._put(thetas[rows]),
                keys if self.plan.conditional else keys[rows],
                own if weights is None else weights,
                self.best.theta,
                self.best.steps,
            )
            for rows, own in zip(self.chunks, self.weights, strict=True)
        ]
        losses, gradients = (np.concatenate(part)[: self.draws] for part in zip(*made, strict=True))
        return losses, gradients


class ControlVariate:
    """Removes the simulation noise that a draw shares with the centre.

    Without it, that noise would outgrow the posterior's own spread as the rows grow in number.
    """

    def __init__(self, gradients: Gradients, weights: Array, rows: int) -> None:
        self.gradients, self.total, self.count = gradients, 0.0, 0
        self.centres = np.tile(gradients.best.theta, (gradients.draws, 1))
        self.weights = gradients._put(np.tile(weights, (len(gradients.chunks[0]), 1, 1)))
        for _ in range(15 * rows // (gradients.draws * gradients.plan.simulations)):
            self.noise(gradients.keys())

    def noise(self, keys: Array) -> Array:
        at_centre = np.nan_to_num(
            self.gradients(self.centres, keys, self.weights)[1], posinf=0, neginf=0
        )
        self.total, self.count = self.total + at_centre.mean(axis=0), self.count + 1
        return at_centre - self.total / self.count


def squared_spread(simulator: Simulator) -> float:
    """The order of the MMD² between two draws.

    Without covariates it cannot grow with the parameters: it is bounded by that between two
    reweightings of the data.
    """
    size = simulator.free.size
    return (size if simulator.conditional else min(size, 3)) / len(simulator.model)


def polish(
    gradients: Gradients, search: Search, start: Start, members: Array
) -> tuple[Start, Metric]:
    """Move a start to the optimum of its draws' mean objective, and measure the metric there.

    The search uses few simulations, and can stop anywhere along a shallow, curved valley. Draws
    that began there would step by a metric that does not hold where they belong.
    """
    spread = squared_spread(search.simulator)

    def mean(theta: Array, keys: Array) -> tuple[float, Array]:
        """The mean objective, and the gradients behind it."""
        losses, slopes = gradients(np.tile(theta, (gradients.draws, 1)), keys)
        kept = members & np.isfinite(losses + slopes.sum(axis=1))
        if kept.sum() <= members.sum() / 2:
            return np.inf, np.zeros((1, len(theta)))
        return losses[kept].mean(), slopes[kept]

    metric, failures = search.measure(start), 0
    for _ in range(_MOST_POLISHES):
        keys = gradients.keys()
        loss, slopes = mean(start.theta, keys)
        white, slope = metric.whiten(metric.step(slopes)), slopes.mean(axis=0)
        if (white.mean(axis=0) ** 2).sum() < 0.004 * spread + 3 * white.var(axis=0).sum() / len(
            white
        ):
            break
        for damping, share in ((0, 1), (0, 0.3), (0.03, 0.5), (0.5, 0.3), (0.5, 0.05)):
            step = share * np.clip(metric.step(slope, damping), -start.caps, start.caps)
            step /= max(1.0, np.linalg.norm(metric.whiten(step)) / _TRUST)
            if (gain := loss - mean(start.theta + step, keys)[0]) > 0:
                start = replace(start, theta=start.theta + step)
                metric = search.measure(start)
                break
        failures += not gain > 1e-3 * spread
        if failures == 3:
            break
    return replace(start, theta=np.where(metric.used, start.theta, search.simulator.start)), metric


def run(
    gradients: Gradients,
    control: ControlVariate | None,
    starts: list[tuple[Start, Metric]],
    picks: Array,
    spread: float,
    bounded: Array,
    tick: Callable[[int], object],
) -> Fitted:
    """Bounded Gauss-Newton steps in blocks; each draw is the mean of its later iterates.

    `tick` is told of the steps done, and at the end of those not needed: `MOST_STEPS` in all.
    """
    thetas = np.array([start.theta for start, _ in starts])[picks]
    caps = np.array([start.caps for start, _ in starts])[picks]
    groups = [(starts[i][1], np.flatnonzero(picks == i)) for i in np.unique(picks)]

    def by_group(method: str, vectors: Array) -> Array:
        result = np.empty_like(vectors)
        for metric, members in groups:
            result[members] = getattr(metric, method)(vectors[members])
        return result

    # The draws lie about this far apart. A longer step is noise, and could throw a draw on to a
    # plateau from which no gradient leads back.
    trust = min(_TRUST, 0.4 * np.sqrt(spread))
    gains, before = np.ones(len(thetas)), np.zeros_like(thetas)
    blocks: list[Any] = []
    while True:
        sums: list[Any] = [0.0] * 5
        for _ in range(_BLOCK):
            keys = gradients.keys()
            losses, slopes = gradients(thetas, keys)
            finite = np.isfinite(slopes).all(axis=1) & np.isfinite(losses)
            slopes = np.where(finite[:, None], slopes - (control.noise(keys) if control else 0), 0)
            steps = by_group("step", slopes)
            white = by_group("whiten", steps)
            lengths = np.linalg.norm(white, axis=1)
            steps *= np.minimum(gains, trust / np.maximum(lengths, 1e-300))[:, None]
            capped = np.clip(steps, -caps, caps)
            # Nearly collinear coefficients take long steps that cancel. Capping some of them would
            # undo that, and move the model further than the whole step does.
            undone = np.linalg.norm(by_group("whiten", capped), axis=1) > _MOST_GROWTH * trust
            thetas = thetas + np.where(undone[:, None] & ~bounded, steps, capped)
            # The metric is the start's. Steps that keep or reverse their direction correct it.
            turn = np.sign((white * before).sum(axis=1))
            gains, before = np.clip(gains * (1 + 0.22 * turn), 0.1, 3.0), white
            parts = thetas, white, lengths**2, np.where(finite, losses, 0), finite
            sums = [total + part / _BLOCK for total, part in zip(sums, parts, strict=True)]
            tick(1)
        blocks.append(sums)
        if len(blocks) < _LEAST_BLOCKS:
            continue
        window = blocks[len(blocks) // 2 :]
        blocks[: len(blocks) // 2] = [[]] * (len(blocks) // 2)
        means, drift, squares, losses, finite = (
            np.mean(part, 0) for part in zip(*window, strict=True)
        )
        offsets = means.copy()
        for _, members in groups:
            offsets[members] -= np.median(means[members], axis=0)
        scatter = (by_group("whiten", offsets) ** 2).sum(axis=1).mean()
        drift = (drift**2).sum(axis=1)
        noise = np.median(squares - drift) / (_BLOCK * len(window))
        converged = (drift <= 0.01 * scatter + 3 * noise + 1e-14) & (finite > 0.7)
        if converged.mean() >= 0.95 or len(blocks) == _MOST_BLOCKS:
            if spared := MOST_STEPS - _BLOCK * len(blocks):
                tick(spared)
            return Fitted(
                np.where(finite[:, None] > 0.3, means, np.nan),
                losses / np.maximum(finite, 0.01),
                converged,
            )
