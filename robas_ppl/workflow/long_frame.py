"""A long frame, cut into series and named as the model's arguments."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core.data import Table, is_polars
from robas_ppl.core.errors import DataError, SettingError

# For each argument, the name of its column, or a list of names if it takes a frame.
Sources = Mapping[str, str | list[str]]


def as_pandas(name: str, frame: Any) -> pd.DataFrame:
    """A pandas frame whose named index levels are columns too, so that they can name a series."""
    if not hasattr(frame, "columns") or not hasattr(frame, "shape"):
        raise DataError(f"{name} must be a pandas or polars DataFrame, not {type(frame).__name__}.")
    if is_polars(frame):
        return pd.DataFrame({column: frame[column].to_numpy() for column in frame.columns})
    if frame.columns.has_duplicates:
        twice = list(frame.columns[frame.columns.duplicated()])
        raise DataError(f"{name} has more than one column named {twice}. Rename them.")
    levels = [level for level in frame.index.names if isinstance(level, str) and level not in frame]
    return frame.assign(**{level: frame.index.get_level_values(level) for level in levels})


@dataclass(frozen=True)
class Layout:
    """Which columns say what. A series' key is a label, or a tuple if `by` has several columns."""

    by: list[str]
    sources: Sources

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        by: str | Sequence[str],
        columns: Mapping[str, str | Sequence[str]],
        parameters: Mapping[str, bool],
    ) -> "Layout":
        """`parameters` are those left for the frame to fill, and whether each is required."""
        if unknown := [name for name in columns if name not in parameters]:
            raise SettingError(
                f"columns names {unknown}, but the model's arguments are {list(parameters)}. Write "
                "it as {argument: column}."
            )
        sources: dict[str, str | list[str]] = {name: name for name in parameters if name in frame}
        sources |= {name: c if isinstance(c, str) else list(c) for name, c in columns.items()}
        missing = [name for name, needed in parameters.items() if needed and name not in sources]
        if missing or not sources:
            raise DataError(
                f"The model needs {missing or list(parameters)}, but the frame's columns are "
                f"{list(frame.columns)[:12]}. Rename a column, or pass "
                "columns={argument: column} or constants={argument: value}."
            )
        layout = cls(_listed(by), sources)
        _require_columns("data", frame, [c for each in sources.values() for c in _listed(each)])
        return layout

    @property
    def takes_frames(self) -> bool:
        return not all(isinstance(source, str) for source in self.sources.values())

    def series(self, name: str, frame: pd.DataFrame) -> dict[Hashable, dict[str, Any]]:
        """The arguments that the frame holds, for each series in the order of its first row."""
        _require_columns(name, frame, self.by)
        if frame.empty:
            raise DataError(f"{name} has no rows.")
        keys = frame[self.by].reset_index(drop=True)
        if (unnamed := keys.isna().to_numpy().any(axis=1)).any():
            raise DataError(
                f"{name} has no {self.by} in {Table(unnamed, frame.index).name_rows(unnamed)}, so "
                "their series is unknown. Fill or drop those rows."
            )
        held = {}
        for argument, source in self.sources.items():
            if present := [column for column in _listed(source) if column in frame]:
                held[argument] = frame[source if isinstance(source, str) else present]
        numbers = keys.groupby(self.by, sort=False, observed=True).ngroup().to_numpy()
        order = np.argsort(numbers, kind="stable")
        groups = sorted(np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1), key=min)
        labels = keys.iloc[[rows[0] for rows in groups]].set_index(self.by).index
        return {
            label: {argument: values.iloc[rows] for argument, values in held.items()}
            for label, rows in zip(labels, groups, strict=True)
        }

    def index(self, keys: Sequence[Hashable]) -> pd.Index:
        if len(self.by) == 1:
            return pd.Index(list(keys), name=self.by[0], tupleize_cols=False)
        return pd.MultiIndex.from_tuples(list(keys), names=self.by)


def _listed(names: str | Sequence[str]) -> list[str]:
    return list(names) if isinstance(names, list | tuple) else [str(names)]


def _require_columns(name: str, frame: pd.DataFrame, wanted: Sequence[str]) -> None:
    if not wanted:
        raise SettingError("by must name at least one column.")
    if absent := [column for column in wanted if column not in frame]:
        raise DataError(
            f"{name} has no column {absent}. Its columns are {list(frame.columns)[:12]}."
        )
