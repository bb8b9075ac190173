"""What a solver returns."""

from dataclasses import dataclass, field, replace

import numpy as np

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.notes import Note


@dataclass(frozen=True)
class WorstCase:
    """The worst distribution in the set for one decision.

    Attributes
    ----------
    value
        The worst-case cost. Unless the program is approximate, an upper bound on it.
    attained
        What `points` and `weights` reach: their expected cost less `penalty`.
    multiplier
        The derivative of `value` in the radius.
    details
        Figures for the result's `diagnostics` group. No solver reads them.
    critical_radius
        The radius from which this decision's worst case no longer grows.
    """

    points: Array
    weights: Array
    value: float
    attained: float
    multiplier: float = 0.0
    penalty: float = 0.0
    details: dict[str, float] = field(default_factory=dict)
    critical_radius: float = np.inf


@dataclass(frozen=True)
class Solution:
    """A decision, its worst case, and a lower bound on the worst case of every decision.

    Attributes
    ----------
    bound
        Minus infinity where none is known, as after a local search.
    approximate
        Whether the worst case rests on sampling or on a search, so that the true one may differ.
    """

    x: Array
    worst: WorstCase
    bound: float
    converged: bool = True
    notes: tuple[Note, ...] = ()
    approximate: bool = False

    def timed_since(self, interruptions: int) -> "Solution":
        """Marked as unfinished, if the clock has counted more interruptions than these."""
        if clock.interruptions() == interruptions:
            return self
        return replace(self, converged=False, notes=(clock.OUT_OF_TIME, *self.notes))

    @property
    def gap(self) -> float:
        return max(self.worst.value - self.bound, 0.0)

    @property
    def proved_gap(self) -> float:
        """The gap where both of its ends are bounds, and NaN otherwise."""
        return np.nan if self.approximate or np.isinf(self.gap) else self.gap
