"""A method's stock in a backtest, which is carried from each period to the next."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from robas_ppl.backtests.ledger import Ledger
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, RobasError
from robas_ppl.costs.base import Loss
from robas_ppl.costs.stock.cost import Replenishment
from robas_ppl.costs.stock.loss import StockLoss
from robas_ppl.costs.stock.shelf import Shelf
from robas_ppl.results.comparison import STOCK_COSTS, Score
from robas_ppl.results.decision import Decision

# A demand above the stock by less than this share of it is rounding, not a shortage.
_ROUNDING = 1e-9


class StockLedger(Ledger):
    """Each period has its own cost, whether or not an order is placed in it."""

    cost: Replenishment

    def __init__(self, label: str, number: int, cost: Replenishment, periods: int) -> None:
        super().__init__(label, number, cost, [1] * periods, joint=True)
        self.parts, self.order = np.full((periods, len(STOCK_COSTS)), np.nan), 0.0

    def open(self, periods: Array, rows: int) -> None:
        """`loss` stays None if the terms or the rows allow no period to be played."""
        try:
            terms = self.cost._terms
            if (np.diff(periods) != 1).any() or rows != len(periods):
                raise DataError(
                    f"{self.cost._product}The stock is carried from period to period, so the "
                    "series needs one row for each. Add those with no sales as 0, and sum any "
                    "that share a date."
                )
            self.loss = StockLoss(terms, Axis("period", 1))
        except RobasError as error:
            self.fail(error)

    def is_due(self, at: int) -> bool:
        """An order that would arrive after the last period is not placed."""
        if self.loss is None:
            return False
        terms = self.cost._terms
        return at % terms.every == 0 and at + terms.lead_time < len(self.costs)

    def cost_at(self, at: int) -> Replenishment:
        """The last order need last only until the last period."""
        terms = self.cost._terms
        every = min(terms.every, len(self.costs) - at - terms.lead_time)
        return self.cost._with_terms(replace(terms, every=every))

    @property
    def state(self) -> pd.Series:
        terms = self.cost._terms
        on_hand = terms.on_hand[0] if terms.shelf_life is None else np.array(terms.on_hand)
        state = {"on_hand": on_hand, "on_order": np.array(terms.on_order)}
        return pd.Series(state | {"position": float(Shelf(terms).position)}, dtype=object)

    def note(self, decisions: Sequence[Decision]) -> None:
        """As costs for one period."""
        super().note(decisions)
        self.figures[-1][:2] /= self.cost._terms.every

    def enter(self, at: int, losses: Sequence[Loss], xs: Sequence[Array], truth: Array) -> None:
        self.order = float(xs[0][0])

    def close(self, at: int, truth: Array) -> None:
        """A missing demand takes no stock, and its period has no cost."""
        if self.loss is None:
            return
        terms, seen = self.cost._terms, float(truth.item())
        shelf, demand = Shelf(terms), 0.0 if np.isnan(seen) else max(seen, 0.0)
        period = shelf.step(self.order, demand)
        if not np.isnan(seen):
            self.parts[at] = *period.costs(terms), terms.fixed * (self.order > 0)
            self.costs[at] = self.parts[at].sum()
            self.service[at] = period.unmet <= _ROUNDING * demand, period.unmet, demand
        self.decisions[at] = np.array([self.order])
        self.cost, self.order = self.cost._with_terms(shelf.as_terms()), 0.0

    def score(self) -> Score:
        return replace(super().score(), stock_costs=self.parts)
