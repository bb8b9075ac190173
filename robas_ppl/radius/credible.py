"""The default radius: the smallest whose worst case is a credible bound on the true cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from robas_ppl.core import checks
from robas_ppl.core.data import Array
from robas_ppl.core.errors import UnboundedError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Needs
from robas_ppl.radius.base import Choice, Evidence, Rule, Sample
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution

# The search ends when the margin over the nominal cost is this little above the one needed.
_WINDOW = 1.02
_MOST_TRIALS = 30


@dataclass(frozen=True)
class Credible(Rule):
    """The smallest radius whose worst-case cost, at its own decision, reaches two quantiles.

    One is the `level` quantile, over posterior draws, of the decision's expected cost. The
    other is the `level` quantile of its Dirichlet-weighted mean cost on the data rows.

    Parameters
    ----------
    level
        The level of both quantiles. The worst case bounds the true expected cost about this
        often if the rows show all that can happen, and less often under a heavy tail.
    outliers
        `"errors"` leaves flagged rows out of the second quantile. `"real"` counts them and
        widens the default support to cover them: use it for peaks that will come again.
    """

    level: float = 0.9
    outliers: str = "errors"

    def __post_init__(self) -> None:
        checks.number("level", self.level, 0, 1, strict=True)
        checks.choice("outliers", self.outliers, ("errors", "real"))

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

    def _choose(self, evidence: Evidence) -> list[list[Choice]]:
        sample: Sample | None = evidence.sample()
        least = 0.0
        notes: tuple[Note, ...] = ()
        if judged := evidence.sample_programs():
            found, notes = _search(partial(self._try_rows, judged, evidence.sample()), judged[0], 0)
            least, sample = found.offset, None
        choices = []
        for program in evidence.programs:
            attempt = partial(self._try_case, program, sample)
            found, missed = _search(attempt, program, least)
            radius = program.floor + found.offset
            choices.append(
                [Choice(radius, program.conclude(radius, found.solution), notes + missed)]
            )
        return choices

    def _try_case(self, program: Program, sample: Sample | None, offset: float) -> "_Trial":
        solution = program.solve(program.floor + offset)
        nominal, targets = program.at_centre(solution.x).value, []
        if program.scenarios.by_draw is not None:
            draws = program.scenarios.by_draw
            costs = program.loss.values(solution.x, draws.reshape(-1, draws.shape[-1]))
            means = costs.reshape(len(draws), -1).mean(axis=1)
            # The draws share their noise, so its error is common to them and cancels here.
            targets.append(nominal + np.quantile(means, self.level) - means.mean())
        if sample is not None:
            costs = program.loss.values(solution.x, sample.rows)
            targets.append(dirichlet_quantile(costs, sample.counts, self.level))
        worst = solution.worst
        return _Trial(offset, solution, nominal, worst.value, max(targets), worst.multiplier)

    def _try_rows(self, programs: Sequence[Program], sample: Sample, offset: float) -> "_Trial":
        figures = []
        for program, row in zip(programs, sample.rows, strict=True):
            solution = program.solve(program.floor + offset)
            cost = program.loss.values(solution.x, row[None])[0]
            nominal, worst = program.at_centre(solution.x).value, solution.worst
            figures.append((cost, nominal, worst.value, worst.multiplier))
        table = np.array(figures)
        _, nominal, value, slope = np.average(table, axis=0, weights=sample.counts)
        target = dirichlet_quantile(table[:, 0], sample.counts, self.level)
        return _Trial(offset, solution, nominal, value, target, slope)


@dataclass(frozen=True)
class _Trial:
    offset: float
    solution: Solution
    nominal: float
    worst: float
    target: float
    slope: float

    @property
    def reaches(self) -> bool:
        return self.worst >= self.target - 1e-9 * abs(self.target)

    @property
    def shortfall(self) -> float:
        """The log of the margin needed over the margin given; infinite if either is not there."""
        needed, given = self.target - self.nominal, self.worst - self.nominal
        if min(needed, given) > 0:
            return float(np.log(needed / given))
        return -np.inf if self.reaches else np.inf


def _search(
    attempt: Callable[[float], _Trial], program: Program, least: float
) -> tuple[_Trial, tuple[Note, ...]]:
    """Secant steps on a log-log scale, where the margin is nearly a straight line."""
    low, high, offset = max(least, program.smallest), program.largest, program.guess
    best = last = None
    if least > 0 or program.nominal_at_floor:
        try:
            last = attempt(least)
        except UnboundedError:
            pass
        else:
            if last.reaches:
                return last, ()
            offset = _next_offset(last, None) if least > 0 else offset
    for _ in range(_MOST_TRIALS):
        offset = min(max(offset, low), high)
        try:
            trial = attempt(offset)
        except UnboundedError:
            if offset >= program.largest:
                raise
            low, offset = offset, 4 * offset
            continue
        if trial.reaches:
            best, high = trial, offset
            if trial.shortfall > -np.log(_WINDOW):
                break
        elif best is None and trial.slope * offset < 1e-6 * abs(trial.target - trial.nominal):
            last = trial
            break
        else:
            low = offset
        offset, last = _next_offset(trial, last), trial
        if high <= low * _WINDOW and (best is not None or low == high):
            break
        if best is not None and not low < offset < high:
            offset = np.sqrt(low * high) if low > program.smallest or offset >= high else low
            offset = np.sqrt(low * high) if offset == trial.offset else offset
    if best is not None:
        return best, ()
    assert last is not None
    return last, (
        Note(
            Kind.UNREACHED_BOUND,
            f"No radius makes the worst-case cost ({last.worst:.4g}) reach its credible bound "
            f"({last.target:.4g}): the data or the posterior hold costs that this set cannot reach "
            "from the scenarios. The decision is the most cautious that the set allows. Widen the "
            "support, use a set that can move mass (MMD, Wasserstein), or improve the model.",
        ),
    )


def _next_offset(trial: _Trial, last: _Trial | None) -> float:
    if not np.isfinite(trial.shortfall):
        return trial.offset * (0.125 if trial.reaches else 4.0)
    power = trial.offset * trial.slope / (trial.worst - trial.nominal)
    if last is not None and 0 < last.offset != trial.offset and np.isfinite(last.shortfall):
        span = np.log(trial.offset / last.offset)
        power = (last.shortfall - trial.shortfall) / span if abs(span) < 1 else power
    change = (trial.shortfall + np.log(_WINDOW) / 2) / np.clip(power, 0.1, 4.0)
    return float(trial.offset * np.exp(np.clip(change, -3.5, 3.5)))


def dirichlet_quantile(costs: Array, counts: Array, level: float) -> float:
    """A quantile of `w @ costs` for `w ~ Dirichlet(counts)`, from its three exact moments."""
    total = counts.sum()
    mean = counts @ costs / total
    variance = counts @ (costs - mean) ** 2 / total / (total + 1)
    if variance <= (1e-12 * mean) ** 2:
        return float(mean)
    skew = 2 * counts @ (costs - mean) ** 3 / (total * (total + 1) * (total + 2)) / variance**1.5
    score = special.ndtri(level)
    if abs(skew) > 1e-4:
        shape = 4 / skew**2
        score = (special.gammaincinv(shape, level if skew > 0 else 1 - level) - shape) * skew / 2
    return float(np.clip(mean + score * np.sqrt(variance), costs.min(), costs.max()))
