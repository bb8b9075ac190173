"""Data as people hold them give the clean answer, or an error that names the cause."""

import signal
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from helpers import NEWSVENDOR, get, quiet
from zoo import KINDS, gaussian, gaussian_pm, normal, regression

import robas_ppl as rp

Y = np.random.default_rng(0).normal(25, 5, 20).round()
ORDER = np.random.default_rng(1).permutation(20)
FORMS = {
    "list": Y.tolist(),
    "tuple": tuple(Y.tolist()),
    "tuple of ints": tuple(map(int, Y)),
    "jax": jnp.asarray(Y),
    "int": Y.astype(int),
    "uint8": Y.astype(np.uint8),
    "float32": Y.astype(np.float32),
    "column": Y[:, None],
    "unmasked": np.ma.array(Y),
    "decimal": [Decimal(int(v)) for v in Y],
    "nullable": pd.Series(Y, dtype="Int64"),
    "nullable frame": pd.DataFrame({"sold": Y}, dtype="Float64"),
    "shuffled": pd.Series(Y).iloc[ORDER],
    "dates": pd.Series(Y, pd.date_range("2024-01-01", periods=20)),
    "polars": pl.Series(Y),
    "polars frame": pl.DataFrame({"sold": Y}),
    "xarray": xr.DataArray(Y, {"day": np.arange(20) + 5}),
}


def order(y, model=gaussian, **settings):
    return get(rp.robust_decision(model, cost=NEWSVENDOR, **settings).fit(y).decide(), "x")


@pytest.fixture(scope="module")
def clean():
    return order(Y)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_decision(form, clean):
    assert order(FORMS[form]) == pytest.approx(clean, rel=1e-6)
    assert get(rp.solve(NEWSVENDOR, FORMS[form], rp.KL()), "x") == get(
        rp.solve(NEWSVENDOR, Y, rp.KL()), "x"
    )


def test_pymc_takes_the_same_forms():
    orders = [
        order(FORMS[form], gaussian_pm) for form in ("list", "nullable frame", "polars", "int")
    ]
    assert orders == pytest.approx([orders[0]] * 4, rel=1e-6)


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, lambda d: pd.DataFrame(d).to_xarray()]
)
def test_frames_keep_their_labels(make):
    result = rp.solve(NEWSVENDOR, make({"rye": Y, "bun": 2 * Y}), rp.Nominal())
    orders = result["decision"]["x"].to_series()
    assert orders["bun"] == pytest.approx(2 * orders["rye"])


def spoiled(value):
    return [*Y[:3], value, *Y[4:]]


