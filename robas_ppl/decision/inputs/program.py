"""An intervention's candidates as a set, a radius rule and the limits see them."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.ambiguity.limits.base import LimitedSolution, UnderLimits
from robas_ppl.ambiguity.limits.radius import reaching
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.ambiguity.reweighting import qualified
from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, SettingError
from robas_ppl.core.limit_status import Accuracy, LimitStatus
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Needs, Scenarios
from robas_ppl.core.splits import Splitting
from robas_ppl.decision.inputs.candidates import Candidates, Numbered
from robas_ppl.radius.base import Evidence, Sample
from robas_ppl.solvers.input_search import Goal
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

# A profile may come upon a better point, from which the search starts again: this often at most.
ROUNDS = 3

_STILL_IMPROVING = Note(
    Kind.UNFINISHED_DESCENT,
    "The search over the inputs was still improving when it stopped. Narrow their Box.",
)


class InputProgram(Program):
    """The set's own worst case, minimised by a search over the inputs; `limited` or not."""

    loss: Numbered

    def __init__(
        self, candidates: Candidates, ambiguity: Ambiguity | None = None, *, limited: bool = False
    ) -> None:
        self.candidates, self.ambiguity = candidates, ambiguity or candidates.ambiguity
        self.limits = candidates.limits if limited else []
        losses = [Numbered(candidates, which) for which in range(1 + len(self.limits))]
        self._sets = [self.ambiguity._program(candidates.centre(), loss) for loss in losses]
        first = self._sets[0]
        super().__init__(first.scenarios, losses[0])
        self.smallest, self.guess = first.smallest, first.guess
        self.largest, self.drifts_to_the_edge = first.largest, first.drifts_to_the_edge
        self._values: dict[tuple[bytes, float], Array] = {}

    @cached_property
    def nominal(self) -> Solution:
        return self.solve(0.0)

    def worst_case(self, x: Array, radius: float, which: int = 0) -> WorstCase:
        own = self._sets[which]
        return own.worst_case(x, radius) if radius > 0 else own.at_centre(x)

    def values(self, x: Array, radius: float) -> Array:
        """The worst case of the cost, and then of each limit's function."""
        if (key := (x.tobytes(), radius)) not in self._values:
            worst = [self.worst_case(x, radius, which) for which in range(len(self._sets))]
            self._values[key] = np.array([each.value for each in worst])
        return self._values[key]

    def _slopes(self, x: Array, radius: float) -> Array | None:
        rows = []
        for which in range(len(self._sets)):
            rows.append(self.candidates.gradient(x, which, self.worst_case(x, radius, which)))
            if rows[-1] is None:
                return None
        return np.array(rows)

    def goal(self, radius: float) -> Goal:
        return Goal(
            (radius, len(self.limits)),
            partial(self.values, radius=radius),
            partial(self._slopes, radius=radius),
            np.array([limit.at_most for limit in self.limits], float),
        )

    def solve(self, radius: float) -> Solution:
        """Where no value meets the limits, the one that comes nearest."""
        search = self.candidates.search
        x = search.best(self.goal(radius))
        # The best of all the options is proved. A descent proves nothing.
        worst = self.worst_case(x, radius)
        return Solution(
            x, worst, worst.value if search.is_exhaustive else -np.inf, search.converged
        )

    def profiles(self, x: Array, radius: float) -> list[list[Array]]:
        """For each entry, the points along it. The search learns of them."""
        search, goal = self.candidates.search, self.goal(radius)
        return [search.along(entry, x, goal) for entry in range(len(x))]

    def finished(self, solution: Solution) -> Solution:
        solution = qualified(solution, self.scenarios, warn=not self.ambiguity._rule._searches)
        notes = solution.notes if solution.converged else (*solution.notes, _STILL_IMPROVING)
        converged = solution.converged and not clock.interruptions()
        return replace(solution, converged=converged, notes=notes)


def _with_draws(candidates: Candidates, centre: Scenarios) -> Scenarios:
    first = len(centre.points)
    draws = np.arange(len(candidates.means_by_draw(candidates.example)), dtype=float)
    return replace(centre, by_draw=first + draws[:, None, None])


