"""One case's decision under its limits, at a given radius."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits import prices
from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.ambiguity.limits.base import Cuts, LimitedSolution, UnderLimits
from robas_ppl.ambiguity.limits.ceiling import Ceiling, Cut
from robas_ppl.ambiguity.limits.radius import of_ceiling, of_service
from robas_ppl.ambiguity.limits.service import Chance, Data, Fill, Service
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, SolverError, UnboundedError
from robas_ppl.core.limit_status import Accuracy, LimitStatus
from robas_ppl.core.notes import Kind
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.costs.feasible import Feasible
from robas_ppl.costs.limits import AnyLimit, FillRate, ServiceLevel
from robas_ppl.costs.restricted import Rehoused, Restricted
from robas_ppl.solvers import conic
from robas_ppl.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

# Each round is a whole solve. A smooth set takes five to ten.
_MOST_ROUNDS = 60
# Half-widths of boxes, in scales of the decision. A cost that falls in the last one is unbounded.
_REACHES = 4.0 ** np.arange(1, 10, 2)
# A floor this little above a whole number, relatively, is that number but for rounding.
_ROUNDING = 1e-12
# The best level that can be met is found to this many decimals.
_DECIMALS = 3
# Each round towards a first decision may take this share of the time that is left. If no decision
# is as far below the ceilings as they aim, the margins shrink to this share, and at last to none.
_FIRST_DECISION_SHARE, _RETREAT, _MOST_RETREATS = 0.2, 0.25, 3

_UNSETTLED = (
    f"No decision was found to meet the Limit in {_MOST_ROUNDS} rounds of cuts. Loosen it a "
    "little, or use a KL set."
)


class Limited(UnderLimits):
    """`loss` under `limits`, for the set around `centre`. Each `x` here is the loss's flat one.

    `data` are rows that must vouch for each service limit as well.
    """

    def __init__(
        self,
        limits: Sequence[AnyLimit],
        ambiguity: Ambiguity,
        centre: Scenarios,
        loss: Loss,
        data: Data | None = None,
        *,
        on_total: bool,
    ) -> None:
        self.ambiguity, self.centre, self.loss = ambiguity, centre, loss
        self.entries = loss.decision(np.zeros(loss.size)).size
        self.limits: list[Service | Ceiling] = []
        for limit in limits:
            if isinstance(limit, ServiceLevel):
                self.limits.append(Chance(limit, ambiguity, centre, loss, data, on_total=on_total))
            elif isinstance(limit, FillRate):
                self.limits.append(Fill(limit, ambiguity, centre, loss, data, on_total=on_total))
            else:
                self.limits.append(Ceiling(limit, ambiguity, centre, loss))
        self.services = [limit for limit in self.limits if isinstance(limit, Service)]
        self.ceilings = [limit for limit in self.limits if isinstance(limit, Ceiling)]

    def radii(self, x: Array, level: float, rows: float | None) -> list[float]:
        of_services = [of_service(each, level, rows) for each in self.services]
        return of_services + [of_ceiling(each, x, level, rows) for each in self.ceilings]

    def statuses(self, x: Array, radius: float) -> list[LimitStatus]:
        return [each for limit in self.limits for each in self._statuses(limit, x, radius)]

    def _statuses(self, limit: Service | Ceiling, x: Array, radius: float) -> list[LimitStatus]:
        if isinstance(limit, Ceiling):
            return [limit.status(x[: self.entries], radius)]
        return limit.statuses(x[: self.entries], radius)

    def solve(self, radius: float) -> LimitedSolution:
        floors = {service: service.floors(radius) for service in self.services}
        try:
            feasible = self._above(list(floors.values()))
            solution, cuts = self._in_time(feasible, radius)
        except (InfeasibleError, SolverError):
            # Cuts that leave no decision may stall a solver before it can prove that.
            if reason := self._reason(floors, radius):
                raise InfeasibleError(reason) from None
            raise
        return LimitedSolution(solution, floors, cuts)

    def of_ceiling(self, ceiling: Ceiling) -> Loss:
        """A ceiling's loss, on the decisions that the cost's own constraints allow."""
        return Rehoused(ceiling.loss, self._for_ceiling(self.loss.feasible, ceiling))

    def priced(self, met: LimitedSolution, radius: float) -> list[LimitStatus]:
        """The statuses of a solution, with their shadow prices."""
        highest = self._highest(list(met.floors.values()))
        binding = [(ceiling, cuts) for ceiling, cuts in met.cuts.items() if cuts]
        of_floors, of_ceilings = prices.multipliers(
            self.loss, met.solution, self.centre.points, highest, binding
        )
        by_ceiling = dict(zip((ceiling for ceiling, _ in binding), of_ceilings, strict=True))
        statuses = []
        for limit in self.limits:
            for j, status in enumerate(self._statuses(limit, met.solution.x, radius)):
                if isinstance(limit, Ceiling):
                    statuses.append(replace(status, shadow_price=by_ceiling.get(limit, 0.0)))
                    continue
                floor, price = met.floors[limit][j], 0.0
                if floor == highest[j] and status.required and of_floors[j]:
                    price = of_floors[j] * limit.floor_slope(j, floor, radius)
                at_edge = limit.is_at_edge(j, floor, status.worst_case)
                statuses.append(replace(status, shadow_price=price, at_edge=at_edge))
        return statuses

    def _highest(self, floors: Sequence[Array]) -> Array:
        """The floor of each entry of `x`; its helper variables have none."""
        highest = np.full(self.loss.size, -np.inf)
        for each in floors:
            highest[: self.entries] = np.maximum(highest[: self.entries], each)
        return highest

    def _above(self, floors: Sequence[Array]) -> Feasible:
        own, highest = self.loss.feasible, self._highest(floors)
        whole = np.ceil(highest * (1 - _ROUNDING * np.sign(highest)))
        lower = np.maximum(own.lower, np.where(own.integer, whole, highest))
        if (lower > own.upper).any() or np.isposinf(lower).any():
            raise InfeasibleError("No order within the bounds meets the limits.")
        return replace(own, lower=lower)

    def _in_time(self, feasible: Feasible, radius: float) -> tuple[Solution, Cuts]:
        """No round of cuts but the last meets the ceilings. So under a time limit, some decision
        that does is found first, and stands if time runs out before the best is found."""
        if self.ceilings and clock.remaining() < np.inf:
            with suppress(UnboundedError):
                first = self._first_decision(feasible, radius)
                before = clock.interruptions()
                with clock.dispensable():
                    return self._minimise(self.loss, feasible, self.ceilings, radius)
                return first[0].timed_since(before), first[1]
        return self._minimise(self.loss, feasible, self.ceilings, radius)

    def _first_decision(self, feasible: Feasible, radius: float) -> tuple[Solution, Cuts]:
        """A decision that meets the ceilings, in a few cheap rounds, and with no bound.

        The rounds minimise the nominal cost, and relax whole numbers until the ceilings hold. Cuts
        reach a ceiling only in the limit, so these aim below it, by as much as it was missed.
        """
        cuts: Cuts = {ceiling: [] for ceiling in self.ceilings}
        margins, retreats = dict.fromkeys(self.ceilings, 0.0), 0
        region = replace(feasible, integer=np.zeros_like(feasible.integer), switched=False)
        for _ in range(_MOST_ROUNDS):
            aimed = {c: [cut.raised(margins[c]) for cut in each] for c, each in cuts.items()}
            loss = Restricted(self.loss, self._within(region, aimed))
            try:
                with clock.part(_FIRST_DECISION_SHARE, counted=False):
                    x = Nominal()._program(self.centre, loss).nominal.x
            except (InfeasibleError, SolverError):
                if not any(margins.values()):
                    raise
                retreats += 1
                kept = _RETREAT if retreats < _MOST_RETREATS else 0.0
                margins = {ceiling: kept * margin for ceiling, margin in margins.items()}
                continue
            missed = self._missed(x, self.ceilings, radius)
            for ceiling, cut in missed.items():
                if cuts[ceiling] and retreats < _MOST_RETREATS:
                    margins[ceiling] += cut.worst.value - ceiling.at_most
                cuts[ceiling].append(cut)
            if not missed and region.discrete == feasible.discrete:
                against = Adversary(self.ambiguity, self.centre, self.loss, None)
                approximate = against.accuracy == Accuracy.APPROXIMATE
                return Solution(x, against(x, radius), -np.inf, approximate=approximate), cuts
            if not missed:
                region = feasible
        raise SolverError(_UNSETTLED)

    def _missed(self, x: Array, ceilings: Sequence[Ceiling], radius: float) -> dict[Ceiling, Cut]:
        """The worst case of each ceiling that `x` passes."""
        decision = x[: self.entries]
        cuts = {ceiling: ceiling.cut(decision, radius) for ceiling in ceilings}
        return {
            c: cut for c, cut in cuts.items() if cut.worst.value > c.at_most + c.allowance(decision)
        }

    def _minimise(
        self, loss: Loss, feasible: Feasible, ceilings: Sequence[Ceiling], radius: float
    ) -> tuple[Solution, Cuts]:
        """Solve, add the worst distribution of each ceiling that is passed, and solve again.

        Each solve is of a relaxation, so the first decision that meets the ceilings is the best.
        """
        cuts: Cuts = {ceiling: [] for ceiling in ceilings}
        on_set = Restricted if loss is self.loss else Rehoused

        def holds(solution: Solution) -> bool:
            """If it does not, the ceilings that it passes gain a cut."""
            missed = self._missed(solution.x, ceilings, radius)
            for ceiling, cut in missed.items():
                cuts[ceiling].append(cut)
            return not missed

        for _ in range(_MOST_ROUNDS):
            region = self._within(feasible, cuts)
            try:
                solution = self._optimum(on_set(loss, region), radius)
            except UnboundedError:
                # The cuts so far may not bound a cost that the ceilings do.
                nearby = self._boxed_optima(on_set, loss, region, radius)
                if not ceilings or all(map(holds, nearby)):
                    raise
                continue
            if holds(solution):
                return solution, cuts
        raise SolverError(_UNSETTLED)

    def _optimum(self, loss: Loss, radius: float) -> Solution:
        program = self.ambiguity._program(self.centre, loss)
        solution = program.solve(radius)
        if self.ambiguity._rule._searches:
            solution = program.conclude(radius, solution)
        # A radius that no longer matters to the cost still matters to the limits.
        notes = tuple(note for note in solution.notes if note.kind != Kind.DEGENERATE_RADIUS)
        return replace(solution, notes=notes)

    def _boxed_optima(
        self, on_set: type[Rehoused], loss: Loss, region: Feasible, radius: float
    ) -> Iterator[Solution]:
        """The best decision within each of a series of growing boxes."""
        start, scale = loss.start(self.centre.points)
        scale = np.where(np.arange(loss.size) < self.entries, scale, np.inf)
        for reach in _REACHES:
            lower, upper = region.clean(start - reach * scale), region.clean(start + reach * scale)
            boxed = on_set(loss, replace(region, lower=lower, upper=upper))
            try:
                solution = self._optimum(boxed, radius)
            except InfeasibleError:
                continue
            yield solution

    def _within(self, feasible: Feasible, cuts: Cuts) -> Feasible:
        made = [(ceiling, list(each)) for ceiling, each in cuts.items() if each]
        if not made:
            return feasible

        def other(x: cp.Expression) -> list[cp.Constraint]:
            own = feasible.other(x) if feasible.other else []
            return own + [ceiling.constraint(x[: self.entries], each)[0] for ceiling, each in made]

        return replace(feasible, other=other)

    def _reason(self, floors: dict[Service, Array], radius: float) -> str | None:
        """The first limit that cannot be added to those before it, with its best level.

        None if the fault lies with the cost's own constraints, or if the limits can be met.
        """
        if not self._admits([]):
            return None
        where = f" for every distribution in the set (radius {radius:.3g})" if radius else ""
        held: list[Array] = []
        for service in self.services:
            if not self._admits([*held, floors[service]]):
                return (
                    f"No decision meets the {service.kind}{where}. {_given(bool(held))}, the best "
                    f"level that every order can reach is {self._best(service, held, radius):g}. "
                    "Lower p, loosen the constraints, or lower the radius."
                )
            held.append(floors[service])
        for count, ceiling in enumerate(self.ceilings):
            region = self._for_ceiling(self._above(held), ceiling)
            with suppress(UnboundedError):
                best, _ = self._minimise(ceiling.loss, region, self.ceilings[:count], radius)
                least = ceiling.cut(best.x[: self.entries], radius).worst.value
                if least > ceiling.at_most:
                    return (
                        f"No decision meets the Limit of {ceiling.at_most:g}{where}. "
                        f"{_given(bool(held or count))}, the best level is {least:.6g}. Raise "
                        "at_most above that, loosen the constraints, or lower the radius."
                    )
        return None

    def _admits(self, floors: Sequence[Array]) -> bool:
        import cvxpy as cp

        try:
            loss = Restricted(self.loss, self._above(floors))
            problem = conic.Problem(loss, self.centre.points, integer=True)
            problem.minimise(0 * cp.sum(problem.step), [])
        except InfeasibleError:
            return False
        return True

    def _best(self, service: Service, held: list[Array], radius: float) -> float:
        """The highest cap on the required levels at which they can all be met, rounded down."""
        steps = 10**_DECIMALS
        low, high = 0, steps
        while high - low > 1:
            middle = (low + high) // 2
            if self._admits([*held, service.floors(radius, cap=middle / steps)]):
                low = middle
            else:
                high = middle
        return low / steps

    def _for_ceiling(self, feasible: Feasible, ceiling: Ceiling) -> Feasible:
        """The same decisions, as the `x` of a ceiling's loss, whose helper variables differ."""
        import cvxpy as cp

        entries, helpers = self.entries, self.loss.size - self.entries
        if not helpers:
            return feasible.with_helpers(ceiling.loss.size - entries)

        def other(decision: cp.Expression) -> list[cp.Constraint]:
            x = cp.hstack([decision, cp.Variable(helpers)])
            linear, _ = replace(feasible, other=None).constraints(x, np.ones(x.size))
            return linear + (feasible.other(x) if feasible.other else [])

        box = Feasible.box(feasible.lower[:entries], feasible.upper[:entries])
        integer = feasible.integer[:entries]
        own = replace(box, integer=integer, other=other, switched=feasible.switched)
        return own.with_helpers(ceiling.loss.size - entries)


def _given(other_limits: bool) -> str:
    return "With the constraints and the other limits" if other_limits else "With the constraints"
