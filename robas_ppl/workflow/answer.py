"""From a fitted model and a request to the groups of a result."""

from dataclasses import replace
from typing import NamedTuple

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.core.notes import Note
from robas_ppl.costs.intervention import Intervention
from robas_ppl.models import query
from robas_ppl.results.decision import decision_groups
from robas_ppl.results.schema import Groups
from robas_ppl.workflow import decision, evaluation, limits
from robas_ppl.workflow.binding import decided_variable
from robas_ppl.workflow.evidence import ModelEvidence
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.intervention import intervene
from robas_ppl.workflow.prediction import predict
from robas_ppl.workflow.request import Request
from robas_ppl.workflow.review import review


class Answer(NamedTuple):
    """The groups that describe the decision, its own warnings, and the rows that it left out."""

    groups: Groups
    notes: tuple[Note, ...]
    discounted: Array


def answer(fitted: FittedModel, request: Request) -> Answer:
    """Call it inside `runtime.modelling()`."""
    settings = request.applied_to(fitted.settings)
    request = replace(request, outcome=request.outcome or decided_variable(fitted.model, settings))
    if request.joint and request.outcome is None:
        request = replace(request, outcome=fitted.model.graph.outcome)
    with clock.running(request.time_limit, settings.progress):
        if isinstance(settings.cost, Intervention):
            groups, notes = intervene(fitted, settings, request)
            are_real = bool(groups["decision"].attrs["outliers_are_real"])
            return Answer(groups, notes, fitted.discounted & (not are_real))
        asked = query.read(fitted.model, request.given, request.outcome, request.uncensored)
        prediction = predict(fitted, asked)
        cost, ambiguity = settings.cost, settings.chosen_set(prediction.default_set)
        evidence = ModelEvidence(fitted, cost, ambiguity, prediction, request.scenarios)
        own = None
        if request.x is not None:
            own = evaluation.read(request.x, evidence.loss, evidence.cases)
        solved = limits.solve(settings.subject_to, cost, ambiguity, evidence, evidence.cases)
        if own is not None:
            solved = limits.restated(evaluation.priced(own, evidence, solved))
        notes = prediction.notes + solved.notes + review(evidence, solved)
        report = decision.report(solved, cost, ambiguity, evidence.cases)
        notes = clock.noted(notes)
    groups = decision_groups(report, fitted.notes + notes)
    groups["decision"].attrs["outcome"] = request.outcome or fitted.model.graph.outcome
    return Answer(groups, notes, evidence.discounted)
