"""The RoBAS paper's Figure 2: outliers move the standard posterior, and not NPL-MMD."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import robas_ppl as rp


@rp.robust_decision(cost=rp.Newsvendor(holding=3, backorder=8), progress=False)
def demand(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)


rng = np.random.default_rng(0)
sales = np.r_[rng.normal(25, 5, 80), rng.normal(75, 5, 20)]

fig, (top, bottom) = plt.subplots(2, sharex=True, figsize=(6.5, 4), layout="constrained")
top.hist(sales, 40, color="grey")
top.set(ylabel="days", title="A fifth of the rows are outliers")
for label, posterior in (("NPL-MMD", rp.NPLMMD(1000)), ("standard Bayes", rp.NUTS(chains=2))):
    result = demand.using(posterior=posterior).fit(sales).to_arviz()
    draws = np.ravel(result["posterior"]["mu"])
    bottom.hist(draws, 15, density=True, label=label)
    print(f"{label}: mean {draws.mean():.1f}")
bottom.axvline(25, color="black", linestyle=":", label="true mean")
bottom.set(xlabel="demand", ylabel="posterior of the mean")
bottom.legend()
Path("out").mkdir(exist_ok=True)
fig.savefig("out/two_posteriors.png", dpi=100)
