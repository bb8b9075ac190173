"""Costs that are sums of maxima of affine pieces, the form that has exact and fast solvers."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from robas_ppl.core.data import Array

if TYPE_CHECKING:
    import cvxpy as cp

# A sum of G maxima of K pieces is one maximum of K^G. This admits six products of a newsvendor.
_MOST_PIECES = 64


@dataclass(frozen=True)
class Pieces:
    """`cost(x, xi) = sum_g max_k [x_g, 1] @ table[k, g] @ [xi_g, 1]`.

    The G groups split `x` into equal blocks of L entries and `xi` into blocks of E, so `table`
    has shape `(K, G, L + 1, E + 1)`.
    """

    table: Array

    @property
    def groups(self) -> int:
        return self.table.shape[1]

    def _blocks(self, points: Array) -> Array:
        """`[xi_g, 1]` for each group and point, `(G, E + 1, M)`."""
        blocks = points.T.reshape(self.groups, -1, len(points))
        return np.concatenate([blocks, np.ones((self.groups, 1, len(points)))], axis=1)

    def in_x(self, points: Array) -> tuple[Array, Array]:
        """Slopes in `x`, `(K, G, L, M)`, and intercepts, `(K, G, M)`."""
        terms = self.table @ self._blocks(points)
        return terms[:, :, :-1], terms[:, :, -1]

    def in_points(self, x: Array) -> Array:
        """Slopes in the outcome followed by the intercept, `(K, G, E + 1)`."""
        varying = x.reshape(self.groups, 1, -1) @ self.table[:, :, :-1]
        return varying[:, :, 0] + self.table[:, :, -1]

    def levels(self, x: Array, points: Array) -> Array:
        """The value of every piece at every point, `(K, G, M)`."""
        return (self.in_points(x).transpose(1, 0, 2) @ self._blocks(points)).transpose(1, 0, 2)

    def tangents(self, xs: Array, points: Array, weights: Array) -> Array:
        """For L = 1, the slope and intercept of each group's mean at each of `xs`, `(2, P, G)`."""
        slopes, intercepts = self.in_x(points)
        lines = np.stack([slopes[:, :, 0], intercepts])
        active = (xs[:, None, :, None] * lines[0] + lines[1]).argmax(axis=1)
        return np.take_along_axis(lines, active[None], axis=1) @ weights

    def level_expressions(
        self, x: cp.Expression, points: Array, unit: float
    ) -> list[cp.Expression]:
        """For each piece, `levels / unit` as a `(G, M)` cvxpy expression."""
        return _affine(x, *(part / unit for part in self.in_x(points)))

    def slope_expressions(self, x: cp.Expression, unit: float) -> list[cp.Expression]:
        """For each piece, its slope in the outcome over `unit`, as a `(G, E)` expression."""
        return _affine(x, self.table[:, :, :-1, :-1] / unit, self.table[:, :, -1, :-1] / unit)

    def flattened(self) -> Pieces | None:
        """The same cost as one maximum, or None if that takes too many pieces."""
        count, groups, rows, columns = self.table.shape
        if groups == 1:
            return self
        if count**groups > _MOST_PIECES:
            return None
        table = np.zeros((count**groups, 1, groups * (rows - 1) + 1, groups * (columns - 1) + 1))
        for k, picks in enumerate(itertools.product(range(count), repeat=groups)):
            for g, pick in enumerate(picks):
                x_at = np.r_[g * (rows - 1) + np.arange(rows - 1), -1]
                xi_at = np.r_[g * (columns - 1) + np.arange(columns - 1), -1]
                table[k, 0][np.ix_(x_at, xi_at)] += self.table[pick, g]
        return Pieces(table)


def _affine(x: cp.Expression, slopes: Array, intercepts: Array) -> list[cp.Expression]:
    import cvxpy as cp

    matrices = [sparse.block_diag([sparse.csr_array(g.T) for g in k], "csr") for k in slopes]
    return [
        cp.reshape(matrix @ x, intercept.shape, order="C") + intercept
        for matrix, intercept in zip(matrices, intercepts, strict=True)
    ]


def sum_of_maxima(pieces: list[cp.Expression]) -> cp.Expression:
    """From `(G, M)` expressions, one per piece, to the `(M,)` cost."""
    import cvxpy as cp

    return cp.sum(cp.maximum(*pieces) if len(pieces) > 1 else pieces[0], axis=0)
