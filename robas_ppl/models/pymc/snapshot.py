"""Private copies of a `pm.Model`, at other data. The user's model is never changed."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.shape_utils import change_dist_size
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.util import treelist
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, graph_inputs

from robas_ppl.core.data import Array, cast_exactly
from robas_ppl.core.errors import DataError


def data_arguments(model: pm.Model) -> dict[str, Array]:
    """The `pm.Data` of an existing model, which act as its arguments."""
    return {variable.name: variable.get_value() for variable in model.data_vars}


def as_function(model: pm.Model) -> Callable[..., pm.Model]:
    """A snapshot of an existing model, as a function of its `pm.Data`."""
    snapshot, held = _copy(plain(model), {}), data_arguments(model)

    def build(**data: Any) -> pm.Model:
        dims = {
            name: data.pop(name) for name in list(data) if name not in held and name in model.coords
        }
        if unknown := set(data) - set(held):
            raise TypeError(f"the model has no pm.Data or dimension named {sorted(unknown)}")
        changed = {
            name: cast_exactly(np.asarray(value), held[name].dtype)
            for name, value in data.items()
            if not np.array_equal(value, held[name])
        }
        if not changed and not dims:
            return snapshot
        copy = _copy(snapshot, {n: v for n, v in changed.items() if v.dtype != held[n].dtype})
        for dim, size_or_labels in dims.items():
            labels = (
                list(size_or_labels)
                if np.ndim(size_or_labels)
                else _labels(copy, dim, size_or_labels)
            )
            copy.set_dim(dim, len(labels), labels)
        for name, value in changed.items():
            sizes = zip(copy.named_vars_to_dims.get(name, ()), value.shape, strict=False)
            coords = {
                dim: _labels(copy, dim, size)
                for dim, size in sizes
                if copy.coords.get(dim) is not None and len(copy.coords[dim]) != size
            }
            copy.set_data(name, value, coords)
        return copy

    return build


def observing(model: pm.Model, name: str, data: Array) -> pm.Model:
    """A copy in which an observed variable, and its dimension, have grown to hold these data."""
    copy = _copy(plain(model), {})
    rv, dim = copy[name], next(iter(copy.named_vars_to_dims.get(name, ())), None)
    del copy.values_to_rvs[copy.rvs_to_values[rv]]
    if dim is not None and isinstance(copy.dim_lengths[dim], SharedVariable):
        if copy.dim_lengths[dim].get_value() != len(data):
            copy.set_dim(dim, len(data), _labels(copy, dim, len(data)))
    elif rv.ndim > rv.owner.op.ndim_supp:
        # Its size was taken from the data, so it is made anew.
        fixed, rv = rv, change_dist_size(rv, data.shape[: rv.ndim - rv.owner.op.ndim_supp])
        rv.name, copy.named_vars[name] = name, rv
        copy.observed_RVs = treelist(rv if v is fixed else v for v in copy.observed_RVs)
        copy.rvs_to_transforms[rv] = copy.rvs_to_transforms.pop(fixed)
        del copy.rvs_to_values[fixed]
    value = pt.constant(data)
    copy.rvs_to_values[rv], copy.values_to_rvs[value] = value, rv
    return copy


def _labels(model: pm.Model, dim: str, size: int) -> list[Any]:
    """A dimension that grows keeps its labels, and numbers the rest. One that shrinks has none."""
    known = list(model.coords[dim] or ())
    return known + list(range(len(known), size)) if size > len(known) else list(range(size))


def plain(model: pm.Model) -> pm.Model:
    """The model without the labelled tensors of `pymc.dims`, which is imported only if in use."""
    variables = ancestors([*model.named_vars.values(), *model.rvs_to_values.values()])
    if not any(hasattr(variable.type, "dims") for variable in variables):
        return model
    from robas_ppl.models.pymc import dims

    return dims.lowered(model)


def with_all_rows(model: pm.Model) -> pm.Model:
    """The model with each `pm.Minibatch` replaced by the data that it draws from."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    nodes = [v.owner for v in ancestors([*model.observed_RVs, *observed]) if v.owner]
    return _copy(model, {}) if any(isinstance(n.op, MinibatchOp) for n in nodes) else model


def _copy(model: pm.Model, retyped: Mapping[str, Array]) -> pm.Model:
    """A copy on all its rows, in which the `retyped` data have the type of these values."""
    # PyMC refuses to copy a model with initial values, so they are carried over by name.
    bare = object.__new__(type(model))
    vars(bare).update(vars(model), rvs_to_initial_values={})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected variables likely created by GP objects")
        graph, _ = fgraph_from_model(bare)
    swaps = {
        variable: pytensor.shared(
            variable.get_value().astype(retyped[variable.name].dtype), variable.name
        )
        for variable in graph_inputs(graph.outputs)
        if variable.name in retyped
    }
    for node in graph.apply_nodes:
        if isinstance(node.op, MinibatchOp):
            swaps.update(zip(node.outputs, node.inputs, strict=False))
    try:
        graph = _replaced(graph, swaps)
    except (IndexError, TypeError) as error:
        raise DataError(
            f"The model needs whole numbers for {list(retyped)}, as it does for an index, but some "
            f"are fractions or too large: {error}"
        ) from error
    for node in graph.toposort():
        if isinstance(node.op, MinibatchRandomVariable):
            graph.replace(node.outputs[0], node.inputs[0])
    copy = model_from_fgraph(graph, mutate_fgraph=True)
    for rv, start in model.rvs_to_initial_values.items():
        if start is not None and not isinstance(start, Variable):
            copy.set_initval(copy[rv.name], start)
    return copy


def _replaced(graph: FunctionGraph, swaps: Mapping[Variable, Variable]) -> FunctionGraph:
    """Rebuild with replacements of another type, which loses the names and the coords."""
    if not swaps:
        return graph
    outputs = clone_replace(graph.outputs, dict(swaps), rebuild_strict=False)
    for old, new in zip(graph.outputs, outputs, strict=True):
        new.name = old.name
    rebuilt = FunctionGraph(outputs=outputs, clone=False)
    rebuilt._coords, rebuilt._dim_lengths = graph._coords, graph._dim_lengths
    return rebuilt
