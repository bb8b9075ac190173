"""The rows of the data as the model sees them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from robas_ppl.calibration.scores import ScoreMap, reach_of
from robas_ppl.core.data import Array, ceil_div, evenly
from robas_ppl.core.predictive import Predictive
from robas_ppl.models import covariates, row_cases
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain

# Simulations of each case: as many as this budget of values allows, within limits. Rows that are
# all alike share one case, which may then have more. Each draw gives at least two.
_VALUES, _FEWEST, _MOST, _MOST_OF_ONE_CASE = 1_000_000, 100, 2000, 16_000
MOST_DRAWS = 400
# Even at a leverage of a quarter, the mean of this many draws is within a twelfth of a deviation.
_FEWEST_DRAWS = 40
# Rows that share a case share its noise. With this many simulations for each of them, that adds 3%
# to the variance of their mean score.
_FOR_EACH_ROW = 32
# The most that the scores may take of a simulator's budget.
SHARE_OF_A_BUDGET = 0.1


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
    def of(cls, model: Model, pool: Array, case: Array | None = None) -> "ScoredRows":
        """From simulations `(case, m, column)`, and each row's case as in `RowSimulations`."""
        limits = np.repeat([[-np.inf], [np.inf]], model.columns.size, axis=1)
        if model.independent:
            limits = domain.limits(model.simulator)
        by_case = ScoreMap(pool, reach_of(pool.shape[1]), model.graph.discrete, limits, case)
        medians = np.broadcast_to(by_case.quantile(0.5)[:, 0], model.y.shape)
        missing = np.isnan(model.graph.observed.reshape(model.y.shape) * 1.0)
        y = np.where(missing | ~model.graph.present[:, None], medians, model.y)
        by_row = y.reshape(len(by_case.cases), -1, y.shape[1])
        scores = by_case.scores(by_row).reshape(-1, *y.shape)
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


@dataclass(frozen=True)
class RowSimulations:
    """`case` is each row's; None if there is one case for all the rows, or one for each."""

    by_case: Predictive
    case: Array | None = None

    @property
    def pool(self) -> Array:
        return self.by_case.pooled()

    def by_row(self) -> Predictive:
        """Or with the one case of a model without covariates."""
        if self.case is None:
            return self.by_case
        return Predictive(self.by_case.outcomes[:, :, self.case])

    def scored(self, model: Model) -> ScoredRows:
        return ScoredRows.of(model, self.pool, self.case)


def simulate_rows(model: Model, values: Array, rng: np.random.Generator) -> RowSimulations:
    """Enough simulations of independent rows to score them, under some of the draws `values`."""
    size = simulations_for(model.y.size)
    if not model.covariates:
        size = simulations_for(model.columns.size, _MOST_OF_ONE_CASE)
    cases = row_cases.of(model, size // _FOR_EACH_ROW)
    size = model.simulator.affordable(size, 1, SHARE_OF_A_BUDGET, cases.view)
    draws = draws_for(size, cases.view.slots.shape[1], min(MOST_DRAWS, size // 2))
    values = values[evenly(len(values), min(len(values), draws))]
    each = ceil_div(size, len(values))
    each = model.simulator.affordable(each, len(values), SHARE_OF_A_BUDGET, cases.view)
    made = model.simulator.predict(values, each, rng, views=[cases.view])
    return RowSimulations(made, cases.case)


def draws_for(simulations: int, per_run: int, most: int) -> int:
    """One draw for each run of the model that it takes, if a run simulates a case so many times.

    A run is as long as the data. Of `n` rows' variance, `p` parameters make a share of `p / n`. So
    with `m / n` draws for `m` simulations, the draws' noise is `p / m` whatever `n` is.
    """
    return min(max(ceil_div(simulations, per_run), _FEWEST_DRAWS), most)


def standardised(values: Array) -> Array:
    """Draws `(draw, parameter)`, with each column at mean zero and deviation one."""
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), np.finfo(float).tiny)


def most_central(values: Array, share: float) -> Array:
    """This share of the draws, and at least one: those least distant from the others."""
    values = values[evenly(len(values), min(len(values), MOST_DRAWS))]
    distances = cdist(standardised(values), standardised(values), "cityblock").sum(axis=1)
    return values[np.sort(distances.argsort()[: max(round(share * len(values)), 1)])]
