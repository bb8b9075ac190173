"""Small tables as plain arrays. Many series' frames would take several times the memory."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array


class Rows(NamedTuple):
    labels: pd.Index
    columns: dict[str, Array]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Rows":
        return cls(frame.index, {str(name): np.array(values) for name, values in frame.items()})


def stacked(tables: Sequence[Rows]) -> pd.DataFrame:
    """One under another. A column that a table lacks is NaN there."""
    frames = []
    for names, alike in groupby(tables, lambda table: list(table.columns)):
        first, *others = run = list(alike)
        columns = {name: np.concatenate([each.columns[name] for each in run]) for name in names}
        frames.append(pd.DataFrame(columns, first.labels.append([each.labels for each in others])))
    return pd.concat(frames)
