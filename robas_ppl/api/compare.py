"""`compare`: several methods on the same held-out rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from robas_ppl.api.decorator import RobustModel
from robas_ppl.api.methods import Method, configure, forecast_of, objective_of, sharing_a_fit
from robas_ppl.backtests.folds import Fold, ModelTask, RivalTask, Task, execute, scored_rows
from robas_ppl.backtests.holdout import Given, Holdout
from robas_ppl.backtests.rival import Rival
from robas_ppl.core import runtime
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Kind, Note, warn
from robas_ppl.core.splits import Pair, Splitting, make_splits
from robas_ppl.fitting.binding import Specification, decided_variable
from robas_ppl.results import schema
from robas_ppl.results.comparison import comparison_groups
from robas_ppl.results.schema import Result


def compare(
    model: RobustModel,
    data: Mapping[str, Any],
    methods: Sequence[Method] | Mapping[str, Method] = ("robas", "bas_pp", "bayes", "saa"),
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
        A plain function is a rival. It gets those of the training arguments that it names, and the
        held-out covariates as a dict if it takes `given`. It returns the decision, or one for each
        held-out row, and is scored by the model's cost.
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
    An ArviZ container for `summary` and `plot_compare`. Its group `comparison` has the costs and
    any failed splits, and `decisions` has what each method decided.
    """
    if not isinstance(model, RobustModel) or not isinstance(data, Mapping):
        raise SettingError(
            "compare takes a model decorated with robust_decision, and a dict of data."
        )
    if model._specification.settings.cost._over_periods:
        raise SettingError("A Replenishment carries its stock through time. Use rp.backtest.")
    configured, splitting = configure(model, methods), Splitting.read(splits, groups)
    forecast, own = forecast_of(given, outcome), model.using(time=False)._specification
    models = {label: m for label, m in configured.items() if isinstance(m, Specification)}
    if timed := [label for label, method in models.items() if method.settings.time]:
        raise SettingError(
            f"{timed[0]!r} has time set, so it must be updated row by row. Use rp.backtest."
        )
    rivals = [m for m in configured.values() if isinstance(m, Rival)]
    costs = {label: models.get(label, own).settings.cost for label in configured}
    with runtime.modelling():
        holdout = Holdout(own.with_data((), dict(data)), forecast)
        cost, full = next(iter(costs.values())), holdout.model
        # A forecast's cost is for columns that the data do not have.
        classes = None if forecast else cost._bind(full.columns, full.y).label
        pairs = make_splits(splitting, holdout.table, own.settings.seed, classes)
        holdout.check(pairs)
        for label, method in models.items():
            if forecast is None and (name := decided_variable(full, method.settings)):
                raise SettingError(
                    f"compare scores decisions on the rows of {full.graph.outcome!r}, but "
                    f"{label!r} decides for {name!r}. Compare model.using(outcome=None), with a "
                    f"cost of those rows; or, if it is their forecast, pass outcome={name!r}."
                )
            _refuse_leak(label, method, holdout, pairs)
    folds = [Fold(dict(data), number, *pair, forecast) for number, pair in enumerate(pairs)]
    # Rivals go first, so that a mistake in one shows before the fits have taken their time.
    tasks: list[Task] = [RivalTask(rival, own, fold) for rival in rivals for fold in folds]
    tasks += [ModelTask(group, fold) for fold in folds for group in sharing_a_fit(models)]
    scores = [score for done in execute(tasks, executor) for score in done]
    failed = [score for score in scores if score.error]
    if failed:
        first = failed[0]
        text = (
            f"{len(failed)} of {len(scores)} runs failed, and their rows are left out of those "
            f"methods' figures. The first was {first.method} on split {first.split}: "
            f"{first.error}"
        )
        warn([Note(Kind.FAILED_SPLITS, text)])
    scored = [scored_rows(test, forecast) for _, test in pairs]
    objectives = {label: objective_of(cost) for label, cost in costs.items()}
    return schema.container(comparison_groups(objectives, scores, scored, holdout.table.index))


def _refuse_leak(label: str, method: Specification, holdout: Holdout, pairs: list[Pair]) -> None:
    posterior = method.settings.posterior
    if posterior is None:
        return
    if posterior._source(method.settings.covariates).can_refit:
        return
    if len(pairs) > 1 or not posterior._saw_only(holdout.split(*pairs[0]).training):
        raise SettingError(
            f"{label!r} reuses a Trace that may have seen the held-out rows, which would leak "
            "data. Use posterior=NUTS(), which refits on each split; or give one split, whose "
            "training rows are the trace's observed_data."
        )
