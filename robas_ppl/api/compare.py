"""`compare`: several methods on the same held-out rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from robas_ppl.ambiguity.base import Ambiguity
from robas_ppl.ambiguity.kl import KL, BayesianKL, ExpectedKL
from robas_ppl.ambiguity.mmd.ball import MMD
from robas_ppl.ambiguity.nominal import Nominal
from robas_ppl.ambiguity.transport.wasserstein import Wasserstein
from robas_ppl.api.decorator import RobustModel
from robas_ppl.backtest.folds import Fold, ModelTask, RivalTask, Task, execute, scored_rows
from robas_ppl.backtest.holdout import Forecast, Given, Holdout
from robas_ppl.backtest.rival import Rival
from robas_ppl.core import runtime
from robas_ppl.core.errors import SettingError
from robas_ppl.core.notes import Kind, Note, warn
from robas_ppl.core.splits import Pair, Splitting, make_splits
from robas_ppl.costs.base import Cost
from robas_ppl.costs.cvar import CVaR
from robas_ppl.costs.total import Total
from robas_ppl.fitting.binding import Specification, decided_variable
from robas_ppl.posteriors.base import Posterior
from robas_ppl.posteriors.empirical import Empirical
from robas_ppl.posteriors.npl_mmd.posterior import NPLMMD
from robas_ppl.posteriors.nuts import NUTS
from robas_ppl.results import schema
from robas_ppl.results.comparison import comparison_groups
from robas_ppl.results.objective import Objective
from robas_ppl.results.schema import Result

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
# A name, a configured model, or a plain function from training data to a decision.
Method: TypeAlias = str | RobustModel | Callable[..., object]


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
    configured, splitting = _configure(model, methods), Splitting.read(splits, groups)
    forecast, own = _forecast(given, outcome), model._specification
    models = {label: m for label, m in configured.items() if isinstance(m, Specification)}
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
    tasks += [ModelTask(group, fold) for fold in folds for group in _sharing_a_fit(models)]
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
    objectives = {label: _objective(cost) for label, cost in costs.items()}
    return schema.container(comparison_groups(objectives, scores, scored, holdout.table.index))


def _objective(cost: Cost) -> Objective:
    if isinstance(cost, Total):
        return _objective(cost.cost)
    return (
        Objective(float(cost.level), float(cost.weight)) if isinstance(cost, CVaR) else Objective()
    )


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


def _configure(model: RobustModel, methods: Any) -> dict[str, Specification | Rival]:
    configured: dict[str, Specification | Rival] = {}
    for label, method in _labelled(methods).items():
        if isinstance(method, str) and method == DEFAULT:
            method = model
        elif isinstance(method, str) and method in METHODS:
            own, (posterior, ambiguity) = model._specification.settings, METHODS[method]
            method = model.using(
                posterior=own.posterior if type(own.posterior) is posterior else posterior(),
                ambiguity=own.ambiguity if type(own.ambiguity) is ambiguity else ambiguity(),
                calibrate=own.calibrate if type(own.posterior) is posterior else None,
            )
        if isinstance(method, RobustModel):
            configured[label] = method.using(progress=False)._specification
        elif callable(method):
            configured[label] = Rival(label, method)
        else:
            raise SettingError(
                f"methods takes the names {[DEFAULT, *METHODS]}, or a dict of configured models "
                f"and plain functions, not {method!r}."
            )
    if not configured:
        raise SettingError("methods is empty. Name at least one.")
    return configured


def _labelled(methods: Any) -> dict[str, Method]:
    """In a list, a function or a model goes by its own name."""
    if isinstance(methods, Mapping):
        return {str(label): method for label, method in methods.items()}
    labelled: dict[str, Method] = {}
    for method in [methods] if isinstance(methods, str) or callable(methods) else methods:
        label = getattr(method, "__name__", str(method))
        if labelled.setdefault(label, method) != method:
            raise SettingError(f"Two methods are called {label!r}. Label them in a dict.")
    return labelled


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


def _sharing_a_fit(configured: dict[str, Specification]) -> list[dict[str, Specification]]:
    groups: dict[Any, dict[str, Specification]] = {}
    for label, method in configured.items():
        s = method.settings
        values = [
            v if isinstance(v, int | float | str) else id(v)
            for v in (vars(s.posterior) if s.posterior else {}).values()
        ]
        # A rule that needs the posterior's kernel decides which posterior is chosen.
        kind = type(s.posterior) if s.posterior else _needs_a_kernel(s.ambiguity)
        key = (
            id(method.model),
            kind,
            *values,
            s.outcome,
            s.covariates,
            s.seed,
            s.outliers,
            s.calibrate,
            s.tuning,
        )
        groups.setdefault(key, {})[label] = method
    return list(groups.values())


def _needs_a_kernel(ambiguity: Ambiguity | None) -> bool:
    return ambiguity is not None and ambiguity._rule._uses_posterior_kernel
