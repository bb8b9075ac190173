"""The one judge of odd rows: against sampling from its own model, and on data as users have it."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR, contaminated, get, quiet
from scipy import special
from zoo import normal

import robas_ppl as rp
from robas_ppl.calibration import mixture
from robas_ppl.calibration.judge import judge
from robas_ppl.calibration.scored_rows import ScoredRows
from robas_ppl.calibration.tuning import TUNING


def verdict_on(scores, covariates=None):
    scores = np.reshape(scores, (1, len(scores), -1))
    covariates = np.empty((scores.shape[1], 0)) if covariates is None else covariates[:, None]
    present = np.ones(scores.shape[1], bool)
    return judge(ScoredRows(scores, 0 * scores[0], covariates, present, 3.0), TUNING)[0]


def discounted(model, *data, **settings):
    with quiet():
        fit = rp.robust_decision(model, cost=NEWSVENDOR, progress=False, **settings).fit(*data)
    return get(fit.to_arviz(), "discounted", "diagnostics")


def test_each_hypothesis_is_a_density_and_their_prior_sums_to_one():
    model = mixture.mixture(TUNING, 1)
    assert special.logsumexp(model.log_prior) == pytest.approx(0)
    mass = np.exp(model.log_density).sum(axis=1) * mixture.STEP
    # Errors around a far centre lie partly beyond the grid.
    assert mass.max() == pytest.approx(1, abs=0.001)
    assert np.exp(model.log_prior) @ mass == pytest.approx(1, abs=0.01)


def test_the_probabilities_are_calibrated_on_data_from_the_judges_own_model():
    rng, model, said, true = np.random.default_rng(0), mixture.mixture(TUNING, 1), [], []
    for hypothesis in rng.choice(len(model.log_prior), 1500, p=np.exp(model.log_prior)):
        density = np.exp(model.log_density[hypothesis])
        if density.sum() * mixture.STEP > 0.99:
            at = rng.choice(mixture.POSITIONS, 15, p=density / density.sum())
            true += list(rng.random(15) < model.error_probability[hypothesis, at])
            said += list(model.errors_at(np.bincount(at, minlength=mixture.POSITIONS))[at])
    said, true = np.array(said), np.array(true)
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)):
        chosen = (said >= low) & (said <= high)
        assert true[chosen].mean() == pytest.approx(said[chosen].mean(), abs=0.06)


@pytest.mark.parametrize("rows", [12, 60, 5000])
def test_a_cluster_beyond_a_gap_is_errors_and_a_gradual_tail_is_not(rows):
    rng, errors = np.random.default_rng(rows), np.arange(rows) < rows // 8
    assert not verdict_on(rng.normal(size=rows)).errors.any()
    assert not verdict_on(rng.exponential(size=rows) - 0.7).errors.any()
    assert (verdict_on(rng.normal(size=rows) + 25 * errors).errors == errors).all()
    assert (verdict_on(rng.normal(size=rows) - 25 * errors).errors == errors).all()


def test_a_second_kind_of_row_is_real_and_hides_no_error_on_the_other_side():
    scores = np.random.default_rng(0).normal(size=70) - 20 * (np.arange(70) % 7 >= 5)
    scores[[1, 8, 22]] = 60
    assert np.flatnonzero(verdict_on(scores).errors).tolist() == [1, 8, 22]


def test_odd_rows_that_share_a_value_are_real_and_the_same_rows_apart_are_not():
    scores, code = np.random.default_rng(0).normal(size=120), np.arange(120) % 30
    shared, apart = code == 17, np.isin(np.arange(120), [3, 40, 77, 114])
    for rows, errors in ((shared, 0), (apart, 4)):
        odd = scores.copy()
        odd[rows] = [14, -22, 30, 18]
        assert verdict_on(odd, code).errors.sum() == errors


def test_an_error_within_a_wide_group_is_still_found():
    rng, code = np.random.default_rng(0), np.arange(400) % 20
    scores = rng.normal(size=400) * np.where(code == 7, 6, 1)
    scores[[7, 100]] = 190, 20
    assert np.flatnonzero(verdict_on(scores, code).errors).tolist() == [7, 100]


def counts(y):
    mean, shape = (numpyro.sample(name, dist.LogNormal(1, 3)) for name in ("mean", "shape"))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.NegativeBinomial2(mean, shape), obs=y)


def lifts(flag, y):
    base, lift = (numpyro.sample(name, dist.Normal(0, 500)) for name in ("base", "lift"))
    noise = numpyro.sample("noise", dist.HalfNormal(50))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(base + lift * flag, noise), obs=y)


@pytest.mark.parametrize("posterior", [None, rp.RobustNUTS(100, 100, 1)], ids=["default", "MCMC"])
def test_neither_the_seed_nor_the_order_changes_a_probability(posterior):
    """The odd rows run from plausible to gross, so that some lie near the boundary."""
    rng = np.random.default_rng(0)
    flag = rng.normal(size=48).round(1)
    y = 50 + 3 * flag + rng.normal(size=48) + np.r_[np.linspace(4, 14, 8), np.zeros(40)]
    found = []
    for seed, order in enumerate([np.arange(48), rng.permutation(48), np.arange(48)[::-1]]):
        robust = rp.robust_decision(lifts, cost=NEWSVENDOR, posterior=posterior, seed=seed)
        with quiet():
            result = robust.fit(flag[order], y[order]).to_arviz()
        found.append(get(result, "error_probability", "diagnostics")[np.argsort(order)])
    assert ((found[0] > 0.1) & (found[0] < 0.9)).any()
    np.testing.assert_allclose(found[1:], found[:1] * 2, atol=1e-6)


@pytest.mark.parametrize(("rows", "mistyped"), [(40, 500), (400, 50_000)])
def test_a_mistyped_covariate_does_not_flatten_the_slope(rows, mistyped):
    """The fit to all the rows has no slope, and its residuals look Gaussian."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=rows)
    y = 50 + 10 * x + rng.normal(size=rows)
    x[np.abs(x).argmin()] = mistyped
    assert np.flatnonzero(discounted(lifts, x, y)).tolist() == [x.argmax()]


