"""What one call of `decide` or `evaluate` asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core import checks
from robas_ppl.core.errors import SettingError
from robas_ppl.costs.base import Cost
from robas_ppl.costs.limits import AnyLimit
from robas_ppl.fitting.settings import Settings

# The number in the RoBAS paper's studies.
SCENARIOS = 900


@dataclass(frozen=True)
class Request:
    """The arguments of `Fit.decide`. `x` is the user's own decision, or None for the best."""

    cost: Cost | None
    ambiguity: Ambiguity | None
    given: Any
    scenarios: int
    outcome: str | None
    joint: bool
    uncensored: bool
    subject_to: Sequence[AnyLimit] | None
    time_limit: float | None = None
    x: Any = None
    periods: int | None = None

    def __post_init__(self) -> None:
        checks.count("scenarios", self.scenarios, 1)
        checks.flag("joint", self.joint)
        if self.periods is not None:
            checks.count("periods", self.periods, 1)
        if self.joint and self.given is None and self.outcome is None and self.periods is None:
            raise SettingError(
                'joint=True needs rows to decide together: pass given=, or "observed".'
            )

    def applied_to(self, settings: Settings) -> Settings:
        """The decorator's settings, with those that the call replaces."""
        own: dict[str, Any] = {
            "cost": self.cost,
            "ambiguity": self.ambiguity,
            "subject_to": self.subject_to,
        }
        return replace(settings, **{name: v for name, v in own.items() if v is not None})
