"""One case of an intervention: the model simulated at each value of the inputs that is tried.

With the noise held fixed, an outcome is a function of the inputs. A set that only reweights its
centre is then the same set of weights for every candidate. So the scenarios that a set and a radius
rule see are just *numbers*, 0, 1, 2, ..., and the loss looks up the candidate's own cost under that
number. Sets and rules work unchanged, and each set is centred on the candidate's own predictive.

Scenario `i` is the `i`-th stratum of the candidate's simulations, in order of cost, and costs their
mean. That keeps the mean of all the simulations, with no noise from choosing among them. Each
limit's function has strata of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core.data import Array, Axis, ceil_div
from robas_ppl.core.draws import Parameters, count
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs, Scenarios, require_size
from robas_ppl.core.streams import Stream
from robas_ppl.costs.base import Loss
from robas_ppl.costs.feasible import Feasible
from robas_ppl.costs.input_space import InputSpace
from robas_ppl.costs.intervention import AtInputs, evaluated
from robas_ppl.costs.limits import Limit
from robas_ppl.decision import by_draw
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.inputs.trials import Trials
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.fitting.settings import Settings
from robas_ppl.models.query import Query
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.prediction import Prediction
from robas_ppl.solvers.input_search import InputSearch
from robas_ppl.solvers.solution import WorstCase

# Simulations for each scenario. Shared noise cancels less well between counts, which move in steps,
# so they get more. A run of the whole model costs more than a row from our simulator.
_SURPLUS, _SURPLUS_OF_RUNS, _FACTOR_FOR_COUNTS = 32, 4, 4


@dataclass(frozen=True)
class Candidate:
    """Each scenario's mean, `(function, scenario)`, and the means by draw, `(2, draw, function)`.

    The first function is the cost. `outcomes` are its scenarios' middle ones, and `error` is the
    standard error of its mean.
    """

    means: Array
    halves: Array
    outcomes: Array
    error: float


class Candidates:
    """`ask` gives the query at any inputs. All the predictions are like the `first`."""

    def __init__(
        self,
        fitted: Fitted,
        settings: Settings,
        space: InputSpace,
        ask: Callable[[Array], Query],
        size: int,
        first: Prediction | None = None,
        *,
        compiles: bool = True,
    ) -> None:
        self.fitted, self.settings, self.space = fitted, settings, space
        self.ambiguity, self.scenario_count = settings.chosen_set(plain_rows=False), size
        self.limits = [limit for limit in settings.subject_to if isinstance(limit, Limit)]
        self.functions = [space.cost.fn, *(limit._function for limit in self.limits)]
        self.search = InputSearch(space)
        self._simulated: dict[bytes, Candidate] = {}
        self._settled: dict[bytes, FitProblem] = {}
        self._pool = lru_cache(1)(lambda x: self._simulate(np.frombuffer(x)))
        self._by_draw = Needs.DRAW_GROUPS in self.ambiguity._needs
        self.example = space.regions[0].nearest(np.full(space.regions[0].free.sum(), 0.5))
        self.first = first or fitted.predict(ask(self.example))
        if self._by_draw:  # a set around each draw's own model is not one that the rows can correct
            self.first = replace(self.first, correction=None)
        self.trials = Trials(fitted, space, ask, self.first, compiles=compiles)
        plain, all_draws = self.first.plain, self.first.draws
        assert plain and all_draws
        self.plain, self.columns, self._all_draws = plain, plain.columns, len(all_draws)
        is_dear = isinstance(plain, NativePredictor) or plain.is_slow
        surplus = _SURPLUS_OF_RUNS if is_dear else _SURPLUS
        surplus *= _FACTOR_FOR_COUNTS if plain.discrete else 1
        require_size("scenarios", size, surplus * plain.columns.size)
        self.parameters = all_draws.spaced(round(size**0.5) if self._by_draw else size)
        draws = count(self.parameters)
        self.replicates = ceil_div(surplus * size, draws)
        self._groups = draws if self._by_draw else 1
        each = draws * self.replicates // self._groups
        self._edges = np.linspace(0, each, size // self._groups + 1).astype(int)

    def centre(self) -> Scenarios:
        sizes = np.tile(np.diff(self._edges), self._groups)
        groups = np.repeat(np.arange(self._groups), len(self._edges) - 1)
        return Scenarios(
            np.arange(len(sizes), dtype=float)[:, None],
            sizes / sizes.sum(),
            Axis("scenario", 1),
            draw_groups=groups if self._by_draw else None,
        )

    def at(self, x: Array) -> Candidate:
        if x.tobytes() not in self._simulated:
            self._simulated[x.tobytes()] = self._candidate(x, self._pool(x.tobytes()))
        return self._simulated[x.tobytes()]

    def _rng(self) -> np.random.Generator:
        return Stream.SCENARIOS.generator(self.fitted.settings.seed)

    def _simulate(
        self, x: Array, parameters: Parameters | None = None, replicates: int | None = None
    ) -> Array:
        predictor = self.trials.at(x).predictor
        assert predictor is not None
        draws, each = parameters or self.parameters, replicates or self.replicates
        return predictor.simulate(draws, each, self._rng()).pooled()[0]

    def _values(self, x: Array, pool: Array) -> Array:
        return np.array([evaluated(fn, self.space.values(x), pool) for fn in self.functions])

    def _order(self, values: Array) -> Array:
        """The simulations by rising value, `(group, place)`."""
        order = values.reshape(self._groups, -1).argsort(axis=1)
        return order + order.shape[1] * np.arange(self._groups)[:, None]

    def _candidate(self, x: Array, pool: Array) -> Candidate:
        values, starts, sizes = self._values(x, pool), self._edges[:-1], np.diff(self._edges)
        orders = [self._order(each) for each in values]
        means = [
            np.add.reduceat(each[order], starts, axis=1) / sizes
            for each, order in zip(values, orders, strict=True)
        ]
        # Noise within each draw, and from the choice of draws where some are left out.
        each = values.T.reshape(-1, self.replicates, len(values))
        variance = each[..., 0].var(axis=1, ddof=1).mean() / len(pool)
        variance += each[..., 0].mean(axis=1).var() * (1 / len(each) - 1 / self._all_draws)
        middles = pool[orders[0][:, starts + sizes // 2].ravel()]
        error = float(np.sqrt(variance))
        return Candidate(np.reshape(means, (len(means), -1)), by_draw.halves(each), middles, error)

    def halves(self, x: Array, parameters: Parameters, replicates: int) -> Array:
        """As in a `Candidate`, from other simulations."""
        values = self._values(x, self._simulate(x, parameters, replicates))
        return by_draw.halves(values.T.reshape(-1, replicates, len(values)))

    def gradient(self, x: Array, which: int, worst: WorstCase) -> Array | None:
        """Of one function's worst case, whose weights may be held fixed (Danskin's theorem).

        None where the outcomes do not move smoothly with the inputs.
        """
        function = self.trials.function(x)
        if function is None or self.plain.discrete or self.first.correction is not None:
            return None
        fn, pool, sizes = self.functions[which], self._pool(x.tobytes()), np.diff(self._edges)
        sizes, weights = np.tile(sizes, self._groups), np.empty(len(pool))
        mass = np.bincount(worst.points[:, 0].astype(int), worst.weights, len(sizes))
        order = self._order(evaluated(fn, self.space.values(x), pool))
        weights[order.ravel()] = np.repeat(mass / sizes, sizes)

        def total(inputs: jax.Array, outcomes: jax.Array) -> jax.Array:
            return fn(self.space.values(x, inputs), outcomes) @ weights

        try:
            direct, by_outcome = jax.grad(total, (0, 1))(jnp.asarray(x), jnp.asarray(pool))
            runs = function.example.runs(self.parameters, self.replicates, self._rng())
            slopes = np.asarray(direct) + function.gradient(x, runs, np.asarray(by_outcome))
        except (TypeError, ValueError, NotImplementedError):  # NumPy in the cost, or a while loop
            return None
        return slopes if np.isfinite(slopes).all() else None

    def settled(self, x: Array) -> FitProblem:
        """The ordinary problem that is left once the inputs are at `x`."""
        if x.tobytes() not in self._settled:
            cost = AtInputs(self.space.cost, self.space.values(x))
            settings = replace(self.settings, cost=cost, ambiguity=self.ambiguity, subject_to=())
            problem = FitProblem(self.fitted, settings, self.trials.at(x), self.scenario_count)
            self._settled[x.tobytes()] = problem
        return self._settled[x.tobytes()]

    def means_by_draw(self, x: Array, which: int = 0) -> Array:
        """One function's mean under each of some draws, which share their noise."""
        problem = self.settled(x)
        outcomes = problem.centres[0].by_draw
        if outcomes is None:
            arrays = self.fitted.scenarios(problem.prediction, self.scenario_count, Needs.BY_DRAW)
            outcomes = arrays[0].by_draw
        assert outcomes is not None
        pool = outcomes.reshape(-1, outcomes.shape[-1])
        values = evaluated(self.functions[which], self.space.values(x), pool)
        return values.reshape(len(outcomes), -1).mean(axis=1)


