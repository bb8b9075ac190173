"""The search for the smallest radius at which a worst case reaches its target.

Both lie above the nominal cost, and the search compares the two margins:

    shortfall = log((target - nominal) / (worst - nominal))

The worst case's margin is close to a power of the radius: the first for MMD, the square root for
KL. So the shortfall is nearly a straight line in the log of the radius, and Newton or secant steps
on that scale find its root in a few solves. A bracket catches the steps that go astray.

Radii are counted as *offsets* from the program's `floor`.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from robas_ppl.core import clock
from robas_ppl.core.errors import UnboundedError
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution

# The search ends when the margin is within this factor above the one needed, or the bracket is this
# narrow. The target is itself an estimate, so more digits would mean nothing.
_WINDOW = 1.02
# Bisection alone narrows any program's range to the window in about ten.
_MOST_TRIALS = 30
# A worst case this little below the target, relatively, is equal to it but for rounding.
_ROUNDING = 1e-9
# The set has stopped growing if doubling the offset would add less than this share of the margin.
_SATURATED = 1e-6
# Where there is no shortfall to steer by, the offset is multiplied by one of these.
_BLIND_GROWTH, _BLIND_SHRINKAGE = 4.0, 0.125
# A secant is used between offsets this near, in logs. Further apart, the tangent is more accurate.
_SECANT_SPAN = 1.0
# Limits on the estimated power, and on a step in logs (a factor of 33), for when a kink or a
# solver's noise spoils the estimate.
_LEAST_POWER, _MOST_POWER, _LONGEST_STEP = 0.1, 4.0, 3.5
# More programs than this in one round would gain no speed, and take more memory.
MOST_TOGETHER = 64

_Found = TypeVar("_Found")
# It yields each offset before it solves there, and returns what it found.
Search: TypeAlias = Generator[float, None, _Found]


@dataclass(frozen=True)
class Trial:
    """The solution at one offset, and its costs. `slope` is the derivative of `worst`."""

    offset: float
    solution: Solution
    nominal: float
    worst: float
    target: float
    slope: float

    @property
    def reaches(self) -> bool:
        return self.worst >= self.target - _ROUNDING * abs(self.target)

    @property
    def shortfall(self) -> float:
        """The log of the margin needed over the margin given; infinite if either is not there."""
        needed, given = self.target - self.nominal, self.worst - self.nominal
        if min(needed, given) > 0:
            return float(np.log(needed / given))
        return -np.inf if self.reaches else np.inf

    @property
    def saturated(self) -> bool:
        return self.slope * self.offset < _SATURATED * abs(self.target - self.nominal)


def in_step(searches: Sequence[Search[_Found]], programs: Sequence[Program]) -> list[_Found]:
    """Run the searches side by side, so that each round's solves are prepared together."""
    found: dict[int, _Found] = {}
    for first in range(0, len(searches), MOST_TOGETHER):
        running = list(range(len(searches))[first : first + MOST_TOGETHER])
        while running:
            radii = {}
            for case in running:
                try:
                    radii[case] = programs[case].floor + next(searches[case])
                except StopIteration as end:
                    found[case] = end.value
            running = list(radii)
            for kind in {type(programs[case]) for case in running}:
                alike = [case for case in running if type(programs[case]) is kind]
                kind.prepare([programs[case] for case in alike], [radii[case] for case in alike])
    return [found[case] for case in range(len(searches))]


def smallest_reaching(
    attempt: Callable[[float], Trial],
    program: Program,
    offset: float,
    too_dear: Callable[[Trial], bool],
) -> Search[Trial]:
    """The trial of least offset that reaches its target, from a first try at `offset`.

    If none does, the last one tried, which is the most cautious. The search also ends at a trial
    that falls short and is already `too_dear`, and when time is up.
    """
    previous = None
    if program.nominal_at_floor:
        # A problem that is unbounded here may be bounded in a larger set.
        with suppress(UnboundedError):
            previous = attempt(0.0)
    if previous is not None and previous.reaches:
        return previous

    # The root lies between `low` and `high`. Once `best` is set, it is the trial at `high`.
    low, high = program.smallest, program.largest
    best = None
    for _ in range(_MOST_TRIALS):
        offset = min(max(offset, low), high)
        yield offset
        try:
            trial = attempt(offset)
        except UnboundedError:
            if offset >= program.largest:
                raise
            low, offset = offset, _BLIND_GROWTH * offset
            continue

        if trial.reaches:
            best, high = trial, offset
            if trial.shortfall > -np.log(_WINDOW):
                return trial
        else:
            low = offset
            if too_dear(trial) or (best is None and (trial.saturated or low == high)):
                return trial

        offset = _extrapolated(trial, previous)
        previous = trial
        if best is not None:
            if high <= low * _WINDOW:
                return best
            if not low < offset < high:
                offset = _fallback(offset, low, high, trial.offset, program.smallest)
        if clock.cuts_short():
            break
    last = best or previous
    assert last is not None
    return last


def _extrapolated(trial: Trial, previous: Trial | None) -> float:
    """The offset at which the line through `trial` meets the middle of the window."""
    if not np.isfinite(trial.shortfall):
        return trial.offset * (_BLIND_SHRINKAGE if trial.reaches else _BLIND_GROWTH)
    # The tangent ignores that the target moves with the decision. A secant takes that in.
    power = trial.offset * trial.slope / (trial.worst - trial.nominal)
    if previous is not None and previous.offset > 0 and np.isfinite(previous.shortfall):
        span = np.log(trial.offset / previous.offset)
        if 0 < abs(span) < _SECANT_SPAN:
            power = (previous.shortfall - trial.shortfall) / span
    step = (trial.shortfall + np.log(_WINDOW) / 2) / np.clip(power, _LEAST_POWER, _MOST_POWER)
    return float(trial.offset * np.exp(np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)))


def _fallback(
    proposed: float, low: float, high: float, just_tried: float, smallest: float
) -> float:
    """In place of an offset outside the bracket, its middle in logs.

    A step below the program's smallest offset tries that one instead: it may be the answer.
    """
    if proposed <= low <= smallest and low != just_tried:
        return low
    return float(np.sqrt(low * high))
