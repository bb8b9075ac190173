"""A user's plain function as a method in a comparison."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Axis, Table, align, read_with_gaps
from robas_ppl.core.errors import DataError, InfeasibleError, SettingError
from robas_ppl.costs.base import Loss

# A constraint may be missed by this share of its terms' size, as by a solver's default accuracy.
_SLACK = 1e-4
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class RivalError(SettingError):
    """A mistake in a rival that every split would repeat, so it stops the comparison."""


@dataclass(frozen=True)
class Rival:
    """A function from training data, and from `given` if it takes that, to a decision."""

    label: str
    fn: Callable[..., object]

    @property
    def takes_given(self) -> bool:
        return "given" in inspect.signature(self.fn).parameters

    def call(self, data: Mapping[str, object], given: Mapping[str, object], only: str) -> object:
        """Pass the arguments that it names. `only` is the data's sole name, or else empty."""
        parameters = inspect.signature(self.fn).parameters
        offered = {**data, "given": dict(given)} if self.takes_given else dict(data)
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
            table = _numbers(name, returned)
            values = _in_order(name, table, loss.axes, rows if self.takes_given else None)
        except DataError as error:
            raise RivalError(str(error)) from error
        if not np.isfinite(values).all():
            raise DataError(f"{name} has missing or infinite values.")
        return [_with_helpers(name, decision, loss) for decision in values]


def held_out_rows(given: Mapping[str, object], count: int) -> Axis:
    """The held-out rows, with the labels that the function saw on them."""
    indexes = [v.index for v in given.values() if isinstance(v, pd.Series | pd.DataFrame)]
    return Axis("row", count, indexes[0] if indexes else None)


def _numbers(name: str, returned: object) -> Table:
    if isinstance(returned, Mapping) and all(np.ndim(v) == 0 for v in returned.values()):
        returned = pd.Series({label: np.asarray(v).item() for label, v in returned.items()})
    table = None if returned is None else read_with_gaps(name, returned)
    if table is None or not table.numeric:
        raise DataError(
            f"{name} is {returned!r:.60}, but it must be numbers. A plain function in methods "
            "returns the decision; if this one is a model, decorate it with robust_decision."
        )
    return table


def _in_order(name: str, table: Table, axes: tuple[Axis, ...], rows: Axis | None) -> Array:
    """The values as `(decisions, entries)`, matched by label where they have labels."""
    # A decision that is one number may come with or without a dimension of length one.
    single = all(axis.size == 1 for axis in axes)
    one_row = Axis("row", 1)
    layouts = [axes] if rows is None else [axes, (rows, *axes)]
    if single:
        layouts = [(one_row,), (one_row, one_row)]
        if rows is not None:
            layouts += [(rows,), (rows, one_row)]
    for layout in layouts:
        if table.values.shape == tuple(axis.size for axis in layout):
            values = table.values.astype(float)
            values = values[align(name, table.index, layout[0])]
            if len(layout) > 1:
                values = values[:, align(name, table.columns, layout[1])]
            return values.reshape(-1, int(np.prod([axis.size for axis in axes])))
    shape = () if single else tuple(axis.size for axis in axes)
    wanted = "one number" if single else f"shape {shape}"
    if not single and axes[-1].labels is not None:
        wanted += f", for {list(axes[-1].labels)[:12]}"
    if rows is not None:
        wanted += f"; or shape {(rows.size, *shape)}, with a decision for each held-out row"
    else:
        wanted += ". A decision for each row needs covariates, and a function that takes given"
    raise DataError(f"{name} has shape {table.values.shape}. Return {wanted}.")


def _with_helpers(name: str, decision: Array, loss: Loss) -> Array:
    """With the loss's helper variables. A decision that no other method could make is refused."""
    x = loss.project(np.r_[decision, np.zeros(loss.size - len(decision))])
    if broken := _broken(decision, x, loss):
        raise InfeasibleError(
            f"{name}, {np.array2string(decision, precision=4, threshold=12)}, {broken}"
        )
    return x


def _broken(decision: Array, x: Array, loss: Loss) -> str:
    """What is wrong with a decision whose projection is `x`, if anything."""
    feasible, slack = loss.feasible, _SLACK * max(np.abs(decision).max(), 1.0)
    if (np.abs(x[: len(decision)] - decision) > slack).any():
        return "is outside the cost's bounds. Clip it to them."
    if (np.abs(x - np.round(x))[feasible.integer] > _SLACK).any():
        return "is not whole, but the cost has integer=True. Round it."
    excess = feasible.rows @ x - feasible.limits
    excess = np.where(feasible.equal, np.abs(excess), excess)
    breaks = (excess > _SLACK * (np.abs(feasible.rows) @ np.abs(x))).any()
    if feasible.other is not None:
        import cvxpy as cp

        # A constraint with variables of its own would take a solver to judge.
        plain = [item for item in feasible.other(cp.Constant(x)) if not item.variables()]
        breaks = breaks or any(np.any(item.violation() > slack) for item in plain)
    if breaks:
        return "breaks the cost's constraints, such as a budget or weights that sum to one."
    return ""
