"""Training and test rows."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from robas_ppl.core import checks, data
from robas_ppl.core.data import Array, Table
from robas_ppl.core.errors import DataError, SettingError

Pair: TypeAlias = tuple[Array, Array]
GivenPairs: TypeAlias = Iterable[tuple[ArrayLike, ArrayLike]]


@runtime_checkable
class Splitter(Protocol):
    """A scikit-learn style splitter. Its `split` takes `X`, and may take `y` and `groups`."""

    @property
    def split(self) -> Callable[..., GivenPairs]: ...


Splits: TypeAlias = int | Splitter | GivenPairs


@dataclass(frozen=True)
class Splitting:
    """How the user wants the rows split, before any rows are known.

    Attributes
    ----------
    splits
        A number of shuffled folds, a scikit-learn style splitter, or `(train, test)` pairs.
    groups
        A label for each row. No split has a label on both of its sides.
    """

    splits: Splits
    groups: Table | None = None

    @classmethod
    def read(cls, splits: Splits, groups: ArrayLike | None = None) -> "Splitting":
        """Validate what can be validated without the data."""
        if isinstance(splits, Iterator):
            splits = tuple(splits)  # a generator can be read only once
        if isinstance(splits, str) or not isinstance(splits, Splitter | Iterable):
            checks.count("splits", splits, 2)
        if groups is None:
            return cls(splits)
        if not data.is_array(groups) and not isinstance(groups, tuple):
            raise SettingError(f"groups must be an array with a label per row, not {groups!r}.")
        table = data.read("groups", groups)
        if table.values.ndim != 1:
            raise DataError(f"groups must have one label per row, not shape {table.values.shape}.")
        return cls(splits, table)

    def groups_of(self, outcome: Table) -> Array | None:
        """The group of each row of the outcome, matched by row label where there are labels."""
        if self.groups is None:
            return None
        values, index = self.groups.values, self.groups.index
        if index is not None and outcome.index is not None:
            return values[data.match_labels("groups", list(index), list(outcome.index))]
        if index is not None and not index.equals(pd.RangeIndex(len(index))):
            raise DataError(
                "groups has row labels, but there are none here to match them with. Pass "
                "groups.to_numpy(), in the order of the rows."
            )
        if len(values) != len(outcome.values):
            raise DataError(
                f"groups has {len(values)} labels for {len(outcome.values)} rows. Give one per row."
            )
        return values


def make_splits(
    splitting: Splitting,
    outcome: Table,
    seed: int,
    label: int | None = None,
    kept: Array | None = None,
) -> list[Pair]:
    """The training and test positions of each split.

    Parameters
    ----------
    label
        The outcome's column of class labels, by which a splitter may stratify.
    kept
        A mask of the rows that take part. The user's positions count all the rows; those that
        are returned count only these.
    """
    splits, groups, rows = splitting.splits, splitting.groups_of(outcome), len(outcome.values)
    kept = np.ones(rows, bool) if kept is None else kept
    if isinstance(splits, Splitter):
        splits = _ask(splits, outcome, label, groups)
    elif not isinstance(splits, Iterable):
        if groups is None:
            return _folds(splits, np.arange(kept.sum()), "rows", seed)
        return _folds(splits, pd.factorize(groups[kept])[0], "groups", seed)
    position = np.cumsum(kept) - 1
    pairs = [
        (position[train[kept[train]]], position[test[kept[test]]])
        for train, test in _checked(splits, rows, groups)
        if kept[train].any() and kept[test].any()
    ]
    if not pairs:
        raise SettingError("No split has rows of positive weight on both sides. Change splits.")
    return pairs


def _folds(count: int, units: Array, name: str, seed: int) -> list[Pair]:
    """Shuffled folds that keep each unit together. `units` numbers the rows' units from zero."""
    total = units.max() + 1
    if count > total:
        raise SettingError(f"splits={count} exceeds the {total} {name}. Lower splits.")
    folds = np.array_split(np.random.default_rng(seed).permutation(total), count)
    tested = [np.isin(units, fold) for fold in folds]
    return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tested]


def _ask(splitter: Splitter, outcome: Table, label: int | None, groups: Array | None) -> GivenPairs:
    """Call `split(X, y=, groups=)`. A user's own splitter may take `X` alone."""
    values = outcome.values.reshape(len(outcome.values), -1)
    column = 0 if values.shape[1] == 1 else label
    arguments = {} if groups is None else {"groups": groups}
    if "y" in inspect.signature(splitter.split).parameters:
        arguments["y"] = values if column is None else values[:, column]
    try:
        return list(splitter.split(np.arange(len(values))[:, None], **arguments))
    except (TypeError, ValueError) as error:
        raise SettingError(
            f"{type(splitter).__name__} could not split the rows: {str(error).rstrip('.')}. A "
            "splitter by group needs groups=. A stratified one needs an outcome of classes or "
            "small counts; for other strata, pass splits=list(splitter.split(strata, strata))."
        ) from error


def _checked(splits: GivenPairs, rows: int, groups: Array | None) -> list[Pair]:
    every = np.arange(rows)
    try:
        pairs = [(every[np.asarray(train)], every[np.asarray(test)]) for train, test in splits]
    except (IndexError, TypeError, ValueError) as error:
        raise SettingError(
            f"splits must hold (train, test) pairs of non-empty row positions below {rows}: {error}"
        ) from error
    if not pairs:
        raise SettingError(
            "splits is empty. If it is a generator that was already used, pass the splitter "
            "itself, or a list of its splits."
        )
    for number, (train, test) in enumerate(pairs):
        if not len(train) or not len(test):
            raise SettingError(f"Split {number} needs both training and test rows. Change splits.")
        if np.isin(test, train).any():
            raise SettingError("splits must give training and test rows that do not overlap.")
        if groups is not None and (shared := set(groups[train]) & set(groups[test])):
            raise SettingError(
                f"Split {number} has the group {min(map(str, shared))!r} in both its training and "
                "its test rows. Give a number of splits or a splitter such as GroupKFold, or "
                "leave out groups."
            )
    return pairs
