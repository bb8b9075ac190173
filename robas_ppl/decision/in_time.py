"""The problem of a fit with `time`. It is judged on the errors of forecasts as far ahead."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs
from robas_ppl.core.splits import Splitting
from robas_ppl.core.streams import Stream
from robas_ppl.costs.total import is_on_total
from robas_ppl.decision.bound import FEW_ROWS, BoundRows
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.training_rows import NEGLIGIBLE
from robas_ppl.predictive.ahead import Replay
from robas_ppl.radius.base import Sample

# The world moves, so as evidence for the radius, the limits and the bound, an error counts for
# half after this many periods.
EVIDENCE_HALF_LIFE = 90


class TimeProblem(FitProblem):
    @property
    def columns(self) -> Axis:
        """Periods go by their dates, whatever the index of `given`."""
        columns, dates = super().columns, self.prediction.asked.stamps.dates
        if self.cost._over_periods and dates is not None and len(dates) == columns.size:
            return replace(columns, labels=dates)
        return columns

    @property
    def _has_replay(self) -> bool:
        ahead = self.prediction.ahead
        return ahead is not None and ahead.sound_replays >= FEW_ROWS

    @property
    def _needs(self) -> Needs:
        """The replayed errors hold the parameters' too, so the draws would add nothing."""
        return super()._needs & ~Needs.BY_DRAW if self._has_replay else super()._needs

    def sample(self, case: int) -> Sample | None:
        if (replay := self._replay) is None:
            return None
        is_summed = is_on_total(self.cost) or self.cost._over_periods
        overlap = replay.joint_overlap if is_summed else replay.own_overlap
        return self._replayed(case, ~replay.is_doubted, 1 / overlap[case])

    def bound_rows(self, case: int) -> BoundRows:
        if (replay := self._replay) is None:
            return BoundRows(None)
        share, doubted = 1 / replay.joint_overlap[case], None
        if (possible := replay.is_doubted & (replay.chance > NEGLIGIBLE)).any():
            doubted = self._replayed(case, possible, share * replay.chance**self.tuning.doubt_power)
        return BoundRows(self._replayed(case, ~replay.is_doubted, share), doubted)

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        raise SettingError(
            "CrossValidated shuffles the rows, which time forbids. Use Credible(), or try radii "
            "with rp.backtest."
        )

    def _replayed(self, case: int, chosen: Array, counts: Array | float) -> Sample:
        assert self._replay is not None
        counts = counts * 0.5 ** (self._replay.age / EVIDENCE_HALF_LIFE)
        return Sample(self._replay.outcomes[case, chosen], np.asarray(counts)[chosen])

    @cached_property
    def _replay(self) -> Replay | None:
        """None if the record is too short for this horizon."""
        ahead, draws = self.prediction.ahead, self.prediction.draws
        if ahead is None or draws is None or not self._has_replay:
            return None
        rng = Stream.MOVED_ROWS.generator(self.settings.seed)
        return ahead.replay(draws.spaced(ahead.enough_draws), rng)
