"""The MMD's metric on the parameters. Steps measured in it do not depend on any units.

The objective is `|μ(θ) - t|²` plus a constant, where `μ` and `t` are the mean features of the model
and of the data. With `J = ∂μ/∂θ`, a small step `δ` moves the model by an MMD² of `δᵀ G δ`, where
`G = J Jᵀ`. Leaving out the curvature of `μ`, the objective's Hessian is `2 G`, so the Gauss-Newton
step for a gradient `g` is `-G⁻¹ g / 2`.
"""

import numpy as np

from robas_ppl.core.data import Array

# An eigenvalue below this, beside a unit diagonal, is rounding error.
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
    ridged, redundant = ridge > 0, np.zeros(len(ridge), bool)
    if ridged.any() and not ridged.all():
        values, vectors = np.linalg.eigh(gram[np.ix_(~ridged, ~ridged)])
        spanned = values > _NULL
        overlaps = gram[np.ix_(ridged, ~ridged)] @ vectors[:, spanned]
        effect = gram.diagonal()[ridged]
        own_effect = effect - (overlaps**2 / values[spanned]).sum(axis=1)
        redundant[ridged] = own_effect < np.minimum(_REDUNDANT * effect, ridge[ridged])
    return redundant


class Metric:
    """`G = J Jᵀ`, or with `diagonal` only its diagonal, plus a ridge on that diagonal.

    Attributes
    ----------
    sensitivity, used
        The diagonal of `J Jᵀ`, and where it is not zero.
    scales, values, vectors
        `G = S V diag(values) Vᵀ S`, with `S = diag(scales)` taking out the parameters' units, and
        `V = vectors`. If `diagonal`, `V` is the identity and `vectors` is None.
    """

    def __init__(self, jacobian: Array, ridge: Array, diagonal: bool) -> None:
        self.jacobian, self.diagonal = jacobian, diagonal
        self.sensitivity = np.einsum("pf,pf->p", jacobian, jacobian)
        self.used = self.sensitivity > 0
        self.scales = np.sqrt(np.where(self.used, self.sensitivity + ridge, 1.0))
        self.values, self.vectors = self.used.astype(float), None
        if not diagonal:
            scaled = jacobian / self.scales[:, None]
            gram, scaled_ridge = scaled @ scaled.T, self.used * ridge / self.scales**2
            # Zero rows and columns make the redundant parameters null directions, which stay put.
            moving = ~_redundant(gram, scaled_ridge)
            matrix = (gram + np.diag(scaled_ridge)) * np.outer(moving, moving)
            self.values, self.vectors = np.linalg.eigh(matrix)

    def _rotated(self, v: Array) -> Array:
        return v if self.vectors is None else v @ self.vectors

    def step(self, gradient: Array, damping: float = 0.0) -> Array:
        """The Gauss-Newton step. Directions that change nothing are left alone."""
        inverses = np.where(self.values > _NULL, 1 / (np.maximum(self.values, _NULL) + damping), 0)
        step = self._rotated(gradient / self.scales) * inverses
        if self.vectors is not None:
            step = step @ self.vectors.T
        return -0.5 * self.used * step / self.scales

    def whiten(self, steps: Array) -> Array:
        """Coordinates in which the length of a step is the MMD that it moves the model."""
        return self._rotated(steps * self.scales) * np.sqrt(np.maximum(self.values, 0))

    def null_directions(self) -> Array:
        """Rows that span the steps which change nothing, in scaled coordinates."""
        null = self.values <= _NULL
        if self.vectors is None:
            return (np.flatnonzero(null)[:, None] == np.arange(len(null))).astype(float)
        return self.vectors.T[null]
