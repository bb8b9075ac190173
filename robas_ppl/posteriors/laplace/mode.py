"""The posterior's mode and curvature, by Newton's method.

Each step works in the coordinates that the last one's Hessian made round. There every parameter has
a deviation of about one, whatever its units, so one small difference of the gradient serves for all
of them. Only the gradient is compiled: JAX can take a minute over the Hessian of a common density.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import jax
import numpy as np

from robas_ppl.core.data import Array, ceil_div
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.models.tracing.staging import Staged
from robas_ppl.posteriors.density import Density, Position
from robas_ppl.posteriors.robust_nuts import sampler

_MOST_STEPS = 100
# In deviations: the difference that gives the Hessian, and the distance that counts as arrived.
_DIFFERENCE, _ARRIVED = 1e-4, 0.03
# A direction without curvature is widened by no more than a thousand times in one step.
_FLATTEST = 1e-6
# The coordinates are round once the curvature in every direction is within this factor of one.
_ROUND = 2.0
# A step is halved, or doubled, at most this many times.
_MOST_SCALINGS = 40

# In the log likelihood: a step that gains less is a third of a deviation, or shorter.
_LEAST_GAIN = 0.05
# Points in one call: up to this many, or this many terms of the likelihood.
_CHUNK_POINTS, _CHUNK_TERMS = 10, 2**13

# From points `(point, parameter)` to the values and gradients there.
_Potential = Callable[[Array], tuple[Array, Array]]


class NoModeError(Exception):
    """Newton's method found no point at which the density has a smooth peak."""


@dataclass(frozen=True, eq=False)
class Gaussian:
    """In unconstrained space. Its covariance is `root @ root.T`."""

    centre: Array
    root: Array


def first_mode(density: Density, kept: Array, rng: np.random.Generator) -> Gaussian:
    """From the priors' centre. That may be a saddle, as a mixture's is; then from near it."""
    centre = np.asarray(density.start.continuous)
    with suppress(NoModeError):
        slope = _potential(density, kept)(centre[None])[1][0]
        return mode(density, kept, Gaussian(centre, np.diag(np.maximum(np.abs(slope), 1) ** -0.5)))
    chain = sampler.first_chain(density.potential, density.mask(kept), density.start, rng)
    start = Gaussian(np.asarray(chain.position.continuous), np.diag(chain.inverse_mass**0.5))
    return mode(density, kept, start)


def mode(density: Density, kept: Array, start: Gaussian) -> Gaussian:
    """Of the posterior of the `kept` rows."""
    potential, at, root = _potential(density, kept), start.centre, start.root
    for _ in range(_MOST_STEPS):
        value, slope, root, curvatures = _rounded(potential, at, root)
        if np.abs(slope).max() > _ARRIVED:
            at = _along(potential, at, -root @ slope, value)
        elif (np.abs(curvatures) < _ROUND).all() and (np.abs(curvatures) > 1 / _ROUND).all():
            if curvatures.min() < 0:
                break
            return Gaussian(at, root)
    raise NoModeError


def lost_to_the_priors(density: Density, kept: Array, peak: Gaussian) -> float:
    """The log likelihood that the `kept` rows gain once the priors no longer hold the mode.

    The likelihood may have no peak, as with no event, so it is climbed only while that pays.
    """
    posterior, prior = _potential(density, kept), _potential(density, np.zeros_like(kept))

    def of_the_rows(points: Array) -> tuple[Array, Array]:
        (whole, gradients), (priors, their_gradients) = posterior(points), prior(points)
        return whole - priors, gradients - their_gradients

    at, root, gain = peak.centre, peak.root, 0.0
    with suppress(NoModeError), np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            value, slope, root, _ = _rounded(of_the_rows, at, root)
            if slope @ slope / 2 < _LEAST_GAIN:
                break
            at = _along(of_the_rows, at, -root @ slope, value)
            gain += (step := value - of_the_rows(at[None])[0][0])
            if step < _LEAST_GAIN:
                break
    return gain


def _rounded(potential: _Potential, at: Array, root: Array) -> tuple[float, Array, Array, Array]:
    """The value; the slope in new coordinates that are round here, and their root; and the
    curvatures in the old ones."""
    values, gradients = potential(np.vstack([at, at + _DIFFERENCE * root.T]))
    with np.errstate(all="ignore"):
        hessian = (gradients[1:] - gradients[0]) @ root / _DIFFERENCE
    if not (np.isfinite(hessian).all() and np.isfinite(values[0])):
        raise NoModeError
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    # A negative curvature counts by its size, so that every step goes downhill. The axes are turned
    # back, since rounding error decides them once the curvatures are all alike.
    root = root @ (axes / np.sqrt(np.maximum(np.abs(curvatures), _FLATTEST))) @ axes.T
    return values[0], root.T @ gradients[0], root, curvatures


@compiled()
def _with_gradients(
    potential: Staged, mask: jax.Array, points: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def energy(point: jax.Array) -> jax.Array:
        return potential(Position(point, np.zeros(0, int)), mask)

    return jax.lax.map(jax.value_and_grad(energy), points)


def _potential(density: Density, kept: Array) -> _Potential:
    """A call takes longer than a small model's gradient does, so each is for several points."""
    mask = density.mask(kept)
    terms = mask.size * density.model.columns.size
    most = min(density.continuous.size + 1, _CHUNK_POINTS)
    chunk = int(np.clip(_CHUNK_TERMS // terms, 1, most))

    def at(points: Array) -> tuple[Array, Array]:
        padded = np.resize(points, (ceil_div(len(points), chunk), chunk, points.shape[1]))
        parts = [_with_gradients(density.potential, mask, some) for some in padded]
        values, gradients = (np.concatenate(p)[: len(points)] for p in zip(*parts, strict=True))
        return values, gradients

    return at


def _along(potential: _Potential, at: Array, step: Array, before: float) -> Array:
    """The step is halved until it goes down. If it does so whole, it is doubled while that pays:
    far from the data, the log of a rate or a scale would otherwise move by only one in each."""
    value, further = potential(at + np.outer([1, 2], step))[0]
    if value < before:
        for _ in range(_MOST_SCALINGS):
            if not further < value:
                break
            step, value = 2 * step, further
            (further,) = potential(at + 2 * step[None])[0]
        return at + step
    for _ in range(_MOST_SCALINGS):
        step = step / 2
        if potential(at + step[None])[0] < before:
            return at + step
    raise NoModeError
