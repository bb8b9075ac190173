"""The NPL-MMD objective of a scalar outcome, integrated on a grid instead of simulated.

With `p` the model's mass at each node and `K = F Fᵀ` the nodes' Gram matrix, the objective is
`|Fᵀ p - t|²` plus a constant: noiseless least squares, which Levenberg-Marquardt solves in a few
steps. The data enter only through `t`, so a new number of rows compiles nothing.

It matters most for a mixture. A kernel as wide as the data sees the components only through the
high moments, which simulation noise swamps.
"""

from typing import NamedTuple

import numpy as np

from robas_ppl.core.data import Array, evenly
from robas_ppl.core.kernels import Kernel
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd.bootstrap import MOST_STEPS, Fitted
from robas_ppl.posteriors.npl_mmd.density import log_densities
from robas_ppl.posteriors.npl_mmd.grids import Grid

# Eigenvalues of the Gram matrix below this share of the largest are rounding error.
_RANK_TOLERANCE = 1e-12
# A search among many optima scatters this many starts around the best so far, this many times.
_STARTS, _ROUNDS = 32, 2
# The MMD² between two draws is of the order of `1 / rows`. A fit has converged when a step would
# gain less than this share of that, and so move it by a few hundredths of the posterior's width.
_TOLERANCE = 3e-5
# A transform is flat where a unit step changes the objective by less than this share of that.
_FLAT = 1e-3
# A longer step in a transformed parameter can land where the transform is flat.
_LONGEST_STEP = 1.0
# Marquardt's damping: at first, its factor after a failure or a success, and where it gives up.
_DAMPING, _DAMPING_FACTOR, _MOST_DAMPING = 1e-2, 4.0, 1e4
# A grid holds the model's mass if it finds the total to be this near to one.
_MASS_TOLERANCE = 0.01
# The total's slope may be this share of the features'. It is far more where the support moves with
# a parameter, as a uniform law's does, and the density's slopes then leave out the moving edge.
_MASS_SLOPE = 0.2
# A grid resolves a draw if a finer one would gain less than this share of `1 / rows` from there.
_RESOLVED = 3e-3
# The simulator and the density agree if their MMD² is under this many times its noise, which is at
# most one over the simulations.
_SIMULATIONS, _NOISE_MARGIN = 1024, 12


class _Rule(NamedTuple):
    """A grid's nodes, and the features of each times its width."""

    nodes: Array
    features: Array


