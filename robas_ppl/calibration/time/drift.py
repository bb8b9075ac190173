"""Signs, in a fit without `time`, that the world has moved."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array

# This many discounted rows at the end are more like a new level than like errors.
_LAST_ROWS = 5
# Rows drift if smoothing, with this half-life, forecasts this share of their scores' variance,
# which is a tenth of a newsvendor's cost. The share times the periods is about chi-squared without
# drift, and must be at least this.
_HALF_LIFE, _SHARE, _SIGNIFICANT = 4, 0.2, 10
# No score counts as further out than this.
_CLIP = 3


@dataclass(frozen=True)
class Drift:
    """The discounted rows that end the record, and the share of variance that drift explains.

    Each is zero unless it is clear.
    """

    last_rows: int = 0
    explained: float = 0.0


def find(scores: Array | None, doubted: Array, dates: pd.Index | None) -> Drift:
    """`scores` is None for a model that has dynamics of its own."""
    in_order = doubted if dates is None else doubted[np.argsort(dates, kind="stable")]
    last_rows = int(in_order[::-1].cumprod().sum())
    explained = 0.0 if scores is None or dates is None else _explained(scores, dates)
    return Drift(last_rows if last_rows >= _LAST_ROWS else 0, explained)


def _explained(scores: Array, dates: pd.Index) -> float:
    by_date = pd.Series(np.clip(scores, -_CLIP, _CLIP)).groupby(dates.to_numpy())
    means, sizes = by_date.mean(), by_date.size()
    offsets = means - means.mean()
    forecast = offsets.ewm(halflife=_HALF_LIFE).mean().shift(fill_value=0.0)
    saved = (sizes * (offsets**2 - (offsets - forecast) ** 2)).sum()
    total = len(scores) * np.clip(scores, -_CLIP, _CLIP).var()
    share = float(saved / total) if total > 0 else 0.0
    return share if share > _SHARE and share * len(means) > _SIGNIFICANT else 0.0
