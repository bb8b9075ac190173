"""The default's first choice: trimming by Gaussians at the modes, and then weights or NUTS.

A Gaussian is near enough to judge the rows by, and each draw costs a pass over them all. So only
the fits that are kept are drawn from.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from robas_ppl.calibration.scored_rows import MOST_DRAWS, ScoredRows, simulate_rows
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.streams import verdict_generator
from robas_ppl.core.verdict import Verdict
from robas_ppl.models.model import Model
from robas_ppl.posteriors import weighting
from robas_ppl.posteriors.base import Run
from robas_ppl.posteriors.density import Density
from robas_ppl.posteriors.importance import is_degenerate
from robas_ppl.posteriors.laplace import whitened
from robas_ppl.posteriors.laplace.mode import (
    Gaussian,
    NoModeError,
    first_mode,
    lost_to_the_priors,
    mode,
)
from robas_ppl.posteriors.laplace.posterior import FEWEST_POINTS, MOST_PARAMETERS, weighted
from robas_ppl.posteriors.lockstep import Steps
from robas_ppl.posteriors.npl_mmd.rows import covariate_distances, far_rows
from robas_ppl.posteriors.trimming import trim_in_steps

METHOD = Method("Laplace", "Laplace()", discounts_outliers=True)

# A prior in other units can hold a mean far from the rows, while the noise grows to cover them.
# Twice the log likelihood that right priors cost is at most chi-squared. Beyond this tail of it, a
# fit without priors must have a look. A false alarm costs only its time.
_CONFLICT = 0.001
# Newton's method takes a gradient for each parameter in each step, and NUTS then multiplies by a
# square matrix. Up to this many, both cost less than `RobustNUTS` spends on its tuning.
_MOST_SAMPLED = 500


class _FailedCheckError(Exception):
    """Neither the weights nor the chains passed."""


def applies(model: Model, tuning: Tuning) -> bool:
    return model.simulator.free.size <= MOST_PARAMETERS or _can_sample(model, tuning)


def _can_sample(model: Model, tuning: Tuning) -> bool:
    """With many parameters for each value of the data a mode bends to every row, and only
    `RobustNUTS` can judge one without it."""
    return model.simulator.free.size <= min(_MOST_SAMPLED, tuning.most_leverage * model.y.size)


def fit(model: Model, run: Run) -> Steps[tuple[Method, Draws] | None]:
    """None if there is no mode, the draws fail their check, or the rows resist the priors."""
    try:
        return (yield from _fit(model, run))
    except (NoModeError, _FailedCheckError):
        return None


def _fit(model: Model, run: Run) -> Steps[tuple[Method, Draws] | None]:
    density, rng = Density(model), verdict_generator()
    whole = yield from first_mode(density, np.ones(len(model), bool), rng)
    modes, last, verdict = _Modes(density, whole, rng), whole, Verdict(*np.zeros((2, len(model))))
    if not run.marks.leave_nothing_to_judge:
        last, verdict = yield from modes.trimmed(run.tuning)
    verdict = verdict.marked(run.marks)
    last = yield from modes.refit(last, ~verdict.errors)
    lost = yield from lost_to_the_priors(density, ~verdict.errors, last)
    if chdtrc(len(last.centre), 2 * lost) < _CONFLICT:
        return None

    method, draws = _drawn(density, ~verdict.errors, last, run, whitened.SETTING.chains)
    if (verdict.errors & ~run.marks.errors).any() and not run.follows_a_level:
        with suppress(NoModeError, _FailedCheckError):
            peak = yield from modes.refit(last, ~run.marks.errors)
            draws = replace(draws, untrimmed=_drawn(density, ~run.marks.errors, peak, run, 1)[1])
    return method, replace(draws, verdict=verdict)


def _drawn(
    density: Density, kept: Array, peak: Gaussian, run: Run, chains: int
) -> tuple[Method, Draws]:
    """By the weights if they pass their check, or else by so many chains, if those pass theirs."""
    model = density.model
    if len(peak.centre) <= MOST_PARAMETERS:
        found = weighted(density, kept, peak, FEWEST_POINTS, run.rng)
        if found.passes:
            return METHOD, weighting.as_draws(model, found.points, found.weights, run.rng)
    if _can_sample(model, run.tuning):
        draws = whitened.draws(density, kept, peak, run, chains)
        if not draws.notes:
            return whitened.SETTING._method, draws
    raise _FailedCheckError


class _Modes:
    """A `Scorer`. `whole` is its fit to all the rows."""

    def __init__(self, density: Density, whole: Gaussian, rng: np.random.Generator) -> None:
        self.model, self.density, self.whole, self.rng = density.model, density, whole, rng
        self._last_scored: tuple[Gaussian, ScoredRows] | None = None

    def trimmed(self, tuning: Tuning) -> Steps[tuple[Gaussian, Verdict]]:
        """A mistyped covariate bends the whole fit to its row, which then looks like any other. So
        the trimming starts without far ones."""
        start = self.whole
        if self.model.covariates:
            start = yield from self.refit(start, ~far_rows(covariate_distances(self.model)))
        return (yield from trim_in_steps(self, self.refit, self.whole, start, tuning))

    def refit(self, last: Gaussian, kept: Array) -> Steps[Gaussian]:
        if is_degenerate(self.model, kept):
            raise NoModeError
        return self.whole if kept.all() else (yield from mode(self.density, kept, last))

    def score(self, fit: Gaussian) -> ScoredRows:
        if self._last_scored is None or self._last_scored[0] is not fit:
            noise = self.rng.standard_normal((MOST_DRAWS, len(fit.centre)))
            values = self.model.simulator.values(fit.centre + noise @ fit.root.T)
            self._last_scored = fit, simulate_rows(self.model, values, self.rng).scored(self.model)
        return self._last_scored[1]
