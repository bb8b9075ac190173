"""No ambiguity."""

from dataclasses import dataclass

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core.data import Array
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import WorstCase


@dataclass(frozen=True)
class Nominal(Ambiguity):
    """Trust the scenarios: minimise the expected cost under them."""

    radius = 0.0
    _moves_outcomes = False

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _Centre(scenarios.merged(), loss)


class _Centre(Program):
    def worst_case(self, x: Array, radius: float) -> WorstCase:
        return self.at_centre(x)
