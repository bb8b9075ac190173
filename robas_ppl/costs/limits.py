"""The limits that `subject_to` takes. `ambiguity/limits/` makes a decision meet them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from robas_ppl.core import checks
from robas_ppl.core.aliases import PerColumn
from robas_ppl.core.data import Axis, is_per_case, per_case, setting_values
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Cost
from robas_ppl.costs.intervention import InputFunction, Intervention


@dataclass(frozen=True)
class ServiceLevel:
    """Each order covers its demand with probability `p`, under every distribution in the set.

    Parameters
    ----------
    p
        From 0, which asks nothing, to below 1: a number, one per column, or a mapping from the
        columns' labels. Under `Total` it is one number, for the sum.
    """

    p: PerColumn

    def __post_init__(self) -> None:
        _check_share(self.p)


@dataclass(frozen=True)
class FillRate:
    """Each order meets a share `p` of its expected demand, under every distribution in the set.

    Parameters
    ----------
    p
        As for `ServiceLevel`. The share is `1 - E[max(demand - x, 0)] / E[demand]`.
    """

    p: PerColumn

    def __post_init__(self) -> None:
        _check_share(self.p)


@dataclass(frozen=True)
class Limit:
    """The worst case of a second cost of the same decision is at most `at_most`.

    Parameters
    ----------
    cost
        A convex cost, whose mean is limited, or a `CVaR` of one. Only its values count: the bounds,
        constraints and whole units are those of the cost that is minimised. With an `Intervention`,
        a function `fn(x, xi)` like its own; one that is true or false limits a chance.
    at_most
        In the units of `cost`.
    """

    cost: Cost | InputFunction
    at_most: float

    def __post_init__(self) -> None:
        checks.number("at_most", self.at_most, -math.inf)
        if callable(self.cost) and not isinstance(self.cost, type):
            return
        checks.instance("cost", self.cost, Cost, "CVaR(Portfolio())")
        if not self._cost._convex:
            raise SettingError("Limit needs a convex cost. Write it as a ConvexCost.")
        if self._cost._constrained:
            raise SettingError(
                "The cost in a Limit cannot have constraints. Give them to the cost that is "
                "minimised."
            )

    @property
    def _cost(self) -> Cost:
        assert isinstance(self.cost, Cost)
        return self.cost

    @property
    def _function(self) -> InputFunction:
        assert not isinstance(self.cost, Cost)
        return self.cost


AnyLimit: TypeAlias = ServiceLevel | FillRate | Limit


def read_limits(subject_to: AnyLimit | Sequence[AnyLimit], cost: Cost) -> tuple[AnyLimit, ...]:
    """The user's `subject_to`, for a decision that minimises `cost`."""
    limits = tuple(subject_to) if isinstance(subject_to, list | tuple) else (subject_to,)
    checked = tuple(limit for limit in limits if isinstance(limit, AnyLimit))
    if len(checked) < len(limits):
        raise SettingError(
            "subject_to must be a list of ServiceLevel, FillRate and Limit, such as "
            f"[FillRate(0.95)], but it is {subject_to!r}. A constraint that does not depend on "
            "the outcome goes in the cost's constraints=."
        )
    of_inputs = [isinstance(each, Limit) and not isinstance(each.cost, Cost) for each in checked]
    if isinstance(cost, Intervention):
        if not all(of_inputs):
            raise SettingError(
                "With an Intervention, subject_to takes limits on functions of the inputs and the "
                "outcome, such as Limit(lambda x, xi: xi[:, 0] > 5, at_most=0.1)."
            )
        return checked
    if any(of_inputs):
        raise SettingError(
            "A Limit takes a plain function only with an Intervention. Wrap it in a ConvexCost."
        )
    if cost._over_periods and any(isinstance(limit, Limit) for limit in checked):
        raise SettingError("Replenishment takes ServiceLevel and FillRate, but no Limit.")
    if checked and not (cost._convex or cost._over_periods):
        raise SettingError(
            f"subject_to needs a convex cost to minimise, which this {type(cost).__name__} is "
            "not. Use a Newsvendor, a Portfolio or a ConvexCost."
        )
    return checked


def by_case(
    limits: Sequence[AnyLimit], cases: Axis, column: Axis | None = None
) -> list[tuple[AnyLimit, ...]]:
    """The limits of each case, for an outcome of one `column`."""

    def split(limit: AnyLimit) -> Sequence[AnyLimit]:
        own = limit.cost if isinstance(limit, Limit) else None
        if isinstance(limit, Limit) and isinstance(own, Cost) and own._varies_by_case(column):
            return [replace(limit, cost=cost) for cost in own._by_case(cases)]
        if not isinstance(limit, Limit) and is_per_case(limit.p, column):
            return [replace(limit, p=p) for p in per_case("p", limit.p, cases)]
        return [limit] * cases.size

    return list(zip(*map(split, limits), strict=True))


def _check_share(p: PerColumn) -> None:
    shares = setting_values("p", p)
    if ((shares < 0) | (shares >= 1)).any():
        raise SettingError(f"p must be at least 0 and below 1, such as 0.95, but it is {p!r}.")
