"""No model."""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.scenarios import Source
from robas_ppl.models.model import Model
from robas_ppl.posteriors.base import Posterior


@dataclass(frozen=True)
class Empirical(Posterior):
    """Use the observed outcomes as the scenarios. Parameters and covariates are ignored."""

    def _source(self, covariates: tuple[str, ...]) -> Source:
        return Source("Empirical()", covariates=covariates)

    def _fit(self, model: Model, rng: np.random.Generator, progress: bool) -> None:
        if gaps := model.gaps():
            raise gaps
