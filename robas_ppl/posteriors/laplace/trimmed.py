"""The default's first choice: trimming by Gaussians at the modes, and then the weights.

A Gaussian is near enough to judge the rows by, and each weighted point costs a pass over them all.
So only the fits that are kept are weighted.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from robas_ppl.calibration.scored_rows import MOST_DRAWS, ScoredRows, simulate_rows
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.streams import verdict_generator
from robas_ppl.core.verdict import Verdict
from robas_ppl.models.model import Model
from robas_ppl.posteriors import weighting
from robas_ppl.posteriors.base import Run
from robas_ppl.posteriors.density import Density
from robas_ppl.posteriors.importance import UnevenWeightsError, is_degenerate
from robas_ppl.posteriors.laplace.mode import (
    Gaussian,
    NoModeError,
    first_mode,
    lost_to_the_priors,
    mode,
)
from robas_ppl.posteriors.laplace.posterior import FEWEST_POINTS, weighted
from robas_ppl.posteriors.npl_mmd.rows import covariate_distances, far_rows
from robas_ppl.posteriors.trimming import trim

METHOD = Method("Laplace", "Laplace()", discounts_outliers=True)

# A prior in other units can hold a mean far from the rows, while the noise grows to cover them.
# Twice the log likelihood that right priors cost is at most chi-squared. Beyond this tail of it, a
# fit without priors must have a look. A false alarm costs only its time.
_CONFLICT = 0.001


def fit(model: Model, run: Run) -> Draws | None:
    """None if there is no mode, the weights fail their check, or the rows resist the priors."""
    try:
        return _fit(model, run)
    except (NoModeError, UnevenWeightsError):
        return None


def _fit(model: Model, run: Run) -> Draws | None:
    modes = _Modes(model, verdict_generator())
    last, verdict = modes.whole, Verdict(*np.zeros((2, len(model))))
    if not run.marks.leave_nothing_to_judge:
        last, verdict = trim(modes, last, modes.without_far_covariates(), run.tuning)
    verdict = verdict.marked(run.marks)
    last = modes.refit(last, ~verdict.errors)
    lost = lost_to_the_priors(modes.density, ~verdict.errors, last)
    if chdtrc(len(last.centre), 2 * lost) < _CONFLICT:
        return None

    def without(errors: Array) -> Draws:
        kept = ~errors
        peak = last if (errors == verdict.errors).all() else modes.refit(last, kept)
        found = weighted(modes.density, kept, peak, FEWEST_POINTS, run.rng)
        if not found.passes:
            raise UnevenWeightsError
        return weighting.as_draws(model, found.points, found.weights, run.rng)

    draws = replace(without(verdict.errors), verdict=verdict)
    if (verdict.errors & ~run.marks.errors).any() and not run.follows_a_level:
        with suppress(NoModeError, UnevenWeightsError):
            draws = replace(draws, untrimmed=without(run.marks.errors))
    return draws


class _Modes:
    """A `Fitter`. `whole` is its fit to all the rows."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.density, self.rng = model, Density(model), rng
        self.whole = first_mode(self.density, np.ones(len(model), bool), rng)
        self._last_scored: tuple[Gaussian, ScoredRows] | None = None

    def without_far_covariates(self) -> Gaussian:
        """A mistyped covariate bends the whole fit to its row, which then looks like any other."""
        if not self.model.covariates:
            return self.whole
        return self.refit(self.whole, ~far_rows(covariate_distances(self.model)))

    def refit(self, last: Gaussian, kept: Array) -> Gaussian:
        if is_degenerate(self.model, kept):
            raise NoModeError
        return self.whole if kept.all() else mode(self.density, kept, last)

    def score(self, fit: Gaussian) -> ScoredRows:
        if self._last_scored is None or self._last_scored[0] is not fit:
            noise = self.rng.standard_normal((MOST_DRAWS, len(fit.centre)))
            values = self.model.simulator.values(fit.centre + noise @ fit.root.T)
            self._last_scored = fit, simulate_rows(self.model, values, self.rng).scored(self.model)
        return self._last_scored[1]
