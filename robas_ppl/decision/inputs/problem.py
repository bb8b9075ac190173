"""The problem of an `Intervention`: a search over the model's inputs, for each case."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import ExpectedKL
from robas_ppl.ambiguity.limits.base import UnderLimits
from robas_ppl.ambiguity.limits.service import Data
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.ambiguity.transport.sinkhorn import Sinkhorn
from robas_ppl.ambiguity.transport.wasserstein import Wasserstein
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note, one_of_each
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.core.splits import Splitting
from robas_ppl.costs.base import Loss
from robas_ppl.costs.input_space import InputSpace
from robas_ppl.costs.intervention import Intervention
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.decision import bound, model_checks, own_decision
from robas_ppl.decision.basis import digest
from robas_ppl.decision.bound import BoundRows
from robas_ppl.decision.inputs.candidates import Candidates, Numbered, cannot_move_mass
from robas_ppl.decision.inputs.options import options
from robas_ppl.decision.inputs.program import (
    ROUNDS,
    InputEvidence,
    InputProgram,
    InputsUnderLimits,
    cannot_hold_out,
)
from robas_ppl.decision.problem import Decided, Problem, Solved
from robas_ppl.decision.request import Request
from robas_ppl.decision.training_rows import TrainingRows
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.fitting.settings import Settings
from robas_ppl.models import inputs
from robas_ppl.models.inputs import Setting
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.radius.base import Choice, Sample
from robas_ppl.radius.credible import Credible
from robas_ppl.radius.cross_validated import CrossValidated
from robas_ppl.results import advice
from robas_ppl.results.basis import Basis, basis_group
from robas_ppl.results.decision import Distribution, Report
from robas_ppl.results.intervention import Along, Profile, intervention_groups
from robas_ppl.results.schema import Groups
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution

# A value this little beyond a range, relatively, is at its end but for a solver's error.
_SLACK = 1e-6
_MOST_NAMED = 4
# The decision that is left once the inputs are settled.
_NOTHING = np.zeros(1)

_OUTSIDE_THE_BOX = Note(
    Kind.INFEASIBLE_DECISION,
    "x is priced as given, but it is outside a Box of inputs, or breaks the constraints.",
)


def require_suitable(cost: Intervention, model: Model, ambiguity: Ambiguity | None) -> None:
    """Refuse inputs that the model lacks, and a set that cannot work, before any fitting."""
    for name in cost.inputs:
        inputs.locate(model, name)
    if ambiguity is None:
        return
    has_support = getattr(ambiguity, "support", None) is not None
    if isinstance(ambiguity, MMD | Wasserstein | Sinkhorn) or has_support:
        raise cannot_move_mass(ambiguity)
    if isinstance(ambiguity, ExpectedKL):
        raise SettingError(
            "ExpectedKL is empty below a radius that differs from one input to the next, so no one "
            "radius compares them. With an Intervention, use KL or BayesianKL."
        )
    if isinstance(ambiguity._rule, CrossValidated):
        raise cannot_hold_out()


class InputProblem(Problem):
    """Each `x` here is the flat vector of the inputs."""

    programs: Sequence[InputProgram]

    def __init__(
        self, fitted: Fitted, settings: Settings, request: Request, *, compiles: bool = True
    ) -> None:
        cost, model, joint = settings.cost, fitted.model, request.joint
        assert isinstance(cost, Intervention)
        if fitted.draws is None:
            raise SettingError(
                "Empirical() has no model to set an input of. Use another posterior."
            )
        self.fitted, self.settings, self.cost = fitted, settings, cost
        self.ambiguity, self.limits = settings.chosen_set(plain_rows=False), settings.subject_to
        require_suitable(cost, model, self.ambiguity)
        setting = Setting(
            model, cost.inputs, request.given, request.outcome, request.uncensored, request.periods
        )
        self.setting, self.cases = setting, None if joint else setting.cases
        columns = {name: each.columns for name, each in setting.inputs.items()}
        self.space = InputSpace(cost, columns, setting.cases if joint else None)
        if self.case_count > 1 and not model.independent:
            raise SettingError(
                "The model's rows are not independent, so one row's input may change the next. "
                "Pass joint=True, or give one row at a time."
            )
        if self.case_count > 1 and cost.hold:
            raise SettingError(
                "hold gives an input one value for all the rows, which are then one decision. Pass "
                "joint=True."
            )
        if request.x is not None:
            _read(
                request.x, self.space, self.cases
            )  # a mistake in it should not wait for the search
        rows = np.arange(setting.cases.size if setting.cases else 1)
        self.candidates = [
            Candidates(fitted, settings, self.space, ask, request.scenarios, compiles=compiles)
            for ask in (partial(self._query, own) for own in ([rows] if joint else rows[:, None]))
        ]
        self.evidence = [InputEvidence(each) for each in self.candidates]
        self.programs = [each.program for each in self.evidence]
        self.centres = [program.scenarios for program in self.programs]
        are_real = self.ambiguity._rule._outliers_are_real
        self.rows = TrainingRows(fitted, self.candidates[0].first, are_real)
        self.has_doubted_rows = bool(self.rows.doubted.any())

    def _query(self, rows: Array, x: Array) -> Query:
        return self.setting.query(rows, self.space.values(x))

    @property
    def columns(self) -> Axis:
        """Rows that are decided together are the outcome's columns."""
        columns, rows = self.candidates[0].columns, self.setting.cases
        together = self.cases is None and rows is not None and rows.size == columns.size
        return replace(columns, labels=rows.labels) if together and rows else columns

    def sample(self, case: int) -> Sample | None:
        return self.evidence[case].sample(0)

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        raise cannot_hold_out()

    def bound_rows(self, case: int) -> BoundRows:
        """No rows are like the outcome until the inputs are settled."""
        return BoundRows(None)

    def choose(self) -> list[list[Choice]]:
        return [self._choices(each) for each in self.evidence]

    def _choices(self, evidence: InputEvidence) -> list[Choice]:
        program, rule = evidence.program, self.ambiguity._rule
        if self.limits and isinstance(rule, Credible) and rule.premium is not None:
            # Caution for the cost's sake would tighten the limits, at a price beyond any premium.
            x = program.candidates.example
            return [Choice(0.0, Solution(x, program.at_centre(x), -np.inf))]
        for _ in range(ROUNDS):
            (choices,) = rule._choose(evidence)
            if self.limits:
                return choices  # only their radii are used
            for choice in choices:
                program.profiles(choice.solution.x, choice.radius)
            if all(np.array_equal(program.solve(c.radius).x, c.solution.x) for c in choices):
                break
        # The last profile may have found a better point still.
        return [replace(c, solution=program.finished(program.solve(c.radius))) for c in choices]

    def under_limits(
        self,
        limits: Sequence[AnyLimit],
        ambiguity: Ambiguity,
        centre: Scenarios,
        loss: Loss,
        data: Data | None = None,
    ) -> UnderLimits:
        assert isinstance(loss, Numbered)
        return InputsUnderLimits(loss.candidates, ambiguity)

    def priced(self, x: object, best: list[Solved]) -> list[list[Choice]]:
        choices = []
        xs = _read(x, self.space, self.cases)
        for program, solved, own in zip(self.programs, best, xs, strict=True):
            inside = any(region.contains(own, _SLACK) for region in self.space.regions)
            notes, own_choices = () if inside else (_OUTSIDE_THE_BOX,), []
            for best_one in solved.choices:
                worst = program.worst_case(own, best_one.radius)
                solution = program.finished(Solution(own, worst, best_one.solution.worst.value))
                own_choices.append(Choice(best_one.radius, solution, notes))
            choices.append(own_choices)
        return choices

    def cost_figures(self, case: int, xs: Sequence[Array]) -> list[tuple[float, float]]:
        candidates, figures = self.candidates[case], []
        for x in xs:
            ((on_rows, _),) = candidates.settled(x).cost_figures(0, [_NOTHING])
            # Rows that are moved to other inputs do not show how unsure the effect of that is.
            by_draw, nominal = candidates.means_by_draw(x), self.programs[case].nominal_cost(x)
            margin = max(float(np.quantile(by_draw, bound.LEVEL) - by_draw.mean()), 0.0)
            figures.append((float(np.maximum(on_rows, nominal + margin)), candidates.at(x).error))
        return figures

    def if_real(self, case: int) -> Program | None:
        own = self.candidates[case]
        if (first := self.fitted.if_real(own.first)) is None:
            return None
        settings = replace(self.settings, ambiguity=Nominal())
        ask, compiles = own.trials.ask, own.trials.compiles
        return InputProgram(
            Candidates(
                self.fitted, settings, self.space, ask, own.scenario_count, first, compiles=compiles
            )
        )

    def outcomes(self, case: int, x: Array, points: Array) -> Array:
        return self.candidates[case].at(x).outcomes[points[:, 0].astype(int)]

    def check(self, solved: list[Solved], report: Report) -> tuple[Note, ...]:
        xs = [choice.solution.x for each in solved for choice in each.choices]
        notes = list(_outside(self.space, self.setting, xs))
        for candidates, each in zip(self.candidates, solved, strict=True):
            chosen = [choice.solution.x for choice in each.choices]
            checked = [candidates.trials.checked(x) for x in chosen]
            (program,) = candidates.settled(chosen[0]).programs
            rows = TrainingRows(self.fitted, checked[0], self.rows.are_real)
            choice = Choice(0.0, Solution(_NOTHING, program.at_centre(_NOTHING), -np.inf))
            notes += model_checks.of_the_model(rows, self.cost, [Solved(program, [choice])])
        if discounted := model_checks.discounted(self.rows, self.settings, report, None):
            notes.append(discounted)
        if self.case_count > 1 and self.cost._constrained:
            notes.append(advice.constrained_alone(self.case_count))
        return self.setting.notes + one_of_each(notes)

    def groups(self, decided: Decided) -> Groups:
        """The usual ones, with each decision's own centre, and the cost along each input."""
        centres, profiles, listed = [], [], []
        for case, (program, solved) in enumerate(zip(self.programs, decided.solved, strict=True)):
            if solved.limits and isinstance(solved.limits.limited, InputsUnderLimits):
                program = solved.limits.limited.program
            for choice in solved.choices:
                x, centre = choice.solution.x, program.scenarios
                centres.append(Distribution(self.outcomes(case, x, centre.points), centre.weights))
                profiles.append(_profiles(program, x, choice.radius))
                listed.append(options(program, x, choice.radius))
        along = _along(self.space, self.setting)
        groups = intervention_groups(decided.report, centres, profiles, along, listed)
        # Each case's first candidate has the same inputs every time, and its other covariates.
        known = "".join(digest(each.first.covariates) for each in self.candidates)
        groups["basis"] = basis_group(Basis(np.empty((0, 0)), False, known, None))
        groups["decision"].attrs["assumption"] = (
            f"the model is read as causal in {', '.join(self.space.cost.inputs)}; anything it "
            "leaves out that moved both that and the outcome in the data biases this decision"
        )
        return groups


