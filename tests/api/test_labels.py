"""Whatever has labels is matched by them or refused, and no value is cast with loss."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from helpers import get, quiet
from zoo import gaussian, groups, groups_pm, regression

import robas_ppl as rp

MEDIAN = rp.Newsvendor(1, 1)
RNG = np.random.default_rng(0)
DEMAND = pd.DataFrame(RNG.normal(50, 10, (201, 3)), columns=["rye", "bun", "pie"])
SHORT = {"pie": 9.0, "rye": 1 / 9, "bun": 1.0}
LEVELS = np.array([10.0, 20.0, 40.0])
CODES = np.arange(30) % 3
BY_GROUP = RNG.normal(LEVELS[CODES], 2)


def known(model, covariates=(), **values):
    """The model with its parameters known, so that an order is a median in closed form."""
    trace = {name: np.array([[value] * 4], float) for name, value in values.items()}
    return rp.robust_decision(
        model, cost=MEDIAN, posterior=rp.Trace(trace), ambiguity=rp.Nominal(), covariates=covariates
    )


def orders(fit, **given):
    return get(fit.decide(given=given), "x")


@pytest.mark.parametrize(
    "kind",
    [
        dict,
        pd.Series,
        lambda d: xr.DataArray(pd.Series(d)),
        xr.Dataset,
        lambda d: pd.DataFrame([d]),
        lambda d: pd.Series(d).to_frame(),
        pl.DataFrame,
    ],
)
def test_unit_costs_follow_their_labels(kind):
    result = rp.solve(rp.Newsvendor(1, kind(SHORT)), DEMAND, rp.Nominal())
    levels = {"rye": 0.1, "bun": 0.5, "pie": 0.9}
    expected = [np.quantile(DEMAND[name], q, method="inverted_cdf") for name, q in levels.items()]
    assert get(result, "x") == pytest.approx(expected)
    with pytest.raises(rp.DataError, match="no labels to match"):
        rp.solve(rp.Newsvendor(1, kind(SHORT)), DEMAND.to_numpy(), rp.Nominal())
    with pytest.raises(rp.DataError, match="labels needed"):
        rp.solve(rp.Newsvendor(1, kind(SHORT)), DEMAND.add_prefix("new "), rp.Nominal())


def test_numbers_are_labels_where_the_data_have_none():
    wanted = get(rp.solve(rp.Newsvendor(1, [1, 3, 9]), DEMAND, rp.Nominal()), "x")
    for short in (pd.Series([1, 3, 9])[::-1], {2: 9, 0: 1, 1: 3}):
        result = rp.solve(rp.Newsvendor(1, short), DEMAND.to_numpy(), rp.Nominal())
        assert get(result, "x") == pytest.approx(wanted)
    result = rp.solve(rp.Newsvendor(1, pd.Series([1, 3, 9])), DEMAND, rp.Nominal())
    assert get(result, "x") == pytest.approx(wanted)


def test_samples_are_read_by_the_names_of_their_dimensions():
    draws = xr.DataArray(
        DEMAND.to_numpy().reshape(3, 67, 3),
        {"bread": DEMAND.columns},
        ("chain", "draw", "bread"),
        name="y",
    )
    stacked = draws.stack(sample=("chain", "draw"))
    for samples in (draws, stacked, stacked.to_dataset(), stacked.to_dataset("bread"), draws.T):
        found = rp.solve(MEDIAN, samples, rp.Nominal())["decision"]["x"].to_series()
        assert found.to_dict() == pytest.approx(DEMAND.median().to_dict())
    found = rp.solve(MEDIAN, DEMAND.to_dict("list"), rp.Nominal())["decision"]["x"].to_series()
    assert found.to_dict() == pytest.approx(DEMAND.median().to_dict())


def by_code(read):
    return lambda shop, y: groups(np.asarray(read(shop)), y)


SHOPS = np.array(["west", "east", "north"])
CATEGORIES = {
    "series": (lambda v: pd.Series(pd.Categorical(v, SHOPS)), lambda s: s.cat.codes),
    "frame": (lambda v: pd.DataFrame({"s": pd.Categorical(v, SHOPS)}), lambda d: d["s"].cat.codes),
    "categorical": (lambda v: pd.Categorical(v, SHOPS), lambda c: c.codes),
    "polars": (lambda v: pl.Series(v, dtype=pl.Enum(SHOPS)), lambda s: s.to_physical()),
}


@pytest.mark.parametrize("name", CATEGORIES)
def test_categories_keep_their_training_codes(name):
    make, read = CATEGORIES[name]
    fit = known(by_code(read), ["shop"], effect=LEVELS).fit(make(SHOPS[CODES]), BY_GROUP)
    for new in (["north", "east"], pd.Series(["north", "east"], dtype="category")):
        assert orders(fit, shop=new) == pytest.approx([40, 20], abs=0.3)
    with pytest.raises(rp.DataError, match=r"categories \['south'\]"):
        orders(fit, shop=["south"])


def test_groups_numbered_inside_the_model_keep_their_numbers():
    # The last row is in the group that sorts first, whose code is 0 with or without the others.
    shops, levels = SHOPS[CODES[:-1]], LEVELS[[1, 2, 0]]
    model = by_code(lambda shop: np.unique(shop, return_inverse=True)[1])
    fit = known(model, ["shop"], effect=levels).fit(shops, BY_GROUP[:-1])
    assert orders(fit, shop=["west"]) == pytest.approx([10], abs=0.3)


@pytest.mark.parametrize(
    "model", [groups, groups_pm, lambda g, y: groups(jnp.asarray(g) + 0, y)], ids=range(3)
)
def test_an_index_out_of_range_is_refused(model):
    robust = known(model, ["g"], effect=LEVELS)
    for code in (-1, -3, 3):
        with pytest.raises(rp.DataError, match=rf"length 3 with \[{code}\], in row 4\."):
            robust.fit(np.where(np.arange(30) == 4, code, CODES), BY_GROUP)
        with quiet(), pytest.raises(rp.DataError, match=rf"in row Tue: .* has \[{code}\]"):
            orders(robust.fit(CODES, BY_GROUP), g=pd.Series([1, code], ["Mon", "Tue"]))


def test_an_index_that_the_model_guards_is_allowed():
    def model(g, y):
        effect = numpyro.sample("effect", dist.Normal(0, 30).expand([3]))
        mean = jnp.where(g >= 0, effect[g], 5.0) + 0 * effect[jnp.mod(g, 3)]
        numpyro.sample("y", dist.Normal(mean, 2), obs=y)

    fit = known(model, ["g"], effect=LEVELS).fit(CODES, BY_GROUP)
    assert orders(fit, g=[-1, 2]) == pytest.approx([5, 40], abs=0.3)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_pymc_data_take_the_values_as_given(dtype):
    price, fine = np.arange(30) % 5, 2 + 2.0**-26
    with pm.Model() as model:
        line = pm.Normal("b", 0, 1e10, initval=3.0) * (pm.Data("price", price.astype(dtype)) - 2)
        pm.Normal("y", line, 1, observed=pm.Data("sold", np.zeros(30, dtype)))
    sold = RNG.normal(2.0**30 * (price - 2))
    fit = known(model, ["price"], b=2.0**30).fit(sold=sold)
    assert np.array_equal(get(fit.to_arviz(), "y", "observed_data"), sold)
    assert orders(fit, price=[fine, 2.5]) == pytest.approx([16, 2.0**29], abs=0.2)


def test_fractions_are_refused_as_an_index():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("e", 0, 50, shape=3)[pm.Data("g", CODES)], 2, observed=BY_GROUP)
    with pytest.raises(rp.DataError, match="no parameter for"):
        orders(known(model, ["g"], e=LEVELS).fit(), g=[1.5])


def test_a_flag_does_not_narrow_new_values():
    x = CODES == 1
    fit = known(regression, ["x"], a=1, b=1, sigma=1).fit(x, RNG.normal(1 + x))
    with pytest.warns(rp.RobasWarning, match="x is 300 in row 0, .* from 0 to 1"):
        assert orders(fit, x=[300, 1]) == pytest.approx([301, 2], abs=0.2)


def test_a_covariate_far_from_its_range_is_named():
    def model(X, y):
        regression(np.asarray(X["heat"]), y)

    X = pd.DataFrame({"heat": np.linspace(10, 30, 30), "shop": "west"})
    fit = known(model, ["X"], a=0, b=1, sigma=1).fit(X, RNG.normal(X["heat"]))
    assert orders(fit, X=X[:1].assign(heat=45)) == pytest.approx([45], abs=0.2)
    week = pd.DataFrame({"shop": ["wset", "west"], "heat": [20, 210]}, ["Mon", "Tue"])
    with pytest.warns(rp.RobasWarning, match="heat'] is 210 in row Tue.*'wset' in row Mon"):
        orders(fit, X=week)


@pytest.mark.parametrize("family", [dist.Poisson, dist.Exponential])
def test_a_row_at_which_the_model_is_undefined_is_named(family):
    def model(price, y):
        rate = jnp.exp(numpyro.sample("a", dist.Normal()) - jnp.log(price))
        numpyro.sample("y", family(rate), obs=y)

    fit = known(model, ["price"], a=2).fit(1.0 + CODES, CODES + 1)
    with pytest.raises(rp.DataError, match="not defined in row Tue"):
        orders(fit, price=pd.Series([2, -0.5], ["Mon", "Tue"]))


def test_the_model_gets_the_kind_of_array_that_it_was_given():
    def by_column(X, y):
        # A DataFrame's minimum is by column, and an array's is over all its entries.
        regression(np.asarray(X - X.min())[:, 1], y)

    def method(X, y):
        w = numpyro.sample("w", dist.Normal(0, 5).expand([2]))
        numpyro.sample("y", dist.Normal(X.dot(w), 1), obs=y)

    X = pd.DataFrame({"low": CODES * 1.0, "high": 100.0 + CODES})
    fit = known(by_column, ["X"], a=5, b=1, sigma=1).fit(X, RNG.normal(5 + CODES))
    assert orders(fit, X=X[2:3]) == pytest.approx([7], abs=0.2)
    fit = known(method, ["X"], w=[2, 1]).fit(jnp.asarray(X.values), RNG.normal(X.values @ [2, 1]))
    assert orders(fit, X=[[1, 101]]) == pytest.approx([103], abs=0.2)


def test_a_trace_is_matched_by_label_or_refused():
    with pm.Model(coords={"shop": SHOPS}) as model:
        effect = pm.Normal("e", 0, 50, dims="shop")
        pm.Normal("y", effect[pm.Data("g", CODES)], 2, observed=BY_GROUP)

    def fit(dim, labels):
        draws = np.tile(LEVELS[::-1], (1, 4, 1))
        trace = xr.Dataset({"e": (("chain", "draw", dim), draws)}, {dim: labels})
        return known(model, ["g"]).using(posterior=rp.Trace(xr.DataTree(trace))).fit()

    for dim in ("shop", "store"):
        assert orders(fit(dim, SHOPS[::-1]), g=[0, 2]) == pytest.approx([10, 40], abs=0.3)
        with pytest.raises(rp.DataError, match="labels needed"):
            fit(dim, [7, 8, 9])


@pytest.mark.parametrize("plate", ["case", "radius"])
def test_a_plate_may_have_the_name_of_a_results_dimension(plate):
    def model(x, y):
        slope = numpyro.sample("b", dist.Normal())
        with numpyro.plate(plate, len(y)):
            numpyro.sample("y", dist.Normal(slope * x, 2), obs=y)

    fit = known(model, ["x"], b=1).fit(LEVELS[CODES], BY_GROUP)
    result = fit.decide(given={"x": pd.Series([10, 20], ["a", "b"])}, ambiguity=rp.KL([0.1, 1]))
    assert get(result, "outlier", "diagnostics").tolist() == [False] * 30
    assert get(result, "multiplier", "diagnostics").shape == (2, 2)


def test_thinned_replicates_keep_the_labels_of_their_draws():
    trace = rp.Trace({"mu": RNG.normal(25, 100, (3, 700))})
    result = known(gaussian).using(posterior=trace).fit(RNG.normal(25, 5, 1000)).to_arviz()
    residuals = result["posterior_predictive"]["y"] - result["posterior"]["mu"]
    assert residuals.sizes["draw"] < 700 and residuals.std() == pytest.approx(5, rel=0.01)


@pytest.mark.parametrize(
    ("index", "first", "note"),
    [
        (pd.date_range("2024-03-20", periods=30, tz="Europe/Paris"), "2024-03-20", "Europe/Paris"),
        (pd.date_range("2024-10-27", periods=30, freq="h", tz="CET"), "2024-10-26 22:00", "UTC"),
        (pd.period_range("2024-02", periods=30, freq="M"), "2024-02-01", "M"),
    ],
)
def test_dates_stay_dates(index, first, note):
    days = known(gaussian, mu=20).fit(pd.Series(BY_GROUP, index)).to_arviz()["observed_data"]["day"]
    assert days.values[0] == pd.Timestamp(first) and list(days.attrs.values()) == [note]


def test_support_points_follow_their_labels():
    def worst(support):
        return get(rp.solve(MEDIAN, DEMAND[:30], rp.MMD(0.2, support=support)), "worst_case_cost")

    extra = pd.DataFrame({"rye": [50], "bun": [50], "pie": [500]})
    assert worst(extra[["pie", "rye", "bun"]]) == worst(extra.to_numpy())
    with pytest.raises(rp.DataError, match="no labels to match"):
        rp.solve(MEDIAN, DEMAND.to_numpy(), rp.MMD(0.2, support=extra))
