"""An intervention's inputs as one flat vector, and the region that its constraints allow."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core import quiet
from robas_ppl.core.data import Array, Axis, flattened
from robas_ppl.core.errors import InfeasibleError, SettingError, SolverError
from robas_ppl.core.support import Box, limits
from robas_ppl.costs.feasible import listed_constraints
from robas_ppl.costs.intervention import InputValues, Intervention, Option

if TYPE_CHECKING:
    import cvxpy as cp
    import jax

# Each combination of options is simulated, and has a search of its own.
_MOST_COMBINATIONS = 1000
# A conic solver's error, as a share of the range of an entry or of a constraint.
_ROUNDING = 1e-7
# A range loses two digits in units that are wrong by this factor. It is then widened by this share
# of those units, which is more than its error, and found again. Each round gains four digits.
_FAR, _MARGIN, _MOST_RESCALINGS = 100.0, 1e-4, 4

_NO_ROOM = (
    "The solver failed on the constraints of the inputs, which may leave next to no room. Loosen "
    "them a little, or narrow each Box to about the range that they allow."
)


@dataclass(frozen=True)
class Entry:
    """One number of the flat vector. For a listed input it is a position in `options`."""

    name: str
    label: str
    options: tuple[Option, ...] = ()

    @property
    def is_text(self) -> bool:
        return any(isinstance(option, str) for option in self.options)


class InputSpace:
    """`columns` has the columns of each input that is a vector, and None for a number.

    With `rows`, which are then decided together, a continuous input has a value for each of them,
    unless it is held.
    """

    def __init__(
        self, cost: Intervention, columns: Mapping[str, Axis | None], rows: Axis | None
    ) -> None:
        self.cost, self.entries = cost, list[Entry]()
        self.axes: dict[str, tuple[Axis, ...]] = {}
        ends = [self._add(name, columns[name], rows) for name in cost.inputs]
        self.lower, self.upper = np.hstack(ends)
        self.listed = np.array([bool(entry.options) for entry in self.entries])

    def _add(self, name: str, columns: Axis | None, rows: Axis | None) -> Array:
        """Append an input's entries, and return their limits, `(2, entry)`."""
        allowed = self.cost.inputs[name]
        if not isinstance(allowed, Box):
            if columns is not None:
                raise SettingError(
                    f"{name!r} has {columns.size} columns, so inputs[{name!r}] must be a Box. To "
                    "list the options of one column, name that column."
                )
            self.axes[name] = ()
            self.entries.append(Entry(name, name, tuple(allowed)))
            return np.array([[0.0], [len(allowed) - 1]])
        rows = None if name in self.cost.hold else rows
        axes = self.axes[name] = tuple(axis for axis in (rows, columns) if axis is not None)
        labels = [f"{name}[{at}]" for at in flattened(name, axes).index.astype(str)]
        self.entries += [Entry(name, label if axes else name) for label in labels]
        last = axes[-1] if axes else Axis(name, 1)
        return np.tile(limits(f"inputs[{name!r}]", allowed, last), len(labels) // last.size)

    def positions(self, name: str) -> Array:
        return np.flatnonzero([entry.name == name for entry in self.entries])

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes[name])

    def values(self, x: Array, traced: jax.Array | None = None) -> InputValues:
        """The dict that the user's functions see, with the continuous inputs from any `traced`."""
        values: InputValues = {}
        for name in self.axes:
            at = self.positions(name)
            if options := self.entries[at[0]].options:
                values[name] = options[int(x[at[0]])]
            else:
                values[name] = (x if traced is None else traced)[at].reshape(self.shape(name))[()]
        return values

    def label(self, x: Array) -> str:
        """Of its options, such as `arm=B, staff=5`."""
        pairs = zip(self.entries, x, strict=True)
        return ", ".join(f"{e.name}={e.options[int(at)]}" for e, at in pairs if e.options)

    def region_of(self, x: Array) -> Region | None:
        """None if the constraints rule out its options."""
        return self._by_options.get(tuple(x[self.listed]))

    @cached_property
    def _by_options(self) -> dict[tuple[float, ...], Region]:
        return {tuple(region.lower[self.listed]): region for region in self.regions}

    @cached_property
    def regions(self) -> list[Region]:
        """One for each combination of options that the constraints allow."""
        counts = [len(entry.options) for entry in self.entries if entry.options]
        if math.prod(counts) > _MOST_COMBINATIONS:
            raise SettingError(
                f"inputs has {math.prod(counts):,} combinations of options, beyond the limit of "
                f"{_MOST_COMBINATIONS:,}. List fewer, or give a Box."
            )
        regions = [Region(self, chosen) for chosen in itertools.product(*map(range, counts))]
        if allowed := [region for region in regions if not region.is_empty]:
            return allowed
        raise InfeasibleError("No value of the inputs meets the constraints. Loosen one of them.")


