"""The budget, the executor and the progress bar of a simulator that runs outside JAX.

One *simulation* is one dataset from the user's function, whether or not a call makes several.
Outside `counting` there is no budget, no executor and no bar.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

# Seconds before the bar shows.
_BAR_DELAY = 3.0


@dataclass
class _Account:
    budget: float
    executor: Any
    progress: bool
    made: int = 0
    bar: "tqdm[Any] | None" = None


_current: ContextVar[_Account | None] = ContextVar("calls", default=None)


@contextmanager
def counting(budget: float, executor: Any, progress: bool) -> Iterator[None]:
    """Count the simulations of one fit or decision. Inside another such block, it adds nothing."""
    if _current.get() is not None:
        yield
        return
    token = _current.set(account := _Account(budget, executor, progress))
    try:
        yield
    finally:
        _current.reset(token)
        if account.bar is not None:
            account.bar.close()


def record(simulations: int) -> None:
    if (account := _current.get()) is None:
        return
    account.made += simulations
    if account.progress:
        if account.bar is None:
            total = None if math.isinf(account.budget) else account.budget
            account.bar = tqdm(None, "Simulating", total, False, delay=_BAR_DELAY)
        account.bar.update(simulations)


def made() -> int:
    account = _current.get()
    return 0 if account is None else account.made


def share(part: float, most: int) -> int:
    """This part of the budget, but no more than `most`."""
    account = _current.get()
    return most if account is None else int(min(most, part * account.budget))


def executor() -> Any:
    account = _current.get()
    return None if account is None else account.executor
