"""What a backtest asks of one series: its rows, its periods and its methods."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robas_ppl.backtests.holdout import Forecast
from robas_ppl.backtests.ledger import Ledger
from robas_ppl.backtests.rival import Rival
from robas_ppl.backtests.stock import StockLedger
from robas_ppl.calibration.time.history import ALONE, Pooled
from robas_ppl.core.data import Array
from robas_ppl.costs.base import Cost
from robas_ppl.costs.stock.cost import Replenishment
from robas_ppl.fitting.binding import Specification
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.arguments import take
from robas_ppl.series.stored import FittedSeries, Series


@dataclass(frozen=True)
class Plan:
    """What each decision covers: so many periods, row by row or `joint`ly; or a `forecast`."""

    periods: int
    joint: bool
    forecast: Forecast | None

    @property
    def is_one_decision(self) -> bool:
        return self.periods > 1 or self.joint or self.forecast is not None


@dataclass(frozen=True)
class Walk:
    """One series for one fit and the methods that share it, or for one rival.

    Attributes
    ----------
    model
        Its settings are those of the fit; or, for a rival, of the cost.
    columns, others
        The model's arguments and any that `time` names, for all the rows, oldest first; and the
        frame's other columns, which a rival may name.
    period, decided
        Of each row; and those periods that are decided.
    actual
        The outcomes to score on, if they are not the model's.
    start
        The fit to the rows before the first decision, if that was made beforehand.
    learnt
        Whether a model learns from each row; None if it does from all.
    flag
        The argument that tells the model which rows were in stock, if it takes one.
    """

    number: int
    model: Specification
    methods: Mapping[str, Settings] | Rival
    columns: Mapping[str, Any]
    constants: Mapping[str, Any]
    period: Array
    decided: Array
    plan: Plan
    others: Mapping[str, Any] = field(default_factory=dict)
    actual: Array | None = None
    start: FittedSeries | None = None
    pooled: Pooled = ALONE
    learnt: Array | None = None
    flag: str | None = None

    def rows_of(self, now: int, periods: int | None = None) -> Array:
        end = now + (periods or self.plan.periods)
        return np.flatnonzero((now <= self.period) & (self.period < end))

    def foreseen(self, now: int, cost: Cost) -> Array:
        """The rows that a decision is made for. A replenishment looks further than it is scored."""
        return self.rows_of(now, cost._horizon if isinstance(cost, Replenishment) else None)

    def scored_rows(self, now: int) -> Array:
        """One decision for several rows has one cost, which stands at the first."""
        return self.rows_of(now)[: 1 if self.plan.is_one_decision else None]

    def arguments(self, rows: Array) -> dict[str, Any]:
        return {name: take(values, rows) for name, values in self.columns.items()}

    def before(self, now: int) -> Array:
        return np.flatnonzero((self.period < now) & (True if self.learnt is None else self.learnt))

    def series(self, now: int) -> Series:
        """The rows before this period, to be fitted."""
        return Series(self.arguments(self.before(now)) | dict(self.constants), self.model.settings)

    def ledgers(self) -> dict[str, Ledger]:
        sizes = [len(self.scored_rows(now)) for now in self.decided]
        methods = self.methods
        if isinstance(methods, Rival):
            methods = {methods.label: self.model.settings}
        return {
            label: StockLedger(label, self.number, own.cost, len(sizes))
            if isinstance(own.cost, Replenishment)
            else Ledger(label, self.number, own.cost, sizes, joint=self.plan.is_one_decision)
            for label, own in methods.items()
        }
