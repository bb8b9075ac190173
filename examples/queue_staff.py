"""The least staff that keeps long waits rare, from a NumPy simulator and fifteen days of data."""

import numpy as np
import pymc as pm

import robas_ppl as rp

CUSTOMERS, DESKS = 60, 10


def mean_wait(rng, arrivals, service, staff, size):
    """Of one day's customers, in minutes. Each goes to the desk that is free first."""
    free_at = np.where(np.arange(DESKS) < np.broadcast_to(staff, size)[..., None], 0.0, np.inf)
    now, total = np.zeros(size), np.zeros(size)
    for _ in range(CUSTOMERS):
        now = now + rng.exponential(size=size) / arrivals
        free_at.sort(axis=-1)
        start = np.maximum(now, free_at[..., 0])
        total += start - now
        free_at[..., 0] = start + service * rng.gamma(4, 0.25, size)
    return total / CUSTOMERS


wages = rp.Intervention(lambda x, xi: x["staff"] + 0 * xi[:, 0], {"staff": [4, 5, 6, 7, 8]})
bad_days = rp.Limit(lambda x, xi: xi[:, 0] > 0.5, at_most=0.1)


@rp.robust_decision(cost=wages, subject_to=[bad_days])
def desk(staff, wait):
    with pm.Model() as model:
        arrivals, service = pm.LogNormal("arrivals", 0, 0.3), pm.LogNormal("service", 1.4, 0.05)
        pm.Simulator("wait", mean_wait, arrivals, service, staff, observed=wait)
    return model


rng = np.random.default_rng(0)
staff = np.resize([4.0, 5.0, 7.0], 15)
result = desk.fit(staff, mean_wait(rng, 1.0, 4.0, staff, (15,))).decide()
print(rp.explain(result))

chances = {n: (mean_wait(rng, 1.0, 4.0, n, (5000,)) > 0.5).mean() for n in range(4, 9)}
least_staff = min(n for n, chance in chances.items() if chance <= 0.1)
print(f"\nWith the true parameters, the least is {least_staff}.")
