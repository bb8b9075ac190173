"""Service limits on a replenishment. More stock never serves worse, so each sets a least order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.ambiguity.limits.base import LimitedSolution, UnderLimits
from robas_ppl.ambiguity.limits.radius import reaching
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError
from robas_ppl.core.limit_status import Accuracy, LimitStatus
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.costs.stock.loss import Shortfall, StockLoss

# Dinkelbach's method finds the worst ratio to many digits in about four steps.
_RATIO_STEPS = 8


class StockLimited(UnderLimits):
    """`loss` under `limits`, for the set around `centre`."""

    def __init__(
        self, limits: Sequence[AnyLimit], ambiguity: Ambiguity, centre: Scenarios, loss: StockLoss
    ) -> None:
        self.ambiguity, self.centre, self.loss = ambiguity, centre, loss
        self.shortfalls = [Shortfall(loss, limit) for limit in limits]
        self.adversaries = [self._adversary(each) for each in self.shortfalls]

    def _adversary(self, shortfall: Shortfall) -> Adversary:
        return Adversary(self.ambiguity, self.centre, shortfall, 1.0)

    def least_order(self, adversary: Adversary, radius: float) -> float:
        program, shortfall = adversary.program, adversary.loss
        assert isinstance(shortfall, Shortfall)
        points = program.scenarios.points
        least = shortfall.options.first(
            lambda amounts: shortfall.is_met(program.worst_values(amounts, radius), points),
            shortfall.enough(points),
        )
        if least is None:
            raise InfeasibleError(
                f"No order meets {shortfall.kind.__name__}({shortfall.p:g}): it expires before the "
                "next one arrives. Order more often, with a lower every."
            )
        return least

    def radii(self, x: Array, level: float, rows: float | None) -> list[float]:
        radii = []
        for each in self.adversaries:
            # The error is measured at an order that can still fall short.
            least = self.least_order(each, each.program.floor)
            if np.ptp(each.loss.values(probe := np.array([least]), each.centre.points)) == 0:
                probe = np.maximum(probe - 1, 0)
            radii.append(reaching(each, probe, level, rows))
        return radii

    def solve(self, radius: float) -> LimitedSolution:
        least = max(self.least_order(each, radius) for each in self.adversaries)
        program = self.ambiguity._program(self.centre, self.loss)
        return LimitedSolution(program.enumerated(radius, least))

    def statuses(self, x: Array, radius: float) -> list[LimitStatus]:
        return [self._status(each, x, radius) for each in self.shortfalls]

    def priced(self, met: LimitedSolution, radius: float) -> list[LimitStatus]:
        """Orders are whole, so a limit has no shadow price.

        It is at the edge if it takes an order for the largest of demands that differ.
        """
        points, statuses = self.centre.points, []
        for shortfall, adversary in zip(self.shortfalls, self.adversaries, strict=True):
            least = self.least_order(adversary, radius)
            at, below = shortfall.shortage(np.array([least, least - 1]), points)[0] > 0
            at_edge = least > 0 and not at.any() and below.any() and not below.all()
            status = self._status(shortfall, met.solution.x, radius)
            statuses.append(
                replace(status, at_edge=bool(at_edge), binds=0 < least == met.solution.x[0])
            )
        return statuses

    def _status(self, shortfall: Shortfall, x: Array, radius: float) -> LimitStatus:
        worst = nominal = _level(shortfall, x, self.centre.points, self.centre.weights)
        for _ in range(_RATIO_STEPS):
            found = self._adversary(shortfall.at_level(worst))(x, radius)
            before, worst = worst, _level(shortfall, x, found.points, found.weights)
            if np.isclose(before, worst, rtol=0):
                break
        kind, required = shortfall.kind.__name__, shortfall.p
        return LimitStatus(kind, "", required, worst, nominal, worst - required, Accuracy.EXACT)


def _level(shortfall: Shortfall, x: Array, points: Array, weights: Array) -> float:
    missed, whole = shortfall.parts(x, points)
    missed_on_average = float(missed[0] @ weights)
    return 1 - missed_on_average / float(whole @ weights) if missed_on_average else 1.0
