"""The ordinary Bayesian posterior, by the model's own sampler."""

from dataclasses import dataclass

from robas_ppl.core import checks
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError
from robas_ppl.models.model import Model
from robas_ppl.models.validation import require_valid_data
from robas_ppl.posteriors.base import Posterior, Run
from robas_ppl.posteriors.mcmc import from_samples, require_density, with_tree_depth


@dataclass(frozen=True)
class NUTS(Posterior):
    """Run the No-U-Turn sampler of the model's own language, NumPyro or PyMC.

    Parameters
    ----------
    draws, warmup
        Per chain.
    chains
        The number of chains.
    target_accept
        Raise it towards 1 if there are divergences.
    """

    draws: int = 1000
    warmup: int = 1000
    chains: int = 4
    target_accept: float = 0.8

    _takes_any_model = True

    def __post_init__(self) -> None:
        checks.count("draws", self.draws, 4, 1_000_000)
        checks.count("warmup", self.warmup, 0, 1_000_000)
        checks.count("chains", self.chains, 1, 1000)
        checks.number("target_accept", self.target_accept, 0, 1, strict=True)

    def _fit(self, model: Model, run: Run) -> Draws:
        require_valid_data(model)
        require_density(model)
        seed = int(run.rng.integers(2**31))
        try:
            samples, stats = model.graph.nuts(
                self.draws, self.warmup, self.chains, self.target_accept, seed, run.progress
            )
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(
                f"NUTS could not sample this model: {error!r}. It needs a density that is finite "
                "at the data; NPLMMD() needs only a simulator."
            ) from error
        return from_samples(model, samples, with_tree_depth(stats))
