"""One regression for every series, through `rp.backtest` with default settings."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import benchmarks.common  # noqa: F401  (it silences the warnings of a model that is wrong)
import robas_ppl as rp
from benchmarks.in_time.rivals import HORIZON, LEVELS

COSTS = rp.Newsvendor(holding=3, backorder=8), rp.Newsvendor(holding=1, backorder=19)
# Plain Bayes is fitted again after this many periods.
BAYES_REFITS_EVERY = 28


def _mean(design, unit):
    spread = jnp.ones(design.shape[1]).at[0].set(3.0)
    return unit * jnp.exp(design @ numpyro.sample("effects", dist.Normal(0, spread).to_event()))


def counts(design, y, unit):
    mean, size = _mean(design, unit), numpyro.sample("size", dist.LogNormal(3, 3))
    with numpyro.plate("period", len(y)):
        numpyro.sample("y", dist.NegativeBinomial2(mean, size), obs=y)


def amounts(design, y, unit):
    mean, spread = _mean(design, unit), numpyro.sample("spread", dist.LogNormal(-2, 2))
    with numpyro.plate("period", len(y)):
        numpyro.sample("y", dist.Normal(mean, spread * mean), obs=y)


def _model(y: pd.Series, first: int, **settings) -> tuple[rp.RobustModel, np.ndarray]:
    """And the unit of its priors, as an array, so that all series share its compiled code."""
    family = counts if (y % 1 == 0).all() else amounts
    model = rp.robust_decision(family, cost=COSTS[0], progress=False, **settings)
    return model, y.to_numpy()[:first].mean(keepdims=True)


def walked(
    y: pd.Series, design: pd.DataFrame, first: int, *, totals: bool, service: bool
) -> np.ndarray:
    """Orders `(period, method)`: for each cost, and then for `ServiceLevel(0.95)` if asked."""
    model, unit = _model(y, first, time=True)
    methods = [model.using(cost=rp.Total(cost) if totals else cost) for cost in COSTS]
    if service:
        stock = rp.Newsvendor(holding=1, backorder=0)
        methods.append(model.using(cost=stock, subject_to=[rp.ServiceLevel(0.95)]))
    periods = HORIZON if totals else 1
    run = rp.backtest(
        model,
        design.assign(y=y),
        last=len(y) - first - periods + 1,
        methods=dict(enumerate(methods)),
        periods=periods,
        columns={"design": list(design)},
        constants={"unit": unit},
    )
    assert not rp.summary(run)["failed_splits"].any(), run["comparison"]["error"].values
    return run["decisions"]["x"].values.T


def bayes(y: np.ndarray, design: pd.DataFrame, first: int, season: int) -> Iterator[tuple]:
    """The same model by NUTS, with all the rows alike."""
    model, unit = _model(pd.Series(y), first, posterior=rp.NUTS(500, 300, 1), time=False)
    for now in range(first, len(y), BAYES_REFITS_EVERY):
        fit = model.fit(design.to_numpy()[:now], y[:now], unit)
        made = fit.predict(given={"design": design.to_numpy()[now : now + BAYES_REFITS_EVERY]})
        for orders in made.quantile(LEVELS, ["chain", "draw"]).values.T:
            yield orders, np.full(len(LEVELS), np.nan)
