"""Both readings of discounted rows, against brute force, and the warning that follows from them."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import NEWSVENDOR, get, quiet
from series_models import ar_data, ar_lagged
from zoo import normal, regression

import robas_ppl as rp

ROBUST = rp.robust_decision(normal, cost=rp.Newsvendor(1, 49), progress=False)
DAYS = pd.date_range("2024-11-01", periods=100)
SALES = pd.Series(np.random.default_rng(0).normal(50, 8, 100), DAYS)
PEAKS = DAYS[[9, 28, 53, 71]]
SALES[PEAKS] = [260, 300, 240, 280]


@pytest.fixture(scope="module")
def fit():
    return ROBUST.fit(SALES)


def discounted(result):
    return DAYS[get(result, "discounted", "diagnostics")].tolist()


def warned(call, **arguments):
    with pytest.warns(rp.RobasWarning) as caught:
        result = call(**arguments)
    (text,) = [str(each.message) for each in caught if "taken for errors" in str(each.message)]
    return result, text


def test_the_other_decision_and_the_regret_match_brute_force(fit):
    result, text = warned(fit.decide, cost=rp.Newsvendor(1, 39))
    points = np.r_[get(result, "points", "scenarios")[:, 0], SALES[PEAKS]]
    weights = np.r_[0.96 * get(result, "weight", "scenarios"), [0.01] * 4]
    orders = np.r_[get(result, "x"), points][:, None]
    ours, *costs = np.maximum(orders - points, 39 * (points - orders)) @ weights
    assert get(result, "x_if_real") == pytest.approx(points[np.argmin(costs)]) == 260
    assert get(result, "cost_if_real") == pytest.approx(ours)
    assert get(result, "regret_if_real") == pytest.approx(ours / min(costs) - 1)
    assert f"decide {get(result, 'x'):.4g}" in text and "decide 260" in text
    assert "2024-11-29" in text
    assert rp.to_frame(result)["x_if_real"].item() == get(result, "x_if_real")


def test_the_same_rows_draw_no_warning_where_they_would_not_change_the_decision(fit):
    result = fit.decide(cost=NEWSVENDOR)
    assert discounted(result) == PEAKS.tolist()
    assert 0 < get(result, "regret_if_real") < 0.01
    assert get(result, "cost_if_real") > 2 * get(result, "nominal_cost")


def test_the_price_of_a_large_radius_is_not_blamed_on_the_rows(fit):
    result = fit.decide(cost=NEWSVENDOR, ambiguity=rp.MMD(0.6, support=rp.Box(0, 300)))
    assert get(result, "regret_if_real") > 0.1


def test_with_nothing_discounted_the_readings_are_one():
    result = ROBUST.fit(SALES.drop(PEAKS)).decide(subject_to=[rp.FillRate(0.9)])
    assert get(result, "x_if_real") == get(result, "x") and get(result, "regret_if_real") == 0
    assert get(result, "if_real", "limits") == get(result, "nominal", "limits")


@pytest.mark.parametrize(
    ("limit", "on_rows"),
    [
        (rp.FillRate(0.97), lambda x: np.minimum(SALES, x).sum() / SALES.sum()),
        (rp.ServiceLevel(0.97), lambda x: (x >= SALES).mean()),
        (rp.Limit(rp.Newsvendor(0, 1), 1.0), lambda x: np.maximum(SALES - x, 0).mean()),
    ],
    ids=["FillRate", "ServiceLevel", "Limit"],
)
def test_a_limit_that_would_fail_is_named_with_its_level(fit, limit, on_rows):
    result, text = warned(fit.decide, cost=rp.Newsvendor(1, 0), subject_to=[limit])
    (level,) = get(result, "if_real", "limits")
    assert level == pytest.approx(on_rows(get(result, "x")), rel=0.025)
    assert f"{type(limit).__name__} would be {level:.4g}" in text
    assert get(result, "x_if_real") > get(result, "x") + 50
    assert "if the discounted rows are real" in rp.summary(result)["limit"].item()


def test_two_sales_in_sixty_days_are_not_dropped_in_silence():
    y = np.zeros(60)
    y[[11, 40]] = 7, 9
    with quiet():
        fit, real = ROBUST.fit(y), ROBUST.using(outliers="real").fit(y).decide()
    result, _ = warned(fit.decide)
    assert get(result, "x_if_real") == pytest.approx(7)
    assert get(real, "x") == pytest.approx(7, abs=1.5)


def test_each_setting_of_outliers(fit):
    judged, _ = warned(fit.decide)
    errors = ROBUST.using(outliers="errors").fit(SALES).decide()
    assert get(errors, "x") == get(judged, "x") and discounted(errors) == PEAKS.tolist()
    with quiet():
        real = ROBUST.using(outliers="real").fit(SALES).decide()
        by_rule = fit.decide(ambiguity=rp.MMD(rp.Credible(outliers="real", premium=0.001)))
        named = ROBUST.using(outliers="real", posterior=rp.NPLMMD()).fit(SALES).decide()
    for result in (real, by_rule, named):
        assert discounted(result) == [] and get(result, "regret_if_real") == 0
        assert get(result, "x") == pytest.approx(get(judged, "x_if_real"), rel=0.1)
    assert get(real, "mu", "posterior").mean() == pytest.approx(SALES.mean(), abs=2)
    for bad in ({"outliers": "keep"}, {"outliers": True}, {"calibrate": "yes"}):
        with pytest.raises(rp.SettingError, match=next(iter(bad))):
            ROBUST.using(**bad)


def test_marks_overrule_the_judge_on_their_own_rows_alone(fit, tmp_path):
    marked = fit.mark(real=["2024-11-29", PEAKS[0].date()], errors=[17])
    with quiet():
        result = marked.decide()
        marked.save(tmp_path / "fit.nc")
        loaded = ROBUST.load(tmp_path / "fit.nc").decide()
    assert discounted(result) == discounted(loaded) == [DAYS[17], *PEAKS[2:]]
    assert get(loaded, "x") == get(result, "x")
    assert get(result, "error_probability", "diagnostics")[[9, 17, 28]].tolist() == [0, 1, 0]
    kept = SALES.drop(discounted(result))
    assert get(result, "mu", "posterior").mean() == pytest.approx(kept.mean(), abs=1.5)
    assert discounted(fit.to_arviz()) == PEAKS.tolist(), "the first fit is as it was"
    assert discounted(marked.mark(real=17, errors="2024-11-29").to_arviz()) == PEAKS[1:].tolist()


def test_rows_marked_as_errors_are_not_doubted(fit):
    result = fit.mark(errors=(SALES > 200).iloc[::-1]).decide()
    assert discounted(result) == PEAKS.tolist() and get(result, "regret_if_real") == 0


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"real": ["2023-01-01"]}, "none has that label"),
        ({"errors": [100]}, "none has that label"),
        ({"errors": "soon"}, "none has that label"),
        ({"real": [3], "errors": ["2024-11-04"]}, "in both"),
        ({"errors": [True, False]}, "mask of 2 rows"),
        ({"errors": DAYS}, "fewer than two"),
    ],
)
def test_bad_marks_are_refused(fit, marks, message):
    with pytest.raises(rp.DataError, match=message):
        fit.mark(**marks)


def test_marks_under_a_named_posterior():
    rows = ROBUST.using(posterior=rp.Empirical(), ambiguity=rp.Nominal()).fit(SALES)
    assert get(rows.mark(errors=PEAKS).decide(), "points", "scenarios").max() < 100
    draws = {name: np.full(8, value) for name, value in (("mu", 58.0), ("sigma", 44.0))}
    with pytest.raises(rp.SettingError, match="cannot leave out"):
        ROBUST.using(posterior=rp.Trace(draws)).fit(SALES).mark(errors=PEAKS)


def test_the_warning_names_the_case_and_reaches_a_comparison():
    x = np.tile([0.0, 1.0, 2.0], 20)
    y = 20 + x + np.random.default_rng(0).normal(size=60) + 80 * np.isin(np.arange(60), [3, 22, 47])
    robust = rp.robust_decision(regression, cost=rp.Newsvendor(1, 49), progress=False)
    given = pd.DataFrame({"x": [0.0, 2.0]}, ["monday", "friday"])
    result, text = warned(robust.fit(x, y).decide, given=given)
    assert "matters most at row" in text and (get(result, "x_if_real") > 80).all()
    comparison = rp.compare(robust, {"x": x, "y": y}, ["default"], [(range(54), range(54, 60))])
    assert rp.summary(comparison)["warned_splits"].item() == 1


def test_an_intervention_has_both_readings():
    def sales(price, y):
        base, slope = (numpyro.sample(name, dist.Normal(0, 200)) for name in ("base", "slope"))
        noise = numpyro.sample("noise", dist.HalfNormal(50))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(base + slope * price, noise), obs=y)

    rng = np.random.default_rng(0)
    price = rng.uniform(2, 18, 100)
    y = 100 - 10 * price + rng.normal(size=100) + 1000 * (np.arange(100) < 10)
    revenue = rp.Intervention(lambda x, xi: -x["price"] * xi[:, 0], {"price": rp.Box(2.5, 17)})
    result, _ = warned(rp.robust_decision(sales, cost=revenue).fit(price, y).decide)
    # Revenue is `p (a - 10 p)`, where the peaks raise `a` from 100 to 200.
    assert get(result, "x") == pytest.approx([5], abs=0.2)
    assert get(result, "x_if_real") == pytest.approx([10], abs=1)
    assert get(result, "regret_if_real") == pytest.approx(0.25, abs=0.06)


@pytest.mark.long
def test_a_forecast_that_starts_from_a_repaired_row_always_warns():
    y, short = ar_data(), rp.RobustNUTS(1000, 300, 2)
    y[-1] += 40
    robust = rp.robust_decision(ar_lagged, cost=NEWSVENDOR, posterior=short, progress=False)
    judged, text = warned(robust.fit(y).decide)
    assert "The forecast starts from" in text
    real = robust.using(outliers="real").fit(y).decide()
    assert not get(real, "discounted", "diagnostics").any()
    assert get(real, "x") == pytest.approx(get(judged, "x_if_real"), rel=0.04)
    assert get(real, "x") > get(judged, "x") + 15
    assert get(robust.fit(y).mark(real=[79]).decide(), "x") == pytest.approx(get(real, "x"), 0.04)
