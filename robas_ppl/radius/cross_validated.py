"""The radius with the least held-out cost."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robas_ppl.core import clock
from robas_ppl.core.data import Array, Table
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Source
from robas_ppl.core.splits import Splitting
from robas_ppl.radius.base import Choice, Evidence, Rule

# The radii tried, as multiples of the set's own guess. Held-out costs are too noisy to tell apart
# radii on a finer grid.
_GRID = 3.0 ** np.arange(-4, 5)
# Held-out costs within this share of the least are equal, up to the solvers' accuracy.
_TIE = 1e-6


@dataclass(frozen=True)
class CrossValidated(Rule):
    """Refit on each training split, and keep the radius that costs least on the held-out rows.

    It aims at a low cost, so its worst case need not bound the true cost.

    Parameters
    ----------
    splits
        A number of folds, a scikit-learn style splitter, or a list of `(train, test)` row indices.
        A stratified splitter stratifies by the outcome, or by a classifier's label.
    groups
        A label for each row, such as its shop. A group is held out whole.
    """

    splits: Any = 5
    groups: Any = None

    def __post_init__(self) -> None:
        # A generator is replaced by its splits, so that the rule serves any number of decisions.
        object.__setattr__(self, "splits", self._splitting.splits)

    @property
    def _splitting(self) -> Splitting:
        return Splitting.read(self.splits, self.groups)

    def _on_rows(self, outcome: Table, rows: Array) -> Rule:
        groups = self._splitting.groups_of(outcome)
        return self if groups is None else replace(self, groups=groups[rows])

    def _check(self, source: Source, kernel: str | None) -> None:
        if not source.can_refit:
            raise SettingError(
                "A reused Trace has already seen the held-out rows, so cross-validating it would "
                "leak data. Use posterior=NUTS(), which refits on each split, or radius=Credible()."
            )

    def _choose(self, evidence: Evidence) -> list[list[Choice]]:
        first = evidence.programs[0]
        offsets = np.unique(np.clip(first.guess * _GRID, first.smallest, first.largest))
        before = clock.interruptions()
        costs = evidence.held_out(self._splitting, offsets)
        # Among radii that do equally well, take the smallest.
        offset = offsets[np.argmax(costs <= costs.min() + _TIE * abs(costs.min()))]
        return [
            [Choice(p.floor + offset, p.solve(p.floor + offset).timed_since(before))]
            for p in evidence.programs
        ]
