"""The `limits` group of a result."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from robas_ppl.core.data import Axis
from robas_ppl.core.limit_status import LimitStatus
from robas_ppl.results.schema import Variable, dataset

_FIGURES = ("required", "worst_case", "nominal", "slack", "shadow_price", "at_edge")


def limits_group(
    lead: Sequence[Axis],
    decisions: Sequence[Sequence[LimitStatus]],
    if_real: Sequence[Sequence[float]],
) -> xr.Dataset:
    """From the statuses of each decision, with an entry for each limit and column."""
    first = decisions[0]
    limit = Axis("limit", len(first), pd.Index(_labels(first)))
    variables: dict[str, Variable] = {
        name: ([*lead, limit], [[getattr(each, name) for each in own] for own in decisions])
        for name in _FIGURES
    }
    binds = [[each.binds or each.shadow_price > 0 for each in own] for own in decisions]
    variables["binds"] = [*lead, limit], binds
    variables["if_real"] = [*lead, limit], np.array(if_real)
    variables["kind"] = [limit], [each.kind for each in first]
    variables["column"] = [limit], [each.column for each in first]
    variables["accuracy"] = [limit], [str(each.accuracy) for each in first]
    return dataset(variables).set_coords(["kind", "column"])


def _labels(statuses: Sequence[LimitStatus]) -> list[str]:
    """Such as `FillRate[roll]`. The second of two that would be alike is `Limit 2`."""
    seen: Counter[tuple[str, str]] = Counter()
    labels = []
    for each in statuses:
        seen[each.kind, each.column] += 1
        count = seen[each.kind, each.column]
        name = each.kind if count == 1 else f"{each.kind} {count}"
        labels.append(f"{name}[{each.column}]" if each.column else name)
    return labels
