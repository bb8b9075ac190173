"""NPL-MMD fits that are easy to get wrong, against exact draws with weights of their own."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from helpers import NEWSVENDOR, get, quiet
from scipy import optimize, special, stats
from zoo import groups, normal, regression

import robas_ppl as rp
from robas_ppl.posteriors.npl_mmd import bootstrap, on_grid, posterior

# The priors here are far from the data on purpose, so that the search must find its own way.
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:NPLMMD ignores priors")]


def fit(model, *data, covariates=(), **settings):
    robust = rp.robust_decision(
        model,
        cost=NEWSVENDOR,
        ambiguity=rp.Nominal(),
        covariates=list(covariates),
        posterior=rp.NPLMMD(**settings),
        progress=False,
    )
    return robust.fit(*data)


def draws(fitted, *names):
    """One row per draw, and one column per entry of the named parameters."""
    result = fitted.to_arviz()
    parts = [np.concatenate(get(result, name, "posterior")) for name in names]
    return np.column_stack(parts)


def median_heuristic(values):
    return np.sqrt(np.median((values[:, None] - values) ** 2) / 2)


def blurred(distance, variance, lengthscale):
    """The mean Gaussian kernel of a Gaussian difference."""
    total = lengthscale**2 + variance
    return lengthscale / np.sqrt(total) * np.exp(-(distance**2) / (2 * total))


def gaussian_losses(mean, sd, y, lengthscale):
    """Each row's squared MMD, less its constant."""
    return blurred(0, 2 * sd**2, lengthscale) - 2 * blurred(y - mean, sd**2, lengthscale)


def discrete_losses(nodes, y, lengthscale):
    """The same, as a function of each row's masses on `nodes`."""
    within, across = (blurred(v[:, None] - nodes, 0, lengthscale) for v in (nodes, y))
    return lambda masses: (masses * (masses @ within - 2 * across)).sum(axis=-1)


def censored_losses(low, high, y, lengthscale):
    """The same for a clipped Gaussian, rounded to nodes. The end nodes hold the atoms."""
    nodes = np.linspace(low, high, 31)
    edges = np.r_[-np.inf, (nodes[1:] + nodes[:-1]) / 2, np.inf]
    losses = discrete_losses(nodes, y, lengthscale)
    return lambda mean, sd: losses(np.diff(special.ndtr((edges - np.reshape(mean, (-1, 1))) / sd)))


def exact_draws(row_losses, truth, reach):
    """The posterior bootstrap by brute force, on a grid of `reach` around the mean optimum."""
    centre = optimize.minimize(lambda p: row_losses(*p).mean(), truth, method="Nelder-Mead").x
    axis = np.linspace(-1, 1, 15 if len(truth) > 2 else 41)
    offsets = np.array(list(itertools.product(axis, repeat=len(truth))))
    grid = centre + offsets * reach
    losses = np.array([row_losses(*point) for point in grid])
    weights = np.random.default_rng(99).dirichlet(np.ones(losses.shape[1]), 2000)
    best = (weights @ losses.T).argmin(axis=1)
    assert (np.abs(offsets[best]) == 1).any(axis=1).mean() < 0.02, "widen the oracle's grid"
    return grid[best]


def assert_same_law(found, exact, widest=1.2):
    """With 200 draws a width has a standard error of 5%.

    With covariates the draws share their simulations, whose noise moves them all by a fraction of
    a width.
    """
    width = exact.std(axis=0)
    assert (found.std(axis=0) > 0.8 * width).all()
    assert (found.std(axis=0) < widest * width).all()
    assert (found.mean(axis=0) - exact.mean(axis=0)) / width == pytest.approx(0, abs=0.6)


@pytest.mark.parametrize("rows", [40, 1000])
def test_width_without_covariates(rows):
    y = np.random.default_rng(1).normal(20, 3, rows)
    scale = median_heuristic(y)
    exact = exact_draws(lambda m, s: gaussian_losses(m, s, y, scale), [20, 3], 15 / rows**0.5)
    assert_same_law(draws(fit(normal, y), "mu", "sigma"), exact)


