"""What the default gives up on clean Gaussian data, at a service level of 0.99."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

import robas_ppl as rp
from benchmarks.common import figure, robust, show

LEVEL, MEAN, SD, REPLICATIONS = 0.99, 100, 10, 100


def gaussian(y):
    mean = numpyro.sample("mean", dist.Normal(0, 500))
    sd = numpyro.sample("sd", dist.LogNormal(2, 3))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mean, sd), obs=y)


def true_cost(x):
    score = (x - MEAN) / SD
    shortage = SD * (stats.norm.pdf(score) - score * stats.norm.sf(score))
    return (1 - LEVEL) * (x - MEAN) + shortage


def bayes(y):
    """The predictive's quantile under Jeffreys' prior."""
    return y.mean() + y.std(ddof=1) * np.sqrt(1 + 1 / len(y)) * stats.t(len(y) - 1).ppf(LEVEL)


if __name__ == "__main__":
    model = robust(gaussian, rp.Newsvendor(1 - LEVEL, LEVEL), posterior=None)
    show("rows", "default", "Bayes", "excess, %", "standard error")
    for rows in (20, 30, 200):
        samples = np.random.default_rng(rows).normal(MEAN, SD, (REPLICATIONS, rows))
        ours = np.array([true_cost(figure(model.fit(y).decide(), "x")) for y in samples])
        theirs = np.array([true_cost(bayes(y)) for y in samples])
        excess = 100 * (ours - theirs) / theirs.mean()
        show(rows, ours.mean(), theirs.mean(), excess.mean(), stats.sem(excess))
