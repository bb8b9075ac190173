"""The default radius: as much caution as the evidence asks for, if it costs little."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robas_ppl.core import checks, clock
from robas_ppl.core.bootstrap import dirichlet_quantile
from robas_ppl.core.data import Array, evenly
from robas_ppl.core.errors import SettingError, UnboundedError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Needs, Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.radius.base import Choice, Evidence, Sample, SeparateRule
from robas_ppl.radius.search import Search, Trial, smallest_reaching
from robas_ppl.solvers.program import Program

# The price of robustness rises at most as the square of the radius, which gives the first step
# towards an affordable one. Later steps take the power from the last two prices: a decision that
# rests on one scenario has the same price over a wide range. Each aims a little low, and keeps
# within these factors.
_MOST_POWER, _LEAST_POWER = 2.0, 0.01
_AIM, _LEAST_FACTOR, _MOST_FACTOR = 0.8, 0.1, 0.7
# A newsvendor's decision at a program's `guess` takes about this premium.
_PREMIUM_AT_GUESS = 0.03
# Below this radius, the nominal decision is taken.
_LEAST_RADIUS = 1e-5
# A slow loss is priced on this many draws, and outcomes of each: about as many as the scenarios.
_SLOW_DRAWS, _SLOW_OUTCOMES = 40, 25


@dataclass(frozen=True)
class Credible(SeparateRule):
    """The smallest radius whose worst-case cost, at its own decision, reaches two quantiles.

    One is the `level` quantile, over posterior draws, of the decision's expected cost. The
    other is the `level` quantile of its Dirichlet-weighted mean cost on the data rows. Where no
    rows are comparable with the outcome, the first stands alone. The worst case is no bound on
    the true cost, since few rows seldom show a whole tail: `cost_bound` allows for that.

    Parameters
    ----------
    level
        The level of both quantiles.
    outliers
        `"errors"` leaves flagged rows out of the second quantile. `"real"` counts them and
        widens the default support to cover them: use it for peaks that will come again.
    premium
        Under an MMD or KL set, the most that caution may add to the expected cost, as a share of
        the margin between that cost and the quantiles. The radius is lowered to keep to it. None
        sets no limit. A set's default radius is `Credible(premium=0.03)`, and with neither a
        posterior nor a set named, the premium is 0.001.
    """

    level: float = 0.9
    outliers: str = "errors"
    premium: float | None = None

    _searches = True
    _follows_the_data = True

    def __post_init__(self) -> None:
        checks.number("level", self.level, 0, 1, strict=True)
        checks.choice("outliers", self.outliers, ("errors", "real"))
        if self.premium is not None:
            checks.number("premium", self.premium)

    @property
    def _trusts_outliers(self) -> bool:
        return self.outliers == "real"

    @property
    def _outliers_are_real(self) -> bool:
        return self.outliers == "real"

    @property
    def _needs(self) -> Needs:
        if self._outliers_are_real:
            return Needs.BY_DRAW | Needs.COVER | Needs.LIMITS
        return Needs.BY_DRAW

    def _search(self, evidence: Evidence, case: int) -> Search[list[Choice]]:
        program, sample = evidence.programs[case], evidence.sample(case)
        if sample is None and program.scenarios.by_draw is None:
            raise SettingError(
                "Credible needs posterior draws or data rows like the outcome, and here there "
                "are neither. Give the radius as a number."
            )
        before = clock.interruptions()
        tried: dict[float, Trial] = {}

        def attempt(offset: float) -> Trial:
            if offset not in tried:
                tried[offset] = self._try_case(program, sample, offset)
            return tried[offset]

        premium_used = self._premium_used(
            attempt, program, sample if evidence.centre_is_refuted else None
        )
        found = yield from smallest_reaching(
            attempt, program, self._first_offset(program), lambda trial: premium_used(trial) > 1
        )
        # A search that was cut short has not shown that no radius reaches the target.
        notes = _notes(found) if clock.interruptions() == before else ()
        if premium_used(found) > 1:
            known = max(at for at in tried if at < found.offset and premium_used(tried[at]) <= 1)
            least = max(known, program.smallest, _LEAST_RADIUS)
            found = (yield from _affordable(attempt, found, least, premium_used)) or tried[known]
            notes = ()
        radius = program.floor + found.offset
        solution = program.conclude(radius, found.solution).timed_since(before)
        return [Choice(radius, solution, notes)]

    def _premium_for(self, program: Program) -> float | None:
        """At a service level of 0.99, a set that can move 1% of the mass to its edge orders for
        that edge. A classifier is left alone: there the radius is what prevents overfitting."""
        return self.premium if program.drifts_to_the_edge and program.loss.label is None else None

    def _first_offset(self, program: Program) -> float:
        """Near where the premium is spent, since the search ends there if it has not before."""
        premium = self._premium_for(program)
        share = 1.0 if premium is None else min(premium / _PREMIUM_AT_GUESS, 1.0)
        return program.guess * share ** (1 / _MOST_POWER)

    def _premium_used(
        self, attempt: Callable[[float], Trial], program: Program, rows: Sample | None
    ) -> Callable[[Trial], float]:
        """What a trial's decision adds to the expected cost, over the most that it may.

        Where `rows` refute the centre, a decision that is affordable on them will do.
        """
        loss, premium = program.loss, self._premium_for(program)
        if premium is None:
            return lambda trial: 0.0
        try:
            nominal = attempt(0.0)
        except UnboundedError:
            return lambda trial: 0.0
        budget = max(premium * (nominal.target - nominal.nominal), np.finfo(float).tiny ** 0.5)
        judges = [Sample(program.scenarios.points, program.scenarios.weights)]
        if rows is not None:
            judges.append(rows)
        before = np.array([judge.objective(loss, nominal.solution.x) for judge in judges])

        def premium_used(trial: Trial) -> float:
            after = np.array([judge.objective(loss, trial.solution.x) for judge in judges])
            return float((after - before).min() / budget)

        return premium_used

    def _try_case(self, program: Program, sample: Sample | None, offset: float) -> Trial:
        """One decision, against the larger of the quantiles that there is evidence for."""
        solution = program.solve(program.floor + offset)
        nominal = program.at_centre(solution.x).value
        targets = []
        if program.scenarios.by_draw is not None:
            margin = posterior_margin(program.loss, program.scenarios, solution.x, self.level)
            targets.append(nominal + margin)
        if sample is not None:
            costs = program.loss.values(solution.x, sample.rows)
            targets.append(dirichlet_quantile(costs, sample.counts, self.level))
        worst = solution.worst
        return Trial(offset, solution, nominal, worst.value, max(targets), worst.multiplier)


# With 30 rows the margin is a fifth of the cost or so, and caution then adds about half a percent.
DEFAULT_RADIUS = Credible(premium=0.03)


def _affordable(
    attempt: Callable[[float], Trial],
    trial: Trial,
    least: float,
    premium_used: Callable[[Trial], float],
) -> Search[Trial | None]:
    """The first trial that keeps to the premium, on the way down from one that does not.

    None if the offset falls to `least` before, or time is up.
    """
    used, power = premium_used(trial), _MOST_POWER
    while used > 1:
        factor = np.clip((_AIM / used) ** (1 / power), _LEAST_FACTOR, _MOST_FACTOR)
        if (offset := trial.offset * factor) <= least or clock.cuts_short():
            return None
        yield offset
        trial, before = attempt(offset), used
        if (used := premium_used(trial)) > 1:
            power = np.clip(np.log(used / before) / np.log(factor), _LEAST_POWER, _MOST_POWER)
    return trial


def posterior_margin(loss: Loss, centre: Scenarios, x: Array, level: float) -> float:
    """From the expected cost of `x` up to its quantile over the draws; NaN if there are none."""
    draws = centre.by_draw
    if draws is None:
        return np.nan
    if loss.slow:
        count = min(len(draws), _SLOW_DRAWS)
        draws = draws[evenly(len(draws), count), :_SLOW_OUTCOMES]
    means = loss.values(x, draws.reshape(-1, draws.shape[-1])).reshape(len(draws), -1).mean(axis=1)
    # The draws share their noise, so its error is common to them and cancels here.
    return float(np.quantile(means, level) - means.mean())


def _notes(found: Trial) -> tuple[Note, ...]:
    if found.reaches:
        return ()
    unreached = Note(
        Kind.UNREACHED_BOUND,
        f"No radius makes the worst-case cost ({found.worst:.4g}) reach its credible quantile "
        f"({found.target:.4g}): the data or the posterior hold costs that this set cannot reach "
        "from the scenarios. The decision is the most cautious that the set allows. Widen the "
        "support, use a set that can move mass (MMD, Wasserstein), or improve the model.",
    )
    return (unreached,)
