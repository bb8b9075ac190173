"""Two versions of a page have had 1,000 visits each. Ship the better one, or keep testing?"""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp

# The page that is shipped gets 100,000 visits, and a sale brings 20.
profit = rp.Intervention(lambda x, xi: -100_000 * 20 * xi[:, 0], {"page": ["old", "new"]})


@rp.robust_decision(cost=profit, ambiguity=rp.Nominal())
def trial(page, bought):
    rate = numpyro.sample("rate", dist.Beta(1, 10).expand([2]))
    with numpyro.plate("visit", len(bought)):
        numpyro.sample("bought", dist.Bernoulli(rate[np.int_(page == "new")]), obs=bought)


page = np.repeat(["old", "new"], 1000)
bought = np.r_[np.arange(1000) < 48, np.arange(1000) < 55].astype(int)
fit = trial.fit(page, bought)
result = fit.decide()
print(result["options"]["chance_best"].to_series().round(2))

most = fit.value_of_information()
a_week = fit.value_of_information(pd.DataFrame({"page": ["old", "new"] * 2000}))
print(f"Knowing both rates would add {most.value:,.0f} ± {most.error:,.0f}.")
print(f"Another 4,000 visits would add {a_week.value:,.0f} ± {a_week.error:,.0f}.")
print("Keep testing if that costs less.")
