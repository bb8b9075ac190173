"""Bambi models, against Bambi's own predictions from the same trace."""

import pickle
import warnings

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytensor
import pytest
import xarray as xr
from scipy import stats

import robas_ppl as rp
from robas_ppl.models.bambi import BambiFunction
from robas_ppl.models.relation import Relation, relation_of

COST = rp.Newsvendor(1, 3)
DRAWS = 1000
# The traces below are not posteriors, so the fits rightly complain of them.
pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::robas_ppl.RobasWarning")]


def shops(rows=48):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(1, 3, rows),
            "z": rng.normal(2, 1, rows),
            "day": np.resize(["mon", "tue", "wed"], rows),
            "shop": np.resize(list("dcba"), rows),
            "floor": rng.integers(3, size=rows),
            "n": rng.integers(10, 30, rows),
            "unused": np.nan,
        },
        index=np.arange(rows) + 100,
    )
    return frame.assign(
        y=rng.gamma(20, (2 + frame.x) / 20),
        k=rng.binomial(frame.n, 0.3),
        sold=rng.choice(["no", "yes"], rows),
        grade=pd.Categorical(rng.choice(["a", "b", "c"], rows), ordered=True),
        status=np.resize(["none", "right", "none", "none", "left"], rows),
    )


NEW = pd.DataFrame(
    {
        "x": [2.9, 2.5, 1.2],
        "z": [3.0, 3.5, 1.0],
        "day": ["wed", "wed", "tue"],
        "shop": ["b", "d", "b"],
        "floor": [2, 2, 1],
        "n": [3, 40, 12],
    },
    index=["p", "q", "r"],
)


def made_up_trace(model):
    """Narrow draws around an arbitrary point, laid out as Bambi's `fit` leaves them."""
    model.build()
    built, rng, variables = model.backend.model, np.random.default_rng(1), {}
    for rv in built.free_RVs:
        name = rv.name.removesuffix("_offset")
        dims = built.named_vars_to_dims.get(rv.name, ())
        coords = {dim: list(built.coords[dim]) for dim in dims}
        shape = [len(labels) for labels in coords.values()]
        values = rng.normal(0, 0.3, shape) + rng.normal(0, 0.02, (1, DRAWS, *shape))
        if name == "threshold":
            values = np.sort(values) + np.arange(shape[0])
        elif built.rvs_to_transforms[rv] is not None:
            values = np.exp(values) * (8 if name in ("alpha", "nu") else 0.3)
        coords = {"chain": [0], "draw": np.arange(DRAWS)} | coords
        variables[name] = xr.DataArray(values, coords, list(coords))
    for weights in (v for v in built.deterministics if v.name.endswith("_weights")):
        parents = [rv for rv in built.free_RVs if rv.name.startswith("hsgp")]
        of_parents = pytensor.function(parents, weights, mode="FAST_COMPILE")
        draws = zip(*(variables[rv.name].values[0] for rv in parents), strict=True)
        raw = variables[f"{weights.name}_raw"]
        variables[weights.name] = raw.copy(data=[[of_parents(*draw) for draw in draws]])
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})
    return az.from_datatree(tree) if az.__version__.startswith("0.") else tree


def by_bambi(model, trace, frame, kind="response"):
    # Bambi asks for the successes of a binomial, though it does not use them.
    frame = None if frame is None else frame.assign(k=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = model.predict(trace, kind, frame, inplace=False, random_seed=0)
    if kind == "response":
        (drawn,) = made["posterior_predictive"].data_vars.values()
        return drawn.values[0]
    return made["posterior"][model.family.likelihood.parent].values[0]


def fitted(model, trace):
    return rp.robust_decision(model, cost=COST, posterior=rp.Trace(trace)).fit()


def assert_alike(ours, theirs):
    for case in range(theirs.shape[1]):
        assert stats.ks_2samp(ours[:, case], theirs[:, case], method="asymp").pvalue > 1e-4


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ scale(x) * day + center(z) + (1 + z|shop)", "gaussian"),
        ("y ~ bs(x, df=4) + poly(z, 2) + C(floor) + (0 + day|shop)", "t"),
        ("k ~ x + offset(np.log(n)) + (1|shop:floor)", "poisson"),
        ("k ~ 0 + day + x", "negativebinomial"),
        ("sold['yes'] ~ x:day + z", "bernoulli"),
        ("p(k, n) ~ x + (1|floor)", "binomial"),
        ("y ~ np.log(x)", "gamma"),
        (("y ~ x", "sigma ~ z + (1|shop)"), "gaussian"),
        ("y ~ z + hsgp(x, m=5, c=2)", "gaussian"),
        ("grade ~ x + day", "categorical"),
        ("grade ~ 0 + x + z", "cumulative"),
    ],
)
@pytest.mark.filterwarnings("ignore:The intercept is omitted")
def test_new_rows_are_predicted_as_bambi_predicts_them(formula, family):
    formula = bmb.Formula(*formula) if isinstance(formula, tuple) else formula
    model = bmb.Model(formula, shops(), family, link="log" if family == "gamma" else None)
    trace = made_up_trace(model)
    fit = fitted(model, trace)

    ours = fit.predict(given=NEW)
    assert list(ours["case"].values) == list(NEW.index)
    assert_alike(ours.values[0], by_bambi(model, trace, NEW))
    means = fit.predict(given=NEW, outcome=model.family.likelihood.parent)
    theirs = by_bambi(model, trace, NEW, "response_params")
    if family == "cumulative":  # Bambi's model holds the probabilities up to each threshold
        theirs = theirs.cumsum(axis=-1)[..., :-1]
    np.testing.assert_allclose(means.values[0], theirs.reshape(DRAWS, -1))


