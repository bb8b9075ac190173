"""The best price on weekdays and at weekends, from counts of sales at past prices."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import robas_ppl as rp

# Each unit costs 0.8, and the decision is the model's own `price`.
profit = rp.Intervention(lambda x, xi: -(x["price"] - 0.8) * xi[:, 0], {"price": rp.Box(1, 3.5)})


@rp.robust_decision(cost=profit)
def demand(price, weekend, sales):
    level = numpyro.sample("level", dist.Normal(5, 2))
    slope = numpyro.sample("slope", dist.Normal(1, 1))
    easing = numpyro.sample("easing", dist.Normal(0, 1))
    with numpyro.plate("day", len(sales)):
        rate = jnp.exp(level - (slope - easing * weekend) * price)
        numpyro.sample("sales", dist.Poisson(rate), obs=sales)


# With these slopes the best prices are 0.8 + 1 / 1.0 = 1.8 and 0.8 + 1 / 0.6 = 2.47.
rng = np.random.default_rng(0)
price, weekend = rng.uniform(1, 3, 140), (np.arange(140) % 7 >= 5).astype(int)
sales = rng.poisson(np.exp(5.5 - (1.0 - 0.4 * weekend) * price))

result = demand.fit(price, weekend, sales).decide(given={"weekend": [0, 1]})
print(rp.summary(result))

Path("out").mkdir(exist_ok=True)
rp.plot_decision(result, case=1).figure.savefig("out/price.png")
