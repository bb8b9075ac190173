"""Seeded properties that every ambiguity set must have."""

import numpy as np
import pytest
from helpers import NEWSVENDOR, get, gram, newsvendor_cost, quiet
from scipy import optimize, special
from zoo import gaussian

import robas_ppl as rp
from robas_ppl.ambiguity.chi_squared import ChiSquared
from robas_ppl.ambiguity.total_variation import TotalVariation

SETS = {
    "kl": lambda r, unit=1: rp.KL(r),
    "chi_squared": lambda r, unit=1: ChiSquared(r),
    "total_variation": lambda r, unit=1: TotalVariation(np.divide(r, 4)),
    "mmd": lambda r, unit=1: rp.MMD(r),
    "wasserstein": lambda r, unit=1: rp.Wasserstein(
        np.multiply(r, 10 * unit), support=rp.Box(0, 90 * unit)
    ),
    "wasserstein2": lambda r, unit=1: rp.Wasserstein(np.multiply(r, 100 * unit**2), 2, 2),
    "sinkhorn": lambda r, unit=1: rp.Sinkhorn(np.multiply(r, 100 * unit**2), unit, unit / 10),
}
pytestmark = pytest.mark.parametrize("seed", range(3))
EVERY_SET = pytest.mark.parametrize("name", SETS)


def demand(seed):
    return np.random.default_rng(seed).gamma(5, 4, (25, 1 + seed % 2))


@EVERY_SET
def test_the_worst_case_never_falls_as_the_radius_grows(name, seed):
    result = rp.solve(NEWSVENDOR, demand(seed), SETS[name]([0.01, 0.03, 0.1, 0.3, 0.6]))
    assert (np.diff(get(result, "worst_case_cost")) > 0).all()


@pytest.mark.parametrize("name", [name for name in SETS if name != "sinkhorn"])
def test_it_tends_to_the_nominal_cost(name, seed):
    nominal = get(rp.solve(NEWSVENDOR, demand(seed), rp.Nominal()), "worst_case_cost")
    with quiet():
        result = rp.solve(NEWSVENDOR, demand(seed), SETS[name]([0, 1e-7]))
    assert get(result, "worst_case_cost") == pytest.approx(nominal, rel=1e-2)


@EVERY_SET
def test_the_worst_distribution_is_in_the_set_and_attains_the_value(name, seed):
    samples = demand(seed)
    result = rp.solve(NEWSVENDOR, samples, SETS[name](0.1))
    points, weights = get(result, "points", "worst_case"), get(result, "weight", "worst_case")
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    attained = weights @ newsvendor_cost(get(result, "x"), points)
    if name == "sinkhorn":
        attained -= get(result, "entropy_penalty", "diagnostics")
    assert attained == pytest.approx(get(result, "worst_case_cost"), rel=1e-3)
    if name == "kl":
        distance = special.rel_entr(weights, 1 / 25).sum()
    elif name == "chi_squared":
        distance = 25 * weights @ weights - 1
    elif name == "total_variation":
        distance = np.maximum(weights - 1 / 25, 0).sum()
    elif name == "mmd":
        both, signed = np.vstack([points, samples]), np.r_[weights, np.full(25, -1 / 25)]
        distance = (
            signed @ gram(both, both, get(result, "lengthscale", "diagnostics")) @ signed
        ) ** 0.5
    elif name == "sinkhorn":
        # The points come scenario by scenario, in sorted order, and each has a 25th of the mass.
        origins = samples[np.argsort(samples[:, 0])]
        owners = np.minimum(25 * (weights.cumsum() - weights / 2), 24).astype(int)
        assert np.bincount(owners, weights) == pytest.approx(1 / 25)
        distance = weights @ ((points - origins[owners]) ** 2).sum(axis=1)
    else:
        prices = (np.abs(samples[:, None] - points) ** (1 if name == "wasserstein" else 2)).sum(-1)
        sums = np.vstack(
            [np.kron(np.eye(25), np.ones(len(points))), np.tile(np.eye(len(points)), 25)]
        )
        distance = optimize.linprog(
            prices.ravel(), A_eq=sums, b_eq=np.r_[np.full(25, 1 / 25), weights]
        ).fun
    # The worst case still rises with the radius, so it must use all of it.
    assert 1 - 1e-2 <= distance / get(result, "radius") <= 1 + 1e-4


@EVERY_SET
def test_units_and_the_order_of_rows(name, seed):
    samples, unit = demand(seed), 10.0 ** (4 * seed - 3)
    base = rp.solve(NEWSVENDOR, samples, SETS[name](0.1))
    other = rp.solve(NEWSVENDOR, unit * samples[::-1], SETS[name](0.1, unit))
    assert get(other, "x") / unit == pytest.approx(get(base, "x"), rel=0.01)
    assert get(other, "worst_case_cost") / unit == pytest.approx(
        get(base, "worst_case_cost"), rel=2e-3
    )


@pytest.mark.parametrize("kind", [rp.BayesianKL, rp.ExpectedKL])
def test_the_sets_that_need_a_posterior(kind, seed):
    rng = np.random.default_rng(seed)
    posterior = rp.Trace({"mu": rng.normal(25, 1, 400)})
    fit = rp.robust_decision(gaussian, cost=NEWSVENDOR, posterior=posterior).fit(
        rng.normal(25, 5, 25)
    )
    with quiet():
        first = fit.decide(ambiguity=kind(1.0))
        floor = get(first, "minimum_radius", "diagnostics") if kind is rp.ExpectedKL else 0
        result = fit.decide(ambiguity=kind(np.r_[floor + np.array([1e-8, 0.01, 0.1]), 1]))
    values = get(result, "worst_case_cost")
    assert (np.diff(values) > 0).all()
    assert values[0] == pytest.approx(get(result, "nominal_cost")[0], rel=1e-3)
    points, weights = get(first, "points", "worst_case"), get(first, "weight", "worst_case")
    assert weights @ newsvendor_cost(get(first, "x"), points) == pytest.approx(values[-1])
    assert special.rel_entr(weights, get(first, "weight", "scenarios")).sum() <= 1 - floor + 1e-6
