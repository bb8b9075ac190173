"""The gallery's quickest models, on shorter chains, against each PPL's own predictive."""

import pytest

import robas_ppl as rp
from benchmarks.gallery import trial

pytestmark = pytest.mark.long

NAMES = ["random_walk", "missing_values", "survival", "counties"]


@pytest.fixture(scope="module")
def references():
    return dict(zip(NAMES, trial.references(NAMES), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_the_order_agrees_with_the_ppl_and_withstands_errors(name, references):
    made = trial.run(trial.EXAMPLES[name], references[name], posterior=rp.RobustNUTS(800, 300, 1))
    assert made.levels == pytest.approx(8 / 11, abs=0.07)
    assert made.shifts.max() < 0.3
