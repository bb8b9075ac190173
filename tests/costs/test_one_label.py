"""A value with a label is for that label alone, even if it is the only one."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import get
from scipy import stats

import robas_ppl as rp

NOISE = stats.norm(0, 4).ppf((np.arange(24) + 0.5) / 24)
SALES = pd.DataFrame({"tea": 40 + NOISE, "jam": 60 - NOISE})
DAYS = pd.DataFrame({"heat": [-1.0, 0.0, 1.0]}, index=["fri", "sat", "sun"])
TRACE = rp.Trace({"mu": np.random.default_rng(0).normal(40, 0.1, 100)})
PLAIN = rp.Newsvendor(1, 1)
REFUSED = (rp.DataError, rp.SettingError)


def shop(heat, y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("day", len(heat)):
        numpyro.sample("y", dist.Normal(mu + 10 * heat, 4), obs=y)


def steady(y):
    shop(np.zeros(len(y)), y)


def requests(label):
    """Each kind of argument that may differ by case, with a value for one label."""
    dear = rp.Newsvendor(1, {label: 9})
    return [
        {"cost": dear},
        {"cost": rp.Newsvendor(pd.Series({label: 9}), 1)},
        {"cost": rp.CVaR(dear)},
        {"cost": rp.Total(dear)},
        {"subject_to": [rp.ServiceLevel({label: 0.8})]},
        {"subject_to": [rp.FillRate({label: 0.8})]},
        {"subject_to": [rp.Limit(dear, 100)]},
    ]


@pytest.fixture(scope="module")
def fit():
    heat = np.tile([-1.0, 1.0], 12)
    return rp.robust_decision(shop, cost=PLAIN, posterior=TRACE).fit(heat, 40 + 10 * heat + NOISE)


@pytest.mark.parametrize("label", ["sat", "no such day", 0])
def test_one_rows_value_does_not_serve_the_other_rows(fit, label):
    for request in requests(label):
        with pytest.raises(REFUSED, match=r"labelled|one for each"):
            fit.decide(given=DAYS, ambiguity=rp.Nominal(), scenarios=50, **request)


@pytest.mark.parametrize("label", ["tea", "no such product"])
def test_one_series_value_does_not_serve_the_other_series(label):
    robust = rp.robust_decision(steady, cost=PLAIN, posterior=rp.Empirical(), progress=False)
    fits = robust.fit_each(SALES.melt(var_name="product", value_name="y"), by="product")
    for request in requests(label):
        with pytest.raises(REFUSED, match="labelled"):
            fits.decide(ambiguity=rp.Nominal(), **request)


@pytest.mark.parametrize(
    ("cost", "limits", "samples"),
    [
        (rp.Newsvendor(1, {0: 9}), [], SALES.to_numpy()),
        (rp.Portfolio(previous={0: 1.0}, turnover_cost=0.1), [], SALES.to_numpy()),
        (PLAIN, [rp.ServiceLevel({0: 0.8})], SALES.to_numpy()),
        (rp.Total(rp.Newsvendor(1, {"tea": 9})), [], SALES),
        (rp.Total(PLAIN), [rp.FillRate({"tea": 0.8})], SALES),
        (rp.Newsvendor(1, 1, False, lambda x: [x <= pd.Series({"tea": 9})]), [], SALES.to_numpy()),
        (rp.Newsvendor(1, 1, False, lambda x: [x - {"ham": 9} <= 0]), [], SALES),
    ],
)
def test_one_columns_value_does_not_serve_the_other_columns(cost, limits, samples):
    with pytest.raises(REFUSED, match=r"labelled|one for each"):
        rp.solve(cost, samples, rp.Nominal(), subject_to=limits)


def test_a_label_that_names_the_only_row_or_column_is_taken(fit):
    dear = rp.Newsvendor(1, {"sun": 9})
    result = fit.decide(given=DAYS.loc[["sun"]], cost=dear, ambiguity=rp.Nominal())
    assert get(result, "x") == pytest.approx(stats.norm(50, 4).ppf(0.9), abs=0.3)
    result = rp.solve(rp.Newsvendor(1, {"tea": 9}), SALES[["tea"]], rp.Nominal())
    assert get(result, "x") == pytest.approx(np.sort(SALES["tea"])[21])


def test_a_total_of_rows_that_are_decided_alone_warns_and_joint_mends_it(fit):
    asked = {"given": DAYS, "cost": rp.Total(PLAIN), "ambiguity": rp.Nominal()}
    with pytest.warns(rp.RobasWarning, match="joint=True"):
        assert get(fit.decide(**asked), "x") == pytest.approx([30, 40, 50], abs=0.3)
    assert get(fit.decide(**asked, joint=True), "x") == pytest.approx(120, abs=0.6)
