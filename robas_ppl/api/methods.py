"""The methods that `compare` and `backtest` take."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import KL, BayesianKL, ExpectedKL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.ambiguity.transport.wasserstein import Wasserstein
from robas_ppl.api.decorator import RobustModel
from robas_ppl.backtests.holdout import Forecast, Given
from robas_ppl.backtests.rival import Rival
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Cost
from robas_ppl.costs.cvar import CVaR
from robas_ppl.costs.total import Total
from robas_ppl.fitting.binding import Specification
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.empirical import Empirical
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.results.objective import Objective

# The model as it was decorated.
DEFAULT = "default"
METHODS: dict[str, tuple[type[Posterior], type[Ambiguity]]] = {
    "robas": (NPLMMD, MMD),
    "bas_pp": (NUTS, KL),
    "bas_pe": (NUTS, ExpectedKL),
    "bdro": (NUTS, BayesianKL),
    "bayes": (NUTS, Nominal),
    "empirical_mmd": (Empirical, MMD),
    "wasserstein": (Empirical, Wasserstein),
    "saa": (Empirical, Nominal),
}
# A name, a configured model, or a plain function from training data to a decision.
Method: TypeAlias = str | RobustModel | Callable[..., object]


def objective_of(cost: Cost) -> Objective:
    if isinstance(cost, Total):
        return objective_of(cost.cost)
    return (
        Objective(float(cost.level), float(cost.weight)) if isinstance(cost, CVaR) else Objective()
    )


def forecast_of(given: Given | None, outcome: str | None) -> Forecast | None:
    if not isinstance(outcome, str | None):
        raise SettingError(f"outcome must be the name of a variable, not {outcome!r}.")
    if not (given is None or isinstance(given, Mapping) or callable(given)):
        raise SettingError(
            'given must be a dict of arguments, such as {"future": 7}, or a function from the '
            f"held-out rows' positions to one, not {given!r}."
        )
    if outcome is None and given is not None:
        raise SettingError(
            "given is for a forecast, so name that with outcome=. To score row by row, leave given "
            "out: the held-out rows' covariates are taken from data."
        )
    return None if outcome is None else Forecast(outcome, given)


def configure(model: RobustModel, methods: Any) -> dict[str, Specification | Rival]:
    configured: dict[str, Specification | Rival] = {}
    for label, method in _labelled(methods).items():
        if isinstance(method, str) and method == DEFAULT:
            method = model
        elif isinstance(method, str) and method in METHODS:
            own, (posterior, ambiguity) = model._specification.settings, METHODS[method]
            method = model.using(
                posterior=own.posterior if type(own.posterior) is posterior else posterior(),
                ambiguity=own.ambiguity if type(own.ambiguity) is ambiguity else ambiguity(),
                calibrate=own.calibrate if type(own.posterior) is posterior else None,
                time=False,
            )
        if isinstance(method, RobustModel):
            configured[label] = method.using(progress=False)._specification
        elif callable(method):
            configured[label] = Rival(label, method)
        else:
            raise SettingError(
                f"methods takes the names {[DEFAULT, *METHODS]}, or a dict of configured models "
                f"and plain functions, not {method!r}."
            )
    if not configured:
        raise SettingError("methods is empty. Name at least one.")
    return configured


def _labelled(methods: Any) -> dict[str, Method]:
    """In a list, a function or a model goes by its own name."""
    if isinstance(methods, Mapping):
        return {str(label): method for label, method in methods.items()}
    labelled: dict[str, Method] = {}
    for method in [methods] if isinstance(methods, str) or callable(methods) else methods:
        label = getattr(method, "__name__", str(method))
        if labelled.setdefault(label, method) != method:
            raise SettingError(f"Two methods are called {label!r}. Label them in a dict.")
    return labelled


def sharing_a_fit(configured: dict[str, Specification]) -> list[dict[str, Specification]]:
    groups: dict[Any, dict[str, Specification]] = {}
    for label, method in configured.items():
        s = method.settings
        values = [
            v if isinstance(v, int | float | str) else id(v)
            for v in (vars(s.posterior) if s.posterior else {}).values()
        ]
        # A rule that needs the posterior's kernel decides which posterior is chosen.
        kind = type(s.posterior) if s.posterior else _needs_a_kernel(s.ambiguity)
        key = (
            id(method.model),
            kind,
            *values,
            s.outcome,
            s.covariates,
            s.seed,
            s.outliers,
            s.calibrate,
            s.time,
            s.tuning,
        )
        groups.setdefault(key, {})[label] = method
    return list(groups.values())


def _needs_a_kernel(ambiguity: Ambiguity | None) -> bool:
    return ambiguity is not None and ambiguity._rule._uses_posterior_kernel
