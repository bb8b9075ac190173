"""The kinds of model that a user may pass, all as one: a function of named arguments."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

from robas_ppl.core.errors import DataError
from robas_ppl.models import arguments as args_
from robas_ppl.models.bambi import BambiFunction, is_bambi_model
from robas_ppl.models.graph import ModelFunction
from robas_ppl.models.marketing import MarketingFunction, is_marketing_model


def is_pymc_model(value: object) -> bool:
    """Whether `value` is a `pm.Model`, without importing PyMC."""
    return "pymc" in sys.modules and isinstance(value, sys.modules["pymc"].Model)


def holds_its_data(model: object) -> bool:
    kinds = is_pymc_model, is_bambi_model, is_marketing_model
    return any(is_kind(model) for is_kind in kinds)


def adapted(model: Any) -> Any:
    """A Bambi model or an `MMM` as a function, and any other model as it is."""
    if is_marketing_model(model):
        return MarketingFunction(model)
    return BambiFunction(model) if is_bambi_model(model) else model


def named_arguments(model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the arguments of `fit`, by name. An existing `pm.Model`'s are its `pm.Data`."""
    if isinstance(model, BambiFunction | MarketingFunction):
        if not args and kwargs.keys() == model.arguments.keys():
            return args_.snapshot(dict(kwargs))
        if args or kwargs:
            raise DataError(
                "A Bambi model or an MMM holds its data, so pass none: fit(), compare(model, {})."
            )
        return dict(model.arguments)
    if not is_pymc_model(model):
        return args_.snapshot(args_.bind(model, args, kwargs))
    from robas_ppl.models.pymc import snapshot

    held = snapshot.data_arguments(model)
    if args or set(kwargs) - set(held):
        raise DataError(
            f"fit() of an existing model takes only its pm.Data, by name: {list(held)}."
        )
    return held | args_.snapshot(dict(kwargs))


def parameters_of(model: Any) -> dict[str, bool]:
    """The names that `fit` takes, and whether each is required."""
    if isinstance(model, BambiFunction | MarketingFunction):
        return dict.fromkeys(model.arguments, True)
    if not is_pymc_model(model):
        return args_.parameters(model)
    from robas_ppl.models.pymc import snapshot

    return dict.fromkeys(snapshot.data_arguments(model), False)


def as_function(model: Any, names: Collection[str]) -> ModelFunction:
    """The model as a function that takes these arguments by name."""
    if not is_pymc_model(model):
        return args_.by_name(model, names)
    from robas_ppl.models.pymc import snapshot

    return snapshot.as_function(model)
