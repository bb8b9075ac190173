"""Groups of labelled arrays, and ArviZ's two generations. No other module knows either."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from robas_ppl.core import quiet
from robas_ppl.core.data import Axis
from robas_ppl.core.errors import DataError
from robas_ppl.results import zones

FORMAT_VERSION = 1
_ARVIZ_TAKES_TREES = not version("arviz").startswith("0.")

Variable: TypeAlias = tuple[Sequence[Axis], ArrayLike]
Groups: TypeAlias = dict[str, xr.Dataset]
# An `xarray.DataTree` on ArviZ 1, and an `arviz.InferenceData` on 0.23.
Result: TypeAlias = Any

# The labels that can be read back from their text, by the name that pandas infers for their type.
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "boolean": "True".__eq__,
    "date": datetime.date.fromisoformat,
    "decimal": Decimal,
    "time": datetime.time.fromisoformat,
    "timedelta64": pd.Timedelta,
}


def safe_name(name: str) -> str:
    """netCDF reads a slash in a name as a folder, so the division slash stands in for it."""
    return str(name).replace("/", "\N{DIVISION SLASH}")


def labels_of(axis: Axis) -> xr.Variable:
    """Labels in a type that netCDF holds: numbers, dates without a zone, or text.

    A date with a zone becomes its local time, and a period its start. An attribute names which,
    or the type that a text stands for.
    """
    index, attributes = axis.index, {}
    if isinstance(index, pd.PeriodIndex):
        index, attributes = index.to_timestamp(), {"period": index.freqstr}
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        if index.tz_localize(None).nunique() < index.nunique():
            index = index.tz_convert("UTC")  # the hour that comes twice when the clocks go back
        index, attributes = index.tz_localize(None), {"time_zone": zones.name_of(index.tz)}
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM":
        values = index.to_numpy()
    elif index.inferred_type in ("integer", "floating"):
        values = np.array(index.tolist())
    else:
        values = np.array([str(label) for label in index])
        if index.inferred_type in _FROM_TEXT and not index.hasnans:
            attributes = {"label_type": index.inferred_type}
    return xr.Variable("label", values, attributes)


def user_labels(index: pd.Index, attributes: Mapping[Any, Any]) -> pd.Index:
    """The inverse of `labels_of`, given the attributes that it made."""
    if "period" in attributes:
        return pd.DatetimeIndex(index).to_period(attributes["period"])
    if "time_zone" in attributes:
        # A result does not say which reading of a repeated hour is meant, so take the first.
        first = np.ones(len(index), bool)
        zone = zones.named(attributes["time_zone"])
        return pd.DatetimeIndex(index).tz_localize(zone, ambiguous=first)
    if "label_type" in attributes:
        return index.map(_FROM_TEXT[attributes["label_type"]])
    return index


def dataset(variables: Mapping[str, Variable], **attributes: str | int) -> xr.Dataset:
    """A group. A dimension whose name is taken, by a variable or other labels, gains a `_`."""
    held: dict[str, Axis] = {}
    arrays = {}
    for name, (axes, values) in variables.items():
        dims: list[str] = []
        for axis in axes:
            dim = safe_name(axis.name)
            while dim in variables or dim in dims or _clash(held.get(dim, axis), axis):
                dim += "_"
            if dim not in held or axis.labels is not None:
                held[dim] = axis
            dims.append(dim)
        arrays[safe_name(name)] = dims, np.asarray(values).reshape([axis.size for axis in axes])
    labels = {dim: labels_of(axis) for dim, axis in held.items()}
    coords = {dim: (dim, each.values, each.attrs) for dim, each in labels.items()}
    return xr.Dataset(arrays, coords, {"format_version": FORMAT_VERSION, **attributes})


def _clash(first: Axis, second: Axis) -> bool:
    if first.labels is None or second.labels is None:
        return first.size != second.size
    return not first.labels.equals(second.labels)


def merged(decided: xr.Dataset, fitted: xr.Dataset) -> xr.Dataset:
    """One group from two. Where their dimensions share a name, the model's gains a `_`."""
    shared = set(fitted.dims) & {*decided.dims, *decided.data_vars}
    return decided.merge(fitted.rename({dim: f"{dim}_" for dim in shared}))


def container(groups: Groups) -> Result:
    """The installed ArviZ's container. Version 0.23 rejects a DataTree in summaries and plots."""
    root = {"format_version": FORMAT_VERSION, "inference_library": "robas_ppl"}
    if _ARVIZ_TAKES_TREES:
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=root), **groups})
    with quiet.ignoring(FutureWarning):  # its daily notice of version 1
        import arviz

    return arviz.InferenceData(attrs=root, **groups)


def has(result: Result, group: str) -> bool:
    """Whether this is a result with that group."""
    return isinstance(result, Mapping) and group in result


def read(result: Result, group: str) -> xr.Dataset:
    """A group of a result in either container."""
    if has(result, "series") and not has(result, group):
        raise DataError(
            "This result holds many series, as a table for rp.to_frame. For the whole result of "
            "one of them, call fits[key].decide()."
        )
    if not has(result, group):
        raise DataError(
            f"This is not a result with a {group!r} group. Pass what fit.decide(), rp.solve() or "
            "rp.compare() returned, or the same read with arviz.from_netcdf."
        )
    found = result[group]
    found = found.to_dataset() if isinstance(found, xr.DataTree) else found
    if found.attrs.get("format_version", 0) > FORMAT_VERSION:
        raise DataError(
            "This result was saved by a later release of robas_ppl. Upgrade to open it."
        )
    return found
