"""Slacks, multipliers, and the complementarity condition that ties them.

Each inequality has a *slack* `s`, the room left in it, and a Lagrange *multiplier* `l`. The two
make a *pair*. Both lie in a cone, most often the non-negative numbers. The sum of `s @ l` over all
pairs is the *duality gap*, which is zero at an optimum. The method stays strictly inside the cones,
and relaxes that condition to

    s * l = barrier * barrier_weight

The solutions for each *barrier parameter* form the *central path*, which ends at the optimum as
the parameter falls to zero. The barrier weights are fixed. They shape the path, but not its end.

Newton's method replaces the condition by an equation that is linear in the step `(ds, dl)`. Its
right side is called the pair's *target*. Each iteration takes two Newton directions. The first, the
*predictor*, aims at a barrier parameter of zero. The second, the *corrector*, aims at a positive
one, and allows for the dropped term `ds * dl` with the predictor's values.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from robas_ppl.core.data import Array


class PairStep(NamedTuple):
    """A direction `(ds, dl)` for a pair."""

    slack: Array
    multiplier: Array


@dataclass(frozen=True)
class Pair(ABC):
    """A slack and its multiplier, of one shape, strictly inside a cone."""

    slack: Array
    multiplier: Array
    barrier_weight: Array | float = 1.0

    def gap(self) -> float:
        """This pair's part of the duality gap."""
        return float(np.vdot(self.slack, self.multiplier))

    def moved(self, step: PairStep, length: float) -> Self:
        return type(self)(
            self.slack + length * step.slack,
            self.multiplier + length * step.multiplier,
            self.barrier_weight,
        )

    @abstractmethod
    def degree(self) -> float:
        """The gap on the central path, per unit of the barrier parameter."""

    @abstractmethod
    def predictor_target(self) -> Array: ...

    @abstractmethod
    def correction(self, barrier: float, predictor: PairStep) -> Array:
        """What the corrector adds to the predictor's target."""

    @abstractmethod
    def inverse_length(self, step: PairStep) -> float:
        """One over the length at which `step` leaves the cone; at most zero if it never does."""


class NonNegativePair(Pair):
    """Entries that are each non-negative. The linear equation is `l * ds + s * dl = target`."""

    def degree(self) -> float:
        return float(np.broadcast_to(self.barrier_weight, self.slack.shape).sum())

    def predictor_target(self) -> Array:
        return -self.slack * self.multiplier

    def correction(self, barrier: float, predictor: PairStep) -> Array:
        return barrier * self.barrier_weight - predictor.slack * predictor.multiplier

    def inverse_length(self, step: PairStep) -> float:
        if self.slack.size == 0:
            return 0.0
        in_slack, in_multiplier = step.slack / self.slack, step.multiplier / self.multiplier
        return -float(min(in_slack.min(), in_multiplier.min()))

    def step_given(self, d_multiplier: Array, target: Array) -> PairStep:
        """The step with this `dl` that meets the target."""
        return PairStep((target - self.slack * d_multiplier) / self.multiplier, d_multiplier)


