"""The cost of moving an outcome, and the best use of a budget of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from robas_ppl.core import checks
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Scenarios, merge
from robas_ppl.core.support import Box, limits_around
from robas_ppl.costs.base import Loss
from robas_ppl.solvers.solution import Solution, WorstCase

# The user's own cost of moving each row of one array to the same row of another.
CustomTransport: TypeAlias = Callable[[Array, Array], ArrayLike]

# Keeps a division or a logarithm finite at zero, and changes no other number.
TINY = 1e-300
# Stands in for infinite room in a running sum, where infinity less infinity would be NaN.
_VAST = 1e250
# The dual is minimised to this relative gap. If steps run out, its value is still an upper bound.
_TOLERANCE, _MOST_STEPS = 1e-9, 200


def check_settings(
    norm: float, power: float, support: Box | None, transport: CustomTransport | None
) -> None:
    """Validate the arguments that the two transport sets share."""
    if norm != np.inf:
        checks.number("norm", norm, 1)
    checks.number("power", power, 1)
    checks.function("transport", transport, optional=True)
    if support is not None:
        checks.instance("support", support, Box, "Box(lower, upper)")


def space(support: Box | None, scenarios: Scenarios) -> tuple[Array, Array]:
    """The limits of `support`, or of the outcome's own support if it is None."""
    if support is None:
        return scenarios.outcome_limits()
    return limits_around(support, scenarios.points, scenarios.columns)


@dataclass(frozen=True)
class Transport:
    """`|a - b|_norm ** power + flip_cost * (categories changed) ** power`, or the user's own."""

    norm: float
    power: float
    lower: Array
    upper: Array
    categorical: Array
    flip_cost: float = 1.0
    custom: CustomTransport | None = None

    @property
    def dual_norm(self) -> float:
        return conjugate(self.norm)

    @property
    def unbounded(self) -> bool:
        return bool(np.isinf([self.lower, self.upper])[:, ~self.categorical].all())

    def __call__(self, origins: Array, points: Array) -> Array:
        """The cost from each of `origins` `(N, D)` to its `points` `(N, S, D)`."""
        if self.custom is not None:
            return self._custom(origins, points)
        costs = self.distance(points - origins[:, None]) ** self.power
        if self.categorical.any():
            flips = (points != origins[:, None])[..., self.categorical].sum(axis=-1)
            costs += np.where(flips > 0, self.flip_cost, 0.0) * flips**self.power
        return costs

    def distance(self, moves: Array) -> Array:
        if self.categorical.any():
            moves = moves * ~self.categorical
        return np.linalg.norm(moves, self.norm, axis=-1)

    def _custom(self, origins: Array, points: Array) -> Array:
        assert self.custom is not None
        flat = points.reshape(-1, points.shape[-1])
        costs = np.asarray(self.custom(np.repeat(origins, points.shape[1], axis=0), flat), float)
        if costs.shape != (len(flat),) or not (costs >= 0).all():
            raise SettingError(
                "transport(a, b) must take two arrays of shape (M, D) and return M non-negative "
                f"costs, but for M={len(flat)} it returned shape {costs.shape} with minimum "
                f"{costs.min()}."
            )
        return costs.reshape(points.shape[:2])


def conjugate(exponent: float) -> float:
    """Hölder's conjugate."""
    if exponent == 1:
        return np.inf
    if exponent == np.inf:
        return 1.0
    return exponent / (exponent - 1)


