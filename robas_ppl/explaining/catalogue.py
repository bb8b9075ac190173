"""Many series' decisions in words, and which of them need a person's eye."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from robas_ppl.core.errors import DataError
from robas_ppl.explaining import change as changes
from robas_ppl.explaining import tables
from robas_ppl.explaining.account import Account, Picture
from robas_ppl.explaining.decision import cost_sentence, rows_named
from robas_ppl.plots.catalogue import plot_largest, plot_series
from robas_ppl.results import basis, odd_rows
from robas_ppl.results.schema import Result, read
from robas_ppl.results.wording import amount, counted, listed, names, percent

# A forecast that moves by this share is worth a look. So that a slow seller's single sale is not,
# it must also move by this many of a Poisson count's deviations.
_LARGE_CHANGE, _DEVIATIONS = 0.3, 1.0
# Running out before the order arrives is reported if it is more likely than not.
_LIKELY = 0.5
# An error among this many of the latest rows may be the start of a shift.
_LATEST = 2
_FEW_ROWS = 10
_MOST_PLOTTED = 6


class Urgency(IntEnum):
    """The order of the list. Within each, the larger expected cost comes first."""

    NO_DECISION = 0
    VERDICT_MATTERS = 1
    LATEST_SET_ASIDE = 2
    LARGE_CHANGE = 3
    WARNING = 4
    RUNS_OUT = 5
    FEW_ROWS = 6


_Reasons = list[tuple[Urgency, str]]


class _Series(NamedTuple):
    """Its `facts` and its latest rows. A result of version 0.2.0 has no rows."""

    facts: pd.DataFrame
    past: pd.DataFrame | None

    @property
    def error(self) -> str:
        return str(self.facts["error"].iloc[0])


def account(result: Result, since: Result | None) -> Account:
    facts, series = basis.facts(result), _by_series(result)
    split = {} if since is None else _changes(series, _by_series(since))
    change = pd.concat(split.values()) if split else None
    reasons = {key: list(_reasons(*each, split.get(key))) for key, each in series.items()}
    attention = _ranked(series, reasons, _keys(result, facts).names)

    decided, is_order = facts[facts["error"] == ""], "shortage_chance" in facts
    sentences = _totals(decided, len(series), sum(not each.error for each in series.values()))
    if since is not None:
        sentences.append(_since(change, len(split), len(series), is_order))
    sentences += [_set_aside(series, reasons), *_caution(decided)]
    several = f"{len(attention):,} of the series need a look, the most urgent first:"
    few = {0: "No series needs a look.", 1: "One series needs a look:"}
    sentences.append(few.get(len(attention), several))

    pictures = [Picture("The largest entries.", partial(plot_largest, decided["x"]))]
    pasts = zip(names(attention.index), (series[key].past for key in attention.index), strict=True)
    if shown := [(name, past) for name, past in pasts if past is not None][:_MOST_PLOTTED]:
        caption = "Recent rows, from the top of that list. A cross marks a row set aside."
        pictures.insert(0, Picture(caption, partial(plot_series, dict(shown))))
    title, table = "What to order" if is_order else "What to do", tables.of_decisions(facts, change)
    return Account(title, sentences, table, pictures, change, attention)


def _changes(
    series: Mapping[Hashable, _Series], earlier: Mapping[Hashable, _Series]
) -> dict[Hashable, pd.DataFrame]:
    made = {}
    for key, now in series.items():
        if (before := earlier.get(key)) is not None and not (now.error or before.error):
            with suppress(DataError):  # it was decided for other rows then
                made[key] = changes.split(now.facts, before.facts, now.past, before.past)
    return made


def _ranked(
    series: Mapping[Hashable, _Series], reasons: Mapping[Hashable, _Reasons], by: Sequence[Hashable]
) -> pd.DataFrame:
    def rank(key: Hashable) -> tuple[Urgency, float]:
        facts = series[key].facts
        return min(reasons[key])[0], -facts.get("nominal_cost", facts["x"]).abs().sum()

    keys = sorted((key for key in series if reasons[key]), key=rank)
    rows = [
        (series[key].facts["x"].sum(skipna=False), " ".join(text for _, text in reasons[key]))
        for key in keys
    ]
    index = pd.MultiIndex.from_tuples(keys, names=by) if len(by) > 1 else pd.Index(keys, name=by[0])
    return pd.DataFrame(rows, index, ["x", "reason"])


def as_lines(attention: pd.DataFrame) -> list[str]:
    return [
        f"- {name}: {text}"
        for name, text in zip(names(attention.index), attention["reason"], strict=True)
    ]


def _keys(result: Result, facts: pd.DataFrame) -> pd.Index:
    count, index = read(result, "series").attrs["keys"], facts.index
    return index.droplevel(list(range(count, index.nlevels))) if index.nlevels > count else index


def _by_series(result: Result) -> dict[Hashable, _Series]:
    facts, pasts = basis.facts(result), basis.pasts_of(result)
    codes, keys = _keys(result, facts).factorize()
    return {
        keys[code]: _Series(own, pasts.get(int(own["series"].iloc[0])) if pasts else None)
        for code, own in facts.groupby(codes)
    }


def _reasons(
    own: pd.DataFrame, past: pd.DataFrame | None, change: pd.DataFrame | None
) -> Iterator[tuple[Urgency, str]]:
    first = own.iloc[0]
    if first["error"]:
        yield Urgency.NO_DECISION, f"No decision. {first['error']}"
        return
    aside = None if past is None else past[past["discounted"]]
    named = f": {rows_named(aside)}" if aside is not None else ""
    if np.max(own.get("regret_if_real", 0)) > odd_rows.MATTERS:
        yield (
            Urgency.VERDICT_MATTERS,
            f"Check the rows that were set aside{named}. If they are real, decide "
            f"{amount(own['x_if_real'].sum())} and not {amount(own['x'].sum())}.",
        )
    elif aside is not None and (latest := aside[aside["age"] < _LATEST]).size:
        yield (
            Urgency.LATEST_SET_ASIDE,
            f"The latest news was set aside as an error: {rows_named(latest)}.",
        )
    if change is not None and _is_large(own, change):
        total = change.sum()
        yield (
            Urgency.LARGE_CHANGE,
            f"It went from {amount(total['before'])} to {amount(total['now'])}, mostly from "
            f"{changes.main_cause(change)}.",
        )
    for line in first["warning"].splitlines():
        if aside is None or not odd_rows.is_of_errors(line):
            yield Urgency.WARNING, line
    if (early := np.max(own.get("early_shortage_chance", 0))) > _LIKELY:
        yield Urgency.RUNS_OUT, f"It is {percent(early)} likely to run out before an order arrives."
    if first["rows"] < _FEW_ROWS:
        yield Urgency.FEW_ROWS, f"It rests on only {first['rows']:.0f} rows."


def _is_large(own: pd.DataFrame, change: pd.DataFrame) -> bool:
    """An order that only makes up for what was sold is no news, so the stock's part is left out."""
    total = change.sum()
    if "demand" not in own:
        return bool(change["change"].abs().sum() > _LARGE_CHANGE * change["before"].abs().sum())
    moved = abs(total["level"] + total["covariates"] + total["discounted_rows"])
    size = max(own["demand"].sum() - (total["level"] + total["covariates"]), 0)
    is_count = (own["x"] % 1 == 0).all()
    least = max(_LARGE_CHANGE * size, _DEVIATIONS * np.sqrt(size + 1) * is_count)
    return bool(moved > least and total["change"] != 0)


