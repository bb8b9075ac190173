"""Warnings, in plain words, of rows that look odd and of a model that does not match its rows."""

from collections.abc import Sequence

import numpy as np

from robas_ppl.core.data import Array, Table
from robas_ppl.core.notes import Kind, Note
from robas_ppl.results import limit_words
from robas_ppl.results.decision import Decision, Report

# The two readings of odd rows differ enough to matter if a cost does by more than this share.
MATTERS = 0.1

_REPAIRED = "The forecast starts from a prediction in place of what was recorded."
_SAY_WHICH = 'Say which with outliers="real" or outliers="errors", or with fit.mark.'


def readings_differ(if_errors: float | Array, if_real: float | Array) -> bool:
    """Whether it matters to the cost of any decision that rows were discounted."""
    return bool(np.any(np.abs(if_real - if_errors) > MATTERS * np.abs(if_errors)))


def consequences(
    outcome: Table, rows: Array, report: Report, measure: str, starts_forecast: bool
) -> Note | None:
    """For rows that were discounted, if their being real would change what to do."""
    decisions = [(case, each) for case, own in enumerate(report.cases) for each in own.decisions]
    matter = [(case, each) for case, each in decisions if _is_regretted(each) or _failing(each)]
    unknown = any(np.isnan(each.if_real.cost) for _, each in decisions)
    if not (matter or unknown or starts_forecast):
        return None
    sentences = [f"{_counted(outcome, rows)}, and were taken for errors."]
    if starts_forecast:
        sentences.append(_REPAIRED)
    if unknown:
        sentences.append("What it costs if they are real cannot be worked out from this fit.")
    else:
        case, worst = max(matter or decisions, key=lambda at: np.nan_to_num(at[1].if_real.regret))
        if len(decisions) > 1:
            where = [f"row {report.case_axis.index[case]}"] if report.case_axis else []
            where += [f"radius {worst.radius:g}"] if report.sweep else []
            sentences.append(f"That matters most at {' and '.join(where)}.")
        sentences += _two_decisions(worst, measure)
    return Note(Kind.DISCOUNTED_ROWS, " ".join([*sentences, _SAY_WHICH]))


def is_of_errors(warning: str) -> bool:
    """Whether this line of a result's warnings is `consequences`, and says no more than the
    result's own figures do."""
    return warning.endswith(_SAY_WHICH) and not (_REPAIRED in warning or "is required" in warning)


def _is_regretted(decision: Decision) -> bool:
    """A decision may be as far from the best in both readings, as under a large radius."""
    least = abs(decision.nominal_cost - decision.price_of_robustness)
    regret = decision.if_real.regret
    return regret > MATTERS and not regret * least <= decision.price_of_robustness


def _failing(decision: Decision) -> list[str]:
    return [
        f"{limit_words.named([status])} would be {level:.4g}, and {status.required:g} is required."
        for status, level in zip(decision.limits, decision.if_real.levels, strict=True)
        if limit_words.is_unmet(status, level) and not limit_words.is_unmet(status, status.nominal)
    ]


def _two_decisions(decision: Decision, measure: str) -> list[str]:
    real, ours = decision.if_real, _shown(decision.x)
    sentences = [
        f"If they are errors, decide {ours}, and expect a {measure} of about "
        f"{decision.nominal_cost:.4g}."
    ]
    opening = "If they are real and will come again,"
    if np.isnan(real.x).any():
        sentences.append(f"{opening} expect {real.cost:.4g}; no best decision was found for that.")
    else:
        more = f", which is {real.regret:.0%} more" if 0 < real.regret < np.inf else ""
        sentences.append(
            f"{opening} decide {_shown(real.x)}: {ours} would cost {real.cost:.4g}{more}."
        )
    return sentences + _failing(decision)[:1]


def _shown(x: Array) -> str:
    entries = [f"{value + 0.0:.4g}" for value in np.round(np.ravel(x), 9)]
    if len(entries) == 1:
        return entries[0]
    return f"[{', '.join(entries if len(entries) <= 6 else [*entries[:5], '...'])}]"


def _counted(outcome: Table, rows: Array) -> str:
    return f"{rows.sum()} of {len(rows)} rows look like outliers ({outcome.name_rows(rows)})"


def not_discounted(
    outcome: Table, rows: Array, method: str, measure: str, if_errors: float, if_real: float
) -> str:
    """For rows that look like errors, under a posterior that keeps every row."""
    return (
        f"{_counted(outcome, rows)}. The {method} posterior does not discount them. If they are "
        f"errors, expect a {measure} of about {if_errors:.4g}, and refit without them or with "
        "posterior=RobustNUTS(). If they are real and will come again, expect "
        f'{if_real:.4g}, and guard against them with outliers="real" and calibrate=True.'
    )


def corrected(model_weight: float) -> str:
    """For a predictive that the rows have corrected."""
    return (
        f"The decision rests on the rows' own shape, with a weight of {model_weight:.0%} on the "
        "model's. A richer model, or more covariates, may do better."
    )


def model_against_rows(
    far: Array, decisions: int, measure: str, predicted: float, observed: float
) -> str:
    """What this many decisions cost under the model, and on the data."""
    opening = (
        f"{far.sum()} of {len(far)} rows lie where the model expects few. " if far.any() else ""
    )
    subject = "decision has" if decisions == 1 else "decisions have"
    return (
        f"{opening}If the model is right, the {subject} a {measure} of about {predicted:.4g}; on "
        f"the rows you have, it is {observed:.4g}. Consider a richer model, or more covariates."
    )


def misfit(p_value: float | None, costs: str, radii: Sequence[float]) -> Note:
    """The warning, around the sentences on costs. `p_value` is None unless it is small."""
    sentences = [costs]
    if p_value is not None:
        sentences.insert(0, f"The model does not match the data (misfit p-value {p_value:.2g}).")
    if len(radii) > 1:
        sentences.append(f"These figures are at radius {radii[0]:g}.")
    return Note(Kind.MISFIT, " ".join(sentences))