class InputEvidence(Evidence):
    """For a radius rule: the draws and the rows, as numbers that follow the scenarios'."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self.program = candidates, InputProgram(candidates)
        self.programs, self._first_row = [self.program], 0
        if Needs.BY_DRAW in candidates.ambiguity._needs:
            self.program.scenarios = centre = _with_draws(candidates, self.program.scenarios)
            assert centre.by_draw is not None
            self._first_row = int(centre.by_draw.max()) + 1

    @property
    def centre_is_refuted(self) -> bool:
        return self.candidates.settled(self.candidates.example).centre_is_refuted

    def sample(self, case: int) -> Sample | None:
        rows = self.candidates.settled(self.candidates.example).sample(0)
        if rows is None:
            return None
        numbers = self._first_row + np.arange(len(rows.counts), dtype=float)
        return Sample(numbers[:, None], rows.counts)

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        raise cannot_hold_out()


class InputsUnderLimits(UnderLimits):
    def __init__(self, candidates: Candidates, ambiguity: Ambiguity) -> None:
        self.candidates, self.ambiguity = candidates, ambiguity
        self.program = InputProgram(candidates, ambiguity, limited=True)

    def radii(self, x: Array, level: float, rows: float | None) -> list[float]:
        """A limit's error is measured where it binds, which `x` need not be near. It is the
        posterior's alone, since the rows were made at other inputs."""
        candidates = self.candidates
        x = InputProgram(candidates, Nominal(), limited=True).solve(0.0).x
        centre, radii = _with_draws(candidates, candidates.centre()), []
        for which in range(1, len(candidates.functions)):
            adversary = Adversary(self.ambiguity, centre, Numbered(candidates, which), 1.0)
            radii.append(reaching(adversary, x, level, None))
        return radii

    def solve(self, radius: float) -> LimitedSolution:
        program, solution = self.program, self.program.solve(radius)
        for _ in range(ROUNDS):
            program.profiles(solution.x, radius)
            last, solution = solution, program.solve(radius)
            if np.array_equal(last.x, solution.x):
                break
        for number, status in enumerate(self.statuses(solution.x, radius), 1):
            if status.slack < 0:
                raise InfeasibleError(self._unmet(number, status, solution.x, radius))
        return LimitedSolution(program.finished(solution))

    def priced(self, met: LimitedSolution, radius: float) -> list[LimitStatus]:
        """A limit binds if it is broken by some cheaper value that was tried."""
        program, x = self.program, met.solution.x
        tried = np.array([program.values(each, radius) for each in self.candidates.search.tried])
        cheaper = tried[tried[:, 0] < program.values(x, radius)[0], 1:]
        binds = np.ravel((cheaper > program.goal(radius).at_most).any(axis=0))
        statuses = zip(self.statuses(x, radius), binds, strict=True)
        return [replace(status, binds=bool(own)) for status, own in statuses]

    def _unmet(self, number: int, status: LimitStatus, x: Array, radius: float) -> str:
        name = "the Limit" if len(self.program.limits) == 1 else f"Limit {number}"
        inputs = {n: np.asarray(v).tolist() for n, v in self.candidates.space.values(x).items()}
        worst = f" at worst, and {status.nominal:.4g} as forecast" if radius else ""
        remedy = "Raise time_limit" if clock.interruptions() else "Loosen it, or widen the inputs"
        return (
            f"No value of the inputs was found to meet {name} of {status.required:g}. The nearest, "
            f"{inputs}, gives {status.worst_case:.4g}{worst}. {remedy}."
        )

    def statuses(self, x: Array, radius: float) -> list[LimitStatus]:
        levels = (self.program.values(x, each)[1:] for each in (radius, 0.0))
        return [
            LimitStatus("Limit", "", most, worst, nominal, most - worst, Accuracy.APPROXIMATE)
            for most, worst, nominal in zip(self.program.goal(radius).at_most, *levels, strict=True)
        ]


def cannot_hold_out() -> SettingError:
    return SettingError(
        "CrossValidated needs held-out rows at the inputs that are chosen, and the data have only "
        "the inputs that were used. With an Intervention, use Credible() or a number."
    )
