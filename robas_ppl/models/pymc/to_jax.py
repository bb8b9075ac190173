"""PyTensor graphs as JAX functions."""

import importlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
from jax.typing import ArrayLike
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import JAX
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.link.utils import fgraph_to_python
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Clip
from pytensor.scalar.math import Log1mexp, Softplus
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.signal.conv import Convolve1d
from scipy import special

from robas_ppl.models.pymc.gradients import StopGradient, make_differentiable
from robas_ppl.models.tracing.watched import is_watched

# Rounding, as a share of the largest squared distance. It allows for inputs far from their origin,
# such as years, whose squares are thousands of times the distances between them.
_ROUNDING = 1e-9
# From here, two terms of its asymptotic series give `erfcx` to twelve digits.
_ERFCX_TAIL = 1e3
# Each lag of a convolution adds an operation to compile. A year of weeks is still quick.
_MOST_LAGS = 53
_BACKEND = "pytensor.link.jax.dispatch"
_private_modules: dict[str, ModuleType] = {}


@contextmanager
def _backend() -> Iterator[ModuleType]:
    """PyTensor's JAX back end, leaving its first import to the user.

    That import turns on JAX's global 64-bit flag, once, and PyMC's own JAX sampling relies on it.
    Keeping the flag would change the user's JAX, and undoing it would leave PyMC in 32 bits. So
    until the user's own code imports the back end, we use a copy that is hidden between uses.
    """
    if _BACKEND in sys.modules:
        yield sys.modules[_BACKEND]
        return
    users_flag = jax.enable_x64.get_global()
    sys.modules.update(_private_modules)
    try:
        yield importlib.import_module(_BACKEND)
    finally:
        jax.config.update("jax_enable_x64", users_flag)
        for name in [name for name in sys.modules if name.startswith(_BACKEND)]:
            _private_modules[name] = sys.modules.pop(name)
        vars(pytensor.link.jax).pop("dispatch", None)


def _categorical(key: jax.Array, size: tuple[int, ...], p: jax.Array) -> jax.Array:
    """PyTensor's own JAX sampler passes logit(p) for log(p), and so draws the wrong shares."""
    return jax.random.categorical(key, jnp.log(p), shape=size)


def _weibull(key: jax.Array, size: tuple[int, ...], shape: jax.Array) -> jax.Array:
    return jax.random.exponential(key, size) ** (1 / shape)


def _truncated_normal(
    key: jax.Array,
    size: tuple[int, ...],
    mu: jax.Array,
    sigma: jax.Array,
    lower: jax.Array,
    upper: jax.Array,
) -> jax.Array:
    """By the inverse CDF, mirrored into the left tail, where that is accurate."""
    low, high = (
        jnp.where(jnp.isinf(side), side, (jnp.where(jnp.isinf(side), 0, side) - mu) / sigma)
        for side in (lower, upper)
    )
    sign = jnp.where(low > 0, -1.0, 1.0)
    near, far = (jax.scipy.special.ndtr(jnp.clip(sign * side, -37, 37)) for side in (low, high))
    share = jnp.clip(near + jax.random.uniform(key, size) * (far - near), 1e-300, 1 - 1e-16)
    return jnp.clip(mu + sigma * sign * jax.scipy.special.ndtri(share), lower, upper)


_SAMPLERS: dict[str, Callable[..., jax.Array]] = {
    "categorical": _categorical,
    "weibull": _weibull,
    "truncated_normal": _truncated_normal,
}


