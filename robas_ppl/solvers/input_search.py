"""The search over an intervention's inputs, where each value tried costs a simulation.

All candidates share their noise, so the cost is a fixed function of the inputs. A scan of the
region picks a start. From there SLSQP follows the gradient, if there is one and differences bear it
out. But counts and chances move in steps, too small to matter and with no gradient to follow. Then
COBYQA goes on: it fits quadratics to values that are first far apart, and then ever nearer
(Ragonneau, 2022, "Model-based derivative-free optimization methods and software").
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.costs.input_space import InputSpace, Region

# Values along an entry, if it is the only one, and if there are several. With these counts the
# values are multiples of a power of two, so a scan and a later profile meet exactly.
_STEPS_ALONE, _STEPS_OF_SEVERAL = 17, 5
# The log, to base two, of the number of points in a scan of several entries.
_SCAN_EXPONENT = 4
# One point is a poor decision, so the first scan may go on for this many seconds after time is up.
_GRACE = 0.5
# COBYQA's first and last steps, as shares of each entry's range.
_FIRST_STEP, _LAST_STEP = 1 / 16, 5e-4
_MOST_TRIALS_AN_ENTRY = 100
# A point that is better by less than this share of the scan's range starts no new descent.
_NEGLIGIBLE = 1e-4
# A gradient is believed if a difference over this share of each range agrees with it, to this share
# of its length. The step is long enough to span many of a chance's own.
_DIFFERENCE, _AGREEMENT = 2e-3, 0.05
# A descent aims this far inside each limit, in units of the scan's range, since it may end just
# outside its aim. If it is outside the limit too, it is brought back by so many halvings.
_INSIDE, _HALVINGS = 1e-6, 10


@dataclass(frozen=True)
class Goal:
    """`values` gives the cost, and then figures that must be `at_most`. `slopes` are theirs, if
    they are known. `name` tells one goal from another."""

    name: Hashable
    values: Callable[[Array], Array]
    slopes: Callable[[Array], Array | None]
    at_most: Array

    def rank(self, x: Array) -> tuple[float, float]:
        """Less is better: first by how much the limits are passed, and then by cost."""
        cost, *levels = self.values(x)
        return float(np.maximum(levels - self.at_most, 0).sum()), cost

    def allows(self, x: Array) -> bool:
        return self.rank(x)[0] == 0


def _steps(region: Region) -> Array:
    return np.linspace(0, 1, _STEPS_ALONE if region.free.sum() == 1 else _STEPS_OF_SEVERAL)


def _scan(region: Region) -> Array:
    """In unit coordinates: the middle first, and then ever more finely."""
    if (size := int(region.free.sum())) == 0:
        return np.empty((1, 0))
    spread = qmc.Sobol(size, scramble=False).random_base2(_SCAN_EXPONENT)
    spread[[0, 1]] = spread[[1, 0]]
    return np.insert(spread, 2, 1.0, axis=0) if size == 1 else spread


def _stop_when_late(_: Array) -> None:
    if clock.cuts_short():
        raise StopIteration  # SciPy then returns the best point so far


class _NoSlopesError(Exception):
    pass


class _Descent:
    """From the best of the `known` points, in unit coordinates and in units of their range."""

    def __init__(self, region: Region, goal: Goal, known: list[Array]) -> None:
        self.region, self.goal, self.start = region, goal, min(known, key=goal.rank)
        values = np.array([goal.values(x) for x in known])
        self.origin = np.r_[goal.values(self.start)[0], goal.at_most]
        self.units = np.median(values, axis=0) - values.min(axis=0)
        self.units = np.where(self.units > 0, self.units, np.ptp(values, axis=0))
        self.units[self.units == 0] = 1.0
        self.size, self.converged = int(region.free.sum()), True
        self._slopes = lru_cache(4)(lambda unit: goal.slopes(region.point(np.frombuffer(unit))))

    def values(self, unit: Array) -> Array:
        return (self.goal.values(self.region.point(np.clip(unit, 0, 1))) - self.origin) / self.units

    def slopes(self, unit: Array) -> Array:
        region = self.region
        if (slopes := self._slopes(np.clip(unit, 0, 1).tobytes())) is None:
            raise _NoSlopesError
        return (slopes * (region.upper - region.lower))[:, region.free] / self.units[:, None]

    def run(self) -> Array:
        try:
            end = self._by_gradient()
        except _NoSlopesError:
            end = self._by_values()
        x = self.region.nearest(end)
        if self.goal.allows(x) or not self.goal.allows(inside := self.start):
            return x
        for _ in range(_HALVINGS):
            if clock.cuts_short():
                break
            middle = (inside + x) / 2
            inside, x = (middle, x) if self.goal.allows(middle) else (inside, middle)
        return inside

    def _constraints(self, *, with_slopes: bool) -> list[optimize.NonlinearConstraint]:
        region, made = self.region, []
        for equal in np.unique(region.equal) if region.constraints else ():
            made.append(
                optimize.NonlinearConstraint(
                    lambda u, at=region.equal == equal: region.excess(region.point(u))[at],
                    0.0 if equal else -np.inf,
                    0.0,
                )
            )
        if len(self.goal.at_most):
            slopes = (lambda u: self.slopes(u)[1:]) if with_slopes else "2-point"
            limits = optimize.NonlinearConstraint(
                lambda u: self.values(u)[1:], -np.inf, -_INSIDE, slopes
            )
            made.append(limits)
        return made

    def _by_gradient(self) -> Array:
        """A jump in the cost has no slope, and may lie anywhere. So both ends are checked."""
        start = self.region.unit(self.start)
        self._require_true_slopes(start)
        found = optimize.minimize(
            lambda unit: self.values(unit)[0],
            start,
            method="SLSQP",
            jac=lambda unit: self.slopes(unit)[0],
            bounds=[(0, 1)] * self.size,
            constraints=self._constraints(with_slopes=True),
            callback=_stop_when_late,
            options={"ftol": _LAST_STEP**2 / 10},
        )
        if not clock.expired():
            if not found.success:
                raise _NoSlopesError
            self._require_true_slopes(found.x)
        return found.x

    def _require_true_slopes(self, unit: Array) -> None:
        """Entries at an end of their range stay there, where a root's slope is infinite."""
        slopes = self.slopes(unit)
        step = _DIFFERENCE * np.random.default_rng(0).choice([-1, 1], self.size)
        step *= np.minimum(unit, 1 - unit) > _DIFFERENCE
        if not step.any():
            unit, step = (
                unit + 10 * _DIFFERENCE * np.sign(0.5 - unit),
                np.full(self.size, _DIFFERENCE),
            )
            slopes = self.slopes(unit)
        change = (self.values(unit + step) - self.values(unit - step)) / 2
        # At an optimum the slopes vanish. A slope of one crosses the scan's range.
        lengths = np.maximum(np.linalg.norm(slopes, axis=1), 1) * np.linalg.norm(step)
        if (np.abs(change - slopes @ step) > _AGREEMENT * lengths).any():
            raise _NoSlopesError
        if not slopes[1:].any(axis=1).all():
            raise _NoSlopesError  # a chance, which may be flat just here

    def _by_values(self) -> Array:
        if clock.cuts_short():
            return self.region.unit(self.start)
        found = optimize.minimize(
            lambda unit: self.values(unit)[0],
            self.region.unit(self.start),
            method="COBYQA",
            bounds=[(0, 1)] * self.size,
            constraints=self._constraints(with_slopes=False),
            callback=_stop_when_late,
            options={
                "initial_tr_radius": _FIRST_STEP,
                "final_tr_radius": _LAST_STEP,
                "maxfev": _MOST_TRIALS_AN_ENTRY * self.size,
                # The result is moved into the region, so it need not be nearer than its last step.
                "feasibility_tol": _LAST_STEP**2,
            },
        )
        self.converged = found.nfev < _MOST_TRIALS_AN_ENTRY * self.size
        return found.x


