"""The default settings in each of the RoBAS paper's studies, beside Bayes and no model at all."""

import argparse

import numpy as np
import pandas as pd

import robas_ppl as rp
from benchmarks.common import figure, robust, show
from benchmarks.study_designs import STUDIES


def replicate(name, seed):
    study, rng = STUDIES[name], np.random.default_rng([seed, *name.encode()])
    y, model = study.training(rng), robust(study.model, study.cost, posterior=None, seed=seed)
    default = model.fit(y).decide()
    bayes = model.using(posterior=rp.Trace(study.bayes(rng, y))).fit(y).predict()
    cost = study.true_cost(figure(default, "x"))
    return {
        "default": cost,
        "Bayes": study.true_cost(figure(rp.solve(study.cost, bayes, rp.Nominal()), "x")),
        "no model": study.true_cost(figure(rp.solve(study.cost, y, rp.Nominal()), "x")),
        "coverage": figure(default, "cost_bound") >= cost,
        "rows discounted": figure(default, "discounted", "diagnostics").sum(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, help="100, or 25 for several columns")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    options = parser.parse_args()
    show("study", "default", "Bayes", "no model", "coverage", "rows discounted")
    for name in options.studies:
        columns = STUDIES[name].clean(np.random.default_rng(0), 1).size
        count = options.replications or (100 if columns == 1 else 25)
        found = pd.DataFrame(replicate(name, seed) for seed in range(count))
        means, error = found.mean(), found["default"].sem()
        costs = (f"{means[method]:.4g}" for method in ("Bayes", "no model"))
        show(name, f"{means['default']:.4g} ± {error:.2g}", *costs, *means.iloc[3:])
