"""A whole PyMC model, run one random variable at a time."""

import warnings
from collections.abc import Callable, Hashable
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.simulator import SimulatorRV
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import MvNormalRV

from robas_ppl.core.data import Array
from robas_ppl.models import sequences
from robas_ppl.models.graph import Values, per_row
from robas_ppl.models.joint import Joint, Target
from robas_ppl.models.pymc import steps
from robas_ppl.models.pymc.graph import PyMCGraph
from robas_ppl.models.pymc.nodes import Lookup, Node, frozen
from robas_ppl.models.pymc.to_jax import Function
from robas_ppl.models.tracing.samplers import typed

# The name of the input at which the outcome's density is evaluated. No variable can have it.
_AT = ""


class PyMCJoint(Joint):
    def __init__(self, graph: PyMCGraph, data: Array | None) -> None:
        self.graph, self.model = graph, graph.model
        model, outcome = self.model, graph.outcome
        self.data = {rv.name: graph.data_of(rv) for rv in model.observed_RVs}
        if data is not None:
            whole = np.concatenate([data, graph.observed[len(data) :]])
            self.data[outcome] = whole.reshape(self.data[outcome].shape)
        self.examples = graph.centre | self.data | {_AT: self.data[outcome]}
        self.inputs = {
            name: pt.tensor(dtype=model[name or outcome].dtype, shape=np.shape(value))
            for name, value in self.examples.items()
        }
        informed = set(ancestors([*model.observed_RVs, *model.potentials]))
        # An imputed value is drawn with the observed ones, which need not descend from it.
        self.inert = {
            rv.name
            for rv in model.free_RVs
            if rv not in informed and not rv.name.endswith("_unobserved")
        }
        self._nodes: dict[Hashable, Node] = {}
        # A Gaussian process can be put in steps, but each of them rests on every row before it.
        process = graph.target.ndim == 1 and isinstance(graph.target.owner.op, MvNormalRV)
        self.has_density = not isinstance(graph.target.owner.op, SimulatorRV)
        self.has_row_terms = self._steps is not None and not process

    def _of_inputs(self, output: Variable, keep: Variable | None = None) -> Variable:
        """The graph with every named random variable but `keep` as an input."""
        swaps = {rv: self.inputs[rv.name] for rv in self.model.basic_RVs if rv is not keep}
        return frozen(clone_replace([output], swaps, rebuild_strict=False), {})[0]

    def _node(self, label: Hashable, make: Callable[[], Variable]) -> Node:
        if label not in self._nodes:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._nodes[label] = Node(make(), self.inputs, self.examples)
        return self._nodes[label]

    @cached_property
    def _steps(self) -> tuple[Variable, Variable] | None:
        rv = self.graph.target
        if isinstance(rv.owner.op, SimulatorRV | PartialObservedRV) or rv.ndim == 0:
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return steps.one_step_ahead(
                    self._of_inputs(rv, keep=rv), self.inputs[rv.name], self.inputs[_AT]
                )
        except (NotImplementedError, RuntimeError, ValueError):
            return None

    def _step(self, part: int) -> Node:
        """The log density (0) or the draw (1) of each row."""
        made = self._steps
        if made is None:
            raise NotImplementedError("The outcome has no term for each row.")
        return self._node(("step", part), lambda: made[part])

    @cached_property
    def _other_terms(self) -> Function:
        """The log density of all but the outcome, in unconstrained space."""
        model, graph = self.model, self.graph
        others = [v for v in (*model.basic_RVs, *model.potentials) if v is not graph.target]
        values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            total = frozen(
                [model.logp(others)], dict(zip(values, graph.unconstrained, strict=True))
            )
        return Function(graph.unconstrained, total)

    def potential(self, unconstrained: Values, kept: jax.Array) -> jax.Array:
        if self._step(0).host is not None:
            raise NotImplementedError("Its likelihood has no form in JAX.")
        known: Values = {
            **self.graph.constrain(unconstrained),
            **self.data,
            _AT: self.data[self.graph.outcome],
        }
        terms = per_row(self._step(0)(known.__getitem__, jax.random.key(0)))
        (others,) = self._other_terms([unconstrained[name] for name in self.graph.sites])
        return -(others + jnp.where(kept, terms, 0.0).sum())

    def variables(self, unconstrained: Values) -> dict[str, jax.Array]:
        values = self.graph.constrain(unconstrained)
        return values | self.graph.deterministics(values)

    def rows(self, values: Values, at: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        known = {**self.examples, **values, _AT: at}
        terms, drawn = (self._step(part)(known.__getitem__, typed(key)) for part in (0, 1))
        return per_row(terms), drawn

    def forward(self, fitted: Values, key: jax.Array, target: Target) -> tuple[jax.Array, Values]:
        known: dict[str, jax.Array | Array] = {}
        numbers = {name: number for number, name in enumerate(self.model.named_vars)}

        def value_of(name: str) -> jax.Array | Array:
            if name not in known:
                own_key = jax.random.fold_in(typed(key), numbers[name])
                known[name] = self._value(name, fitted, value_of, own_key, target)
            return known[name]

        result = jnp.asarray(value_of(target.name))
        return result, {name: value_of(name) for name in self.graph.sites if name not in self.inert}

    def _value(
        self, name: str, fitted: Values, value_of: Lookup, key: jax.Array, target: Target
    ) -> jax.Array | Array:
        variable = self.model[name]
        if name == self.graph.outcome and target.known_rows is not None:
            return self._outcome(value_of, key, target)
        if name in self.data and name not in target.redrawn:
            return self.data[name]
        if name in fitted and name in self.graph.sites:
            if jnp.shape(fitted[name]) == self.graph.sites[name].shape:
                return fitted[name]
            return self._extended(
                variable, fitted[name], self._draw(variable, value_of, key), value_of, key
            )
        return self._draw(variable, value_of, key)

    def _draw(self, variable: Variable, value_of: Lookup, key: jax.Array) -> jax.Array:
        return self._node(variable, lambda: self._of_inputs(variable, keep=variable))(value_of, key)

    def _outcome(self, value_of: Lookup, key: jax.Array, target: Target) -> jax.Array:
        rv, data = self.graph.target, self.data[self.graph.outcome]
        if target.uncensored and isinstance(rv.owner.op, CensoredRV):
            fresh = self._draw(rv.owner.inputs[0], value_of, key)
        elif not target.known_rows and self.has_row_terms:
            fresh = self._step(1)(lambda name: data if name == rv.name else value_of(name), key)
        else:
            fresh = self._draw(rv, value_of, key)
        if not target.known_rows:
            return fresh
        return self._extended(rv, data[: target.known_rows], fresh, value_of, key)

    def _extended(
        self,
        rv: Variable,
        fitted: jax.Array | Array,
        fresh: jax.Array,
        value_of: Lookup,
        key: jax.Array,
    ) -> jax.Array:
        op, joint_dims = rv.owner.op, rv.owner.op.ndim_supp
        along: sequences.Continuation | None = None

        def parameter(variable: Variable) -> jax.Array:
            return self._node(("parameter", variable), lambda: self._of_inputs(variable))(
                value_of, key
            )

        if isinstance(op, RandomWalkRV):
            along = partial(sequences.random_walk, axis=-joint_dims)
        elif isinstance(op, MvNormalRV):
            mean, covariance = map(parameter, op.dist_params(rv.owner))
            along = partial(sequences.gaussian, mean=mean, root=jnp.linalg.cholesky(covariance))
        elif isinstance(op, AutoRegressiveRV):
            rho, sigma = map(parameter, rv.owner.inputs[:2])
            along = partial(_autoregression, op, rho, sigma, key)
        elif isinstance(op, CustomSymbolicDistRV | PartialObservedRV):
            joint_dims = rv.ndim  # its entries may depend on each other, whatever it declares
        return sequences.extend(rv.name, jnp.asarray(fitted), fresh, joint_dims, along)


def _autoregression(
    op: AutoRegressiveRV,
    rho: jax.Array,
    sigma: jax.Array,
    key: jax.Array,
    fitted: jax.Array,
    fresh: jax.Array,
) -> jax.Array:
    """Only the shape of `fresh` is used, since an explosive path would swamp its own noise."""
    noise = sigma[..., None] * jax.random.normal(key, fresh[..., fitted.shape[-1] :].shape)
    constant = rho[..., 0] if op.constant_term else jnp.zeros(())
    return sequences.autoregression(fitted, constant, rho[..., -op.ar_order :], noise)
