"""Work on a process pool or a Dask cluster."""

import traceback
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import cloudpickle

from robas_ppl.core.errors import RobasError, SettingError

_Item = TypeVar("_Item")
_Made = TypeVar("_Made")

# A batch spreads a task's overhead over this many items. There are smaller ones if the items would
# otherwise make too few tasks to keep several workers busy.
_BATCH, _FEWEST_BATCHES = 25, 32


def require_usable(executor: Any) -> None:
    """Refuse anything but None, or an executor in which JAX can run."""
    if executor is not None and not hasattr(executor, "submit"):
        raise SettingError(
            f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise SettingError(
            "This process pool forks, and JAX deadlocks in a forked process. Create it with "
            'mp_context=multiprocessing.get_context("spawn").'
        )


def _run_pickled(payload: bytes, ticket: str) -> bytes:
    """The task's own error is returned, so that any error of the future is the executor's.

    Dask takes calls with equal arguments for one task, so without a `ticket` of its own a call
    could be cancelled along with an earlier one.
    """
    task = cloudpickle.loads(payload)
    try:
        return cloudpickle.dumps((task(), None))
    except Exception as error:
        error.add_note(f"In the worker:\n{traceback.format_exc()}")
        return cloudpickle.dumps((None, error))


def submit(executor: Any, task: Callable[[], Any]) -> Any:
    """A future for `result`. Cloudpickle carries lambdas and a notebook's models; pickle cannot."""
    try:
        payload = cloudpickle.dumps(task)
    except Exception as error:
        raise SettingError(
            f"The model, its cost or its data cannot be sent to a worker ({error}). Keep open "
            "files, connections and locks out of them, or pass executor=None."
        ) from error
    try:
        return executor.submit(_run_pickled, payload, uuid.uuid4().hex)
    except Exception as error:  # each kind of executor has its own, once it is closed or broken
        raise RobasError(
            f"The executor takes no more work ({error!r}). Pass a new one, or executor=None."
        ) from error


def result(future: Any) -> Any:
    """What the task returned."""
    try:
        payload = future.result()
    except Exception as error:
        raise RobasError(
            f"The executor lost this work ({error!r}). A worker may have run out of memory, or the "
            'script may lack its `if __name__ == "__main__":`. Pass a new executor, or '
            "executor=None."
        ) from error
    made, failure = cloudpickle.loads(payload)
    if failure is not None:
        raise failure
    return made


def each(
    work: Callable[[Collection[_Item]], Iterator[_Made]], items: Collection[_Item], executor: Any
) -> Iterator[_Made | Exception]:
    """What `work` makes of each item, in order; or the error of a worker that was lost with it."""
    if executor is None:
        return work(items)
    size = min(max(len(items) // _FEWEST_BATCHES, 1), _BATCH)
    return _in_batches(work, list(items), executor, size)


def _listed(
    work: Callable[[Sequence[_Item]], Iterator[_Made]], items: Sequence[_Item]
) -> list[_Made]:
    return list(work(items))


def _in_batches(
    work: Callable[[Sequence[_Item]], Iterator[_Made]],
    items: Sequence[_Item],
    executor: Any,
    size: int,
) -> Iterator[_Made | Exception]:
    """The items of a lost batch are tried again singly, so that one cannot sink the rest."""
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    futures, refusal = [], None
    try:
        for batch in batches:
            futures.append(submit(executor, partial(_listed, work, batch)))
    except RobasError as error:
        refusal = error
    try:
        for batch, future in zip(batches, futures, strict=False):
            try:
                made = result(future)
            except Exception as error:
                made = [error] if len(batch) == 1 else _in_batches(work, batch, executor, 1)
            yield from made
    finally:
        for future in futures:
            future.cancel()
    if refusal is not None:
        yield from (refusal for _ in items[len(futures) * size :])
