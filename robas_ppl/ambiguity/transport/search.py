"""The Wasserstein worst case of any loss, by an inner search. It is a lower bound.

Each scenario keeps a table of places it could go. Over a finite table the dual is solved
exactly; the table is then rebuilt around the places chosen, along the steepest moves from them.
"""

from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np

from robas_ppl.ambiguity.transport.transport import (
    TINY,
    Response,
    Transport,
    spend,
    steepest,
    with_critical_radius,
)
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError, UnboundedError
from robas_ppl.core.kernels import spread
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import WorstCase

# Lengths to try, as multiples of an anchor's own distance from its scenario.
_NEARBY = np.array([0.5, 0.85, 0.97, 1.0, 1.03, 1.15, 2.0])
_SAME_LENGTH = _NEARBY.tolist().index(1.0)
# Shares of the way from an anchor to its steepest move, for where the full turn overshoots.
_PART_WAY = np.array([[0.5], [0.1]])
# The longest move, in spreads of the data or in lengths that the budget buys, whichever is more.
_FAR = 1e3
# Whether the cost outgrows the transport is judged at a move this many times longer still. It does
# if the gain there is above this multiple of the price paid, which leaves room for rounding.
_FURTHER, _OUTGROWS = 100, 2
# A move counts as real if it costs more than this share of the radius.
_REAL_MOVE = 1 / 8
# Stands in for the infinite cost of a forbidden move, which a price of zero would turn into NaN.
_PROHIBITIVE = 1e200
# Sizes of the random turns under a user's own transport, as shares of the anchor's move.
_TURNS = np.geomspace(0.02, 1, 8)[:, None]
# Lengths, in spreads of the data, among which one is sought that costs the radius.
_TRIAL_LENGTHS = 2.0 ** np.arange(-30, 20)
# A thorough search starts from the places that this many earlier ones chose. A cost with many
# pieces has a local maximum in each, and cutting planes need a place found once to be found again.
_REMEMBERED = 16


class _Effort(NamedTuple):
    """A search ends after `patience` rounds in a row that add less than `tolerance` of the gain."""

    most_rounds: int
    tolerance: float
    patience: int
    first_probes: int


_THOROUGH = _Effort(most_rounds=30, tolerance=1e-5, patience=2, first_probes=8)
# For a decision near the last one, whose anchors are nearly right already.
_QUICK = _Effort(most_rounds=8, tolerance=1e-3, patience=1, first_probes=1)


class _Ladder(NamedTuple):
    """Lengths of moves, about what the budget buys and about the spread of the data."""

    quarter_budget: float
    budget: float
    four_budgets: float
    spread: float
    four_spreads: float
    far: float


