"""From a fitted model to what can be saved, and back."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from robas_ppl.core.errors import DataError, ModelError, SettingError
from robas_ppl.models.bambi import adapted
from robas_ppl.models.fingerprint import fingerprint, shapes
from robas_ppl.models.model import Model
from robas_ppl.models.user_model import as_function
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.empirical import Empirical
from robas_ppl.posteriors.importance import ImportanceSampling
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts.posterior import RobustNUTS
from robas_ppl.posteriors.trace import Trace
from robas_ppl.results import fit_file
from robas_ppl.results.fit_file import SavedFit, Stored
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.settings import Settings

_POSTERIORS: dict[str, type[Posterior]] = {
    kind.__name__: kind for kind in (Empirical, ImportanceSampling, NPLMMD, NUTS, RobustNUTS, Trace)
}


def to_saved(fitted: FittedModel) -> SavedFit:
    """The fit without the user's code."""
    fitted.require_unchanged()
    model, settings = fitted.model, fitted.settings
    return SavedFit(
        Stored(model.original),
        settings.covariates,
        settings.seed,
        fitted.method,
        Stored(fitted.posterior._arguments()),
        fingerprint(model, fitted.draws),
        fitted.draws,
    )


def save(fitted: FittedModel, path: str | os.PathLike[str]) -> None:
    """The content is loaded before it is written, so no good file gives way to a useless one."""
    content = fit_file.to_bytes(to_saved(fitted))
    try:
        saved = fit_file.from_bytes(content, "The file")
        passed = {name: fitted.model.original[name] for name in saved.arguments.missing}
        own = replace(fitted.settings, posterior=fitted.posterior)
        restore(saved, fitted.model.fn, own, passed)
    except Exception as error:
        raise DataError(
            f"The fit was not saved, because it would not load again ({error!r}). Fit it on plain "
            "arrays or frames, or keep it with pickle."
        ) from error
    fit_file.write(content, path)


def restore(
    saved: SavedFit, user_model: Any, settings: Settings, passed: Mapping[str, Any]
) -> FittedModel:
    """The fit again. It keeps its own posterior, data and seed, and takes the cost and the set."""
    missing = saved.arguments.missing
    if set(passed) != set(missing):
        wanted = "".join(f", {name}=..." for name in missing)
        raise DataError(
            f"The file holds all the model's arguments except {list(missing)}, but load() was "
            f"given {list(passed)}. Call load(path{wanted})."
        )
    posterior = _posterior(saved, settings.posterior)
    settings = replace(
        settings,
        posterior=posterior,
        covariates=saved.covariates,
        seed=saved.seed,
    )
    arguments = {**saved.arguments.values, **passed}
    try:
        fn = as_function(adapted(user_model), arguments)
        model = Model(fn, arguments, saved.fingerprint.outcome, settings.covariates)
    except (DataError, ModelError, SettingError) as error:
        raise _another_model(f"this one cannot run on its data ({error})") from error
    if shapes(model) != saved.fingerprint.shapes:
        raise _another_model(
            f"its variables are {saved.fingerprint.shapes}, and this one's {shapes(model)}"
        )
    if difference := saved.fingerprint.difference(fingerprint(model, saved.draws)):
        raise ModelError(
            f"The model is not the same as when this fit was saved: {difference}. Restore the "
            "model, or fit it again."
        )
    return FittedModel(model, settings, posterior, saved.draws)


def _another_model(reason: str) -> ModelError:
    return ModelError(f"This fit is of another model: {reason}. Load it with that model.")


def _posterior(saved: SavedFit, own: Posterior | None) -> Posterior:
    """The saved method, which a refit for cross-validation needs."""
    name, stored = saved.method.name, saved.method_settings
    if name in _POSTERIORS and not stored.missing:
        return _POSTERIORS[name](**stored.values)
    if own is not None and type(own).__name__ == name:
        return type(own)(**{**own._arguments(), **stored.values})
    raise SettingError(
        f"This fit was made by {saved.method.description}, which a file cannot hold whole. Load it "
        f"with model.using(posterior={name}(...)), with the settings that it had."
    )
