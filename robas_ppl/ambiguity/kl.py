"""The three Kullback-Leibler sets: equations 2 to 4 of the RoBAS paper."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from robas_ppl.ambiguity.base import Ball
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Figures, Needs, Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import conic, scalar
from robas_ppl.solvers.interior_point import dense
from robas_ppl.solvers.interior_point.adversaries import EntropyBall
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase


@dataclass(frozen=True)
class KL(Ball):
    """Every reweighting of the scenarios within a KL divergence of `radius` (BAS_PP)."""

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _Tilting(scenarios.merged(), loss, groups=1)


@dataclass(frozen=True)
class BayesianKL(Ball):
    """The posterior mean of the worst case in a KL ball around each draw's model (BDRO)."""

    _scenario_needs = Needs.DRAW_GROUPS

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        assert scenarios.draw_groups is not None
        return _Tilting(scenarios, loss, groups=len(np.unique(scenarios.draw_groups)))


@dataclass(frozen=True)
class ExpectedKL(Ball):
    """Distributions whose posterior-expected KL to the model is at most `radius` (BAS_PE).

    The model needs a density. The set is empty below a radius G, which the result reports.
    """

    _scenario_needs = Needs.LOG_RATIO

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _Expected(scenarios, loss)


class _Tilting(Program):
    """A KL ball in each of `groups` equal, consecutive blocks of the scenarios."""

    def __init__(self, scenarios: Scenarios, loss: Loss, groups: int) -> None:
        super().__init__(scenarios, loss)
        self.centre = scenarios.weights.reshape(groups, -1)
        self.mass = self.centre.sum(axis=1)
        self.largest = max(float(np.log(self.mass / self.centre.min(axis=1)).max()), 1.0)
        self.heat = np.zeros(groups)

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        points = self.scenarios.points
        costs = self.loss.values(x, points)
        shares = self.centre / self.mass[:, None]
        radius -= self.floor
        tilted, values, temperatures = tilt(
            costs.reshape(shares.shape), shares, radius, self.heat / (radius**0.5 or 1.0)
        )
        # The temperature times the root of the radius changes little from one call to the next.
        self.heat = temperatures * radius**0.5
        weights = (tilted * self.mass[:, None]).ravel()
        value, multiplier = float(self.mass @ values), float(self.mass @ temperatures)
        return WorstCase(points, weights, value, float(weights @ costs), multiplier)

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        points = self.scenarios.points
        worst_case = partial(self.worst_case, radius=radius)
        if found := scalar.minimise(self.loss, worst_case, points, self._last):
            self._last = found.x
            return found
        ball = EntropyBall(self.centre, radius - self.floor)
        saddle = dense.minimise(self.loss, points, ball, 1e-8)
        if saddle is None:
            x, bound = self._conic(radius - self.floor)
        else:
            x = saddle.x
            bound = ball.weights @ self.loss.values(x, points) - saddle.regret
        return Solution(x, worst_case(x), float(bound))

    def _conic(self, radius: float) -> tuple[Array, float]:
        """The exponential-cone dual, with the weights inside the exponent, however small."""
        import cvxpy as cp

        groups, size = self.centre.shape
        problem = conic.Problem(self.loss, self.scenarios.points, self.near())
        level, temperature = cp.Variable(groups), cp.Variable(groups, nonneg=True)
        excess, mass = cp.Variable(groups * size), cp.Variable(groups * size)
        member = np.repeat(np.arange(groups), size)
        shift = np.log(size * self.centre / self.mass[:, None]).ravel()
        constraints = [
            problem.cost(self.scenarios.points) - level[member] <= excess,
            cp.ExpCone(excess + cp.multiply(shift, temperature[member]), temperature[member], mass),
            cp.sum(cp.reshape(mass, (groups, size), order="C"), axis=1) / size <= temperature,
        ]
        return problem.minimise(self.mass @ (level + radius * temperature), constraints)