class InnerSearch:
    """Remembers the places chosen last, so that it can follow a moving decision cheaply.

    Those are its anchors, `(N, 3, D)`: each scenario's place in the response under budget, its best
    real move, and its place in the response over budget.
    """

    def __init__(self, loss: Loss, transport: Transport, scenarios: Scenarios) -> None:
        self.loss, self.transport = loss, transport
        self.points, self.weights = scenarios.points, scenarios.weights
        self.origins = self.points[:, None]
        self.moving = ~transport.categorical
        self.down = self.origins - transport.lower
        self.up = transport.upper - self.origins
        self.down[..., ~self.moving] = self.up[..., ~self.moving] = 0.0
        flips = np.flatnonzero(transport.categorical & np.isfinite(transport.flip_cost))
        self.levels = [(c, level) for c in flips for level in np.unique(self.points[:, c])]
        self.spread = float(transport.distance(spread(self.points))) or 1.0
        self.anchors: Array | None = None
        self.earlier: deque[Array] = deque(maxlen=_REMEMBERED)
        self.rng = np.random.default_rng(0)

    def run(self, x: Array, radius: float, *, thorough: bool) -> WorstCase:
        thorough = thorough or self.anchors is None
        if thorough:
            self.rng = np.random.default_rng(0)
        effort = _THOROUGH if thorough else _QUICK
        length = self._length(radius)
        far = _FAR * max(length, self.spread)
        ladder = _Ladder(length / 4, length, 4 * length, self.spread, 4 * self.spread, far)
        anchors = np.repeat(self.origins, 3, axis=1) if self.anchors is None else self.anchors
        stay = Response(self.points, self.loss.values(x, self.points), np.zeros(len(self.points)))
        before, stalled = -np.inf, 0
        for round_ in range(effort.most_rounds):
            parts = [self.origins, anchors, *self._follow(x, anchors[:, :2], ladder)]
            parts += [self._flips(anchors[:, :1]), self._flips(self.origins)]
            parts.append(self._probes(ladder, effort.first_probes if round_ == 0 else 1))
            if thorough and round_ == 0:
                parts += self.earlier
            table = np.clip(
                np.concatenate(parts, axis=1), self.transport.lower, self.transport.upper
            )
            values = self.loss.values(x, table.reshape(-1, table.shape[-1])).reshape(len(table), -1)
            costs = np.minimum(self.transport(self.points, table), _PROHIBITIVE)
            respond = partial(_best, table, values, costs)
            worst, over, under = spend(respond, stay, self.weights, radius)
            # The best real move is kept even where staying wins, or it could never be refined.
            if_moved = np.where(costs > _REAL_MOVE * radius, values, -np.inf)
            away = _best(table, if_moved, costs, worst.multiplier)
            anchors = np.stack([under.points, away.points, over.points], axis=1)
            gain = worst.attained - self.weights @ stay.values
            stalled = stalled + 1 if worst.attained - before <= effort.tolerance * gain else 0
            before = worst.attained
            if stalled == effort.patience:
                break
        self.anchors = anchors
        if not thorough:
            return worst
        self.earlier.append(np.stack([under.points, over.points], axis=1))
        self._require_finite(x, stay, over, worst.multiplier, far)
        if self._escapes(respond(0.0), far).any():
            return with_critical_radius(worst, np.inf)
        return worst

    def _length(self, radius: float) -> float:
        """How far the budget would move every scenario."""
        if self.transport.custom is None:
            return float(radius ** (1 / self.transport.power))
        lengths = self.spread * _TRIAL_LENGTHS
        direction = self.moving / (self.transport.distance(self.moving.astype(float)) or 1.0)
        first = self.points[:1]
        costs = self.transport(first, first[:, None] + lengths[:, None] * direction)[0]
        return float(lengths[np.argmax(costs >= min(radius, costs.max()))])

    def _follow(self, x: Array, anchors: Array, ladder: _Ladder) -> list[Array]:
        """Steepest moves from the scenario for the slope at each anchor, and steps towards them."""
        slopes = self.loss.slopes(x, anchors.reshape(-1, anchors.shape[-1])).reshape(anchors.shape)
        norms = (1, 2) if self.transport.custom else (self.transport.norm,)
        parts = []
        for a in range(anchors.shape[1]):
            anchor = anchors[:, a : a + 1]
            base = np.where(self.moving, self.origins, anchor)
            for norm in norms:
                size = np.linalg.norm(anchor - base, norm, axis=-1)
                lengths = np.minimum(size * _NEARBY, ladder.far)
                if a == 1:  # the best real move also tries every length of the ladder
                    lengths = np.c_[lengths, np.tile(ladder, (len(size), 1))]
                moves = steepest(norm, slopes[:, a : a + 1], self.down, self.up, lengths[..., None])
                towards = base + moves[:, [_SAME_LENGTH]] - anchor
                parts += [base + moves, anchor + _PART_WAY * towards]
            if self.transport.custom:
                # The user's geometry is unknown, so try changes of direction at random too.
                noise = (
                    self.rng.normal(size=(len(anchor), len(_TURNS), anchor.shape[-1])) * self.moving
                )
                sizes = np.abs(anchor - base) * _TURNS
                parts.append(anchor + noise * np.minimum(sizes, ladder.four_spreads))
        return parts

    def _flips(self, anchors: Array) -> Array:
        flipped = np.repeat(anchors, len(self.levels), axis=1)
        for i, (column, level) in enumerate(self.levels):
            flipped[:, i, column] = level
        return flipped

    def _probes(self, ladder: _Ladder, pairs: int) -> Array:
        """Moves in opposite pairs of random directions, to find pieces that no slope points to."""
        count, columns = self.points.shape
        directions = self.rng.normal(size=(count, min(pairs, 2 * columns - 1), 1, columns))
        if pairs > 1:
            lengths = np.array([ladder.budget, ladder.spread, ladder.four_spreads, ladder.far])
        else:
            lengths = self.rng.choice(ladder, 1)
        down, up = self.down[:, None], self.up[:, None]
        both = np.concatenate([directions, -directions], axis=1)
        moves = steepest(self.transport.norm, both, down, up, lengths[:, None])
        return self.origins + moves.reshape(count, -1, columns)

    def _escapes(self, response: Response, far: float) -> Array:
        return self.transport.distance(response.points - self.points) > far / 2

    def _require_finite(
        self, x: Array, stay: Response, over: Response, price: float, far: float
    ) -> None:
        """A gain per unit of transport that still grows far away means an infinite worst case."""
        rows = self._escapes(over, far)
        if not rows.any():
            return
        origins = self.points[rows]
        further = origins + _FURTHER * (over.points[rows] - origins) * self.moving
        further = np.clip(further, self.transport.lower, self.transport.upper)
        try:
            gains = self.loss.values(x, further) - stay.values[rows]
        except SettingError:
            gains = np.full(len(further), np.inf)
        costs = self.transport(origins, further[:, None])[:, 0]
        if (gains > _OUTGROWS * price * costs + TINY).any():
            raise UnboundedError(
                "The worst case is unbounded: the cost grows faster in the outcome than the price "
                "of transport. Raise power, or give support=Box(lower, upper)."
            )


def _best(table: Array, values: Array, costs: Array, price: float) -> Response:
    """Each scenario's best place in its table. With free transport, the nearest of the best."""
    net = values - price * costs
    if price == 0:
        net = np.where(net == net.max(axis=1, keepdims=True), -costs, -np.inf)
    picks = np.arange(len(table)), net.argmax(axis=1)
    return Response(table[picks], values[picks], costs[picks])
