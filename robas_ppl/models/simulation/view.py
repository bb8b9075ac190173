"""Simulations and densities by case, from the rows of a block."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.models.simulation.block import Block
from robas_ppl.models.tracing.staging import random_keys


@dataclass(frozen=True)
class View:
    """Cases to simulate: case `i` occupies the rows `slots[i]` of the block."""

    block: Block
    slots: Array

    def simulate(
        self, values: Array, count: int, rng: np.random.Generator, *, common: bool = False
    ) -> Array:
        """Outcomes `(cases, draws, count, D)`. With `common`, all draws share their noise."""
        made = self.block.simulate(*self.calls(values, count, rng, common), self.slots[:, :count])
        return self.by_case(made, len(values), count)

    def calls(
        self, values: Array, count: int, rng: np.random.Generator, common: bool
    ) -> tuple[Array, Array]:
        """The parameters and the key of each run of the block."""
        calls = ceil_div(count, self.slots.shape[1])
        keys = random_keys(rng, 1 if common else len(values), calls)
        keys = np.broadcast_to(keys, (len(values), calls, 2)).reshape(-1, 2)
        return np.repeat(values, calls, axis=0), keys

    def by_case(self, made: Array, draws: int, count: int) -> Array:
        """From what the runs made in the first `count` of each case's slots."""
        return made.swapaxes(0, 1).reshape(len(self.slots), draws, -1, made.shape[-1])[:, :, :count]

    def log_density(self, values: Array, points: Array) -> Array:
        """The log density of `points`, `(cases, N, D)`, under each draw: `(draws, cases, N)`."""
        (cases, copies), count = self.slots.shape, points.shape[1]
        calls = ceil_div(count, copies)
        y = np.tile(self.block.graph.observed.reshape(self.block.shape) * 1.0, (calls, 1, 1))
        padded = points[:, np.arange(calls * copies) % count].reshape(cases, calls, copies, -1)
        y[:, self.slots] = padded.swapaxes(0, 1)
        parts, step = [], max(1, 2**21 // (y.size + calls * values.shape[1]))
        for start in range(0, len(values), step):
            some = values[start : start + step]
            made = self.block.log_density(
                np.repeat(some, calls, axis=0), np.tile(y, (len(some), 1, 1))
            )
            made = made[:, self.slots].reshape(len(some), calls, cases, copies).swapaxes(1, 2)
            parts.append(made.reshape(len(some), cases, -1)[..., :count])
        return np.concatenate(parts)
