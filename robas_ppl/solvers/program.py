"""An ambiguity set around given scenarios, with a loss: what every solver works on."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from robas_ppl.costs.base import Loss
from robas_ppl.data import Array
from robas_ppl.errors import SolverError, UnboundedError
from robas_ppl.scenarios import Scenarios
from robas_ppl.solvers import cutting, gradient
from robas_ppl.solvers.solution import Solution, WorstCase, cost_unit


class Program(ABC):
    """A set needs only `worst_case`; cutting planes or gradients then find the decision.

    Attributes
    ----------
    scenarios
        The centre of the set.
    floor
        The radius below which the set is empty.
    nominal_at_floor
        Whether the set at that radius is its centre alone.
    smallest, guess, largest
        Where a search for a radius works, counted from `floor`.
    tolerance
        The relative gap at which a solution is accepted.
    approximate
        Whether `worst_case` rests on a search or on sampling, and so is no certificate.
    warnings
        What the user should be told, whatever the radius.
    """

    floor = 0.0
    nominal_at_floor = True
    smallest, guess, largest = 1e-8, 0.05, 50.0
    tolerance = 1e-6
    approximate = False
    warnings: tuple[str, ...] = ()

    def __init__(self, scenarios: Scenarios, loss: Loss) -> None:
        self.scenarios, self.loss = scenarios, loss
        self._last: Array | None = None

    @abstractmethod
    def worst_case(self, x: Array, radius: float) -> WorstCase:
        """The worst distribution for `x`, at a radius above `floor`."""

    def propose(self, radius: float) -> Solution | None:
        """The continuous optimum by a program special to this set, if there is one."""
        return None

    def track(self, x: Array, radius: float) -> WorstCase:
        """`worst_case` for an `x` near the last one, where less accuracy will do."""
        return self.worst_case(x, radius)

    def details(self) -> dict[str, Any]:
        """Figures for the result that do not depend on the radius."""
        return {}

    def nominal_cost(self, x: Array) -> float:
        realised = self.loss.realised(x, self.scenarios.points)
        return self.loss.objective(realised, self.scenarios.weights)

    def at_centre(self, x: Array) -> WorstCase:
        points, weights = self.scenarios.points, self.scenarios.weights
        value = float(weights @ self.loss.values(x, points))
        return WorstCase(points, weights, value, value)

    @cached_property
    def relaxed_nominal(self) -> Solution:
        """The best continuous decision with no ambiguity."""
        x, bound = cutting.best_reply(self.loss, self.scenarios.points, self.scenarios.weights)
        return Solution(x, self.at_centre(x), bound)

    @cached_property
    def nominal(self) -> Solution:
        """The best decision with no ambiguity."""
        if not self.loss.convex:
            return self._descend(self.at_centre, self.at_centre)
        return self._whole(self.relaxed_nominal, self.at_centre)

    def near(self) -> Array | None:
        """A decision that shows the units of a user's own cost."""
        if self.loss.pieces is not None or not self.loss.convex:
            return None
        try:
            return self.relaxed_nominal.x
        except UnboundedError:
            return None

    def allowance(self, solution: Solution, tolerance: float) -> float:
        """`tolerance` in units of cost. A value near zero is judged by the cost's variation."""
        costs = self.loss.values(solution.x, self.scenarios.points)
        return tolerance * max(abs(solution.worst.value), 0.1 * cost_unit(costs))

    def solve(self, radius: float) -> Solution:
        """The decision with the least worst-case cost."""
        if radius == self.floor and self.nominal_at_floor:
            return self.nominal
        worst_case = partial(self.worst_case, radius=radius)
        try:
            solution = self.propose(radius)
        except SolverError:
            solution = None
        if not self.loss.convex:
            return solution or self._descend(partial(self.track, radius=radius), worst_case)
        if solution is None:
            x = self.relaxed_nominal.x
            solution = Solution(x, worst_case(x), -np.inf)
        allowance = self.allowance(solution, self.tolerance)
        inner = solution.worst.value - solution.worst.attained
        solution = cutting.refine(self.loss, worst_case, solution, allowance + inner)
        solution = self._whole(solution, worst_case)
        if solution.gap <= self.allowance(solution, 2e-3):
            return solution
        note = (
            f"The solution could be certified only to within {solution.gap:.3g} of the optimum "
            f"(worst-case cost {solution.worst.value:.6g}, radius {radius:.3g})."
        )
        return replace(solution, converged=False, notes=(note,))

    def _whole(self, relaxed: Solution, worst_case: gradient.Oracle) -> Solution:
        """The integer optimum, from the continuous one."""
        feasible = self.loss.feasible
        if not feasible.integer.any():
            return relaxed
        if self.loss.size == 1 and feasible.other is None and not len(feasible.rows):
            # A convex function of one variable is least next to its continuous minimum.
            sides = np.unique(feasible.clean(np.r_[np.floor(relaxed.x), np.ceil(relaxed.x)]))
            cases = [worst_case(x) for x in sides[:, None]]
            best = int(np.argmin([case.value for case in cases]))
            return Solution(sides[best : best + 1], cases[best], min(c.attained for c in cases))
        allowance = self.allowance(relaxed, 1e-7)
        return cutting.refine(self.loss, worst_case, relaxed, allowance, integer=True)

    def _descend(self, track: gradient.Oracle, worst_case: gradient.Oracle) -> Solution:
        start = self.loss.start(self.scenarios.points)[0] if self._last is None else self._last
        x, tracked, converged = gradient.minimise(self.loss, track, start)
        worst = worst_case(x)
        if worst.value - tracked > self.allowance(Solution(x, worst, tracked), 2e-3):
            # The descent settled where the quick worst case was too low, not where the true one is.
            x, _, converged = gradient.minimise(self.loss, worst_case, x)
            worst = worst_case(x)
        self._last = x
        notes = (
            "The gradient solver was still improving when it stopped. Pass its decision as init "
            "to go on.",
        )
        return Solution(x, worst, worst.attained, converged, () if converged else notes)
