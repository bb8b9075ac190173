"""A trace of a Bambi model gains only the variables that the model samples."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from robas_ppl.models.bambi import BambiFunction


@pytest.mark.parametrize("noncentered", [True, False])
def test_offsets_are_derived_only_where_the_model_has_them(noncentered):
    rows = pd.DataFrame({"y": np.sin(np.arange(9.0)), "x": np.arange(9.0), "farm": list("abc") * 3})
    model = bmb.Model("y ~ 1 + (0 + x|farm)", rows, noncentered=noncentered)
    trace = {"x|farm": xr.DataArray([1.0, 2, 3]), "x|farm_sigma": xr.DataArray(0.5)}
    drawn = BambiFunction(model).sampled(trace)
    added = {name: drawn[name].values.tolist() for name in drawn.keys() - trace.keys()}
    assert added == ({"x|farm_offset": [2, 4, 6]} if noncentered else {})
