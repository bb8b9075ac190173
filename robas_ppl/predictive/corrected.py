"""A predictor whose outcomes the rows have corrected."""

import numpy as np

from robas_ppl.calibration.correction import Correction
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Parameters
from robas_ppl.core.predictive import Predictive
from robas_ppl.predictive.base import Predictor


class Corrected(Predictor):
    """`covariates` has a row for each case; or for each column, if those are rows together."""

    def __init__(self, plain: Predictor, correction: Correction, covariates: Array) -> None:
        self.plain, self.correction, self.covariates = plain, correction, covariates
        self.cases, self.columns, self.discrete = plain.cases, plain.columns, plain.discrete
        self.cheap, self.most_draws = plain.cheap, plain.most_draws

    def simulate(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Predictive:
        made = self.plain.simulate(parameters, replicates, rng, common_noise=common_noise)
        # Replicates first, so that tied simulations are not ranked by their draw.
        outcomes = made.outcomes.swapaxes(0, 1)
        pool = outcomes.reshape(-1, len(self.covariates), self.correction.scores.shape[2])
        pool = self.correction.corrected(pool.swapaxes(0, 1), self.covariates, rng).swapaxes(0, 1)
        return Predictive(pool.reshape(outcomes.shape).swapaxes(0, 1))

    @property
    def is_slow(self) -> bool:
        return self.plain.is_slow

    def limits(self) -> Array | None:
        return self.plain.limits()
