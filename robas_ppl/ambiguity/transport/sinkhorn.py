"""The doubly regularised Wasserstein ball: section 4.5 of the Wasserstein paper."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy import optimize, special

from robas_ppl.ambiguity.base import Ball
from robas_ppl.ambiguity.transport import transport
from robas_ppl.ambiguity.transport.reference import Cloud, Reference
from robas_ppl.ambiguity.transport.transport import CustomTransport, Transport
from robas_ppl.core import checks
from robas_ppl.core.data import Array
from robas_ppl.core.errors import InfeasibleError, SettingError, UnboundedError
from robas_ppl.core.scenarios import Figures, Needs, Scenarios
from robas_ppl.core.support import Box
from robas_ppl.costs.base import Loss, cost_unit
from robas_ppl.solvers import gradient
from robas_ppl.solvers.program import Program
from robas_ppl.solvers.solution import Solution, WorstCase

# A required field needs a default too, because it follows `radius`, which has one.
_REQUIRED = cast(float, None)
# A search for a radius works between these multiples of the reference's own transport.
_SMALLEST, _LARGEST = 0.05, 1e4
# The upper end of the price's bracket grows by this factor, at most so many times.
_GROWTH, _MOST_GROWTHS = 8, 40
# A price below this share of that end is zero to rounding. Above it, it is found to eight digits.
_LEAST_PRICE, _PRICE_TOLERANCE = 1e-14, 1e-8


@dataclass(frozen=True)
class Sinkhorn(Ball):
    """A Wasserstein ball whose couplings are pulled towards a reference blur of the scenarios.

    The worst case is the expected cost less `epsilon * KL`, over couplings with
    `transport + tau * KL <= radius`, where KL is the divergence from the reference.

    Parameters
    ----------
    radius
        A number, a list, or a rule.
    scale
        Required. The standard deviation of the Gaussian reference, or, if `norm` and `power`
        are both 1, the scale of the Laplace one. It is truncated to the support.
    epsilon
        Required. The regularisation of the objective, in units of cost.
    tau
        The regularisation of the constraint, in units of transport.
    norm, power, support, transport
        As for `Wasserstein`.
    """

    scale: float = _REQUIRED
    epsilon: float = _REQUIRED
    tau: float = 0
    norm: float = 2
    power: float = 2
    support: Box | None = None
    transport: CustomTransport | None = None

    _scenario_needs = Needs.LIMITS

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is None or self.epsilon is None:
            raise SettingError(
                "Sinkhorn needs scale, in units of the outcome, and epsilon, in units of cost."
            )
        checks.number("scale", self.scale, strict=True)
        checks.number("epsilon", self.epsilon, strict=True)
        checks.number("tau", self.tau)
        transport.check_settings(self.norm, self.power, self.support, self.transport)

    def _program(self, scenarios: Scenarios, loss: Loss) -> Program:
        transport.require_quick(loss)
        fixed = np.arange(scenarios.columns.size) == loss.label
        limits = transport.space(self.support, scenarios)
        cost = Transport(self.norm, self.power, *limits, fixed, custom=self.transport)
        return _Entropic(self, scenarios.merged(), loss, cost)


class _Coupling(NamedTuple):
    """The adversary's best coupling at one price.

    Attributes
    ----------
    shares
        How each scenario's mass is spread over its cloud, `(N, S)`.
    generator
        The dual objective, less `price * radius`.
    divergence
        KL from the reference.
    used
        `transport + tau * divergence`, which falls as the price rises.
    """

    shares: Array
    generator: float
    divergence: float
    used: float


class _Entropic(Program):
    tolerance = 1e-3  # a finer gap would be lost in the error of sampling the reference
    approximate = True
    nominal_at_floor = False

    def __init__(self, ball: Sinkhorn, scenarios: Scenarios, loss: Loss, cost: Transport) -> None:
        super().__init__(scenarios, loss)
        self.epsilon, self.tau, self.transport = ball.epsilon, ball.tau, cost
        self.reference = Reference(scenarios.points, ball.scale, cost)
        cloud = self.reference.cloud(None)
        self.moment = self.reference.moment
        self.floor = self._least(cloud) if self.tau else 0.0
        self.guess = self.moment
        self.smallest, self.largest = _SMALLEST * self.moment, _LARGEST * self.moment

    def figures(self) -> Figures:
        support = {"support_lower": self.transport.lower, "support_upper": self.transport.upper}
        return Figures({"m_c": self.moment, "minimum_radius": self.floor}, support)

    def _least(self, cloud: Cloud) -> float:
        """The least `transport + tau * KL` of any coupling."""
        if not self.tau:
            return float(self.scenarios.weights @ cloud.costs.min(axis=1))
        softened = special.logsumexp(cloud.log_weights - cloud.costs / self.tau, axis=1)
        return float(-self.tau * self.scenarios.weights @ softened)

    def solve(self, radius: float) -> Solution:
        least = max(self.floor, self._least(self.reference.cloud(radius)))
        if radius <= least:
            raise InfeasibleError(
                f"The Sinkhorn set is infeasible at radius {radius:g}: blurring the scenarios at "
                f"all takes {least:.4g}, and the reference itself takes m_c = {self.moment:.4g}. "
                "Raise the radius, preferably above m_c, or lower scale or tau."
            )
        return transport.warn_if_degenerate(super().solve(radius), radius)

    def propose(self, radius: float) -> Solution | None:
        if not self.loss.convex:
            return None
        try:
            nominal = self.relaxed_nominal.x
        except UnboundedError:
            return None  # a descent could run away; cuts tell whether the worst case is bounded
        x = nominal if self._last is None else self._last
        points, worst_case = self.scenarios.points, partial(self.worst_case, radius=radius)
        loss = self.loss
        scale = loss.start(points)[1] if loss.pieces else loss.units_near(x, points)[0]
        unit = max(cost_unit(self.loss.values(x, points)), self.epsilon)
        self._last = x = gradient.polish(self.loss, worst_case, x, scale, unit)
        return Solution(x, worst_case(x), -np.inf)

    def worst_case(self, x: Array, radius: float) -> WorstCase:
        cloud, mass = self.reference.cloud(radius), self.scenarios.weights
        points = cloud.points.reshape(-1, cloud.points.shape[-1])
        values = self.loss.values(x, points).reshape(cloud.costs.shape)
        critical, price = self._coupling(cloud, values, 0.0).used, 0.0
        if critical > radius:
            price = self._price(cloud, values, radius)
        coupling = self._coupling(cloud, values, price)
        weights = (mass[:, None] * coupling.shares).ravel()
        penalty = float(self.epsilon * coupling.divergence)
        worst = WorstCase(
            points,
            weights,
            value=price * radius + coupling.generator,
            attained=float(weights @ values.ravel()) - penalty,
            multiplier=price,
            penalty=penalty,
            details={
                "effective_samples": float(mass @ (1 / (coupling.shares**2).sum(axis=1))),
                "entropy_penalty": penalty,
            },
        )
        return transport.with_critical_radius(worst, float(critical))

    def _coupling(self, cloud: Cloud, values: Array, price: float) -> _Coupling:
        """Maximise `E[values - price * costs] - temperature * KL` for each scenario.

        By Gibbs's variational principle the shares are the reference's, tilted by
        `exp((values - price * costs) / temperature)`, and the maximum is `temperature` times the
        log of their normaliser.
        """
        mass, temperature = self.scenarios.weights, self.epsilon + price * self.tau
        logits = (values - price * cloud.costs) / temperature + cloud.log_weights
        top = logits.max(axis=1, keepdims=True)
        logits -= top
        shares = np.exp(logits)
        total = shares.sum(axis=1, keepdims=True)
        shares /= total
        log_total = np.log(total[:, 0])
        divergence = mass @ (np.einsum("ns,ns->n", shares, logits - cloud.log_weights) - log_total)
        used = mass @ np.einsum("ns,ns->n", shares, cloud.costs) + self.tau * divergence
        return _Coupling(shares, temperature * mass @ (top[:, 0] + log_total), divergence, used)

    def _price(self, cloud: Cloud, values: Array, radius: float) -> float:
        """The price at which the coupling uses the budget exactly, which minimises the dual."""

        def excess(price: float) -> float:
            return self._coupling(cloud, values, price).used - radius

        # Lemma 4.5 bounds the multiplier above m_c; below it, the bracket has to grow.
        high = np.ptp(values) / (radius - self.moment if radius > self.moment else radius)
        high = max(high, self.epsilon / radius)
        for _ in range(_MOST_GROWTHS):
            if excess(high) <= 0:
                break
            high *= _GROWTH
        low = _LEAST_PRICE * high
        if not excess(low) > 0:
            return 0.0
        log_price = optimize.brentq(
            lambda at: excess(np.exp(at)), np.log(low), np.log(high), xtol=_PRICE_TOLERANCE
        )
        return float(np.exp(log_price))
