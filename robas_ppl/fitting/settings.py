"""Everything that `robust_decision` is told, validated together."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import KL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.calibration.tuning import TUNING, Tuning
from robas_ppl.core import calls, checks
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs, Source
from robas_ppl.costs.base import Cost
from robas_ppl.costs.intervention import Intervention
from robas_ppl.costs.limits import AnyLimit, read_limits
from robas_ppl.fitting.time_setting import Time, read_time
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.smc.posterior import SMC
from robas_ppl.radius.credible import DEFAULT_RADIUS, Credible


@dataclass(frozen=True)
class Settings:
    """`is_timeless` stands for `time=False`: the order of the rows does not matter.

    `tuning` is for the benchmarks, which turn the parts of the default off in turn.
    """

    cost: Cost
    posterior: Posterior | None
    ambiguity: Ambiguity | None
    outcome: str | None
    covariates: tuple[str, ...]
    seed: int
    progress: bool
    subject_to: tuple[AnyLimit, ...] = ()
    outliers: str | None = None
    calibrate: bool | None = None
    time: Time | None = None
    is_timeless: bool = False
    tuning: Tuning = TUNING

    def __post_init__(self) -> None:
        checks.instance("cost", self.cost, Cost, "Newsvendor(holding=3, backorder=8)")
        object.__setattr__(self, "subject_to", read_limits(self.subject_to, self.cost))
        if self.posterior is not None:
            checks.instance("posterior", self.posterior, Posterior, "NPLMMD()")
        if self.ambiguity is not None:
            checks.instance("ambiguity", self.ambiguity, Ambiguity, "MMD()")
        if self.outliers is not None:
            checks.choice("outliers", self.outliers, ("errors", "real"))
        if self.calibrate is not None:
            checks.flag("calibrate", self.calibrate)
        checks.count("seed", self.seed, 0)
        checks.flag("progress", self.progress)
        names = [self.covariates] if isinstance(self.covariates, str) else self.covariates
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise SettingError("covariates must be a list of the names of the model's arguments.")
        if not isinstance(self.outcome, str | None):
            raise SettingError(f"outcome must be the name of a site, not {self.outcome!r}.")
        object.__setattr__(self, "covariates", tuple(names))
        # Whatever pairs with some posterior that may be chosen pairs with NPL-MMD.
        source = (self.posterior or NPLMMD())._source(self.covariates)
        if self.ambiguity is not None:
            self.ambiguity._check(source)
            self.ambiguity._check_cost(self.cost)
        given: object = self.time
        object.__setattr__(self, "is_timeless", given is False or (self.is_timeless and not given))
        object.__setattr__(self, "time", read_time(given))
        if self.time:
            self._require_what_time_needs(source)

    def _require_what_time_needs(self, source: Source) -> None:
        refused = None
        if not source.has_draws:
            refused = "Empirical() has no model whose level could drift"
        elif isinstance(self.cost, Intervention):
            refused = "An Intervention is simulated by the model alone, without its level"
        elif self.ambiguity is not None and self.ambiguity._rule._uses_posterior_kernel:
            refused = "Guarantee holds only for rows that are independent and alike"
        elif self.ambiguity is not None and Needs.LOG_RATIO in self.ambiguity._needs:
            refused = "ExpectedKL needs the model's own density, which has no level"
        if refused:
            raise SettingError(f"{refused}, so it does not go with time. Leave one of them out.")

    def counting_calls(self, *, to_fit: bool) -> AbstractContextManager[None]:
        """Only a fit by `SMC` has a budget. The default's is `SMC`'s own, in case it takes that."""
        posterior = self.posterior or SMC()
        if not isinstance(posterior, SMC):
            return calls.counting(math.inf, None, self.progress)
        budget = posterior.simulations if to_fit else math.inf
        return calls.counting(budget, posterior.executor, self.progress)

    def chosen_set(self, *, plain_rows: bool) -> Ambiguity:
        """The user's set, or else the default. A service level takes more stock under MMD."""
        reweights = self.subject_to or self.time or self.cost._over_periods
        kind = MMD if plain_rows and not reweights else KL
        # The default's predictive has been fitted to the rows already, and needs less caution.
        radius = Credible(premium=self.tuning.premium)
        if self.posterior and not self.time:
            radius = DEFAULT_RADIUS
        return self.ambiguity or kind(radius)
