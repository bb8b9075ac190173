"""Run the benchmark, or the part of it that the folder does not yet hold, and print its tables.

To measure the default afresh, delete `default.csv` from the folder.
"""

import argparse
import itertools
import sys
from pathlib import Path

import pandas as pd

from benchmarks.real_series.catalogue import HALVES
from benchmarks.real_series.series import ROWS
from benchmarks.real_series.tables import report
from benchmarks.real_series.trials import FIELDS, KEYS, Trial, run_default, run_rivals

RUNS = {"rivals": run_rivals, "default": run_default}
# Training sets of each size from each series, without covariates and with them.
REPEATS = {False: 4, True: 2}


def shard(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise argparse.ArgumentTypeError("give i/n with i from 1 to n, such as 1/2")
    return index, count


def grid(half: str, repeats: int | None) -> list[Trial]:
    """Repeats come outermost, so that an unfinished run still covers every series."""
    settings = itertools.product(
        range(repeats or max(REPEATS.values())), ROWS, (False, True), HALVES[half], (False, True)
    )
    return [
        Trial(one, rows, covariates, corrupted, repeat)
        for repeat, rows, covariates, one, corrupted in settings
        if repeats or repeat < REPEATS[covariates]
    ]


def read(path: Path, trials: list[Trial]) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=FIELDS)
    found = pd.read_csv(path).drop_duplicates([*KEYS, "method", "level"], keep="last")
    return found[pd.MultiIndex.from_frame(found[KEYS]).isin([trial.key for trial in trials])]


def resume(path: Path, run, trials: list[Trial]) -> None:
    """Each trial is appended in one write, so shards can share the file."""
    done = set(read(path, trials)[KEYS].itertuples(index=False, name=None))
    for trial in trials:
        if trial.key not in done:
            found = pd.DataFrame(list(run(trial)), columns=FIELDS)
            found.to_csv(path, mode="a", header=not path.exists(), index=False)
            print(path.stem, *trial.key, file=sys.stderr, flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.real_series", description=__doc__)
    parser.add_argument("--half", choices=HALVES, default="reported")
    parser.add_argument("--repeats", type=int, help="in place of 4, or 2 with covariates")
    parser.add_argument("--out", type=Path, default=Path("out/real_series"), metavar="FOLDER")
    parser.add_argument("--only", choices=list(RUNS), help="run only these; the tables show both")
    parser.add_argument("--shard", type=shard, default=(1, 1), metavar="i/n", help="i from 1 to n")
    options = parser.parse_args(arguments)

    trials = grid(options.half, options.repeats)
    index, count = options.shard
    # A clean trial and its corrupted twin are neighbours, and stay in the same shard.
    ours = [trial for place, trial in enumerate(trials) if place // 2 % count == index - 1]
    options.out.mkdir(parents=True, exist_ok=True)
    paths = {name: options.out / f"{name}.csv" for name in RUNS}
    for name in [options.only] if options.only else RUNS:
        resume(paths[name], RUNS[name], ours)
    report(read(paths["default"], trials), read(paths["rivals"], trials))


if __name__ == "__main__":
    main()
