"""The NPL-MMD objective of a scalar mixture, integrated on a grid instead of simulated.

A kernel as wide as the data sees a mixture's components only through its high moments. Simulation
noise swamps those, so a search cannot tell the optima apart and draws wander. On a grid, with `p`
the model's mass at each node and `K = F Fᵀ` the nodes' Gram matrix, the objective is
`|Fᵀ p - t|²` plus a constant: noiseless least squares, which Levenberg-Marquardt solves.
"""

import jax
import numpy as np

from robas_ppl.core.data import Array, ceil_div, evenly, thin
from robas_ppl.core.kernels import Kernel
from robas_ppl.models.graph import SCORE
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import Staged
from robas_ppl.posteriors.npl_mmd.bootstrap import MOST_STEPS, Fitted, Tick

# Eight nodes for each row that places them resolve a cluster of two or three such rows.
_NODES, _ANCHORS = 512, 64
# Nodes crowd around an anchor as closely as its second and its eighth neighbours do.
_NEIGHBOURS = (2, 8)
# Halvings that narrow any bracket to the precision of a float.
_BISECTIONS = 60
# Eigenvalues of the Gram matrix below this share of the largest are rounding error.
_RANK_TOLERANCE = 1e-12
# Parameter vectors per compiled call. It is fixed, so that one compilation serves every call.
_BATCH = 16
# The search scatters this many starts around the best so far, this many times.
_STARTS, _ROUNDS = 32, 2
# A fit has converged when a step gains less than this share of the MMD² between two draws.
_TOLERANCE = 1e-5
# A longer step in a transformed parameter can land where the transform is flat.
_LONGEST_STEP = 1.0
# Marquardt's damping: at first, its factor after a failure or a success, and where it gives up.
_DAMPING, _DAMPING_FACTOR, _MOST_DAMPING = 1e-2, 4.0, 1e4
# The grid is trusted if it finds the best fit's total mass to be this near to one.
_MASS_TOLERANCE = 0.01
# With more parameters the Jacobians on the grid cost more than simulation.
_MOST_PARAMETERS = 32


def suits(simulator: Simulator, theta: Array) -> bool:
    """Whether the outcome is a scalar mixture with a density, and no atoms at `theta`."""
    view = simulator.view
    if (
        simulator.gradient[0] != SCORE
        or simulator.model.graph.discrete
        or simulator.model.y.shape[1] > 1
        or simulator.free.size > _MOST_PARAMETERS
        or view.block.latents
        or view.block.density is None
    ):
        return False
    samples = view.simulate(simulator.values(theta[None]), _NODES, np.random.default_rng(0))
    values, counts = np.unique(samples, return_counts=True)
    return not np.isin(values[counts > 1], simulator.model.y).any()


def _grid(rows: Array, lengthscale: float) -> tuple[Array, Array]:
    """Nodes and their widths: the midpoint rule in the quantiles of a mixture of Cauchy laws.

    That mixture is dense where the rows are, however far apart their clusters lie, and its tails
    reach beyond any model's.
    """
    anchors = np.sort(thin(rows, _ANCHORS)[:, 0])
    gaps = np.sort(np.abs(anchors[:, None] - anchors), axis=1)
    local = [gaps[:, min(k, len(anchors) - 1)] for k in _NEIGHBOURS]
    scales = np.concatenate([*local, np.full(len(anchors), lengthscale)])
    scales = np.where(scales > 0, scales, lengthscale)
    centres = np.resize(anchors, len(scales))
    angles = np.pi * ((np.arange(_NODES) + 0.5) / _NODES - 0.5)
    # The mixture's quantile lies between the least and the greatest of its members'.
    members = centres + scales * np.tan(angles)[:, None]
    low, high = members.min(axis=1), members.max(axis=1)
    for _ in range(_BISECTIONS):
        nodes = (low + high) / 2
        below = np.arctan((nodes[:, None] - centres) / scales).mean(axis=1) < angles
        low, high = np.where(below, nodes, low), np.where(below, high, nodes)
    density = (scales / (scales**2 + (nodes[:, None] - centres) ** 2)).mean(axis=1) / np.pi
    return nodes, 1 / (_NODES * density)


