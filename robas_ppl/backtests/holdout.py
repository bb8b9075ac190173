"""A model's data, cut into rows to fit and rows to score, with the question that joins them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from robas_ppl.backtests import unseen_groups
from robas_ppl.core.data import Array, Table
from robas_ppl.core.errors import DataError, ModelError, SettingError
from robas_ppl.core.splits import Pair
from robas_ppl.models import arguments, query
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query

# What `decide` takes as `given`, or a function from the held-out rows' positions to that.
Given: TypeAlias = Mapping[str, Any] | Callable[[Array], Any]

ROLLING_ORIGIN = (
    "Give splits that roll forward in time, such as TimeSeriesSplit(5, test_size=1), or pairs such "
    "as (range(60), range(60, 61))."
)


@dataclass(frozen=True)
class Forecast:
    """A variable that stands for all the held-out rows, and what the model needs to make it."""

    outcome: str
    given: Given | None


@dataclass(frozen=True)
class Split:
    """One origin or fold.

    Attributes
    ----------
    truth
        What came: a row for each decision that is scored.
    """

    training: Model
    asked: Query
    truth: Array


class Holdout:
    """Positions count the rows of the data as they were passed, those kept for lags included.

    Attributes
    ----------
    ordered
        Whether the rows are not known to be independent, and so can be cut only in time order.
    table
        The outcome at each position; NaN where the model does not observe it.
    """

    def __init__(self, model: Model, forecast: Forecast | None) -> None:
        self.model, self.forecast = model.with_covariates_found(), forecast
        self.ordered = not self.model.independent
        self.table = by_position(self.model) if self.ordered else self.model.outcome_table

    def check(self, pairs: list[Pair]) -> None:
        """Refuse splits on which a score would be dishonest, or could not be had."""
        if not self.ordered:
            return
        name = self.model.graph.outcome
        for number, (train, test) in enumerate(pairs):
            if (np.diff(np.r_[train, test]) != 1).any():
                raise SettingError(
                    f"The rows of {name!r} cannot be taken as independent, so a fit needs an "
                    "unbroken run of them, and predicts the rows that come straight after. Split "
                    f"{number} is shuffled, or has a gap. {ROLLING_ORIGIN}"
                )
            if len(test) > 1 and self.forecast is None and not _covariates(self.model):
                raise SettingError(
                    f"Split {number} holds out {len(test)} rows, but without outcome= this model "
                    "decides for the next row alone. Hold out one row at a time (test_size=1), or "
                    'name a forecast of them all: given={"future": '
                    f'{len(test)}}}, outcome="y_forecast".'
                )
            if (missing := np.isnan(self.table.values[test]).any(axis=1)).any():
                raise DataError(
                    f"Split {number} holds out position {test[missing][0]}, where {name!r} is "
                    "missing or masked, so there is nothing to score against. Leave that split out."
                )

    def split(self, train: Array, test: Array) -> Split:
        self.check([(train, test)])
        if self.ordered:
            training = self._fitted_on(train)
            rows, truth = self._new_rows(training, test), self.table.values[test]
        else:
            whole, training = unseen_groups.subset(self.model, train)
            rows, truth = whole.given(test), whole.y[test]
        if self.forecast is None:
            return Split(training, Query(rows), truth)
        asked = _forecast_query(self.forecast, training, rows, test)
        return Split(training, asked, truth.reshape(1, -1))

    def for_a_rival(
        self, split: Split, train: Array, test: Array
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The training arguments, and what is known of the held-out rows, in the user's terms."""
        data, rows = dict(split.training.original), dict(split.asked.rows)
        if not self.ordered:
            # The split may have numbered the groups anew.
            data |= self.model.given(train)
            if self.forecast is None or self.forecast.given is None:
                rows = self.model.given(test)
        origin = self.model.origin
        if origin and origin.column is not None and origin.argument in rows:
            labels = self.model.tables[origin.argument].columns
            rows[origin.argument] = without_column(rows[origin.argument], origin.column, labels)
        return data, {**split.asked.changes, **rows}

    def _entries(self, positions: Array, *, opening: bool) -> dict[int, Array]:
        """For each length that an argument along the rows may have, its entries at `positions`.

        One as long as the outcome lacks the rows kept for lags. An `opening` run spends its own
        first rows on those.
        """
        total, lags = len(self.table.values), _lags(self.model, len(self.table.values))
        return {total - lags: positions[lags if opening else 0 :] - lags, total: positions}

    def _fitted_on(self, train: Array) -> Model:
        """The model as if the user had passed only this run of rows."""
        model, entries = self.model, self._entries(train, opening=True)
        cut = dict(model.original)
        for name, table in model.tables.items():
            if len(table.values) in entries:
                cut[name] = arguments.take(cut[name], entries[len(table.values)])
            elif len(table.values) > len(self.table.values) and train[0] > 0:
                raise DataError(
                    f"{name} is longer than the outcome's data, so it is unclear where it starts "
                    "for a later window. Start every split at the first row."
                )
        counts = {n: len(entries[v]) for n, v in cut.items() if type(v) is int and v in entries}
        training = Model(model.fn, cut | counts, model.graph.outcome, model.covariates)
        seen, lags = by_position(training).values, _lags(model, len(self.table.values))
        wanted = self.table.values[train]
        if seen.shape != wanted.shape or not np.allclose(
            seen[lags:], wanted[lags:], atol=0, equal_nan=True
        ):
            raise ModelError(
                f"With its arguments cut to {len(train)} rows, the model does not observe those "
                f"rows of {model.graph.outcome!r}. Make it a function of its data, and centre or "
                "scale them outside it."
            )
        return training.with_covariates_found()

    def _new_rows(self, training: Model, test: Array) -> dict[str, Any]:
        """What is known of the held-out rows beforehand, which is never their outcome."""
        model, entries, rows = self.model, self._entries(test, opening=False), {}
        for name in _covariates(model):
            if name in query.row_arguments(training):
                at = entries.get(len(model.tables[name].values), test)
                rows[name] = arguments.take(model.original[name], at)
        origin = model.origin
        if origin and origin.column is not None and origin.argument in rows:
            frame = rows[origin.argument]
            if hasattr(frame, "columns"):
                others = [c for i, c in enumerate(frame.columns) if i != origin.column]
                rows[origin.argument] = frame[others]
            elif len(test) > 1:
                raise DataError(
                    f"{origin.argument} holds the outcome beside the covariates, so later held-out "
                    "rows would see earlier ones. Pass it as a DataFrame, or as two arguments."
                )
        return rows


