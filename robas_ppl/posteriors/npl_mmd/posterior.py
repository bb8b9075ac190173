"""The `NPLMMD` setting, and the models that it refuses."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from robas_ppl.core import checks, kernels
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError, SettingError
from robas_ppl.core.scenarios import Source
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.base import Posterior, Run
from robas_ppl.posteriors.npl_mmd import bootstrap, fit, ignored, report

# Limits on memory: each draw holds several copies of θ and, with covariates, a weight per row.
_MOST_DRAWS, _MOST_PARAMETERS, _MOST_WEIGHTS = 20_000, 10_000, 50_000_000


class Bootstrap(NamedTuple):
    """The draws, the usable ones in unconstrained space, and how the priors stand to them."""

    draws: Draws
    thetas: Array
    priors: ignored.Priors


@dataclass(frozen=True)
class NPLMMD(fit.Options, Posterior):
    """The robust posterior bootstrap: each draw fits the model to reweighted data by MMD.

    It needs only a simulator. The model's priors give the parameters' domains and a starting
    point, and nothing else.

    Parameters
    ----------
    draws
        The number of independent draws.
    alpha
        The weight of a Dirichlet-process prior on the data's distribution, in rows.
    base_measure
        That prior's centre: an array of rows, a SciPy, NumPyro or PyMC distribution, or a
        function `(rng, size) -> rows`.
    kernel
        `"gaussian"`, `"laplace"` or `"inverse_multiquadric"`.
    lengthscale
        A number, or one per column. None applies the median heuristic to the data, in which a
        continuous value that over a third of the rows share, such as a censoring limit, counts
        once. With covariates, it is applied to the residuals of a first fit at the rows that are
        not censored, and scaled by each row's own spread.
    """

    _discounts_outliers = True

    def __post_init__(self) -> None:
        checks.count("draws", self.draws, 2, _MOST_DRAWS)
        checks.number("alpha", self.alpha)
        kernels.check_settings(self.kernel, self.lengthscale)
        if (self.alpha > 0) != (self.base_measure is not None):
            raise SettingError("alpha > 0 and base_measure go together: give both, or neither.")

    def _source(self, covariates: tuple[str, ...]) -> Source:
        if covariates and self.alpha:
            raise SettingError(
                "alpha > 0 cannot be used with covariates. Add prior rows to the data."
            )
        return replace(super()._source(covariates), kernel=self.kernel)

    def _fit(self, model: Model, run: Run) -> Draws:
        return self._bootstrap(model, ~run.marks.errors, run.rng, run.progress).draws

    def _bootstrap(
        self, model: Model, kept: Array, rng: np.random.Generator, progress: bool
    ) -> Bootstrap:
        if model.covariates and self.draws * len(model) > _MOST_WEIGHTS:
            raise SettingError(
                f"With covariates, draws times rows is limited to {_MOST_WEIGHTS:,}. Lower draws."
            )
        simulator = model.simulator
        _require_fittable(simulator)
        domain.require_inside(simulator)
        run = fit.with_covariates if model.covariates else fit.without_covariates
        steps = bootstrap.MOST_STEPS
        with tqdm(
            desc="NPL-MMD", total=steps, unit="step", leave=False, delay=0.5, disable=not progress
        ) as bar:
            result = run(self, simulator, kept, rng, bar.update)
        draws = report.to_draws(result, simulator, self.alpha, rng)
        priors, notes = ignored.assess(simulator, draws)
        thetas = result.fitted.thetas[draws.usable.ravel()]
        return Bootstrap(replace(draws, notes=draws.notes + notes), thetas, priors)


def _require_fittable(simulator: Simulator) -> None:
    discrete = [name for name, site in simulator.sites.items() if site.start is None]
    if discrete:
        raise ModelError(
            f"NPLMMD fits continuous parameters, but {discrete} are discrete and shared by all "
            "rows. Make them continuous, or use a mixture."
        )
    if terms := simulator.model.graph.likelihood_terms:
        raise ModelError(
            f"NPLMMD only simulates, so it would ignore the factors or potentials {terms}. Remove "
            "them, or use posterior=RobustNUTS()."
        )
    if not 0 < simulator.free.size <= _MOST_PARAMETERS:
        raise ModelError(
            f"NPLMMD takes from 1 to {_MOST_PARAMETERS:,} parameters, but the model has "
            f"{simulator.free.size:,}. With many columns, give the covariance a factor structure."
        )
