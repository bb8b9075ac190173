"""The sets of weights that the dense solver can guard against."""

from typing import Any

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.solvers.interior_point.dense import Adversary, Pair


class FixedWeights(Adversary):
    """No ambiguity at all."""

    def __init__(self, weights: Array) -> None:
        self._weights, self.headroom = weights, np.maximum(1 / (weights * len(weights)), 1.0)
        self.pairs, self.basis = [], np.empty((0, len(weights)))

    @property
    def weights(self) -> Array:
        return self._weights

    def start(self, costs: Array) -> None:
        pass

    def linearise(self, costs: Array) -> tuple[Array, Array, float]:
        return np.zeros(len(costs)), np.empty((0, 0)), 0.0

    def right_side(self, target: float) -> tuple[Array | float, Array]:
        return 0.0, np.empty(0)

    def set_direction(self, dz: Array, dq: Array) -> None:
        pass

    def advance(self, step: float) -> None:
        pass


class _Cone(Pair):
    """A slack and a multiplier in the second-order cone, with Nesterov-Todd scaling."""

    def __init__(self, slack: Array, dual: Array, weight: float) -> None:
        super().__init__(slack, dual)
        self.weight = self.degree = weight
        self.sign = np.r_[1.0, -np.ones(len(slack) - 1)]

    def _dot(self, a: Array, b: Array) -> float:
        return 2 * a[0] * b[0] - a @ b

    def scale(self) -> Array:
        """Set the scaling `W`, with `W @ dual == inv(W) @ slack`; returns `inv(W) ** 2`."""
        self.sizes = np.sqrt([self._dot(self.slack, self.slack), self._dot(self.dual, self.dual)])
        slack, dual = self.slack / self.sizes[0], self.dual / self.sizes[1]
        self.axis = (slack + self.sign * dual) / np.sqrt(2 + 2 * slack @ dual)
        self.gain = np.sqrt(self.sizes[0] / self.sizes[1])
        self.point = self._turn(self.dual, 1)
        mirrored = self.sign * self.axis / self.gain
        square = np.outer(2 * mirrored, mirrored)
        square.flat[:: len(square) + 1] -= self.sign / self.gain**2
        return square

    def _turn(self, v: Array, power: int) -> Array:
        """`W ** power @ v`, for a power of 1 or -1."""
        head, tail = self.axis[0], power * self.axis[1:]
        inner, result = tail @ v[1:], np.empty_like(v)
        result[0], result[1:] = head * v[0] + inner, v[1:] + (v[0] + inner / (1 + head)) * tail
        return result * self.gain**power

    def wanted(self, target: float) -> Array:
        """The change in the multiplier if the slack stood still."""
        if not target:
            return -self.dual
        a, b, point = self._turn(self.d_slack, -1), self._turn(self.d_dual, 1), self.point
        change = -(a[0] * b + b[0] * a)
        change[0] = target * self.degree - a @ b
        head = self._dot(point, change) / (self.sizes[0] * self.sizes[1])
        quotient = (change - head * point) / point[0]
        quotient[0] = head
        return self._turn(quotient, -1) - self.dual

    def shrink_rate(self) -> float:
        rates = []
        moves = (self.slack, self.d_slack), (self.dual, self.d_dual)
        for (at, move), size in zip(moves, self.sizes, strict=True):
            linear, square = self._dot(at, move) / size**2, self._dot(move, move) / size**2
            rates.append(np.sqrt(max(linear**2 - square, 0.0)) - linear)
        return float(max(rates))


class _Ball(Adversary):
    """The weights are the multipliers of the first pair."""

    @property
    def weights(self) -> Array:
        return self.pairs[0].dual

    def _set_weights_direction(self, dq: Array) -> None:
        pair = self.pairs[0]
        pair.d_slack, pair.d_dual = (self.change - pair.slack * dq) / pair.dual, dq

    def _push(self, target: float) -> Array:
        self.change = self.pairs[0].wanted(target)
        return self.change / self.weights + self.r_costs

    r_costs: Array