class _Erfcx(Op):
    """`exp(x**2) erfc(x)`, in a normal's log CDF. PyTensor 2's own has no JAX form without TFP."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [pt.erfcx(x).type()])

    def perform(self, node: Apply, inputs: list[ArrayLike], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.asarray(special.erfcx(inputs[0]), node.outputs[0].dtype)


@node_rewriter([pt.erfcx])
def _own_erfcx(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    return [_Erfcx()(*node.inputs)]


def _erfcx(x: jax.Array) -> jax.Array:
    # It overflows below -26. The log CDF discards it there, but its gradient would be NaN.
    near, far = jnp.clip(x, -26.0, _ERFCX_TAIL), jnp.maximum(x, _ERFCX_TAIL)
    exact = 2 * jnp.exp(near**2 + jax.scipy.special.log_ndtr(-np.sqrt(2) * near))
    # In the tail, the two terms of that exponent cancel to rounding error.
    return jnp.where(x < _ERFCX_TAIL, exact, (1 - 0.5 / far**2) / (np.sqrt(np.pi) * far))


class _NonNegative(Op):
    """`clip(x, 0, inf)` of a matrix, which is how a Gaussian process ends its squared distances."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: list[ArrayLike], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.maximum(inputs[0], 0)

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]  # the inputs' shapes, in either generation's signature


