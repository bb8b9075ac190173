"""The group `series`: the decisions of many series, as one table that netCDF can hold."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Axis
from robas_ppl.results.schema import dataset, labels_of, user_labels
from robas_ppl.results.stacking import Rows, stacked

# The index of a series' table if it has one decision, and so no label of its own.
_ONE_DECISION = ["decision"]


def series_group(keys: pd.Index, tables: Sequence[Rows | str]) -> xr.Dataset:
    """From each series' table, or its error, which takes one row.

    The index's levels are the variables `level_0`, `level_1` and so on, with the keys' first.
    """
    decided = [table for table in tables if not isinstance(table, str)]
    sizes = [1 if isinstance(table, str) else len(table.labels) for table in tables]
    errors = np.repeat([table if isinstance(table, str) else "" for table in tables], sizes)
    failed = np.repeat([isinstance(table, str) for table in tables], sizes)
    figures = stacked(decided)
    row, variables = Axis("row", len(failed)), {}
    for name, column in figures.items():
        is_number = pd.api.types.is_numeric_dtype(column)
        values = np.full(row.size, np.nan) if is_number else np.full(row.size, "", object)
        values[~failed] = column.to_numpy()
        variables[name] = [row], values if is_number else values.astype(str)
    group = dataset(variables | {"error": ([row], errors), "failed": ([row], failed)})

    levels = _levels(keys.repeat(sizes))
    group.attrs["keys"] = len(levels)
    if any(table.labels.tolist() != _ONE_DECISION for table in decided):
        # A failed series borrows a label, which `series_frame` hides again.
        levels += _levels(figures.index[np.maximum(np.cumsum(~failed) - 1, 0)])
    for number, level in enumerate(levels):
        labels = labels_of(Axis("row", row.size, level))
        group[f"level_{number}"] = "row", labels.values, labels.attrs | {"label": level.name or ""}
    return group


def _levels(index: pd.Index) -> list[pd.Index]:
    return [index.get_level_values(number) for number in range(index.nlevels)]


def series_frame(group: xr.Dataset) -> pd.DataFrame:
    """The table again."""
    failed = group["failed"].values.astype(bool)
    names = [name for name in group.data_vars if str(name).startswith("level_")]
    levels = []
    for number, name in enumerate(names):
        level = user_labels(pd.Index(group[name].values), group[name].attrs)
        if number >= group.attrs["keys"] and failed.any():
            level = (level.astype("Int64") if level.dtype.kind == "i" else level).where(~failed)
        levels.append(level.rename(group[name].attrs["label"] or None))
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    figures = group.drop_vars([*names, "failed"])
    return pd.DataFrame({name: each.values for name, each in figures.items()}, index)
