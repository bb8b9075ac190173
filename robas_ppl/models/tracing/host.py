"""Run a NumPy simulator: from JAX, so that black boxes share every model's code, or in batches."""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TypeAlias

import jax
import numpy as np
import pandas as pd

from robas_ppl.core import calls, executors
from robas_ppl.core.data import Array

_HOSTS: "weakref.WeakValueDictionary[int, Host]" = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()
# One call makes about this many values. NumPy is then at full speed, and a simulator that holds a
# thousand numbers for each value needs 32 MB.
_VALUES_IN_A_CALL = 4096
# Fewer simulations than this are not worth the check of a batch.
_FEWEST_BATCHED = 32
# Simulations that are made one by one go to an executor, and to the bar, this many at a time.
_IN_A_TASK = 50

# `(values, key) -> dataset`, and `(rows of values, generator) -> datasets`.
Single: TypeAlias = Callable[[Array, Array], Array]
Batched: TypeAlias = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True)
class _Runner:
    """All that a worker needs. Parameters that make the simulator raise give NaN."""

    shape: tuple[int, ...]
    single: Single
    batched: Batched | None = None

    def __call__(self, values: Array, keys: Array) -> tuple[Array, Exception | None]:
        made, failure = np.full((len(values), *self.shape), np.nan), None
        with np.errstate(all="ignore"):
            if self.batched is not None:
                try:
                    made[:] = self.batched(values, np.random.default_rng(keys[0].tolist()))
                    return made, None
                except Exception as error:  # one bad value should not lose the others
                    failure = error
            for at in range(len(values)):
                try:
                    made[at] = self.single(values[at], keys[at])
                except Exception as error:
                    failure = error
        return made, failure


def _run_each(
    runner: _Runner, tasks: Sequence[tuple[Array, Array]]
) -> Iterator[tuple[Array, Exception | None]]:
    return itertools.starmap(runner, tasks)


class Host:
    """Wraps `simulate(values, key)`. `batched` gives its form for many values, if it has one.

    The compiled code refers to it by a number that is passed as data, so a refit reuses that
    code. Floats cross as pairs of 32-bit words: the callback's thread would narrow them.
    """

    def __init__(
        self,
        simulate: Single,
        shape: tuple[int, ...],
        batched: Callable[[], Batched | None] = lambda: None,
    ) -> None:
        self.runner, self.number, self._batched = _Runner(shape, simulate), next(_NUMBERS), batched
        self.error: Exception | None = None
        _HOSTS[self.number] = self

    def __call__(self, values: jax.Array, key: jax.Array) -> jax.Array:
        words = jax.pure_callback(
            _callback(self.runner.shape),
            jax.ShapeDtypeStruct((*self.runner.shape, 2), np.uint32),
            np.array([self.number], np.uint32),
            jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), np.uint32),
            key,
            vmap_method="broadcast_all",
        )
        return jax.lax.bitcast_convert_type(words, np.float64)

    @cached_property
    def batched(self) -> Batched | None:
        return self._batched()

    def many(self, values: Array, keys: Array, *, alone: bool = False) -> Array:
        """A dataset for each row of `values`. With `alone`, each has a call of its own.

        A batch draws from one generator, so its noise depends on the places in it. Where keys
        repeat, so that draws share their noise, each repetition is therefore batched apart.
        """
        runner, size, parts = self.runner, _IN_A_TASK, [np.arange(len(keys))]
        if not alone and len(keys) >= _FEWEST_BATCHED and self.batched is not None:
            runner = replace(runner, batched=self.batched)
            size = max(_VALUES_IN_A_CALL // int(np.prod(runner.shape)), 1)
            repetition = pd.DataFrame(keys).groupby([0, 1]).cumcount()
            parts = list(repetition.groupby(repetition).indices.values())
        chunks = [part[at : at + size] for part in parts for at in range(0, len(part), size)]
        tasks, made = [(values[c], keys[c]) for c in chunks], np.empty((len(keys), *runner.shape))
        executor = calls.executor() if len(tasks) > 1 else None
        done = executors.each(partial(_run_each, runner), tasks, executor)
        for chunk, result in zip(chunks, done, strict=True):
            if isinstance(result, Exception):
                raise result
            made[chunk], self.error = result[0], result[1] or self.error
            calls.record(len(chunk))
        return made


@cache
def _callback(shape: tuple[int, ...]) -> Callable[..., Array]:
    return partial(_call, shape)


def _call(shape: tuple[int, ...], numbers: Array, words: Array, keys: Array) -> Array:
    host, keys = _HOSTS[int(np.asarray(numbers).flat[0])], np.asarray(keys)
    values = np.array(words, order="C").view(np.float64)[..., 0]
    made, failure = host.runner(values.reshape(-1, values.shape[-1]), keys.reshape(-1, 2))
    host.error = failure or host.error
    return made.reshape(*keys.shape[:-1], *shape, 1).view(np.uint32)
