"""What `posterior=None` lets the rows correct, against the distributions that made them."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, contaminated, get, quiet
from scipy import stats
from zoo import normal

import robas_ppl as rp
from robas_ppl.calibration import noise_scale, shape
from robas_ppl.calibration.scores import ScoreMap, reach_of
from robas_ppl.calibration.tuning import TUNING

UNLIMITED = np.array([[-np.inf], [np.inf]])


def decide(model, *data, level=0.95, posterior=None, covariates=(), **question):
    cost = rp.Newsvendor(1 - level, level)
    with quiet():
        robust = rp.robust_decision(model, cost=cost, posterior=posterior, covariates=covariates)
        return robust.fit(*data).decide(**question)


def line(x, y):
    base, slope = (numpyro.sample(name, dist.Normal(0, 200)) for name in ("base", "slope"))
    sd = numpyro.sample("sd", dist.LogNormal(1, 3))
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.Normal(base + slope * x, sd), obs=y)


def test_scores_are_the_closed_form_and_go_back_to_their_rows():
    pool = stats.lognorm(0.5).ppf((np.arange(8000) + 0.5) / 8000)[None, :, None]
    by_case, y = (
        ScoreMap(pool, reach_of(8000), False, UNLIMITED),
        np.array([0.4, 1, 3, 40])[None, :, None],
    )
    scores = by_case.scores(y)[0]
    assert scores.ravel()[:3] == pytest.approx(2 * np.log([0.4, 1, 3]), abs=0.01)
    assert by_case.outcomes(scores) == pytest.approx(y, rel=0.005)


def test_scores_go_on_in_logs_towards_a_limit():
    pool = stats.lognorm(0.5).ppf((np.arange(8000) + 0.5) / 8000)[None, :, None]
    by_case = ScoreMap(pool, reach_of(8000), False, np.array([[0.0], [np.inf]]))
    y = np.array([1e-4, 0.01, 0.1])[None, :, None]
    (scores,) = by_case.scores(y)
    assert scores == pytest.approx(2 * np.log(y), rel=0.03)
    assert by_case.outcomes(scores) == pytest.approx(y, rel=0.005)


def test_an_end_that_holds_mass_is_a_limit():
    pool = np.random.default_rng(0).binomial(10, 0.8, (1, 4000, 1)) * 1.0
    assert ScoreMap(pool, reach_of(4000), True, UNLIMITED).outcomes(np.array([[[9.0]]])) == 10


def test_the_anderson_darling_statistic_is_scipys():
    scores = np.random.default_rng(0).exponential(size=60)
    standard = (scores - scores.mean()) / scores.std(ddof=1)
    statistic = stats.goodness_of_fit(stats.norm, scores, n_mc_samples=9).statistic
    assert shape.anderson_darling(standard[None]) == pytest.approx(statistic)


def test_the_noise_scale_is_found_and_is_not_invented():
    rng = np.random.default_rng(0)
    features = np.column_stack([np.full(4000, 0.1), rng.uniform(-1, 1, (4000, 2))])
    found = noise_scale.fit(features, rng.normal(0, np.exp(0.7 * features[None, :, 2:])), TUNING)
    assert found.coefficients == pytest.approx([0, 0, 0.7], abs=0.06)
    spurious = [
        noise_scale.fit(features[:50], rng.normal(size=(1, 50, 1)), TUNING) for _ in range(100)
    ]
    assert np.mean([each.coefficients.any() for each in spurious]) < 0.25


def test_skewed_rows_correct_a_gaussian_unless_the_posterior_is_named():
    truth = stats.expon(scale=20)
    y = truth.ppf((np.random.default_rng(0).permutation(200) + 0.5) / 200)
    default = decide(normal, y, ambiguity=rp.Nominal())
    assert get(default, "x") == pytest.approx(truth.ppf(0.95), rel=0.04)
    assert get(default, "outlier", "diagnostics").any()
    assert not get(default, "discounted", "diagnostics").any()
    assert get(default, "model_weight", "diagnostics") < 0.2
    named = decide(normal, y, posterior=rp.NPLMMD(), ambiguity=rp.Nominal())
    assert get(named, "x") < 0.75 * truth.ppf(0.95)


def test_noise_that_grows_with_a_covariate_reaches_each_order_alone_and_together():
    rng = np.random.default_rng(0)
    x, new = rng.uniform(0, 2, 400), np.array([0.2, 1.8])
    y = 100 + 5 * x + np.exp(1 + 0.8 * x) * rng.normal(size=400)
    y[:20] *= 10
    with quiet():
        fit = rp.robust_decision(line, cost=rp.Newsvendor(1, 19), covariates=["x"]).fit(x, y)
        alone, together = (
            fit.decide(given={"x": new}, joint=joint, ambiguity=rp.Nominal())
            for joint in (False, True)
        )
        predicted = fit.predict(given={"x": new})
    spreads = np.exp(1 + 0.8 * new)
    for result in (alone, together):
        assert (get(result, "x") - 100 - 5 * new) / spreads == pytest.approx([1.645] * 2, abs=0.3)
    assert predicted.std(["chain", "draw"]).values == pytest.approx(spreads, rel=0.2)
    assert np.flatnonzero(get(alone, "discounted", "diagnostics")).tolist() == list(range(20))


def test_rows_supply_the_dependence_that_a_model_of_several_columns_lacks():
    def independent(y):
        mean = numpyro.sample("mean", dist.Normal(0, 50).expand([3]).to_event())
        with numpyro.plate("row", len(y)):
            numpyro.sample("y", dist.Normal(mean, 1).to_event(), obs=y)

    y = np.random.default_rng(0).multivariate_normal([10] * 3, 0.9 + 0.1 * np.eye(3), 400)
    result = decide(independent, y)
    weights, points = get(result, "weight", "scenarios"), get(result, "points", "scenarios")
    assert np.cov(points.T, aweights=weights)[0, 1] > 0.7
    worst = get(result, "points", "worst_case")
    assert np.isin(worst[:, 0], points[:, 0]).all(), "no mass goes to the corners of a box"


@pytest.mark.parametrize("seed", range(3))
def test_an_order_at_99_percent_is_the_student_quantile_and_not_the_edge(seed):
    y = np.random.default_rng(seed).normal(100, 10, 30)
    result = decide(normal, y, level=0.99)
    bayes = y.mean() + y.std(ddof=1) * np.sqrt(1 + 1 / 30) * stats.t(29).ppf(0.99)
    assert get(result, "x") == pytest.approx(bayes, abs=4)
    assert get(result, "x") < get(result, "points", "scenarios").max() - 3


@pytest.mark.parametrize("kind", [rp.MMD, rp.KL])
def test_the_premium_limits_the_price_and_none_does_not(kind):
    y, cost = np.random.default_rng(0).normal(100, 10, 200), rp.Newsvendor(1, 19)
    free, default = (rp.solve(cost, y[:60], ball) for ball in (kind(rp.Credible()), kind()))
    margin = get(free, "worst_case_cost") - get(free, "nominal_cost")
    assert get(default, "price_of_robustness") <= 0.05 * max(
        margin, 0.2 * get(free, "nominal_cost")
    )
    assert get(default, "radius") <= get(free, "radius")
    with pytest.raises(rp.SettingError, match="premium"):
        rp.Credible(premium=-1)


def test_real_outliers_are_in_the_centre_and_not_discounted():
    y = contaminated()
    with quiet():
        fit = rp.robust_decision(normal, cost=NEWSVENDOR).fit(y)
        errors, real = fit.decide(), fit.decide(ambiguity=rp.MMD(rp.Credible(outliers="real")))
    assert (get(errors, "discounted", "diagnostics") == (y > 55)).all()
    assert not get(real, "discounted", "diagnostics").any()
    weights, points = get(real, "weight", "scenarios"), get(real, "points", "scenarios")
    assert weights @ (points[:, 0] > 55) == pytest.approx((y > 55).mean(), abs=0.06)
