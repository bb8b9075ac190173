"""The predictive of a model with independent rows, from our own compiled simulator."""

import numpy as np

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.draws import Parameters
from robas_ppl.core.predictive import Predictive
from robas_ppl.models.query import NewRows
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.new_views import views_at
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import Staged
from robas_ppl.predictive.base import Predictor, Runs, no_density

# Two draws give a case the same distribution if this many of its outcomes agree to this accuracy.
_COMPARED, _AGREEMENT = 8, 1e-6
# Each run simulates a whole block of rows under one draw, so fewer draws waste less of it.
_DRAWS_WITH_COVARIATES = 900


class SimulatedRows(Predictor):
    """At `given`; or else at the training rows, which are one case if they are all alike."""

    def __init__(self, simulator: Simulator, given: NewRows | None = None) -> None:
        self.simulator, model = simulator, simulator.model
        self.columns, self.discrete = model.columns, model.graph.discrete
        self.cheap = not model.covariates and given is None
        self.most_draws = None if self.cheap else _DRAWS_WITH_COVARIATES
        if given is None:
            self.views, self.cases = [simulator.view], Axis("case", len(simulator.view.slots))
        else:
            self.views, self.cases = views_at(simulator, given.values, given.cases), given.cases
        self.per_run = min(view.slots.shape[1] for view in self.views)

    def simulate(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Predictive:
        values = self.simulator.flatten(parameters)
        return self.simulator.predict(
            values, replicates, rng, common_noise=common_noise, views=self.views
        )

    @property
    def staged(self) -> Staged | None:
        return self.views[0].block.scored(None) if len(self.views) == 1 else None

    @property
    def is_slow(self) -> bool:
        return self.simulator.full.is_slow

    def runs(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Runs:
        (view,), values = self.views, self.simulator.flatten(parameters)
        calls, block = view.calls(values, replicates, rng, common_noise), view.block
        places = np.arange(len(calls[0]) * np.prod(block.shape)).reshape(-1, *block.shape)
        places = view.by_case(places[:, view.slots[:, :replicates]], len(values), replicates)
        return Runs(calls, block.chunk, block.shape, places.transpose(1, 2, 0, 3))

    def limits(self) -> Array:
        return domain.limits(self.simulator)

    def log_density(self, parameters: Parameters, points: Array) -> Array:
        if not self.simulator.has_density:
            raise no_density()
        values = self.simulator.flatten(parameters)
        ends = np.cumsum([len(view.slots) for view in self.views])
        parts = zip(self.views, np.split(points, ends[:-1]), strict=True)
        return np.concatenate([view.log_density(values, part) for view, part in parts], axis=1)

    def cases_that_differ(self, pair: Parameters) -> Array:
        made = self.simulate(pair, _COMPARED, np.random.default_rng(0), common_noise=True)
        first, second = made.outcomes.swapaxes(1, 2)
        if self.simulator.has_density:
            change = np.diff(self.log_density(pair, first), axis=0)[0]
        else:
            scale = made.outcomes.std(axis=(0, 1, 3))[:, None, None]
            change = (second - first) / np.maximum(scale, np.finfo(float).tiny)
        return np.flatnonzero(np.abs(change).reshape(len(first), -1).max(axis=1) > _AGREEMENT)
