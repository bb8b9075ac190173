"""What the sets that only reweight their scenarios have in common: they see no further than those.

Where the scenarios are simulated, they stand for a distribution that goes on beyond them. The worst
case around that distribution is higher, by about the mass that is piled on the costliest
simulation. For a newsvendor under KL, with Gaussian to exponential demand and 30 to 900
simulations, a gain of 0.05 there leaves it 1% to 8% short, and a gain of 0.5 leaves it 13% to 40%.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.padding import padded_rows, with_zeros
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Enumerable, Loss
from robas_ppl.solvers import scalar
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
    """A set whose worst case has the scenarios as its first points.

    It is `plain` if `worst_weights` describes it: one ball, on the scenarios alone.
    """

    drifts_to_the_edge = True
    plain = True

    def __init__(self, scenarios: Scenarios, loss: Loss) -> None:
        super().__init__(scenarios, loss)
        self.simulated = scenarios.simulated
        self._prepared: dict[float, tuple[Array, float]] = {}

    @staticmethod
    @abstractmethod
    def worst_weights(costs: Array, centres: Array, radii: Array) -> Array:
        """For each row of `costs`, within its radius of its row of `centres`."""

    @classmethod
    def prepare(cls, programs: Sequence[Self], radii: Sequence[float]) -> None:
        """The decisions that are one number are found in one search.

        Each is padded to a size of its own, so that its digits do not depend on the others.
        """
        alike = defaultdict(list)
        for program, radius in zip(programs, radii, strict=True):
            if program.plain and radius > program.floor and (line := program._line()):
                alike[program._lines[0].shape].append((program, radius, line))
        for chosen in alike.values():
            cls._prepare_alike(chosen)

    @classmethod
    def _prepare_alike(cls, chosen: Sequence[tuple[Self, float, scalar.Line]]) -> None:
        slopes, intercepts, centres = map(
            np.array, zip(*(each[0]._lines for each in chosen), strict=True)
        )
        offsets = np.array([radius - program.floor for program, radius, _ in chosen])

        def tangents(rows: Array, x: Array) -> tuple[Array, Array]:
            levels = slopes[rows] * x[:, None, None] + intercepts[rows]
            active, costs = levels.argmax(axis=1, keepdims=True), levels.max(axis=1)
            weights = cls.worst_weights(costs, centres[rows], offsets[rows])
            slope = np.take_along_axis(slopes[rows], active, axis=1)[:, 0]
            return np.vecdot(weights, costs), np.vecdot(weights, slope)

        found = scalar.minimise_each(tangents, [line for _, _, line in chosen])
        for (program, radius, _), x, bound in zip(chosen, *found, strict=True):
            program._prepared = {} if np.isnan(x) else {radius: (np.array([x]), bound)}

    def worst_values(self, amounts: Array, radius: float | None) -> Array:
        if radius is None or radius <= self.floor or not self.plain:
            return super().worst_values(amounts, radius)
        assert isinstance(self.loss, Enumerable)
        costs = self.loss.table(amounts, self.scenarios.points)
        centres = np.broadcast_to(self.scenarios.weights, costs.shape)
        radii = np.full(len(costs), radius - self.floor)
        return np.vecdot(self.worst_weights(costs, centres, radii), costs)

    @cached_property
    def _lines(self) -> tuple[Array, Array, Array]:
        """The slopes and intercepts in a decision of one number, `(piece, point)`, and weights."""
        assert self.loss.pieces is not None
        rows = padded_rows(len(self.scenarios.points))
        slopes, intercepts = self.loss.pieces.in_x(self.scenarios.points[rows])
        return slopes[:, 0, 0], intercepts[:, 0], with_zeros(self.scenarios.weights, len(rows))

    def _line(self) -> scalar.Line | None:
        return scalar.line_of(self.loss, self.scenarios.points, self._last)

    def _on_a_line(self, radius: float) -> Solution | None:
        """The optimum, if the decision is one number and a search brackets it."""
        worst_case, found = partial(self.worst_case, radius=radius), None
        if radius in self._prepared:
            x, bound = self._prepared.pop(radius)
            found = Solution(x, worst_case(x), bound)
        elif line := self._line():
            found = scalar.minimise(self.loss, worst_case, line)
        if found:
            self._last = found.x
        return found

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
