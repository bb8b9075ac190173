"""Random numbers that are quick to compile and to run: a counter-based generator, and samplers.

The generator is SplitMix64 (Steele, Lea and Flood, 2014, "Fast splittable pseudorandom number
generators"). A `salt` picks one of many independent streams from one key.

Rejection would repeat a whole array until its last entry is accepted. So the samplers invert the
distribution function instead, by Cornish-Fisher expansions in a standard normal `z`. Each is within
5e-5 of the exact distribution function, an error that would take 10^8 draws to see. Under one key,
a variate then also moves steadily with its parameter.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from robas_ppl.models.tracing.elementary import polynomial

# SplitMix64's increment: 2^64 over the golden ratio.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# The float32 nearest to one, below it. It holds a normal variate within 5.4 deviations.
_ALMOST_ONE = np.nextafter(np.float32(1), np.float32(0))

# For a gamma variate `X` of shape `a`, write `t = 1 / √a` and `w = log(X / a) / t`. Its density is
# the normal one of `z` if
#
#     z² / 2 = (exp(t w) - 1 - t w) / t² - log(dw/dz) + t² / 12 - ...
#
# where the last terms are Stirling's. Matching the powers of `t` gives `w`. Row `j` is the factor
# of `t^j`, as a polynomial in `z` from its highest power down.
_LOG_GAMMA = (
    (1, 0),
    (-1 / 6, 0, -1 / 3),
    (1 / 36, 0, 5 / 36, 0),
    (-1 / 270, 0, -59 / 1620, 0, -29 / 810),
    (1 / 4320, 0, 29 / 4860, 0, 599 / 38880, 0),
)
# That is accurate enough from this shape on, so every shape is raised by as much.
_RAISED = 4

# A Poisson count is at least `k` as often as a gamma of shape `k` is below the rate. So solve
# `X(a, -z) = rate` for `a`, and round down. This is `t (a - rate)`, with `t = 1 / √rate`.
_POISSON = (
    (1, 0),
    (1 / 6, 0, 1 / 3),
    (-1 / 72, 0, -1 / 36, 0),
    (1 / 270, 0, 7 / 810, 0, -8 / 405),
)
# Below this rate the mass function is summed instead, up to a count that is passed once in 10^8.
_LEAST_EXPANDED, _MOST_SUMMED = 10, 32
# Each pass of a loop reads its arrays again, so it adds this many masses. The samplers' loops are
# not unrolled further, since XLA would then fuse them with the model and vectorise neither.
_MASSES_AT_ONCE = 8
# Beyond this rate a count no longer fits a float exactly.
_LARGEST_RATE = 1e15


class Salt(IntEnum):
    """The steps down from a raised shape take the salts from `FIRST_STEP` on."""

    BITS = 1
    SPLIT = 2
    FOLD_IN = 3
    LEVEL = 4
    FIRST_STEP = 8


def typed(key: ArrayLike) -> jax.Array:
    """A raw key as a JAX key, whatever the user's default generator."""
    return jax.random.wrap_key_data(jnp.asarray(key), impl="threefry2x32")


def _mix(z: jax.Array) -> jax.Array:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _swapped(word: jax.Array) -> jax.Array:
    """A key has its high half first, and a cast puts the low one there."""
    return word << 32 | word >> 32


def bits(key: jax.Array, shape: tuple[int, ...], salt: ArrayLike) -> jax.Array:
    """64 random bits for each entry of `shape`, whose first dimensions are the key's own."""
    word = _swapped(jax.lax.bitcast_convert_type(jax.random.key_data(key), np.uint64))
    seed = _mix(word + _GOLDEN * jnp.asarray(salt, np.uint64))
    own = shape[seed.ndim :]
    counter = jnp.arange(np.prod(own, dtype=int), dtype=np.uint64).reshape(own)
    return _mix(seed.reshape(seed.shape + (1,) * len(own)) + _GOLDEN * counter)


def _as_keys(random_bits: jax.Array) -> jax.Array:
    """XLA cancels this cast against the one in `bits`. Stacked halves would not vectorise."""
    return typed(jax.lax.bitcast_convert_type(_swapped(random_bits), np.uint32))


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


def _normal_quantile(level: jax.Array) -> jax.Array:
    """In float32, which is several times quicker, and more accurate than the expansions."""
    centred = jnp.clip((2 * level - 1).astype(np.float32), -_ALMOST_ONE, _ALMOST_ONE)
    return np.sqrt(2) * jax.lax.erf_inv(centred).astype(float)


def _expansion(rows: Sequence[Sequence[float]], z: jax.Array, t: jax.Array) -> jax.Array:
    return polynomial([polynomial(row, z) for row in reversed(rows)], t)


class _Sum(NamedTuple):
    """The Poisson masses up to `last`. `left` is the level less those, and `mass` the last one."""

    last: jax.Array
    mass: jax.Array
    left: jax.Array
    passed: jax.Array


def _summed_quantile(level: jax.Array, rate: jax.Array) -> jax.Array:
    """The number of masses that it takes to pass the level."""

    def climb(state: _Sum) -> _Sum:
        last, mass, left, passed = state
        for _ in range(_MASSES_AT_ONCE):
            last, passed = last + 1, passed + (left > 0)
            mass = mass * rate / last
            left = left - mass
        return _Sum(last, mass, left, passed)

    start = _Sum(jnp.zeros(()), jnp.exp(-rate), level - jnp.exp(-rate), jnp.zeros(rate.shape))
    return jax.lax.while_loop(lambda state: state.last < _MOST_SUMMED, climb, start).passed


def poisson_quantile(level: jax.Array, rate: jax.Array) -> jax.Array:
    root = jnp.sqrt(rate)
    expanded = jnp.floor(rate + root * _expansion(_POISSON, _normal_quantile(level), 1 / root))
    return jnp.where(
        rate < _LEAST_EXPANDED, _summed_quantile(level, rate), jnp.maximum(expanded, 0)
    )


@jax.jit
def poisson(key: jax.Array, rate: jax.Array) -> jax.Array:
    """Poisson variates, and -1 where the rate is NaN, as in JAX."""
    rate = jnp.minimum(jax.lax.stop_gradient(rate), _LARGEST_RATE)
    counts = poisson_quantile(_uniform(key, rate.shape, Salt.LEVEL.value), rate)
    return jnp.where(jnp.isnan(rate), -1, counts)


def log_gamma_quantile(level: jax.Array, shape: jax.Array) -> jax.Array:
    """For a shape of at least `_RAISED`."""
    t = jax.lax.rsqrt(shape)
    return jnp.log(shape) + t * _expansion(_LOG_GAMMA, _normal_quantile(level), t)


@jax.jit
def log_gamma(key: jax.Array, shape: jax.Array) -> jax.Array:
    """The log of a gamma variate. It is smooth in the shape, so its derivative is a pathwise one.

    A gamma of shape `a + 1`, times a uniform to the power `1 / a`, is a gamma of shape `a`.
    """

    def lowered(step: jax.Array, value: jax.Array) -> jax.Array:
        uniform = _uniform(key, shape.shape, Salt.FIRST_STEP.value + step)
        return value + jnp.log(uniform.astype(np.float32)) / (shape + step)

    raised = log_gamma_quantile(_uniform(key, shape.shape, Salt.LEVEL.value), shape + _RAISED)
    value = jax.lax.fori_loop(0, _RAISED, lowered, raised)
    return jnp.where((shape > 0) & (shape < np.inf), value, jnp.nan)
