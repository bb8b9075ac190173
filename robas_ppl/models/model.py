"""A user's model with its data: which arguments are rows, and what the outcome is."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core import data
from robas_ppl.core.data import Array, Axis, Table
from robas_ppl.core.errors import DataError, ModelError, RobasError, SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models import arguments as args_
from robas_ppl.models import graph as base
from robas_ppl.models.graph import Arguments, Graph, ModelFunction
from robas_ppl.models.new_rows import Covariate
from robas_ppl.models.numpyro import graph as numpyro_graph
from robas_ppl.models.simulation.simulator import Simulator

MOST_VALUES = 20_000_000


def is_pymc_model(value: object) -> bool:
    """Whether `value` is a `pm.Model`, without importing PyMC."""
    return "pymc" in sys.modules and isinstance(value, sys.modules["pymc"].Model)


def named_arguments(model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the arguments of `fit`, by name. An existing `pm.Model`'s are its `pm.Data`."""
    if not is_pymc_model(model):
        return args_.snapshot(args_.bind(model, args, kwargs))
    from robas_ppl.models.pymc import snapshot

    held = snapshot.data_arguments(model)
    if args or set(kwargs) - set(held):
        raise DataError(
            f"fit() of an existing model takes only its pm.Data, by name: {list(held)}."
        )
    return held | args_.snapshot(dict(kwargs))


def as_function(model: Any, names: Collection[str]) -> ModelFunction:
    """The model as a function that takes these arguments by name."""
    if not is_pymc_model(model):
        return args_.by_name(model, names)
    from robas_ppl.models.pymc import snapshot

    return snapshot.as_function(model)


def _build(fn: ModelFunction, arguments: Arguments, outcome: str | None) -> Graph:
    returned, trace = numpyro_graph.run(fn, arguments, numpyro_graph.at_prior_centre)
    if not is_pymc_model(returned):
        graph = numpyro_graph.NumPyroGraph(fn, arguments, trace, outcome)
        if any(data.is_array(v) and not isinstance(v, np.ndarray) for v in arguments.values()):
            graph.require_traceable()
        return graph
    from robas_ppl.models.pymc.graph import PyMCGraph

    return PyMCGraph(fn, returned, outcome)


@dataclass(frozen=True)
class NewRows:
    """New covariates in the form that the model takes, their dimension, and any warnings."""

    values: dict[str, Any]
    cases: Axis
    notes: tuple[Note, ...]


