"""The set of weights, as the method sees it.

The *inner* problem is `max over q in the set of q @ c`, where `c` holds the cost at each point.
A set owns the optimality conditions of that problem. Their unknowns are `q`, the multipliers `z`
of the set's constraints, and slacks. The set linearises them, eliminates its slacks, and hands
over what remains in one form:

    dq = sensitivity * (dc - dz @ basis + cost_shift)        one equation per point
    hessian @ dz - basis @ dq = multiplier_side              one per entry of z

The first says how a point's weight responds when its cost outruns the set's price for weight there.
The rows of `basis` are the gradients in `q` of the set's constraints. The second keeps those
constraints met. `feature_ball` and `entropy_ball` each derive both; `FixedWeights` is the trivial
case.

`sensitivity`, `basis` and `hessian` depend on the iterate alone, so one factorisation serves the
predictor and the corrector. `cost_shift` and `multiplier_side` carry the residuals and targets.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.solvers.interior_point.cones import Pair, PairStep


class InnerStep(NamedTuple):
    """A direction for each field of an `InnerIterate`."""

    levels: Array
    pairs: tuple[PairStep, ...]


class InnerIterate(NamedTuple):
    """A set's unknowns: the `levels`, which price the weights' total mass and may have either
    sign, and the pairs of its inequalities, which hold `q` and the rest of `z`."""

    levels: Array
    pairs: tuple[Pair, ...]

    def moved(self, step: InnerStep, length: float) -> "InnerIterate":
        pairs = (pair.moved(d, length) for pair, d in zip(self.pairs, step.pairs, strict=True))
        return InnerIterate(self.levels + length * step.levels, tuple(pairs))


@dataclass(frozen=True)
class InnerSystem(ABC):
    """The two equations above, at one iterate. `targets` has an entry for each of its pairs.

    Attributes
    ----------
    sensitivity, basis, hessian
        Shapes `(M,)`, `(Z, M)` and `(Z, Z)`, for M points and Z entries of `z`.
    residual
        How far the iterate is from meeting the set's equations, as one number.
    """

    sensitivity: Array
    basis: Array
    hessian: Array
    residual: float

    @abstractmethod
    def right_side(self, targets: Sequence[Array]) -> tuple[Array | float, Array]:
        """`cost_shift` and `multiplier_side`."""

    @abstractmethod
    def step(self, targets: Sequence[Array], dz: Array, dq: Array) -> InnerStep:
        """The whole step, with the slacks that were eliminated."""


class WeightSet(ABC):
    """A convex set of weights on M points.

    Attributes
    ----------
    multiplier_count
        The length of `z`.
    barrier_weights, slack_factors
        A point of tiny weight has tiny multipliers, so its products `s * l` start far off the
        central path and block the first steps. A set can offset that with either of these, given
        per point: a smaller barrier weight, or a larger first slack. `Problem.start` uses them.
    """

    multiplier_count: int
    barrier_weights: Array | float = 1.0
    slack_factors: Array | float = 1.0

    @abstractmethod
    def start(self, costs: Array) -> InnerIterate:
        """A point inside the cones, for costs of order one."""

    def adapt(self, earlier: InnerIterate) -> InnerIterate:
        """A warm start from the iterate of a similar set."""
        return earlier

    @abstractmethod
    def weights(self, inner: InnerIterate) -> Array:
        """The weights `q` at this iterate."""

    @abstractmethod
    def linearise(self, inner: InnerIterate, costs: Array) -> InnerSystem: ...


class FixedWeights(WeightSet):
    """A single distribution: there is no `z`, and `dq = 0`."""

    multiplier_count = 0

    def __init__(self, weights: Array) -> None:
        self._weights = weights
        self.slack_factors = np.maximum(1 / (weights * len(weights)), 1.0)

    def start(self, costs: Array) -> InnerIterate:
        return InnerIterate(np.empty(0), ())

    def weights(self, inner: InnerIterate) -> Array:
        return self._weights

    def linearise(self, inner: InnerIterate, costs: Array) -> InnerSystem:
        return _FixedSystem(np.zeros(len(costs)), np.empty((0, len(costs))), np.empty((0, 0)), 0.0)


class _FixedSystem(InnerSystem):
    def right_side(self, targets: Sequence[Array]) -> tuple[Array | float, Array]:
        return 0.0, np.empty(0)

    def step(self, targets: Sequence[Array], dz: Array, dq: Array) -> InnerStep:
        return InnerStep(dz, ())
