"""Shorthands, and oracles that share no code with the package."""

import contextlib
import warnings

import cvxpy as cp
import numpy as np
from scipy import optimize, special, stats

import robas_ppl as rp

NEWSVENDOR = rp.Newsvendor(holding=3, backorder=8)
DEMAND = np.random.default_rng(0).exponential(20, 900)


def get(result, name, group="decision"):
    return np.asarray(result[group][name])[()]


@contextlib.contextmanager
def quiet():
    """For tests of something else, on data that rightly draw a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rp.RobasWarning)
        yield


def newsvendor_cost(x, xi):
    left = np.reshape(x, -1) - np.reshape(xi, (len(xi), -1))
    return np.maximum(3 * left, -8 * left).sum(axis=1)


def newsvendor_in_cvxpy(size, **options):
    def cost(x, xi):
        left = np.ones((len(xi), 1)) @ x[None] - xi
        return cp.sum(cp.maximum(3 * left, -8 * left), axis=1)

    return rp.ConvexCost(cost, size, **options)


def gaussian_cost(x, mean=25, sd=5):
    """The expected newsvendor cost under a Gaussian."""
    z = (x - mean) / sd
    return 3 * (x - mean) + 11 * sd * (stats.norm.pdf(z) - z * stats.norm.sf(z))


def contaminated(seed=0):
    rng = np.random.default_rng(seed)
    return np.r_[rng.normal(25, 5, 16), rng.normal(75, 5, 4)]


def gram(a, b, lengthscale, kernel="gaussian"):
    squared = (((a[:, None] - b[None]) / lengthscale) ** 2).sum(axis=-1)
    return {
        "gaussian": np.exp(-squared / 2),
        "laplace": np.exp(-np.sqrt(squared)),
        "inverse_multiquadric": (1 + squared) ** -0.5,
    }[kernel]


def mmd_worst_case(costs, points, count, lengthscale, radius, kernel="gaussian"):
    """The primal program, at full rank, around the first `count` points."""
    values, vectors = np.linalg.eigh(gram(points, points, lengthscale, kernel))
    root = (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-13]
    q, centre = cp.Variable(len(points), nonneg=True), (np.arange(len(points)) < count) / count
    inside = [cp.sum(q) == 1, cp.norm(root.T @ (q - centre)) <= radius]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return cp.Problem(cp.Maximize(costs @ q), inside).solve(solver="CLARABEL")


def kl_worst_case(costs, radius, weights=None):
    weights = np.full(len(costs), 1 / len(costs)) if weights is None else weights

    def dual(log_t):
        t = np.exp(log_t)
        return t * (radius + special.logsumexp(costs / t, b=weights))

    centre = np.log(np.ptp(costs))
    options = {"xatol": 1e-10}
    return optimize.minimize_scalar(dual, bounds=(centre - 25, centre + 12), options=options).fun


def transport_worst_case(costs, prices, radius):
    """The primal transport LP; `prices[i, j]` moves sample `i` to where the cost is `costs[j]`."""
    count, places = prices.shape
    return -optimize.linprog(
        -np.tile(costs, count),
        A_ub=prices.reshape(1, -1),
        b_ub=[radius],
        A_eq=np.kron(np.eye(count), np.ones(places)),
        b_eq=np.full(count, 1 / count),
    ).fun


def least(fn, low, high):
    return optimize.minimize_scalar(fn, bounds=(low, high), options={"xatol": 1e-7 * high})


def at_known(model, draws=4, **values):
    """A model whose parameters are certain, and whose orders are its predictive's 75% quantiles."""
    trace = rp.Trace({name: np.array([[value] * draws], float) for name, value in values.items()})
    cost = rp.Newsvendor(1, 3)
    return rp.robust_decision(model, cost=cost, posterior=trace, ambiguity=rp.Nominal())
