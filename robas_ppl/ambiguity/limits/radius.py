"""The radius at which the limits are protected against the error of estimation.

`Credible` matches the radius to the uncertainty of the cost, which says little of a limit's. The
cost is flat at its optimum, `premium` may lower the radius to nothing, and a cost of stock alone is
a certain zero until a limit is set. So each limit gets the same test: its worst case must reach the
credible quantile of its own mean.
"""

import numpy as np
from scipy import optimize, special

from robas_ppl.ambiguity.limits.adversary import Adversary
from robas_ppl.ambiguity.limits.problem import Limited
from robas_ppl.core.data import Array, evenly
from robas_ppl.radius.credible import posterior_margin

# The columns of one limit differ mostly by noise, so it gets the median radius of this many.
_MOST_COLUMNS = 9
# A margin beyond the set's reach is cut to this share of the most that the set can add.
_REACHABLE = 0.99
# The radius is found to about 1%: its target is itself an estimate.
_LOG_TOLERANCE = 0.01
# A margin below this share of the function's size is rounding error.
_ROUNDING = 1e-12


def needed(limited: Limited, x: Array, radius: float, level: float, rows: float | None) -> float:
    """`radius`, or the larger one that a limit needs. `x` is a decision of a typical size.

    `rows` counts the data rows that are comparable with the outcome, if any are.
    """
    radii = [radius]
    for service in limited.services:
        asked = np.flatnonzero((service.required > 0) & (np.ptp(service.demands, axis=1) > 0))
        if len(asked):
            columns = asked[evenly(len(asked), min(len(asked), _MOST_COLUMNS))]
            each = [_reaching(service.shortfall, service.probe(j), level, rows) for j in columns]
            radii.append(float(np.median(each)))
    for ceiling in limited.ceilings:
        points = ceiling.centre.points
        probe = ceiling.at_centre(x[: ceiling.entries])
        if np.ptp(ceiling.loss.values(probe, points)) == 0:
            # At a riskless decision, such as no order at all, there is no error to measure.
            start, scale = ceiling.loss.start(points)
            probe = ceiling.at_centre((start + scale)[: ceiling.entries])
        radii.append(_reaching(ceiling.adversary, probe, level, rows))
    return max(radii)


def _reaching(adversary: Adversary, x: Array, level: float, rows: float | None) -> float:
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

    def rise(log_offset: float) -> float:
        return adversary(x, program.floor + np.exp(log_offset)).value - nominal

    low, high = np.log([program.smallest, program.largest])
    margin = min(margin, _REACHABLE * rise(high))
    if rise(low) < margin:
        low = optimize.brentq(lambda at: rise(at) - margin, low, high, xtol=_LOG_TOLERANCE)
    return program.floor + float(np.exp(low))
