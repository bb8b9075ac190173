"""From a fitted model and a request to the groups of a result."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.notes import Note, as_text
from robas_ppl.core.scenarios import Needs
from robas_ppl.costs.intervention import Intervention
from robas_ppl.costs.stock.cost import Replenishment
from robas_ppl.decision import periods
from robas_ppl.decision.basis import basis_of
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.in_time import TimeProblem
from robas_ppl.decision.inputs.problem import InputProblem, require_suitable
from robas_ppl.decision.inputs.trials import MustRebuildError
from robas_ppl.decision.pipeline import decide
from robas_ppl.decision.request import Request
from robas_ppl.fitting import asking
from robas_ppl.fitting.binding import decided_variable
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.marketing import MarketingFunction
from robas_ppl.models.model import Model
from robas_ppl.models.query import row_arguments
from robas_ppl.predictive.base import no_density
from robas_ppl.predictive.prediction import Prediction
from robas_ppl.results.basis import basis_group
from robas_ppl.results.decision import decision_groups
from robas_ppl.results.schema import Groups

# The chosen inputs are still to be checked and priced when their search ends.
_SHARE_OF_THE_SEARCH = 0.75


class Answer(NamedTuple):
    """The groups that describe the decision, its own warnings, and the rows that it left out.

    `fitted` is the fit that it rests on, which its set may have asked for.
    """

    groups: Groups
    notes: tuple[Note, ...]
    discounted: Array
    fitted: Fitted


class Question(NamedTuple):
    """A request as a problem. `unsaid` are the warnings of a fit that its set asked for."""

    fitted: Fitted
    settings: Settings
    request: Request
    problem: FitProblem | InputProblem
    unsaid: tuple[Note, ...]


def answer(
    fitted: Fitted, request: Request, first: Callable[[Fitted], object] = lambda fitted: None
) -> Answer:
    """Call it inside `runtime.modelling()`. `first` is work that the time limit must allow for."""
    settings = request.applied_to(fitted.settings)
    rests_on = fitted.for_decision(settings.ambiguity)  # the time limit is not for a fit
    timed = clock.running(request.time_limit, settings.progress)
    with timed, settings.counting_calls(to_fit=False):
        question = posed(fitted, request)
        first(rests_on)
        return answered(question)


def posed(fitted: Fitted, request: Request) -> Question:
    settings, model, before = request.applied_to(fitted.settings), fitted.model, fitted.notes
    fitted = fitted.for_decision(settings.ambiguity)
    request = with_outcome(request, model, settings)
    problem: FitProblem | InputProblem
    if isinstance(settings.cost, Intervention):
        problem = InputProblem(fitted, settings, request)
    else:
        problem = problem_of(fitted, settings, predicted(fitted, request), request.scenarios)
    unsaid = tuple(note for note in fitted.notes if note not in before)
    return Question(fitted, settings, request, problem, unsaid)


def answered(question: Question) -> Answer:
    fitted, settings, request, problem, unsaid = question
    if isinstance(problem, InputProblem):
        try:
            with clock.part(_SHARE_OF_THE_SEARCH):
                decided = decide(problem, request.x)
        except MustRebuildError:
            rebuilt = InputProblem(fitted, settings, request, compiles=False)
            return answered(question._replace(problem=rebuilt))
        groups = problem.groups(decided)
    else:
        decided = decide(problem, request.x)
        groups = decision_groups(decided.report) | {"basis": basis_group(basis_of(problem))}
    notes = clock.noted(decided.notes)
    attributes = groups["decision"].attrs
    attributes["outcome"] = request.outcome or fitted.model.graph.outcome
    attributes["outliers_are_real"] |= int(settings.outliers == "real")
    attributes["evaluated"] = int(request.x is not None)
    attributes["warnings"] = as_text(fitted.notes + notes)
    return Answer(groups, unsaid + notes, problem.rows.discounted, fitted)


def with_outcome(request: Request, model: Model, settings: Settings) -> Request:
    """With the variable that is decided for, unless that is the observed one, row by row."""
    outcome = request.outcome or decided_variable(model, settings)
    if isinstance(settings.cost, Replenishment):
        return periods.as_path(replace(request, outcome=outcome), model, settings, settings.cost)
    is_a_plan = request.periods is not None or isinstance(model.fn, MarketingFunction)
    if isinstance(settings.cost, Intervention) and is_a_plan:
        request = replace(request, outcome=outcome or model.graph.outcome, joint=True)
    return replace(request, outcome=outcome or (model.graph.outcome if request.joint else None))


def predicted(fitted: Fitted, request: Request) -> Prediction:
    given, outcome = request.given, request.outcome
    return fitted.predict(asking.read(fitted, given, outcome, request.uncensored, request.periods))


def problem_of(fitted: Fitted, settings: Settings, prediction: Prediction, size: int) -> FitProblem:
    if isinstance(settings.cost, Replenishment):
        periods.require_one_path(prediction, settings.cost)
    kind = FitProblem if fitted.calibration.history is None else TimeProblem
    return kind(fitted, settings, prediction, size)


def refuse_early(model: Model, settings: Settings) -> None:
    """A cost or a set that does not suit the model should fail now, not after the fit."""
    cost, posterior, ambiguity = settings.cost, settings.posterior, settings.ambiguity
    if isinstance(cost, Intervention):
        require_suitable(cost, model, ambiguity)
        return
    if cost._over_periods:
        return  # a product whose stock is wrong today still needs its fit tomorrow
    # With dependent rows, the cost may be meant for a forecast of another shape.
    needs_independent_rows = posterior is not None and not posterior._takes_any_model
    # With covariates, the unit costs of one column may be those of the new rows.
    by_row = model.columns.size == 1 and cost._varies_by_case(model.columns)
    other_columns = (by_row and (row_arguments(model) or settings.time)) or decided_variable(
        model, settings
    )
    if (needs_independent_rows or model.independent) and not other_columns:
        cost._bind(model.columns, model.y)
    needs_density = ambiguity is not None and Needs.LOG_RATIO in ambiguity._needs
    if needs_density and not (model.independent and model.simulator.has_density):
        raise no_density()