BAD = {
    "nan": (spoiled(np.nan), "missing values.*row 3. Drop"),
    "none": (spoiled(None), "missing values.*row 3"),
    "null": (pl.Series(spoiled(None)), "missing values.*row 3"),
    "na": (
        pd.Series(spoiled(None), list("abcdefghijklmnopqrst"), "Int64"),
        "missing values.*row d",
    ),
    "masked": (np.ma.array(Y, mask=np.arange(20) == 3), "masked.*row 3"),
    "infinite": (spoiled(np.inf), "infinite.*row 3"),
    "text": ([str(v) for v in Y], "text.*to_numeric"),
    "one text": (pd.Series(spoiled("n/a")), "'n/a', in row 3"),
    "text in a list": (spoiled("1,200"), "'1,200', in row 3\\."),
    "empty": ([], "no rows"),
    "ragged": ([[1, 2], [3]], "different lengths"),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("name", BAD)
def test_bad_data_are_named(name):
    value, message = BAD[name]
    # PyMC imputes missing values, which NPL-MMD cannot.
    for model, posterior in ((gaussian, None), (gaussian_pm, rp.NPLMMD())):
        with pytest.raises(rp.DataError, match=f"^y .*{message}"):
            order(value, model, posterior=posterior)
    with pytest.raises(rp.DataError, match=f"^samples .*{message}"):
        rp.solve(NEWSVENDOR, value)


def test_one_row():
    for y in ([25.0], 25.0):
        with pytest.raises(rp.DataError, match="row"):
            order(
                y,
                lambda y: numpyro.sample(
                    "y", dist.Normal(numpyro.sample("m", dist.Normal())), obs=y
                ),
                posterior=rp.NPLMMD(),
            )
    assert get(rp.solve(NEWSVENDOR, [25.0]), "x") == pytest.approx(25)


def test_constant_tied_and_duplicate_rows(clean):
    with quiet():
        assert order([7.0] * 20) == pytest.approx(7 + 5 * 0.6046, abs=0.3)
        assert order([7.0] * 20, normal) == pytest.approx(7, abs=0.1)
        assert order([0] * 16 + [1, 1, 2, 5], KINDS["poisson"].numpyro) <= 1.01
        assert order([0] * 20, KINDS["poisson"].numpyro) == pytest.approx(0, abs=0.01)
        assert order(np.tile(Y, 2)) == pytest.approx(clean, abs=0.5)
    for ambiguity in (rp.MMD(), rp.KL(), rp.Wasserstein()):
        assert get(rp.solve(NEWSVENDOR, [7] * 20, ambiguity), "x") == pytest.approx(7)


@pytest.mark.parametrize("language", ["numpyro", "pymc"])
def test_data_outside_the_support(language):
    model = getattr(KINDS["poisson"], language)
    with pytest.raises(rp.DataError, match="outside the model's support in row 3"):
        order(spoiled(-2), model)
    with pytest.raises(rp.DataError, match="fractions in row 3"):
        order(spoiled(2.5), model)


def test_mismatched_lengths():
    robust = rp.robust_decision(regression, cost=NEWSVENDOR, covariates=["x"])
    with pytest.raises(rp.DataError, match="'x': 19, 'y': 20"):
        robust.fit(x=Y[1:], y=Y)
    with pytest.raises(rp.DataError, match="'samples': 20, 'weights': 19"):
        rp.solve(NEWSVENDOR, Y, weights=Y[1:])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rp.MMD(-0.1), "radius"),
        (lambda: rp.KL(np.nan), "radius"),
        (lambda: rp.Wasserstein([0.1, -1]), "radius"),
        (lambda: rp.KL("0.1"), "radius"),
        (lambda: rp.MMD(kernel="rbf"), "gaussian"),
        (lambda: rp.Newsvendor(-3, 8), "holding"),
        (lambda: rp.Credible(90), "level"),
        (lambda: rp.NPLMMD(draws=10**6), "Lower draws"),
        (lambda: rp.NPLMMD(alpha=5), "base_measure"),
        (lambda: rp.robust_decision(cost=NEWSVENDOR, ambiguity=rp.KL), "ambiguity"),
        (
            lambda: rp.robust_decision(
                cost=NEWSVENDOR, posterior=rp.Empirical(), ambiguity=rp.BayesianKL()
            ),
            "NUTS",
        ),
        (lambda: rp.robust_decision(gaussian, cost=NEWSVENDOR).using(radius=1), "ambiguity"),
        (
            lambda: rp.robust_decision(gaussian, cost=NEWSVENDOR).fit(Y).decide(scenarios=10**7),
            "Lower scenarios",
        ),
        (lambda: rp.solve(rp.Newsvendor([1, 2], 8), Y), "holding has 2 values"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(rp.SettingError, match=message):
        make()


@pytest.mark.parametrize("by_quadrature", [False, True])
def test_ctrl_c_stops_a_fit_at_its_next_step(by_quadrature, monkeypatch):
    npl, calls = rp.posteriors.npl_mmd, []
    module, name = (npl.density, "_block") if by_quadrature else (npl.objective, "gradients")
    step = getattr(module, name)
    monkeypatch.setattr(npl.on_grid, "suits", lambda *_: by_quadrature)

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(module, name, counted)
    # A shell starts background jobs with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            rp.compare(rp.robust_decision(gaussian, cost=NEWSVENDOR), {"y": Y}, ["robas"])
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(calls) <= 4
