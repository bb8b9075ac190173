"""NumPyro's censored distributions draw uncensored values. These draw what would be recorded."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from robas_ppl.core.data import Array


def censoring_limits(
    fn: dist.Distribution, observed: Array, obstacles: list[str]
) -> tuple[float, float] | None:
    """The limits of a censored outcome, read from its censored rows; None if it is not one."""
    kind = type(fn).__name__
    if not kind.endswith("CensoredDistribution"):
        return None
    if kind.startswith(("Left", "Right")):
        side = 1.0 if kind.startswith("Right") else -1.0
        censored = np.broadcast_to(fn.censored, observed.shape).astype(bool)
        limit = (side * observed[censored]).min(initial=np.inf)
        if (side * observed <= limit).all():
            return (-np.inf, limit) if side > 0 else (-limit, np.inf)
    obstacles.append(
        f"{kind} can be simulated only if all rows are censored on one side at one limit. For "
        "limits that vary, pass them as a covariate, draw a latent value per row, and observe "
        "dist.Delta(jnp.minimum(latent, limit))."
    )
    return None


def as_recorded(fn: dist.Distribution, drawn: jax.Array, data: jax.Array) -> jax.Array:
    """Draws cut off where their own rows of the data were, so that the two can be compared."""
    if isinstance(fn, dist.RightCensoredDistribution):
        return jnp.where(fn.censored, jnp.minimum(drawn, data), drawn)
    if isinstance(fn, dist.LeftCensoredDistribution):
        return jnp.where(fn.censored, jnp.maximum(drawn, data), drawn)
    return drawn


class Clipped(dist.Distribution):
    """`base_dist` clipped to fixed limits, with an atom at each."""

    def __init__(self, base_dist: dist.Distribution, lower: float, upper: float) -> None:
        self.base_dist, self.lower, self.upper = base_dist, lower, upper
        super().__init__(base_dist.batch_shape)

    @property
    def has_rsample(self) -> bool:
        return bool(self.base_dist.has_rsample)

    @property
    def support(self) -> dist.constraints.Constraint:
        return self.base_dist.support

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        drawn = self.base_dist.sample(key, sample_shape)
        return jnp.clip(drawn, self.lower, self.upper).astype(drawn.dtype)

    def log_prob(self, value: jax.Array, intermediates: None = None) -> jax.Array:
        result = self.base_dist.log_prob(value)
        if self.lower > -np.inf:
            result = jnp.where(value > self.lower, result, jnp.log(self.base_dist.cdf(self.lower)))
        if self.upper < np.inf:
            below = self.base_dist.cdf(self.upper - self.base_dist.is_discrete)
            result = jnp.where(value < self.upper, result, jnp.log1p(-below))
        return jnp.where((value < self.lower) | (value > self.upper), -jnp.inf, result)