class Model:
    """The model, called with the user's data.

    Attributes
    ----------
    arguments
        As the model receives them.
    y
        The outcome, `(n, D)` in float64.
    sources
        The arguments from which the outcome's data come.
    """

    def __init__(
        self,
        fn: ModelFunction,
        arguments: Arguments,
        outcome: str | None,
        covariates: tuple[str, ...],
    ) -> None:
        self.fn, self.original, self.covariates = fn, dict(arguments), covariates
        self.tables = args_.read_arrays(arguments)
        self._check_arguments()
        self.arguments, self.graph = self._first_working(outcome)
        observed = self.graph.observed
        if observed.ndim not in (1, 2):
            raise DataError(
                f"The outcome {self.graph.outcome!r} must have shape (rows,) or (rows, columns), "
                f"not {observed.shape}."
            )
        self.sources = self._sources()
        self._check_rows()
        self.y = data.read_points(self.graph.outcome, observed).values
        self.rows, self.columns = self._axes()

    def __len__(self) -> int:
        return len(self.graph.observed)

    @cached_property
    def simulator(self) -> Simulator:
        """Raises a `ModelError` unless the rows are independent given the covariates."""
        return Simulator(self)

    def axes_of(self, name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        """The dimensions of a variable, with the data's labels where it shares the outcome's."""
        labelled = {(axis.name, axis.size): axis for axis in (self.rows, self.columns)}
        return tuple(labelled.get((a.name, a.size), a) for a in self.graph.axes_of(name, shape))

    def _check_arguments(self) -> None:
        unknown = [name for name in self.covariates if name not in self.tables]
        if unknown:
            raise SettingError(
                f"covariates names {unknown}, but the model's array arguments (or pm.Data) are "
                f"{list(self.tables)}."
            )
        for name, table in self.tables.items():
            if table.values.size == 0:
                raise DataError(f"{name} has no rows. Pass at least two.")
            if table.values.size > MOST_VALUES:
                raise DataError(f"{name} is beyond the limit of {MOST_VALUES:,} values. Sample it.")

    def _first_working(self, outcome: str | None) -> tuple[dict[str, Any], Graph]:
        errors = []
        for arguments in args_.variants(self.original, self.tables, self.covariates):
            try:
                return arguments, _build(self.fn, arguments, outcome)
            except Exception as error:
                errors.append(error)
        # The model's own error is often the symptom of a fault in the data that has a name.
        for name, table in self.tables.items():
            if table.numeric or table.columns is None or not isinstance(errors[-1], RobasError):
                data.require_numbers(name, table)
        if self.covariates:
            longest = max(
                self.tables, key=lambda n: n not in self.covariates and len(self.tables[n].values)
            )
            args_.require_aligned({name: self.tables[name] for name in (*self.covariates, longest)})
        if isinstance(errors[0], RobasError):
            raise errors[0]
        shapes = {name: table.values.shape for name, table in self.tables.items()}
        raise ModelError(
            f"The model failed on arguments of shapes {shapes}: {errors[0]!r}. Check that they "
            "have one row per observation."
        ) from errors[0]

    def _sources(self) -> list[str]:
        observed = self.graph.observed
        names = [n for n, t in self.tables.items() if len(t.values) == len(observed)]
        names = [name for name in names if name not in self.covariates]
        if self.graph.outcome in names:
            return [self.graph.outcome]
        equal = [
            n for n in names if np.array_equal(self.tables[n].values.ravel(), observed.ravel())
        ]
        return equal or names

    def _check_rows(self) -> None:
        tables = {name: self.tables[name] for name in (*self.sources, *self.covariates)}
        args_.require_aligned(tables | {"the outcome": Table(self.graph.observed)})
        for name, table in tables.items():
            if table.numeric or name == self.graph.outcome:
                data.require_numbers(name, table)
        table = self.outcome_table
        if self.graph.discrete and (fractional := table.values % 1 != 0).any():
            raise DataError(
                f"The model's outcome takes whole numbers, but {self.graph.outcome} has fractions "
                f"in {table.name_rows(fractional)}. Round them, or use a continuous family."
            )

    @cached_property
    def outcome_table(self) -> Table:
        """The outcome with the labels that the user gave it, before any cast by the model."""
        observed, index = self.graph.observed, None
        for name in (*self.sources, *self.covariates):
            table = self.tables[name]
            index = table.index if index is None else index
            if name in self.sources and table.numeric and table.values.size == observed.size:
                values = table.values.reshape(observed.shape)
                cast = self.graph.discrete and np.array_equal(np.trunc(values), observed)
                return Table(values if cast else observed, index, table.columns)
        return Table(observed, index)

    def _axes(self) -> tuple[Axis, Axis]:
        table, axes = self.outcome_table, self.graph.axes
        rows = axes[0] if axes[0].labels is not None else replace(axes[0], labels=table.index)
        columns = axes[1] if len(axes) > 1 else Axis("column", 1)
        if columns.labels is None:
            return rows, replace(columns, labels=table.columns)
        given = table.columns
        if (
            given is not None
            and set(given) == set(columns.labels)
            and not given.equals(columns.labels)
        ):
            raise DataError(
                f"The outcome's columns are {list(given)}, but the model's coords order them as "
                f"{list(columns.labels)}. Reorder the columns."
            )
        return rows, columns

    @cached_property
    def _resizing(self) -> tuple[list[str], list[str], Graph | None]:
        """The arguments that run along the rows, those that count them, and the model with more.

        An argument can have n entries, or equal n, by coincidence. So the fewest that let the
        model grow are the ones that count.
        """
        n, known = len(self), [*self.sources, *self.covariates]
        same = [name for name, table in self.tables.items() if len(table.values) == n]
        counts = [name for name, v in self.arguments.items() if isinstance(v, int) and v == n]
        tried = []
        for option in ((known, counts), (known, []), (same, counts), (same, [])):
            if option not in tried:
                tried.append(option)
                longer = self._rebuilt(
                    self._cut(self.arguments, np.arange(n + 3) % n, *option), n + 3
                )
                if longer is not None:
                    return *option, longer
        return known, [], None

    @property
    def resizable(self) -> bool:
        """Whether the arguments set the number of rows."""
        return self._resizing[2] is not None

    def rebuilt(self) -> Graph | None:
        """The model called again with the same arguments; None if that now fails."""
        return self._rebuilt(self.arguments, len(self))

    @property
    def row_arguments(self) -> list[str]:
        return self._resizing[0]

    @staticmethod
    def _cut(
        arguments: Arguments, rows: Array, names: list[str], counts: list[str]
    ) -> dict[str, Any]:
        cut = {name: args_.take(arguments[name], rows) for name in names}
        return dict(arguments) | cut | dict.fromkeys(counts, len(rows))

    def _rebuilt(self, arguments: Arguments, rows: int) -> Graph | None:
        try:
            graph = self.graph.rebuild(arguments)
        except Exception:
            return None
        return graph if graph.observed.shape == (rows, *self.graph.observed.shape[1:]) else None

    def at_rows(self, rows: Array, **replaced: Any) -> Graph | None:
        """The model on these rows, with some arguments replaced; None if it cannot run so."""
        names, counts, _ = self._resizing
        arguments = self._cut(self.arguments, rows, names, counts) | replaced
        # pandas aligns on the index, which must then be the same in all the arguments.
        framed = [
            n for n in (*replaced, *names) if isinstance(arguments[n], pd.Series | pd.DataFrame)
        ]
        for name in framed[1:] if replaced else []:
            arguments[name] = arguments[name].set_axis(arguments[framed[0]].index)
        return self._rebuilt(arguments, len(rows))

    def subset(self, rows: Array) -> "Model":
        """The model as if the user had passed only these rows."""
        names, counts, longer = self._resizing
        if longer is None:
            raise ModelError(
                "The model cannot be refitted on some of its rows, because their number is fixed "
                "in it. Size the plate with len(y), or make the model a function of its data."
            )
        arguments = self._cut(self.original, rows, names, counts)
        return Model(self.fn, arguments, self.graph.outcome, self.covariates)

    def given(self, rows: Array) -> dict[str, Any] | None:
        """The covariates of these rows, as `decide` takes them."""
        if not self.covariates:
            return None
        return {name: args_.take(self.original[name], rows) for name in self.covariates}

    def training_rows(self, rows: Array) -> NewRows | None:
        """These rows, as if they were new."""
        return self.read_given(self.given(rows))

    def read_given(self, given: Any) -> NewRows | None:
        """The rows to decide at; None if all rows are alike."""
        if given is None and not self.covariates:
            return None
        if not isinstance(given, Mapping) or set(given) != set(self.covariates):
            wanted = ", ".join(f"{name!r}: ..." for name in self.covariates)
            raise DataError(
                f"The model has covariates, so decide() needs their new rows: given={{{wanted}}}."
                if self.covariates
                else "given= needs covariates=[...] in robust_decision, naming the arguments."
            )
        read = {name: self._covariate(name).conform(given[name]) for name in self.covariates}
        tables = {name: table for name, (_, table) in read.items()}
        args_.require_aligned(tables)
        index = next((t.index for t in tables.values() if t.index is not None), None)
        size = len(next(iter(tables.values())).values)
        values = {name: value for name, (value, _) in read.items()}
        return NewRows(values, Axis("case", size, index), self._remarks(tables))

    def _covariate(self, name: str) -> Covariate:
        table = self.tables[name]
        if table.columns is None and table.values.ndim == 2:
            table = replace(table, columns=self.graph.axes_of(name, table.values.shape)[1].labels)
        return Covariate(name, self.original[name], self.arguments[name], table)

    def _remarks(self, tables: Mapping[str, Table]) -> tuple[Note, ...]:
        notes = []
        far = [text for n, new in tables.items() for text in self._covariate(n).extrapolations(new)]
        if far:
            notes.append(
                Note(
                    Kind.EXTRAPOLATION,
                    f"given lies far outside the data: {'; '.join(far[:4])}. Check for a typing "
                    "error or other units; otherwise those decisions rest on the model's form "
                    "alone.",
                )
            )
        if self.latents and self._were_fitted(tables):
            notes.append(
                Note(
                    Kind.NEW_UNITS,
                    "These decisions are for new units, although given repeats fitted rows. Each "
                    f"row has its own {', '.join(self.latents)}, which is drawn afresh from the "
                    "population: what the data say of the fitted rows' own values is not used.",
                )
            )
        return tuple(notes)

    def _were_fitted(self, tables: Mapping[str, Table]) -> bool:
        """Whether every new row has the covariates of some training row."""

        def rows(source: Mapping[str, Table]) -> set[tuple[Any, ...]]:
            parts = [source[n].values.reshape(len(source[n].values), -1) for n in self.covariates]
            return set(zip(*(column.tolist() for part in parts for column in part.T), strict=True))

        return rows(tables) <= rows(self.tables)

    @cached_property
    def latents(self) -> list[str]:
        """The sites with one value per row, which are simulated and not fitted."""
        n, longer, found = len(self), self._resizing[2], []
        for name, site in self.graph.sites.items():
            if longer is None:
                unnamed = site.shape[:1] == (n,) and site.axes[0].name == f"{name}_dim_0"
                grows = site.per_row or (unnamed and n > self.y.shape[1])
            else:
                grows = name not in longer.sites or longer.sites[name].shape != site.shape
            if grows and site.shape[:1] != (n,):
                raise ModelError(f"{name!r} grows with the rows, but not one for one. {base.LAGS}")
            if grows:
                found.append(name)
        if longer is not None and set(longer.sites) != set(self.graph.sites):
            raise ModelError(f"The model makes a new site for each row; use a plate. {base.LAGS}")
        return found
