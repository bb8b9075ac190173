"""Refuse dated rows that do not run oldest first, where the model reads their order as time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Table
from robas_ppl.core.dates import are_dates
from robas_ppl.core.errors import DataError
from robas_ppl.models import arguments
from robas_ppl.models.model import Model


def date_columns(frame: Any) -> list[Array]:
    """The columns of a pandas or polars frame that start with a date."""
    dated = [name for name in frame.columns if are_dates(pd.Index(frame[name].head(1).to_list()))]
    return [np.asarray(frame[name]) for name in dated]


def require_oldest_first(model: Model, dates: Iterable[Array] = ()) -> None:
    """By these `dates`, the labels of the fitted rows, and any argument along them."""
    tables = [*map(Table, dates), *(model.tables[name] for name in model.along_rows)]
    _require(model, "The rows", [Table(model.y, model.rows.labels), *tables])


def require_new_rows_oldest_first(model: Model, given: Iterable[Table]) -> None:
    """New rows are run after the fitted ones, in the order in which they are given."""
    _require(model, "The rows of given", given)


def _require(model: Model, subject: str, tables: Iterable[Table]) -> None:
    found = [dates for table in tables for dates in _dates(table)]
    if found and all(map(_out_of_order, found)) and reads_their_order(model):
        dates = found[0]
        at = int(np.argmax(dates[1:] < dates[:-1]))
        raise DataError(
            f"{subject} do not run oldest first: {dates[at]} is followed by {dates[at + 1]}, and "
            "the model reads their order as time. Sort them by date; or, if "
            "this order is meant, pass them without their dates."
        )


def _dates(table: Table) -> list[pd.Index]:
    """Each level of its index, and each of its columns, that holds several dates."""
    index = table.index
    found = [] if index is None else [index.get_level_values(i) for i in range(index.nlevels)]
    if not table.numeric:
        found += [pd.Index(list(c)) for c in table.values.reshape(len(table.values), -1).T]
    return [each.dropna() for each in found if are_dates(each.dropna()) and each.nunique() > 1]


def _out_of_order(dates: pd.Index) -> bool:
    """A panel's dates repeat, and step back wherever a new series starts."""
    back, forward = (dates[1:] < dates[:-1]).sum(), (dates[1:] > dates[:-1]).sum()
    return bool(back > (0 if dates.is_unique else forward))


def has_dynamics(model: Model) -> bool:
    """Whether the model says itself how a row follows from others, directly or through states."""
    if model.independent:
        return False
    has_states = any(site.shape[:1] == (len(model),) for site in model.graph.sites.values())
    return has_states or not _is_exchangeable(model)


def reads_their_order(model: Model) -> bool:
    if not model.independent:
        return not _is_exchangeable(model)
    simulator, forwards = model.simulator, np.arange(len(model))
    if not model.covariates or simulator.row_wise:
        return False
    # A model that centres its covariates can be reversed. One that numbers groups as it meets them
    # cannot, but it knows them again after the fitted rows.
    return not any(
        simulator.alike(model.at_rows(rows), slice(None), rows)
        for rows in (forwards[::-1], np.r_[forwards, forwards[::-1]])
    )


def _is_exchangeable(model: Model) -> bool:
    """Whether shuffling the rows leaves the density as it is, as with a mask or a process over a
    covariate. Variables as long as the rows either move with them, or are picked by an index."""
    rng, graph, n = np.random.default_rng(0), model.graph, len(model)
    if any(len(model.tables[name].values) != n for name in model.along_rows):
        return False  # it keeps some rows for its lags
    order = rng.permutation(n) if n > 4 else np.roll(np.arange(n), 1)
    moved = {name: arguments.take(model.arguments[name], order) for name in model.along_rows}
    shuffled = model.rebuilt(moved)
    if shuffled is None or np.array_equal(shuffled.observed, graph.observed, equal_nan=True):
        return False  # it holds its own data, so there is no telling
    # Imputed values are all equal, so that it does not matter which gap each one fills.
    free = {
        name: np.zeros(site.start.shape)
        if name.endswith("_unobserved")
        else site.start + rng.uniform(0.3, 0.7, site.start.shape)
        for name, site in graph.sites.items()
        if site.start is not None
    }
    values: dict[str, Array] = {k: np.asarray(v) for k, v in graph.constrain(free).items()}
    with_rows = {k: v[order] if v.shape[:1] == (n,) else v for k, v in values.items()}
    before = graph.log_joint(values)
    return graph.outcome in before and any(
        all(np.isclose(after.get(name, np.nan), term, rtol=1e-9) for name, term in before.items())
        for after in map(shuffled.log_joint, (values, with_rows))
    )
