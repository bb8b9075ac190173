"""The model's own posterior, by adaptive importance sampling from a robust fit.

A minimum-MMD fit pays for its robustness in noise. Even on Gaussian rows its centre is typically
over half a posterior deviation from Bayes's, and its bootstrap is too narrow when rows or events
are few. But it is near, so a Student t around its draws is a good first proposal. Each round
matches that proposal's mean and covariance to its own weighted points, until the weights are even.
Only densities are needed, so this compiles and runs in a fraction of a sampler's time.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize
from scipy.special import softmax

from robas_ppl.calibration.calibration import score_by_central_draws
from robas_ppl.calibration.scored_rows import ScoredRows, simulate_rows
from robas_ppl.calibration.tuning import Tuning
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.streams import verdict_generator
from robas_ppl.core.verdict import Verdict
from robas_ppl.models.model import Model
from robas_ppl.posteriors.base import Run
from robas_ppl.posteriors.density import Density
from robas_ppl.posteriors.trimming import trim
from robas_ppl.posteriors.weighting import (
    as_draws,
    effective_size,
    moments,
    resampled,
    weighted_points,
)

METHOD = Method("ImportanceSampling", "ImportanceSampling()", discounts_outliers=True)

# Points in each round. The weights are even enough when they are worth this many, which puts the
# Monte Carlo error of a mean under a twentieth of a deviation.
_POINTS, _ENOUGH = 2000, 600
# Uneven weights are tempered until they are worth this many points, from which to take moments.
_TEMPERED = 300
# Those points no longer give the covariance of more parameters than this.
MOST_PARAMETERS, _MOST_ROUNDS = 30, 10


class UnevenWeightsError(Exception):
    """The proposals did not reach the posterior."""


@dataclass(frozen=True, eq=False)
class _Points:
    """In unconstrained space, `(point, parameter)`. The bootstrap's have no weights."""

    points: Array
    weights: Array | None = None


def fit(model: Model, ordered: Model, positions: Array, pilot: Array, run: Run) -> Draws:
    """From the bootstrap's draws `pilot`, of the model with its rows moved to these `positions`."""
    start, verdict = _Points(pilot), Verdict(*np.zeros((2, len(model))))
    sampler, whole = _Sampler(ordered, verdict_generator(), run.tuning), None
    with suppress(UnevenWeightsError):
        whole = sampler.refit(start, np.ones(len(model), bool))
    if not run.marks.leave_nothing_to_judge:
        start, verdict = trim(sampler, whole, start, run.tuning)
    verdict = verdict.at(positions).marked(run.marks)
    sampler = _Sampler(model, run.rng, run.tuning, sampler.density if ordered is model else None)
    draws = sampler.draws(
        sampler.refit(start if verdict.errors.any() else whole or start, ~verdict.errors)
    )
    if (verdict.errors & ~run.marks.errors).any():
        with suppress(UnevenWeightsError):
            untrimmed = sampler.refit(whole or start, ~run.marks.errors)
            draws = replace(draws, untrimmed=sampler.draws(untrimmed))
    return replace(draws, verdict=verdict)


def is_degenerate(model: Model, kept: Array) -> bool:
    """Whether a continuous outcome never varies. Its scale then has no proper posterior."""
    return not model.graph.discrete and not np.ptp(model.y[kept], axis=0).all()


class _Sampler:
    """A `Fitter`."""

    def __init__(
        self, model: Model, rng: np.random.Generator, tuning: Tuning, density: Density | None = None
    ) -> None:
        self.model, self.density, self.rng, self.tuning = (
            model,
            density or Density(model),
            rng,
            tuning,
        )
        self._fits: dict[bytes, _Points] = {}

    def refit(self, last: _Points, kept: Array) -> _Points:
        if kept.tobytes() not in self._fits:
            self._fits[kept.tobytes()] = self._fit(last, kept)
        return self._fits[kept.tobytes()]

    def _fit(self, last: _Points, kept: Array) -> _Points:
        if is_degenerate(self.model, kept):
            raise UnevenWeightsError
        points, weights = last.points, last.weights
        if weights is None:
            weights = np.full(len(points), 1 / len(points))
        for _ in range(_MOST_ROUNDS):
            try:
                centre, root = moments(points, weights)
            except np.linalg.LinAlgError:
                break  # the points do not vary in some direction
            points, log_weights = weighted_points(
                self.density, kept, centre, root, _POINTS, self.rng
            )
            if len(points) < _ENOUGH:
                break
            if effective_size(log_weights) >= _ENOUGH:
                return _Points(points, softmax(log_weights))
            weights = _tempered(log_weights)
        raise UnevenWeightsError

    def score(self, fit: _Points) -> ScoredRows:
        if fit.weights is None:
            values = self.model.simulator.values(fit.points)
            return score_by_central_draws(self.model, values, self.tuning)
        values = self.model.simulator.values(resampled(fit.points, fit.weights, self.rng))
        return simulate_rows(self.model, values, self.rng).scored(self.model)

    def draws(self, fit: _Points) -> Draws:
        assert fit.weights is not None
        return as_draws(self.model, fit.points, fit.weights, self.rng)


def _tempered(log_weights: Array) -> Array:
    """The weights to the highest power, up to one, at which they are worth `_TEMPERED` points."""

    def surplus(log_power: float) -> float:
        return effective_size(np.exp(log_power) * log_weights) - _TEMPERED

    flat = np.log(np.finfo(float).tiny) * 1.1  # the power underflows, and all weights are equal
    log_power = 0.0 if surplus(0.0) >= 0 else optimize.bisect(surplus, flat, 0.0, xtol=0.05)
    return softmax(np.exp(log_power) * log_weights)
