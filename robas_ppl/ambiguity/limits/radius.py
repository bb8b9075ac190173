"""The radius at which the limits are protected against the error of estimation.

`Credible` matches the radius to the uncertainty of the cost, which says little of a limit's. The
cost is flat at its optimum, `premium` may lower the radius to nothing, and a cost of stock alone is
a certain zero until a limit is set. So each limit gets the same test: its worst case must reach the
credible quantile of its own mean.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.ambiguity.limits.ceiling import Ceiling
from robas_ppl.ambiguity.limits.service import Service
from robas_ppl.core.data import Array, evenly
from robas_ppl.radius.credible import posterior_margin
from robas_ppl.solvers.program import Program

# The columns of one limit differ mostly by noise, so it gets the median radius of this many.
_MOST_COLUMNS = 9
# A margin beyond the set's reach is cut to this share of the most that the set can add.
_REACHABLE = 0.99
# The radius is found to about 1%: its target is itself an estimate.
_LOG_TOLERANCE = 0.01
# A margin below this share of the function's size is rounding error.
_ROUNDING = 1e-12


def of_service(service: Service, level: float, rows: float | None) -> float:
    asked = np.flatnonzero((service.required > 0) & (np.ptp(service.demands, axis=1) > 0))
    if not len(asked):
        return 0.0
    columns = asked[evenly(len(asked), min(len(asked), _MOST_COLUMNS))]
    own = [reaching(service.shortfall, service.probe(j), level, rows) for j in columns]
    return float(np.median(own))


def of_ceiling(ceiling: Ceiling, x: Array, level: float, rows: float | None) -> float:
    points, probe = ceiling.centre.points, ceiling.at_centre(x[: ceiling.entries])
    if np.ptp(ceiling.loss.values(probe, points)) == 0:
        # At a riskless decision, such as no order at all, there is no error to measure.
        start, scale = ceiling.loss.start(points)
        probe = ceiling.at_centre((start + scale)[: ceiling.entries])
    return reaching(ceiling.adversary, probe, level, rows)


def reaching(adversary: Adversary, x: Array, level: float, rows: float | None) -> float:
    """The least radius at which the worst case at `x` is a credible margin above the nominal one.

    The margin is the posterior's, or that of a mean of `rows` rows, whichever is larger. The latter
    takes its variance from the scenarios, since the rows seldom hold any of a limit's tail.
    """
    program, centre = adversary.program, adversary.centre
    values = adversary.loss.values(x, centre.points)
    nominal = centre.weights @ values
    margin = float(np.nan_to_num(posterior_margin(adversary.loss, centre, x, level)))
    if rows:
        error = np.sqrt(centre.weights @ (values - nominal) ** 2 / rows)
        margin = max(margin, special.ndtri(level) * error)
    if margin <= _ROUNDING * np.abs(values).max():
        return program.floor

    def rise(radius: float) -> float:
        return adversary(x, radius).value - nominal

    margin = min(margin, _REACHABLE * rise(program.floor + program.largest))
    return _least(program, rise, margin)


def reaching_bound(ceiling: Ceiling, decision: Array, bound: float) -> float:
    """The least radius at which this decision's worst case is `bound`, or else infinity."""
    program = ceiling.adversary.program

    def worst(radius: float) -> float:
        return ceiling.cut(decision, radius).worst.value

    reachable = bound < worst(program.floor + program.largest)
    return _least(program, worst, bound) if reachable else np.inf


def _least(program: Program, rising: Callable[[float], float], target: float) -> float:
    """The least radius at which `rising` reaches a target that it does reach at the largest."""

    def excess(log_offset: float) -> float:
        return rising(program.floor + np.exp(log_offset)) - target

    low, high = np.log([program.smallest, program.largest])
    if excess(low) < 0:
        # A set whose worst case rests on a search may not give the same figure twice.
        low = optimize.brentq(excess, low, high, xtol=_LOG_TOLERANCE) if excess(high) > 0 else high
    return program.floor + float(np.exp(low))