def _totals(decided: pd.DataFrame, series: int, with_decisions: int) -> list[str]:
    opening = f"There is a decision for {with_decisions:,} series."
    if is_order := "shortage_chance" in decided:
        ordered = decided["x"][decided["x"] > 0].sort_values(ascending=False)
        pairs = zip(names(ordered.index[:3]), ordered, strict=False)
        largest = listed([f"{amount(value)} for {name}" for name, value in pairs])
        opening = (
            f"Order {amount(ordered.sum())} in all, on {len(ordered):,} of {len(decided):,} lines."
        )
        opening += f" The largest: {largest}." if largest else ""
    sentences = [opening]
    if with_decisions < series:
        sentences.append(f"{series - with_decisions:,} of the {series:,} series got no decision.")
    if "nominal_cost" in decided:
        sentences.append(cost_sentence(decided, "Together they"))
    if is_order and (demand := decided["expected_demand"].clip(lower=0)).any():
        often, met = (
            decided["shortage_chance"].mean(),
            np.average(decided["fill_rate"], None, demand),
        )
        sentences.append(
            f"A line falls short {percent(often)} of the time on average, and {percent(met)} of "
            "all demand is met."
        )
    return sentences


def _since(change: pd.DataFrame | None, shared: int, series: int, is_order: bool) -> str:
    if change is None:
        return "No series has a decision of the same kind in the earlier result."
    which = "" if shared == series else f" for the {shared:,} series that it also has"
    if not is_order:
        moved = int((change["change"] != 0).sum())
        return (
            f"Since the earlier result, {moved:,} of {len(change):,} entries{which} have changed."
        )
    return changes.in_words(change, f"Since the earlier result, the total{which}")


def _set_aside(series: Mapping[Hashable, _Series], reasons: Mapping[Hashable, _Reasons]) -> str:
    counts = np.nan_to_num([each.facts["rows_discounted"].iloc[0] for each in series.values()])
    if not counts.any():
        return "No row was set aside."
    matters = sum(Urgency.VERDICT_MATTERS in dict(own) for own in reasons.values())
    rows, among = counted(int(counts.sum()), "row"), counted(int((counts > 0).sum()), "series")
    latest = sorted(
        (age, f"{label} of {name} ({amount(value)})")
        for name, each in zip(names(pd.Index(list(series))), series.values(), strict=True)
        if each.past is not None and len(aside := each.past[each.past["discounted"]])
        for age, label, value in zip(aside["age"], names(aside.index), aside["value"], strict=True)
    )
    named = f" The latest: {listed([text for _, text in latest[:3]])}." if latest else ""
    effect = f"That matters to {matters:,} of them" if matters else "That hardly changes a decision"
    return f"Set aside as likely errors: {rows}, in {among}. {effect}.{named}"


def _caution(decided: pd.DataFrame) -> list[str]:
    sentences = []
    if "price_of_robustness" in decided and "x_nominal" in decided:
        added, price = (
            (decided["x"] - decided["x_nominal"]).sum(),
            decided["price_of_robustness"].sum(),
        )
        moved = f"changed the total by {amount(added, signed=True)}, and " * (
            "shortage_chance" in decided
        )
        sentences.append(
            f"Caution against wrong forecasts {moved}costs {amount(price)} if they are right."
            if price
            else "Caution against wrong forecasts changed nothing."
        )
    if "binding" in decided:
        counts = decided["binding"][decided["binding"] != ""].value_counts()
        items = [f"{name} in {counted(count, 'line')}" for name, count in counts.items()]
        sentences.append(f"The limits that bind: {listed(items)}." if items else "No limit binds.")
    return sentences
