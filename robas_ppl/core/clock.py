"""The time limit and the progress bar of the decision that this thread is making.

A loop that could return what it has asks `cuts_short()` before it goes on. Outside `running`
there is no limit and no bar. Work that has nothing to return until its end can be `dispensable`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic

from tqdm import tqdm

from robas_ppl.core import checks
from robas_ppl.core.notes import Kind, Note

# Most decisions are made within this many seconds, and show no bar.
_BAR_DELAY = 3.0

OUT_OF_TIME = Note(
    Kind.TIME_LIMIT,
    "time_limit cut the work short. The decision is feasible, and its gap (NaN where none is "
    "proved) holds at the radius reported, but a radius that was being chosen may not be the "
    "rule's own. Raise time_limit to finish.",
)


@dataclass
class _Clock:
    deadline: float
    bar: tqdm
    interruptions: int = 0
    dispensable: bool = False


class _AbandonedError(Exception):
    """Unwinds a `dispensable` block. It is no `RobasError`, which a solver might catch."""


_current: ContextVar[_Clock | None] = ContextVar("clock", default=None)


@contextmanager
def running(time_limit: float | None, progress: bool) -> Iterator[None]:
    """Time one decision. Its steps are not known in advance, so the bar only counts them."""
    checks.flag("progress", progress)
    if time_limit is not None:
        checks.number("time_limit", time_limit)
    deadline = math.inf if time_limit is None else monotonic() + time_limit
    with tqdm(
        desc="Deciding", unit="step", leave=False, delay=_BAR_DELAY, disable=not progress
    ) as bar:
        token = _current.set(_Clock(deadline, bar))
        try:
            yield
        finally:
            _current.reset(token)


@contextmanager
def part(share: float, *, counted: bool = True) -> Iterator[None]:
    """Give a block this share of the time that is left, because more work must follow it.

    What it leaves undone is not `counted` if no result depends on that.
    """
    if (clock := _current.get()) is None:
        yield
        return
    deadline, before = clock.deadline, clock.interruptions
    if deadline < math.inf:
        clock.deadline -= (1 - share) * remaining()
    try:
        yield
    finally:
        clock.deadline = deadline
        if not counted:
            clock.interruptions = before


@contextmanager
def dispensable() -> Iterator[None]:
    """Leave the block at its first `tick` after time is up. The code below it then runs."""
    if (clock := _current.get()) is None:
        yield
        return
    outer, clock.dispensable = clock.dispensable, True
    try:
        yield
    except _AbandonedError:
        interrupt()
    finally:
        clock.dispensable = outer


def now() -> float:
    """Seconds on the clock that the deadline is on."""
    return monotonic()


def remaining() -> float:
    """The seconds left, which are never negative, and infinite without a limit."""
    clock = _current.get()
    return math.inf if clock is None else max(clock.deadline - monotonic(), 0.0)


def expired() -> bool:
    return remaining() == 0


def tick() -> None:
    """Count a step that is about to begin."""
    if (clock := _current.get()) is not None:
        if clock.dispensable and expired():
            raise _AbandonedError
        clock.bar.update()


def interrupt() -> None:
    """Record that some work was left undone for lack of time."""
    if (clock := _current.get()) is not None:
        clock.interruptions += 1


def interruptions() -> int:
    """How often work was left undone. A caller compares this before and after its own."""
    clock = _current.get()
    return 0 if clock is None else clock.interruptions


def cuts_short() -> bool:
    """Count a step, and say whether to stop. Ask only where there is more work to do."""
    tick()
    if not expired():
        return False
    interrupt()
    return True


def noted(notes: tuple[Note, ...]) -> tuple[Note, ...]:
    """`notes`, with the warning if any work was left undone, even on a side figure."""
    return (*notes, OUT_OF_TIME) if interruptions() and OUT_OF_TIME not in notes else notes
