"""What the pipeline asks of a cost under limits."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.ceiling import Ceiling, Cut
from robas_ppl.ambiguity.limits.service import Service
from robas_ppl.core.data import Array
from robas_ppl.core.limit_status import LimitStatus
from robas_ppl.solvers.solution import Solution

Cuts = dict[Ceiling, list[Cut]]


@dataclass(frozen=True)
class LimitedSolution:
    """A solution; for a convex cost, with each service's floors and each ceiling's cuts."""

    solution: Solution
    floors: Mapping[Service, Array] = field(default_factory=dict)
    cuts: Cuts = field(default_factory=dict)


class UnderLimits(ABC):
    """Each limit holds for every distribution in the set `ambiguity`."""

    ambiguity: Ambiguity

    @abstractmethod
    def radii(self, x: Array, level: float, rows: float | None) -> list[float]:
        """The radius that each limit needs; see `radius.py`. `x` is a decision of a typical size.

        `rows` counts the data rows that are comparable with the outcome, if any are.
        """

    @abstractmethod
    def solve(self, radius: float) -> LimitedSolution:
        """The best decision that meets every limit, or an error that says which one cannot be."""

    @abstractmethod
    def statuses(self, x: Array, radius: float) -> list[LimitStatus]:
        """How any decision stands against each limit. There are no shadow prices."""

    def priced(self, met: LimitedSolution, radius: float) -> list[LimitStatus]:
        """The statuses of the best decision, with what is known of the limits' prices."""
        return self.statuses(met.solution.x, radius)
