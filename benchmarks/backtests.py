"""Decisions and time-ordered backtests on two real data sets.

The folder holds `bike_day.csv` (Fanaee-T and Gama, 2013) and `dowjones_weekly_returns.csv`
(Bruni et al., 2016). Both are published under CC BY 4.0.
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm

import robas_ppl as rp
from benchmarks.common import covariance, robust, timed

RISK = rp.CVaR(rp.Portfolio(), level=0.95, weight=0.5)
COLUMNS = ["objective", "objective_difference_se", "bound_coverage", "failed_splits"]


def daily_rides(cnt):
    with pm.Model() as model:
        mean, shape = pm.LogNormal("mean", 8, 2), pm.LogNormal("shape", 2, 2)
        pm.NegativeBinomial("cnt", mu=mean, alpha=shape, observed=cnt)
    return model


def rides_by_weather(X, cnt):
    base = numpyro.sample("base", dist.Normal(8, 2))
    effect = numpyro.sample("effect", dist.Normal().expand([X.shape[1]]).to_event())
    shape = numpyro.sample("shape", dist.LogNormal(2, 2))
    with numpyro.plate("day", len(cnt)):
        numpyro.sample("cnt", dist.NegativeBinomial2(jnp.exp(base + X @ effect), shape), obs=cnt)


def _bikes(folder):
    return pd.read_csv(folder / "bike_day.csv", index_col="dteday", parse_dates=True)


def _stocks(folder):
    return pd.read_csv(folder / "dowjones_weekly_returns.csv", index_col="week")


def decisions(folder):
    for model, y in (
        (robust(daily_rides), _bikes(folder)["cnt"][-90:]),
        (robust(covariance, rp.Portfolio()), _stocks(folder)[-260:]),
        (robust(covariance, RISK), _stocks(folder)[-260:]),
    ):
        fitting, fit = timed(lambda m=model, y=y: m.fit(y))
        deciding, result = timed(fit.decide)
        print(f"fit {fitting:.3g} s, decide {deciding:.3g} s\n{rp.summary(result)!r}", flush=True)


def _backtest(model, data, outcome, sizes, corrupt, methods):
    """Rolling windows. Training rows come from a second copy, so test rows are never corrupted."""
    train, test, count = sizes
    rows, rng = len(data[outcome]), np.random.default_rng(0)
    splits = [
        (np.arange(end - train, end) + rows, np.arange(end, end + test))
        for end in rows - test * np.arange(count, 0, -1)
    ]
    for share in (0.0, 0.1):
        doubled = {name: np.concatenate([values, values]) for name, values in data.items()}
        bad = rows + rng.choice(rows, round(share * rows), replace=False)
        doubled[outcome][bad] = corrupt(doubled[outcome][bad], rng)
        seconds, comparison = timed(lambda d=doubled: rp.compare(model, d, methods, splits))
        table = pd.DataFrame(rp.summary(comparison)[COLUMNS]).to_string(float_format="%.4g")
        print(f"{outcome}, {share:.0%} corrupted, {seconds:.0f} s\n{table}", flush=True)


def bikes(folder):
    """Corrupted counts are five times too high."""
    days = _bikes(folder)
    warmth = (days["temp"] - 0.5) / 0.2
    columns = [warmth, warmth**2, days["workingday"], days["weathersit"] == 2]
    columns += [days["weathersit"] >= 3, days["hum"] - 0.6, days["instant"] / 365 - 1]
    _backtest(
        robust(rides_by_weather, covariates=["X"], posterior=None),
        {"X": np.column_stack(columns).astype(float), "cnt": days["cnt"].to_numpy()},
        "cnt",
        (365, 30, 12),
        lambda counts, rng: 5 * counts,
        ["default", "bayes", "saa"],
    )


def stocks(folder):
    """In a corrupted week, five stocks show a loss of a half, as an unadjusted split would."""
    returns = _stocks(folder).to_numpy()
    model, size = robust(covariance, RISK), returns.shape[1]
    equal = rp.CVaR(rp.Portfolio(constraints=lambda x: [x == 1 / size]), level=0.95, weight=0.5)
    methods = {
        "default": model.using(posterior=None),
        "NPL-MMD, KL": model.using(ambiguity=rp.KL(rp.Credible())),
        "bayes": model.using(posterior=rp.NUTS(300, 300, chains=1), ambiguity=rp.Nominal()),
        "saa": "saa",
        "equal weights": model.using(cost=equal, posterior=rp.Empirical(), ambiguity=rp.Nominal()),
    }

    def corrupt(weeks, rng):
        return np.where(rng.random(weeks.shape).argsort(axis=1) < 5, -0.5, weeks)

    _backtest(model, {"y": returns}, "y", (260, 104, 5), corrupt, methods)


PARTS = {part.__name__: part for part in (decisions, bikes, stocks)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"{list(PARTS)}")
    options = parser.parse_args()
    for name in options.parts:
        PARTS[name](options.folder)
