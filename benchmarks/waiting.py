"""Where users wait: each piece of work with default settings, beside its baseline in the same run.

    git worktree add ../released 8138705
    python -m benchmarks.waiting --released ../released [PART ...]

Every measurement has a process of its own, with no compilation cache on disk.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp
from benchmarks.common import NEWSVENDOR, covariance, figure, location, show, timed

# Cold runs are made this many times, and warm ones this many. The median counts.
COLD, WARM = 3, 5


def default(model, cost=NEWSVENDOR, **settings):
    return rp.robust_decision(model, cost=cost, progress=False, **settings)


def sales(y):
    mean = numpyro.sample("mean", dist.LogNormal(3, 2))
    shape = numpyro.sample("shape", dist.LogNormal(1, 2))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.NegativeBinomial2(mean, shape), obs=y)


def regression(x, y):
    a, b = (numpyro.sample(name, dist.Normal(0, 100)) for name in "ab")
    numpyro.sample("y", dist.Normal(a + b * x, numpyro.sample("sd", dist.HalfNormal(10))), obs=y)


def counts(rng, rows, mean=20.0, shape=4.0):
    return rng.negative_binomial(shape, shape / (shape + mean), rows)


def gigabytes():
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e6)


def first_decision():
    y = counts(np.random.default_rng(0), 60)
    return {"seconds": timed(lambda: default(sales).fit(y).decide())[0]}


def first_nuts():
    return one_chain(sales, counts(np.random.default_rng(0), 60))


def one_chain(model, *data):
    kernel = numpyro.infer.NUTS(model)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=500, progress_bar=False)

    def run():
        mcmc.run(jax.random.key(0), *data)
        return jax.block_until_ready(mcmc.get_samples())

    return {"seconds": timed(run)[0]}


def window(expanding):
    """A window that starts at 60 rows, and grows or slides."""
    y, model = counts(np.random.default_rng(0), 160), default(sales)
    windows = [y[0 if expanding else step : 60 + step] for step in range(100)]
    seconds, _ = timed(lambda: [figure(model.fit(rows).decide()) for rows in windows])
    return {"seconds": seconds, "memory": gigabytes()}


def many_series(count, workers=0):
    """Means from 3 to 90, and shapes from 2 to 10."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(30, 91, count)
    means, shapes = np.exp(rng.uniform(1, 4.5, count)), rng.uniform(2, 10, count)
    y = counts(rng, lengths.sum(), means.repeat(lengths), shapes.repeat(lengths))
    long = pd.DataFrame({"sku": np.arange(count).repeat(lengths), "y": y})

    def run(executor=None):
        return rp.to_frame(default(sales).fit_each(long, by="sku", executor=executor).decide())

    if workers:
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            seconds, table = timed(partial(run, pool))
    else:
        seconds, table = timed(run)
    return {
        "seconds": seconds,
        "memory": gigabytes(),
        "failed": int((table["error"] != "").sum()),
        "by MCMC": int((table["posterior"] == "RobustNUTS").sum()),
    }


def weekly_sales(weekday, y):
    base = numpyro.sample("base", dist.Normal(3, 2))
    effects = numpyro.sample("effects", dist.Normal(0, 0.5).expand([6]).to_event())
    mean = jnp.exp(base + jnp.append(0.0, effects)[weekday])
    shape = numpyro.sample("shape", dist.LogNormal(3, 1.5))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.NegativeBinomial2(mean, shape), obs=y)


def dated_frame(count):
    """A year and two days of each series. Levels wander, and every other series has 1% errors."""
    rng, days = np.random.default_rng(0), pd.date_range("2025-01-01", periods=367)
    logs = rng.normal(3, 1, (count, 1)) + rng.normal(0, 0.25, (count, 7))[:, days.day_of_week]
    means = np.exp(logs + rng.normal(0, 0.02, logs.shape).cumsum(axis=1))
    y = counts(rng, means.shape, means, rng.uniform(5, 40, (count, 1)))
    y[1::2] *= np.where(rng.random(y[1::2].shape) < 0.01, 10, 1)
    keys = pd.MultiIndex.from_product([range(count), days], names=["sku", "date"])
    frame = keys.to_frame(index=False).assign(y=y.ravel())
    frame["weekday"] = frame.date.dt.day_of_week
    return frame[frame.date < days[-2]], *(frame[frame.date == day] for day in days[-2:])


