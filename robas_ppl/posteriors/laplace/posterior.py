"""The `Laplace` setting, and the check of its weights."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from robas_ppl.core import checks
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.models.model import Model
from robas_ppl.models.validation import require_valid_data
from robas_ppl.posteriors import lockstep, weighting
from robas_ppl.posteriors.base import Posterior, Run, axes_of
from robas_ppl.posteriors.density import Density, Position
from robas_ppl.posteriors.laplace.mode import Gaussian, NoModeError, first_mode
from robas_ppl.posteriors.mcmc import require_density

# Each of Newton's steps takes a gradient for each parameter, and the weights seldom pass with more.
MOST_PARAMETERS = 200
# Points that are weighted: this many for each draw, and enough for the check to see their tail.
_POINTS_PER_DRAW, FEWEST_POINTS = 2, 1000
# Beyond this Pareto shape, importance sampling is not to be trusted (Vehtari, Simpson, Gelman, Yao
# and Gabry, 2024, "Pareto smoothed importance sampling").
_MOST_PARETO_K = 0.7
# With this many effective points, the Monte Carlo error of a mean is a tenth of its deviation.
_LEAST_EFFECTIVE = 100
# This many give a variance to a fifth, which is near enough for a second proposal.
_FOR_MOMENTS = 50


@dataclass(frozen=True)
class Weighted:
    """Points in unconstrained space, their smoothed weights, and the two figures of the check."""

    points: Array
    weights: Array
    pareto_k: float
    effective: float

    @property
    def passes(self) -> bool:
        return self.pareto_k <= _MOST_PARETO_K and self.effective >= _LEAST_EFFECTIVE


def weighted(
    density: Density, kept: Array, gaussian: Gaussian, count: int, rng: np.random.Generator
) -> Weighted:
    """The points have heavier tails than the Gaussian's, so that a skewed posterior is covered.

    One that is very skewed, as a dispersion's is when counts are small, reaches beyond even those.
    If the smoothed weights still give its mean and covariance, the points are drawn once more
    around these.
    """
    found = _weighted_once(density, kept, gaussian, count, rng)
    smoothed = 1 / (found.weights @ found.weights)
    if found.passes or smoothed < max(_FOR_MOMENTS, 2 * len(gaussian.centre)):
        return found
    matched = Gaussian(*weighting.moments(found.points, found.weights))
    return _weighted_once(density, kept, matched, count, rng)


def _weighted_once(
    density: Density, kept: Array, gaussian: Gaussian, count: int, rng: np.random.Generator
) -> Weighted:
    from arviz_stats.base import array_stats  # here, since it imports Matplotlib

    points, log_weights = weighting.weighted_points(
        density, kept, gaussian.centre, gaussian.root, count, rng
    )
    if not len(points):
        raise NoModeError
    effective, pareto_k = weighting.effective_size(log_weights), np.inf
    # ArviZ takes a log likelihood, whose negative is the log weight. It refuses too short a tail.
    with suppress(ValueError), np.errstate(all="ignore"):
        smoothed, shape = array_stats.psislw(-log_weights)
        if not np.isnan(smoothed).any():
            log_weights, pareto_k = smoothed, float(shape)
    return Weighted(points, softmax(log_weights), pareto_k, effective)


@dataclass(frozen=True)
class Laplace(Posterior):
    """A Gaussian at the posterior's mode, with importance weights that correct it to the posterior.

    It is much quicker than `NUTS` for a model with few parameters or many rows, and like `NUTS` it
    trusts every row. A warning says when the weights are too uneven to trust. They cannot show a
    second mode.

    Parameters
    ----------
    draws
        The number of draws, which are resampled by the weights.
    """

    draws: int = 1000

    _takes_any_model = True

    def __post_init__(self) -> None:
        checks.count("draws", self.draws, 4, 1_000_000)

    def _fit(self, model: Model, run: Run) -> Draws:
        require_valid_data(model)
        require_density(model)
        every, count = np.ones(len(model), bool), max(_POINTS_PER_DRAW * self.draws, FEWEST_POINTS)
        try:
            density = _smooth_density(model)
            peak = lockstep.alone(first_mode(density, every, run.rng))
            found = weighted(density, every, peak, count, run.rng)
        except NotImplementedError as error:
            raise ModelError(
                f"Laplace needs the model's gradient in JAX, and cannot have it ({error}). Use "
                "NUTS()."
            ) from error
        except NoModeError:
            raise ModelError(
                "Laplace found no smooth peak of this posterior. A centred hierarchy has none, nor "
                "has a density with a corner or an edge there. Use NUTS(), or leave posterior "
                "unset."
            ) from None
        points = weighting.resampled(found.points, found.weights, run.rng, self.draws)
        samples = density.samples(Position.of(points), chains=1)
        figures = {"pareto_k": f"{found.pareto_k:.2f}", "effective_draws": f"{found.effective:.0f}"}
        return Draws(
            samples,
            axes_of(model, samples),
            np.ones((1, self.draws), bool),
            notes=() if found.passes else (_uneven(found),),
            attributes=figures,
        )


def _smooth_density(model: Model) -> Density:
    sites = model.graph.sites
    if discrete := [name for name, site in sites.items() if site.start is None]:
        raise ModelError(
            f"Laplace needs continuous parameters, but {discrete} are discrete. Use NUTS(), or "
            "leave posterior unset."
        )
    density = Density(model)
    if not 0 < (size := density.continuous.size) <= MOST_PARAMETERS:
        raise ModelError(
            f"Laplace takes from 1 to {MOST_PARAMETERS} parameters, but the model has {size:,}. "
            "Use NUTS(), or leave posterior unset."
        )
    return density


def _uneven(found: Weighted) -> Note:
    return Note(
        Kind.UNEVEN_WEIGHTS,
        f"The posterior is too far from a Gaussian for Laplace, so these draws may be wrong. The "
        f"weights have a Pareto k of {found.pareto_k:.2f} and are worth {found.effective:.0f} "
        f"draws, where at most {_MOST_PARETO_K} and at least {_LEAST_EFFECTIVE} are needed. Use "
        "NUTS(), or leave posterior unset.",
    )
