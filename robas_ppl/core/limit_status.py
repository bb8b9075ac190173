"""The status of one limit at a decision: what the solving hands to the result."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Accuracy(StrEnum):
    """How a reported worst case relates to the true one over the set."""

    EXACT = auto()
    # The true one is no worse, and may be better.
    CONSERVATIVE = auto()
    # It rests on a search or on sampling, so the true one may be worse.
    APPROXIMATE = auto()


@dataclass(frozen=True)
class LimitStatus:
    """One limit, for one column if it has columns.

    Attributes
    ----------
    kind, column
        The limit's class, and the column's label or an empty string.
    required, worst_case, nominal
        The level asked for, and those reached in the worst case and at the set's centre.
    slack
        How far the worst case is on the right side of `required`.
    shadow_price
        The rise in the worst-case cost for each unit by which `required` is tightened.
    at_edge
        Whether the limit takes an order for the largest outcome that is known.
    binds
        Whether it rules out a better decision, where there is no shadow price to say so.
    """

    kind: str
    column: str
    required: float
    worst_case: float
    nominal: float
    slack: float
    accuracy: Accuracy
    shadow_price: float = float("nan")
    at_edge: bool = False
    binds: bool = False
