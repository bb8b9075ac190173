"""Quadrature rules for a scalar outcome, placed by the data.

Each is the midpoint rule in a smooth change of variable, which converges faster than any power of
the step for a smooth density. A limit of the outcome is first sent to infinity by a logarithm, so
that a jump or a pole there, as an exponential or a gamma density has, costs no accuracy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from robas_ppl.core import kernels
from robas_ppl.core.data import Array, thin

# The stretched rule is evenly spaced within this many median deviations of the median.
_CORE = 2.0
# It reaches this many cores out for each node. With 64 nodes, Student's t on two degrees of freedom
# then loses a thousandth of its mass.
_REACH_PER_NODE = 0.4
# The median deviation of skewed rows says little of their tail. This quantile says more.
_SHOULDER = 0.85
# Steps for each node that counts may have, most first. The last leaves room for the limits' nodes.
_COUNT_FACTORS = (4, 2.5, 1.7, 1.3, 0.9)
# Eight nodes for each row that places them resolve a cluster of two or three such rows.
_ANCHORS = 64
# Nodes crowd around an anchor as closely as its second and its eighth neighbours do.
_NEIGHBOURS = (2, 8)
# Halvings that narrow any bracket to the precision of a float.
_BISECTIONS = 60
# No node is further from a limit than `exp` of this, whose square is still a float.
_FURTHEST = 300.0


class Grid(NamedTuple):
    """`Σ widths f(nodes)` is the integral of `f`, or for counts its sum."""

    nodes: Array
    widths: Array


@dataclass(frozen=True)
class Line:
    """The outcome's range, mapped to the whole line. A count stands for the unit around it."""

    low: float
    high: float
    discrete: bool

    @property
    def _ends(self) -> tuple[float, float]:
        return self.low - self.discrete / 2, self.high + self.discrete / 2

    def forward(self, y: Array) -> Array:
        """Not finite at or beyond a limit."""
        low, high = self._ends
        if np.isinf([low, high]).all():
            return y
        with np.errstate(all="ignore"):
            above = np.log(y - low) if np.isfinite(low) else 0.0
            return np.asarray(above - (np.log(high - y) if np.isfinite(high) else 0.0))

    def grid(self, nodes: Array, widths: Array) -> Grid:
        """The rule for the outcome, from one on the line."""
        low, high = self._ends
        if np.isfinite([low, high]).all():
            widths = widths * (high - low) * expit(nodes) * expit(-nodes)
            nodes = low + (high - low) * expit(nodes)
        elif np.isfinite([low, high]).any():
            sign, end = (1, low) if np.isfinite(low) else (-1, high)
            distances = np.exp(np.minimum(sign * nodes, _FURTHEST))
            nodes, widths = end + sign * distances, widths * distances
        if self.discrete:
            return self._on_counts(nodes)
        inside = (nodes > low) & (nodes < high)
        return Grid(nodes[inside], widths[inside])

    def _on_counts(self, nodes: Array) -> Grid:
        """The sum itself where no count is skipped, and elsewhere the trapezoid rule on the line.

        The two counts at a limit are always nodes, for the sake of an inflated zero.
        """
        ends = np.array([self.low, self.low + 1, self.high - 1, self.high])
        counts = np.r_[np.round(nodes), ends[np.isfinite(ends)]]
        counts = np.unique(np.clip(counts, self.low, self.high))
        low, high = self._ends
        slopes = np.ones_like(counts)
        if np.isfinite([low, high]).any():
            slopes = 1 / (1 / (counts - low) + 1 / (high - counts))
        steps, adjacent = np.diff(self.forward(counts)), np.diff(counts) == 1
        below = np.r_[1.0, np.where(adjacent, 1.0, slopes[1:] * steps)]
        above = np.r_[np.where(adjacent, 1.0, slopes[:-1] * steps), 1.0]
        return Grid(counts, (below + above) / 2)

    def placed(self, rows: Array) -> Array:
        """The rows on the line, without any that are at a limit."""
        points = self.forward(rows)
        return points[np.isfinite(points)]


def stretched(rows: Array, line: Line, size: int) -> Grid:
    """At most `size` nodes, for one cluster: `centre + core * sinh(u)`, with `u` evenly spaced."""
    points, reach = line.placed(rows), _REACH_PER_NODE * size
    centre, core = np.median(points), _CORE * kernels.spread(points[:, None])[0]
    # Under a logarithm, that many cores would be far beyond anything that the kernel can see.
    low, high = np.quantile(rows, [1 - _SHOULDER, _SHOULDER])
    span = reach * max(_CORE * kernels.spread(rows[:, None])[0], (high - low) / 2)
    ends = (line.forward(np.median(rows) + np.array([-span, span])) - centre) / core
    first, last = np.arcsinh(np.where(np.isfinite(ends), ends, [-reach, reach]))

    def with_steps(count: int) -> Grid:
        step = (last - first) / count
        u = first + step * (np.arange(count) + 0.5)
        return line.grid(centre + core * np.sinh(u), core * np.cosh(u) * step)

    if not line.discrete:
        return with_steps(size)
    # Small counts share their nodes, which leaves room for shorter steps.
    grids = (with_steps(int(size * factor)) for factor in _COUNT_FACTORS)
    return next(grid for grid in grids if len(grid.nodes) <= size)


def anchored(rows: Array, line: Line, size: int) -> Grid:
    """About `size` nodes, for any clusters: the quantiles of a mixture of Cauchy laws.

    That mixture is dense where the rows are, however far apart their clusters lie, and its tails
    reach beyond any model's.
    """
    points = line.placed(rows)[:, None]
    anchors, broad = np.sort(thin(points, _ANCHORS)[:, 0]), kernels.median_heuristic(points)[0]
    gaps = np.sort(np.abs(anchors[:, None] - anchors), axis=1)
    local = [gaps[:, min(k, len(anchors) - 1)] for k in _NEIGHBOURS]
    scales = np.concatenate([*local, np.full(len(anchors), broad)])
    scales = np.where(scales > 0, scales, broad)
    centres = np.resize(anchors, len(scales))
    angles = np.pi * ((np.arange(size) + 0.5) / size - 0.5)
    # The mixture's quantile lies between the least and the greatest of its members'.
    members = centres + scales * np.tan(angles)[:, None]
    low, high = members.min(axis=1), members.max(axis=1)
    for _ in range(_BISECTIONS):
        nodes = (low + high) / 2
        below = np.arctan((nodes[:, None] - centres) / scales).mean(axis=1) < angles
        low, high = np.where(below, nodes, low), np.where(below, high, nodes)
    density = (scales / (scales**2 + (nodes[:, None] - centres) ** 2)).mean(axis=1) / np.pi
    return line.grid(nodes, 1 / (size * density))
