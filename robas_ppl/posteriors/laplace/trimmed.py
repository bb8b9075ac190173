"""The default's fit to a long table: trimming by Gaussians at the modes, and then the weights.

With many rows a posterior is nearly Gaussian, and each of its points costs a pass over them all. So
only the fits that are kept are weighted.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from robas_ppl.calibration.scored_rows import MOST_DRAWS, ScoredRows, simulate_rows
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.streams import verdict_generator
from robas_ppl.core.verdict import Verdict
from robas_ppl.models import covariates
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.view import View
from robas_ppl.posteriors import weighting
from robas_ppl.posteriors.base import Run
from robas_ppl.posteriors.density import Density
from robas_ppl.posteriors.importance import UnevenWeightsError, is_degenerate
from robas_ppl.posteriors.laplace.mode import Gaussian, NoModeError, first_mode, mode
from robas_ppl.posteriors.laplace.posterior import FEWEST_POINTS, weighted
from robas_ppl.posteriors.trimming import trim

METHOD = Method("Laplace", "Laplace()", discounts_outliers=True)


def fit(model: Model, run: Run) -> Draws | None:
    """None if there is no mode, or the weights fail their check."""
    try:
        return _fit(model, run)
    except (NoModeError, UnevenWeightsError):
        return None


def _fit(model: Model, run: Run) -> Draws:
    modes = _Modes(model, verdict_generator())
    last, verdict = modes.whole, Verdict(*np.zeros((2, len(model))))
    if not run.marks.leave_nothing_to_judge:
        last, verdict = trim(modes, last, last, run.tuning)
    verdict = verdict.marked(run.marks)

    def without(errors: Array) -> Draws:
        kept = ~errors
        found = weighted(modes.density, kept, modes.refit(last, kept), FEWEST_POINTS, run.rng)
        if not found.passes:
            raise UnevenWeightsError
        return weighting.as_draws(model, found.points, found.weights, run.rng)

    draws = replace(without(verdict.errors), verdict=verdict)
    if (verdict.errors & ~run.marks.errors).any():
        with suppress(NoModeError, UnevenWeightsError):
            draws = replace(draws, untrimmed=without(run.marks.errors))
    return draws


class _Modes:
    """A `Fitter`. `whole` is its fit to all the rows."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.density, self.rng = model, Density(model), rng
        self.whole = first_mode(self.density, np.ones(len(model), bool), rng)
        self._view = _sorted_view(model)
        self._last_scored: tuple[Gaussian, ScoredRows] | None = None

    def refit(self, last: Gaussian, kept: Array) -> Gaussian:
        if is_degenerate(self.model, kept):
            raise NoModeError
        return self.whole if kept.all() else mode(self.density, kept, last)

    def score(self, fit: Gaussian) -> ScoredRows:
        if self._last_scored is None or self._last_scored[0] is not fit:
            noise = self.rng.standard_normal((MOST_DRAWS, len(fit.centre)))
            values = self.model.simulator.values(fit.centre + noise @ fit.root.T)
            pool = simulate_rows(self.model, values, self.rng, self._view).pooled()
            self._last_scored = fit, ScoredRows.of(self.model, pool)
        return self._last_scored[1]


def _sorted_view(model: Model) -> View:
    """A row's simulations depend on its position. Simulating the sorted rows makes the verdict the
    same in whatever order they came. Rows that are all alike share their simulations anyway."""
    simulator = model.simulator
    if model.covariates:
        order = np.lexsort((*model.y.T, *covariates.fitted(model).T))
        padded = order[simulator.rows]
        if block := simulator.alike(model.at_rows(padded), slice(None), padded):
            return View(block, np.argsort(order)[:, None])
    return simulator.view
