"""The rivals. Each gives its orders as `(service level, case)`.

A case is a distinct row of covariates. Without covariates `X` and `cases` are None, and there is
one case.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_median
from scipy.optimize import linprog

from benchmarks.real_series.series import gaussian, negative_binomial

LEVELS = (0.73, 0.95, 0.99)
WARMUP, DRAWS = 300, 1000
# Outcomes simulated from each draw: 200 of them in all lie beyond the highest service level.
OUTCOMES_PER_DRAW = 20
# Added to counts before their log is taken, for the zeros.
CONTINUITY = 0.5


def student_t(y, priors, X=None):
    """`priors` holds the intercept's mean and deviation, and the median of the noise's scale."""
    centre, width, noise = priors
    mean = numpyro.sample("intercept", dist.Normal(centre, width))
    sd = numpyro.sample("sd", dist.LogNormal(jnp.log(noise), 2))
    # With at least one degree of freedom, `sd` cannot collapse on ties in under half of the rows.
    df = 1 + numpyro.sample("excess_df", dist.Gamma(2, 0.1))
    if X is not None:
        mean += X @ numpyro.sample("slopes", dist.Normal(0, 1).expand([2]).to_event())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.StudentT(df, mean, sd), obs=y)


@partial(jax.jit, static_argnums=0)
def _nuts(model, seed, *data):
    kernel = NUTS(model, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
    mcmc.run(jax.random.key(seed), *data)
    return mcmc.get_samples()


def _posterior(model, y, priors, X, cases, rng):
    """The draws as columns, and the linear predictor as `(draw, case)`."""
    # The negative binomial's log density cancels badly in single precision at large counts.
    with jax.enable_x64():
        found = jax.device_get(_nuts(model, rng.integers(2**31), y, priors, X))
    draws = {name: np.repeat(value, OUTCOMES_PER_DRAW, axis=0) for name, value in found.items()}
    linear = 0 if X is None else draws.pop("slopes") @ cases.T
    draws = {name: value[:, None] for name, value in draws.items()}
    return draws, draws["intercept"] + linear


def _quantiles(outcomes):
    """The orders that minimise the mean cost over `outcomes`, which are `(outcome, case)`."""
    return np.maximum(np.quantile(outcomes, LEVELS, axis=0, method="inverted_cdf"), 0)


def bayes(series, y, X, cases, rng):
    """The default's own model and priors."""
    if series.counts:
        draws, log_mean = _posterior(negative_binomial, y, series.scale, X, cases, rng)
        rate = rng.gamma(draws["shape"], np.exp(log_mean) / draws["shape"])
        return _quantiles(rng.poisson(rate))
    # The Gaussian's priors scale with the data, so this is the same posterior in easier units.
    draws, mean = _posterior(gaussian, y / series.scale, np.ones(1), X, cases, rng)
    return _quantiles(series.scale * rng.normal(mean, draws["sd"]))


def heavy_tailed_bayes(series, y, X, cases, rng):
    """A Student-t with unknown degrees of freedom, on the log scale for counts.

    Each count is first spread evenly up to the next, or a series of mostly zeros would collapse
    the scale.
    """
    if series.counts:
        y, priors = np.log(y + rng.random(len(y)) + CONTINUITY), np.r_[np.log(series.scale), 3, 0.5]
    else:
        y, priors = y / series.scale, np.array([1, 5, 0.5])
    draws, mean = _posterior(student_t, y, priors, X, cases, rng)
    outcomes = mean + draws["sd"] * rng.standard_t(draws["excess_df"] + 1, mean.shape)
    # Quantiles commute with the increasing map back, and the far tail would overflow it.
    orders = np.quantile(outcomes, LEVELS, axis=0)
    if series.counts:
        return np.maximum(np.floor(np.exp(orders) - CONTINUITY), 0)
    return np.maximum(series.scale * orders, 0)


def sample_quantile(series, y, X, cases, rng):
    """It ignores covariates: every case gets the same order."""
    return np.repeat(_quantiles(y[:, None]), 1 if X is None else len(cases), axis=1)


def fence(series, y, X, cases, rng):
    """The sample quantile of the rows that are not above `q50 + 5 (q80 - q50)`."""
    median, high = np.quantile(y, [0.5, 0.8])
    return sample_quantile(series, y[y <= median + 5 * (high - median)], X, cases, rng)


def quantile_regression(series, y, X, cases, rng):
    """Linear, by its dual: max y'a over level - 1 <= a <= level, with design' a = 0.

    The coefficients are the multipliers of the equalities.
    """
    varies = np.ptp(X, axis=0) > 0
    design, wanted = (np.insert(rows[:, varies], 0, 1, axis=1) for rows in (X, cases))
    orders = []
    for level in LEVELS:
        dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=(level - 1, level))
        orders.append(wanted @ -dual.eqlin.marginals)
    return np.maximum(orders, 0)


def rivals(covariates: bool) -> dict:
    found = {"Bayes": bayes, "Student-t": heavy_tailed_bayes, "sample quantile": sample_quantile}
    if covariates:
        return found | {"quantile regression": quantile_regression}
    return found | {"fence": fence}
