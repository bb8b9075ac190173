"""What a posterior method is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core import checks
from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.scenarios import Source
from robas_ppl.core.verdict import Marks
from robas_ppl.models.bound import BoundModel
from robas_ppl.models.model import Model


@dataclass(frozen=True)
class Run:
    """What one fit is told, besides the model. `marks` are the user's word on its rows.

    A fit that `follows_a_level` needs no `Draws.untrimmed`: its history holds the odd rows' errors.
    """

    rng: np.random.Generator
    progress: bool
    marks: Marks
    tuning: Tuning
    follows_a_level: bool = False


class Posterior(ABC):
    """The base of all posterior methods.

    One that `_takes_any_model` needs no `covariates`: those that matter are found for it.
    """

    _discounts_outliers: ClassVar[bool] = False
    _takes_any_model: ClassVar[bool] = False

    @property
    def _method(self) -> Method:
        return Method(type(self).__name__, checks.describe(self), self._discounts_outliers)

    def _source(self, covariates: tuple[str, ...]) -> Source:
        return Source(f"{type(self).__name__}()", has_draws=True, covariates=covariates)

    def _arguments(self) -> dict[str, Any]:
        """What would make this setting again."""
        return dict(vars(self))

    def _saw_only(self, model: Model) -> bool:
        """Whether a fit to this model would rest on its rows and no others."""
        return True

    @abstractmethod
    def _fit(self, model: Model, run: Run) -> Draws | None:
        """The draws, or None if the data themselves are the scenarios."""


def axes_of(model: BoundModel, samples: Mapping[str, Array]) -> dict[str, tuple[Axis, ...]]:
    """The dimensions of each sampled variable, after the chain and the draw."""
    return {name: model.axes_of(name, values.shape[2:]) for name, values in samples.items()}
