"""`explain`: its words against the result's figures, and a change against its known cause."""

import base64
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import arviz as az
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import get, quiet
from released_api import CALLS

import robas_ppl as rp
from robas_ppl.explaining.change import PARTS
from robas_ppl.results.wording import amount

DAYS = pd.date_range("2025-01-01", periods=130)
PROMO = (np.arange(130) % 5 == 0) * 1
SOLD = np.random.default_rng(0).poisson(50 * (1 + PROMO))
COST = rp.Newsvendor(3, 8, integer=True)
HOSTILE = ["<script>alert(1)</script>", r"$\bad{$ & co", "牛乳"]


@rp.robust_decision(cost=COST, time="day", progress=False, outliers="errors")
def demand(promo, sold):
    base, lift = (numpyro.sample(name, dist.Normal(0, 4)) for name in ("base", "lift"))
    with numpyro.plate("row", len(sold)):
        numpyro.sample("sold", dist.Poisson(jnp.exp(base + lift * promo)), obs=sold)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fit():
    sold = np.where(np.arange(120) == 71, 900, SOLD[:120])
    return demand.fit(PROMO[:120], sold, day=DAYS[:120])


def said(result, since=None):
    return " ".join(rp.explain(result, since).sentences)


def parts(now, before):
    change = rp.explain(now, before).change
    np.testing.assert_allclose(change[list(PARTS)].sum(axis=1), change["now"] - change["before"])
    return change.sum()


def test_the_words_give_the_results_figures_also_from_a_file(fit, tmp_path):
    result = fit.decide(given={"promo": [0]}, subject_to=[rp.ServiceLevel(0.95)])
    text, row = said(result), rp.to_frame(result).iloc[0]
    assert text.startswith(f"Order {row.x:.0f}.")
    assert f"cost {amount(row.nominal_cost)} on average" in text
    assert f"Budget for a cost of {amount(row.cost_bound)}" in text
    assert "set aside as a likely error: 2025-03-13 (900)" in text
    assert "The limit that binds is ServiceLevel" in text
    assert f"added {row.x - get(result, 'x_nominal').item():.0f}," in text
    assert "No limit binds" in said(fit.decide(given={"promo": [0]}, subject_to=[rp.FillRate(0.5)]))
    result.to_netcdf(tmp_path / "result.nc")
    assert said(az.from_netcdf(tmp_path / "result.nc")) == text


def test_a_promotion_is_the_covariates_part_and_a_shift_the_levels(fit):
    usual = fit.decide(given={"promo": [0]})
    found = parts(fit.decide(given={"promo": [1]}), usual)
    assert found["covariates"] == pytest.approx(found["change"], abs=5)
    assert abs(found["level"]) < 2

    risen = fit.update(PROMO[120:], np.round(1.6 * SOLD[120:]).astype(int), day=DAYS[120:])
    found = parts(risen.decide(given={"promo": [0]}), usual)
    assert found["change"] > 15
    assert found["level"] == pytest.approx(found["change"], rel=0.2)
    assert found["covariates"] == found["stock"] == found["discounted_rows"] == 0


def test_less_stock_is_the_stocks_part(fit):
    now, before = (
        fit.decide(cost=rp.Replenishment(0.2, 2, 1, on_hand, [20]), given={"promo": [0] * 5})
        for on_hand in (50, 70)
    )
    found = parts(now, before)
    assert (found["stock"], found["level"]) == (20, 0)
    assert abs(found["rest"]) <= 1
    assert "with 50 on hand and 20 on order" in said(now)
    lines = {line.get_label(): line.get_ydata() for line in rp.plot_decision(now).lines}
    np.testing.assert_allclose(lines["stock left"], [50, *get(now, "expected_stock", "stock")])


def test_a_new_verdict_is_the_discounted_rows_part_but_a_new_error_is_no_change():
    def gaussian(y):
        mean = numpyro.sample("mean", dist.Normal(0, 500))
        noise = numpyro.sample("noise", dist.HalfNormal(100))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Normal(mean, noise), obs=y)

    y = pd.Series(np.random.default_rng(0).normal(50, 8, 91), DAYS[:91])
    y.iloc[[20, 50, 70, 90]] = 250
    with quiet():
        fit = rp.robust_decision(gaussian, cost=rp.Newsvendor(1, 49)).fit(y[:90])
        before = fit.decide()
        marked, later = fit.mark(real=y[:90] > 200).decide(), fit.update(y[90:]).decide()
    assert "That matters, so check them" in said(before)
    found = parts(marked, before)
    assert found["discounted_rows"] == pytest.approx(found["change"], rel=0.1)
    assert abs(found["level"]) < 0.05 * found["change"]
    assert parts(later, before)[list(PARTS)].abs().max() < 2


