"""The manual's code runs, and its pairing tables are true."""

import re
from pathlib import Path

import cvxpy as cp
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, get, mmd_worst_case, newsvendor_cost, newsvendor_in_cvxpy, quiet

import robas_ppl as rp

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_code_of_a_page_runs_without_a_warning(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(blocks(page, "python")), names)
    plt.close("all")
    assert np.isfinite(get(names["result"], "worst_case_cost")).all()
    for shown in blocks(page, "text"):
        order = [float(text.split()[1]) for text in (shown, capsys.readouterr().out)]
        assert order[0] == pytest.approx(order[1], rel=0.01)


def test_the_reference_lists_every_export():
    assert set(re.findall(r"::: robas_ppl\.(\w+)", read(ROOT / "docs/api.md"))) == set(rp.__all__)


def table(corner):
    """`{row: {set: cell}}` from the pairing table with this first heading."""
    text = re.search(rf"^\| {corner} \| MMD .*?\n\n", read(ROOT / "docs/reference.md"), re.M | re.S)
    head, _, *rows = (line.strip("| ").split(" | ") for line in text[0].strip().splitlines())
    return {row[0]: dict(zip(head[1:], row[1:], strict=True)) for row in rows}


def pair(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100).expand([2]).to_event(1))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5).to_event(1), obs=y)


Y = np.random.default_rng(0).normal(25, 5, (40, 2))
TRACE = rp.Trace({"mu": np.random.default_rng(1).normal(Y.mean(axis=0), 0.8, (100, 2))})
POSTERIORS = {
    "NPLMMD": rp.NPLMMD(40),
    "NUTS": rp.NUTS(100, 100, 1),
    "Laplace": rp.Laplace(200),
    "RobustNUTS": rp.RobustNUTS(100, 100, 1),
    "SMC": rp.SMC(4000),
    "Trace": TRACE,
    "Empirical": rp.Empirical(),
}
COSTS = {
    "Newsvendor": NEWSVENDOR,
    "Portfolio": rp.Portfolio(),
    "CVaR": rp.CVaR(NEWSVENDOR, 0.8),
    "Total": rp.Total(NEWSVENDOR),
    "ConvexCost": newsvendor_in_cvxpy(2),
    "TwoStage": rp.TwoStage(cp.sum, lambda x, xi: (4 * cp.sum(cp.pos(xi - x)), []), 2),
    "JaxCost": rp.JaxCost(lambda x, xi: jnp.abs(x - xi).sum(axis=1), [20.0, 20.0]),
}


def ambiguity(name):
    if name == "Nominal":
        return rp.Nominal()
    return rp.Sinkhorn(0.15, 0.3, 1.0) if name == "Sinkhorn" else getattr(rp, name)(0.2)


def fitted(posterior):
    with quiet():
        return rp.robust_decision(pair, cost=NEWSVENDOR, posterior=posterior, progress=False).fit(Y)


def mmd_primal(result, x):
    """The worst case on a grid over the scenarios' range, which is the default support."""
    scenarios = get(result, "points", "scenarios")
    axes = np.linspace(scenarios.min(axis=0), scenarios.max(axis=0), 15).T
    points = np.vstack([scenarios, np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)])
    lengthscale, radius = get(result, "lengthscale", "diagnostics"), get(result, "radius")
    return mmd_worst_case(newsvendor_cost(x, points), points, len(scenarios), lengthscale, radius)


def total_variation_primal(result, x):
    """The cheapest scenarios give a mass of `radius` to the costliest one."""
    costs = np.sort(newsvendor_cost(x, get(result, "points", "scenarios")))
    radius = get(result, "radius")
    mass_left_up_to = np.maximum(np.linspace(0, 1, len(costs) + 1) - radius, 0)
    return np.diff(mass_left_up_to) @ costs + radius * costs[-1]


# These sets hedge towards the most extreme scenario, so their orders have no fixed ceiling.
PRIMALS = {"MMD": mmd_primal, "TotalVariation": total_variation_primal}


def assert_optimal(result, primal):
    at_the_order, *nearby = (
        primal(result, get(result, "x") + step)
        for step in np.vstack([np.zeros(2), np.eye(2), -np.eye(2)])
    )
    assert get(result, "worst_case_cost") == pytest.approx(at_the_order, rel=4e-3)
    assert min(nearby) > at_the_order


@pytest.mark.parametrize("posterior", table("posterior"))
def test_the_table_of_posteriors(posterior):
    fit = fitted(POSTERIORS[posterior])
    for name, cell in table("posterior")[posterior].items():
        if cell == "no":
            with pytest.raises(rp.SettingError, match=name):
                fit.decide(ambiguity=ambiguity(name))
        else:
            result = fit.decide(ambiguity=ambiguity(name), scenarios=256)
            # The critical quantile, 8 / 11, is 3 above the mean. A set may hedge above that.
            margins = get(result, "x") - Y.mean(axis=0)
            assert margins.min() > 2, name
            if name in PRIMALS:
                assert_optimal(result, PRIMALS[name])
            else:
                assert margins.max() < 5.5, name
            points, weights = (get(result, n, "scenarios") for n in ("points", "weight"))
            nominal = weights @ newsvendor_cost(get(result, "x"), points)
            assert get(result, "nominal_cost") == pytest.approx(nominal), name


# At larger radii these sets lean on single simulations of the 36, and are then approximate.
SMALL_RADII = dict.fromkeys(["KL", "ChiSquared", "TotalVariation"], 0.02)
SMALL_RADII |= {"ExpectedKL": 0.06, "BayesianKL": 0.003}


@pytest.mark.parametrize("cost", table("cost"))
def test_the_table_of_costs(cost):
    fit = fitted(TRACE)
    for name, cell in table("cost")[cost].items():
        ball = getattr(rp, name)(SMALL_RADII[name]) if name in SMALL_RADII else ambiguity(name)
        result = fit.decide(cost=COSTS[cost], ambiguity=ball, scenarios=36)
        assert cell == ("approximate" if result["decision"].attrs["approximate"] else "exact"), name
        assert get(result, "converged")