class Region:
    """The values that are allowed with one combination of options.

    `lower` and `upper` are as tight as the constraints make them, so that a search has the right
    scale when a budget is far below the `Box`. *Unit* coordinates run from 0 to 1 between the two,
    and leave out the entries that are not `free`.
    """

    def __init__(self, space: InputSpace, chosen: tuple[int, ...]) -> None:
        self.space, self.lower, self.upper = space, space.lower.copy(), space.upper.copy()
        self.lower[space.listed] = self.upper[space.listed] = chosen
        self.is_empty = False
        self.constraints: list[cp.Constraint] = []
        if space.cost.constraints is not None:
            self._tighten()
        width = self.upper - self.lower
        if not self.is_empty and not np.isfinite(width).all():
            label = space.entries[int(np.argmin(np.isfinite(width)))].label
            raise SettingError(f"{label} has no limit on one side. Give its Box both limits.")
        self.free = width > _ROUNDING * np.maximum(np.abs(self.lower), np.abs(self.upper))

    def _read_constraints(self, scale: Array) -> None:
        """State them in a variable `_v`, which is `x / scale`."""
        import cvxpy as cp

        space, self._scale, self._v = self.space, scale, cp.Variable(len(scale))
        x, values = cp.multiply(scale, self._v), space.values(self.lower)
        for name in values:
            at = space.positions(name)
            if not space.listed[at[0]]:
                values[name] = cp.reshape(x[at], space.shape(name), order="C")
        assert space.cost.constraints is not None
        self.constraints = []
        for item in listed_constraints(space.cost.constraints, values):
            if isinstance(item, bool | np.bool_):  # a comparison of options alone
                self.is_empty |= not item
            elif (
                isinstance(item, cp.constraints.Equality | cp.constraints.Inequality)
                and item.is_dcp()
                and all(variable is self._v for variable in item.variables())
            ):
                self.constraints.append(item)
            else:
                raise SettingError(
                    "constraints must return convex comparisons of the inputs, with no variables "
                    'of their own, such as [x["spend"].sum() <= 100], but it returned '
                    f"{item}. For whole numbers, give that input a list of options."
                )

    def _tighten(self) -> None:
        """Find the range of each entry, in units of its own size.

        The Box gives the first guess at that size, or else the constraints' constants do. A range
        that turns out to be of another size is found again, since it has lost digits.
        """
        own = np.array([self.lower, self.upper])
        size = np.abs(own).max(axis=0)
        self._read_constraints(np.ones(len(size)))
        if self.is_empty or not self.constraints:
            return
        if np.isinf(size).any():
            known = np.abs(np.r_[own.ravel(), self._sides(np.clip(0, *own))])
            size[np.isinf(size)] = known[np.isfinite(known)].max(initial=0.0)
        for _ in range(_MOST_RESCALINGS):
            self._read_constraints(np.where(size > 0, size, 1.0))
            if (found := self._ranges()) is None:
                self.is_empty = True
                return
            ends = found
            size = np.abs(ends).max(axis=0)
            ratio = size / self._scale
            settled = ((ratio > 1 / _FAR) & (ratio < _FAR)) | (own[0] == own[1])
            if settled.all() or np.isinf(size).any():
                break
            margin = _MARGIN * np.maximum(size, self._scale)
            self.lower, self.upper = np.clip([ends[0] - margin, ends[1] + margin], *own)
            size = np.maximum(np.abs(self.lower), np.abs(self.upper))
        ends[np.abs(ends) < _ROUNDING * self._scale] = 0.0
        self.lower, self.upper = np.clip(ends, *own)

    def _ranges(self) -> Array | None:
        """The least and the greatest value of each entry, `(2, entry)`. None if there are none."""
        import cvxpy as cp

        ends, v = np.array([self.lower, self.upper]), self._v
        box = ends / self._scale
        low, high = np.isfinite(box)
        inside = [v[low] >= box[0, low]] if low.any() else []
        inside += [v[high] <= box[1, high]] if high.any() else []
        direction = cp.Parameter(v.size, value=np.zeros(v.size))
        problem = cp.Problem(cp.Minimize(direction @ v), inside + self._normalised())
        if _least(problem) == np.inf:
            return None
        for entry in np.flatnonzero(self.lower < self.upper):
            least = []
            for sign in (1, -1):
                direction.value = sign * np.eye(v.size)[entry]
                least.append(sign * _least(problem))
            reached = np.sort(np.clip(least, *box[:, entry]))
            moved = ~np.isclose(reached, box[:, entry], rtol=0, atol=_ROUNDING)
            ends[moved, entry] = reached[moved] * self._scale[entry]
        return ends

    def _normalised(self) -> list[cp.Constraint]:
        """The constraints, each divided by how much it changes with a step of `_scale`."""
        import cvxpy as cp

        from robas_ppl.costs.rescale import divided

        start = np.clip(self._scale / 2, self.lower, self.upper)
        units = self._spans(start, np.diag(self._scale))
        parts = np.split(units, np.cumsum([item.expr.size for item in self.constraints])[:-1])
        made = []
        for item, unit in zip(self.constraints, parts, strict=True):
            if item.expr.is_affine():
                side = cp.vec(item.expr, order="C") / unit
            else:
                side = divided(item.expr, unit.max())
            made.append(side == 0 if isinstance(item, cp.constraints.Equality) else side <= 0)
        return made

    def point(self, unit: Array) -> Array:
        x = self.lower.copy()
        x[self.free] = (1 - unit) * self.lower[self.free] + unit * self.upper[self.free]
        return x

    def unit(self, x: Array) -> Array:
        return (x - self.lower)[self.free] / (self.upper - self.lower)[self.free]

    def _sides(self, x: Array) -> Array:
        """Each constraint as `side <= 0` or `side == 0`."""
        self._v.value = x / self._scale
        with np.errstate(all="ignore"):
            return np.concatenate([np.ravel(item.expr.value) for item in self.constraints])

    def _spans(self, x: Array, steps: Array) -> Array:
        """How much each constraint changes over these steps from `x`; its size if it does not."""
        sides = np.array([self._sides(point) for point in (x, *(x + steps))])
        sides = np.ma.masked_invalid(sides)
        spans, size = np.ma.filled(sides.ptp(axis=0), 0.0), np.ma.filled(abs(sides[0]), 0.0)
        return np.where(spans > 0, spans, np.where(size > 0, size, 1.0))

    @cached_property
    def equal(self) -> Array:
        """Which entries of `excess` must be zero, and not merely at most that."""
        import cvxpy as cp

        kinds = [isinstance(item, cp.constraints.Equality) for item in self.constraints]
        return np.repeat(kinds, [item.expr.size for item in self.constraints])

    @cached_property
    def _scales(self) -> Array:
        """How much each constraint changes across the region."""
        steps = np.diag(self.upper - self.lower)[self.free] / 4
        return 4 * self._spans((self.lower + self.upper) / 2, steps)

    def excess(self, x: Array) -> Array:
        """By how much `x` misses each constraint, in units of order one."""
        return self._sides(x) / self._scales

    def contains(self, x: Array, slack: float = _ROUNDING) -> bool:
        margin = slack * np.maximum(np.abs(self.lower), np.abs(self.upper))
        if (x < self.lower - margin).any() or (x > self.upper + margin).any():
            return False
        if not self.constraints or not self.free.any():
            return True
        excess = self.excess(x)
        return bool((np.where(self.equal, np.abs(excess), excess) <= slack).all())

    def nearest(self, unit: Array, held: int | None = None) -> Array:
        """The allowed point nearest to `unit`, that keeps its entry `held`."""
        unit = np.clip(unit, 0, 1)
        if self.contains(self.point(unit)):
            return self.point(unit)
        import cvxpy as cp

        moved, width = cp.Variable(len(unit)), np.diag(self.upper - self.lower)[:, self.free]
        inside = [moved >= 0, moved <= 1, self._v == (self.lower + width @ moved) / self._scale]
        distance = cp.norm(moved - unit)
        if held is not None:
            # A penalty, since at the end of its range an equality may fail by rounding alone.
            distance += cp.abs(moved[held] - unit[held]) / _ROUNDING**0.5
        if _least(cp.Problem(cp.Minimize(distance), inside + self._normalised())) == np.inf:
            raise SolverError(_NO_ROOM)
        ends = np.round(moved.value)
        return self.point(np.where(np.abs(moved.value - ends) < _ROUNDING, ends, moved.value))


def _least(problem: cp.Problem) -> float:
    """The optimal value, which is infinite if the problem is infeasible or unbounded."""
    import cvxpy as cp

    try:
        with quiet.ignoring():
            return float(problem.solve(cp.CLARABEL))
    except cp.SolverError as error:
        raise SolverError(_NO_ROOM) from error