@pytest.mark.parametrize(
    ("rows", "share", "factor"),
    [(100, 0, 1), (100, 0.2, 10), (100, 0.1, -1000), (210, 0.2, 100)],
)
def test_a_regression_is_exact_with_or_without_mistyped_covariates(rows, share, factor):
    rng = np.random.default_rng(4)
    x = rng.uniform(1, 5, rows) * rng.choice([-1, 1], rows)
    y = rng.normal(50 + 6 * x, 4)
    x[: int(share * rows)] *= factor
    scale = median_heuristic(y - 50 - 6 * x)
    exact = exact_draws(
        lambda a, b, s: gaussian_losses(a + b * x, s, y, scale),
        [50, 6, 4],
        np.array([24, 8, 22]) / rows**0.5,
    )
    assert_same_law(draws(fit(regression, x, y, covariates=["x"]), "a", "b", "sigma"), exact)


def poisson_glm(x, y):
    a, b = (numpyro.sample(name, dist.Normal()) for name in "ab")
    numpyro.sample("y", dist.Poisson(jnp.exp(a + b * x)), obs=y)


def test_width_of_a_count_regression():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 100)
    y, counts = rng.poisson(np.exp(2 + 0.7 * x)), np.arange(50)
    losses = discrete_losses(counts, y, 3)
    exact = exact_draws(
        lambda a, b: losses(stats.poisson.pmf(counts, np.exp(a + b * x)[:, None])), [2, 0.7], 0.3
    )
    found = draws(fit(poisson_glm, x, y, covariates=["x"], lengthscale=3), "a", "b")
    # Counts are simulated once and reweighted for each draw, which errs on the wide side.
    assert_same_law(found, exact, widest=1.4)


def test_mistyped_covariates_under_a_log_link():
    rng = np.random.default_rng(0)
    x = rng.uniform(10, 30, 100)
    y, mistyped = rng.poisson(np.exp(1 + 0.1 * x)), np.arange(100) < 20
    slopes = draws(fit(poisson_glm, np.where(mistyped, 10 * x, x), y, covariates=["x"]), "b")
    # The Fisher information of the 80 sound rows gives a standard error of 0.0045.
    assert slopes.mean() == pytest.approx(0.1, abs=0.015)
    assert 0.004 < slopes.std() < 0.009
    with pytest.raises(rp.DataError, match="so far from the others that the model overflows"):
        fit(poisson_glm, np.where(mistyped, 1000 * x, x), y, covariates=["x"])


def censored_line(x, y, low, high):
    with pm.Model() as model:
        line = pm.Normal("a") + pm.Normal("b") * x
        pm.Censored("y", pm.Normal.dist(line, pm.HalfNormal("sigma")), low, high, observed=y)
    return model


@pytest.mark.parametrize(("seed", "low", "high"), [(1, -5, 5), (2, -3, 4)])
def test_width_of_a_censored_regression(seed, low, high):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-10, 10, 200)
    y = np.clip(rng.normal(x, 2), low, high)
    losses = censored_losses(low, high, y, median_heuristic((y - x)[(y > low) & (y < high)]))
    exact = exact_draws(lambda a, b, s: losses(a + b * x, s), [0, 1, 2], [1.1, 0.5, 1.2])
    # These draws have heavy tails, so that 200 of them give the width only to 7%.
    fitted = fit(censored_line, x, y, low, high, covariates=["x"], draws=800)
    assert_same_law(draws(fitted, "a", "b", "sigma"), exact)


def sold_out(y):
    mu, sigma = numpyro.sample("mu", dist.Normal()), numpyro.sample("sigma", dist.HalfNormal())
    numpyro.sample("y", dist.RightCensoredDistribution(dist.Normal(mu, sigma), y == 12), obs=y)


@pytest.mark.parametrize(("mean", "widest"), [(10, 1.2), (13.5, 1.4)])
def test_width_of_censored_rows_without_covariates(mean, widest):
    """With a quarter of the rows censored it is exact; with two thirds, noise widens it."""
    y = np.minimum(np.random.default_rng(0).normal(mean, 3, 300), 12)
    exact = exact_draws(censored_losses(0, 12, y, 2), [mean, 3], 1.7)
    found = draws(fit(sold_out, y), "mu", "sigma")
    assert_same_law(found, exact, widest)


