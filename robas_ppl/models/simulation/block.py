"""A graph's functions over flat parameter vectors, staged for compiled code."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.models.graph import Graph, Values
from robas_ppl.models.tracing.host import Host
from robas_ppl.models.tracing.staging import Staged, map_rows, stage

KEY = np.zeros(2, np.uint32)
# Calls are batched up to this many values or this many calls, which then stay in the cache.
_CHUNK_VALUES, _CHUNK_CALLS = 2**14, 128
_Vector = TypeVar("_Vector", Array, jax.Array)


@dataclass(frozen=True)
class Layout:
    """Named arrays laid end to end in a vector."""

    shapes: Mapping[str, tuple[int, ...]]

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in self.shapes.values())]).tolist()
        return {name: slice(*ends[i : i + 2]) for i, name in enumerate(self.shapes)}

    @property
    def size(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.shapes.values())

    def split(self, flat: _Vector) -> dict[str, _Vector]:
        return {
            name: flat[..., at].reshape(flat.shape[:-1] + self.shapes[name])
            for name, at in self.slices.items()
        }

    def join(self, named: Values, xp: ModuleType = np) -> Any:
        return xp.concatenate([xp.zeros(0), *(xp.ravel(named[name]) for name in self.shapes)])

    def labels(self, chosen: Array) -> list[str]:
        """Name the chosen entries, or a whole array where all of it is chosen."""
        names = []
        for name, part in self.split(chosen).items():
            entries = [f"{name}{at.tolist()}" for at in np.argwhere(part)]
            names += [name] if part.all() else entries
        return names


def _flat_outcomes(draw: Staged, values: jax.Array, key: jax.Array) -> jax.Array:
    """XLA vectorises along the last axis, and there is often only one column."""
    return draw(values, key)[0].ravel()


class Block:
    """The model on a fixed set of rows.

    `draw(values, key)` gives outcomes `(rows, D)`, and `density(values, y)` one number per row.
    """

    def __init__(self, graph: Graph, layout: Layout, latents: list[str]) -> None:
        self.graph, self.layout, self.latents = graph, layout, latents
        self.rows = len(graph.observed)
        self.shape = (self.rows, graph.observed[0].size)
        self.estimators = graph.estimators(latents)
        self.example = np.ones(layout.size)
        self.chunk = int(
            np.clip(_CHUNK_VALUES // (np.prod(self.shape) + layout.size), 1, _CHUNK_CALLS)
        )
        self._scored: dict[bool | None, Staged] = {}

    def scored(self, score: bool | None) -> Staged:
        """`(values, key) -> (outcomes, log probability)`; see `Graph.draw`."""

        def draw(values: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            y, log_probability, _ = self.graph.draw(self.layout.split(values), key, score)
            if jnp.size(y) != self.graph.observed.size:
                raise ModelError(
                    f"The model draws {self.graph.outcome!r} with shape {jnp.shape(y)}, but its "
                    f"data have shape {self.graph.observed.shape}. Make them match."
                )
            return jnp.asarray(y, float).reshape(self.shape), log_probability

        if score not in self._scored:
            self._scored[score] = stage(draw, self.example, KEY)
        return self._scored[score]

    def simulate(
        self, values: Array, keys: Array, slots: Array | slice = slice(None), *, alone: bool = False
    ) -> Array:
        """One simulation per pair of parameters and key, at the chosen rows. See `Host.many`."""
        if self.graph.on_host:
            made = self._host.many(np.c_[np.zeros(len(values)), values], keys, alone=alone)
            return made.reshape(-1, *self.shape)[:, slots]

        def keep(flat: Array) -> Array:
            return flat.reshape(-1, *self.shape)[:, slots]

        draw = Staged(_flat_outcomes, self.scored(None))
        return map_rows(draw, self.chunk, values, keys, keep=keep)

    @property
    def _host(self) -> Host:
        return self.graph.host(list(self.layout.shapes))

    @property
    def is_slow(self) -> bool:
        """Whether each simulation takes a call of a Python function."""
        return self.graph.on_host and self._host.batched is None

    @cached_property
    def density(self) -> Staged | None:
        """`(values, y, latents) -> log density`, or None if the model has none."""

        def density(values: jax.Array, y: jax.Array, latents: dict[str, jax.Array]) -> jax.Array:
            known = self.layout.split(values) | latents
            return self.graph.log_density(known, self.latents, y.reshape(self.graph.observed.shape))

        latents = {name: np.ones(self.graph.sites[name].shape) for name in self.latents}
        try:
            return stage(density, self.example, np.ones(self.shape), latents)
        except NotImplementedError:
            return None

    def log_density(
        self, values: Array, y: Array, latents: Mapping[str, Array] | None = None
    ) -> Array:
        """The log density of `y[i]`, `(rows, D)`, under `values[i]`."""
        assert self.density is not None
        return map_rows(self.density, self.chunk, values, y, dict(latents or {}))
