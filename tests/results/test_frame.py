"""`to_frame`, and the printing of many orders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import NEWSVENDOR

import robas_ppl as rp
from robas_ppl.results.frame import to_frame

DAYS = pd.date_range("2025-01-01", periods=2, tz="Europe/Rome")
DEMAND = pd.DataFrame(np.random.default_rng(0).poisson(6, (40, 2)), columns=DAYS)


def test_orders_in_a_sweep_with_repeated_scenarios():
    frame = to_frame(rp.solve(NEWSVENDOR, DEMAND, rp.KL([0.0, 0.5])))
    assert list(frame.index) == [(radius, day) for radius in (0, 0.5) for day in DAYS]
    for (_, day), row in frame.iterrows():
        demand = DEMAND[day]
        assert row.shortage_chance == pytest.approx((demand > row.x + 1e-5).mean())
        assert row.fill_rate == pytest.approx(demand.clip(upper=row.x).sum() / demand.sum())
        assert row.expected_leftover == pytest.approx((row.x - demand).clip(lower=0).mean())


def test_a_total_and_a_portfolio():
    total = to_frame(rp.solve(rp.Total(NEWSVENDOR), DEMAND, rp.Nominal()))
    assert total.expected_demand.item() == pytest.approx(DEMAND.sum(axis=1).mean())
    assert "worst_case_cost" in total
    assert list(to_frame(rp.solve(rp.Portfolio(), DEMAND, rp.Nominal()))) == ["x"]


def test_a_released_result():
    with xr.open_datatree(Path(__file__).parents[1] / "data" / "result_format_1.nc") as result:
        assert list(to_frame(result).x) == list(result["decision"]["x"].values.ravel())


def test_many_orders_print_their_figures():
    demand = np.random.default_rng(0).gamma(5, 4, (10, 224))
    text = repr(rp.summary(rp.solve(NEWSVENDOR, demand, rp.Nominal())))
    assert "worst_case_cost" in text and "rp.to_frame" in text and text.count("\n") < 20
