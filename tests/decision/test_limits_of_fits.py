"""`subject_to` through a fit, the summary and a file."""

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import get
from scipy import stats

import robas_ppl as rp

STOCK = rp.Newsvendor(1, 0)
DAYS = pd.DataFrame({"heat": [-1.0, 1.0]}, index=["mon", "tue"])


def sales(heat, y):
    mu = numpyro.sample("mu", dist.Normal(0, 200))
    with numpyro.plate("day", len(heat)):
        numpyro.sample("y", dist.Normal(mu + 10 * heat, 5), obs=y)


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    heat, noise = rng.normal(size=50), stats.norm(0, 5).ppf((np.arange(50) + 0.5) / 50)
    trace = rp.Trace({"mu": rng.normal(100, 0.7, 200)})
    limits = [rp.ServiceLevel(0.9)]
    model = rp.robust_decision(sales, cost=STOCK, posterior=trace, subject_to=limits)
    return model.fit(heat, 100 + 10 * heat + noise)


def test_each_case_meets_its_own_level(fit):
    limits = [rp.ServiceLevel({"tue": 0.6, "mon": 0.9})]
    result = fit.decide(given=DAYS, ambiguity=rp.Nominal(), subject_to=limits)
    assert get(result, "x") == pytest.approx(stats.norm([90, 110], 5.05).ppf([0.9, 0.6]), abs=0.4)


def test_the_decorators_limits_hold_until_they_are_replaced(fit, tmp_path):
    result = fit.decide(given=DAYS, joint=True)
    assert result["decision"].attrs["ambiguity"] == "KL"
    true_levels = stats.norm([90, 110], 5).cdf(get(result, "x"))
    assert ((true_levels > 0.92) & (true_levels < 0.97)).all()
    result.to_netcdf(str(tmp_path / "result.nc"))
    assert "ServiceLevel[tue] 0.9: 0.9" in repr(rp.summary(az.from_netcdf(tmp_path / "result.nc")))
    free = fit.decide(given=DAYS, ambiguity=rp.Nominal(), subject_to=[])
    assert "limits" not in free


def test_your_own_decision_gets_its_slack(fit):
    with pytest.warns(rp.RobasWarning, match="does not meet ServiceLevel"):
        result = fit.evaluate([90, 120], given=DAYS, ambiguity=rp.Nominal())
    slack = result["limits"]["slack"].values[:, 0]
    assert slack == pytest.approx([0.5 - 0.9, stats.norm.cdf(2) - 0.9], abs=0.02)


def test_an_order_for_the_largest_scenario_warns():
    with pytest.warns(rp.RobasWarning, match="largest outcome"):
        result = rp.solve(STOCK, np.arange(20.0), subject_to=[rp.ServiceLevel(0.99)])
    assert get(result, "x") == 19
