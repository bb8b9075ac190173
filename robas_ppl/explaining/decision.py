"""One result of `decide`, `evaluate` or `solve`, in words."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.explaining import change as changes
from robas_ppl.explaining import tables
from robas_ppl.explaining.account import Account, Picture
from robas_ppl.plots.common import pick
from robas_ppl.plots.decision import plot_decision
from robas_ppl.plots.history import plot_history
from robas_ppl.results import basis, limit_words, migration, odd_rows
from robas_ppl.results.schema import Result, has, read
from robas_ppl.results.wording import amount, counted, listed, names, percent

# An entry or a price below this share of the largest is a solver's rounding, or not worth saying.
_SPECK = 1e-3


def account(result: Result, since: Result | None) -> Account:
    """Of a sweep, the last radius is told."""
    decision, facts = pick(read(result, "decision"), radius=-1), _facts(result)
    is_order = "shortage_chance" in facts
    sentences = [_what_to_do(result, decision, facts), cost_sentence(decision)]
    if is_order:
        sentences.append(_shortages(result, facts))
    change, past = None, basis.past_of(result)
    if since is not None:
        change = changes.split(facts, _facts(since), past, basis.past_of(since))
        sentences.append(_since(change, is_order))
    if has(result, "options"):
        sentences.append(_options(pick(read(result, "options"), radius=-1, case=0), decision))
    if past is not None:
        sentences.append(_set_aside(result, decision, facts, past))
    sentences.append(_caution(decision, facts, is_order))
    if has(result, "limits"):
        sentences.append(limit_words.in_words(pick(read(result, "limits"), radius=-1)))
    if "radius" in decision.coords:
        sentences.append(
            f"These figures are at the sweep's last radius, {decision['radius'].item():g}."
        )
    if "assumption" in decision.attrs:
        text = decision.attrs["assumption"]
        sentences.append(f"{text[0].upper()}{text[1:]}.")
    warnings = decision.attrs["warnings"].splitlines()
    sentences += [f"Warning: {line}" for line in warnings if not odd_rows.is_of_errors(line)]
    pictures = []
    if past is not None:
        caption = "The record, and what is expected next."
        pictures.append(Picture(caption, partial(plot_history, result)))
    # The history shows a plain order beside its forecast already.
    if past is None or not decision.attrs.get("in_outcome_units") or has(result, "stock"):
        pictures.append(Picture(_caption(result), partial(plot_decision, result)))
    title = "What to order" if is_order else "What to do"
    return Account(title, sentences, tables.of_decisions(facts, change), pictures, change)


def _facts(result: Result) -> pd.DataFrame:
    facts, decision = basis.facts(result), read(result, "decision")
    if "radius" in decision.dims:
        last = facts.index.get_level_values("radius") == decision["radius"].values[-1]
        facts = (
            facts[last].droplevel("radius")
            if facts.index.nlevels > 1
            else facts[last].set_axis(["decision"])
        )
    return facts


def _caption(result: Result) -> str:
    if has(result, "stock"):
        return "The stock that is expected in the coming periods."
    if has(result, "profile"):
        return "The expected cost of the other choices."
    return "The decision beside the forecast, and the worst case that it guards against."


def _entries(facts: pd.DataFrame, column: str = "x") -> str:
    """In their order if they are few; otherwise the largest first."""
    x = facts[column].mask(facts[column].abs() < 1e-6 * facts[column].abs().max(), 0.0)
    if len(x) == 1:
        return amount(x.item())
    if len(x) > 8:
        x = x.sort_values(key=abs, ascending=False, kind="stable")
    pairs = zip(names(x.index), x, strict=True)
    return listed([f"{amount(v)} for {label}" for label, v in pairs], 8)


def _what_to_do(result: Result, decision: xr.Dataset, facts: pd.DataFrame) -> str:
    x, is_own = facts["x"], decision.attrs.get("evaluated")
    if "shortage_chance" in facts:
        verb = "Your order is" if is_own else "Order"
        if len(x) > 1:
            return f"{verb} {amount(x.sum())} in all: {_entries(facts)}."
        label = "" if names(x.index)[0] in ("decision", "0") else f" for {names(x.index)[0]}"
        return f"{verb} {amount(x.item()) if x.item() else 'nothing'}{label}{_stock(result)}."
    if has(result, "profile"):
        return f"{'You set' if is_own else 'Set'} {_inputs(result, x)}."
    if migration.are_weights(decision, x.to_numpy()):
        held = x[x.abs() > _SPECK].sort_values(key=abs, ascending=False)
        shares = [f"{v:.0%} in {n}" for n, v in zip(names(held.index), held, strict=True)]
        return f"{'You hold' if is_own else 'Hold'} {listed(shares, 8)}.{_trades(decision, x)}"
    return f"{'Your' if is_own else 'The best'} decision is {_entries(facts)}."


def _stock(result: Result) -> str:
    if not has(result, "stock"):
        return ""
    stock = read(result, "stock")
    on_hand, on_order = (amount(stock[name].item()) for name in ("on_hand", "on_order"))
    return f" now, with {on_hand} on hand and {on_order} on order"


def _inputs(result: Result, x: pd.Series) -> str:
    """A text input has an entry `name=option` for each option, with a one for the chosen."""
    numbers, made = set(read(result, "profile")["input"].values), []
    for label, value in zip(x.index, x, strict=True):
        *case, name = label if isinstance(label, tuple) else (label,)
        where = f" for {names(pd.Index(case))[0]}" if case else ""
        if name in numbers:
            made.append(
                f"{name} to {amount(value if abs(value) > 1e-6 * x.abs().max() else 0)}{where}"
            )
        elif value:
            made.append(f"{name.replace('=', ' to ', 1)}{where}")
    return listed(made, 8)


def _trades(decision: xr.Dataset, x: pd.Series) -> str:
    if "previous" not in decision:
        return ""
    trades = x - np.resize(decision["previous"].values, len(x))
    trades = trades[trades.abs() > _SPECK].sort_values(key=abs, ascending=False)
    pairs = zip(names(trades.index), trades, strict=True)
    made = [f"{'buy' if v > 0 else 'sell'} {percent(abs(v))} of {n}" for n, v in pairs]
    return f" From the present holdings, {listed(made)}." if made else " That needs no trade."


def cost_sentence(figures: xr.Dataset | pd.DataFrame, subject: str = "It") -> str:
    """Of all the decisions together."""
    cost = float(np.sum(np.asarray(figures["nominal_cost"])))
    bound = float(np.sum(np.asarray(figures["cost_bound"]))) if "cost_bound" in figures else np.nan
    if str(figures.attrs.get("cost", "")).startswith("CVaR"):
        expected = (
            f"Its cost, with the worst outcomes weighted up (CVaR), should be {amount(cost)}."
        )
    elif cost < 0:
        expected = f"{subject} should gain {amount(-cost)} on average."
    else:
        expected = f"{subject} should cost {amount(cost)} on average."
    if not np.isfinite(bound):
        return f"{expected} The data give no bound on that."
    plan = (
        f"Count on a gain of {amount(-bound)}"
        if bound < 0
        else f"Budget for a cost of {amount(bound)}"
    )
    return f"{expected} {plan}: the true average is no worse than that, with about 90% confidence."


def _shortages(result: Result, facts: pd.DataFrame) -> str:
    chance, demand = facts["shortage_chance"], facts["expected_demand"].clip(lower=0)
    served = percent(np.average(facts["fill_rate"], weights=demand if demand.any() else None))
    low, high = percent(chance.min()), percent(chance.max())
    often = f"{low} of the time" if low == high else f"between {low} and {high} of the time"
    subject = "It falls" if len(facts) == 1 else "Each falls"
    text = f"{subject} short {often}, and {served} of demand is met."
    if not has(result, "stock"):
        return text
    early, covered = facts["early_shortage_chance"].item(), read(result, "stock")["covered"].sum()
    periods = "period" if covered == 1 else counted(int(covered), "period")
    text = f"These figures are for the {periods} that it must last. {text}"
    if early >= 0.005:
        text += f" Before it arrives, the chance of running out reaches {percent(early)}."
    return text


def _since(change: pd.DataFrame, is_order: bool) -> str:
    if is_order or len(change) == 1:
        subject = "decision" if not is_order else "order" if len(change) == 1 else "total"
        return changes.in_words(change, f"Since the earlier result, the {subject}")
    most = change.iloc[[int(change["change"].abs().argmax())]]
    return changes.in_words(
        most, f"Since the earlier result, {names(most.index)[0]} has moved most. It"
    )


def _options(options: xr.Dataset, decision: xr.Dataset) -> str:
    table = options.to_dataframe()
    own, others = table[table["chosen"] > 0].iloc[0], table[table["chosen"] == 0]
    where = " in the first case" if "case" in decision.dims else ""
    text = f"The chance that {own.name} is the best option{where} is {percent(own['chance_best'])}."
    rivals = others[others["chance_best"] >= 0.005].sort_values("chance_best", ascending=False)
    if len(rivals):
        text += f" Next is {rivals.index[0]}, at {percent(rivals['chance_best'].iloc[0])}."
    return text


def rows_named(rows: pd.DataFrame) -> str:
    """Each with its value, the latest first."""
    prefix = "row " if rows.index.dtype.kind in "iuf" else ""
    pairs = zip(names(rows.index)[::-1], rows["value"][::-1], strict=True)
    return listed([f"{prefix}{label} ({amount(value)})" for label, value in pairs])


def _set_aside(
    result: Result, decision: xr.Dataset, facts: pd.DataFrame, past: pd.DataFrame
) -> str:
    aside = past[past["discounted"]]
    if aside.empty:
        return f"All {len(past):,} rows count; none was set aside."
    verb = (
        "was set aside as a likely error" if len(aside) == 1 else "were set aside as likely errors"
    )
    text = f"Of {len(past):,} rows, {len(aside)} {verb}: {rows_named(aside)}."
    if "regret_if_real" not in decision or decision["regret_if_real"].isnull().any():
        return f"{text} Whether that matters cannot be told from this result."
    regret, real = float(decision["regret_if_real"].max()), float(decision["cost_if_real"].sum())
    if regret > odd_rows.MATTERS:
        more = f"{percent(regret)} more" if np.isfinite(regret) else "more"
        return (
            f"{text} That matters, so check them. If they are real and come again, the best "
            f"decision is {_entries(facts, 'x_if_real')}, and this one costs {more}."
        )
    text += " That hardly changes the decision"
    if odd_rows.readings_differ(float(decision["nominal_cost"].sum()), real):
        return f"{text}, but if they are real and come again, expect a cost of {amount(real)}."
    return f"{text}."


def _caution(decision: xr.Dataset, facts: pd.DataFrame, is_order: bool) -> str:
    price, cost = (
        float(decision[n].sum(skipna=False)) for n in ("price_of_robustness", "nominal_cost")
    )
    if np.isnan(price):
        return "What caution adds was not worked out."
    best = f", {_entries(facts, 'x_nominal')}" if "x_nominal" in facts else ""
    if decision.attrs.get("evaluated"):
        return f"It costs {amount(price)} more on average than the best under the forecast{best}."
    if decision.attrs["ambiguity"] == "Nominal":
        return "No caution was added: this is the best decision if the forecast is right."
    added = float((facts["x"] - facts.get("x_nominal", facts["x"])).sum()) if is_order else 0.0
    is_moved = abs(added) > 10 * _SPECK * facts["x"].abs().sum()
    if not is_moved and price <= _SPECK * abs(cost):
        return "Caution against a wrong forecast changed next to nothing."
    moved = f" {'added' if added > 0 else 'took off'} {amount(abs(added))}, and" if is_moved else ""
    return (
        f"Caution against a wrong forecast{moved} costs {amount(price)} if the forecast is right."
    )
