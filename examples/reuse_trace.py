"""The Bayesian ambiguity sets, around an MCMC run that you already have."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import robas_ppl as rp


@rp.robust_decision(cost=rp.Newsvendor(holding=3, backorder=8))
def demand(y):
    rate = numpyro.sample("rate", dist.Gamma(1, 1))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Exponential(rate), obs=y)


sales = np.random.default_rng(0).exponential(20, 100)
mcmc = MCMC(NUTS(demand), num_warmup=500, num_samples=1000, progress_bar=False)
mcmc.run(jax.random.key(0), sales)

fit = demand.using(posterior=rp.Trace(mcmc)).fit(sales)
for ambiguity in (rp.BayesianKL(), rp.ExpectedKL(), rp.KL()):
    result = fit.decide(ambiguity=ambiguity)
    print(rp.summary(result), end="\n\n")
