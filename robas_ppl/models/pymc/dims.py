"""A model written with `pymc.dims`, lowered to one of plain tensors.

Each named variable is lowered alone, with its parents held apart, so that no rewrite merges two of
them or reaches across one. Names, dims, coords, transforms and data carry over.
"""

from collections.abc import Callable, Mapping

import pymc as pm
import pytensor
from pymc.dims.distributions.transforms import DimTransform
from pymc.logprob.transforms import Transform
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Clip
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.rewriting.basic import local_dimshuffle_rv_lift
from pytensor.xtensor.shape import Transpose
from pytensor.xtensor.type import XTensorVariable, as_xtensor

from robas_ppl.core.errors import ModelError


def lowered(model: pm.Model) -> pm.Model:
    """The same model without labelled tensors. The user's is not changed."""
    plain = pm.Model(model=None)
    known = {data: _plain_data(data) for data in model.data_vars}
    for dim, length in model.dim_lengths.items():
        plain.coords[dim], plain.dim_lengths[dim] = (
            model.coords[dim],
            lowered_variable(length, known),
        )
    # Variables are named in the order of their making, so parents come first.
    for name, variable in model.named_vars.items():
        dims = model.named_vars_to_dims.get(name)
        if variable in model.data_vars:
            plain.data_vars.append(known[variable])
            plain.add_named_variable(known[variable], dims)
        elif variable in model.basic_RVs:
            known[variable] = _register(plain, model, variable, known)
        elif variable in model.potentials:
            pm.Potential(name, lowered_variable(variable, known).copy(), plain, dims)
        else:
            known[variable] = pm.Deterministic(name, lowered_variable(variable, known), plain, dims)
    return plain


def _plain_data(data: SharedVariable) -> SharedVariable:
    return pytensor.shared(data.get_value(), data.name, shape=data.type.shape)


def _register(
    plain: pm.Model, model: pm.Model, rv: Variable, known: Mapping[Variable, Variable]
) -> Variable:
    made, name = _random(rv, known), rv.name
    if not isinstance(made.owner.op, RandomVariable | pm.SymbolicRandomVariable):
        raise ModelError(
            f"{name!r} cannot be lowered from pymc.dims to one plain distribution. Either its dims "
            "reorder a multivariate or derived distribution (put the core dims last), or it is "
            "a CustomDist (write that variable with pymc itself)."
        )
    made.name = name
    if rv in model.observed_RVs:
        plain.observed_RVs.append(made)
        value, transform = lowered_variable(model.rvs_to_values[rv], known), None
    else:
        plain.free_RVs.append(made)
        value, transform = None, model.rvs_to_transforms[rv]
        start = model.rvs_to_initial_values[rv]
        plain.set_initval(
            made, lowered_variable(start, known) if isinstance(start, Variable) else start
        )
    if isinstance(transform, DimTransform):
        transform = _PlainTransform(transform, rv.dims)
    plain.create_value_var(made, default_transform=None, transform=transform, value_var=value)
    plain.add_named_variable(made, model.named_vars_to_dims.get(name))
    return made


def _random(rv: Variable, known: Mapping[Variable, Variable]) -> Variable:
    """A random variable, lowered. One that is censored would lower to a mere clipped value."""
    node = rv.owner
    if isinstance(node.op, Transpose):
        node = node.inputs[0].owner
    # PyMC 5 writes censoring as a clip, and PyMC 6 as an op of its own.
    clipped = isinstance(getattr(node.op, "scalar_op", None), Clip)
    if not clipped and type(node.op).__name__ != "DimCensoredRV":
        return lowered_variable(rv, known)
    inner, *limits = node.inputs[:3]
    aligned = [
        lowered_variable(limit, known).dimshuffle(
            [limit.dims.index(dim) if dim in limit.dims else "x" for dim in rv.dims]
        )
        for limit in limits
    ]
    return pm.Censored.dist(lowered_variable(inner.transpose(*rv.dims), known), *aligned)


def lowered_variable(variable: Variable, known: Mapping[Variable, Variable]) -> Variable:
    """`variable` in plain tensors, as a function of the lowered variables in `known`."""
    if variable in known:
        return known[variable]
    swaps, parents = {}, {}
    for parent in ancestors([variable], blockers=known):
        labelled = isinstance(parent, XTensorVariable)
        if parent in known:
            holder = known[parent].type()
            swaps[parent] = as_xtensor(holder, parent.dims) if labelled else holder
            parents[holder] = known[parent]
    output = variable.values if isinstance(variable, XTensorVariable) else variable
    output = rewrite_graph(
        # Rewriting works in place, so it gets a copy of the user's graph.
        clone_replace(output, swaps),
        include=("lower_xtensor",),
        # `dims=` may transpose a draw, which must then be a draw from transposed parameters.
        custom_rewrite=in2out(local_dimshuffle_rv_lift),
    )
    return graph_replace(output, parents, strict=False)


class _PlainTransform(Transform):
    """A transform of labelled tensors, applied to plain ones whose axes are these `dims`."""

    def __init__(self, labelled: DimTransform, dims: tuple[str, ...]) -> None:
        self.labelled, self.dims, self.name = labelled, dims, labelled.name

    def _apply(self, method: Callable[..., XTensorVariable], value: Variable) -> Variable:
        result = method(as_xtensor(value, self.dims))
        return lowered_variable(result.transpose(*self.dims, missing_dims="ignore"), {value: value})

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return self._apply(self.labelled.forward, value)

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self._apply(self.labelled.backward, value)

    def log_jac_det(self, value: Variable, *inputs: Variable) -> Variable:
        return self._apply(self.labelled.log_jac_det, value)
