"""What deciding again would save, under a mixture of the predictive and each of some draws.

`savings` gives two estimates for each draw, summed over the cases. Their mean is the one to use,
and their difference shows the error of the simulations.
"""

from collections.abc import Sequence

import numpy as np

from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.core import clock
from robas_ppl.core.data import Array, evenly
from robas_ppl.core.draws import count
from robas_ppl.core.errors import InfeasibleError
from robas_ppl.core.scenarios import Scenarios, uniform
from robas_ppl.core.streams import Stream
from robas_ppl.core.thinning import thinned
from robas_ppl.costs.base import Loss
from robas_ppl.costs.input_space import Region
from robas_ppl.costs.limits import by_case
from robas_ppl.decision import by_draw
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.inputs.candidates import Candidates
from robas_ppl.decision.inputs.options import halves_of
from robas_ppl.decision.inputs.problem import InputProblem
from robas_ppl.decision.inputs.program import InputProgram, InputsUnderLimits

# A saving varies between draws about as a χ² does, so a thousand give its mean to 5%. Where each
# takes a solver or calls of a simulator, or the cases are many, there are fewer.
_DRAWS, _DRAWS_IF_DEAR, _FEWEST_DRAWS, _SOLVES = 1000, 200, 40, 4000
# Values that are simulated in all, and the limits on the outcomes in each half of a draw's.
_VALUES, _FEWEST, _MOST = 4_000_000, 32, 1024
# What matters to a decision is read from the best ones under this many draws.
_CONTENDERS = 20
# A continuous input is tried at these shares of its range, either side of the decision. Each is 1.5
# times the next, so at most 4% of a quadratic gain is missed.
_STEPS = 0.5 * (2 / 3) ** np.arange(15)
# With several, so many sums of two winning steps are tried too, in each of so many rounds.
_SUMS, _ROUNDS = 48, 2


