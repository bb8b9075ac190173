import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import NEWSVENDOR, get
from zoo import KINDS, gaussian, regression

import robas_ppl as rp

Y = np.random.default_rng(0).normal(25, 5, 60)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def curve(panel, label):
    return next(line for line in panel.lines if line.get_label() == label).get_data()


def test_the_curves_are_the_chances_of_each_value_or_less():
    counts = np.round(Y / 5)
    result = rp.solve(NEWSVENDOR, counts, rp.KL([0.01, 0.3]))
    panel = rp.plot_decision(result)
    values, chances = curve(panel, "samples")
    assert chances == pytest.approx([(counts <= v).mean() for v in values])
    points, weights = (get(result, name, "worst_case")[1] for name in ("points", "weight"))
    values, chances = curve(panel, "worst case")
    assert chances == pytest.approx([weights[points[:, 0] <= v].sum() for v in values])
    enough = (counts <= get(result, "x")[1] + 1e-6).mean()
    assert "radius 0.3" in panel.get_title() and f"enough {enough:.0%}" in panel.get_title()


def test_a_decision_is_named_by_its_case():
    model = rp.robust_decision(regression, cost=NEWSVENDOR, posterior=rp.Empirical())
    fit = model.fit(**KINDS["regression"].simulate(np.random.default_rng(0), 20))
    given = {"x": pd.Series([1.0, 2.0], pd.date_range("2024-03-01", periods=2))}
    title = rp.plot_decision(fit.decide(given=given, ambiguity=rp.KL(0.1)), case=1).get_title()
    assert title.startswith("case 2024-03-02: cost")


@pytest.mark.parametrize(("rows", "panels"), [(1, 1), (3, 3), (9, 6)])
def test_a_joint_decision_is_shown_without_the_data_of_other_rows(rows, panels):
    draws = {"a": np.full(9, 20.0), "b": np.ones(9), "sigma": np.ones(9)}
    model = rp.robust_decision(regression, cost=NEWSVENDOR, posterior=rp.Trace(draws))
    x = np.linspace(0, 3, 20)
    result = model.fit(x=x, y=20 + x + (Y[:20] - 25) / 5).decide(given={"x": x[:rows]}, joint=True)
    axes = np.atleast_1d(rp.plot_decision(result))
    assert len(axes) == panels
    assert "data" not in [line.get_label() for panel in axes for line in panel.lines]


def test_a_portfolio_is_shown_by_its_own_return():
    returns = Y.reshape(20, 3) / 100 - 0.25
    result = rp.solve(rp.CVaR(rp.Portfolio(), 0.8), returns, rp.Nominal())
    panel, bars = rp.plot_decision(result)
    assert curve(panel, "samples")[0][1:-1] == pytest.approx(np.unique(returns @ get(result, "x")))
    assert bars.get_xlabel() == "weight"
    assert len(rp.plot_decision(result, columns=[0, 2])) == 3


def test_a_comparison_shows_what_was_minimised_with_its_error():
    model = rp.robust_decision(gaussian, cost=rp.CVaR(NEWSVENDOR, 0.8))
    comparison = rp.compare(model, {"y": Y}, ["saa", np.median], 3)
    panel, table = rp.plot_compare(comparison), rp.summary(comparison)
    assert "worst 20% of costs" in panel.get_xlabel()
    for bar, row in zip(panel.containers, table.itertuples(), strict=True):
        ends = bar.lines[2][0].get_segments()[0][:, 0]
        assert ends == pytest.approx(row.objective + np.array([-1, 1]) * row.objective_se)
    frontier = rp.plot_compare(comparison, kind="frontier")
    assert np.ravel(curve(frontier, "saa")) == pytest.approx(table.loc["saa", ["variance", "mean"]])
