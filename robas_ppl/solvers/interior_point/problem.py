"""The problem, its unknowns and its optimality conditions.

The cost at point `m` is a sum over groups `g` of a maximum over affine pieces `k`. Each group reads
its own block `x[g]` of the decision: for a newsvendor a group is a product, and its two pieces are
too much stock and too little. With an *epigraph* variable `u[g, m]` in place of each maximum:

    minimise over x, u    max over q in the set of  q @ c,    where c[m] = sum_g u[g, m]
    subject to            a[k, g, m] @ x[g] + b[k, g, m] <= u[g, m]    slack s, multiplier l
                          G x <= h                                     slack t, multiplier n
                          E x == f                                     multiplier y

The Karush-Kuhn-Tucker (KKT) conditions set these five *residuals* to zero:

    r_pieces       = u - b - a @ x - s                  feasibility
    r_inequalities = h - G x - t
    r_equalities   = E x - f
    r_epigraph     = q - sum_k l                        stationarity in u
    r_x            = sum_km l a + G' n + E' y           stationarity in x

They also ask that the pairs `(s, l)` and `(t, n)` be complementary (see `cones`), and that `q`
solve the inner problem at the costs `c` (see `weight_set`). So `l` shares each point's weight out
among the pieces that attain the maximum. The inner problem's own unknowns are an iterate's `inner`.

Arrays are indexed by piece `k`, group `g`, entry `i` of the group's block, and point `m`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.solvers.interior_point.cones import NonNegativePair, Pair, PairStep
from robas_ppl.solvers.interior_point.weight_set import InnerIterate, InnerStep, WeightSet

# The few inequalities on `x` face thousands of pieces. Together they get this share of one piece's
# barrier weight over all points, so that the path does not run up against them early.
_INEQUALITY_BARRIER_SHARE = 0.1


class Step(NamedTuple):
    """A direction for each field of an `Iterate`."""

    x: Array
    epigraph: Array
    equality_multipliers: Array
    pieces: PairStep
    inequalities: PairStep
    inner: InnerStep

    @property
    def pairs(self) -> tuple[PairStep, ...]:
        return self.pieces, self.inequalities, *self.inner.pairs


class Iterate(NamedTuple):
    """Every unknown: `x`, `u`, `y`, the pairs `(s, l)` and `(t, n)`, and the set's own."""

    x: Array
    epigraph: Array
    equality_multipliers: Array
    pieces: Pair
    inequalities: Pair
    inner: InnerIterate

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.pieces, self.inequalities, *self.inner.pairs

    def moved(self, step: Step, length: float) -> "Iterate":
        return Iterate(
            self.x + length * step.x,
            self.epigraph + length * step.epigraph,
            self.equality_multipliers + length * step.equality_multipliers,
            self.pieces.moved(step.pieces, length),
            self.inequalities.moved(step.inequalities, length),
            self.inner.moved(step.inner, length),
        )


class Residuals(NamedTuple):
    """The five residuals above."""

    pieces: Array
    inequalities: Array
    equalities: Array
    epigraph: Array
    x: Array


class Constraints(NamedTuple):
    """The matrix and the right side of linear constraints on `x`."""

    rows: Array
    limits: Array


@dataclass(frozen=True)
class Problem:
    """The data, in units where `x = 0` is a fair guess and `x` and the costs vary by about one.

    Attributes
    ----------
    slopes, intercepts
        `a` and `b`, with axes `(k, g, i, m)` and `(k, g, m)`.
    inequalities, equalities
        `(G, h)` and `(E, f)`.
    """

    slopes: Array
    intercepts: Array
    inequalities: Constraints
    equalities: Constraints
    weight_set: WeightSet

    @property
    def size(self) -> int:
        """The length of `x`."""
        return self.slopes.shape[1] * self.slopes.shape[2]

    def slopes_times(self, x: Array) -> Array:
        """`a @ x`, with axes `(k, g, m)`."""
        return np.einsum("kgim,gi->kgm", self.slopes, x.reshape(self.slopes.shape[1:3]))

    def weighted_slopes(self, multipliers: Array) -> Array:
        """`sum_km multipliers * a`, shaped like `x`."""
        return np.einsum("kgim,kgm->gi", self.slopes, multipliers).ravel()

    def residuals(self, at: Iterate) -> Residuals:
        inequalities, equalities = self.inequalities, self.equalities
        return Residuals(
            pieces=at.epigraph - self.intercepts - self.slopes_times(at.x) - at.pieces.slack,
            inequalities=inequalities.limits - inequalities.rows @ at.x - at.inequalities.slack,
            equalities=equalities.rows @ at.x - equalities.limits,
            epigraph=self.weight_set.weights(at.inner) - at.pieces.multiplier.sum(axis=0),
            x=self.weighted_slopes(at.pieces.multiplier)
            + at.inequalities.multiplier @ inequalities.rows
            + at.equality_multipliers @ equalities.rows,
        )

    def start(self) -> Iterate:
        """A point at `x = 0`, well inside the cones, where `r_pieces` and `r_epigraph` are zero."""
        piece_count, groups, _ = self.intercepts.shape
        weight_set = self.weight_set

        # The epigraph clears the highest piece by the pieces' usual spread, and the cost by one.
        highest = self.intercepts.max(axis=0)
        clearance = np.abs(highest - self.intercepts).mean() + 1 / groups
        epigraph = highest + weight_set.slack_factors * clearance
        inner = weight_set.start(epigraph.sum(axis=0))

        # Shares in inverse proportion to the slacks give a point's pieces equal products.
        slack = epigraph - self.intercepts
        shares = 1 / slack / (1 / slack).sum(axis=0)
        multiplier = shares * weight_set.weights(inner)
        pieces = NonNegativePair(slack, multiplier, weight_set.barrier_weights)

        # The inequalities start at the pieces' barrier parameter, even if `x = 0` breaks them.
        slack, degree = np.maximum(self.inequalities.limits, 1.0), pieces.degree()
        weight = max(1.0, _INEQUALITY_BARRIER_SHARE * degree / (piece_count * max(len(slack), 1)))
        inequalities = NonNegativePair(slack, weight * pieces.gap() / degree / slack, weight)

        x, equality_multipliers = np.zeros(self.size), np.zeros(len(self.equalities.limits))
        return Iterate(x, epigraph, equality_multipliers, pieces, inequalities, inner)
