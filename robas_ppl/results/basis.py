"""What a decision rests on, kept in its result so that it can be explained without the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array, Axis
from robas_ppl.results.frame import to_frame
from robas_ppl.results.limit_words import binding
from robas_ppl.results.schema import Groups, Result, dataset, has, labels_of, read
from robas_ppl.results.stacking import Rows, stacked

# Of each of many series, a result keeps this many of the latest rows, and any that were discounted.
_RECENT = 60


@dataclass(frozen=True)
class Basis:
    """Of the rows that are decided for. Each array is `(case, column)`.

    Attributes
    ----------
    effect
        What their covariates do to the usual outcome: a factor if it `multiplies`, or else a term.
        It is NaN where that is not known.
    covariates
        A text that is equal for equal covariates.
    dates
        Flat, if the fit has `time` and dates.
    has_level
        Whether it has `time`.
    """

    effect: Array
    multiplies: bool
    covariates: str
    dates: pd.Index | None
    has_level: bool = False


def basis_group(basis: Basis) -> xr.Dataset:
    """It has an entry for each case and column, in that order."""
    entry = Axis("predicted", basis.effect.size)
    group = dataset(
        {"covariate_effect": ([entry], basis.effect)},
        multiplies=int(basis.multiplies),
        covariates=basis.covariates,
        has_level=int(basis.has_level),
    )
    if basis.dates is not None:
        group["date"] = entry.name, labels_of(Axis("", entry.size, basis.dates)).values
    return group


def facts(result: Result) -> pd.DataFrame:
    """`to_frame` with all that a change or a risk is read from, for every entry of `x`.

    `demand` is what an order is for: for a replenishment, all until the next order arrives.
    """
    if has(result, "series"):
        frame = to_frame(result)
        extra = read(result, "facts") if has(result, "facts") else xr.Dataset()
        return frame.assign(**{str(name): each.values for name, each in extra.items()})
    return with_facts(to_frame(result), result)


def with_facts(frame: pd.DataFrame, result: Result) -> pd.DataFrame:
    decision, extra = read(result, "decision"), dict[str, object]()
    x = decision["x"]
    for name in ("x_if_real", "x_nominal", "regret_if_real"):
        if name in decision and name not in frame:
            extra[name] = decision[name].broadcast_like(x).transpose(*x.dims).values.ravel()
    if has(result, "stock"):
        stock = read(result, "stock")
        covered = stock["covered"].values
        last, first = np.flatnonzero(covered)[[-1, 0]]
        extra["demand"] = stock["expected_demand"].values[..., : last + 1].sum(axis=-1).ravel()
        extra["position"] = stock["on_hand"].item() + stock["on_order"].item()
        early = stock["shortage_chance"].values[..., :first]
        extra["early_shortage_chance"] = early.max(axis=-1, initial=0.0).ravel()
    elif "expected_demand" in frame:
        extra["demand"] = frame["expected_demand"]
    if has(result, "limits"):
        extra["binding"] = ", ".join(binding(read(result, "limits")))
    if has(result, "basis"):
        basis = read(result, "basis")
        extra |= {name: basis.attrs[name] for name in ("covariates", "multiplies", "has_level")}
        if "demand" in extra:
            extra["effect"] = _effect_on_each_order(result, basis)
    return frame.assign(**extra)


def _effect_on_each_order(result: Result, basis: xr.Dataset) -> Array:
    decision, columns = read(result, "decision"), read(result, "scenarios")["points"].shape[-1]
    effect = basis["covariate_effect"].values.reshape(-1, 1, columns)
    if has(result, "stock"):
        effect = effect[..., : np.flatnonzero(read(result, "stock")["covered"].values)[-1] + 1]
    if has(result, "stock") or decision.attrs.get("on_total"):
        effect = effect.mean(axis=-1, keepdims=True) * (
            1 if basis.attrs["multiplies"] else effect.shape[-1]
        )
    cases, radii = (decision.sizes.get(dim, 1) for dim in ("case", "radius"))
    return np.broadcast_to(effect, (cases, radii, effect.shape[-1])).ravel()


def past_rows(labels: pd.Index, values: Array, discounted: Array) -> pd.DataFrame:
    """A row's `value` is the sum of its columns, and its `age` counts the rows after it."""
    total = np.reshape(values, (len(labels), -1)).sum(axis=1, dtype=float)
    columns = {"value": total, "discounted": np.asarray(discounted, bool)}
    return pd.DataFrame(columns | {"age": np.arange(len(labels))[::-1]}, labels)


def past_of(result: Result) -> pd.DataFrame | None:
    """The fitted rows of one decision's result. None if it has no data."""
    if not has(result, "observed_data"):
        return None
    (observed,) = read(result, "observed_data").data_vars.values()
    diagnostics, rows = read(result, "diagnostics"), observed[observed.dims[0]]
    flags = diagnostics.get("discounted", xr.zeros_like(rows, bool)).values
    return past_rows(rows.to_index(), observed.values, flags)


def recent(past: pd.DataFrame) -> pd.DataFrame:
    """The part of `past_rows` that a result of many series keeps."""
    return past[(past["age"] < _RECENT) | past["discounted"]]


def unbroken(past: pd.DataFrame) -> pd.DataFrame:
    """Without the discounted rows from before the `recent` ones."""
    return past[past["age"].to_numpy() == np.arange(len(past))[::-1]]


def series_basis(made: Sequence["SeriesFacts | None"]) -> Groups:
    """The groups `facts`, with the rows of the table, and `past`. A series that failed has None."""
    tables = [Rows(pd.RangeIndex(1), {}) if each is None else each.facts for each in made]
    pasts = {number: each.past for number, each in enumerate(made) if each is not None}
    table, past = _numbered(dict(enumerate(tables))), _numbered(pasts)
    groups = {"facts": _as_group(table, "row"), "past": _as_group(past, "fitted_row")}
    groups["past"]["label"] = "fitted_row", labels_of(Axis("", len(past), past.index)).values
    return groups


def _numbered(tables: Mapping[int, Rows]) -> pd.DataFrame:
    sizes = [len(each.labels) for each in tables.values()]
    return stacked(list(tables.values())).assign(series=np.repeat(list(tables), sizes))


@dataclass(frozen=True)
class SeriesFacts:
    """One series' rows of the table, the further columns of its `facts`, and its `recent` rows."""

    table: Rows
    facts: Rows
    past: Rows


def _as_group(frame: pd.DataFrame, dim: str) -> xr.Dataset:
    axis = Axis(dim, len(frame))
    return dataset(
        {
            str(name): (
                [axis],
                column.to_numpy()
                if pd.api.types.is_numeric_dtype(column)
                else column.fillna("").to_numpy(str),
            )
            for name, column in frame.items()
        }
    )


def pasts_of(result: Result) -> dict[int, pd.DataFrame]:
    """For many series, each one's `recent` rows, by the number that `facts` gives it."""
    if not has(result, "past"):
        return {}
    table = read(result, "past").to_dataframe().set_index("label").astype({"discounted": bool})
    return {int(number): rows for number, rows in table.groupby("series")}
