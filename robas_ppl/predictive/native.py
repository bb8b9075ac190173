"""The predictive of any model, from a run of the model by its own language."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from robas_ppl.core.data import Array, Axis, Table, flattened
from robas_ppl.core.draws import Draws, Parameters, count, select
from robas_ppl.core.errors import DataError, ModelError, SettingError
from robas_ppl.core.predictive import Predictive
from robas_ppl.models import sequences, validation, variant
from robas_ppl.models.graph import Values
from robas_ppl.models.model import Model
from robas_ppl.models.query import Query
from robas_ppl.models.simulation.block import KEY
from robas_ppl.models.simulation.new_views import undefined_rows
from robas_ppl.models.tracing.staging import Staged, map_rows, random_keys, stage
from robas_ppl.models.variant import Variant
from robas_ppl.predictive.base import Predictor, Runs

# Runs are batched up to this many calls, or this many values of their sites.
_CHUNK_CALLS, _CHUNK_VALUES = 128, 2**17
# Draws at which a rebuilt model is checked. Two counts can agree by chance, but not this often.
_CHECKED_DRAWS = 32
# Log densities that should be equal may differ by this much after an ill-conditioned factorisation.
_AGREEMENT = 1e-4


def _chunk(at: Variant) -> int:
    size = at.graph.observed.size + sum(int(np.prod(s.shape)) for s in at.graph.sites.values())
    return int(np.clip(_CHUNK_VALUES // size, 1, _CHUNK_CALLS))


class NativePredictor(Predictor):
    """Whatever a query asks for: new rows, the fitted ones, or any variable at any arguments."""

    def __init__(self, model: Model, draws: Draws, asked: Query) -> None:
        self.model, self.draws, self.asked = model, draws, asked
        self.variant = self._build(asked)
        self._require_known_target()
        variant.require_same_labels(draws.axes, self.variant.graph)
        self._require_own_effects()
        self._simulate = self._staged(self.variant)
        made = jax.eval_shape(self._simulate, KEY, self._first_draw(self.variant))
        self.shape, by_row = made.shape, asked.outcome is None
        self.discrete = model.graph.discrete if by_row else not jnp.issubdtype(made.dtype, float)
        self.cases, self.columns = self._row_axes() if by_row else self._variable_axes(made.shape)
        self._require_defined_rows()
        self._require_same_fitted_rows()
        self._require_nothing_unknown()

    def simulate(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Predictive:
        made = self.runs(parameters, replicates, rng, common_noise=common_noise).outcomes(
            self._simulate
        )
        if not np.isfinite(made).all():
            raise ModelError(
                "The fitted model simulates NaN or infinite values of "
                f"{self.variant.target.name!r} ({(~np.isfinite(made)).mean():.2%} of them). Make "
                "it finite for all parameters and arguments."
            )
        return Predictive(made)

    @property
    def staged(self) -> Staged:
        return self._simulate

    def runs(
        self,
        parameters: Parameters,
        replicates: int,
        rng: np.random.Generator,
        *,
        common_noise: bool = False,
    ) -> Runs:
        draws, kept = count(parameters), self._kept(self.variant, parameters)
        keys = random_keys(rng, 1 if common_noise else draws, replicates)
        keys = np.broadcast_to(keys, (draws, replicates, 2)).reshape(-1, 2)
        repeated = select(kept, np.repeat(np.arange(draws), replicates))
        shape = draws, replicates, self.cases.size, self.columns.size
        places = np.arange(np.prod(shape)).reshape(shape)
        return Runs((keys, repeated), _chunk(self.variant), self.shape, places)

    def _build(self, asked: Query, stand_in: int = 0) -> Variant:
        return variant.build(self.model, asked, self.draws.repaired, stand_in)

    def _kept(self, at: Variant, parameters: Parameters) -> Parameters:
        """The draws of the sites that keep their fitted values."""
        names = at.graph.sites.keys() & self.model.graph.sites.keys()
        names -= at.joint.inert | at.redrawn
        return {name: values for name, values in parameters.items() if name in names}

    def _first_draw(self, at: Variant) -> Values:
        return {name: values[0] for name, values in self._kept(at, self.draws.spaced(1)).items()}

    def _map(self, fn: Staged, at: Variant, keys: Array, parameters: Parameters) -> Array:
        return map_rows(fn, _chunk(at), keys, self._kept(at, parameters))

    def _checked(self, fn: Staged, at: Variant) -> Array:
        """`fn` at a few draws, always the same ones and with the same noise."""
        keys = random_keys(np.random.default_rng(0), _CHECKED_DRAWS)
        parameters = self.draws.spaced(_CHECKED_DRAWS)
        return self._map(
            fn, at, keys, select(parameters, np.arange(_CHECKED_DRAWS) % count(parameters))
        )

    def _runs_along_rows(self, at: Variant, shape: tuple[int, ...]) -> bool:
        unobserved = [
            len(self.model.tables[name].values) - len(self.model) for name in self.model.sources
        ]
        return bool(shape) and shape[0] - len(at.graph.observed) in (0, *unobserved)

    def _staged(self, at: Variant) -> Staged:
        def simulate(key: jax.Array, fitted: Values) -> jax.Array:
            made = at.joint.forward(fitted, key, at.target)[0]
            return made[at.wanted] if at.wanted and self._runs_along_rows(at, made.shape) else made

        try:
            return stage(simulate, KEY, self._first_draw(at))
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(
                f"{at.target.name!r} cannot be simulated ({error!r}). A decision needs draws of "
                "it, so give its distribution a way to sample, such as random= in PyMC."
            ) from error

    def _row_axes(self) -> tuple[Axis, Axis]:
        if self.variant.rows is not None:
            return self.variant.rows.cases, self.model.columns
        return replace(self.model.rows, name="case"), self.model.columns

    def _variable_axes(self, shape: tuple[int, ...]) -> tuple[Axis, Axis]:
        """One case, with all the variable's values as its columns."""
        name, rows = self.variant.target.name, self.variant.rows
        unchanged = rows is None and not self.asked.changes
        axes = (self.model if unchanged else self.variant.graph).axes_of(name, shape)
        if rows is not None and shape[:1] == (rows.cases.size,):
            axes = (replace(rows.cases, name=axes[0].name), *axes[1:])
        return Axis("case", 1), flattened("column", axes)

    def _require_known_target(self) -> None:
        graph, name = self.variant.graph, self.variant.target.name
        if name not in graph.names:
            raise SettingError(
                f"outcome={name!r} is not a variable of the model at these arguments. It has "
                f"{sorted(graph.names)}."
            )

    def _require_own_effects(self) -> None:
        at = self.variant
        needed = at.graph.sites.keys() & self.model.graph.sites.keys()
        needed -= at.joint.inert | at.redrawn | self.draws.samples.keys()
        lacking = sorted(name for name in needed if at.graph.sites[name].fixed is None)
        # Without a density, what varies by row is the simulator's noise, and no effect.
        if lacking and at.joint.has_row_terms:
            raise SettingError(
                f"This needs draws of each fitted row's own {lacking}, which this posterior does "
                "not have. Use posterior=RobustNUTS(), or a trace that holds them."
            )

    def _require_defined_rows(self) -> None:
        """Refuse new rows with an index out of range, or at which the model has no distribution."""
        at = self.variant
        if at.rows is None or at.wanted is None:
            return
        given = Table(np.arange(at.rows.cases.size), at.rows.cases.index)
        if (bad := validation.bad_index(at.graph, at.joint)) and bad.rows[at.wanted].any():
            raise bad.in_given(given, at.wanted)
        if not at.joint.has_row_terms:
            return

        def own_density(key: jax.Array, fitted: Values) -> jax.Array:
            values = at.joint.forward(fitted, key, at.target)[1]
            drawn = at.joint.rows(values, jnp.asarray(at.graph.observed), key)[1]
            return at.joint.rows(values, drawn, key)[0][at.wanted]

        terms = self._checked(stage(own_density, KEY, self._first_draw(at)), at)
        if (undefined := np.asarray(~(terms > -np.inf).any(axis=0))).any():
            raise undefined_rows(given, undefined)

    def _require_same_fitted_rows(self) -> None:
        """A variable that grows must leave the fitted rows as they were, or its fitted part means
        something else: as when time is rescaled to end at one, or effects are centred."""
        at, shapes = self.variant, {name: s.shape for name, s in self.model.graph.sites.items()}
        grown = [n for n, s in at.graph.sites.items() if shapes.get(n, s.shape) != s.shape]
        if not set(grown) - at.redrawn - at.joint.inert and not at.target.known_rows:
            return
        if not at.joint.has_density:
            return
        if not at.starts_with_data:
            at = self._build(Query(changes=self.asked.changes, fitted_rows=True))
        try:
            before, after = map(self._fitted_terms, (self._build(Query(fitted_rows=True)), at))
        except NotImplementedError:
            return
        if not np.allclose(before, after, _AGREEMENT, _AGREEMENT, equal_nan=True):
            raise ModelError(
                "With what was given, the model no longer says the same of the fitted rows, so the "
                "draws do not apply. That happens when it centres or scales by its data or by its "
                "length. Prepare those outside the model, and keep them as they were in the fit."
            )

    def _fitted_terms(self, at: Variant) -> Array:
        def terms(key: jax.Array, fitted: Values) -> jax.Array:
            values = at.joint.forward(fitted, key, at.target)[1]
            return at.joint.rows(values, jnp.asarray(at.graph.observed), key)[0][: len(self.model)]

        return self._checked(stage(terms, KEY, self._first_draw(at)), at)

    def _require_nothing_unknown(self) -> None:
        """The prediction must not depend on the stand-ins for what `given` leaves out."""
        rows = self.variant.rows
        if rows is None:
            return
        other = self._build(self.asked, stand_in=1)
        first, second = (
            self._checked(self._simulate, self.variant),
            self._checked(self._staged(other), other),
        )
        if np.allclose(first, second, _AGREEMENT, 0, equal_nan=True):
            return
        unknown = [name for name in rows.unspecified if not self._is_the_outcome(name)]
        if unknown:
            raise DataError(
                f"The prediction depends on values that given lacks, among {unknown}. Give their "
                'new rows; or, for the fitted rows, pass given="observed".'
            )
        raise ModelError(
            "Each new row depends on the outcome of the one before, which is not known yet. Decide "
            f"one row at a time, or: {sequences.HOW_TO_FORECAST}"
        )

    def _is_the_outcome(self, unspecified: str) -> bool:
        origin = self.model.origin
        if origin is None or origin.column is None:
            return unspecified in self.model.sources
        columns = self.model.tables[origin.argument].columns
        return (
            columns is not None and unspecified == f"{origin.argument}[{columns[origin.column]!r}]"
        )
