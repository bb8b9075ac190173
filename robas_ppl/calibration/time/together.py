"""Follow the levels of many series in one pass, with the numbers that each would get alone.

A step of the smoother takes about as long for one series as for fifty. So the series' groups are
laid side by side in one smoother, whose step `k` takes in each series' `k`th period.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from copy import copy

import numpy as np

from robas_ppl.calibration.time.levels import Followed, Rows, Smoother


def follow(series: Sequence[tuple[Smoother, Rows]]) -> list[Followed]:
    """What `Smoother.after` gives for each."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for place, (smoother, _) in enumerate(series):
        family, lives = smoother.family, smoother.candidates.half_lives
        kind = family.limits.tobytes(), family.discrete, lives.tobytes(), smoother.season
        alike[kind].append(place)
    made: dict[int, Followed] = {}
    for places in alike.values():
        smoothers, rows = zip(*(series[place] for place in places), strict=True)
        made.update(zip(places, _side_by_side(smoothers, rows), strict=True))
    return [made[place] for place in range(len(series))]


def _side_by_side(smoothers: Sequence[Smoother], rows: Sequence[Rows]) -> list[Followed]:
    groups = [len(each.period) for each in smoothers]
    first_group, first_row = np.cumsum([0, *groups]), np.cumsum([0, *(len(r.y) for r in rows)])
    joint = copy(smoothers[0])
    for name in (*Smoother.BY_GROUP, *Smoother.BY_SERIES):
        setattr(joint, name, np.concatenate([getattr(each, name) for each in smoothers]))
    joint.series = np.repeat(np.arange(len(smoothers)), groups)
    moved = [own._replace(group=own.group + at) for own, at in zip(rows, first_group, strict=False)]
    steps = np.concatenate([np.unique(own.period, return_inverse=True)[1] for own in rows])
    level, width = joint.take_in(Rows(*map(np.concatenate, zip(*moved, strict=True))), steps)

    made = []
    for at, own in enumerate(map(copy, smoothers)):
        its_groups, its_rows = (slice(*first[at : at + 2]) for first in (first_group, first_row))
        for names, part in ((Smoother.BY_GROUP, its_groups), (Smoother.BY_SERIES, [at])):
            for name in names:
                setattr(own, name, getattr(joint, name)[part].copy())
        made.append(Followed(own, level[its_rows].copy(), width[its_rows]))
    return made
