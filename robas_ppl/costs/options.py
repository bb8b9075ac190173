"""A decision that is one of a row of amounts, and so can be found by trying them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array

# Each round tries this many amounts, and narrows the range about fivefold.
_TRIED = 12
# An amount may miss an option by this share of a pack. Costs that differ by this share are tied.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Options:
    """Nothing, or a multiple of `pack` from `minimum` up."""

    pack: int
    minimum: float

    @property
    def smallest(self) -> int:
        return self.pack * max(math.ceil(self.minimum / self.pack), 1)

    def covering(self, amounts: Array) -> Array:
        """The least option that is no smaller than each amount."""
        packs = np.ceil(amounts / self.pack - _ROUNDING)
        return np.maximum(packs * self.pack, self.smallest) * (packs > 0)

    def holds(self, amount: float) -> bool:
        return abs(float(self.covering(np.array(amount))) - amount) <= _ROUNDING * self.pack

    def best(self, costs: Callable[[Array], Array], least: float, most: float) -> float:
        """The option from `least` on with the lowest cost, and the smallest of any that tie.

        The search covers the range up to `most`, and then closes in on its best point. An order of
        zero is tried apart from the rest, since a fixed cost makes it a minimum of its own.
        """
        low = max(least, self.smallest)
        high = max(float(self.covering(np.array(most))), low)
        while True:
            amounts = self._spread(low, high)
            tried = np.r_[0.0, amounts] if least == 0 else amounts
            found = costs(tried)
            if len(amounts) > (high - low) / self.pack:
                return float(tried[_first_lowest(found)])
            at = _first_lowest(found[-len(amounts) :])
            low, high = amounts[max(at - 1, 0)], amounts[min(at + 1, len(amounts) - 1)]

    def first(self, suffices: Callable[[Array], Array], most: float) -> float | None:
        """The least option that suffices, as all larger ones do. None if `most` does not."""
        if suffices(np.zeros(1))[0]:
            return 0.0
        low, high = float(self.smallest), max(float(self.covering(np.array(most))), self.smallest)
        while (enough := suffices(amounts := self._spread(low, high))).any():
            at = int(enough.argmax())
            if at == 0 or amounts[at] - amounts[at - 1] == self.pack:
                return float(amounts[at])
            low, high = amounts[at - 1], amounts[at]
        return None

    def _spread(self, low: float, high: float) -> Array:
        return np.unique(np.rint(np.linspace(low, high, _TRIED) / self.pack)) * self.pack


def _first_lowest(costs: Array) -> int:
    return int(np.argmax(costs <= costs.min() + _ROUNDING * np.abs(costs).max()))
