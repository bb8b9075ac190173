"""Every draw's gradient at once, in chunks that bound memory, sharded over the devices."""

from dataclasses import dataclass, replace

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.models.simulation.block import Block
from robas_ppl.models.tracing.staging import random_keys
from robas_ppl.posteriors.npl_mmd import objective
from robas_ppl.posteriors.npl_mmd.objective import Plan, Problem
from robas_ppl.posteriors.npl_mmd.search import Start

# Each device takes up to this many numbers, and this many draws, in one compiled call. That is
# about 8 MB of scratch memory. glibc maps a block of over 32 MB afresh at every call, and the page
# faults then take nearly as long as the arithmetic.
_CHUNK_NUMBERS, _CHUNK_DRAWS = 1_000_000, 256
# Roughly how many copies of each simulation, and of θ, a gradient keeps.
_SIMULATION_COPIES, _THETA_COPIES = 4, 8


@dataclass(frozen=True)
class Batch:
    """The objectives of all the draws.

    Attributes
    ----------
    centre
        The start of most draws. Shared simulations are made there, and differences use its
        increments.
    calls
        The number of keys that one draw's simulations take.
    chunks, weights
        The draws in each compiled call, and their weights. The last chunk wraps round to the first
        draws, so that all have one shape.
    """

    plan: Plan
    problem: Problem
    centre: Start
    draws: int
    calls: int
    chunks: list[Array]
    weights: list[jax.Array]
    sharding: NamedSharding | None

    @classmethod
    def of(
        cls, plan: Plan, problem: Problem, weights: Array, centre: Start, block: Block
    ) -> "Batch":
        """`weights` are `(draws, cells, points)`."""
        devices = jax.local_devices()
        if block.graph.on_host:
            devices = devices[:1]
        draws, calls = len(weights), objective.calls(plan, problem, block.rows)
        cells, points, columns = problem.targets.shape
        per_simulation = plan.simulations + points + _SIMULATION_COPIES * columns
        per_draw = cells * plan.simulations * per_simulation
        per_draw += _THETA_COPIES * len(centre.theta) + calls * block.rows * columns
        chunks = _chunks(draws, per_draw, len(devices))
        sharding = None
        if len(devices) > 1:
            mesh = Mesh(np.array(devices), ("draw",))
            sharding = NamedSharding(mesh, PartitionSpec("draw"))
            problem = jax.device_put(problem, NamedSharding(mesh, PartitionSpec()))
        placed = [jax.device_put(weights[chunk], sharding) for chunk in chunks]
        return cls(plan, problem, centre, draws, calls, chunks, placed, sharding)

    def with_common_weights(self, weights: Array) -> "Batch":
        """The batch in which every draw has these weights, `(cells, points)`."""
        placed = jax.device_put(np.tile(weights, (len(self.chunks[0]), 1, 1)), self.sharding)
        return replace(self, weights=[placed] * len(self.chunks))

    @property
    def shares_noise(self) -> bool:
        """With a cell per row, noise is costly to make, so all the draws use the same."""
        return self.problem.cells > 1

    def keys(self, rng: np.random.Generator) -> Array:
        """Fresh noise."""
        if self.shares_noise:
            return random_keys(rng, self.calls)
        return random_keys(rng, self.draws, self.calls)

    def gradients(self, thetas: Array, keys: Array) -> tuple[Array, Array]:
        """Each draw's objective and gradient, at its own row of `thetas`."""
        losses, gradients = [], []
        for chunk, weights in zip(self.chunks, self.weights, strict=True):
            at = thetas[chunk]
            loss, gradient = objective.gradients(
                self.plan,
                self.problem,
                at if self.sharding is None else jax.device_put(at, self.sharding),
                keys if keys.ndim == 2 else keys[chunk],
                weights,
                self.centre.theta,
                self.centre.increments,
            )
            losses.append(loss)
            gradients.append(gradient)
        return np.concatenate(losses)[: self.draws], np.concatenate(gradients)[: self.draws]

    def gradients_at(self, theta: Array, keys: Array) -> tuple[Array, Array]:
        """The same, with every draw at one `theta`.

        A shared simulation is made there too. Importance weights on a few simulations are biased
        far from where those were made, and a line search would follow the bias.
        """
        centred = replace(self, centre=replace(self.centre, theta=theta))
        return centred.gradients(np.tile(theta, (self.draws, 1)), keys)


def _chunks(draws: int, numbers_per_draw: int, devices: int) -> list[Array]:
    """As few equal chunks as fit, each a multiple of the number of devices."""
    most = min(max(1, _CHUNK_NUMBERS * devices // numbers_per_draw), _CHUNK_DRAWS * devices)
    size = ceil_div(draws, ceil_div(draws, most) * devices) * devices
    return [np.arange(first, first + size) % draws for first in range(0, draws, size)]
