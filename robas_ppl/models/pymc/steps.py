"""A PyMC outcome row by row, each row given the data before it."""

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import MvNormalRV


def one_step_ahead(rv: Variable, data: Variable, at: Variable) -> tuple[Variable, Variable]:
    """The log density of each row at `at`, and a draw of it.

    PyMC sums a series' density over time, so the usual ones are taken apart here.
    """
    op = rv.owner.op
    if rv.ndim == 1 and isinstance(op, AutoRegressiveRV):
        return _autoregression(rv, data, at)
    if isinstance(op, RandomWalkRV) and op.ndim_supp == rv.ndim:
        first, innovations = rv.owner.inputs[:2]
        terms = pm.logp(first, at[0])[None], pm.logp(innovations, at[1:] - data[:-1])
        return pt.concatenate(terms), pt.concatenate([first[None], data[:-1] + innovations])
    if rv.ndim == 1 and isinstance(op, MvNormalRV):
        mean, covariance = op.dist_params(rv.owner)
        root = pt.linalg.cholesky(covariance)
        deviations = pt.diagonal(root)
        whitened = pt.linalg.solve_triangular(root, data - mean, lower=True)
        rv = pm.Normal.dist(data - deviations * whitened, deviations)
    terms = pm.logp(rv, at)
    if terms.ndim == 0:
        raise NotImplementedError("The rows are drawn jointly.")
    return terms, rv


def _autoregression(rv: Variable, data: Variable, at: Variable) -> tuple[Variable, Variable]:
    rho, sigma, first = rv.owner.inputs[:3]
    order, constant = rv.owner.op.ar_order, int(rv.owner.op.constant_term)
    mean = sum(rho[constant + k] * data[order - 1 - k : -1 - k] for k in range(order))
    later = pm.Normal.dist(mean + rho[0] if constant else mean, sigma)
    # The first rows may share one term, which is then spread over them.
    opening = pm.logp(first, at[:order])
    opening = opening if opening.ndim else pt.full(order, opening / order)
    return pt.concatenate([opening, pm.logp(later, at[order:])]), pt.concatenate([first, later])
