"""Points in unconstrained space, weighted from a proposal to the posterior."""

import numpy as np
from scipy.special import softmax

from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.models.model import Model
from robas_ppl.models.tracing.staging import map_rows
from robas_ppl.posteriors.base import axes_of
from robas_ppl.posteriors.density import Density

# The default's draws are independent, but are laid out as chains for ArviZ.
_CHAINS, _DRAWS = 4, 100
# Tails this heavy cover the exponential ones of a log rate or a logit with few events.
_DEGREES = 5
# Points in one batch: up to this many, or this many terms of the likelihood.
_CHUNK_POINTS, _CHUNK_TERMS = 250, 2**17


def weighted_points(
    density: Density, kept: Array, centre: Array, root: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """From a Student t whose scale matrix is `root @ root.T`, and their log weights under the
    posterior of the `kept` rows. Points at which that has no density are dropped."""
    noise = rng.standard_normal((count, len(centre)))
    noise /= np.sqrt(rng.chisquare(_DEGREES, (count, 1)) / _DEGREES)
    log_proposal = -(_DEGREES + len(centre)) / 2 * np.log1p((noise**2).sum(axis=1) / _DEGREES)
    points = centre + noise @ root.T
    terms = density.mask(kept).size * density.model.columns.size
    chunk = int(np.clip(_CHUNK_TERMS // terms, 1, _CHUNK_POINTS))
    log_weights = -map_rows(density.energy(kept), chunk, points) - log_proposal
    possible = np.isfinite(log_weights)
    return points[possible], log_weights[possible]


def moments(points: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean, and the Cholesky factor of the covariance."""
    centre = weights @ points
    return centre, np.linalg.cholesky((points - centre).T * weights @ (points - centre))


def effective_size(log_weights: Array) -> float:
    """Kish's effective number of points."""
    return float(1 / (softmax(log_weights) ** 2).sum())


def resampled(
    points: Array, weights: Array, rng: np.random.Generator, count: int = _CHAINS * _DRAWS
) -> Array:
    """By systematic resampling, which repeats the fewest points, in a random order."""
    levels = (np.arange(count) + rng.uniform()) / count
    return points[rng.permutation(np.searchsorted(weights.cumsum()[:-1], levels))]


def as_draws(model: Model, points: Array, weights: Array, rng: np.random.Generator) -> Draws:
    """For a model whose rows are independent."""
    simulator = model.simulator
    values = simulator.values(resampled(points, weights, rng))
    samples = simulator.layout.split(values) | simulator.deterministics(values)
    samples = {name: v.reshape(_CHAINS, _DRAWS, *v.shape[1:]) for name, v in samples.items()}
    return Draws(samples, axes_of(model, samples), np.ones((_CHAINS, _DRAWS), bool))
