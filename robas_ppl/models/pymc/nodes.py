"""Parts of a PyMC model's graph as JAX functions of its random variables."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from robas_ppl.core.data import Array
from robas_ppl.models.pymc import ode, to_jax
from robas_ppl.models.tracing.host import Host

# These graphs run once or hold one NumPy call, so compiling them would cost more than it saves.
INTERPRETED = Mode(linker="py", optimizer=None)
# Gives the value of a random variable by name, when it is needed.
Lookup: TypeAlias = Callable[[str], jax.Array | Array]


def frozen(outputs: list[Variable], replacements: dict[Variable, Variable]) -> list[Variable]:
    """Apply the replacements, and make `pm.Data` and dimension lengths constants."""
    constants = {
        v: pt.constant(v.get_value(), dtype=v.dtype)
        for v in graph_inputs(outputs)
        if isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)
    }
    return clone_replace(outputs, replacements | constants, rebuild_strict=False)


def on_host(inputs: Sequence[Variable], output: Variable) -> Callable[[Array, Array], Array]:
    """PyTensor's own function of `(values, key)`. The values are laid end to end after a zero."""
    (output,), generators = to_jax.with_generator_inputs([ode.remembering(output)])
    fn = pytensor.function(
        [*inputs, *(pytensor.In(generator, mutable=True) for generator in generators)],
        output,
        mode=Mode(linker="py", optimizer="fast_run").excluding("fusion", "cxx_only"),
        on_unused_input="ignore",
        trust_input=True,
    )
    ends = np.cumsum([1, *(int(np.prod(v.type.shape)) for v in inputs)])
    slots = list(zip(ends[:-1], ends[1:], inputs, strict=True))

    def simulate(flat: Array, key: Array) -> Array:
        seed = int(key[0]) << 32 | int(key[1])
        values = [flat[a:b].reshape(v.type.shape).astype(v.dtype) for a, b, v in slots]
        return fn(*values, *(np.random.default_rng(seed + i) for i in range(len(generators))))

    return simulate


class Node:
    """One output, in JAX where PyTensor can convert it, and otherwise computed by PyTensor.

    `examples` are valid values of the `inputs`, both by name.
    """

    def __init__(
        self, output: Variable, inputs: Mapping[str, Variable], examples: Mapping[str, Array]
    ) -> None:
        used = set(graph_inputs([output]))
        self.inputs = {name: variable for name, variable in inputs.items() if variable in used}
        self.host: Host | None = None
        values = [np.asarray(examples[name], v.dtype) for name, v in self.inputs.items()]
        try:
            self.function = to_jax.Function(list(self.inputs.values()), [output])
            jax.eval_shape(self.function, values, jax.random.key(0))
        except (NotImplementedError, TypeError):
            simulate = on_host(list(self.inputs.values()), output)
            flat = np.concatenate([np.zeros(1), *map(np.ravel, values)])
            self.host = Host(simulate, np.shape(simulate(flat, np.zeros(2, np.uint32))))

    def __call__(self, value_of: Lookup, key: jax.Array) -> jax.Array:
        values = [jnp.asarray(value_of(name)).astype(v.dtype) for name, v in self.inputs.items()]
        if self.host is None:
            return jnp.asarray(self.function(values, key)[0])
        flat = jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, values)])
        # It stays a float, so that a failed call can be told by its NaN.
        return self.host(flat, jax.random.key_data(key))
