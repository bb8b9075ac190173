"""Series with the same covariates share their traces, and each still gets its own fit's numbers."""

import pickle

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import quiet
from scipy import stats
from time_models import DAYS, EFFECTS, timed, weekly, x_of

import robas_ppl as rp
from robas_ppl.calibration.scored_rows import simulate_rows
from robas_ppl.core import runtime
from robas_ppl.models.model import Model
from robas_ppl.models.simulation.simulator import Simulator

ROWS = 280
WEEKDAY = DAYS.day_of_week.to_numpy()[:ROWS]


def catalogue(shifts=(0, 0, 0, 0)):
    rng, parts = np.random.default_rng(0), []
    for sku, shift in enumerate(shifts):
        weekday = (WEEKDAY + shift) % 7
        y = rng.poisson(20 * 3**sku * EFFECTS[weekday])
        parts.append(pd.DataFrame({"sku": sku, "weekday": weekday, "y": y}))
    return pd.concat(parts, ignore_index=True)


def with_its_own_unit(weekday, y):
    prior = dist.LogNormal(np.log(np.median(y)), 0.1)
    effects = numpyro.sample("effects", prior.expand([7]).to_event())
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Poisson(effects[weekday]), obs=y)


@pytest.mark.parametrize("model", [weekly, with_its_own_unit])
@pytest.mark.long
def test_each_series_gets_the_numbers_of_its_own_fit(model):
    frame, robust = catalogue((0, 0, 3, 3)), timed(model)
    given = pd.DataFrame({"sku": range(4), "weekday": [5, 5, 1, 5]})
    with quiet():
        table = rp.to_frame(robust.fit_each(frame, by="sku").decide(given=given))
        for sku, rows in frame.groupby("sku"):
            fit = robust.fit(rows.weekday, rows.y)
            alone = fit.decide(given={"weekday": [given.weekday[sku]]})
            assert table["x"].iloc[sku] == x_of(alone)
            assert table["cost_bound"].iloc[sku] == alone["decision"]["cost_bound"].item()


def test_the_checks_are_made_once(monkeypatch):
    built, build = [], Simulator.__init__

    def counted(simulator, model):
        built.append(model.covariates)
        build(simulator, model)

    monkeypatch.setattr(Simulator, "__init__", counted)
    timed(weekly).fit_each(catalogue(), by="sku")
    assert built == [(), ("weekday",)]


def test_an_index_out_of_range_is_not_taken_for_the_last_one():
    fits = timed(weekly).fit_each(catalogue(), by="sku")
    with pytest.warns(rp.RobasWarning, match="1 of 4 series have no decision"):
        result = fits.decide(given=pd.DataFrame({"sku": range(4), "weekday": [6, 6, 7, 6]}))
    assert (rp.to_frame(result)["error"] != "").tolist() == [False, False, True, False]


def test_rows_that_share_their_simulations_keep_their_own_distributions():
    rates = 50 * EFFECTS
    with runtime.modelling():
        model = Model(weekly, {"weekday": WEEKDAY, "y": np.full(ROWS, 50)}, None, ("weekday",))
        made = simulate_rows(model, np.tile(rates, (400, 1)), np.random.default_rng(0)).by_row()
    pool = made.pooled()[..., 0]
    error = np.sqrt(rates[WEEKDAY] / pool.shape[1])
    assert np.abs((pool.mean(axis=1) - rates[WEEKDAY]) / error).max() < stats.norm.isf(1e-6)
    # Under one draw, a row's replicates are independent of each other.
    within = made.outcomes.var(axis=1, ddof=1).mean(axis=0)[:, 0]
    np.testing.assert_allclose(within, rates[WEEKDAY], rtol=0.2)


def test_a_series_that_fails_among_those_followed_together_loses_no_other():
    frame, robust = catalogue(), timed(weekly)
    spoilt = frame.assign(y=frame.y.mask(frame.sku == 1, -1))
    given = pd.DataFrame({"sku": [0, 2, 3], "weekday": 5})
    with quiet():
        fits, clean = (robust.fit_each(each, by="sku") for each in (spoilt, frame))
        orders = [rp.to_frame(each.decide(given=given))["x"].dropna() for each in (fits, clean)]
    assert list(fits.failures) == [1]
    assert orders[0].tolist() == orders[1].tolist() and len(orders[0]) == 3


def test_a_twin_is_sampled_on_its_own_rows():
    frame = catalogue((0, 0))
    with quiet():
        fits = timed(weekly, posterior=rp.RobustNUTS(100, 100, 1)).fit_each(frame, by="sku")
        result = fits[1].to_arviz()
    own = frame[frame.sku == 1].groupby("weekday").y.mean()
    found = result["posterior"]["rates"].mean(["chain", "draw"])
    np.testing.assert_allclose(found, own, rtol=0.03)
    assert not result["diagnostics"]["discounted"].any()


def with_a_hidden_difference(weekday, y):
    """The series agree on every fitted row, and differ on an eighth day."""
    rates = numpyro.sample("rates", dist.LogNormal(3, 3).expand([7]).to_event())
    bonus = np.where(np.asarray(weekday) == 7, np.max(y), 0)
    numpyro.sample("y", dist.Poisson(rates[np.asarray(weekday) % 7] + bonus), obs=y)


def test_twins_share_a_run_of_the_model_only_at_covariates_that_were_fitted():
    frame, robust = catalogue((0, 0)), timed(with_a_hidden_difference)
    with quiet():
        fits = robust.fit_each(frame, by="sku")
        for weekday in (0, 7):
            given = {"weekday": [weekday]}
            orders = rp.to_frame(fits.decide(given=given))["x"]
            assert orders.tolist() == [x_of(fit.decide(given=given)) for fit in fits.values()]
    assert (orders.to_numpy() > frame.groupby("sku").y.max().to_numpy()).all()


def test_a_fitted_series_takes_little_memory():
    fits = timed(weekly).fit_each(catalogue(), by="sku")
    assert len(pickle.dumps(fits)) < 70_000 * len(fits)
