"""The `RobustNUTS` setting."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.calibration.judge import FEWEST_TO_OUTVOTE, beyond_the_model
from robas_ppl.core.data import Array, ceil_div
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.streams import verdict_generator
from robas_ppl.core.verdict import Verdict
from robas_ppl.models.model import Model
from robas_ppl.models.validation import require_valid_data
from robas_ppl.posteriors.base import Run, axes_of
from robas_ppl.posteriors.density import Density, Position
from robas_ppl.posteriors.mcmc import from_samples, require_density, with_tree_depth
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts import sampler, short_runs
from robas_ppl.posteriors.robust_nuts.sampler import Chain, Statistics
from robas_ppl.posteriors.robust_nuts.short_runs import Round, ShortRuns
from robas_ppl.posteriors.trimming import in_sorted_order, trim

# Chains start within this distance in unconstrained space, as Stan's and NumPyro's do.
_DISPERSAL = 2.0


class NoRowTermsError(ModelError):
    """Rows cannot be left out of this model, for the `reason` given."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"RobustNUTS cannot leave rows out of this model: {self.reason}. Use NUTS()."


@dataclass(frozen=True)
class RobustNUTS(NUTS):
    """NUTS on your own model, priors and all, without the rows that the other rows contradict.

    The result lists them in `diagnostics/discounted`. In a time series, such a row is also
    replaced by its prediction, so that it spoils neither the later rows nor a forecast.

    Parameters
    ----------
    draws, warmup
        Per chain, in the final run.
    chains
        The number of chains.
    target_accept
        Raise it towards 1 if there are divergences.
    """

    # This sampler accepts about what it aims at, whereas NumPyro's accepts over 0.9 when it aims at
    # 0.8. At a true 0.8, a plain AR(1) has divergences in most runs.
    target_accept: float = 0.9

    _discounts_outliers = True

    def _fit(self, model: Model, run: Run) -> Draws:
        require_valid_data(model)
        require_density(model)
        if not model.joint.has_row_terms:
            raise NoRowTermsError("its likelihood has no term for each row")
        if all(site.start is None or site.fixed is not None for site in model.graph.sites.values()):
            raise NoRowTermsError("it has no continuous parameter")
        blocks = ceil_div(self.warmup, sampler.BLOCK) + ceil_div(self.draws, sampler.BLOCK)
        refits = 4  # two trimmed fits, and usually the verdict's and one readmission's
        search = short_runs.FIRST_WARMUP + (refits + 1) * (short_runs.WARMUP + short_runs.DRAWS)
        steps = search + self.chains * blocks * sampler.BLOCK
        steps += (self.chains - 1) * (short_runs.FIRST_WARMUP + sampler.BLOCK)
        with sampler.progress_bar(steps, run.progress) as bar:
            try:
                found, verdict, if_real = self._search(model, run, bar.update)
            except NotImplementedError as error:
                raise NoRowTermsError(f"it cannot be sampled in JAX ({error})") from error
            bar.update(max(search - bar.n, 0))
            runs = self._chains(found, run.rng, bar.update)
        positions, stats = sampler.joined(runs)
        samples, notes = (
            found.density.samples(positions, self.chains),
            _contradicted(model, verdict),
        )
        draws, untrimmed = from_samples(model, samples, with_tree_depth(stats), notes), None
        if if_real is not None:
            few = if_real.density.samples(if_real.positions, 1)
            usable = np.ones((1, short_runs.DRAWS), bool)
            untrimmed = Draws(few, axes_of(model, few), usable, repaired=if_real.repaired)
        return replace(draws, verdict=verdict, repaired=found.repaired, untrimmed=untrimmed)

    def _search(
        self, model: Model, run: Run, tick: Callable[[int], object]
    ) -> tuple[Round, Verdict, Round | None]:
        """A short fit to the rows that count, the verdict, and one with any doubted rows too."""
        judged = not run.marks.leave_nothing_to_judge
        judged &= model.graph.present.sum() >= FEWEST_TO_OUTVOTE
        ordered, positions = in_sorted_order(model) if judged else (model, np.arange(len(model)))
        runs = ShortRuns(ordered, self.target_accept, verdict_generator(), tick)
        found, verdict = runs.first, Verdict(*np.zeros((2, len(model))))
        if judged:
            found, verdict = trim(runs, runs.first, runs.first, run.tuning)
        verdict = verdict.at(positions).marked(run.marks)

        def without(errors: Array) -> Round:
            fit = runs.with_last_repairs(runs.refit(found, ~errors[np.argsort(positions)]))
            return replace(fit, density=fit.density if ordered is model else own, kept=~errors)

        own = runs.first.density if ordered is model else Density(model)
        trimmed, doubted = without(verdict.errors), verdict.errors & ~run.marks.errors
        verdict = replace(verdict, scores=trimmed.rows.furthest[positions])
        return trimmed, verdict, without(run.marks.errors) if doubted.any() else None

    def _chains(
        self, found: Round, rng: np.random.Generator, tick: Callable[[int], object]
    ) -> list[tuple[Position, Statistics]]:
        """The first chain goes on from the trimming's fit. The others start afresh, and far apart.

        Chains from one start share a mode, and R-hat cannot then tell that there is another. But a
        start may also strand its chain where the posterior has no mass, below every draw of the
        first. Such a chain starts again, as the first did.
        """
        potential, kept = found.density.potential, found.density.mask(found.kept)

        def run(chain: Chain, warmup: int, draws: int) -> tuple[Chain, Position, Statistics]:
            return sampler.run(potential, kept, chain, warmup, draws, self.target_accept, rng, tick)

        def inside() -> Chain:
            at = rng.integers(len(found.positions.continuous))
            return found.chain._replace(position=Position(*(part[at] for part in found.positions)))

        runs = [run(inside(), self.warmup, self.draws)[1:]]
        for position in _dispersed(found, self.chains - 1, rng):
            start = inside()
            if fresh := sampler.chain_at(potential, kept, position):
                arrived, _, statistics = run(fresh, short_runs.FIRST_WARMUP, sampler.BLOCK)
                if statistics.lp.max() >= runs[0][1].lp.min():
                    start = arrived
            runs.append(run(start, self.warmup, self.draws)[1:])
        return runs


def _dispersed(found: Round, count: int, rng: np.random.Generator) -> list[Position]:
    """Starts around the priors' centre. The first is across it from the fit, in every entry."""
    centre = found.density.start
    offsets = rng.uniform(-_DISPERSAL, _DISPERSAL, (count, len(centre.continuous)))
    away = centre.continuous - np.mean(found.positions.continuous, axis=0)
    offsets[:1] = np.copysign(offsets[:1], away)
    return [centre._replace(continuous=centre.continuous + offset) for offset in offsets]


def _contradicted(model: Model, verdict: Verdict) -> tuple[Note, ...]:
    far = (beyond_the_model(verdict.scores, model.columns.size) & ~verdict.errors).sum()
    if far < (rows := model.graph.present.sum()) / 2:
        return ()
    text = (
        f"The model contradicts {far} of {rows} rows, which is too many to be errors, so they were "
        "not discounted. Check the priors' units and the outcome's family."
    )
    return (Note(Kind.TOO_MANY_ERRORS, text),)
