"""From a sales table and a stock table to this week's purchase list."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp

rng = np.random.default_rng(0)
stock = pd.DataFrame(
    {
        "on_hand": [14, 3, 90, 0],
        "due_next_week": [12, 0, 0, 0],
        "due_in_two_weeks": [0, 0, 0, 6],
        "lead_time": [2, 1, 2, 2],
        "pack": [6, 1, 12, 6],
        "margin": [1.5, 4.0, 0.8, 2.0],
    },
    index=pd.Index(["soap", "razors", "sponges", "shampoo"], name="sku"),
)
weeks = pd.date_range("2025-01-06", periods=86, freq="7D")
table = pd.MultiIndex.from_product([stock.index, weeks], names=["sku", "week"]).to_frame(False)
table["promotion"] = (table.week.dt.day > 21).astype(int)
usual = table.sku.map({"soap": 12, "razors": 2, "sponges": 9, "shampoo": 5})
table["sold"] = rng.negative_binomial(10, 10 / (10 + usual * (1 + table.promotion)))
sales, coming = table[table.week < weeks[80]], table[table.week >= weeks[80]].drop(columns="sold")

orders = rp.Replenishment(
    holding=0.1,
    shortage=stock.margin,
    lead_time=stock.lead_time,
    on_hand=stock.on_hand,
    on_order=stock[["due_next_week", "due_in_two_weeks"]],
    pack=stock.pack,
)


@rp.robust_decision(cost=orders, time="week")
def demand(promotion, sold):
    rate = numpyro.sample("rate", dist.LogNormal(1, 2))
    lift = numpyro.sample("lift", dist.Normal(0, 1))
    shape = numpyro.sample("shape", dist.LogNormal(2, 1))
    mean = rate * jnp.exp(lift * promotion)
    with numpyro.plate("row", len(sold)):
        numpyro.sample("sold", dist.NegativeBinomial2(mean, shape), obs=sold)


purchases = rp.to_frame(demand.fit_each(sales, by="sku", pool=True).decide(given=coming))
print(purchases[["x", "expected_demand", "shortage_chance", "expected_leftover"]].round(2))
