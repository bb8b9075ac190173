"""The MMD ball as a `Program`: two loops around the dual.

The inner loop, in `propose` and `worst_case`, raises the rank until the dual's two bounds agree.
The outer loop, in `solve`, adds the points of the box at which the upper bound fails. Both keep
what they find for the next radius.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self, cast

import numpy as np

from robas_ppl.ambiguity.mmd import box_search, many_orders
from robas_ppl.ambiguity.mmd.dual import Certificate, Dual, Optimum, WarmStart
from robas_ppl.ambiguity.mmd.rank import AdaptiveRank
from robas_ppl.ambiguity.mmd.support import Support
from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import UnboundedError
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.lowrank import Factor
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Figures, Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import cutting
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase


class _Budget(NamedTuple):
    """What the search of the box may spend on further solves, in units of `_SEARCH_WORK`."""

    per_radius: float
    in_all: float


# Work is counted as points times rank squared, not as time, so that the answer is repeatable.
_SEARCH_WORK = 4e9
# A rule that searches tries many radii, so each gets the brief budget until one is chosen.
_FULL, _BRIEF = _Budget(1, 3), _Budget(0.05, 0.25)
# At a low rank the budget hardly binds, and this limits the rounds instead.
_MOST_ROUNDS = 12
# A point is added where the bound fails by this many allowances. Less is not worth a solve.
_ADDED_EXCESS = 0.5
# An unsettled search gets a warning if it may be short by this many allowances: about 1%.
_WARNED_EXCESS = 10
# A worst case at a fixed decision gets the tolerance over this, which leaves the rest to the cuts.
_TIGHTENING = 2
# Whole-number decisions can be close in cost, and telling them apart takes more digits. They get
# this in its place, while the rank is low enough for that to be cheap.
_DISCRETE_TIGHTENING, _CHEAP_RANK = 100, 200
# The solver gets this share of a worst case's tolerance, so that the gap is the rank's alone.
_SOLVER_SHARE = 0.02
# Gradient steps take no bound from a worst case, but need its weights to vary smoothly.
_TRACKING_TOLERANCE = 1e-5

_UNSETTLED = Note(
    Kind.UNSETTLED_SUPPORT,
    "The search for the worst case over the support had not settled, so the true one "
    "may be higher. With this many columns, KL is a better set than MMD.",
)


class KernelBall(Program):
    """An MMD ball around merged scenarios."""

    smallest, guess, largest = 1e-4, 0.03, float(np.sqrt(2))
    tolerance = 1e-3
    drifts_to_the_edge = True

    def __init__(
        self,
        scenarios: Scenarios,
        loss: Loss,
        kernel: Kernel,
        support: Support,
        *,
        radius_is_searched: bool,
    ) -> None:
        super().__init__(scenarios, loss)
        self.kernel, self.support = kernel, support
        self.radius_is_searched = radius_is_searched
        self._start(_BRIEF if radius_is_searched else _FULL)

    def _start(self, budget: _Budget) -> None:
        """Set all that solves change to what it is before the first."""
        self.rank = AdaptiveRank(self.kernel, self.support.points)
        self._budget = budget
        self._work = 0.0
        self._warm_start: WarmStart | None = None
        self._last = None
        self._prepared: tuple[float, Optimum] | None = None

    @property
    def factor(self) -> Factor:
        return self.rank.factor

    def figures(self) -> Figures:
        scalars: dict[str, float] = {"rank": self.factor.rank}
        if self.scenarios.by_draw is not None:
            scalars["embedding_variance"] = self.kernel.embedding_variance(self.scenarios.by_draw)
        lower, upper = self.support.limits()
        lengthscale = self.kernel.lengthscale
        return Figures(
            scalars, {"support_lower": lower, "support_upper": upper, "lengthscale": lengthscale}
        )

    @classmethod
    def prepare(cls, programs: Sequence[Self], radii: Sequence[float]) -> None:
        chosen = []
        for program, radius in zip(programs, radii, strict=True):
            if 0 < radius <= cls.largest and many_orders.applies(
                program._dual(radius), program.loss
            ):
                program.rank.raise_for(radius)
                chosen.append((program, program._dual(radius)))
        if chosen:
            optima = many_orders.minimise([dual for _, dual in chosen], [p.loss for p, _ in chosen])
            for (program, dual), optimum in zip(chosen, optima, strict=True):
                program._prepared = None if optimum is None else (dual.radius, optimum)

    def solve(self, radius: float) -> Solution:
        if not (is_prepared := self._prepared is not None):
            self.rank.lower_for(radius)
        radius = min(radius, self.largest)
        before = clock.interruptions()
        solution = super().solve(radius)
        if radius == 0 or self.support.region is None:
            # No mass can leave the points, so the bound fails nowhere that it can reach.
            return replace(solution, worst=replace(solution.worst, details={"support_excess": 0.0}))
        if is_prepared and self.radius_is_searched:
            self.rank.keep()
            return solution  # on a line the box adds little, so only the chosen radius searches it
        return self._extended(solution, radius, self.support.region).timed_since(before)

    def _extended(self, solution: Solution, radius: float, region: box_search.Region) -> Solution:
        """Add the points at which the upper bound fails and solve again, until it is settled:
        there are none, or the last ones barely raised the worst case."""
        budget = self._budget
        most_work = min(self._work + budget.per_radius * _SEARCH_WORK, budget.in_all * _SEARCH_WORK)
        rise, rounds = np.inf, 0
        while True:
            # At a positive radius, every worst case comes from `Dual.certify`.
            worst = cast(Certificate, solution.worst)
            allowance = self._fine_allowance(solution, self.tolerance)
            found, excess = box_search.violations(region, self.loss, solution.x, self.factor, worst)
            found = found[excess > _ADDED_EXCESS * allowance]
            settled = len(found) == 0 or rise < allowance
            if settled or rounds == _MOST_ROUNDS or self._work >= most_work or clock.cuts_short():
                break
            self.factor.extend(found)
            self._work += len(self.factor.points) * self.factor.rank**2
            solution = super().solve(radius)
            rise = solution.worst.value - worst.value
            rounds += 1

        largest_excess = float(excess.max(initial=0.0))
        notes = solution.notes
        far_from_settled = not settled and min(rise, largest_excess) > _WARNED_EXCESS * allowance
        # A searched radius was chosen for the worst case as found, which already meets its target.
        if far_from_settled and not self.radius_is_searched:
            notes += (_UNSETTLED,)
        worst = replace(worst, details={"support_excess": largest_excess})
        return replace(solution, worst=worst, notes=notes, approximate=not settled)

    def conclude(self, radius: float, solution: Solution) -> Solution:
        """An unsettled search depends on the radii tried before, so it is made again alone."""
        before, region = clock.interruptions(), self.support.region
        if region is not None and "support_excess" not in solution.worst.details:
            solution = self._extended(solution, radius, region).timed_since(before)
        if not solution.approximate:
            return solution
        if clock.cuts_short():
            return solution.timed_since(before)
        self._start(_FULL)
        return self.solve(radius)

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        prepared, self._prepared = self._prepared, None
        if prepared is not None and prepared[0] == radius:
            solution = self._certificate(self._dual(radius), prepared[1])
            if solution.gap <= self._fine_allowance(solution, self.tolerance):
                return solution
        self.rank.raise_for(radius)
        self.rank.raise_by_forecast(radius)
        while True:
            solution = self._minimise(radius)
            allowance = self._fine_allowance(solution, self.tolerance)
            self.rank.record(radius, solution.gap, allowance)
            if solution.gap > allowance and clock.cuts_short():
                return solution
            if not self.rank.raise_to_close(solution.gap, allowance):
                return solution

    def _minimise(self, radius: float) -> Solution:
        """The best decision at the present rank."""
        dual = self._dual(radius)
        optimum = dual.minimise(self.loss, self._warm_start)
        if optimum is None:
            optimum = dual.minimise_conic(self.loss, self.near())
        else:
            self._warm_start = optimum.warm_start
        return self._certificate(dual, optimum)

    def _certificate(self, dual: Dual, optimum: Optimum) -> Solution:
        """With the lower bound derived in `dual`."""
        costs = self.loss.values(optimum.x, self.factor.points)
        worst = dual.certify(costs, optimum.weights, optimum.w)
        # What a better decision could save under `q`, and under the centre's share of the mixture.
        bound = worst.attained - optimum.regret
        if worst.kept < 1:
            try:
                bound -= (1 - worst.kept) * (dual.centre @ costs - self.relaxed_nominal.bound)
            except UnboundedError:
                # The centre's share could save any amount, so the mixture is minimised itself.
                with suppress(UnboundedError):
                    _, bound = cutting.best_reply(self.loss, worst.points, worst.weights, optimum.x)
                    return Solution(optimum.x, worst, bound)
                bound = -np.inf
        return Solution(optimum.x, worst, float(bound))

    def worst_case(self, x: Array, radius: float) -> Certificate:
        costs = self.loss.values(x, self.factor.points)
        self.rank.raise_for(radius)
        if self.loss.feasible.discrete and self.factor.rank <= _CHEAP_RANK:
            tolerance = self.tolerance / _DISCRETE_TIGHTENING
        else:
            tolerance = self.tolerance / _TIGHTENING
        while True:
            dual = self._dual(radius)
            weights, w = dual.maximise(costs, _SOLVER_SHARE * tolerance)
            worst = dual.certify(costs, weights, w)
            allowance = self._fine_allowance(Solution(x, worst, worst.attained), tolerance)
            if worst.value - worst.attained > allowance and clock.cuts_short():
                return worst
            if not self.rank.raise_to_close(worst.value - worst.attained, allowance):
                return worst

    def track(self, x: Array, radius: float) -> WorstCase:
        costs = self.loss.values(x, self.factor.points)
        self.rank.raise_for(radius)
        weights, _ = self._dual(radius).maximise(costs, _TRACKING_TOLERANCE)
        value = float(weights @ costs)
        return WorstCase(self.factor.points, weights, value, value)

    def _dual(self, radius: float) -> Dual:
        return Dual(self.factor, self.scenarios.weights, radius)

    def _fine_allowance(self, solution: Solution, tolerance: float) -> float:
        """The allowance, kept small beside the part of the cost that varies.

        A fixed charge would otherwise end the search before it had moved the decision at all.
        """
        allowance = self.allowance(solution, tolerance)
        varying = np.ptp(self.loss.values(solution.x, self.factor.points))
        return float(np.clip(tolerance * varying, tolerance * allowance, allowance))
