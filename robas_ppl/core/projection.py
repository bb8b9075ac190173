"""What is expected of the stock after an order: what the cost hands to the result."""

from collections.abc import Mapping
from dataclasses import dataclass

from robas_ppl.core.data import Array


@dataclass(frozen=True)
class Projection:
    """Figures by name: for each coming period, and for all those that the order has `covered`."""

    by_period: Mapping[str, Array]
    of_the_order: Mapping[str, float]
    covered: slice
    on_hand: float
    on_order: float
