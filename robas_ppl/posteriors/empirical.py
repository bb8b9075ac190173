"""No model."""

from dataclasses import dataclass

from robas_ppl.core.scenarios import Source
from robas_ppl.models.model import Model
from robas_ppl.posteriors.base import Posterior, Run


@dataclass(frozen=True)
class Empirical(Posterior):
    """Use the observed outcomes as the scenarios. Parameters and covariates are ignored."""

    def _source(self, covariates: tuple[str, ...]) -> Source:
        return Source("Empirical()", covariates=covariates)

    def _fit(self, model: Model, run: Run) -> None:
        if gaps := model.gaps():
            raise gaps
