"""An intervention's inputs as one flat vector, and the region that its constraints allow."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from robas_ppl.core.data import Array, Axis, flattened
from robas_ppl.core.errors import InfeasibleError, SettingError, SolverError
from robas_ppl.core.support import Box, limits
from robas_ppl.costs.intervention import InputValues, Intervention, Option

if TYPE_CHECKING:
    import cvxpy as cp

# Each combination of options is simulated, and has a search of its own.
_MOST_COMBINATIONS = 1000
# A conic solver's error, as a share of the range of an entry or of a constraint.
_ROUNDING = 1e-7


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

    With `rows`, which are then decided together, a continuous input has a value for each of them.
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
        axes = self.axes[name] = tuple(axis for axis in (rows, columns) if axis is not None)
        labels = [f"{name}[{at}]" for at in flattened(name, axes).index.astype(str)]
        self.entries += [Entry(name, label if axes else name) for label in labels]
        last = axes[-1] if axes else Axis(name, 1)
        return np.tile(limits(f"inputs[{name!r}]", allowed, last), len(labels) // last.size)

    def positions(self, name: str) -> Array:
        return np.flatnonzero([entry.name == name for entry in self.entries])

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes[name])

    def values(self, x: Array) -> InputValues:
        """The dict that the user's functions see."""
        values: InputValues = {}
        for name in self.axes:
            at = self.positions(name)
            if options := self.entries[at[0]].options:
                values[name] = options[int(x[at[0]])]
            else:
                values[name] = x[at].reshape(self.shape(name))[()]
        return values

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
        self._read_constraints()
        if self.constraints and not self.is_empty:
            self._tighten()
        width = self.upper - self.lower
        if not self.is_empty and not np.isfinite(width).all():
            label = space.entries[int(np.argmin(np.isfinite(width)))].label
            raise SettingError(f"{label} has no limit on one side. Give its Box both limits.")
        self.free = width > _ROUNDING * np.maximum(np.abs(self.lower), np.abs(self.upper))

    def _read_constraints(self) -> None:
        space = self.space
        if space.cost.constraints is None:
            return
        import cvxpy as cp

        self._x, values = cp.Variable(len(self.lower)), space.values(self.lower)
        for name in values:
            at = space.positions(name)
            if not space.listed[at[0]]:
                values[name] = cp.reshape(self._x[at], space.shape(name), order="C")
        made = space.cost.constraints(values)
        for item in made if isinstance(made, list | tuple) else [made]:
            if isinstance(item, bool | np.bool_):  # a comparison of options alone
                self.is_empty |= not item
            elif (
                isinstance(item, cp.constraints.Equality | cp.constraints.Inequality)
                and item.is_dcp()
                and all(variable is self._x for variable in item.variables())
            ):
                self.constraints.append(item)
            else:
                raise SettingError(
                    "constraints must return convex comparisons of the inputs, with no variables "
                    f'of their own, such as [x["spend"].sum() <= 100], but it returned {item}.'
                )

    def _tighten(self) -> None:
        import cvxpy as cp

        low, high, x = np.isfinite(self.lower), np.isfinite(self.upper), self._x
        inside = [x[low] >= self.lower[low]] if low.any() else []
        inside += [x[high] <= self.upper[high]] if high.any() else []
        direction = cp.Parameter(x.size, value=np.zeros(x.size))
        problem = cp.Problem(cp.Minimize(direction @ x), inside + self.constraints)
        if problem.solve(cp.CLARABEL) == np.inf:
            self.is_empty = True
            return
        for entry in np.flatnonzero(self.lower < self.upper):
            reached = []
            for sign in (1, -1):
                direction.value = sign * np.eye(x.size)[entry]
                reached.append(sign * problem.solve(cp.CLARABEL))
            own = np.array([self.lower[entry], self.upper[entry]])
            ends = np.sort(np.clip(reached, *own))
            if np.isfinite(ends).all():
                ends = np.where(np.abs(ends - own) <= _ROUNDING * np.abs(ends).max(), own, ends)
            self.lower[entry], self.upper[entry] = ends

    def point(self, unit: Array) -> Array:
        x = self.lower.copy()
        x[self.free] = (1 - unit) * self.lower[self.free] + unit * self.upper[self.free]
        return x

    def unit(self, x: Array) -> Array:
        return (x - self.lower)[self.free] / (self.upper - self.lower)[self.free]

    def _sides(self, x: Array) -> Array:
        """Each constraint as `side <= 0` or `side == 0`."""
        self._x.value = x
        return np.concatenate([np.ravel(item.expr.value) for item in self.constraints])

    @cached_property
    def equal(self) -> Array:
        """Which entries of `excess` must be zero, and not merely at most that."""
        import cvxpy as cp

        kinds = [isinstance(item, cp.constraints.Equality) for item in self.constraints]
        return np.repeat(kinds, [item.expr.size for item in self.constraints])

    @cached_property
    def _scales(self) -> Array:
        """How much each constraint changes across the region."""
        middle = np.full(self.free.sum(), 0.5)
        probes = [middle, *(middle + np.eye(len(middle)) / 4)]
        sides = np.array([self._sides(self.point(unit)) for unit in probes])
        spans = 4 * np.ptp(sides, axis=0)
        return np.where(spans > 0, spans, np.maximum(np.abs(sides[0]), 1.0))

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
        inside = [moved >= 0, moved <= 1, self._x == self.lower + width @ moved]
        distance = cp.norm(moved - unit)
        if held is not None:
            # A penalty, since at the end of its range an equality may fail by rounding alone.
            distance += cp.abs(moved[held] - unit[held]) / _ROUNDING**0.5
        cp.Problem(cp.Minimize(distance), inside + self.constraints).solve(cp.CLARABEL)
        if moved.value is None:
            raise SolverError("The constraints on the inputs are badly scaled. Use smaller units.")
        ends = np.round(moved.value)
        return self.point(np.where(np.abs(moved.value - ends) < _ROUNDING, ends, moved.value))
