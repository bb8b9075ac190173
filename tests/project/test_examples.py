"""Each example runs, and reaches the answer that it is there to show."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import get, quiet

import robas_ppl as rp


def order(names):
    return get(names["result"], "x")


MARKS = {"marketing_mix": "marketing"}
CHECKS = {
    "bakery_week": lambda n: (
        4990 < n["week"].unit_cost @ order(n) <= 5000 and (order(n) % 1 == 0).all()
    ),
    "capacity": lambda n: 0 < order(n).sum() - n["demand"].mean().sum() < 15,
    "count_regression": lambda n: (np.diff(order(n)) > 50).all() and (order(n) % 1 == 0).all(),
    "demo": lambda n: (
        rp.summary(n["run"])["mean"].idxmin() == "robas_ppl"
        and (rp.to_frame(n["result"]).expected_demand > 0).all()
        and "Order" in Path("out/orders.html").read_text(encoding="utf-8")
    ),
    "marketing_mix": lambda n: (
        order(n).sum() == pytest.approx(60_000) and order(n)[0] > order(n)[2]
    ),
    "numpyro_newsvendor": lambda n: abs(order(n) - 28) < 1,
    "portfolio": lambda n: abs(order(n).sum() - 1) < 1e-6 and order(n).min() >= 0.05,
    "price": lambda n: np.allclose(order(n).ravel(), [1.8, 2.47], atol=0.15),
    "purchase_list": lambda n: (
        (n["purchases"].x > 0).tolist() == [True, True, False, True]
        and not (n["purchases"].x % n["stock"].pack).any()
    ),
    "pymc_products": lambda n: 275 <= n["prices"] @ order(n) <= 280 and (order(n) % 1 == 0).all(),
    "queue_staff": lambda n: order(n).item() == n["least_staff"] == 7,
    "ship_or_test": lambda n: 0 < n["a_week"].value < n["most"].value,
    "relu_network": lambda n: np.abs(n["loss"](n["net"], n["rows"])).mean() < 0.12,
    "reuse_trace": lambda n: abs(order(n) - n["sales"].mean() * np.log(11 / 3)) < 5,
    "two_posteriors": lambda n: Path("out/two_posteriors.png").exists() and n["draws"].mean() > 33,
}


SCRIPTS = [
    pytest.param(path, id=path.stem, marks=getattr(pytest.mark, MARKS.get(path.stem, "long")))
    for path in sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
]


@pytest.mark.filterwarnings(
    "ignore:::pymc_marketing", "ignore:::pymc_extras", r"ignore:\s*The MMM class is deprecated"
)
@pytest.mark.parametrize("script", SCRIPTS)
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with quiet():
        names = runpy.run_path(str(script))
    plt.close("all")
    assert CHECKS[script.stem](names)
