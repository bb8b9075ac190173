"""What the sets that only reweight their scenarios have in common: they see no further than those.

Where the scenarios are simulated, they stand for a distribution that goes on beyond them. The worst
case around that distribution is higher, by about the mass that is piled on the costliest
simulation. For a newsvendor under KL, with Gaussian to exponential demand and 30 to 900
simulations, a gain of 0.05 there leaves it 1% to 8% short, and a gain of 0.5 leaves it 13% to 40%.
"""

from dataclasses import replace

import numpy as np

from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution

# The gains from which a worst case is called approximate, and gets a warning.
_APPROXIMATE, _FAR_SHORT = 0.05, 0.5

_BEYOND_THE_SCENARIOS = Note(
    Kind.FEW_EFFECTIVE_SCENARIOS,
    "At this radius the worst case puts most of its mass on the costliest simulations, and cannot "
    "go beyond them, so the model's own worst case may be far higher. Lower the radius, or raise "
    "scenarios.",
)


class Reweighting(Program):
    """A set whose worst case has the scenarios as its first points."""

    drifts_to_the_edge = True

    def __init__(self, scenarios: Scenarios, loss: Loss) -> None:
        super().__init__(scenarios, loss)
        self.simulated = scenarios.simulated

    def solve(self, radius: float) -> Solution:
        solution = super().solve(radius)
        return qualified(solution, self.scenarios) if self.simulated else solution

    def conclude(self, radius: float, solution: Solution) -> Solution:
        """A searched radius was chosen for the worst case as found, so it needs no warning."""
        notes = tuple(note for note in solution.notes if note != _BEYOND_THE_SCENARIOS)
        return replace(solution, notes=notes)


def qualified(solution: Solution, simulated: Scenarios, *, warn: bool = True) -> Solution:
    """`solution`, marked as approximate if its worst case leans on single simulations."""
    centre, groups = simulated.weights, simulated.draw_groups
    # A merged point shares its gain among the simulations that it stands for.
    copies = np.maximum(centre * simulated.effective_size, 1.0)
    gains = (solution.worst.weights[: len(centre)] - centre) / copies
    gain = gains.reshape(1 if groups is None else len(np.unique(groups)), -1).max(axis=1).sum()
    if gain <= _APPROXIMATE:
        return solution
    notes = (_BEYOND_THE_SCENARIOS,) if warn and gain > _FAR_SHORT else ()
    return replace(solution, approximate=True, notes=solution.notes + notes)
