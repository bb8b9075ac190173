"""The schema of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.results.schema import Groups, Variable, dataset

PER_SPLIT = (
    "objective",
    "worst_case_cost",
    "radius_used",
    "fit_seconds",
    "decide_seconds",
    "error",
    "warnings",
)


@dataclass(frozen=True)
class Score:
    """One method, at one radius of a sweep (NaN outside a sweep), on one split."""

    method: str
    radius: float
    split: int
    costs: Array
    objective: float = np.nan
    worst_case_cost: float = np.nan
    radius_used: float = np.nan
    fit_seconds: float = np.nan
    decide_seconds: float = np.nan
    error: str = ""
    warnings: str = ""


def comparison_groups(methods: list[str], scores: list[Score], tests: Sequence[Array]) -> Groups:
    """One entry per method and radius, with a cost for every held-out row."""
    by_split = [
        sorted((s for s in scores if s.split == split), key=lambda s: methods.index(s.method))
        for split in range(len(tests))
    ]
    table = list(zip(*by_split, strict=True))
    entry, split = Axis("entry", len(table)), Axis("split", len(tests))
    held_out = Axis("held_out", sum(map(len, tests)))
    variables: dict[str, Variable] = {
        "method": ([entry], [row[0].method for row in table]),
        "radius": ([entry], [float(row[0].radius) for row in table]),
        "cost": ([entry, held_out], [np.concatenate([s.costs for s in row]) for row in table]),
        "row": ([held_out], np.concatenate(tests)),
        "row_split": ([held_out], np.repeat(np.arange(len(tests)), list(map(len, tests)))),
    }
    for name in PER_SPLIT:
        variables[name] = [entry, split], [[getattr(s, name) for s in row] for row in table]
    return {"comparison": dataset(variables)}
