"""Covariates that are decided: where they stand in the model, and the query that sets them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core import data
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models import arguments, query
from robas_ppl.models.marketing import MarketingFunction
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query


@dataclass(frozen=True)
class Input:
    """An argument, or with `is_column` a column of one.

    `seen` holds its training values, `(row, entry)`; `columns` is None unless it is a vector.
    """

    argument: str
    is_column: bool
    seen: Array
    columns: Axis | None = None


def locate(model: Model, name: str) -> Input:
    """The covariate, or else the column of a covariate, that has this name."""
    names = model.covariates if model.independent else query.row_arguments(model)
    tables = {each: query.covariate(model, each).table for each in names}
    if name in tables and tables[name].values.ndim <= 2:
        seen = tables[name].values.reshape(len(tables[name].values), -1)
        columns = Axis(name, seen.shape[1], tables[name].columns)
        return Input(name, False, seen, columns if tables[name].values.ndim == 2 else None)
    for argument, table in tables.items():
        if table.columns is not None and name in table.columns:
            column = data.read_with_gaps(name, table.values[:, table.columns.get_loc(name)])
            return Input(argument, True, column.values[:, None])
    raise SettingError(
        f"inputs names {name!r}, but the model's covariates are {list(tables)}. An input must be "
        "one of those, with a number or a vector in each row, or a column of one; and it must vary "
        "in the data."
    )


class Setting:
    """What `given` says of everything but the inputs.

    Attributes
    ----------
    cases
        The rows of `given`, or else so many `periods`; None if there are neither.
    """

    def __init__(
        self,
        model: Model,
        names: Collection[str],
        given: Any,
        outcome: str | None,
        uncensored: bool,
        periods: int | None,
    ) -> None:
        self.model, self.inputs = model, {name: locate(model, name) for name in names}
        self.cases: Axis | None = None
        self.notes: tuple[Note, ...] = ()
        self._asked = Query(outcome=outcome, uncensored=uncensored)
        self._rows: dict[str, Any] = {}
        given = self._without_inputs(given)
        if given is not None:
            self._asked = query.read(model, given, outcome or model.graph.outcome, uncensored)
            self._asked = replace(self._asked, outcome=outcome)
        if self._asked.rows:
            self._read_rows()
        elif isinstance(model.fn, MarketingFunction):
            dated = hasattr(given, "columns") and len(set(given[model.fn.mmm.date_column]))
            dates = model.fn.coming(dated or periods or 1)
            self.cases = Axis("case", len(dates), dates)
        elif periods is not None:
            self.cases = Axis("case", periods)
        if periods is not None and self.cases and self.cases.size != periods:
            raise SettingError(
                f"periods is {periods}, but given has {self.cases.size} rows. Leave periods out."
            )

    def _without_inputs(self, given: Any) -> Any:
        if isinstance(given, str):
            raise DataError(
                f"With an Intervention, given holds rows of the other covariates, not {given!r}."
            )
        if isinstance(given, Mapping):
            if both := [name for name in self.inputs if name in given]:
                raise DataError(f"given sets {both}, which the Intervention decides. Leave it out.")
            held = [self.model.tables[each.argument].columns for each in self.inputs.values()]
            if given and any(c is not None and set(given) <= set(c) for c in held):
                return pd.DataFrame({name: np.atleast_1d(v) for name, v in given.items()})
        return given

    def _read_rows(self) -> None:
        """In a form that can be cut into rows, with whatever `given` lacks still missing."""
        whole = [each.argument for each in self.inputs.values() if not each.is_column]
        others = {name: v for name, v in self._asked.rows.items() if name not in whole}
        rows = query.new_rows(self.model, others or self._asked.rows)
        self.cases = rows.cases
        if others:
            self.notes = tuple(note for note in rows.notes if note.kind != Kind.NEW_UNITS)
        for name in others:
            self._rows[name] = rows.values[name]
            if (columns := query.covariate(self.model, name).table.columns) is not None:
                values = data.read_with_gaps(name, rows.values[name]).values
                lacking = [c for c in columns if f"{name}[{c!r}]" in rows.unspecified]
                frame = pd.DataFrame(values, columns=columns).infer_objects()
                self._rows[name] = frame.drop(columns=lacking)

    def query(self, rows: Array, values: Mapping[str, Any]) -> Query:
        """For these rows of `given`, with the inputs at `values`."""
        new = {name: arguments.take(value, rows) for name, value in self._rows.items()}
        for name, each in self.inputs.items():
            shape = (len(rows), each.columns.size) if each.columns else (len(rows),)
            value = np.broadcast_to(values[name], shape).copy()
            if value.dtype.kind == "U":
                value = value.astype(object)
            if each.is_column:
                frame = new.get(each.argument, pd.DataFrame(index=range(len(rows)))).copy()
                frame[name] = value
                new[each.argument] = frame
            else:
                new[name] = value
        if isinstance(self.model.fn, MarketingFunction):
            new = self.model.fn.with_carry_over(new)
        return replace(self._asked, rows=new)
