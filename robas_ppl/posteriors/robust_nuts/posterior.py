"""The `RobustNUTS` setting."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np
from tqdm import tqdm

from robas_ppl.core.data import ceil_div
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models.model import Model
from robas_ppl.models.tracing.staging import map_rows
from robas_ppl.models.validation import require_valid_data
from robas_ppl.posteriors.mcmc import from_samples, require_density, with_tree_depth
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts import sampler, trimming
from robas_ppl.posteriors.robust_nuts.density import Density, Position
from robas_ppl.posteriors.robust_nuts.sampler import Chain, Statistics
from robas_ppl.posteriors.robust_nuts.trimming import Round, Trimmer

# Draws that are taken to their own space in one batch.
_CHUNK = 100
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

    def _fit(self, model: Model, rng: np.random.Generator, progress: bool) -> Draws:
        require_valid_data(model)
        require_density(model)
        if not model.joint.has_row_terms:
            raise NoRowTermsError("its likelihood has no term for each row")
        if all(site.start is None or site.fixed is not None for site in model.graph.sites.values()):
            raise NoRowTermsError("it has no continuous parameter")
        blocks = ceil_div(self.warmup, sampler.BLOCK) + ceil_div(self.draws, sampler.BLOCK)
        steps = trimming.MOST_STEPS + self.chains * blocks * sampler.BLOCK
        steps += (self.chains - 1) * (trimming.FIRST_WARMUP + sampler.BLOCK)
        with tqdm(
            desc="RobustNUTS",
            total=steps,
            unit="step",
            leave=False,
            delay=0.5,
            disable=not progress,
        ) as bar:
            try:
                found = Trimmer(model, self.target_accept, rng, bar.update).run()
            except NotImplementedError as error:
                raise NoRowTermsError(f"it cannot be sampled in JAX ({error})") from error
            bar.update(trimming.MOST_STEPS - bar.n)
            found, notes = _unless_too_many(model, found)
            runs = self._chains(found, rng, bar.update)
        positions, statistics = jax.tree.map(lambda *chains: np.concatenate(chains), *runs)
        samples, stats = jax.tree.map(
            lambda values: values.reshape(self.chains, self.draws, *values.shape[1:]),
            (map_rows(found.density.variables(), _CHUNK, positions), statistics._asdict()),
        )
        draws = from_samples(model, samples, with_tree_depth(stats), notes)
        return replace(draws, discounted=~found.kept, repaired=found.repaired)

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
                arrived, _, statistics = run(fresh, trimming.FIRST_WARMUP, sampler.BLOCK)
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


def _unless_too_many(model: Model, found: Round) -> tuple[Round, tuple[Note, ...]]:
    """Half of the rows are no exception, so they are all kept."""
    errors, rows = (~found.kept).sum(), model.graph.present.sum()
    if errors < rows / 2:
        return found, ()
    text = (
        f"The model contradicts {errors} of {rows} rows, which is too many to be errors, so none "
        "was discounted. Check the priors' units and the outcome's family."
    )
    every = replace(found, density=Density(model), kept=np.ones_like(found.kept), repaired=None)
    return every, (Note(Kind.TOO_MANY_ERRORS, text),)
