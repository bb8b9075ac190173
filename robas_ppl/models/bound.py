"""A user's model with its data: which arguments are rows, and what the outcome is."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from robas_ppl.core import data
from robas_ppl.core.data import Array, Axis, Table
from robas_ppl.core.errors import DataError, ModelError, RobasError, SettingError
from robas_ppl.models import arguments as args_
from robas_ppl.models import graph as base
from robas_ppl.models import origin
from robas_ppl.models.bambi import BambiFunction
from robas_ppl.models.graph import Arguments, Graph, ModelFunction
from robas_ppl.models.joint import Joint
from robas_ppl.models.languages import graph_of, joint_of

MOST_VALUES = 20_000_000

Kinds = dict[str, tuple[type, int]]


class BoundModel:
    """The model, called with the user's data.

    Attributes
    ----------
    arguments
        As the model receives them.
    y
        The outcome, `(n, D)` in float64. A value that is missing has its column's median.
    origin
        Where the outcome's data stand among the arguments, if they stand there unchanged.
    sources
        The arguments from which they come, or may come.
    """

    def __init__(
        self,
        fn: ModelFunction,
        arguments: Arguments,
        outcome: str | None,
        covariates: tuple[str, ...],
        kinds: Kinds | None = None,
    ) -> None:
        """`kinds` are those of the arguments that a model of the same function took."""
        self.kinds = kinds
        if isinstance(fn, BambiFunction):
            covariates = fn.covariates
        self.fn, self.original, self.covariates = fn, dict(arguments), covariates
        self.tables = args_.read_arrays(arguments)
        self._check_arguments()
        self.arguments, self.graph = self._first_working(outcome)
        if outcomes := args_.tuples_of(self.graph.observed, arguments, self.tables):
            self.tables |= outcomes
            self.arguments, self.graph = self._first_working(outcome)
        self.origin = origin.find(self.tables, self.graph.outcome, self.graph.observed)
        self.sources = self._sources()
        self._check_gaps()
        self._check_rows()
        self.y = self._outcome()
        self.rows, self.columns = self._axes()

    def __len__(self) -> int:
        return len(self.graph.observed)

    @cached_property
    def joint(self) -> Joint:
        return joint_of(self.graph)

    @cached_property
    def likeness(self) -> Hashable | None:
        """As it was when first asked for; see `Graph.likeness`."""
        return self.graph.likeness(self.covariates)

    def repaired(self, y: Array | None) -> tuple[dict[str, Any], Array | None]:
        """The arguments with `y` as the outcome's data; and `y` itself, if they cannot hold it."""
        if y is None:
            return self.arguments, None
        y = data.cast_exactly(y.reshape(self.graph.observed.shape), self.graph.observed.dtype)
        if self.origin is None or type(self.arguments[self.origin.argument]).__module__.startswith(
            "polars"
        ):
            return self.arguments, y
        name = self.origin.argument
        return self.arguments | {name: self.origin.replaced(self.arguments[name], y)}, None

    def gaps(self) -> DataError | None:
        """The error that names the first argument with missing values, if there is one."""
        for name, table in self.tables.items():
            try:
                data.require_complete(name, table)
            except DataError as error:
                return error
        return None

    def _check_gaps(self) -> None:
        """Refuse missing values, unless the model masks, imputes or never reads them."""
        if (error := self.gaps()) is None:
            return
        # At zero, a slope could hide a missing covariate.
        starts = {
            n: site.start + 0.5 for n, site in self.graph.sites.items() if site.start is not None
        }
        values = {name: np.asarray(v) for name, v in self.graph.constrain(starts).items()}
        terms = self.graph.log_joint(values)
        if self.graph.outcome not in terms or not np.isfinite(list(terms.values())).all():
            raise error

    def _outcome(self) -> Array:
        y = self.graph.observed.reshape(len(self), -1)
        if self.gaps() and y.dtype.kind == "f":
            y = np.where(np.isnan(y), np.nanmedian(y, axis=0), y)
        return data.read_points(self.graph.outcome, y).values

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
        forms = list(args_.variants(self.original, self.tables, self.covariates))
        # The form that worked for a peer comes first, and is known to be traceable.
        for arguments in sorted(forms, key=lambda form: args_.kinds(form) != self.kinds):
            try:
                known = args_.kinds(arguments) == self.kinds
                graph = graph_of(self.fn, arguments, outcome, is_traceable=known)
                self.kinds = args_.kinds(arguments)
                return arguments, graph
            except base.UnclearOutcomeError:
                raise
            except Exception as error:
                errors.append(error)
        # The model's own error is often the symptom of a fault in the data that has a name.
        if gaps := self.gaps():
            raise gaps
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
        if self.origin and len(self.tables[self.origin.argument].values) > len(observed):
            return [self.origin.argument]
        names = [n for n, t in self.tables.items() if len(t.values) == len(observed)]
        names = [name for name in names if name not in self.covariates]
        if self.graph.outcome in names:
            return [self.graph.outcome]
        equal = [
            n for n in names if np.array_equal(self.tables[n].values.ravel(), observed.ravel())
        ]
        if equal:
            return equal
        if self.origin and self.origin.argument in names:
            return [self.origin.argument]
        return [name for name in names if Table(observed).constant or self._moves_the_data(name)]

    def _moves_the_data(self, name: str) -> bool:
        """Whether the outcome's data change when this argument's rows are shifted by one."""
        shifted = args_.take(self.arguments[name], np.roll(np.arange(len(self)), 1))
        graph = self.rebuilt({name: shifted})
        return graph is None or not np.array_equal(graph.observed, self.graph.observed, True)

    def _check_rows(self) -> None:
        tables = {name: self.tables[name] for name in (*self.sources, *self.covariates)}
        # Where only some rows of an argument are observed, covariates may run along either.
        lengths = {len(self), *(len(self.tables[name].values) for name in self.sources)}
        if len(lengths) == 1 or any(len(table.values) not in lengths for table in tables.values()):
            args_.require_aligned(tables | {"the outcome": Table(self.graph.observed)})
        for name, table in tables.items():
            if table.numeric or name == self.graph.outcome:
                data.require_numbers(name, table)
        table = self.outcome_table
        if self.graph.discrete and (fractional := table.values % 1 > 0).any():
            raise DataError(
                f"The model's outcome takes whole numbers, but {self.graph.outcome} has fractions "
                f"in {table.name_rows(fractional)}. Round them, or use a continuous family."
            )

    @cached_property
    def outcome_table(self) -> Table:
        """The outcome with the labels that the user gave it, before any cast by the model."""
        observed, index = self.graph.observed, None
        if self.origin and len((table := self.tables[self.origin.argument]).values) > len(self):
            return Table(
                observed,
                pd.RangeIndex(len(table.values))[self.origin.rows]
                if table.index is None
                else table.index[self.origin.rows],
            )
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
        if len(axes) > 2:
            return rows, data.flattened("column", axes[1:])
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
                if longer is not None and (set(option[0]) >= set(same) or longer.shapes_agree()):
                    return *option, longer
        return known, [], None

    def resize_like(self, twin: "BoundModel") -> None:
        """Spare this model the runs by which one of the same length found how to resize."""
        if len(twin) == len(self):
            self._resizing = twin._resizing

    @property
    def resizable(self) -> bool:
        """Whether the arguments set the number of rows."""
        return self._resizing[2] is not None

    def rebuilt(self, replaced: Arguments | None = None) -> Graph | None:
        """The model called again, with any arguments replaced; None if that now fails."""
        return self._rebuilt({**self.arguments, **(replaced or {})}, len(self))

    @property
    def along_rows(self) -> list[str]:
        """The arguments that are as long as the outcome, or as the argument that holds its data."""
        lengths = {len(self), *(len(self.tables[name].values) for name in self.sources)}
        return [name for name, table in self.tables.items() if len(table.values) in lengths]

    @property
    def row_arguments(self) -> list[str]:
        return self._resizing[0]

    @property
    def row_counts(self) -> list[str]:
        return self._resizing[1]

    @cached_property
    def inactive_covariates(self) -> list[str]:
        """Arguments with a value for each row, which made no difference between the fitted rows.

        Such are an exposure that was constant, or a temperature that never passed its threshold.
        The fit does without them, but a new row's value counts.
        """
        n, (names, counts, longer) = len(self), self._resizing
        known = {*self.covariates, *self.graph.other_observed}
        # A frame may hold covariates beside the outcome.
        if self.origin is None or self.origin.column is None:
            known |= {*self.sources}
        if longer is None:
            return [k for k, t in self.tables.items() if len(t.values) == n and k not in known]

        def must_grow(name: str) -> bool:
            others = [other for other in names if other != name]
            graph = self._rebuilt(
                self._cut(self.arguments, np.arange(n + 3) % n, others, counts), n + 3
            )
            return graph is None or not graph.shapes_agree()

        return [name for name in names if name not in known and must_grow(name)]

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

    def arguments_at(self, rows: Array, replaced: Arguments) -> dict[str, Any]:
        """The arguments for these rows, with some of them replaced."""
        names, counts, _ = self._resizing
        arguments = self._cut(self.arguments, rows, names, counts) | dict(replaced)
        # pandas aligns on the index, which must then be the same in all the arguments.
        along = [n for n in (*replaced, *names) if n in names or n in self.covariates]
        framed = [n for n in along if isinstance(arguments[n], pd.Series | pd.DataFrame)]
        for name in framed[1:] if replaced else []:
            arguments[name] = arguments[name].set_axis(arguments[framed[0]].index)
        return arguments

    def at_rows(self, rows: Array, **replaced: Any) -> Graph | None:
        """The model on these rows, with some arguments replaced; None if it cannot run so."""
        return self._rebuilt(self.arguments_at(rows, replaced), len(rows))

    def subset(self, rows: Array) -> Self:
        """The model as if the user had passed only these rows."""
        names, counts, longer = self._resizing
        if longer is None:
            raise ModelError(
                "The model cannot be refitted on some of its rows, because their number is fixed "
                "in it. Size the plate with len(y), or make the model a function of its data."
            )
        arguments = self._cut(self.original, rows, names, counts)
        return type(self)(self.fn, arguments, self.graph.outcome, self.covariates)

    def given(self, rows: Array) -> dict[str, Any]:
        """The covariates of these rows, as `decide` takes them."""
        return {name: args_.take(self.original[name], rows) for name in self.covariates}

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
