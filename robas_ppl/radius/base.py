"""What a radius rule is, and the evidence that it may consult."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from robas_ppl.core import checks
from robas_ppl.core.data import Array, Table
from robas_ppl.core.notes import Note
from robas_ppl.core.scenarios import Needs, Source
from robas_ppl.core.splits import Splitting
from robas_ppl.costs.base import Loss
from robas_ppl.radius.search import Search, in_step
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution


@dataclass(frozen=True)
class Choice:
    """A radius, the solution at it, and anything the user should be told."""

    radius: float
    solution: Solution
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Sample:
    """Data rows, each standing for `counts` of the original ones."""

    rows: Array
    counts: Array

    def objective(self, loss: Loss, x: Array) -> float:
        """The mean cost of `x` on these rows, or its risk measure."""
        return loss.objective(loss.realised(x, self.rows), self.counts / self.counts.sum())


class Evidence(ABC):
    """The data and the posterior, as far as a rule may see them.

    Attributes
    ----------
    programs
        One per decision to be made.
    prior_rows
        The weight of the Dirichlet-process prior, in rows.
    centre_is_refuted
        Whether the rows contradict the scenarios, so that those cannot judge a decision alone.
    """

    programs: Sequence[Program]
    prior_rows = 0.0

    @property
    def centre_is_refuted(self) -> bool:
        return False

    @abstractmethod
    def sample(self, case: int) -> Sample | None:
        """The rows that this case's decision is judged on, as they would be at that case.

        None if no rows are comparable with the outcome.
        """

    @abstractmethod
    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        """The cross-validated cost at each of these distances above the smallest radius."""


class Rule(ABC):
    """The base of all radius rules."""

    # Whether an MMD ball must use the kernel that the posterior was fitted with.
    _uses_posterior_kernel: ClassVar[bool] = False
    # Whether the rule solves a program at many radii, and calls `conclude` on the one it keeps.
    _searches: ClassVar[bool] = False
    # Whether the radius is matched to the data's noise, and so needs no outcomes unlike the data.
    _follows_the_data: ClassVar[bool] = False

    @property
    def _needs(self) -> Needs:
        """What the rule wants the scenarios to carry."""
        return Needs.NOTHING

    @property
    def _trusts_outliers(self) -> bool:
        """Whether flagged rows count as evidence."""
        return True

    @property
    def _outliers_are_real(self) -> bool:
        """Whether the user has said that flagged rows will come again."""
        return False

    @property
    def _sweep(self) -> tuple[float, ...] | None:
        """The radii, if there are several decisions for each case."""
        return None

    @property
    def _description(self) -> str:
        return checks.describe(self)

    def _on_rows(self, outcome: Table, rows: Array) -> "Rule":
        """The rule for a fit to only these rows of the outcome."""
        return self

    def _check(self, source: Source, kernel: str | None) -> None:  # noqa: B027
        """Refuse a posterior, or a set with this kernel, that the rule cannot work with."""

    @abstractmethod
    def _choose(self, evidence: Evidence) -> list[list[Choice]]:
        """For each program, one choice; or one for each radius of a sweep."""


class SeparateRule(Rule):
    """A rule that chooses for each program alone, so that many can be solved in step."""

    @abstractmethod
    def _search(self, evidence: Evidence, case: int) -> Search[list[Choice]]: ...

    def _choose(self, evidence: Evidence) -> list[list[Choice]]:
        searches = [self._search(evidence, case) for case in range(len(evidence.programs))]
        return in_step(searches, evidence.programs)
