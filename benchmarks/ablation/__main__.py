"""Run the ablation, or the part of it that the file does not yet hold, and print its table."""

import argparse
import ast
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.ablation.designs import DESIGNS
from benchmarks.ablation.variants import VARIANTS, Variant, run
from benchmarks.common import show
from benchmarks.real_series.catalogue import HALVES

COLUMNS = ["clean", "corrupted", "covariates", "later rows", "studies"]
REPEATS = {"series": 4, "covariates": 1, "later": 4, "studies": 3}


def variant_of(name: str) -> Variant:
    """One of `VARIANTS`, or fields of `Tuning`, as in `bandwidth=0.5,excesses=3`."""
    if name in VARIANTS:
        return VARIANTS[name]
    fields = {k: ast.literal_eval(v) for k, v in (each.split("=") for each in name.split(","))}
    return Variant(fields, ambiguity=None) if "premium" in fields else Variant(fields)


def report(found: pd.DataFrame) -> None:
    """Mean regret in percent; and the bound's coverage and median ratio, on the real series.

    A series with a trend costs tens of times the best order on its later rows, and would be all
    that a mean shows. So that column is from the geometric mean of the cost over the least.
    """
    regrets = found.pivot_table("regret", "variant", "column", sort=False)
    later = found[found.column == "later rows"]
    if len(later):
        logs = np.log1p(later.regret / 100).groupby(later.variant).mean()
        regrets["later rows"] = 100 * np.expm1(logs)
    columns = [column for column in COLUMNS if column in regrets]
    show("variant", *columns, "coverage", "bound / cost")
    show(*["---"] * (len(columns) + 3))
    for name, row in regrets.iterrows():
        own = found[(found.variant == name) & found.column.isin(COLUMNS[:3])]
        ratios = own.cost_bound / own.cost
        bound = f"{(ratios >= 1).mean():.2f}", f"{ratios.median():.2f}"
        show(name, *(f"{row[column]:.1f}" for column in columns), *bound)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("--half", choices=HALVES, default="reported")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS), help=variant_of.__doc__)
    parser.add_argument("--repeats", type=int, help=f"in place of {REPEATS}")
    parser.add_argument("--out", type=Path, default=Path("out/ablation"), metavar="FOLDER")
    options = parser.parse_args(arguments)

    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"{options.half}.csv"
    done = set()
    if path.exists():
        done = set(pd.read_csv(path)[["task", "variant"]].itertuples(index=False, name=None))
    for design in options.designs:
        for repeat in range(REPEATS[design] if options.repeats is None else options.repeats):
            for task in DESIGNS[design](options.half, repeat):
                left = {v: variant_of(v) for v in options.variants if (task.name, v) not in done}
                if left:
                    found = pd.DataFrame(run(task, left))
                    found.to_csv(path, mode="a", header=not path.exists(), index=False)
    report(pd.read_csv(path))


if __name__ == "__main__":
    main()