def test_the_history_has_the_rows_the_level_and_the_order_at_their_dates(fit):
    result = fit.decide(given={"promo": [1, 0], "day": DAYS[[121, 125]]})
    lines = {line.get_label(): line for line in rp.plot_history(result).lines}
    assert pd.DatetimeIndex(lines["order"].get_xdata()).equals(DAYS[[121, 125]])
    np.testing.assert_array_equal(lines["order"].get_ydata(), get(result, "x"))
    assert pd.DatetimeIndex(lines["set aside"].get_xdata()).equals(DAYS[[71]])
    np.testing.assert_allclose(lines["level"].get_ydata()[20:], 60, rtol=0.1)


def test_a_portfolio_has_its_trades():
    returns = pd.DataFrame(
        np.random.default_rng(0).normal([0.05, 0, 0], 0.01, (50, 3)), columns=HOSTILE
    )
    cost = rp.CVaR(rp.Portfolio((0, 0.7), previous=dict(zip(HOSTILE, [0.2, 0.8, 0], strict=True))))
    result = rp.solve(cost, returns, rp.Nominal())
    assert f"buy 50% of {HOSTILE[0]}" in said(result)
    assert [bar.get_width() for bar in rp.plot_decision(result)[-1].containers[0]] == [0, 0.8, 0.2]
    assert HOSTILE[1] in Page(rp.explain(result).to_html()).in_plots


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.in_plots = set(), "", ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, value in attributes:
            assert name != "href"
            if name == "src":
                kind, image = value.split(",")
                assert kind == "data:image/svg+xml;base64"
                self.in_plots += "".join(ElementTree.fromstring(base64.b64decode(image)).itertext())

    def handle_data(self, text):
        self.text += text


@pytest.fixture(scope="module")
def sales():
    return pd.concat(
        pd.DataFrame({"sku": sku, "day": DAYS, "promo": PROMO, "sold": SOLD})
        for sku in [*HOSTILE, "plain"]
    )


def test_a_catalogue_ranks_what_needs_a_look_and_its_page_keeps_labels_as_text(sales, tmp_path):
    old, new = sales[sales.day < DAYS[120]], sales[sales.day >= DAYS[120]].copy()
    new.loc[new.sku == HOSTILE[1], "sold"] *= 2
    new.loc[(new.sku == HOSTILE[2]) & (new.day == DAYS[-1]), "sold"] = 700
    fits, given = (
        demand.fit_each(old, by="sku"),
        pd.DataFrame({"sku": sales.sku.unique(), "promo": 0}),
    )
    before = fits.decide(given=given)
    with quiet():
        fits.update(new).decide(given=given[1:]).to_netcdf(tmp_path / "orders.nc")
    story = rp.explain(az.from_netcdf(tmp_path / "orders.nc"), since=before)
    assert story.attention.index.tolist() == [HOSTILE[0], HOSTILE[2], HOSTILE[1]]
    reasons = "No decision", "2025-05-10 (700)", "mostly from the level"
    assert all(map(str.__contains__, story.attention["reason"], reasons))
    np.testing.assert_allclose(story.change[list(PARTS)].sum(axis=1), story.change["change"])

    story.to_html(tmp_path / "orders.html")
    page = Page((tmp_path / "orders.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags | Page(story._repr_html_()).tags
    assert all(label in page.text for label in HOSTILE)
    assert all(label in page.in_plots for label in HOSTILE[1:])
    assert not plt.get_fignums()
    with pytest.raises(rp.DataError, match="same decision"):
        rp.explain(before, since=rp.solve(COST, SOLD))


def test_a_backtest_names_its_winner_and_how_sure_that_is(sales):
    rules = {"low": lambda sold: 20, "near": lambda given: 55 + 50 * given["promo"].to_numpy()}
    rules["nearly"] = lambda given: 56 + 50 * given["promo"].to_numpy()
    run = rp.backtest(demand, sales, last=20, by="sku", methods=rules)
    means, sentences = rp.summary(run)["mean"], rp.explain(run).sentences
    assert f'20 periods of 4 series, "{means.idxmin()}" won' in sentences[0]
    assert "may be chance" in sentences[1]
    assert re.search(rf"{amount(means['low'] - means.min())} \(.*\"low\".*is clear", sentences[2])
    last = [line.get_ydata()[-1] for line in rp.plot_history(run).lines]
    np.testing.assert_allclose(last, 80 * means)


@pytest.mark.parametrize("call", CALLS)
def test_every_kind_of_result_is_explained(call):
    with quiet():
        result = CALLS[call]()
    if not any(group in result for group in ("decision", "comparison", "series")):
        with pytest.raises(rp.DataError, match="holds no decision"):
            rp.explain(result)
        return
    story = rp.explain(result, None if "comparison" in result else result)
    assert not re.search(r"\bnan\b|unknown", str(story))
    assert story.change is None or not story.change[["change", *PARTS]].to_numpy().any()
    assert Page(story.to_html()).in_plots


@pytest.mark.parametrize("name", ["result_format_1", "result_format_1_nuts", "comparison_format_1"])
def test_a_result_of_the_first_release_is_explained(name):
    story = rp.explain(az.from_netcdf(Path(__file__).parents[1] / "data" / f"{name}.nc"))
    assert "cost" in Page(story.to_html()).text
