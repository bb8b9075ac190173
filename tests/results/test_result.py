import pickle
from pathlib import Path

import arviz as az
import cloudpickle
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from helpers import DEMAND, NEWSVENDOR, contaminated, get, quiet
from zoo import KINDS, gaussian, regression

import robas_ppl as rp

LABELS = ["rye/wheat", "$5 $pecial_{", "crème brûlée", "_чай"]
SAVED = Path(__file__).parents[1] / "data" / "result_format_1.nc"


@rp.robust_decision(cost=NEWSVENDOR)
def bakery(sold):
    mu = numpyro.sample("mean/day", dist.Normal(0, 100).expand([sold.shape[1]]).to_event(1))
    with numpyro.plate("day", len(sold)):
        numpyro.sample("sold", dist.Normal(mu, 5).to_event(1), obs=sold)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-03-01", periods=20, tz="Europe/Paris")
    sold = pd.DataFrame(rng.normal(25, 5, (20, 4)), days, LABELS)
    one = rp.robust_decision(gaussian, cost=NEWSVENDOR)
    conditional = rp.robust_decision(regression, cost=NEWSVENDOR, covariates=["x"])
    given = {"x": pd.Series([1.0, 2.0], ["Mon", "Tue"])}
    methods = {
        "$a/b$": "saa",
        "_kl": one.using(posterior=rp.Empirical(), ambiguity=rp.KL([0.01, 1])),
    }
    with quiet():
        return {
            "one": one.fit(pd.Series(contaminated(), days.tz_localize(None))).decide(),
            "labels": bakery.fit(sold).decide(ambiguity=rp.KL([0.3, 0.01])),
            "cases": conditional.fit(**KINDS["regression"].simulate(rng, 40)).decide(
                given=given, ambiguity=rp.MMD([0, 0.1])
            ),
            "many": rp.solve(NEWSVENDOR, DEMAND.reshape(30, 30), rp.Wasserstein([0.1, 1])),
            "portfolio": rp.solve(rp.Portfolio(), sold / 100, rp.KL([0.1, 1])),
            "comparison": rp.compare(one, {"y": contaminated()}, methods, 2),
        }


def groups(result):
    tree = result.to_datatree() if hasattr(result, "to_datatree") else result
    return {name: child.to_dataset() for name, child in tree.children.items()}


def reopened(result, folder):
    result.to_netcdf(folder / "result.nc")
    return az.from_netcdf(folder / "result.nc")


def test_the_groups_of_the_contract(results):
    wanted = {
        "posterior": ["mu"],
        "posterior_predictive": ["y"],
        "observed_data": ["y"],
        "sample_stats": ["mmd", "converged"],
        "decision": ["x", "worst_case_cost", "nominal_cost", "radius", "gap"],
        "worst_case": ["points", "weight"],
        "diagnostics": ["misfit", "misfit_p_value", "outlier", "support_lower", "support_upper"],
    }
    for group, names in wanted.items():
        assert set(names) <= set(results["one"][group].variables)
    assert results["cases"]["decision"]["x"].dims == ("case", "radius")
    assert "x" in results["cases"]["constant_data"]
    assert list(get(results["labels"], "radius")) == [0.3, 0.01]


def test_arviz_reads_it(results):
    result = results["one"]
    table = az.summary(result)
    assert float(table.loc["mu", "mean"]) == pytest.approx(contaminated()[:16].mean(), abs=1.5)
    assert float(table.loc["mu", "r_hat"]) < 1.1
    for plot in (
        ("plot_posterior", "plot_ppc") if az.__version__ < "1" else ("plot_dist", "plot_ppc_dist")
    ):
        getattr(az, plot)(result)
        assert any(axes.lines for axes in plt.gcf().axes)


@pytest.mark.parametrize("name", ["one", "labels", "cases", "many", "portfolio", "comparison"])
def test_netcdf_keeps_everything_and_the_plots_work_on_it(name, results, tmp_path):
    before, after = results[name], reopened(results[name], tmp_path)
    assert set(groups(before)) == set(groups(after))
    for group, dataset in groups(before).items():
        xr.testing.assert_identical(dataset, groups(after)[group])
    pd.testing.assert_frame_equal(rp.summary(before), rp.summary(after))
    plots = {"comparison": [rp.plot_compare], "one": [rp.plot_decision]}
    for plot in plots.get(name, [rp.plot_decision, rp.plot_radius]):
        axes = np.ravel(plot(after))
        axes[0].figure.savefig(tmp_path / "plot.png")
        assert all(each.has_data() for each in axes)


def test_plots_draw_on_given_axes_and_show_the_decision(results):
    _, ax = plt.subplots()
    assert rp.plot_decision(results["one"], ax=ax) is ax
    lines = {line.get_label(): line.get_xdata() for line in ax.lines}
    assert lines["decision"][0] == get(results["one"], "x")
    assert np.array_equal(lines["flagged as outlier"], contaminated()[16:])
    with pytest.raises(rp.SettingError, match="sweep"):
        rp.plot_radius(results["one"])


def test_the_summary_reads_like_an_answer(results):
    text = " ".join(repr(rp.summary(results["one"])).split())
    for part in (
        "worst_case_cost",
        "price_of_robustness",
        "Credible",
        "4 of 20",
        "2024-03-17",
        "if they come again",
    ):
        assert part in text
    assert [f"x[{label}]" for label in LABELS] == list(rp.summary(results["labels"]).columns[:4])


def test_the_first_released_format_still_opens():
    saved = az.from_netcdf(SAVED)
    assert saved["decision"].attrs["format_version"] == 1
    assert rp.summary(saved)["x"].iloc[0] == get(saved, "x")
    assert get(saved, "outlier", "diagnostics").sum() == 4
    assert rp.plot_decision(saved).has_data()
    assert list(az.summary(saved).index) == ["mu"]


def test_a_later_format_is_refused():
    result = rp.solve(NEWSVENDOR, DEMAND, rp.Nominal())
    result["decision"].attrs["format_version"] = 99
    with pytest.raises(rp.DataError, match="Upgrade"):
        rp.summary(result)


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_the_decorated_function_is_still_a_model(module):
    sold = np.zeros((3, 2))
    for model in (bakery, bakery.using(seed=3)):
        copy = module.loads(module.dumps(model))
        drawn = numpyro.infer.Predictive(copy, num_samples=5)(jax.random.key(0), sold)
        assert drawn["mean/day"].shape == (5, 2) and copy.__name__ == "bakery"
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(bakery), num_warmup=100, num_samples=100, progress_bar=False
    )
    mcmc.run(jax.random.key(0), sold + 20)
    assert mcmc.get_samples()["mean/day"].mean() == pytest.approx(20, abs=1.5)


def test_a_far_outlier_does_not_squash_the_plot():
    y = np.r_[contaminated()[:16], 9000, -500]
    panel = rp.plot_decision(rp.robust_decision(gaussian, cost=NEWSVENDOR).fit(y).decide())
    assert np.ptp(panel.get_xlim()) < 100
    assert [text.get_text().split()[-1] for text in panel.texts] == ["-500", "9000"]


def test_a_summary_prints_a_solvers_specks_as_zero_and_keeps_their_values():
    table = rp.results.summary.Summary({"x[a]": [1.0], "x[b]": [3e-8], "gap": [2e-8]})
    assert repr(table).split() == ["x[a]", "1", "x[b]", "0", "gap", "2e-08"]
    assert table["x[b]"].item() == 3e-8
