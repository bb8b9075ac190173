"""One case of an intervention: the model simulated at each value of the inputs that is tried.

With the noise held fixed, an outcome is a function of the inputs. A set that only reweights its
centre is then the same set of weights for every candidate. So the scenarios that a set and a radius
rule see are just *numbers*, 0, 1, 2, ..., and the loss looks up the candidate's own cost under that
number. Sets and rules work unchanged, and each set is centred on the candidate's own predictive.

Scenario `i` is the `i`-th stratum of the candidate's simulations, in order of cost, and costs their
mean. That keeps the mean of all the simulations, with no noise from choosing among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.core.data import Array, Axis, ceil_div
from robas_ppl.core.draws import count
from robas_ppl.core.errors import SettingError
from robas_ppl.core.scenarios import Needs, Scenarios, require_size
from robas_ppl.core.splits import Splitting
from robas_ppl.core.streams import Stream
from robas_ppl.costs.base import Loss
from robas_ppl.costs.feasible import Feasible
from robas_ppl.costs.input_space import InputSpace
from robas_ppl.costs.intervention import AtInputs
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.fitting.fitted import Fitted
from robas_ppl.fitting.settings import Settings
from robas_ppl.models import covariates
from robas_ppl.models.query import Query
from robas_ppl.predictive.native import NativePredictor
from robas_ppl.predictive.prediction import Prediction, predict
from robas_ppl.radius.base import Evidence, Sample
from robas_ppl.solvers.input_search import InputSearch
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

# Simulations for each scenario. Shared noise cancels less well between counts, which move in steps,
# so they get more. A run of the whole model costs more than a row from our simulator.
_SURPLUS, _SURPLUS_OF_RUNS, _FACTOR_FOR_COUNTS = 32, 4, 4


@dataclass(frozen=True)
class Candidate:
    """Each scenario's mean cost and middle outcome, and the standard error of their mean."""

    costs: Array
    outcomes: Array
    error: float


class _Rerun(NativePredictor):
    """A predictor that has been checked, at other values of the same rows."""

    def __init__(self, checked: NativePredictor, asked: Query) -> None:
        self.model, self.draws, self.asked = checked.model, checked.draws, asked
        self.cases, self.columns, self.discrete = checked.cases, checked.columns, checked.discrete
        self.variant = self._build(asked)
        self._simulate = self._staged(self.variant)


