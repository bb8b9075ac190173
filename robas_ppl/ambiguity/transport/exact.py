"""Exact Wasserstein programs and worst cases for sums of maxima of affine pieces."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.ambiguity.transport.transport import (
    TINY,
    Response,
    Transport,
    conjugate,
    spend,
    steepest,
    with_critical_radius,
)
from robas_ppl.core.data import Array
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.costs.pieces import Pieces, sum_of_maxima
from robas_ppl.solvers import conic
from robas_ppl.solvers.solution import WorstCase

if TYPE_CHECKING:
    import cvxpy as cp

# Caps on a move through open space, in ranges of the data. The near one keeps the worst case
# readable, and is used if it loses less than this share of what the far one gains.
_NEAR_CAP, _FAR_CAP, _NEGLIGIBLE = 2.0, 1e7, 1e-8
_GOLDEN = (np.sqrt(5) - 1) / 2
# The line search's bracket, in log length. It ends well above the most room, since a move keeps
# turning after its steepest column is full, and spans more than a float's sixteen digits.
_ABOVE_ROOM, _BRACKET = 8, 45
# These leave 45 * 0.618^32, or 1e-5, of the log length. A smooth maximum errs by its square.
_SECTIONS = 32


def usable_pieces(loss: Loss, transport: Transport) -> Pieces | None:
    """The pieces in a form whose groups can be moved separately, if there is one."""
    if loss.pieces is None or transport.custom or transport.categorical.any():
        return None
    if transport.norm == transport.power or _lipschitz(transport):
        return loss.pieces
    return loss.pieces.flattened()


def _lipschitz(transport: Transport) -> bool:
    """Whether the worst case is the mean plus the radius times a Lipschitz constant."""
    return transport.power == 1 and transport.unbounded


def minimise(
    loss: Loss, pieces: Pieces, transport: Transport, scenarios: Scenarios, radius: float
) -> tuple[Array, float] | None:
    """The smallest conic form of equation 12; None if cvxpy has no row-wise form of the norm.

    Lengths are in units of `radius ** (1 / power)`, which makes the radius one.
    """
    import cvxpy as cp

    points, length = scenarios.points, radius ** (1 / transport.power)
    problem, price = conic.Problem(loss, points), cp.Variable(nonneg=True)
    levels = pieces.level_expressions(problem.x, points, problem.unit)
    slopes = pieces.slope_expressions(problem.x, problem.unit / length)
    down, up = (room / length for room in _room(pieces, transport, points))
    constraints: list[cp.Constraint] = []
    if _lipschitz(transport):
        norms = [_row_norms(slope, transport.dual_norm) for slope in slopes]
        largest = cp.maximum(*norms) if len(norms) > 1 else norms[0]
        constraints.append(cp.pnorm(largest, transport.dual_norm) <= price)
    elif transport.unbounded:
        gains = [_gain(slope, price, transport, constraints) for slope in slopes]
        levels = [level + gain[:, None] for level, gain in zip(levels, gains, strict=True)]
    elif transport.norm == transport.power == 1:
        # Each column goes all the way to its limit or stays, whichever the scenario.
        for k, slope in enumerate(slopes):
            for net_slope, room in ((slope - price, up), (-slope - price, down)):
                excess = cp.Variable(net_slope.shape, nonneg=True)
                unlimited, finite = np.isinf(room[:, 0]), np.where(np.isinf(room), 0.0, room)
                constraints.append(net_slope <= cp.multiply(~unlimited, excess))
                levels[k] += cp.vstack([finite[g] @ excess[g] for g in range(pieces.groups)])
    elif transport.norm in (1, 2, np.inf) or down.shape[-1] == 1:
        for k, slope in enumerate(slopes):
            gains = [
                _gain_in_box(slope[g], down[g], up[g], price, transport, constraints)
                for g in range(pieces.groups)
            ]
            levels[k] += cp.vstack(gains)
    else:
        return None
    return problem.minimise(price + scenarios.weights @ sum_of_maxima(levels), constraints)


def _room(pieces: Pieces, transport: Transport, points: Array) -> tuple[Array, Array]:
    """How far each scenario may move down and up, `(G, N, E)`."""
    down, up = (
        room.reshape(len(points), pieces.groups, -1).swapaxes(0, 1)
        for room in (points - transport.lower, transport.upper - points)
    )
    return down, up


def _row_norms(rows: cp.Expression, norm: float) -> cp.Expression:
    import cvxpy as cp

    if rows.shape[1] == 1:
        return cp.abs(rows[:, 0])
    if rows.shape[0] == 1:
        return cp.hstack([cp.pnorm(rows[0], norm)])
    return cp.norm(rows, norm, axis=1)


def _gain(
    slopes: cp.Expression,
    price: cp.Variable,
    transport: Transport,
    constraints: list[cp.Constraint],
) -> cp.Expression:
    """For each row, the most that `slope @ move - price * |move| ** power` can be.

    With `s` the slope's dual norm, `p` the power and `q` its conjugate, the best length is
    `(s / (p * price)) ** (q - 1)`, and it gains `(p - 1) * p**-q * s**q / price ** (q - 1)`. That
    last ratio is at most `gain` where `price ** (1 / p) * gain ** (1 / q) >= s`: a power cone.
    """
    import cvxpy as cp

    norms, power, count = _row_norms(slopes, transport.dual_norm), transport.power, slopes.shape[0]
    if power == 1:
        constraints.append(norms <= price)
        return np.zeros(count)
    size, gain = cp.Variable(count), cp.Variable(count)
    constraints += [norms <= size, cp.PowCone3D(price * np.ones(count), gain, size, 1 / power)]
    return (power - 1) * power ** -conjugate(power) * gain


def _gain_in_box(
    slope: cp.Expression,
    down: Array,
    up: Array,
    price: cp.Variable,
    transport: Transport,
    constraints: list[cp.Constraint],
) -> cp.Expression:
    """The same within a box, with a multiplier for each scenario and finite limit.

    By duality, each multiplier takes its part of the slope at the price of the room to its limit,
    and the rest of the slope gains as it would in open space.
    """
    import cvxpy as cp

    rest, total = np.ones((len(up), 1)) @ slope[None], 0
    for sign, room in ((1, up), (-1, down)):
        closed = np.flatnonzero(np.isfinite(room[0]))
        if len(closed):
            multiplier = cp.Variable((len(room), len(closed)), nonneg=True)
            rest = rest - sign * multiplier @ np.eye(room.shape[1])[closed]
            total = total + cp.sum(cp.multiply(multiplier, room[:, closed]), axis=1)
    return total + _gain(rest, price, transport, constraints)


def worst_case(
    loss: Loss, pieces: Pieces, transport: Transport, scenarios: Scenarios, x: Array, radius: float
) -> WorstCase:
    """The worst case at `x`.

    On an open support the supremum may only be approached, by a little mass sent far away. The
    moves are therefore capped: near the data if that loses nothing, and far from it otherwise.
    """
    points, weights = scenarios.points, scenarios.weights
    stay = Response(points, loss.values(x, points), np.zeros(len(points)))
    slopes, levels = pieces.in_points(x)[..., :-1], pieces.levels(x, points)
    room = _room(pieces, transport, points)
    if pieces.groups > 1 and transport.norm != transport.power:
        # The Lipschitz case: all the budget goes to the steepest combination of pieces.
        picks = np.linalg.norm(slopes, transport.dual_norm, axis=-1).argmax(axis=0)
        each = np.arange(pieces.groups)
        slopes = np.stack([np.zeros_like(points[0]), slopes[picks, each].ravel()])[:, None]
        levels = np.stack([stay.values, levels[picks, each].sum(axis=0)])[:, None]
        room = (points - transport.lower)[None], (transport.upper - points)[None]
    reach = max(radius ** (1 / transport.power), np.ptp(points, axis=0).max())

    def capped(cap: float) -> WorstCase:
        down, up = (np.where(np.isinf(side), cap * reach, side) for side in room)
        respond = partial(_respond, transport, points, slopes[:, :, None], levels, down, up)
        return spend(respond, stay, weights, radius)[0]

    far = capped(_FAR_CAP)
    if not np.isinf(room).any():
        return far
    near = capped(_NEAR_CAP)
    gain = abs(far.value - weights @ stay.values)
    worst = near if near.value >= far.value - _NEGLIGIBLE * gain else far
    if near.critical_radius != far.critical_radius:
        # Free transport would go as far as any cap lets it.
        return with_critical_radius(worst, np.inf)
    return worst


def _respond(
    transport: Transport,
    points: Array,
    slopes: Array,
    levels: Array,
    down: Array,
    up: Array,
    price: float,
) -> Response:
    """Each scenario's best move, `(K, G, N, E)` by piece and then the best piece of each group."""
    norm, power = transport.norm, transport.power
    room = np.where(slopes > 0, up, down)
    if price == 0 or (power == 1 and (norm == 1 or slopes.shape[-1] == 1)):
        moves = np.sign(slopes) * room * (np.abs(slopes) > price)
    elif norm == power or slopes.shape[-1] == 1:
        with np.errstate(over="ignore"):
            # Where the slope equals the marginal price, `price * power * move ** (power - 1)`.
            wanted = (np.abs(slopes) / (power * price)) ** (1 / (power - 1))
        moves = np.sign(slopes) * np.minimum(wanted, room)
    else:
        moves = _line_search(norm, power, slopes * np.ones_like(room), down, up, price)
    values = levels + (slopes * moves).sum(axis=-1)
    costs = np.linalg.norm(moves, norm, axis=-1) ** power
    net = values - price * costs
    best = np.where(net == net.max(axis=0), costs, np.inf).argmin(axis=0)[None]
    moved = np.take_along_axis(moves, best[..., None], 0)[0].swapaxes(0, 1).reshape(points.shape)
    values, costs = (np.take_along_axis(part, best, 0)[0].sum(axis=0) for part in (values, costs))
    return Response(np.clip(points + moved, transport.lower, transport.upper), values, costs)


def _line_search(
    norm: float, power: float, slopes: Array, down: Array, up: Array, price: float
) -> Array:
    """Golden section on the log of the length, along the path of steepest moves."""

    def move(at: Array) -> Array:
        return steepest(norm, slopes, down, up, np.exp(at)[..., None])

    def net(at: Array) -> Array:
        moves = move(at)
        return (slopes * moves).sum(-1) - price * np.linalg.norm(moves, norm, axis=-1) ** power

    high = np.full(slopes.shape[:-1], np.log(max(down.max(), up.max(), TINY)) + _ABOVE_ROOM)
    low = high - _BRACKET
    inner = low + _GOLDEN * (high - low)
    best = net(inner)
    for _ in range(_SECTIONS):
        mirror = low + high - inner
        trial = net(mirror)
        wins = (trial > best) | ((trial == best) & (mirror < inner))
        loser, inner = np.where(wins, (inner, mirror), (mirror, inner))
        low, high = np.where(loser < inner, (loser, high), (low, loser))
        best = np.maximum(best, trial)
    return np.where(best[..., None] > 0, move(inner), 0.0)
