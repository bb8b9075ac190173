"""The MMD's metric on the parameters. Steps measured in it do not depend on any units."""

import numpy as np

from robas_ppl.data import Array

_NULL = 1e-12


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
            matrix = scaled @ scaled.T + np.diag(self.used * ridge / self.root**2)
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
