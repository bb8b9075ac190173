"""Cheaper random numbers inside a traced simulation.

JAX's generator and its Poisson and gamma samplers take seconds each to compile on a CPU, and a
fit compiles the simulation several times. So their operations are swapped, in the trace, for
SplitMix64 and for samplers that loop over whole arrays. The distributions are the same, and any
operation that is not recognised is left as it is.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MOST_TRIES = 64


def typed(key: Any) -> Any:
    """A raw key as a JAX key, whatever the user's default generator."""
    return jax.random.wrap_key_data(key, impl="threefry2x32")


def _mix(z: Any) -> Any:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _stream(key: Any, shape: tuple[int, ...], salt: Any) -> Any:
    """64 random bits for each entry of `shape`, whose first dimensions are the key's own."""
    words = jax.random.key_data(key).astype(np.uint64)
    seed = _mix((words[..., 0] << 32 | words[..., 1]) + _GOLDEN * jnp.asarray(salt, np.uint64))
    own = shape[seed.ndim :]
    counter = jnp.arange(np.prod(own, dtype=int), dtype=np.uint64).reshape(own)
    return _mix(seed.reshape(seed.shape + (1,) * len(own)) + _GOLDEN * counter)


def _as_keys(bits: Any) -> Any:
    return typed(jnp.stack([bits >> 32, bits], axis=-1).astype(np.uint32))


def _uniform(key: Any, shape: tuple[int, ...], salt: Any) -> Any:
    return ((_stream(key, shape, salt) >> 12).astype(np.int64) + 0.5) / 2**52


def _first_accepted(propose: Callable[[Any], tuple[Any, Any]], done: Any) -> Any:
    def attempt(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        tries, value, done = state
        proposal, accepted = propose(4 * tries + 8)
        return tries + 1, jnp.where(done, value, proposal), done | accepted

    start = 0, jnp.full(done.shape, jnp.nan), done
    return jax.lax.while_loop(lambda s: (s[0] < _MOST_TRIES) & ~s[2].all(), attempt, start)[1]


def poisson(key: Any, rate: Any) -> Any:
    """Inversion below a rate of 10; above it, Hörmann's transformed rejection (1993)."""
    rate = jnp.minimum(jax.lax.stop_gradient(rate), 1e15)
    small, level = jnp.where(rate < 10, rate, 0.0), _uniform(key, rate.shape, 4)

    def climb(state: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
        k, count, mass, left = state
        return k + 1, count + (left > 0), mass * small / k, left - mass * small / k

    start = 1, jnp.zeros(rate.shape), jnp.exp(-small), level - jnp.exp(-small)
    inverted = jax.lax.while_loop(lambda s: (s[0] < _MOST_TRIES) & (s[3] > 0).any(), climb, start)[
        1
    ]
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = 0.02483 * b - 0.059

    def propose(salt: Any) -> tuple[Any, Any]:
        u, v = _uniform(key, rate.shape, salt) - 0.5, _uniform(key, rate.shape, salt + 1)
        edge = 0.5 - jnp.abs(u)
        k = jnp.floor((2 * a / edge + b) * u + rate + 0.43)
        hat = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
        sure = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        under = hat <= k * jnp.log(rate) - rate - jax.lax.lgamma(k + 1)
        return k, sure | (under & (k >= 0) & ((edge >= 0.013) | (v <= edge)))

    return jnp.where(
        rate < 10, inverted, jnp.nan_to_num(_first_accepted(propose, ~(rate >= 10)), nan=-1)
    )


@jax.custom_jvp
def log_gamma(key: Any, shape: Any) -> Any:
    """The log of a gamma variate, by Marsaglia and Tsang's method (2000)."""
    d = shape + (shape < 1) - 1 / 3

    def propose(salt: Any) -> tuple[Any, Any]:
        u = _uniform(key, shape.shape, salt)
        z = jnp.sqrt(-2 * jnp.log(u)) * jnp.cos(2 * np.pi * _uniform(key, shape.shape, salt + 1))
        log_v = 3 * jnp.log1p(z / jnp.sqrt(9 * d))
        bound = z**2 / 2 + d * (log_v - jnp.expm1(log_v))
        return jnp.log(d) + log_v, jnp.log(_uniform(key, shape.shape, salt + 2)) < bound

    boost = jnp.where(shape < 1, jnp.log(_uniform(key, shape.shape, 4)) / shape, 0.0)
    return _first_accepted(propose, ~((shape > 0) & (shape < np.inf))) + boost


@log_gamma.defjvp
def _log_gamma_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    """Implicit reparameterisation. For a large shape its series is slow, and its limit is close."""
    value, shape = log_gamma(*primals), primals[1]
    sample, large = jnp.maximum(jnp.exp(value), 1e-300), shape > 1e3
    exact = jax.lax.random_gamma_grad(jnp.where(large, 1.0, shape), jnp.where(large, 1.0, sample))
    return value, tangents[1] * jnp.where(large, 0.5 / shape + 0.5 / sample, exact / sample)


def _swapped(equation: Any, inputs: list[Any]) -> list[Any] | None:
    name, options = equation.primitive.name, equation.params
    made: Any = equation.outvars[0].aval if equation.outvars else None
    if name == "random_bits":
        return [
            (_stream(inputs[0], made.shape, 1) >> (64 - options["bit_width"])).astype(made.dtype)
        ]
    if name == "random_split":
        return [_as_keys(_stream(inputs[0], made.shape, 2))]
    if name == "random_fold_in" and not made.shape:
        return [
            _as_keys(_mix(_stream(inputs[0], (), 3) + _GOLDEN * jnp.asarray(inputs[1], np.uint64)))
        ]
    if name == "random_gamma":
        value = log_gamma(inputs[0], jnp.asarray(inputs[1], float))
        return [(value if options["log_space"] else jnp.exp(value)).astype(made.dtype)]
    if name != "jit" or not any(
        jnp.issubdtype(v.aval.dtype, jax.dtypes.prng_key) for v in equation.invars
    ):
        return None
    if options["name"] == "_poisson" and len(inputs) == 2:
        return [
            poisson(inputs[0], jnp.broadcast_to(inputs[1], made.shape).astype(float)).astype(
                made.dtype
            )
        ]
    return evaluate(options["jaxpr"].jaxpr, options["jaxpr"].consts, *inputs)


def evaluate(jaxpr: Any, constants: Any, *arguments: Any) -> list[Any]:
    """Run a trace, with the cheaper random operations."""
    return interpret(jaxpr, constants, arguments, _swapped)


def apply(equation: Any, inputs: list[Any]) -> list[Any]:
    """The results of one operation of a trace."""
    made = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))
    return made if equation.primitive.multiple_results else [made]


def interpret(jaxpr: Any, constants: Any, arguments: Any, rewrite: Any) -> list[Any]:
    """Run a trace. `rewrite(equation, inputs)` gives an operation's results, or None to keep it."""
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variables: Any) -> list[Any]:
        return [v.val if isinstance(v, Literal) else known[v] for v in variables]

    for equation in jaxpr.eqns:
        inputs = read(equation.invars)
        outputs = rewrite(equation, inputs)
        if outputs is None:
            outputs = apply(equation, inputs)
        known.update(zip(equation.outvars, outputs, strict=True))
    return read(jaxpr.outvars)
