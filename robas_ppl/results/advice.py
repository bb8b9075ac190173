"""Warnings, in plain words, about how the data relate to a decision."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Table
from robas_ppl.core.notes import Kind, Note
from robas_ppl.results.fit import Method

# Flagged rows are worth a warning from this share of the rows, and this number of them.
_MANY_SHARE, _MANY_ROWS = 0.05, 3
# One right model in a hundred is said not to match its data.
SIGNIFICANT = 0.01
# The largest of 900 uncensored counts is seldom repeated in more than this share of them.
_CENSORED_SHARE = 0.02
_MOST_NAMED = 8
# Both readings of discounted rows are shown if they differ by more than this share.
_DIFFERENT = 0.1


@dataclass(frozen=True)
class Misfit:
    """How the data differ from the model: the flagged rows of `table`, and a p-value."""

    table: Table
    flagged: Array
    p_value: float

    @property
    def needs_a_warning(self) -> bool:
        return _are_many(self.flagged) or self.p_value < SIGNIFICANT


def _are_many(flagged: Array) -> bool:
    return bool(flagged.sum() >= max(_MANY_ROWS, _MANY_SHARE * len(flagged)))


def discounted(outcome: Table, rows: Array) -> Note | None:
    """For rows that a posterior left out, where the cost of their coming again is not known."""
    if not _are_many(rows):
        return None
    return Note(
        Kind.DISCOUNTED_ROWS,
        f"{rows.sum()} of {len(rows)} rows were left out as errors ({outcome.name_rows(rows)}). If "
        "they are real and will come again, model them, or use posterior=NUTS().",
    )


def censored(outcome: str, share: float) -> Note | None:
    """For a predictive with this share of its mass at a limit of the censoring."""
    if share < _CENSORED_SHARE:
        return None
    return Note(
        Kind.CENSORED_OUTCOME,
        f"This decision is for {outcome!r} as it is recorded, and up to {share:.0%} of that is cut "
        "off by the censoring. To decide for the quantity itself, such as the demand behind sales "
        "that stock limited, pass uncensored=True.",
    )


def undetermined(cases: pd.Index) -> Note:
    """For these rows of `given`, which depend on parameters that the data do not identify."""
    named = ", ".join(cases[:_MOST_NAMED].astype(str))
    if len(cases) > _MOST_NAMED:
        named += f" and {len(cases) - _MOST_NAMED} more"
    return Note(
        Kind.UNDETERMINED_CASES,
        f"The decisions for rows {named} of given depend on parameters that the "
        "data do not identify, such as the effect of a group with no rows. Do not act on them; "
        "use posterior=RobustNUTS(), which falls back on the priors.",
    )


def constrained_alone(rows: int) -> Note:
    """For constraints that the user may have meant for the total of several rows."""
    return Note(
        Kind.CONSTRAINED_ALONE,
        f"The constraints hold for each of the {rows} rows of given alone, not for their total. "
        "If the rows share a limit, such as a budget, pass joint=True.",
    )


def totalled_alone(rows: int) -> Note:
    """For a `Total` of one column, which the user must have meant for the sum of the rows."""
    return Note(
        Kind.CONSTRAINED_ALONE,
        f"Total sums the outcome's columns, and each of the {rows} rows of given has only one, so "
        "each row is decided alone. For one decision on the sum of the rows, pass joint=True.",
    )


def readings_differ(if_errors: float | Array, if_real: float | Array) -> bool:
    """Whether it matters, for any decision, that rows were discounted."""
    return bool(np.any(np.abs(if_real - if_errors) > _DIFFERENT * np.abs(if_errors)))


def corrected(model_weight: float) -> list[str]:
    """For a predictive that the rows have corrected."""
    return [
        f"The decision rests on the rows' own shape, with a weight of {model_weight:.0%} on the "
        "model's. A richer model, or more covariates, may do better."
    ]


def two_readings(
    misfit: Misfit, method: Method, measure: str, if_errors: float, if_real: float
) -> list[str]:
    """What the decision costs if the flagged rows are errors, and if they are real."""
    flagged = misfit.flagged
    named = misfit.table.name_rows(flagged)
    sentences = [f"{flagged.sum()} of {len(flagged)} rows look like outliers ({named})."]
    if method.discounts_outliers:
        sentences.append(f"If they are errors, expect a {measure} of about {if_errors:.4g}.")
    else:
        sentences.append(
            f"The {method.name} posterior does not discount them. If they are errors, expect a "
            f"{measure} of about {if_errors:.4g}, and refit without them or with "
            "posterior=RobustNUTS()."
        )
    sentences.append(
        f"If they are real and will come again, expect {if_real:.4g}, "
        'and guard against them with ambiguity=MMD(Credible(outliers="real")).'
    )
    return sentences


def model_against_rows(
    misfit: Misfit, decisions: int, measure: str, predicted: float, observed: float
) -> list[str]:
    """What this many decisions cost under the model, and on the data."""
    flagged, sentences = misfit.flagged, []
    if flagged.any():
        sentences.append(
            f"{flagged.sum()} of {len(flagged)} rows lie where the model expects few, which is "
            "too many to be outliers."
        )
    subject = "decision has" if decisions == 1 else "decisions have"
    sentences.append(
        f"If the model is right, the {subject} a {measure} of about {predicted:.4g}; on the rows "
        f"you have, it is {observed:.4g}. Consider a richer model, or more covariates."
    )
    return sentences


def misfit_note(misfit: Misfit, costs: list[str], swept_radius: float | None) -> Note:
    """The warning, around the sentences that give the costs."""
    sentences = list(costs)
    if misfit.p_value < SIGNIFICANT:
        opening = f"The model does not match the data (misfit p-value {misfit.p_value:.2g})."
        sentences.insert(0, opening)
    if swept_radius is not None:
        sentences.append(f"These figures are at radius {swept_radius:g}.")
    return Note(Kind.MISFIT, " ".join(sentences))


NO_RECOURSE_BEYOND = Note(
    Kind.NO_RECOURSE,
    "The decision serves every scenario, but some outcomes like the data have no recourse under "
    "it, so cost_bound is infinite. Give the second stage a way out at a price.",
)