class OfScenarios:
    """Each draw's simulations are split. A decision made on one half flatters itself there, and
    loses about as much on the other."""

    def __init__(self, problem: FitProblem) -> None:
        self.problem, prediction, model = problem, problem.prediction, problem.fitted.model
        predictor, draws, loss = prediction.predictor, prediction.draws, problem.loss
        assert predictor is not None and draws is not None
        is_dear = loss.pieces is None or problem.limits or model.graph.on_host
        most = min(_DRAWS_IF_DEAR if is_dear else _DRAWS, _SOLVES // problem.case_count)
        self.parameters = draws.spaced(_FEWEST_DRAWS if loss.slow else max(most, _FEWEST_DRAWS))
        values = 2 * count(self.parameters) * predictor.cases.size * predictor.columns.size
        each = int(np.clip(_VALUES // values, _FEWEST, _MOST))
        each = 2 * _FEWEST if loss.slow or predictor.is_slow else each
        rng = Stream.BY_DRAW.generator(problem.settings.seed)
        made = predictor.simulate(self.parameters, 2 * each, rng, common_noise=True).outcomes
        # By case, `(half, draw, replicate, column)`.
        halves = np.moveaxis(np.array(np.split(made, 2, axis=1)), 3, 0)
        self.outcomes = [halves[case % len(halves)] for case in range(problem.case_count)]
        self.limits = [tuple(problem.limits)] * problem.case_count
        if problem.cases and problem.columns.size == 1:
            self.limits = by_case(problem.limits, problem.cases, problem.columns)
        self.centres = [
            [thinned(half.swapaxes(0, 1).reshape(-1, half.shape[-1]), each) for half in own]
            for own in self.outcomes
        ]
        self.now = [self._best(case, self._mixed(case, 0, 0, 0.0))[1] for case in self._cases]

    @property
    def _cases(self) -> range:
        return range(self.problem.case_count)

    def _mixed(self, case: int, half: int, draw: int, share: float) -> Scenarios:
        own, centre = self.outcomes[case][half, draw], self.centres[case][half]
        weights = np.r_[share * uniform(len(own)), (1 - share) * uniform(len(centre))]
        like = self.problem.centres[0]
        points = np.vstack([own, centre])[weights > 0]
        return Scenarios(points, weights[weights > 0], like.columns, like.discrete)

    def _loss(self, case: int) -> Loss:
        programs = self.problem.programs
        return programs[case % len(programs)].loss

    def _best(self, case: int, scenarios: Scenarios) -> tuple[Loss, Array]:
        limits = self.limits[case]
        loss = self._loss(case).around(scenarios, limits)
        if not limits:
            return loss, Nominal()._program(scenarios, loss).nominal.x
        limited = self.problem.under_limits(limits, Nominal(), scenarios, loss)
        return loss, limited.solve(0.0).solution.x

    def _revised(self, case: int, draw: int, share: float) -> tuple[Loss, Array]:
        try:
            return self._best(case, self._mixed(case, 0, draw, share))
        except InfeasibleError:
            return self._loss(case), self.now[case]

    def differences(self) -> list[Array]:
        made, draws = [], count(self.parameters)
        for case, outcomes in enumerate(self.outcomes):
            chosen = evenly(draws, min(draws, _CONTENDERS))
            xs = [self.now[case], *(self._revised(case, draw, 1.0)[1] for draw in chosen)]
            points, loss = outcomes.reshape(-1, outcomes.shape[-1]), self._loss(case)
            means = [loss.values(x, points).reshape(2, draws, -1).mean(axis=2) for x in xs]
            made.append(by_draw.smoothed(np.stack(means[1:] - means[0], axis=2), self.parameters))
        return made

    def savings(self, shares: Array) -> Array:
        made: list[Array] = []
        # In a random order, so that those done within a time limit are a fair sample.
        for draw in np.random.default_rng(0).permutation(count(self.parameters)):
            if len(made) >= _CONTENDERS and clock.cuts_short():
                break
            made.append(np.sum([self._saving(c, draw, shares[c]) for c in self._cases], axis=0))
        return np.transpose(made)

    def _saving(self, case: int, draw: int, share: float) -> list[float]:
        (loss, x), saved = self._revised(case, draw, share), []
        for scenarios in (self._mixed(case, half, draw, share) for half in (0, 1)):
            before, after = (
                loss.objective(loss.realised(each, scenarios.points), scenarios.weights)
                for each in (self.now[case], x)
            )
            saved.append(before - after)
        return saved


class OfInputs:
    """An intervention has a table: each function's mean, under each draw, at many values."""

    def __init__(self, problem: InputProblem) -> None:
        first = problem.candidates[0]
        assert first.first.draws is not None
        self.parameters = first.first.draws.spaced(_DRAWS)
        self.at_most = np.array([limit.at_most for limit in first.limits], float)
        self.tables = [self._table(each) for each in problem.candidates]

    def _table(self, candidates: Candidates) -> Array:
        """`(half, draw, value, function)`, with the present decision first."""
        if candidates.limits:
            now = InputsUnderLimits(candidates, Nominal()).solve(0.0).solution.x
        else:
            now = InputProgram(candidates, Nominal()).solve(0.0).x
        goal = InputProgram(candidates, Nominal(), limited=True).goal(0.0)
        bests = [now, *(x for x in candidates.search.best_of_each(goal) if (x != now).any())]
        regions = [candidates.space.region_of(x) for x in bests]
        xs = list(bests)
        for x, region in zip(bests, regions, strict=True):
            assert region is not None
            steps = np.r_[_STEPS, -_STEPS][:, None, None] * np.eye(region.free.sum())
            xs += _moved(region, x, np.concatenate(steps))
        xs = list({x.tobytes(): x for x in xs}.values())
        shared_by = len(xs)
        table = halves_of(candidates, xs, self.parameters, shared_by)
        rng, region = np.random.default_rng(0), regions[0]
        assert region is not None
        for _ in range(_ROUNDS if region.free.sum() > 1 else 0):
            winners = np.array(xs)[self._winners(self._smoothed(table))]
            steps = np.array([region.unit(x) - region.unit(now) for x in winners])
            if not (more := _moved(region, now, rng.choice(steps, (_SUMS, 2)).sum(axis=1))):
                break
            xs += more
            added = halves_of(candidates, more, self.parameters, shared_by)
            table = np.concatenate([table, added], axis=2)
        return table

    def _smoothed(self, table: Array) -> Array:
        """`(draw, value, function)`. The costs are those above the present decision's."""
        table = table.copy()
        table[..., 0] -= table[:, :, :1, 0]
        flat = table.reshape(*table.shape[:2], -1)
        return by_draw.smoothed(flat, self.parameters).reshape(table.shape[1:])

    def _winners(self, means: Array) -> Array:
        """For each draw, the best value that meets the limits; the present one if none does."""
        allowed = (means[..., 1:] <= self.at_most).all(axis=2)
        return np.where(allowed, means[..., 0], np.inf).argmin(axis=1)

    def differences(self) -> list[Array]:
        """Among the winners, each as often as it wins. Each limit counts as much as the cost."""
        made = []
        for means in map(self._smoothed, self.tables):
            winners = self._winners(means)
            own = means[:, winners[evenly(len(winners), min(len(winners), _DRAWS_IF_DEAR))]]
            spreads = np.sqrt(own.var(axis=0).mean(axis=0))
            made.append((own / np.where(spreads > 0, spreads, 1)).reshape(len(own), -1))
        return made

    def savings(self, shares: Array) -> Array:
        """Each half's own estimate is too high by its noise, so it gives only the error."""
        total = np.zeros((2, count(self.parameters)))
        for table, share in zip(self.tables, shares, strict=True):
            both, *halves = (self._saving(table[at], share) for at in ([0, 1], [0, 0], [1, 1]))
            spread = (halves[0] - halves[1]) / 2
            total += [both + spread, both - spread]
        return total

    def _saving(self, table: Array, share: float) -> Array:
        means = self._smoothed(table)
        centre = means.mean(axis=0)
        mixed = centre + share * (means - centre)
        now = self._winners(centre[None])[0]  # by this table, which may be finer than the search
        return mixed[:, now, 0] - mixed[np.arange(len(mixed)), self._winners(mixed), 0]


def _moved(region: Region, x: Array, steps: Sequence[Array] | Array) -> list[Array]:
    return [region.nearest(region.unit(x) + step) for step in steps if not clock.cuts_short()]