@pytest.mark.parametrize("offset", [1e9, -1e12])
def test_an_offset_only_moves_the_draws(offset):
    y = np.random.default_rng(0).normal(100, 10, 40)
    scale = median_heuristic(y)
    exact = exact_draws(lambda m, s: gaussian_losses(m, s, y, scale), [100, 10], 8)
    assert_same_law(draws(fit(normal, y + offset), "mu", "sigma") - [offset, 0], exact)


def mixture(y):
    centre = numpyro.sample("centre", dist.Normal(0, 5).expand([3]).to_event(1))
    spread = numpyro.sample("spread", dist.HalfNormal().expand([3]).to_event(1))
    share = dist.Categorical(numpyro.sample("share", dist.Dirichlet(jnp.ones(3))))
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.MixtureSameFamily(share, dist.Normal(centre, spread)), obs=y)


def ordered_mixture(y):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        centre = pm.Normal("centre", 0, 5, shape=3, transform=ordered, initval=[-4, 0, 4])
        share, spread = pm.Dirichlet("share", np.ones(3)), pm.HalfNormal("spread", shape=3)
        pm.NormalMixture("y", share, centre, spread, observed=y)
    return model


@pytest.mark.parametrize("model", [mixture, ordered_mixture])
@pytest.mark.parametrize(
    ("centres", "spreads", "shares"),
    [
        ([-5, 0, 5], [0.5, 2, 0.75], [1 / 3, 1 / 3, 1 / 3]),
        ([100, 160, 300], [5, 10, 20], [0.5, 0.3, 0.2]),
        ([0, 10, 20], [1, 1, 1], [0.15, 0.7, 0.15]),
    ],
)
def test_a_separated_mixture_has_its_exact_draws(model, centres, spreads, shares):
    rng = np.random.default_rng(1)
    which = rng.choice(3, 500, p=shares)
    y = rng.normal(np.take(centres, which), np.take(spreads, which))
    scale = median_heuristic(y)

    def loss(p, weights):
        centre, variance, share = p[:3], np.exp(2 * p[3:6]), special.softmax(np.r_[0, p[6:]])
        within = blurred(centre[:, None] - centre, variance[:, None] + variance, scale)
        across = blurred(y[:, None] - centre, variance, scale)
        return 1e4 * (share @ within @ share - 2 * weights @ across @ share)

    truth = np.r_[centres, np.log(spreads), np.log(np.divide(shares[1:], shares[0]))]
    exact = np.array(
        [optimize.minimize(loss, truth, w).x[:3] for w in rng.dirichlet(np.ones(500), 40)]
    )
    found = np.sort(draws(fit(model, y, draws=64), "centre"), axis=1)
    # With so few draws on either side, the ratio of widths has a standard error of 14%.
    assert found.std(axis=0) / exact.std(axis=0) == pytest.approx(1.1, abs=0.5)
    assert (np.abs(found.mean(axis=0) - exact.mean(axis=0)) < 0.8 * exact.std(axis=0)).all()


def noncentred(k, y):
    mu, tau = numpyro.sample("mu", dist.Normal(1.5, 1)), numpyro.sample("tau", dist.HalfNormal(0.5))
    log_rate = mu + tau * numpyro.sample("z", dist.Normal().expand([6]))
    numpyro.deterministic("log_rate", log_rate)
    numpyro.sample("y", dist.Poisson(jnp.exp(log_rate[k])), obs=y)


