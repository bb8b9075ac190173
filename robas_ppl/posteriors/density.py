"""A model's posterior density and its rows, as staged functions of flat vectors."""

from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.padding import with_zeros
from robas_ppl.models.graph import Graph, Values
from robas_ppl.models.joint import Target
from robas_ppl.models.languages import joint_of
from robas_ppl.models.model import Model
from robas_ppl.models.numpyro.graph import NumPyroGraph
from robas_ppl.models.simulation.block import KEY, Layout
from robas_ppl.models.tracing.samplers import typed
from robas_ppl.models.tracing.staging import Staged, map_rows, stage

# Draws that are taken to their own space in one batch.
_CHUNK = 100


class Position(NamedTuple):
    """The continuous sites in unconstrained space, and the discrete ones."""

    continuous: jax.Array | Array
    discrete: jax.Array | Array

    @classmethod
    def of(cls, continuous: Array) -> "Position":
        """For a model with no discrete site."""
        return cls(continuous, np.zeros((*continuous.shape[:-1], 0), int))


def _at_point(potential: Staged, mask: jax.Array, point: jax.Array) -> jax.Array:
    return potential(Position(point, np.zeros(0, int)), mask)


def _padded(model: Model) -> Graph | None:
    """The model at a standard number of rows, if masking the repeats gives the same posterior."""
    graph = model.graph
    if not model.independent or graph.likelihood_terms or graph.other_observed:
        return None
    return model.simulator.full.graph if model.simulator.padding_keeps_priors else None


def _takes_any_data(model: Model) -> bool:
    """Whether the outcome's data can be an argument of the density, so that twins share its trace.

    It holds for every model that can have twins.
    """
    graph = model.graph
    is_plain = isinstance(graph, NumPyroGraph) and graph.limits is None
    return is_plain and model.independent and model.simulator.has_density


class Density:
    """The model, with `repaired` as the data that later rows see.

    Staging takes the data out of the compiled code, so all of a fit's densities share that code.

    Attributes
    ----------
    potential
        `(position, mask(kept)) -> minus the log density`, with the `kept` rows alone.
    """

    def __init__(self, model: Model, repaired: Array | None = None) -> None:
        self.model, self._graph = model, _padded(model) or model.graph
        self._observed = model.graph.observed[np.arange(len(self._graph.observed)) % len(model)]
        self.joint = self._recorded = (
            model.joint if self._graph is model.graph else joint_of(self._graph)
        )
        if repaired is not None:
            arguments, data = model.repaired(repaired)
            self.joint = joint_of(model.graph.rebuild(arguments), data)
        sites = {name: site for name, site in model.graph.sites.items() if site.fixed is None}
        starts = {name: site.start for name, site in sites.items() if site.start is not None}
        possible = {
            name: np.asarray(site.possible) for name, site in sites.items() if site.start is None
        }
        self.continuous = Layout({name: start.shape for name, start in starts.items()})
        self.discrete = Layout({name: value.shape for name, value in possible.items()})
        self.start = Position(
            self.continuous.join(starts), self.discrete.join(possible).astype(int)
        )
        every = self.mask(np.ones(len(model), bool))
        if repaired is None and _takes_any_data(model):
            of_any = model.simulator.once(
                ("potential", self._observed.shape, self._observed.dtype),
                lambda: stage(self._potential_of, self._observed, self.start, every),
            )
            self.potential = Staged(of_any.func, *of_any.args, jax.device_put(self._observed))
        else:
            self.potential = stage(self._potential, self.start, every)

    @cached_property
    def rows(self) -> Staged:
        """`(position, key) -> (log density, draw)` of each recorded row, then of any padding."""
        return stage(self._rows, self.start, KEY)

    @property
    def redraws_latents(self) -> bool:
        """A row's own latent variable follows it wherever it is, so it is judged without that."""
        return self.model.independent and bool(self.model.latents)

    def mask(self, kept: Array) -> Array:
        """Rows that are only padding are never kept."""
        return with_zeros(kept, len(self._graph.observed))

    def energy(self, kept: Array) -> Staged:
        """`point -> potential` of the `kept` rows, for a model with no discrete site.

        A batch of points shares its mask, so terms of the data alone are computed once.
        """
        return Staged(_at_point, self.potential, jax.device_put(self.mask(kept)))

    def _named(self, position: Position) -> Values:
        continuous, discrete = map(jnp.asarray, position)
        return self.continuous.split(continuous) | self.discrete.split(discrete)

    def _potential(self, position: Position, kept: jax.Array) -> jax.Array:
        return self.joint.potential(self._named(position), kept)

    def _potential_of(self, data: Array, position: Position, kept: jax.Array) -> jax.Array:
        return joint_of(self._graph, data).potential(self._named(position), kept)

    def _rows(self, position: Position, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        model, graph = self.model, self._graph
        variables = self.joint.variables(self._named(position))
        values: Values = {name: value for name, value in variables.items() if name in graph.sites}
        if self.redraws_latents:
            shared = {name: value for name, value in values.items() if name not in model.latents}
            values = self.joint.forward(shared, ~key, Target(graph.outcome))[1]
        y = jnp.asarray(self._observed).reshape(len(self._observed), -1)
        terms, drawn = self.joint.rows(values, jnp.asarray(self._observed), key)
        # A factor in place of a row's density is the log probability of what is known of the row,
        # such as that it outlived its record. With that probability, a draw ties with the record.
        factors = jnp.broadcast_to(self._recorded.factors(values), len(y))
        chance = jax.random.uniform(jax.random.fold_in(typed(key), 1), factors.shape)
        ties = (factors != 0) & (jnp.log(chance) < factors)
        return terms + factors, jnp.where(ties[:, None], y, drawn.reshape(y.shape))

    def samples(self, positions: Position, chains: int) -> dict[str, Array]:
        """Every site and deterministic, `(chain, draw, ...)`."""
        joint = self.joint if self._graph is self.model.graph else self.model.joint
        variables = stage(lambda position: joint.variables(self._named(position)), self.start)
        made = map_rows(variables, _CHUNK, positions)
        return {name: v.reshape(chains, len(v) // chains, *v.shape[1:]) for name, v in made.items()}
