"""A weekly budget for three channels, from a fitted PyMC-Marketing model. It needs that extra."""

import numpy as np
import pandas as pd
from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

import robas_ppl as rp

rng, channels = np.random.default_rng(0), ["tv", "search", "radio"]
weeks = pd.DataFrame(rng.uniform(0, 50_000, (80, 3)), columns=channels)
weeks["week"] = pd.date_range("2024-01-01", periods=80, freq="7D")
carried = weeks[channels].ewm(alpha=0.7).mean()
sales = 200_000 + np.tanh(carried / 40_000) @ [120_000, 80_000, 30_000] + rng.normal(0, 8000, 80)

mmm = MMM(
    date_column="week",
    channel_columns=channels,
    adstock=GeometricAdstock(l_max=4),
    saturation=LogisticSaturation(),
)
mmm.fit(
    weeks, sales.rename("y"), nuts_sampler="numpyro", chains=1, draws=500, tune=500, random_seed=0
)

plan = rp.Intervention(
    lambda x, xi: -xi.sum(axis=1),
    {"spend": rp.Box(0, 45_000)},
    constraints=lambda x: [x["spend"].sum() == 60_000],
    hold=["spend"],
)
result = rp.robust_decision(mmm, cost=plan).fit().decide(periods=8)
print(rp.explain(result))