class SecondOrderPair(Pair):
    """Vectors `v` with `|v[1:]| <= v[0]`.

    The product in this cone is `a o b = (a @ b, a[0] * b[1:] + b[0] * a[1:])`, and its identity
    is `e = (1, 0, ..., 0)`. The condition is linearised after Nesterov-Todd scaling, by the matrix
    `W` that takes the multiplier and the slack to one point, `v = W l = inv(W) s`:

        v o (inv(W) ds + W dl) = barrier * barrier_weight * e - v o v - inv(W) ds o W dl

    with the predictor's step in the last term. Dividing by `v` and then by `W` gives the linear
    equation `inv(W)^2 ds + dl = target`.

    Many problems' vectors may stand side by side, along a second axis.
    """

    @cached_property
    def scaling(self) -> "NesterovTodd":
        return NesterovTodd.between(self.slack, self.multiplier)

    def degree(self) -> float:
        return float(self.barrier_weight)

    def predictor_target(self) -> Array:
        return -self.multiplier

    def correction(self, barrier: float | Array, predictor: PairStep) -> Array:
        scaling = self.scaling
        ds, dl = scaling.apply(predictor.slack, -1), scaling.apply(predictor.multiplier, 1)
        product = -(ds[0] * dl + dl[0] * ds)
        product[0] = barrier * self.degree() - _dot(ds, dl)
        # Solve `v o quotient = product`. The Lorentz square of `v` is the product of the two norms.
        v = scaling.apply(self.multiplier, 1)
        head = _lorentz(v, product) / (scaling.slack_norm * scaling.multiplier_norm)
        quotient = (product - head * v) / v[0]
        quotient[0] = head
        return scaling.apply(quotient, -1)

    def inverse_length(self, step: PairStep) -> Any:
        return np.maximum(
            _inverse_length(self.slack, self.scaling.slack_norm, step.slack),
            _inverse_length(self.multiplier, self.scaling.multiplier_norm, step.multiplier),
        )


class NesterovTodd(NamedTuple):
    """The scaling `W`: `factor` times the hyperbolic rotation that takes `e` to `axis`.

    The norms are Lorentz norms, `sqrt(v[0]^2 - |v[1:]|^2)`, which are zero on the cone's boundary.
    """

    axis: Array
    factor: Array
    slack_norm: Array
    multiplier_norm: Array

    @classmethod
    def between(cls, slack: Array, multiplier: Array) -> "NesterovTodd":
        slack_norm = np.sqrt(_lorentz(slack, slack))
        multiplier_norm = np.sqrt(_lorentz(multiplier, multiplier))
        slack, multiplier = slack / slack_norm, multiplier / multiplier_norm
        axis = (slack + _reflected(multiplier)) / np.sqrt(2 + 2 * _dot(slack, multiplier))
        return cls(axis, np.sqrt(slack_norm / multiplier_norm), slack_norm, multiplier_norm)

    def apply(self, v: Array, power: int) -> Array:
        """`W v` for a power of 1, and `inv(W) v` for -1."""
        head, tail = self.axis[0], power * self.axis[1:]
        along = _dot(tail, v[1:])
        rotated = np.empty_like(v)
        rotated[0] = head * v[0] + along
        rotated[1:] = v[1:] + (v[0] + along / (1 + head)) * tail
        return rotated * self.factor**power

    def inverse_square(self) -> Array:
        """`inv(W)^2 = (2 outer(R axis, R axis) - R) / factor^2`, for `R = diag(1, -1, ..., -1)`."""
        reflected, diagonal = (_reflected(self.axis) / self.factor).T, np.arange(len(self.axis))
        square = 2 * reflected[..., :, None] * reflected[..., None, :]
        square[..., diagonal, diagonal] -= (_reflected(np.ones_like(self.axis)) / self.factor**2).T
        return square


def _reflected(v: Array) -> Array:
    """`(v[0], -v[1:])`."""
    reflected = -v
    reflected[0] = v[0]
    return reflected


def _dot(a: Array, b: Array) -> Array:
    return np.vecdot(a.T, b.T)


def _lorentz(a: Array, b: Array) -> Array:
    """`a[0] * b[0] - a[1:] @ b[1:]`."""
    return 2 * a[0] * b[0] - _dot(a, b)


def _inverse_length(v: Array, norm: Array, dv: Array) -> Array:
    """One over the first length at which `v + length * dv` has a Lorentz norm of zero.

    That is the larger root `r` of `r^2 + 2 * linear * r + quadratic = 0`.
    """
    linear, quadratic = _lorentz(v, dv) / norm**2, _lorentz(dv, dv) / norm**2
    return np.sqrt(np.maximum(linear**2 - quadratic, 0.0)) - linear
