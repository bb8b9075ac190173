"""Warnings, in plain words, about how the data relate to a decision."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.costs.cvar import CVaR
from robas_ppl.workflow import decision
from robas_ppl.workflow.decision import Decisions
from robas_ppl.workflow.evidence import Question

# The posteriors that discount outlying rows. They go by name, which is all a saved result holds.
DISCOUNTING = ("NPLMMD",)
_MANY_SHARE, _MANY_ROWS, _SIGNIFICANT = 0.05, 3, 0.01
_MOST_NAMED = 8


def advise(question: Question, decisions: Decisions) -> tuple[str, ...]:
    """The warnings that need the data as well as the solution."""
    return _misfit(question, decisions) + _undetermined(question) + _constrained_alone(question)


def _undetermined(question: Question) -> tuple[str, ...]:
    if question.forecast is None or question.cases is None:
        return ()
    cases = question.cases.index[question.forecast.undetermined()].astype(str)
    if cases.empty:
        return ()
    named = ", ".join(cases[:_MOST_NAMED])
    if len(cases) > _MOST_NAMED:
        named += f" and {len(cases) - _MOST_NAMED} more"
    return (
        f"The decisions for rows {named} of given depend on parameters that the "
        "data do not identify, such as the effect of a group with no rows. Do not act on them; "
        "use posterior=NUTS(), which falls back on the priors.",
    )


def _constrained_alone(question: Question) -> tuple[str, ...]:
    cost = question.cost.cost if isinstance(question.cost, CVaR) else question.cost
    rows = question.cases.size if question.cases else 1
    if rows == 1 or getattr(cost, "constraints", None) is None:
        return ()
    return (
        f"The constraints hold for each of the {rows} rows of given alone, not for their total. "
        "If the rows share a limit, such as a budget, make them the columns of one outcome: in "
        "the model, or in the samples that you pass to rp.solve.",
    )


def _misfit(question: Question, decisions: Decisions) -> tuple[str, ...]:
    diagnostics = question.belief.diagnostics
    if diagnostics is None or getattr(question.ambiguity.radius, "outliers", "") == "real":
        return ()
    flagged, p_value = diagnostics.outliers, diagnostics.p_value
    many = flagged.sum() >= max(_MANY_ROWS, _MANY_SHARE * len(flagged))
    sentences = []
    if p_value < _SIGNIFICANT:
        sentences.append(f"The model does not match the data (misfit p-value {p_value:.2g}).")
    elif not many:
        return ()
    if question.discounted.any():
        sentences += _two_readings(question, decisions, flagged)
    else:
        sentences += _model_against_rows(question, decisions, flagged)
    if len(decisions.choices[0]) > 1:
        sentences.append(f"These figures are at radius {decisions.choices[0][0].radius:g}.")
    return (" ".join(sentences),)


def _two_readings(question: Question, decisions: Decisions, flagged: Array) -> list[str]:
    """What the decision costs if the flagged rows are errors, and if they are real."""
    clean, peaks = (_costs(question, decisions, rows)[0] for rows in (~flagged, flagged))
    without, mixed = (costs.objective(question.loss) for costs in (clean, _pooled([clean, peaks])))
    named = question.belief.model.outcome_table.name_rows(flagged)
    measure, posterior = _measure(question.cost), type(question.belief.settings.posterior).__name__
    sentences = [f"{flagged.sum()} of {len(flagged)} rows look like outliers ({named})."]
    if posterior in DISCOUNTING:
        sentences.append(f"If they are errors, expect a {measure} of about {without:.4g}.")
    else:
        sentences.append(
            f"The {posterior} posterior does not discount them. If they are errors, expect a "
            f"{measure} of about {without:.4g}, and refit without them or with posterior=NPLMMD()."
        )
    sentences.append(
        f"If they are real and will come again, expect {mixed:.4g}, "
        'and guard against them with ambiguity=MMD(Credible(outliers="real")).'
    )
    return sentences


def _model_against_rows(question: Question, decisions: Decisions, flagged: Array) -> list[str]:
    """What the same decisions cost under the model, and on the data."""
    observed, predicted = _costs(question, decisions, np.ones(len(flagged), bool))
    sentences = []
    if flagged.any():
        sentences.append(
            f"{flagged.sum()} of {len(flagged)} rows lie where the model expects few, which is "
            "too many to be outliers."
        )
    subject = "decisions at the training rows have" if question.conditional else "decision has"
    sentences.append(
        f"If the model is right, the {subject} a {_measure(question.cost)} of about "
        f"{predicted.objective(question.loss):.4g}; on the rows you have, it is "
        f"{observed.objective(question.loss):.4g}. Consider a richer model, or more covariates."
    )
    return sentences


def _measure(cost: Cost) -> str:
    """The name of the figure that `Loss.objective` gives."""
    if not isinstance(cost, CVaR) or cost.weight == 0:
        return "mean cost"
    return "CVaR" if cost.weight == 1 else "blend of mean cost and CVaR"


@dataclass(frozen=True)
class _Costs:
    """Realised costs, each standing for `counts` of the data's rows."""

    values: Array
    counts: Array

    def objective(self, loss: Loss) -> float:
        return loss.objective(self.values, self.counts / self.counts.sum())


def _pooled(parts: list[_Costs]) -> _Costs:
    return _Costs(
        np.concatenate([part.values for part in parts]),
        np.concatenate([part.counts for part in parts]),
    )


def _costs(question: Question, decisions: Decisions, chosen: Array) -> tuple[_Costs, _Costs]:
    """The costs on these training rows, and under the model at the same rows.

    With covariates, each row is judged by the decision that would be made at it.
    """
    rows, counts = question.stand_ins(chosen)
    loss, first = question.loss, decisions.choices[0][0]
    if question.conditional:
        offset = first.radius - decisions.programs[0].floor
        programs, shares = question.programs_at(rows), counts
        xs = [program.solve(program.floor + offset).x for program in programs]
    else:
        programs, shares = [decisions.programs[0]], counts.sum(keepdims=True)
        xs = [first.solution.x]
    predicted = [
        _Costs(loss.realised(x, program.scenarios.points), share * program.scenarios.weights)
        for program, x, share in zip(programs, xs, shares, strict=True)
    ]
    observed = decision.realised(loss, xs, question.belief.model.y[rows])
    return _Costs(observed, counts), _pooled(predicted)
