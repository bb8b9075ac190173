"""A backtest or a comparison in words: who won, by how much, and how sure that is."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.explaining import tables
from robas_ppl.explaining.account import Account, Picture
from robas_ppl.plots.compare import plot_compare
from robas_ppl.results import migration
from robas_ppl.results.comparison_table import method_table
from robas_ppl.results.schema import Result, read
from robas_ppl.results.wording import amount, counted, listed, percent

# A difference of this many standard errors comes by chance about one time in twenty.
_CLEAR = 2.0
_MOST_RIVALS = 4


def account(result: Result) -> Account:
    comparison = read(result, "comparison")
    table = method_table(comparison)
    labels = [_label(each) for each in table.index]
    # Paired, since a method that failed somewhere was scored on other rows.
    ranked = (
        table["objective_difference"].fillna(table["objective"]).to_numpy().argsort(kind="stable")
    )
    ranked = ranked[np.isfinite(table["objective"].to_numpy()[ranked])]
    against, best = method_table(comparison.isel(entry=ranked)), labels[ranked[0]]
    objectives = migration.objectives_of(comparison)
    measure = "mean cost" if objectives is None else objectives[ranked[0]].name
    cost = f"a {measure} of {amount(against['objective'].iloc[0])}"
    verb = "won, with" if len(ranked) > 1 else "had"
    sentences = [f"Over {_extent(comparison)}, {best} {verb} {cost}."]
    for at, row in list(zip(ranked, against.itertuples(), strict=True))[1 : _MOST_RIVALS + 1]:
        sentences.append(_against(labels[at], row) + _series_won(comparison, ranked[0], at))
    if "fill_rate" in table and table["fill_rate"].notna().all():
        rates = [f"{labels[at]} {percent(table['fill_rate'].iloc[at])}" for at in ranked]
        sentences.append(f"The share of demand that was met: {listed(rates)}.")
    for label, failed in zip(labels, table["failed_splits"], strict=True):
        if failed:
            where = counted(failed, "series" if "series" in comparison else "split")
            sentences.append(
                f"Warning: {label} failed at some point in {where}, so read its figures with care."
            )
    pictures = [
        Picture(
            "Each method's cost, with its standard error.",
            partial(plot_compare, result, kind="objective"),
        )
    ]
    if "row_period" in comparison:
        pictures.insert(
            0, Picture("The cost as it added up.", partial(plot_compare, result, kind="cumulative"))
        )
    return Account(
        "Which method did best",
        sentences,
        tables.of_methods(table.set_axis([_label(each, "") for each in table.index])),
        pictures,
    )


def _label(index: object, quote: str = '"') -> str:
    name, radius = index if isinstance(index, tuple) else (index, np.nan)
    return f"{quote}{name}{quote}" + ("" if np.isnan(radius) else f" at radius {radius:g}")


def _extent(comparison: xr.Dataset) -> str:
    if "row_period" not in comparison:
        return counted(len(np.unique(comparison["row"])), "held-out row")
    periods, series = len(np.unique(comparison["row_period"])), comparison.sizes["split"]
    return counted(periods, "period") + (f" of {series:,} series" if series > 1 else "")


def _against(label: str, row: pd.Series) -> str:
    saved, error = row.objective_difference, row.objective_difference_se
    if saved == 0:
        return f"It tied with {label}."
    share = f" ({percent(saved / row.objective)})" if 0 < saved <= row.objective else ""
    text = f"That is {amount(saved)}{share} less than the {amount(row.objective)} of {label}"
    if np.isnan(error):
        return f"{text}. There is too little data to say how sure that is."
    verdict = "so the lead is clear" if saved > _CLEAR * error else "so the lead may be chance"
    return f"{text}, give or take {amount(_CLEAR * error)} (two standard errors), {verdict}."


def _series_won(comparison: xr.Dataset, best: int, other: int) -> str:
    if "series" not in comparison or comparison.sizes["split"] < 2:
        return ""
    own, theirs = comparison["objective"].values[[best, other]]
    won, lost = (own < theirs).sum(), (own > theirs).sum()
    return f" The winner was cheaper in {won:,} series, and dearer in {lost:,}."