class Quadrature:
    """Fits a model to weighted points.

    With `K = V Λ Vᵀ`, a point's features are `k(point, nodes) V / √Λ`, and the target `t` is their
    weighted sum. Further features ask that the total mass be one. Without them, the model could
    hide beyond the nodes. Where the outcome is continuous there are two, for the odd nodes and for
    the even ones, since it could also hide between them.
    """

    def __init__(self, simulator: Simulator, bent: Array, kernel: Kernel, grid: Grid) -> None:
        self.simulator, self.bent, self.kernel = simulator, bent, kernel
        self._nodes, self._totals = grid.nodes[:, None], 1 if simulator.model.graph.discrete else 2
        values, vectors = np.linalg.eigh(kernel(self._nodes, self._nodes))
        kept = values > _RANK_TOLERANCE * values[-1]
        self._basis = vectors[:, kept] / np.sqrt(values[kept])
        self._own, self._least_gain = self._rule(grid), _TOLERANCE / len(simulator.model)

    def _embedded(self, points: Array) -> Array:
        return self.kernel(points, self._nodes) @ self._basis

    def _rule(self, grid: Grid) -> _Rule:
        turns = np.arange(len(grid.nodes))[:, None] % self._totals == np.arange(self._totals)
        features = np.hstack([self._embedded(grid.nodes[:, None]), self._totals * turns])
        return _Rule(grid.nodes, features * grid.widths[:, None])

    def targets(self, points: Array, weights: Array) -> Array:
        """`t` for each row of `weights`."""
        return np.hstack([weights @ self._embedded(points), np.ones((len(weights), self._totals))])

    def linearise(self, thetas: Array, rule: _Rule | None = None) -> tuple[Array, Array]:
        """The model's features `(thetas, F)` and their Jacobians `(thetas, parameters, F)`."""
        nodes, features = rule or self._own
        logs, scores = log_densities(self.simulator, thetas, nodes)
        with np.errstate(all="ignore"):
            densities = np.exp(logs)
            densities[~np.isfinite(densities)] = 0.0
            slopes = densities[..., None] * scores
            slopes[~np.isfinite(slopes)] = 0.0
            return densities @ features, slopes.swapaxes(1, 2) @ features

    def _steps(
        self, thetas: Array, jacobians: Array, residuals: Array, damping: Array
    ) -> tuple[Array, Array]:
        """Marquardt's steps, which do not depend on the parameters' units, and their gains.

        The gain is that of the linearised model, `|r|² - |r + δ J|²`.
        """
        bent, sizes = self.bent, np.linalg.norm(jacobians, axis=2)
        # An entry that is pulled away from its prior, to where its transform is flat, stops there.
        slopes = 2 * (jacobians @ residuals[..., None])[..., 0]
        flat = bent & (np.abs(slopes) + sizes**2 < _FLAT / len(self.simulator.model))
        leaving = slopes * (thetas - self.simulator.start) < 0
        jacobians = np.where((flat & leaving)[..., None], 0.0, jacobians)
        # Bent parameters have no units, so they share a damping. One with little effect
        # then takes short steps, instead of the longest.
        sizes[:, bent] = sizes[:, bent].max(axis=1, keepdims=True, initial=0.0)
        sizes[sizes == 0] = 1.0
        scaled = jacobians / sizes[..., None]
        matrices = scaled @ scaled.swapaxes(1, 2) + damping[:, None, None] * np.eye(len(bent))
        steps = -np.linalg.solve(matrices, scaled @ residuals[..., None])[..., 0] / sizes
        longest = np.abs(steps * bent).max(axis=1, keepdims=True)
        steps /= np.maximum(1.0, longest / _LONGEST_STEP)
        moves = np.einsum("bp,bpf->bf", steps, jacobians)
        return steps, -(moves * (2 * residuals + moves)).sum(axis=1)

    def fit(self, thetas: Array, picks: Array, targets: Array) -> tuple[Fitted, Array]:
        """Minimise for each target, from `thetas[picks]`. Also returns which fits hold the mass."""
        features, jacobians = (each[picks] for each in self.linearise(thetas))
        thetas, residuals = thetas[picks], features - targets
        damping, moving = np.full(len(thetas), _DAMPING), np.arange(len(thetas))
        for _ in range(MOST_STEPS):
            with np.errstate(all="ignore"):
                steps, hoped = self._steps(
                    thetas[moving], jacobians[moving], residuals[moving], damping[moving]
                )
            going = (hoped > self._least_gain) & (damping[moving] < _MOST_DAMPING)
            moving, steps = moving[going], steps[going]
            if not len(moving):
                break
            trials = thetas[moving] + steps
            features, slopes = self.linearise(trials)
            misses = features - targets[moving]
            with np.errstate(all="ignore"):
                better = (misses**2).sum(axis=1) < (residuals[moving] ** 2).sum(axis=1)
            moved = moving[better]
            thetas[moved], residuals[moved] = trials[better], misses[better]
            jacobians[moved] = slopes[better]
            damping[moving] *= np.where(better, 1 / _DAMPING_FACTOR, _DAMPING_FACTOR)
            damping = np.maximum(damping, _RANK_TOLERANCE)
        with np.errstate(all="ignore"):
            losses = (residuals**2).sum(axis=1) - (targets[:, : -self._totals] ** 2).sum(axis=1)
        holds_mass = np.abs(residuals[:, -self._totals :]).max(axis=1) < _MASS_TOLERANCE
        return Fitted(thetas, losses, ~np.isin(np.arange(len(thetas)), moving)), holds_mass

    def optima(self, thetas: Array, target: Array) -> Array:
        """The local optimum for one target from each of `thetas`, best first."""
        fitted, _ = self.fit(thetas, np.arange(len(thetas)), np.tile(target, (len(thetas), 1)))
        return fitted.thetas[np.argsort(fitted.losses)]

    def searched(self, thetas: Array, target: Array, rng: np.random.Generator) -> Array:
        """As many of the best optima, from `thetas` and from starts like them."""
        scatter = thetas.std(axis=0)
        for _ in range(_ROUNDS):
            centres = thetas[evenly(len(thetas), _STARTS - len(thetas))]
            starts = np.vstack([thetas, centres + scatter * rng.normal(size=centres.shape)])
            thetas = self.optima(starts, target)[: len(thetas)]
        return thetas

    def nearest(self, optima: Array, targets: Array) -> Array:
        """For each target, the first of the optima that fit it best, as far as a fit can tell."""
        features, _ = self.linearise(optima)
        with np.errstate(all="ignore"):
            losses = np.nan_to_num((features**2).sum(axis=1) - 2 * targets @ features.T, nan=np.inf)
        slack = _RESOLVED / len(self.simulator.model)
        return (losses <= losses.min(axis=1, keepdims=True) + slack).argmax(axis=1)

    def resolves(self, thetas: Array, targets: Array, finer: Grid) -> Array:
        """Which of these fits a finer grid would leave where they are."""
        features, jacobians = self.linearise(thetas, self._rule(finer))
        with np.errstate(all="ignore"):
            _, gains = self._steps(
                thetas, jacobians, features - targets, np.full(len(thetas), _DAMPING)
            )
        return gains < _RESOLVED / len(self.simulator.model)

    def is_the_simulators(self, theta: Array, rng: np.random.Generator) -> bool:
        """Whether the density at `theta`, and its slopes, describe what the model simulates."""
        simulator, totals = self.simulator, self._totals
        # A score that is NaN counts as zero, and its parameter would seem to have no effect.
        (logs,), (scores,) = log_densities(simulator, theta[None], self._own.nodes)
        held = logs > np.nanmax(logs, initial=-np.inf) + np.log(_MASS_TOLERANCE)
        if not np.isfinite(scores[held]).all():
            return False
        (features,), (jacobian,) = self.linearise(theta[None])
        leaks = np.abs(jacobian[:, -totals:].mean(axis=1))
        if (leaks > _MASS_SLOPE * np.linalg.norm(jacobian, axis=1) + _RANK_TOLERANCE).any():
            return False
        samples = simulator.view.simulate(simulator.values(theta[None]), _SIMULATIONS, rng)[0, 0]
        difference = self._embedded(samples).mean(axis=0) - features[:-totals]
        return bool(difference @ difference < _NOISE_MARGIN / _SIMULATIONS)