def test_rows_beyond_the_boundary_of_a_gaussian_process_are_refused():
    model = bmb.Model("y ~ hsgp(x, m=5, c=2)", shops())
    with pytest.raises(rp.DataError, match="beyond the boundary of hsgp"):
        fitted(model, made_up_trace(model)).decide(given=NEW.assign(x=9.0))


def test_a_censored_response_keeps_its_likelihood_and_is_predicted_uncensored():
    frame = shops()
    model = bmb.Model("censored(y, status) ~ x", frame, center_predictors=False)
    function, point = BambiFunction(model), {"Intercept": 2.0, "x": 0.9, "sigma_log__": 0.0}
    built = function(**function.arguments)
    density = built.compile_logp(built.observed_RVs, mode="FAST_COMPILE")(point)
    errors = frame.y - 2 - 0.9 * frame.x
    terms = {"none": stats.norm.logpdf, "right": stats.norm.logsf, "left": stats.norm.logcdf}
    assert density == pytest.approx(
        sum(term(errors[frame.status == status]).sum() for status, term in terms.items())
    )

    trace = made_up_trace(model)
    fit, drawn = fitted(model, trace), trace["posterior"].isel(chain=0)
    means = drawn["Intercept"].values[:, None] + np.outer(drawn["x"], NEW.x)
    for rows in (NEW, NEW.assign(status="right")):
        errors = (fit.predict(given=rows).values[0] - means) / drawn["sigma"].values[:, None]
        assert stats.kstest(errors.ravel(), "norm").pvalue > 1e-3


@pytest.fixture(scope="module")
def hierarchy():
    model = bmb.Model("y ~ scale(x) + day + C(floor) + (1 + z|shop)", shops())
    trace = made_up_trace(model)
    return model, trace, fitted(model, trace)


def test_the_density_at_the_fitted_rows_is_bambis_own(hierarchy):
    theirs, function = hierarchy[0].backend.model, BambiFunction(hierarchy[0])
    ours, rng = function(**function.arguments), np.random.default_rng(0)
    point = {name: rng.normal(size=v.shape) for name, v in theirs.initial_point().items()}
    renamed = {name.replace("Intercept", "Intercept_centered"): v for name, v in point.items()}
    assert ours.compile_logp(mode="FAST_COMPILE")(renamed) == pytest.approx(
        theirs.compile_logp(mode="FAST_COMPILE")(point)
    )


def test_group_specific_terms_send_the_default_to_mcmc(hierarchy):
    assert relation_of(hierarchy[2]._fitted.model) is Relation.GROUPED


def test_a_decision_is_the_quantile_of_bambis_predictive(hierarchy):
    model, trace, fit = hierarchy
    orders = fit.decide(given=NEW.iloc[:1], ambiguity=rp.Nominal())["decision"]["x"]
    share = (by_bambi(model, trace, NEW)[:, 0] <= orders.item()).mean()
    assert share == pytest.approx(0.75, abs=0.06)


def test_the_fitted_rows_keep_their_effects_and_labels(hierarchy):
    model, trace, fit = hierarchy
    ours = fit.predict(given="observed")
    assert list(ours["case"].values) == list(model.data.index)
    assert_alike(ours.values[0], by_bambi(model, trace, None))


