"""`@robust_decision`."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import cloudpickle

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import runtime
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import warn
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.models.bambi import adapted, is_bambi_model
from robas_ppl.models.model import Model
from robas_ppl.models.user_model import is_pymc_model
from robas_ppl.posteriors.base import Posterior
from robas_ppl.results import fit_file
from robas_ppl.workflow import binding, saving
from robas_ppl.workflow.fit import Fit
from robas_ppl.workflow.fits import Fits, fit_each
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.settings import Settings


class RobustModel:
    """A model with a decision attached. It can still be called, sampled and pickled."""

    def __init__(self, model: Any, settings: Settings) -> None:
        if not _holds_its_data(model):
            functools.update_wrapper(self, model, updated=())
        self._model, self._settings = model, settings

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model if _holds_its_data(self._model) else self._model(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle finds a function by name, but decorating gave that name to this wrapper.
        return _unpickled, (cloudpickle.dumps((adapted(self._model), self._settings)),)

    def using(self, **settings: Any) -> "RobustModel":
        """A copy with some of `robust_decision`'s settings changed."""
        valid = [field.name for field in fields(Settings)]
        if unknown := set(settings) - set(valid):
            raise SettingError(f"using() takes the settings {valid}, not {sorted(unknown)}.")
        return RobustModel(self._model, replace(self._settings, **settings))

    def _with_data(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Model:
        return binding.with_data(self._model, self._settings, args, kwargs)

    def fit(self, /, *args: Any, **kwargs: Any) -> Fit:
        """Fit the posterior. Takes exactly the model's own arguments."""
        with runtime.modelling():
            model = self._with_data(args, kwargs)
            binding.refuse_early(model, self._settings)
            fitted = FittedModel.fit(model, self._settings)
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
        """
        fits = fit_each(self._model, self._settings, data, by, executor, columns, constants)
        warn(fits._notes)
        return fits

    def load(self, path: str | os.PathLike[str], /, **arguments: Any) -> Fit:
        """The fit that `Fit.save` wrote. Nothing is fitted again.

        The data, the posterior and the seed are the file's; the cost and the set are this model's.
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


def _holds_its_data(model: object) -> bool:
    return is_pymc_model(model) or is_bambi_model(model)


def _unpickled(payload: bytes) -> RobustModel:
    return RobustModel(*cloudpickle.loads(payload))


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
) -> Any:
    """Attach a decision to a model. Use it as a decorator, or call it on the model.

    Parameters
    ----------
    model
        A NumPyro model, a function that returns a `pm.Model`, a `pm.Model`, or a Bambi model.
    cost
        What to minimise.
    posterior
        How the model is fitted. None takes `NPLMMD()` where that is sound, and otherwise
        `RobustNUTS()` or `NUTS()`. The summary says which, and why.
    ambiguity
        The set of distributions around the predictive to guard against. None takes `MMD()`
        for independent rows, and `KL()` for forecasts, fitted or new groups, and dependent rows.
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

    Returns
    -------
    A `RobustModel`, or a decorator that makes one. Nothing is run.
    """
    settings = Settings(cost, posterior, ambiguity, outcome, covariates, seed, progress, subject_to)  # type: ignore[arg-type]

    def decorate(model: Callable[..., Any]) -> RobustModel:
        model = model._model if isinstance(model, RobustModel) else model
        if not (callable(model) or _holds_its_data(model)):
            raise SettingError(
                f"model must be a function or a pm.Model or bmb.Model, not {model!r}."
            )
        return RobustModel(model, settings)

    return decorate if model is None else decorate(model)
