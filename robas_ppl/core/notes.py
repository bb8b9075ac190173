"""Warnings as values. A layer returns them, and only the public verbs raise them."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from robas_ppl.core.errors import RobasWarning


class Kind(StrEnum):
    """What a warning is about. Saved fits hold these values, so none may be renamed."""

    # The posterior
    FAILED_DRAWS = auto()
    UNCONVERGED_DRAWS = auto()
    UNIDENTIFIED = auto()
    IGNORED_PRIORS = auto()
    CONTRADICTED_PRIORS = auto()
    IGNORED_SITES = auto()
    DIVERGENCES = auto()
    UNMIXED_CHAINS = auto()
    TREE_DEPTH = auto()
    UNEVEN_WEIGHTS = auto()
    CENSORED_COUNTS = auto()
    FOREIGN_VARIABLES = auto()
    OTHER_DATA = auto()
    TOO_MANY_ERRORS = auto()
    # The rows that are decided, and the data
    EXTRAPOLATION = auto()
    NEW_UNITS = auto()
    UNDETERMINED_CASES = auto()
    CONSTRAINED_ALONE = auto()
    MISFIT = auto()
    DISCOUNTED_ROWS = auto()
    DRIFT = auto()
    CENSORED_OUTCOME = auto()
    INFEASIBLE_DECISION = auto()
    # The set, its radius and its solution
    FEW_EFFECTIVE_SCENARIOS = auto()
    UNSETTLED_SUPPORT = auto()
    DEGENERATE_RADIUS = auto()
    UNKNOWN_ROWS = auto()
    UNREACHED_BOUND = auto()
    VACUOUS_GUARANTEE = auto()
    WIDE_GAP = auto()
    UNFINISHED_DESCENT = auto()
    TIME_LIMIT = auto()
    NO_RECOURSE = auto()
    # The limits
    LIMIT_AT_EDGE = auto()
    UNMET_LIMIT = auto()
    # A comparison
    FAILED_SPLITS = auto()
    # Many series
    SERIES = auto()


@dataclass(frozen=True)
class Note:
    """Something that the user should be told."""

    kind: Kind
    text: str


def one_of_each(notes: Iterable[Note]) -> tuple[Note, ...]:
    """The first note of each kind, however many cases and radii raised it."""
    first: dict[Kind, Note] = {}
    for note in notes:
        first.setdefault(note.kind, note)
    return tuple(first.values())


def as_text(notes: Iterable[Note]) -> str:
    """A line for each note."""
    return "\n".join(note.text for note in notes)


def warn(notes: Iterable[Note]) -> None:
    """Warn at the line that called the public function which calls this one."""
    for note in notes:
        warnings.warn(note.text, RobasWarning, stacklevel=3)