def steepest(norm: float, slopes: Array, down: Array, up: Array, lengths: Array) -> Array:
    """The move that gains most along `slopes` for its `norm`, with `down` and `up` of room.

    `lengths` (last dimension 1) is the size of the move before the room cuts it short.
    """
    room = np.where(slopes > 0, up, down) * np.ones_like(slopes)
    room[slopes == 0] = 0.0
    size = np.abs(slopes) * (room > 0)
    if norm == 1:
        # Use up the steepest column first, then the next.
        order = np.argsort(-size, axis=-1)
        ranked = np.take_along_axis(np.minimum(room, _VAST), order, -1)
        before = np.concatenate(
            [np.zeros_like(ranked[..., :1]), ranked[..., :-1].cumsum(axis=-1)], axis=-1
        )
        spent = np.take_along_axis(before, np.argsort(order, axis=-1), -1)
        return np.sign(slopes) * np.clip(lengths - spent, 0, room)
    # Hölder's inequality is tight for a move proportional to `|slope| ** (dual norm - 1)`.
    size /= np.maximum(size.max(axis=-1, keepdims=True), TINY)
    direction = size ** (conjugate(norm) - 1) * (size > 0)
    direction /= np.maximum(np.linalg.norm(direction, norm, axis=-1, keepdims=True), TINY)
    return np.sign(slopes) * np.minimum(lengths * direction, room)


@dataclass(frozen=True)
class Response:
    """Where each scenario goes at some price of transport, with the loss there and the cost."""

    points: Array
    values: Array
    costs: Array


def spend(
    respond: Callable[[float], Response], stay: Response, weights: Array, radius: float
) -> tuple[WorstCase, Response, Response]:
    """Minimise the dual (equation 12) over the price, by intersecting its tangents.

    A response gives the tangent `E[values] + price * (radius - E[costs])`, which falls if it is
    over budget and rises if it is under. Two such meet at `price = extra gain / extra cost`, at the
    height of their mixture that spends the budget exactly. The response to that price replaces one
    of them, until the dual is no higher than the mixture.

    Returns the worst case, which mixes a response over budget with one under it, and those two.
    """
    over, under, price = respond(0.0), stay, 0.0
    critical = weights @ over.costs
    value, share = weights @ over.values, 1.0
    if critical > radius:
        for _ in range(_MOST_STEPS):
            gain = weights @ (over.values - under.values)
            cost = weights @ (over.costs - under.costs)
            price, share = max(gain / cost, 0.0), (radius - weights @ under.costs) / cost
            lower = weights @ under.values + share * gain
            reply = respond(price)
            value = weights @ reply.values + price * (radius - weights @ reply.costs)
            if value - lower <= _TOLERANCE * (price * radius + abs(value)):
                break
            if weights @ reply.costs > radius:
                over = reply
            else:
                under = reply
        share = (radius - weights @ under.costs) / (weights @ (over.costs - under.costs))
    attained = float(weights @ (share * over.values + (1 - share) * under.values))
    points, mass = merge(
        np.vstack([over.points, under.points]), np.r_[share * weights, (1 - share) * weights]
    )
    worst = WorstCase(points, mass, max(float(value), attained), attained, price)
    return with_critical_radius(worst, float(critical)), over, under


def with_critical_radius(worst: WorstCase, radius: float) -> WorstCase:
    """Record the transport that the adversary would use if it were free, and report it too."""
    return replace(
        worst, critical_radius=radius, details=worst.details | {"critical_radius": radius}
    )


def warn_if_degenerate(solution: Solution, radius: float) -> Solution:
    """Section 5.2: beyond the critical radius the problem no longer depends on the radius."""
    critical = solution.worst.critical_radius
    if radius < critical:
        return solution
    note = Note(
        Kind.DEGENERATE_RADIUS,
        f"The problem has degenerated: radius {radius:.3g} is at or beyond the critical radius "
        f"{critical:.3g} of this decision, so its worst case no longer depends on the radius. "
        "Lower the radius.",
    )
    return replace(solution, notes=(*solution.notes, note))


def require_quick(loss: Loss) -> None:
    """Refuse a slow loss: a transport set prices millions of new points."""
    if loss.slow:
        raise SettingError(
            "Wasserstein and Sinkhorn need a second stage that can be compiled once. Use xi only "
            "in sums and in products with numbers or variables, with no NumPy function or `if` on "
            "it; or use KL or MMD."
        )
