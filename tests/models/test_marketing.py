"""A PyMC-Marketing `MMM`, against its own predictions and its own optimiser.

`make test-marketing` installs it and runs these.
"""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import get, quiet

import robas_ppl as rp

with warnings.catch_warnings(action="ignore"):
    marketing = pytest.importorskip("benchmarks.marketing")
pytestmark = [
    pytest.mark.marketing,
    pytest.mark.filterwarnings("ignore", "error::robas_ppl.RobasWarning"),
]
CHANNELS, BUDGET = marketing.CHANNELS, marketing.BUDGET


def fitted(mmm, cost=marketing.PLAN):
    with quiet():  # so few draws seem not to have mixed
        return rp.robust_decision(mmm, cost=cost, progress=False).fit()


def test_the_split_is_the_optimisers(tmp_path):
    mmm, coming = marketing.with_draws(40)
    fit = fitted(mmm)
    with pytest.warns(rp.RobasWarning, match=r"outside the range of the data: spend\[tv\]"):
        result = fit.decide(given=coming, ambiguity=rp.Nominal())
    assert result["decision"]["input"].values.tolist() == [f"spend[{c}]" for c in CHANNELS]
    np.testing.assert_allclose(get(result, "x"), marketing.theirs(mmm, coming), atol=BUDGET / 200)

    fit.save(tmp_path / "fit.nc")
    with quiet():
        loaded = rp.robust_decision(mmm, cost=marketing.PLAN).load(tmp_path / "fit.nc")
    planned = coming.assign(**dict.fromkeys(CHANNELS, 1e4))
    for other in (loaded, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(other.predict(given=planned), fit.predict(given=planned))


def kinds():
    yield {}
    yield {"regions": ["north", "south"]}
    yield {"time_varying_media": True}
    if marketing.OLDER_CLASS is not None:
        yield {"kind": marketing.OLDER_CLASS}


@pytest.mark.parametrize("settings", list(kinds()))
def test_past_spend_carries_over_as_in_its_own_prediction(settings):
    mmm, coming = marketing.with_draws(20, idle=0, noise=1e-9, **settings)
    planned = coming.assign(**dict(zip(CHANNELS, [0, 5e3, 2e4, 1e4], strict=True)))
    before = mmm.model["channel_data"].get_value().copy()
    ours = fitted(mmm).predict(given=planned).mean(["chain", "draw"])
    np.testing.assert_array_equal(mmm.model["channel_data"].get_value(), before)
    theirs = mmm.sample_posterior_predictive(
        planned, extend_idata=False, include_last_observations=True, progressbar=False
    )
    theirs = theirs["y"] if hasattr(theirs, "data_vars") else theirs
    scale = 1 if "kind" in settings else mmm.model["target_scale"].get_value()
    np.testing.assert_allclose(ours, theirs.mean("sample").values * scale, rtol=1e-6)


def test_single_channels_are_decided_beside_a_given_one_and_gaps_are_refused():
    mmm, coming = marketing.with_draws(20)
    cost = rp.Intervention(
        lambda x, xi: 8 * (x["tv"] + x["search"]) - xi.sum(axis=1),
        {"tv": rp.Box(0, 6e4), "search": rp.Box(0, 6e4)},
        hold=["tv", "search"],
    )
    fit, given = fitted(mmm, cost), coming.assign(social=1e4, radio=0)
    with quiet():
        result = fit.decide(given=given, ambiguity=rp.Nominal())
    assert result["decision"]["input"].values.tolist() == ["tv", "search"]
    assert get(result, "nominal_cost") <= np.nanmin(get(result, "nominal_cost", "profile"))
    late = given.assign(week=given.week + pd.Timedelta("7D"))
    for rows, message in ((late, "without gaps"), (given.drop(columns="price"), "lacks the col")):
        with pytest.raises(rp.DataError, match=message):
            fit.decide(given=rows)
    with pytest.raises(rp.DataError, match="radio"):
        fit.decide(given=given.drop(columns="radio"))
