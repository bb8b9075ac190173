"""Check decisions against the data and the model, and gather the figures that warnings need."""

import numpy as np

from robas_ppl.calibration.judge import SIGNIFICANT, beyond_the_model
from robas_ppl.calibration.time import drift
from robas_ppl.core.data import Array
from robas_ppl.core.notes import Note
from robas_ppl.costs.base import Cost
from robas_ppl.costs.total import is_on_total
from robas_ppl.decision.problem import Solved
from robas_ppl.decision.training_rows import TrainingRows
from robas_ppl.fitting.settings import Settings
from robas_ppl.predictive.prediction import Prediction
from robas_ppl.results import advice, odd_rows
from robas_ppl.results.decision import Report

# A forecast starts from a repaired row if the repair moves its simulations by this share of their
# deviation. They are compared under this many draws.
_MOVED, _COMPARED_DRAWS = 0.1, 64


def notes(
    rows: TrainingRows,
    settings: Settings,
    solved: list[Solved],
    report: Report,
    if_real: Prediction | None,
) -> tuple[Note, ...]:
    """`if_real` is the prediction with the doubted rows, where they could not just be mixed in."""
    found = [
        *_with_drift(rows, settings, discounted(rows, settings, report, if_real)),
        *of_the_model(rows, settings.cost, solved),
    ]
    cases = len(report.cases)
    if cases > 1 and settings.cost._constrained:
        found.append(advice.constrained_alone(cases))
    if cases > 1 and report.columns.size == 1 and is_on_total(settings.cost):
        found.append(advice.totalled_alone(cases))
    return rows.prediction.notes + tuple(note for note in found if note is not None)


def _with_drift(rows: TrainingRows, settings: Settings, of_rows: Note | None) -> list[Note | None]:
    """A fit without `time` is told of it. Rows that end the record get one warning, not two."""
    fitted, verdict = rows.fitted, rows.fitted.calibration.verdict
    if settings.time or settings.is_timeless or verdict is None:
        return [of_rows]
    scores = verdict.scores if fitted.model.independent else None
    doubted = rows.doubted & (settings.outliers != "errors")
    found = drift.find(scores, doubted, fitted.estimate.stamps.dates)
    if found.last_rows:
        return [advice.ends_with_outliers(found.last_rows, of_rows)]
    return [of_rows, advice.drifts(found.explained) if found.explained else None]


def of_the_model(rows: TrainingRows, cost: Cost, solved: list[Solved]) -> list[Note]:
    """The warnings that do not concern discounted rows."""
    found = _misfit(rows, cost, solved), _undetermined(rows), _censored(rows, solved)
    return [note for note in found if note is not None]


def discounted(
    rows: TrainingRows, settings: Settings, report: Report, if_real: Prediction | None
) -> Note | None:
    """A warning if it matters to these decisions whether the doubted rows are real."""
    if settings.outliers == "errors" or not rows.doubted.any():
        return None
    table, measure = rows.fitted.outcome_table, settings.cost._measure
    return odd_rows.consequences(table, rows.doubted, report, measure, _starts_there(rows, if_real))


def _starts_there(rows: TrainingRows, if_real: Prediction | None) -> bool:
    """Whether a forecast starts from a doubted row: the last one, or one whose repair moves it."""
    model, prediction = rows.fitted.model, rows.prediction
    if (
        model.independent
        or (prediction.ahead is not None and prediction.ahead.history.verdict is None)
        or prediction.asked.fitted_rows
        or not (prediction.plain and prediction.draws)
    ):
        return False
    if rows.doubted[-1] and not (model.graph.masked or model.gaps()):
        return True
    if if_real is None or if_real.plain is None:
        return False
    parameters = prediction.draws.spaced(_COMPARED_DRAWS)
    repaired, recorded = (
        each.simulate(parameters, 1, np.random.default_rng(0)).pooled()
        for each in (prediction.plain, if_real.plain)
    )
    return bool((np.abs(recorded - repaired).mean(axis=1) > _MOVED * repaired.std(axis=1)).any())


def _censored(rows: TrainingRows, solved: list[Solved]) -> Note | None:
    """Censoring that matters leaves an atom at the end of the scenarios."""
    graph, asked = rows.fitted.model.graph, rows.prediction.asked
    if not rows.prediction.plain or asked.uncensored or asked.outcome not in (None, graph.outcome):
        return None
    ends = [end for end, censored in zip((np.min, np.max), graph.censored, strict=True) if censored]
    shares = [
        (centre.weights @ (centre.points == end(centre.points, axis=0))).max()
        for centre in (each.program.scenarios for each in solved)
        for end in ends
    ]
    return advice.censored(graph.outcome, max(shares, default=0.0))


def _undetermined(rows: TrainingRows) -> Note | None:
    draws, predictor, cases = rows.fitted.draws, rows.prediction.plain, rows.prediction.cases
    if draws is None or draws.indistinguishable is None or predictor is None or cases is None:
        return None
    differing = predictor.cases_that_differ(draws.indistinguishable)
    return advice.undetermined(cases.index[differing]) if len(differing) else None


def _misfit(rows: TrainingRows, cost: Cost, solved: list[Solved]) -> Note | None:
    """Errors that the posterior kept, and a model that does not match the rows that count."""
    fitted, model, correction = rows.fitted, rows.fitted.model, rows.prediction.correction
    misfit, verdict = fitted.calibration.misfit, fitted.calibration.verdict
    # Rows that a factor completes, as with censored ones, are meant to differ from the predictive.
    comparable = rows.prediction.like_the_data and not model.graph.likelihood_terms
    if misfit is None or verdict is None or not comparable or rows.are_real:
        return None
    kept_errors, refuted = rows.suspects & ~rows.discounted, misfit.p_value_of_kept < SIGNIFICANT
    if not (refuted or kept_errors.any()):
        return None
    decided = [(each.program, each.choices[0].solution.x) for each in solved]

    def on_rows(chosen: Array) -> float:
        costs = [rows.at(case, chosen).objective(p.loss, x) for case, (p, x) in enumerate(decided)]
        return float(np.mean(costs))

    if kept_errors.any():
        costs = on_rows(~rows.suspects), on_rows(rows.unmarked)
        if not (refuted or odd_rows.readings_differ(*costs)):
            return None
        name = fitted.estimate.method.name
        text = odd_rows.not_discounted(
            model.outcome_table, kept_errors, name, cost._measure, *costs
        )
    elif correction is not None:
        text = odd_rows.corrected(correction.model_weight)
    else:
        far = beyond_the_model(verdict.scores, model.columns.size) & ~rows.discounted
        nominal = float(np.mean([program.nominal_cost(x) for program, x in decided]))
        costs = nominal, on_rows(~rows.discounted)
        text = odd_rows.model_against_rows(far, len(decided), cost._measure, *costs)
    radii = [choice.radius for choice in solved[0].choices]
    return odd_rows.misfit(misfit.p_value_of_kept if refuted else None, text, radii)