class _Expected(_Tilting):
    """`E KL(P, P_theta) = KL(P, Q) + G`, where `q` is proportional to `exp(E log p_theta)`."""

    def __init__(self, scenarios: Scenarios, loss: Loss) -> None:
        assert scenarios.log_ratio is not None
        weights = scenarios.weights * np.exp(scenarios.log_ratio)
        if not weights.sum() > 0:
            raise InfeasibleError(
                "The ExpectedKL set is empty: no outcome is possible under every posterior draw. "
                "Use KL or BayesianKL."
            )
        self.floor = max(-float(np.log(weights.sum())), 0.0)
        weights = weights / weights.sum()
        self.effective = float(1 / (weights @ weights))
        if self.effective < min(30, 0.2 * len(weights)):
            self.notes = (
                Note(
                    Kind.FEW_EFFECTIVE_SCENARIOS,
                    f"ExpectedKL rests on only {self.effective:.0f} effective scenarios, because "
                    "the posterior draws disagree widely. Raise scenarios, or use KL.",
                ),
            )
        super().__init__(replace(scenarios, weights=weights).merged(), loss, groups=1)

    def figures(self) -> Figures:
        return Figures({"minimum_radius": self.floor, "effective_scenarios": self.effective})

    def solve(self, radius: float) -> Solution:
        if radius < self.floor:
            raise InfeasibleError(
                f"The ExpectedKL set is empty at radius {radius:g}: every distribution is at least "
                f"G = {self.floor:.4g} from the posterior's models. Use a radius above G, or "
                "Credible()."
            )
        return super().solve(radius)


def tilt(costs: Array, shares: Array, radius: float, hint: Array) -> tuple[Array, Array, Array]:
    """For each row: the worst weights within `radius` of `shares`, the value, the temperature.

    The weights are `shares * exp(costs / t)`. Their divergence rises with `1 / t`, so a bracketed
    Newton search on `log(1 / t)` finds `t`. It starts from `hint` where that is positive.
    """
    top = costs.max(axis=1)
    unit = np.ptp(costs, axis=1)
    unit[unit == 0] = 1.0
    drop = (costs - top[:, None]) / unit[:, None]
    weights = shares * (drop > -1e-13)
    rows = np.flatnonzero(-np.log(weights.sum(axis=1)) > radius)
    weights /= weights.sum(axis=1, keepdims=True)
    values, temperatures = top.copy(), np.zeros(len(top))
    if len(rows) == 0:
        return weights, values, temperatures
    drop, shares = drop[rows], shares[rows]
    low, high = np.full(len(rows), -40.0), np.full(len(rows), 40.0)
    if hint[rows].all():
        at = np.clip(np.log(unit[rows] / hint[rows]), -20, 20)
    else:
        # For a small radius the divergence is half the variance of `costs / t`.
        variance = (shares * drop**2).sum(axis=1) - (shares * drop).sum(axis=1) ** 2
        at = 0.5 * np.log(2 * radius / np.maximum(variance, 1e-6))
    with np.errstate(all="ignore"):
        for _ in range(100):
            rate = np.exp(at)
            tilted = shares * np.exp(rate[:, None] * drop)
            total = tilted.sum(axis=1)
            tilted /= total[:, None]
            mean = np.einsum("gm,gm->g", tilted, drop)
            divergence = rate * mean - np.log(total)
            done = np.abs(divergence - radius) <= 1e-10 * radius + 1e-15 * (1 + np.abs(rate * mean))
            if done.all():
                break
            low, high = np.where(divergence < radius, (at, high), (low, at))
            variance = np.einsum("gm,gm->g", tilted, (drop - mean[:, None]) ** 2)
            step = at + np.log(radius / divergence) * divergence / (rate**2 * variance)
            at = np.where(done, at, np.where((low < step) & (step < high), step, (low + high) / 2))
    weights[rows], temperatures[rows] = tilted, unit[rows] / rate
    values[rows] += temperatures[rows] * (radius + np.log(total))
    return weights, values, temperatures
