"""An ambiguity set around given scenarios, with a loss: what every solver works on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import NoRecourseError, SolverError, UnboundedError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Figures, Scenarios
from robas_ppl.costs.base import Enumerable, Loss, cost_unit
from robas_ppl.solvers import audit, cutting, gradient, rounding
from robas_ppl.solvers.solution import Solution, WorstCase

# A claim that is wrong by more than this relative amount is a solver's failure, not its rounding.
_REFUTED = 1e-4
# A relative gap above this gets a warning.
_CONVERGED = 2e-3
# Neighbouring integer decisions can differ very little in cost, so their gap is closed further.
_INTEGER_TOLERANCE = 1e-7
# With more whole entries than this, near-ties are too many to tell apart, and a wider gap will do.
_MOST_EXACT_ENTRIES, _LARGE_INTEGER_TOLERANCE = 20, 5e-4
# A gap is relative to the value, unless that is near zero. The value then counts as at least these
# shares of the cost's variation: at this decision, and at a typical one.
_SHARE_OF_OWN_VARIATION, _SHARE_OF_TYPICAL_VARIATION = 0.1, 0.01
# The first solve, and one more in the units of a decision that refuted it.
_ATTEMPTS = 2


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
    drifts_to_the_edge
        Whether a growing radius leads the decision to guard against one extreme outcome alone.
    notes
        What the user should be told, whatever the radius.
    """

    floor = 0.0
    nominal_at_floor = True
    smallest, guess, largest = 1e-8, 0.05, 50.0
    tolerance = 1e-6
    approximate = False
    drifts_to_the_edge = False
    notes: tuple[Note, ...] = ()

    def __init__(self, scenarios: Scenarios, loss: Loss) -> None:
        self.scenarios, self.loss = scenarios, loss
        self._last: Array | None = None

    @abstractmethod
    def worst_case(self, x: Array, radius: float) -> WorstCase:
        """The worst distribution for `x`, at a radius above `floor`."""

    @classmethod  # noqa: B027
    def prepare(cls, programs: Sequence[Self], radii: Sequence[float]) -> None:
        """Each is about to be solved at its radius. Do the part that is quicker done together."""

    def propose(self, radius: float) -> Solution | None:
        """The continuous optimum by a program special to this set, if there is one."""
        return None

    def track(self, x: Array, radius: float) -> WorstCase:
        """`worst_case` for an `x` near the last one, where less accuracy will do."""
        return self.worst_case(x, radius)

    def conclude(self, radius: float, solution: Solution) -> Solution:
        """The answer at the radius that a search chose: what that radius gives as a number."""
        return solution

    def figures(self) -> Figures:
        """Figures for the result that do not depend on the radius."""
        return Figures()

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
        before = clock.interruptions()
        if isinstance(self.loss, Enumerable):
            return self.enumerated(None)
        if not self.loss.convex:
            return self._descend(self.at_centre, self.at_centre).timed_since(before)
        return self._certified(self.relaxed_nominal, self.at_centre, []).timed_since(before)

    def near(self) -> Array | None:
        """A decision that shows the units of a user's own cost."""
        if self.loss.pieces is not None or not self.loss.convex:
            return None
        try:
            return self.relaxed_nominal.x
        except UnboundedError:
            return None

    @cached_property
    def _resolution(self) -> float:
        """A cost that counts as small, even beside a riskless decision's cost of zero."""
        if not self.loss.convex:
            return 0.0
        points, near = self.scenarios.points, self.near()
        if near is None:
            return _SHARE_OF_TYPICAL_VARIATION * cost_unit(self.loss.typical(points))
        return _SHARE_OF_TYPICAL_VARIATION * self.loss.units_near(near, points)[1]

    def allowance(self, solution: Solution, tolerance: float) -> float:
        """`tolerance` in units of cost. A value near zero is judged by the cost's variation."""
        costs = self.loss.values(solution.x, self.scenarios.points)
        least = max(_SHARE_OF_OWN_VARIATION * cost_unit(costs), self._resolution)
        return tolerance * max(abs(solution.worst.value), least)

    def solve(self, radius: float) -> Solution:
        """The decision with the least worst-case cost."""
        clock.tick()
        before = clock.interruptions()
        if self.is_centre(radius):
            return self.nominal
        if isinstance(self.loss, Enumerable):
            return self.enumerated(radius)
        worst_case = partial(self.worst_case, radius=radius)
        solution = self._proposal(radius)
        if not self.loss.convex and solution is None:
            solution = self._descend(partial(self.track, radius=radius), worst_case)
        else:
            start = solution or self._first_guess(worst_case)
            solution = self._certified(start, worst_case, self._nominal_rivals())
        return replace(solution, approximate=self.approximate).timed_since(before)

    def is_centre(self, radius: float) -> bool:
        """Whether the set at this radius is its centre alone."""
        return radius == self.floor and self.nominal_at_floor

    def worst_values(self, amounts: Array, radius: float | None) -> Array:
        """The worst case of each option of an enumerable loss. No radius means no ambiguity."""
        assert isinstance(self.loss, Enumerable)
        if radius is None or self.is_centre(radius):
            return self.loss.table(amounts, self.scenarios.points) @ self.scenarios.weights
        return np.array([self.worst_case(x, radius).value for x in amounts[:, None]])

    def enumerated(self, radius: float | None, least: float = 0.0) -> Solution:
        """The best option from `least` on. The search proves nothing, so there is no bound."""
        loss = self.loss
        assert isinstance(loss, Enumerable)
        most = loss.enough(self.scenarios.points)
        x = np.array([loss.options.best(partial(self.worst_values, radius=radius), least, most)])
        if radius is None or self.is_centre(radius):
            return Solution(x, self.at_centre(x), -np.inf)
        return Solution(x, self.worst_case(x, radius), -np.inf)

    def _proposal(self, radius: float) -> Solution | None:
        """None if the set's own program fails and another method can take over."""
        try:
            return self.propose(radius)
        except SolverError:
            return None
        except UnboundedError:
            # The worst case is at least the nominal cost, so it is bounded below if that is.
            if self._nominal_rivals():
                return None
            raise

    def _first_guess(self, worst_case: gradient.Oracle) -> Solution:
        """Where the cuts start if there is no proposal."""
        try:
            x, bound = self.relaxed_nominal.x, self.relaxed_nominal.bound
        except UnboundedError:
            x, bound = cutting.feasible_decision(self.loss, self.scenarios.points), -np.inf
        # A set that holds its centre has no worst case below the nominal optimum.
        return Solution(x, worst_case(x), bound if self.nominal_at_floor else -np.inf)

    def _nominal_rivals(self) -> list[Array]:
        """The nominal decision, unless the nominal problem is unbounded."""
        try:
            return [self.nominal.x]
        except UnboundedError:
            return []

    def _certified(
        self, start: Solution, worst_case: gradient.Oracle, rivals: list[Array]
    ) -> Solution:
        """Close the gap from a continuous `start`, and check the result. Every bound passes here.

        A refuted bound is dropped, and the cuts start again, in the units of the decision that
        refuted it.
        """
        for _ in range(_ATTEMPTS):
            relaxed = self._refined(start, worst_case)
            solution = self._integer_optimum(relaxed, worst_case)
            slack = self.allowance(solution, _REFUTED)
            challengers = [*rivals, *self._simple_rivals(relaxed, solution)]
            if self.approximate and worst_case != self.at_centre:
                # A search may fall short of a rival's worst case, and so refute a true bound.
                slack = self.allowance(solution, _CONVERGED)
            better = audit.refutation(self.loss, solution, challengers, worst_case, slack)
            if better is None:
                members = [solution.worst]
                if self.nominal_at_floor:
                    members.append(self.at_centre(solution.x))
                audit.require_upper_bound(self.loss, solution, members, slack)
                return self._with_verdict(solution)
            start = better
        if self.approximate:
            text = (
                "The search for the worst case had not settled: it found "
                f"{solution.worst.value:.6g} for this decision, and at least {solution.bound:.6g} "
                "for any. Use a built-in cost and transport, which have an exact program, or KL."
            )
            return replace(solution, converged=False, notes=(Note(Kind.WIDE_GAP, text),))
        raise SolverError(
            f"The solver claims that no decision has a worst-case cost below {solution.bound:.6g}, "
            f"but one has {start.worst.value:.6g}. Express the cost and the data in units nearer "
            "to one."
        )

    def _simple_rivals(self, relaxed: Solution, solution: Solution) -> Iterator[Array]:
        loss, worst = self.loss, solution.worst
        if loss.feasible.integer.any():
            rounded = np.where(loss.feasible.integer, np.round(relaxed.x), relaxed.x)
            if loss.feasible.contains(rounded):
                with suppress(NoRecourseError):
                    yield loss.with_best_helpers(rounded, worst.points, worst.weights)
        if loss.pieces is None:
            # The units of a user's own cost are only estimated, so it gets a closer look.
            yield from audit.neighbours(loss, solution, self.scenarios.points)

    def _with_verdict(self, solution: Solution) -> Solution:
        if solution.gap <= self.allowance(solution, _CONVERGED):
            return solution
        if solution.bound == -np.inf and clock.expired():
            return solution  # the time limit's own warning covers it
        note = Note(
            Kind.WIDE_GAP,
            f"The solution could be certified only to within {solution.gap:.3g} of the optimum "
            f"(worst-case cost {solution.worst.value:.6g}).",
        )
        return replace(solution, converged=False, notes=(note,))

    def _refined(self, start: Solution, worst_case: gradient.Oracle) -> Solution:
        allowance = self.allowance(start, self.tolerance) + start.worst.value - start.worst.attained
        return cutting.refine(self.loss, worst_case, start, self.scenarios.points, allowance)

    def _integer_optimum(self, relaxed: Solution, worst_case: gradient.Oracle) -> Solution:
        """The integer optimum, from the continuous one."""
        feasible = self.loss.feasible
        if not feasible.discrete:
            return relaxed
        if self.loss.size == 1 and feasible.other is None and not len(feasible.rows):
            sides = np.unique(feasible.clean(np.r_[np.floor(relaxed.x), np.ceil(relaxed.x)]))
            cases = [worst_case(x) for x in sides[:, None]]
            best = int(np.argmin([case.value for case in cases]))
            # A convex function that is higher on both sides of a point rises beyond them.
            lowest = min(case.attained for case in cases)
            bracketed = len(sides) == 2 and lowest >= relaxed.worst.value
            bound = lowest if bracketed else relaxed.bound
            return Solution(sides[best : best + 1], cases[best], bound)
        points = self.scenarios.points
        if self.loss.size > _MOST_EXACT_ENTRIES and rounding.applies(self.loss):
            allowance = self.allowance(relaxed, _LARGE_INTEGER_TOLERANCE)
            return cutting.refine(
                self.loss,
                worst_case,
                relaxed,
                points,
                allowance,
                integer=True,
                incumbent=rounding.rounded(self.loss, worst_case, relaxed),
                master_gap=allowance / 2,
            )
        allowance = self.allowance(relaxed, _INTEGER_TOLERANCE)
        return cutting.refine(self.loss, worst_case, relaxed, points, allowance, integer=True)

    def _descend(self, track: gradient.Oracle, worst_case: gradient.Oracle) -> Solution:
        start = self.loss.start(self.scenarios.points)[0] if self._last is None else self._last
        x, tracked, converged = gradient.minimise(
            self.loss, track, start, is_near=self._last is not None
        )
        worst = worst_case(x)
        astray = worst.value - tracked > self.allowance(Solution(x, worst, tracked), _CONVERGED)
        if astray and not clock.cuts_short():
            # The descent settled where the quick worst case was too low, not where the true one is.
            x, _, converged = gradient.minimise(self.loss, worst_case, x)
            worst = worst_case(x)
        self._last = x
        note = Note(
            Kind.UNFINISHED_DESCENT,
            "The gradient solver was still improving when it stopped. Pass its decision as init "
            "to go on.",
        )
        return Solution(x, worst, -np.inf, converged, () if converged else (note,))
