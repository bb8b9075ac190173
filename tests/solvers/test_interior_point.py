"""The eliminated Newton system against the KKT conditions that it was derived from."""

import numpy as np
import pytest

from robas_ppl.solvers.interior_point import newton
from robas_ppl.solvers.interior_point.cones import NesterovTodd, PairStep, SecondOrderPair
from robas_ppl.solvers.interior_point.entropy_ball import EntropyBall
from robas_ppl.solvers.interior_point.feature_ball import FeatureBall
from robas_ppl.solvers.interior_point.problem import Constraints, Problem
from robas_ppl.solvers.interior_point.weight_set import FixedWeights

SETS = {
    "fixed": lambda rng, centre: FixedWeights(centre),
    "features": lambda rng, centre: FeatureBall(rng.normal(size=(4, 12)), centre, 0.3),
    "entropy": lambda rng, centre: EntropyBall(centre.reshape(3, 4), 0.3),
}


def linearised(problem, iterate):
    residuals = problem.residuals(iterate)
    inner = problem.weight_set.linearise(iterate.inner, iterate.epigraph.sum(axis=0))
    own = [value for name, value in vars(inner).items() if name.startswith("r_")]
    products = [pair.gap() for pair in iterate.pairs]
    return residuals, inner, np.concatenate([np.ravel(r) for r in [*residuals, *own, products]])


@pytest.mark.parametrize("kind", SETS)
def test_along_the_predictor_every_residual_and_gap_falls_at_its_own_size(kind):
    """That is what makes it a Newton step. The derivative is taken by central differences."""
    rng = np.random.default_rng(0)
    problem = Problem(
        slopes=rng.normal(size=(3, 2, 2, 12)),
        intercepts=rng.normal(size=(3, 2, 12)),
        inequalities=Constraints(rng.normal(size=(3, 4)), rng.normal(size=3)),
        equalities=Constraints(rng.normal(size=(1, 4)), rng.normal(size=1)),
        weight_set=SETS[kind](rng, rng.dirichlet(np.full(12, 5))),
    )
    iterate = problem.start()
    # Move off the start, where some of the residuals are zero.
    iterate = iterate._replace(x=rng.normal(0, 0.1, 4), epigraph=iterate.epigraph + 0.1)
    for _ in range(2):
        residuals, inner, now = linearised(problem, iterate)
        system = newton.factorise(problem, iterate, residuals, inner, newton.Workspace.of(problem))
        step = system.solve([pair.predictor_target() for pair in iterate.pairs])
        ahead, behind = (linearised(problem, iterate.moved(step, h))[2] for h in (1e-5, -1e-5))
        assert (ahead - behind) / 2e-5 == pytest.approx(-now, abs=1e-5)
        iterate = iterate.moved(step, 0.01)


def test_the_scaling_and_the_step_length_of_the_second_order_cone():
    rng = np.random.default_rng(0)
    slack, multiplier = (np.r_[1.3 * np.linalg.norm(v), v] for v in rng.normal(size=(2, 5)))
    scaling = NesterovTodd.between(slack, multiplier)
    assert scaling.apply(multiplier, 1) == pytest.approx(scaling.apply(slack, -1))
    assert scaling.inverse_square() @ slack == pytest.approx(multiplier)
    pair, step = SecondOrderPair(slack, multiplier), PairStep(*rng.normal(size=(2, 6)))
    edge = pair.moved(step, 1 / pair.inverse_length(step))
    room = [v[0] - np.linalg.norm(v[1:]) for v in (edge.slack, edge.multiplier)]
    assert min(room) == pytest.approx(0, abs=1e-12)
