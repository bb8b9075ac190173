"""Two errors among a group's six rows must not take over its effect, whatever fits the model."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, get

import robas_ppl as rp

pytestmark = pytest.mark.long


def separate(group, y, groups):
    level = numpyro.sample("level", dist.Normal(6, 3).expand([groups]).to_event())
    mean, spread = jnp.exp(level[group]), numpyro.sample("spread", dist.LogNormal(-2, 2))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mean, spread * mean), obs=y)


def pooled(group, y, groups):
    centre = numpyro.sample("centre", dist.Normal(6, 3))
    level = numpyro.sample("level", dist.Normal(centre, 1).expand([groups]).to_event())
    size = numpyro.sample("size", dist.LogNormal(3, 2))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.NegativeBinomial2(jnp.exp(level[group]), size), obs=y)


@pytest.mark.parametrize(
    "model, groups, rows, method",
    [
        (separate, 12, 72, "Laplace"),
        (separate, 12, 260, "Laplace"),
        (pooled, 30, 180, "RobustNUTS"),
    ],
)
def test_the_groups_other_rows_outvote_them(model, groups, rows, method):
    rng = np.random.default_rng(0)
    group, levels = np.minimum(np.arange(rows) // 6, groups - 1), rng.lognormal(7, 0.5, groups)
    y = np.round(levels[group] * rng.normal(1, 0.05, len(group))).astype(int)
    errors = [1, 4, *range(14, len(y), 18)]
    y[errors] *= 10
    robust = rp.robust_decision(model, cost=NEWSVENDOR, outliers="errors", progress=False)
    result = robust.fit(group, y, groups).decide(given={"group": [0]})
    assert result["posterior"].attrs["method"] == method
    assert np.flatnonzero(get(result, "discounted", "diagnostics")).tolist() == errors
    assert get(result, "x").item() == pytest.approx(1.03 * levels[0], rel=0.08)