@jax.jit
def _log_densities(
    density: Staged, constrain: Staged, thetas: Array, blocks: Array
) -> tuple[jax.Array, jax.Array]:
    """The scores `(thetas, nodes, parameters)` and the log densities `(thetas, nodes)`."""

    def at(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        logs = jax.vmap(density, (None, 0, None))(constrain(theta), blocks, {}).ravel()[:_NODES]
        return logs, logs

    return jax.vmap(jax.jacfwd(at, has_aux=True))(thetas)


class Quadrature:
    """Fits a model to weights on `points`. `rows` are equally weighted, and place the grid.

    With `K = V Λ Vᵀ`, the nodes' features are `F = V √Λ`. A point's features are `k(point, nodes)
    V / √Λ`, its `embedding`, and the target `t` is their weighted sum.
    """

    def __init__(
        self, simulator: Simulator, bent: Array, kernel: Kernel, rows: Array, points: Array
    ) -> None:
        self.simulator, self.bent = simulator, bent
        nodes, widths = _grid(rows, float(kernel.lengthscale[0]))
        low, high = domain.limits(simulator)
        self.widths = np.where((nodes > low) & (nodes < high), widths, 0.0)
        shape = simulator.view.block.shape
        self.blocks = np.resize(nodes, (ceil_div(_NODES, shape[0]), *shape))
        values, vectors = np.linalg.eigh(kernel(nodes[:, None], nodes[:, None]))
        kept = values > _RANK_TOLERANCE * values[-1]
        roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
        # Two more residuals ask that the odd and the even nodes each find a total mass of one.
        # Without them, a component could hide between the nodes or beyond them.
        halves = 2.0 * (np.arange(_NODES)[:, None] % 2 == np.arange(2))
        self.features = np.hstack([vectors * roots, halves])
        self.embedding = kernel(points, nodes[:, None]) @ vectors / roots

    def _targets(self, weights: Array) -> Array:
        return np.hstack([weights @ self.embedding, np.ones((len(weights), 2))])

    def linearise(self, thetas: Array) -> tuple[Array, Array]:
        """The model's features `(thetas, F)` and their Jacobians `(thetas, parameters, F)`."""
        functions = self.simulator.view.block.density, self.simulator.constrain
        features, jacobians = [], []
        for start in range(0, len(thetas), _BATCH):
            batch = np.resize(thetas[start : start + _BATCH], (_BATCH, thetas.shape[1]))
            scores, logs = map(np.asarray, _log_densities(*functions, batch, self.blocks))
            with np.errstate(all="ignore"):
                mass = np.nan_to_num(np.exp(logs) * self.widths, posinf=0.0)
                slopes = np.nan_to_num(mass[..., None] * scores, posinf=0.0, neginf=0.0)
                features.append(mass @ self.features)
                jacobians.append(slopes.swapaxes(1, 2) @ self.features)
        return np.concatenate(features)[: len(thetas)], np.concatenate(jacobians)[: len(thetas)]

    def holds_mass(self, theta: Array) -> bool:
        """Whether the grid covers and resolves the density at `theta`."""
        masses = self.linearise(theta[None])[0][0, -2:]
        return bool(np.abs(masses - 1).max() < _MASS_TOLERANCE)

    def _steps(self, jacobians: Array, residuals: Array, damping: Array) -> Array:
        """Marquardt's steps, which do not depend on the parameters' units."""
        bent = self.bent
        sizes = np.linalg.norm(jacobians, axis=2)
        # Bent parameters have no units, so they share a damping. One with little effect
        # then takes short steps, instead of the longest.
        sizes[:, bent] = sizes[:, bent].max(axis=1, keepdims=True, initial=0.0)
        sizes[sizes == 0] = 1.0
        scaled = jacobians / sizes[..., None]
        matrices = scaled @ scaled.swapaxes(1, 2) + damping[:, None, None] * np.eye(len(bent))
        steps = -np.linalg.solve(matrices, scaled @ residuals[..., None])[..., 0] / sizes
        longest = np.abs(steps * bent).max(axis=1, keepdims=True)
        return steps / np.maximum(1.0, longest / _LONGEST_STEP)

    def fit(self, thetas: Array, weights: Array, tick: Tick) -> Fitted:
        """Minimise each row of `weights`' objective, from the same row of `thetas`."""
        thetas, targets = thetas.copy(), self._targets(weights)
        features, jacobians = self.linearise(thetas)
        residuals = features - targets
        damping, moving = np.full(len(thetas), _DAMPING), np.arange(len(thetas))
        least_gain = _TOLERANCE / len(self.simulator.model)
        for _ in range(MOST_STEPS):
            tick(1)
            if not len(moving):
                continue
            trials = thetas[moving] + self._steps(
                jacobians[moving], residuals[moving], damping[moving]
            )
            features, slopes = self.linearise(trials)
            misses = features - targets[moving]
            gains = (residuals[moving] ** 2).sum(axis=1) - (misses**2).sum(axis=1)
            better = gains > 0
            moved = moving[better]
            thetas[moved], residuals[moved] = trials[better], misses[better]
            jacobians[moved] = slopes[better]
            damping[moving] *= np.where(better, 1 / _DAMPING_FACTOR, _DAMPING_FACTOR)
            damping = np.maximum(damping, _RANK_TOLERANCE)
            moving = moving[np.where(better, gains > least_gain, damping[moving] < _MOST_DAMPING)]
        losses = (residuals**2).sum(axis=1) - (targets[:, :-2] ** 2).sum(axis=1)
        return Fitted(thetas, losses, ~np.isin(np.arange(len(thetas)), moving))

    def optima(self, thetas: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Local optima under one set of weights, best first, from `thetas` and starts like them."""
        scatter = thetas.std(axis=0)
        for _ in range(_ROUNDS):
            centres = thetas[evenly(len(thetas), _STARTS - len(thetas))]
            starts = np.vstack([thetas, centres + scatter * rng.normal(size=centres.shape)])
            fitted = self.fit(starts, np.tile(weights, (_STARTS, 1)), lambda _: None)
            thetas = fitted.thetas[np.argsort(fitted.losses)[: len(thetas)]]
        return thetas
