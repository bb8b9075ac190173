"""A whole NumPyro model, run by NumPyro itself."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import constrain_fn, potential_energy

from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.models import sequences
from robas_ppl.models.graph import Values, per_row
from robas_ppl.models.joint import Joint, Target
from robas_ppl.models.numpyro.censored import Clipped, as_recorded
from robas_ppl.models.numpyro.densities import quicker
from robas_ppl.models.numpyro.graph import NumPyroGraph
from robas_ppl.models.numpyro.sites import (
    Message,
    Trace,
    by_row,
    core_of,
    factor_terms,
    run,
    shape_of,
)
from robas_ppl.models.tracing.samplers import typed


class NumPyroJoint(Joint):
    def __init__(self, graph: NumPyroGraph, data: Array | None) -> None:
        self.graph, self.data = graph, {} if data is None else {graph.outcome: data}
        site = graph.trace[graph.outcome]
        self.has_density = "fn" in site and not isinstance(core_of(site["fn"]), dist.Delta)
        try:
            self._steps(site)
        except NotImplementedError:
            self.has_row_terms = False
        else:
            # A Gaussian process can be put in steps, but each of them rests on every row before it.
            self.has_row_terms = not isinstance(core_of(site["fn"]), dist.MultivariateNormal) or (
                graph.observed.ndim > 1
            )
        names = list(graph.trace)
        last = max(
            i
            for i, n in enumerate(names)
            if graph.trace[n].get("is_observed") or n == graph.outcome
        )
        # Within one scan, a site that comes after the data still feeds the next step.
        loop = graph.trace[names[last]].get("scan", "none")
        self.inert = {
            n for n in names[last + 1 :] if n in graph.sites and graph.trace[n].get("scan") != loop
        }

    def _run(
        self, values: Values, visit: Callable[[Message], None], key: jax.Array | None = None
    ) -> Trace:
        """With the `values` of their own shape, and this joint's data, in place before `visit`."""

        def place(msg: Message) -> None:
            name = msg["name"]
            if name in self.data and "scan" not in msg:
                whole = self.data[name]
                if len(rest := self.graph.observed[len(whole) :]):
                    whole = np.concatenate([whole, rest])
                msg["value"] = whole.reshape(np.shape(msg["value"]))
            elif name in values and msg["value"] is None and self._fits(name, values[name]):
                msg["value"] = values[name]
            visit(msg)

        return run(self.graph.fn, self.graph.arguments, place, {**values, **self.data}, key)[1]

    def _fits(self, name: str, value: jax.Array | Array) -> bool:
        return jnp.shape(value) == self.graph.sites[name].shape

    def _steps(self, site: Message) -> dist.Distribution:
        """The outcome's distribution with the rows as a batch, each given the data before it."""
        value = site["value"]
        if not self.has_density:
            raise NotImplementedError("The outcome has no density.")
        core = core_of(site["fn"])
        if jnp.ndim(value) == 1 and isinstance(core, dist.GaussianRandomWalk):
            return dist.Normal(jnp.append(0.0, value[:-1]), core.scale)
        if jnp.ndim(value) == 1 and isinstance(core, dist.MultivariateNormal):
            return dist.Normal(*sequences.gaussian_steps(value, core.loc, core.scale_tril))
        try:
            return quicker(by_row(site["fn"], jnp.shape(value)))
        except ModelError as error:
            raise NotImplementedError(str(error)) from error

    def _split(self, unconstrained: Values) -> tuple[Values, Values]:
        """The continuous sites, and the discrete ones."""
        discrete = {n: v for n, v in unconstrained.items() if self.graph.sites[n].start is None}
        return {n: v for n, v in unconstrained.items() if n not in discrete}, discrete

    def potential(self, unconstrained: Values, kept: jax.Array) -> jax.Array:
        continuous, discrete = self._split(unconstrained)

        def mask(msg: Message) -> None:
            if msg["name"] == self.graph.outcome:
                steps = self._steps(msg)
                msg["fn"] = steps.mask(kept.reshape(-1, *[1] * (len(steps.batch_shape) - 1)))
            elif msg["name"] in self.graph.row_factors:
                msg["fn"] = msg["fn"].mask(kept)
            elif msg["name"].endswith("_unobserved") and isinstance(
                msg.get("fn"), dist.MaskedDistribution
            ):
                # `obs_mask` leaves the entries that are not missing with no density, so that a
                # sampler wanders. Nothing reads them, and any proper density will hold them.
                msg["fn"] = msg["fn"].base_dist

        def model() -> None:
            trace = self._run(discrete, mask)
            for name, value in discrete.items():
                # NumPyro's densities do not vanish outside their supports.
                possible = jnp.all(trace[name]["fn"].support(value))
                numpyro.factor(f"_{name}_support", jnp.where(possible, 0.0, -jnp.inf))

        return potential_energy(model, (), {}, continuous)

    def variables(self, unconstrained: Values) -> dict[str, jax.Array]:
        continuous, discrete = self._split(unconstrained)
        model = partial(self._run, discrete, lambda msg: None)
        return constrain_fn(model, (), {}, continuous, return_deterministic=True) | dict(discrete)

    def rows(self, values: Values, at: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        site = self._run(values, self.graph._placeholder)[self.graph.outcome]
        steps = self._steps(site)
        drawn = as_recorded(core_of(site["fn"]), steps.sample(typed(key)), at)
        return per_row(steps.log_prob(at.astype(self.graph.observed.dtype))), drawn

    def factors(self, values: Values) -> jax.Array:
        if not self.graph.row_factors:
            return super().factors(values)
        trace = self._run(values, self.graph._placeholder)
        return jnp.stack([factor_terms(trace[name]) for name in self.graph.row_factors]).sum(axis=0)

    def forward(self, fitted: Values, key: jax.Array, target: Target) -> tuple[jax.Array, Values]:
        for_scans, for_sites = jax.random.split(typed(key))
        drawn: list[str] = []

        def visit(msg: Message) -> None:
            name = msg["name"]
            redrawn = name == self.graph.outcome and target.known_rows is not None
            if name in target.redrawn:
                batch = jnp.shape(msg["value"])[: jnp.ndim(msg["value"]) - msg["fn"].event_dim]
                msg["fn"] = msg["fn"].expand(jnp.broadcast_shapes(batch, msg["fn"].batch_shape))
                msg["value"] = None
            if msg["type"] != "sample" or not (redrawn or msg["value"] is None):
                return
            drawn.append(name)
            own_key = jax.random.fold_in(for_sites, len(drawn))
            if redrawn:
                msg["value"] = self._outcome(msg, own_key, target)
                return
            fresh = msg["fn"].sample(own_key, msg["kwargs"].get("sample_shape", ()))
            fresh = jnp.broadcast_to(fresh, shape_of(msg))
            msg["value"] = _extended(msg, fitted[name], fresh) if name in fitted else fresh

        fitted = {name: value for name, value in fitted.items() if name in self.graph.sites}
        trace = self._run(fitted, visit, for_scans)
        return jnp.asarray(trace[target.name]["value"]), {
            n: trace[n]["value"] for n in self.graph.sites
        }

    def _outcome(self, msg: Message, key: jax.Array, target: Target) -> jax.Array:
        fn, data = msg["fn"], msg["value"]
        if not target.known_rows and self.has_row_terms:
            fn = self._steps(msg)
        if self.graph.limits is not None and not target.uncensored:
            fn = Clipped(core_of(msg["fn"]).base_dist, *self.graph.limits)
        fresh = fn.expand(jnp.shape(data)[: jnp.ndim(data) - fn.event_dim]).sample(key)
        return _extended(msg, data[: target.known_rows], fresh) if target.known_rows else fresh


def _extended(msg: Message, fitted: jax.Array | Array, fresh: jax.Array) -> jax.Array:
    core = core_of(msg["fn"])
    along: sequences.Continuation | None = None
    if isinstance(core, dist.GaussianRandomWalk):
        along = sequences.random_walk
    elif isinstance(core, dist.MultivariateNormal):
        along = partial(sequences.gaussian, mean=core.loc, root=core.scale_tril)
    return sequences.extend(msg["name"], jnp.asarray(fitted), fresh, core.event_dim, along)