class Numbered(Loss):
    """One function on numbered scenarios. Later numbers stand for the draws, and then the rows."""

    convex = False

    def __init__(self, candidates: Candidates, which: int = 0) -> None:
        self.candidates, self.which, space = candidates, which, candidates.space
        self.feasible = Feasible.box(space.lower, space.upper)
        labels = shown(space, candidates.example).index
        self.axes = (Axis("input", len(labels), labels),)

    def decision(self, x: Array) -> Array:
        return shown(self.candidates.space, x).to_numpy()

    def values(self, x: Array, points: Array) -> Array:
        candidates, numbers = self.candidates, points[:, 0].astype(int)
        if (numbers != points[:, 0]).any():
            raise cannot_move_mass(candidates.ambiguity)
        values = candidates.at(x).means[self.which]
        if numbers.max() >= len(values):
            values = np.r_[values, candidates.means_by_draw(x, self.which)]
        if numbers.max() >= len(values) and (sample := candidates.settled(x).sample(0)):
            inputs = candidates.space.values(x)
            values = np.r_[values, evaluated(candidates.functions[self.which], inputs, sample.rows)]
        return values[numbers]

    def start(self, points: Array) -> tuple[Array, Array]:
        return self.candidates.example, np.ones(self.size)


def shown(space: InputSpace, x: Array) -> pd.Series:
    """The result's `x`. It holds numbers, so a text input has a 0 or a 1 for each option."""
    values: dict[str, float] = {}
    for entry, value in zip(space.entries, x, strict=True):
        if entry.is_text:
            values |= {f"{entry.name}={o}": float(i == value) for i, o in enumerate(entry.options)}
        else:
            values[entry.label] = float(entry.options[int(value)] if entry.options else value)
    return pd.Series(values)


def cannot_move_mass(ambiguity: Ambiguity) -> SettingError:
    return SettingError(
        f"{type(ambiguity).__name__} moves mass by a distance or to a support, which would mean "
        "something else at each input's own predictive. With an Intervention, use a set that only "
        "reweights: KL, BayesianKL, ChiSquared, TotalVariation without a support, or Nominal."
    )
