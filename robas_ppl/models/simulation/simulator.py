"""A model as a simulator: flat parameters in, outcomes out."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core import calls
from robas_ppl.core.data import Array, Table, evenly
from robas_ppl.core.draws import Parameters
from robas_ppl.core.errors import DataError, ModelError, RobasError
from robas_ppl.core.padding import padded_rows
from robas_ppl.core.predictive import Predictive
from robas_ppl.models.arguments import take
from robas_ppl.models.bound import BoundModel
from robas_ppl.models.graph import Arguments, Graph
from robas_ppl.models.simulation import gradients
from robas_ppl.models.simulation.block import KEY, Block, Layout
from robas_ppl.models.simulation.row_checks import MissingCovariateError, check_rows
from robas_ppl.models.simulation.structure import Probe, Rows
from robas_ppl.models.simulation.view import View
from robas_ppl.models.tracing import indices, lengths
from robas_ppl.models.tracing.staging import Staged, map_rows, stage

# Rows in the block that stands for a model without covariates. Calls to the host cost more.
_SMALL, _SMALL_ON_HOST = 32, 128
# In unconstrained space. Beside noise of `exp(9)`, an effect of 0.001 shows in a density, and the
# rounding error of a mean of 1e10 does not.
_MODERATE = 9.0
# Rows in the block that stands for a long table with covariates.
_SHORT = 512
# Peers keep this many of the blocks that they used last. A backtest uses up to two for each period
# and each standard number of rows.
_SHARED_BLOCKS = 512
# Draws are constrained in batches of this many values, and of between these numbers of draws.
_CHUNK_VALUES, _CHUNK_DRAWS = 2**13, (8, 400)

_Found = TypeVar("_Found")


def model_changed() -> ModelError:
    """The refusal of a model that is no longer the fitted one."""
    return ModelError(
        "The model has changed since it was fitted: it reads a global variable, or an object, that "
        "now has another value. Restore that value, or fit again."
    )


def _could_be_time(column: Table) -> bool:
    """Whether it rises along the rows. Times may repeat, but a switch from 0 to 1 is no time."""
    values = column.values
    if values.ndim != 1 or not column.numeric:
        return False
    is_switch = len(values) > 2 and np.isin(values, (0, 1)).all()
    return bool((values[1:] >= values[:-1]).all() and values[-1] > values[0] and not is_switch)


class Simulator:
    """Refuses a model that it cannot simulate correctly.

    Attributes
    ----------
    layout, free
        The parameters as the model sees them, and the continuous ones in unconstrained space.
    start, bounded
        The priors' centre in that space, and which entries pass through a transform.
    rows, full
        The model on these rows of the data: all of them, and then any repeats as padding.
    probe, signature
        What compares distributions, and what it finds for the rows of `full`.
    likeness
        That of its model, if it may have twins: models that differ only in their outcome's data.
        A twin's blocks are another's, so their graphs hold that one's data.
    """

    def __init__(self, model: BoundModel) -> None:
        self.model, graph = model, model.graph
        self.sites = {name: s for name, s in graph.sites.items() if name not in model.latents}
        starts = {name: s.start for name, s in self.sites.items() if s.start is not None}
        self.layout = Layout({name: site.shape for name, site in self.sites.items()})
        self.free = Layout({name: start.shape for name, start in starts.items()})
        self.start = self.free.join(starts)
        flags = {name: np.full(v.shape, self.sites[name].bounded) for name, v in starts.items()}
        self.bounded = self.free.join(flags).astype(bool)
        self.constrain: Staged = stage(self._constrain, self.start)
        self.generic = self._generic_points()
        self.blocks_of_peers: dict[Hashable, Block] = {}
        self._found_by_twins: dict[Hashable, Any] = {}
        self.likeness: Hashable | None = None
        exact = self.block_of(graph)
        if not self._takes_padding(exact):
            self._check(np.arange(len(model)), exact)

    def _takes_padding(self, exact: Block) -> bool:
        """Use the model at a standard number of rows, if that changes nothing for the real ones.

        Any fault is left for the exact model to find again, so that its error names the real rows.
        """
        rows = padded_rows(len(self.model))
        if len(rows) == exact.rows or exact.latents or exact.density is None:
            return False
        graph = self.model.at_rows(rows)
        if graph is None or any(
            name not in graph.sites or graph.sites[name].shape != site.shape
            for name, site in self.sites.items()
        ):
            return False
        try:
            block = self.block_of(graph)
            if block.density is None or not lengths.same_by_row(exact.density, block.density, rows):
                return False
            self._check(rows, block)
        except MissingCovariateError:
            raise
        except (RobasError, TypeError, ValueError, IndexError):
            return False
        return not self.model.covariates or self.row_wise

    def _check(self, rows: Array, block: Block) -> None:
        """Make `block`, the model on these rows, the full one. Raises if it cannot be simulated."""
        self.rows, self.full = rows, block
        for found_on_other_rows in ("row_wise", "short", "_resampled"):
            vars(self).pop(found_on_other_rows, None)
        moderate = self.generic[0] - self.start + np.clip(self.start, -_MODERATE, _MODERATE)
        values = self.values(np.vstack([self.generic, moderate]))
        self.probe = Probe(block, values[:-1], values[-1], self.model.y)
        self._require_indices_in_range()
        self.signature = self.probe.signature(block)
        self.probe.require_independent()
        if self.model.covariates or not self.signature.matches(self.signature[:1]):
            every = slice(None)
            check_rows(self.model, rows, lambda graph: bool(self.alike(graph, every, every)))
        if block.density is None:
            self._require_no_weak_covariate()

    def _require_no_weak_covariate(self) -> None:
        """Without a density, noise can hide an argument's effect on the rows' distributions.

        It cannot hide that the same noise gives other outcomes once that argument is rotated.
        """
        model = self.model
        rotated = np.roll(np.arange(len(model)), 1)[self.rows]
        for name in model.inactive_covariates:
            graph = self.at_rows(
                np.arange(len(rotated)), **{name: take(model.arguments[name], rotated)}
            )
            if graph is not None and self.probe.tells_apart(self.block_of(graph)):
                raise MissingCovariateError(model.graph.outcome, name)

    def for_model(self, model: BoundModel) -> "Simulator":
        """For a twin."""
        twin = copy(self)
        twin.view, twin.log_prior = self.view, self.log_prior
        twin.model, twin.rows = model, padded_rows(len(model))
        for of_the_data in ("short", "_resampled"):
            vars(twin).pop(of_the_data, None)
        return twin

    def once(self, name: Hashable, find: Callable[[], _Found]) -> _Found:
        """What does not depend on the outcome's data is found by the first twin that needs it."""
        if name not in self._found_by_twins:
            self._found_by_twins[name] = find()
        return self._found_by_twins[name]

    @property
    def mark(self) -> Array:
        """Numbers that change with the distribution of any row: outcomes, and their densities."""
        drawn = self.probe.y[:, 0]
        return np.hstack([drawn, self.signature.values[: len(self.model), : len(drawn)].T])

    def at_rows(self, chosen: Array, **replaced: Any) -> Graph | None:
        """The model on these rows of the full block."""
        return self.model.at_rows(self.rows[chosen], **replaced)

    def bad_index(self, block: Block) -> indices.BadIndex | None:
        """An index that is out of range in the block, if there is one."""
        values = self.probe.values[0]
        if block.density is None:
            return indices.out_of_range(block.scored(None), block.rows, values, KEY)
        y, latents = self.probe.pinned(block.rows)
        latents = {name: drawn[0] for name, drawn in latents.items()}
        return indices.out_of_range(block.density, block.rows, values, y[0], latents)

    def _require_indices_in_range(self) -> None:
        if bad := self.bad_index(self.full):
            if self.full.rows > len(self.model):
                raise IndexError  # the model without padding says where
            raise bad.in_data(self.model.outcome_table)

    def require_unchanged(self) -> None:
        """Refuse to call the model again if it no longer gives the fitted distribution."""
        if self.likeness is not None:
            return  # peers last for one call of ours, so they have only just run the model
        is_padded = self.full.rows > len(self.model)
        graph = self.model.at_rows(self.rows) if is_padded else self.model.rebuilt()
        if self.alike(graph, slice(None), slice(None)) is None:
            raise model_changed()

    def _constrain(self, theta: jax.Array) -> jax.Array:
        named = self.model.graph.constrain(self.free.split(theta))
        zeros = {name: np.zeros(shape) for name, shape in self.layout.shapes.items()}
        return self.layout.join(zeros | named, jnp)

    def values(self, thetas: Array) -> Array:
        """Flat constrained values for each unconstrained vector."""
        chunk = int(np.clip(_CHUNK_VALUES // max(self.layout.size, 1), *_CHUNK_DRAWS))
        return map_rows(self.constrain, chunk, thetas)

    def flatten(self, parameters: Parameters) -> Array:
        """Draws as rows of `layout`. A `numpyro.param` that they lack keeps its own value."""
        draws = len(next(iter(parameters.values())))
        columns = [
            np.broadcast_to(np.asarray(parameters.get(name, site.fixed)), (draws, *site.shape))
            for name, site in self.sites.items()
        ]
        return np.hstack([np.zeros((draws, 0)), *(c.reshape(draws, -1) for c in columns)])

    def predict(
        self,
        values: Array,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
        views: Sequence[View] = (),
    ) -> Predictive:
        """Finite outcomes under each row of `values`, at `views` or else at the training rows."""
        views = views or [self.view]
        by_case = np.concatenate(
            [view.simulate(values, replicates, rng, common=common_noise) for view in views]
        )
        if not np.isfinite(by_case).all():
            failure = views[0].block.graph.failure
            cause = f", after {failure!r}" if failure else ""
            raise ModelError(
                "The fitted model simulates NaN or infinite values "
                f"({(~np.isfinite(by_case)).mean():.2%} of them{cause}). Make it finite for all "
                "parameters and covariates."
            )
        return Predictive(by_case.transpose(1, 2, 0, 3))

    def affordable(self, replicates: int, draws: int, share: float, view: View) -> int:
        """Fewer replicates, if under so many draws they would pass this share of a budget."""
        if not view.block.graph.on_host:
            return replicates
        runs = max(calls.share(share, replicates * draws) // draws, 1)
        return min(replicates, runs * view.slots.shape[1])

    @property
    def has_density(self) -> bool:
        """Whether the outcome's density is known, given the shared parameters alone."""
        return self.full.density is not None and not self.full.latents

    def _generic_points(self) -> Array:
        """Points at which no coefficient is zero, so that every dependence shows."""
        noise = np.random.default_rng(0).uniform(0.3, 0.7, (8, self.free.size))
        noise *= np.array([1, -1, 1, 0.1, -0.1, 1e-3, 1e-3, 1e-6])[:, None]
        return np.vstack([self.start + noise, noise[:1]])

    def block_of(self, graph: Graph) -> Block:
        """The graph as a function of these parameters. Peers trace alike graphs only once."""
        model = self.model
        # JAX clamps an index that is out of range, so only the arguments can show one.
        same = [
            name for name in model.tables if name in model.covariates or name not in model.sources
        ]
        if self.likeness is None or (likeness := graph.likeness(same)) is None:
            return Block(graph, self.layout, model.latents)
        key = likeness, graph.observed.shape
        return self.shared_block(key, lambda: Block(graph, self.layout, model.latents))

    def shared_block(self, key: Hashable, make: Callable[[], Block]) -> Block:
        """The one that a peer has lately made under this key, or else a new one."""
        blocks = self.blocks_of_peers
        blocks[key] = blocks.pop(key) if key in blocks else make()
        if len(blocks) > _SHARED_BLOCKS:
            del blocks[next(iter(blocks))]
        return blocks[key]

    def alike(self, graph: Graph | None, slots: Rows, rows: Rows) -> Block | None:
        """The graph's block, if its `slots` are distributed as these training `rows` are."""
        if graph is None:
            return None
        try:
            block = self.block_of(graph)
            return (
                block if self.probe.signature(block)[slots].matches(self.signature[rows]) else None
            )
        except (TypeError, ValueError, IndexError):
            return None

    @cached_property
    def view(self) -> View:
        """With covariates, each training row as a case; without, one case on a few rows."""
        if self.model.covariates:
            return View(self.full, np.arange(len(self.model))[:, None])
        rows, block = _SMALL_ON_HOST if self.full.graph.on_host else _SMALL, None
        if not rows / 2 < self.full.rows <= rows:
            block = self.alike(self.at_rows(np.arange(rows) % self.full.rows), slice(None), [0])
            if block is None and not self.model.latents:
                block = self.alike(self.model.graph.resized(rows), slice(None), [0])
        block = block or self.full
        return View(block, np.arange(block.rows)[None])

    @cached_property
    def short(self) -> tuple[Array, Block]:
        """Evenly spaced rows of a long table, and the model on them alone; or else the full block.

        Each call simulates all of a block's rows, however few of them are wanted.
        """
        if self.full.rows > 2 * _SHORT and self.row_wise:
            rows = evenly(len(self.model), _SHORT)
            if block := self.alike(self.at_rows(rows), slice(None), rows):
                return rows, block
        return np.arange(self.full.rows), self.full

    @cached_property
    def _resampled(self) -> list[tuple[Array, Graph | None]]:
        """The model on other choices of its own rows."""
        n = self.full.rows
        # A model that numbers the groups it meets gives a lone group the code 0. Of two rows with
        # unlike distributions, at least one had another code.
        ranks = np.nan_to_num(self.signature.values[:, 0]).argsort()
        trials = (
            np.random.default_rng(0).integers(n, size=n),
            *(np.full(n, r) for r in ranks[[0, -1]]),
        )
        return [(rows, self.at_rows(rows)) for rows in trials]

    @cached_property
    def row_wise(self) -> bool:
        """Whether a row's distribution ignores the other rows; not if the model centres X, say."""
        return all(self.alike(graph, slice(None), rows) for rows, graph in self._resampled)

    @cached_property
    def clocks(self) -> list[str]:
        """Covariates that rise along the rows and may not be reversed, as the times of an ODE."""
        model, forwards = self.model, np.arange(self.full.rows)
        rising = [name for name in model.covariates if _could_be_time(model.tables[name])]
        if not rising or self.row_wise:
            return []
        # A model that centres its covariates can be reversed. One that numbers sorted groups as it
        # meets them cannot, but it knows them again after the fitted rows.
        backwards = forwards[::-1]
        for rows in (backwards, np.concatenate([forwards, backwards])):
            if self.alike(model.at_rows(rows), slice(None), rows):
                return []
        return rising

    def require_later(self, given: Arguments) -> None:
        """New rows are run after the fitted ones, and a solver does not notice time going back."""
        for name in set(self.clocks) & set(given):
            last = self.model.tables[name].values[-1]
            if (np.diff(np.ravel(given[name]), prepend=last) < 0).any():
                raise DataError(
                    f"The model computes each row from the ones before it, so new values of "
                    f"{name!r} must rise from the last fitted one, {last:g}. For the fitted rows, "
                    'pass given="observed". To hold rows out, use rolling origins.'
                )

    @cached_property
    def counts_its_groups(self) -> bool:
        """Whether the size of a parameter follows the covariates, as `len(unique(code))` does."""
        return any(
            graph is None or name not in graph.sites or graph.sites[name].shape != site.shape
            for _, graph in self._resampled
            for name, site in self.sites.items()
        )

    @cached_property
    def log_prior(self) -> Staged | None:
        """`values -> {site: log densities}`; None if some prior can only be simulated."""
        return self._log_prior(self.model.graph)

    def _log_prior(self, graph: Graph) -> Staged | None:
        try:
            return stage(lambda flat: graph.log_prior(self.layout.split(flat)), self.full.example)
        except NotImplementedError:
            return None

    @property
    def padding_keeps_priors(self) -> bool:
        """Whether the full block is padded, and has the model's priors, which may read the data."""
        own = self.log_prior
        if self.full.rows == len(self.model) or own is None:
            return False

        def keeps_them() -> bool:
            padded = self._log_prior(self.full.graph)
            return padded is not None and lengths.same_by_row(own, padded, self.rows)

        return self.once("padding keeps priors", keeps_them)

    @cached_property
    def gradient(self) -> tuple[str, Staged]:
        """The gradient estimator, and the function that draws for it."""
        usable = (self.values(self.generic) == self.probe.values[0]).all(axis=1)
        return gradients.choose(self.view.block, self.constrain, self.generic[usable][0], self.free)

    def deterministics(self, values: Array) -> dict[str, Array]:
        """The model's named functions of the parameters, unless they are random or huge."""

        def evaluate(flat: jax.Array) -> dict[str, jax.Array]:
            made = self.model.graph.deterministics(self.layout.split(flat))
            return {
                name: value
                for name, value in made.items()
                if value.size * len(values) <= 4e6
                and not (self.model.latents and value.shape[:1] == (self.full.rows,))
            }

        if self.model.graph.names <= {*self.sites, self.model.graph.outcome}:
            return {}
        staged = stage(evaluate, values[0])
        return map_rows(staged, 64, values) if jax.eval_shape(staged, values[0]) else {}
