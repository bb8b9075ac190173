"""The RoBAS paper's studies: each one's data, model, cost and conjugate posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

import robas_ppl as rp
from benchmarks.common import NEWSVENDOR, covariance, location

DRAWS = 1000
MEANS, SPREADS = np.array([2.5, 0.5, -1, -3, 3.5]), np.sqrt([5, 10, 15, 20, 30])
SHIFT = np.array([2.5, 50, 50, 50, 3.5])


@dataclass(frozen=True)
class Study:
    """`clean` and `outliers` are `(rng, rows) -> data`; `bayes` is `(rng, data) -> draws`."""

    model: Callable
    bayes: Callable
    clean: Callable
    outliers: Callable | None = None
    share: float = 0.0
    rows: int = 20
    cost: object = NEWSVENDOR

    def training(self, rng):
        bad = round(self.share * self.rows)
        return np.concatenate(
            [self.clean(rng, self.rows - bad), (self.outliers or self.clean)(rng, bad)]
        )

    def true_cost(self, x):
        """The expected cost, from a large sample."""
        y = self.clean(np.random.default_rng(0), 200_000).reshape(200_000, -1)
        costs = (
            np.maximum(3 * (x - y), 8 * (y - x)).sum(axis=1) if self.cost is NEWSVENDOR else -y @ x
        )
        return float(costs.mean())


def exponential(y):
    rate = numpyro.sample("rate", dist.Gamma(1, 1))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Exponential(rate), obs=y)


def _location_draws(rng, y, sd=5.0):
    variance = 1 / (100.0**-2 + len(y) / sd**2)
    return {"mu": rng.normal(variance * y.sum(0) / sd**2, variance**0.5, (DRAWS, *y.shape[1:]))}


def _rate_draws(rng, y):
    return {"rate": rng.gamma(1 + len(y), 1 / (1 + y.sum()), DRAWS)}


def _covariance_draws(rng, y):
    """The normal-inverse-Wishart posterior under Jeffreys' prior."""
    cov = stats.invwishart(len(y) - 1, (len(y) - 1) * np.cov(y.T)).rvs(DRAWS, rng)
    root, sd = np.linalg.cholesky(cov), np.sqrt(np.einsum("bii->bi", cov))
    noise = np.einsum("bij,bj->bi", root, rng.normal(size=sd.shape))
    return {"mu": y.mean(0) + noise / len(y) ** 0.5, "sd": sd, "root": root / sd[..., None]}


def _normal(mean, sd):
    return lambda rng, rows: rng.normal(mean, sd, (rows, *np.shape(mean)))


def _bimodal(low, high, sd):
    def draw(rng, rows):
        return np.concatenate(
            [_normal(low, sd)(rng, rows // 2), _normal(high, sd)(rng, rows - rows // 2)]
        )

    return Study(partial(location, sd=sd), partial(_location_draws, sd=sd), draw)


def _demand(rng, rows):
    return rng.exponential(20, rows)


STUDIES = {
    "bimodal_1": _bimodal(10, 60, 5.0),
    "bimodal_5": _bimodal([10, 20, 33, 22, 25], [60] * 5, 5**0.5),
}
for name, parts, options in (
    ("gaussian", (location, _location_draws, _normal(25, 5), _normal(75, 5)), {}),
    ("exponential", (exponential, _rate_draws, _demand, _normal(100, 0.5)), {}),
    (
        "portfolio",
        (covariance, _covariance_draws, _normal(MEANS, SPREADS), _normal(MEANS + SHIFT, SPREADS)),
        {"rows": 100, "cost": rp.Portfolio()},
    ),
):
    STUDIES |= {
        f"{name}_{percent}": Study(*parts, percent / 100, **options) for percent in (0, 10, 20)
    }
