"""What one method decided for one series, period by period, and what that cost."""

from collections.abc import Sequence

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.scenarios import uniform
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.decision.own_decision import realised
from robas_ppl.results.comparison import Decisions, Score
from robas_ppl.results.decision import Decision

# A demand above the order by less than this share of it is a solver's rounding, not a shortage.
_ROUNDING = 1e-7


class Ledger:
    """`sizes` are each period's number of costs. `cost` moves on, as a portfolio's holdings do."""

    def __init__(
        self, label: str, number: int, cost: Cost, sizes: Sequence[int], *, joint: bool
    ) -> None:
        self.label, self.number, self.cost, self.joint = label, number, cost, joint
        self.starts = np.cumsum([0, *sizes])
        self.costs = np.full(self.starts[-1], np.nan)
        self.service = np.full((self.starts[-1], 3), np.nan)
        self.decisions: dict[int, Array] = {}
        self.figures: list[Array] = []
        self.loss: Loss | None = None
        self.fit_seconds = self.decide_seconds = 0.0
        self.error = self.warnings = ""

    def open(self, periods: Array, rows: int) -> None:
        """Before the first of these periods, which have so many rows."""

    def fail(self, error: BaseException) -> None:
        self.error = self.error or f"{type(error).__name__}: {error}"

    def is_due(self, at: int) -> bool:
        """Whether this period has a decision."""
        return True

    def cost_at(self, at: int) -> Cost:
        return self.cost

    @property
    def state(self) -> object:
        """What a rival is told of its earlier decisions."""
        return self.cost._state

    def close(self, at: int, truth: Array) -> None:
        """End a period, with or without a decision."""

    def note(self, decisions: Sequence[Decision]) -> None:
        """What the method said beforehand."""
        self.figures += [np.array([d.worst_case_cost, d.cost_bound, d.radius]) for d in decisions]

    def enter(self, at: int, losses: Sequence[Loss], xs: Sequence[Array], truth: Array) -> None:
        """One decision for all the rows of `truth`, or one for each. A missing row has no cost."""
        for case, row in enumerate(truth):
            place, x, loss = self.starts[at] + case, xs[case % len(xs)], losses[case % len(losses)]
            self.loss = loss
            self.decisions[place] = decision = np.ravel(loss.decision(x))
            if np.isnan(row).any():
                continue
            self.costs[place] = realised(loss, [x], row[None]).item()
            if loss.in_outcome_units:
                demand = row if len(decision) == len(row) else row.sum(keepdims=True)
                short = np.maximum(demand - decision, 0)
                served = short <= _ROUNDING * np.abs(demand)
                self.service[place] = served.mean(), short.sum(), demand.sum()
            self.cost = self.cost._after(decision, row, loss.axes)

    def score(self) -> Score:
        blank = Score(self.label, np.nan, self.number, self.costs, error=self.error)
        if self.loss is None or not len(known := self.costs[~np.isnan(self.costs)]):
            return blank
        worst, bound, radius = np.mean(self.figures, axis=0) if self.figures else [np.nan] * 3
        periods = len(self.starts) - 1
        return Score(
            self.label,
            np.nan,
            self.number,
            self.costs,
            self._decided(self.loss),
            self.loss.objective(known, uniform(len(known))),
            worst,
            bound,
            radius,
            self.fit_seconds / periods if self.figures else np.nan,
            self.decide_seconds / periods,
            self.error,
            self.warnings,
            self.service,
        )

    def _decided(self, loss: Loss) -> Decisions:
        """Entries that are periods go by their position, since their dates move on."""
        width = max(map(len, self.decisions.values()))
        values = np.full((len(self.costs), width), np.nan)
        for place, decision in self.decisions.items():
            values[place, : len(decision)] = decision
        axes = loss.axes
        if width == 1 and (loss.in_outcome_units or not axes):
            axes = ()
        elif self.joint and loss.in_outcome_units:
            axes = (Axis("period", width),)
        return Decisions(values, axes, by_row=True)
