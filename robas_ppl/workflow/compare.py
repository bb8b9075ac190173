"""`compare`: several methods on the same held-out rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import cloudpickle
import numpy as np

from robas_ppl.ambiguity.base import Ambiguity, Ball
from robas_ppl.ambiguity.kl import KL, BayesianKL, ExpectedKL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.ambiguity.transport.wasserstein import Wasserstein
from robas_ppl.core import runtime
from robas_ppl.core.data import Array, Axis, Table
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note, as_text, warn
from robas_ppl.core.scenarios import Scenarios, uniform
from robas_ppl.core.splits import Pair, Splitting, make_splits
from robas_ppl.costs.base import Cost, Loss
from robas_ppl.models.model import Model
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.empirical import Empirical
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.results import schema
from robas_ppl.results.comparison import Score, comparison_groups
from robas_ppl.results.schema import Result
from robas_ppl.workflow import decision
from robas_ppl.workflow.decision import Solved
from robas_ppl.workflow.decorator import RobustModel
from robas_ppl.workflow.evidence import ModelEvidence
from robas_ppl.workflow.fit import SCENARIOS
from robas_ppl.workflow.fitted import FittedModel
from robas_ppl.workflow.holdout import Forecast, Given, Holdout, Split
from robas_ppl.workflow.prediction import predict
from robas_ppl.workflow.samples import SampleEvidence

# The model as it was decorated.
DEFAULT = "default"
METHODS: dict[str, tuple[type[Posterior], type[Ambiguity]]] = {
    "robas": (NPLMMD, MMD),
    "bas_pp": (NUTS, KL),
    "bas_pe": (NUTS, ExpectedKL),
    "bdro": (NUTS, BayesianKL),
    "bayes": (NUTS, Nominal),
    "empirical_mmd": (Empirical, MMD),
    "wasserstein": (Empirical, Wasserstein),
    "saa": (Empirical, Nominal),
}


def compare(
    model: RobustModel,
    data: Mapping[str, Any],
    methods: Sequence[str] | Mapping[str, RobustModel | str] = ("robas", "bas_pp", "bayes", "saa"),
    splits: Any = 5,
    executor: Any = None,
    *,
    groups: Any = None,
    given: Given | None = None,
    outcome: str | None = None,
) -> Result:
    """Fit each method on the same training rows, and score its decisions on the held-out ones.

    Parameters
    ----------
    model
        A model decorated with `robust_decision`.
    data
        Its arguments, by name.
    methods
        Names among `default`, `robas`, `bas_pp`, `bas_pe`, `bdro`, `bayes`, `empirical_mmd`,
        `wasserstein` and `saa`; or a dict from labels to such names or to configured models.
        `default` is the model as it was decorated. Another name keeps the model's own posterior
        and set where they are of its kind. Differences are taken from the first method.
    splits
        A number of shuffled folds, a scikit-learn style splitter, or a list of `(train, test)`
        row positions. For data in time order, use one of the last two; if the rows depend on each
        other, the held-out ones must come straight after the training ones. A stratified splitter
        stratifies by the outcome, or by a classifier's label.
    executor
        Any `concurrent.futures.Executor`, or a Dask client. The numbers are the same without it.
    groups
        A label for each row, such as its shop. A group is held out whole.
    given
        For a forecast, as `decide` takes it, such as `{"future": 7}`; or a function that makes
        that from the held-out rows' positions. None gives the held-out rows' covariates.
    outcome
        A variable that forecasts all the held-out rows of a split, in their order. Each split then
        makes one decision, and has one cost.

    Returns
    -------
    An ArviZ container for `summary` and `plot_compare`. A failed split is recorded in it.
    """
    if not isinstance(model, RobustModel) or not isinstance(data, Mapping):
        raise SettingError(
            "compare takes a model decorated with robust_decision, and a dict of data."
        )
    configured, splitting = _configure(model, methods), Splitting.read(splits, groups)
    forecast = _forecast(given, outcome)
    with runtime.modelling():
        holdout = Holdout(model._with_data((), dict(data)), forecast)
        cost, full = next(iter(configured.values()))._settings.cost, holdout.model
        # A forecast's cost is for columns that the data do not have.
        classes = None if forecast else cost._bind(full.columns, full.y).label
        pairs = make_splits(splitting, holdout.table, model._settings.seed, classes)
        holdout.check(pairs)
        for label, method in configured.items():
            _refuse_leak(label, method, holdout, pairs)
    tasks = [
        _Task(group, dict(data), split, *pair, forecast)
        for split, pair in enumerate(pairs)
        for group in _sharing_a_fit(configured)
    ]
    scores = [score for done in _execute(tasks, executor) for score in done]
    failed = [score for score in scores if score.error]
    if failed:
        first = failed[0]
        text = (
            f"{len(failed)} of {len(scores)} runs failed, and their rows are left out of those "
            f"methods' figures. The first was {first.method} on split {first.split}: "
            f"{first.error}"
        )
        warn([Note(Kind.FAILED_SPLITS, text)])
    scored = [_scored_rows(test, forecast) for _, test in pairs]
    return schema.container(comparison_groups(list(configured), scores, scored))


def _forecast(given: Given | None, outcome: str | None) -> Forecast | None:
    if not isinstance(outcome, str | None):
        raise SettingError(f"outcome must be the name of a variable, not {outcome!r}.")
    if not (given is None or isinstance(given, Mapping) or callable(given)):
        raise SettingError(
            'given must be a dict of arguments, such as {"future": 7}, or a function from the '
            f"held-out rows' positions to one, not {given!r}."
        )
    if outcome is None and given is not None:
        raise SettingError(
            "given is for a forecast, so name that with outcome=. To score row by row, leave given "
            "out: the held-out rows' covariates are taken from data."
        )
    return None if outcome is None else Forecast(outcome, given)


def _scored_rows(test: Array, forecast: Forecast | None) -> Array:
    """The rows that have a cost. A forecast has one, which stands at its first row."""
    return test if forecast is None else test[:1]


def _configure(model: RobustModel, methods: Any) -> dict[str, RobustModel]:
    methods = [methods] if isinstance(methods, str) else methods
    labelled = methods if isinstance(methods, Mapping) else {name: name for name in methods}
    configured = {}
    for label, method in labelled.items():
        if isinstance(method, str) and method == DEFAULT:
            method = model
        elif isinstance(method, str) and method in METHODS:
            own, (posterior, ambiguity) = model._settings, METHODS[method]
            method = model.using(
                posterior=own.posterior if type(own.posterior) is posterior else posterior(),
                ambiguity=own.ambiguity if type(own.ambiguity) is ambiguity else ambiguity(),
            )
        if not isinstance(method, RobustModel):
            raise SettingError(
                f"methods takes the names {[DEFAULT, *METHODS]}, or a dict of configured models, "
                f"not {method!r}."
            )
        configured[str(label)] = method.using(progress=False)
    if not configured:
        raise SettingError("methods is empty. Name at least one.")
    return configured


def _refuse_leak(label: str, method: RobustModel, holdout: Holdout, pairs: list[Pair]) -> None:
    posterior = method._settings.posterior
    if posterior is None:
        return
    if posterior._source(method._settings.covariates).can_refit:
        return
    if len(pairs) > 1 or not posterior._saw_only(holdout.split(*pairs[0]).training):
        raise SettingError(
            f"{label!r} reuses a Trace that may have seen the held-out rows, which would leak "
            "data. Use posterior=NUTS(), which refits on each split; or give one split, whose "
            "training rows are the trace's observed_data."
        )


def _sharing_a_fit(configured: dict[str, RobustModel]) -> list[dict[str, RobustModel]]:
    groups: dict[Any, dict[str, RobustModel]] = {}
    for label, method in configured.items():
        s = method._settings
        values = [
            v if isinstance(v, int | float | str) else id(v)
            for v in (vars(s.posterior) if s.posterior else {}).values()
        ]
        # A rule that needs the posterior's kernel decides which posterior is chosen.
        kind = type(s.posterior) if s.posterior else _needs_a_kernel(s.ambiguity)
        key = id(method._model), kind, *values, s.outcome, s.covariates, s.seed
        groups.setdefault(key, {})[label] = method
    return list(groups.values())


def _needs_a_kernel(ambiguity: Ambiguity | None) -> bool:
    return ambiguity is not None and ambiguity._rule._uses_posterior_kernel


@dataclass(frozen=True)
class _Task:
    """One posterior fit on one split, and every method that uses it."""

    methods: dict[str, RobustModel]
    data: dict[str, Any]
    split: int
    train: Array
    test: Array
    forecast: Forecast | None

    def failures(self, error: BaseException, labels: Any = None) -> list[Score]:
        return [
            replace(blank, error=f"{type(error).__name__}: {error}")
            for label in labels or self.methods
            for blank in self._blanks(label)
        ]

    def _blanks(self, label: str) -> list[Score]:
        ambiguity = self.methods[label]._settings.ambiguity
        swept = (ambiguity._rule._sweep if ambiguity else None) or [np.nan]
        costs = np.full(len(_scored_rows(self.test, self.forecast)), np.nan)
        return [Score(label, radius, self.split, costs) for radius in swept]

    def run(self) -> list[Score]:
        first, started = next(iter(self.methods.values())), time.perf_counter()
        with runtime.modelling():
            try:
                holdout = Holdout(first._with_data((), self.data), self.forecast)
                split = holdout.split(self.train, self.test)
                fitted = FittedModel.fit(split.training, first._settings)
            except Exception as error:
                return self.failures(error)
            seconds, scores = time.perf_counter() - started, []
            for label in self.methods:
                try:
                    scored = self._score(label, fitted, split, holdout.table)
                    scores += [replace(score, fit_seconds=seconds) for score in scored]
                except Exception as error:
                    scores += self.failures(error, [label])
        return scores

    def _score(self, label: str, fitted: FittedModel, split: Split, table: Table) -> list[Score]:
        settings, started = self.methods[label]._settings, time.perf_counter()
        ambiguity = settings.ambiguity and _on_training_rows(settings.ambiguity, table, self.train)
        loss, solved = _decide(fitted, split, settings.cost, ambiguity)
        scores = []
        seconds = (time.perf_counter() - started) / len(solved.choices[0])
        for blank, choices in zip(
            self._blanks(label), zip(*solved.choices, strict=True), strict=True
        ):
            costs = decision.realised(loss, [c.solution.x for c in choices], split.truth)
            scores.append(
                replace(
                    blank,
                    costs=costs,
                    objective=loss.objective(costs, uniform(len(costs))),
                    worst_case_cost=float(np.mean([c.solution.worst.value for c in choices])),
                    radius_used=float(np.mean([c.radius for c in choices])),
                    decide_seconds=seconds,
                    warnings=as_text(fitted.notes + solved.notes),
                )
            )
        return scores


def _decide(
    fitted: FittedModel, split: Split, cost: Cost, ambiguity: Ambiguity | None
) -> tuple[Loss, Solved]:
    asked, width = split.asked, split.truth.shape[1]
    if fitted.draws is None and asked.outcome is not None:
        return _from_past_windows(fitted.model, width, cost, ambiguity or KL())
    prediction = predict(fitted, asked)
    if prediction.predictor is not None and prediction.predictor.columns.size != width:
        raise SettingError(
            f"outcome={asked.outcome!r} has {prediction.predictor.columns.size} values, but the "
            f"held-out rows have {width}. Hold out as many rows as are forecast, as with "
            "TimeSeriesSplit(test_size=...)."
        )
    evidence = ModelEvidence(
        fitted, cost, ambiguity or prediction.default_set, prediction, SCENARIOS
    )
    return evidence.loss, evidence.solve()


def _from_past_windows(
    training: Model, width: int, cost: Cost, ambiguity: Ambiguity
) -> tuple[Loss, Solved]:
    """A forecast with no model: every run of as many training rows is a scenario.

    The runs overlap, so for the radius they count as the number that would fit end to end.
    """
    horizon = width // training.columns.size
    if horizon > len(training):
        raise DataError(
            f"Empirical() forecasts {horizon} rows from past runs of that length, but there are "
            f"only {len(training)} training rows. Start the splits later."
        )
    starts = np.arange(len(training) - horizon + 1)
    windows = training.y[starts[:, None] + np.arange(horizon)].reshape(len(starts), width)
    scenarios = Scenarios(
        windows, uniform(len(windows)), Axis("column", width), training.graph.discrete
    )
    loss = cost._bind(scenarios.columns, windows)
    evidence = SampleEvidence(ambiguity, scenarios, loss, len(training) // horizon)
    return loss, decision.solve(ambiguity, evidence)


def _on_training_rows(ambiguity: Ambiguity, outcome: Table, train: Array) -> Ambiguity:
    """The set, with the groups of a cross-validated radius cut to the rows that it will see."""
    rule = ambiguity._rule
    cut = rule._on_rows(outcome, train)
    return ambiguity if cut is rule else replace(cast(Ball, ambiguity), radius=cut)


def _run_pickled(payload: bytes) -> list[Score]:
    return cloudpickle.loads(payload).run()


def _execute(tasks: list[_Task], executor: Any) -> list[list[Score]]:
    if executor is None:
        return [task.run() for task in tasks]
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise SettingError(
            "This process pool forks, and JAX deadlocks in a forked process. Create it with "
            'mp_context=multiprocessing.get_context("spawn").'
        )
    # Cloudpickle carries lambdas and models defined in a notebook, which plain pickle cannot.
    futures = [executor.submit(_run_pickled, cloudpickle.dumps(task)) for task in tasks]
    done = []
    try:
        for task, future in zip(tasks, futures, strict=True):
            try:
                done.append(future.result())
            except Exception as error:
                done.append(task.failures(error))
    finally:
        for future in futures:
            future.cancel()
    return done
