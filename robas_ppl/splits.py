"""Training and test rows."""

from typing import Any

import numpy as np

from robas_ppl import checks
from robas_ppl.data import Array
from robas_ppl.errors import SettingError


def check_splits(splits: Any) -> None:
    """Validate what can be validated without the data."""
    if isinstance(splits, str) or not (hasattr(splits, "split") or hasattr(splits, "__iter__")):
        checks.count("splits", splits, 2)


def make_splits(splits: Any, rows: int, seed: int) -> list[tuple[Array, Array]]:
    """Row indices from a number of shuffled folds, a splitter, or a list of pairs."""
    check_splits(splits)
    every = np.arange(rows)
    if hasattr(splits, "split"):
        splits = splits.split(every[:, None])
    elif not hasattr(splits, "__iter__"):
        if splits > rows:
            raise SettingError(f"splits={splits} exceeds the {rows} rows. Lower splits.")
        folds = np.array_split(np.random.default_rng(seed).permutation(rows), splits)
        splits = [(np.setdiff1d(every, fold), np.sort(fold)) for fold in folds]
    try:
        pairs = [(every[np.asarray(train)], every[np.asarray(test)]) for train, test in splits]
    except (IndexError, TypeError, ValueError) as error:
        raise SettingError(
            f"splits must hold (train, test) pairs of non-empty row positions below {rows}: {error}"
        ) from error
    if not pairs or any(not len(a) or not len(b) or np.isin(b, a).any() for a, b in pairs):
        raise SettingError("splits must give training and test rows that do not overlap.")
    return pairs
