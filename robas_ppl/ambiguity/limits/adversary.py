"""The worst case of a limit's function at a fixed decision, over the whole set."""

from dataclasses import replace

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.mmd import box_search
from robas_ppl.ambiguity.mmd.program import KernelBall
from robas_ppl.ambiguity.transport.sinkhorn import Sinkhorn
from robas_ppl.core.data import Array
from robas_ppl.core.limit_status import Accuracy
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.solvers.solution import WorstCase

# Sinkhorn's `epsilon` excuses distributions far from its reference, and a limit excuses none. So it
# is cut to this share of the function's unit, which still keeps the dual smooth.
_EPSILON = 1e-5
# Rounds of the search of an MMD ball's box. The points that it adds serve later calls too.
_MOST_ROUNDS = 6


class Adversary:
    """The set around `centre`, against `loss`, whose values vary by about `unit`.

    With no `unit`, the loss is the cost that is minimised, and no limit's.
    """

    def __init__(
        self, ambiguity: Ambiguity, centre: Scenarios, loss: Loss, unit: float | None
    ) -> None:
        if unit is None:
            unit = cost_unit(loss.typical(centre.points))
        elif isinstance(ambiguity, Sinkhorn):
            ambiguity = replace(ambiguity, epsilon=_EPSILON * unit)
        self.ambiguity, self.loss, self.unit = ambiguity, loss, unit
        self.program = ambiguity._program(centre, loss)
        self.centre = self.program.scenarios

    @property
    def box(self) -> box_search.Region | None:
        """The box of an MMD ball, of which the program holds only some points."""
        return self.program.support.region if isinstance(self.program, KernelBall) else None

    @property
    def accuracy(self) -> Accuracy:
        """A search of a box is thorough only on a line."""
        if self.program.approximate or (self.box is not None and self.centre.columns.size > 1):
            return Accuracy.APPROXIMATE
        return Accuracy.EXACT

    def is_nominal(self, radius: float) -> bool:
        return self.program.is_centre(radius)

    def __call__(self, x: Array, radius: float) -> WorstCase:
        if self.is_nominal(radius):
            return self.program.at_centre(x)
        if isinstance(self.program, KernelBall):
            return self._in_kernel_ball(self.program, x, min(radius, self.program.largest))
        return self.program.worst_case(x, radius)

    def _in_kernel_ball(self, ball: KernelBall, x: Array, radius: float) -> WorstCase:
        """Add the points of the box at which the dual bound fails, until there are none."""
        worst = ball.worst_case(x, radius)
        if self.box is None:
            return worst
        for _ in range(_MOST_ROUNDS):
            found, excess = box_search.violations(self.box, self.loss, x, ball.factor, worst)
            unit = min(self.unit, np.ptp(self.loss.values(x, worst.points)) or self.unit)
            found = found[excess > ball.tolerance * unit]
            if len(found) == 0:
                break
            ball.factor.extend(found)
            worst = ball.worst_case(x, radius)
        return worst
