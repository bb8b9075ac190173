"""A weighted sample of the outcome: all that the decision layer knows of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.core.kernels import Kernel

_MOST_POINTS, _MOST_VALUES = 200_000, 20_000_000


class Needs(Flag):
    """What a set or a radius rule wants the scenarios to carry, besides points and weights."""

    NOTHING = 0
    # These two cannot be had without a posterior.
    DRAW_GROUPS = auto()
    LOG_RATIO = auto()
    # These are supplied where there is a model to supply them.
    LIMITS = auto()
    BY_DRAW = auto()
    COVER = auto()


@dataclass(frozen=True)
class Source:
    """What is known of the scenarios before any fitting, so that bad pairings fail early."""

    name: str
    has_draws: bool = False
    can_refit: bool = True
    kernel: str | None = None
    covariates: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scenarios:
    """A weighted sample of the outcome. Each optional field answers the need of the same name.

    Attributes
    ----------
    points, weights
        Shapes `(N, D)` and `(N,)`; the weights sum to one.
    discrete
        Whether the outcome takes whole numbers only.
    kernel
        The kernel that the posterior was fitted with, if any.
    draw_groups
        The posterior draw behind each point; equal, consecutive groups.
    log_ratio
        `E log p - log E p` over the posterior, at each point.
    limits
        `(2, D)`: the lower and upper limits of the outcome's own support.
    by_draw
        Outcomes `(draws, m, D)` simulated with common noise, so that only the draws differ.
    cover
        Further rows that a default support must contain.
    pool
        The larger sample that the points were chosen from, with each draw's outcomes together.
    merged_from
        The effective size before equal points were merged.
    """

    points: Array
    weights: Array
    columns: Axis
    discrete: bool = False
    kernel: Kernel | None = None
    draw_groups: Array | None = None
    log_ratio: Array | None = None
    limits: Array | None = None
    by_draw: Array | None = None
    cover: Array | None = None
    pool: Array | None = None
    merged_from: float | None = None

    @property
    def effective_size(self) -> float:
        """The number of equally weighted points that these are worth."""
        return self.merged_from or float(1 / (self.weights @ self.weights))

    @property
    def simulated(self) -> bool:
        """Whether a fitted model made the points, and the user did not give them."""
        return self.pool is not None or self.draw_groups is not None

    def merged(self) -> "Scenarios":
        """The same distribution on sorted, distinct points of positive weight."""
        points, weights = merge(self.points, self.weights)
        return replace(
            self,
            points=points,
            weights=weights,
            draw_groups=None,
            log_ratio=None,
            merged_from=self.effective_size,
        )

    def span(self) -> tuple[Array, Array]:
        """The range of the points and of `cover`, column by column."""
        rows = self.points if self.cover is None else np.vstack([self.points, self.cover])
        return rows.min(axis=0), rows.max(axis=0)

    def outcome_limits(self) -> tuple[Array, Array]:
        """The outcome's whole space."""
        if self.limits is None:
            return np.full(self.columns.size, -np.inf), np.full(self.columns.size, np.inf)
        low, high = self.span()
        return np.minimum(self.limits[0], low), np.maximum(self.limits[1], high)


@dataclass(frozen=True)
class ScenarioArrays:
    """The equally weighted scenarios of all the cases. Each array begins with the case's axis.

    `shared` has what the cases share, and the first one's points. See `Scenarios` for the rest.
    """

    shared: Scenarios
    points: Array
    log_ratio: Array | None = None
    by_draw: Array | None = None
    pool: Array | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, case: int) -> Scenarios:
        def own(values: Array | None) -> Array | None:
            return None if values is None else values[case]

        return replace(
            self.shared,
            points=self.points[case],
            log_ratio=own(self.log_ratio),
            by_draw=own(self.by_draw),
            pool=own(self.pool),
        )


@dataclass(frozen=True)
class Figures:
    """What a set reports in a result's `diagnostics`, by name."""

    scalars: Mapping[str, float] = field(default_factory=dict)
    per_column: Mapping[str, Array] = field(default_factory=dict)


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
