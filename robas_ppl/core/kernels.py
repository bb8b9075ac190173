"""Bounded kernels, their lengthscales, and products with a Gram matrix that never form it."""

from dataclasses import dataclass
from types import ModuleType
from typing import TypeVar

import jax
import numpy as np
from scipy.spatial.distance import cdist, pdist

from robas_ppl.core import checks
from robas_ppl.core.aliases import PerColumn
from robas_ppl.core.data import Array, Axis, per_column, setting_values, thin
from robas_ppl.core.errors import SettingError

KERNELS = ("gaussian", "laplace", "inverse_multiquadric")
# Half a million pairs settle a median, and their number grows with the square of the rows.
_MEDIAN_ROWS = 1000
# Ties among this share of the rows make a ninth of all pairs, and begin to drag the median to zero.
_ATOM_SHARE = 1 / 3
# Entries of a Gram matrix that are held at once: a megabyte, which stays in the cache.
_BLOCK = 2**17
# Outcomes of each draw that `embedding_variance` compares. Its work grows with their square.
_PAIRED = 16
# The distance from a Gaussian's 10% quantile to its 90% quantile, in standard deviations.
_INTERDECILE_RANGE = 2.56
# The Laplace kernel has a cusp at zero. Below this squared distance its slope is taken as zero.
_CUSP = 1e-10

_Values = TypeVar("_Values", Array, jax.Array)


def profile(name: str, squared: _Values, xp: ModuleType = np) -> _Values:
    """The kernel as a function of the squared scaled distance, in NumPy or JAX."""
    if name == "gaussian":
        return xp.exp(-0.5 * squared)
    if name == "laplace":
        # The floor keeps the gradient finite at distance zero.
        return xp.exp(-xp.sqrt(xp.maximum(squared, 1e-60)))
    return 1 / xp.sqrt(1 + squared)


def decay(name: str, squared: _Values, values: _Values, xp: ModuleType = np) -> _Values:
    """The gradient of `k(a, b)` in `a` is this times `b - a`, on scaled columns.

    With `s = |a - b|²` that factor is `-2 dk/ds`: `k` for the Gaussian, `k / sqrt(s)` for the
    Laplace and `k³` for the inverse multiquadric.
    """
    if name == "laplace":
        return values / xp.sqrt(xp.where(squared > _CUSP, squared, xp.inf))
    return values if name == "gaussian" else values**3


def check_settings(kernel: str, lengthscale: PerColumn | None) -> None:
    """Validate the `kernel` and `lengthscale` arguments of a setting."""
    checks.choice("kernel", kernel, KERNELS)
    if lengthscale is not None and (setting_values("lengthscale", lengthscale) <= 0).any():
        raise SettingError(f"lengthscale must be positive, but it is {lengthscale!r}.")


def spread(points: Array) -> Array:
    """A positive robust spread of each column, also for tied or constant data."""
    centre = np.median(points, axis=0)
    deviations = np.abs(points - centre)
    result = np.median(deviations, axis=0)
    for column in np.flatnonzero(result == 0):
        moved = deviations[deviations[:, column] > 0, column]
        if len(moved):
            result[column] = np.median(moved)
        else:
            result[column] = abs(centre[column]) or 1.0
    return result


def row_scales(samples: Array) -> tuple[Array, Array]:
    """The centre and a positive spread of each row's simulations, `(rows, m, D)`."""
    low, centres, high = np.quantile(samples, [0.1, 0.5, 0.9], axis=1)
    spreads = np.where(high > low, (high - low) / _INTERDECILE_RANGE, samples.std(axis=1))
    typical = np.array([np.median(s[s > 0]) if s.any() else 1.0 for s in spreads.T])
    return centres, np.where(spreads > 0, spreads, typical)


