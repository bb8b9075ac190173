"""A model as a simulator: flat parameters in, outcomes out, at its own rows or at new ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from robas_ppl.data import Array
from robas_ppl.errors import DataError, ModelError
from robas_ppl.models import arguments, base, gradients
from robas_ppl.models.base import Graph
from robas_ppl.models.block import Block, Layout
from robas_ppl.models.model import Model
from robas_ppl.models.staging import Staged, map_rows, random_keys, stage
from robas_ppl.models.structure import Probe

_SMALL, _SMALL_ON_HOST = 32, 128


@dataclass(frozen=True)
class View:
    """Cases to simulate: case `i` occupies the rows `slots[i]` of the block."""

    block: Block
    slots: Array

    def simulate(
        self, values: Array, count: int, rng: np.random.Generator, *, common: bool = False
    ) -> Array:
        """Outcomes `(cases, draws, count, D)`. With `common`, all draws share their noise."""
        calls = -(-count // self.slots.shape[1])
        keys = random_keys(rng, 1 if common else len(values), calls)
        keys = np.broadcast_to(keys, (len(values), calls, 2)).reshape(-1, 2)
        made = self.block.simulate(np.repeat(values, calls, axis=0), keys, self.slots[:, :count])
        made = made.swapaxes(0, 1).reshape(len(self.slots), len(values), -1, made.shape[-1])
        return made[:, :, :count]

    def log_density(self, values: Array, points: Array) -> Array:
        """The log density of `points`, `(cases, N, D)`, under each draw: `(draws, cases, N)`."""
        (cases, copies), count = self.slots.shape, points.shape[1]
        calls = -(-count // copies)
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


class Simulator:
    """Refuses a model that it cannot simulate correctly.

    Attributes
    ----------
    layout, free
        The parameters as the model sees them, and the continuous ones in unconstrained space.
    start, bounded
        The priors' centre in that space, and which entries pass through a transform.
    """

    def __init__(self, model: Model) -> None:
        self.model, graph = model, model.graph
        if graph.obstacles:
            raise ModelError(" ".join(graph.obstacles))
        if len(model) < 2:
            raise DataError(f"{graph.outcome} has one row. A model needs at least two.")
        self.conditional = bool(model.covariates)
        self.sites = {name: s for name, s in graph.sites.items() if name not in model.latents}
        starts = {name: s.start for name, s in self.sites.items() if s.start is not None}
        self.layout = Layout({name: site.shape for name, site in self.sites.items()})
        self.free = Layout({name: start.shape for name, start in starts.items()})
        self.start = self.free.join(starts)
        flags = {name: np.full(v.shape, self.sites[name].bounded) for name, v in starts.items()}
        self.bounded = self.free.join(flags).astype(bool)
        self.constrain: Staged = stage(self._constrain, self.start)
        self.full = self._block(graph)
        self.generic = self._generic_points()
        self.probe = Probe(self.full, self.values(self.generic))
        self._signature = self.probe.signature(self.full)
        self._check_rows()

    def _constrain(self, theta: Any) -> Any:
        named = self.model.graph.constrain(self.free.split(theta))
        zeros = {name: np.zeros(shape) for name, shape in self.layout.shapes.items()}
        return self.layout.join(zeros | named, jnp)

    def values(self, thetas: Array) -> Array:
        """Flat constrained values for each unconstrained vector."""
        return map_rows(self.constrain, 8 if self.layout.size > 1000 else 64, thetas)

    def _generic_points(self) -> Array:
        """Points at which no coefficient is zero, so that every dependence shows."""
        noise = np.random.default_rng(0).uniform(0.3, 0.7, (8, self.free.size))
        noise *= np.array([1, -1, 1, 0.1, -0.1, 1e-3, 1e-3, 1e-6])[:, None]
        return np.vstack([self.start + noise, noise[:1]])

    def _block(self, graph: Graph) -> Block:
        return Block(graph, self.layout, self.model.latents)

    def _alike(self, graph: Graph | None, slots: Any, rows: Any) -> Block | None:
        """The graph's block, if its `slots` are distributed as these training `rows` are."""
        if graph is None:
            return None
        try:
            block = self._block(graph)
            return (
                block if self.probe.signature(block)[slots].matches(self._signature[rows]) else None
            )
        except (TypeError, ValueError, IndexError):
            return None

    def _check_rows(self) -> None:
        model, outcome = self.model, self.model.graph.outcome
        self.probe.require_independent()
        if not self.conditional and self._signature.matches(self._signature[:1]):
            return
        every, order = np.arange(len(model)), np.random.default_rng(0).permutation(len(model))
        order = np.roll(every, 1) if len(model) < 5 else order
        others = [name for name in model.row_arguments if name not in model.covariates]
        for name in others:
            shuffled = model.at_rows(every, **{name: arguments.take(model.arguments[name], order)})
            if self._alike(shuffled, every, every) is None:
                raise ModelError(
                    f"The distribution of {outcome!r} depends on its own observed values. "
                    f"{base.LAGS}"
                    if name in model.sources and (len(model.sources) == 1 or name == outcome)
                    else f"The rows of {outcome!r} depend on {name}. "
                    f"Add {name!r} to covariates=[...]."
                )
        if not self.conditional:
            raise ModelError(
                f"The rows of {outcome!r} differ in distribution, but there are no covariates. "
                "Name the arguments or pm.Data that make them differ in covariates=[...]. "
                f"{base.LAGS}"
            )

    @cached_property
    def view(self) -> View:
        """With covariates, each training row as a case; without, one case on a few rows."""
        if self.conditional:
            return View(self.full, np.arange(self.full.rows)[:, None])
        rows, block = _SMALL_ON_HOST if self.full.graph.on_host else _SMALL, None
        if not rows / 2 < self.full.rows <= rows:
            block = self._alike(
                self.model.at_rows(np.arange(rows) % self.full.rows), slice(None), [0]
            )
            if block is None and not self.model.latents:
                block = self._alike(self.model.graph.resized(rows), slice(None), [0])
        block = block or self.full
        return View(block, np.arange(block.rows)[None])

    @cached_property
    def _row_wise(self) -> bool:
        """Whether a row's distribution ignores the other rows; not if the model centres X, say."""
        n = self.full.rows
        trials = np.random.default_rng(0).integers(n, size=n), np.full(n, n - 1)
        return all(self._alike(self.model.at_rows(r), slice(None), r) for r in trials)

    def views(self, given: Mapping[str, Any], cases: int) -> list[View]:
        """Views that together hold these new rows, in order."""
        n = self.full.rows
        if not self._row_wise:
            return [self._appended(given, cases)]
        views = []
        for start in range(0, cases, n):
            # Tiled to the training length, any number of new rows shares one compiled function.
            size = min(n, cases - start)
            tiled = {k: arguments.take(v, start + np.arange(n) % size) for k, v in given.items()}
            block = self._new_block(self.model.at_rows(np.arange(n), **tiled))
            views.append(View(block, np.arange(n // size * size).reshape(-1, size).T))
        return views

    def _appended(self, given: Mapping[str, Any], cases: int) -> View:
        """New rows after the training rows, for a model that numbers groups as it meets them."""
        n, held = self.full.rows, self.model.arguments
        joined = {name: arguments.append(held[name], value) for name, value in given.items()}
        graph = self.model.at_rows(np.arange(n + cases) % n, **joined)
        if (
            graph is None
            or self._alike(self._new_block(graph).graph, slice(n), slice(None)) is None
        ):
            raise ModelError(
                "The model cannot be used at new rows: a row's distribution depends on the other "
                "rows, as when the covariates are centred or scaled inside the model, or on an "
                "array that is not among the covariates. Prepare the covariates outside the model, "
                "and name all of them in covariates=[...]."
            )
        return View(self._new_block(graph), n + np.arange(cases)[:, None])

    def _new_block(self, graph: Graph | None) -> Block:
        unknown = DataError(
            "given holds a group, or another value, that the fitted model has no parameter for. "
            "Use only values that the model was built with."
        )
        if graph is None or any(
            np.prod(graph.sites[name].shape) > np.prod(site.shape)
            for name, site in self.sites.items()
        ):
            raise unknown
        block = self._block(graph)
        if block.density is not None:
            # JAX clamps an index that is out of range, which would silently pick another group.
            latents = {name: np.zeros(graph.sites[name].shape) for name in block.latents}
            arguments_ = self.probe.values[0], np.zeros(block.shape), latents
            if _index_error(block.density, *arguments_).get() is not None and (
                _index_error(self.full.density, *arguments_).get() is None
                if block.rows == self.full.rows
                else True
            ):
                raise unknown
        return block

    @cached_property
    def gradient(self) -> tuple[str, Staged]:
        """The gradient estimator, and the function that draws for it."""
        usable = (self.values(self.generic) == self.probe.values[0]).all(axis=1)
        return gradients.choose(self.view.block, self.constrain, self.generic[usable][0], self.free)

    def deterministics(self, values: Array) -> dict[str, Array]:
        """The model's named functions of the parameters, unless they are random or huge."""

        def evaluate(flat: Any) -> dict[str, Any]:
            made = self.model.graph.deterministics(self.layout.split(flat))
            return {
                name: value
                for name, value in made.items()
                if value.size * len(values) <= 4e6
                and not (self.model.latents and value.shape[:1] == (self.full.rows,))
            }

        staged = stage(evaluate, values[0])
        return map_rows(staged, 64, values) if jax.eval_shape(staged, values[0]) else {}


@jax.jit
def _index_error(density: Staged, *arguments_: Any) -> Any:
    return checkify.checkify(lambda *a: density(*a), errors=checkify.index_checks)(*arguments_)[0]