def without_column(rows: Any, position: int, labels: pd.Index | None) -> Any:
    """A table without the outcome's column. An array keeps its shape, and has NaN there."""
    if labels is not None and isinstance(rows, Mapping):
        return {label: column for label, column in rows.items() if label != labels[position]}
    if labels is not None and hasattr(rows, "columns"):
        return rows[[label for label in rows.columns if label != labels[position]]]
    hidden = np.array(rows, float)
    hidden[:, position] = np.nan
    return hidden


def _covariates(model: Model) -> list[str]:
    """The arguments along dependent rows that hold something besides the outcome."""
    origin = model.origin
    if origin is None:
        return [name for name in query.row_arguments(model) if name not in model.sources]
    only_outcome = origin.column is not None and model.tables[origin.argument].values.shape[1] == 1
    return [n for n in query.row_arguments(model) if not (only_outcome and n == origin.argument)]


def _positions(model: Model) -> tuple[Array, int]:
    """Where the outcome's rows stand among the data's, and how many rows the data have."""
    if model.origin is not None:
        return model.origin.rows, len(model.tables[model.origin.argument].values)
    # A transformed outcome is taken to be the end of the shortest argument that could hold it.
    lengths = [len(table.values) for table in model.tables.values()]
    total = min((length for length in lengths if length >= len(model)), default=len(model))
    return np.arange(total - len(model), total), total


def _lags(model: Model, total: int) -> int:
    """How many opening rows the model does not observe; none if it skips later rows too."""
    first = int(_positions(model)[0][0])
    return first if first + len(model) == total else 0


def by_position(model: Model) -> Table:
    positions, total = _positions(model)
    values, present = np.full((total, model.columns.size), np.nan), model.graph.present
    values[positions[present]] = model.graph.observed.reshape(len(model), -1)[present]
    return Table(values, model.tables[model.origin.argument].index if model.origin else None)


def _forecast_query(
    forecast: Forecast, training: Model, rows: dict[str, Any], test: Array
) -> Query:
    if forecast.given is not None:
        given = forecast.given(test) if callable(forecast.given) else forecast.given
        return query.read(training, given, forecast.outcome)
    if not rows and forecast.outcome == training.graph.outcome:
        raise SettingError(
            f"Without covariates or given=, outcome={forecast.outcome!r} is the fitted rows again, "
            "and no forecast. Name a variable that holds the next rows."
        )
    return Query(rows, outcome=forecast.outcome)
