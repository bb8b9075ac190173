"""Read the rows that the user marks as real, or as errors."""

from contextlib import suppress
from datetime import date
from numbers import Integral

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Axis, is_array
from robas_ppl.core.errors import DataError
from robas_ppl.core.verdict import Marks


def read(rows: Axis, real: object, errors: object, earlier: Marks) -> Marks:
    """The new marks alone. `earlier` ones count towards the rows that must be left."""
    marks = Marks(_named("real", real, rows.index), _named("errors", errors, rows.index))
    if (both := marks.real & marks.errors).any():
        named = list(rows.index[both][:8].astype(str))
        raise DataError(f"The rows {named} are in both real and errors. Take them out of one.")
    if marks.errors.any() and (~earlier.updated(marks).errors).sum() < 2:
        raise DataError("errors leaves fewer than two rows to fit. Mark fewer.")
    return marks


def _named(name: str, labels: object, index: pd.Index) -> Array:
    """A mask, from labels, one label, or a mask."""
    several = is_array(labels) or isinstance(labels, set | tuple)
    if (
        isinstance(labels, tuple)
        and isinstance(index, pd.MultiIndex)
        and labels
        and labels in index
    ):
        several = False
    items = list(np.asarray(labels)) if hasattr(labels, "dims") else labels if several else [labels]
    listed = list(items)  # type: ignore[call-overload]
    if listed and all(isinstance(item, bool | np.bool_) for item in listed):
        if len(listed) != len(index):
            raise DataError(
                f"{name} is a mask of {len(listed)} rows, but the fit has {len(index)}."
            )
        if isinstance(labels, pd.Series) and set(labels.index) == set(index) and index.is_unique:
            return labels.reindex(index).to_numpy(bool)
        return np.array(listed)
    mask = np.zeros(len(index), bool)
    for label in listed:
        mask[_rows_of(name, label, index)] = True
    return mask


def _rows_of(name: str, label: object, index: pd.Index) -> Array:
    """As `.loc` finds them, or by their text. Unless the labels are numbers, one is a position."""
    positions = found = np.arange(len(index))
    if isinstance(label, Integral) and not pd.api.types.is_numeric_dtype(index):
        found = positions[positions == int(label)]
    else:
        found = positions[index.map(str) == str(label)]
        key = str(label) if isinstance(label, date) else label
        with suppress(KeyError, TypeError, ValueError, pd.errors.InvalidIndexError):
            found = found if len(found) else np.atleast_1d(positions[index.get_loc(key)])
    if not len(found):
        raise DataError(
            f"{name} names the row {label!r}, but the fit's rows run from {index[0]!r} to "
            f"{index[-1]!r}, and none has that label. Name rows as diagnostics/discounted does."
        )
    return found
