"""Whole units of three products under one budget, from a PyMC model with labels."""

import numpy as np
import pandas as pd
import pymc as pm

import robas_ppl as rp

prices = np.array([2.0, 3.0, 5.0])
cost = rp.Newsvendor(
    holding=[1, 1, 2], backorder=[3, 4, 8], integer=True, constraints=lambda x: [prices @ x <= 280]
)


@rp.robust_decision(cost=cost)
def bakery(sales):
    with pm.Model(coords={"day": sales.index, "product": sales.columns}) as model:
        mu = pm.Normal("mu", 30, 50, dims="product")
        sigma = pm.HalfNormal("sigma", 20, dims="product")
        pm.Normal("sales", mu, sigma, observed=sales, dims=("day", "product"))
    return model


sales = pd.DataFrame(
    np.random.default_rng(0).normal([50, 30, 20], [8, 5, 4], (80, 3)),
    pd.date_range("2026-01-01", periods=80),
    ["roll", "loaf", "cake"],
)
result = bakery.fit(sales).decide()
print(rp.summary(result))
