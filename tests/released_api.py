"""Describe the public interface, and say where it breaks an earlier description.

Run at a release, this file writes that release's record into `tests/data/`.
"""

import dataclasses
import functools
import inspect
import json
import warnings
from pathlib import Path

import cvxpy as cp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import robas_ppl as rp

DATA = Path(__file__).parent / "data"
# The package may choose these for the user, so only the right to omit them is promised.
CHOSEN = ("posterior", "ambiguity")
SPECIAL_METHODS = ("__call__",)
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def _value(value):
    """A setting is described field by field, so that it may gain fields."""
    if not dataclasses.is_dataclass(value):
        return repr(value)
    fields = {f.name: _value(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return {"class": type(value).__name__, "fields": fields}


def signature(function):
    parameters = []
    for each in inspect.signature(function).parameters.values():
        described = {"name": each.name, "kind": each.kind.name}
        if each.default is not each.empty:
            described["default"] = "optional" if each.name in CHOSEN else _value(each.default)
        parameters.append(described)
    return parameters


def export(value):
    if not inspect.isclass(value):
        return {"parameters": signature(value)}
    if issubclass(value, BaseException):
        return {"bases": {base.__name__: True for base in value.__mro__[1:]}}
    described = {
        "methods": {
            name: {"parameters": signature(method)}
            for name, method in inspect.getmembers(value, inspect.isfunction)
            if not name.startswith("_") or name in SPECIAL_METHODS
        },
        "properties": {
            name: True
            for name, _ in inspect.getmembers(value, lambda member: isinstance(member, property))
            if not name.startswith("_")
        },
    }
    # The other classes are only ever made by the package, from private parts.
    if dataclasses.is_dataclass(value):
        described["parameters"] = signature(value)
        described["fields"] = {field.name: True for field in dataclasses.fields(value)}
    return described


def exports():
    return {name: export(getattr(rp, name)) for name in rp.__all__}


def _gaussian(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5), obs=y)


def _regression(x, y):
    slope = numpyro.sample("slope", dist.Normal(0, 100))
    with numpyro.plate("day", len(y)):
        numpyro.sample("y", dist.Normal(slope * x, 5), obs=y)


_rng = np.random.default_rng(0)
Y, X = _rng.normal(25, 5, 20), _rng.uniform(0.9, 1.1, 20)
FRAME = pd.DataFrame(_rng.normal(25, 5, (20, 2)), columns=["rye", "wheat"])
LABELLED = np.c_[Y - 25, np.sign(Y - 25 + _rng.normal(0, 5, 20))]
DRAWS = {"mu": _rng.normal(Y.mean(), 1.1, 50)}
COST = rp.Newsvendor(3, 8)
MODEL = rp.robust_decision(_gaussian, cost=COST, progress=False)


@functools.cache
def _fit(posterior):
    if posterior == "default":
        return MODEL.fit(Y)
    named = {"NUTS": rp.NUTS(50, 50, 1), "Trace": rp.Trace(DRAWS), "Empirical": rp.Empirical()}
    return MODEL.using(posterior=named[posterior]).fit(Y)


def _with_covariates():
    model = rp.robust_decision(_regression, cost=COST, covariates=["x"], progress=False)
    fit = model.using(posterior=rp.Trace({"slope": DRAWS["mu"]})).fit(X, Y)
    return fit.decide(given={"x": [0.95, 1.05]}, ambiguity=rp.KL([0.01, 0.1]), scenarios=50)


def _compared(radius):
    ball = MODEL.using(posterior=rp.Empirical(), ambiguity=rp.KL(radius))
    return rp.compare(MODEL, {"y": Y}, {"saa": "saa", "kl": ball}, 2)


def _priced():
    profit = rp.Intervention(lambda x, xi: x["x"] * 20 - xi[:, 0], {"x": rp.Box(0.95, 1.05)})
    model = rp.robust_decision(_regression, cost=profit, progress=False)
    fit = model.using(posterior=rp.Trace({"slope": DRAWS["mu"]})).fit(X, Y)
    return fit.decide(ambiguity=rp.KL(0.1), scenarios=50)


def _joint():
    model = rp.robust_decision(_regression, cost=COST, covariates=["x"], progress=False)
    fit = model.using(posterior=rp.Trace({"slope": DRAWS["mu"]})).fit(X, Y)
    return fit.decide(given={"x": [0.95, 1.05]}, joint=True, ambiguity=rp.KL(0.1), scenarios=50)


def _rush_order(x, xi):
    rushed = cp.Variable(1, nonneg=True)
    return 3 * cp.sum(rushed), [x + rushed >= xi]


def _each():
    long = pd.DataFrame({"sku": np.repeat(["rye", "wheat"], 20), "y": np.r_[Y, Y + 5]})
    return MODEL.fit_each(long, by="sku").decide()


def _dated():
    return pd.DataFrame({"day": pd.date_range("2025-01-01", periods=20), "y": Y})


@functools.cache
def _in_time():
    return MODEL.using(time="day").fit(Y, day=_dated()["day"])


def _options():
    profit = rp.Intervention(lambda x, xi: x["x"] * 20 - xi[:, 0], {"x": [0.95, 1.0, 1.05]})
    model = rp.robust_decision(_regression, cost=profit, progress=False)
    fit = model.using(posterior=rp.Trace({"slope": DRAWS["mu"]})).fit(X, Y)
    limit = rp.Limit(lambda x, xi: xi[:, 0], 26)
    return fit.decide(ambiguity=rp.Nominal(), subject_to=[limit], scenarios=50)


STOCK = rp.Replenishment(0.2, 1, lead_time=1, on_hand=30, on_order=[10])
CALLS = {
    "default": lambda: _fit("default").decide(),
    "sweep": lambda: _fit("default").decide(ambiguity=rp.MMD([0.01, 0.1]), scenarios=50),
    "to_arviz": lambda: _fit("default").to_arviz(),
    "NUTS": lambda: _fit("NUTS").decide(ambiguity=rp.KL(), scenarios=50),
    "ExpectedKL": lambda: _fit("Trace").decide(ambiguity=rp.ExpectedKL(0.2), scenarios=50),
    "BayesianKL": lambda: _fit("Trace").decide(ambiguity=rp.BayesianKL(0.1), scenarios=49),
    "Empirical": lambda: _fit("Empirical").decide(ambiguity=rp.Nominal()),
    "covariates": _with_covariates,
    "solve": lambda: rp.solve(COST, Y),
    "labelled columns": lambda: rp.solve(COST, FRAME, rp.Wasserstein(0.1)),
    "Sinkhorn": lambda: rp.solve(COST, Y, rp.Sinkhorn(0.15, 0.3, 1.0)),
    "CVaR": lambda: rp.solve(rp.CVaR(rp.Portfolio()), FRAME / 100, rp.KL(0.1)),
    "Logistic": lambda: rp.solve(rp.Logistic(), LABELLED, rp.Nominal()),
    "compare": lambda: _compared(0.1),
    "compare a sweep": lambda: _compared([0.01, 0.1]),
    "evaluate": lambda: _fit("default").evaluate(30.0),
    "joint": _joint,
    "subject_to": lambda: rp.solve(COST, Y, rp.KL(0.01), subject_to=[rp.FillRate(0.95)]),
    "Intervention": _priced,
    "TwoStage": lambda: rp.solve(rp.TwoStage(cp.sum, _rush_order, shape=1), Y, rp.KL(0.1)),
    "fit_each": _each,
    "time": lambda: _in_time().decide(),
    "Replenishment": lambda: _in_time().decide(cost=STOCK, subject_to=[rp.FillRate(0.99)]),
    "backtest": lambda: rp.backtest(MODEL.using(time="day", cost=STOCK), _dated(), last=4),
    "options": _options,
    "trades": lambda: rp.solve(rp.Portfolio(previous=[0.5, 0.5]), FRAME / 100, rp.Nominal()),
}


def result_fields(call):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rp.RobasWarning)
        result = CALLS[call]()
    tree = result.to_datatree() if hasattr(result, "to_datatree") else result
    described = {"attrs": dict.fromkeys(result.attrs, True), "groups": {}}
    for name, node in tree.children.items():
        group = node.to_dataset()
        described["groups"][name] = {
            "dims": {key: ", ".join(variable.dims) for key, variable in group.variables.items()},
            "attrs": dict.fromkeys(group.attrs, True),
        }
    if {"decision", "comparison"} & set(tree.children):
        table = rp.summary(result)
        described["summary"] = {"columns": list(table), "index": repr(list(table.index.names))}
    return described


