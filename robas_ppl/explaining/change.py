"""The change in a decision since an earlier one, split into its causes.

An order, with any stock that it tops up, is taken as a multiple of the expected demand: `q D`. That
demand is a level times the effect of the covariates, `U c`. A product of two changes is shared
equally between them, so

    Δ(q D) = q̄ c̄ ΔU  +  q̄ Ū Δc  +  D̄ Δq,

where a bar is the mean of before and now. The first two terms are the parts of the level and of the
covariates, and the last is in the rest. For an outcome that may be negative, the effects add and
`q` is one. A row counts as the discounted rows' part only if both fits saw it, and judged it
differently. That part is read from `x_if_real`, and its share of the demand is not counted twice.
"""

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError
from robas_ppl.results.basis import unbroken
from robas_ppl.results.wording import amount, listed, names, percent

PARTS = "level", "covariates", "stock", "discounted_rows", "rest"
_CAUSES = {
    "level": "the level of demand",
    "covariates": "the covariates",
    "stock": "the stock on hand and on order",
    "discounted_rows": "a new verdict on old rows",
    "rest": "the rest, such as the safety margin or the costs",
}
# A part below this share of the decision is not worth a mention.
_NEGLIGIBLE = 1e-3


def split(
    now: pd.DataFrame,
    before: pd.DataFrame,
    past: pd.DataFrame | None,
    earlier: pd.DataFrame | None,
) -> pd.DataFrame:
    """From the two `facts` of one series, and the rows behind each."""
    before = matched(now, before)

    def pair(name: str, absent: float = np.nan) -> Array:
        return np.array(
            [each.get(name, np.full(len(now), absent)) for each in (before, now)], float
        )

    x, demand, position = pair("x"), pair("demand"), pair("position", 0.0)
    parts = {name: np.zeros(len(now)) for name in PARTS}
    parts["stock"] = position[0] - position[1]
    if past is not None and earlier is not None:
        parts["discounted_rows"], shift = _of_the_verdicts(x, pair("x_if_real"), past, earlier)
        if len(now) == 1 and not now.get("has_level", pd.Series([0])).iloc[0]:
            demand[1] -= shift
    is_same = (
        "covariates" not in before or now["covariates"].iloc[0] == before["covariates"].iloc[0]
    )
    if not np.isnan(demand).any():
        multiplies = bool((pair("multiplies", 1.0) > 0).all() and (demand > 0).all())
        effect, neutral = pair("effect"), float(multiplies)
        if is_same or np.isnan(effect).any() or np.ptp(pair("multiplies", 1.0)):
            effect = np.full_like(demand, neutral)
        parts["level"], parts["covariates"] = _of_the_demand(
            x, position, demand, effect, multiplies
        )
    elif not is_same and past is not None and past.equals(earlier):
        parts["covariates"] = x[1] - x[0]  # nothing else has changed
    parts["rest"] = x[1] - x[0] - np.sum(list(parts.values()), axis=0)
    return pd.DataFrame({"before": x[0], "now": x[1], "change": x[1] - x[0], **parts}, now.index)


def matched(now: pd.DataFrame, before: pd.DataFrame) -> pd.DataFrame:
    """By label; or in order, where the labels are dates or numbers, which move on."""
    if len(now) == len(before):
        if before.index.is_unique and set(before.index) == set(now.index):
            return before.loc[now.index]
        levels = [now.index.get_level_values(at) for at in range(now.index.nlevels)]
        if len(now) == 1 or any(level.dtype.kind in "iufM" for level in levels):
            return before
    raise DataError(
        f"since decides {listed(names(before.index))}, but this result {listed(names(now.index))}. "
        "Pass an earlier result of the same decision."
    )


def _of_the_demand(
    x: Array, position: Array, demand: Array, effect: Array, multiplies: bool
) -> tuple[Array, Array]:
    if not multiplies or (effect <= 0).any():
        covariates = np.zeros(x.shape[1]) if multiplies else effect[1] - effect[0]
        return demand[1] - demand[0] - covariates, covariates
    # An order of nothing shows only that the stock is enough, and not what would be aimed at.
    shows = x > 0
    aims = np.where(shows, (x + position) / demand, 0).sum(axis=0) / np.maximum(
        shows.sum(axis=0), 1
    )
    multiple, level = np.where(shows.any(axis=0), aims, 1), demand / effect
    return (
        multiple * effect.mean(axis=0) * (level[1] - level[0]),
        multiple * level.mean(axis=0) * (effect[1] - effect[0]),
    )


def _of_the_verdicts(
    x: Array, if_real: Array, past: pd.DataFrame, earlier: pd.DataFrame
) -> tuple[Array, float]:
    """Their part of the change in `x`, and of that in the rows' mean."""
    was, now = (rows[rows["discounted"]] for rows in (earlier, past))
    latest, rows = unbroken(past).index, past["age"].max() + 1
    new = latest[~latest.isin(earlier.index)]
    dropped = now[~now.index.isin(was.index) & ~now.index.isin(new)]
    readmitted = was[~was.index.isin(now.index)]
    if len(past) == rows:  # otherwise it cannot be told which rows have left the window
        readmitted = readmitted[readmitted.index.isin(past.index)]
    effects = np.nan_to_num(x - if_real)
    part = effects[1] * len(dropped) / max(len(now), 1)
    part -= effects[0] * len(readmitted) / max(len(was), 1)
    usual = past["value"][~past["discounted"]].mean()
    shift = (readmitted["value"] - usual).sum() - (dropped["value"] - usual).sum()
    return part, float(shift / rows)


def in_words(change: pd.DataFrame, subject: str) -> str:
    """Of the sum of these entries."""
    total = change.sum()
    size = max(abs(total["before"]), abs(total["now"]))
    if abs(total["change"]) <= _NEGLIGIBLE * size:
        opening = f"{subject} is as it was, {amount(total['now'])}"
    else:
        way = "up" if total["change"] > 0 else "down"
        share = (
            f" ({percent(abs(total['change'] / total['before']))})" if total["before"] > 0 else ""
        )
        opening = (
            f"{subject} is {way} {amount(abs(total['change']))}{share}, from "
            f"{amount(total['before'])} to {amount(total['now'])}"
        )
    parts = total[list(PARTS)]
    parts = parts[parts.abs() > _NEGLIGIBLE * size].sort_values(key=abs, ascending=False)
    causes = [f"{amount(v, signed=True)} from {_CAUSES[str(name)]}" for name, v in parts.items()]
    if list(parts.index) in ([], ["rest"]):
        return f"{opening}."
    return f"{opening}: {'; '.join(causes)}."


def main_cause(change: pd.DataFrame) -> str:
    total = change.sum()
    return _CAUSES[str((total[list(PARTS)] * np.sign(total["change"])).idxmax())].split(",")[0]
