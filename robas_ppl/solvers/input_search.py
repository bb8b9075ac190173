"""The search over an intervention's inputs, where each value tried costs a simulation.

All candidates share their noise, so the cost is a fixed function of the inputs. It is a step
function for counts, with steps too small to matter and no gradient to follow. So a scan of the
region picks a start, and COBYQA goes on from there: it fits quadratics to values that are first far
apart, and then ever nearer (Ragonneau, 2022, "Model-based derivative-free optimization methods and
software").
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize
from scipy.stats import qmc

from robas_ppl.core import clock
from robas_ppl.core.data import Array
from robas_ppl.costs.input_space import InputSpace, Region

Objective = Callable[[Array], float]

# Values along an entry, if it is the only one, and if there are several. With these counts the
# values are multiples of a power of two, so a scan and a later profile meet exactly.
_STEPS_ALONE, _STEPS_OF_SEVERAL = 17, 5
# The log, to base two, of the number of points in a scan of several entries.
_SCAN_EXPONENT = 4
# COBYQA's first and last steps, as shares of each entry's range.
_FIRST_STEP, _LAST_STEP = 1 / 16, 5e-4
_MOST_TRIALS_AN_ENTRY = 100
# A point that is better by less than this share of the scan's range starts no new descent.
_NEGLIGIBLE = 1e-4


def _steps(region: Region) -> Array:
    return np.linspace(0, 1, _STEPS_ALONE if region.free.sum() == 1 else _STEPS_OF_SEVERAL)


def _scan(region: Region) -> list[Array]:
    size = int(region.free.sum())
    if size == 0:
        return [region.lower]
    if size == 1:
        return [region.nearest(unit) for unit in _steps(region)[:, None]]
    spread = qmc.Sobol(size, scramble=False).random_base2(_SCAN_EXPONENT)
    return [region.nearest(unit) for unit in spread]


def _stop_when_late(_: Array) -> None:
    if clock.cuts_short():
        raise StopIteration  # SciPy then returns the best point so far


class InputSearch:
    """Remembers the allowed points that it has met, so that a search at one radius helps the next.

    `converged` is false once any descent has run out of trials.
    """

    def __init__(self, space: InputSpace) -> None:
        self.space, self.converged = space, True
        self._known: dict[Region, list[Array]] = {}
        self._descended: dict[tuple[Region, float], float] = {}

    def best(self, objective: Objective, radius: float) -> Array:
        """The best point found. `radius` tells one objective from another."""
        found: list[Array] = []
        for region in self.space.regions:
            if region not in self._known:
                if found and clock.cuts_short():
                    break
                self._known[region] = _scan(region)
            found.append(self._best_in(region, objective, radius))
        return min(found, key=objective)

    @property
    def is_exhaustive(self) -> bool:
        """Whether the inputs are options alone, and all of them were tried."""
        return bool(self.space.listed.all()) and len(self._known) == len(self.space.regions)

    def _best_in(self, region: Region, objective: Objective, radius: float) -> Array:
        known = self._known[region]
        values = np.array([objective(x) for x in known])
        start, unit = known[values.argmin()], float(np.median(values) - values.min()) or 1.0
        before = self._descended.get((region, radius), np.inf)
        if not region.free.any() or values.min() >= before - _NEGLIGIBLE * unit:
            return start
        if clock.cuts_short():
            return start
        known.append(self._descend(region, lambda x: (objective(x) - values.min()) / unit, start))
        best = min(start, known[-1], key=objective)
        self._descended[region, radius] = objective(best)
        return best

    def _descend(self, region: Region, objective: Objective, start: Array) -> Array:
        constraints = []
        if region.constraints:
            least = np.where(region.equal, 0.0, -np.inf)
            constraints.append(
                optimize.NonlinearConstraint(lambda u: region.excess(region.point(u)), least, 0.0)
            )
        size = int(region.free.sum())
        found = optimize.minimize(
            lambda unit: objective(region.point(unit)),
            region.unit(start),
            method="COBYQA",
            bounds=[(0, 1)] * size,
            constraints=constraints,
            callback=_stop_when_late,
            options={
                "initial_tr_radius": _FIRST_STEP,
                "final_tr_radius": _LAST_STEP,
                "maxfev": _MOST_TRIALS_AN_ENTRY * size,
                # The result is moved into the region, so it need not be nearer than its last step.
                "feasibility_tol": _LAST_STEP**2,
            },
        )
        self.converged &= found.nfev < _MOST_TRIALS_AN_ENTRY * size
        return region.nearest(found.x)

    def along(self, entry: int, x: Array, objective: Objective) -> list[Array]:
        """Allowed points across the range of one entry, in its order, with `x` among them.

        The other entries stay as near to `x` as the constraints let them. Along a listed input,
        each option has the best point that is known for it. Once time is up, none is added.
        """
        listed = self.space.listed
        if listed[entry]:
            known = sorted((p for each in self._known.values() for p in each), key=objective)
            by_option = {point[entry]: point for point in reversed(known)} | {x[entry]: x}
            return [by_option[position] for position in sorted(by_option)]
        points = [x]
        for region, known in self._known.items():
            if region.free[entry] and (region.lower == x)[listed].all():
                held, unit = int(region.free[:entry].sum()), region.unit(x)
                for step in _steps(region):
                    if clock.cuts_short():
                        break
                    unit[held] = step
                    points.append(region.nearest(unit, held))
                known += points[1:]
        return sorted(points, key=lambda point: point[entry])