def _read(own: object, space: InputSpace, cases: Axis | None) -> Array:
    """The user's inputs for each case, `(case, entry)`."""
    if not isinstance(own, Mapping) or set(own) != set(space.axes):
        raise DataError(f"x must be a dict with a value for each of {list(space.axes)}.")
    xs = np.empty((cases.size if cases else 1, len(space.entries)))
    for name, value in own.items():
        at, called = space.positions(name), f"x[{name!r}]"
        if listed := space.entries[at[0]].options:
            picked = pd.Series(value)
            if not picked.isin(listed).all():
                raise DataError(f"{called} is {value!r}, but its options are {list(listed)}.")
            value = picked.map(listed.index)
        table = own_decision.numbers(called, value)
        xs[:, at] = own_decision.in_order(called, table, space.axes[name], cases)
    if not np.isfinite(xs).all():
        raise DataError("x has missing or infinite values. Give every entry of the decision.")
    return xs


def _profiles(program: InputProgram, x: Array, radius: float) -> list[Profile]:
    profiles, entries = [], program.candidates.space.entries
    for position, points in enumerate(program.profiles(x, radius)):
        entry = entries[position]
        values = np.array(points)[:, position]
        if entry.options and not entry.is_text:
            values = np.array(entry.options, float)[values.astype(int)]
        profiles.append(
            Profile(
                values,
                np.array([program.values(point, 0.0)[0] for point in points]),
                np.array([program.values(point, radius)[0] for point in points]),
                np.array([program.goal(radius).allows(point) for point in points]),
                [point is x for point in points].index(True),
            )
        )
    return profiles


