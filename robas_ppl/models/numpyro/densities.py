"""A quicker form of NumPyro's negative binomial density.

That is the usual model of sales, and a fit evaluates it millions of times. NumPyro's goes through
three log-gamma functions for each row, which are slow to run and slow to compile. Every
logarithm of a row here is a `log1p`, which staging swaps for one that XLA can vectorise.
"""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from robas_ppl.models.numpyro.sites import core_of, is_masked

# From here on, four terms of Stirling's series are within 1e-11.
_SHIFT = 8


def quicker(fn: dist.Distribution) -> dist.Distribution:
    """The same distribution, in the same shape."""
    core = core_of(fn)
    if is_masked(fn) or type(core).log_prob is not dist.GammaPoisson.log_prob:
        return fn
    own = _GammaPoisson(core.concentration, core.rate, validate_args=False)
    return own.expand(fn.shape()).to_event(fn.event_dim)


class _GammaPoisson(dist.GammaPoisson):
    def log_prob(self, value: jax.Array) -> jax.Array:
        shape, rate, y = (jnp.asarray(v, float) for v in (self.concentration, self.rate, value))
        ways = _log_rising_factorial(shape, y) - gammaln(y + 1)
        events = jnp.where(y == 0, 0.0, y * jnp.log1p(rate))
        return ways - shape * jnp.log1p(1 / rate) - events


def _log_rising_factorial(k: jax.Array, y: jax.Array) -> jax.Array:
    """`log Γ(k + y) - log Γ(k)`, without cancellation however large `k` is.

    Stirling's series is `log Γ(x) = (x - 1/2) log x - x + log √(2π) + δ(x)`. It is taken at
    `K = k + _SHIFT` and at `K + y`, and `Γ(x + 1) = x Γ(x)` leads back from there.
    """
    high = k + _SHIFT
    shifted = (high + y - 0.5) * jnp.log1p(y / high) + y * (jnp.log(high) - 1)
    back = 1 + y / k
    for step in range(1, _SHIFT):
        back *= 1 + y / (k + step)
    return shifted + _remainder(high + y) - _remainder(high) - jnp.log1p(back - 1)


def _remainder(x: jax.Array) -> jax.Array:
    """`δ(x)`."""
    square = x**-2
    return (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) / x
