"""Orders that are solved together, against each one's own program."""

import numpy as np
import pytest

import robas_ppl as rp
from robas_ppl.ambiguity.mmd.dual import Dual
from robas_ppl.core.data import Axis
from robas_ppl.core.scenarios import Scenarios, uniform
from robas_ppl.solvers import scalar

COLUMNS = Axis("column", 1)


def programs(ambiguity):
    rng = np.random.default_rng(0)
    samples = [
        rng.normal(1e6, 3, 900),
        rng.exponential(2e-3, 900),
        rng.poisson(4, 900) * 1.0,
        np.r_[rng.normal(10, 1, 600), rng.normal(30, 2, 300)],
    ]
    for sample, backorder in zip(samples, (8, 1, 50, 3), strict=True):
        points = sample[:, None]
        loss = rp.Newsvendor(3, backorder)._bind(COLUMNS, points)
        yield ambiguity._program(Scenarios(points, uniform(len(points)), COLUMNS), loss)


@pytest.mark.parametrize("radii", [(0.003, 0.03, 0.1, 0.01), (0.2, 0.01, 0.005, 0.05)])
def test_mmd_orders_together_are_those_of_the_general_method(radii, monkeypatch):
    expected = [p.solve(r) for p, r in zip(programs(rp.MMD(0.1)), radii, strict=True)]
    together = list(programs(rp.MMD(0.1)))
    together[0].prepare(together, radii)
    monkeypatch.setattr(Dual, "minimise", lambda *_: pytest.fail("The proposal was refused."))
    for program, radius, alone in zip(together, radii, expected, strict=True):
        found = program.propose(radius)
        assert found.worst.value == pytest.approx(alone.worst.value, rel=2e-3)
        assert found.bound <= alone.worst.value
        assert program.worst_case(found.x, radius).attained <= found.worst.value


def test_a_proposal_that_is_wrong_is_not_taken():
    (program, *_), (alone, *_) = programs(rp.MMD(0.1)), programs(rp.MMD(0.1))
    program.prepare([program], [0.05])
    radius, optimum = program._prepared
    program._prepared = radius, optimum._replace(x=optimum.x + 2)
    assert program.solve(0.05).x - 1e6 == pytest.approx(alone.solve(0.05).x - 1e6, abs=0.05)


@pytest.mark.parametrize("kind", [rp.KL, rp.ChiSquared, rp.TotalVariation])
@pytest.mark.parametrize("radii", [(0.003, 0.03, 0.1, 0.01), (0.9, 1e-6, 8.0, 0.3)])
def test_reweighted_orders_together_are_the_best_on_a_grid(kind, radii, monkeypatch):
    together = list(programs(kind(0.1)))
    together[0].prepare(together, radii)
    monkeypatch.setattr(scalar, "minimise", lambda *_: pytest.fail("It was solved alone."))
    for program, radius in zip(together, radii, strict=True):
        found, points = program.solve(radius), program.scenarios.points
        grid = np.linspace(points.min(), points.max(), 200)[:, None]
        least = min(program.worst_case(x, radius).value for x in grid)
        assert found.worst.value <= least * (1 + 1e-8)
        assert found.bound == pytest.approx(found.worst.value, rel=1e-7)
