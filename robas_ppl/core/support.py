"""Where the outcome may lie."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.aliases import PerColumn
from robas_ppl.core.data import Array, Axis, per_column, setting_values
from robas_ppl.core.errors import SettingError


@dataclass(frozen=True)
class Box:
    """A lower and an upper limit on each column of the outcome.

    Parameters
    ----------
    lower, upper
        A number, one number per column, or a mapping from column labels. None means no limit.
    """

    lower: PerColumn | None
    upper: PerColumn | None

    def __post_init__(self) -> None:
        lower, upper = (setting_values("A limit", side, finite=False) for side in self._sides())
        if 1 in (lower.size, upper.size) and (lower > upper).any():
            raise SettingError(
                f"The lower limit {self.lower!s} is above the upper, {self.upper!s}."
            )

    def _sides(self) -> tuple[PerColumn, PerColumn]:
        return (
            -np.inf if self.lower is None else self.lower,
            np.inf if self.upper is None else self.upper,
        )


def limits(name: str, box: Box, columns: Axis) -> tuple[Array, Array]:
    """The limits of `box` for each column, infinite where it has none."""
    lower, upper = (per_column(name, side, columns) for side in box._sides())
    if (lower > upper).any():
        raise SettingError(f"{name}: the lower limit {lower} is above the upper, {upper}.")
    return lower, upper


def limits_around(box: Box, points: Array, columns: Axis) -> tuple[Array, Array]:
    """The limits of a support, which must contain the scenarios."""
    lower, upper = limits("support", box, columns)
    outside = ((points < lower) | (points > upper)).any(axis=1)
    if outside.any():
        raise SettingError(
            f"{outside.sum()} scenario(s) lie outside support={box}: they range from "
            f"{points.min(axis=0)} to {points.max(axis=0)}. Widen the support, or use a model "
            "that stays inside it."
        )
    return lower, upper