def dated_series(count, nightly=False):
    year, next_day, day_after = dated_frame(count)
    fitting, fits = timed(partial(default(weekly_sales, time="date").fit_each, year, by="sku"))
    deciding, _ = timed(partial(fits.decide, given=next_day))
    found = {"seconds": fitting + deciding, "memory": gigabytes(), "failed": len(fits.failures)}
    if nightly:
        found["one more day"] = timed(lambda: fits.update(next_day).decide(given=day_after))[0]
    return found


def dated_backtest(count):
    year = dated_frame(count)[0]
    run = partial(rp.backtest, default(weekly_sales, time="date"), year, last=28, by="sku")
    return {"seconds": timed(partial(run, methods=["default"]))[0]}


def dated_auto_ets(count):
    from statsforecast.models import AutoETS

    each = [rows.y.to_numpy(float) for _, rows in dated_frame(count)[0].groupby("sku")]
    return {"seconds": timed(lambda: [AutoETS(7).forecast(y, 1) for y in each])[0]}


def wide_regression(x, y):
    slopes = numpyro.sample("slopes", dist.Normal(0, 10).expand([x.shape[1]]).to_event())
    mean = numpyro.sample("intercept", dist.Normal(0, 100)) + x @ slopes
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sd", dist.HalfNormal(10))), obs=y)


