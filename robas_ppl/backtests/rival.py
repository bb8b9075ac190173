"""A user's plain function as a method in a comparison."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import DataError, InfeasibleError, SettingError
from robas_ppl.costs.base import Loss
from robas_ppl.decision import own_decision

_NOT_NUMBERS = (
    " A plain function in methods returns the decision; if this one is a model, decorate it with "
    "robust_decision."
)
_NO_ROWS = " A decision for each row needs covariates, and a function that takes given."
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class RivalError(SettingError):
    """A mistake in a rival that every split would repeat, so it stops the comparison."""


@dataclass(frozen=True)
class Rival:
    """A function from training data, and from `given` if it takes that, to a decision."""

    label: str
    fn: Callable[..., object]

    def takes(self, name: str) -> bool:
        return name in inspect.signature(self.fn).parameters

    def call(self, data: Mapping[str, object], given: Mapping[str, object], only: str) -> object:
        """Pass the arguments that it names. `only` is the data's sole name, or else empty."""
        parameters = inspect.signature(self.fn).parameters
        offered = {**data, "given": dict(given)} if self.takes("given") else dict(data)
        required = [
            p for p in parameters.values() if p.default is p.empty and p.kind not in _VARIADIC
        ]
        missing = [p.name for p in required if p.name not in offered]
        named = {name: value for name, value in offered.items() if name in parameters}
        if only and only not in parameters and missing == [next(iter(parameters), None)]:
            return self.fn(data[only], **named)
        if missing:
            raise RivalError(
                f"The function {self.label!r} takes {missing}, which the data do not have. Name "
                f"its arguments among {list(data)}, and given for the held-out covariates."
            )
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return self.fn(**(offered if takes_all else named))

    def read(self, returned: object, loss: Loss, rows: Axis | None) -> list[Array]:
        """The loss's `x` for the one decision that was returned, or for each of `rows`."""
        name = f"The decision of {self.label!r}"
        try:
            table = own_decision.numbers(name, returned, _NOT_NUMBERS)
            rows = rows if self.takes("given") else None
            values = own_decision.in_order(name, table, loss.axes, rows, "" if rows else _NO_ROWS)
        except DataError as error:
            raise RivalError(str(error)) from error
        if not np.isfinite(values).all():
            raise DataError(f"{name} has missing or infinite values.")
        return [_with_helpers(name, decision, loss) for decision in values]


def held_out_rows(given: Mapping[str, object], count: int) -> Axis:
    """The held-out rows, with the labels that the function saw on them."""
    indexes = [v.index for v in given.values() if isinstance(v, pd.Series | pd.DataFrame)]
    return Axis("row", count, indexes[0] if indexes else None)


def _with_helpers(name: str, decision: Array, loss: Loss) -> Array:
    """With the loss's helper variables. A decision that no other method could make is refused."""
    if broken := own_decision.broken(decision, loss):
        raise InfeasibleError(
            f"{name}, {np.array2string(decision, precision=4, threshold=12)}, {broken}"
        )
    return own_decision.with_helpers(decision, loss)
