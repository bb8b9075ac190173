"""Print the gallery's table: `python -m benchmarks.gallery [names]`."""

import argparse
import tempfile
import traceback
from pathlib import Path

import jax
import numpy as np

from benchmarks.common import show
from benchmarks.gallery import trial
from benchmarks.gallery.trial import EXAMPLES


def _marked(figure, passes):
    return f"{figure:.2f}" if passes else f"**{figure:.2f}, fails**"


def report(example, reference):
    """Print a row, and then its warnings. Returns whether the example passed."""
    try:
        made = trial.run(example, reference)
    except Exception as error:
        traceback.print_exc()
        show(example.name, example.ppl, f"**fails: {type(error).__name__}**", *[""] * 4)
        return False
    case = made.worst_case
    level = _marked(made.levels[case], made.agrees)
    shift = "" if made.shifts is None else _marked(made.shifts.max(), made.withstands_errors)
    order, seconds = float(made.orders[case]), round(made.seconds)
    show(example.name, example.ppl, made.posterior, order, level, shift, seconds)
    for text in made.warnings:
        print(f"  {example.name} warned: {text}", flush=True)
    return made.agrees and made.withstands_errors


def main(names, folder):
    folder.mkdir(exist_ok=True)
    missing = [name for name in names if not (folder / f"{name}.npy").exists()]
    for name, samples in zip(missing, trial.references(missing), strict=True):
        np.save(folder / f"{name}.npy", samples)
    show("model", "PPL", "posterior", "order", "level", "shift", "seconds")
    show(*["---"] * 7)
    passed = 0
    for name in names:
        passed += report(EXAMPLES[name], np.load(folder / f"{name}.npy"))
        jax.clear_caches()  # a process may hold only so much compiled code
    print(f"{passed} of {len(names)} pass.")
    return passed == len(names)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"all, or some of {', '.join(EXAMPLES)}")
    parser.add_argument("--references", help="a folder that keeps them for the next run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(EXAMPLES):
        parser.error(f"there is no model named {sorted(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        all_pass = main(options.names or list(EXAMPLES), Path(options.references or scratch))
    raise SystemExit(0 if all_pass else 1)
