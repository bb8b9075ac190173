"""The posterior's mode and curvature, by Newton's method.

Each step works in the coordinates that the last one's Hessian made round. There every parameter has
a deviation of about one, whatever its units, so one small difference of the gradient serves for all
of them. Only the gradient is compiled: JAX can take a minute over the Hessian of a common density.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.posteriors.density import Density
from robas_ppl.posteriors.lockstep import Asked, Function, Steps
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

# From points `(point, parameter)` to the values and gradients there.
_Potential = Callable[[Array], Steps[tuple[Array, Array]]]


class NoModeError(Exception):
    """Newton's method found no point at which the density has a smooth peak."""


@dataclass(frozen=True, eq=False)
class Gaussian:
    """In unconstrained space. Its covariance is `root @ root.T`."""

    centre: Array
    root: Array


def first_mode(density: Density, kept: Array, rng: np.random.Generator) -> Steps[Gaussian]:
    """From the priors' centre. That may be a saddle, as a mixture's is; then from near it."""
    centre = np.asarray(density.start.continuous)
    with suppress(NoModeError):
        _, (slope,) = yield from _potential(density, kept)(centre[None])
        start = Gaussian(centre, np.diag(np.maximum(np.abs(slope), 1) ** -0.5))
        return (yield from mode(density, kept, start))
    chain = sampler.first_chain(density.potential, density.mask(kept), density.start, rng)
    start = Gaussian(np.asarray(chain.position.continuous), np.diag(chain.inverse_mass**0.5))
    return (yield from mode(density, kept, start))


def mode(density: Density, kept: Array, start: Gaussian) -> Steps[Gaussian]:
    """Of the posterior of the `kept` rows."""
    potential, at, root = _potential(density, kept), start.centre, start.root
    for _ in range(_MOST_STEPS):
        value, slope, root, curvatures = yield from _rounded(potential, at, root)
        if np.abs(slope).max() > _ARRIVED:
            at, _ = yield from _along(potential, at, -root @ slope, value)
        elif (np.abs(curvatures) < _ROUND).all() and (np.abs(curvatures) > 1 / _ROUND).all():
            if curvatures.min() < 0:
                break
            return Gaussian(at, root)
    raise NoModeError


def lost_to_the_priors(density: Density, kept: Array, peak: Gaussian) -> Steps[float]:
    """The log likelihood that the `kept` rows gain once the priors no longer hold the mode.

    The likelihood may have no peak, as with no event, so it is climbed only while that pays.
    """
    posterior, prior = _potential(density, kept), _potential(density, np.zeros_like(kept))

    def of_the_rows(points: Array) -> Steps[tuple[Array, Array]]:
        whole, gradients = yield from posterior(points)
        priors, their_gradients = yield from prior(points)
        return whole - priors, gradients - their_gradients

    at, root, gain = peak.centre, peak.root, 0.0
    with suppress(NoModeError), np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            value, slope, root, _ = yield from _rounded(of_the_rows, at, root)
            if slope @ slope / 2 < _LEAST_GAIN:
                break
            at, lower = yield from _along(of_the_rows, at, -root @ slope, value)
            gain += value - lower
            if value - lower < _LEAST_GAIN:
                break
    return gain


def _rounded(
    potential: _Potential, at: Array, root: Array
) -> Steps[tuple[float, Array, Array, Array]]:
    """The value; the slope in new coordinates that are round here, and their root; and the
    curvatures in the old ones."""
    values, gradients = yield from potential(np.vstack([at, at + _DIFFERENCE * root.T]))
    with np.errstate(all="ignore"):
        hessian = (gradients[1:] - gradients[0]) @ root / _DIFFERENCE
    if not (np.isfinite(hessian).all() and np.isfinite(values[0])):
        raise NoModeError
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    # A negative curvature counts by its size, so that every step goes downhill. The axes are turned
    # back, since rounding error decides them once the curvatures are all alike.
    root = root @ (axes / np.sqrt(np.maximum(np.abs(curvatures), _FLATTEST))) @ axes.T
    return values[0], root.T @ gradients[0], root, curvatures


def _potential(density: Density, kept: Array) -> _Potential:
    energy = Function(density.energy(kept), density.continuous.size)

    def at(points: Array) -> Steps[tuple[Array, Array]]:
        made = yield Asked(energy, points)
        return made[:, 0], made[:, 1:]

    return at


def _along(
    potential: _Potential, at: Array, step: Array, before: float
) -> Steps[tuple[Array, float]]:
    """A lower point, and the value there.

    The step is halved until it goes down. If it does so whole, it is doubled while that pays: far
    from the data, the log of a rate or a scale would otherwise move by only one in each.
    """
    (value, further), _ = yield from potential(at + np.outer([1, 2], step))
    if value < before:
        for _ in range(_MOST_SCALINGS):
            if not further < value:
                break
            step, value = 2 * step, further
            (further,), _ = yield from potential(at + 2 * step[None])
        return at + step, value
    for _ in range(_MOST_SCALINGS):
        step = step / 2
        (value,), _ = yield from potential(at + step[None])
        if value < before:
            return at + step, value
    raise NoModeError
