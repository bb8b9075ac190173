"""`DiscreteHMCGibbs` proposes 0, 1, 2 and so on, whatever values a site can take.

So a site with other values, such as a `DiscreteUniform(10, 50)`, is sampled as a position in them.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from robas_ppl.models.graph import ModelFunction
from robas_ppl.models.numpyro.sites import Trace, core_of

SUFFIX = "_position__"


def by_position(model: ModelFunction, trace: Trace, discrete: list[str]) -> ModelFunction:
    """Such a site becomes a deterministic of one whose name has the `SUFFIX`."""
    values = {name: np.ravel(trace[name]["fn"].enumerate_support(False)) for name in discrete}

    def reparam(name: str, fn: dist.Distribution, obs: None) -> tuple[None, jax.Array]:
        core, listed = core_of(fn), jnp.asarray(values[name])
        logits = jax.vmap(core.log_prob, out_axes=-1)(listed)
        positions = dist.Categorical(logits=logits).expand(fn.shape()).to_event(fn.event_dim)
        return None, listed[numpyro.sample(name + SUFFIX, positions)]

    shifted = [name for name, v in values.items() if not np.array_equal(v, np.arange(len(v)))]
    return numpyro.handlers.reparam(model, dict.fromkeys(shifted, reparam))
