"""Random numbers for each purpose."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """An independent stream of random numbers for each purpose.

    So no figure depends on which others were asked for. Renumbering would change every result.
    """

    SCENARIOS = 1
    BY_DRAW = 2
    NULL_DISTRIBUTION = 4
    TANGENTS = 5
    NULL_POOL = 6
    REPLICATES = 7
    VERDICT = 8
    ROW_SCORES = 9
    MOVED_ROWS = 10
    NEW_ROWS = 11
    MMD_STATISTICS = 12
    FUTURE_ROWS = 13

    def generator(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, self.value])


def verdict_generator() -> np.random.Generator:
    """For the fits that judge the rows. It ignores the user's seed, so the verdict does too."""
    return Stream.VERDICT.generator(0)
