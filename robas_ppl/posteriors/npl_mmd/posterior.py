"""The NPL-MMD posterior: sections 2.2 and 2.3 of the RoBAS paper."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from robas_ppl.core import checks, kernels
from robas_ppl.core.data import Array
from robas_ppl.core.draws import Draws
from robas_ppl.core.errors import ModelError, SettingError
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.scenarios import Source
from robas_ppl.models import graph as base
from robas_ppl.models.model import Model
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.base import Posterior, axes_of
from robas_ppl.posteriors.npl_mmd import bootstrap as mmd_bootstrap
from robas_ppl.posteriors.npl_mmd import ignored
from robas_ppl.posteriors.npl_mmd import quadrature as mmd_quadrature
from robas_ppl.posteriors.npl_mmd import rows as mmd_rows
from robas_ppl.posteriors.npl_mmd import verdict as mmd_verdict
from robas_ppl.posteriors.npl_mmd.bootstrap import ControlVariate, Fitted, Gradients
from robas_ppl.posteriors.npl_mmd.dirichlet import Process, pseudo_rows
from robas_ppl.posteriors.npl_mmd.metric import Metric
from robas_ppl.posteriors.npl_mmd.objective import Plan, Problem
from robas_ppl.posteriors.npl_mmd.start import Search, Start

_MOST_PARAMETERS, _MOST_WEIGHTS = 10_000, 50_000_000
# A simulation that lands on an atom has no pathwise gradient, so more are needed.
_SIMULATIONS_WITH_ATOM = 128


@dataclass(frozen=True)
class NPLMMD(Posterior):
    """The robust posterior bootstrap: each draw fits the model to reweighted data by MMD.

    It needs only a simulator. The model's priors give the parameters' domains and a starting
    point, and nothing else.

    Parameters
    ----------
    draws
        The number of independent draws.
    alpha
        The weight of a Dirichlet-process prior on the data's distribution, in rows.
    base_measure
        That prior's centre: an array of rows, a SciPy, NumPyro or PyMC distribution, or a
        function `(rng, size) -> rows`.
    kernel
        `"gaussian"`, `"laplace"` or `"inverse_multiquadric"`.
    lengthscale
        A number, or one per column. None applies the median heuristic to the data or, with
        covariates, to the residuals.
    """

    draws: int = 200
    alpha: float = 0
    base_measure: Any = None
    kernel: str = "gaussian"
    lengthscale: Any = None

    _discounts_outliers = True

    def __post_init__(self) -> None:
        checks.count("draws", self.draws, 2, 20_000)
        checks.number("alpha", self.alpha)
        kernels.check_settings(self.kernel, self.lengthscale)
        if (self.alpha > 0) != (self.base_measure is not None):
            raise SettingError("alpha > 0 and base_measure go together: give both, or neither.")

    def _source(self, covariates: tuple[str, ...]) -> Source:
        if covariates and self.alpha:
            raise SettingError(
                "alpha > 0 cannot be used with covariates. Add prior rows to the data."
            )
        return replace(super()._source(covariates), kernel=self.kernel)

    def _fit(self, model: Model, rng: np.random.Generator, progress: bool) -> Draws:
        if model.covariates and self.draws * len(model) > _MOST_WEIGHTS:
            raise SettingError(
                f"With covariates, draws times rows is limited to {_MOST_WEIGHTS:,}. Lower draws."
            )
        simulator = model.simulator
        _require_fittable(simulator)
        domain.require_inside(simulator)
        steps = mmd_bootstrap.MOST_STEPS
        with tqdm(
            desc="NPL-MMD", total=steps, unit="step", leave=False, delay=0.5, disable=not progress
        ) as bar:
            draws = Bootstrap(self, simulator, rng).run(bar.update)
        return replace(draws, notes=draws.notes + ignored.notes(simulator, draws))


def _require_fittable(simulator: Simulator) -> None:
    discrete = [name for name, site in simulator.sites.items() if site.start is None]
    if discrete:
        raise ModelError(
            f"NPLMMD fits continuous parameters, but {discrete} are discrete and shared by all "
            "rows. Make them continuous, or use a mixture."
        )
    if terms := simulator.model.graph.likelihood_terms:
        raise ModelError(
            f"NPLMMD only simulates, so it would ignore the factors or potentials {terms}. Remove "
            "them, or use posterior=NUTS()."
        )
    if not 0 < simulator.free.size <= _MOST_PARAMETERS:
        raise ModelError(
            f"NPLMMD takes from 1 to {_MOST_PARAMETERS:,} parameters, but the model has "
            f"{simulator.free.size:,}. With many columns, give the covariance a factor structure."
        )


class Bootstrap:
    """One fit: the kernel, the starts, the weights, and then the draws."""

    def __init__(self, settings: NPLMMD, simulator: Simulator, rng: np.random.Generator) -> None:
        self.settings, self.simulator, self.rng = settings, simulator, rng
        model, block = simulator.model, simulator.view.block
        self.spread = mmd_bootstrap.squared_spread(simulator)
        self.estimator, self.draw = simulator.gradient
        rows = model.y if model.graph.discrete else kernels.without_atom(model.y)
        self.has_atom = len(rows) < len(model)
        self.kernel = Kernel.fitted(settings.kernel, settings.lengthscale, rows, model.columns)
        if model.graph.discrete and settings.lengthscale is None:
            self.kernel = Kernel(settings.kernel, np.maximum(self.kernel.lengthscale, 0.5))
        # Drawing counts is slow, so with covariates one simulation serves all the draws.
        self.reweight = (
            simulator.conditional
            and self.estimator == base.SCORE
            and not block.latents
            and block.density is not None
        )

    def _plan(self, alone: int, per_row: int, reweight: bool = False) -> Plan:
        """With this many simulations without covariates, and for each row with them."""
        conditional, rows = self.simulator.conditional, len(self.simulator.model)
        count = max(per_row, min(32, 512 // rows)) if conditional else alone
        if self.estimator == base.DIFFERENCES:
            count *= 4 if conditional else 2
        return Plan(self.kernel.name, self.estimator, conditional, count, reweight)

    def _problem(self, targets: Array, scale: Array) -> Problem:
        density = self.simulator.full.density if self.reweight else None
        return Problem(self.simulator.constrain, self.draw, density, targets, scale)

    def run(self, tick: Callable[[int], object]) -> Draws:
        fit = self._fit_conditional if self.simulator.conditional else self._fit_alike
        return self._draws(*fit(tick))

    def _gradients(self, plan: Plan, problem: Problem, weights: Array, best: Start) -> Gradients:
        block = self.simulator.view.block
        devices = jax.local_devices()[: 1 if block.graph.on_host else None]
        return Gradients(plan, problem, weights, best, block.rows, devices, self.rng)

    def _fit_alike(self, tick: Callable[[int], object]) -> tuple[Fitted, Array, Array, Metric]:
        settings, y, size = self.settings, self.simulator.model.y, self.simulator.free.size
        pool = (
            pseudo_rows(settings.base_measure, self.simulator.model.columns, self.rng)
            if settings.alpha
            else y[:0]
        )
        process, scale = Process(y, settings.alpha, pool), self.kernel.lengthscale[None, None]
        rows = process.typical_rows(128 if y.shape[1] < 3 else 512)
        plan = self._plan(128 if size > 2 else 32 if self.estimator == base.PATHWISE else 64, 0)
        search = Search(self.simulator, plan, self._problem(rows[None], scale), self.rng)
        search.approach()
        constant = np.ptp(process.points, axis=0) == 0
        if constant.any() and settings.lengthscale is None:
            scale = self._borrow_lengthscale(constant, search.thetas[:1])[None, None]
            search.problem = self._problem(rows[None], scale)
        starts = search.settle()
        thetas = np.array([start.theta for start in starts])
        targets = process.targets(self.kernel, settings.draws, self.rng)
        if mmd_quadrature.suits(self.simulator, thetas[0]):
            grid = mmd_quadrature.Quadrature(search, self.kernel, rows, targets.points)
            optima = grid.optima(thetas, targets.mean, self.rng)
            if grid.holds_mass(optima[0]):
                picks = self._nearest_starts(optima, targets.points, targets.weights)
                fitted = grid.fit(optima[picks], targets.weights, tick)
                metric = Metric(grid.linearise(optima[:1])[1][0], search.ridge, False)
                return fitted, targets.norms, optima[0], metric
        count = 192 if size > 32 else 32 if size <= 2 and self.estimator != base.SCORE else 64
        plan = self._plan(max(count, _SIMULATIONS_WITH_ATOM) if self.has_atom else count, 0)
        problem = self._problem(targets.points[None], scale)
        gradients = self._gradients(plan, problem, targets.weights[:, None], starts[0])
        used, picks = np.unique(
            self._nearest_starts(thetas, targets.points, targets.weights), return_inverse=True
        )
        polished = [
            mmd_bootstrap.polish(gradients, search, starts[i], picks == k)
            for k, i in enumerate(used)
        ]
        gradients.best, metric = polished[np.bincount(picks).argmax()]
        control = None
        if len(y) > plan.simulations:
            control = ControlVariate(gradients, targets.mean[None], len(y))
        fitted = mmd_bootstrap.run(
            gradients, control, polished, picks, self.spread, search.bounded, tick
        )
        return fitted, targets.norms, gradients.best.theta, metric

    def _borrow_lengthscale(self, constant: Array, theta: Array) -> Array:
        """A constant column has no scale of its own, so it takes that of a first fit."""
        simulator = self.simulator
        samples = simulator.view.simulate(simulator.values(theta), 256, self.rng)[0, 0]
        least = 0.5 if simulator.model.graph.discrete else 0.0
        own = np.maximum(kernels.median_heuristic(np.nan_to_num(samples)), least)
        self.kernel = Kernel(self.kernel.name, np.where(constant, own, self.kernel.lengthscale))
        return self.kernel.lengthscale

    def _nearest_starts(self, thetas: Array, points: Array, weights: Array) -> Array:
        """For each draw, the distinct local optimum with the least objective under its weights."""
        values = self.simulator.values(thetas)
        samples = self.simulator.view.simulate(values, 192, self.rng, common=True)[0]
        kept: dict[int, float] = {}
        for i, sample in enumerate(samples):
            within = self.kernel(sample, sample).mean()
            gaps = [within + kept[j] - 2 * self.kernel(sample, samples[j]).mean() for j in kept]
            if min(gaps, default=1.0) > 0.1 * within:
                kept[i] = within
        losses = [kept[i] - 2 * weights @ self.kernel.density(points, samples[i]) for i in kept]
        return (
            np.array(list(kept))[np.argmin(losses, axis=0)] if kept else np.zeros(len(weights), int)
        )

    def _fit_conditional(
        self, tick: Callable[[int], object]
    ) -> tuple[Fitted, Array, Array, Metric]:
        targets = self.simulator.model.y[:, None]
        scale = np.broadcast_to(self.kernel.lengthscale, targets.shape).copy()
        search = Search(self.simulator, self._plan(0, 4), self._problem(targets, scale), self.rng)
        search.approach()
        counted = self._weigh_rows(search)
        best = search.settle()[0]
        weights = self.rng.standard_exponential((self.settings.draws, len(targets), 1))
        weights *= counted / weights.sum(axis=1, keepdims=True)
        gradients = self._gradients(self._plan(0, 4, self.reweight), search.problem, weights, best)
        picks = np.zeros(len(weights), int)
        gradients.best, metric = mmd_bootstrap.polish(gradients, search, best, picks == 0)
        fitted = mmd_bootstrap.run(
            gradients, None, [(gradients.best, metric)], picks, self.spread, search.bounded, tick
        )
        return fitted, np.ones(1), gradients.best.theta, metric

    def _weigh_rows(self, search: Search) -> Array:
        """Give the search its row lengthscales, from a first fit. Returns the rows that count.

        That fit is the one that ignores leverage, unless the plain one is nearer to the data.
        """
        simulator, model = self.simulator, self.simulator.model

        def measure_at(theta: Array) -> Array:
            samples = simulator.view.simulate(simulator.values(theta[None]), 64, self.rng)[:, 0]
            if self.settings.lengthscale is None:
                scale = mmd_rows.lengthscales(model, samples)
                search.problem = search.problem._replace(scale=scale)
            return samples

        samples = measure_at(search.thetas[0])
        if search.has_far_rows:
            mmd_rows.require_no_overflow(simulator, search.thetas[0])
            if search.nearest(search.thetas[:2]) == 1:
                samples = measure_at(search.thetas[1])
        counted = ~mmd_rows.exploded_rows(model, samples)[:, None]
        search.uniform = search.uniform * counted
        return counted

    def _draws(self, fitted: Fitted, norms: Array, centre: Array, metric: Metric) -> Draws:
        simulator, count = self.simulator, self.settings.draws
        values = simulator.values(fitted.thetas)
        usable = np.isfinite(values).all(axis=1)
        if usable.mean() < 0.5:
            raise ModelError(
                f"{(~usable).sum()} of {count} draws failed, because the model simulated NaN or "
                "infinite values. Make it finite for all the parameters that the priors allow."
            )
        notes: tuple[Note, ...] = ()
        if not usable.all():
            notes += (
                Note(
                    Kind.FAILED_DRAWS,
                    f"{(~usable).sum()} of {count} draws failed with NaN simulations, "
                    "and are left out.",
                ),
            )
        converged = fitted.converged & usable
        if converged.mean() < 0.8:
            notes += (
                Note(
                    Kind.UNCONVERGED_DRAWS,
                    f"{(~converged).sum()} of {count} draws had not converged. The data may say "
                    "little about some parameter: simplify the model, or add rows.",
                ),
            )
        mmd_verdict.require_plausible(simulator, values[usable])
        metric = Metric(metric.jacobian, 0 * centre, metric.diagonal)
        null = metric.null_directions()
        unidentified, indistinguishable = simulator.free.labels((null**2).sum(axis=0) > 1e-6), None
        if unidentified:
            notes += (
                Note(
                    Kind.UNIDENTIFIED,
                    f"The data do not identify {', '.join(unidentified[:12])}. Other values of "
                    "them fit the rows equally well, and NPL-MMD ignores the priors that would "
                    "choose, so their draws are arbitrary and nothing is pooled. To use the "
                    "priors, pass posterior=NUTS().",
                ),
            )
            nudge = 1e-4 * self.rng.uniform(0.5, 1, len(null)) @ null / metric.root
            # Either side of the centre, so that the bend of a ridge such as `tau * z` cancels.
            indistinguishable = simulator.layout.split(
                simulator.values(centre + np.array([-nudge, nudge]) / 2)
            )
        # The draws are independent. As several chains, ArviZ's diagnostics accept them.
        chains = next((k for k in (4, 2, 3, 5) if count % k == 0 and count >= 4 * k), 1)
        samples = simulator.layout.split(values) | simulator.deterministics(values)
        stats = {"mmd": np.sqrt(np.maximum(fitted.losses + norms, 0)), "converged": converged}
        samples, stats = (
            {name: v.reshape(chains, -1, *v.shape[1:]) for name, v in group.items()}
            for group in (samples, stats)
        )
        attributes = {"gradient_estimator": self.estimator, "unidentified": ", ".join(unidentified)}
        return Draws(
            samples,
            axes_of(simulator.model, samples),
            usable.reshape(chains, -1),
            stats,
            notes,
            attributes,
            self.kernel,
            indistinguishable,
            self.settings.alpha,
        )
