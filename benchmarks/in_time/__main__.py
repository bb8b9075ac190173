"""Run the methods on the series that the file does not yet hold, and print the tables."""

import argparse
import ast
import importlib
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.in_time.catalogue import HALVES, Series
from benchmarks.in_time.rivals import HORIZON, LEVELS, RIVALS

OURS, BAYES, MARK = "default", "Bayes", "AutoETS"
# What each method is run on. Totals are decided from the clean record, without covariates.
DESIGNS = {
    OURS: ("clean", "corrupted", "covariates", "totals"),
    MARK: ("clean", "corrupted"),
    "same season": ("clean", "corrupted"),
    BAYES: ("clean", "covariates"),
    "LightGBM": ("covariates",),
    "Chronos-2": ("clean", "corrupted"),
}


def orders_of(method: str, name: str, series: Series, table: pd.DataFrame) -> dict[str, np.ndarray]:
    """By design, since a rival's one run gives its totals too."""
    y = series.corrupted(table.y) if name == "corrupted" else table.y
    design, first = series.design(table, name == "covariates"), len(y) - series.frequency.decided
    if method in (OURS, BAYES):
        from benchmarks.in_time import ours

        if method == OURS:
            asked = {"totals": name == "totals", "service": name == "clean"}
            return {name: ours.walked(y, design, first, **asked)}
    rival = ours.bayes if method == BAYES else RIVALS[method]
    made = np.array(list(rival(y.to_numpy(), design, first, series.frequency.season)))
    totals = {"totals": made[: 1 - HORIZON, 1]} if (method, name) == (MARK, "clean") else {}
    return {name: made[:, 0]} | totals


def scores(orders: np.ndarray, y: pd.Series, totals: bool) -> Iterator[dict]:
    """On the clean record. A third column of orders is for `ServiceLevel(0.95)`."""
    demand = (y.rolling(HORIZON).sum() if totals else y).to_numpy()[-len(orders) :]
    for level, own in zip([*LEVELS, np.nan], np.maximum(orders.T, 0), strict=False):
        cost = np.maximum(level * (demand - own), (level - 1) * (demand - own)).mean()
        served = own >= demand * (1 - 1e-7)
        yield {"level": round(level, 2), "cost": cost, "served": served.mean()}


def report(found: pd.DataFrame) -> None:
    """Geometric means over the series of the cost over AutoETS's on the clean record."""
    limits, found = found[found.level.isna()], found.dropna(subset="level")
    found = found.assign(mark=np.where(found.design == "totals", "totals", "clean"))
    marks = found[(found.method == MARK) & (found.design == found.mark)]
    keys = ["series", "level", "mark"]
    found = found.join(marks.set_index(keys).cost.rename("marks_cost"), keys)
    found = found.assign(log_ratio=np.log(found.cost / found.marks_cost))
    by_method = {"index": ["design", "method"], "columns": "level"}
    print(np.exp(found.pivot_table("log_ratio", **by_method)).round(3), end="\n\n")
    print(found.pivot_table("served", **by_method).round(3), end="\n\n")
    own = found[found.method == OURS]
    print(np.exp(own.pivot_table("log_ratio", "series", ["design", "level"])).round(2).to_string())
    if len(limits):
        met = (limits.served >= 0.95).sum()
        print(f"\nServiceLevel(0.95) is met on {met} of {len(limits)}:", *limits.served.round(3))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.in_time", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds bike_day.csv and vn2_sales.csv")
    parser.add_argument("--half", choices=HALVES, default="reported")
    parser.add_argument("--methods", nargs="*", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--designs", nargs="+", default=DESIGNS[OURS])
    parser.add_argument("--series", nargs="+", type=int, help="positions in the half")
    parser.add_argument("--set", nargs="+", default=[], help="constants, as in levels.FAR=5")
    parser.add_argument("--out", type=Path, default=Path("out/in_time"), metavar="FOLDER")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")
    for setting in options.set:
        module, _, rest = setting.partition(".")
        constant, value = rest.split("=")
        module = importlib.import_module(f"robas_ppl.calibration.time.{module}")
        getattr(module, constant)
        setattr(module, constant, ast.literal_eval(value))

    options.out.mkdir(parents=True, exist_ok=True)
    path, done = options.out / f"{options.half}.csv", set()
    if path.exists():
        done = set(pd.read_csv(path)[["series", "method", "design"]].itertuples(index=False))
    half = HALVES[options.half]
    for series in [half[at] for at in options.series or range(len(half))]:
        for method in options.methods:
            table = series.table(options.folder)
            for name in (name for name in DESIGNS[method] if name in options.designs):
                has_data = name != "covariates" or table.shape[1] > 1
                if not has_data or (series.name, method, name) in done:
                    continue
                started = time.process_time()
                for design, orders in orders_of(method, name, series, table).items():
                    rows = pd.DataFrame(scores(orders, table.y, design == "totals"))
                    rows = rows.assign(series=series.name, method=method, design=design)
                    rows = rows.assign(seconds=time.process_time() - started)
                    rows.to_csv(path, mode="a", header=not path.exists(), index=False)
    report(pd.read_csv(path))


if __name__ == "__main__":
    main()
