"""What a radius rule is, and the evidence that it may consult."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from robas_ppl.core.data import Array
from robas_ppl.core.scenarios import Source
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution


@dataclass(frozen=True)
class Choice:
    """A radius, the solution at it, and anything the user should be told."""

    radius: float
    solution: Solution
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sample:
    """Data rows, each standing for `counts` of the original ones."""

    rows: Array
    counts: Array


class Evidence(ABC):
    """The data and the posterior, as far as a rule may see them.

    Attributes
    ----------
    programs
        One per decision to be made.
    conditional
        Whether each data row has a predictive distribution of its own.
    prior_rows
        The weight of the Dirichlet-process prior, in rows.
    """

    programs: Sequence[Program]
    conditional = False
    prior_rows = 0.0

    @abstractmethod
    def sample(self) -> Sample:
        """The rows that a decision is judged on."""

    def sample_programs(self) -> Sequence[Program]:
        """With covariates, the program at each row of `sample`."""
        return []

    @abstractmethod
    def held_out(self, splits: Any, offsets: Array) -> Array:
        """The cross-validated cost at each of these distances above the smallest radius."""


class Rule(ABC):
    """The base of all radius rules."""

    _uses_posterior_kernel: ClassVar[bool] = False

    @property
    def _trusts_outliers(self) -> bool:
        """Whether flagged rows count as evidence."""
        return True

    @property
    def _covers_outliers(self) -> bool:
        """Whether a default support must reach every data row."""
        return False

    def _check(self, source: Source, kernel: str | None) -> None:  # noqa: B027
        """Refuse a posterior, or a set with this kernel, that the rule cannot work with."""

    @abstractmethod
    def _choose(self, evidence: Evidence) -> list[Choice]:
        """One choice per program."""
