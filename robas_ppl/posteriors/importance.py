"""The model's own posterior, by adaptive importance sampling from a robust fit.

A minimum-MMD fit pays for its robustness in noise. Even on Gaussian rows its centre is typically
over half a posterior deviation from Bayes's, and its bootstrap is too narrow when rows or events
are few. But it is near, so a Student t around its draws is a good first proposal. Each round
matches that proposal's mean and covariance to its own weighted points, until the weights are even.
Only densities are needed, so this compiles and runs in a fraction of a sampler's time.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize
from scipy.special import softmax

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.models.model import Model
from robas_ppl.models.tracing.staging import map_rows
from robas_ppl.posteriors.base import Posterior, axes_of
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.robust_nuts.density import Density, Position
from robas_ppl.posteriors.robust_nuts.posterior import RobustNUTS

# The draws are independent, but are laid out as chains for ArviZ.
_CHAINS, _DRAWS = 4, 100
# Points in each round. The weights are even enough when they are worth this many, which puts the
# Monte Carlo error of a mean under a twentieth of a deviation.
_POINTS, _ENOUGH = 2000, 600
# Uneven weights are tempered until they are worth this many points, from which to take moments.
_TEMPERED = 300
# Those points no longer give the covariance of more parameters than this.
_MOST_PARAMETERS, _MOST_ROUNDS = 30, 10
# Tails this heavy cover the exponential ones of a log rate or a logit with few events.
_DEGREES = 5
# Points in one batch: up to this many, or this many terms of the likelihood.
_CHUNK_POINTS, _CHUNK_TERMS = 250, 2**17


@dataclass(frozen=True)
class ImportanceSampling(Posterior):
    """What `posterior=None` takes for independent rows in which NPL-MMD finds no errors."""

    _discounts_outliers = True

    def _fit(self, model: Model, rng: np.random.Generator, progress: bool) -> Draws:
        _, pilot = NPLMMD()._bootstrap(model, rng, progress)
        draws = sample(model, pilot, rng)
        return RobustNUTS()._fit(model, rng, progress) if draws is None else draws


def sample(model: Model, pilot: Array, rng: np.random.Generator) -> Draws | None:
    """From `pilot`, unconstrained draws `(draw, parameter)`. None if the weights stay uneven."""
    if pilot.shape[1] > _MOST_PARAMETERS:
        return None
    density = Density(model)
    every = density.mask(np.ones(len(model), bool))
    chunk = int(np.clip(_CHUNK_TERMS // (every.size * model.y.shape[1]), 1, _CHUNK_POINTS))
    no_discrete, masks = np.zeros((_POINTS, 0), int), np.broadcast_to(every, (_POINTS, len(every)))
    points, weights = pilot, np.full(len(pilot), 1 / len(pilot))
    for _ in range(_MOST_ROUNDS):
        try:
            points, log_proposal = _propose(points, weights, rng)
        except np.linalg.LinAlgError:
            return None  # the points do not vary in some direction
        potentials = map_rows(density.potential, chunk, Position(points, no_discrete), masks)
        log_weights = -potentials - log_proposal
        possible = np.isfinite(log_weights)
        if possible.sum() < _ENOUGH:
            return None
        points, log_weights = points[possible], log_weights[possible]
        if _effective(log_weights) >= _ENOUGH:
            return _as_draws(model, points[_resample(softmax(log_weights), rng)])
        weights = _tempered(log_weights)
    return None


def _propose(points: Array, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points from a Student t scaled by these, and their log density up to a constant."""
    centre, size = weights @ points, points.shape[1]
    root = np.linalg.cholesky((points - centre).T * weights @ (points - centre))
    noise = rng.standard_normal((_POINTS, size))
    noise /= np.sqrt(rng.chisquare(_DEGREES, (_POINTS, 1)) / _DEGREES)
    log_density = -(_DEGREES + size) / 2 * np.log1p((noise**2).sum(axis=1) / _DEGREES)
    return centre + noise @ root.T, log_density


def _effective(log_weights: Array) -> float:
    """Kish's effective number of points."""
    return float(1 / (softmax(log_weights) ** 2).sum())


def _tempered(log_weights: Array) -> Array:
    """The weights to the highest power, up to one, at which they are worth `_TEMPERED` points."""

    def surplus(log_power: float) -> float:
        return _effective(np.exp(log_power) * log_weights) - _TEMPERED

    flat = np.log(np.finfo(float).tiny) * 1.1  # the power underflows, and all weights are equal
    log_power = 0.0 if surplus(0.0) >= 0 else optimize.bisect(surplus, flat, 0.0, xtol=0.05)
    return softmax(np.exp(log_power) * log_weights)


def _resample(weights: Array, rng: np.random.Generator) -> Array:
    """Systematic resampling, which repeats the fewest points, in a random order."""
    levels = (np.arange(_CHAINS * _DRAWS) + rng.uniform()) / (_CHAINS * _DRAWS)
    return rng.permutation(np.searchsorted(weights.cumsum()[:-1], levels))


def _as_draws(model: Model, points: Array) -> Draws:
    simulator = model.simulator
    values = simulator.values(points)
    samples = simulator.layout.split(values) | simulator.deterministics(values)
    samples = {name: v.reshape(_CHAINS, _DRAWS, *v.shape[1:]) for name, v in samples.items()}
    return Draws(samples, axes_of(model, samples), np.ones((_CHAINS, _DRAWS), bool))
