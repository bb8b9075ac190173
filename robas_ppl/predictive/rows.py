"""A predictor's rows, arranged in another way: repeated, or together as one outcome."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from robas_ppl.core.data import Array, Axis, flattened
from robas_ppl.core.draws import Parameters
from robas_ppl.core.predictive import Predictive
from robas_ppl.predictive.base import Predictor


class Wrapper(Predictor):
    """Another predictor's outcomes, changed."""

    def __init__(self, plain: Predictor) -> None:
        self.plain, self.cases, self.columns = plain, plain.cases, plain.columns
        self.discrete, self.most_draws = plain.discrete, plain.most_draws

    def simulate(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Predictive:
        made = self._outcomes(parameters, replicates, rng, common_noise)
        return Predictive(made.reshape(-1, replicates, self.cases.size, self.columns.size))

    @abstractmethod
    def _outcomes(
        self, parameters: Parameters, replicates: int, rng: np.random.Generator, common: bool
    ) -> Array:
        """In the order of draw, replicate, case and column, and in any shape."""

    def limits(self) -> Array | None:
        limits = self.plain.limits()
        return None if limits is None else np.tile(limits, self.columns.size // limits.shape[1])


class Repeated(Wrapper):
    """The one case of a model whose rows are all alike, as each of `cases`."""

    def __init__(self, plain: Predictor, cases: Axis) -> None:
        super().__init__(plain)
        self.cases = cases

    def _outcomes(
        self, parameters: Parameters, replicates: int, rng: np.random.Generator, common: bool
    ) -> Array:
        rows = replicates * self.cases.size
        return self.plain.simulate(parameters, rows, rng, common_noise=common).outcomes


class Together(Wrapper):
    """All the cases as the columns of one outcome, along a dimension of this name."""

    def __init__(self, plain: Predictor, name: str) -> None:
        super().__init__(plain)
        own = (plain.columns,) if plain.columns.size > 1 else ()
        self.cases = Axis("case", 1)
        self.columns = flattened("column", (replace(plain.cases, name=name), *own))

    def _outcomes(
        self, parameters: Parameters, replicates: int, rng: np.random.Generator, common: bool
    ) -> Array:
        return self.plain.simulate(parameters, replicates, rng, common_noise=common).outcomes
