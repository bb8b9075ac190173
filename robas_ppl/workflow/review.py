"""Check decisions against the data, and gather the figures that the warnings need."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.notes import Note
from robas_ppl.costs.base import Loss
from robas_ppl.results import advice
from robas_ppl.results.advice import Misfit
from robas_ppl.workflow import decision
from robas_ppl.workflow.decision import Solved
from robas_ppl.workflow.evidence import ModelEvidence


def review(evidence: ModelEvidence, solved: Solved) -> tuple[Note, ...]:
    """The warnings that need the data as well as the solution."""
    like_the_data = evidence.prediction.like_the_data
    notes = [_misfit(evidence, solved) if like_the_data else _discounted(evidence)]
    notes += [_undetermined(evidence), _censored(evidence, solved)]
    if evidence.case_count > 1 and evidence.cost._constrained:
        notes.append(advice.constrained_alone(evidence.case_count))
    return tuple(note for note in notes if note is not None)


def _discounted(evidence: ModelEvidence) -> Note | None:
    draws = evidence.fitted.draws
    if draws is None or draws.discounted is None:
        return None
    return advice.discounted(evidence.fitted.model.outcome_table, draws.discounted)


def _censored(evidence: ModelEvidence, solved: Solved) -> Note | None:
    """Censoring that matters leaves an atom at the end of the scenarios."""
    graph, asked = evidence.fitted.model.graph, evidence.prediction.asked
    if evidence.predictor is None or asked.uncensored or asked.outcome not in (None, graph.outcome):
        return None
    ends = [end for end, censored in zip((np.min, np.max), graph.censored, strict=True) if censored]
    shares = [
        (centre.weights @ (centre.points == end(centre.points, axis=0))).max()
        for centre in (program.scenarios for program in solved.programs)
        for end in ends
    ]
    return advice.censored(graph.outcome, max(shares, default=0.0))


def _undetermined(evidence: ModelEvidence) -> Note | None:
    draws, predictor, cases = evidence.fitted.draws, evidence.predictor, evidence.cases
    if draws is None or draws.indistinguishable is None or predictor is None or cases is None:
        return None
    differing = predictor.cases_that_differ(draws.indistinguishable)
    return advice.undetermined(cases.index[differing]) if len(differing) else None


def _misfit(evidence: ModelEvidence, solved: Solved) -> Note | None:
    fitted, loss, rule = evidence.fitted, evidence.loss, evidence.ambiguity._rule
    if fitted.p_value is None or rule._outliers_are_real:
        return None
    misfit = Misfit(fitted.model.outcome_table, fitted.outliers, fitted.p_value)
    if not misfit.needs_a_warning:
        return None
    measure = evidence.cost._measure
    if evidence.discounted.any():
        clean, peaks = (
            _judge(evidence, solved, rows)[0] for rows in (~misfit.flagged, misfit.flagged)
        )
        if_errors, if_real = _objective(loss, [clean]), _objective(loss, [clean, peaks])
        costs = advice.two_readings(misfit, fitted.method, measure, if_errors, if_real)
    else:
        observed, predicted = _judge(evidence, solved, np.ones_like(misfit.flagged))
        figures = _objective(loss, predicted), _objective(loss, [observed])
        costs = advice.model_against_rows(misfit, len(predicted), measure, *figures)
    radii = [choice.radius for choice in solved.choices[0]]
    return advice.misfit_note(misfit, costs, radii[0] if len(radii) > 1 else None)


@dataclass(frozen=True)
class _Costs:
    """Realised costs, each standing for `counts` of the data's rows."""

    values: Array
    counts: Array


def _objective(loss: Loss, parts: list[_Costs]) -> float:
    counts = np.concatenate([part.counts for part in parts])
    return loss.objective(np.concatenate([part.values for part in parts]), counts / counts.sum())


def _judge(evidence: ModelEvidence, solved: Solved, chosen: Array) -> tuple[_Costs, list[_Costs]]:
    """The costs on these training rows; and under the model, for each decision made at them.

    With covariates, each row is judged by the decision that would be made at it.
    """
    rows, counts = evidence.representatives(chosen)
    loss, first = evidence.loss, solved.choices[0][0]
    if programs := evidence.programs_at(rows):
        offset = first.radius - solved.programs[0].floor
        xs, shares = [program.solve(program.floor + offset).x for program in programs], counts
    else:
        programs = [solved.programs[0]]
        xs, shares = [first.solution.x], counts.sum(keepdims=True)
    predicted = [
        _Costs(loss.realised(x, program.scenarios.points), share * program.scenarios.weights)
        for program, x, share in zip(programs, xs, shares, strict=True)
    ]
    return _Costs(decision.realised(loss, xs, evidence.fitted.model.y[rows]), counts), predicted
