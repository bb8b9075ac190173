"""What an ambiguity set is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from robas_ppl.core import checks
from robas_ppl.core.data import is_array
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs, Scenarios, Source
from robas_ppl.costs.base import Loss
from robas_ppl.radius.base import Rule
from robas_ppl.radius.credible import Credible
from robas_ppl.radius.fixed import Fixed
from robas_ppl.solvers.program import Program


class Ambiguity(ABC):
    """The base of all sets. `_scenario_needs` says what the set wants the scenarios to carry."""

    radius: Any
    _scenario_needs: ClassVar[Needs] = Needs.NOTHING

    @property
    def _rule(self) -> Rule:
        """The radius as a rule, whichever way it was given."""
        return self.radius if isinstance(self.radius, Rule) else Fixed(self.radius)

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

    @abstractmethod
    def _program(self, scenarios: Scenarios, loss: Loss) -> Program: ...


@dataclass(frozen=True)
class Ball(Ambiguity):
    """A set with a radius: a number, a list of numbers (a sweep), or a rule."""

    radius: Any = Credible()  # noqa: RUF009

    def __post_init__(self) -> None:
        if isinstance(self.radius, Rule):
            return
        if isinstance(self.radius, tuple) or is_array(self.radius):
            radii = tuple(np.ravel(self.radius).tolist())
            if not radii or len(set(radii)) < len(radii):
                raise SettingError(f"A radius sweep needs distinct radii, not {self.radius!r}.")
            object.__setattr__(self, "radius", radii)
        elif hasattr(self.radius, "item"):
            object.__setattr__(self, "radius", self.radius.item())
        for radius in self.radius if isinstance(self.radius, tuple) else [self.radius]:
            checks.number("radius", radius)
