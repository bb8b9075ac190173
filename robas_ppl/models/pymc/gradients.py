"""Rewrites that give PyMC's truncated and censored densities a gradient in JAX.

Their values are right as PyMC writes them. But JAX multiplies by zero the derivatives that are not
needed, and if one of those is infinite the whole gradient is NaN.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from jax.typing import ArrayLike
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Mul, Sub, TrueDiv
from pytensor.tensor.elemwise import DimShuffle, Elemwise


class StopGradient(Op):
    """`jax.lax.stop_gradient`. PyTensor's own forms of it are rewritten away."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: list[ArrayLike], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.array(inputs[0])

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]  # the inputs' shapes, in either generation's signature


def _made_by(variable: Variable, kind: type[Op]) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, kind)


def _literal(variable: Variable) -> Constant | None:
    """The constant that `variable` is, but for its axes and broadcasting."""
    while _made_by(variable, DimShuffle) or (variable.owner and variable.owner.op == pt.second):
        variable = variable.owner.inputs[-1]
    return variable if isinstance(variable, Constant) else None


@node_rewriter([Elemwise])
def _finite_bounds(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Arithmetic on an infinite constant takes a huge one, whose square is still a float.

    PyMC writes an absent bound as infinity, and standardises it like any other. JAX's derivative of
    `erf((inf - mu) / sigma)` is then zero times infinity.
    """

    def finite(term: Variable) -> Variable:
        literal = _literal(term)
        if literal is None or not np.isinf(literal.data).any():
            return term
        # PyTensor stores a literal in the smallest type that holds it.
        term = term.astype(node.outputs[0].dtype)
        huge = np.cbrt(np.finfo(term.dtype).max)
        return pt.clip(term, -huge, huge)

    if not isinstance(node.op.scalar_op, Sub | Mul | TrueDiv):
        return None
    terms = [finite(term) for term in node.inputs]
    return None if terms == node.inputs else [node.op(*terms)]


def _gated(branch: Variable, taken: Variable, other: Variable) -> Variable:
    """`branch`, with no gradient for its arguments in the entries where it is not `taken`.

    Its arguments are the first variables on the way down that `other` also reads, or that no
    elementwise operation made.
    """
    shared, rebuilt = set(ancestors([other])), {}

    def rebuild(variable: Variable) -> Variable:
        if _literal(variable) is not None or not variable.dtype.startswith("float"):
            return variable
        if variable not in rebuilt:
            if _made_by(variable, Elemwise) and variable not in shared:
                node = variable.owner
                made = node.op(*map(rebuild, node.inputs), return_list=True)[variable.index]
            else:
                made = pt.switch(taken, variable, StopGradient()(variable))
            rebuilt[variable] = made
        return rebuilt[variable]

    return rebuild(branch)


@node_rewriter([pt.switch])
def _gate_branches(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """A piecewise formula takes its gradient from the piece in force alone.

    A normal's log CDF has one formula for each tail, and each overflows in the other's. A switch
    on the way in discards that NaN, where the switch on the way out could only multiply it by zero.
    """
    condition, first, second = node.inputs
    if _literal(first) is not None or _literal(second) is not None:
        return None
    opposite = pt.eq(condition, 0)
    return [pt.switch(condition, _gated(first, condition, second), _gated(second, opposite, first))]


def make_differentiable(graph: FunctionGraph) -> None:
    """To be applied before PyTensor's own rewrites, which fuse these operations out of sight."""
    for rewrite in (_finite_bounds, _gate_branches):
        in2out(rewrite, ignore_newtrees=True).rewrite(graph)
