"""`decide` and `evaluate` for an `Intervention`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import KL, ExpectedKL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.ambiguity.reweighting import qualified
from robas_ppl.ambiguity.transport.sinkhorn import Sinkhorn
from robas_ppl.ambiguity.transport.wasserstein import Wasserstein
from robas_ppl.core import checks, clock
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note, one_of_each
from robas_ppl.core.scenarios import Figures
from robas_ppl.costs.input_space import InputSpace
from robas_ppl.costs.intervention import Intervention
from robas_ppl.models import inputs
from robas_ppl.models.inputs import Setting
from robas_ppl.models.model import Model
from robas_ppl.radius.base import Choice
from robas_ppl.radius.cross_validated import CrossValidated
from robas_ppl.results import advice
from robas_ppl.results.decision import Appraisal, Case, Decision, Distribution, Report
from robas_ppl.results.intervention import Along, Profile, intervention_groups
from robas_ppl.results.schema import Groups
from robas_ppl.solvers.solution import Solution
from robas_ppl.workflow import own_decision
from robas_ppl.workflow.appraisal import appraise
from robas_ppl.workflow.candidates import (
    Candidates,
    InputEvidence,
    InputProgram,
    cannot_hold_out,
    cannot_move_mass,
)
from robas_ppl.workflow.decision import Solved
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.request import Request
from robas_ppl.workflow.review import review
from robas_ppl.workflow.settings import Settings

# A profile may come upon a better point, from which the search starts again: this often at most.
_ROUNDS = 3
# The level of `cost_bound`.
_LEVEL = 0.9
# A value this little beyond a range, relatively, is at its end but for a solver's error.
_SLACK = 1e-6
_MOST_NAMED = 4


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


@dataclass(frozen=True)
class _Priced:
    """One case at one radius. `x` is the flat vector of the inputs."""

    x: Array
    decision: Decision
    centre: Distribution
    profiles: list[Profile]
    notes: tuple[Note, ...]


def intervene(
    fitted: FittedModel,
    settings: Settings,
    request: Request,
) -> tuple[Groups, tuple[Note, ...]]:
    """The groups at the best inputs, or at the user's own, and the warnings to raise."""
    own, outcome, joint = request.x, request.outcome, request.joint
    cost, ambiguity, model = settings.cost, settings.ambiguity or KL(), fitted.model
    assert isinstance(cost, Intervention)
    if settings.subject_to:
        raise SettingError(
            "subject_to limits an order or another convex decision, not an Intervention. Bound "
            "the inputs with their Box or constraints=, or add a penalty to the cost."
        )
    if fitted.draws is None:
        raise SettingError("Empirical() has no model to set an input of. Use another posterior.")
    require_suitable(cost, model, ambiguity)
    setting = Setting(model, cost.inputs, request.given, outcome, request.uncensored)
    case_axis = None if joint else setting.cases
    columns = {name: each.columns for name, each in setting.inputs.items()}
    space = InputSpace(cost, columns, setting.cases if joint else None)
    rows = np.arange(setting.cases.size if setting.cases else 1)
    if case_axis and case_axis.size > 1 and model.obstacle is not None:
        raise SettingError(
            "The model's rows are not independent, so one row's input may change the next. "
            "Pass joint=True, or give one row at a time."
        )
    xs = None if own is None else _read(own, space, case_axis)
    cases = []
    for case, chosen in enumerate([rows] if joint else rows[:, None]):
        candidates = Candidates(fitted, space, setting, chosen, ambiguity, request.scenarios)
        cases.append(_case(candidates, None if xs is None else xs[case]))
    priced = [each for case in cases for each in case]
    along = _along(space, setting)
    notes = setting.notes + _outside(space, setting, along, [each.x for each in priced])
    notes += one_of_each(note for each in priced for note in each.notes)
    if len(cases) > 1 and cost._constrained:
        notes += (advice.constrained_alone(len(cases)),)
    notes = clock.noted(notes)
    labels, rule = _shown(space, priced[0].x).index, ambiguity._rule
    report = Report(
        [Case(case[0].centre, Figures(), [each.decision for each in case]) for case in cases],
        case_axis,
        rule._sweep,
        (Axis("input", len(labels), labels),),
        replace(candidates.columns, labels=setting.cases.labels)
        if joint and setting.cases and setting.cases.size == candidates.columns.size
        else candidates.columns,
        {
            "cost": checks.describe(cost),
            "ambiguity": type(ambiguity).__name__,
            "radius_rule": rule._description,
            "outliers_are_real": int(rule._outliers_are_real),
            "in_outcome_units": 0,
            "outcome": outcome or model.graph.outcome,
            "assumption": f"the model is read as causal in {', '.join(cost.inputs)}; anything it "
            "leaves out that moved both that and the outcome in the data biases this decision",
        },
    )
    centres, profiles = [each.centre for each in priced], [each.profiles for each in priced]
    return intervention_groups(report, centres, profiles, along, fitted.notes + notes), notes


def _read(own: Mapping[str, Any], space: InputSpace, cases: Axis | None) -> Array:
    """The user's inputs for each case, `(case, entry)`."""
    if not isinstance(own, Mapping) or set(own) != set(space.axes):
        raise DataError(f"x must be a dict with a value for each of {list(space.axes)}.")
    xs = np.empty((cases.size if cases else 1, len(space.entries)))
    for name, value in own.items():
        at, called = space.positions(name), f"x[{name!r}]"
        if options := space.entries[at[0]].options:
            picked = pd.Series(value)
            if not picked.isin(options).all():
                raise DataError(f"{called} is {value!r}, but its options are {list(options)}.")
            value = picked.map(options.index)
        table = own_decision.numbers(called, value)
        xs[:, at] = own_decision.in_order(called, table, space.axes[name], cases)
    if not np.isfinite(xs).all():
        raise DataError("x has missing or infinite values. Give every entry of the decision.")
    return xs


