"""The NPL-MMD objective, its gradient and its metric, as pure JAX functions.

Arrays are indexed by cell, simulation and column. Without covariates there is one cell, whose
simulations are compared with all the data. With them, each data row is a cell of its own.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from robas_ppl.core.kernels import decay, profile
from robas_ppl.models import graph as base

# A row this many spreads from its simulations, lengthscale included, is beyond the kernel's reach.
_REACH = 4.0


class Plan(NamedTuple):
    """What is fixed at compile time. `reweight` scores one shared simulation under each draw."""

    kernel: str
    estimator: str
    conditional: bool
    simulations: int
    reweight: bool = False

    def calls(self, block_rows: int) -> int:
        """How often a block of the model must be drawn."""
        return self.simulations if self.conditional else -(-self.simulations // block_rows)


class Problem(NamedTuple):
    """The model and the data: `targets` is `(cells, points, D)`, `scale` is `(cells, 1, D)`."""

    constrain: Any
    draw: Any
    density: Any
    targets: Any
    scale: Any


def _cells(plan: Plan, made: Any) -> Any:
    """From `(calls, rows, ...)` to `(cells, simulations, ...)`."""
    if plan.conditional:
        return made.swapaxes(0, 1)
    return made.reshape(1, -1, *made.shape[2:])[:, : plan.simulations]


def _simulate(plan: Plan, problem: Problem, theta: Any, keys: Any) -> tuple[Any, Any]:
    y, log_probability = jax.vmap(problem.draw, (None, 0))(problem.constrain(theta), keys)
    return _scaled(problem, _cells(plan, y)), _cells(plan, log_probability)


def _scaled(problem: Problem, y: Any) -> Any:
    return (y - problem.targets[:, :1]) / problem.scale


def _squared(a: Any, b: Any) -> Any:
    if a.shape[-1] <= 2:
        return sum((a[:, :, None, d] - b[:, None, :, d]) ** 2 for d in range(a.shape[-1]))
    norms = (a**2).sum(-1)[:, :, None] + (b**2).sum(-1)[:, None]
    return jnp.maximum(norms - 2 * a @ b.swapaxes(1, 2), 0.0)


def _loss(plan: Plan, problem: Problem, z: Any, log_ratio: Any, weights: Any, rough: Any) -> Any:
    """MMD² less its constant; or, where `rough`, the energy distance, which never flattens out."""

    def kernel(squared: Any) -> Any:
        smooth = profile(plan.kernel, squared, jnp)
        return smooth if rough is None else jnp.where(rough, -jnp.sqrt(squared + 1e-30), smooth)

    if not plan.conditional and plan.estimator == base.PATHWISE:
        return _pathwise_loss(plan, z[0], _scaled(problem, problem.targets)[0], weights[0], rough)
    count, mass = z.shape[1], _mass(plan, weights)
    within = kernel(_squared(z, z)) * (1 - jnp.eye(count))
    across = (kernel(_squared(z, _scaled(problem, problem.targets))) * weights[:, None]).sum(-1)
    value = (mass * within.sum((1, 2))).sum() / (count * (count - 1)) - 2 * across.sum() / count
    if plan.estimator != base.SCORE:
        return value
    # Normalising the ratios is the score's baseline. It shrinks each term's gradient by a known
    # factor, which is undone here.
    share = jax.nn.softmax(log_ratio, axis=1)
    within, across = jax.lax.stop_gradient((within, across))
    pairs = (share[:, :, None] * within * share[:, None]).sum((1, 2)) / (
        1 - (share**2).sum(1) + 1e-9
    )
    score = count / (count - 2) * mass @ pairs - 2 * count / (count - 1) * (share * across).sum()
    return value + score - jax.lax.stop_gradient(score)


def _pathwise_loss(plan: Plan, z: Any, targets: Any, weights: Any, rough: Any) -> Any:
    """The same loss with its gradient written out, which takes one pass over the pairs.

    Near the data, 32 bits are far finer than the simulations' own noise.
    """
    count, fixed, dtype = len(z), jax.lax.stop_gradient(z), "f4" if rough is None else "f8"
    points, far = jnp.concatenate([fixed, targets]) - fixed[0], jnp.finfo(dtype).max ** 0.4
    points = jnp.where(jnp.isinf(points), jnp.nan, jnp.clip(points, -far, far)).astype(dtype)
    own = jnp.full(count, 1 / (count - 1))
    pulls, terms = (jnp.concatenate([own, -k * weights]).astype(dtype) for k in (1, 2))
    squared = _squared(points[None, :count], points[None])[0]
    values = profile(plan.kernel, squared, jnp)
    rates, diagonal = decay(plan.kernel, squared, values, jnp), 1.0
    if rough is not None:
        distances, diagonal = jnp.sqrt(squared), 1.0 - rough
        rates = jnp.where(rough, 1 / jnp.where(squared > 1e-10, distances, jnp.inf), rates)
        values = jnp.where(rough, -distances, values)
    sums = rates @ jnp.column_stack([terms, pulls, pulls[:, None] * points])
    slopes = 2 * (sums[:, 2:] - sums[:, 1:2] * points[:count]) / count
    value = (sums[:, 0] if rates is values else values @ terms).mean()
    return value - diagonal / (count - 1) + (slopes * (z - fixed)).sum()


def _mass(plan: Plan, weights: Any) -> Any:
    return weights[:, 0] if plan.conditional else jnp.ones(1)


def _within_reach(plan: Plan, z: Any, rough: Any) -> Any:
    """The factor on each cell's features: one, but falling fast for a row beyond the kernel.

    Such a row adds no curvature to the objective. If a mistyped covariate put it there, it would
    still swamp the metric, and the steps in that covariate's slope would be far too short.
    """
    if not plan.conditional:
        return 1.0
    # Each row's own outcome is the origin of its `z`.
    squared = (z.mean(1) ** 2 / (1 + z.var(1))).mean(-1, keepdims=True)
    return jnp.where(rough, 1.0, _REACH**2 / jnp.maximum(squared, _REACH**2))


def _objective(
    plan: Plan, problem: Problem, theta: Any, keys: Any, weights: Any, rough: Any = None
) -> Any:
    z, log_probability = _simulate(plan, problem, theta, keys)
    log_ratio = log_probability - jax.lax.stop_gradient(log_probability)
    return _loss(plan, problem, z, log_ratio, weights, rough)


def _reweighted(
    plan: Plan, problem: Problem, theta: Any, keys: Any, weights: Any, centre: Any
) -> Any:
    """The objective at `theta` from simulations at `centre`, which all draws then share."""
    values = problem.constrain(centre)
    y, _ = jax.vmap(problem.draw, (None, 0))(values, keys)
    density = jax.vmap(problem.density, (None, 0, None))
    log_ratio = density(problem.constrain(theta), y, {}) - density(values, y, {})
    z = _scaled(problem, _cells(plan, y))
    return _loss(plan, problem, z, _cells(plan, log_ratio), weights, None)


def _differences(fn: Any, theta: Any, steps: Any) -> tuple[Any, Any]:
    """The mean of `fn` around `theta`, and its central differences with the parameter first."""
    offsets = jnp.diag(steps)
    values = jax.vmap(fn)(theta + jnp.concatenate([offsets, -offsets]))

    def slope(v: Any) -> Any:
        return ((v[: len(theta)] - v[len(theta) :]).T / (2 * steps)).T

    return jax.tree.map(lambda v: v.mean(0), values), jax.tree.map(slope, values)


@partial(jax.jit, static_argnums=0)
def gradients(
    plan: Plan, problem: Problem, thetas: Any, keys: Any, weights: Any, centre: Any, steps: Any
) -> tuple[Any, Any]:
    """The objective and its gradient for each draw. With covariates, the draws share `keys`."""

    def one(theta: Any, keys: Any, weights: Any) -> tuple[Any, Any]:
        fn = partial(_objective, plan, problem, keys=keys, weights=weights)
        if plan.reweight:
            fn = partial(_reweighted, plan, problem, keys=keys, weights=weights, centre=centre)
        if plan.estimator == base.DIFFERENCES:
            return _differences(fn, theta, steps)
        return jax.value_and_grad(fn)(theta)

    return jax.vmap(one, (0, None if plan.conditional else 0, 0))(thetas, keys, weights)


@partial(jax.jit, static_argnums=0)
def losses(plan: Plan, problem: Problem, thetas: Any, keys: Any, weights: Any, rough: Any) -> Any:
    """The objective at several candidates for each start, `(starts, candidates)`."""
    fn = partial(_objective, plan, problem)
    return jax.vmap(jax.vmap(fn, (0, None, None, None)), (0, 0, 0, 0))(thetas, keys, weights, rough)


@partial(jax.jit, static_argnums=0)
def linearise(
    plan: Plan,
    problem: Problem,
    thetas: Any,
    keys: Any,
    weights: Any,
    rough: Any,
    steps: Any,
    frequencies: Any,
    sketch: Any,
) -> tuple[Any, Any, Any, Any]:
    """For each start: the objective, its gradient, `J`, and the distance to the data.

    `J` is the Jacobian of the simulations' mean random Fourier features, so `J @ J.T` is the
    MMD's own metric on the parameters. Where `rough`, the features' lengthscale is that distance.
    With a `sketch`, only those combinations of the features are differentiated.
    """

    def one(
        theta: Any, keys: Any, weights: Any, rough: Any, steps: Any
    ) -> tuple[Any, Any, Any, Any]:
        simulate = partial(_simulate, plan, problem, keys=keys)
        root = jnp.sqrt(_mass(plan, weights) / frequencies.shape[1])[:, None]

        def waves(z: Any, reach: Any) -> tuple[Any, Any]:
            angles = z @ frequencies / reach
            return jnp.cos(angles), jnp.sin(angles)

        def both(theta: Any, reach: Any, near: Any) -> tuple[Any, Any]:
            z, log_probability = simulate(theta)
            log_ratio = log_probability - jax.lax.stop_gradient(log_probability)
            share = jax.nn.softmax(log_ratio, axis=1)[..., None]
            features = root * near * (share * jnp.concatenate(waves(z, reach), -1)).sum(1)
            return _loss(plan, problem, z, log_ratio, weights, rough), features.ravel()

        def reach_of(z: Any) -> Any:
            distances = jnp.log(_squared(z, _scaled(problem, problem.targets)) + 1).mean(1)
            return jnp.where(rough, jnp.exp((weights * distances).sum() / 2), 1.0)

        if plan.estimator == base.DIFFERENCES or sketch is not None:
            z, log_probability = simulate(theta)
            reach = reach_of(z)
            fn = partial(both, reach=reach, near=_within_reach(plan, z, rough))
            value = _loss(plan, problem, z, 0 * log_probability, weights, rough)
            if sketch is None:
                gradient, jacobian = _differences(fn, theta, steps)[1]
                return value, gradient, jacobian, reach
            pull = jax.vjp(fn, theta)[1]
            jacobian = jax.lax.map(lambda row: pull((0.0, row))[0], sketch).T
            return value, pull((1.0, 0 * sketch[0]))[0], jacobian, reach

        z, dz, score = jax.vmap(
            lambda tangent: (lambda out: (out[0][0], *out[1]))(
                jax.jvp(simulate, (theta,), (tangent,))
            ),
            out_axes=(None, 0, 0),
        )(jnp.eye(len(theta)))
        reach, count = reach_of(z), z.shape[1]
        value, (in_z, in_ratio) = jax.value_and_grad(_loss, (2, 3))(
            plan, problem, z, jnp.zeros(z.shape[:2]), weights, rough
        )
        cos, sin = waves(z, reach)
        turned = jnp.concatenate([-sin, cos], -1)[:, :, None] * jnp.tile(frequencies, 2) / reach
        jacobian = jnp.einsum("pcsd,csdr->pcr", dz, turned)
        gradient = (dz * in_z).sum((1, 2, 3))
        if plan.estimator == base.SCORE:
            centred = score - score.mean(-1, keepdims=True)
            jacobian += jnp.einsum("pcs,csr->pcr", centred, jnp.concatenate([cos, sin], -1))
            gradient += (score * in_ratio).sum((1, 2))
        jacobian *= _within_reach(plan, z, rough)
        return value, gradient, (root * jacobian / count).reshape(len(theta), -1), reach

    return jax.vmap(one)(thetas, keys, weights, rough, steps)
