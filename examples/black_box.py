"""A simulator in plain NumPy, with no likelihood and no gradient."""

import numpy as np
import pymc as pm

import robas_ppl as rp


def daily_total(rng, level, spread, size=None):
    """Twelve hours of demand, each capped by what the counter can serve."""
    hours = level * np.exp(spread * rng.normal(size=(12, *(size or ()))))
    return np.minimum(hours, 30).sum(axis=0)


@rp.robust_decision(cost=rp.Newsvendor(holding=3, backorder=8), posterior=rp.NPLMMD(draws=50))
def shop(y):
    with pm.Model() as model:
        level, spread = pm.LogNormal("level", 2, 1), pm.HalfNormal("spread", 1)
        pm.Simulator("y", daily_total, level, spread, observed=y)
    return model


result = shop.fit(daily_total(np.random.default_rng(0), 10, 0.5, (200,))).decide()
print(rp.summary(result))
for name, truth in (("level", 10), ("spread", 0.5)):
    print(f"{name}: {float(result['posterior'][name].mean()):.2f}, truly {truth}")
