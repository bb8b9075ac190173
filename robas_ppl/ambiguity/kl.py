"""The three Kullback-Leibler sets: equations 2 to 4 of the RoBAS paper."""

from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.reweighting import Reweighting
from robas_ppl.ambiguity.tilting import tilt
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Figures, Needs, Scenarios
from robas_ppl.costs.base import Loss
from robas_ppl.solvers import conic
from robas_ppl.solvers.interior_point import solve as interior_point
from robas_ppl.solvers.interior_point.entropy_ball import EntropyBall
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

# The interior-point method's tolerance: far enough under the program's that no cuts are needed.
_SOLVER_TOLERANCE = 1e-8
# ExpectedKL warns if its effective sample size is under both this count and this share of the
# scenarios. With the share, a user who asks for few scenarios is not blamed on the posterior.
_FEW_SCENARIOS, _FEW_SHARE = 30, 0.2


@dataclass(frozen=True)
class KL(Ball):
    """Every reweighting of the scenarios within a KL divergence of `radius` (BAS_PP)."""

    _moves_outcomes = False

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _Tilting(scenarios.merged(), loss, groups=1)


@dataclass(frozen=True)
class BayesianKL(Ball):
    """The posterior mean of the worst case in a KL ball around each draw's model (BDRO).

    Each model is stood for by `√scenarios` outcomes, so all but small radii are approximate.
    """

    _scenario_needs = Needs.DRAW_GROUPS
    _moves_outcomes = False

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        assert scenarios.draw_groups is not None
        return _Tilting(scenarios, loss, groups=len(np.unique(scenarios.draw_groups)))


@dataclass(frozen=True)
class ExpectedKL(Ball):
    """Distributions whose posterior-expected KL to the model is at most `radius` (BAS_PE).

    The model needs a density. The set is empty below a radius G, which the result reports.
    """

    _scenario_needs = Needs.LOG_RATIO
    _moves_outcomes = False

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        return _Expected(scenarios, loss)


class _Tilting(Reweighting):
    """A KL ball in each of `groups` equal, consecutive blocks of the scenarios."""

    def __init__(self, scenarios: Scenarios, loss: Loss, groups: int) -> None:
        super().__init__(scenarios, loss)
        self.centre = scenarios.weights.reshape(groups, -1)
        self.mass = self.centre.sum(axis=1)
        # At this radius a block can put all its mass on any one point.
        self.largest = max(float(np.log(self.mass / self.centre.min(axis=1)).max()), 1.0)
        # The temperatures times the root of the radius, which change little from call to call.
        self._scaled_temperatures = np.zeros(groups)
        self.plain = groups == 1

    @staticmethod
    def worst_weights(costs: Array, centres: Array, radii: Array) -> Array:
        return tilt(costs, centres, radii, np.zeros(len(costs))).weights

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        points = self.scenarios.points
        costs = self.loss.values(x, points)
        shares = self.centre / self.mass[:, None]
        radius -= self.floor
        hint = self._scaled_temperatures / radius**0.5 if radius > 0 else self._scaled_temperatures
        tilted, values, temperatures = tilt(costs.reshape(shares.shape), shares, radius, hint)
        self._scaled_temperatures = temperatures * radius**0.5
        weights = (tilted * self.mass[:, None]).ravel()
        value, multiplier = float(self.mass @ values), float(self.mass @ temperatures)
        return WorstCase(points, weights, value, float(weights @ costs), multiplier)

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        if found := self._on_a_line(radius):
            return found
        points = self.scenarios.points
        ball = EntropyBall(self.centre, radius - self.floor)
        saddle = interior_point.minimise(self.loss, points, ball, _SOLVER_TOLERANCE)
        if saddle is None:
            x, bound = self._conic(radius - self.floor)
        else:
            x = saddle.x
            bound = saddle.weights @ self.loss.values(x, points) - saddle.regret
        return Solution(x, self.worst_case(x, radius), float(bound))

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
        if self.effective < min(_FEW_SCENARIOS, _FEW_SHARE * len(weights)):
            self.notes = (
                Note(
                    Kind.FEW_EFFECTIVE_SCENARIOS,
                    f"ExpectedKL rests on only {self.effective:.0f} effective scenarios, because "
                    "the posterior draws disagree widely. Raise scenarios, or use KL.",
                ),
            )
        super().__init__(replace(scenarios, weights=weights, pool=None).merged(), loss, groups=1)
        self.simulated = scenarios.simulated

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