def _case(candidates: Candidates, own: Array | None) -> list[_Priced]:
    """The user's `own` inputs are priced at the radius of the best, so that the two compare."""
    evidence, rule = InputEvidence(candidates), candidates.ambiguity._rule
    program = evidence.program
    for _ in range(_ROUNDS):
        (choices,) = rule._choose(evidence)
        for choice in choices:
            _profiles(program, choice.solution.x, choice.radius)
        if all(np.array_equal(program.solve(c.radius).x, c.solution.x) for c in choices):
            break
    # The last profile may have found a better point still.
    choices = [replace(choice, solution=program.solve(choice.radius)) for choice in choices]
    if own is not None:
        choices = [_at_own(program, own, choice) for choice in choices]
    return [_priced(candidates, program, choice) for choice in choices]


def _at_own(program: InputProgram, x: Array, best: Choice) -> Choice:
    notes: tuple[Note, ...] = ()
    if not any(region.contains(x, _SLACK) for region in program.search.space.regions):
        text = "x is priced as given, but it is outside a Box of inputs, or breaks the constraints."
        notes = (Note(Kind.INFEASIBLE_DECISION, text),)
    worst = program.worst_case(x, best.radius)
    return Choice(best.radius, Solution(x, worst, best.solution.worst.value), notes)


def _profiles(program: InputProgram, x: Array, radius: float) -> list[Profile]:
    profiles, worst = [], partial(program.value, radius=radius)
    for position, entry in enumerate(program.search.space.entries):
        points = program.search.along(position, x, worst)
        values = np.array(points)[:, position]
        if entry.options and not entry.is_text:
            values = np.array(entry.options, float)[values.astype(int)]
        profiles.append(
            Profile(
                values,
                np.array([program.value(point, 0.0) for point in points]),
                np.array([worst(point) for point in points]),
                [point is x for point in points].index(True),
            )
        )
    return profiles


def _priced(candidates: Candidates, program: InputProgram, choice: Choice) -> _Priced:
    solution = qualified(
        choice.solution, program.scenarios, warn=not candidates.ambiguity._rule._searches
    )
    x, worst = solution.x, solution.worst
    outcomes, nominal = candidates.at(x).outcomes, program.value(x, 0.0)
    appraisal, notes = _appraised(candidates, choice, nominal)
    if not solution.converged:
        text = "The search over the inputs was still improving when it stopped. Narrow their Box."
        notes += (Note(Kind.UNFINISHED_DESCENT, text),)
    decision = Decision(
        x=_shown(candidates.space, x).to_numpy(),
        radius=choice.radius,
        worst_case=Distribution(outcomes[worst.points[:, 0].astype(int)], worst.weights),
        worst_case_cost=worst.value,
        nominal_cost=nominal,
        price_of_robustness=max(nominal - program.solve(0.0).worst.value, 0.0),
        gap=solution.proved_gap,
        converged=solution.converged and not clock.interruptions(),
        approximate=solution.approximate,
        figures={"multiplier": worst.multiplier, **worst.details},
        appraisal=appraisal,
    )
    centre = Distribution(outcomes, candidates.centre().weights)
    return _Priced(
        x,
        decision,
        centre,
        _profiles(program, x, choice.radius),
        choice.notes + solution.notes + notes,
    )


def _appraised(
    candidates: Candidates, choice: Choice, nominal: float
) -> tuple[Appraisal, tuple[Note, ...]]:
    """The figures and the warnings of an ordinary decision, with the inputs at those chosen."""
    x, nothing = choice.solution.x, np.zeros(1)
    evidence = candidates.evidence(x)
    (program,) = evidence.programs
    (plain,) = appraise(program.loss, program.scenarios, evidence.grounds(0), [nothing])
    # Rows that are moved to other inputs do not show how unsure the effect of moving them is.
    by_draw = candidates.costs_by_draw(x)
    margin = float(np.quantile(by_draw, _LEVEL) - by_draw.mean())
    appraisal = Appraisal(
        cost_bound=float(np.max([plain.cost_bound, nominal + margin, nominal])),
        cost_if_real=nominal + (plain.cost_if_real - program.nominal_cost(nothing)),
        simulation_error=candidates.at(x).error,
    )
    settled = Choice(choice.radius, Solution(nothing, program.at_centre(nothing), -np.inf))
    return appraisal, review(evidence, Solved([program], [[settled]], [[appraisal]]))


def _shown(space: InputSpace, x: Array) -> pd.Series:
    """The result's `x`. It holds numbers, so a text input has a 0 or a 1 for each option."""
    shown: dict[str, float] = {}
    for entry, value in zip(space.entries, x, strict=True):
        if entry.is_text:
            shown |= {f"{entry.name}={o}": float(i == value) for i, o in enumerate(entry.options)}
        else:
            shown[entry.label] = float(entry.options[int(value)] if entry.options else value)
    return pd.Series(shown)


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


def _outside(
    space: InputSpace, setting: Setting, along: list[Along], xs: list[Array]
) -> tuple[Note, ...]:
    """A warning for inputs unlike any in the data. A label that is never seen may be a misprint."""
    found = []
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