def _along(space: InputSpace, setting: Setting) -> list[Along]:
    along = []
    for name, each in setting.inputs.items():
        for i, position in enumerate(space.positions(name)):
            entry, low, high = space.entries[position], np.nan, np.nan
            if each.seen.dtype.kind in "biuf" and not entry.is_text:
                seen = each.seen[:, i % each.seen.shape[1]].astype(float)
                low, high = np.nanmin(seen), np.nanmax(seen)
            along.append(Along(entry.label, low, high, tuple(map(str, entry.options))))
    return along


def _outside(space: InputSpace, setting: Setting, xs: list[Array]) -> tuple[Note, ...]:
    """A warning for inputs unlike any in the data. A label that is never seen may be a misprint."""
    found, along = [], _along(space, setting)
    for entry, seen, values in zip(space.entries, along, np.transpose(xs), strict=True):
        if entry.is_text:
            known = set(setting.inputs[entry.name].seen.ravel().tolist())
            found += [f"{entry.name} is never {o!r} there" for o in entry.options if o not in known]
            continue
        numbers = np.array(entry.options, float)[values.astype(int)] if entry.options else values
        beyond = np.maximum(seen.low - numbers, numbers - seen.high)
        if beyond.max() > _SLACK * (seen.high - seen.low):
            found.append(
                f"{entry.label} is {numbers[beyond.argmax()]:.4g}, and there it ranges from "
                f"{seen.low:.4g} to {seen.high:.4g}"
            )
    if not found:
        return ()
    text = (
        f"The inputs are outside the range of the data: {'; '.join(found[:_MOST_NAMED])}. That "
        "rests on the model's form alone. Keep inputs within the data, or try the value out first."
    )
    return (Note(Kind.EXTRAPOLATION, text),)