def median_heuristic(points: Array) -> Array:
    """Per-column lengthscales, from `l² = median(|a - b|²) / 2` on robustly scaled columns.

    The median is over all n² pairs, diagonal included. Without the diagonal the lengthscale of
    two equal clusters spans both, and the posterior stops being bimodal.
    """
    points = thin(points, _MEDIAN_ROWS)
    n, scale = len(points), spread(points)
    if n == 1:
        return scale
    squared = pdist(points / scale, "sqeuclidean")
    # Each distinct pair stands twice among the n² values, after the diagonal's n zeros.
    low, high = ((np.array([(n * n - 1) // 2, n * n // 2]) - n) // 2).tolist()
    squared.partition(high)
    below = squared[high] if low == high else squared[:high].max(initial=0.0)
    median = (below + squared[high]) / 2
    if median == 0:
        median = np.median(squared[squared > 0]) if squared.any() else 2.0
    return scale * np.sqrt(median / 2)


def without_atom(points: Array) -> Array:
    """The rows, with just one of a value that many of them share, such as a censoring limit."""
    distinct, counts = np.unique(points, axis=0, return_counts=True)
    atom = distinct[counts.argmax()]
    if counts.max() <= max(1, _ATOM_SHARE * len(points)) or len(distinct) == 1:
        return points
    return np.vstack([points[(points != atom).any(axis=1)], atom])


@dataclass(frozen=True)
class Kernel:
    """A kernel with one lengthscale per column."""

    name: str
    lengthscale: Array

    @classmethod
    def fitted(
        cls, name: str, lengthscale: PerColumn | None, points: Array, columns: Axis
    ) -> "Kernel":
        """Use `lengthscale`, or the median heuristic on `points` if it is None."""
        if lengthscale is None:
            return cls(name, median_heuristic(points))
        return cls(name, per_column("lengthscale", lengthscale, columns))

    def _squared(self, a: Array, b: Array) -> Array:
        return cdist(a / self.lengthscale, b / self.lengthscale, "sqeuclidean")

    def __call__(self, a: Array, b: Array) -> Array:
        return profile(self.name, self._squared(a, b))

    def apply(self, a: Array, b: Array, weights: Array) -> Array:
        """`K(a, b) @ weights`, a block of rows at a time."""
        step = max(1, _BLOCK // len(b))
        return np.concatenate([self(a[i : i + step], b) @ weights for i in range(0, len(a), step)])

    def density(self, a: Array, b: Array) -> Array:
        """The mean kernel from each row of `a` to the rows of `b`."""
        return self.apply(a, b, np.full(len(b), 1 / len(b)))

    def norm(self, points: Array, weights: Array) -> float:
        """The RKHS norm of a signed measure: the MMD, if `weights` is a difference."""
        return float(np.sqrt(max(float(weights @ self.apply(points, points, weights)), 0.0)))

    def distance(self, rows: Array, points: Array, weights: Array) -> float:
        """The MMD from data rows, thinned if there are many, to a weighted sample."""
        rows = thin(rows, 2 * _MEDIAN_ROWS)
        signed = np.r_[np.full(len(rows), -1 / len(rows)), weights]
        distinct, place = np.unique(np.vstack([rows, points]), axis=0, return_inverse=True)
        return self.norm(distinct, np.bincount(place, signed))

    def embedding_variance(self, draws: Array) -> float:
        """`v` of equation 42, from outcomes `(draws, m, D)` that share their noise.

        It is half the mean MMD² between two draws. Pairs of one noise value are left out, which
        makes that unbiased.
        """
        count, m, _ = draws.shape
        rows = (_PAIRED * np.arange(count)[:, None] + np.arange(_PAIRED)) % m
        first = np.take_along_axis(draws, rows[..., None], 1) / self.lengthscale
        second = (
            np.take_along_axis(np.roll(draws, count // 2, 0), rows[..., None], 1) / self.lengthscale
        )

        def mean(a: Array, b: Array) -> float:
            values = profile(self.name, ((a[:, :, None] - b[:, None]) ** 2).sum(axis=-1))
            return float(values[:, ~np.eye(_PAIRED, dtype=bool)].mean())

        return max((mean(first, first) + mean(second, second)) / 2 - mean(first, second), 0.0)

    def expansion(self, a: Array, b: Array, weights: Array) -> tuple[Array, Array]:
        """`K(a, b) @ weights` and its gradient in each row of `a`."""
        squared = self._squared(a, b)
        values = profile(self.name, squared)
        rate = decay(self.name, squared, values)
        gradient = rate @ (weights[:, None] * b) - (rate @ weights)[:, None] * a
        return values @ weights, gradient / self.lengthscale**2
