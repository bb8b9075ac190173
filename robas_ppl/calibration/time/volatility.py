"""The size of the errors, as it changes: a blend of its recent mean and its long-run one."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax

from robas_ppl.core.data import Array
from robas_ppl.core.timeline import Timeline

HALF_LIFE = 12
# The weights of the recent mean that are tried. Half of the prior is on none.
BLENDS = (0.0, 0.25, 0.5, 0.75, 0.95)
# In typical sizes: a lone error beyond this is ignored, and any other counts as no more.
FAR = 5.0
# The median size of a standard normal, over its mean size.
_MEDIAN_TO_MEAN = 0.845


def follow(sizes: Array, counted: Array, timeline: Timeline) -> tuple[Array, Array]:
    """Relative to the long run: as forecast for each row, and for each group's next period.

    `sizes` are absolute errors. The blends are weighted by a Laplace likelihood of them.
    """
    next_period = np.ones(len(timeline.labels) + 1)
    typical = np.median(sizes[counted]) / _MEDIAN_TO_MEAN
    if not typical > 0:
        return np.ones(len(sizes)), next_period
    order = np.lexsort((timeline.period, timeline.group))
    is_far = sizes > FAR * typical
    in_a_run = np.zeros(len(sizes), bool)
    in_a_run[order[1:]] = is_far[order[:-1]]
    heard = counted & (~is_far | in_a_run)
    sizes = np.minimum(sizes, FAR * typical)
    sizes = sizes / sizes[heard].mean()

    recent, decay = np.ones(len(sizes)), 0.5 ** (1 / HALF_LIFE)
    for group in np.unique(timeline.group[heard]):
        rows = timeline.group == group
        periods, place = np.unique(timeline.period[rows & heard], return_inverse=True)
        means = np.bincount(place, sizes[rows & heard]) / np.bincount(place)
        after = np.r_[1.0, lfilter([1 - decay], [1, -decay], means, zi=[decay])[0]]
        recent[rows] = after[periods.searchsorted(timeline.period[rows])]
        next_period[group] = after[-1]

    blends = np.array(BLENDS)
    scales = 1 + blends * (recent[heard, None] - 1)
    log_prior = np.where(blends == 0, np.log(max(len(blends) - 1, 1)), 0)
    blend = blends @ softmax(log_prior - (np.log(scales) + sizes[heard, None] / scales).sum(axis=0))
    return 1 + blend * (recent - 1), 1 + blend * (next_period - 1)
