"""Cheaper random numbers inside a traced simulation.

JAX's generator and its Poisson and gamma samplers take seconds each to compile on a CPU, and a
fit compiles the simulation several times. So their operations are swapped, in the trace, for
those of `samplers`. The distributions are the same, and any operation that is not recognised is
left as it is. `log1p` is swapped too, since a density of counts spends most of its time there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from robas_ppl.models.tracing import elementary, samplers
from robas_ppl.models.tracing.interpreter import interpret
from robas_ppl.models.tracing.samplers import Salt

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

# The rows of the shortest block. With fewer entries, a longer compilation would not pay.
_MANY = 32


def cheaper(equation: JaxprEqn, inputs: list[jax.Array]) -> list[jax.Array] | None:
    """The rewrite."""
    options = equation.params
    made: Any = equation.outvars[0].aval if equation.outvars else None
    match equation.primitive.name:
        case "random_bits":
            bits = samplers.bits(inputs[0], made.shape, Salt.BITS.value)
            return [(bits >> (64 - options["bit_width"])).astype(made.dtype)]
        case "random_split":
            return [samplers.split(inputs[0], made.shape)]
        case "random_fold_in" if not made.shape:
            return [samplers.fold_in(*inputs)]
        case "random_gamma":
            value = samplers.log_gamma(inputs[0], jnp.asarray(inputs[1], float))
            return [(value if options["log_space"] else jnp.exp(value)).astype(made.dtype)]
        case "log1p" if made.dtype == float and made.size >= _MANY:
            return [elementary.log1p(inputs[0])]
        case "jit" if _takes_a_key(equation):
            if options["name"] == "_poisson" and len(inputs) == 2:
                rate = jnp.broadcast_to(inputs[1], made.shape).astype(float)
                return [samplers.poisson(inputs[0], rate).astype(made.dtype)]
            return interpret(options["jaxpr"].jaxpr, options["jaxpr"].consts, inputs, cheaper)
    return None


def _takes_a_key(equation: JaxprEqn) -> bool:
    kinds: list[Any] = [variable.aval for variable in equation.invars]
    return any(jnp.issubdtype(kind.dtype, jax.dtypes.prng_key) for kind in kinds)
