"""A pivoted Cholesky factor of a Gram matrix, grown as far as it is needed."""

import numpy as np
from scipy.linalg import solve_triangular

from robas_ppl.core.data import Array
from robas_ppl.core.kernels import Kernel, profile

# A residual below this is rounding error, and a pivot there would divide by noise.
ROUNDING = 1e-13
# Room for rows is doubled as it runs out, from this many, so that they are seldom copied.
_FIRST_ROOM = 64


class Factor:
    """Features with `K ≈ rows.T @ rows`; the difference is positive semidefinite.

    The features are an orthonormal basis of the RKHS span of the pivots, so `w @ rows` is a
    function of RKHS norm exactly `|w|`, whatever the rank.

    Attributes
    ----------
    rows
        The features of `points`, `(rank, len(points))`.
    residual
        The diagonal of the difference: for each point, the part of `k(z, z) = 1` that is missed.
    pivots
        For each row, the index of the point whose kernel it added to the span.
    """

    def __init__(self, kernel: Kernel, points: Array) -> None:
        self.kernel = kernel
        self.points = points
        self.rows = np.empty((0, len(points)))
        self.residual = np.ones(len(points))
        self.pivots: list[int] = []

    @property
    def rank(self) -> int:
        return len(self.pivots)

    def refine(self, tolerance: float, most: int, priority: Array | float = 1.0) -> bool:
        """Add pivots until no residual exceeds `tolerance`; returns whether any was added.

        The rank stays within `most`. Each pivot has the largest residual times `priority`.
        """
        before, most = self.rank, min(most, len(self.points))
        scaled = np.ascontiguousarray((self.points / self.kernel.lengthscale).T)
        rows, tolerance = self.rows, max(tolerance, ROUNDING)
        for rank in range(before, most):
            scores = np.where(self.residual > tolerance, self.residual * priority, 0.0)
            pivot = int(scores.argmax())
            if scores[pivot] == 0:
                break
            if rank == len(rows):
                room = min(max(rank, _FIRST_ROOM), most - rank)
                rows = np.vstack([rows, np.empty((room, len(self.points)))])
            offset = scaled - scaled[:, pivot, None]
            column = profile(self.kernel.name, np.einsum("dj,dj->j", offset, offset))
            column -= rows[:rank, pivot] @ rows[:rank]
            rows[rank] = column / np.sqrt(self.residual[pivot])
            self.residual = np.maximum(self.residual - rows[rank] ** 2, 0.0)
            self.residual[pivot] = 0.0
            self.pivots.append(pivot)
        self.rows = rows[: self.rank]
        return self.rank > before

    def coarsen(self, tolerance: float, least: int) -> None:
        """Drop the pivots from the first whose residual was under `tolerance`, keeping `least`."""
        residuals_when_added = self.rows[np.arange(self.rank), self.pivots] ** 2
        needless = np.flatnonzero(residuals_when_added <= tolerance)
        rank = max(int(needless[0]), least) if len(needless) else self.rank
        self.residual = self.residual + (self.rows[rank:] ** 2).sum(axis=0)
        self.rows, self.pivots = self.rows[:rank], self.pivots[:rank]

    def project(self, kernel_values: Array) -> Array:
        """Features from kernel values against the pivots, `(rank, k)`."""
        triangle = self.rows[:, self.pivots]
        return solve_triangular(triangle, kernel_values, trans="T", check_finite=False)

    def features(self, points: Array) -> Array:
        """The features of other points, `(rank, len(points))`."""
        return self.project(self.kernel(self.points[self.pivots], points))

    def coefficients(self, w: Array) -> Array:
        """The function `w @ features` as weights on the kernels at the pivots."""
        # The factor may have grown since `w` was found. Its earlier rows have not changed.
        padded = np.pad(w, (0, self.rank - len(w)))
        return solve_triangular(self.rows[:, self.pivots], padded, check_finite=False)

    def extend(self, points: Array) -> None:
        """Append points, keeping the pivots."""
        features = self.features(points)
        self.points = np.vstack([self.points, points])
        self.rows = np.hstack([self.rows, features])
        self.residual = np.r_[self.residual, np.maximum(1 - (features**2).sum(axis=0), 0.0)]