class Candidates(Loss):
    """The loss on numbered scenarios. Later numbers stand for the draws, and then for the rows."""

    convex = False

    def __init__(
        self,
        fitted: Fitted,
        settings: Settings,
        space: InputSpace,
        ask: Callable[[Array], Query],
        size: int,
        first: Prediction | None = None,
    ) -> None:
        """`ask` gives the query at any inputs. All the predictions are like the `first`."""
        self.fitted, self.settings, self.space, self.ask = fitted, settings, space, ask
        self.ambiguity, self.scenario_count = settings.chosen_set(plain_rows=False), size
        self.feasible = Feasible.box(space.lower, space.upper)
        self._simulated: dict[bytes, Candidate] = {}
        self._settled: dict[bytes, FitProblem] = {}
        self._by_draw = Needs.DRAW_GROUPS in self.ambiguity._needs
        self.example = space.regions[0].nearest(np.full(space.regions[0].free.sum(), 0.5))
        labels = _shown(space, self.example).index
        self.axes = (Axis("input", len(labels), labels),)
        self.first = first or fitted.predict(ask(self.example))
        if self._by_draw:  # a set around each draw's own model is not one that the rows can correct
            self.first = replace(self.first, correction=None)
        plain, all_draws = self.first.plain, self.first.draws
        assert plain and all_draws
        self.columns, self._all_draws = plain.columns, len(all_draws)
        surplus = _SURPLUS_OF_RUNS if isinstance(plain, NativePredictor) else _SURPLUS
        surplus *= _FACTOR_FOR_COUNTS if plain.discrete else 1
        require_size("scenarios", size, surplus * plain.columns.size)
        self._parameters = all_draws.spaced(round(size**0.5) if self._by_draw else size)
        draws = count(self._parameters)
        self._replicates = ceil_div(surplus * size, draws)
        self._groups = draws if self._by_draw else 1
        each = draws * self._replicates // self._groups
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

    def decision(self, x: Array) -> Array:
        return _shown(self.space, x).to_numpy()

    def _trial(self, x: Array) -> Prediction:
        """Checking a run of the whole model costs several times the run. So that is done for the
        first candidate, and in `settled` for any that is chosen, but not for each one tried."""
        fitted, first, asked = self.fitted, self.first, self.ask(x)
        if not isinstance(first.plain, NativePredictor):
            made = predict(fitted.model, first.draws, asked, fitted.require_unchanged)
            return made.corrected_by(first.correction)
        predictor, known = _Rerun(first.plain, asked), None
        if first.covariates is not None and (new := predictor.variant.rows):
            known = covariates.new(fitted.model, new)
        return replace(first, asked=asked, plain=predictor, covariates=known)

    def at(self, x: Array) -> Candidate:
        if x.tobytes() not in self._simulated:
            self._simulated[x.tobytes()] = self._simulate(x)
        return self._simulated[x.tobytes()]

    def _simulate(self, x: Array) -> Candidate:
        rng = Stream.SCENARIOS.generator(self.fitted.settings.seed)
        predictor = self._trial(x).predictor
        assert predictor is not None
        pool = predictor.simulate(self._parameters, self._replicates, rng).pooled()[0]
        costs = self.space.cost._costs(self.space.values(x), pool)
        order = costs.reshape(self._groups, -1).argsort(axis=1)
        order += order.shape[1] * np.arange(self._groups)[:, None]
        starts, sizes = self._edges[:-1], np.diff(self._edges)
        means = np.add.reduceat(costs[order], starts, axis=1) / sizes
        # Noise within each draw, and from the choice of draws where some are left out.
        by_draw = costs.reshape(-1, self._replicates)
        variance = by_draw.var(axis=1, ddof=1).mean() / len(costs)
        variance += by_draw.mean(axis=1).var() * (1 / len(by_draw) - 1 / self._all_draws)
        middles = order[:, starts + sizes // 2].ravel()
        return Candidate(means.ravel(), pool[middles], float(np.sqrt(variance)))

    def settled(self, x: Array) -> FitProblem:
        """The ordinary problem that is left once the inputs are at `x`."""
        if x.tobytes() not in self._settled:
            cost = AtInputs(self.space.cost, self.space.values(x))
            settings = replace(self.settings, cost=cost, ambiguity=self.ambiguity)
            prediction = self.fitted.predict(self.ask(x))
            problem = FitProblem(self.fitted, settings, prediction, self.scenario_count)
            self._settled[x.tobytes()] = problem
        return self._settled[x.tobytes()]

    def costs_by_draw(self, x: Array) -> Array:
        """The expected cost under each of some draws, which share their noise."""
        problem = self.settled(x)
        outcomes = problem.centres[0].by_draw
        if outcomes is None:
            arrays = self.fitted.scenarios(problem.prediction, self.scenario_count, Needs.BY_DRAW)
            outcomes = arrays[0].by_draw
        assert outcomes is not None
        costs = problem.loss.values(x, outcomes.reshape(-1, outcomes.shape[-1]))
        return costs.reshape(len(outcomes), -1).mean(axis=1)

    def values(self, x: Array, points: Array) -> Array:
        costs, numbers = self.at(x).costs, points[:, 0].astype(int)
        if (numbers != points[:, 0]).any():
            raise cannot_move_mass(self.ambiguity)
        if numbers.max() >= len(costs):
            problem = self.settled(x)
            sample = problem.sample(0)
            on_rows = np.empty(0) if sample is None else problem.loss.values(x, sample.rows)
            costs = np.concatenate([costs, self.costs_by_draw(x), on_rows])
        return costs[numbers]

    def start(self, points: Array) -> tuple[Array, Array]:
        return self.example, np.ones(self.size)


def _shown(space: InputSpace, x: Array) -> pd.Series:
    """The result's `x`. It holds numbers, so a text input has a 0 or a 1 for each option."""
    shown: dict[str, float] = {}
    for entry, value in zip(space.entries, x, strict=True):
        if entry.is_text:
            shown |= {f"{entry.name}={o}": float(i == value) for i, o in enumerate(entry.options)}
        else:
            shown[entry.label] = float(entry.options[int(value)] if entry.options else value)
    return pd.Series(shown)


def cannot_move_mass(ambiguity: Ambiguity) -> SettingError:
    return SettingError(
        f"{type(ambiguity).__name__} moves mass by a distance or to a support, which would mean "
        "something else at each input's own predictive. With an Intervention, use a set that only "
        "reweights: KL, BayesianKL, ChiSquared, TotalVariation without a support, or Nominal."
    )


def cannot_hold_out() -> SettingError:
    return SettingError(
        "CrossValidated needs held-out rows at the inputs that are chosen, and the data have only "
        "the inputs that were used. With an Intervention, use Credible() or a number."
    )


class InputProgram(Program):
    """The set's own worst case, minimised by a search over the inputs."""

    def __init__(self, candidates: Candidates) -> None:
        self._set = candidates.ambiguity._program(candidates.centre(), candidates)
        super().__init__(self._set.scenarios, candidates)
        self.smallest, self.guess = self._set.smallest, self._set.guess
        self.largest, self.drifts_to_the_edge = self._set.largest, self._set.drifts_to_the_edge
        self.search = InputSearch(candidates.space)
        self._values: dict[tuple[bytes, float], float] = {}

    @cached_property
    def nominal(self) -> Solution:
        return self.solve(0.0)

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        return self._set.worst_case(x, radius) if radius > 0 else self.at_centre(x)

    def value(self, x: Array, radius: float) -> float:
        if (key := (x.tobytes(), radius)) not in self._values:
            self._values[key] = self.worst_case(x, radius).value
        return self._values[key]

    def solve(self, radius: float) -> Solution:
        x = self.search.best(partial(self.value, radius=radius), radius)
        # The best of all the options is proved. A descent proves nothing.
        proved = self.search.is_exhaustive
        worst = self.worst_case(x, radius)
        return Solution(x, worst, worst.value if proved else -np.inf, self.search.converged)


class InputEvidence(Evidence):
    """For a radius rule: the draws and the rows, as numbers that follow the scenarios'."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self.program = candidates, InputProgram(candidates)
        self.programs, self._first_row = [self.program], 0
        if Needs.BY_DRAW in candidates.ambiguity._needs:
            first = len(candidates.centre().points)
            self._first_row = first + len(candidates.costs_by_draw(candidates.example))
            draws = np.arange(first, self._first_row, dtype=float)[:, None, None]
            self.program.scenarios = replace(self.program.scenarios, by_draw=draws)

    @property
    def centre_is_refuted(self) -> bool:
        return self.candidates.settled(self.candidates.example).centre_is_refuted

    def sample(self, case: int) -> Sample | None:
        rows = self.candidates.settled(self.candidates.example).sample(0)
        if rows is None:
            return None
        numbers = self._first_row + np.arange(len(rows.counts), dtype=float)
        return Sample(numbers[:, None], rows.counts)

    def held_out(self, splits: Splitting, offsets: Array) -> Array:
        raise cannot_hold_out()
