"""A year of weekly orders for the 599 products of VN2, beside that competition's own rule.

    python -m benchmarks.vn2 FOLDER [--corrupted] [--rivals]

`FOLDER` holds `vn2_sales.csv` and `vn2_in_stock.csv`, from Vandeput (2025), VN2 Inventory Planning
Challenge, doi:10.5281/zenodo.23265105, under CC BY 4.0. Each product starts with nothing, 52 weeks
before the end, and the last 48 weeks' costs are summed. `--rivals` times AutoETS, refitted weekly.
"""

import argparse
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp
from benchmarks.common import show, timed

STOCK = rp.Replenishment(holding=0.2, shortage=1.0, lead_time=2)
DECIDED, SCORED = 52, 48
# The competition's rule orders up to this many weeks of the mean of this many.
COVER, WINDOW = 4, 13
CORRUPTED_SHARE = 0.02


@rp.robust_decision(cost=STOCK, time="date", progress=False)
def demand(season, sales):
    rate = numpyro.sample("rate", dist.LogNormal(0, 2))
    shape = numpyro.sample("shape", dist.LogNormal(1, 1))
    with numpyro.plate("week", len(sales)):
        numpyro.sample("sales", dist.NegativeBinomial2(rate * season, shape), obs=sales)


def factors(table):
    """By calendar week: the mean of the sales that were in stock, over the mean of those means."""
    by_date = table[table.in_stock].groupby("date").sales.mean()
    by_week = by_date.groupby(by_date.index.isocalendar().week).mean()
    return by_week / by_week.mean()


def weeks_of(dates):
    return pd.DatetimeIndex(dates).isocalendar().week.to_numpy()


def read(folder, corrupted=False, weeks=None):
    """A row for each product and week. `season` is from the weeks before the first order."""
    sales, flags = (
        pd.read_csv(folder / f"vn2_{name}.csv", index_col=["Store", "Product"])
        for name in ("sales", "in_stock")
    )
    sales = sales.iloc[:, :weeks].rename_axis(columns="date")
    table = sales.stack().rename("actual").to_frame().assign(in_stock=flags.stack() > 0)
    table = table.reset_index().astype({"date": "datetime64[s]"})
    wrong = np.random.default_rng(0).random(len(table)) < CORRUPTED_SHARE * corrupted
    table["sales"] = table.actual * np.where(wrong, 10, 1)
    table["sku"] = table.Store.astype(str) + "/" + table.Product.astype(str)
    known = table[table.date < np.sort(table.date.unique())[-DECIDED]]
    return table.assign(season=factors(known)[weeks_of(table.date)].to_numpy())


def rule_on(table):
    """The competition's rule. Its factors come from all the products' earlier weeks."""
    decided = np.sort(table.date.unique())[-DECIDED:]
    known = {pd.Timestamp(now): factors(table[table.date < now]) for now in decided}

    def rule(date, sales, in_stock, state):
        coming = pd.date_range(date.iloc[-1], periods=COVER + 1, freq="7D")[1:]
        factor = known[coming[0]]
        level = (sales.where(in_stock)[-WINDOW:] / factor[weeks_of(date[-WINDOW:])].values).mean()
        wanted = np.nan_to_num(level) * factor[weeks_of(coming)].sum()
        return round(max(wanted - state.position, 0))

    return rule


def walked(table, method, executor=None):
    """The sum over the scored weeks, of the cost and of its parts."""
    with warnings.catch_warnings(action="default"):
        result = rp.backtest(
            demand,
            table,
            last=DECIDED,
            by="sku",
            methods=[method],
            actual="actual",
            in_stock="in_stock",
            pool=True,
            executor=executor,
        )["comparison"]
    scored = result["row_period"] > result["row_period"].max() - SCORED
    return [float(result[name][0][scored].sum()) for name in ("cost", "holding_cost")]


def auto_ets(table):
    from statsforecast.models import AutoETS

    for _, rows in table.groupby("sku"):
        y = rows.sales.to_numpy(float)
        for end in range(len(y) - DECIDED, len(y) - STOCK.lead_time):
            AutoETS(52).forecast(y[:end], 3)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corrupted", action="store_true", help="2%% of the sales, times ten")
    parser.add_argument("--rivals", action="store_true", help="needs the extra forecasters")
    parser.add_argument("--every", type=int, default=1, help="take one product in so many")
    parser.add_argument("--weeks", type=int, help="end after so many weeks")
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    table, clean = (
        read(options.folder, each, options.weeks) for each in (options.corrupted, False)
    )
    chosen = table.sku.isin(table.sku.unique()[:: options.every])

    show("method", "cost", "of it holding", "over the rule's on clean data", "seconds")
    mark = walked(clean[chosen], rule_on(clean))
    show("the rule", *mark, 1.0, np.nan)
    if options.corrupted:
        costs = walked(table[chosen], rule_on(table))
        show("the rule, corrupted", *costs, costs[0] / mark[0], np.nan)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, spawn) if options.workers else nullcontext() as pool:
        seconds, costs = timed(partial(walked, table[chosen], "default", pool))
    show("default", *costs, costs[0] / mark[0], seconds)
    if options.rivals:
        show("AutoETS", np.nan, np.nan, np.nan, timed(partial(auto_ets, table[chosen]))[0])


if __name__ == "__main__":
    main()
