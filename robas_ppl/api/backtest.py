"""`backtest`: several methods, walked forward over the same periods."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from robas_ppl.api.decorator import RobustModel
from robas_ppl.api.methods import Method, configure, forecast_of, objective_of, sharing_a_fit
from robas_ppl.backtests import walk as walking
from robas_ppl.backtests.holdout import Given
from robas_ppl.backtests.plan import Plan, Walk
from robas_ppl.backtests.rival import Rival, RivalError
from robas_ppl.backtests.schedule import Schedule
from robas_ppl.core import checks, executors
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.notes import Kind, Note, warn
from robas_ppl.costs.base import Cost
from robas_ppl.fitting.binding import Specification
from robas_ppl.models.arguments import snapshot
from robas_ppl.models.user_model import adapted, parameters_of
from robas_ppl.results import schema
from robas_ppl.results.comparison import Score, backtest_groups
from robas_ppl.results.schema import Result
from robas_ppl.series import work
from robas_ppl.series.catalogue import by_series
from robas_ppl.series.long_frame import Layout, read_frame, with_dates
from robas_ppl.series.stored import FittedSeries, pooled

# Seconds before the bar shows.
_BAR_DELAY = 1.0


def backtest(
    model: RobustModel,
    data: Any,
    *,
    last: int,
    by: str | Sequence[str] | None = None,
    methods: Sequence[Method] | Mapping[str, Method] = ("default", "saa"),
    periods: int = 1,
    joint: bool = False,
    given: Given | None = None,
    outcome: str | None = None,
    actual: str | Sequence[str] | None = None,
    pool: bool = False,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    constants: Mapping[str, Any] | None = None,
    executor: Any = None,
    in_stock: str | None = None,
) -> Result:
    """Walk forward over the last periods as a nightly job would: decide, see the outcome, update.

    Parameters
    ----------
    model
        A model decorated with `robust_decision`.
    data
        A pandas or polars DataFrame, as for `fit_each`. The periods are its dates: those that
        `time` names, or else its only ones. Without dates, each row is a period.
    last
        How many of the latest periods are decided.
    by
        The column, or columns, that say which series a row belongs to. None is one series.
    methods
        As for `compare`. A named method other than `default` has no `time`. A plain function gets
        the earlier rows of any argument or column that it names; as `given`, a dict of the
        covariates and dates of the rows to decide; and as `state`, a `Portfolio`'s holdings, or
        a `Replenishment`'s `on_hand`, `on_order` and their sum, `position`.
    periods
        Each decision covers this many periods, as the columns of one outcome.
    joint
        Make one decision for all the rows of a period.
    given, outcome
        For a forecast that the model names, as in `compare`. It must cover `periods` rows.
    actual
        The column, or columns, to score on, if the model learns from another, such as sales.
    pool
        As in `fit_each`. The series are pooled once, before the first decision.
    columns, constants, executor
        As in `fit_each`.
    in_stock
        A column that is false, or 0, where a period ended out of stock. Those rows are left out of
        the fits; or, if the model takes that column, left for it to censor. All are scored.

    Returns
    -------
    As `compare` does, with each series as a split. `summary` adds `service_level` and `fill_rate`,
    and its standard errors allow for dependence over time and between series.
    """
    if not isinstance(model, RobustModel):
        raise SettingError("backtest takes a model decorated with robust_decision, and a frame.")
    checks.count("last", last, 1)
    checks.count("periods", periods, 1)
    checks.flag("joint", joint)
    checks.flag("pool", pool)
    executors.require_usable(executor)
    configured, own = configure(model, methods), model._specification
    models = {label: m for label, m in configured.items() if isinstance(m, Specification)}
    _require_walkable(models)
    costs = {label: models.get(label, own).settings.cost for label in configured}
    joint = _carries_stock(list(costs.values()), periods) or joint
    times = [each.settings.time for each in (own, *models.values()) if each.settings.time]
    frame, dates = with_dates(read_frame("data", data), times[0].dates if times else None)
    schedule = Schedule.of(frame, by, dates, times[0].by if times else None, last, periods)
    plan, fixed = Plan(periods, joint, forecast_of(given, outcome)), snapshot(dict(constants or {}))
    make = partial(_walks, schedule, plan, columns or {}, fixed, actual, in_stock)

    # Rivals go first, so that a mistake in one shows before the fits have taken their time.
    walks = [w for m in configured.values() if isinstance(m, Rival) for w in make(own, m)]
    for group in sharing_a_fit(models):
        alike = make(next(iter(group.values())), group)
        walks += _pooled(alike, executor) if pool and alike[0].model.settings.time else alike
    scores = _run(walks, executor, own.settings.progress)
    warn(_failures(scores, schedule.keys))

    first = walks[: len(schedule.keys)]
    scored = [np.concatenate([each.scored_rows(now) for now in each.decided]) for each in first]
    groups = backtest_groups(
        {label: objective_of(cost) for label, cost in costs.items()},
        scores,
        [rows[own] for rows, own in zip(schedule.rows.values(), scored, strict=True)],
        schedule.labels,
        schedule.period,
        [str(key) for key in schedule.keys],
        periods,
        dates is not None,
    )
    return schema.container(groups)


def _carries_stock(costs: Sequence[Cost], periods: int) -> bool:
    if not any(cost._over_periods for cost in costs):
        return False
    if not all(cost._over_periods for cost in costs):
        raise SettingError("Only some methods have a Replenishment as their cost. Give all one.")
    if periods > 1:
        raise SettingError(
            "A Replenishment is scored period by period, and looks as far ahead as it needs. Leave "
            "periods out; its own every sets the periods between orders."
        )
    return True


def _require_walkable(models: Mapping[str, Specification]) -> None:
    for label, method in models.items():
        posterior, ambiguity = method.settings.posterior, method.settings.ambiguity
        if posterior is not None and not posterior._source(()).can_refit:
            raise SettingError(
                f"{label!r} reuses a Trace, which has seen the periods to be decided. Use "
                "posterior=NUTS(), or leave it unset."
            )
        if ambiguity is not None and ambiguity._rule._sweep:
            raise SettingError(
                f"{label!r} sweeps its radius. Make each radius a method of its own."
            )


def _walks(
    schedule: Schedule,
    plan: Plan,
    columns: Mapping[str, str | Sequence[str]],
    constants: Mapping[str, Any],
    actual: str | Sequence[str] | None,
    in_stock: str | None,
    model: Specification,
    methods: Mapping[str, Specification] | Rival,
) -> list[Walk]:
    """One for each series. Methods may be other models, which take other columns."""
    frame, taken = schedule.frame, parameters_of(adapted(model.model))
    parameters = {name: needed for name, needed in taken.items() if name not in constants}
    if isinstance(methods, Mapping):
        columns = {name: column for name, column in columns.items() if name in parameters}
    layout = Layout.of(frame, schedule.by, columns, parameters)
    if (time := model.settings.time) or isinstance(methods, Rival):
        layout = layout.with_columns(frame, [schedule.dates, time.by if time else None])

    def of_each_series(own: Specification) -> list[Any]:
        settings = replace(own.settings, progress=False)
        if settings.time and schedule.dates:
            settings = replace(settings, time=replace(settings.time, dates=schedule.dates))
        return by_series(settings, layout.index(schedule.keys), True) if schedule.by else [settings]

    fitted_with, walks = of_each_series(model), []
    each = {} if isinstance(methods, Rival) else {k: of_each_series(m) for k, m in methods.items()}
    named = [name for name in frame.columns if isinstance(methods, Rival) and methods.takes(name)]
    flag = next((name for name, column in layout.sources.items() if column == in_stock), None)
    leaves_out = in_stock if flag is None and isinstance(methods, Mapping) else None
    for number, (key, arguments) in enumerate(layout.arguments(frame, schedule.rows).items()):
        walks.append(
            Walk(
                number,
                Specification(model.model, fitted_with[number]),
                methods if isinstance(methods, Rival) else {k: v[number] for k, v in each.items()},
                dict(arguments),
                {name: value for name, value in constants.items() if name in taken},
                schedule.period[schedule.rows[key]],
                schedule.decided[key],
                plan,
                schedule.columns(key, named),
                None if actual is None else schedule.numbers(key, actual),
                learnt=None if leaves_out is None else schedule.flags(key, leaves_out),
                flag=flag,
            )
        )
    return walks


def _pooled(walks: list[Walk], executor: Any) -> list[Walk]:
    """Only what was known before the first decision of any series is shared."""
    first = min(walk.decided[0] for walk in walks)
    series = [walk.series(first) for walk in walks]
    fits = list(executors.each(partial(work.fit, walks[0].model.model), series, executor))
    shared = pooled(each for each in fits if isinstance(each, FittedSeries))
    return [
        replace(walk, pooled=shared, start=own)
        if isinstance(own, FittedSeries) and walk.decided[0] == first
        else replace(walk, pooled=shared)
        for walk, own in zip(walks, fits, strict=True)
    ]


def _run(walks: list[Walk], executor: Any, progress: bool) -> list[Score]:
    steps, scores = sum(len(walk.decided) for walk in walks), []
    with tqdm(None, "Backtest", steps, False, delay=_BAR_DELAY, disable=not progress) as bar:
        running = partial(walking.run, tick=bar.update) if executor is None else walking.run
        for walk, made in zip(walks, executors.each(running, walks, executor), strict=True):
            if isinstance(made, RivalError):
                raise made
            if isinstance(made, Exception):
                for ledger in (ledgers := walk.ledgers().values()):
                    ledger.fail(made)
                made = [ledger.score() for ledger in ledgers]
            scores += made
            bar.update(0 if executor is None else len(walk.decided))
    return scores


def _failures(scores: list[Score], keys: Sequence[Hashable]) -> list[Note]:
    if not (failed := [score for score in scores if score.error]):
        return []
    first = failed[0]
    where = f"{first.method} on {keys[first.split]!r}" if len(keys) > 1 else first.method
    if all(np.isnan(score.costs).all() for score in scores):
        raise DataError(f"No period could be decided. The first error, of {where}: {first.error}")
    outcome = "which are left out of those methods' figures"
    if first.stock_costs is not None and not np.isnan(first.costs).all():
        outcome = "in which they ordered nothing"
    text = (
        f"{len(failed)} of {len(scores)} runs failed in some periods, {outcome}. The first was "
        f"{where}: {first.error}"
    )
    return [Note(Kind.FAILED_SPLITS, text)]
