"""Check decisions against the data, and gather the figures that the warnings need."""

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.notes import Note
from robas_ppl.costs.total import is_on_total
from robas_ppl.results import advice
from robas_ppl.results.advice import Misfit
from robas_ppl.workflow.decision import Solved
from robas_ppl.workflow.evidence import ModelEvidence


def review(evidence: ModelEvidence, solved: Solved) -> tuple[Note, ...]:
    """The warnings that need the data as well as the solution."""
    # Rows that a factor completes, as with censored ones, are meant to differ from the predictive.
    completed = bool(evidence.fitted.model.graph.likelihood_terms)
    like_the_data = evidence.prediction.like_the_data and not completed
    notes = [_rows(evidence, solved) if like_the_data else _discounted(evidence)]
    notes += [_undetermined(evidence), _censored(evidence, solved)]
    if evidence.case_count > 1 and evidence.cost._constrained:
        notes.append(advice.constrained_alone(evidence.case_count))
    one_column = evidence.centres[0].columns.size == 1
    if evidence.case_count > 1 and one_column and is_on_total(evidence.cost):
        notes.append(advice.totalled_alone(evidence.case_count))
    return tuple(note for note in notes if note is not None)


def _discounted(evidence: ModelEvidence) -> Note | None:
    return advice.discounted(evidence.fitted.model.outcome_table, evidence.discounted)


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


def _rows(evidence: ModelEvidence, solved: Solved) -> Note | None:
    """Rows that may be errors, and a model that does not match. Costs are means over the cases."""
    fitted, measure = evidence.fitted, evidence.cost._measure
    if fitted.p_value is None or evidence.outliers_are_real:
        return None
    suspects, every = evidence.suspects, np.ones(len(fitted.model), bool)
    flagged = suspects if evidence.is_corrected or suspects.any() else fitted.outliers
    misfit = Misfit(fitted.model.outcome_table, flagged, fitted.p_value)
    if not misfit.needs_a_warning:
        return None
    xs = [choices[0].solution.x for choices in solved.choices]
    nominal = float(np.mean([p.nominal_cost(x) for p, x in zip(solved.programs, xs, strict=True)]))

    def on_rows(chosen: Array) -> float:
        costs = [
            evidence.rows_at(case, chosen).objective(solved.programs[case].loss, x)
            for case, x in enumerate(xs)
        ]
        return float(np.mean(costs))

    if evidence.discounted.any():
        if_real = float(np.mean([each[0].cost_if_real for each in solved.appraisals]))
        costs = advice.two_readings(misfit, fitted.method, measure, nominal, if_real)
    elif suspects.any():
        costs = advice.two_readings(
            misfit, fitted.method, measure, on_rows(~suspects), on_rows(every)
        )
    elif evidence.is_corrected:
        costs = advice.corrected(fitted.correction().model_weight)
    else:
        costs = advice.model_against_rows(misfit, len(xs), measure, nominal, on_rows(every))
    radii = [choice.radius for choice in solved.choices[0]]
    return advice.misfit_note(misfit, costs, radii[0] if len(radii) > 1 else None)