def long_table(rows, by_nuts=False):
    """Eight covariates, and 2% errors."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 8))
    y = rng.normal(50 + x @ np.arange(8), 3) * np.where(rng.random(rows) < 0.02, 10, 1)
    if by_nuts:
        return one_chain(wide_regression, x, y)
    model = default(wide_regression, outliers="errors")
    return {"seconds": timed(lambda: model.fit(x, y).decide(given={"x": x[:1]}))[0]}


def five_columns():
    fit = default(location).fit(np.random.default_rng(0).normal(25, 5, (100, 5)))
    seconds, result = timed(fit.decide, WARM)
    return {"seconds": seconds, "gap": float(figure(result, "gap") / figure(result))}


def stocks():
    """260 weeks of 28 returns with one common factor, and an unknown mean and covariance."""
    rng = np.random.default_rng(0)
    y = rng.normal(0.002 + rng.normal(size=(260, 1)) * np.linspace(0.01, 0.03, 28), 0.025)
    model = default(covariance, rp.CVaR(rp.Portfolio(), level=0.95, weight=0.5))
    fitting, fit = timed(partial(model.fit, y))
    return {"seconds": fitting + timed(fit.decide)[0], "fit": fitting}


def budget(integer):
    rng = np.random.default_rng(0)
    means, prices = rng.uniform(3, 40, 224), rng.uniform(1, 5, 224)
    days = rng.gamma(30, 1 / 30, (900, 1))
    demand = rng.poisson(means * days * rng.gamma(8, 1 / 8, (900, 224)))
    cost = rp.Newsvendor(1, 4, integer, lambda x: [prices @ x <= 0.9 * prices @ means])
    seconds, result = timed(partial(rp.solve, cost, demand, rp.KL(), progress=False), WARM)
    return {"seconds": seconds, "gap": float(figure(result, "gap") / figure(result))}


def jax_cost(name):
    def cost(x, xi):
        return 3 * jnp.logaddexp(0, x - xi[:, 0]) + 8 * jnp.logaddexp(0, xi[:, 0] - x)

    model = default(location, rp.JaxCost(cost, 20.0), ambiguity=getattr(rp, name)())
    seconds, result = timed(model.fit(np.random.default_rng(0).normal(25, 5, 60)).decide, WARM)
    return {"seconds": seconds, "x": figure(result, "x").item()}


def cases(count):
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=200), rng.normal(size=224)
    fit = default(regression, covariates=["x"]).fit(x, rng.normal(50 + 10 * x, 5))
    return {"seconds": timed(partial(fit.decide, given={"x": new[:count]}), COLD)[0]}


def measure(job, *arguments, package=None, repeats=1):
    """The run of median time. `package` is a checkout to import `robas_ppl` from."""
    paths = [*([package] if package else []), Path(__file__).parents[1]]
    # The checkout's `benchmarks` must not hide this one, so it is imported first.
    program = (
        f"import sys; sys.path[:0] = {[str(path) for path in paths[::-1]]}; import benchmarks\n"
        f"sys.path.insert(0, {str(paths[0])!r}); import json; from benchmarks import waiting\n"
        f"if __name__ == '__main__': print(json.dumps(waiting.{job.__name__}(*{arguments!r})))"
    )
    clean = {name: v for name, v in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    runs = [
        subprocess.run(
            [sys.executable, "-c", program], env=clean, stdout=subprocess.PIPE, check=True
        )
        for _ in range(repeats)
    ]
    made = [json.loads(run.stdout.splitlines()[-1]) for run in runs]
    return sorted(made, key=lambda each: each["seconds"])[repeats // 2]


def row(work, ours, baseline):
    others = [
        {name: v for name, v in each.items() if name != "seconds"} for each in (ours, baseline)
    ]
    show(work, ours["seconds"], baseline["seconds"], ours["seconds"] / baseline["seconds"], *others)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parts = ["first", "window", "series", "dated", "backtest", "long", "columns", "stocks"]
    parts += ["budget", "jax", "cases", "catalogue"]
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--released", type=Path, help="a checkout of 8138705")
    parser.add_argument("--series", type=int, nargs="+", default=[1000])
    parser.add_argument("--dated", type=int, default=1000, help="needs the extra forecasters")
    parser.add_argument("--workers", type=int, default=0, help="time a process pool as well")
    options = parser.parse_args()
    wanted = set(options.parts)
    if wanted & {"columns", "stocks"} and options.released is None:
        parser.error("columns and stocks need --released")

    show("work", "ours (s)", "baseline (s)", "ratio", "ours", "baseline")
    if wanted & {"first", "series"}:
        nuts = measure(first_nuts, repeats=COLD)
        row("first fit and decision", measure(first_decision, repeats=COLD), nuts)
    if "window" in wanted:
        row("an expanding window", measure(window, True), measure(window, False))
    if "series" in wanted:
        fewest, *more = options.series
        base = measure(many_series, fewest)
        row(f"{fewest} series", base, nuts)
        if options.workers:
            row(f"{fewest} series in a pool", measure(many_series, fewest, options.workers), nuts)
        for count in more:
            row(f"{count} series", measure(many_series, count), base)
    if wanted & {"dated", "backtest", "catalogue"}:
        ours = measure(dated_series, options.dated, True)
    if "backtest" in wanted:
        row("a backtest of those series", measure(dated_backtest, options.dated), ours)
    if "dated" in wanted:
        row(f"{options.dated} dated series", ours, measure(dated_auto_ets, options.dated))
    if "catalogue" in wanted:
        row("ten times those series", measure(dated_series, 10 * options.dated), ours)
    if "long" in wanted:
        long = measure(long_table, 50_000)
        row("50,000 rows", long, measure(long_table, 50_000, True))
        row("ten times those rows", measure(long_table, 500_000), long)
    for name, job in (("columns", five_columns), ("stocks", stocks)):
        if name in wanted:
            row(name, measure(job), measure(job, package=options.released.resolve()))
    if "budget" in wanted:
        row("224 whole orders", measure(budget, True), measure(budget, False))
    if "jax" in wanted:
        row("a scalar JaxCost", measure(jax_cost, "MMD"), measure(jax_cost, "KL"))
    if "cases" in wanted:
        row("224 cases", measure(cases, 224), measure(cases, 1))


if __name__ == "__main__":
    main()
