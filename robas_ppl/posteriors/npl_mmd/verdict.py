"""Refuse an NPL-MMD fit whose predictive is absurd beside the data.

The kernel is bounded, so the objective hardly tells a draw that is far off from one that is a
million times further. A cost does. The limits here are loose on purpose: a model that is merely
wrong, or that discounts outliers, is what the method is for.
"""

import numpy as np

from robas_ppl.core import kernels
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.errors import ModelError
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd import rows

# An outcome is wild if it lies this many times the data's range beyond them.
_WILD = 10.0
# A draw is wild if more than this share of its outcomes are. A Cauchy tail, fitted to five rows or
# more, stays far below it.
_WILD_SHARE = 0.25
# A few wild draws are a tail of the posterior, unless they are so far out that they move the
# predictive's mean by a whole range of the data, and every expected cost with it.
_MOST_WILD_DRAWS, _MOST_SHIFT = 0.1, 1.0
# Outcomes simulated per draw, and at least per row. A row is wild under a draw only if all of its
# outcomes are, which a heavy tail alone almost never brings about.
_PER_DRAW, _PER_ROW = 32, 2
# Outcomes held in memory at once, and a limit on distances that keeps their sums finite.
_AT_ONCE, _FURTHEST = 4_000_000, 1e300
# The range of fewer rows than this says too little about how far the next may lie.
_LEAST_ROWS = 5


def _distances(simulator: Simulator, values: Array) -> tuple[Array, Array]:
    """How far outcomes lie beyond the data, in ranges: per draw, and per row and draw."""
    model = simulator.model
    low, high = model.y.min(axis=0), model.y.max(axis=0)
    # A constant column has no range, so its own size stands in.
    width = np.where(high > low, high - low, kernels.spread(model.y))
    judged = np.ones(1, bool)
    if model.covariates:
        # A mistyped covariate rightly gets an absurd prediction.
        judged = ~rows.far_rows(rows.covariate_distances(model))
    count = max(_PER_ROW, ceil_div(_PER_DRAW, int(judged.sum())))
    step = max(1, _AT_ONCE // (len(judged) * count * len(width)))
    rng, by_draw, by_row = np.random.default_rng(0), [], []
    for start in range(0, len(values), step):
        made = simulator.view.simulate(values[start : start + step], count, rng)[judged]
        with np.errstate(over="ignore"):
            beyond = np.nan_to_num(np.maximum(low - made, made - high) / width).clip(0, _FURTHEST)
        by_draw.append(np.quantile(beyond, 1 - _WILD_SHARE, axis=(0, 2)).max(axis=-1))
        by_row.append(beyond.min(axis=2).max(axis=-1))
    return np.concatenate(by_draw), np.hstack(by_row)


def _shift(distances: Array) -> Array:
    """How far the wild draws, along the last axis, move the predictive's mean, in ranges."""
    return np.where(distances > _WILD, distances, 0.0).mean(axis=-1)


def require_plausible(simulator: Simulator, values: Array) -> None:
    """Raise `ModelError` if these draws predict outcomes nowhere near the data."""
    if len(simulator.model) < _LEAST_ROWS:
        return
    by_draw, by_row = _distances(simulator, values)
    # A few draws can run off in one small group. A row that most draws miss is an outlier instead.
    spoilt = by_row[(np.median(by_row, axis=1) <= _WILD) & (_shift(by_row) > _MOST_SHIFT)]
    if (
        (by_draw > _WILD).mean() > _MOST_WILD_DRAWS
        or _WILD_SHARE * _shift(by_draw) > _MOST_SHIFT
        or len(spoilt)
    ):
        worst = np.vstack([by_draw, spoilt]).max(axis=0)
        raise ModelError(
            f"NPLMMD could not fit this model: {(worst > _WILD).sum()} of {len(values)} draws "
            f"predict values of {simulator.model.graph.outcome!r} far outside the data, by up to "
            f"{worst.max():.2g} times their range. It ignores the priors, so nothing holds back a "
            "parameter that the data say little about. Use posterior=RobustNUTS(), or a model with "
            "fewer parameters."
        )
