"""The default with one part changed. Only the stages that the part reaches are run again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from unittest import mock

import numpy as np

import robas_ppl as rp
from benchmarks.ablation.designs import Task
from robas_ppl.calibration import calibration
from robas_ppl.calibration.tuning import TUNING
from robas_ppl.core import runtime
from robas_ppl.decision.from_fit import FitProblem
from robas_ppl.decision.pipeline import decide
from robas_ppl.decision.request import SCENARIOS
from robas_ppl.fitting import fitted as fitting
from robas_ppl.models import query
from robas_ppl.posteriors import choice, importance

_OF_THE_DECISION = {"excesses", "tail_growth", "doubt_power", "premium"}
_OF_THE_CORRECTION = {"most_leverage", "trust_in_model", "bandwidth"}


@dataclass(frozen=True)
class Variant:
    """Other values of `Tuning`'s fields, and of the settings.

    A part of the fit is measured under `Nominal`, so that the radius cannot make up for it.
    """

    tuning: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    ambiguity: object = field(default_factory=rp.Nominal)


VARIANTS = {
    "Nominal": Variant(),
    "the default set": Variant(ambiguity=None),
    "thirty times its premium": Variant({"premium": 0.03}, ambiguity=None),
    "KL()": Variant(ambiguity=rp.KL()),
    "no model explains its rows": Variant({"explained": 0.0}),
    "no trimming": Variant({"trimmed_share": 0.0}),
    "no row is an error": Variant({"most_errors": 0.0}),
    "any number may be errors": Variant({"most_errors": 1.0}),
    "errors are rare beforehand": Variant({"contaminated": 0.01}),
    "the model's spread is trusted": Variant({"spread_deviation": 0.05}),
    "no heavy tails": Variant({"tail_weight": 1e-4}),
    "no gap before errors": Variant({"nearest_error": 2.0}),
    "no groups": Variant({"group_deviation": 0.01}),
    "all the bootstrap's draws": Variant({"central_share": 1.0}),
    "no readmission": Variant({"readmission": (1e9, 1e9)}),
    "no correction": Variant(settings={"calibrate": False}),
    "the model's shape alone": Variant({"trust_in_model": 1e9}),
    "the rows' shape alone": Variant({"trust_in_model": 1e-9}),
    "no smoothing": Variant({"bandwidth": 1e-3}),
    "no noise scale": Variant({"scale_shrinkage": 1e9}),
    "a correction from any few rows": Variant({"fewest_rows": 2}),
    "a correction at any leverage": Variant({"most_leverage": 0.99}),
    "no unseen tail": Variant({"excesses": 0.0}),
    "no doubted row in the bound": Variant({"doubt_power": 1e3}),
    "one tail for all": Variant({"tail_growth": 0.0}),
}


@contextmanager
def _shared_work() -> Iterator[None]:
    """What no variant changes is done once for them all, and what no decision reads is not done."""

    def once(owner, name, key):
        work, made = getattr(owner, name), {}

        def remembered(*arguments):
            if (known := key(*arguments)) not in made:
                made[known] = work(*arguments)
            return made[known]

        return mock.patch.object(owner, name, remembered)

    def rows(sampler):
        return sampler.model.y.tobytes()

    sampler = importance._Sampler
    with (
        once(choice, "_pilot", lambda model, run: model.y.tobytes()),
        once(choice, "in_sorted_order", id),
        once(choice, "_reason_for_mcmc", id),
        once(importance, "Density", id),
        once(sampler, "refit", lambda own, last, kept: (rows(own), kept.tobytes())),
        once(
            sampler,
            "score",
            lambda own, fit: (fit, fit.weights is None and own.tuning.central_share),
        ),
        once(sampler, "draws", lambda own, fit: fit),
        once(calibration, "simulate_rows", lambda model, values, rng: values.tobytes()),
        mock.patch.object(calibration.misfit, "measure", lambda *_: None),
    ):
        yield


def _changed(default: fitting.Fitted, variant: Variant) -> fitting.Fitted:
    model, estimate = default.model, default.estimate
    tuning = replace(TUNING, **variant.tuning)
    settings = replace(default.settings, tuning=tuning, **variant.settings)
    changed = {*variant.tuning, *variant.settings} - _OF_THE_DECISION
    if not changed:
        return replace(default, settings=settings)
    if changed <= _OF_THE_CORRECTION | {"calibrate"}:
        return fitting.calibrated(model, settings, estimate.method, estimate.draws, estimate.marks)
    return fitting.fit(model, settings)


def run(task: Task, variants: dict[str, Variant]) -> Iterator[dict]:
    """A row for each variant and service level."""
    robust = rp.robust_decision(task.model, cost=next(iter(task.costs.values())), progress=False)
    with _shared_work(), runtime.modelling():
        default = robust.fit(*task.data)._fitted
        asked = query.read(default.model, task.given)
        for name, variant in variants.items():
            fitted = _changed(default, variant)
            prediction = fitted.predict(asked)
            for level, cost in task.costs.items():
                settings = replace(fitted.settings, cost=cost, ambiguity=variant.ambiguity)
                report = decide(FitProblem(fitted, settings, prediction, SCENARIOS)).report
                decisions = [case.decisions[0] for case in report.cases]
                true, least = task.truth(level, np.ravel([each.x for each in decisions]))
                yield {
                    "column": task.column,
                    "task": task.name,
                    "variant": name,
                    "level": level,
                    "cost": true,
                    "regret": 100 * (true - least) / abs(least),
                    "cost_bound": np.sum(
                        [each.cost_bound for each in decisions] * np.array(task.shares)
                    ),
                }
