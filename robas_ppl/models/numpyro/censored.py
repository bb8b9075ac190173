"""NumPyro's censored distributions, as records of what was seen.

They draw uncensored values, and these draw what would be recorded. And they score a count that is
censored on the right as `P(Y > c)`, whereas a day that sold all `c` units has `P(Y >= c)`.
"""

from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from robas_ppl.core.data import Array


class RightCensoredCounts(dist.RightCensoredDistribution):
    """A censored count is at least its record, as in PyMC."""

    def log_prob(self, value: jax.Array) -> jax.Array:
        below = value - 1
        # Any count is at least the lowest, and below that a CDF or its gradient may be NaN.
        has_below = self.base_dist.support(below)
        at_least = super().log_prob(jnp.where(has_below, below, value))
        return jnp.where(
            self.censored, jnp.where(has_below, at_least, 0.0), self.base_dist.log_prob(value)
        )


class SellOuts(Messenger):
    """Puts `RightCensoredCounts` in place of NumPyro's class, wherever that censors a count."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample":
            msg["fn"] = _with_sell_outs(msg["fn"])


def _with_sell_outs(fn: dist.Distribution) -> dist.Distribution:
    if type(fn) is dist.RightCensoredDistribution and fn.base_dist.is_discrete:
        return RightCensoredCounts(fn.base_dist, fn.censored)
    if isinstance(fn, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        inner = _with_sell_outs(fn.base_dist)
        if inner is not fn.base_dist:
            fn = copy(fn)
            fn.base_dist = inner
    return fn


def censoring_limits(
    fn: dist.Distribution, observed: Array, obstacles: list[str]
) -> tuple[float, float] | None:
    """The limits of a censored outcome, read from its censored rows; None if it is not one."""
    one_sided = isinstance(fn, dist.LeftCensoredDistribution | dist.RightCensoredDistribution)
    if not (one_sided or isinstance(fn, dist.IntervalCensoredDistribution)):
        return None
    if one_sided:
        side = 1.0 if isinstance(fn, dist.RightCensoredDistribution) else -1.0
        censored = np.broadcast_to(fn.censored, observed.shape).astype(bool)
        limit = (side * observed[censored]).min(initial=np.inf)
        if (side * observed <= limit).all():
            return (-np.inf, limit) if side > 0 else (-limit, np.inf)
    obstacles.append(
        "A censored distribution can be simulated only if all rows are censored on one side at one "
        "limit. For limits that vary, leave posterior unset; or pass them as a covariate, draw a "
        "latent value per row, and observe dist.Delta(jnp.minimum(latent, limit))."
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
