"""Many fits side by side, so that one compiled call gives the gradients that they all need next.

A call takes longer than a small model's gradients do. So a fit is a generator, which yields the
points at which it needs them. A fit that runs alone goes through the same compiled code, and so
gets the same digits.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextvars import copy_context
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core import runtime
from robas_ppl.core.data import Array
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.staging import Staged

# Fits in one call: up to this many, or as many as hold this many values of data and gradients
# between them. A fit that runs alone pays a little for each place that it leaves empty.
_MOST_FITS, _MOST_VALUES = 16, 2**16

_Made = TypeVar("_Made")


class Function:
    """From a point to a number. Those of one `kind` differ only in their `data`, and one call
    takes so many of them `together`."""

    def __init__(self, staged: Staged, parameters: int) -> None:
        self.data, self.code = jax.tree.flatten(staged)
        self.kind = self.code, tuple((part.shape, part.dtype) for part in self.data)
        values = sum(part.size for part in self.data) + parameters**2
        self.together = int(np.clip(_MOST_VALUES // values, 1, _MOST_FITS))


class Asked(NamedTuple):
    """`points` are `(point, parameter)`, with at most one more point than there are parameters."""

    function: Function
    points: Array


# It is sent a row for each point that it asked for: the value there, and then the gradient.
Steps: TypeAlias = Generator[Asked, Array, _Made]


def alone(steps: Steps[_Made]) -> _Made:
    return next(together([steps]))


def together(fits: Iterable[Steps[_Made]]) -> Iterator[_Made]:
    """What each returns, in order. Only as many are under way as one call takes."""
    batch: list[_Running[_Made]] = []
    try:
        for steps in fits:
            batch.append(_Running(steps))
            room = [each.asked.function.together for each in batch if each.asked is not None]
            if len(batch) >= min(room, default=1):
                yield from _finished(batch)
                batch = []
        yield from _finished(batch)
    finally:  # after Ctrl-C
        for each in batch:
            each.close()


class _Running(Generic[_Made]):
    """A fit has context variables of its own, such as its budget. It is `asked` until `made`."""

    asked: Asked | None
    made: _Made

    def __init__(self, steps: Steps[_Made]) -> None:
        self._steps, self._context = steps, copy_context()
        self.go_on(None)

    def go_on(self, answer: Array | Exception | None) -> None:
        resume = self._steps.throw if isinstance(answer, Exception) else self._steps.send
        try:
            with runtime.modelling():
                self.asked = self._context.run(resume, answer)  # type: ignore[arg-type]
        except StopIteration as end:
            self.asked, self.made = None, end.value

    def close(self) -> None:
        self._context.run(self._steps.close)


def _finished(batch: Sequence[_Running[_Made]]) -> list[_Made]:
    with runtime.numerics():
        while alike := _by_kind(batch):
            for group in alike:
                for each, answer in zip(group, _answers_or_errors(group), strict=True):
                    each.go_on(answer)
    return [each.made for each in batch]


def _by_kind(batch: Sequence[_Running[_Made]]) -> list[list[_Running[_Made]]]:
    alike = defaultdict(list)
    for each in batch:
        if each.asked is not None:
            alike[each.asked.function.kind].append(each)
    return list(alike.values())


def _answers_or_errors(group: Sequence[_Running[_Made]]) -> Sequence[Array | Exception]:
    try:
        return _answers([each.asked for each in group if each.asked is not None])
    except Exception as error:  # as when JAX cannot differentiate the model
        return [error] * len(group)


def _answers(asked: Sequence[Asked]) -> list[Array]:
    first, parameters = asked[0].function, asked[0].points.shape[1]
    points = np.zeros((first.together, parameters + 1, parameters))
    counts = np.zeros(first.together, int)
    for place, each in enumerate(asked):
        counts[place] = len(each.points)
        points[place, : counts[place]] = each.points
    data = [each.function.data for each in asked] + [first.data] * (len(counts) - len(asked))
    made = np.asarray(_with_gradients(first.code, data, points, counts))
    return [made[place, :count] for place, count in enumerate(counts[: len(asked)])]


@compiled(0)
def _with_gradients(
    code: Any, data: list[list[jax.Array]], points: jax.Array, counts: jax.Array
) -> jax.Array:
    """Each function has its data and its count of points. The padding beyond is skipped."""

    def of_one(own: tuple[Staged, jax.Array, jax.Array]) -> jax.Array:
        function, points, count = own

        def fill(row: jax.Array, made: jax.Array) -> jax.Array:
            return made.at[row].set(jnp.append(*jax.value_and_grad(function)(points[row])))

        return jax.lax.fori_loop(0, count, fill, jnp.zeros((len(points), len(points))))

    stacked = [jnp.stack(parts) for parts in zip(*data, strict=True)]
    return jax.lax.map(of_one, (jax.tree.unflatten(code, stacked), points, counts))
