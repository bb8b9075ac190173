"""How a level moves the model's outcomes. It needs their mean and variance alone.

An outcome with a lower limit, such as demand, is multiplied by `1 + level`, and any other has the
level added. So the level is zero where the model is right, and no parameter need be found for it.
"""

from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array

# No level takes a mean below this share of the model's, or a count's below this many events. A
# forecast of exactly nothing would make the next sale an error.
_LEAST_SHARE, _FEWEST_EVENTS = 1e-3, 0.02
# Moments are taken without this share of each tail, which may be Cauchy's.
_TAIL = 0.005
# The rate of the events that a level adds varies by at most this share of its mean. A model that
# varies more has taken a product's idle spells for noise, and would expect none at any level.
_MOST_VARIATION = 1.0
_TINY = 1e-12


@dataclass(frozen=True)
class Family:
    """`limits` are the outcome's, `(2, column)`. Means and variances are the model's own."""

    limits: Array
    discrete: bool

    @property
    def multiplies(self) -> bool:
        return bool(np.isfinite(self.limits[0]).all())

    @property
    def counts(self) -> bool:
        return self.multiplies and self.discrete

    def moments(self, pool: Array) -> tuple[Array, Array]:
        """Of simulations `(row, m, column)`, as `(row, column)`."""
        least, most = np.quantile(pool, [_TAIL, 1 - _TAIL], axis=1, keepdims=True)
        if self.discrete:  # a rare event is kept
            least, most = np.floor(least) - 1, np.ceil(most) + 1
        pool = np.clip(pool, least, most)
        mean, variance = pool.mean(axis=1), pool.var(axis=1)
        if self.counts:  # an event that no simulation had may still happen
            mean = np.maximum(mean, self.limits[0] + 1 / pool.shape[1])
            variance = np.maximum(variance, 1 / pool.shape[1])
        return mean, np.maximum(variance, (_TINY * np.maximum(np.abs(mean), 1)) ** 2)

    def unit(self, mean: Array) -> Array:
        """What a level of one adds to the mean."""
        return np.maximum(mean - self.limits[0], _TINY) if self.multiplies else np.ones_like(mean)

    def size(self, level: Array) -> Array:
        """The factor by which effects and errors grow at this level."""
        return np.maximum(1 + level, _LEAST_SHARE) if self.multiplies else np.ones_like(level)

    def least_level(self, unit: Array) -> Array:
        if self.counts:
            return np.clip(_FEWEST_EVENTS / unit, _LEAST_SHARE, 1) - 1
        return np.full_like(unit, _LEAST_SHARE - 1 if self.multiplies else -np.inf)

    def noise(self, level: Array, unit: Array, variance: Array) -> Array:
        """The variance of a row's own level, `(y - mean) / unit`, if the true one is `level`.

        A count is a Poisson whose rate varies. The level multiplies the rate, so the Poisson part
        of the variance grows as the level does, and the rest as its square.
        """
        size = self.size(level)
        if not self.counts:
            return size**2 * variance / unit**2
        varies = np.sqrt(np.maximum(variance - unit, 0)) / unit
        added = np.maximum(size - 1, 0) * np.minimum(varies, _MOST_VARIATION)
        return size / unit + (np.minimum(size, 1) * varies + added) ** 2

    def distance(self, seen: Array, level: Array, around: Array) -> Array:
        """From a level to a row's own, such that its square is a proper loss for the mean.

        For a product, that is the deviance of a variance `mean^1.5` (Tweedie), which is finite at
        zero and allows for skew. For a level near `around`, it is about `seen - level`.
        """
        if not self.multiplies:
            return seen - level
        size, centre = self.size(level), self.size(around)
        return 2 * (np.sqrt(np.maximum(1 + seen, 0)) - np.sqrt(size)) * centre**0.75 / size**0.25

    def moved(
        self, pool: Array, level: Array, rng: np.random.Generator, mean: Array | None = None
    ) -> Array:
        """Simulations `(row, m, column)` at these levels, `(row, column)`. `mean` is theirs."""
        if not level.any():
            return pool
        lower, upper = self.limits
        if not self.multiplies:
            made = pool + level[:, None]
            made = np.floor(made + rng.random(pool.shape)) if self.discrete else made
        elif not self.discrete:
            made = lower + (pool - lower) * self.size(level)[:, None]
        else:
            counts = np.maximum(pool - lower, 0).swapaxes(1, 2).astype(np.int64)
            means = self.unit(self.moments(pool)[0] if mean is None else mean)
            scaled = _scaled_counts(counts, means[..., None], self.size(level)[..., None], rng)
            made = lower + scaled.swapaxes(1, 2)
        return np.clip(made, lower, upper)


def _scaled_counts(counts: Array, mean: Array, factor: Array, rng: np.random.Generator) -> Array:
    """Counts whose rate is `factor` times as high. It is exact for a Poisson, a binomial and a
    negative binomial within `_MOST_VARIATION`, and downwards for any mixture of them.

    Downwards, each event is kept with that chance. Upwards, events are added. With
    `d = 1 - mean / variance`, the rate behind a count `y` has the expectation
    `mean + d (y - mean)`. It is a gamma of scale `d` if `d` is positive. If `d` is negative, it is
    `-d` times the number of a binomial's trials that failed.
    """
    centre, variance = counts.mean(axis=-1, keepdims=True), counts.var(axis=-1, keepdims=True)
    scale, made = 1 - centre / np.maximum(variance, _TINY), counts.copy()
    up, has_events, is_steady = (v[..., 0] for v in (factor > 1, centre > 0, scale < -_TINY))

    def expected(at: Array) -> Array:
        return np.maximum(centre[at] + scale[at] * (counts[at] - centre[at]), 0)

    made[~up] = rng.binomial(counts[~up], factor[~up])

    at = up & ~has_events
    made[at] = rng.poisson((factor[at] - 1) * mean[at], counts[at].shape)

    at = up & has_events & is_steady
    failed = np.floor(expected(at) / -scale[at] + rng.random(counts[at].shape)).astype(np.int64)
    made[at] += rng.binomial(failed, np.minimum(-scale[at] * (factor[at] - 1), 1))

    at = up & has_events & ~is_steady
    positive = np.maximum(scale[at], _TINY)
    kept = np.minimum(_MOST_VARIATION * centre[at] / np.sqrt(positive * variance[at]), 1)
    rates = rng.standard_gamma(expected(at) / positive) * positive
    made[at] += rng.poisson((factor[at] - 1) * mean[at] * (1 + kept * (rates / centre[at] - 1)))
    return made
