"""NUTS in the coordinates that the Gaussian at the mode makes round.

Weights grow uneven with the number of parameters, however near the Gaussian is. NUTS needs no
weights, and there it needs little tuning and takes short paths.
"""

import jax
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.models.tracing.staging import Staged
from robas_ppl.posteriors.base import Run
from robas_ppl.posteriors.density import Density, Position
from robas_ppl.posteriors.laplace.mode import Gaussian, NoModeError
from robas_ppl.posteriors.mcmc import from_samples, with_tree_depth
from robas_ppl.posteriors.robust_nuts import sampler
from robas_ppl.posteriors.robust_nuts.posterior import RobustNUTS
from robas_ppl.posteriors.robust_nuts.sampler import Chain

# Each chain starts inside the posterior, with nearly the right mass. A thousand draws in all keep
# the noise of R-hat well under its limit, for hundreds of parameters.
SETTING = RobustNUTS(draws=250, warmup=100)


def draws(density: Density, kept: Array, peak: Gaussian, run: Run, chains: int) -> Draws:
    """Of the posterior of the `kept` rows. Their notes say if the chains have failed."""
    potential = Staged(_whitened, density.potential, *jax.device_put((peak.centre, peak.root)))
    mask, size, runs = density.mask(kept), len(peak.centre), []
    lengths = SETTING.warmup, SETTING.draws, SETTING.target_accept
    with sampler.progress_bar(chains * (SETTING.warmup + SETTING.draws), run.progress) as bar:
        for start in map(Position.of, run.rng.standard_normal((chains, size))):
            if sampler.chain_at(potential, mask, start) is None:
                raise NoModeError
            # On a standard normal, the best step falls as the fourth root of the dimension.
            chain = Chain(start, size**-0.25, np.ones(size))
            runs.append(sampler.run(potential, mask, chain, *lengths, run.rng, bar.update)[1:])
    positions, statistics = sampler.joined(runs)
    samples = density.samples(Position.of(peak.centre + positions.continuous @ peak.root.T), chains)
    return from_samples(density.model, samples, with_tree_depth(statistics))


def _whitened(
    potential: Staged, centre: jax.Array, root: jax.Array, position: Position, kept: jax.Array
) -> jax.Array:
    return potential(position._replace(continuous=centre + root @ position.continuous), kept)
