"""Wide outcomes stay within the limit on values, or are refused."""

import numpy as np
import pytest

import robas_ppl as rp
from robas_ppl.core.data import Axis
from robas_ppl.core.draws import Draws, count
from robas_ppl.core.predictive import Predictive
from robas_ppl.core.scenarios import Needs
from robas_ppl.predictive import scenarios
from robas_ppl.predictive.base import Predictor


class Counting(Predictor):
    discrete = False

    def __init__(self, cases, columns):
        self.cases, self.columns, self.sizes = Axis("case", cases), Axis("column", columns), []

    def simulate(self, parameters, replicates, rng, *, common_noise=False):
        made = rng.normal(size=(count(parameters), replicates, self.cases.size, self.columns.size))
        self.sizes.append(made.size)
        return Predictive(made)


@pytest.mark.parametrize("shape", [(1, 700), (700, 1)])
def test_no_simulation_outgrows_the_limit(shape, monkeypatch):
    monkeypatch.setattr(scenarios, "_MOST_SIMULATED", 700_000)
    draws = Draws({"mu": np.zeros((1, 2000))}, {"mu": ()}, np.ones((1, 2000), bool), {}, ())
    predictor = Counting(*shape)
    made = scenarios.make_scenarios(predictor, draws, 900, Needs.BY_DRAW, 0)
    assert max(predictor.sizes) <= 700_000
    assert made[0].points.shape == (900, shape[1]) and min(made[0].by_draw.shape[:2]) >= 10


def test_a_decision_too_large_for_the_solver_is_refused_unless_it_has_a_closed_form():
    demand = np.random.default_rng(0).gamma(9, size=(5, 5001))
    with pytest.raises(rp.SettingError, match=r"5,001 entries .* fewer rows or columns"):
        rp.solve(rp.Newsvendor(1, 1), demand, rp.KL(0.1))
    found = rp.solve(rp.Newsvendor(1, 1), demand, rp.Nominal())["decision"]["x"].values
    assert found == pytest.approx(np.median(demand, axis=0))
