"""An order from a NumPyro model, and how it moves with the radius."""

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist

import robas_ppl as rp


@rp.robust_decision(cost=rp.Newsvendor(holding=3, backorder=8))
def demand(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)


sales = np.append(np.random.default_rng(0).normal(25, 5, 60), [75, 80])
fit = demand.fit(y=sales)
result = fit.decide()
print(rp.summary(result))
print(az.summary(result, kind="stats"))
print(rp.summary(fit.decide(ambiguity=rp.MMD(radius=[0.01, 0.1, 0.3]))))
