"""All that is said of a result, before it is laid out as text or as a page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Picture:
    """`draw` returns its axes, and is called only for a page."""

    caption: str
    draw: Callable[[], Any]


@dataclass(frozen=True)
class Account:
    """The `table` has its columns under the names that a reader sees."""

    title: str
    sentences: Sequence[str]
    table: pd.DataFrame
    pictures: Sequence[Picture] = ()
    change: pd.DataFrame | None = None
    attention: pd.DataFrame | None = None
