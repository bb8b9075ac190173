"""What turns draws into outcomes."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import jax
import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Parameters
from robas_ppl.core.errors import SettingError
from robas_ppl.core.predictive import Predictive
from robas_ppl.models.tracing.staging import PyTree, Staged, map_rows


class Runs(NamedTuple):
    """Calls of a staged model, one for each row of the `arguments`, each with outcomes of `shape`.

    `places` are those of the outcomes `(draw, replicate, case, column)` among all that it makes.
    """

    arguments: tuple[PyTree, ...]
    chunk: int
    shape: tuple[int, ...]
    places: Array

    @property
    def calls(self) -> int:
        return len(jax.tree.leaves(self.arguments)[0])

    def outcomes(self, fn: Staged) -> Array:
        made = map_rows(fn, self.chunk, *self.arguments, keep=lambda out: jax.tree.leaves(out)[0])
        return made.ravel()[self.places].astype(float)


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

    @property
    def staged(self) -> Staged | None:
        """The model as `runs` calls it, if it is one function."""
        return None

    @property
    def is_slow(self) -> bool:
        """Whether each run takes a call of a Python function."""
        return False

    def runs(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Runs:
        """What `simulate` would run, for a predictor that is `staged`."""
        raise NotImplementedError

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
