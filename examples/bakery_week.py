"""A week of orders for 32 products under one budget, from sales that stock cut off."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp

rng = np.random.default_rng(0)
usual = rng.uniform(30, 90, 32)
past = pd.MultiIndex.from_product([range(32), range(14)], names=["product", "day"]).to_frame()
past["weekend"] = (past["day"] % 7 >= 5) * 1.0
past["stock"] = np.round(1.2 * usual[past["product"]])
demand = rng.lognormal(np.log(usual[past["product"]]) + 0.2 * past["weekend"], 0.2)
past["sold"] = np.minimum(demand, past["stock"])


def sales(product, weekend, stock, sold):
    mean, spread = (
        numpyro.sample("mean", dist.Normal(4, 1)),
        numpyro.sample("spread", dist.HalfNormal()),
    )
    level = numpyro.sample("level", dist.Normal(mean, spread).expand([32]).to_event())
    lift, noise = numpyro.sample("lift", dist.Normal()), numpyro.sample("noise", dist.HalfNormal())
    wanted = dist.LogNormal(level[product] + lift * weekend, noise)
    with numpyro.plate("row", len(product)):
        numpyro.sample("sold", dist.RightCensoredDistribution(wanted, sold >= stock), obs=sold)


week = past.loc[past["day"] < 7, ["product", "weekend"]]
week["unit_cost"], week["margin"] = rng.uniform(0.2, 0.6, 32).repeat(7), 1.0
orders = rp.Newsvendor(
    week.unit_cost, week.margin, integer=True, constraints=lambda x: [week.unit_cost @ x <= 5000]
)

columns = {name: past[name].to_numpy() for name in ("product", "weekend", "stock", "sold")}
fit = rp.robust_decision(sales, cost=orders).fit(**columns)
result = fit.decide(given=week, joint=True, uncensored=True)
print(rp.summary(result))
