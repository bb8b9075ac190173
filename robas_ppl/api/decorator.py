"""`@robust_decision`."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.api.fit import Fit
from robas_ppl.api.fits import Fits, fit_each
from robas_ppl.core import runtime
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import warn
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.decision.answer import refuse_early
from robas_ppl.fitting import fitted as fitting
from robas_ppl.fitting import saving
from robas_ppl.fitting.binding import Specification
from robas_ppl.fitting.settings import Settings
from robas_ppl.fitting.time_setting import Time
from robas_ppl.models.user_model import holds_its_data
from robas_ppl.posteriors.base import Posterior
from robas_ppl.results import fit_file

_PRIVATE = ("tuning", "is_timeless")


class RobustModel:
    """A model with a decision attached. It can still be called, sampled and pickled."""

    def __init__(self, model: Any, settings: Settings) -> None:
        if not holds_its_data(model):
            functools.update_wrapper(self, model, updated=())
        self._model, self._settings = model, settings
        self._specification = Specification(model, settings)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model if holds_its_data(self._model) else self._model(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._specification,)

    def using(self, **settings: Any) -> "RobustModel":
        """A copy with some of `robust_decision`'s settings changed."""
        valid = [field.name for field in fields(Settings) if field.name not in _PRIVATE]
        if unknown := set(settings) - set(valid):
            raise SettingError(f"using() takes the settings {valid}, not {sorted(unknown)}.")
        return RobustModel(self._model, replace(self._settings, **settings))

    def fit(self, /, *args: Any, **kwargs: Any) -> Fit:
        """Fit the posterior. Takes the model's own arguments, and any that `time` names."""
        with runtime.modelling(), self._settings.counting_calls(to_fit=True):
            model, stamps = self._specification.with_stamps(args, kwargs)
            refuse_early(model, self._settings)
            fitted = fitting.fit(model, self._settings, stamps=stamps)
        warn(fitted.notes)
        return Fit(fitted)

    def fit_each(
        self,
        data: Any,
        /,
        by: str | Sequence[str],
        *,
        executor: Any = None,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        constants: Mapping[str, Any] | None = None,
        pool: bool = False,
    ) -> Fits:
        """Fit each series of a long frame on its own, just as `fit` would.

        A series that fails is listed in the result's `failures`, and loses no other.

        Parameters
        ----------
        data
            A pandas or polars DataFrame. A column that has an argument's name is that argument.
            The rows of a series keep their order, and need not be next to each other.
        by
            The column, or columns, that say which series a row belongs to.
        executor
            A `concurrent.futures.Executor` or a Dask client. It gives the same numbers, and the
            result's `decide` uses it too.
        columns
            For an argument with another name, its column; or a list, to pass it a frame.
        constants
            The arguments that are the same for every series.
        pool
            With `time`, let the series learn from each other how fast a level moves, and the shape
            of the errors. It helps those that are short.
        """
        fits = fit_each(self._model, self._settings, data, by, executor, columns, constants, pool)
        warn(fits._notes)
        return fits

    def load(self, path: str | os.PathLike[str], /, **arguments: Any) -> Fit:
        """The fit that `Fit.save` wrote. Nothing is fitted again.

        The data, posterior, marks and seed are the file's; the cost and the set are this model's.
        A file from another model, or from this one before a change, is refused.

        Parameters
        ----------
        path
            The file.
        arguments
            Those arguments of the model that a file cannot hold, such as functions.
        """
        with runtime.modelling():
            fitted = saving.restore(fit_file.read(path), self._model, self._settings, arguments)
        warn(fitted.notes)
        return Fit(fitted)


def _unpickled(specification: Specification) -> RobustModel:
    return RobustModel(specification.model, specification.settings)


def robust_decision(
    model: Any = None,
    *,
    cost: Cost,
    posterior: Posterior | None = None,
    ambiguity: Ambiguity | None = None,
    outcome: str | None = None,
    covariates: Sequence[str] = (),
    seed: int = 0,
    progress: bool = True,
    subject_to: Sequence[AnyLimit] = (),
    outliers: Literal["errors", "real"] | None = None,
    calibrate: bool | None = None,
    time: bool | str | Time | None = None,
) -> Any:
    """Attach a decision to a model. Use it as a decorator, or call it on the model.

    Parameters
    ----------
    model
        A NumPyro model, a function that returns a `pm.Model`, a `pm.Model`, a Bambi model, or a
        fitted `MMM` of PyMC-Marketing, whose own draws are used.
    cost
        What to minimise.
    posterior
        How the model is fitted. None gives the model's own posterior without the rows that are
        errors; for a simulator, by `SMC` or `NPLMMD`. The summary says by which method, and why.
    ambiguity
        The set of distributions around the predictive to guard against. None takes `MMD()`
        for independent rows, and `KL()` with `time`, and for forecasts, fitted or new groups, and
        dependent rows.
    outcome
        The observed site that the cost depends on, if there are several. If there is one, it may
        be any other variable, which `decide` and `predict` then take as their `outcome`.
    covariates
        The arguments (or `pm.Data`) that have one row per observation, and are known before the
        decision is made. Only a named `NPLMMD` or `Empirical` needs them; otherwise they are found.
    seed
        The same seed gives the same result.
    progress
        Show a progress bar during long fits and decisions.
    subject_to
        `ServiceLevel`, `FillRate` and `Limit`, each of which holds for every distribution in the
        set. With any, the default set is `KL()`.
    outliers
        None judges the rows, and warns whenever the verdict matters to the decision. `"errors"`
        does the same without that warning. Under `"real"` every row counts.
    calibrate
        Whether the rows correct the predictive: its shape, the scale of its noise, and without the
        errors. None does so unless `posterior` is named and `time` is not set.
    time
        Set it if the rows arrive in time: True, the name of their dates, or a `Time`. The level may
        then drift, and errors made ahead calibrate the predictive. False says that the order does
        not matter, and so stops the warnings that name `time`.

    Returns
    -------
    A `RobustModel`, or a decorator that makes one. Nothing is run.
    """
    settings = Settings(
        cost,
        posterior,
        ambiguity,
        outcome,
        covariates,  # type: ignore[arg-type]
        seed,
        progress,
        subject_to,  # type: ignore[arg-type]
        outliers,
        calibrate,
        time,  # type: ignore[arg-type]
    )

    def decorate(model: Callable[..., Any]) -> RobustModel:
        model = model._model if isinstance(model, RobustModel) else model
        if not (callable(model) or holds_its_data(model)):
            raise SettingError(
                f"model must be a function or a pm.Model or bmb.Model, or an MMM, not {model!r}."
            )
        return RobustModel(model, settings)

    return decorate if model is None else decorate(model)