def breaches(released, now, where=""):
    """What a program written against `released` would miss in `now`. Additions are no breach."""
    if where.endswith("/parameters"):
        return _signature_breaches(released, now, where)
    if isinstance(released, dict) and isinstance(now, dict):
        found = [f"{where}/{key} is gone" for key in released if key not in now]
        for key in released:
            if key in now:
                found += breaches(released[key], now[key], f"{where}/{key}")
        return found
    if isinstance(released, list):
        now = [item for item in now if item in released]
    return [] if now == released else [f"{where} was {released}, and is {now}"]


def _signature_breaches(released, now, where):
    before, after = ({each["name"]: each for each in listed} for listed in (released, now))
    found = breaches(before, after, where + ":") + breaches(list(before), list(after), where + ":")
    for position, (name, each) in enumerate(after.items()):
        if name not in before:
            if "default" not in each and not each["kind"].startswith("VAR_"):
                found.append(f"{where}: the new {name} has no default")
        elif each["kind"] in POSITIONAL and position != list(before).index(name):
            found.append(f"{where}: {name} has moved")
    return found


if __name__ == "__main__":
    record = {"exports": exports(), "results": {call: result_fields(call) for call in CALLS}}
    # Mode "x" refuses to write over the record of an earlier release.
    with (DATA / f"released_{rp.__version__}.json").open("x", encoding="utf-8") as file:
        file.write(json.dumps(record, indent=1) + "\n")
