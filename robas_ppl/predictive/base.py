"""What turns draws into outcomes."""

from abc import ABC, abstractmethod

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Parameters
from robas_ppl.core.errors import SettingError
from robas_ppl.core.predictive import Predictive


class Predictor(ABC):
    """A model at the cases that need a decision.

    Attributes
    ----------
    discrete
        Whether the outcome takes whole numbers only.
    cheap
        Whether simulations cost so little that many may be made to remove their noise.
    most_draws
        How many draws the scenarios may rest on; None for one to each simulation.
    per_run
        How many times one run of the model, under one draw, simulates each case.
    """

    cases: Axis
    columns: Axis
    discrete: bool
    cheap: bool = False
    most_draws: int | None = None
    per_run: int = 1

    @abstractmethod
    def simulate(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Predictive:
        """Outcomes under each draw. With `common_noise`, all the draws use the same noise."""

    def limits(self) -> Array | None:
        """The lower and upper limits of each column, `(2, D)`, where they are known."""
        return None

    def log_density(self, parameters: Parameters, points: Array) -> Array:
        """The log density of `points`, `(case, N, D)`, under each draw: `(draw, case, N)`."""
        raise no_density()

    def cases_that_differ(self, pair: Parameters) -> Array:
        """The cases whose distribution is not the same under these two draws."""
        return np.empty(0, int)


def no_density() -> SettingError:
    """The refusal of a set that needs a density."""
    return SettingError(
        "ExpectedKL needs the density of the outcome, and there is none for a simulator, per-row "
        "latent variables, dependent rows or another variable than the observed one. Use KL, "
        "BayesianKL or MMD."
    )
