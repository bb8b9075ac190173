"""The Jacobian `J` from which the metric is made, as pure JAX functions.

For `F` standard normal frequencies `ω`, the random Fourier features `φ(z) = (cos ωz, sin ωz) / √F`
have `φ(a) · φ(b) ≈ exp(-|a - b|² / 2)`. So the MMD between two models is about the distance between
their mean features, and `J` is the derivative of

    θ ↦ (√mass_c E φ(Y_c), for each cell c).

The metric only shapes the steps, so the Gaussian kernel's features serve for every kernel.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from robas_ppl.models.graph import DIFFERENCES, SCORE
from robas_ppl.models.tracing.compiling import compiled
from robas_ppl.posteriors.npl_mmd import objective
from robas_ppl.posteriors.npl_mmd.objective import Plan, Problem, Tensor

# A row this many spreads from its simulations, lengthscale included, is beyond the kernel's reach.
_REACH = 4.0


class Features(NamedTuple):
    """`frequencies` are `(columns, F)`.

    With a `sketch`, only its rows' combinations of the features are differentiated. Each costs one
    reverse pass, however many parameters there are.
    """

    frequencies: Tensor
    sketch: Tensor | None


class Linearised(NamedTuple):
    """The objective, its gradient, and `J`, `(parameters, features)`.

    `bandwidth` is the features' lengthscale, in those of the kernel. It is one for the MMD, and the
    distance to the data for the energy distance, which has no lengthscale of its own.
    """

    loss: jax.Array
    gradient: jax.Array
    jacobian: jax.Array
    bandwidth: jax.Array


class _Estimate(NamedTuple):
    """All that one start's objective depends on, besides θ."""

    plan: Plan
    problem: Problem
    keys: jax.Array
    weights: jax.Array
    energy: jax.Array
    frequencies: Tensor

    def simulate(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        return objective.simulate(self.plan, self.problem, theta, self.keys)

    def loss(self, z: jax.Array, log_ratio: jax.Array) -> jax.Array:
        return objective.loss(self.plan, self.problem, z, log_ratio, self.weights, self.energy)

    def bandwidth(self, z: jax.Array) -> jax.Array:
        """For the energy distance, the geometric mean of `√(1 + |z - y|²)`."""
        targets = objective.scaled(self.problem, self.problem.targets)
        logs = jnp.log(objective.squared_distances(z, targets) + 1).mean(1)
        return jnp.where(self.energy, jnp.exp((self.weights * logs).sum() / 2), 1.0)

    def waves(self, z: jax.Array, bandwidth: jax.Array) -> tuple[jax.Array, jax.Array]:
        angles = z @ self.frequencies / bandwidth
        return jnp.cos(angles), jnp.sin(angles)

    def amplitudes(self) -> jax.Array:
        """`√(mass / F)` for each cell."""
        return jnp.sqrt(objective.cell_masses(self.weights) / self.frequencies.shape[1])[:, None]

    def within_reach(self, z: jax.Array) -> jax.Array | float:
        """A factor on each cell's features: one, but falling fast for a row beyond the kernel.

        Such a row adds no curvature to the objective. If a mistyped covariate put it there, it
        would still swamp the metric, and make the steps in that covariate's slope far too short.
        """
        if self.problem.cells == 1:
            return 1.0
        # Each row's own outcome is the origin of its `z`.
        squared = (z.mean(1) ** 2 / (1 + z.var(1))).mean(-1, keepdims=True)
        return jnp.where(self.energy, 1.0, _REACH**2 / jnp.maximum(squared, _REACH**2))


def _by_tangents(estimate: _Estimate, theta: jax.Array) -> Linearised:
    """One forward pass per parameter. With scores `s`, `∇ E φ = E[φ'(Y) ∇Y + φ(Y) (s - s̄)]`."""

    def along(tangent: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        (z, _), (dz, score) = jax.jvp(estimate.simulate, (theta,), (tangent,))
        return z, dz, score

    z, dz, score = jax.vmap(along, out_axes=(None, 0, 0))(jnp.eye(len(theta)))
    bandwidth = estimate.bandwidth(z)
    value, (in_z, in_ratio) = jax.value_and_grad(estimate.loss, (0, 1))(z, jnp.zeros(z.shape[:2]))
    cos, sin = estimate.waves(z, bandwidth)
    frequencies = jnp.tile(estimate.frequencies, 2)
    feature_slopes = jnp.concatenate([-sin, cos], -1)[:, :, None] * frequencies / bandwidth
    # The axes are parameter, cell, simulation, column (d) and feature.
    jacobian = jnp.einsum("pcsd,csdf->pcf", dz, feature_slopes)
    gradient = (dz * in_z).sum((1, 2, 3))
    if estimate.plan.estimator == SCORE:
        centred = score - score.mean(-1, keepdims=True)
        jacobian += jnp.einsum("pcs,csf->pcf", centred, jnp.concatenate([cos, sin], -1))
        gradient += (score * in_ratio).sum((1, 2))
    jacobian *= estimate.within_reach(z)
    jacobian = estimate.amplitudes() * jacobian / z.shape[1]
    return Linearised(value, gradient, jacobian.reshape(len(theta), -1), bandwidth)


def _by_mean_features(
    estimate: _Estimate, theta: jax.Array, increments: jax.Array, sketch: Tensor | None
) -> Linearised:
    """Differentiate the mean features whole: in reverse along a sketch, or else by differences."""
    z, log_probability = estimate.simulate(theta)
    bandwidth, within_reach = estimate.bandwidth(z), estimate.within_reach(z)
    value = estimate.loss(z, 0 * log_probability)

    def loss_and_features(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        z, log_probability = estimate.simulate(theta)
        log_ratio = log_probability - jax.lax.stop_gradient(log_probability)
        share = jax.nn.softmax(log_ratio, axis=1)[..., None]
        means = (share * jnp.concatenate(estimate.waves(z, bandwidth), -1)).sum(1)
        return estimate.loss(z, log_ratio), (estimate.amplitudes() * within_reach * means).ravel()

    if sketch is None:
        _, (gradient, jacobian) = objective.central_differences(
            loss_and_features, theta, increments
        )
    else:
        _, pull_back = jax.vjp(loss_and_features, theta)
        jacobian = jax.lax.map(lambda row: pull_back((0.0, row))[0], sketch).T
        (gradient,) = pull_back((1.0, 0 * sketch[0]))
    return Linearised(value, gradient, jacobian, bandwidth)


@compiled(0)
def linearise(
    plan: Plan,
    problem: Problem,
    thetas: jax.Array,
    keys: jax.Array,
    weights: jax.Array,
    energy: jax.Array,
    increments: jax.Array,
    features: Features,
) -> Linearised:
    """The starts are the first axis of the result, and of `thetas` to `increments`."""

    def one(
        theta: jax.Array,
        keys: jax.Array,
        weights: jax.Array,
        energy: jax.Array,
        increments: jax.Array,
    ) -> Linearised:
        estimate = _Estimate(plan, problem, keys, weights, energy, features.frequencies)
        if plan.estimator == DIFFERENCES or features.sketch is not None:
            return _by_mean_features(estimate, theta, increments, features.sketch)
        return _by_tangents(estimate, theta)

    return jax.vmap(one)(thetas, keys, weights, energy, increments)