@pytest.mark.parametrize("rates", [[2, 3, 4, 5, 6, 8], [40, 45, 30, 90, 60, 20]])
def test_a_noncentred_hierarchy_fits_each_group(rates):
    k = np.repeat(np.arange(6), 20)
    y = np.random.default_rng(0).poisson(np.take(rates, k))
    with pytest.warns(rp.RobasWarning, match="do not identify mu, tau, z.*nothing is pooled"):
        fitted = fit(noncentred, k, y, covariates=["k"])
    means = y.reshape(6, 20).mean(axis=1)
    orders = get(fitted.decide(given={"k": np.arange(6)}), "x")
    assert (np.abs(orders - stats.poisson.ppf(8 / 11, means)) <= 0.5 + 0.5 * means**0.5).all()
    assert np.abs(draws(fitted, "log_rate") - np.log(means)).max() < 2


def test_a_noncentred_gaussian_process_follows_its_curve():
    def curve(t, y):
        with pm.Model() as model:
            width = pm.LogNormal("width", 0.8, 0.6)
            kernel = pm.Exponential("height", 1) ** 2 * pm.gp.cov.Matern52(1, ls=width)
            f = pm.gp.HSGP(m=[30], c=1.5, cov_func=kernel).prior("f", X=t[:, None])
            pm.Normal("y", f, pm.Exponential("noise", 1), observed=y)
        return model

    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 15, 200))
    at = t[[20, 60, 150]]
    with quiet():
        fitted = fit(curve, t, rng.normal(5 + np.sin(t), 0.5), covariates=["t"], draws=40)
        orders = get(fitted.decide(given={"t": at}), "x")
    assert orders == pytest.approx(5 + np.sin(at) + 0.5 * stats.norm.ppf(8 / 11), abs=0.5)


def displace(monkeypatch, count, by):
    """Make the first `count` draws of the first parameter run off."""
    run = bootstrap.run

    def displaced(*arguments):
        fitted = run(*arguments)
        fitted.thetas[:count, 0] += by
        return fitted

    monkeypatch.setattr(bootstrap, "run", displaced)
    monkeypatch.setattr(on_grid, "suits", lambda *_: False)


@pytest.mark.parametrize("with_covariates", [False, True])
@pytest.mark.parametrize(("count", "by"), [(1, 1e6), (60, 500), (200, -500)])
def test_draws_that_ran_off_are_refused(count, by, with_covariates, monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=100), rng.normal(20, 3, 100)
    displace(monkeypatch, count, by)
    with pytest.raises(rp.ModelError, match=rf"{count} of 200 draws.*posterior=RobustNUTS\(\)"):
        fit(regression, x, y, covariates=["x"]) if with_covariates else fit(normal, y[:40])


def test_draws_that_ran_off_in_one_small_group_are_refused(monkeypatch):
    g = np.repeat([0, 1, 2], [10, 40, 40])
    displace(monkeypatch, 3, 1e6)
    with pytest.raises(rp.ModelError, match="3 of 200 draws"):
        fit(groups, g, np.random.default_rng(0).normal(10 * g, 2), covariates=["g"])


def cauchy(y):
    mu, sigma = numpyro.sample("mu", dist.Normal()), numpyro.sample("sigma", dist.HalfNormal())
    numpyro.sample("y", dist.Cauchy(mu, sigma), obs=y)


@pytest.mark.parametrize("model", [normal, cauchy])
def test_a_model_that_is_merely_wrong_is_not_refused(model):
    rng = np.random.default_rng(0)
    for y in (
        rng.normal(np.repeat([10, 60], 20), 5),
        np.r_[rng.normal(25, 5, 32), np.full(8, 1e9)],
        rng.pareto(0.7, 40),
    ):
        with quiet():
            centre = np.median(draws(fit(model, y), "mu"))
        assert np.quantile(y, 0.1) < centre < np.quantile(y, 0.75)


@pytest.mark.parametrize("model", [normal, mixture])
def test_the_progress_bar_fills_once(model, monkeypatch):
    shares = []

    class Bar(posterior.tqdm):
        done = 0

        def update(self, n=1):
            self.done += n
            shares.append(self.done / self.total)

    monkeypatch.setattr(posterior, "tqdm", Bar)
    with quiet():
        fit(model, np.random.default_rng(0).normal(np.resize([-5, 0, 5], 500)), draws=64)
    assert np.flatnonzero(np.array(shares) >= 1).tolist() == [len(shares) - 1]
    assert shares[-1] == 1
