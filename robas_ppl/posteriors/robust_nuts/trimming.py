"""Find the rows that the rest of the data contradict: trim, then readmit.

Errors hide each other, by widening the fit that judges them. A mixture with a component for errors
has many modes, in which NUTS sticks. So every fit here is an ordinary one, on some of the rows:

1. Fit them all. If the model can bend to a single row, judge each half by a fit to the other.
2. Twice, fit without the least probable quarter, which holds the errors and more.
3. Readmit every row that is not grossly improbable, and refit, until that changes nothing.
4. If any row stays out, do 2 and 3 again from the quarter of least density. In a group that is half
   errors, the two halves contradict each other equally, and the first search may keep either.
5. Of these fits and the first, keep the one that explains the data best.

Where later rows depend on earlier ones, a row that is left out is also replaced by its prediction.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np
import pandas as pd

from robas_ppl.core.data import Array
from robas_ppl.models.model import Model
from robas_ppl.posteriors.robust_nuts import sampler, tails
from robas_ppl.posteriors.robust_nuts.density import Density, Position
from robas_ppl.posteriors.robust_nuts.sampler import Chain
from robas_ppl.posteriors.robust_nuts.tails import Verdicts

# The share that is trimmed, which is the most errors that the method is sure to withstand.
_TRIMMED_SHARE, _TRIMS = 0.25, 2
# A row is gross if its tail probability is under this, and so small that only this share of good
# data sets would hold such a row: among a hundred rows, one in a thousand is no surprise.
_GROSS, _FALSE_ALARMS = 1e-3, 0.02
# Trimming narrows the fit, and each readmission undoes most of that.
_MOST_READMISSIONS = 4
# With fewer rows, the others cannot outvote one.
_FEWEST_ROWS = 5
# With this many parameters for each row, as in a latent series, a fit can follow one row anywhere.
_FLEXIBLE = 0.5
# The first run must find the posterior. The later ones start inside it, with its tuning.
FIRST_WARMUP, _WARMUP, _DRAWS = 300, 125, 200
MOST_STEPS = FIRST_WARMUP + _DRAWS + 2 * (1 + _TRIMS + _MOST_READMISSIONS) * (_WARMUP + _DRAWS)
# A row's level is the median of this many around it, which two errors running do not move.
_NEIGHBOURHOOD = 7
# Repairs after the last fit. Each carries a good prediction one row further through a run of
# errors.
_LAST_REPAIRS = 2


@dataclass(frozen=True)
class Round:
    """A short fit to the `kept` rows, and its verdicts on them all."""

    density: Density
    kept: Array
    repaired: Array | None
    chain: Chain
    positions: Position
    verdicts: Verdicts


def _by_tail(verdicts: Verdicts) -> Array:
    """The rows, least probable first."""
    return np.lexsort((-verdicts.distance, verdicts.tail))


@dataclass(frozen=True)
class Trimmer:
    """The steps of the method, each from one `Round` to the next."""

    model: Model
    target_accept: float
    rng: np.random.Generator
    tick: Callable[[int], object]

    def run(self) -> Round:
        """The round whose rows are to be kept."""
        density, every = Density(self.model), np.ones(len(self.model), bool)
        chain = sampler.first_chain(density.potential, density.mask(every), density.start, self.rng)
        first = self._fit(density, every, None, chain, FIRST_WARMUP)
        if self.model.graph.present.sum() < _FEWEST_ROWS:
            return first
        if self._bends_to_single_rows(first):
            first = self._judged_by_halves(first)
        found = [first, self._search(first, _by_tail(first.verdicts))]
        if found[-1] is not first:
            found.append(self._search(first, np.argsort(first.verdicts.log_density)))
        best = max(found, key=self._log_score)
        for _ in range(_LAST_REPAIRS if best.repaired is not None else 0):
            best = self._repaired_again(best)
        return best

    def _search(self, first: Round, suspects: Array) -> Round:
        """Trim, starting from the rows in this order, and readmit. `first` if all come back."""
        latest = first
        for _ in range(_TRIMS):
            latest = self._refit(latest, self._without_the_first(suspects))
            suspects = _by_tail(latest.verdicts)
        gross = min(_GROSS, _FALSE_ALARMS / self.model.graph.present.sum())
        for _ in range(_MOST_READMISSIONS):
            kept = (latest.verdicts.tail > gross) | ~self.model.graph.present
            if kept.all():
                return first
            if np.array_equal(kept, latest.kept):
                break
            latest = self._refit(latest, kept)
        return latest

    def _fit(
        self, density: Density, kept: Array, repaired: Array | None, chain: Chain, warmup: int
    ) -> Round:
        chain, positions, _ = sampler.run(
            density.potential,
            density.mask(kept),
            chain,
            warmup,
            _DRAWS,
            self.target_accept,
            self.rng,
            self.tick,
        )
        verdicts = tails.judge(density, positions, kept, self.rng)
        return Round(density, kept, repaired, chain, positions, verdicts)

    def _bends_to_single_rows(self, fit: Round) -> bool:
        flexible = len(fit.density.start.continuous) >= _FLEXIBLE * len(self.model)
        return flexible and not fit.density.redraws_latents

    def _judged_by_halves(self, fit: Round) -> Round:
        """No weights can take a row out of draws that all bend to it. So it is really left out."""
        odd = np.arange(len(self.model)) % 2 == 1
        of_even, of_odd = (
            astuple(self._fit(fit.density, kept, None, fit.chain, _WARMUP).verdicts)
            for kept in (odd, ~odd)
        )
        for whole, part in zip(of_even, of_odd, strict=True):
            whole[odd] = part[odd]
        return replace(fit, verdicts=Verdicts(*of_even))

    def _refit(self, last: Round, kept: Array) -> Round:
        if self.model.obstacle is None:
            return self._fit(last.density, kept, None, last.chain, _WARMUP)
        repaired = self._repair(kept, last.verdicts)
        return self._fit(Density(self.model, repaired), kept, repaired, last.chain, _WARMUP)

    def _repaired_again(self, last: Round) -> Round:
        repaired = self._repair(last.kept, last.verdicts)
        density = Density(self.model, repaired)
        verdicts = tails.judge(density, last.positions, last.kept, self.rng)
        return replace(last, density=density, repaired=repaired, verdicts=verdicts)

    def _without_the_first(self, suspects: Array) -> Array:
        suspects = suspects[self.model.graph.present[suspects]]
        kept = np.ones(len(self.model), bool)
        kept[suspects[: int(_TRIMMED_SHARE * len(suspects))]] = False
        return kept

    def _repair(self, kept: Array, verdicts: Verdicts) -> Array:
        """The data, with predictions in place of the rows that are left out.

        The row after an error looks wrong too, and it is its prediction that is at fault. So a row
        is replaced only by a prediction that is nearer than itself to the level around it.
        """
        y = self.model.graph.observed.reshape(len(kept), -1)
        around = pd.DataFrame(y).rolling(_NEIGHBOURHOOD, min_periods=1, center=True)
        level = around.median().to_numpy()
        better = np.abs(verdicts.median - level) < np.abs(y - level)
        return np.where(~kept[:, None] & better, verdicts.median, y)

    def _log_score(self, fit: Round) -> float:
        """How well the fit predicts the data, if the rows left out are errors that fall anywhere.

        Trimming can remove the whole of a rare class, such as the few ones among zeros, and the
        model then never readmits it. But a fit that knows the class predicts it better than this.
        """
        present, y = self.model.graph.present, self.model.y
        terms, errors = fit.verdicts.log_density[present], (~fit.kept).sum()
        if errors == 0:
            return float(terms.sum())
        share = min(errors, len(terms) - 1) / len(terms)
        widths = np.ptp(y, axis=0) + self.model.graph.discrete
        anywhere = np.log(share) - np.log(widths[widths > 0]).sum()
        return float(np.logaddexp(np.log1p(-share) + terms, anywhere).sum())
