"""The rows of the data as the model sees them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from robas_ppl.calibration.scores import ScoreMap, reach_of
from robas_ppl.core.data import Array, ceil_div, evenly
from robas_ppl.core.predictive import Predictive
from robas_ppl.models import covariates
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.view import View

# Simulations of each case: as many as this budget of values allows, within limits. Rows that are
# all alike share one case, which may then have more. Each draw gives at least two.
_VALUES, _FEWEST, _MOST, _MOST_OF_ONE_CASE = 1_000_000, 100, 2000, 16_000
MOST_DRAWS = 400


@dataclass(frozen=True)
class ScoredRows:
    """Each row under its own predictive.

    Attributes
    ----------
    scores
        `(copy, row, column)`; see `ScoreMap.scores`.
    medians, covariates
        Of each row's predictive, `(row, column)`, and the row's own, `(row, k)`.
    present
        False for a row that is missing or masked.
    """

    scores: Array
    medians: Array
    covariates: Array
    present: Array
    reach: float

    @classmethod
    def of(cls, model: Model, pool: Array) -> "ScoredRows":
        """From simulations `(case, m, column)` of the rows, which are one case or one each."""
        limits = np.repeat([[-np.inf], [np.inf]], model.columns.size, axis=1)
        if model.independent:
            limits = domain.limits(model.simulator)
        by_case = ScoreMap(pool, reach_of(pool.shape[1]), model.graph.discrete, limits)
        medians = np.broadcast_to(by_case.quantile(0.5)[:, 0], model.y.shape)
        missing = np.isnan(model.graph.observed.reshape(model.y.shape) * 1.0)
        y = np.where(missing | ~model.graph.present[:, None], medians, model.y)
        scores = by_case.scores(y.reshape(len(pool), -1, y.shape[1])).reshape(-1, *y.shape)
        return cls(scores, medians, covariates.fitted(model), model.graph.present, by_case.reach)

    @property
    def columns(self) -> int:
        return self.scores.shape[2]

    @property
    def furthest(self) -> Array:
        """One score for each row: the mean of its copies, in the column where that is largest."""
        means = self.scores.mean(axis=0)
        return np.take_along_axis(means, np.abs(means).argmax(axis=1)[:, None], axis=1)[:, 0]


def simulations_for(values: int, most: int = _MOST) -> int:
    """How many times to simulate each of so many values."""
    return int(np.clip(_VALUES // values, _FEWEST, most))


def simulate_rows(
    model: Model, values: Array, rng: np.random.Generator, view: View | None = None
) -> Predictive:
    """Enough simulations of independent rows to score them, under some of the draws `values`.

    `view` has the same cases as the simulator's own.
    """
    view = view or model.simulator.view
    cases = len(view.slots)
    size = simulations_for(cases * model.columns.size, _MOST_OF_ONE_CASE if cases == 1 else _MOST)
    values = values[evenly(len(values), min(len(values), MOST_DRAWS, size // 2))]
    replicates = ceil_div(size, len(values))
    return model.simulator.predict(
        values, replicates, rng, views=[_shared(model, view, replicates)]
    )


def _shared(model: Model, view: View, replicates: int) -> View:
    """Each call simulates every row. So rows with the same covariates, such as all the Mondays,
    take their replicates from each other, and need fewer calls."""
    simulator = model.simulator
    if not (model.covariates and simulator.has_density):
        return view
    _, first, kind, sizes = np.unique(covariates.fitted(model), True, True, True, axis=0)
    signature, each = simulator.signature[: len(model)], min(replicates, sizes.min())
    if each == 1 or not signature.matches(signature[first[kind]]):
        return view
    order, slots = np.lexsort((view.slots[:, 0], kind)), np.empty((len(model), each), int)
    for rows in np.split(order, sizes.cumsum()[:-1]):
        following = (np.arange(len(rows))[:, None] + np.arange(each)) % len(rows)
        slots[rows] = view.slots[rows[following], 0]
    return View(view.block, slots)


def standardised(values: Array) -> Array:
    """Draws `(draw, parameter)`, with each column at mean zero and deviation one."""
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), np.finfo(float).tiny)


def most_central(values: Array, share: float) -> Array:
    """This share of the draws, and at least one: those least distant from the others."""
    values = values[evenly(len(values), min(len(values), MOST_DRAWS))]
    distances = cdist(standardised(values), standardised(values), "cityblock").sum(axis=1)
    return values[np.sort(distances.argsort()[: max(round(share * len(values)), 1)])]