class InputSearch:
    """Remembers the allowed points that it has met, so that a search for one goal helps the next.

    `converged` is false once any descent has run out of trials.
    """

    def __init__(self, space: InputSpace) -> None:
        self.space, self.converged = space, True
        self._known: dict[Region, list[Array]] = {}
        self._descended: dict[tuple[Region, Hashable], tuple[float, float]] = {}
        self._along: dict[tuple[int, bytes], list[Array]] = {}

    def best(self, goal: Goal) -> Array:
        """The best point found."""
        if not self._known:
            self._scan(goal)
        for region in self._known:
            self._descend(region, goal)
        return min(self.best_of_each(goal), key=goal.rank)

    def best_of_each(self, goal: Goal) -> list[Array]:
        """For each combination of options that has been tried."""
        return [min(known, key=goal.rank) for known in self._known.values()]

    @property
    def tried(self) -> list[Array]:
        return [x for known in self._known.values() for x in known]

    @property
    def is_exhaustive(self) -> bool:
        """Whether the inputs are options alone, and all of them were tried."""
        return bool(self.space.listed.all()) and len(self._known) == len(self.space.regions)

    def _scan(self, goal: Goal) -> None:
        """All the options get one point before any gets a second."""
        scans, ends = {region: _scan(region) for region in self.space.regions}, np.inf
        for at in range(max(map(len, scans.values()))):
            for region in (region for region, scan in scans.items() if at < len(scan)):
                if clock.now() > ends and clock.cuts_short():
                    return
                goal.values(x := region.nearest(scans[region][at]))
                self._known.setdefault(region, []).append(x)
                ends = min(ends, clock.now() + _GRACE)

    def _descend(self, region: Region, goal: Goal) -> None:
        if not region.free.any():
            return
        known = self._known[region]
        descent = _Descent(region, goal, known)
        excess, cost = goal.rank(descent.start)
        before = self._descended.get((region, goal.name), (np.inf, np.inf))
        if (excess, cost + _NEGLIGIBLE * descent.units[0]) >= before or clock.cuts_short():
            return
        known.append(descent.run())
        self.converged &= descent.converged
        self._descended[region, goal.name] = min(map(goal.rank, (descent.start, known[-1])))

    def along(self, entry: int, x: Array, goal: Goal) -> list[Array]:
        """Allowed points across the range of one entry, in its order, with `x` among them.

        The other entries stay as near to `x` as the constraints let them. Along a listed input,
        each option has the best point that is known for it. Once time is up, none is added.
        """
        if self.space.listed[entry]:
            known = sorted(self.best_of_each(goal), key=goal.rank, reverse=True)
            by_option = {point[entry]: point for point in known} | {x[entry]: x}
            return [by_option[position] for position in sorted(by_option)]
        points, region = [x], self.space.region_of(x)
        if region is not None and region in self._known and region.free[entry]:
            known = self._along.setdefault((entry, x.tobytes()), [])
            held, unit = int(region.free[:entry].sum()), region.unit(x)
            for step in _steps(region)[len(known) :]:
                if clock.cuts_short():
                    break
                unit[held] = step
                known.append(region.nearest(unit, held))
                goal.values(known[-1])
                self._known[region].append(known[-1])
            points += known
        return sorted(points, key=lambda point: point[entry])
