"""An `MMM` run forward from its own draws. It is never fitted here, so it needs no density."""

from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from robas_ppl.core.data import Array, Axis
from robas_ppl.core.errors import SettingError
from robas_ppl.models.graph import Arguments, Graph, Site, Values
from robas_ppl.models.joint import Joint, Target
from robas_ppl.models.marketing import SPEND, MarketingFunction
from robas_ppl.models.pymc import dims
from robas_ppl.models.pymc.nodes import frozen
from robas_ppl.models.pymc.to_jax import Function
from robas_ppl.models.tracing.samplers import typed


def _only_simulated(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError("An MMM is only simulated, from its own draws.")


class MarketingGraph(Graph):
    """Nothing is converted until it is run."""

    def __init__(self, fn: MarketingFunction, frames: Arguments) -> None:
        self.fn, self.frames, self.outcome = fn, frames, fn.outcome
        self.observed = np.asarray(frames[fn.outcome], float)
        if any(len(frame) != len(self.observed) for frame in frames.values()):
            raise ValueError("The MMM's spend, controls and outcome differ in length.")
        self.names, self.present = {fn.outcome, *fn.sites}, np.ones(len(self.observed), bool)
        self.axes = self.axes_of(fn.outcome, self.observed.shape)
        self.sites = {}
        for name, draws in fn.trace.data_vars.items():
            axes = tuple(Axis(str(d), draws.sizes[d], draws.indexes.get(d)) for d in draws.dims[2:])
            self.sites[str(name)] = Site(axes, draws.values[0, 0])
        self.censored, self.discrete = (False, False), False
        self.obstacles = ["Spend carries over from row to row."]
        self.likelihood_terms, self.other_observed, self.independent_observed = [], [], []

    def rebuild(self, arguments: Arguments) -> Graph:
        return MarketingGraph(self.fn, arguments)

    def axes_of(self, name: str, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        if name in self.fn.sites:
            return self.sites[name].axes
        return tuple(map(Axis, ("date", f"{name}_column"), shape))

    def constrain(self, unconstrained: Values) -> dict[str, jax.Array]:
        return dict(unconstrained)  # type: ignore[arg-type]

    def log_joint(self, values: Mapping[str, Array]) -> dict[str, float]:
        """A saved fit is matched to its model by these terms, so the MMM's own id stands in."""
        return {"MMM": float(int(self.fn.identity[:6], 16))}

    estimators = draw = log_density = log_prior = deterministics = nuts = _only_simulated


class MarketingJoint(Joint):
    has_density = has_row_terms = False

    def __init__(self, graph: MarketingGraph) -> None:
        self.graph, self.inert = graph, set()

    potential = variables = rows = _only_simulated

    def forward(self, fitted: Values, key: jax.Array, target: Target) -> tuple[jax.Array, Values]:
        """New rows feel only the last few of the fitted ones, so only those are run with them."""
        graph, known = self.graph, target.known_rows or 0
        if target.name != graph.outcome:
            raise SettingError(f"Only an MMM's own outcome is simulated, not {target.name!r}.")
        start = max(known - graph.fn.lags, 0)
        data = graph.fn.data_at(graph.frames, slice(start, None))
        if (rows := len(graph.frames[SPEND]) - start) not in graph.fn.simulators:
            graph.fn.simulators[rows] = _Simulator(graph.fn, data)
        made = graph.fn.simulators[rows]({**data, **fitted}, typed(key))
        made = made.reshape(-1, *graph.observed.shape[1:])[known - start :]
        return jnp.concatenate([graph.observed[:known], made]), fitted


class _Simulator:
    """The outcome in its own units, from the sites and the data by name, at the data's shapes."""

    def __init__(self, fn: MarketingFunction, data: Mapping[str, Array]) -> None:
        model = fn.mmm.model
        examples = {name: fn.trace[name].values[0, 0] for name in fn.sites} | dict(data)
        outcome = (model[fn.outcome] * model["target_scale"]).transpose("date", *fn.dims)
        given = [model[name] for name in examples]
        used = set(ancestors([outcome], blockers=given))
        self.inputs = {
            name: pt.tensor(dtype=value.dtype, shape=value.shape)
            for name, value in examples.items()
            if model[name] in used
        }
        plain = dims.lowered_variable(outcome, {model[n]: v for n, v in self.inputs.items()})
        self.function = Function(list(self.inputs.values()), frozen([plain], {}))

    def __call__(self, values: Values, key: jax.Array) -> jax.Array:
        return self.function([jnp.asarray(values[name]) for name in self.inputs], key)[0]
