"""The MMD's metric on the parameters. Steps measured in it do not depend on any units."""

import numpy as np

from robas_ppl.core.data import Array

_NULL = 1e-12
# A parameter is redundant if the others can make all but this share of its squared effect. It is
# well above the rounding error of a nearly collinear basis, such as a Gaussian process's.
_REDUNDANT = 1e-6


def _redundant(gram: Array, ridge: Array) -> Array:
    """The parameters with a ridge whose whole effect the parameters without one can make.

    The scale in `mu + tau * z` is one. Only the ridge would limit a step that trades `tau` for `z`,
    and that trade is curved, so such steps feed on each other's errors. With `tau` held still the
    model is linear, and can reach all the same distributions.

    `gram` is `J @ J.T`, and `ridge` the ridge, both scaled so that their diagonals add up to one.
    """
    bounded, redundant = ridge > 0, np.zeros(len(ridge), bool)
    if bounded.any() and not bounded.all():
        values, vectors = np.linalg.eigh(gram[np.ix_(~bounded, ~bounded)])
        spanned = values > _NULL
        overlaps = gram[np.ix_(bounded, ~bounded)] @ vectors[:, spanned]
        effect = gram.diagonal()[bounded]
        own_effect = effect - (overlaps**2 / values[spanned]).sum(axis=1)
        redundant[bounded] = own_effect < np.minimum(_REDUNDANT * effect, ridge[bounded])
    return redundant


class Metric:
    """`J @ J.T`, or with `diagonal` only its diagonal, plus a ridge."""

    def __init__(self, jacobian: Array, ridge: Array, diagonal: bool) -> None:
        self.jacobian, self.diagonal = jacobian, diagonal
        self.sensitivity = np.einsum("pf,pf->p", jacobian, jacobian)
        self.used = self.sensitivity > 0
        self.root = np.sqrt(np.where(self.used, self.sensitivity + ridge, 1.0))
        self.values, self.vectors = self.used * 1.0, None
        if not diagonal:
            scaled = jacobian / self.root[:, None]
            gram, scaled_ridge = scaled @ scaled.T, self.used * ridge / self.root**2
            moving = ~_redundant(gram, scaled_ridge)
            matrix = (gram + np.diag(scaled_ridge)) * np.outer(moving, moving)
            self.values, self.vectors = np.linalg.eigh(matrix)

    def _rotated(self, v: Array) -> Array:
        return v if self.vectors is None else v @ self.vectors

    def step(self, gradient: Array, damping: float = 0.0) -> Array:
        """The Gauss-Newton step. Directions that change nothing are left alone."""
        gains = (self.values > _NULL) / (np.maximum(self.values, _NULL) + damping)
        step = self._rotated(gradient / self.root) * gains
        return (
            -0.5 * self.used * (step if self.vectors is None else step @ self.vectors.T) / self.root
        )

    def whiten(self, steps: Array) -> Array:
        """Coordinates in which the length of a step is the MMD that it moves the model."""
        return self._rotated(steps * self.root) * np.sqrt(np.maximum(self.values, 0))

    def null_directions(self) -> Array:
        """Rows that span the steps which change nothing, in scaled coordinates."""
        null = self.values <= _NULL
        if self.vectors is None:
            return 1.0 * (np.flatnonzero(null)[:, None] == np.arange(len(null)))
        return self.vectors.T[null]
