"""What the pipeline asks of a problem, and what it gets back for each case."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.base import UnderLimits
from robas_ppl.ambiguity.limits.problem import Limited
from robas_ppl.ambiguity.limits.service import Data
from robas_ppl.ambiguity.limits.stock import StockLimited
from robas_ppl.calibration.tuning import TUNING
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.limit_status import LimitStatus
from robas_ppl.core.notes import Note
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.costs.stock.loss import StockLoss
from robas_ppl.costs.total import is_on_total
from robas_ppl.decision import bound, own_decision
from robas_ppl.decision.bound import BoundRows
from robas_ppl.radius.base import Choice, Evidence, SeparateRule
from robas_ppl.radius.search import Search, in_step
from robas_ppl.results.decision import Report
from robas_ppl.solvers.program import Program


@dataclass(frozen=True)
class SolvedLimits:
    """One case's limits.

    Attributes
    ----------
    statuses
        For each radius.
    nominal_optimum
        The best decision that meets the limits under the scenarios alone, and its expected cost.
    raised_radius
        Whether the limits needed a larger radius than the cost did.
    """

    own: Sequence[AnyLimit]
    limited: UnderLimits
    statuses: list[list[LimitStatus]]
    nominal_optimum: tuple[Array | None, float]
    raised_radius: bool


@dataclass(frozen=True)
class Solved:
    """One case, with a choice for each radius. Its program knows nothing of any limits."""

    program: Program
    choices: list[Choice]
    limits: SolvedLimits | None = None


@dataclass(frozen=True)
class Decided:
    """Each case's solutions, those as plain figures, and the warnings."""

    solved: list[Solved]
    report: Report
    notes: tuple[Note, ...]


class Problem(Evidence):
    """A cost, a set and limits, with a program for each case or one that serves them all.

    Attributes
    ----------
    centres
        The scenarios that each program was made from.
    cases
        None if there is one decision, and so no such dimension.
    has_doubted_rows
        Whether rows were discounted that may be real.
    chosen
        What `choose` gives, if that was found beside other problems.
    """

    cost: Cost
    ambiguity: Ambiguity
    centres: Sequence[Scenarios]
    limits: Sequence[AnyLimit] = ()
    cases: Axis | None = None
    has_doubted_rows = False
    tuning = TUNING
    chosen: list[list[Choice]] | None = None

    @property
    def case_count(self) -> int:
        return self.cases.size if self.cases else 1

    @property
    def columns(self) -> Axis:
        return self.centres[0].columns

    def choose(self) -> list[list[Choice]]:
        """For each program, the solution at each radius that the set's rule chooses."""
        return self.chosen or self.ambiguity._rule._choose(self)

    @abstractmethod
    def bound_rows(self, case: int) -> BoundRows: ...

    def under_limits(
        self,
        limits: Sequence[AnyLimit],
        ambiguity: Ambiguity,
        centre: Scenarios,
        loss: Loss,
        data: Data | None = None,
    ) -> UnderLimits:
        if isinstance(loss, StockLoss):
            return StockLimited(limits, ambiguity, centre, loss)
        return Limited(limits, ambiguity, centre, loss, data, on_total=is_on_total(self.cost))

    def cost_figures(self, case: int, xs: Sequence[Array]) -> list[tuple[float, float]]:
        """`cost_bound` and `simulation_error`, for each of a case's decisions."""
        program = self.programs[case % len(self.programs)]
        return bound.figures(
            program.loss, program.scenarios, self.bound_rows(case), xs, self.tuning
        )

    def priced(self, x: object, best: list[Solved]) -> list[list[Choice]]:
        """The user's own decision in the same sets as the `best`, so that the two compare."""
        decisions = own_decision.read(x, self.programs[0].loss, self.cases)
        return [
            [own_decision.priced(each.program, own, c, self.cost) for c in each.choices]
            for each, own in zip(best, decisions, strict=True)
        ]

    def if_real(self, case: int) -> Program | None:
        """The nominal program if the doubted rows are real; None if that is not known."""
        return None

    def outcomes(self, case: int, x: Array, points: Array) -> Array:
        """The outcomes that a program's points stand for."""
        return points

    def check(self, solved: list[Solved], report: Report) -> tuple[Note, ...]:
        """The warnings that need the data or the model, as well as the solution."""
        return ()


def choose_together(problems: Sequence[Problem]) -> None:
    """Set `chosen` where the rule allows. A problem that fails is left to fail again alone."""

    def or_nothing(search: Search[list[Choice]]) -> Search[list[Choice]]:
        try:
            return (yield from search)
        except Exception:
            return []

    rules = {p: rule for p in problems if isinstance(rule := p.ambiguity._rule, SeparateRule)}
    places = [(problem, case) for problem in rules for case in range(len(problem.programs))]
    searches = [or_nothing(rules[problem]._search(problem, case)) for problem, case in places]
    found = iter(in_step(searches, [problem.programs[case] for problem, case in places]))
    for problem in rules:
        own = [next(found) for _ in problem.programs]
        problem.chosen = own if all(own) else None
