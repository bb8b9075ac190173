"""How well the posterior predictive matches the data: outlier flags, the misfit and its p-value."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from robas_ppl.core import kernels
from robas_ppl.core.data import Array, evenly, thin
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.lowrank import Factor
from robas_ppl.posteriors.base import Draws
from robas_ppl.predictive.simulated import Forecast, simulate, some

_OUTLIER_RATIO = 0.1
_POOL, _SUBSAMPLE, _NULL_DRAWS = 4000, 1000, 4000


def _standardised(values: Array) -> Array:
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)


class Diagnostics:
    """With covariates, everything is judged on residuals scaled by each row's predictive spread.

    Attributes
    ----------
    rows
        The data, or those residuals.
    """

    def __init__(self, draws: Draws, forecast: Forecast | None, seed: int) -> None:
        self.draws, self.forecast, self.seed = draws, forecast, seed
        self.simulator, y = draws.simulator, draws.simulator.model.y
        self.centres: Array | float = 0.0
        self.spreads: Array | float = 1.0
        if forecast is None:
            samples = self._at_rows(some(draws.values, 100), 1, 3)[:, :, 0]
            self.centres, self.spreads = kernels.row_scales(samples)
            self.pool = self._pooled(samples[:, None])[0]
        else:
            self.pool = forecast.scenarios(_POOL // 4, "points")[0].points
        self.rows = (y - self.centres) / self.spreads
        lengthscale = kernels.median_heuristic(self.rows)
        if self.simulator.model.graph.whole:
            lengthscale = np.maximum(lengthscale, 0.5 / np.median(self.spreads))
        own = draws.kernel if forecast is not None else None
        self.kernel = own or Kernel("gaussian", lengthscale)

    def _at_rows(self, values: Array, count: int, stream: int, common: bool = False) -> Array:
        rng = np.random.default_rng([self.seed, stream])
        return simulate([self.simulator.view], values, count, rng, common=common)

    def _pooled(self, samples: Array, most: int = _POOL) -> Array:
        """From `(cases, draws, m, D)` to at most `most` scaled outcomes per draw."""
        scaled = (samples.transpose(1, 2, 0, 3) - self.centres) / self.spreads
        scaled = scaled.reshape(len(scaled), -1, scaled.shape[-1])
        return scaled[:, np.random.default_rng(0).permutation(scaled.shape[1])[:most]]

    @cached_property
    def _by_centrality(self) -> Array:
        values = some(self.draws.values, 200)
        scaled = _standardised(values)
        return values[cdist(scaled, scaled, "cityblock").sum(axis=1).argsort()]

    @cached_property
    def outliers(self) -> Array:
        """Rows at which the predictive's kernel density is under a tenth of the data's own.

        The least central tenth of the draws is left out. With few rows, some draws weight the
        outliers enough to fit them, and those would hide the outliers.
        """
        rows, kernel = self.rows, self.kernel
        values = self._by_centrality[: -(-len(self._by_centrality) * 9 // 10)]
        if self.forecast is None:
            values = values[evenly(len(values), min(len(values), 100))]
        pool = self._pooled(self._at_rows(values, -(-20 // len(self.simulator.view.slots)), 8))
        pool = thin(pool[:, : -(-_POOL // len(pool))].reshape(-1, rows.shape[1]), _POOL // 2)
        flagged = kernel.density(rows, thin(pool, 100)) < 3 * _OUTLIER_RATIO
        if flagged.any():
            suspects = rows[flagged]
            own = np.maximum(
                kernel.density(suspects, thin(rows, _SUBSAMPLE)), 1 / min(len(rows), _SUBSAMPLE)
            )
            flagged[flagged] = kernel.density(suspects, pool) < _OUTLIER_RATIO * own
        return flagged

    @cached_property
    def misfit(self) -> float:
        pool = thin(self.pool, _SUBSAMPLE)
        return self.kernel.distance(self.rows, pool, np.full(len(pool), 1 / len(pool)))

    @cached_property
    def p_value(self) -> float:
        """How often data from the fitted model would be this far from it.

        Fitting absorbs whatever part of the difference the parameters can express. So that part
        is projected out, of the data's difference and of the null distribution alike, as in
        Neyman's C(alpha) test. The test then holds for any posterior, with no refitting.
        """
        values, rng = some(self.draws.values, 64), np.random.default_rng([self.seed, 4])
        cases = len(self.simulator.view.slots)
        by_draw = self._pooled(self._at_rows(values, -(-256 // cases), 5, common=True), 1024)
        offsets, central = _standardised(values), self._by_centrality[:1]
        pool = self._pooled(self._at_rows(central, -(-_POOL // cases), 6))[0]
        factor = Factor(self.kernel, pool)
        factor.refine(1e-4, 128)
        features = factor.rows.T - factor.rows.mean(axis=1)

        def embed(points: Array) -> Array:
            return factor.project(self.kernel.density(pool[factor.pivots], points))

        embedded = np.array([embed(points) for points in by_draw])
        explained = (
            offsets @ np.linalg.lstsq(offsets, embedded - embedded.mean(axis=0), rcond=1e-8)[0]
        )
        _, sizes, directions = np.linalg.svd(explained, full_matrices=False)
        tangent = directions[sizes > 0.1 * sizes[0]]
        keep = np.eye(factor.rank) - tangent.T @ tangent
        statistic = ((keep @ (embed(self.rows) - factor.rows.mean(axis=1))) ** 2).sum()
        variances = np.maximum(np.linalg.eigvalsh(keep @ features.T @ features @ keep), 0) / len(
            pool
        )
        null = (
            rng.chisquare(1, (_NULL_DRAWS, factor.rank))
            @ variances
            * (1 / len(self.rows) + 1 / len(pool))
        )
        return float((1 + (null + 1e-14 >= statistic).sum()) / (1 + _NULL_DRAWS))
