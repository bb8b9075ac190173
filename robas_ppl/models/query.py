"""What `given` and `outcome` ask for, in the model's own terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robas_ppl.core import checks, data
from robas_ppl.core.data import Axis, Table
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.timeline import Stamps
from robas_ppl.models import arguments, time_order
from robas_ppl.models.bambi import BambiFunction
from robas_ppl.models.marketing import MarketingFunction
from robas_ppl.models.model import Model
from robas_ppl.models.new_rows import Covariate

_MOST_NAMED = 4


@dataclass(frozen=True)
class NewRows:
    """New rows of some arguments in the form that the model takes, and their dimension.

    `unspecified` names the arguments, and columns of frames, that were filled from a training row.
    `new_groups` is set where the model is known to draw a group that was not fitted.
    """

    values: dict[str, Any]
    cases: Axis
    notes: tuple[Note, ...] = ()
    unspecified: tuple[str, ...] = ()
    new_groups: bool = False


@dataclass(frozen=True)
class Query:
    """What to predict.

    Attributes
    ----------
    rows
        New rows of some arguments, as the user gave them.
    changes
        New values for other arguments.
    fitted_rows
        The rows that were fitted, with their own effects.
    outcome
        A variable whose values are the columns of one outcome; None for the observed one, by row.
    periods
        So many next rows of a model without covariates, as the columns of one outcome.
    stamps, cases
        The dates and groups of the new rows, for a fit with `time`; and the rows that they make.
    """

    rows: Mapping[str, Any] = field(default_factory=dict)
    changes: Mapping[str, Any] = field(default_factory=dict)
    fitted_rows: bool = False
    outcome: str | None = None
    uncensored: bool = False
    periods: int | None = None
    stamps: Stamps = field(default_factory=Stamps)
    cases: Axis | None = None


def read(model: Model, given: Any, outcome: str | None = None, uncensored: bool = False) -> Query:
    """Sort `given` into new rows and changed arguments."""
    checks.flag("uncensored", uncensored)
    if not isinstance(outcome, str | None):
        raise SettingError(f"outcome must be the name of a variable, not {outcome!r}.")
    if isinstance(given, str) and given == "observed":
        return Query(fitted_rows=True, outcome=outcome, uncensored=uncensored)
    if hasattr(given, "columns"):
        given = _from_frame(model, given)
    if not isinstance(given, Mapping | None):
        raise DataError(
            'given must be a DataFrame of new rows, a dict of arguments, or "observed", '
            f"not {given!r}."
        )
    rows, changes = {}, {}
    for name, value in (given or {}).items():
        if _is_rows(model, name, value) and not _continues(model, name, value, outcome):
            rows[name] = value
        elif data.is_array(value):
            changes[name] = arguments.in_own_kind(
                value, data.read_with_gaps(f"given[{name!r}]", value)
            )
        else:
            changes[name] = value
    if model.covariates and not rows and outcome is None:
        wanted = ", ".join(f"{name!r}: ..." for name in model.covariates)
        raise DataError(
            f"The model has covariates, so decide() needs their new rows: given={{{wanted}}}. For "
            'the fitted rows, pass given="observed".'
        )
    return Query(rows, changes, False, outcome, uncensored)


def row_arguments(model: Model) -> list[str]:
    """The arguments of which new rows may be given."""
    if model.independent:
        return [*model.covariates, *model.inactive_covariates]
    origin = model.origin
    alone = [origin.argument] if origin and origin.column is None else []
    return [name for name in model.along_rows if name not in alone]


def _is_rows(model: Model, name: str, value: Any) -> bool:
    """A single value of an inactive covariate is that of all the rows, as of any other argument."""
    if name not in row_arguments(model):
        return False
    if not model.independent or name in model.covariates:
        return True
    return data.is_array(value) or isinstance(value, tuple | Mapping)


def _from_frame(model: Model, frame: Any) -> dict[str, Any]:
    """Each column that names an argument, and the whole frame for an argument that is one."""
    if isinstance(model.fn, MarketingFunction):
        return model.fn.rows_of(frame)
    found, columns = {}, set(frame.columns)
    for name in row_arguments(model):
        fitted = covariate(model, name).table.columns
        if fitted is not None and columns & set(fitted):
            found[name] = frame
        elif name in columns:
            found[name] = frame[name]
    if not found:
        raise DataError(
            f"given has the columns {list(frame.columns)[:12]}, but the model's covariates are "
            f"{row_arguments(model)}. Name the columns after them."
        )
    return found


def _continues(model: Model, name: str, value: Any, outcome: str | None) -> bool:
    """Whether, for a forecast, `value` is the fitted argument with more on its end."""
    if outcome is None or model.independent or not data.is_array(value):
        return False
    fitted, values = model.tables[name].values, data.read_with_gaps(name, value).values
    return len(values) > len(fitted) and np.array_equal(values[: len(fitted)], fitted)


def covariate(model: Model, name: str) -> Covariate:
    table = model.tables[name]
    if table.columns is None and table.values.ndim == 2:
        table = Table(
            table.values, table.index, model.graph.axes_of(name, table.values.shape)[1].labels
        )
    return Covariate(name, model.original[name], model.arguments[name], table)


def new_rows(
    model: Model, given: Mapping[str, Any], stand_in: int = 0, outcome: str | None = None
) -> NewRows:
    """Conform the new rows. What they leave out is filled with `stand_in`, which is 0 or 1.

    The two stand-ins differ wherever the data allow, so a prediction that is the same under both
    does not depend on what was left out.
    """
    values, tables, unspecified = {}, {}, []
    if isinstance(model.fn, BambiFunction):
        given = model.fn.without_censoring(given)
    for name, value in given.items():
        fitted = covariate(model, name)
        value, absent = fitted.completed(value, stand_in)
        values[name], tables[name] = fitted.conform(value)
        unspecified += [f"{name}[{column!r}]" for column in absent]
    arguments.require_aligned(tables)
    time_order.require_new_rows_oldest_first(model, tables.values())
    index = next((table.index for table in tables.values() if table.index is not None), None)
    cases = Axis("case", len(next(iter(tables.values())).values) if tables else 1, index)
    for name in _needed(model, given, outcome):
        if name not in given:
            values[name] = covariate(model, name).stand_ins(cases.size, stand_in)
            unspecified.append(name)
    groups: tuple[Note, ...] = ()
    if isinstance(model.fn, BambiFunction) and values:
        groups = model.fn.new_groups(values)
        tables = {name: table for name, table in tables.items() if name not in model.fn.factors}
    return NewRows(
        values, cases, groups + _remarks(model, tables), tuple(unspecified), bool(groups)
    )


def _needed(model: Model, given: Mapping[str, Any], outcome: str | None) -> list[str]:
    """The arguments on whose new rows the prediction may depend.

    An inactive covariate that was constant keeps its value. One that varied had no effect, but it
    may have one on another variable, or once another is changed: a discount, under a promotion.
    """
    if not model.independent:
        return row_arguments(model)
    inactive = model.inactive_covariates
    if outcome in (None, model.graph.outcome) and not any(name in given for name in inactive):
        return list(model.covariates)
    return [*model.covariates, *(name for name in inactive if not model.tables[name].constant)]


def stand_ins(model: Model, name: str, count: int, stand_in: int) -> Any:
    """Rows that stand for values of this argument which no one knows."""
    return covariate(model, name).stand_ins(count, stand_in)


def _remarks(model: Model, tables: Mapping[str, Table]) -> tuple[Note, ...]:
    notes = []
    far = [text for n, new in tables.items() for text in covariate(model, n).extrapolations(new)]
    if far:
        text = (
            f"given lies far outside the data: {'; '.join(far[:_MOST_NAMED])}. Check for a typing "
            "error or other units; otherwise those decisions rest on the model's form alone."
        )
        notes.append(Note(Kind.EXTRAPOLATION, text))
    if tables and model.independent and model.latents and _were_fitted(model, tables):
        text = (
            "These decisions are for new units, although given repeats fitted rows. Each row has "
            f"its own {', '.join(model.latents)}, which is drawn afresh from the population. For "
            'the fitted rows with their own values, pass given="observed".'
        )
        notes.append(Note(Kind.NEW_UNITS, text))
    return tuple(notes)


def _were_fitted(model: Model, tables: Mapping[str, Table]) -> bool:
    """Whether every new row has the covariates of some training row."""

    def rows(source: Mapping[str, Table]) -> set[tuple[Any, ...]]:
        parts = [source[name].values.reshape(len(source[name].values), -1) for name in tables]
        return set(zip(*(column.tolist() for part in parts for column in part.T), strict=True))

    return rows(tables) <= rows(model.tables)
