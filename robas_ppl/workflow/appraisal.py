"""What a decision will cost, beyond its nominal and worst cases: a bound, and two caveats.

The bound is the 90% quantile of the Bayesian bootstrap of the rows' costs. Alone that covers the
true cost in about two fits out of three, for two reasons, and each is corrected:

- A sample seldom holds the tail that makes up much of the true cost. So one more row stands beyond
  the extreme, by a multiple of the mean excess of the most extreme fifth.
- The decision was fitted to the rows, and flatters them. Deciding on each half of the rows and
  paying on the other measures that optimism, which falls as `1 / n`: all the rows have half of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from robas_ppl.core.bootstrap import dirichlet_quantile, mean_excess
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, NoRecourseError, SolverError, UnboundedError
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.radius.base import Sample
from robas_ppl.radius.credible import posterior_margin
from robas_ppl.results.decision import Appraisal
from robas_ppl.solvers import cutting

_LEVEL = 0.9
# The unseen row lies this many mean excesses beyond the extreme one. On the tuning half of the real
# series, without covariates, the bound then covers 88% of fits at a median of 1.5 times the cost.
# At 2.3 it covers 85% at 1.4 times, and at 4 it covers 91% at 1.7 times.
_EXCESSES = 3.0
# With fewer rows, a bound also needs the posterior's quantile; and without one, there is none.
FEW_ROWS = 5
# Without a convex form the optimism is not measured, so it must be small: this many rows an entry.
_ROWS_PER_ENTRY = 10
# The pool's error is read from this many batches, each with draws of its own.
_BATCHES = 20


@dataclass(frozen=True)
class Grounds:
    """What one case's decisions are appraised on.

    Attributes
    ----------
    kept
        The rows that count, as they would be at this case; None if none are like the outcome.
    discounted
        The others, likewise.
    unplaced
        Whether rows were discounted that cannot be brought to this case.
    are_data
        Whether `kept` are rows of data, and not a model's simulations that stand for them.
    simulated
        Whether the scenarios are a sample, and not the data themselves.
    """

    kept: Sample | None
    discounted: Sample | None = None
    unplaced: bool = False
    are_data: bool = True
    simulated: bool = True


def appraise(loss: Loss, centre: Scenarios, grounds: Grounds, xs: list[Array]) -> list[Appraisal]:
    """For each of a case's decisions."""
    optimism = _optimism(loss, grounds.kept) if grounds.kept and grounds.are_data else 0.0
    appraisals = []
    for decided in xs:
        x = loss.with_best_helpers(decided, centre.points, centre.weights)
        appraisals.append(
            Appraisal(
                _or_infinite(partial(_bound, loss, centre, grounds, x, optimism)),
                _or_infinite(partial(_if_real, loss, centre, grounds, x)),
                _or_infinite(partial(_simulation_error, loss, centre, x))
                if grounds.simulated
                else 0.0,
            )
        )
    return appraisals


def _or_infinite(figure: Callable[[], float]) -> float:
    """An outcome beyond the scenarios may have no recourse, and so an infinite cost."""
    try:
        return figure()
    except NoRecourseError:
        return np.inf


def _bound(loss: Loss, centre: Scenarios, grounds: Grounds, x: Array, optimism: float) -> float:
    nominal, kept = float(centre.weights @ loss.values(x, centre.points)), grounds.kept
    if kept is None or (grounds.are_data and len(kept.rows) < FEW_ROWS):
        # A few costly draws can put the mean above the quantile.
        return nominal + float(np.maximum(posterior_margin(loss, centre, x, _LEVEL), 0.0))
    costs, counts = loss.values(x, kept.rows), kept.counts
    if grounds.are_data:
        costs, counts = np.r_[costs, _unseen(loss, x, kept.rows, costs)], np.r_[counts, 1.0]
    return float(np.maximum(dirichlet_quantile(costs, counts, _LEVEL) + optimism, nominal))


def _unseen(loss: Loss, x: Array, rows: Array, costs: Array) -> float:
    """The cost of a row beyond the extremes.

    At a high service level the costliest rows are mostly small demands, and say nothing of the cost
    of a large one. So one column is extended itself, where the cost is defined for any outcome.
    """
    beyond = costs.max() + _EXCESSES * mean_excess(costs)
    if rows.shape[1] > 1 or loss.pieces is None:
        return beyond
    y = rows[:, 0]
    ends = [y.max() + _EXCESSES * mean_excess(y), y.min() - _EXCESSES * mean_excess(-y)]
    return float(loss.values(x, np.array(ends)[:, None]).max())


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


def _if_real(loss: Loss, centre: Scenarios, grounds: Grounds, x: Array) -> float:
    """Under the centre, with the discounted rows mixed in at their share of the data."""
    if grounds.unplaced:
        return np.nan
    if grounds.kept is None or grounds.discounted is None:
        return Sample(centre.points, centre.weights).objective(loss, x)
    points = np.vstack([centre.points, grounds.discounted.rows])
    counts = np.r_[grounds.kept.counts.sum() * centre.weights, grounds.discounted.counts]
    return Sample(points, counts).objective(loss, x)


def _simulation_error(loss: Loss, centre: Scenarios, x: Array) -> float:
    """The pool's own standard error, and what the scenarios miss of the pool."""
    costs = loss.values(x, centre.points)
    nominal = centre.weights @ costs
    if loss.slow or centre.pool is None or len(centre.pool) < _BATCHES:
        return float(np.sqrt(centre.weights @ (costs - nominal) ** 2 / centre.effective_size))
    pooled = loss.values(x, centre.pool)
    batches = [batch.mean() for batch in np.array_split(pooled, _BATCHES)]
    return float(np.hypot(np.std(batches, ddof=1) / np.sqrt(_BATCHES), nominal - pooled.mean()))
