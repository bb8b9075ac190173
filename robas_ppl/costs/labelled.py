"""The `x` that a user's constraints see: a cvxpy vector that knows its labels."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Axis, align
from robas_ppl.core.errors import SettingError


def labelled(x: cp.Expression, labels: pd.Index | None) -> Labelled:
    """`x` as a vector with these labels, or with none."""
    vector = Labelled(x, (x.size,), order="C")
    vector.entries = Axis("x", x.size, labels)
    return vector


class Labelled(cp.reshape):
    """Labels pick entries, and a Series or a dict beside it is matched by label.

    Whole numbers in `x[...]` are always positions. `x.loc[...]` takes labels of any kind.
    """

    entries: Axis
    # With this, pandas leaves `series >= x` and the like to us.
    __pandas_priority__ = 10_000

    def __getitem__(self, key: Any) -> cp.Expression:
        if isinstance(key, pd.Series) and key.dtype == bool:
            return self._at(np.flatnonzero(self._aligned(key)))
        if isinstance(key, list | np.ndarray | pd.Index | pd.Series):
            key = np.asarray(key)
            return self._at(np.arange(self.size)[key]) if _is_positional(key) else self.loc[key]
        if isinstance(key, int | np.integer | slice | tuple) or key is None or key is Ellipsis:
            return super().__getitem__(key)
        return self.loc[key]

    def copy(self, args: list[cp.Expression] | None = None, id_objects: Any = None) -> cp.reshape:
        """A plain `reshape`: from 1.10 on, cvxpy's compiler knows an atom by its class's name."""
        return cp.reshape((args or self.args)[0], self.shape, order="C")

    @property
    def loc(self) -> _ByLabel:
        return _ByLabel(self)

    def _at(self, positions: Array) -> cp.Expression:
        picked, labels = super().__getitem__(positions), self.entries.labels
        if np.ndim(positions) != 1:
            return picked
        return labelled(picked, None if labels is None else labels[positions])

    def _order_of(self, index: pd.Index) -> Array | slice:
        """Labels that have nothing in common with the entries' own go by position."""
        if self.entries.labels is None or not index.isin(self.entries.labels).any():
            return slice(None)
        return align("A constraint's Series", index, self.entries)

    def _aligned(self, other: Any) -> Any:
        if isinstance(other, Mapping):
            other = pd.Series(other)
        if isinstance(other, pd.Series | pd.DataFrame):
            values = other.to_numpy()[self._order_of(other.index)]
            if len(values) != self.size:
                raise SettingError(
                    f"A constraint has values for {list(other.index)[:12]}, but x has {self.size} "
                    "entries. Give one for each, or a plain number."
                )
            return values
        return other

    def _compared(self, other: Any) -> tuple[cp.Expression, Any]:
        """The entries that `other` speaks of, which for a limit may be only some of them."""
        labels = self.entries.labels
        if isinstance(other, Mapping):
            return self.loc[list(other)], np.array(list(other.values()), float)
        if isinstance(other, pd.Series) and labels is not None and len(other) < len(labels):
            return self.loc[other.index], other.to_numpy(float)
        return self, self._aligned(other)

    def __le__(self, other: Any) -> cp.Constraint:
        return cp.Expression.__le__(*self._compared(other))

    def __ge__(self, other: Any) -> cp.Constraint:
        return cp.Expression.__ge__(*self._compared(other))

    def __eq__(self, other: Any) -> cp.Constraint:
        return cp.Expression.__eq__(*self._compared(other))

    __hash__ = cp.Expression.__hash__

    def __add__(self, other: Any) -> cp.Expression:
        return super().__add__(self._aligned(other))

    def __sub__(self, other: Any) -> cp.Expression:
        return super().__sub__(self._aligned(other))

    def __radd__(self, other: Any) -> cp.Expression:
        return super().__radd__(self._aligned(other))

    def __rsub__(self, other: Any) -> cp.Expression:
        return super().__rsub__(self._aligned(other))

    def __matmul__(self, other: Any) -> cp.Expression:
        return super().__matmul__(self._aligned(other))

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        """For `series @ x`, in which pandas does not defer, but takes `x` as an array.

        That would pair them by position. So the entries come in the order of the Series, which
        only pandas' own frame can show.
        """
        frame = inspect.currentframe()
        caller = frame.f_back if frame else None
        left = caller.f_locals.get("self") if caller and caller.f_code.co_name == "dot" else None
        if not isinstance(left, pd.Series):
            raise SettingError(
                "x is a cvxpy vector, and not an array. Use cvxpy's functions on it, and write a "
                "product with a DataFrame as x @ frame."
            )
        entries = np.zeros(len(left), object)
        for entry, place in enumerate(np.arange(len(left))[self._order_of(left.index)]):
            entries[place] += self[entry]
        if len(left) < self.size:
            raise SettingError(
                f"A Series of {len(left)} values cannot multiply {self.size} entries."
            )
        return entries


def _is_positional(key: Array) -> bool:
    return key.dtype.kind in "biu"


class _ByLabel:
    def __init__(self, vector: Labelled) -> None:
        self.vector = vector

    def __getitem__(self, key: Any) -> cp.Expression:
        index = self.vector.entries.index
        try:
            positions = pd.Series(np.arange(len(index)), index).loc[key]
        except KeyError as error:
            raise SettingError(
                f"A constraint asks for {key!r}, but the decision's labels are {list(index)[:12]}."
            ) from error
        return self.vector._at(np.asarray(positions)[()])
