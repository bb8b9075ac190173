"""A fit by quadrature: which models take one, on which grid, and when to trust it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robas_ppl.core import kernels
from robas_ppl.core.data import Array, evenly
from robas_ppl.core.kernels import Kernel
from robas_ppl.models.graph import SCORE
from robas_ppl.models.simulation import domain
from robas_ppl.models.simulation.simulator import Simulator
from robas_ppl.posteriors.npl_mmd import grids, likelihood_start, rows
from robas_ppl.posteriors.npl_mmd.bootstrap import Fitted
from robas_ppl.posteriors.npl_mmd.dirichlet import Targets
from robas_ppl.posteriors.npl_mmd.grids import Grid, Line
from robas_ppl.posteriors.npl_mmd.quadrature import Quadrature

# With more parameters the Jacobians on the grid cost more than simulation.
_MOST_PARAMETERS = 32
# Simulations in which to look for an atom.
_ATOM_SAMPLES = 512
# A fit is checked at this many draws, on a grid this many times finer.
_CHECKED_DRAWS, _FINER = 40, 2
# A few draws collapse on heavily weighted rows, and no grid resolves them.
_LEAST_RESOLVED = 0.9

_Placing = Callable[[Array, Line, int], Grid]
# The grids, in the order in which they are tried, with their numbers of nodes.
_ONE_CLUSTER: list[tuple[_Placing, int]] = [(grids.stretched, 64), (grids.stretched, 256)]
_ANY_CLUSTERS: list[tuple[_Placing, int]] = [(grids.anchored, 512)]


@dataclass(frozen=True)
class OnGrid:
    """The draws; the best fit under equal weights; and the features' Jacobian there."""

    fitted: Fitted
    centre: Array
    jacobian: Array


def suits(simulator: Simulator, kernel: Kernel) -> bool:
    """Whether the outcome is a scalar with a density, and the objective smooth enough to sum."""
    model = simulator.model
    if model.covariates or model.y.shape[1] > 1 or simulator.free.size > _MOST_PARAMETERS:
        return False
    if not simulator.has_density or np.ptp(model.y) == 0:
        return False
    # A sum over counts takes in an atom at a censoring limit, and the Laplace kernel's cusp.
    return model.graph.discrete or not (any(model.graph.censored) or kernel.name == "laplace")


def needs_a_search(simulator: Simulator) -> bool:
    """Whether there may be too many optima for `likelihood_start`, as in a mixture."""
    return simulator.free.size > likelihood_start.MOST_PARAMETERS


def _is_mixture(simulator: Simulator) -> bool:
    return needs_a_search(simulator) and simulator.full.estimators[0] == SCORE


def _has_atom(simulator: Simulator, thetas: Array) -> bool:
    """Whether a continuous outcome has mass at one of the data's values, as a hurdle model does."""
    if simulator.model.graph.discrete:
        return False
    rng = np.random.default_rng(0)
    samples = simulator.view.simulate(simulator.values(thetas), _ATOM_SAMPLES, rng)
    values, counts = np.unique(samples, return_counts=True)
    return bool(np.isin(values[counts > 1], simulator.model.y).any())


def _has_far_cluster(typical: Array) -> bool:
    """Whether some part of the rows lies apart, where a grid for one cluster is too coarse."""
    points = likelihood_start.quantiles(typical)[:, None]
    middles = np.median(points.reshape(likelihood_start.PARTS, -1), axis=1)
    return bool((np.abs(middles - np.median(points)) > 2 * rows.FAR * kernels.spread(points)).any())


def fit(
    simulator: Simulator,
    bent: Array,
    kernel: Kernel,
    typical: Array,
    starts: Array,
    targets: Targets,
    rng: np.random.Generator,
) -> OnGrid | None:
    """None if no grid can be trusted. `typical` are equally weighted rows, which place it."""
    (low,), (high,) = domain.limits(simulator)
    line = Line(low, high, simulator.model.graph.discrete)
    if len(np.unique(line.placed(typical))) < 2 or _has_atom(simulator, starts):
        return None
    is_mixture, choices = _is_mixture(simulator), _ANY_CLUSTERS
    if not (is_mixture or _has_far_cluster(typical)):
        choices = _ONE_CLUSTER + _ANY_CLUSTERS
    for place, size in choices:
        quadrature = Quadrature(simulator, bent, kernel, place(typical, line, size))
        (mean,) = quadrature.targets(targets.points, targets.mean[None])
        if is_mixture:
            optima = quadrature.searched(starts, mean, rng)
        else:
            optima = quadrature.optima(starts, mean)
        if not quadrature.is_the_simulators(optima[0], rng):
            continue
        _, (jacobian,) = quadrature.linearise(optima[:1])
        # An entry with no effect on the model goes back to its prior's centre.
        optima = np.where(jacobian.any(axis=1), optima, simulator.start)
        each = quadrature.targets(targets.points, targets.weights)
        fitted, holds_mass = quadrature.fit(optima, quadrature.nearest(optima, each), each)
        checked = evenly(len(each), min(len(each), _CHECKED_DRAWS))
        finer = place(typical, line, _FINER * size)
        resolved = quadrature.resolves(fitted.thetas[checked], each[checked], finer)
        if min(holds_mass.mean(), resolved.mean()) >= _LEAST_RESOLVED:
            return OnGrid(
                replace(fitted, converged=fitted.converged & holds_mass), optima[0], jacobian
            )
    return None
