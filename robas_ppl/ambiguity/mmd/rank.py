"""How many features the MMD dual gets.

A solve takes time in proportion to the rank squared. The gap between its two bounds is about
proportional to the factor's largest residual over the radius. So the rank starts low, and rises
only until the gap is within the *allowance*: the program's tolerance, in units of cost.
"""

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.lowrank import Factor

# Up to this rank, a solve's time is mostly overhead, so there is nothing to gain from less.
_LEAST_RANK = 32
# Limits on time and memory: 3e7 entries are 240 MB, and the solver holds a few such arrays.
_MOST_RANK, _MOST_ENTRIES = 2000, 3e7
# A first solve usually closes the gap at this residual per unit of radius. The floor keeps a tiny
# radius from asking for the full rank before any gap has been seen.
_FIRST_RESIDUAL_PER_RADIUS, _LEAST_FIRST_RESIDUAL = 0.03, 3e-4
# A rise aims at this share of the allowed gap, since falling just short would cost another solve.
_GAP_SHARE = 0.3
# One rise cuts the residual by no more than this factor: the proportion is only rough.
_DEEPEST_CUT = 1e-3
# The gap that the last solve predicts tends to be too low, and is multiplied by this.
_FORECAST_MARGIN = 2
# When the radius grows by more than this factor, the rank is lowered again.
_WIDENING = 2


class AdaptiveRank:
    """A factor whose rank follows the radius, and the gaps of the solves made on it."""

    def __init__(self, kernel: Kernel, points: Array) -> None:
        self.factor = Factor(kernel, points)
        self.factor.refine(0.0, _LEAST_RANK)
        self._least = _LEAST_RANK
        self._most = min(_MOST_RANK, int(_MOST_ENTRIES / len(points)))
        self._last_radius = np.inf
        # The last solve's gap, in allowances, per unit of residual over radius.
        self._gap_per_residual = 0.0

    def lower_for(self, radius: float) -> None:
        """Drop the features that only a much smaller radius needed."""
        if radius > _WIDENING * self._last_radius:
            self.factor.coarsen(_first_residual(radius), self._least)
        self._last_radius = radius

    def keep(self) -> None:
        """Never drop the present features, since a solution in terms of them may yet be used."""
        self._least = max(self._least, self.factor.rank)

    def raise_for(self, radius: float) -> None:
        """Reach the rank that a first solve at this radius should have."""
        self.factor.refine(_first_residual(radius), self._most)

    def raise_to_close(self, gap: float, allowance: float) -> bool:
        """Add features if the gap is too wide. Returns whether any were added."""
        if gap <= allowance:
            return False
        cut = np.clip(_GAP_SHARE * allowance / gap, _DEEPEST_CUT, _GAP_SHARE)
        return self.factor.refine(self.factor.residual.max() * cut, self._most)

    def record(self, radius: float, gap: float, allowance: float) -> None:
        """Note a solve's gap, for `raise_by_forecast`."""
        scale = allowance * self.factor.residual.max()
        self._gap_per_residual = gap * radius / scale if scale > 0 else 0.0

    def raise_by_forecast(self, radius: float) -> None:
        """Skip a solve that the last one shows to be too coarse."""
        allowances = self._gap_per_residual * self.factor.residual.max() / radius
        if allowances > 1:
            self.raise_to_close(_FORECAST_MARGIN * allowances, 1.0)


def _first_residual(radius: float) -> float:
    return max(_FIRST_RESIDUAL_PER_RADIUS * radius, _LEAST_FIRST_RESIDUAL)
