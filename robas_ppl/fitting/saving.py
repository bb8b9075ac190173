"""From a fitted model to what can be saved, and back."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from robas_ppl.core.errors import DataError, ModelError, SettingError
from robas_ppl.fitting import saved_time
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.fingerprint import fingerprint, shapes
from robas_ppl.models.model import Model
from robas_ppl.models.user_model import adapted, as_function
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.empirical import Empirical
from robas_ppl.posteriors.laplace.posterior import Laplace
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts.posterior import RobustNUTS
from robas_ppl.posteriors.smc.posterior import SMC
from robas_ppl.posteriors.trace import Trace
from robas_ppl.results import fit_file
from robas_ppl.results.fit_file import SavedFit, Stored

_POSTERIORS: dict[str, type[Posterior]] = {
    kind.__name__: kind for kind in (Empirical, Laplace, NPLMMD, NUTS, RobustNUTS, SMC, Trace)
}


def to_saved(fitted: Fitted) -> SavedFit:
    """The fit without the user's code."""
    fitted.require_unchanged()
    model, settings = fitted.model, fitted.settings
    return SavedFit(
        Stored(model.original),
        settings.covariates,
        settings.seed,
        fitted.estimate.method,
        Stored(settings.posterior._arguments() if settings.posterior else {}),
        fingerprint(model, fitted.draws),
        fitted.reported_draws,
        fitted.estimate.marks,
        settings.calibrate,
        saved_time.plain(fitted),
    )


def save(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    """The content is loaded before it is written, so no good file gives way to a useless one."""
    content = fit_file.to_bytes(to_saved(fitted))
    try:
        saved = fit_file.from_bytes(content, "The file")
        passed = {name: fitted.model.original[name] for name in saved.arguments.missing}
        _model_again(saved, fitted.model.fn, fitted.settings, passed)
    except Exception as error:
        raise DataError(
            f"The fit was not saved, because it would not load again ({error!r}). Fit it on plain "
            "arrays or frames, or keep it with pickle."
        ) from error
    fit_file.write(content, path)


def restore(
    saved: SavedFit, user_model: Any, settings: Settings, passed: Mapping[str, Any]
) -> Fitted:
    """The fit again. It keeps its posterior, data, marks and seed, and takes the cost and set."""
    model, settings = _model_again(saved, user_model, settings, passed)
    return saved_time.restored(model, settings, saved)


def _model_again(
    saved: SavedFit, user_model: Any, settings: Settings, passed: Mapping[str, Any]
) -> tuple[Model, Settings]:
    missing = saved.arguments.missing
    if set(passed) != set(missing):
        wanted = "".join(f", {name}=..." for name in missing)
        raise DataError(
            f"The file holds all the model's arguments except {list(missing)}, but load() was "
            f"given {list(passed)}. Call load(path{wanted})."
        )
    settings = replace(
        settings,
        posterior=_posterior(saved, settings.posterior),
        covariates=saved.covariates,
        seed=saved.seed,
        calibrate=saved.calibrate if settings.calibrate is None else settings.calibrate,
    )
    arguments = {**saved.arguments.values, **passed}
    try:
        fn = as_function(adapted(user_model), arguments)
        model = Model(fn, arguments, saved.fingerprint.outcome, settings.covariates)
    except (DataError, ModelError, SettingError) as error:
        raise _another_model(f"this one cannot run on its data ({error})") from error
    with settings.counting_calls(to_fit=True):
        _ = model.independent  # checked as it was for the fit
    if shapes(model) != saved.fingerprint.shapes:
        raise _another_model(
            f"its variables are {saved.fingerprint.shapes}, and this one's {shapes(model)}"
        )
    if difference := saved.fingerprint.difference(fingerprint(model, saved.draws)):
        raise ModelError(
            f"The model is not the same as when this fit was saved: {difference}. Restore the "
            "model, or fit it again."
        )
    return model, settings


def _another_model(reason: str) -> ModelError:
    return ModelError(f"This fit is of another model: {reason}. Load it with that model.")


def _posterior(saved: SavedFit, own: Posterior | None) -> Posterior | None:
    """The saved method, which a refit needs; None if it was left to us."""
    if saved.was_chosen:
        return None
    name, stored = saved.method.name, saved.method_settings
    if name == "SMC" and isinstance(own, SMC):
        return replace(own, **stored.values)  # with its executor
    if name in _POSTERIORS and not stored.missing:
        return _POSTERIORS[name](**stored.values)
    if own is not None and type(own).__name__ == name:
        return type(own)(**{**own._arguments(), **stored.values})
    raise SettingError(
        f"This fit was made by {saved.method.description}, which a file cannot hold whole. Load it "
        f"with model.using(posterior={name}(...)), with the settings that it had."
    )
