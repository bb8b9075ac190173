"""A predictor as a function of some of its covariates: compiled once, and differentiable.

A staged model is its operations and its constants. Stage it at a few values of the inputs. If the
operations are the same, and each constant that changes is one of the inputs, then putting other
values in those places gives the model there, and its derivative in them is the model's.
"""

from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Parameters
from robas_ppl.core.predictive import Predictive
from robas_ppl.models.tracing.staging import PyTree, Staged, is_traced, map_rows, stage
from robas_ppl.predictive.base import Predictor, Runs


class OfInputs:
    """`places` has, for each constant that holds inputs, where they stand and which they are."""

    def __init__(self, example: Predictor, fn: Staged, places: dict[int, tuple[Array, Array]]):
        self.example, self.fn, self.places = example, fn, places
        self._slopes: Staged | None = None

    @classmethod
    def found(cls, xs: Array, predictors: Sequence[Predictor]) -> "OfInputs | None":
        """From the predictors at each row of `xs`. None if the model does more than read them."""
        staged = [each.staged for each in predictors]
        fns = [fn for fn in staged if fn is not None and is_traced(fn)]
        if len(fns) < len(staged) or any(fn.func != fns[0].func for fn in fns):
            return None
        places = {}
        for number, constants in enumerate(zip(*(fn.args[0] for fn in fns), strict=True)):
            values = np.array([np.ravel(each) for each in constants])
            changes = np.flatnonzero(((values != values[0]) & (values == values)).any(axis=0))
            if len(changes):
                is_input = (values[:, changes, None] == xs[:, None].astype(values.dtype)).all(
                    axis=0
                )
                if not is_input.any(axis=1).all():
                    return None
                places[number] = changes, is_input.argmax(axis=1)
        return cls(predictors[0], fns[0], places)

    def at(self, x: Array) -> Predictor:
        return _AtInputs(self, x)

    def staged_at(self, x: Array | jax.Array, xp: ModuleType = np) -> Staged:
        constants = list(self.fn.args[0])
        for number, (positions, which) in self.places.items():
            old = self._held[number]
            picks = np.arange(old.size)
            picks[positions] = old.size + which
            constants[number] = xp.concatenate([old.ravel(), x.astype(old.dtype)])[picks].reshape(
                old.shape
            )
        return Staged(self.fn.func, constants)

    @cached_property
    def _held(self) -> dict[int, Array]:
        return {number: np.asarray(self.fn.args[0][number]) for number in self.places}

    def gradient(self, x: Array, runs: Runs, weights: Array) -> Array:
        """Of the sum of the outcomes of these runs, times `weights` of their shape."""
        weight = np.zeros((runs.calls, *runs.shape))
        weight.flat[runs.places.ravel()] = weights.ravel()
        rows = np.broadcast_to(x, (runs.calls, len(x))), weight, *runs.arguments
        if self._slopes is None:
            self._slopes = stage(jax.grad(self._weighted), *jax.tree.map(lambda v: v[0], rows))
        return map_rows(self._slopes, runs.chunk, *rows).sum(axis=0)

    def _weighted(self, x: jax.Array, weights: jax.Array, *arguments: PyTree) -> jax.Array:
        made = jax.tree.leaves(self.staged_at(x, jnp)(*arguments))[0]
        return (weights * made).sum()


class _AtInputs(Predictor):
    def __init__(self, function: OfInputs, x: Array) -> None:
        self.function, self.x, example = function, x, function.example
        self.cases, self.columns, self.discrete = example.cases, example.columns, example.discrete
        self.most_draws, self.per_run = example.most_draws, example.per_run

    def simulate(
        self, parameters: Parameters, replicates: int, rng: np.random.Generator, **noise: Any
    ) -> Predictive:
        runs = self.function.example.runs(parameters, replicates, rng, **noise)
        return Predictive(runs.outcomes(self.function.staged_at(self.x)))
