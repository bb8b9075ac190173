"""The hand-off from a posterior to the decision layer. Nothing after it knows about a PPL."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import Kernel

_MOST_POINTS, _MOST_VALUES = 200_000, 20_000_000


@dataclass(frozen=True)
class Source:
    """What is known of the scenarios before any fitting, so that bad pairings fail early."""

    name: str
    has_draws: bool = False
    can_refit: bool = True
    kernel: str | None = None
    conditional: bool = False


@dataclass(frozen=True)
class Scenarios:
    """A weighted sample of the outcome.

    Attributes
    ----------
    points, weights
        Shapes `(N, D)` and `(N,)`; the weights sum to one.
    draw
        The posterior draw behind each point, where that is kept.
    log_ratio
        `E log p - log E p` over the posterior at each point, where that was asked for.
    whole
        Whether the outcome takes whole numbers only.
    space
        Returns the limits of the outcome's own support; None if they are not known.
    cover
        Further rows that a default support must contain.
    kernel
        The kernel that the posterior was fitted with, if any.
    by_draw
        Returns outcomes `(draws, m, D)` simulated with common noise; None with no posterior.
    """

    points: Array
    weights: Array
    columns: Axis
    draw: Array | None = None
    log_ratio: Array | None = None
    whole: bool = False
    space: Callable[[], tuple[Array, Array]] | None = None
    cover: Array | None = None
    kernel: Kernel | None = None
    by_draw: Callable[[], Array] | None = None

    def merged(self) -> "Scenarios":
        """The same distribution on sorted, distinct points of positive weight."""
        points, weights = merge(self.points, self.weights)
        return replace(self, points=points, weights=weights, draw=None, log_ratio=None)

    def span(self) -> tuple[Array, Array]:
        """The range of the points and of `cover`, column by column."""
        rows = self.points if self.cover is None else np.vstack([self.points, self.cover])
        return rows.min(axis=0), rows.max(axis=0)

    def outcome_limits(self) -> tuple[Array, Array]:
        """The outcome's whole space."""
        if self.space is None:
            return np.full(self.columns.size, -np.inf), np.full(self.columns.size, np.inf)
        (lower, upper), (low, high) = self.space(), self.span()
        return np.minimum(lower, low), np.maximum(upper, high)


def merge(points: Array, weights: Array) -> tuple[Array, Array]:
    """Sort the points, add up the weights of equal ones, and drop those of no weight."""
    order = np.lexsort(points.T[::-1])
    order = order[weights[order] > 0]
    points = points[order]
    first = np.flatnonzero(np.r_[True, (points[1:] != points[:-1]).any(axis=1)])
    return points[first], np.add.reduceat(weights[order], first)


def require_size(name: str, count: int, width: int) -> None:
    """Refuse more scenarios than the solvers can hold."""
    if count > _MOST_POINTS or count * width > _MOST_VALUES:
        raise SettingError(
            f"{name}: {count:,} points of {width:,} values (columns times cases) is beyond the "
            f"limits of {_MOST_POINTS:,} points and {_MOST_VALUES:,} values. Lower {name.lower()}, "
            "or decide fewer cases at a time."
        )


def uniform(count: int) -> Array:
    """Equal weights."""
    return np.full(count, 1 / count)
