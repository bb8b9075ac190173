"""From posterior draws to scenarios, for each case that needs a decision."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from robas_ppl.core.data import Array, evenly
from robas_ppl.core.errors import ModelError, SettingError
from robas_ppl.core.scenarios import Scenarios, uniform
from robas_ppl.models.model import NewRows
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.simulator import Simulator, View
from robas_ppl.posteriors.base import Draws


def require_density(simulator: Simulator) -> None:
    """Refuse `ExpectedKL` on a model with no density."""
    if simulator.full.density is None or simulator.full.latents:
        raise SettingError(
            "ExpectedKL needs the density of the outcome, and this model has none (it is a "
            "simulator, or has per-row latent variables). Use KL, BayesianKL or MMD."
        )


def some(values: Array, most: int) -> Array:
    """At most this many draws, evenly spaced."""
    return values[evenly(len(values), min(most, len(values)))]


def simulate(
    views: list[View], values: Array, count: int, rng: np.random.Generator, *, common: bool = False
) -> Array:
    """Finite outcomes, `(cases, draws, count, D)`."""
    made = np.concatenate([view.simulate(values, count, rng, common=common) for view in views])
    if not np.isfinite(made).all():
        failure = views[0].block.graph.failure
        raise ModelError(
            f"The fitted model simulates NaN or infinite values ({(~np.isfinite(made)).mean():.2%} "
            f"of them{f', after {failure!r}' if failure else ''}). Make it finite for all "
            "parameters and covariates."
        )
    return made


class Forecast:
    """The posterior predictive at the rows of `given`, or the one predictive if there are none."""

    def __init__(self, draws: Draws, given: NewRows | None, seed: int) -> None:
        self.draws, self.simulator, self.seed = draws, draws.simulator, seed
        self.views = [self.simulator.view]
        if given is not None:
            self.views = self.simulator.views(given.values, given.cases)
        self.space: Callable[[], tuple[Array, Array]] = cache(lambda: domain.limits(self.simulator))

    def _simulate(self, values: Array, count: int, stream: int, common: bool = False) -> Array:
        rng = np.random.default_rng([self.seed, stream])
        return simulate(self.views, values, count, rng, common=common)

    def scenarios(self, count: int, needs: str) -> list[Scenarios]:
        """About `count` scenarios per case, carrying what the ambiguity set `needs`."""
        model, labels = self.simulator.model, None
        if needs == "groups":
            values = some(self.draws.values, max(1, round(count**0.5)))
            each = count // len(values)
            points, labels = self._stratified(values, each), np.repeat(np.arange(len(values)), each)
        else:
            points = self._mixed(count)
        ratios = self._log_ratios(points) if needs == "densities" else [None] * len(points)
        return [
            Scenarios(
                rows,
                uniform(len(rows)),
                model.columns,
                draw=labels,
                log_ratio=ratio,
                whole=model.graph.whole,
                space=self.space,
                kernel=self.draws.kernel,
                by_draw=partial(self._by_draw_at, case),
            )
            for case, (rows, ratio) in enumerate(zip(points, ratios, strict=True))
        ]

    @property
    def _surplus(self) -> int:
        """One column is simulated in excess and thinned by rank, which removes most noise."""
        return 1 if self.simulator.model.y.shape[1] > 1 else 4 if self.simulator.conditional else 16

    def _thinned(self, pool: Array, count: int) -> Array:
        pool = np.sort(pool, axis=-2) if self._surplus > 1 else pool
        return pool[..., evenly(pool.shape[-2], count), :]

    def _stratified(self, values: Array, each: int) -> Array:
        points = self._thinned(self._simulate(values, self._surplus * each, 1), each)
        return points.reshape(len(points), -1, points.shape[-1])

    def _mixed(self, count: int) -> Array:
        values = some(self.draws.values, 200 if self.simulator.conditional else count)
        pool = self._simulate(values, -(-self._surplus * count // len(values)), 1)
        return self._thinned(pool.reshape(len(pool), -1, pool.shape[-1]), count)

    def _log_ratios(self, points: Array) -> Any:
        require_density(self.simulator)
        values, ratios, start = (
            some(self.draws.values, int(np.clip(4e6 // points[..., 0].size, 200, 4000))),
            [],
            0,
        )
        for view in self.views:
            logs = view.log_density(values, points[start : start + len(view.slots)])
            ratios.append(logs.mean(axis=0) - logsumexp(logs, axis=0, b=1 / len(values)))
            start += len(view.slots)
        return np.nan_to_num(np.concatenate(ratios), nan=-np.inf, neginf=-np.inf)

    def _by_draw_at(self, case: int) -> Array:
        return self._by_draw[case]

    @cached_property
    def _by_draw(self) -> Array:
        """Outcomes `(cases, draws, m, D)` with common noise, so that only the draws differ."""
        draws, count = (64, 128) if self.simulator.conditional else (200, 256)
        return self._simulate(some(self.draws.values, draws), count, 2, common=True)

    def undetermined(self) -> Array:
        """The cases whose predictive depends on parameters that the data do not identify."""
        pair, changed = self.draws.free_play, []
        if pair is None or not self.simulator.conditional:
            return np.empty(0, int)
        for view in self.views:
            made = view.simulate(pair, 8, np.random.default_rng(0), common=True)
            if view.block.density is None or view.block.latents:
                change = np.abs(made[:, 1] - made[:, 0]) / (
                    made.std(axis=(1, 2, 3), keepdims=True)[:, 0] + 1e-300
                )
            else:
                change = np.abs(np.diff(view.log_density(pair, made[:, 0]), axis=0)[0])
            changed.append(change.reshape(len(made), -1).max(axis=1) > 1e-6)
        return np.flatnonzero(np.concatenate(changed))
