"""Short runs of NUTS on some of the rows, from which `trimming` finds the errors.

A mixture with a component for errors has many modes, in which NUTS sticks. So every fit here is an
ordinary one, on some of the rows.

Where later rows depend on earlier ones, a row that is left out is also replaced by its prediction.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.core.data import Array
from robas_ppl.models.model import Model
from robas_ppl.posteriors.density import Density, Position
from robas_ppl.posteriors.robust_nuts import leave_one_out, sampler
from robas_ppl.posteriors.robust_nuts.sampler import Chain

# With this many parameters for each row, as in a latent series, a fit can follow one row anywhere.
_FLEXIBLE = 0.5
# The first run must find the posterior. The later ones start inside it, with its tuning.
FIRST_WARMUP, WARMUP, DRAWS = 300, 125, 200
# A row's level is the median of this many around it, which two errors running do not move.
_NEIGHBOURHOOD = 7
# Repairs after the last fit. Each carries a good prediction one row further through a run of
# errors.
_LAST_REPAIRS = 2


@dataclass(frozen=True)
class Round:
    """A short fit to the `kept` rows, and the scores of them all."""

    density: Density
    kept: Array
    repaired: Array | None
    chain: Chain
    positions: Position
    rows: ScoredRows


class ShortRuns:
    """A `Fitter`. `first` is its fit to all the rows."""

    def __init__(
        self,
        model: Model,
        target_accept: float,
        rng: np.random.Generator,
        tick: Callable[[int], object],
    ) -> None:
        self.model, self.target_accept, self.rng, self.tick = model, target_accept, rng, tick
        density, every = Density(model), np.ones(len(model), bool)
        chain = sampler.first_chain(density.potential, density.mask(every), density.start, rng)
        self.first = self._fit(density, every, None, chain, FIRST_WARMUP)
        if len(density.start.continuous) >= _FLEXIBLE * len(model) and not density.redraws_latents:
            self.first = self._scored_by_halves(self.first)

    def refit(self, last: Round, kept: Array) -> Round:
        if kept.all() or np.array_equal(kept, last.kept):
            return self.first if kept.all() else last
        if self.model.independent:
            return self._fit(last.density, kept, None, last.chain, WARMUP)
        repaired = self._repair(kept, last.rows)
        return self._fit(Density(self.model, repaired), kept, repaired, last.chain, WARMUP)

    def score(self, fit: Round) -> ScoredRows:
        return fit.rows

    def with_last_repairs(self, fit: Round) -> Round:
        for _ in range(0 if fit.repaired is None else _LAST_REPAIRS):
            repaired = self._repair(fit.kept, fit.rows)
            density = Density(self.model, repaired)
            pool = leave_one_out.simulations(density, fit.positions, fit.kept, self.rng)
            rows = ScoredRows.of(self.model, pool)
            fit = replace(fit, density=density, repaired=repaired, rows=rows)
        return fit

    def _run(
        self, density: Density, kept: Array, chain: Chain, warmup: int
    ) -> tuple[Chain, Position]:
        settings = warmup, DRAWS, self.target_accept, self.rng, self.tick
        return sampler.run(density.potential, density.mask(kept), chain, *settings)[:2]

    def _fit(
        self, density: Density, kept: Array, repaired: Array | None, chain: Chain, warmup: int
    ) -> Round:
        chain, positions = self._run(density, kept, chain, warmup)
        pool = leave_one_out.simulations(density, positions, kept, self.rng)
        return Round(density, kept, repaired, chain, positions, ScoredRows.of(self.model, pool))

    def _scored_by_halves(self, fit: Round) -> Round:
        """No weights can take a row out of draws that all bend to it. So it is really left out."""
        odd, pools = np.arange(len(self.model)) % 2 == 1, []
        for kept in (~odd, odd):
            _, positions = self._run(fit.density, kept, fit.chain, WARMUP)
            pools.append(leave_one_out.simulations(fit.density, positions, kept & False, self.rng))
        return replace(fit, rows=ScoredRows.of(self.model, np.where(odd[:, None, None], *pools)))

    def _repair(self, kept: Array, rows: ScoredRows) -> Array:
        """The data, with predictions in place of the rows that are left out.

        The row after an error looks wrong too, and it is its prediction that is at fault. So a row
        is replaced only by a prediction that is nearer than itself to the level around it.
        """
        y = self.model.graph.observed.reshape(len(kept), -1)
        around = pd.DataFrame(y).rolling(_NEIGHBOURHOOD, min_periods=1, center=True)
        level = around.median().to_numpy()
        better = np.abs(rows.medians - level) < np.abs(y - level)
        return np.where(~kept[:, None] & better, rows.medians, y)
