"""A model as a simulator: flat parameters in, outcomes out, at its own rows or at new ones."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from robas_ppl.core.data import Array, Axis, Table, ceil_div
from robas_ppl.core.draws import Parameters
from robas_ppl.core.errors import DataError, ModelError, RobasError
from robas_ppl.core.padding import padded_rows
from robas_ppl.models import arguments
from robas_ppl.models import graph as base
from robas_ppl.models.graph import Arguments, Graph
from robas_ppl.models.simulation import domain, gradients
from robas_ppl.models.simulation.block import KEY, Block, Layout
from robas_ppl.models.simulation.structure import Probe, Rows
from robas_ppl.models.tracing import indices, lengths
from robas_ppl.models.tracing.staging import Staged, map_rows, random_keys, stage

if TYPE_CHECKING:
    from robas_ppl.models.model import Model

# Rows in the block that stands for a model without covariates. Calls to the host cost more.
_SMALL, _SMALL_ON_HOST = 32, 128


@dataclass(frozen=True)
class View:
    """Cases to simulate: case `i` occupies the rows `slots[i]` of the block."""

    block: Block
    slots: Array

    def simulate(
        self, values: Array, count: int, rng: np.random.Generator, *, common: bool = False
    ) -> Array:
        """Outcomes `(cases, draws, count, D)`. With `common`, all draws share their noise."""
        calls = ceil_div(count, self.slots.shape[1])
        keys = random_keys(rng, 1 if common else len(values), calls)
        keys = np.broadcast_to(keys, (len(values), calls, 2)).reshape(-1, 2)
        made = self.block.simulate(np.repeat(values, calls, axis=0), keys, self.slots[:, :count])
        made = made.swapaxes(0, 1).reshape(len(self.slots), len(values), -1, made.shape[-1])
        return made[:, :, :count]

    def log_density(self, values: Array, points: Array) -> Array:
        """The log density of `points`, `(cases, N, D)`, under each draw: `(draws, cases, N)`."""
        (cases, copies), count = self.slots.shape, points.shape[1]
        calls = ceil_div(count, copies)
        y = np.tile(self.block.graph.observed.reshape(self.block.shape) * 1.0, (calls, 1, 1))
        padded = points[:, np.arange(calls * copies) % count].reshape(cases, calls, copies, -1)
        y[:, self.slots] = padded.swapaxes(0, 1)
        parts, step = [], max(1, 2**21 // (y.size + calls * values.shape[1]))
        for start in range(0, len(values), step):
            some = values[start : start + step]
            made = self.block.log_density(
                np.repeat(some, calls, axis=0), np.tile(y, (len(some), 1, 1))
            )
            made = made[:, self.slots].reshape(len(some), calls, cases, copies).swapaxes(1, 2)
            parts.append(made.reshape(len(some), cases, -1)[..., :count])
        return np.concatenate(parts)


def undefined_rows(given: Table, rows: Array) -> DataError:
    """The refusal of new rows at which the model has no distribution."""
    return DataError(
        f"The model is not defined in {given.name_rows(rows)} of given: its parameters there are "
        "NaN or out of range, as after the logarithm of a negative number. Correct those rows."
    )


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


class MissingCovariateError(ModelError):
    """The rows differ with an argument that is not among the covariates."""

    def __init__(self, outcome: str, argument: str) -> None:
        super().__init__(outcome, argument)
        self.outcome, self.argument = outcome, argument

    def __str__(self) -> str:
        return (
            f"The rows of {self.outcome!r} depend on {self.argument}. Add {self.argument!r} to "
            "covariates=[...]."
        )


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
    """

    def __init__(self, model: "Model") -> None:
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
        exact = self._block(graph)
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
            block = self._block(graph)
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
        for found_on_other_rows in ("row_wise", "_resampled"):
            vars(self).pop(found_on_other_rows, None)
        self.probe = Probe(block, self.values(self.generic))
        self._require_indices_in_range()
        self._signature = self.probe.signature(block)
        self._check_rows()

    def for_model(self, model: "Model", rows: Array, padded: Graph) -> "Simulator":
        """For a model that differs only in its outcome's data. `padded` is it on these rows."""
        twin = copy(self)
        twin.view, twin.log_prior = self.view, self.log_prior
        twin.model, twin.rows, twin.full = model, rows, copy(self.full)
        twin.full.graph = padded
        for of_the_data in ("limits", "padding_keeps_priors", "_resampled"):
            vars(twin).pop(of_the_data, None)
        return twin

    @property
    def mark(self) -> Array:
        """Numbers that change with the distribution of any row: outcomes, and their densities."""
        return np.hstack([self.probe.y[:, 0], self._signature.values[: len(self.model)].T])

    def _at_rows(self, chosen: Array, **replaced: Any) -> Graph | None:
        """The model on these rows of the full block."""
        return self.model.at_rows(self.rows[chosen], **replaced)

    def _with_arguments(self, replaced: Arguments) -> Graph | None:
        """The full block's model, with other values for some arguments that run along the data."""
        padded = {name: arguments.take(value, self.rows) for name, value in replaced.items()}
        return self.model.at_rows(self.rows, **padded)

    def _bad_index(self, block: Block) -> indices.BadIndex | None:
        values = self.probe.values[0]
        if block.density is None:
            return indices.out_of_range(block.scored(None), block.rows, values, KEY)
        y, latents = self.probe.pinned(block.rows)
        latents = {name: drawn[0] for name, drawn in latents.items()}
        return indices.out_of_range(block.density, block.rows, values, y[0], latents)

    def _require_indices_in_range(self) -> None:
        if bad := self._bad_index(self.full):
            if self.full.rows > len(self.model):
                raise IndexError  # the model without padding says where
            raise bad.in_data(self.model.outcome_table)

    def require_unchanged(self) -> None:
        """Refuse to call the model again if it no longer gives the fitted distribution."""
        is_padded = self.full.rows > len(self.model)
        graph = self.model.at_rows(self.rows) if is_padded else self.model.rebuilt()
        if self._alike(graph, slice(None), slice(None)) is None:
            raise model_changed()

    def _constrain(self, theta: jax.Array) -> jax.Array:
        named = self.model.graph.constrain(self.free.split(theta))
        zeros = {name: np.zeros(shape) for name, shape in self.layout.shapes.items()}
        return self.layout.join(zeros | named, jnp)

    def values(self, thetas: Array) -> Array:
        """Flat constrained values for each unconstrained vector."""
        return map_rows(self.constrain, 8 if self.layout.size > 1000 else 64, thetas)

    def flatten(self, parameters: Parameters) -> Array:
        """Draws as rows of `layout`. A `numpyro.param` that they lack keeps its own value."""
        draws = len(next(iter(parameters.values())))
        columns = [
            np.broadcast_to(np.asarray(parameters.get(name, site.fixed)), (draws, *site.shape))
            for name, site in self.sites.items()
        ]
        return np.concatenate([c.reshape(draws, -1) for c in columns], axis=1).astype(float)

    @property
    def has_density(self) -> bool:
        """Whether the outcome's density is known, given the shared parameters alone."""
        return self.full.density is not None and not self.full.latents

    def _generic_points(self) -> Array:
        """Points at which no coefficient is zero, so that every dependence shows."""
        noise = np.random.default_rng(0).uniform(0.3, 0.7, (8, self.free.size))
        noise *= np.array([1, -1, 1, 0.1, -0.1, 1e-3, 1e-3, 1e-6])[:, None]
        return np.vstack([self.start + noise, noise[:1]])

    def _block(self, graph: Graph) -> Block:
        return Block(graph, self.layout, self.model.latents)

    def _alike(self, graph: Graph | None, slots: Rows, rows: Rows) -> Block | None:
        """The graph's block, if its `slots` are distributed as these training `rows` are."""
        if graph is None:
            return None
        try:
            block = self._block(graph)
            return (
                block if self.probe.signature(block)[slots].matches(self._signature[rows]) else None
            )
        except (TypeError, ValueError, IndexError):
            return None

    def _check_rows(self) -> None:
        model, outcome = self.model, self.model.graph.outcome
        self.probe.require_independent()
        if not model.covariates and self._signature.matches(self._signature[:1]):
            return
        every, order = slice(None), np.random.default_rng(0).permutation(len(model))
        order = np.roll(np.arange(len(model)), 1) if len(model) < 5 else order
        along_rows = [name for name, t in model.tables.items() if len(t.values) == len(model)]
        others = [name for name in model.row_arguments if name not in model.covariates]
        if not model.resizable:
            others = [name for name in along_rows if name not in model.covariates]
        for name in others:
            shuffled = self._with_arguments({name: arguments.take(model.arguments[name], order)})
            if self._alike(shuffled, every, every) is None:
                same_data = shuffled is not None and np.array_equal(
                    shuffled.observed, self.full.graph.observed
                )
                # A frame may hold the covariates beside the outcome.
                in_a_frame = model.origin is not None and model.origin.column is not None
                if name in model.sources and not same_data and not in_a_frame:
                    raise ModelError(
                        f"The distribution of {outcome!r} depends on its own observed values. "
                        f"{base.LAGS}"
                    )
                raise MissingCovariateError(outcome, name)
        holds_outcome = model.origin is not None and model.origin.argument in model.covariates
        if holds_outcome and self._reads_its_outcome(order):
            raise ModelError(
                f"The distribution of {outcome!r} depends on its own observed values. {base.LAGS}"
            )
        if not model.covariates:
            raise ModelError(
                f"The rows of {outcome!r} differ in distribution, but there are no covariates. "
                "Pass what makes them differ (a predictor, a group, the time, lagged values) as an "
                "argument or as pm.Data, and name it in covariates=[...]."
            )

    def _reads_its_outcome(self, order: Array) -> bool:
        """Whether shuffling the outcome's own column changes the rows' distributions."""
        arguments_, _ = self.model.repaired(self.model.y[order])
        shuffled = self._with_arguments({name: arguments_[name] for name in self.model.covariates})
        return self._alike(shuffled, slice(None), slice(None)) is None

    @cached_property
    def view(self) -> View:
        """With covariates, each training row as a case; without, one case on a few rows."""
        if self.model.covariates:
            return View(self.full, np.arange(len(self.model))[:, None])
        rows, block = _SMALL_ON_HOST if self.full.graph.on_host else _SMALL, None
        if not rows / 2 < self.full.rows <= rows:
            block = self._alike(self._at_rows(np.arange(rows) % self.full.rows), slice(None), [0])
            if block is None and not self.model.latents:
                block = self._alike(self.model.graph.resized(rows), slice(None), [0])
        block = block or self.full
        return View(block, np.arange(block.rows)[None])

    @cached_property
    def _resampled(self) -> list[tuple[Array, Graph | None]]:
        """The model on other choices of its own rows."""
        n = self.full.rows
        # A model that numbers the groups it meets gives a lone group the code 0. Of two rows with
        # unlike distributions, at least one had another code.
        ranks = np.nan_to_num(self._signature.values[:, 0]).argsort()
        trials = (
            np.random.default_rng(0).integers(n, size=n),
            *(np.full(n, r) for r in ranks[[0, -1]]),
        )
        return [(rows, self._at_rows(rows)) for rows in trials]

    @cached_property
    def row_wise(self) -> bool:
        """Whether a row's distribution ignores the other rows; not if the model centres X, say."""
        return all(self._alike(graph, slice(None), rows) for rows, graph in self._resampled)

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
            if self._alike(model.at_rows(rows), slice(None), rows):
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

    def views(self, given: Arguments, cases: Axis) -> list[View]:
        """Views that together hold these new rows, in order."""
        self.require_unchanged()
        views = (
            self._tiled(given, cases.size) if self.row_wise else [self._appended(given, cases.size)]
        )
        start = 0
        for view in views:
            self._require_defined(view, cases.index[start : start + len(view.slots)])
            start += len(view.slots)
        return views

    def _tiled(self, given: Arguments, cases: int) -> list[View]:
        """Tiled to the training length, any number of new rows shares one compiled function."""
        n, views = self.full.rows, []
        for start in range(0, cases, n):
            size = min(n, cases - start)
            tiled = {k: arguments.take(v, start + np.arange(n) % size) for k, v in given.items()}
            block = self._new_block(self._at_rows(np.arange(n), **tiled))
            views.append(View(block, np.arange(n // size * size).reshape(-1, size).T))
        return views

    def _appended(self, given: Arguments, cases: int) -> View:
        """New rows after the training rows, for a model that numbers groups as it meets them."""
        self.require_later(given)
        n, held = self.full.rows, self.model.arguments
        joined = {name: arguments.append(held[name], value) for name, value in given.items()}
        graph = self.model.at_rows(np.arange(n + cases) % n, **joined)

        def keeps_fitted_rows(graph: Graph) -> bool:
            return self._alike(self._new_block(graph).graph, slice(n), slice(None)) is not None

        if graph is not None and not keeps_fitted_rows(graph):
            # An HSGP, say, takes its centre from the data as it is built, and must keep that one.
            graph = self.model.graph.with_data(held, joined, n + cases)
            graph = graph if graph is not None and keeps_fitted_rows(graph) else None
        if graph is None:
            raise ModelError(
                "The model cannot be used at new rows: a row's distribution depends on the other "
                "rows, as when the covariates are centred or scaled inside the model, or on an "
                "array that is not among the covariates. Prepare the covariates outside the model, "
                "and name all of them in covariates=[...]."
            )
        return View(self._new_block(graph), n + np.arange(cases)[:, None])

    def _new_block(self, graph: Graph | None) -> Block:
        if graph is None or any(
            np.prod(graph.sites[name].shape) > np.prod(site.shape)
            for name, site in self.sites.items()
        ):
            raise DataError(
                "given holds a group, or another value, that the fitted model has no parameter "
                "for. Use only values that the model was built with."
            )
        return self._block(graph)

    def _require_defined(self, view: View, labels: pd.Index) -> None:
        """Refuse new rows at which the model picks a parameter that it lacks, or has no density."""
        block, rows, table = view.block, view.slots[:, 0], Table(view.slots, labels)
        if (bad := self._bad_index(block)) and bad.rows[rows].any():
            raise bad.in_given(table, rows)
        values = self.probe.values
        y = block.simulate(values, random_keys(np.random.default_rng(0), len(values)))
        undefined = ~np.isfinite(y).all(axis=2)
        if block.density is not None and not block.latents:
            # A sampler may hide a NaN parameter: Poisson's returns -1.
            undefined |= ~(block.log_density(values, y) > -np.inf)
        always = np.asarray(undefined.all(axis=0))[rows]
        if always.any():
            raise undefined_rows(table, always)

    @cached_property
    def limits(self) -> Array:
        """The outcome's lower and upper limits, `(2, D)`; infinite where there is none."""
        return domain.limits(self)

    @cached_property
    def log_prior(self) -> Staged | None:
        """`values -> {site: log densities}`; None if some prior can only be simulated."""
        return self._log_prior(self.model.graph)

    def _log_prior(self, graph: Graph) -> Staged | None:
        try:
            return stage(lambda flat: graph.log_prior(self.layout.split(flat)), self.full.example)
        except NotImplementedError:
            return None

    @cached_property
    def padding_keeps_priors(self) -> bool:
        """Whether the full block is padded, and has the model's priors, which may read the data."""
        if self.full.rows == len(self.model) or self.log_prior is None:
            return False
        padded = self._log_prior(self.full.graph)
        return padded is not None and lengths.same_by_row(self.log_prior, padded, self.rows)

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

        staged = stage(evaluate, values[0])
        return map_rows(staged, 64, values) if jax.eval_shape(staged, values[0]) else {}
