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

_Potential = Callable[[Array], tuple[float, Array]]


class NoModeError(Exception):
    """Newton's method found no point at which the density has a smooth peak."""


@dataclass(frozen=True, eq=False)
class Gaussian:
    """In unconstrained space. Its covariance is `root @ root.T`."""

    centre: Array
    root: Array


def first_mode(density: Density, kept: Array, rng: np.random.Generator) -> Gaussian:
    """From the priors' centre. That may be a saddle, as a mixture's is; then from near it."""
    mask = density.mask(kept)

    def from_chain(chain: sampler.Chain) -> Gaussian:
        start = Gaussian(np.asarray(chain.position.continuous), np.diag(chain.inverse_mass**0.5))
        return mode(density, kept, start)

    if central := sampler.chain_at(density.potential, mask, density.start):
        with suppress(NoModeError):
            return from_chain(central)
    return from_chain(sampler.first_chain(density.potential, mask, density.start, rng))


def mode(density: Density, kept: Array, start: Gaussian) -> Gaussian:
    """Of the posterior of the `kept` rows."""
    mask = density.mask(kept)

    def potential(at: Array) -> tuple[float, Array]:
        state = sampler.state_at(density.potential, mask, Position.of(at))
        return float(state.potential), np.asarray(state.gradient)

    at, root = start.centre, start.root
    for _ in range(_MOST_STEPS):
        value, gradient = potential(at)
        with np.errstate(all="ignore"):
            moved = np.array([potential(at + _DIFFERENCE * axis)[1] for axis in root.T])
            hessian = (moved - gradient) @ root / _DIFFERENCE
        if not np.isfinite(hessian).all():
            break
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        # A negative curvature counts by its size, so that every step goes downhill. The axes are
        # turned back, since rounding error decides them once the curvatures are all alike.
        root = root @ (axes / np.sqrt(np.maximum(np.abs(curvatures), _FLATTEST))) @ axes.T
        slope = root.T @ gradient
        if np.abs(slope).max() > _ARRIVED:
            at = _along(potential, at, -root @ slope, value)
        elif (np.abs(curvatures) < _ROUND).all() and (np.abs(curvatures) > 1 / _ROUND).all():
            if curvatures.min() < 0:
                break
            return Gaussian(at, root)
    raise NoModeError


def _along(potential: _Potential, at: Array, step: Array, before: float) -> Array:
    """The step is halved until it goes down. If it does so whole, it is doubled while that pays:
    far from the data, the log of a rate or a scale would otherwise move by only one in each."""
    value = potential(at + step)[0]
    if value < before:
        for _ in range(_MOST_SCALINGS):
            if not (further := potential(at + 2 * step)[0]) < value:
                break
            step, value = 2 * step, further
        return at + step
    for _ in range(_MOST_SCALINGS):
        step = step / 2
        if potential(at + step)[0] < before:
            return at + step
    raise NoModeError
