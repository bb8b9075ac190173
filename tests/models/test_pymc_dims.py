"""Models written with `pymc.dims`, against the same models written plainly."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from scipy import stats

import robas_ppl as rp
from robas_ppl.models.pymc import snapshot

pytestmark = pytest.mark.long

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # PyMC 5 calls the module experimental
    import pymc.dims as pmd

COST = rp.Newsvendor(1, 3)
RNG = np.random.default_rng(0)
X, SHOP = RNG.uniform(0, 4, 30), np.arange(30) % 3
Y = RNG.normal(5 + 2 * X + SHOP, 1)
COORDS = {"row": range(30), "shop": ["a", "b", "c"], "season": ["wet", "dry"]}


def labelled(x=X, y=Y):
    with pm.Model(coords={"row": range(len(y))}) as model:
        x, y = pmd.Data("x", x, dims="row"), pmd.Data("y", y, dims="row")
        mean = pmd.Normal("base", 0, 100) + pmd.Normal("slope", 0, 100) * x
        pmd.Normal("sales", mean, pmd.HalfNormal("noise", 20), observed=y)
    return model


def plain(x=X, y=Y):
    with pm.Model(coords={"row": range(len(y))}) as model:
        x, y = pm.Data("x", x, dims="row"), pm.Data("y", y, dims="row")
        mean = pm.Normal("base", 0, 100) + pm.Normal("slope", 0, 100) * x
        pm.Normal("sales", mean, pm.HalfNormal("noise", 20), observed=y, dims="row")
    return model


def labelled_hierarchy():
    with pm.Model(coords=COORDS) as model:
        index, y = pmd.Data("index", SHOP, dims="row"), pmd.Data("y", Y, dims="row")
        level = pmd.ZeroSumNormal("level", pmd.Gamma("spread", 2, 1), core_dims="shop")
        cell = pmd.Normal("cell", level, 1, dims=("shop", "season"))
        weight = pmd.Dirichlet(
            "weight", pmd.as_xtensor([2, 3], dims=["season"]), core_dims="season"
        )
        mean = pmd.Deterministic("mean", (cell * weight).sum("season") + pm.Normal("base", 9, 5))
        pmd.Potential("tilt", -0.1 * mean**2)
        noise = pmd.Uniform("noise", 0.5, 6, initval=2.0)
        pmd.Censored("sales", pmd.Normal.dist(mean[index], noise), upper=20.0, observed=y)
    return model


def plain_hierarchy():
    with pm.Model(coords=COORDS) as model:
        index, y = pm.Data("index", SHOP, dims="row"), pm.Data("y", Y, dims="row")
        level = pm.ZeroSumNormal("level", pm.Gamma("spread", 2, 1), dims="shop")
        cell = pm.Normal("cell", level[:, None], 1, dims=("shop", "season"))
        weight = pm.Dirichlet("weight", [2, 3], dims="season")
        mean = pm.Deterministic("mean", cell @ weight + pm.Normal("base", 9, 5), dims="shop")
        pm.Potential("tilt", -0.1 * mean**2, dims="shop")
        noise = pm.Uniform("noise", 0.5, 6, initval=2.0)
        pm.Censored("sales", pm.Normal.dist(mean[index], noise), upper=20.0, observed=y, dims="row")
    return model


def log_density(model, point):
    return model.compile_logp(mode="FAST_COMPILE")(point)


def test_lowering_keeps_the_density_and_the_labels_and_spares_the_users_model():
    original, twin = labelled_hierarchy(), plain_hierarchy()
    before = pytensor.dprint(original.basic_RVs, file="str")
    lowered, rng = snapshot.plain(original), np.random.default_rng(1)
    point = {name: rng.normal(size=v.shape) for name, v in twin.initial_point().items()}

    assert log_density(lowered, point) == pytest.approx(log_density(twin, point))
    assert pytensor.dprint(original.basic_RVs, file="str") == before
    assert lowered.coords == twin.coords
    for name, dims in twin.named_vars_to_dims.items():
        assert tuple(lowered.named_vars_to_dims[name]) == tuple(dims)
    assert lowered.initial_point()["noise_interval__"] == pytest.approx(np.log(1.5 / 4))


def test_a_trace_predicts_as_it_does_in_the_plain_model():
    rng = np.random.default_rng(2)
    shapes = {"spread": (), "level": (3,), "cell": (3, 2), "base": (), "noise": ()}
    draws = {name: rng.uniform(1, 3, (400, *shape)) for name, shape in shapes.items()}
    trace = rp.Trace(draws | {"weight": rng.dirichlet([2, 3], 400)})
    ours, theirs = (
        rp.robust_decision(model, cost=COST, posterior=trace).fit()
        for model in (labelled_hierarchy(), plain_hierarchy())
    )
    means = theirs.predict(given="observed", outcome="mean")
    xr.testing.assert_allclose(ours.predict(given="observed", outcome="mean"), means)
    errors = ours.predict(given={"index": [2, 0]}).values[0] - means.values[0][:, [2, 0]]
    assert stats.kstest((errors / draws["noise"][:, None]).ravel(), "norm").pvalue > 1e-3


@pytest.mark.filterwarnings("ignore::robas_ppl.RobasWarning")  # the chains are short
@pytest.mark.parametrize("posterior", [None, rp.RobustNUTS(100, 100, 1), rp.NUTS(50, 100, 1)])
def test_each_posterior_orders_as_least_squares_does(posterior):
    robust = rp.robust_decision(labelled, cost=COST, posterior=posterior, progress=False)
    result = robust.fit(X, Y).decide(given={"x": [1.0, 3.0]}, ambiguity=rp.Nominal())
    line = np.polynomial.Polynomial.fit(X, Y, 1)
    wanted = line(np.array([1.0, 3.0])) + 0.674 * np.std(Y - line(X), ddof=2)
    np.testing.assert_allclose(result["decision"]["x"].values.ravel(), wanted, atol=0.5)


def test_a_function_predicts_as_the_plain_one_does():
    draws = dict(zip(["base", "slope", "noise"], RNG.uniform(1, 2, (3, 12)), strict=True))
    ours, theirs = (
        rp.robust_decision(model, cost=COST, posterior=rp.Trace(draws)).fit(X, Y)
        for model in (labelled, plain)
    )
    np.testing.assert_allclose(ours.predict(given={"x": [2.5]}), theirs.predict(given={"x": [2.5]}))


def test_what_cannot_be_lowered_is_refused_with_the_reason():
    with pm.Model(coords=COORDS) as model:
        cell = pmd.ZeroSumNormal("cell", core_dims="shop", dims=("shop", "season"))
        pmd.Normal("sales", cell.isel(shop=0, season=0), observed=pmd.Data("y", Y, dims="row"))
    with pytest.raises(rp.ModelError, match=r"'cell' cannot be lowered.*core dims last"):
        rp.robust_decision(model, cost=COST).fit()
