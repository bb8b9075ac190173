"""Warnings, in plain words, about how the data relate to a decision."""

import numpy as np

from robas_ppl import decision
from robas_ppl.data import Array
from robas_ppl.decision import Decisions
from robas_ppl.evidence import Question

_MANY_SHARE, _MANY_ROWS, _SIGNIFICANT = 0.05, 3, 0.01


def advise(question: Question, decisions: Decisions) -> tuple[str, ...]:
    """The warnings that need the data as well as the solution."""
    return _misfit(question, decisions) + _undetermined(question)


def _undetermined(question: Question) -> tuple[str, ...]:
    if question.forecast is None or question.cases is None:
        return ()
    cases = question.cases.index[question.forecast.undetermined()].astype(str)
    return (
        f"The decisions for rows {', '.join(cases[:8])} of given depend on parameters that the "
        "data do not identify, such as the effect of a group with no rows. Do not act on them; "
        "use posterior=NUTS(), which falls back on the priors.",
    ) * bool(len(cases))


def _misfit(question: Question, decisions: Decisions) -> tuple[str, ...]:
    diagnostics = question.belief.diagnostics
    if diagnostics is None:
        return ()
    flagged, p_value = diagnostics.outliers, diagnostics.p_value
    many = flagged.sum() >= max(_MANY_ROWS, _MANY_SHARE * len(flagged))
    if (
        not (many or p_value < _SIGNIFICANT)
        or getattr(question.ambiguity.radius, "outliers", "") == "real"
    ):
        return ()
    opening = f"The model does not match the data (misfit p-value {p_value:.2g}). " * (
        p_value < _SIGNIFICANT
    )
    expected = np.mean(
        [
            p.at_centre(row[0].solution.x).value
            for p, row in zip(decisions.programs, decisions.choices, strict=True)
        ]
    )
    if not question.discounted.any():
        observed = _cost(question, decisions, ~question.discounted)
        return (
            f"{opening}If the model is right, the decision costs about {expected:.4g} a row; on "
            f"the rows you have, such decisions cost {observed:.4g}. "
            "Consider a richer model, or covariates.",
        )
    clean, peaks = (_cost(question, decisions, rows) for rows in (~flagged, flagged))
    table, mixed = question.belief.model.outcome_table, clean + flagged.mean() * (peaks - clean)
    return (
        f"{opening}{flagged.sum()} of {len(flagged)} rows look like outliers "
        f"({table.name_rows(flagged)}). If they are errors, expect a cost of about {clean:.4g} a "
        f"row. If they are real and will come again, expect {mixed:.4g}, "
        'and guard against them with radius=Credible(outliers="real").',
    )


def _cost(question: Question, decisions: Decisions, chosen: Array) -> float:
    """The mean cost on these training rows of the decision, or of the decisions made at them."""
    rows, counts = question.stand_ins(chosen)
    first = decisions.choices[0][0]
    xs = [first.solution.x]
    if question.conditional:
        offset = first.radius - decisions.programs[0].floor
        xs = [program.solve(program.floor + offset).x for program in question.programs_at(rows)]
    costs = decision.realised(question.loss, xs, question.belief.model.y[rows])
    return float(np.average(costs, weights=counts))
