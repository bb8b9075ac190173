"""How well the predictive matches independent rows: residuals, and the rows that look odd."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from robas_ppl.core import kernels
from robas_ppl.core.data import Array, ceil_div, evenly, thin
from robas_ppl.core.draws import Draws, Parameters, count, select
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.predictive import Predictive
from robas_ppl.predictive import scenarios
from robas_ppl.predictive.base import Stream
from robas_ppl.predictive.simulated import SimulatedRows

# Simulated outcomes that stand for the predictive, and the points that a kernel sum may run over.
POOL, SUBSAMPLE = 4000, 1000
# Draws that give each row its centre and spread, and that are ranked by centrality.
_SCALE_DRAWS, _RANKED_DRAWS = 100, 200
# A row is flagged where the predictive's density is under this share of the data's own.
_OUTLIER_RATIO = 0.1
# With few rows some draws fit the outliers, and would hide them. So only this share is used.
_CENTRAL_SHARE = 0.9
# Outcomes for each draw, over all the cases, when flagging.
_PER_DRAW = 20
# The data's own density is at most one, so a row can be flagged only where the predictive's is
# under `_OUTLIER_RATIO`. A first pass on few points, with a margin for its noise, clears the rest.
_SCREEN_POINTS, _SCREEN_MARGIN = 100, 3


@dataclass(frozen=True)
class Residuals:
    """The data on a scale on which all rows are alike, so that they can be judged together.

    Attributes
    ----------
    rows
        `(y - centres) / spreads`.
    centres, spreads
        Of each case's predictive, `(case, column)`. With one case they are zero and one.
    pool
        A sample of the predictive on the same scale.
    kernel
        The posterior's own where it applies, and otherwise the median heuristic's.
    """

    rows: Array
    centres: Array
    spreads: Array
    pool: Array
    kernel: Kernel

    def by_draw(self, predictive: Predictive, most: int = POOL) -> Array:
        """At most `most` outcomes for each draw on this scale, `(draw, sample, column)`."""
        return _scaled(predictive, self.centres, self.spreads, most)


def _scaled(predictive: Predictive, centres: Array, spreads: Array, most: int) -> Array:
    scaled = (predictive.outcomes - centres) / spreads
    scaled = scaled.reshape(len(scaled), -1, scaled.shape[-1])
    return scaled[:, np.random.default_rng(0).permutation(scaled.shape[1])[:most]]


def residuals(training: SimulatedRows, draws: Draws, y: Array, seed: int) -> Residuals:
    """Scale each row by its own predictive, where the rows have one each."""
    if training.cases.size == 1:
        centres, spreads = np.zeros_like(y[:1]), np.ones_like(y[:1])
        pool, kernel = scenarios.mixed(training, draws, SUBSAMPLE, seed)[0], draws.kernel
    else:
        rng = Stream.ROW_SCALES.generator(seed)
        made = training.simulate(draws.spaced(_SCALE_DRAWS), 1, rng)
        centres, spreads = kernels.row_scales(made.pooled())
        together = Predictive(made.outcomes.swapaxes(0, 1), made.cases, made.columns)
        pool, kernel = _scaled(together, centres, spreads, POOL)[0], None
    rows = (y - centres) / spreads
    if kernel is None:
        lengthscale = kernels.median_heuristic(rows)
        if training.discrete:
            # A kernel narrower than half a unit would see the gaps between whole numbers.
            lengthscale = np.maximum(lengthscale, 0.5 / np.median(spreads))
        kernel = Kernel("gaussian", lengthscale)
    return Residuals(rows, centres, spreads, pool, kernel)


def standardised(training: SimulatedRows, parameters: Parameters) -> Array:
    """The draws as rows of numbers, each column with mean zero and deviation one."""
    values = training.simulator.flatten(parameters)
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), np.finfo(float).tiny)


def by_centrality(training: SimulatedRows, draws: Draws) -> Parameters:
    """Some of the draws, in order of their total distance to the others."""
    parameters = draws.spaced(_RANKED_DRAWS)
    values = standardised(training, parameters)
    return select(parameters, cdist(values, values, "cityblock").sum(axis=1).argsort())


def outliers(training: SimulatedRows, draws: Draws, data: Residuals, seed: int) -> Array:
    """The rows at which the predictive's kernel density is under a tenth of the data's own."""
    ranked, cases = by_centrality(training, draws), training.cases.size
    central = int(np.ceil(_CENTRAL_SHARE * count(ranked)))
    used = evenly(central, central if cases == 1 else min(central, _SCALE_DRAWS))
    rng = Stream.OUTLIERS.generator(seed)
    made = training.simulate(select(ranked, used), ceil_div(_PER_DRAW, cases), rng)
    pool = data.by_draw(made, ceil_div(POOL, len(used)))
    pool = thin(pool.reshape(-1, training.columns.size), POOL // 2)
    rough = data.kernel.density(data.rows, thin(pool, _SCREEN_POINTS))
    flagged = rough < _SCREEN_MARGIN * _OUTLIER_RATIO
    if flagged.any():
        suspects, others = data.rows[flagged], thin(data.rows, SUBSAMPLE)
        # A row that the subsample misses still has its own kernel.
        own = np.maximum(data.kernel.density(suspects, others), 1 / len(others))
        flagged[flagged] = data.kernel.density(suspects, pool) < _OUTLIER_RATIO * own
    return flagged