def test_a_new_group_is_drawn_from_the_population(hierarchy):
    model, trace, fit = hierarchy
    rows = NEW.iloc[[0, 0, 0, 0]].assign(shop=["new", "b", "other", "new"]).reset_index(drop=True)
    with pytest.warns(rp.RobasWarning, match=r"not fitted: shop \['new', 'other'\]"):
        means = fit.predict(given=rows, outcome="mu").values[0]
    known, drawn = by_bambi(model, trace, NEW, "response_params")[:, 0], trace["posterior"]
    own = drawn["1|shop"] + rows.z[0] * drawn["z|shop"]
    common = known - own.sel(shop__factor_dim="b").values[0]
    spread = np.hypot(drawn["1|shop_sigma"], rows.z[0] * drawn["z|shop_sigma"]).values[0]

    np.testing.assert_allclose(means[:, 1], known)
    np.testing.assert_array_equal(means[:, 0], means[:, 3])
    assert stats.kstest((means[:, 0] - common) / spread, "norm").pvalue > 1e-3
    assert abs(np.corrcoef(means[:, 0] - common, means[:, 2] - common)[0, 1]) < 0.15

    order = fit.decide(given=rows[:1], ambiguity=rp.Nominal())["decision"]["x"].item()
    total = np.hypot(spread, drawn["sigma"].values[0])
    assert stats.norm.cdf(order, common, total).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW.assign(day="sun"), "day.*sun"),
        (NEW.assign(floor=7), r"\[7\] of C\(floor\)"),
        (NEW.drop(columns="z"), r"lacks, among \['z'\]"),
        (NEW.assign(x=np.nan), "missing"),
    ],
)
def test_rows_that_cannot_be_predicted_are_refused_by_name(hierarchy, rows, message):
    with pytest.raises(rp.DataError, match=message):
        hierarchy[2].decide(given=rows)


def test_a_fit_is_saved_loaded_and_pickled(hierarchy, tmp_path):
    model, _, fit = hierarchy
    fit.save(tmp_path / "fit.nc")
    loaded = rp.robust_decision(model, cost=COST).load(tmp_path / "fit.nc")
    for again in (loaded, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_allclose(again.predict(given=NEW), fit.predict(given=NEW))
    other = bmb.Model("y ~ scale(x) + day + C(floor) + (1 + z|shop)", shops().eval("x = 2 * x"))
    with pytest.raises(rp.ModelError, match="not the same"):
        rp.robust_decision(other, cost=COST).load(tmp_path / "fit.nc")


def test_bambis_own_trace_is_reused():
    model = bmb.Model("y ~ x + (1|shop)", shops())
    model.set_alias({"Intercept": "base", "1|shop": "by_shop"})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        step = {"nuts": {"max_treedepth": 2}, "compile_kwargs": {"mode": "FAST_COMPILE"}}
        trace = model.fit(10, 10, chains=1, random_seed=0, progressbar=False, **step)
    means = fitted(model, trace).predict(given=NEW, outcome="mu")
    np.testing.assert_allclose(means.values[0], by_bambi(model, trace, NEW, "response_params"))


def test_a_fit_finds_least_squares_and_leaves_the_users_model_alone():
    frame = shops()
    frame.loc[103, "x"] = np.nan
    model = bmb.Model("y ~ x", frame, dropna=True)
    before, data = str(model), model.data.copy()
    posterior = rp.RobustNUTS(200, 200, 1)
    fit = rp.robust_decision(model, cost=COST, posterior=posterior, progress=False).fit()

    line = stats.linregress(frame.x.drop(103), frame.y.drop(103))
    drawn = fit.to_arviz()["posterior"]
    assert drawn["x"].mean() == pytest.approx(line.slope, abs=line.stderr)
    assert drawn["Intercept"].mean() == pytest.approx(line.intercept, abs=line.intercept_stderr)
    assert str(model) == before and model.backend is None and model.data.equals(data)
    predicted = fit.predict(given=NEW)
    model.set_priors({"x": bmb.Prior("Normal", mu=9, sigma=0.1)})
    np.testing.assert_array_equal(fit.predict(given=NEW), predicted)


def test_compare_holds_out_rows():
    frame = shops()
    robust = rp.robust_decision(bmb.Model("y ~ x", frame), cost=COST)
    result = rp.compare(robust, {}, ["saa"], [(np.arange(39), np.arange(39, 48))])
    miss = np.quantile(frame.y[:39], 0.75, method="inverted_cdf") - frame.y[39:]
    assert rp.summary(result).iloc[0, 0] == pytest.approx(np.maximum(miss, -3 * miss).mean(), 1e-2)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("weighted(y, n) ~ x", "weights"),
        ("truncated(y, lb=0, ub=99) ~ x", "limits"),
        ("y ~ hsgp(x, m=5, c=2, by=day)", "basis of hsgp"),
    ],
)
def test_what_has_no_meaning_at_new_rows_is_refused(formula, message):
    with pytest.raises(rp.ModelError, match=message):
        rp.robust_decision(bmb.Model(formula, shops()), cost=COST).fit()
