"""Ask a `pm.Simulator`'s function for many datasets in one call, if it can be trusted to.

The function is then given a leading dimension, in `size` and in each parameter. One that was
written with NumPy's broadcasting takes that in its stride. Others raise, or quietly do something
else: they read `a[0]`, or accumulate along the first axis. So it is first tried on a batch of two.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.simulator import SimulatorRV
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph

from robas_ppl.core import calls
from robas_ppl.core.data import Array
from robas_ppl.models.pymc import to_jax
from robas_ppl.models.pymc.nodes import INTERPRETED
from robas_ppl.models.tracing.host import Batched

_SAMPLERS = frozenset(name for name in dir(np.random.Generator) if not name.startswith("_")) - {
    "bit_generator"
}


class _Restarting(np.random.Generator):
    """Each draw has a stream of its own.

    A rejection sampler uses up more or fewer numbers as its parameters change. With this generator
    that moves no later draw, so the first dataset of a batch has the noise that it would alone.
    """

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self.draws = 0

    def __getattribute__(self, name: str) -> Any:
        if name in _SAMPLERS:
            self.draws += 1
            self.bit_generator.state = np.random.PCG64(self.draws).state
        return super().__getattribute__(name)


def batched(
    inputs: Sequence[Variable], output: Variable, shape: tuple[int, ...], examples: Array
) -> Batched | None:
    """`examples` are two rows of values, laid out as for `on_host`, that differ in every entry."""
    op = output.owner.op
    if not isinstance(op, SimulatorRV) or to_jax.generators(own := op.dist_params(output.owner)):
        return None
    size, draw = shape[: len(shape) - op.ndim_supp], op.rng_fn
    ends = np.cumsum([1, *(int(np.prod(v.type.shape)) for v in inputs)])
    stacked = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
    wide = vectorize_graph(list(own), dict(zip(inputs, stacked, strict=True)))
    wide = [new if new.ndim > old.ndim else new[None] for old, new in zip(own, wide, strict=True)]
    compute = pytensor.function(stacked, wide, mode=INTERPRETED, on_unused_input="ignore")
    slots = [(a, b, v.type.shape, v.dtype) for a, b, v in zip(ends, ends[1:], inputs, strict=False)]

    def parameters(values: Array) -> list[Array]:
        return compute(*(values[:, a:b].reshape(-1, *s).astype(t) for a, b, s, t in slots))

    def simulate(values: Array, rng: np.random.Generator) -> Array:
        return draw(rng, *parameters(values), (len(values), *size))

    def run(given: Sequence[Array], count: tuple[int, ...] = ()) -> Array:
        calls.record(int(np.prod(count)))
        copies = [np.array(each) for each in given]
        return np.asarray(draw(_Restarting(), *copies, (*count, *size)), float)

    try:
        with np.errstate(all="ignore"):
            pairs = parameters(examples)
            alone = run([pair[0] for pair in pairs])
            twice = [pair[[0, 0]] if len(pair) == 2 else pair for pair in pairs]
            same, mixed = run(twice, (2,)), run(pairs, (2,))
            # The first dataset must not feel the second's parameters, and must have its own noise.
            if mixed.shape != (2, *shape) or np.array_equal(*same):
                return None
            if not _agree(same[0], mixed[0]) or not _agree(run(_first(pairs), (1,))[0], alone):
                return None
            # The second must feel each of its own, unless a single dataset does not either.
            for at in (at for at, pair in enumerate(pairs) if len(pair) == 2):
                changed = [pairs[at] if i == at else each for i, each in enumerate(twice)]
                is_deaf = _agree(run(changed, (2,))[1], same[1])
                if is_deaf and not _agree(run([each[-1] for each in changed]), alone):
                    return None
    except Exception:
        return None
    return simulate


def _first(pairs: Sequence[Array]) -> list[Array]:
    return [pair[:1] for pair in pairs]


def _agree(first: Array, second: Array) -> bool:
    """Exactly, but for the order of a sum. NaN agrees with nothing."""
    return first.shape == second.shape and bool(np.allclose(first, second, 1e-9, 0))
