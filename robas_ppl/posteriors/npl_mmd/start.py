"""Find the local optima from which the bootstrap's draws start.

The MMD is flat far from the data, and a prior's centre can be anywhere. So several starts first
minimise the energy distance, which always points to the data, and then the MMD. Some are drawn
to either end of the data on the way, so that each mode of a bimodal posterior has a start.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robas_ppl.core.data import Array
from robas_ppl.core.errors import ModelError
from robas_ppl.core.kernels import spread
from robas_ppl.models import graph as base
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.models.tracing.staging import random_keys
from robas_ppl.posteriors.npl_mmd import objective as mmd_objective
from robas_ppl.posteriors.npl_mmd import rows as mmd_rows
from robas_ppl.posteriors.npl_mmd.metric import Metric
from robas_ppl.posteriors.npl_mmd.objective import Plan, Problem

CAP = 1.5
_CANDIDATES, _SKETCH, _DENSE_PARAMETERS = 4, 32, 700
# The approach goes on, a round at a time, while a round cuts the energy distance by this factor.
# A round covers several orders of magnitude, so these many outlast the precision of a float.
_STILL_CLOSING, _MOST_ROUNDS = 0.5, 6


@dataclass(frozen=True)
class Start:
    """A local optimum with its step limits and its finite-difference steps."""

    theta: Array
    caps: Array
    steps: Array


def _transformed(simulator: Simulator) -> Array:
    """The entries that a transform bends, whose steps must stay short.

    The first entry of an ordered vector is not one: it is a location, in the data's units.
    """
    # Far enough that every transform has bent, and near enough that `exp` is finite.
    shift = 50.0
    ends = simulator.values(simulator.start + np.array([[-shift], [shift]]))
    bent = simulator.free.split(simulator.bounded.copy())
    for name, (low, high) in simulator.layout.split(ends).items():
        if name in bent and bent[name].shape == low.shape:
            bent[name] = bent[name] & ~np.isclose(high, low + 2 * shift)
    return simulator.free.join(bent).astype(bool)


class Search:
    """A batch of starts, moved together by Gauss-Newton steps with a line search."""

    def __init__(
        self, simulator: Simulator, plan: Plan, problem: Problem, rng: np.random.Generator
    ) -> None:
        self.simulator, self.plan, self.problem, self.rng = simulator, plan, problem, rng
        self.bounded = _transformed(simulator)
        cells, points, columns = problem.targets.shape
        size, rows = simulator.free.size, len(simulator.model)
        self.count = (
            1 if size > 32 else 2 if cells > 200 or plan.estimator == base.DIFFERENCES else 6
        )
        self.distances = mmd_rows.covariate_distances(simulator.model)
        self.has_far_rows = bool(mmd_rows.far_rows(self.distances).any())
        if self.has_far_rows:
            # One start ignores those rows, and another trusts them.
            self.count = max(self.count, 2)
        self.diagonal = plan.estimator != base.DIFFERENCES and (
            size > _DENSE_PARAMETERS or size * cells * columns > 3e6
        )
        self.measuring = plan, self.diagonal
        if size > 32 and not plan.conditional and plan.estimator != base.DIFFERENCES:
            # With fewer simulations than parameters the search would fit their noise.
            self.plan, self.diagonal = plan._replace(simulations=min(4 * size, 1024)), True
        self.features = int(np.clip(-(-max(32, 3 * size // 2) // cells), 4, 1024))
        self.uniform = np.full((cells, points), 1 / (cells * points))
        # A bounded parameter that moves the model by less than this is as good as free.
        self.ridge = self.bounded * 0.02 / (rows * columns**2)
        # Among many parameters, weak ones such as correlations would run to where their transform
        # is flat while the strong ones are still wrong, and stay there.
        many = self.plan != plan or self.bounded.sum() > 4
        self.brake = self.bounded * many * 2 / size
        self.thetas = np.tile(simulator.start, (self.count, 1))
        self.caps, self.steps = np.full_like(self.thetas, CAP), np.full_like(self.thetas, 0.2)
        self.strides, self.earlier = np.ones(self.count), np.zeros_like(self.thetas)

    @property
    def calls(self) -> int:
        return self.plan.calls(self.simulator.view.block.rows)

    def _keys(self) -> Array:
        """The same noise for every start."""
        return np.tile(random_keys(self.rng, self.calls), (self.count, 1, 1))

    def _features(self) -> tuple[Array, Array | None]:
        cells, _, columns = self.problem.targets.shape
        frequencies = self.rng.normal(size=(columns, self.features))
        if not self.diagonal:
            return frequencies, None
        signs = self.rng.choice([-1.0, 1.0], (_SKETCH, 2 * cells * self.features))
        return frequencies, signs / np.sqrt(_SKETCH)

    def _linearise(self, keys: Array, weights: Array, rough: Array, features: Any) -> list[Array]:
        made = mmd_objective.linearise(
            self.plan, self.problem, self.thetas, keys, weights, rough, self.steps, *features
        )
        return [np.asarray(part) for part in made]

    def _losses(self, thetas: Array, keys: Array, weights: Array, rough: Array) -> Array:
        made = mmd_objective.losses(self.plan, self.problem, thetas, keys, weights, rough)
        return np.nan_to_num(np.asarray(made), nan=np.inf, neginf=np.inf, posinf=np.inf)

    def _judge(self, thetas: Array, weights: Array, rough: bool, repeats: int = 1) -> Array:
        """The objective at each of `thetas`, under the same weights and noise."""
        batch = self.count * _CANDIDATES
        padded = thetas[np.arange(-(-len(thetas) // batch) * batch) % len(thetas)]
        batches = padded.reshape(-1, self.count, _CANDIDATES, thetas.shape[1])
        settings = np.tile(weights, (self.count, 1, 1)), np.full(self.count, rough)
        totals = [
            [self._losses(some, keys, *settings) for some in batches]
            for keys in (self._keys() for _ in range(repeats))
        ]
        return np.mean(totals, axis=0).ravel()[: len(thetas)]

    def nearest(self, thetas: Array) -> int:
        """Which of `thetas` has the least MMD."""
        return int(self._judge(thetas, self.uniform, False, 4).argmin())

    def _advance(self, weights: Array, rough: Array) -> Array:
        """One step for every start; returns which are still on their way."""
        keys, bounded = self._keys(), self.bounded
        values, gradients, jacobians, reaches = self._linearise(
            keys, weights, rough, self._features()
        )
        candidates = np.repeat(self.thetas[:, None], _CANDIDATES, axis=1)
        sensitivity, clipped = np.zeros_like(self.thetas), np.zeros(self.thetas.shape, bool)
        for i in np.flatnonzero(np.isfinite(gradients.sum(1) + jacobians.sum((1, 2)))):
            metric = Metric(
                jacobians[i],
                self.brake if rough[i] else self.ridge + 0.1 * self.brake,
                self.diagonal,
            )
            gradient, cap, stride = gradients[i] / reaches[i], self.caps[i], self.strides[i]
            newton, damped = metric.step(gradient), metric.step(gradient, 0.1)
            sensitivity[i], clipped[i] = metric.sensitivity, np.abs(damped) > cap
            within = newton / max(1.0, np.abs(newton / cap).max())
            cautious = stride * np.clip(damped, -cap, cap)
            candidates[i] += [np.clip(2 * damped, -cap, cap), within, cautious, 0.3 * cautious]
        trials = self._losses(candidates, keys, weights, rough)
        picks, each = trials.argmin(axis=1), np.arange(self.count)
        gains = np.nan_to_num((values - trials[each, picks]) / reaches, nan=0.0, neginf=-1.0)
        moves = np.where(gains[:, None] > 0, candidates[each, picks] - self.thetas, 0.0)
        self.thetas = self.thetas + moves
        self.strides *= np.where(gains > 0, np.where(picks == 3, 0.6, 2.0), 0.25)
        self.strides = np.clip(self.strides, 1e-8, 1.0)
        self._adapt(sensitivity * reaches[:, None] ** 2, sensitivity, clipped, rough)
        return (gains > 0.02) | (
            clipped & (np.abs(moves) > 0.5 * CAP) & (rough[:, None] | ~bounded)
        ).any(1)

    def _adapt(self, absolute: Array, sensitivity: Array, clipped: Array, rough: Array) -> None:
        bounded, start = self.bounded, self.simulator.start
        # A parameter whose effect stays the same as it moves is linear, and needs no limit.
        steady = (absolute < 2.5 * self.earlier) & (self.earlier < 2.5 * absolute)
        self.caps *= np.where(clipped & steady & ~bounded, 6.0, 1.0)
        self.earlier = absolute
        # One that has drifted to where it has no effect, such as a scale near zero, comes back.
        lost = ~rough[:, None] & (sensitivity > 0) & (sensitivity < 0.1 * self.ridge)
        self.thetas -= (
            lost * (np.abs(self.thetas - start) > CAP) * np.sign(self.thetas - start) * CAP
        )
        # A difference must move the model enough to show through the noise of a black box.
        wanted = 0.1 / np.sqrt(np.maximum(sensitivity, 1e-300))
        self.steps = np.clip(wanted, self.steps / 4, 4 * self.steps)
        self.steps = np.minimum(
            self.steps, np.where(self.caps > CAP, self.caps, 0.3 + 0.7 * ~bounded)
        )

    def _descend(self, weights: Array, rough: Array, least: int, most: int) -> bool:
        """Step until at least half of the starts have been at rest twice running; say if they have.

        Even and odd starts solve different problems, so one of each must be among them.
        """
        rested = np.zeros(self.count)
        for done in range(1, most + 1):
            with np.errstate(all="ignore"):
                rested = np.where(self._advance(weights, rough), 0, rested + 1)
            resting = rested >= 2
            each_kind = all(resting[first::2].any() for first in range(min(2, self.count)))
            if done >= least and resting.mean() >= 0.5 and each_kind:
                return True
        return False

    def _keep(self, chosen: Any) -> None:
        self.thetas, self.caps, self.steps = (
            v[chosen] for v in (self.thetas, self.caps, self.steps)
        )
        self.strides, self.earlier = np.ones(self.count), self.earlier[chosen]

    def approach(self) -> None:
        """Bring the starts to the data. The first is then the best."""
        start, each = self.simulator.start, np.arange(self.count)
        # Many correlations, all far from zero, make a nearly singular matrix that is hard to leave.
        widest = min(2, 8 / len(start))
        noise = self.rng.uniform(-1, 1, (12, len(start))) * np.geomspace(1e-3, widest, 12)[:, None]
        options = noise + start * (np.arange(12) % 3 != 1)[:, None]
        options = np.vstack([options, start + (self.simulator.generic[:-1] - start) * widest / 2])
        scores = self._judge(options, self.uniform, True)
        if not np.isfinite(scores).any():
            raise ModelError(
                "The model simulates NaN or infinite values at every starting point tried. Make it "
                "finite for all the parameters that the priors allow."
            )
        self.thetas = options[np.argsort(scores)[each % np.isfinite(scores).sum()]]
        # Half of the starts ignore distant rows, on which a flexible model would spend itself.
        trimmed = self.uniform * self._typical()
        weights = np.array([self.uniform if i % 2 else trimmed / trimmed.sum() for i in each])
        distance = scores.min()
        for _ in range(_MOST_ROUNDS):
            arrived = self._descend(weights, np.ones(self.count, bool), 4, 40)
            judged = np.array([self._judge(self.thetas, w, True, 2) for w in weights[:2]])
            self._keep(judged.argmin(axis=1)[each % len(judged)])
            if arrived or not judged[0].min() < _STILL_CLOSING * distance:
                break
            distance = judged[0].min()

    def _typical(self) -> Array:
        points = self.problem.targets[0]
        if self.plan.conditional:
            if self.count == 1:
                return np.ones(1)
            return mmd_rows.leverage_weights(self.distances)[:, None]
        distances = ((points - np.median(points, axis=0)) / spread(points)) ** 2
        return distances.mean(axis=1) < max(36.0, np.quantile(distances.mean(axis=1), 0.7))

    def settle(self) -> list[Start]:
        """Minimise the MMD itself. Returns the local optima, best first."""
        each, weights = np.arange(self.count), np.tile(self.uniform, (self.count, 1, 1))
        fine = np.zeros(self.count, bool)
        with np.errstate(all="ignore"):
            shake = np.minimum(0.25 / np.sqrt(self.earlier), self.caps) * (self.earlier > 0)
        local = (each >= 4) & (not self.plan.conditional)
        shaken = (each >= min(2, max(self.count - 1, 1))) & ~local
        self.thetas += shaken[:, None] * shake * self.rng.normal(size=shake.shape)
        if local.any():
            self._descend(np.concatenate([weights[:4], self._ends()]), local, 4, 4)
        self._descend(weights, fine, 4 if self.count > 2 else 8, 25)
        # A start on a plateau, such as a correlation of nearly one, would trap every draw. It must
        # win by more than the noise of the comparison.
        flat = (self.bounded & (self.earlier < 0.01 * self.earlier.max(axis=0))).any(1)
        self._keep(np.argsort(self._judge(self.thetas, self.uniform, False, 4) + 0.01 * flat))
        caps = np.where(self.caps > CAP, np.inf, 1.0)
        return [Start(*parts) for parts in zip(self.thetas, caps, self.steps, strict=True)]

    def measure(self, start: Start) -> Metric:
        """The metric at a start, from many simulations. The search is then over."""
        self.plan, self.diagonal = self.measuring
        self.thetas, self.steps = (np.tile(v, (self.count, 1)) for v in (start.theta, start.steps))
        weights, features = np.tile(self.uniform, (self.count, 1, 1)), self._features()
        jacobians = np.concatenate(
            [
                self._linearise(keys, weights, np.zeros(self.count, bool), features)[2]
                for keys in random_keys(
                    self.rng, 3 if self.count > 1 else 4, self.count, self.calls
                )
            ]
        )
        finite = np.isfinite(jacobians).all(axis=(1, 2))
        if not finite.any():
            raise ModelError(
                "The model simulates NaN or infinite values near its best fit. Make it finite for "
                "all the parameters that the priors allow."
            )
        return Metric(
            jacobians[finite].mean(axis=0),
            self.ridge + self.brake / len(self.simulator.model),
            self.diagonal,
        )

    def _ends(self) -> Array:
        """Weights on the rows at either end of the data's main direction."""
        points = self.problem.targets[0] / self.problem.scale[0]
        clipped = np.tanh((points - np.median(points, axis=0)) / 4)
        ranks = (clipped @ np.linalg.svd(clipped, full_matrices=False)[2][0]).argsort().argsort()
        few = max(1, len(points) // 3)
        return np.array([ranks < few, ranks >= len(points) - few])[:, None] / few
