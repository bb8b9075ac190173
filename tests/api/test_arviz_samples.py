"""`solve` on ArviZ samples: which variable it reads, and what the radius follows."""

import numpy as np
import pytest
import xarray as xr
from helpers import NEWSVENDOR, get, newsvendor_cost
from scipy import stats
from series_models import ar_data, ar_lagged

import robas_ppl as rp
from robas_ppl.results.schema import container


def draws(count=400, mean=25):
    """Evenly spaced quantiles, so that more draws are the same distribution."""
    values = stats.norm.ppf((np.arange(count) + 0.5) / count, mean, 5)
    return xr.DataArray(values.reshape(2, -1), dims=("chain", "draw"))


def arviz(**groups):
    return container({name: xr.Dataset(variables) for name, variables in groups.items()})


def observed(rows):
    return xr.DataArray(np.ones(rows), dims=f"row_{rows}")


def median(samples, **options):
    return get(rp.solve(rp.Newsvendor(1, 1), samples, rp.Nominal(), **options), "x")


def test_predictions_come_before_the_posterior_predictive():
    fitted = {"y": draws(mean=30), "z": draws(mean=60)}
    both = arviz(predictions={"y": draws(mean=90)}, posterior_predictive=fitted)
    found = [median(both), median(both, var="y"), median(both, var="z")]
    found.append(median(both["posterior_predictive"], var="y"))
    assert found == pytest.approx([90, 90, 60, 30], abs=0.05)
    for var in (None, "w"):
        with pytest.raises(rp.DataError, match=r"holds \['y', 'z'\]. Set var="):
            median(arviz(posterior_predictive=fitted), var=var)
    with pytest.raises(rp.DataError, match="neither predictions nor"):
        median(arviz(posterior=fitted))
    with pytest.raises(rp.SettingError, match="Leave var out"):
        median([1, 2], var="y")


def test_the_radius_follows_the_rows_and_not_the_draws():
    def radius(count, rows):
        return get(rp.solve(NEWSVENDOR, draws(count), rows=rows), "radius")

    assert radius(4000, 30) == pytest.approx(radius(400, 30), rel=0.03)
    # A KL ball raises a mean by `sd * sqrt(2 * radius)`, and a standard error is `sd / sqrt(rows)`.
    assert radius(4000, 300) == pytest.approx(stats.norm.ppf(0.9) ** 2 / 600, rel=0.1)
    assert radius(4000, 30) / radius(4000, 300) == pytest.approx(10, rel=0.15)
    assert radius(400, 10_000) == pytest.approx(radius(400, 400))


def test_the_worst_case_bounds_the_mean_cost_of_that_many_rows():
    result, rng = rp.solve(NEWSVENDOR, draws(2000), rows=40), np.random.default_rng(0)
    costs = newsvendor_cost(get(result, "x"), rng.normal(25, 5, 40 * 20_000)).reshape(-1, 40)
    bound = np.quantile(costs.mean(axis=1), 0.9)
    assert get(result, "worst_case_cost") == pytest.approx(bound, rel=0.01)


def test_where_the_rows_are_read_from():
    def rows(samples, **options):
        return rp.solve(NEWSVENDOR, samples, **options)["decision"].attrs["rows"]

    stated = draws().assign_attrs(rows=70)
    data = {"y": observed(50).where(np.arange(50) >= 5), "other": observed(9)}
    whole = arviz(predictions={"y": stated}, observed_data=data)
    assert [rows(whole, rows=20), rows(whole), rows(stated)] == [20, 45, 70]
    assert rows(arviz(predictions={"ahead": draws()}, observed_data={"y": observed(50)})) == 50
    with pytest.raises(rp.SettingError, match="rows"):
        rows(stated, rows=0)


def test_draws_without_rows_are_warned_of_if_the_radius_needs_them():
    unclear = arviz(
        predictions={"ahead": draws()}, observed_data={"y": observed(5), "z": observed(9)}
    )
    for samples in (draws(), draws().stack(sample=("chain", "draw")), unclear):
        with pytest.warns(rp.RobasWarning, match="400 draws were rows of data.*rows="):
            result = rp.solve(NEWSVENDOR, samples)
        assert result["decision"].attrs["ambiguity"] == "KL"
        assert not rp.solve(NEWSVENDOR, samples, rp.KL(0.1))["decision"].attrs["warnings"]
    data = xr.DataArray(draws(40).values.ravel(), dims="sample")
    assert rp.solve(NEWSVENDOR, data)["decision"].attrs["ambiguity"] == "MMD"


def test_draws_cannot_be_cross_validated():
    with pytest.raises(rp.SettingError, match="made from the same rows"):
        rp.solve(NEWSVENDOR, draws(), rp.KL(rp.CrossValidated()), rows=30)


def test_a_fits_forecast_carries_its_rows():
    values = {"level": 10.0, "rho": 0.8, "sigma": 2.0}
    trace = rp.Trace({name: np.full((1, 2000), value) for name, value in values.items()})
    fit = rp.robust_decision(ar_lagged, cost=NEWSVENDOR, posterior=trace).fit(y := ar_data(40))
    forecast = fit.predict(given={"future": 2}, outcome="y_forecast")
    decision = rp.solve(rp.Total(rp.Newsvendor(1, 1)), forecast.T)["decision"]
    assert decision["x"].item() == pytest.approx(100 + 1.44 * (y[-1] - 50), abs=0.3)
    assert (decision.attrs["ambiguity"], decision.attrs["rows"]) == ("KL", 39)
