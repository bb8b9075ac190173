"""Elementary functions in plain arithmetic, which XLA can vectorise on a CPU.

Its own float64 logarithm is a call of the C library for each entry, and so is all that is fused
with it.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

_MANTISSA_BITS, _BITS_OF_ROOT_HALF = 52, np.sqrt(0.5).view(np.int64)
# `log m = 2 (s + s³/3 + ...)` with `s = (m - 1) / (m + 1)`. From `√½` to `√2`, ten terms are exact
# but for rounding.
_ATANH = [2 / power for power in range(19, 0, -2)]


def polynomial(coefficients: Sequence[ArrayLike], x: jax.Array) -> jax.Array:
    """From the highest power down, by Horner's rule, and with no loop in the compiled code."""
    total = jnp.asarray(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
@jax.jit
def log1p(x: jax.Array) -> jax.Array:
    """For float64. The bits of `1 + x` give it as `m 2^e`, with `m` near one."""
    bits = jax.lax.bitcast_convert_type(1 + x, np.int64)
    e = (bits - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    m = jax.lax.bitcast_convert_type(bits - (e << _MANTISSA_BITS), np.float64)
    excess = jnp.where(e == 0, x, m - 1)  # `1 + x` has lost the digits of a small `x`
    s = excess / (2 + excess)
    value = e.astype(np.int32) * np.log(2) + s * polynomial(_ATANH, s * s)
    at_the_ends = jnp.where(x < -1, np.nan, x * np.inf)
    return jnp.where((x > -1) & (x < np.inf), value, at_the_ends)


@log1p.defjvp
def _log1p_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return log1p(*primals), tangents[0] / (1 + primals[0])
