"""The textbook ways to do the same work."""

from functools import partial
from unittest import mock

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.linalg.lapack import dpstrf
from scipy.spatial.distance import cdist


def _cost(x, points):
    left = np.ones((len(points), 1)) @ x[None] - points
    return cp.sum(cp.maximum(3 * left, -8 * left), axis=1)


def _mmd_dual(features, points, count, radius):
    x = cp.Variable(points.shape[1], nonneg=True)
    level, w = cp.Variable(), cp.Variable(features.shape[1])
    objective = level + features[:count].mean(axis=0) @ w + radius * cp.norm(w)
    return cp.Problem(cp.Minimize(objective), [_cost(x, points) <= level + features @ w])


def _gram(points, lengthscale):
    return np.exp(-cdist(points, points, "sqeuclidean") / (2 * lengthscale**2))


def full_rank_mmd(samples, extra, lengthscale, radius):
    """The dual on a full Cholesky factor. Clarabel fails on the form in the Gram matrix itself."""
    points = np.vstack([samples, extra])
    root = np.linalg.cholesky(_gram(points, lengthscale) + 1e-9 * np.eye(len(points)))
    return _mmd_dual(root, points, len(samples), radius).solve("CLARABEL")


def low_rank_mmd(samples, extra, lengthscale, radius, tolerance):
    """The same on LAPACK's pivoted Cholesky factor, with the quicker of Clarabel's two solvers."""
    points = np.vstack([samples, extra])
    root, pivots, rank, _ = dpstrf(_gram(points, lengthscale), tol=tolerance, lower=True)
    features = np.tril(root)[np.argsort(pivots), :rank]
    problem = _mmd_dual(features, points, len(samples), radius)
    return problem.solve("CLARABEL", direct_solve_method="qdldl")


def exponential_cone(samples, radius, groups=1):
    """KL, or with several equal groups of samples, BayesianKL."""
    x, t, level = cp.Variable(1, nonneg=True), cp.Variable(groups, nonneg=True), cp.Variable(groups)
    costs, mass = cp.Variable(len(samples)), cp.Variable(len(samples))
    member = np.repeat(np.arange(groups), len(samples) // groups)
    constraints = [
        _cost(x, samples) <= costs,
        cp.ExpCone(costs - level[member], t[member], mass),
        cp.mean(cp.reshape(mass, (groups, -1), order="C"), axis=1) <= t,
    ]
    return cp.Problem(cp.Minimize(cp.mean(level + radius * t)), constraints).solve("CLARABEL")


def rsome_kl(samples, radius):
    import ecos
    from rsome import eco_solver, ro

    model, count = ro.Model(), len(samples)
    x, costs, weights = model.dvar(), model.dvar(count), model.rvar(count)
    model.minmax(
        weights @ costs, weights >= 0, weights.sum() == 1, weights.kldiv(1 / count, radius)
    )
    model.st(x >= 0, costs >= 3 * (x - samples[:, 0]), costs >= 8 * (samples[:, 0] - x))
    with mock.patch.object(ecos, "solve", partial(ecos.solve, verbose=False)):
        model.solve(eco_solver, display=False)
    return model.get()


def adam(simulations, steps):
    """The paper's optimiser for a Gaussian mean, at rate 0.1 from the median.

    The draw is the mean of the later half of the steps, which is far nearer than the last step.
    """
    optimiser = optax.adam(0.1)

    def draw(weights, key, y, lengthscale):
        def loss(mu, key):
            z = mu + 5 * jax.random.normal(key, (simulations,))
            within, across = (jnp.exp(-(((z[:, None] - b) / lengthscale) ** 2) / 2) for b in (z, y))
            pairs = (within.sum() - simulations) / (simulations * (simulations - 1))
            return pairs - 2 * across.mean(axis=0) @ weights

        def step(carry, key):
            change, state = optimiser.update(jax.grad(loss)(carry[0], key), carry[1])
            return (carry[0] + change, state), carry[0] + change

        start = jnp.median(y)
        _, path = jax.lax.scan(step, (start, optimiser.init(start)), jax.random.split(key, steps))
        return path[steps // 2 :].mean()

    return jax.jit(jax.vmap(draw, (0, 0, None, None)))
