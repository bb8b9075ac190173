"""Samples as `solve` takes them, and the problem that they pose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import checks, clock
from robas_ppl.core.data import SAMPLE_DIMS, Array, Table, read_points, samples_as_rows
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.scenarios import Scenarios
from robas_ppl.core.splits import Splitting, make_splits
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.decision.bound import BoundRows
from robas_ppl.decision.problem import Problem
from robas_ppl.radius.base import Sample
from robas_ppl.results import schema

# Where ArviZ keeps predictive samples. Those at new rows come first.
_PREDICTIVE_GROUPS = ("predictions", "posterior_predictive")


@dataclass(frozen=True)
class Samples:
    """A row for each sample.

    Attributes
    ----------
    from_arviz
        Whether they are labelled as a sampler's draws.
    rows
        The number of data rows behind them, if they are not themselves the data and it is known.
    """

    table: Table
    from_arviz: bool
    rows: int | None


def read(samples: Any, var: str | None, rows: int | None) -> Samples:
    """From an ArviZ container, one of its groups or variables, or any plain array."""
    if not isinstance(var, str | None):
        raise SettingError(f"var must be the name of a variable, not {var!r}.")
    if _has_groups(samples):
        container, samples = samples, _predictive(samples, var)
        if rows is None:
            rows = _observed_rows(container, str(samples.name))
    elif isinstance(samples, xr.Dataset | xr.DataTree):
        group = samples.to_dataset() if isinstance(samples, xr.DataTree) else samples
        samples = group if var is None else _variable(group, var, "samples")
    elif var is not None:
        raise SettingError(
            f"var picks a variable from an ArviZ container or group, but samples is a "
            f"{type(samples).__name__}. Leave var out."
        )
    stated = _stated_rows(samples)
    rows = stated if rows is None else rows
    if rows is not None:
        checks.count("rows", rows, 1)
    table = read_points("samples", samples_as_rows(samples))
    return Samples(table, stated is not None or _are_draws(samples), rows)


def _has_groups(samples: Any) -> bool:
    return isinstance(samples, Mapping) and any(
        isinstance(group, xr.Dataset | xr.DataTree) for group in samples.values()
    )


def _are_draws(samples: Any) -> bool:
    """A dimension called `sample` may as well count data, unless it was stacked from draws."""
    if not isinstance(samples, xr.DataArray | xr.Dataset):
        return False
    names = {*samples.dims, *samples.coords}
    return bool(names & {"chain", "draw"}) and not set(samples.dims).isdisjoint(SAMPLE_DIMS)


def _predictive(container: schema.Result, var: str | None) -> xr.DataArray:
    groups = {g: schema.read(container, g) for g in _PREDICTIVE_GROUPS if schema.has(container, g)}
    if not groups:
        raise DataError(
            f"samples has the groups {list(container)}, but neither predictions nor "
            "posterior_predictive. Sample the predictive first; or pass one variable of any group, "
            'as in samples["posterior"]["name"], with rows=.'
        )
    holding = [name for name, group in groups.items() if var and schema.safe_name(var) in group]
    name = (holding or list(groups))[0]
    variable = _variable(groups[name], var, f"The group {name}")
    if set(variable.dims).isdisjoint(SAMPLE_DIMS):
        raise DataError(
            f"{variable.name!r} has the dimensions {list(variable.dims)}, and none of them counts "
            f"samples. Rename that one to one of {list(SAMPLE_DIMS)}."
        )
    return variable


def _variable(group: xr.Dataset, var: str | None, place: str) -> xr.DataArray:
    names = list(group.data_vars)
    if var is None and len(names) == 1:
        return group[names[0]]
    if var is None or schema.safe_name(var) not in names:
        raise DataError(f"{place} holds {names}. Set var= to one of them, not {var!r}.")
    return group[schema.safe_name(var)]


def _observed_rows(container: schema.Result, name: str) -> int | None:
    """The variable's own rows; for one that was not observed, those that all the data share."""
    if not schema.has(container, "observed_data"):
        return None
    observed = schema.read(container, "observed_data")
    variables = [observed[name]] if name in observed.data_vars else observed.data_vars.values()
    counts = set()
    for variable in variables:
        present = np.atleast_1d(variable.notnull().values)
        counts.add(int(present.reshape(len(present), -1).any(axis=1).sum()))
    return counts.pop() if len(counts) == 1 else None


def _stated_rows(samples: Any) -> int | None:
    """The attribute that `Fit.predict` sets."""
    if isinstance(samples, xr.Dataset) and len(samples.data_vars) == 1:
        (samples,) = samples.data_vars.values()
    stated = samples.attrs.get("rows") if isinstance(samples, xr.DataArray) else None
    return int(stated) if isinstance(stated, int | np.integer) else None


class SampleProblem(Problem):
    """Scenarios with no model. With `rows`, they are worth only that many independent rows."""

    def __init__(
        self,
        cost: Cost,
        ambiguity: Ambiguity,
        limits: Sequence[AnyLimit],
        scenarios: Scenarios,
        rows: int | None,
    ) -> None:
        self.cost, self.ambiguity, self.limits = cost, ambiguity, limits
        self.scenarios, self.centres, self.rows = scenarios, [scenarios], rows
        self.loss = cost._bind(scenarios.columns, scenarios.points).around(scenarios, limits)
        self.programs = [ambiguity._program(scenarios, self.loss)]

    def sample(self, case: int) -> Sample:
        """Weighted points count as their effective number, and draws as no more than `rows`."""
        weights = self.scenarios.weights
        effective = 1 / (weights @ weights)
        if self.rows is not None:
            effective = min(effective, self.rows)
        return Sample(self.scenarios.points[weights > 0], effective * weights[weights > 0])

    def bound_rows(self, case: int) -> BoundRows:
        return BoundRows(self.sample(case), are_data=self.rows is None)

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        if self.rows is not None:
            raise SettingError(
                "CrossValidated holds out rows of data, but these samples were all made from the "
                "same rows, so none tests the others. Use Credible(), or give the radius as a "
                "number."
            )
        kept = self.scenarios.weights > 0
        points, weights = self.scenarios.points[kept], self.scenarios.weights[kept]
        costs = []
        mass: list[Array] = []
        pairs = make_splits(splits, Table(self.scenarios.points), 0, self.loss.label, kept)
        for train, test in pairs:
            if mass and clock.cuts_short():
                break
            part = replace(
                self.scenarios, points=points[train], weights=weights[train] / weights[train].sum()
            )
            program = self.ambiguity._program(part, self.loss)
            costs.append(
                [
                    self.loss.realised(program.solve(program.floor + r).x, points[test])
                    for r in offsets
                ]
            )
            mass.append(weights[test])
        share = np.concatenate(mass) / np.concatenate(mass).sum()
        return np.array([self.loss.objective(row, share) for row in np.concatenate(costs, axis=1)])
