"""A fitted PyMC-Marketing `MMM` as a function of its spend and its controls, in the user's units.

Each is a frame with a row for each date. With dimensions such as a region, a column is named as
`north/tv`, and the outcome has one for each region. Importing this module does not import PyMC.
"""

import copy
import sys
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Array
from robas_ppl.core.dates import Calendar
from robas_ppl.core.errors import DataError, ModelError
from robas_ppl.models import arguments

SPEND, CONTROLS = "spend", "controls"


def is_marketing_model(value: object) -> bool:
    """Whether `value` is an `MMM`, of either of the two classes that version 0.19 has."""
    builder = sys.modules.get("pymc_marketing.model_builder")
    is_built = builder is not None and isinstance(value, builder.ModelBuilder)
    return is_built and hasattr(value, "adstock")


class MarketingFunction:
    """A snapshot of the `MMM`. Call it with `arguments`, or with further rows after theirs.

    Attributes
    ----------
    lags
        For how many periods a spend carries over.
    sites, trace
        The variables that keep their fitted values, and their draws.
    """

    def __init__(self, mmm: Any) -> None:
        if getattr(mmm, "idata", None) is None or "posterior" not in mmm.idata:
            raise ModelError("The MMM has not been fitted. Call its fit(X, y) first.")
        self.mmm, self.outcome = copy.copy(mmm), mmm.output_var
        self.mmm.model = mmm.model.copy()
        # Version 0.19's older class has no dimensions but the date, and keeps its data as a frame.
        self.is_flat = not hasattr(mmm, "xarray_dataset")
        data = _as_dataset(mmm) if self.is_flat else mmm.xarray_dataset
        self.dims = () if self.is_flat else tuple(mmm.dims)
        self.coords = {
            dim: data[dim].values
            for dim in (*self.dims, "channel", "control")
            if dim in data.coords
        }
        self.dates = pd.DatetimeIndex(data["date"].values, name="date")
        self.arguments: dict[str, Any] = {SPEND: self._wide(data["_channel"], "channel")}
        if mmm.control_columns:
            self.arguments[CONTROLS] = self._wide(data["_control"], "control")
        target = data["_target"]
        self.arguments[self.outcome] = self._wide(target) if self.dims else target.to_series() * 1.0
        longest = getattr(mmm, "effective_carryover_lags", lambda: mmm.adstock.l_max)
        self.lags = int(longest())
        self.sites = [rv.name for rv in mmm.model.free_RVs]
        self.sites += getattr(mmm, "frozen_deterministics", [])
        self.trace = xr.Dataset({name: mmm.idata["posterior"][name] for name in self.sites})
        self.identity = mmm.id
        self.simulators: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"simulators": {}}

    def __call__(self, /, **frames: Any) -> "MarketingFunction":
        """The one model serves for any frames, which its graph sets as data."""
        return self

    def _names(self, last: str | None) -> list[str]:
        labels = [self.coords[dim] for dim in (*self.dims, *([last] if last else []))]
        return ["/".join(map(str, parts)) for parts in product(*labels)]

    def _wide(self, values: xr.DataArray, last: str | None = None) -> pd.DataFrame:
        ordered = values.transpose("date", *self.dims, ...).values.astype(float)
        dates = pd.DatetimeIndex(values["date"].values, name="date")
        return pd.DataFrame(ordered.reshape(len(dates), -1), dates, self._names(last))

    def all_dates(self, rows: int) -> pd.DatetimeIndex:
        """The fitted ones, and as many as follow them."""
        counts = np.arange(max(rows - len(self.dates), 0) + 1)
        later = Calendar.of(self.dates).following(self.dates[-1], counts)
        return pd.DatetimeIndex(self.dates.append(later[1:])[:rows], name="date")

    def coming(self, rows: int) -> pd.DatetimeIndex:
        return self.all_dates(len(self.dates) + rows)[len(self.dates) :]

    def rows_of(self, frame: Any) -> dict[str, pd.DataFrame]:
        """From a table like the `X` of the MMM's own `fit`, which may leave out any channel."""
        keys = [self.mmm.date_column, *self.dims]
        table = pd.DataFrame({name: np.asarray(frame[name]) for name in frame.columns})
        if absent := [n for n in (*keys, *(self.mmm.control_columns or ())) if n not in table]:
            raise DataError(f"given lacks the columns {absent}, which the MMM needs. Add them.")
        table[keys[0]] = pd.to_datetime(table[keys[0]])
        dates = self.coming(table[keys[0]].nunique())
        wanted = pd.MultiIndex.from_product([dates, *(self.coords[dim] for dim in self.dims)])
        table.index = pd.MultiIndex.from_frame(table[keys])
        if len(table) != len(wanted) or not wanted.isin(table.index).all():
            each = f", for each of {list(self.dims)}" if self.dims else ""
            raise DataError(
                f"Spend carries over, so given needs one row for each period from "
                f"{dates[0]:%Y-%m-%d} on, without gaps{each}. It has {len(table)}, from "
                f"{table[keys[0]].min():%Y-%m-%d} to {table[keys[0]].max():%Y-%m-%d}."
            )
        made = {}
        for name, last in ((SPEND, "channel"), (CONTROLS, "control")):
            if name in self.arguments:
                values = table.reindex(wanted, columns=self.coords[last]).to_numpy(float)
                is_given = np.isin(self.coords[last], table.columns)
                wide = pd.DataFrame(values.reshape(len(dates), -1), dates, self._names(last))
                made[name] = wide.loc[:, np.resize(is_given, wide.shape[1])]
        return {name: wide for name, wide in made.items() if wide.shape[1]}

    def with_carry_over(self, rows: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        """With `lags` more periods, in which nothing is spent and the controls stay as they are."""
        count = len(next(iter(rows.values())))
        places, longer = np.minimum(np.arange(count + self.lags), count - 1), {}
        for name, values in rows.items():
            columns = getattr(values, "columns", self.arguments[name].columns)
            more = np.array(arguments.take(values, places), float)
            more[count:] *= name != SPEND
            longer[name] = pd.DataFrame(more, self.coming(len(places)), columns)
        return longer

    def data_at(self, frames: Mapping[str, Any], rows: slice) -> dict[str, Array]:
        """The model's `pm.Data` for these rows, as the MMM's own methods set them."""
        mmm, dates = self.mmm, self.all_dates(len(frames[SPEND]))[rows]
        sizes = [len(self.coords[dim]) for dim in self.dims]
        data = xr.Dataset(coords={"date": dates, **self.coords})
        for name, last in ((SPEND, "channel"), (CONTROLS, "control")):
            if name in frames:
                values = np.asarray(frames[name], float)[rows].reshape(len(dates), *sizes, -1)
                data[f"_{last}"] = ("date", *self.dims, last), values
        data["_target"] = ("date", *self.dims), np.zeros((len(dates), *sizes))
        if self.is_flat:
            parts = [data[name].to_pandas() for name in data.data_vars if name != "_target"]
            mmm._data_setter(pd.concat(parts, axis=1).assign(**{mmm.date_column: dates}))
        else:
            mmm._set_xarray_data(dataset_xarray=data, model=mmm.model)
            for effect in mmm.mu_effects:
                effect.set_data(mmm, mmm.model, data)
        held = {each.name: each.get_value() for each in mmm.model.data_vars}
        # The MMM casts to the type of its training data, which may be whole numbers.
        return held | {f"{str(n)[1:]}_data": v.values for n, v in data.data_vars.items()}


def _as_dataset(mmm: Any) -> xr.Dataset:
    table = mmm.X.set_index(pd.DatetimeIndex(mmm.X[mmm.date_column], name="date"))
    data = xr.Dataset({"_target": ("date", np.asarray(mmm.y))}, {"date": table.index})
    for last, columns in (("channel", mmm.channel_columns), ("control", mmm.control_columns)):
        if columns:
            data[f"_{last}"] = xr.DataArray(table[list(columns)], dims=("date", last))
    return data
