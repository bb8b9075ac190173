"""A fitted posterior, from which decisions are made."""

import os
from collections.abc import Sequence
from typing import Any

import cloudpickle
import xarray as xr

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import runtime
from robas_ppl.core.data import Axis
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Note, warn
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.decision.answer import answer
from robas_ppl.decision.information.value import ValueOfInformation, value_of_information
from robas_ppl.decision.request import SCENARIOS, Request
from robas_ppl.fitting import asking, marks, saving, updating
from robas_ppl.fitting.binding import decided_variable
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.fitting.groups import groups_of
from robas_ppl.predictive.replicates import for_each_draw
from robas_ppl.results import schema
from robas_ppl.results.fit import predictions
from robas_ppl.results.schema import Result


class Fit:
    """What `fit` returns. Any number of decisions can be made from it without refitting."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        fitted, method = self._fitted, self._fitted.estimate.method.description
        return f"<Fit of {fitted.model.graph.outcome!r} on {fitted.rows.size} rows by {method}>"

    def __reduce__(self) -> tuple[Any, ...]:
        with runtime.modelling():
            saved = saving.to_saved(self._fitted)
        # Plain pickle cannot carry a decorated function, a lambda or a `pm.Model`.
        parts = saved, self._fitted.model.fn, self._fitted.settings
        return _unpickled, (cloudpickle.dumps(parts),)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws and the data to one netCDF file, which the model's `load` reads.

        The file holds no code and no pickle. It replaces any file at `path` in one step, and
        keeps that file's permissions. If it raises, that file is as it was.
        """
        with runtime.modelling():
            saving.save(self._fitted, path)

    def mark(self, *, real: Any = (), errors: Any = ()) -> "Fit":
        """A new fit, with your word on some rows. The others keep their verdict.

        Parameters
        ----------
        real, errors
            The rows that count, and those that do not: their labels, such as dates, or a mask.
            Unless the labels are numbers, a number is a position. A later mark overrules an
            earlier one.
        """
        fitted = self._fitted
        named = marks.read(fitted.rows, real, errors, fitted.estimate.marks)
        with runtime.modelling():
            fitted = fitted.marked(named)
        warn(fitted.notes)
        return Fit(fitted)

    def update(self, /, *args: Any, **kwargs: Any) -> "Fit":
        """A new fit, with these rows after the others. Pass the new rows only, as `fit` takes them.

        With `time`, the level and the errors take them in, and the parameters are fitted again
        when that is due. Without it, they always are. A Bambi model takes a DataFrame.
        """
        with runtime.modelling():
            fitted = updating.update(self._fitted, args, kwargs)
        warn(note for note in fitted.notes if note not in self._fitted.notes)
        return Fit(fitted)

    def to_arviz(self) -> Result:
        """The posterior, its predictive, the data and the diagnostics, without a decision."""
        with runtime.modelling():
            return schema.container(groups_of(self._fitted))

    def predict(
        self,
        *,
        given: Any = None,
        outcome: str | None = None,
        uncensored: bool = False,
        periods: int | None = None,
    ) -> xr.DataArray:
        """The posterior predictive that `decide` would use, with one sample for each draw.

        It takes `decide`'s arguments of the same names. Its dimensions are `chain` and `draw`, then
        `case` if there is a decision per row, then the outcome's columns if it has several.
        """
        fitted = self._fitted
        outcome = outcome or decided_variable(fitted.model, fitted.settings)
        with runtime.modelling():
            fitted = fitted.for_decision(fitted.settings.ambiguity)
            prediction = fitted.predict(asking.read(fitted, given, outcome, uncensored, periods))
            draws, predictor = prediction.draws, prediction.predictor
            if draws is None or predictor is None:
                raise SettingError(
                    "Empirical() has no draws to predict from. Use another posterior."
                )
            axes: tuple[Axis, ...] = (prediction.cases,) if prediction.cases else ()
            axes += (predictor.columns,) if predictor.columns.size > 1 else ()
            shape, seed = tuple(axis.size for axis in axes), fitted.settings.seed
            made = for_each_draw(predictor, draws, shape, len(draws), seed)
        warn(prediction.notes)
        return predictions(outcome or fitted.model.graph.outcome, axes, made, fitted.rows.size)

    def decide(
        self,
        *,
        cost: Cost | None = None,
        ambiguity: Ambiguity | None = None,
        given: Any = None,
        scenarios: int = SCENARIOS,
        outcome: str | None = None,
        joint: bool = False,
        uncensored: bool = False,
        subject_to: Sequence[AnyLimit] | None = None,
        time_limit: float | None = None,
        periods: int | None = None,
    ) -> Result:
        """Make the decision with the least worst-case cost.

        Parameters
        ----------
        cost, ambiguity, subject_to
            In place of those given to `robust_decision`.
        given
            New rows of the covariates, as a DataFrame or `{name: rows}`, with one decision per row;
            new values for any other argument of the model; or `"observed"`, for the fitted rows
            with their own effects. Without it, the decision is for the next row. With `time`, its
            rows are the next periods, or are placed by their dates.
        scenarios
            The number of predictive samples at the centre of the ambiguity set.
        outcome
            Any site or deterministic, such as a forecast. Its values are one outcome's columns.
        joint
            Make one decision for all the rows of `given`, as the columns of one outcome, so that
            constraints and a CVaR apply to them together.
        uncensored
            Decide for a censored outcome as it was before the censoring: demand, and not sales.
        time_limit
            Seconds after which to return the best decision so far, with its gap and a warning. Work
            goes on until every case and radius has a first decision.
        periods
            For a model without covariates: decide for this many next periods, as the columns of one
            outcome.

        Returns
        -------
        The installed ArviZ's container, read as `result[group][variable]`.
        """
        result, notes = self._result(
            Request(
                cost,
                ambiguity,
                given,
                scenarios,
                outcome,
                joint,
                uncensored,
                subject_to,
                time_limit,
                periods=periods,
            )
        )
        warn(notes)
        return result

    def evaluate(
        self,
        x: Any,
        *,
        cost: Cost | None = None,
        ambiguity: Ambiguity | None = None,
        given: Any = None,
        scenarios: int = SCENARIOS,
        outcome: str | None = None,
        joint: bool = False,
        uncensored: bool = False,
        subject_to: Sequence[AnyLimit] | None = None,
        periods: int | None = None,
    ) -> Result:
        """Price your own decision: the result of `decide` with the same arguments, but at `x`.

        `x` is a number, an array, or anything labelled; with `given`, one decision or one for each
        row. The radius is the one that `decide` takes, so `gap` is how much lower the best
        decision's worst-case cost is, and `price_of_robustness` how much lower the best expected
        cost is.
        """
        if x is None:
            raise DataError("x is None. Give the decision to price, or call decide().")
        asked = cost, ambiguity, given, scenarios, outcome, joint, uncensored, subject_to
        result, notes = self._result(Request(*asked, x=x, periods=periods))
        warn(notes)
        return result

    def value_of_information(self, rows: Any = None, **decide: Any) -> ValueOfInformation:
        """What deciding with more data is expected to save: a named pair `(value, error)`.

        Both decisions are those of least expected cost, so the ambiguity set plays no part. With
        several cases the saving is their sum. `error` is its Monte Carlo standard error.

        Parameters
        ----------
        rows
            How many more rows, like the fitted ones; or their covariates, as `given` takes them.
            None values knowing the parameters, which is the most that any data could save.
        decide
            The arguments of `decide`.
        """
        if unknown := decide.keys() - _DECIDE.keys():
            raise SettingError(
                f"value_of_information takes decide's arguments {list(_DECIDE)}, not {unknown}."
            )
        with runtime.modelling():
            found, notes = value_of_information(self._fitted, Request(**_DECIDE | decide), rows)
        warn(notes)
        return found

    def _result(self, request: Request) -> tuple[Result, tuple[Note, ...]]:
        with runtime.modelling():
            decided, notes, discounted, fitted = answer(self._fitted, request, groups_of)
            groups = groups_of(fitted)
        decided["diagnostics"] = schema.merged(decided["diagnostics"], groups["diagnostics"])
        if "discounted" in decided["diagnostics"]:
            decided["diagnostics"]["discounted"].values[:] = discounted
        return schema.container(groups | decided), notes


_DECIDE = dict(Fit.decide.__kwdefaults__ or {})


def _unpickled(payload: bytes) -> Fit:
    saved, fn, settings = cloudpickle.loads(payload)
    with runtime.modelling():
        return Fit(saving.restore(saved, fn, settings, {}))
