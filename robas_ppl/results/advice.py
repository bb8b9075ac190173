"""Warnings, in plain words, about how the data relate to a decision."""

import pandas as pd

from robas_ppl.core.notes import Kind, Note

# The largest of 900 uncensored counts is seldom repeated in more than this share of them.
_CENSORED_SHARE = 0.02
_MOST_NAMED = 8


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


NO_RECOURSE_BEYOND = Note(
    Kind.NO_RECOURSE,
    "The decision serves every scenario, but some outcomes like the data have no recourse under "
    "it, so cost_bound is infinite. Give the second stage a way out at a price.",
)


def ends_with_outliers(count: int, of_rows: Note | None) -> Note:
    """After the warning on the discounted rows, if there is one."""
    text = (
        f"The last {count} rows were all taken for errors. If the rows are in time, their level "
        "has more likely moved: set time=True to follow it."
    )
    return Note(Kind.DRIFT, text if of_rows is None else f"{of_rows.text} {text}")


def drifts(explained: float) -> Note:
    return Note(
        Kind.DRIFT,
        f"The rows drift: those just before a date predict {explained:.0%} of what the model "
        "leaves unexplained on it, and this decision takes all dates alike. Set time=True to "
        "follow the level, or time=False if you mean them to count alike.",
    )
