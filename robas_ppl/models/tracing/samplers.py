"""Random numbers that compile quickly: a counter-based generator, and whole-array samplers.

The generator is SplitMix64 (Steele, Lea and Flood, 2014, "Fast splittable pseudorandom number
generators"). A `salt` picks one of many independent streams from one key.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

# SplitMix64's increment: 2^64 over the golden ratio.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# Each try is accepted at least three times in four, so this many all fail once in 10^38.
_MOST_TRIES = 64
# Poisson inversion takes about `rate` steps, and Hörmann's rejection is valid from here on.
_REJECTION_RATE = 10
# Beyond this rate a count no longer fits a float exactly.
_LARGEST_RATE = 1e15
# From this shape on, the gamma derivative's series is slow and its Gaussian limit is close.
_LARGE_SHAPE = 1e3


class Salt(IntEnum):
    """Try `t` of a rejection sampler takes the `_PER_TRY` salts from `FIRST_TRY + t * _PER_TRY`."""

    BITS = 1
    SPLIT = 2
    FOLD_IN = 3
    ONCE = 4
    FIRST_TRY = 8


_PER_TRY = 4


def typed(key: ArrayLike) -> jax.Array:
    """A raw key as a JAX key, whatever the user's default generator."""
    return jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32")


def _mix(z: jax.Array) -> jax.Array:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def bits(key: jax.Array, shape: tuple[int, ...], salt: ArrayLike) -> jax.Array:
    """64 random bits for each entry of `shape`, whose first dimensions are the key's own."""
    words = jax.random.key_data(key).astype(np.uint64)
    seed = _mix((words[..., 0] << 32 | words[..., 1]) + _GOLDEN * jnp.asarray(salt, np.uint64))
    own = shape[seed.ndim :]
    counter = jnp.arange(np.prod(own, dtype=int), dtype=np.uint64).reshape(own)
    return _mix(seed.reshape(seed.shape + (1,) * len(own)) + _GOLDEN * counter)


def _as_keys(random_bits: jax.Array) -> jax.Array:
    return typed(jnp.stack([random_bits >> 32, random_bits], axis=-1).astype(np.uint32))


def split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Independent keys."""
    return _as_keys(bits(key, shape, Salt.SPLIT.value))


def fold_in(key: jax.Array, number: jax.Array) -> jax.Array:
    """The key with this number."""
    counter = _GOLDEN * jnp.asarray(number, np.uint64)
    return _as_keys(_mix(bits(key, (), Salt.FOLD_IN.value) + counter))


def _uniform(key: jax.Array, shape: tuple[int, ...], salt: ArrayLike) -> jax.Array:
    """The midpoints of 2^52 equal cells, so never zero or one."""
    return ((bits(key, shape, salt) >> 12).astype(np.int64) + 0.5) / 2**52


class _Rejection(NamedTuple):
    tries: int | jax.Array
    value: jax.Array
    done: jax.Array


def _first_accepted(
    propose: Callable[[ArrayLike], tuple[jax.Array, jax.Array]], skipped: jax.Array
) -> jax.Array:
    """For each entry the first accepted proposal, or NaN where it is `skipped`."""

    def attempt(state: _Rejection) -> _Rejection:
        proposal, accepted = propose(_PER_TRY * state.tries + Salt.FIRST_TRY.value)
        value = jnp.where(state.done, state.value, proposal)
        return _Rejection(state.tries + 1, value, state.done | accepted)

    start = _Rejection(0, jnp.full(skipped.shape, jnp.nan), skipped)
    return jax.lax.while_loop(
        lambda s: ~s.done.all() & (s.tries < _MOST_TRIES), attempt, start
    ).value


class _Inversion(NamedTuple):
    k: int | jax.Array
    total: jax.Array
    mass: jax.Array
    left: jax.Array


def _poisson_by_inversion(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Count the terms of the mass function that it takes to pass a uniform number."""

    def climb(state: _Inversion) -> _Inversion:
        mass = state.mass * rate / state.k
        return _Inversion(state.k + 1, state.total + (state.left > 0), mass, state.left - mass)

    level = _uniform(key, rate.shape, Salt.ONCE.value)
    start = _Inversion(1, jnp.zeros(rate.shape), jnp.exp(-rate), level - jnp.exp(-rate))
    return jax.lax.while_loop(
        lambda s: (s.left > 0).any() & (s.k < _MOST_TRIES), climb, start
    ).total


def _log_factorial(k: jax.Array) -> jax.Array:
    """Stirling's series at `k + 3`, which is within 3e-7, and far quicker than `lgamma`."""
    x = k + 3
    series = (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x
    return (x - 0.5) * jnp.log(x) - x + series - jnp.log((k + 1) * (k + 2) / np.sqrt(2 * np.pi))


def poisson(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Poisson variates, and -1 where the rate is NaN, as in JAX.

    The numbers and the letters are those of algorithm PTRS in Hörmann (1993), "The transformed
    rejection method for generating Poisson random variables".
    """
    rate = jnp.minimum(jax.lax.stop_gradient(rate), _LARGEST_RATE)
    small = rate < _REJECTION_RATE
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = 0.02483 * b - 0.059

    def propose(salt: ArrayLike) -> tuple[jax.Array, jax.Array]:
        u, v = _uniform(key, rate.shape, salt) - 0.5, _uniform(key, rate.shape, salt + 1)
        edge = 0.5 - jnp.abs(u)
        k = jnp.floor((2 * a / edge + b) * u + rate + 0.43)
        hat = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
        sure = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        under = hat <= k * jnp.log(rate) - rate - _log_factorial(k)
        return k, sure | (under & (k >= 0) & ((edge >= 0.013) | (v <= edge)))

    rejected = jnp.nan_to_num(_first_accepted(propose, small | jnp.isnan(rate)), nan=-1)
    return jnp.where(small, _poisson_by_inversion(key, jnp.where(small, rate, 0.0)), rejected)


@jax.custom_jvp
def log_gamma(key: jax.Array, shape: jax.Array) -> jax.Array:
    """The log of a gamma variate.

    By Marsaglia and Tsang (2000), "A simple method for generating gamma variables". A shape under
    one is raised by one, and the variate multiplied by `uniform ** (1 / shape)`.
    """
    d = shape + (shape < 1) - 1 / 3

    def propose(salt: ArrayLike) -> tuple[jax.Array, jax.Array]:
        u = _uniform(key, shape.shape, salt)
        z = jnp.sqrt(-2 * jnp.log(u)) * jnp.cos(2 * np.pi * _uniform(key, shape.shape, salt + 1))
        log_v = 3 * jnp.log1p(z / jnp.sqrt(9 * d))
        bound = z**2 / 2 + d * (log_v - jnp.expm1(log_v))
        return jnp.log(d) + log_v, jnp.log(_uniform(key, shape.shape, salt + 2)) < bound

    boost = jnp.where(shape < 1, jnp.log(_uniform(key, shape.shape, Salt.ONCE.value)) / shape, 0.0)
    return _first_accepted(propose, ~((shape > 0) & (shape < np.inf))) + boost


@log_gamma.defjvp
def _log_gamma_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Implicit reparameterisation (Figurnov, Mohamed and Mnih, 2018)."""
    value, shape = log_gamma(*primals), primals[1]
    sample, large = jnp.maximum(jnp.exp(value), 1e-300), shape > _LARGE_SHAPE
    exact = jax.lax.random_gamma_grad(jnp.where(large, 1.0, shape), jnp.where(large, 1.0, sample))
    return value, tangents[1] * jnp.where(large, 0.5 / shape + 0.5 / sample, exact / sample)