@pytest.mark.long
def test_promotions_among_counts_get_one_verdict_at_every_seed():
    rng = np.random.default_rng(4)
    y = np.r_[rng.poisson(10, 52), rng.poisson(33, 8)]
    assert len({discounted(counts, y, seed=seed).tobytes() for seed in range(5)}) == 1


@pytest.mark.long
def test_a_rare_group_is_kept_and_its_bound_allows_for_its_own_spread():
    """The bound is one of 90%. It misses where the five rows happen to lie close together."""
    flag, ratios = (np.arange(150) % 30 == 4) * 1.0, []
    for rng in map(np.random.default_rng, range(20)):
        y = np.where(flag, rng.normal(400, 70, 150), rng.normal(60, 6, 150))
        with quiet():
            fit = rp.robust_decision(lifts, cost=NEWSVENDOR).fit(flag, y)
            result = fit.decide(given={"flag": [0.0, 1.0]})
        assert not get(result, "discounted", "diagnostics").any()
        short = rng.normal([60, 400], [6, 70], (50_000, 2)) - get(result, "x")
        ratios.append(get(result, "cost_bound") / np.maximum(8 * short, -3 * short).mean(axis=0))
    usual, rare = np.transpose(ratios)
    assert (usual > 0.9).all() and (usual < 1.5).all() and (rare > 1).mean() >= 0.9


@pytest.mark.parametrize("seed", range(4))
def test_rows_a_hundred_times_too_low_are_errors_of_a_positive_outcome(seed):
    def amounts(y):
        mean, shape = (numpyro.sample(name, dist.LogNormal(2, 2)) for name in ("mean", "shape"))
        with numpyro.plate("day", len(y)):
            numpyro.sample("y", dist.Gamma(shape, shape / mean), obs=y)

    y, low = np.random.default_rng(seed).gamma(9, 5, 60), np.arange(60) < 6
    robust = rp.robust_decision(amounts, cost=rp.Newsvendor(9, 1), outliers="errors")
    result = robust.fit(np.where(low, y / 100, y)).decide()
    assert (get(result, "discounted", "diagnostics") == low).all()
    assert get(result, "x") == pytest.approx(special.gammaincinv(9, 0.1) * 5, abs=5)


def test_clean_rows_of_a_long_tailed_model_are_all_kept():
    rng = np.random.default_rng(0)
    for shape, rows in ((0.15, 150), (0.5, 40), (0.15, 40), (0.5, 150)) * 2:
        assert not discounted(counts, rng.negative_binomial(shape, 0.1, rows)).any()


def test_the_sizes_of_intermittent_demand_are_kept_under_a_gaussian_model():
    rng = np.random.default_rng(0)
    y = (rng.random(150) < 0.3) * rng.gamma(3, 5, 150)
    assert not discounted(normal, y).any()
    y[[4, 90]] = 600, 900
    assert np.flatnonzero(discounted(normal, y)).tolist() == [4, 90]


def test_a_trace_is_calibrated_only_if_asked():
    """The trace is the posterior of all the rows, errors included, under Jeffreys' prior."""
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(25, 5, 54), rng.normal(250, 50, 6)]
    sd = y.std() * np.sqrt(60 / rng.chisquare(59, 500))
    trace = {"mu": rng.normal(y.mean(), sd / np.sqrt(60)), "sd": sd}

    def gaussian(y):
        mu, sd = (
            numpyro.sample("mu", dist.Normal(0, 1e3)),
            numpyro.sample("sd", dist.HalfNormal(1e3)),
        )
        numpyro.sample("y", dist.Normal(mu * jnp.ones(len(y)), sd), obs=y)

    robust = rp.robust_decision(gaussian, cost=NEWSVENDOR, posterior=rp.Trace(trace))
    with quiet():
        plain, calibrated = (robust.using(calibrate=c).fit(y).decide() for c in (None, True))
    assert get(plain, "x") > 70 and not get(plain, "discounted", "diagnostics").any()
    assert get(calibrated, "x") == pytest.approx(np.quantile(y[:54], 8 / 11), abs=2)
    assert (get(calibrated, "discounted", "diagnostics") == (y > 100)).all()
    assert rp.summary(calibrated)["rows_discounted"].item().startswith("6 of 60")


def test_without_calibration_the_default_is_the_posterior_predictive_of_the_good_rows():
    y = contaminated()
    result = rp.robust_decision(normal, cost=NEWSVENDOR, calibrate=False).fit(y).decide()
    assert "model_weight" not in result["diagnostics"]
    assert get(result, "x") == pytest.approx(y[:16].mean() + 0.64 * y[:16].std(ddof=1), abs=0.5)
