"""The ordinary Bayesian posterior, by the model's own sampler."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpyro.diagnostics import split_gelman_rubin

from robas_ppl.core import checks
from robas_ppl.core.data import Array
from robas_ppl.core.errors import DataError, ModelError
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.base import Draws, Posterior

_R_HAT = 1.05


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

    def __post_init__(self) -> None:
        checks.count("draws", self.draws, 4, 1_000_000)
        checks.count("warmup", self.warmup, 0, 1_000_000)
        checks.count("chains", self.chains, 1, 1000)
        checks.number("target_accept", self.target_accept, 0, 1, strict=True)

    def _fit(self, model: Model, rng: np.random.Generator, progress: bool) -> Draws:
        simulator = Simulator(model)
        domain.require_inside(simulator)
        seed = int(rng.integers(2**31))
        try:
            samples, stats = model.graph.nuts(
                self.draws, self.warmup, self.chains, self.target_accept, seed, progress
            )
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(
                f"NUTS could not sample this model: {error!r}. It needs a density that is finite "
                "at the data; NPLMMD() needs only a simulator."
            ) from error
        return from_samples(simulator, samples, stats)


def from_samples(
    simulator: Simulator,
    samples: dict[str, Array],
    stats: dict[str, Array],
    notes: tuple[str, ...] = (),
) -> Draws:
    """Draws from MCMC samples, `(chain, draw, ...)`, with warnings about their quality."""
    if not samples:
        raise ModelError("The model has no parameters to sample. Use rp.solve on its simulations.")
    lead = next(iter(samples.values())).shape[:2]
    held: dict[str, Any] = {name: site.fixed for name, site in simulator.sites.items()} | samples
    columns = [
        np.broadcast_to(held[name], lead + site.shape).reshape(np.prod(lead), -1)
        for name, site in simulator.sites.items()
    ]
    values = np.concatenate(columns, axis=1).astype(float)
    broken = simulator.layout.labels(~np.isfinite(values).all(axis=0))
    if broken:
        raise DataError(f"The trace has NaN or infinite draws of {broken}. Sample again.")
    if diverging := int(np.sum(stats.get("diverging", 0))):
        notes += (
            f"NUTS had {diverging} divergent transition(s), so the posterior may be wrong. Raise "
            "target_accept, or reparameterise the model.",
        )
    if lead[1] >= 4:
        with np.errstate(all="ignore"):
            r_hat = split_gelman_rubin(values.reshape(*lead, -1))
        unmixed = simulator.layout.labels((r_hat > _R_HAT) & (np.ptp(values, axis=0) > 1e-12))
        if unmixed:
            notes += (
                f"The chains have not mixed: r_hat is above {_R_HAT} for {unmixed[:8]}. Sample for "
                "longer, or reparameterise the model.",
            )
    return Draws(simulator, values, samples, stats, notes)