class FeatureBall(_Ball):
    """Weights with `|features @ (q - centre)| <= radius`.

    The multipliers are `(g0, t, w)`, with `cost <= g0 + w @ features` and `|w| <= t`.
    """

    def __init__(self, features: Array, centre: Array, radius: float) -> None:
        count = len(centre)
        self.centre, self.radius = centre, radius
        centred = features - (features @ centre)[:, None]
        self.basis = np.vstack([np.ones(count), np.zeros(count), centred])
        self.price = np.r_[1.0, radius, np.zeros(len(features))]

    @property
    def w(self) -> Array:
        return self.cone.slack[1:]

    def start(self, costs: Array) -> None:
        weights = (self.centre + 1 / len(costs)) / 2
        self.level = costs.max() + 1.0
        points = Pair(self.level - costs, weights)
        head = self.price[1:] / self.radius
        emphasis = max(1.0, 0.05 * len(costs))
        reach = emphasis * points.gap() / len(costs) / self.radius
        self.cone = _Cone(reach * head, self.radius * head, emphasis)
        self.pairs = [points, self.cone]

    def resume(self, level: Any) -> None:
        """The earlier ball must be the smaller, so that its weights lie inside this one."""
        super().resume(level)
        self.cone.dual = np.r_[self.radius, self.cone.dual[1:]]

    def linearise(self, costs: Array) -> tuple[Array, Array, float]:
        points = self.pairs[0]
        self.r_costs = costs + points.slack - self.level - self.cone.slack @ self.basis[1:]
        self.r_z = self.price - self.basis @ points.dual
        self.r_z[1:] -= self.cone.dual
        hessian = np.zeros((len(self.price), len(self.price)))
        hessian[1:, 1:] = self.square = self.cone.scale()
        residual = max(np.abs(self.r_costs).max(), np.abs(self.r_z).max() / self.radius)
        return points.dual / points.slack, hessian, residual

    def right_side(self, target: float) -> tuple[Array | float, Array]:
        self.drift, pull = self.cone.wanted(target), -self.r_z
        pull[1:] += self.drift
        return self._push(target), pull

    def set_direction(self, dz: Array, dq: Array) -> None:
        self._set_weights_direction(dq)
        self.d_level = dz[0]
        self.cone.d_slack, self.cone.d_dual = dz[1:], self.drift - self.square @ dz[1:]

    def advance(self, step: float) -> None:
        self.level += step * self.d_level


class EntropyBall(_Ball):
    """Weights within a KL radius of `centre` in each of its rows, which keep their masses.

    Each row has two multipliers, a level and a temperature `t`, and at the optimum
    `cost = level + t * log(q / centre)`. Linearising that logarithm is far steadier than
    linearising the exponential of the textbook dual.
    """

    def __init__(self, centre: Array, radius: float) -> None:
        self.centre, self.radius, self.mass = centre.ravel(), radius, centre.sum(axis=1)
        self.member = np.repeat(np.eye(len(centre)), centre.shape[1], axis=1)

    def start(self, costs: Array) -> None:
        share = min(0.5, 0.1 * self.radius)
        weights = (1 - share) * self.centre + share / len(costs)
        self.emphasis = weights * len(costs)
        self.level = np.full(len(self.mass), costs.max() + 1.0)
        points = Pair(self.level[0] - costs, weights, self.emphasis)
        temperature = np.full(len(self.mass), 1 / np.sqrt(self.radius))
        room = Pair(self.radius * self.mass, temperature, 0.1 * len(costs) * self.mass)
        self.pairs = [points, room]

    def linearise(self, costs: Array) -> tuple[Array, Array, float]:
        points, room = self.pairs
        weights, tilt = points.dual, np.log(points.dual / self.centre)
        temperature = room.dual @ self.member
        self.basis = np.vstack([self.member, self.member * tilt])
        self.r_costs = costs + points.slack - self.level @ self.member - temperature * tilt
        self.r_mass = self.mass - self.member @ weights
        spent = self.member @ (weights * (tilt - 1)) + self.mass
        self.r_room = self.radius * self.mass - spent - room.slack
        hessian = np.diag(np.concatenate([0 * self.mass, room.slack / room.dual]))
        residual = weights @ np.abs(self.r_costs) + room.dual @ np.abs(self.r_room)
        return weights / (points.slack + temperature), hessian, residual + abs(self.r_mass).sum()

    def right_side(self, target: float) -> tuple[Array | float, Array]:
        room = self.pairs[1]
        self.drift = room.wanted(target) / room.dual
        return self._push(target), np.concatenate([-self.r_mass, self.drift - self.r_room])

    def set_direction(self, dz: Array, dq: Array) -> None:
        room = self.pairs[1]
        self._set_weights_direction(dq)
        self.d_level, room.d_dual = dz[: len(self.mass)], dz[len(self.mass) :]
        room.d_slack = self.drift - room.slack / room.dual * room.d_dual

    def advance(self, step: float) -> None:
        self.level = self.level + step * self.d_level
