"""The figure that a method minimised, as a function of the costs that came."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array

# A CVaR is a mean over its tail, and a mean of fewer rows than this shows no spread.
_LEAST_TAIL_ROWS = 2


@dataclass(frozen=True)
class Objective:
    """`(1 - weight) * mean + weight * CVaR` at `level`. By default it is the mean."""

    level: float = np.nan
    weight: float = 0.0

    @property
    def name(self) -> str:
        if self.weight == 0:
            return "mean cost"
        tail = f"mean of the worst {100 * (1 - self.level):.3g}% of costs (CVaR)"
        if self.weight == 1:
            return tail
        return f"{1 - self.weight:.3g} * mean cost + {self.weight:.3g} * {tail}"

    def terms(self, costs: Array) -> Array:
        """A term for each cost, whose mean is the objective of them all.

        `CVaR(f) = min_t E[t + max(f - t, 0) / (1 - level)]`, with the minimum at the value at
        risk. An error in `t` therefore has no effect to first order, and the standard error of the
        objective is that of the mean of these terms.
        """
        if self.weight == 0 or len(costs) == 0:
            return costs
        at_risk = np.quantile(costs, self.level, method="inverted_cdf")
        tail = at_risk + np.maximum(costs - at_risk, 0) / (1 - self.level)
        return (1 - self.weight) * costs + self.weight * tail

    def has_spread(self, rows: int) -> bool:
        """Whether so many distinct rows can give a standard error."""
        return self.weight == 0 or round(rows * (1 - self.level), 9) >= _LEAST_TAIL_ROWS
