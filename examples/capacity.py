"""Build two plants now; once demand is known, ship to three regions or pay for the shortfall."""

import cvxpy as cp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp

building = np.array([2.0, 2.4])
freight = np.array([[1.0, 2.0, 3.5], [3.0, 1.5, 1.0]])


def ship(capacity, demand):
    sent, short = cp.Variable((2, 3), nonneg=True), cp.Variable(3, nonneg=True)
    constraints = [sent.sum(axis=1) <= capacity, sent.sum(axis=0) + short >= demand]
    return cp.sum(cp.multiply(freight, sent)) + 12 * cp.sum(short), constraints


cost = rp.TwoStage(lambda x: building @ x, ship, shape=2, constraints=lambda x: [x >= 0])


@rp.robust_decision(cost=cost)
def regions(demand):
    mean = numpyro.sample("mean", dist.Normal(30, 30).expand([3]).to_event(1))
    sd = numpyro.sample("sd", dist.HalfNormal(20).expand([3]).to_event(1))
    with numpyro.plate("week", len(demand)):
        numpyro.sample("demand", dist.Normal(mean, sd).to_event(1), obs=demand)


demand = pd.DataFrame(
    np.random.default_rng(0).normal([40, 25, 30], [7, 5, 6], (80, 3)),
    columns=["north", "east", "west"],
)
result = regions.fit(demand).decide()
print(rp.summary(result))