@node_rewriter([Elemwise])
def _own_clip(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    if not isinstance(node.op.scalar_op, Clip):
        return None
    x, *limits = node.inputs
    if x.type != node.outputs[0].type or x.ndim != 2:
        return None
    values = [pt.get_underlying_scalar_constant_value(v, raise_not_constant=False) for v in limits]
    if any(isinstance(value, Variable) for value in values) or values != [0, np.inf]:
        return None
    return [_NonNegative()(x)]


@jax.custom_jvp
def _non_negative(x: jax.Array) -> jax.Array:
    return jnp.maximum(x, 0)


@_non_negative.defjvp
def _non_negative_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """An entry that is zero but for rounding has no derivative, as a distance of zero has none.

    The diagonal of `a² + b² - 2ab` is such an entry. XLA may compute it once for each term's
    derivative, with different rounding. If some terms are then clipped and some not, they no longer
    cancel, and a lengthscale's gradient is wrong by orders of magnitude.
    """
    (x,), (change,) = primals, tangents
    largest = jnp.max(x, initial=0, where=jnp.isfinite(x))
    return _non_negative(x), jnp.where(x > _ROUNDING * largest, change, 0)


# PyTensor's JAX forms of these choose among formulas that overflow, which makes a gradient NaN.
_ELEMENTWISE: dict[type, Callable[[jax.Array], jax.Array]] = {
    Softplus: jax.nn.softplus,
    Log1mexp: lambda x: jax.nn.log1mexp(-x),
}


def _convolution(node: Apply, general: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """A short kernel, as an adstock's is, is applied as a sum of shifted copies.

    XLA's own convolution has a group for each kernel in a batch, and on a CPU its gradient then
    is many times slower.
    """
    is_full = bool(pt.get_underlying_scalar_constant_value(node.inputs[2]))

    def convolve(signal: jax.Array, kernel: jax.Array, mode: jax.Array) -> jax.Array:
        lags, length = jnp.shape(kernel)[-1], jnp.shape(signal)[-1]
        if is_full or not lags <= min(length, _MOST_LAGS):
            return general(signal, kernel, mode)
        shifted = (signal[..., lags - 1 - lag : length - lag] for lag in range(lags))
        return jnp.asarray(sum(kernel[..., lag, None] * copy for lag, copy in enumerate(shifted)))

    return convolve


def _convert(op: jax.Array, node: Any = None, **options: Any) -> Any:
    if isinstance(op, Elemwise) and type(op.scalar_op) in _ELEMENTWISE:
        return _ELEMENTWISE[type(op.scalar_op)]
    if isinstance(op, _Erfcx):
        return _erfcx
    if isinstance(op, StopGradient):
        return jax.lax.stop_gradient
    if isinstance(op, _NonNegative):
        return _non_negative
    if isinstance(op, Blockwise) and isinstance(op.core_op, Convolve1d):
        return _convolution(node, sys.modules[_BACKEND].jax_funcify(op, node=node, **options))
    if not (isinstance(op, RandomVariable) and op.name in _SAMPLERS):
        return sys.modules[_BACKEND].jax_funcify(op, node=node, **options)

    def sample(
        rng: dict[str, jax.Array], size: jax.Array | None, *parameters: jax.Array
    ) -> tuple[dict[str, jax.Array], jax.Array]:
        following, key = jax.random.split(rng["jax_state"])
        batches = [p.shape[: p.ndim - k] for p, k in zip(parameters, op.ndims_params, strict=True)]
        shape = jnp.broadcast_shapes(*batches) if size is None else tuple(np.asarray(size).tolist())
        return {"jax_state": following}, _SAMPLERS[op.name](key, shape, *parameters)

    return sample


def _inline(graph: FunctionGraph) -> None:
    """Mixtures and other composite families hide their random nodes in an inner graph."""
    while node := next((n for n in graph.toposort() if isinstance(n.op, OpFromGraph)), None):
        inner, swaps = node.op.fgraph, dict(zip(node.op.fgraph.inputs, node.inputs, strict=True))
        # PyTensor 3 freezes inner graphs, and opens them with `bind`.
        opened = (
            inner.bind(swaps) if hasattr(inner, "bind") else clone_replace(inner.outputs, swaps)
        )
        graph.replace_all(list(zip(node.outputs, opened, strict=True)))


@node_rewriter([CheckAndRaise])
def _soften_checks(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    """JAX cannot raise: invalid parameters give a log density of minus infinity."""
    value, *conditions = node.inputs
    if isinstance(node.op, CheckParameterValue) and node.op.can_be_replaced_by_ninf:
        softened = pt.switch(pt.all(conditions), value, -jnp.inf)
        return [softened.astype(value.dtype)]
    return [value]


def generators(outputs: Sequence[Variable]) -> list[Variable]:
    """The random generators that a graph reads."""
    return [v for v in graph_inputs(outputs) if isinstance(v.type, RandomType)]


def with_generator_inputs(outputs: Sequence[Variable]) -> tuple[list[Variable], list[Variable]]:
    """The graph with its shared generators as inputs, and those inputs."""
    fresh = {generator: generator.type() for generator in generators(outputs)}
    return clone_replace(list(outputs), fresh), list(fresh.values())


class Function:
    """`function(inputs, key)` evaluates a graph in JAX.

    `random` says whether it draws anything, and `discrete` whether it draws whole numbers.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        outputs, self.generators = with_generator_inputs(outputs)
        watched = [v for v in ancestors(outputs) if isinstance(v, Constant) and is_watched(v.data)]
        self.watched, held = [v.data for v in watched], {v: v.type() for v in watched}
        outputs, inputs = (
            clone_replace(outputs, held) if held else outputs,
            [*inputs, *held.values()],
        )
        graph = FunctionGraph([*inputs, *self.generators], outputs, clone=True)
        _inline(graph)
        nodes = [v.owner for v in ancestors(graph.outputs) if v.owner]
        drawn = [node.outputs[1] for node in nodes if isinstance(node.op, RandomVariable)]
        self.discrete = any(not v.dtype.startswith("float") for v in drawn)
        make_differentiable(graph)
        in2out(_soften_checks, _own_erfcx, _own_clip).rewrite(graph)
        with _backend(), warnings.catch_warnings(), pytensor.config.change_flags(cxx=""):
            warnings.simplefilter("ignore")
            # XLA does its own fusing, and PyTensor 2's would hide operations from `_convert`.
            JAX.excluding("fusion").optimizer.rewrite(graph)
        # A density may read a random node for its shape alone, which the rewrites resolve.
        self.random = any(graph.clients[generator] for generator in graph.inputs[len(inputs) :])
        # The function outlives the trace that first needs it, so its constants must be concrete.
        with _backend() as backend, jax.ensure_compile_time_eval():
            self.fn = fgraph_to_python(graph, _convert, type_conversion_fn=backend.jax_typify)

    def __call__(
        self, inputs: Sequence[ArrayLike], key: jax.Array | None = None
    ) -> Sequence[jax.Array]:
        states = [
            {"jax_state": jax.random.fold_in(key, i) if self.random and key is not None else None}
            for i in range(len(self.generators))
        ]
        return self.fn(*inputs, *map(jnp.asarray, self.watched), *states)
