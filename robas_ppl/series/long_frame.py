"""A long frame, cut into series and named as the model's arguments."""

import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from robas_ppl.core.data import Array, Table, is_polars
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.fitting import time_setting
from robas_ppl.fitting.time_setting import Time
from robas_ppl.models.arguments import take

# A pandas or polars DataFrame.
Frame: TypeAlias = Any
# For each argument, the name of its column, or a list of names if it takes a frame.
Sources = Mapping[str, str | list[str]]


def read_frame(name: str, frame: Any) -> Frame:
    """The frame in its own kind. Named index levels become columns too, so they can be keys."""
    if not hasattr(frame, "shape") or not hasattr(frame, "columns"):
        raise DataError(f"{name} must be a pandas or polars DataFrame, not {type(frame).__name__}.")
    if is_polars(frame):
        return frame
    if frame.columns.nlevels > 1:
        raise DataError(f"{name} has several levels of column names. Give each column one name.")
    if frame.columns.has_duplicates:
        twice = list(frame.columns[frame.columns.duplicated()])
        raise DataError(f"{name} has more than one column named {twice}. Rename them.")
    levels = [level for level in frame.index.names if isinstance(level, str) and level not in frame]
    return frame.assign(**{level: frame.index.get_level_values(level) for level in levels})


def with_dates(frame: Frame, name: str | None) -> tuple[Frame, str | None]:
    """The frame, and its column of dates: the one named, or else its only dates, if it has any."""
    if name is not None:
        require_columns("data", frame, [name])
        return frame, name
    found = time_setting.find(Time(), {"data": frame})
    if found.dates is None or found.name is not None:
        return frame, found.name
    name = "date" if "date" not in frame else "the index"
    return frame.assign(**{name: frame.index}), name


class Columns(dict[str, Any]):
    """The arguments that a long frame holds for one series, wanted or not."""


def cut(held: Columns, rows: Array) -> Columns:
    return Columns({argument: take(values, rows) for argument, values in held.items()})


@dataclass(frozen=True)
class Layout:
    """Which columns say what. A series' key is a label, or a tuple if `by` has several columns."""

    by: list[str]
    sources: Sources
    notes: tuple[Note, ...] = ()

    @classmethod
    def of(
        cls,
        frame: Frame,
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
        sources |= {n: list(c) if is_list_like(c) else cast(str, c) for n, c in columns.items()}
        missing = [name for name, needed in parameters.items() if needed and name not in sources]
        if missing or not sources:
            raise DataError(
                f"The model needs {missing or list(parameters)}, but the frame's columns are "
                f"{list(frame.columns)[:12]}. Rename a column, or pass "
                "columns={argument: column} or constants={argument: value}."
            )
        used = [column for each in sources.values() for column in listed(each)]
        require_columns("data", frame, used)
        spare = {_spelling(c): c for c in frame.columns if c not in (*used, *listed(by))}
        notes = tuple(
            Note(
                Kind.SERIES,
                f"The column {column!r} is not used, and the argument {name} keeps its default. To "
                f"use it, pass columns={{{name!r}: {column!r}}}; otherwise drop it.",
            )
            for name in parameters
            if name not in sources and (column := spare.get(_spelling(name))) is not None
        )
        return cls(listed(by), sources, notes)

    def with_columns(self, frame: Frame, names: Iterable[str | None]) -> "Layout":
        """With these columns too, under their own names, though the model may not take them."""
        more = {name: name for name in names if name is not None}
        if more:
            require_columns("data", frame, list(more))
        return replace(self, sources=more | dict(self.sources))

    @property
    def columns(self) -> list[str]:
        return [column for each in self.sources.values() for column in listed(each)]

    @property
    def takes_frames(self) -> bool:
        return any(isinstance(source, list) for source in self.sources.values())

    def rows(self, name: str, frame: Frame) -> dict[Hashable, Array]:
        """The positions of each series' rows. The series are in the order of their first rows."""
        require_columns(name, frame, self.by)
        if len(frame) == 0:
            raise DataError(f"{name} has no rows.")
        keys = frame[self.by]
        if is_polars(keys):  # Python's own values keep dates and zones, as NumPy's do not
            keys = pd.DataFrame(keys.to_dict(as_series=False))
        if (unnamed := keys.isna().to_numpy().any(axis=1)).any():
            raise DataError(
                f"{name} has no {self.by} in {Table(unnamed, keys.index).name_rows(unnamed)}, so "
                "their series is unknown. Fill or drop those rows."
            )
        try:
            grouped = keys.reset_index(drop=True).groupby(self.by, sort=False, observed=True)
            numbers = grouped.ngroup().to_numpy()
        except TypeError as error:
            raise DataError(f"{self.by} must hold one label in each row ({error}).") from error
        order = np.argsort(numbers, kind="stable")
        groups = sorted(np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1), key=min)
        labels = keys.iloc[[rows[0] for rows in groups]].set_index(self.by).index
        return dict(zip(labels, groups, strict=True))

    def arguments(self, frame: Frame, rows: Mapping[Hashable, Array]) -> dict[Hashable, Columns]:
        """For each series, the arguments that the frame holds, as the user would cut them."""
        held = self.held(frame)
        return {key: cut(held, own) for key, own in rows.items()}

    def held(self, frame: Frame) -> Columns:
        """Those arguments, with the rows of all the series."""
        held = Columns()
        for argument, source in self.sources.items():
            if present := [column for column in listed(source) if column in frame]:
                held[argument] = frame[present if isinstance(source, list) else source]
        return held

    def index(self, keys: Sequence[Hashable]) -> pd.Index:
        if len(self.by) == 1:
            return pd.Index(list(keys), name=self.by[0], tupleize_cols=False)
        return pd.MultiIndex.from_tuples(list(keys), names=self.by)


def _spelling(label: Hashable) -> Hashable:
    """The same for labels that differ only in case, spacing, the coding of accents, or type."""
    if isinstance(label, tuple):
        return tuple(map(_spelling, label))
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def lookalikes(keys: Iterable[Hashable]) -> tuple[Note, ...]:
    """A warning if two keys may be one series, typed in two ways."""
    seen: dict[Hashable, Hashable] = {}
    for key in keys:
        if (first := seen.setdefault(_spelling(key), key)) is not key:
            text = (
                f"The keys {first!r} and {key!r} were fitted as two series. If they are one, "
                "write its key in one way."
            )
            return (Note(Kind.SERIES, text),)
    return ()


def numbered_as_in_frame(labels: pd.Index, rows: Array, joint: bool) -> pd.Index:
    """A polars frame has no index, so its series' new rows take their positions in it as labels."""

    def relabelled(level: pd.Index) -> pd.Index:
        counts_rows = level.dtype.kind == "i" and level.unique().equals(pd.RangeIndex(len(rows)))
        if counts_rows and (joint or level.name == "case"):
            return pd.Index(rows[level], name=level.name)
        return level

    levels = [relabelled(labels.get_level_values(i)) for i in range(labels.nlevels)]
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def listed(names: str | Sequence[str]) -> list[str]:
    return list(names) if is_list_like(names) else [names]  # type: ignore[list-item]


def require_columns(name: str, frame: Frame, wanted: Sequence[str]) -> None:
    if not wanted:
        raise SettingError("by must name at least one column.")
    if absent := [column for column in wanted if column not in frame]:
        raise DataError(
            f"{name} has no column {absent}. Its columns are {list(frame.columns)[:12]}."
        )
