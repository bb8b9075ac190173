"""What an ambiguity set is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from robas_ppl.core import checks
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs, Scenarios, Source
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.radius.base import Rule
from robas_ppl.radius.credible import DEFAULT_RADIUS
from robas_ppl.radius.fixed import Fixed
from robas_ppl.solvers.program import Program

# A number, several numbers (a sweep), or a rule that chooses one.
Radius: TypeAlias = ArrayLike | Rule


class Ambiguity(ABC):
    """The base of all sets. `_scenario_needs` says what the set wants the scenarios to carry."""

    radius: Radius
    _scenario_needs: ClassVar[Needs] = Needs.NOTHING
    # Whether the worst case may hold outcomes that are not among the scenarios.
    _moves_outcomes: ClassVar[bool] = True

    @property
    def _rule(self) -> Rule:
        """The radius as a rule, whichever way it was given."""
        if isinstance(self.radius, Rule):
            return self.radius
        # `Ball` has made any other radius a number or a tuple.
        return Fixed(cast(float | tuple[float, ...], self.radius))

    @property
    def _needs(self) -> Needs:
        return self._scenario_needs | self._rule._needs

    @property
    def _kernel_name(self) -> str | None:
        return None

    def _check(self, source: Source) -> None:
        """Refuse a posterior that cannot work, before any fitting."""
        if self._needs & (Needs.DRAW_GROUPS | Needs.LOG_RATIO) and not source.has_draws:
            raise SettingError(
                f"{type(self).__name__} needs posterior draws, and {source.name} has none. Use "
                "posterior=NUTS(), Trace(...) or NPLMMD(), or the set KL, MMD, Wasserstein, "
                "Sinkhorn or Nominal."
            )
        self._rule._check(source, self._kernel_name)

    def _check_cost(self, cost: Cost) -> None:
        if cost._over_periods and self._moves_outcomes:
            raise SettingError(
                f"{type(self).__name__} invents paths of demand, and the later orders of a "
                "Replenishment are worked out only for those that were forecast. Use Nominal, or a "
                "set that reweights them: KL, ChiSquared, or TotalVariation without a support."
            )

    @abstractmethod
    def _program(self, scenarios: Scenarios, loss: Loss) -> Program: ...


@dataclass(frozen=True)
class Ball(Ambiguity):
    """A set with a radius: a number, a list of numbers (a sweep), or a rule."""

    radius: Radius = DEFAULT_RADIUS

    def __post_init__(self) -> None:
        if isinstance(self.radius, Rule):
            return
        given = np.asarray(self.radius)
        radii = given.ravel().tolist()
        for radius in radii:
            checks.number("radius", radius)
        if not radii or len(set(radii)) < len(radii):
            raise SettingError(f"A radius sweep needs distinct radii, not {self.radius!r}.")
        # Plain Python numbers, whichever library's the user gave.
        object.__setattr__(self, "radius", radii[0] if given.ndim == 0 else tuple(radii))
