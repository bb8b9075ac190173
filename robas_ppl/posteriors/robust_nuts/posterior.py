"""The `RobustNUTS` setting."""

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
from robas_ppl.posteriors.mcmc import from_samples
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.posteriors.robust_nuts import sampler, trimming
from robas_ppl.posteriors.robust_nuts.density import Density, Position
from robas_ppl.posteriors.robust_nuts.trimming import Round, Trimmer

# Draws that are taken to their own space in one batch.
_CHUNK = 100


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
        if not model.joint.has_row_terms:
            raise NoRowTermsError("its likelihood has no term for each row")
        if all(site.start is None or site.fixed is not None for site in model.graph.sites.values()):
            raise NoRowTermsError("it has no continuous parameter")
        blocks = ceil_div(self.warmup, sampler.BLOCK) + ceil_div(self.draws, sampler.BLOCK)
        steps = trimming.MOST_STEPS + self.chains * blocks * sampler.BLOCK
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
            runs = [
                sampler.run(
                    found.density.potential,
                    found.density.mask(found.kept),
                    found.chain._replace(
                        position=Position(*(part[start] for part in found.positions))
                    ),
                    self.warmup,
                    self.draws,
                    self.target_accept,
                    rng,
                    bar.update,
                )[1:]
                for start in rng.integers(len(found.positions.continuous), size=self.chains)
            ]
        positions, statistics = jax.tree.map(lambda *chains: np.concatenate(chains), *runs)
        samples, stats = jax.tree.map(
            lambda values: values.reshape(self.chains, self.draws, *values.shape[1:]),
            (map_rows(found.density.variables(), _CHUNK, positions), statistics._asdict()),
        )
        draws = from_samples(model, samples, stats, notes)
        return replace(draws, discounted=~found.kept, repaired=found.repaired)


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
