"""The stock, period by period, along many paths at once.

In a period, its arrivals come first; then demand takes the oldest units; then those at the end of
their life expire; and what is left pays for holding.

All is kept as running totals. Units leave in the order in which they came, so when a batch's life
ends, all that had been received with it or before must be gone. The rest of that total is waste.
"""

from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.costs.stock.terms import Terms


class Period(NamedTuple):
    """In units. `unmet` is this period's own demand that was not served in it. `short` is what
    shortage is paid on: the same if sales are lost, and otherwise all that is waiting."""

    left: Array
    unmet: Array
    short: Array
    waste: Array

    def costs(self, terms: Terms) -> tuple[Array, Array, Array]:
        """Of holding, shortage and waste."""
        return terms.holding * self.left, terms.shortage * self.short, terms.waste * self.waste

    def cost(self, terms: Terms) -> Array:
        cost = terms.holding * self.left + terms.shortage * self.short
        return cost + terms.waste * self.waste if terms.waste else cost


class Shelf:
    """Orders and demands are numbers, or arrays that broadcast together.

    Attributes
    ----------
    received
        By each period from the first whose arrivals are still for sale, the total received. It runs
        to the last period for which an order has been placed.
    gone
        The total sold or wasted, and any demand that is waiting.
    """

    def __init__(self, terms: Terms) -> None:
        self.terms, self.gone = terms, np.array(-min(terms.on_hand[-1], 0.0))
        *older, latest = (max(units, 0.0) for units in terms.on_hand)
        self._ages = len(older)
        self.received: list[Any] = list(accumulate(older))
        # Stock with its whole life left is as good as an arrival in the next period.
        self._ordered: Any = sum(older) + latest
        for arrival in terms.on_order:
            self._expect(arrival)

    def _expect(self, arrival: Array | float) -> None:
        self._ordered = self._ordered + arrival
        self.received.append(self._ordered)

    @property
    def position(self) -> Array:
        """The stock on hand and on order, less any demand that is waiting."""
        return self._ordered - self.gone

    def step(self, order: Array | float, demand: Array | float) -> Period:
        """Place an order, and let a period pass."""
        self._expect(order)
        received, wanted = self.received[self._ages], self.gone + demand
        short = np.maximum(wanted - received, 0.0)
        if self.terms.lost_sales:
            self.gone, unmet = np.minimum(wanted, received), short
        else:
            self.gone, unmet = wanted, np.minimum(short, demand)
        oldest, waste = self.received.pop(0), np.zeros(())
        if self.terms.shelf_life is not None:
            waste = np.maximum(oldest - self.gone, 0.0)
            self.gone = np.maximum(oldest, self.gone)
        self._on_shelf = received - self.gone
        return Period(np.maximum(self._on_shelf, 0.0), unmet, short, waste)

    def as_terms(self) -> Terms:
        """The terms after a step along one path, with the stock as it then is."""
        on_shelf, arrived = float(self._on_shelf), self._on_shelf + self.gone
        on_order = np.diff([arrived, *self.received[self._ages :]])
        ages = np.diff(np.maximum([self.gone, *self.received[: self._ages]], self.gone))
        latest = on_shelf if self.terms.shelf_life is None else min(on_shelf, 0.0)
        return replace(
            self.terms, on_hand=(*ages.tolist(), latest), on_order=tuple(on_order.tolist())
        )
