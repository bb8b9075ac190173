"""`cost_bound` and `simulation_error`: how far the true cost may be from the nominal one.

The bound is the 90% quantile of the Bayesian bootstrap of the rows' costs. Alone that covers the
true cost in about two fits out of three, for two reasons, and each is corrected:

- A sample seldom holds the tail that makes up much of the true cost. So one more row stands beyond
  the extreme, by a multiple of the mean excess of the most extreme fifth. The multiple
  grows with the rows' skew towards that side, and discounted rows count as far as they may be real.
- The decision was fitted to the rows, and flatters them. Deciding on each half of the rows and
  paying on the other measures that optimism, which falls as `1 / n`: all the rows have half of it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.bootstrap import dirichlet_quantile, mean_excess
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, NoRecourseError, SolverError, UnboundedError
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.radius.base import Sample
from robas_ppl.radius.credible import posterior_margin
from robas_ppl.solvers import cutting

LEVEL = 0.9
# With fewer rows, a bound also needs the posterior's quantile; and without one, there is none.
FEW_ROWS = 5
# Without a convex form the optimism is not measured, so it must be small: this many rows an entry.
_ROWS_PER_ENTRY = 10
# The pool's error is read from this many batches, each with draws of its own.
_BATCHES = 20
# A cost that is flat but for its tail, as a CVaR's is, is skewed whatever the outcome. So its
# L-skewness counts for no more than this, which is about a standard log-normal's.
_SKEWNESS_OF_COSTS = 0.5


@dataclass(frozen=True)
class BoundRows:
    """What one case's bound rests on.

    Attributes
    ----------
    kept
        The rows that count, as they would be at this case; None if none are like the outcome.
    doubted
        Discounted rows likewise, each counted as far as it may be real.
    widened
        The kept rows again, if the scale of this case's noise is as large as it may be.
    are_data
        Whether `kept` are rows of data, and not a model's simulations that stand for them.
    simulated
        Whether the scenarios are a sample, and not the data themselves.
    """

    kept: Sample | None
    doubted: Sample | None = None
    widened: Array | None = None
    are_data: bool = True
    simulated: bool = True


def figures(
    loss: Loss, centre: Scenarios, rows: BoundRows, xs: Sequence[Array], tuning: Tuning
) -> list[tuple[float, float]]:
    """Both, for each decision. An outcome with no recourse makes them infinite."""
    optimism = _optimism(loss, rows.kept) if rows.kept and rows.are_data else 0.0
    found = []
    for decided in xs:
        x = loss.with_best_helpers(decided, centre.points, centre.weights)
        bound = error = np.inf
        with suppress(NoRecourseError):
            bound = _bound(loss, centre, rows, x, optimism, tuning)
        with suppress(NoRecourseError):
            error = _simulation_error(loss, centre, x) if rows.simulated else 0.0
        found.append((bound, error))
    return found


def _bound(
    loss: Loss, centre: Scenarios, rows: BoundRows, x: Array, optimism: float, tuning: Tuning
) -> float:
    nominal, kept = float(centre.weights @ loss.values(x, centre.points)), rows.kept
    if kept is None or (rows.are_data and len(kept.rows) < FEW_ROWS):
        # A few costly draws can put the mean above the quantile.
        return nominal + float(np.maximum(posterior_margin(loss, centre, x, LEVEL), 0.0))
    costs, counts = loss.values(x, kept.rows), kept.counts
    mean = counts @ costs / counts.sum()
    widened = mean if rows.widened is None else counts @ loss.values(x, rows.widened) / counts.sum()
    if rows.are_data:
        unseen = _unseen(loss, x, kept.rows, costs, tuning)
        costs, counts = np.r_[costs, unseen], np.r_[counts, 1.0]
    if rows.doubted is not None:
        costs = np.r_[costs, loss.values(x, rows.doubted.rows)]
        counts = np.r_[counts, rows.doubted.counts]
    # The errors of the rows' mean and of the case's scale are independent, so they add in squares.
    margin = np.hypot(
        max(dirichlet_quantile(costs, counts, LEVEL) - mean, 0), max(widened - mean, 0)
    )
    return float(np.maximum(mean + margin + optimism, nominal))


def _unseen(loss: Loss, x: Array, rows: Array, costs: Array, tuning: Tuning) -> float:
    """The cost of a row beyond the extremes.

    At a high service level the costliest rows are mostly small demands, and say nothing of the cost
    of a large one. So one column is extended itself, where the cost is defined for any outcome.
    """
    if rows.shape[1] > 1 or loss.pieces is None:
        return _beyond(costs, tuning, _SKEWNESS_OF_COSTS)
    ends = [_beyond(rows[:, 0], tuning), -_beyond(-rows[:, 0], tuning)]
    return float(loss.values(x, np.array(ends)[:, None]).max())


def _beyond(values: Array, tuning: Tuning, most_skewness: float = 1.0) -> float:
    """The L-skewness is 0 for a Gaussian and 1/3 for an exponential. Unlike the ordinary skewness,
    it is not held down by a small sample."""
    if np.ptp(values) == 0:
        return float(values[0])
    skewness = float(np.clip(_l_skewness(values), -1, most_skewness))
    excesses = tuning.excesses * np.exp(tuning.tail_growth * skewness)
    return float(values.max() + excesses * mean_excess(values))


def _l_skewness(values: Array) -> float:
    """From the probability-weighted moments `b` (Hosking, 1990). SciPy's is slow to call."""
    ordered, ranks = np.sort(values) - np.median(values), np.arange(len(values))
    first = ranks / (len(values) - 1)
    b = (
        ordered.mean(),
        (first * ordered).mean(),
        (first * (ranks - 1) / (len(values) - 2) * ordered).mean(),
    )
    return float((6 * b[2] - 6 * b[1] + b[0]) / (2 * b[1] - b[0]))


def _optimism(loss: Loss, sample: Sample) -> float:
    """NaN where it may be large and cannot be measured."""
    rows, entries = len(sample.rows), loss.size
    if rows < FEW_ROWS:
        return 0.0
    unknown = 0.0 if rows >= _ROWS_PER_ENTRY * entries or entries == 1 else np.nan
    if not loss.convex or entries == 1:
        return unknown
    # The halves are drawn from the rows in sorted order, so that their own order is irrelevant.
    order = np.random.default_rng(0).permutation(np.lexsort(sample.rows.T))
    halves = [Sample(sample.rows[part], sample.counts[part]) for part in (order[::2], order[1::2])]
    gaps = []
    for own, other in (halves, halves[::-1]):
        try:
            x, _ = cutting.best_reply(loss, own.rows, own.counts / own.counts.sum())
        except (SolverError, UnboundedError):
            return unknown
        except InfeasibleError:
            return np.inf  # some row has no recourse under any decision
        try:
            gaps.append(other.objective(loss, x) - own.objective(loss, x))
        except NoRecourseError:
            return np.inf
    return max(float(np.mean(gaps)), 0.0) / 2


def _simulation_error(loss: Loss, centre: Scenarios, x: Array) -> float:
    """The pool's own standard error, and what the scenarios miss of the pool."""
    costs = loss.values(x, centre.points)
    nominal = centre.weights @ costs
    if loss.slow or centre.pool is None or len(centre.pool) < _BATCHES:
        return float(np.sqrt(centre.weights @ (costs - nominal) ** 2 / centre.effective_size))
    pooled = loss.values(x, centre.pool)
    batches = [batch.mean() for batch in np.array_split(pooled, _BATCHES)]
    return float(np.hypot(np.std(batches, ddof=1) / np.sqrt(_BATCHES), nominal - pooled.mean()))
