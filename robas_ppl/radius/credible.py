"""The default radius: the smallest whose worst case is a credible bound on the true cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from robas_ppl.core import checks
from robas_ppl.core.data import Array
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Needs
from robas_ppl.radius.base import Choice, Evidence, Rule, Sample
from robas_ppl.radius.search import Trial, smallest_reaching
from robas_ppl.solvers.program import Program

# Costs whose spread is under this share of their mean are equal but for rounding.
_EQUAL_COSTS = 1e-12
# Below this skewness the normal quantile is as good, and the gamma's shape is too large to use.
_LEAST_SKEW = 1e-4


@dataclass(frozen=True)
class Credible(Rule):
    """The smallest radius whose worst-case cost, at its own decision, reaches two quantiles.

    One is the `level` quantile, over posterior draws, of the decision's expected cost. The
    other is the `level` quantile of its Dirichlet-weighted mean cost on the data rows. Where no
    rows are comparable with the outcome, the first stands alone.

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

    _searches = True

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
        sample = evidence.sample()
        if sample is None:
            if any(program.scenarios.by_draw is None for program in evidence.programs):
                raise SettingError(
                    "Credible needs posterior draws or data rows like the outcome, and here there "
                    "are neither. Give the radius as a number."
                )
            return [[self._choice(program, None)] for program in evidence.programs]
        row_programs = evidence.sample_programs()
        if not row_programs:
            return [[self._choice(program, sample)] for program in evidence.programs]
        # With covariates, a row can judge only the decision made for it. The rows set one least
        # offset for all cases, which each case's posterior quantile may then raise.
        attempt = partial(self._try_rows, row_programs, sample)
        on_rows = smallest_reaching(attempt, row_programs[0], 0.0)
        notes = _notes(on_rows)
        return [[self._choice(p, None, on_rows.offset, notes)] for p in evidence.programs]

    def _choice(
        self,
        program: Program,
        sample: Sample | None,
        least: float = 0.0,
        notes: tuple[Note, ...] = (),
    ) -> Choice:
        found = smallest_reaching(partial(self._try_case, program, sample), program, least)
        radius = program.floor + found.offset
        return Choice(radius, program.conclude(radius, found.solution), notes + _notes(found))

    def _try_case(self, program: Program, sample: Sample | None, offset: float) -> Trial:
        """One decision, against the larger of the quantiles that there is evidence for."""
        solution = program.solve(program.floor + offset)
        nominal = program.at_centre(solution.x).value
        targets = []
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
        return Trial(offset, solution, nominal, worst.value, max(targets), worst.multiplier)

    def _try_rows(self, programs: Sequence[Program], sample: Sample, offset: float) -> Trial:
        """A decision for each row: their mean worst case, against what they cost on those rows."""
        costs, figures = [], []
        for program, row in zip(programs, sample.rows, strict=True):
            solution = program.solve(program.floor + offset)
            costs.append(program.loss.values(solution.x, row[None])[0])
            nominal = program.at_centre(solution.x).value
            figures.append((nominal, solution.worst.value, solution.worst.multiplier))
        nominal, worst, slope = np.average(figures, axis=0, weights=sample.counts)
        target = dirichlet_quantile(np.array(costs), sample.counts, self.level)
        return Trial(offset, solution, nominal, worst, target, slope)


def _notes(found: Trial) -> tuple[Note, ...]:
    if found.reaches:
        return ()
    unreached = Note(
        Kind.UNREACHED_BOUND,
        f"No radius makes the worst-case cost ({found.worst:.4g}) reach its credible bound "
        f"({found.target:.4g}): the data or the posterior hold costs that this set cannot reach "
        "from the scenarios. The decision is the most cautious that the set allows. Widen the "
        "support, use a set that can move mass (MMD, Wasserstein), or improve the model.",
    )
    return (unreached,)


def dirichlet_quantile(costs: Array, counts: Array, level: float) -> float:
    """A quantile of `w @ costs` for `w ~ Dirichlet(counts)`, from its three exact moments.

    It is the quantile of the shifted gamma distribution with those moments. A gamma of shape `k`
    has mean `k`, variance `k` and skewness `2 / sqrt(k)`; a negative skewness mirrors it.
    """
    total = counts.sum()
    mean = counts @ costs / total
    variance = counts @ (costs - mean) ** 2 / total / (total + 1)
    if variance <= (_EQUAL_COSTS * mean) ** 2:
        return float(mean)
    skew = 2 * counts @ (costs - mean) ** 3 / (total * (total + 1) * (total + 2)) / variance**1.5
    if abs(skew) > _LEAST_SKEW:
        shape = 4 / skew**2
        score = (special.gammaincinv(shape, level if skew > 0 else 1 - level) - shape) * skew / 2
    else:
        score = special.ndtri(level)
    return float(np.clip(mean + score * np.sqrt(variance), costs.min(), costs.max()))
