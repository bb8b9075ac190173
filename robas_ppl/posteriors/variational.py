"""Draws from a variational fit that the user made, in NumPyro or PyMC."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.models.model import Model

_DRAWS = 1000


def is_svi(fit: object) -> bool:
    return type(fit).__module__ == "numpyro.infer.svi"


def is_of_pymc(fit: object) -> bool:
    return type(fit).__module__.startswith("pymc.variational")


def sample_pymc(fit: Any) -> Any:
    """From an approximation, or from the inference object that holds one."""
    if not len(getattr(fit, "hist", ())):
        raise SettingError("The variational fit has not been run. Pass what pm.fit() returns.")
    return getattr(fit, "approx", fit).sample(_DRAWS, random_seed=0)


def parameters(fit: Any, guide: object) -> dict[str, Any]:
    """What an `SVI` has learnt."""
    learnt = getattr(fit, "params", fit)
    if not (callable(guide) and isinstance(learnt, Mapping)):
        raise SettingError(
            "For NumPyro's SVI, pass what its run() returns, and its guide: "
            "Trace(svi.run(...), guide=guide)."
        )
    return dict(learnt)


def sample_guide(
    guide: Callable[..., Any], learnt: Mapping[str, Any], model: Model
) -> dict[str, Array]:
    """`(1, draw, ...)`, with any `numpyro.param` of the model at the value that was learnt."""
    from numpyro.infer import Predictive

    key, sites = jax.random.key(0), model.graph.sites
    try:
        trace = handlers.trace(handlers.seed(guide, key)).get_trace(**model.arguments)
        needed = {name for name, site in trace.items() if site["type"] == "param"}
        needed |= {name for name, site in sites.items() if site.fixed is not None}
        # NumPyro would leave a missing parameter at its starting value, and say nothing.
        if missing := sorted(needed - learnt.keys()):
            raise DataError(
                f"The variational fit lacks {missing}, and holds {list(learnt)}. Pass the guide "
                "that it was made with, for this model."
            )
        # Some automatic guides, such as Laplace's, are a single point when they are called.
        if hasattr(guide, "sample_posterior"):
            made = guide.sample_posterior(key, learnt, sample_shape=(_DRAWS,), **model.arguments)
        else:
            made = Predictive(guide, params=learnt, num_samples=_DRAWS)(key, **model.arguments)
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"The guide failed on the model's arguments ({error!r}). Pass the guide that the fit "
            "was made with, and give its arguments the model's names."
        ) from error
    constant = {
        name: np.broadcast_to(learnt[name], (_DRAWS, *np.shape(learnt[name])))
        for name, site in sites.items()
        if site.fixed is not None
    }
    drawn = {name: np.asarray(values) for name, values in made.items() if name in sites}
    return {name: values[None] for name, values in (drawn | constant).items()}
